"""The coordinates in which samplers move."""

import math
from collections.abc import Mapping

import numpy as np

from metamodel.errors import InputError, at
from metamodel.priors import LogUniform, Prior, Uniform
from metamodel.priors.base import Floats

LOG_TEN = math.log(10)
LARGEST, MOST_BEYOND = 1e300, 0.01
"""A prior may have that share of its mass beyond this number and its inverse, where floats soon end."""


def spans_decades(prior: Prior) -> bool:
    """Whether a parameter is best seen on a logarithmic scale."""
    low, high = prior.support
    return low >= 0 and (prior.kind.startswith("log") or (high > 1000 * low and (low > 0 or high == math.inf)))


class Space:
    """Independent priors. A point has a coordinate for each: the parameter or, if that is `logarithmic`, its log10.

    Data often fix only a product or a ratio of rates, and in these coordinates such a ridge is straight.
    """

    def __init__(self, priors: Mapping[str, Prior]) -> None:
        self.names, self.priors = tuple(priors), tuple(priors.values())
        self.logarithmic = np.array([spans_decades(prior) for prior in self.priors], dtype=bool)
        quartiles = []
        for name, prior in priors.items():
            with at("parameters", name):
                quartiles.append(prior.quantile([0.25, 0.75]))
                if spans_decades(prior) and (beyond := prior.cdf(1 / LARGEST) + prior.survival(LARGEST)) > MOST_BEYOND:
                    raise InputError(
                        f"{beyond:.0%} of this prior lies below {1 / LARGEST:g} or above {LARGEST:g}, where no model "
                        "can be run. Give it a 'lower' and an 'upper', or use a log-uniform prior."
                    )
        self.lower, self.upper = self.coordinates(np.transpose([prior.support for prior in self.priors]))
        self.widths: Floats = np.diff(self.coordinates(np.transpose(quartiles)), axis=0)[0]
        """The interquartile range of each prior."""
        flat = np.array(
            [
                type(own) is (LogUniform if log else Uniform)
                for own, log in zip(self.priors, self.logarithmic, strict=True)
            ]
        )
        self._curved, self._level = np.flatnonzero(~flat), -float(np.log((self.upper - self.lower)[flat]).sum())

    def __len__(self) -> int:
        return len(self.names)

    def natural(self, points: Floats) -> Floats:
        """The parameters at some points."""
        with np.errstate(over="ignore"):
            return np.exp(LOG_TEN * points, out=np.array(points, dtype=float), where=self.logarithmic)

    def coordinates(self, values: Floats) -> Floats:
        """The inverse of `natural`."""
        with np.errstate(all="ignore"):
            return np.log10(values, out=np.array(values, dtype=float), where=self.logarithmic)

    def quantile(self, shares: Floats) -> Floats:
        """The points below whose coordinates lie these shares of the priors."""
        values = np.stack([prior.quantile(shares[..., index]) for index, prior in enumerate(self.priors)], axis=-1)
        values = np.where(self.logarithmic, values.clip(1 / LARGEST, LARGEST), values)
        return self.coordinates(values).clip(self.lower, self.upper)

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        """Points from the prior."""
        return self.quantile(np.maximum(rng.random((count, len(self))), 2.0**-54))

    def log_prior(self, points: Floats) -> Floats:
        """The prior density of each point, in these coordinates."""
        total = np.where(((points >= self.lower) & (points <= self.upper)).all(axis=-1), self._level, -np.inf)
        return total + self._shape(points).sum(axis=-1) if len(self._curved) else total

    def _shape(self, points: Floats) -> Floats:
        """The log density of each prior that is not flat."""
        values, found = self.natural(points), np.empty((*points.shape[:-1], len(self._curved)))
        for column, index in enumerate(self._curved):
            prior = self.priors[index]
            found[..., column] = prior.log_density(values[..., index].clip(*prior.support))
            if self.logarithmic[index]:
                found[..., column] += LOG_TEN * points[..., index] + math.log(LOG_TEN)
        return np.where(found < np.inf, found, -np.inf)

    def prior_gradient(self, points: Floats) -> Floats:
        """Of `log_prior`, within the bounds."""
        slopes = np.zeros(points.shape)
        if len(self._curved):
            up, down = ((points + sign * 1e-6 * self.widths).clip(self.lower, self.upper) for sign in (1, -1))
            with np.errstate(invalid="ignore"):
                slopes[..., self._curved] = (self._shape(up) - self._shape(down)) / (up - down)[..., self._curved]
        return slopes
