"""Units, through pint, and the factors between them."""

from __future__ import annotations

import re
from functools import cache
from typing import TYPE_CHECKING, Any

from metamodel.errors import InputError

if TYPE_CHECKING:
    import pint

_EXPONENT = r"(?:\^|\*\*) ?(?:-?\d{1,2}(?:\.\d+)?|\(-?\d{1,2}(?:[./]\d+)?\))(?! ?(?:\^|\*\*))"
# In a laboratory these mean arbitrary units. pint would read them as the astronomical unit.
_ARBITRARY = re.compile(r"\b(?:a\.u\.?|au\b|arb\. ?units?)", re.IGNORECASE)
_AREA_OR_VOLUME = re.compile(r"\b([dcmuµμn]?m)([23])\b")  # as in mm3 and mg/m2
# Spreadsheets capitalise mmol and mM, and pint would take the results for mega: a billion times too much.
_CAPITALISED = re.compile(r"\b([MP])(M|mol|g|[Ll]|s|I?U)\b")


@cache
def _registry() -> pint.UnitRegistry[Any]:
    import pint

    registry: pint.UnitRegistry[Any] = pint.UnitRegistry(on_redefinition="ignore")
    registry.define("arbitrary_unit = [arbitrary] = arb = RFU")
    # pint's own U is the enzyme unit, 1 umol/min, and its rpm counts radians.
    registry.define("international_unit = [biological_activity] = IU = U")
    registry.define("per_minute = 1 / minute = rpm")
    registry.define("cell = count")
    registry.define("fold = count")
    registry.define("optical_density = [optical_density] = OD")
    registry.define("equivalent = [equivalents] = Eq = eq")  # moles times a valence, which no unit tells
    return registry


@cache
def parse_unit(text: str | None) -> pint.Unit:
    """The unit that `text` names. `None` is dimensionless."""
    spelled = _AREA_OR_VOLUME.sub(r"\1^\2", _ARBITRARY.sub("arb", text or ""))
    if found := _CAPITALISED.search(spelled):
        small, large = found[1].lower() + found[2], {"M": "mega", "P": "peta"}[found[1]] + found[2]
        raise InputError(f"{found[0]} may be {small} in capitals. Write {small}, or {large} if that is meant.")
    # pint does arithmetic on any numbers that it finds, so admit only small exponents and the 1 of 1/min.
    if len(spelled) < 100 and not re.search(
        r"(?<![^\W\d])[0-9]|\^|\*\*", re.sub(rf"{_EXPONENT}|^1(?= ?/|$)", "", spelled)
    ):
        try:
            return _registry().parse_units(spelled)
        except Exception:  # pint's parser raises errors of many unrelated types
            pass
    case = "" if spelled.islower() else " Letter case counts."
    raise InputError(
        f"unknown unit {text!r:.60}. Write units as in mM, pmol/min, um^2/s, 1/h or a.u., and products with a *.{case}"
    )


def unit_label(unit: pint.Unit) -> str:
    """The unit as a message shows it."""
    return f"{unit:~C}".replace("**", "^") or "no unit"


@cache
def factor(source: pint.Unit, target: pint.Unit, molar_mass: float | None = None) -> float | None:
    """What a number in `source` is multiplied by to be in `target`, or `None` if no factor does that.

    Mass and moles convert only with a `molar_mass`, in g/mol.
    """
    if source == target:
        return 1.0
    quantity = _registry().Quantity
    if source.dimensionality == target.dimensionality:
        # Scales with different zeros, such as Celsius and kelvin, are not related by a factor.
        proportional = quantity(0.0, source).m_as(target) == 0
        return float(f"{quantity(1.0, source).m_as(target):.15g}") if proportional else None
    for power in (1, -1) if molar_mass else ():
        if (bridged := factor(source * parse_unit("g/mol") ** power, target)) is not None:
            return bridged * float(molar_mass or 1) ** power
    return None


def conversion(source: str | None, target: str | None, molar_mass: float | None = None) -> float:
    """The factor from one unit to another, both given as text."""
    if source == target:
        return 1.0
    if target and source == target.upper() and source.replace("L", "l") != target:  # a litre may have either
        raise InputError(f"the unit {source} may be {target} in capitals, or another unit. Write {target}.")
    scale = factor(parse_unit(source), parse_unit(target), molar_mass)
    if scale is None:
        raise InputError(
            f"cannot convert {source or 'a number with no unit'} to {target or 'a number with no unit'}. "
            + remedy(parse_unit(source), parse_unit(target))
        )
    return scale


def raised(unit: pint.Unit, power: float) -> pint.Unit:
    """The unit to a power."""
    return _registry().Unit(unit**power)


def amounts(unit: pint.Unit, sign: int = 0) -> set[str]:
    """Which of "mass" and "moles" a unit is written with: above the line (`sign` 1), below it (-1) or anywhere."""
    found = set()
    for name, power in _registry().Quantity(1.0, unit).unit_items():
        dimensions = dict(_registry().get_dimensionality(name))
        if float(power.real) * sign >= 0 and ("[substance]" in dimensions or dimensions == {"[mass]": 1}):
            found.add("moles" if "[substance]" in dimensions else "mass")
    return found


def remedy(source: pint.Unit, target: pint.Unit, variable: str | None = None) -> str:
    """How to make two units that do not convert meet. `variable` is the one whose molar mass would do it."""
    if source.dimensionality == target.dimensionality:
        return "Their zeros differ: use one of them for both."
    if factor(source, target, 1.0) is not None:
        return f"Give {variable or 'the variable'} a molar_mass, to convert between mass and moles."
    if re.fullmatch("[mµμnp]m", label := unit_label(source)) and target.is_compatible_with("M"):
        return f"Letter case counts: {label} is a length, and {label[0]}M a concentration."
    if source.dimensionless or target.dimensionless:
        return "Give both a unit; in a formula, a number takes one as in 5[mM]."
    return f"Correct a unit, or multiply by a quantity such as 1[{unit_label(target / source)}]."
