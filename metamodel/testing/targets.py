"""Targets whose posterior and evidence are known."""

from typing import Any

import numpy as np
from scipy import stats

from metamodel.priors import LogUniform, Normal, Prior, Uniform
from metamodel.priors.base import Floats
from metamodel.sampling import Space, Target
from metamodel.testing.contract import require

EXACT_DRAWS = 200_000


class Known(Target):
    """A target with a closed form."""

    priors: tuple[Prior, ...]
    log_evidence: float

    def __init__(self) -> None:
        self.space = Space({f"x{index}": prior for index, prior in enumerate(self.priors)})

    def exact_draws(self, rng: np.random.Generator) -> Any:
        """Many draws from the posterior, in the coordinates of the space."""
        raise NotImplementedError


def log_normal(points: Floats, mean: Any, sd: Any) -> Any:
    """Of each row, whose entries are independent."""
    return (-0.5 * ((points - mean) / sd) ** 2 - np.log(sd * np.sqrt(2 * np.pi))).sum(axis=1)


class Correlated(Known):
    """A linear model with normal priors that matter. Its parameters' units span eight decades."""

    units = np.array([1e-5, 1, 1, 1e3])
    priors = tuple(Normal(mean=0, sd=unit) for unit in units)
    design = np.array([[20, 19, 0, 0], [0, 1, 1, 0], [0, 0, 9, -10], [1, 0, 0, 0.5]])
    data = np.array([12.0, 2, -4, 3])
    log_evidence = stats.multivariate_normal(cov=np.eye(4) + design @ design.T).logpdf(data)

    def log_likelihood(self, points: Floats) -> Any:
        return log_normal(np.einsum("pi,ji->pj", points / self.units, self.design), self.data, 1.0)

    def exact_draws(self, rng: np.random.Generator) -> Any:
        covariance = np.linalg.inv(np.eye(4) + self.design.T @ self.design)
        return self.units * rng.multivariate_normal(covariance @ self.design.T @ self.data, covariance, EXACT_DRAWS)


class TwoModes(Known):
    """Forty sds apart. The lighter mode is the narrower and the higher."""

    priors = (Uniform(lower=-10, upper=10),) * 3
    log_evidence, weight, sds = -3 * np.log(20), 0.2, (0.25, 0.5)
    means = np.array([[-6.0, -6, 5], [6, 5, -6]])

    def log_likelihood(self, points: Floats) -> Any:
        light, heavy = (log_normal(points, mean, sd) for mean, sd in zip(self.means, self.sds, strict=True))
        return np.logaddexp(np.log(self.weight) + light, np.log(1 - self.weight) + heavy)

    def exact_draws(self, rng: np.random.Generator) -> Any:
        mode = (rng.random(EXACT_DRAWS) > self.weight).astype(int)
        return self.means[mode] + np.take(self.sds, mode)[:, None] * rng.standard_normal((EXACT_DRAWS, 3))


class Bounded(Known):
    """Each parameter is most probable on a bound: one of two, a lower, an upper, and one of a logarithm."""

    priors = (
        Uniform(lower=0, upper=1),
        Normal(mean=0, sd=1, lower=-1),
        Normal(mean=0, sd=1, upper=1),
        LogUniform(lower=0.01, upper=100),
    )
    slopes = np.array([-10.0, -3, 3, 2])
    log_evidence = (
        np.log(-np.expm1(-10) / 10) + 2 * (4.5 + stats.norm.logsf(2) - stats.norm.logcdf(1)) + np.log(np.sinh(4) / 4)
    )

    def log_likelihood(self, points: Floats) -> Any:
        inside = (points >= self.space.lower) & (points <= self.space.upper)
        require(inside.all(), "it runs the model outside the prior.")
        return (points * self.slopes).sum(axis=1)

    def exact_draws(self, rng: np.random.Generator) -> Any:
        parts = stats.truncexpon(10, scale=0.1), *[stats.truncnorm(2, np.inf, loc=-3)] * 2, stats.truncexpon(8, -2, 0.5)
        return np.column_stack([part.ppf(rng.random(EXACT_DRAWS)) for part in parts]) * [1, 1, -1, -1]


class HeavyTailed(Known):
    """Student's t with 3 degrees of freedom, all but 1e-7 of which lies within the bounds."""

    priors = (Uniform(lower=-500, upper=500),) * 2
    log_evidence = -2 * np.log(1000)

    def log_likelihood(self, points: Floats) -> Any:
        return -np.log(2 * np.pi) - 2.5 * np.log1p((points**2).sum(axis=1) / 3)

    def exact_draws(self, rng: np.random.Generator) -> Any:
        return stats.multivariate_t(np.zeros(2), df=3).rvs(EXACT_DRAWS, rng)


class Failing(Known):
    """The model fails on half of the prior, and on a sixth of what would be the posterior."""

    priors = (Normal(mean=0, sd=1),) * 2
    mean = np.array([0.625, 0])
    log_evidence = stats.norm(0, 1.25**0.5).logpdf(mean).sum() + stats.norm.logcdf(0.5 / 0.2**0.5)

    def log_likelihood(self, points: Floats) -> Any:
        return np.where(points[:, 0] < 0, np.nan, log_normal(points, self.mean, 0.5))

    def exact_draws(self, rng: np.random.Generator) -> Any:
        draws = rng.normal(0.8 * self.mean, 0.2**0.5, (EXACT_DRAWS, 2))
        return draws[draws[:, 0] > 0]


TARGETS = Correlated, TwoModes, Bounded, HeavyTailed, Failing
