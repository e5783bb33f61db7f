"""The passes that depend on the observed values. Each is linear in the offsets, and cheap once there are gains."""

from __future__ import annotations

import numpy as np
from numba import uint64

from metamodel.inference.compiled import compiled
from metamodel.inference.exact.plan import Indices, Plan
from metamodel.inference.exact.roots import Floats, Roots


@compiled
def filter_means(plan: Plan, roots: Roots, coefficients: Floats, offsets: Floats) -> Floats:
    """Each node's mean given the observations up to its block, and each observation's standardised surprise.

    For an observation that fixed no column, the entry is its plain residual.
    """
    current, means = np.empty(len(offsets)), np.empty(len(offsets))
    for block in range(len(plan.passed)):
        start, stop, first = plan.first_row[block], plan.first_row[block + 1], plan.first_member[block]
        size = plan.first_member[block + 1] - first
        width = size + (plan.passed_informed[block - 1] if block else 0)
        for row in range(uint64(start), uint64(stop)):
            total = offsets[row]
            for entry in range(uint64(plan.first_entry[row]), uint64(plan.first_entry[row + uint64(1)])):
                total += coefficients[entry] * current[uint64(plan.parent[entry])]
            current[row] = total
        for i in range(plan.observations[block]):
            row, at = plan.members[first + i], plan.first_gain[block] + i * width
            if roots.pivots[row] != 0:
                surprise = current[row] = -current[row] / roots.pivots[row]
                for j in range(uint64(i + 1), uint64(size)):
                    current[uint64(plan.members[uint64(first) + j])] += roots.gains[uint64(at) + j] * surprise
        for row in range(uint64(start), uint64(stop)):
            means[row] = current[row]
    return means


@compiled
def filter_many(
    plan: Plan, roots: Roots, coefficients: Floats, offsets: Floats, order: Indices, kept: Indices
) -> Floats:
    """`filter_means` for each row of `offsets`, taken in the given `order`, and only the entries that are `kept`."""
    result = np.empty((len(offsets), len(kept)))
    for index in range(len(offsets)):
        result[index] = filter_means(plan, roots, coefficients, offsets[index][order])[kept]
    return result


@compiled
def smooth_means(plan: Plan, roots: Roots, filtered: Floats) -> Floats:
    """Add what later observations say. The entries of observations stay as they are."""
    means, most = filtered.copy(), (plan.first_member[1:] - plan.first_member[:-1]).max() + plan.passed.max()
    columns, shift = np.empty(most), np.empty(most)
    for block in range(len(plan.passed) - 1, -1, -1):
        first, observed = plan.first_member[block], plan.observations[block]
        size, given = plan.first_member[block + 1] - first, plan.passed_informed[block - 1] if block else 0
        shift[: size + given] = 0.0
        for i in range(observed + plan.passed_informed[block]):
            value = filtered[plan.members[first + i]] if i < observed else columns[i - observed]
            at = plan.first_gain[block] + i * (size + given)
            for j in range(uint64(size if i < observed else i), uint64(size + given)):
                shift[j] += roots.gains[uint64(at) + j] * value
        for j in range(uint64(observed), uint64(size)):
            row = plan.members[uint64(first) + j]
            if row >= plan.first_row[block]:
                means[uint64(row)] += shift[j]
        for i in range(given):
            columns[i] = shift[size + i]
    return means


@compiled
def weights(plan: Plan, roots: Roots, coefficients: Floats, node: int) -> Floats:
    """The derivative of one node's posterior mean in every offset: the two passes above, transposed."""
    most = (plan.first_member[1:] - plan.first_member[:-1]).max()
    surprises, current = np.zeros(len(roots.pivots)), np.zeros(len(roots.pivots))
    columns, earlier = np.zeros(most), np.zeros(most)
    for block in range(len(plan.passed)):
        if plan.first_row[block + 1] <= node:
            continue
        first, observed = plan.first_member[block], plan.observations[block]
        size, given = plan.first_member[block + 1] - first, plan.passed_informed[block - 1] if block else 0
        columns, earlier, own = earlier, columns, -1
        for j in range(size if node >= plan.first_row[block] else 0):
            if plan.members[first + j] == node:
                own = j
        for i in range(observed + plan.passed_informed[block]):
            at = plan.first_gain[block] + i * (size + given)
            total = roots.gains[at + own] if own >= 0 and i >= observed else 0.0
            for j in range(uint64(given)):
                total += roots.gains[uint64(at + size) + j] * earlier[j]
            if i < observed:
                surprises[plan.members[first + i]] = total
            else:
                columns[i - observed] = total

    for block in range(len(plan.passed) - 1, -1, -1):
        start, stop, first = plan.first_row[block], plan.first_row[block + 1], plan.first_member[block]
        size = plan.first_member[block + 1] - first
        width = size + (plan.passed_informed[block - 1] if block else 0)
        if start <= node < stop:
            current[node] += 1.0
        for i in range(plan.observations[block] - 1, -1, -1):
            row, at = plan.members[first + i], plan.first_gain[block] + i * width
            if roots.pivots[row] != 0:
                total = surprises[row]
                for j in range(uint64(i + 1), uint64(size)):
                    total += roots.gains[uint64(at) + j] * current[uint64(plan.members[uint64(first) + j])]
                current[row] = -total / roots.pivots[row]
        for row in range(stop - 1, start - 1, -1):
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
                inner = sizes[parent] if parent >= plan.first_row[block] else 0.0
                sizes[row] = max(sizes[row], abs(coefficients[entry]) * max(inner, abs(means[parent])))
    return sizes
