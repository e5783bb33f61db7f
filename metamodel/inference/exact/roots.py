"""Square-root factorisation of a planned graph: everything that does not depend on the observed values.

In a block, every row is a linear function of independent standard normals, the *columns*: those carried in, and each
row's own noise. Orthogonal changes of the columns leave them independent, so they are turned until each observation
depends on one new column, which it fixes, and the nodes that are passed on depend on as few more as possible. No
variance is ever subtracted from another, and no matrix is inverted, so neither tight couplers nor wide priors lose
digits. A column with a flat prior is eliminated instead, which is the limit of the same step.

Matrices are flat arrays, with one column after another. Offsets are unsigned so that the inner loops vectorise.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from metamodel.inference.compiled import compiled
from metamodel.inference.exact.plan import Indices, Plan

Floats = NDArray[np.float64]

CANCELLED = 8e-15
"""A difference this much smaller than its terms is rounding error, and becomes zero."""
CANCELLED_FLAT = 1e-11
"""The same for flat columns, where a remnant would be mistaken for an infinite variance."""
KNOWN = 1e-13
"""An exact observation says nothing new if its sd has fallen to this share of the scale that it was computed at."""
VANISHED = 1e-150

REGULAR, ABSORBED, REDUNDANT, REMOVED = 1, 2, 3, 4
"""What became of an observation. One that is absorbed went into fixing a flat column."""


class Roots(NamedTuple):
    """The factorisation, by row."""

    gains: Floats
    """For each block: how its members, and the informed columns that it was given, depend on the new columns."""
    outcome: NDArray[np.int8]
    pivots: Floats
    """The sd of each observation given those before it, with a sign."""
    scales: Floats
    """The size of the terms that each row's uncertainty was computed from."""
    variances: Floats
    undetermined: int
    """A node with a flat prior that no observation fixes, or -1."""


@compiled
def _add(target: Floats, to: int, source: Floats, start: int, count: int, factor: float, cancelled: float) -> None:
    for i in range(uint64(count)):
        old = target[uint64(to) + i]
        new = old + factor * source[uint64(start) + i]
        target[uint64(to) + i] = 0.0 if abs(new) < cancelled * abs(old) else new


@compiled
def _extract(
    matrix: Floats,
    width: int,
    columns: int,
    flat: NDArray[np.bool_],
    row: int,
    stop: int,
    floor: float,
    out: Floats,
    to: int,
    work: Floats,
    active: Indices,
) -> int:
    """Turn the columns until `row` depends on one only, and move that one's entries `row:stop` to ``out[to + row:]``.

    Returns the column, or -1 if the row's sd is no more than `floor`.
    """
    used, pivot, largest, square, eliminate = 0, -1, 0.0, 0.0, False
    for column in range(columns):
        size = abs(matrix[uint64(column * width + row)])
        if size != 0:
            active[uint64(used)] = column
            used += 1
            square += size * size
            # Reflecting onto the largest entry keeps the small ones accurate.
            if (flat[uint64(column)] and not eliminate) or (flat[uint64(column)] == eliminate and not size <= largest):
                pivot, largest, eliminate = column, size, flat[uint64(column)]
    if not eliminate and square <= floor * floor:
        return -1
    count, head = stop - row - 1, pivot * width + row
    lead = matrix[head]
    if eliminate:
        for column in active[:used]:
            if column != pivot:
                at = column * width + row
                cancelled = CANCELLED_FLAT if flat[column] else CANCELLED
                _add(matrix, at + 1, matrix, head + 1, count, -matrix[at] / lead, cancelled)
    elif used > 1:
        norm = math.copysign(math.sqrt(square), lead)
        matrix[head] = lead + norm
        for i in range(uint64(count)):
            work[i] = 0.0
        for k in range(used):
            at = active[uint64(k)] * width + row
            share = matrix[uint64(at)] / norm
            for i in range(uint64(count)):
                work[i] += share * matrix[uint64(at + 1) + i]
        for k in range(used):
            at = active[uint64(k)] * width + row
            _add(matrix, at + 1, work, 0, count, -matrix[uint64(at)] / (lead + norm), CANCELLED)
        matrix[head] = -norm
    for i in range(uint64(count + 1)):
        value = matrix[uint64(head) + i]
        out[uint64(to + row) + i] = 0.0 if abs(value) < VANISHED else value
        matrix[uint64(head) + i] = 0.0
    for k in range(used):
        matrix[uint64(active[uint64(k)] * width + row)] = 0.0
    return pivot


