"""Priors of input models' parameters."""

from metamodel.priors.base import Prior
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
from metamodel.priors.kinds import as_prior
from metamodel.priors.scipy_prior import ScipyPrior

__all__ = [
    "HalfCauchy",
    "HalfNormal",
    "Laplace",
    "LogLaplace",
    "LogNormal",
    "LogUniform",
    "Normal",
    "Prior",
    "ScipyPrior",
    "Uniform",
    "as_prior",
]
