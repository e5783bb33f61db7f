"""Dimensional analysis: check a formula that joins models, and write the conversion factors into it.

A molar mass belongs to one substance. It stays with a variable that is only scaled. Anything that multiplies the
variable by a quantity with units may turn it into another substance, so the result takes the mass of the target.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from metamodel.errors import InputError
from metamodel.formulas.algebra import evaluate, names, quantities
from metamodel.formulas.tree import COMPARISONS, Call, Formula, Name, Number
from metamodel.formulas.units import amounts, factor, parse_unit, raised, remedy, unit_label
from metamodel.formulas.windows import is_window

if TYPE_CHECKING:
    import pint

ZERO = Number(0.0)


@dataclass(frozen=True)
class Measured:
    """A formula whose value is a number of `unit`. `source` is what the user wrote, for messages."""

    formula: Formula
    unit: pint.Unit
    source: str
    molar_mass: float | None = None
    mixed: bool = False
    """Whether it holds substances of different molar masses, so that no one mass converts it."""
    terms: tuple[Measured, ...] = ()
    """Of a mixed sum: the parts that it adds up, each of which converts by its own mass."""
    ratio: bool = False
    """Whether it was written with units that may cancel, as in mM/mM, which makes it more than a scale."""

    def to(self, other: Measured) -> Formula:
        """The formula in the unit of `other`. Zero has every unit."""
        by_mass = factor(self.unit, other.unit) is None and factor(self.unit, other.unit, 1.0) is not None
        if self.formula == ZERO and (self.unit.dimensionless or by_mass):
            return self.formula
        if by_mass and self.terms:
            return Call("+", tuple(term.by_own_mass(other) for term in self.terms))
        if by_mass and self.mixed:
            raise InputError(
                f"{self.source} joins variables that do not share a molar mass, so it cannot be converted from "
                f"{unit_label(self.unit)} to {unit_label(other.unit)}. Convert each of them in a reference of its own."
            )
        mass = self.molar_mass or other.molar_mass
        scale = factor(self.unit, other.unit, mass)
        if scale is None:
            raise InputError(
                f"joins {self.source} ({unit_label(self.unit)}) with {other.source} ({unit_label(other.unit)}). "
                + remedy(self.unit, other.unit, None if self.source in map(str, names(self.formula)) else other.source)
            )
        if by_mass and other.molar_mass not in (None, mass):
            raise InputError(f"{self.source} and {other.source} have different molar masses. Give them the same.")
        return self.formula if scale == 1 else scale * self.formula

    def by_own_mass(self, other: Measured) -> Formula:
        """Like `to`, where `other` may be another substance."""
        return self.to(replace(other, molar_mass=self.molar_mass or other.molar_mass))


def measure(formula: Formula, lookup: Callable[[Name], Measured]) -> Measured:
    """Find the formula's unit, given that of each name."""
    if isinstance(formula, Name):
        return lookup(formula)
    if isinstance(formula, Number):
        unit = parse_unit(formula.unit)
        return Measured(Number(formula.value), unit, str(formula), ratio="/" in (formula.unit or ""))
    assert isinstance(formula, Call)
    function, source = formula.function, f"{formula!s:.80}"
    if is_window(formula):
        argument, *times = formula.arguments
        gained = lookup(Name("time")).unit if function == "integral" else parse_unit(None)
        return _scaled(measure(argument, lookup), lambda inner: Call(function, (inner, *times)), gained, source)
    parts = [measure(argument, lookup) for argument in formula.arguments]
    pure = Measured(formula, parse_unit(None), f"the pure number that {function} needs")
    arguments = [part.formula for part in parts]
    if function in ("*", "/"):
        return _product(formula, parts, source)
    if function == "negative":
        return _scaled(parts[0], lambda inner: Call(function, (inner,)), pure.unit, source)
    if function in ("+", "abs", "min", "max", "where", *COMPARISONS):
        condition = arguments[:1] if function == "where" else []
        joined = _joined(function, condition, parts[len(condition) :], source)
        return Measured(joined.formula, pure.unit, source) if function in COMPARISONS else joined
    if function == "sqrt":
        unit = raised(parts[0].unit, 0.5)
    elif function == "^" and not names(arguments[1]):
        arguments[1] = parts[1].to(pure)
        unit = raised(parts[0].unit, float(evaluate(arguments[1], {})))
    else:
        return Measured(Call(function, tuple(part.to(pure) for part in parts)), pure.unit, source)
    return Measured(Call(function, tuple(arguments)), unit, source, mixed=parts[0].mixed, ratio=parts[0].ratio)


def _joined(function: str, condition: list[Formula], parts: list[Measured], source: str) -> Measured:
    """Parts that must share a unit. A plain quantity among them is of the same substance as the variables."""
    counted = [part for part in parts if part.formula != ZERO] or parts
    masses = {part.molar_mass for part in counted if names(part.formula)}
    mixed = len(masses) > 1 or any(part.mixed for part in parts)
    mass = None if mixed else next(iter(masses), None)
    # A part with no mass of its own cannot be converted, so the others come to it.
    first = min(counted, key=lambda part: mixed and bool(part.molar_mass or part.terms))
    arguments = [part.by_own_mass(replace(first, molar_mass=mass)) for part in parts]
    terms = tuple(counted) if mixed and function == "+" else ()
    ratio = any(part.ratio for part in parts)
    return Measured(Call(function, (*condition, *arguments)), first.unit, source, mass, mixed, terms, ratio)


def _scaled(part: Measured, scale: Callable[[Formula], Formula], unit: pint.Unit, source: str) -> Measured:
    terms = tuple(_scaled(term, scale, unit, term.source) for term in part.terms)
    return replace(part, formula=scale(part.formula), unit=part.unit * unit, source=source, terms=terms)


def _is_scale(part: Measured) -> bool:
    return part.unit.dimensionless and not (part.ratio or part.molar_mass or part.mixed or amounts(part.unit))


def _product(written: Call, parts: list[Measured], source: str) -> Measured:
    function, (left, right) = written.function, parts
    multiplier = right.unit if function == "*" else raised(right.unit, -1)
    if _is_scale(right):
        return _scaled(left, lambda inner: Call(function, (inner, right.formula)), multiplier, source)
    if function == "*" and _is_scale(left):
        return _scaled(right, lambda inner: Call(function, (left.formula, inner)), left.unit, source)
    if quantities(written.arguments[1]):
        left = _facing(left, multiplier)
    if function == "*" and quantities(written.arguments[0]):
        right = _facing(right, left.unit)
    formula = Call(function, (left.formula, right.formula))
    unit = left.unit * right.unit if function == "*" else left.unit / right.unit
    return Measured(formula, unit, source, mixed=left.mixed or right.mixed, ratio=True)


def _facing(part: Measured, multiplier: pint.Unit) -> Measured:
    """A variable as the mass or the moles that its multiplier is per: 20[pM/mM] takes glucose in moles."""
    has, per = amounts(part.unit, 1), amounts(multiplier, -1)
    if not names(part.formula) or len(has) != 1 or len(per) != 1 or has == per:
        return part
    if per == {"mass"} and not amounts(multiplier, 1):  # such as a dose per kg of body
        return part
    unit = part.unit * parse_unit("g/mol" if per == {"mass"} else "mol/g")
    if not (part.molar_mass or part.mixed):
        raise InputError(
            f"{part.source} is in {unit_label(part.unit)}, but is multiplied by {unit_label(multiplier)}. "
            "Give the variable a molar_mass, to convert between mass and moles."
        )
    return Measured(part.to(Measured(part.formula, unit, part.source)), unit, part.source)
