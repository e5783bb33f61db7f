"""Learning the atlas: Gaussian charts that together approximate each cell's likelihood.

A chart is a quadratic that is fitted to the log likelihood over its own Gaussian, as in variational inference. So it
narrows where a ridge curves, and its neighbours take over.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from metamodel.compiled.lanes import LANES
from metamodel.population.kernel.arrays import Atlas, Floats, Groups, Indices, Noise
from metamodel.population.kernel.charts import UNUSED
from metamodel.population.kernel.jumps import redraw
from metamodel.population.kernel.wander import shares
from metamodel.population.problem import Problem

WINDOW = 2.5
"""A chart fades out over this many of the problem's `reach`."""
PROMISE, TOLERATED = 10.0, 5.0
"""How far, in logarithms, a chart may rise above the best that is known, and above the truth."""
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


class Visits(NamedTuple):
    """Points at which chains have been, by cell and visit, with the centre and spread of the cell's cluster."""

    points: Floats
    centres: Floats
    spreads: Floats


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


def _times(matrices: Floats, vectors: Floats) -> Floats:
    return np.asarray(np.matvec(matrices, vectors))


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
        slopes=_times(lower, terms[..., :size]),
        curvatures=_blunted((vectors * values[..., None, :]) @ vectors.mT, charts.tethers),
    )


def _blunted(curvatures: Floats, tethers: Floats) -> Floats:
    sharpest = (np.linalg.diagonal(curvatures) / tethers).max(axis=-1)
    return np.asarray(curvatures / np.maximum(1, sharpest / SHARPEST)[..., None, None])


def pulls(charts: Charts) -> Floats:
    return charts.slopes + charts.tethers * (charts.homes - charts.centres)


def _settled(problem: Problem, noise: Noise, cells: Indices, charts: Charts, steps: int) -> Charts:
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
        fitted = _settled(problem, noise, cells[used.nonzero()[0]], charts.at(used), steps)
        for array, new in zip(found, fitted, strict=True):
            array[used] = new
    return found


def improve(
    problem: Problem, noise: Noise, cells: Indices, charts: Charts, visits: Visits, count: int, spared: int
) -> Charts:
    """Refit the charts under this noise, and replace the least used with `count` where the atlas falls short.

    The first few are `spared`.
    """
    rows = np.arange(len(cells))[:, None]
    truth = likelihoods(problem, noise, cells, visits.points)
    charts = _balanced(problem, refitted(problem, noise, cells, charts, 1), visits, truth)
    heights, used = _shares(problem, charts, visits.points)
    shortfall, chosen = (truth - heights).clip(-1e9), np.empty((len(cells), count), np.int64)
    for index in range(count):
        chosen[:, index] = shortfall.argmax(axis=1)
        apart = (visits.points - visits.points[rows, chosen[:, index, None]]) / problem.reach
        shortfall -= abs(shortfall) * np.exp(-(apart**2).mean(axis=-1)) + (apart == 0).all(axis=-1) * 1e9
    new = charts.at((rows, used[rows, chosen].argmax(axis=-1)))._replace(centres=visits.points[rows, chosen])
    spreads = _padded(problem, visits.spreads[rows, chosen])
    new = tethered(problem, new, visits.centres[rows, chosen], spreads**2 + problem.reach**2 / 4)
    new = _settled(problem, noise, cells, new, 3)
    worth = np.where(charts.levels > UNUSED, np.sqrt(used).sum(axis=1) + 5 * used.max(axis=1), -1)
    worth[:, :spared] = np.inf
    for array, replacement in zip(charts, new, strict=True):
        array[rows, worth.argsort(axis=1, kind="stable")[:, :count]] = replacement
    return _balanced(problem, charts, visits, truth)


