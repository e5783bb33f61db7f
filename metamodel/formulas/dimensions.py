"""Dimensional analysis: check a formula that joins models, and write the conversion factors into it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from metamodel.errors import InputError
from metamodel.formulas.algebra import evaluate, names
from metamodel.formulas.tree import COMPARISONS, Call, Formula, Name, Number
from metamodel.formulas.units import factor, parse_unit, remedy, unit_label

if TYPE_CHECKING:
    import pint


@dataclass(frozen=True)
class Measured:
    """A formula whose value is a number of `unit`. `source` is what the user wrote, for messages."""

    formula: Formula
    unit: pint.Unit
    source: str
    molar_mass: float | None = None

    def to(self, other: Measured) -> Formula:
        """The formula in the unit of `other`. Zero has every unit."""
        if self.formula == Number(0.0) and self.unit.dimensionless:
            return self.formula
        mass = self.molar_mass or other.molar_mass
        scale = factor(self.unit, other.unit, mass)
        if scale is None:
            raise InputError(
                f"joins {self.source} ({unit_label(self.unit)}) with {other.source} ({unit_label(other.unit)}). "
                + remedy(self.unit, other.unit)
            )
        if other.molar_mass not in (None, mass) and factor(self.unit, other.unit) is None:
            raise InputError(f"{self.source} and {other.source} have different molar masses. Give them the same.")
        return self.formula if scale == 1 else scale * self.formula


def measure(formula: Formula, lookup: Callable[[Name], Measured]) -> Measured:
    """Find the formula's unit, given that of each name."""
    if isinstance(formula, Name):
        return lookup(formula)
    if isinstance(formula, Number):
        return Measured(Number(formula.value), parse_unit(formula.unit), str(formula))
    assert isinstance(formula, Call)
    function, parts = formula.function, [measure(argument, lookup) for argument in formula.arguments]
    pure = Measured(formula, parse_unit(None), f"the pure number that {function} needs")
    masses = [part.molar_mass for part in parts if part.molar_mass]
    arguments = [part.formula for part in parts]
    if function in ("*", "/"):
        unit = parts[0].unit * parts[1].unit if function == "*" else parts[0].unit / parts[1].unit
    elif function == "sqrt":
        unit = parts[0].unit ** 0.5
    elif function == "^" and not names(arguments[1]):
        arguments[1] = parts[1].to(pure)
        unit = parts[0].unit ** float(evaluate(arguments[1], {}))
    elif function == "where":
        first = parts[2] if parts[1].formula == Number(0.0) else parts[1]
        arguments, unit = [arguments[0], parts[1].to(first), parts[2].to(first)], first.unit
    elif function in ("+", "negative", "abs", "min", "max", *COMPARISONS):
        first = next((part for part in parts if part.formula != Number(0.0)), parts[0])
        arguments = [part.to(first) for part in parts]
        unit = pure.unit if function in COMPARISONS else first.unit
    else:
        arguments, unit = [part.to(pure) for part in parts], pure.unit
    mass = masses[0] if len(set(masses)) == 1 else None
    return Measured(Call(function, tuple(arguments)), unit, f"{formula!s:.80}", mass)
