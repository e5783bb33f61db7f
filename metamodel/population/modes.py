"""Searching for the modes of each cell's likelihood, far beyond the prior too."""

import numpy as np

from metamodel.population.atlas import Charts, diagonal, likelihoods, pulls, refitted, side_by_side, surveyed, tethered
from metamodel.population.kernel.arrays import Floats, Indices, Noise
from metamodel.population.kernel.charts import UNUSED
from metamodel.population.problem import Problem

NEWTON_STEPS = 15
APART = 2.5
"""Peaks that are closer than so many of the problem's `reach` count as one mode, unless a valley lies between."""


def _heights(problem: Problem, noise: Noise, cells: Indices, points: Floats) -> Floats:
    """A cluster can widen, and its cells share the cost of that. So the prior holds a cell back only linearly."""
    return np.asarray(likelihoods(problem, noise, cells, points) - np.hypot(1, points / problem.usual).sum(-1) / 2)


def _best(problem: Problem, noise: Noise, cells: Indices, points: Floats) -> tuple[Floats, Floats]:
    """Of points by cell, start and candidate."""
    found = _heights(problem, noise, cells, points)
    return np.take_along_axis(points, found.argmax(axis=2)[..., None, None], 2)[:, :, 0], found.max(axis=2)


def _at(problem: Problem, heights: Floats, centres: Floats, curvatures: Floats) -> Charts:
    usual, zeros = problem.usual, np.zeros(centres.shape)
    return Charts(heights, centres, zeros, curvatures, zeros, 1 / (2 * usual * np.hypot(usual, centres)))


def _climbed(problem: Problem, noise: Noise, cells: Indices, starts: Floats, known: Charts) -> Charts:
    """Newton's method, with the best of ten dampings at each step. The levels are the heights.

    Half of the starts are soon given up: first those that have met a `known` mode or a better start, then the worst.
    """
    reach, (centres, heights) = problem.reach, _best(problem, noise, cells, starts)
    charts = _at(problem, heights, centres, diagonal(np.zeros(centres.shape) + 100 / reach**2))
    dampings = diagonal(4.0 ** np.arange(-3, 7)[:, None] / np.minimum(reach, 1) ** 2)
    for step in range(NEWTON_STEPS):
        if step == NEWTON_STEPS // 3:
            others = np.concatenate([known.centres, charts.centres], axis=1)
            ahead = np.concatenate([np.where(known.levels > -np.inf, np.inf, -np.inf), charts.levels], axis=1)
            close = np.linalg.norm((charts.centres[:, :, None] - others[:, None]) / reach, axis=-1) < 1
            order = np.lexsort([-charts.levels, (close & (ahead[:, None] > charts.levels[..., None])).any(axis=2)])
            charts = charts.at((np.arange(len(cells))[:, None], order[:, : -(-starts.shape[1] // 2)]))
        near = charts._replace(tethers=charts.tethers + reach**-2)
        near = surveyed(problem, noise, cells, near, rough=True)._replace(tethers=charts.tethers)
        precisions = (near.curvatures + diagonal(near.tethers))[:, :, None] + dampings
        moves = np.linalg.solve(precisions, pulls(near)[:, :, None, :, None])[..., 0]
        moves /= np.maximum(1, np.linalg.norm(moves / reach, axis=-1, keepdims=True) / 5)
        centres, heights = _best(problem, noise, cells, charts.centres[:, :, None] + moves)
        centres = np.where((heights > charts.levels)[..., None], centres, charts.centres)
        charts = _at(problem, np.maximum(heights, charts.levels), centres, near.curvatures)
    return charts


def search(
    problem: Problem, noise: Noise, cells: Indices, known: Charts, hints: Floats, count: int, rng: np.random.Generator
) -> Charts:
    """As many modes as are `known`, best first, from those and `count` new starts for each cell.

    Half of the starts are near some of the `hints`, such as other cells' modes, and half are anywhere.
    """
    reach, shape, rows = problem.reach, (len(cells), count), np.arange(len(cells))[:, None]
    widths = np.maximum(problem.usual, 12 * reach * rng.random((*shape, 1, 1)))
    starts = widths * rng.standard_normal((*shape, 2, len(reach)))
    if len(hints):
        near = hints[rng.integers(len(hints), size=shape)][:, :, None] + rng.random((*shape, 1, 1)) * starts / 2
        starts[:, ::2] = near[:, ::2]
    heights = np.where(known.levels > UNUSED, _heights(problem, noise, cells, known.centres), -np.inf)
    known = _at(problem, heights, known.centres, known.curvatures)
    charts = side_by_side(known, _climbed(problem, noise, cells, starts, known))
    charts = charts.at((rows, np.argsort(-charts.levels, axis=1, kind="stable")))
    ranks = _ranks(problem, noise, cells, charts)
    charts.levels[ranks == 2] = UNUSED
    charts = charts.at((rows, np.argsort(ranks, axis=1, kind="stable")[:, : known.levels.shape[1]]))
    return refitted(problem, noise, cells, tethered(problem, charts, charts.homes, 1 / charts.tethers), 3)


def _ranks(problem: Problem, noise: Noise, cells: Indices, peaks: Charts) -> Indices:
    """Of peaks that are sorted: 0 far from any higher, 1 near one but beyond a valley, and 2 of no use."""
    apart = np.linalg.norm((peaks.centres[:, :, None] - peaks.centres[:, None]) / problem.reach, axis=-1)
    apart[:, *np.triu_indices(apart.shape[1])] = np.inf
    middles = (peaks.centres + peaks.centres[np.arange(len(cells))[:, None], apart.argmin(axis=2)]) / 2
    ranks = np.where(_heights(problem, noise, cells, middles) < peaks.levels - 1, 1, 2)
    return np.where(peaks.levels == -np.inf, 2, np.where(apart.min(axis=2) > APART, 0, ranks))


def unused(problem: Problem, count: int) -> Charts:
    """So many empty slots for each cell."""
    centres = np.zeros((problem.cells, count, len(problem.names)))
    return _at(problem, np.full(centres.shape[:2], UNUSED), centres, diagonal(centres))