def overview(problem: Problem, noise: Noise, cells: Indices, charts: Charts, visits: Visits) -> Charts:
    """One broad chart for each cell, about the middle of its `visits`."""
    rows, middle = np.arange(len(cells))[:, None], np.median(visits.points, axis=1, keepdims=True)
    nearest = np.linalg.norm((visits.points - middle) / problem.reach, axis=-1).argmin(axis=1, keepdims=True)
    start = visits.points[rows, nearest]
    variances = _padded(problem, visits.spreads).mean(axis=1) ** 2 + visits.centres.var(axis=1) + problem.reach**2 / 4
    broad = charts.at((rows, _shares(problem, charts, start)[1].argmax(axis=-1)))
    broad = broad._replace(
        centres=start, homes=np.median(visits.centres, 1, keepdims=True), tethers=1 / variances[:, None]
    )
    return _settled(problem, noise, cells, broad, 3)


def _padded(problem: Problem, spreads: Floats) -> Floats:
    return np.pad(spreads, ((0, 0), (0, 0), (0, len(problem.names) - spreads.shape[2])))


def gaps(problem: Problem, noise: Noise, cells: Indices, charts: Charts, points: Floats) -> Floats:
    """How far each cell's atlas falls short at the worst twentieth of its `points`. Chains stick in such places."""
    surplus = (likelihoods(problem, noise, cells, points) - _shares(problem, charts, points)[0]).clip(-1e9)
    return np.asarray(np.quantile(surplus, 0.95, axis=1) - np.median(surplus, axis=1))


def trim(
    problem: Problem, noise: Noise, cells: Indices, charts: Charts, visits: Visits, rng: np.random.Generator
) -> Charts:
    """Draw from the atlas in the clusters of the `visits`, and bend down each chart that has promised far too much.

    A cluster that pulls hard can otherwise draw every proposal to where a chart is wrong.
    """
    charts, left = charts._replace(curvatures=charts.curvatures.copy()), np.arange(len(cells))
    for _ in range(15):
        own, rows = charts.at(left), np.arange(len(left))[:, None]
        points, centres, spreads = (np.array(array[left].swapaxes(0, 1), order="C") for array in visits)
        labels = np.tile(np.arange(len(left)), (len(points), 1))
        redraw(packed(problem, own), Groups(labels, centres, spreads), labels >= 0, points, rng)
        heights, used = _shares(problem, own, points := points.swapaxes(0, 1))
        excess = np.nan_to_num(heights - likelihoods(problem, noise, cells[left], points)).clip(0, 300)
        claims = np.where(used > 0.3, excess[..., None], 0.0)
        # A rare draw that is far off only shows that a ridge curves.
        blamed = (claims > TOLERATED).sum(axis=1) > 0.3 * (used > 0.3).sum(axis=1)
        apart, claims = points[rows, claims.argmax(axis=1)] - own.centres, claims.max(axis=1)
        normals = _times(own.curvatures + diagonal(own.tethers), apart)
        added = np.where(blamed, 2 * claims, 0.0) / np.maximum(np.vecdot(normals, apart), 1) ** 2
        bend = added[..., None, None] * normals[..., None] * normals[..., None, :]
        charts.curvatures[left] = _blunted(own.curvatures + bend, own.tethers)
        if not len(left := left[(used * blamed[:, None]).sum(axis=2).mean(axis=1) > 0.05]):
            break
    return charts


def _shares(problem: Problem, charts: Charts, points: Floats) -> tuple[Floats, Floats]:
    cells = np.repeat(np.arange(len(points)), points.shape[1])
    heights, found = shares(packed(problem, charts), cells, np.ascontiguousarray(points).reshape(len(cells), -1))
    return heights.reshape(points.shape[:2]), found.reshape(*points.shape[:2], -1)


def _balanced(problem: Problem, charts: Charts, visits: Visits, truth: Floats) -> Charts:
    """Overlapping charts add up, so their levels are changed until the sum fits the `truth` at the visits."""
    for _ in range(6):
        heights, used = _shares(problem, charts, visits.points)
        errors = np.subtract(truth, heights, out=np.zeros(truth.shape), where=truth > -np.inf).clip(-1e3, 1e3)
        weights = used / (1 + (errors[..., None] / 4) ** 4)
        change = (weights * errors[..., None].clip(-4, 4)).sum(axis=1) / (weights.sum(axis=1) + 0.1)
        charts = charts._replace(levels=charts.levels + change)
    return charts
