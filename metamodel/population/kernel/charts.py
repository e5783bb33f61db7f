"""Algebra on Gaussian charts, eight at a time.

A chart is ``exp(level + slope @ d - d @ curvature @ d / 2)``, where d is the distance from its centre. A block holds
those four for eight charts, entry by entry. A cell's point is ``centre + spread * v``, with v standard normal, so a
spread of 0 needs no special case. Under one chart, v is normal with precision L L', and L' v - y is standard normal.
"""

import math

import numpy as np

from metamodel.compiled import inlined, inner
from metamodel.compiled.lanes import LANES, load, root, splat, store
from metamodel.population.kernel.arrays import Atlas, Floats

LEVEL, SHRINKAGE, PULL = 0, LANES, 2 * LANES
"""In `work`: a chart's level, 1 / det L, and its slope. Then come y, L with its diagonal inverted, and spare room."""
UNUSED = -1e300
"""The level of an empty slot."""


@inlined
def block_length(size: int) -> int:
    return (1 + size) ** 2 * LANES


@inlined
def work_length(size: int) -> int:
    return 2 * block_length(size)


@inlined
def _curvature(size: int, row: int, column: int) -> int:
    return (1 + (2 + row) * size + column) * LANES


@inlined
def _y(size: int, row: int) -> int:
    return PULL + (size + row) * LANES


@inlined
def _lower(size: int, row: int, column: int) -> int:
    return PULL + ((2 + row) * size + column) * LANES


@inner
def tilt(block: Floats, point: Floats, work: Floats) -> None:
    """The level and the slope at a point."""
    size, level = len(point), load(block, 0)
    for row in range(size):
        store(work, _y(size, row), point[row] - load(block, (1 + row) * LANES))
    for row in range(size):
        slope = pull = load(block, (1 + size + row) * LANES)
        for column in range(size):
            pull = pull - load(block, _curvature(size, row, column)) * load(work, _y(size, column))
        store(work, PULL + row * LANES, pull)
        level = level + 0.5 * (slope + pull) * load(work, _y(size, row))
    store(work, LEVEL, level)
    store(work, SHRINKAGE, 1.0)


@inner
def integrate(block: Floats, centre: Floats, spread: Floats, work: Floats) -> None:
    """Find L and y. The mean of a chart over a cluster is then ``exp(LEVEL) * SHRINKAGE``."""
    tilt(block, centre, work)
    size, level, shrinkage = len(centre), load(work, LEVEL), splat(1.0)
    for row in range(len(spread)):
        diagonal = 1.0 + spread[row] ** 2 * load(block, _curvature(size, row, row))
        y = spread[row] * load(work, PULL + row * LANES)
        for column in range(row):
            entry = spread[row] * spread[column] * load(block, _curvature(size, row, column))
            for k in range(column):
                entry = entry - load(work, _lower(size, row, k)) * load(work, _lower(size, column, k))
            entry = entry * load(work, _lower(size, column, column))
            store(work, _lower(size, row, column), entry)
            diagonal, y = diagonal - entry * entry, y - entry * load(work, _y(size, column))
        inverse = 1.0 / root(diagonal)
        store(work, _lower(size, row, row), inverse)
        store(work, _y(size, row), y * inverse)
        level, shrinkage = level + 0.5 * y * inverse * y * inverse, shrinkage * inverse
    store(work, LEVEL, level)
    store(work, SHRINKAGE, shrinkage)


@inner
def add_message(block: Floats, size: int, spread: Floats, work: Floats, sums: Floats) -> None:
    """After `integrate`: add to `sums` the slope in the centre, then the lower half of the curvature."""
    own = len(spread)
    for row in range(size):
        pull = load(work, PULL + row * LANES)
        for k in range(own):
            entry = spread[k] * load(block, _curvature(size, k, row))
            for earlier in range(k):
                entry = entry - load(work, _lower(size, k, earlier)) * load(work, _lower(size, size + row, earlier))
            entry = entry * load(work, _lower(size, k, k))
            store(work, _lower(size, size + row, k), entry)
            pull = pull - entry * load(work, _y(size, k))
        store(sums, row * LANES, load(sums, row * LANES) + pull)
        for column in range(row + 1):
            entry = load(block, _curvature(size, row, column))
            for k in range(own):
                entry = entry - load(work, _lower(size, size + row, k)) * load(work, _lower(size, size + column, k))
            at = ((1 + row) * size + column) * LANES
            store(sums, at, load(sums, at) + entry)


@inner
def place(work: Floats, lane: int, centre: Floats, spread: Floats, standard: Floats, point: Floats) -> None:
    """After `integrate`: the point that has these `standard` coordinates under one chart."""
    size, own = len(centre), len(spread)
    for row in range(own - 1, -1, -1):
        v = work[_y(size, row) + lane] + standard[row]
        for later in range(row + 1, own):
            v -= work[_lower(size, later, row) + lane] * point[later]
        point[row] = v * work[_lower(size, row, row) + lane]
    for row in range(size):
        point[row] = centre[row] + (spread[row] * point[row] if row < own else 0.0)


@inner
def standardise(work: Floats, lane: int, centre: Floats, spread: Floats, point: Floats, standard: Floats) -> None:
    """The inverse of `place`."""
    size, own = len(centre), len(spread)
    for row in range(own):
        total = (point[row] - centre[row]) / (spread[row] * work[_lower(size, row, row) + lane])
        for later in range(row + 1, own):
            total += work[_lower(size, later, row) + lane] * (point[later] - centre[later]) / spread[later]
        standard[row] = total - work[_y(size, row) + lane]


@inner
def weigh(atlas: Atlas, cell: int, centre: Floats, spread: Floats, work: Floats, weights: Floats) -> float:
    """The log of the mean of a cell's atlas over a cluster or, with no `spread`, its log at a point.

    The first half of `weights` becomes proportional to the charts' shares of it.
    """
    count, top, total = atlas.blocks * LANES, UNUSED, 0.0
    for block in range(atlas.blocks):
        integrate(atlas.table[cell, block], centre, spread, work)
        store(weights, block * LANES, load(work, SHRINKAGE))
        store(weights, count + block * LANES, load(work, LEVEL))
    for chart in range(count):
        top = max(top, weights[count + chart])
    for chart in range(count):
        below = weights[count + chart] - top
        weights[chart] *= math.exp(below) if below > -40 else 0.0
        total += weights[chart]
    return top + math.log(total)


@inner
def pick(weights: Floats, uniform: float) -> int:
    """An index, with a chance in proportion to its weight."""
    total = 0.0
    for weight in weights:
        total += weight
    left, chosen = uniform * total, 0
    for index in range(len(weights)):
        if weights[index] > 0:
            left, chosen = left - weights[index], index
            if left < 0:
                break
    return chosen


@inlined
def pick_chart(weights: Floats, rng: np.random.Generator) -> tuple[int, int]:
    """After `weigh`: a block and a lane."""
    return divmod(pick(weights[: len(weights) // 2], rng.random()), LANES)
