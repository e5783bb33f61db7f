"""The priors of a PyMC model's variables."""

import math
from collections.abc import Callable
from typing import Any, ClassVar, NoReturn

import numpy as np

from metamodel.errors import InputError
from metamodel.priors.base import Floats, Prior
from metamodel.priors.families import HalfCauchy, HalfNormal, Laplace, LogNormal, Normal, Uniform
from metamodel.priors.scipy_prior import ScipyPrior


class JointPrior(Prior):
    """Marks a parameter as free, where only its PyMC model can draw it. It refuses to act as a prior on its own."""

    family: ClassVar[str] = "pymc"

    variable: str
    reason: str
    drawable: bool = True
    """Whether running the model forward draws from it."""

    def _log_density(self, x: Floats) -> NoReturn:
        fix = "Draw it with the model's draw_parameters, or give" if self.drawable else "Give"
        raise InputError(
            f"{self.variable} has no prior of its own: {self.reason}. {fix} it a prior or a value in 'parameters'."
        )

    def _log_tails(self, x: Floats) -> NoReturn:
        self._log_density(x)

    def _points(self, below: Floats, above: Floats) -> NoReturn:
        self._log_density(below)


def _scipy(name: str, *arguments: str) -> Callable[..., Prior]:
    return lambda *numbers: ScipyPrior(name=name, arguments=dict(zip(arguments, numbers, strict=True)))


# Each takes the numbers as PyTensor holds them, which is not always as PyMC takes them: a rate has become a scale.
_FAMILIES: dict[str, Callable[..., Prior]] = {
    "NormalRV": Normal,
    "TruncatedNormalRV": lambda mean, sd, lower, upper: Normal(mean=mean, sd=sd, lower=lower, upper=upper),
    "LogNormalRV": lambda mean, sd: LogNormal(math.exp(mean), sd),
    "UniformRV": Uniform,
    "HalfNormalRV": lambda _, sd: HalfNormal(sd=sd),
    "HalfCauchyRV": HalfCauchy,
    "LaplaceRV": Laplace,
    "BetaRV": _scipy("beta", "a", "b"),
    "CauchyRV": _scipy("cauchy", "loc", "scale"),
    "ExponentialRV": _scipy("expon", "scale"),
    "GammaRV": _scipy("gamma", "a", "scale"),
    "InvGammaRV": _scipy("invgamma", "a", "scale"),
    "LogisticRV": _scipy("logistic", "loc", "scale"),
    "StudentTRV": _scipy("t", "df", "loc", "scale"),
    "WeibullBetaRV": _scipy("weibull_min", "c", "scale"),
}


def priors_of(variable: Any, shape: tuple[int, ...], model: Any, given: list[Any]) -> list[Prior]:
    """The prior of each element of a free variable. `given` are the variables and data that a run supplies."""
    import pytensor
    from pymc.distributions.transforms import _default_transform
    from pytensor.graph import ancestors

    def joint(reason: str, drawable: bool = True) -> list[Prior]:
        return [JointPrior(variable=variable.name, reason=reason, drawable=drawable)] * math.prod(shape)

    op, transform = variable.owner.op, model.rvs_to_transforms[variable]
    # The first two change the density that PyMC samples, but its forward draws ignore them.
    for potential in model.potentials:
        if variable in set(ancestors([potential], model.basic_RVs)):
            return joint(f"the potential {potential.name} weighs it", drawable=False)
    if transform is not None and type(transform) is not type(_default_transform(op, variable)):
        return joint(f"the transform {transform.name} constrains it", drawable=False)
    if type(op).__name__ in ("FlatRV", "HalfFlatRV"):
        return joint("a flat prior has no draws", drawable=False)
    family = _FAMILIES.get(type(op).__name__)
    numbers = op.dist_params(variable.owner) if family else variable.owner.inputs
    sources = set(ancestors(numbers, model.basic_RVs))
    for noise in sources & {*model.basic_RVs} - {*given}:
        return joint(f"it depends on {noise.name}, which each run draws anew", drawable=False)
    if parents := [other.name for other in given if other in sources]:
        return joint(f"it depends on {', '.join(parents)}")
    if family is None or any(isinstance(getattr(own.owner, "op", None), _random_ops()) for own in sources):
        return joint("its distribution is not one of the families of priors")
    values = pytensor.function([], list(numbers), mode="FAST_COMPILE")()
    return [family(*map(float, own)) for own in zip(*(np.broadcast_to(x, shape).flat for x in values), strict=True)]


def _random_ops() -> tuple[type, ...]:
    from pymc import SymbolicRandomVariable
    from pytensor.tensor.random.op import RandomVariable

    return RandomVariable, SymbolicRandomVariable
