"""A proposal for importance sampling: a Student's t around each mode, shaped by the curvature and skew there."""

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
"""Or the number of dimensions, if that is more: in many, a heavier tail wastes most of the draws."""
PROBES, STRETCHES = np.array([1.0, 2.0, 3.0, 5.0, 8.0, 12.0]), (0.5, 5.0)
NEGLIGIBLE = 8.0
"""Past the first probes, a log density so far below the mode's stretches nothing."""
BETWEEN = 0.2
"""The share of draws that span all the modes. No weight would reveal mass between them that is never proposed."""


class Mode(NamedTuple):
    centre: Floats
    root: Floats
    """Of the covariance."""
    height: float

    def scores(self, points: Floats) -> Floats:
        """In sds, along each column of the root."""
        return np.asarray((points - self.centre) @ np.linalg.inv(self.root).T)

    def distance(self, points: Floats) -> Floats:
        """Squared, in sds."""
        return np.asarray(np.square(self.scores(points)).sum(axis=-1))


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
        self._freedom = max(FREEDOM, size := len(density.space))
        self._stretches = np.ones((len(self._parts), 2, size))
        for index, mode in enumerate(self.modes):
            self._stretches[index] = _stretches(density, mode)
        self._logs = self._logs + np.log(self._stretches.mean(axis=1)).sum(axis=1)

    def _explains(self, point: Floats, height: float) -> bool:
        return any(mode.distance(point) < 4 + 4 * max(0, mode.height - height) for mode in self.modes)

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        chosen, size = rng.choice(len(self._parts), count, p=self._shares), len(self.modes[0].centre)
        points = abs(rng.standard_normal((count, size))) / np.sqrt(
            rng.chisquare(self._freedom, (count, 1)) / self._freedom
        )
        up, down = self._stretches[chosen].swapaxes(0, 1)
        points *= np.where(rng.random(points.shape) * (up + down) < up, up, -down)
        for index, mode in enumerate(self._parts):
            points[chosen == index] = mode.centre + points[chosen == index] @ mode.root.T
        return points

    def log_density(self, points: Floats) -> Floats:
        size, freedom = points.shape[1], self._freedom
        power = (freedom + size) / 2
        level = math.lgamma(power) - math.lgamma(freedom / 2) - size * math.log(freedom * math.pi) / 2
        scores = np.stack([mode.scores(points) for mode in self._parts], axis=1)
        squares = np.square(scores / np.where(scores > 0, self._stretches[:, 0], self._stretches[:, 1])).sum(axis=2)
        falls = power * np.log1p(squares / freedom)
        return np.asarray(level + logsumexp(np.log(self._shares) - self._logs - falls, axis=1))


@quietly
def _stretches(density: Density, mode: Mode) -> Floats:
    """Up and down each axis, how far it reaches beyond what its curvature says: Geweke, Econometrica 57:1317."""
    steps = np.array([PROBES, -PROBES])[..., None, None] * mode.root.T
    heights = np.add(*density.log_posterior(mode.centre + steps.reshape(-1, len(mode.centre))))
    falls = (mode.height - np.nan_to_num(heights, nan=-np.inf)).reshape(steps.shape[:-1])
    falls[:, 3:][falls[:, 3:] > NEGLIGIBLE] = np.inf
    # A curved ridge leaves every straight axis, so only one-sided falls narrow the proposal.
    found = (PROBES[:, None] / np.sqrt(2 * falls.clip(min=1e-9))).max(axis=1)
    return np.asarray((found / found.max(axis=0).clip(1e-9, 1)).clip(*STRETCHES))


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
        # The symmetric root keeps each axis nearest to one parameter, whose skew is then its own.
        found = Mode(centre := trials[reached.argmax()], root @ axes.T, float(reached.max()))
        if reached.max() - heights[0] < 0.05 and (abs(np.log(np.linalg.svdvals(inverse @ root))) < 0.5).all():
            break
    return found
