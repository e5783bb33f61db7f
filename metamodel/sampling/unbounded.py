"""The coordinates of a sampler that knows no bounds."""

import numpy as np
from scipy.special import expit, log_expit

from metamodel.priors.base import Floats
from metamodel.sampling.density import Density
from metamodel.sampling.space import Space


class Unbounded:
    """Coordinates with no bounds (a logit between two, a log beside one), in which some draws are uncorrelated."""

    def __init__(self, space: Space, draws: Floats) -> None:
        below, above = np.isfinite(space.lower), np.isfinite(space.upper)
        self.space, self.two, self.one = space, below & above, below ^ above
        self.origin = np.where(below, space.lower, np.where(above, space.upper, 0.0))
        self.span = np.where(self.two, space.upper - space.lower, np.where(above, -space.widths, space.widths))
        opened = self._opened(draws)
        self.centre, sds = opened.mean(axis=0), np.maximum(opened.std(axis=0), 1e-12)
        scaled = (opened - self.centre) / sds
        # Along principal axes, nutpie's own scaling can undo a spread that only the distance between modes causes.
        variances, axes = np.linalg.eigh(scaled.T @ scaled / len(scaled))
        self.axes = sds[:, None] * axes * np.sqrt(np.maximum(variances, 1e-12))

    def _opened(self, points: Floats) -> Floats:
        shares = (points - self.origin) / self.span
        logs = np.log(np.maximum(shares, 1e-15)) - self.two * np.log(np.maximum(1 - shares, 1e-15))
        return np.where(self.two | self.one, logs, shares)

    def of(self, points: Floats) -> Floats:
        """The positions of some points."""
        return np.linalg.solve(self.axes, (self._opened(points) - self.centre).T).T

    def points(self, positions: Floats) -> tuple[Floats, Floats]:
        """The inverse of `of`, and the same before the bounds are put back."""
        opened = self.centre + positions @ self.axes.T
        shares = np.where(self.two, expit(opened), np.where(self.one, np.exp(np.minimum(opened, 300)), opened))
        return (self.origin + self.span * shares).clip(self.space.lower, self.space.upper), opened

    def log_density(self, density: Density, positions: Floats) -> tuple[Floats, Floats]:
        """The log posterior of some positions, up to a constant, and its gradient."""
        points, opened = self.points(positions)
        with np.errstate(all="ignore"):
            values, slopes = self.space.log_prior(points), self.space.prior_gradient(points)
            if (inside := values > -np.inf).any():
                likelihood, gradient = density.gradient(points[inside])
                values[inside] += likelihood
                slopes[inside] += gradient
            stretch = np.where(self.two, log_expit(opened) + log_expit(-opened), self.one * opened)
            slopes = slopes * self.span * np.exp(stretch) + np.where(self.two, -np.tanh(opened / 2), self.one)
            return values + stretch.sum(axis=1), slopes @ self.axes