@compiled
def factorise(plan: Plan, coefficients: Floats, sds: Floats) -> Roots:
    """Pass forwards over the blocks, then backwards. An infinite sd is a flat prior, or removes an observation."""
    count, blocks = len(sds), len(plan.passed)
    most, first_rest = 1, np.zeros(blocks + 1, np.int64)
    for block in range(blocks):
        given = plan.passed[block - 1] if block else 0
        most = max(most, given + plan.first_row[block + 1] - plan.first_row[block])
        first_rest[block + 1] = first_rest[block] + (plan.passed_informed[block - 1] ** 2 if block else 0)
    gains, rests = np.zeros(plan.first_gain[-1]), np.zeros(first_rest[-1])
    outcome, pivots, variances = np.zeros(count, np.int8), np.zeros(count), np.zeros(count)
    scales, norms, slot = np.zeros(count), np.zeros(count), np.empty(count, np.int32)
    peaks = np.zeros(plan.series.max() + 1)
    by_row, matrix, carry = np.empty(most * most), np.empty(2 * most * most), np.empty(most * most)
    work, active = np.empty(2 * most), np.empty(2 * most, np.int32)
    flat, owner, carried_owner = np.zeros(most, np.bool_), np.empty(most, np.int32), np.empty(most, np.int32)
    undetermined, given, given_informed, given_from = -1, 0, 0, 0

    for block in range(blocks):
        start, stop = plan.first_row[block], plan.first_row[block + 1]
        members = plan.members[plan.first_member[block] : plan.first_member[block + 1]]
        observed, informed, passed = plan.observations[block], plan.passed_informed[block], plan.passed[block]
        size, columns, width = len(members), given + stop - start, len(members) + given_informed

        # Write each row in terms of the columns, with the informed ones first.
        informed_columns = given_informed
        for row in range(start, stop):
            informed_columns += plan.informed[row]
        by_row[: columns * columns] = 0.0
        flat[:columns] = False
        for i in range(given):
            slot[plan.members[given_from + i]] = i
            column = i if i < given_informed else informed_columns + i - given_informed
            for j in range(i, given):
                by_row[uint64(j * columns + column)] = carry[uint64(i * given + j)]
            if i < given_informed:
                flat[i], owner[i] = carried_owner[i] >= 0, carried_owner[i]
        next_informed, next_other = given_informed, informed_columns + given - given_informed
        for row in range(start, stop):
            if plan.informed[row]:
                column, next_informed = next_informed, next_informed + 1
            else:
                column, next_other = next_other, next_other + 1
            slot[row] = given + row - start
            at, reach = slot[row] * columns, next_informed if plan.informed[row] else next_other
            flat[column], owner[column] = math.isinf(sds[row]), row
            norm = scale = 0.0 if flat[column] else sds[row]
            by_row[at + column] = 1.0 if flat[column] else norm
            for entry in range(plan.first_entry[row], plan.first_entry[row + 1]):
                parent, coefficient = uint64(plan.parent[entry]), coefficients[entry]
                _add(by_row, at, by_row, slot[parent] * columns, reach, coefficient, CANCELLED)
                # Without the cap, an unstable recurrence would raise the scale for ever, however well it is observed.
                inherited = scales[parent] if parent >= start else min(scales[parent], peaks[plan.series[parent]])
                norm, scale = max(norm, abs(coefficient) * norms[parent]), max(scale, abs(coefficient) * inherited)
            norms[row], scales[row] = norm, max(scale, norm)
            peaks[plan.series[row]] = max(peaks[plan.series[row]], norm)
        for j in range(size):
            at = slot[members[j]] * columns
            for c in range(uint64(columns)):
                matrix[c * uint64(width) + uint64(j)] = by_row[uint64(at) + c]
        for column in range(columns):
            for i in range(given_informed):
                matrix[uint64(column * width + size + i)] = column == i

        # Each observation, then each informed node that is passed on, takes a column.
        for i in range(observed + informed):
            row, to = members[i], plan.first_gain[block] + i * width
            if i < observed and math.isinf(sds[row]):
                outcome[row] = REMOVED
                continue
            floor = KNOWN * scales[row] if i < observed and sds[row] == 0 else 0.0
            pivot = _extract(matrix, width, informed_columns, flat, i, width, floor, gains, to, work, active)
            was_flat = pivot >= 0 and flat[pivot]
            if i < observed:
                outcome[row] = REDUNDANT if pivot < 0 else ABSORBED if was_flat else REGULAR
                pivots[row] = gains[to + i]
            else:
                carried_owner[i - observed] = owner[pivot] if was_flat else -1
                for j in range(i - observed, passed):
                    carry[(i - observed) * passed + j] = gains[to + observed + j]
            if was_flat:
                flat[pivot] = False
        for column in range(columns):
            if flat[column] and outcome[owner[column]] != REMOVED and undetermined < 0:
                undetermined = owner[column]
            flat[column] = False

        # No later observation depends on the remaining columns, so their share of each variance is final.
        work[:size] = 0.0
        for column in range(columns):
            for j in range(uint64(size)):
                work[j] += matrix[uint64(column * width) + j] ** 2
        for j in range(observed, size):
            if members[j] >= start:
                variances[members[j]] = work[j]
        for i in range(given_informed):
            to = first_rest[block] + i * given_informed - size
            _extract(matrix, width, informed_columns, flat, size + i, width, 0.0, rests, to, work, active)
        carry[informed * passed : passed * passed] = 0.0
        for i in range(informed, passed):
            to, last = i * passed - observed, observed + passed
            _extract(matrix, width, columns, flat, observed + i, last, 0.0, carry, to, work, active)
        for j in range(passed):
            square = 0.0
            for i in range(j + 1):
                square += carry[uint64(i * passed + j)] ** 2 if i >= informed or carried_owner[i] < 0 else 0.0
            norms[members[observed + j]] = math.sqrt(square)
        given, given_informed, given_from = passed, informed, plan.first_member[block] + observed

    _add_passed_variances(plan, gains, rests, first_rest, variances, most)
    return Roots(gains, outcome, pivots, scales, variances, undetermined)


