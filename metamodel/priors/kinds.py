"""A prior from any of the ways to give one."""

from collections.abc import Mapping
from typing import Any

from metamodel.errors import InputError, at, unknown
from metamodel.priors.base import Prior, folded
from metamodel.priors.families import (
    HalfCauchy,
    HalfNormal,
    Laplace,
    LogLaplace,
    LogNormal,
    LogUniform,
    Normal,
    Uniform,
)
from metamodel.priors.from_pymc import JointPrior
from metamodel.priors.scipy_prior import ScipyPrior

KINDS: dict[str, type[Prior]] = {
    kind.family: kind
    for kind in (Normal, LogNormal, Uniform, LogUniform, HalfNormal, HalfCauchy, Laplace, LogLaplace, ScipyPrior)
}


def as_prior(given: Any) -> Prior:
    """A prior, from one, from a mapping with a `kind`, or from a frozen SciPy distribution."""
    if isinstance(given, Prior):
        return given
    if hasattr(given, "cdf"):
        return ScipyPrior.of(given)
    if not isinstance(given, Mapping) or "kind" not in given:
        raise InputError(f"expected a prior, with a 'kind' ({', '.join(KINDS)}), but got {given!r:.60}.")
    for name, kind in (KINDS | {JointPrior.family: JointPrior}).items():
        if folded(name) == folded(given["kind"]):
            return kind(**{str(key): value for key, value in given.items()})
    with at("kind"):
        raise unknown("prior", str(given["kind"]), KINDS)
