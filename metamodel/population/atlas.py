"""The atlas: Gaussian charts that together approximate each cell's likelihood.

A chart is a quadratic that is fitted to the log likelihood over its own Gaussian, as in variational inference. So it
narrows where a ridge curves, and its neighbours take over.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from metamodel.compiled.lanes import LANES
from metamodel.population.kernel.arrays import Atlas, Floats, Indices, Noise
from metamodel.population.kernel.charts import UNUSED
from metamodel.population.problem import Problem

WINDOW = 2.5
"""A chart fades out over this many of the problem's `reach`."""
PROMISE = 10.0
"""How far, in logarithms, a chart may rise above the best that is known."""
SHARPEST = 1e9
"""The most that a curvature may exceed the tether by, so that their sum can be factorised."""


class Charts(NamedTuple):
    """By cell and chart. Each was fitted to the likelihood times a Gaussian of precision `tether` about `home`."""

    levels: Floats
    centres: Floats
    slopes: Floats
    curvatures: Floats
    homes: Floats
    tethers: Floats

    def at(self, index: object) -> Charts:
        return Charts(*(array[index] for array in self))  # type: ignore[call-overload]


def side_by_side(first: Charts, second: Charts) -> Charts:
    """Each cell's charts from both."""
    return Charts._make(np.concatenate(pair, axis=1) for pair in zip(first, second, strict=True))


def packed(problem: Problem, charts: Charts, window: float = WINDOW) -> Atlas:
    """As the kernels take it."""
    cells, count, size = charts.centres.shape
    curvatures = charts.curvatures + diagonal((window * problem.reach) ** -2)
    # A slope must not promise much more than the cell's best fit, so curvature is added along it.
    promised = np.vecdot(charts.slopes, np.linalg.solve(curvatures, charts.slopes[..., None])[..., 0]) / 2
    allowed = charts.levels.max(axis=1, keepdims=True) - charts.levels + size + PROMISE
    added = (1 / allowed - 1 / np.maximum(promised, allowed))[..., None, None] / 2
    curvatures = (curvatures + added * charts.slopes[..., None] * charts.slopes[..., None, :]).reshape(cells, count, -1)
    entries = np.concatenate([charts.levels[..., None], charts.centres, charts.slopes, curvatures], axis=2)
    blocks = entries.reshape(cells, -1, LANES, (1 + size) ** 2).mT.copy()
    return Atlas(blocks.reshape(cells, count // LANES, -1), count // LANES, size)


def packed_alone(problem: Problem, charts: Charts) -> Atlas:
    """An atlas of each cell's first chart, which hardly fades."""
    charts = charts.at(np.s_[:, [0] * LANES])
    charts.levels[:] = np.where(np.arange(LANES), UNUSED, 0.0)
    return packed(problem, charts, 100 * WINDOW)


def diagonal(entries: Floats) -> Floats:
    return entries[..., None] * np.eye(entries.shape[-1])


@cache
def _design(size: int, rough: bool) -> tuple[Floats, Floats]:
    """Points with three moments of a standard normal, and the map from values there to a slope and a curvature."""
    rows, columns = np.triu_indices(size)
    half = np.random.default_rng(size).standard_normal((int((1.1 if rough else 1.7) * len(rows)) + 3, size))
    half = half @ np.linalg.inv(np.linalg.cholesky(half.T @ half / len(half))).T
    points = np.concatenate([half, -half])
    fit = np.linalg.pinv(np.column_stack([np.ones(len(points)), points, points[:, rows] * points[:, columns]]))
    curvature = np.zeros((size, size, len(points)))
    curvature[rows, columns] = -fit[1 + size :]
    return points, np.concatenate([fit[1 : 1 + size], (curvature + curvature.swapaxes(0, 1)).reshape(size**2, -1)]).T


def likelihoods(problem: Problem, noise: Noise, cells: Indices, points: Floats) -> Floats:
    """At points whose first axis is that of the `cells`."""
    flat = points.reshape(-1, points.shape[-1])
    return problem.log_likelihood(flat, np.repeat(cells, len(flat) // len(cells)), noise).reshape(points.shape[:-1])


def surveyed(problem: Problem, noise: Noise, cells: Indices, charts: Charts, rough: bool = False) -> Charts:
    """The charts, each fitted anew over its own Gaussian. One where the model mostly fails becomes unused.

    A `rough` fit takes fewer points, closer in.
    """
    size = charts.centres.shape[-1]
    design, fit = _design(size, rough)
    lower = np.linalg.cholesky(charts.curvatures + diagonal(charts.tethers)) * (2 if rough else 1)
    found = likelihoods(problem, noise, cells, charts.centres[..., None, :] + design @ np.linalg.inv(lower))
    finite = found > -1e12
    lost = finite.mean(axis=-1) < 0.5
    found = np.where(finite, found, found.min(axis=-1, keepdims=True, where=finite, initial=np.inf) - 5)
    found[lost] = 0.0
    terms = found @ fit
    values, vectors = np.linalg.eigh(terms[..., size:].reshape(lower.shape))
    values, vectors = values.clip(0, 1e6), lower @ vectors
    return charts._replace(
        levels=np.where(
            lost, UNUSED, np.minimum(found.mean(axis=-1) + values.sum(axis=-1) / 2, found.max(axis=-1) + size)
        ),
        slopes=np.matvec(lower, terms[..., :size]),
        curvatures=blunted((vectors * values[..., None, :]) @ vectors.mT, charts.tethers),
    )


def blunted(curvatures: Floats, tethers: Floats) -> Floats:
    sharpest = (np.linalg.diagonal(curvatures) / tethers).max(axis=-1)
    return np.asarray(curvatures / np.maximum(1, sharpest / SHARPEST)[..., None, None])


def pulls(charts: Charts) -> Floats:
    return charts.slopes + charts.tethers * (charts.homes - charts.centres)


def settled(problem: Problem, noise: Noise, cells: Indices, charts: Charts, steps: int) -> Charts:
    """Fit some times over, moving each chart towards its peak in between."""
    for step in range(steps):
        if step:
            precision = charts.curvatures + diagonal(charts.tethers)
            move = np.linalg.solve(precision, pulls(charts)[..., None])[..., 0]
            length = np.linalg.norm(move / problem.reach, axis=-1, keepdims=True)
            charts = charts._replace(centres=charts.centres + move / np.maximum(1, length))
        # A curved ridge is seen as narrow from a wide chart and as wide from a narrow one, so the two are averaged.
        new = surveyed(problem, noise, cells, charts)
        charts = new._replace(curvatures=(new.curvatures + charts.curvatures) / 2) if step > 0 else new
    return charts


def tethered(problem: Problem, charts: Charts, centres: Floats, variances: Floats) -> Charts:
    """The charts, held by a cluster's pull and kept near where they are."""
    tethers = 1 / variances + problem.reach**-2
    return charts._replace(tethers=tethers, homes=charts.centres + (centres - charts.centres) / (variances * tethers))


def refitted(problem: Problem, noise: Noise, cells: Indices, charts: Charts, steps: int) -> Charts:
    used, found = charts.levels > UNUSED, Charts(*(array.copy() for array in charts))
    if used.any():
        fitted = settled(problem, noise, cells[used.nonzero()[0]], charts.at(used), steps)
        for array, new in zip(found, fitted, strict=True):
            array[used] = new
    return found
