"""Straight-line arithmetic as a graph in which each distinct operation occurs once, and its derivatives."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import reduce
from typing import Any

import numpy as np

from metamodel.formulas import Call, Formula, Name, Number, evaluate, formula
from metamodel.formulas.tree import COMPARISONS

STEPS = (*COMPARISONS, "floor", "ceil")
"""The operations that jump."""

_SLOPES = {
    name: formula(text)
    for name, text in {  # of y = name(x)
        "abs": "where(x < 0, -1, 1)",
        "sqrt": "where(x > 0, 0.5/y, 0)",
        "exp": "y",
        "log": "1/x",
        "log2": "1/log(2)/x",
        "log10": "1/log(10)/x",
        "sin": "cos(x)",
        "cos": "-sin(x)",
        "tan": "1 + y^2",
        "sinh": "cosh(x)",
        "cosh": "sinh(x)",
        "tanh": "1 - y^2",
        "asin": "1/sqrt(1 - x^2)",
        "acos": "-1/sqrt(1 - x^2)",
        "atan": "1/(1 + x^2)",
    }.items()
}
# Of y = x^n. At x = 0 they are the limits, or 0 where that is infinite: a Hill function often starts there.
_POWER_SLOPES = (formula("where(x != 0, n*y/x, n == 1)"), formula("where(x > 0, y*log(x), 0)"))


class Tape:
    """A node is an index into `nodes`, whose entries are an operation and its arguments. Those come earlier."""

    def __init__(self) -> None:
        self.nodes: list[tuple[Any, ...]] = []
        self.varies: list[bool] = []
        """Whether a node depends on a load that varies. One that does not can be computed ahead."""
        self._index: dict[tuple[Any, ...], int] = {}
        self.zero, self.one, self.minus_one = self.number(0.0), self.number(1.0), self.number(-1.0)

    def _node(self, key: tuple[Any, ...], varies: bool) -> int:
        if (node := self._index.get(key)) is None:
            node = self._index[key] = len(self.nodes)
            self.nodes.append(key)
            self.varies.append(varies)
        return node

    def number(self, value: float) -> int:
        """A constant."""
        return self._node(("number", float(value) + 0.0), False)

    def load(self, array: str, index: int, *, varies: bool = True) -> int:
        """An entry of one of the function's arrays."""
        return self._node(("load", array, index), varies)

    def arguments(self, node: int) -> tuple[int, ...]:
        """The nodes that it is computed from."""
        return () if self.nodes[node][0] in ("number", "load") else self.nodes[node][1:]

    def apply(self, operation: str, *arguments: int) -> int:
        """An operation as it stands, or its value if the arguments are numbers."""
        if all(self.nodes[argument][0] == "number" for argument in arguments):
            numbers = tuple(Number(self.nodes[argument][1]) for argument in arguments)
            with np.errstate(all="ignore"):
                return self.number(evaluate(Call(operation, numbers), {}))
        return self._node((operation, *arguments), any(self.varies[argument] for argument in arguments))

    def negative(self, a: int) -> int:
        return self.nodes[a][1] if self.nodes[a][0] == "negative" else self.apply("negative", a)

    def add(self, a: int, b: int) -> int:
        return b if a == self.zero else a if b == self.zero else self.apply("+", min(a, b), max(a, b))

    def subtract(self, a: int, b: int) -> int:
        return self.add(a, self.negative(b))

    def multiply(self, a: int, b: int) -> int:
        a, b = min(a, b), max(a, b)
        if a <= self.minus_one:
            return self.zero if a == self.zero else b if a == self.one else self.negative(b)
        for one, other in ((a, b), (b, a)):  # a sign goes outside, where a sum absorbs it
            if self.nodes[one][0] == "negative":
                return self.negative(self.multiply(self.nodes[one][1], other))
        return self.apply("*", a, b)

    def divide(self, a: int, b: int) -> int:
        """Division is slow, so what varies is multiplied by a reciprocal, which others can share."""
        if b == self.one:
            return a
        return self.multiply(a, self.apply("/", self.one, b)) if self.varies[a] else self.apply("/", a, b)

    def power(self, base: int, exponent: int) -> int:
        kind, value, *_ = self.nodes[exponent]
        if kind != "number" or not abs(value) <= 64 or 2 * value != math.floor(2 * value):
            return self.apply("^", base, exponent)
        if value < 0:
            return self.divide(self.one, self.power(base, self.number(-value)))
        if value % 1:
            return self.multiply(self.power(base, self.number(value - 0.5)), self.apply("sqrt", base))
        if value == 0:
            return self.one
        half = self.power(base, self.number(value // 2))
        return self.multiply(self.multiply(half, half), base if value % 2 else self.one)

    def where(self, condition: int, one: int, other: int) -> int:
        if self.nodes[condition][0] == "number":
            return other if condition == self.zero else one
        return one if one == other else self.apply("where", condition, one, other)

    def lower(self, source: Formula, values: Mapping[str, int]) -> int:
        """A formula, given the node that each of its names stands for."""
        if isinstance(source, Name):
            return values[source.name]
        if isinstance(source, Number):
            return self.number(source.value)
        assert isinstance(source, Call)
        function, arguments = source.function, [self.lower(argument, values) for argument in source.arguments]
        if function == "+":
            return reduce(self.add, arguments)
        if function in ("max", "min"):
            return reduce(lambda a, b: self.apply(function, a, b), arguments)
        simplified: dict[str, Callable[..., int]] = {
            "*": self.multiply,
            "/": self.divide,
            "^": self.power,
            "negative": self.negative,
            "where": self.where,
        }
        return simplified[function](*arguments) if function in simplified else self.apply(function, *arguments)

    def reachable(self, roots: Iterable[int]) -> list[int]:
        """The nodes that the roots are computed from, themselves included, in order."""
        seen = set(roots)
        queue = list(seen)
        for node in queue:
            for argument in self.arguments(node):
                if argument not in seen:
                    seen.add(argument)
                    queue.append(argument)
        return sorted(seen)

    def tangents[Direction: Hashable](
        self, roots: list[int], seeds: Mapping[int, Mapping[Direction, int]]
    ) -> list[Mapping[Direction, int]]:
        """Forward differentiation in many directions at once. A direction that is absent has a derivative of 0."""
        found: dict[int, Mapping[Direction, int]] = dict(seeds)
        for node in self.reachable(roots):
            parts = [found.get(argument, {}) for argument in self.arguments(node)]
            if any(parts) and self.nodes[node][0] not in STEPS:
                found[node] = self._tangent(node, parts)
        return [found.get(root, {}) for root in roots]

    def _tangent[Direction: Hashable](self, node: int, parts: list[Mapping[Direction, int]]) -> dict[Direction, int]:
        operation, *arguments = self.nodes[node]
        if operation in ("where", "max", "min"):
            choice = (
                arguments[0] if operation == "where" else self.apply(">" if operation == "max" else "<", *arguments)
            )
            one, other = parts[-2:]
            return {
                key: self.where(choice, one.get(key, self.zero), other.get(key, self.zero)) for key in {**one, **other}
            }
        total: dict[Direction, int] = {}
        for position, part in enumerate(parts):
            slope = self._slope(node, position) if part else self.zero
            for key, tangent in part.items():
                term = self.multiply(slope, tangent)
                if operation == "/" and position:  # as in 1/(1 + exp(1000)), whose slope is 0 times infinity
                    term = self.where(slope, term, self.zero)
                total[key] = self.add(total.get(key, self.zero), term)
        return total

    def _slope(self, node: int, position: int) -> int:
        operation, *arguments = self.nodes[node]
        match operation:
            case "+":
                return self.one
            case "negative":
                return self.minus_one
            case "*":
                return int(arguments[1 - position])
            case "/":
                reciprocal = self.apply("/", self.one, arguments[1])
                return self.negative(self.multiply(node, reciprocal)) if position else reciprocal
        slope = _POWER_SLOPES[position] if operation == "^" else _SLOPES[operation]
        return self.lower(slope, {"x": arguments[0], "n": arguments[-1], "y": node})
