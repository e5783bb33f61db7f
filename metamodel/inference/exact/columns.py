"""Operations on the columns of a block. A matrix is a flat array, with each column padded to whole vectors."""

import math
from typing import NamedTuple

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from metamodel.compiled import inlined
from metamodel.compiled.lanes import LANES, load, splat, store, zero_below

Floats = NDArray[np.float64]

CANCELLED = 8e-15
"""A difference this much smaller than its terms is rounding error, and becomes zero."""
CANCELLED_FLAT = 1e-11
"""The same for flat columns, where a remnant would be mistaken for an infinite variance."""
VANISHED = 1e-150
"""Anything smaller becomes zero before it can decay into the subnormal numbers, which are slow."""


class Columns(NamedTuple):
    """The matrix that is being turned, which of its columns have a flat prior, and room for one row's entries."""

    matrix: Floats
    flat: NDArray[np.bool_]
    starts: NDArray[np.int64]
    entries: Floats


@inlined
def padded(count: int) -> int:
    """The count, rounded up to whole vectors."""
    return (count + LANES - 1) & -LANES


@inlined
def add(target: Floats, to: int, source: Floats, start: int, count: int, factor: float, cancelled: float) -> None:
    """``target[to:] += factor * source[start:]``, for `count` entries and up to the end of their last vector."""
    for i in range(0, count, LANES):
        old = load(target, to + i)
        store(target, to + i, zero_below(old + factor * load(source, start + i), cancelled * old))


@inlined
def extract(work: Columns, width: int, columns: int, row: int, stop: int, floor: float, out: Floats, to: int) -> int:
    """Turn the columns until `row` depends on one only, and move that one's entries up to `stop` to ``out[to:]``.

    The rows before it must be zero already. Returns the column, or -1 if the row's sd is no more than `floor`.
    """
    matrix, flat, starts, entries = work
    used = uint64(0)
    for column in range(uint64(columns)):
        starts[used], entries[used] = column, matrix[column * uint64(width) + uint64(row)]
        used += uint64(entries[used] != 0)
    # Turning onto the largest entry keeps the small ones accurate. Any flat column is larger than all others.
    best, largest, square, eliminate = uint64(0), 0.0, 0.0, False
    for k in range(used):
        size, is_flat = abs(entries[k]), flat[uint64(starts[k])]
        square += size * size
        if is_flat > eliminate or (is_flat == eliminate and size > largest):
            best, largest, eliminate = k, size, is_flat
    if not eliminate and square <= floor * floor:
        return -1
    pivot, lead, first = starts[best], entries[best], row & -LANES
    head = pivot * width
    if eliminate:
        for k in range(used):
            if k != best:
                cancelled = CANCELLED_FLAT if flat[starts[k]] else CANCELLED
                add(
                    matrix, starts[k] * width + first, matrix, head + first, stop - first, -entries[k] / lead, cancelled
                )
    elif used > 1:  # a Householder reflection, which leaves only rounding error in the row's other entries
        norm = math.copysign(math.sqrt(square), lead)
        entries[best] = lead + norm
        scale = 1 / (norm * (lead + norm))
        starts[used], entries[used] = pivot, 0.0
        for i in range(first, stop, LANES):
            even = odd = splat(0.0)  # two sums, since each addition must wait for the one before
            for k in range(uint64(0), used, uint64(2)):
                even = even + entries[k] * load(matrix, starts[k] * width + i)
                odd = odd + entries[k + uint64(1)] * load(matrix, starts[k + uint64(1)] * width + i)
            along = (even + odd) * scale
            for k in range(used):
                old = load(matrix, starts[k] * width + i)
                store(matrix, starts[k] * width + i, zero_below(old - entries[k] * along, CANCELLED * old))
    for i in range(first, stop, LANES):
        store(out, to + i, zero_below(load(matrix, head + i), VANISHED))
        store(matrix, head + i, 0.0)
    return int(pivot)
