"""Fitting the atlas to where chains go."""

from typing import NamedTuple

import numpy as np

from metamodel.population.atlas import Charts, blunted, diagonal, likelihoods, packed, refitted, settled, tethered
from metamodel.population.kernel.arrays import Floats, Groups, Indices, Noise
from metamodel.population.kernel.charts import UNUSED
from metamodel.population.kernel.jumps import redraw
from metamodel.population.kernel.wander import shares
from metamodel.population.problem import Problem

TOLERATED = 5.0
"""How far, in logarithms, a chart may rise above the truth."""


class Visits(NamedTuple):
    """Points at which chains have been, by cell and visit, with the centre and spread of the cell's cluster."""

    points: Floats
    centres: Floats
    spreads: Floats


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
    new = settled(problem, noise, cells, new, 3)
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
    return settled(problem, noise, cells, broad, 3)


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
        points = _drawn(problem, own, Visits._make(array[left] for array in visits), rng)
        heights, used = _shares(problem, own, points)
        excess = np.nan_to_num(heights - likelihoods(problem, noise, cells[left], points)).clip(0, 300)
        claims = np.where(used > 0.3, excess[..., None], 0.0)
        # A rare draw that is far off only shows that a ridge curves.
        blamed = (claims > TOLERATED).sum(axis=1) > 0.3 * (used > 0.3).sum(axis=1)
        apart, claims = points[rows, claims.argmax(axis=1)] - own.centres, claims.max(axis=1)
        normals = np.matvec(own.curvatures + diagonal(own.tethers), apart)
        added = np.where(blamed, 2 * claims, 0.0) / np.maximum(np.vecdot(normals, apart), 1) ** 2
        bend = added[..., None, None] * normals[..., None] * normals[..., None, :]
        charts.curvatures[left] = blunted(own.curvatures + bend, own.tethers)
        if not len(left := left[(used * blamed[:, None]).sum(axis=2).mean(axis=1) > 0.05]):
            break
    return charts


def hollowness(
    problem: Problem, noise: Noise, cells: Indices, charts: Charts, visits: Visits, rng: np.random.Generator
) -> Floats:
    """In the clusters of each visit, by how much the atlas promises too much: beyond doubt, and summed over cells."""
    least = np.full(visits.points.shape[:2], np.inf)
    for _ in range(3):
        points = _drawn(problem, charts, visits, rng)
        least = np.fmin(least, _shares(problem, charts, points)[0] - likelihoods(problem, noise, cells, points))
    return np.asarray(np.clip(least - 2, 0, 1e6).sum(axis=0))


def _drawn(problem: Problem, charts: Charts, visits: Visits, rng: np.random.Generator) -> Floats:
    """A point from the atlas in the cluster of each visit."""
    points, centres, spreads = (np.array(array.swapaxes(0, 1), order="C") for array in visits)
    labels = np.tile(np.arange(points.shape[1]), (len(points), 1))
    redraw(packed(problem, charts), Groups(labels, centres, spreads), labels >= 0, points, rng)
    return points.swapaxes(0, 1)


def polish(
    problem: Problem, noise: Noise, cells: Indices, charts: Charts, visits: Visits, rng: np.random.Generator
) -> Charts:
    """Adjust all charts together, so that their sum fits the likelihood at the visits and at its own draws."""
    known = likelihoods(problem, noise, cells, visits.points)
    for _ in range(2):
        drawn = _drawn(problem, charts, visits, rng)
        drawn = np.where(np.isfinite(drawn), drawn, visits.points)
        points = np.concatenate([visits.points, drawn], axis=1)
        truth = np.concatenate([known, likelihoods(problem, noise, cells, drawn)], axis=1)
        for _ in range(3):
            charts = _corrected(problem, charts, points, truth, rng)
    return charts


def _corrected(problem: Problem, charts: Charts, points: Floats, truth: Floats, rng: np.random.Generator) -> Charts:
    """Each chart takes on a quadratic that is fitted to the errors at a priority sample of its own points."""
    (heights, used), size, rows = (
        _shares(problem, charts, points),
        points.shape[2],
        np.arange(len(points))[:, None, None],
    )
    errors, used = np.nan_to_num(truth - heights).clip(-3, 3), np.nan_to_num(used.swapaxes(1, 2))
    count = min(points.shape[1] - 1, 24 + 2 * size**2)
    priorities = used / (1 - rng.random((len(points), 1, points.shape[1])))
    order = np.argpartition(-priorities, count, axis=2)[..., : count + 1]
    weights = np.maximum(
        np.take_along_axis(used, order[..., :-1], 2), np.take_along_axis(priorities, order[..., -1:], 2)
    )

    lower, (first, second) = np.linalg.cholesky(charts.curvatures + diagonal(charts.tethers)), np.triu_indices(size)
    z = ((points[rows, order[..., :-1]] - charts.centres[:, :, None]) @ lower).clip(-1e3, 1e3)
    terms = np.concatenate([np.ones((*z.shape[:-1], 1)), z, z[..., first] * z[..., second]], axis=-1)
    weighted = (terms * weights[..., None]).mT
    normal = weighted @ terms
    normal += diagonal(np.repeat([0.1, 3.0, 10.0], [1, size, len(first)]) + 1e-9 * np.linalg.diagonal(normal))
    found = np.linalg.solve(normal, weighted @ errors[rows, order[..., :-1], None])[..., 0]
    bend = np.zeros(lower.shape)
    bend[..., first, second] = -found[..., 1 + size :]
    values, vectors = np.linalg.eigh(charts.curvatures + lower @ (bend + bend.mT) @ lower.mT)
    return charts._replace(
        levels=charts.levels + found[..., 0],
        slopes=charts.slopes + np.matvec(lower, found[..., 1 : 1 + size]),
        curvatures=blunted((vectors * values.clip(0)[..., None, :]) @ vectors.mT, charts.tethers),
    )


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
