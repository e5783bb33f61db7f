"""Fitting again without a value or a cell, and finding from both fits how well the rest predict it."""

from copy import copy
from dataclasses import replace

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, log_expit, logsumexp

from metamodel.population.chains import States
from metamodel.population.draws import Draws
from metamodel.population.kernel.arrays import Floats, Indices
from metamodel.population.learning import Learned
from metamodel.population.pointwise import Cell
from metamodel.population.problem import Problem
from metamodel.population.sampler import sample
from metamodel.population.scales import clusterings
from metamodel.sampling.agreement import convergence

WORST_RHAT, ROUNDS = 1.05, 8
"""A refit gives one number, whose error is checked too, so its chains need not agree as closely as a fit's."""


def without_value(problem: Problem, value: int) -> Problem:
    """The same with one of the observed values left out."""
    return problem.counting(problem.data.counted & (np.arange(len(problem.data.counted)) != value))


def without_cell(problem: Problem, cell: int, clusters: int | None) -> Problem:
    """The same with one cell fewer. Its priors, some of which were scaled to the data, stay."""
    data, courses = problem.data, copy(problem.courses)
    series = np.arange(len(data.scaling)) // len(data.roles) != cell

    def kept(starts: Indices) -> tuple[Indices, Indices]:
        lengths = np.diff(starts)
        return np.cumsum([0, *lengths[series]]), np.flatnonzero(series.repeat(lengths))

    (frame_starts, frames), (step_starts, steps) = kept(data.frame_starts), kept(data.step_starts)
    starts, values = kept(data.starts)
    data = data._replace(
        frame_starts=frame_starts,
        columns=data.columns[frames],
        step_starts=step_starts,
        steps=data.steps[steps],
        starts=starts,
        observed=data.observed[values],
        counted=data.counted[values],
        gaps=data.gaps[values],
        scaling=data.scaling[series],
    )
    courses.grids, courses.fixed = np.delete(courses.grids, cell), np.delete(courses.fixed, cell, axis=0)
    partitions, totals = clusterings(problem.cells - 1, clusters)
    prior = problem.prior._replace(partitions=partitions, totals=totals)
    return replace(problem, data=data, prior=prior, courses=courses)


def _of_others(learned: Learned, cell: int) -> Learned:
    others = np.delete(np.arange(len(learned.charts.levels)), cell)

    def fewer(states: States) -> States:
        own = ("labels", "points", "log_likelihood")
        return states._replace(**{name: getattr(states, name).take(others, axis=1) for name in own})

    return learned._replace(
        broad=learned.broad.at(others),
        charts=learned.charts.at(others),
        found=fewer(learned.found),
        sketches=learned.sketches._replace(labels=learned.sketches.labels.take(others, axis=1)),
        states=fewer(learned.states),
    )


def rhat(drawn: Draws) -> float:
    return float(drawn.convergence[0].max())


def refit(drawn: Draws, problem: Problem, cell: int, seed: int, label: str) -> Draws:
    """Sample a `problem` that lacks one of the cell's values, or the whole cell, from where the fit's chains ended."""
    start, cells = drawn.learned, list(drawn.cells)
    if problem.cells < len(cells):
        start, cells = _of_others(start, cell), cells[:cell] + cells[cell + 1 :]
    return sample(
        problem, cells, seed=seed, rounds=ROUNDS, label=label, start=start, enough=lambda new: rhat(new) <= WORST_RHAT
    )


def noise_gain(problem: Problem, states: States, shift: Floats, skip: int | None = None) -> Floats:
    """The change in each state's log posterior when its noise is shifted, but for the likelihood of one cell."""
    moved, rows = states.noise + shift, np.arange(len(states.noise))
    total = (states.noise**2 - moved**2).sum(axis=1) / 2
    for index in (index for index in range(problem.cells) if index != skip):
        before, after = Cell(problem, index, states.noise), Cell(problem, index, moved)
        total += np.diff(before.scores(states.points[:, index], rows, [after]))[:, 0]
    return np.asarray(total)


def bridge(full: Floats, reduced: Floats) -> tuple[float, float]:
    """The log of the ratio of two densities' integrals, and its standard error (Bennett, J Comput Phys 22:245).

    Given are the log of the first over the second at the draws of each, by chain and draw.
    """
    offset = np.log(full.size / reduced.size)
    finite = np.concatenate([one[np.isfinite(one)] for one in (full, reduced)])
    if not (np.isfinite(full).any() and np.isfinite(reduced).any()):
        return np.nan, np.inf

    def imbalance(ratio: float) -> float:
        return float(logsumexp(log_expit(ratio - offset - full)) - logsumexp(log_expit(reduced + offset - ratio)))

    ratio = brentq(imbalance, finite.min() - 50, finite.max() + 50)
    sides = [expit(ratio - offset - full), expit(reduced + offset - ratio)]
    overlap = sum(float((side * (1 - side)).sum()) for side in sides)
    slowness = max(1.0, *(side.size / convergence(side[..., None])[1][0] for side in sides))
    variance = 1 / max(overlap, 1e-300) - 1 / full.size - 1 / reduced.size
    return float(ratio), float(np.sqrt(max(variance, 0.0) * slowness))
