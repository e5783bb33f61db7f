"""Square-root factorisation of a planned graph: everything that does not depend on the observed values.

In a block, every row is a linear function of independent standard normals, the *columns*: those carried in, and each
row's own noise. Orthogonal changes of the columns leave them independent, so they are turned until each observation
depends on one new column, which it fixes, and the nodes that are passed on depend on as few more as possible. No
variance is ever subtracted from another, and no matrix is inverted, so neither tight couplers nor wide priors lose
digits. A column with a flat prior is eliminated instead, which is the limit of the same step.

A block's matrix has its members as rows, then a unit row for each informed column that it was given. Those record how
the old columns depend on the new, for the backward pass. Unsigned indices save a test for negative ones.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from metamodel.compiled import aligned, compiled, inlined, inner
from metamodel.compiled.lanes import LANES, load, splat, store, transpose
from metamodel.inference.exact.columns import CANCELLED, Columns, Floats, add, extract, padded
from metamodel.inference.exact.plan import Indices, Plan, block_of

KNOWN = 1e-13
"""An exact observation says nothing new if its sd has fallen to this share of the scale that it was computed at."""

REGULAR, ABSORBED, REDUNDANT, REMOVED = 1, 2, 3, 4
"""What became of an observation. One that is absorbed went into fixing a flat column."""


class Roots(NamedTuple):
    """The factorisation, by row."""

    gains: Floats
    """For each block: the columns that its observations and informed nodes took."""
    outcome: NDArray[np.int8]
    pivots: Floats
    """The sd of each observation given those before it, with a sign."""
    scales: Floats
    """The size of the terms that each row's uncertainty was computed from."""
    variances: Floats
    undetermined: NDArray[np.bool_]
    """The nodes with a flat prior that no observation fixes."""


class _Work(NamedTuple):
    columns: Columns
    by_row: Floats
    carry: Floats
    """The columns that are passed on, triangular over the nodes that are."""
    rests: Floats
    """For each block: a root of the covariance that later observations leave in the informed columns it was given."""
    squares: Floats
    norms: Floats
    peaks: Floats
    slot: Indices
    owner: Indices
    """The row whose noise each column began as."""
    carried_flat: Indices
    """The owner of each informed column that is passed on, or -1 unless it is flat."""


