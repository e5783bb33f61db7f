"""Binding energy, dissociation constant and temperature: Kd = exp(dG / RT), with Kd in mol/l."""

import math
import re
from typing import Annotated, Any

from pydantic import BeforeValidator

from metamodel.errors import InputError

R = 0.001987
"""In kcal/(mol K)."""
ZERO_CELSIUS, ROOM = 273.15, 25.0
SD_LOG10 = 1.4
"""PRODIGY's error on its benchmark of 81 complexes is 1.88 kcal/mol (RMS), which is this many decades of Kd."""


def per_decade(celsius: float) -> float:
    """The kcal/mol that make a factor of ten in Kd."""
    return math.log(10) * R * (celsius + ZERO_CELSIUS)


def celsius(given: Any) -> float:
    """A temperature that is a number of °C, or has its unit."""
    found = re.fullmatch(r"(-?\d+\.?\d*)\s*(?:(k|kelvin)|(?:°|deg\w*)?\s*(?:c|celsius)?)", str(given).strip().lower())
    value = round(float(found[1]) - (ZERO_CELSIUS if found[2] else 0), 10) if found else math.nan
    if not -20 <= value <= 130:
        raise InputError(f"{given!r:.60} is no temperature of a solution. Give °C, as in 37, or write '310 K'.")
    return value


def check_binding(log10_kd: float) -> float:
    """Refuse what can only be a slip of the sign or unit."""
    if not -60 < log10_kd < 0:
        raise InputError(
            f"this means a Kd of 1e{log10_kd:.0f} M. Check the unit and the sign: dG of binding is negative."
        )
    return log10_kd


def log10_of(kd: float) -> float:
    """Of a Kd in M."""
    if not 0 < kd < math.inf:
        raise InputError("a Kd must be finite and above 0. Give it with more digits, or give dG.")
    return math.log10(kd)


Celsius = Annotated[float, BeforeValidator(celsius)]
