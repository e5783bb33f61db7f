"""A row of the parameter table as a parameter with its prior."""

import math
from collections.abc import Callable

import numpy as np

from metamodel.errors import InputError
from metamodel.input_models.parts import Parameter
from metamodel.petab.tables import Row, number
from metamodel.priors import Laplace, LogLaplace, LogNormal, LogUniform, Normal, Prior, Uniform

BASES = {"lin": None, "log": math.e, "log10": 10.0}
DEFAULT = "parameterScaleUniform"
TYPES = (
    *("uniform", "normal", "laplace", "logNormal", "logLaplace"),
    *(DEFAULT, "parameterScaleNormal", "parameterScaleLaplace"),
)


def parameter_of(row: Row, *, estimate: bool) -> Parameter:
    """Without `estimate`, it is fixed whatever the table says, and its prior may be one that cannot be normalised."""
    base, doc = BASES[row.choice("parameterScale", BASES)], row.text("parameterName")
    row.choice("initializationPriorType", TYPES, DEFAULT)
    kind = row.choice("objectivePriorType", TYPES, DEFAULT)
    if (flag := row.number("estimate")) not in (0, 1):
        raise row.error(f"estimate is {row.text('estimate') or 'missing'}. Give 0 or 1.")
    bounds = _bounds(row, base) if flag else None
    if not (bounds and estimate):
        return Parameter(row.finite("nominalValue"), doc=doc)
    if bounds[0] == bounds[1]:
        return Parameter(row.finite("lowerBound"), doc=doc)
    value = row.finite("nominalValue") if row.text("nominalValue") else None
    with row.at(row.cells["parameterId"]):
        return Parameter(value, prior=_prior(kind, row.text("objectivePriorParameters"), base, *bounds), doc=doc)


def _bounds(row: Row, base: float | None) -> tuple[float, float]:
    lower, upper = row.number("lowerBound"), row.number("upperBound")
    if math.isnan(lower) or math.isnan(upper):
        raise row.error("an estimated parameter needs a lowerBound and an upperBound. Give both; either may be inf.")
    if lower > upper:
        raise row.error(f"lowerBound ({lower:g}) is above upperBound ({upper:g}). Exchange them.")
    if base and lower < 0:
        raise row.error(f"lowerBound is {lower:g}, which has no logarithm. Give the bounds on the linear scale.")
    return lower, upper


def _prior(kind: str, text: str, base: float | None, lower: float, upper: float) -> Prior:
    """`kind` is a family, on the linear scale, on that of the natural logarithm, or on the parameter's."""
    family = kind.removeprefix("parameterScale").removeprefix("log").lower()
    base = base if kind.startswith("parameterScale") else math.e if kind.startswith("log") else None
    numbers = [number(part.strip()) for part in text.split(";")] if text else []
    if (numbers or family != "uniform") and (len(numbers) != 2 or np.isnan(numbers).any()):
        raise InputError(f"objectivePriorParameters is {text!r:.60}. Give {kind} two numbers, as in 0;1.")
    with np.errstate(over="ignore"):
        linear = np.power(base, numbers).tolist() if base else numbers

    if family == "uniform":
        if linear:
            lower, upper = max(lower, linear[0]), min(upper, linear[1])
        if lower >= upper:
            scale = "on the parameter's scale" if base else "the lower first"
            raise InputError(f"the prior from {text} leaves nothing within the bounds. Give its ends {scale}.")
        if math.isinf(upper - lower) or (base and lower == 0):
            raise InputError(
                f"a prior that is flat {'in the logarithm ' * bool(base)}from {lower:g} to {upper:g} cannot be "
                f"normalised. Give finite bounds{' above 0' * bool(base)}, or another objectivePriorType."
            )
        return (LogUniform if base else Uniform)(lower=lower, upper=upper)
    if not 0 < numbers[1] < math.inf:
        raise InputError(f"the width of the prior is {numbers[1]:g}. Give a positive number after the semicolon.")
    if math.isinf(linear[0]) or (base and linear[0] == 0):
        raise InputError(f"the centre of the prior is out of range. Give {'its logarithm' if base else 'a number'}.")
    kinds: tuple[Callable[..., Prior], ...] = (Normal, LogNormal) if family == "normal" else (Laplace, LogLaplace)
    return kinds[bool(base)](linear[0], numbers[1] * math.log(base or math.e), lower=lower, upper=upper)