@compiled
def factorise(plan: Plan, coefficients: Floats, sds: Floats) -> Roots:
    """Pass forwards over the blocks, then backwards. An infinite sd is a flat prior, or removes an observation."""
    count, most = len(sds), 2 * plan.largest + 2 * LANES
    outcome, undetermined = np.zeros(count, np.int8), np.zeros(count, np.bool_)
    roots = Roots(
        aligned(plan.first_gain[-1]), outcome, np.zeros(count), np.empty(count), np.zeros(count), undetermined
    )
    work = _Work(
        Columns(aligned(most * most), np.zeros(most, np.bool_), np.empty(most, np.int64), np.empty(most)),
        aligned(most * most),
        aligned(most * most // 2),
        aligned(plan.first_rest[-1]),
        aligned(most),
        np.empty(count),
        np.zeros(plan.series.max() + 1),
        np.empty(count, np.int32),
        np.empty(most, np.int32),
        np.empty(most, np.int32),
    )
    _both_ways(plan, coefficients, sds, roots, work)
    return roots


@inner
def strain(roots: Roots) -> float:
    """The largest ratio of a row's scale to its sd. It is infinite if anything overflowed."""
    worst = 1.0
    for row in range(uint64(len(roots.scales))):
        variance = roots.variances[row] + roots.pivots[row] ** 2
        if not variance < math.inf:
            return math.inf
        if roots.scales[row] ** 2 > worst * variance > 0:
            worst = roots.scales[row] ** 2 / variance
    return math.sqrt(worst)


@inner
def _both_ways(plan: Plan, coefficients: Floats, sds: Floats, roots: Roots, work: _Work) -> None:
    for index in range(len(plan.passed)):
        informed_columns = _write(plan, index, coefficients, sds, roots.scales, work)
        _condition(plan, index, informed_columns, sds, roots, work)
        _pass_on(plan, index, informed_columns, roots.variances, work)
    for index in range(len(plan.passed) - 1, -1, -1):
        _pass_back(plan, index, roots, work)


@inlined
def _write(plan: Plan, index: int, coefficients: Floats, sds: Floats, scales: Floats, work: _Work) -> int:
    """Write a block's rows in terms of its columns. The informed columns come first, and their number is returned."""
    block, by_row, slot, norms, peaks = block_of(plan, index), work.by_row, work.slot, work.norms, work.peaks
    flat, stride, informed_columns = work.columns.flat, padded(block.columns), block.given_informed
    for row in range(uint64(block.start), uint64(block.stop)):
        informed_columns += plan.informed[row]
    given = plan.members[block.first_given : block.first_given + block.given]
    for j in range(block.given):  # those that are not members go below the matrix
        slot[uint64(given[uint64(j)])] = block.width + j
    for j in range(block.size):
        slot[uint64(plan.members[uint64(block.first + j)])] = j
    for i in range(0, (block.width + block.given) * stride, LANES):
        store(by_row, i, 0.0)
    for i in range(block.given):
        column = i if i < block.given_informed else informed_columns + i - block.given_informed
        for j in range(uint64(i), uint64(block.given)):
            value = work.carry[uint64(i * padded(block.given_from + block.given) + block.given_from) + j]
            by_row[uint64(slot[uint64(given[j])] * stride + column)] = value
    for i in range(block.given_informed):
        by_row[(block.units + i) * stride + i] = 1.0
        flat[i], work.owner[i] = work.carried_flat[i] >= 0, work.carried_flat[i]

    next_informed, next_other = block.given_informed, informed_columns + block.given - block.given_informed
    for row in range(uint64(block.start), uint64(block.stop)):
        if plan.informed[row]:
            column, next_informed = next_informed, next_informed + 1
        else:
            column, next_other = next_other, next_other + 1
        at, is_flat = slot[row] * stride, math.isinf(sds[row])
        flat[uint64(column)], work.owner[uint64(column)] = is_flat, row
        norm = scale = 0.0 if is_flat else sds[row]
        for entry in range(uint64(plan.first_entry[row]), uint64(plan.first_entry[row + uint64(1)])):
            parent, coefficient = uint64(plan.parent[entry]), coefficients[entry]
            add(by_row, at, by_row, slot[parent] * stride, column, coefficient, CANCELLED)
            # Without the cap, an unstable recurrence would raise the scale for ever, however well it is observed.
            cap = math.inf if parent >= uint64(block.start) else peaks[uint64(plan.series[parent])]
            norm = max(norm, abs(coefficient) * norms[parent])
            scale = max(scale, abs(coefficient) * min(scales[parent], cap))
        by_row[uint64(at + column)] = 1.0 if is_flat else sds[row]
        norms[row], scales[row] = norm, max(scale, norm)
        peaks[uint64(plan.series[row])] = max(peaks[uint64(plan.series[row])], norm)
    for j in range(0, block.width, LANES):
        for column in range(0, stride, LANES):
            transpose(by_row, j * stride + column, stride, work.columns.matrix, column * block.width + j, block.width)
    return informed_columns


@inlined
def _condition(plan: Plan, index: int, informed_columns: int, sds: Floats, roots: Roots, work: _Work) -> None:
    """Each observation, then each informed node that is passed on, takes a column."""
    block, flat = block_of(plan, index), work.columns.flat
    width, length = block.width, padded(block.observed + block.passed)
    for i in range(block.observed + block.informed):
        row, to, pivot = plan.members[block.first + i], plan.first_gain[index] + i * width, -1
        removed = i < block.observed and math.isinf(sds[row])
        if not removed:
            floor = KNOWN * roots.scales[row] if i < block.observed and sds[row] == 0 else 0.0
            pivot = extract(work.columns, width, informed_columns, i, width, floor, roots.gains, to)
        was_flat = pivot >= 0 and flat[pivot]
        if i < block.observed:
            roots.outcome[row] = REMOVED if removed else REDUNDANT if pivot < 0 else ABSORBED if was_flat else REGULAR
            roots.pivots[row] = roots.gains[to + i]
        else:
            work.carried_flat[i - block.observed] = work.owner[pivot] if was_flat else -1
            for j in range(0, length, LANES):
                store(work.carry, (i - block.observed) * length + j, load(roots.gains, to + j))
        if was_flat:
            flat[pivot] = False
    for column in range(uint64(block.columns)):
        if flat[column]:
            roots.undetermined[work.owner[column]] = roots.outcome[work.owner[column]] != REMOVED
            flat[column] = False


@inlined
def _pass_on(plan: Plan, index: int, informed_columns: int, variances: Floats, work: _Work) -> None:
    """No later observation depends on the remaining columns. Count their share of each variance, and compress them."""
    block, matrix, carry = block_of(plan, index), work.columns.matrix, work.carry
    width, live = block.width, block.observed + block.passed
    length = padded(live)
    for j in range(0, block.size, LANES):
        total = splat(0.0)
        for column in range(block.columns):
            entries = load(matrix, column * width + j)
            total = total + entries * entries
        store(work.squares, j, total)
    _add_squares(plan, index, work.squares, variances)

    # The unit rows and the live ones share no vector, so each can be turned without the other.
    for i in range(block.given_informed):
        to = plan.first_rest[index] + i * (width - block.units) - block.units
        extract(work.columns, width, informed_columns, block.units + i, width, 0.0, work.rests, to)
    for j in range(block.informed * length, block.passed * length, LANES):
        store(carry, j, 0.0)
    for i in range(block.informed, block.passed):
        extract(work.columns, width, block.columns, block.observed + i, live, 0.0, carry, i * length)

    for j in range(0, length, LANES):
        total = splat(0.0)
        for i in range(block.passed):
            if i >= block.informed or work.carried_flat[i] < 0:
                total = total + load(carry, i * length + j) * load(carry, i * length + j)
        store(work.squares, j, total)
    for j in range(uint64(block.observed), uint64(live)):
        work.norms[uint64(plan.members[uint64(block.first) + j])] = math.sqrt(work.squares[j])


@inlined
def _add_squares(plan: Plan, index: int, squares: Floats, variances: Floats) -> None:
    block = block_of(plan, index)
    for j in range(uint64(block.observed), uint64(block.size)):
        row = plan.members[uint64(block.first) + j]
        if row >= block.start:
            variances[uint64(row)] += squares[j]


@inlined
def _pass_back(plan: Plan, index: int, roots: Roots, work: _Work) -> None:
    """Given a root of the posterior covariance of the informed columns passed on, find that of those given."""
    block, root, matrix = block_of(plan, index), work.carry, work.columns.matrix
    width, first = block.width, block.units
    stride, length = padded(block.informed), width - first
    gains = plan.first_gain[index] + block.observed * width
    for j in range(0, width, LANES):
        squares = splat(0.0)
        for column in range(block.informed):
            total = splat(0.0)
            for i in range(column, block.informed):
                total = total + root[uint64(column * stride + i)] * load(roots.gains, gains + i * width + j)
            squares = squares + total * total
            if j >= first:
                store(matrix, column * length + j - first, total)
        store(work.squares, j, squares)
    _add_squares(plan, index, work.squares, roots.variances)
    for j in range(0, block.given_informed * length, LANES):
        store(matrix, block.informed * length + j, load(work.rests, plan.first_rest[index] + j))
        store(root, j, 0.0)
    for i in range(block.given_informed):
        columns = block.informed + block.given_informed
        extract(work.columns, length, columns, i, length, 0.0, root, i * length)
