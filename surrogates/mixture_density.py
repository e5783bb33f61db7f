"""A Gaussian mixture as a density of parameters."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp, ndtr, ndtri

from metamodel.priors import Prior
from metamodel.priors.base import Floats
from surrogates.mixture_edges import log_passed

CHUNK = 1024
LEAST_TAIL = 1e-300


@dataclass(frozen=True, eq=False)
class Coordinates:
    """For each parameter a scale: ``score``, ``log``, cube ``root`` or ``plain``.

    In normal scores a prior is standard normal, and its bounds vanish. But a ridge that is straight in the parameters
    or their logarithms is bent there, and a thin one would need many components.
    """

    priors: Sequence[Prior]
    scales: Sequence[str]

    def points(self, values: Floats) -> Floats:
        """The coordinates of some values."""
        points = np.array(values, dtype=float)
        for column, prior, scale in zip(points.T, self.priors, self.scales, strict=True):
            if scale == "score":
                lower = column < prior.median
                column[lower] = ndtri(prior.cdf(column[lower]).clip(min=LEAST_TAIL))
                column[~lower] = -ndtri(prior.survival(column[~lower]).clip(min=LEAST_TAIL))
            elif scale == "log":
                column[:] = np.log(column.clip(min=LEAST_TAIL))
            elif scale == "root":
                column[:] = np.cbrt(column)
        return points

    def values(self, points: Floats) -> Floats:
        """The inverse of `points`."""
        values = points.copy()
        for column, prior, scale in zip(values.T, self.priors, self.scales, strict=True):
            if scale == "score":
                column[:] = prior.quantile(ndtr(column).clip(LEAST_TAIL, 1 - 2.0**-53))
            elif scale == "log":
                column[:] = np.exp(column.clip(max=700))
            elif scale == "root":
                column **= 3
        return values

    def log_prior(self, values: Floats, points: Floats) -> Floats:
        """The prior density of the `points` of some values."""
        total = np.zeros(len(values))
        for value, point, prior, scale in zip(values.T, points.T, self.priors, self.scales, strict=True):
            if scale == "score":
                total -= (point**2 + math.log(2 * math.pi)) / 2
            else:
                stretch = np.log(3 * point**2 + LEAST_TAIL) if scale == "root" else point if scale == "log" else 0
                total += prior.log_density(value) + stretch
        return total

    @cached_property
    def bounds(self) -> Floats:
        """The least and the greatest of each coordinate."""
        ends = np.transpose([prior.support for prior in self.priors])
        return np.where(np.equal(self.scales, "score"), [[-np.inf], [np.inf]], self.points(ends))

    def inside(self, points: Floats) -> NDArray[np.bool_]:
        """Which points the priors allow."""
        return np.asarray(((points > self.bounds[0]) & (points < self.bounds[1])).all(axis=1))


@dataclass(frozen=True, eq=False)
class Density:
    """Normal components with lower Cholesky `roots`. The bounds and any `edges` leave them the share `kept`."""

    coordinates: Coordinates
    weights: Floats
    means: Floats
    roots: Floats
    edges: Floats | None = None
    kept: float = 1.0

    @cached_property
    def _inverses(self) -> Floats:
        return np.ascontiguousarray(np.linalg.inv(self.roots).transpose(0, 2, 1), dtype=float)

    def log_ratio(self, values: Floats) -> Floats:
        """The logarithm of this density over the prior's."""
        points = self.coordinates.points(values)
        parts = [logsumexp(self.terms(part), axis=0) for part in np.array_split(points, 1 + len(points) // CHUNK)]
        density = np.concatenate(parts) + self._log_passed(points) - math.log(self.kept)
        return np.asarray(density - self.coordinates.log_prior(values, points))

    def terms(self, points: Floats) -> Floats:
        """The log of each component's weighted density at each point."""
        levels = np.log(self.weights) - np.log(math.sqrt(2 * math.pi) * np.einsum("kii->ki", self.roots)).sum(axis=1)
        own = (points - self.means[:, None]) @ self._inverses
        return np.asarray(levels[:, None] - np.einsum("kpi,kpi->kp", own, own) / 2)

    def _log_passed(self, points: Floats) -> Floats:
        return np.zeros(len(points)) if self.edges is None else log_passed(points, self.edges)

    def _passed(self, points: Floats) -> Floats:
        return np.asarray(self.coordinates.inside(points) * np.exp(self._log_passed(points)))

    def normalised(self, rng: np.random.Generator) -> Density:
        """With the share that is `kept`."""
        return replace(self, kept=float(self._passed(self.uncut(40_000, rng)).mean()))

    def uncut(self, count: int, rng: np.random.Generator) -> Floats:
        """Points, some of which may be out of bounds."""
        picked, points = (
            rng.choice(len(self.weights), count, p=self.weights),
            rng.normal(size=(count, len(self.means.T))),
        )
        for index, (mean, root) in enumerate(zip(self.means, self.roots, strict=True)):
            points[picked == index] = mean + points[picked == index] @ root.T
        return points

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        """Values of the parameters."""
        points = self.means[:0]
        while len(points) < count:
            new = self.uncut(int(1.1 * count / self.kept) + 10, rng)
            points = np.concatenate([points, new[rng.random(len(new)) < self._passed(new)]])
        return self.coordinates.values(points[:count])
