"""The passes that depend on the observed values. Each is linear in the offsets, and cheap once there are gains."""

import numpy as np
from numba import uint64

from metamodel.compiled import compiled, inner
from metamodel.compiled.lanes import LANES, load, splat, store
from metamodel.inference.exact.columns import Floats
from metamodel.inference.exact.plan import Indices, Plan, block_of
from metamodel.inference.exact.roots import Roots


@compiled
def filter_means(plan: Plan, roots: Roots, coefficients: Floats, offsets: Floats, order: Indices) -> Floats:
    """For each row of `offsets`: each node's mean given the observations up to its block, and each one's surprise.

    The offsets are taken in the given `order`. For an observation that fixed no column, the entry is its residual.
    """
    means, current = np.empty((len(offsets), len(order))), np.empty(len(order))
    for index in range(len(offsets)):
        _filter(plan, roots, coefficients, offsets[index], order, current, means[index])
    return means


@inner
def _filter(
    plan: Plan, roots: Roots, coefficients: Floats, offsets: Floats, order: Indices, current: Floats, means: Floats
) -> None:
    for index in range(len(plan.passed)):
        block = block_of(plan, index)
        for row in range(uint64(block.start), uint64(block.stop)):
            total = offsets[uint64(order[row])]
            for entry in range(uint64(plan.first_entry[row]), uint64(plan.first_entry[row + uint64(1)])):
                total += coefficients[entry] * current[uint64(plan.parent[entry])]
            current[row] = total
        for i in range(block.observed):
            observation, at = plan.members[block.first + i], plan.first_gain[index] + i * block.width
            if roots.pivots[observation] != 0:
                surprise = current[observation] = -current[observation] / roots.pivots[observation]
                for j in range(uint64(i + 1), uint64(block.size)):
                    current[uint64(plan.members[uint64(block.first) + j])] += roots.gains[uint64(at) + j] * surprise
        for row in range(uint64(block.start), uint64(block.stop)):
            means[row] = current[row]


@inner
def smooth_means(plan: Plan, roots: Roots, means: Floats, room: Floats) -> None:
    """Add what later observations say to filtered means. `room` needs four times the plan's largest block, padded."""
    columns, shift = room[: len(room) // 2], room[len(room) // 2 :]
    for index in range(len(plan.passed) - 1, -1, -1):
        block, gains = block_of(plan, index), plan.first_gain[index]
        for j in range(0, block.width, LANES):
            total = splat(0.0)
            for i in range(block.observed if j >= block.units else 0):
                total = total + means[plan.members[block.first + i]] * load(roots.gains, gains + i * block.width + j)
            for i in range(block.informed):
                total = total + columns[uint64(i)] * load(roots.gains, gains + (block.observed + i) * block.width + j)
            store(shift, j, total)
        for j in range(uint64(block.observed), uint64(block.size)):
            row = plan.members[uint64(block.first) + j]
            if row >= block.start:
                means[uint64(row)] += shift[j]
        for j in range(0, block.given_informed, LANES):
            store(columns, j, load(shift, block.units + j))


@compiled
def weights(plan: Plan, roots: Roots, coefficients: Floats, node: int) -> Floats:
    """The derivative of one node's posterior mean in every offset: the two passes above, transposed."""
    surprises, current = np.zeros(len(roots.pivots)), np.zeros(len(roots.pivots))
    columns, earlier = np.zeros(plan.largest), np.zeros(plan.largest)
    for index in range(np.searchsorted(plan.first_row, node, side="right") - 1, len(plan.passed)):
        block, own = block_of(plan, index), -1
        columns, earlier = earlier, columns
        for j in range(block.size if node >= block.start else 0):
            if plan.members[block.first + j] == node:
                own = j
        for i in range(block.observed + block.informed):
            at = plan.first_gain[index] + i * block.width
            total = roots.gains[at + own] if own >= 0 and i >= block.observed else 0.0
            for j in range(uint64(block.given_informed)):
                total += roots.gains[uint64(at + block.units) + j] * earlier[j]
            if i < block.observed:
                surprises[plan.members[block.first + i]] = total
            else:
                columns[i - block.observed] = total

    for index in range(len(plan.passed) - 1, -1, -1):
        block = block_of(plan, index)
        if block.start <= node < block.stop:
            current[node] += 1.0
        for i in range(block.observed - 1, -1, -1):
            row, at = plan.members[block.first + i], plan.first_gain[index] + i * block.width
            if roots.pivots[row] != 0:
                total = surprises[row]
                for j in range(uint64(i + 1), uint64(block.size)):
                    total += roots.gains[uint64(at) + j] * current[uint64(plan.members[uint64(block.first) + j])]
                current[row] = -total / roots.pivots[row]
        for row in range(block.stop - 1, block.start - 1, -1):
            for entry in range(uint64(plan.first_entry[row]), uint64(plan.first_entry[row + 1])):
                current[uint64(plan.parent[entry])] += coefficients[entry] * current[row]
    return current


@compiled
def magnitudes(plan: Plan, coefficients: Floats, offsets: Floats, means: Floats) -> Floats:
    """The size of the terms that each row's mean was summed from, which sets its rounding error."""
    sizes = np.abs(offsets)
    for block in range(len(plan.passed)):
        for row in range(plan.first_row[block], plan.first_row[block + 1]):
            for entry in range(plan.first_entry[row], plan.first_entry[row + 1]):
                parent = plan.parent[entry]
                summed = sizes[parent] if parent >= plan.first_row[block] else 0.0
                sizes[row] = max(sizes[row], abs(coefficients[entry]) * max(summed, abs(means[parent])))
    return sizes
