"""A fit, value by value: what the model predicts, data like those observed, and each value's likelihood.

Arrays are by draw and value, with the values in the order of ``problem.data.observed``. The work is done a cell at a
time, so `Cell` serves where a whole array would be too large.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import gammaln

from metamodel.calibration.summaries import evenly as rows_evenly
from metamodel.population.chains import States
from metamodel.population.kernel import arrays, likelihood
from metamodel.population.kernel.arrays import Floats, Indices
from metamodel.population.kernel.steps import apply_steps
from metamodel.population.problem import BATCH, Problem
from metamodel.progress import progress

if TYPE_CHECKING:
    from metamodel.population.fit import PopulationFit


class Cell:
    """One cell of a problem, under each row of the `noise`'s coordinates. Its `values` are a slice of the problem's."""

    def __init__(self, problem: Problem, index: int, noise: Floats) -> None:
        data, first, last = problem.data, index * len(problem.data.roles), (index + 1) * len(problem.data.roles)
        self.values, ends = slice(int(data.starts[first]), int(data.starts[last])), slice(first, last + 1)
        self.data = data._replace(
            frame_starts=data.frame_starts[ends],
            step_starts=data.step_starts[ends],
            starts=data.starts[ends] - data.starts[first],
            observed=data.observed[self.values],
            counted=data.counted[self.values],
            gaps=data.gaps[self.values],
            scaling=data.scaling[first:last],
        )
        self.problem, self.index, self.noise = problem, index, replace(problem, data=self.data).noise(noise)
        self._series = [
            (channel, slice(*ends))
            for channel, ends in enumerate(zip(self.data.starts[:-1], self.data.starts[1:], strict=True))
            if ends[1] > ends[0]
        ]

    def _by_batch(self, points: Floats, use: Callable[[slice, Floats], Floats]) -> Floats:
        parts, values = [], self.problem.natural(points)
        for part in (slice(start, start + BATCH) for start in range(0, len(points), BATCH)):
            parts.append(use(part, self.problem.courses(values[part], np.full(len(values[part]), self.index))))
        return np.concatenate(parts)

    def log_likelihood(self, points: Floats, rows: Indices) -> Floats:
        """Of the whole cell at each point, under those `rows` of the noise."""
        return self.scores(points, rows, ())[:, 0]

    def scores(self, points: Floats, rows: Indices, variants: Sequence[Cell]) -> Floats:
        """The `log_likelihood` as a column, then those of `variants` with other noise or with values left out."""

        def scored(part: slice, courses: Floats) -> Floats:
            first = np.zeros(len(courses), np.int64)
            each = [likelihood.score(one.data, one.noise, rows[part], first, courses) for one in (self, *variants)]
            return np.column_stack(each)

        return self._by_batch(points, scored)

    def predicted(self, points: Floats) -> Floats:
        """The model at each point, through the traces' steps."""
        data = self.data

        def stepped(_: slice, courses: Floats) -> Floats:
            found = np.empty((len(courses), len(data.observed)))
            for channel, own in self._series:
                frames = courses.take(data.columns[data.frame_starts[channel] : data.frame_starts[channel + 1]], axis=1)
                steps = data.steps[data.step_starts[channel] : data.step_starts[channel + 1]]
                for row in frames if len(steps) else ():
                    apply_steps(row, len(row), steps)
                found[:, own] = frames[:, : own.stop - own.start]
            return found

        return self._by_batch(points, stepped)

    def _errors(self, channel: int, predicted: Floats) -> list[Floats]:
        """The directions in which scaling can be off, each by one sd, in units of the noise's."""
        shift, *variances = likelihood.scaling_error(self.data.scaling[channel], 1.0)
        sds = np.sqrt(self.noise.series[:, channel, 2:] * variances)
        shapes = predicted + shift, 1 - predicted
        return [sds[:, [which]] * shape for which, shape in enumerate(shapes) if variances[which]]

    def _solved(self, channel: int, own: slice, predicted: Floats) -> tuple[Floats, Floats, Floats]:
        """For residuals r of covariance sd^2 C, these are r' C^-1 r, C^-1 r, and the diagonal of C^-1."""
        sides = np.stack([self.data.observed[own] - predicted, *self._errors(channel, predicted)])
        solved, diagonal = _smoothed(self.noise.filters[:, own], sides)
        for done in range(1, len(sides)):  # Sherman and Morrison, for each direction of the scaling error
            unit = solved[done] / np.sqrt(1 + np.vecdot(sides[done], solved[done]))[:, None]
            solved, diagonal = solved - np.vecdot(sides, unit)[..., None] * unit, diagonal - unit**2
        return np.vecdot(sides[0], solved[0])[:, None], solved[0], diagonal

    def log_likelihoods(self, predicted: Floats) -> Floats:
        """Of each value given the cell's others (Bürkner, Gabry and Vehtari, Comput Stat 36:1243); 0 if left out."""
        found = np.zeros(predicted.shape)
        for channel, own in self._series:
            squares, pulls, diagonal = self._solved(channel, own, predicted[:, own])
            counted, values = self.data.counted[own], self.noise.values[:, channel, :, None]
            variance, shape = values[:, arrays.SD] ** 2, values[:, arrays.LIKENESS]
            diagonal = np.where(counted, diagonal, 1.0)
            part, density = pulls**2 / diagonal / 2, np.log(diagonal / (2 * np.pi)) / 2
            if self.data.roles[channel, arrays.LIKENESS] < 0:
                density -= np.log(variance) / 2 + part / variance
            else:
                scale, shape = shape * variance + np.maximum(squares / 2 - part, 0), shape + (counted.sum() - 1) / 2
                density += gammaln(shape + 0.5) - gammaln(shape) - np.log(scale) / 2
                density -= (shape + 0.5) * np.log1p(part / scale)
            found[:, own] = np.where(counted, density, 0.0)
        return np.where(np.isnan(found), -np.inf, found)

    def _variance(self, channel: int, own: slice, predicted: Floats, rng: np.random.Generator | None = None) -> Floats:
        """Of this cell's noise, given its data: a draw, or without an `rng` the inverse of the mean precision."""
        variance, shape = self.noise.values[:, channel, arrays.SD] ** 2, self.noise.values[:, channel, arrays.LIKENESS]
        if self.data.roles[channel, arrays.LIKENESS] < 0:
            return variance
        squares, after = self._solved(channel, own, predicted)[0][:, 0], shape + self.data.counted[own].sum() / 2
        return np.asarray((shape * variance + squares / 2) / (rng.gamma(after) if rng else after))

    def _products(self, channel: int, own: slice, predicted: Floats, sides: Floats) -> tuple[Floats, Floats, Floats]:
        """By draw, S' K^-1 S, E' K^-1 S and I + E' K^-1 E, for the `sides` S and the directions E of scaling errors."""
        size, sides = len(sides), np.stack([*sides, *self._errors(channel, predicted)])
        both = np.einsum("adv,bdv->dab", sides, _smoothed(self.noise.filters[:, own], sides)[0])
        return both[:, :size, :size], both[:, size:, :size], both[:, size:, size:] + np.eye(len(sides) - size)

    def information(self, predicted: Floats, changes: Floats) -> Floats:
        """Fisher's, by draw. The `changes` are the slopes of what is `predicted`, by parameter, draw and value."""
        found = np.zeros((len(predicted), len(changes), len(changes)))
        for channel, own in self._series:
            plain, across, errors = self._products(channel, own, predicted[:, own], changes[..., own])
            left = plain - across.mT @ np.linalg.solve(errors, across)
            found += left / self._variance(channel, own, predicted[:, own])[:, None, None]
        return found

    def replicates(self, predicted: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """What is `predicted` with this cell's error of scaling, and new data about that.

        The error of scaling and the variance of the noise are the cell's parameters, so they are drawn given its data.
        """
        fitted, noises = predicted.copy(), np.empty(predicted.shape)
        for channel, own in self._series:
            course = predicted[:, own]
            sd = np.sqrt(self._variance(channel, own, course, rng))[:, None]
            if errors := self._errors(channel, course):
                _, pull, precision = self._products(channel, own, course, (self.data.observed[own] - course)[None])
                pull = pull + sd[..., None] * np.linalg.cholesky(precision) @ rng.standard_normal(pull.shape)
                fitted[:, own] += np.einsum("da,adv->dv", np.linalg.solve(precision, pull)[..., 0], errors)
            total, white = self.noise.series[:, channel, 2:], 1 - self.noise.values[:, channel, [arrays.SHARE]]
            decays = self.noise.filters[:, own, 0]
            slow = rng.standard_normal(decays.shape)
            for i in range(1, slow.shape[1]):
                slow[:, i] = decays[:, i] * slow[:, i - 1] + np.sqrt(1 - decays[:, i] ** 2) * slow[:, i]
            noises[:, own] = sd * (np.sqrt(total - white) * slow + np.sqrt(white) * rng.standard_normal(slow.shape))
        return fitted, fitted + noises


def _smoothed(filters: Floats, sides: Floats) -> tuple[Floats, Floats]:
    """K^-1 times the `sides`, and its diagonal, where K is that of white and slow noise (de Jong, JASA 84:1085)."""
    if not filters[..., 1].any():
        return sides * filters[..., 2], filters[..., 2]
    decay, gain, precision = filters.T.copy()
    solved, diagonal = sides.transpose(2, 0, 1).copy(), np.empty(decay.shape)
    slow = np.zeros(solved.shape[1:])
    for i in range(len(solved)):
        slow *= decay[i]
        solved[i] -= slow
        slow += gain[i] * solved[i]
    pull, curvature = np.zeros(slow.shape), np.zeros(len(filters))
    for i in reversed(range(len(solved))):
        solved[i], diagonal[i] = precision[i] * solved[i] - gain[i] * pull, precision[i] + gain[i] ** 2 * curvature
        pull, curvature = decay[i] * (solved[i] + pull), decay[i] ** 2 * (precision[i] + (1 - gain[i]) ** 2 * curvature)
    return solved.transpose(1, 2, 0), diagonal.T


def evenly(states: States, draws: int) -> States:
    """So many of the states of all chains, evenly spread, or all if there are fewer."""
    flat = states.flat()
    return flat.at(rows_evenly(draws, len(flat.labels)))


def log_likelihoods(fit: PopulationFit, draws: int) -> tuple[Floats, States]:
    """Of each value given its cell's other values, at `evenly` spread draws, and the states of those."""
    problem, states = fit.sample.problem, evenly(fit.sample.states, draws)
    found = np.empty((len(states.labels), len(problem.data.observed)))
    for index in progress(range(problem.cells), "Predicting cells"):
        cell = Cell(problem, index, states.noise)
        found[:, cell.values] = cell.log_likelihoods(cell.predicted(states.points[:, index]))
    return found, states
