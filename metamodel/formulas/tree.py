"""Formulas as immutable trees, built by the parser or by Python's operators."""

import math
import re
from dataclasses import dataclass

# Anything beyond ASCII may stand in a name (Ca²⁺, β), except spaces and the signs that people paste as operators.
BARE_NAME = r"(?![0-9])(?:[A-Za-z0-9_]|[^\x00-\x7f\s−–×·≤≥])+"
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
BINDING = {**dict.fromkeys(COMPARISONS, 1), "+": 2, "-": 2, "*": 3, "/": 3, "negative": 4, "^": 5}


class Formula:
    """An arithmetic expression. ``0.5 * body["G"] + 1`` builds one, and `str` gives text that parses back to it."""

    __slots__ = ()
    __array_ufunc__ = None  # makes NumPy's scalars defer to the operators below

    def __add__(self, other: Formula | float) -> Formula:
        return add(self, _lift(other))

    def __radd__(self, other: float) -> Formula:
        return _lift(other) + self

    def __sub__(self, other: Formula | float) -> Formula:
        return self + -_lift(other)

    def __rsub__(self, other: float) -> Formula:
        return _lift(other) - self

    def __mul__(self, other: Formula | float) -> Formula:
        return Call("*", (self, _lift(other)))

    def __rmul__(self, other: float) -> Formula:
        return _lift(other) * self

    def __truediv__(self, other: Formula | float) -> Formula:
        return Call("/", (self, _lift(other)))

    def __rtruediv__(self, other: float) -> Formula:
        return _lift(other) / self

    def __pow__(self, other: Formula | float) -> Formula:
        return Call("^", (self, _lift(other)))

    def __rpow__(self, other: float) -> Formula:
        return _lift(other) ** self

    def __neg__(self) -> Formula:
        return Number(-self.value, self.unit) if isinstance(self, Number) else Call("negative", (self,))

    def __repr__(self) -> str:
        return f"Formula({str(self)!r})"


@dataclass(frozen=True, slots=True, repr=False)
class Number(Formula):
    """A number, bare or with a unit."""

    value: float
    unit: str | None = None

    def __str__(self) -> str:
        return repr(self.value).removesuffix(".0") + (f"[{self.unit}]" if self.unit else "")


@dataclass(frozen=True, slots=True, repr=False)
class Name(Formula):
    """A variable or constant, `lag` slices before the present one."""

    name: str
    lag: int = 0

    def earlier(self, slices: int = 1) -> Name:
        """The same variable in an earlier slice: ``x[t-1]``."""
        return Name(self.name, self.lag + slices)

    def __str__(self) -> str:
        parts = (part if re.fullmatch(BARE_NAME, part) else f"`{part}`" for part in self.name.split("."))
        return ".".join(parts) + (f"[t-{self.lag}]" if self.lag else "")


@dataclass(frozen=True, slots=True, repr=False)
class Call(Formula):
    """An operator or function with its arguments. A sum holds all its terms, so a long one stays shallow."""

    function: str
    arguments: tuple[Formula, ...]

    def of(self, arguments: tuple[Formula, ...]) -> Call:
        """The same function of other arguments."""
        return Call(self.function, arguments)

    def __str__(self) -> str:
        if self.function not in BINDING:
            return f"{self.function}({', '.join(map(str, self.arguments))})"
        binding = BINDING[self.function]
        first, *rest = self.arguments
        if self.function == "negative":
            return f"-{_bracket(first, binding)}"
        if self.function == "+":
            signed = (f" - {_bracket(_unsigned(t), 3)}" if _is_negative(t) else f" + {_bracket(t, 3)}" for t in rest)
            return _bracket(first, binding) + "".join(signed)
        sign = f" {self.function} " if self.function in COMPARISONS else self.function
        left = binding if self.function in "*/" else binding + 1
        return _bracket(first, left) + sign + _bracket(rest[0], binding + 1)


def add(first: Formula, *rest: Formula) -> Formula:
    """The sum in one step. Adding the terms one by one takes time in the square of their number."""
    terms = first.arguments if isinstance(first, Call) and first.function == "+" else (first,)
    return Call("+", (*terms, *rest)) if rest else first


def _lift(value: Formula | float) -> Formula:
    return value if isinstance(value, Formula) else Number(float(value))


def _is_negative(term: Formula) -> bool:
    if isinstance(term, Number):
        return math.copysign(1, term.value) < 0  # -0 is written with its sign, and so needs brackets too
    return isinstance(term, Call) and term.function == "negative"


def _unsigned(term: Formula) -> Formula:
    return term.arguments[0] if isinstance(term, Call) else -term


def _bracket(term: Formula, at_least: int) -> str:
    function = "negative" if _is_negative(term) else term.function if isinstance(term, Call) else ""
    return f"({term})" if BINDING.get(function, at_least) < at_least else str(term)
