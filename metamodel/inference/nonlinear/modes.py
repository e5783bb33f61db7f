"""A proposal for importance sampling: a Student's t around each mode, shaped by the curvature there."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from metamodel.inference.marginals import Floats, quietly
from metamodel.sampling.climbing import climbed
from metamodel.sampling.density import Density

SCOUTS, STARTS, MOST_MODES = 256, 16, 6
FAR = 2.5
"""More scouts lie so many times further out than the prior, in case the data are in conflict with it."""
NEAR = 0.05
"""In prior widths. Climbs that come so near each other are taken to lead to one mode."""
FLATTEST = 0.5
"""The least curvature in any direction, where the prior's is 1."""
FREEDOM = 8
BETWEEN = 0.2
"""The share of draws that span all the modes. No weight would reveal mass between them that is never proposed."""


class Mode(NamedTuple):
    centre: Floats
    root: Floats
    """Of the covariance."""
    height: float

    def distance(self, points: Floats) -> Floats:
        """Squared, in sds."""
        return np.asarray(np.square((points - self.centre) @ np.linalg.inv(self.root).T).sum(axis=-1))


class Modes:
    """The density's priors must be standard normals. `complete` says whether every climb ended at one of the modes."""

    def __init__(self, density: Density, rng: np.random.Generator) -> None:
        near, likelihood = density.prior_draws(SCOUTS, rng)
        points = np.concatenate([near, FAR * near])
        heights = np.append(likelihood, density.log_likelihood(FAR * near)) + density.space.log_prior(points)
        usable = np.flatnonzero(heights > -np.inf)
        starts = np.union1d(usable[np.argsort(-heights[usable])[: STARTS // 2]], usable[: STARTS // 2])
        tops, likelihood = climbed(density, points[starts], NEAR)
        heights = likelihood + density.space.log_prior(tops)
        self.modes: list[Mode] = []
        self.complete, polished = True, 0
        for index in np.argsort(-heights):
            if not self._explains(tops[index], heights[index]):
                if polished == MOST_MODES or (mode := _polished(density, tops[index])) is None:
                    self.complete = False
                    break
                polished += 1
                self.modes += [] if self._explains(mode.centre, mode.height) else [mode]
        self._parts = list(self.modes)
        if self.modes:
            masses = [np.linalg.slogdet(mode.root)[1] + mode.height for mode in self.modes]
            self._shares = 0.95 * softmax(masses) + 0.05 / len(self.modes)
        if len(self.modes) > 1:
            self._parts.append(_spanning(self.modes))
            self._shares = np.append((1 - BETWEEN) * self._shares, BETWEEN)
        self._logs = np.array([np.linalg.slogdet(part.root)[1] for part in self._parts])

    def _explains(self, point: Floats, height: float) -> bool:
        return any(mode.distance(point) < 4 + 4 * max(0, mode.height - height) for mode in self.modes)

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        chosen, size = rng.choice(len(self._parts), count, p=self._shares), len(self.modes[0].centre)
        points = rng.standard_normal((count, size)) * np.sqrt(FREEDOM / rng.chisquare(FREEDOM, (count, 1)))
        for index, mode in enumerate(self._parts):
            points[chosen == index] = mode.centre + points[chosen == index] @ mode.root.T
        return points

    def log_density(self, points: Floats) -> Floats:
        size = points.shape[1]
        power = (FREEDOM + size) / 2
        level = math.lgamma(power) - math.lgamma(FREEDOM / 2) - size * math.log(FREEDOM * math.pi) / 2
        falls = np.transpose([power * np.log1p(mode.distance(points) / FREEDOM) for mode in self._parts])
        return np.asarray(level + logsumexp(np.log(self._shares) - self._logs - falls, axis=1))


def _spanning(modes: list[Mode]) -> Mode:
    """With the mean and covariance of the modes together, so it stays narrow in directions in which they agree."""
    centre = np.mean([mode.centre for mode in modes], axis=0)
    rows = np.vstack([np.vstack([mode.root.T, mode.centre - centre]) for mode in modes]) / math.sqrt(len(modes))
    return Mode(centre, np.asarray(np.linalg.qr(rows, mode="r")).T, math.nan)


@quietly
def _polished(density: Density, centre: Floats) -> Mode | None:
    """Newton's steps, with differences over a good part of an sd, so that a solver's roughness does not matter."""
    size, root = len(centre), 1e-3 * np.eye(len(centre))
    one, other = np.triu_indices(size, 1)
    shifts = 0.5 * np.concatenate([np.eye(size), np.eye(size)[one] + np.eye(size)[other]])
    found = None
    for _ in range(12):
        heights = np.add(*density.log_posterior(centre + np.concatenate([shifts[:1] * 0, shifts, -shifts]) @ root.T))
        if not np.isfinite(heights).all():
            root = root / 4
            continue
        up, down = heights[1:].reshape(2, -1) - heights[0]
        bends = -4 * (up + down)
        curvature = np.diag(bends[:size])
        curvature[one, other] = curvature[other, one] = (bends[size:] - bends[one] - bends[other]) / 2
        inverse = np.linalg.inv(root)
        values, axes = np.linalg.eigh(inverse.T @ curvature @ inverse)
        slope, root = (up - down)[:size] @ inverse, axes / np.sqrt(np.maximum(abs(values), FLATTEST))
        trials = centre + np.outer([0, 0.1, 0.3, 1], slope @ root @ root.T)
        reached = np.add(*density.log_posterior(trials))
        found = Mode(centre := trials[reached.argmax()], root, float(reached.max()))
        if reached.max() - heights[0] < 0.05 and (abs(np.log(np.linalg.svdvals(inverse @ root))) < 0.5).all():
            break
    return found