@compiled
def _add_passed_variances(
    plan: Plan, gains: Floats, rests: Floats, first_rest: NDArray[np.int64], variances: Floats, most: int
) -> None:
    """Carry a root of the informed columns' posterior covariance backwards, and add its share to each variance."""
    root, matrix = np.empty(most * most), np.empty(2 * most * most)
    work, squares, active = np.empty(2 * most), np.empty(2 * most), np.empty(2 * most, np.int32)
    flat = np.zeros(2 * most, np.bool_)
    for block in range(len(plan.passed) - 1, -1, -1):
        members = plan.members[plan.first_member[block] : plan.first_member[block + 1]]
        observed, informed = plan.observations[block], plan.passed_informed[block]
        given = plan.passed_informed[block - 1] if block else 0
        size, width = len(members), len(members) + given
        squares[:size] = 0.0
        for column in range(informed):
            work[:width] = 0.0
            for i in range(column, informed):
                at, factor = plan.first_gain[block] + (observed + i) * width, root[column * informed + i]
                if factor != 0:
                    for j in range(uint64(width)):
                        work[j] += factor * gains[uint64(at) + j]
            for j in range(uint64(size)):
                squares[j] += work[j] ** 2
            for i in range(given):
                matrix[uint64(column * given + i)] = work[uint64(size + i)]
        for j in range(observed, size if informed else 0):
            if members[j] >= plan.first_row[block]:
                variances[members[j]] += squares[j]
        for i in range(given * given):
            matrix[uint64(informed * given + i)] = rests[uint64(first_rest[block] + i)]
            root[uint64(i)] = 0.0
        for i in range(given):
            _extract(matrix, given, informed + given, flat, i, given, 0.0, root, i * given, work, active)
