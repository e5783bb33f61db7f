"""Numbers and lists as people read them."""

import math
from collections.abc import Iterable
from numbers import Integral, Real

import pandas as pd


def number(value: float, digits: int = 4) -> str:
    """A rounded number, in full from a thousandth to a million."""
    if math.isnan(value):
        return "–"
    text = f"{value:.0f}" if 10**digits <= abs(value) + 0.5 < 1e6 else f"{value + 0.0:.{digits}g}"
    mantissa, _, exponent = (f"{value:.{digits - 1}e}" if 0 < abs(value) < 1e-3 else text).partition("e")
    if exponent:
        text = f"{mantissa.rstrip('0').rstrip('.') if '.' in mantissa else mantissa}e{int(exponent)}"
    return text.replace("-", "−")


def amount(value: float, unit: str | None) -> str:
    """A number with its unit."""
    return f"{number(value)} {unit}" if unit and unit != "1" else number(value)


def estimate(mean: float, sd: float) -> str:
    """``mean ± sd``, with as many digits as the sd supports."""
    if not (math.isfinite(mean) and 0 < sd < math.inf):
        return number(mean, 6)
    place = math.floor(math.log10(sd)) - 1
    size = math.floor(math.log10(max(abs(mean), sd)))
    power = 0 if -3 <= size < 6 else size
    decimals = max(0, power - place)
    if decimals > 9:
        return f"{number(mean, 9)} ± {number(sd, 2)}"
    text = f"{mean / 10.0**power:z.{decimals}f} ± {sd / 10.0**power:.{decimals}f}"
    return (f"({text})e{power}" if power else text).replace("-", "−")


def share(value: float) -> str:
    """A probability or an overlap. Digits far in the tail mean nothing."""
    return "< 0.001" if value < 0.001 else "–" if math.isnan(value) else f"{value:.3f}"


def cell(value: object) -> str:
    """An entry of a table."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, Real) and not isinstance(value, Integral):
        return number(float(value))
    return "–" if value is None or value is pd.NA else str(value)


def counted(count: int, noun: str) -> str:
    """``1 model``, ``2 models``."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Iterable[str], most: int = 3) -> str:
    """``a, b and c``, or ``a, b, c and 7 more``."""
    words = list(items)
    *first, last = words if len(words) <= most else [*words[:most], f"{len(words) - most:,} more"]
    return f"{', '.join(first)} and {last}" if first else last
