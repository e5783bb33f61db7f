"""libsbml's trees of MathML as formulas."""

import math
from collections.abc import Callable, Generator, Iterable, Mapping
from functools import partial, reduce
from itertools import pairwise
from typing import Any

import libsbml

from metamodel.errors import InputError, unknown
from metamodel.formulas import Call, Formula, Name, Number
from metamodel.formulas.tree import COMPARISONS
from metamodel.sbml.source import Source

TIME = Name("time")
ZERO, ONE = Number(0.0), Number(1.0)
MAX_PART = 50
"""A part of a formula with more nodes than this gets a name, so that no formula is deep however deep its MathML."""
MAX_NODES = 5_000_000


def call(function: str, *arguments: Formula) -> Formula:
    return Call(function, arguments)


def truth(x: Formula) -> Formula:
    return x if isinstance(x, Call) and x.function in COMPARISONS else call("!=", x, ZERO)


def _truncated(x: Formula) -> Formula:
    return call("where", call("<", x, ZERO), call("ceil", x), call("floor", x))


def _arcsinh(x: Formula) -> Formula:
    root = call("sqrt", x * x + 1)  # x + root cancels for negative x
    return call("where", call("<", x, ZERO), -call("log", root - x), call("log", root + x))


def _arccosh(x: Formula) -> Formula:
    return call("log", x + call("sqrt", x * x - 1))


def _arctanh(x: Formula) -> Formula:
    return 0.5 * call("log", (1 + x) / (1 - x))


def _by_type(prefix: str, table: Mapping[str, Any]) -> dict[int, Any]:
    return {getattr(libsbml, f"AST_{prefix}{name.upper()}"): entry for name, entry in table.items()}


_CONSTANTS = _by_type("CONSTANT_", {"e": math.e, "pi": math.pi, "true": 1.0, "false": 0.0})
_CONSTANTS[libsbml.AST_NAME_AVOGADRO] = 6.02214179e23  # as Level 3 fixes it
_RELATIONS = _by_type("RELATIONAL_", {"lt": "<", "leq": "<=", "gt": ">", "geq": ">=", "eq": "==", "neq": "!="})
UNARY: dict[int, Callable[[Formula], Formula]] = _by_type(
    "FUNCTION_",
    {
        **{name: partial(call, name) for name in ("abs", "exp", "floor", "sin", "cos", "tan", "sinh", "cosh", "tanh")},
        **{f"arc{name}": partial(call, f"a{name}") for name in ("sin", "cos", "tan")},
        "ln": partial(call, "log"),
        "ceiling": partial(call, "ceil"),
        "sec": lambda x: 1 / call("cos", x),
        "csc": lambda x: 1 / call("sin", x),
        "cot": lambda x: 1 / call("tan", x),
        "sech": lambda x: 1 / call("cosh", x),
        "csch": lambda x: 1 / call("sinh", x),
        "coth": lambda x: 1 / call("tanh", x),
        "arcsec": lambda x: call("acos", 1 / x),
        "arccsc": lambda x: call("asin", 1 / x),
        "arccot": lambda x: call("atan", 1 / x),
        "arcsinh": _arcsinh,
        "arccosh": _arccosh,
        "arctanh": _arctanh,
        "arcsech": lambda x: _arccosh(1 / x),
        "arccsch": lambda x: _arcsinh(1 / x),
        "arccoth": lambda x: _arctanh(1 / x),
        "root": partial(call, "sqrt"),
        "log": partial(call, "log10"),
    },
) | {libsbml.AST_LOGICAL_NOT: lambda x: call("==", x, ZERO)}
_BINARY: dict[int, Callable[[Formula, Formula], Formula]] = _by_type(
    "",
    {
        "divide": partial(call, "/"),
        "power": partial(call, "^"),
        "function_power": partial(call, "^"),
        "function_root": lambda n, x: call("sqrt", x) if n == Number(2.0) else x ** (1 / n),
        "function_log": lambda base, x: (
            call("log10", x) if base == Number(10.0) else call("log", x) / call("log", base)
        ),
        "function_quotient": lambda x, y: _truncated(x / y),
        "function_rem": lambda x, y: x - y * _truncated(x / y),
        "logical_implies": lambda x, y: call("<=", truth(x), truth(y)),
    },
)
_LOGIC = _by_type("LOGICAL_", {"and": ("*", ONE), "or": ("max", ZERO), "xor": ("!=", ZERO)})
_EXTREMES = _by_type("FUNCTION_", {"max": "max", "min": "min"})


def _size(formula: Formula) -> int:
    return 1 + sum(map(_size, formula.arguments)) if isinstance(formula, Call) else 1


