"""The formula language, computed terms and priors in PyTensor."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import Interval, Transform
from pytensor.graph.op import Op

from metamodel.exchange.pymc_export.pieces import compute, on_numbers
from metamodel.formulas import Source, formula
from metamodel.formulas.tree import COMPARISONS
from metamodel.priors import Prior
from metamodel.priors.base import Floats

STEP = 1e-4
"""Of central differences, relative to the argument. A smaller one would show the roughness of a solver."""

_CALLED = {
    "+": "add",
    "*": "mul",
    "/": "true_div",
    "^": "pow",
    "negative": "neg",
    "max": "maximum",
    "min": "minimum",
    "<": "lt",
    "<=": "le",
    ">": "gt",
    ">=": "ge",
    "==": "eq",
    "!=": "neq",
    "where": "switch",
    "asin": "arcsin",
    "acos": "arccos",
    "atan": "arctan",
}
_KERNELS = {
    "normal": "-((x - mean)/sd)^2/2",
    "laplace": "-abs(x - mean)/scale",
    "uniform": "0*x",
    "log-uniform": "-log(x)",
    "log-normal": "-(log(x/centre)/sd_log)^2/2 - log(x)",
    "log-laplace": "-abs(log(x/centre))/scale_log - log(x)",
    "half-normal": "-(x/sd)^2/2",
    "half-cauchy": "-log(1 + (x/scale)^2)",
}
"""The log density of each family, but for a constant."""


def is_tensor(value: Any) -> bool:
    """Whether it is symbolic. What is known stays in NumPy."""
    return isinstance(value, pt.TensorVariable)


def tensor(value: Any) -> Any:
    """PyTensor would hold a plain 0.5 in single precision."""
    return value if is_tensor(value) else pt.constant(np.array(value, dtype=float))


def on_tensors(function: str, arguments: Sequence[Any]) -> Any:
    """One function of the formula language."""
    if not any(map(is_tensor, arguments)):
        with np.errstate(all="ignore"):
            return on_numbers(function, arguments)
    operation, given = getattr(pt, _CALLED.get(function, function)), [tensor(argument) for argument in arguments]
    result = reduce(operation, given) if function in ("max", "min") else operation(*given)
    return result.astype("float64") if function in COMPARISONS else result


class Scaled(Transform):  # type: ignore[misc]
    """Samplers start within 1 of 0, whatever a variable's unit, so they are given its distance from a `centre`."""

    name = "scaled"
    ndim_supp = 0

    def __init__(self, centre: Floats, scale: Floats) -> None:
        self.centre, self.scale = centre, scale

    def forward(self, value: Any, *inputs: Any) -> Any:
        return (value - tensor(self.centre)) / tensor(self.scale)

    def backward(self, value: Any, *inputs: Any) -> Any:
        return tensor(self.centre) + tensor(self.scale) * value

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return pt.zeros_like(value) + tensor(np.log(self.scale))


class Batched(Op):  # type: ignore[misc]
    """A function from rows of arguments to rows of results, at one vector. No step is less than `STEP` of `least`."""

    itypes = otypes = (pt.dvector,)

    def __init__(self, function: Callable[[Floats], Floats], least: Floats) -> None:
        self.function, self.least = function, least

    def perform(self, node: Any, inputs: Sequence[Floats], outputs: list[list[Any]]) -> None:
        outputs[0][0] = np.array(self.function(np.array(inputs[0])[None])[0], dtype=float)

    def pullback(self, inputs: Sequence[Any], outputs: Sequence[Any], weights: Sequence[Any]) -> list[Any]:
        return [_Slopes(self.function, self.least)(inputs[0], weights[0])]

    L_op = pullback


class _Slopes(Batched):
    itypes = (pt.dvector, pt.dvector)  # type: ignore[assignment]

    def perform(self, node: Any, inputs: Sequence[Floats], outputs: list[list[Any]]) -> None:
        point, weights = inputs
        steps = STEP * np.maximum(abs(point), self.least)
        with np.errstate(all="ignore"):
            up, down = np.split(self.function(np.vstack([point + np.diag(steps), point - np.diag(steps)])), 2)
            # Next to where a model fails, a slope of 0 only costs the sampler a step.
            outputs[0][0] = np.nan_to_num((up - down) / (2 * steps[:, None]), posinf=0.0, neginf=0.0) @ weights


def results_of(source: Source, arguments: Sequence[Any], seen: Floats, results: Mapping[str, Floats]) -> dict[str, Any]:
    """A source's results at symbolic arguments. It gave these `results` for the rows that it has `seen`."""
    if not any(map(is_tensor, arguments)):
        return {name: result[0] for name, result in source(np.array([arguments], dtype=float)).items()}
    sizes = {name: result[0].size for name, result in results.items()}

    def flattened(rows: Floats) -> Floats:
        found = source(rows)
        return np.hstack([np.broadcast_to(found[name].reshape(-1, n), (len(rows), n)) for name, n in sizes.items()])

    # An argument that can be 0 needs a step that does not shrink with it.
    least = np.where((seen <= 0).any(axis=0), np.median(abs(seen), axis=0), 0.0)
    flat = Batched(flattened, np.nan_to_num(least))(pt.stack([tensor(argument) for argument in arguments]))
    ends = dict(zip(sizes, np.cumsum(list(sizes.values())).tolist(), strict=True))
    return {n: flat[end - 1] if results[n].ndim == 1 else flat[end - sizes[n] : end] for n, end in ends.items()}


def log_prior(prior: Prior, value: Any) -> Any:
    """The normalised log density at one value."""
    low, high = prior.support
    if prior.kind not in _KERNELS:
        least = np.full(1, _width(prior) if low < 0 < high else 0.0)
        return Batched(prior.log_density, least)(value.reshape((1,)))[0]

    def kernel(x: Any) -> Any:
        return compute(formula(_KERNELS[prior.kind]), lambda leaf: getattr(prior, leaf.name, x), on_tensors)

    density = kernel(value) + tensor(prior.log_density(prior.median) - kernel(prior.median))
    return pt.switch((value >= tensor(low)) & (value <= tensor(high)), density, tensor(-np.inf))


def prior_variable(name: str, prior: Prior) -> Any:
    """A free variable with this prior."""
    bounds = [end if math.isfinite(end) else None for end in prior.support]
    unbounded = Scaled(np.array(prior.median), np.array(_width(prior)))
    return pm.CustomDist(
        name,
        logp=lambda value: log_prior(prior, value),
        random=lambda rng, size: prior.sample(int(np.prod(size or 1)), rng).reshape(size or ()),
        default_transform=unbounded if bounds == [None, None] else Interval(*bounds),
        initval=prior.median,
        class_name="Prior",
    )


def _width(prior: Prior) -> float:
    return float(np.ptp(prior.quantile([0.16, 0.84]))) / 2