class MathReader:
    """Reads the formulas of one model, in which each id stands for its entry in `symbols`."""

    def __init__(self, source: Source, model: Any, symbols: Mapping[str, Formula]) -> None:
        self.source, self.symbols = source, symbols
        self.functions = {function.getId(): function for function in model.getListOfFunctionDefinitions()}
        self.parts: dict[str, Formula] = {}
        self.lines: dict[str, int] = {}
        """Of the `parts`."""
        self.rates: dict[str, int] = {}
        """Each name that ``rateOf`` is applied to, with the line."""
        self.obstacles: list[str] = []
        self.line = self.nodes = 0

    def read(self, element: Any, local: Mapping[str, Formula] | None = None) -> Formula:
        """The formula of a libsbml element. Each node is a generator on a stack, so depth costs no recursion."""
        self.line = element.getLine()
        if element.getMath() is None:
            raise self.source.error(element, f"this <{element.getElementName()}> has no formula. Give it one.")
        stack = [self._visit(element.getMath(), local or {}, ())]
        result: Any = None
        try:
            while stack:
                try:
                    stack.append(self._visit(*stack[-1].send(result)))
                    result = None
                except StopIteration as finished:
                    stack.pop()
                    result = finished.value
        except InputError as error:
            raise self.source.error(element, error.message) from None
        assert isinstance(result, Formula)
        return result

    def _visit(self, node: Any, local: Mapping[str, Formula], callers: tuple[str, ...]) -> Generator[Any, Any, Formula]:
        kind, name = node.getType(), node.getName()
        self.nodes += 1
        if self.nodes > MAX_NODES:
            raise InputError(f"with their functions written out, the formulas have over {MAX_NODES:,} terms.")
        if kind == libsbml.AST_NAME:
            if name not in local and name not in self.symbols:
                raise unknown("id", name, [*local, *self.symbols])
            return local.get(name) or self.symbols[name]
        if kind == libsbml.AST_NAME_TIME:
            return TIME
        if kind in _CONSTANTS or node.isNumber():
            return Number(_CONSTANTS[kind] if kind in _CONSTANTS else node.getValue())
        arguments = []
        for index in range(node.getNumChildren()):
            arguments.append((yield node.getChild(index), local, callers))
        if kind != libsbml.AST_FUNCTION:
            return self._apply(kind, name or node.getOperatorName(), arguments)
        function = self._function(name, len(arguments), callers)
        bound = {function.getArgument(index).getName(): self._part(one) for index, one in enumerate(arguments)}
        body: Formula = yield function.getBody(), bound, (*callers, name)
        return body

    def _function(self, name: str, count: int, callers: tuple[str, ...]) -> Any:
        if name not in self.functions:
            raise unknown("function", name, self.functions)
        function = self.functions[name]
        if name in callers:
            raise InputError(f"the function {name} calls itself. Write it without recursion.")
        if function.getBody() is None or function.getNumArguments() != count:
            raise InputError(f"the function {name} has no formula in {count} arguments. Correct it, or this call.")
        if any(
            f"sbml.org/annotations/{kind}" in function.getAnnotationString() for kind in ("distribution", "symbols")
        ):
            raise InputError(f"the function {name} is defined by its annotation, which is not supported. Write it out.")
        return function

    def _apply(self, kind: int, name: str, arguments: list[Formula]) -> Formula:
        if kind == libsbml.AST_MINUS and len(arguments) in (1, 2):
            kind, arguments = libsbml.AST_PLUS, [*arguments[:-1], -self._part(arguments[-1])]
        if kind == libsbml.AST_PLUS:
            terms: list[Formula] = []
            for one in arguments:
                terms += one.arguments if isinstance(one, Call) and one.function == "+" else [self._part(one)]
            return call("+", *terms) if len(terms) > 1 else terms[0] if terms else ZERO
        arguments = [self._part(one) for one in arguments]
        if kind == libsbml.AST_TIMES:
            return self._fold("*", arguments or [ONE])
        if kind in _LOGIC:
            return self._fold(_LOGIC[kind][0], list(map(truth, arguments)) or [_LOGIC[kind][1]])
        if kind in _RELATIONS:
            return self._fold("*", [call(_RELATIONS[kind], *pair) for pair in pairwise(arguments)] or [ONE])
        if kind in _EXTREMES and arguments:
            return self._fold(_EXTREMES[kind], arguments)
        if kind == libsbml.AST_FUNCTION_PIECEWISE:
            result = arguments.pop() if len(arguments) % 2 else Number(math.nan)
            while arguments:
                result = call("where", arguments.pop(), arguments.pop(), self._part(result))
            return result
        match arguments:
            case [x] if kind in UNARY:
                return UNARY[kind](x)
            case [x, y] if kind in _BINARY:
                return _BINARY[kind](x, y)
            case [Name(name=target)] if kind == libsbml.AST_FUNCTION_RATE_OF and target != TIME.name:
                self.rates.setdefault(target, self.line)
                return Name(f"rate({target})")
            case [Number(value=n)] if kind == libsbml.AST_FUNCTION_FACTORIAL and n in range(171):
                return Number(float(math.factorial(int(n))))
            case [x] if kind == libsbml.AST_FUNCTION_FACTORIAL:
                self.obstacles.append(f"the formula on line {self.line} has a factorial")
                return x * math.nan
        if kind == libsbml.AST_FUNCTION_DELAY:
            raise InputError("delay() is not supported. Approximate the delay by a chain of species.")
        raise InputError(f"{name} with {len(arguments)} argument(s) is not supported. Write it another way.")

    def _fold(self, function: str, arguments: Iterable[Formula]) -> Formula:
        return reduce(lambda left, right: call(function, self._part(left), right), arguments)

    def _part(self, formula: Formula) -> Formula:
        if _size(formula) <= MAX_PART:
            return formula
        name = f"part({len(self.parts) + 1})"
        self.parts[name], self.lines[name] = formula, self.line
        return Name(name)
