"""Sparse LU factors of I/γ - hJ, with pivots on the diagonal in an order that is chosen once.

That matrix tends to a multiple of I as h shrinks. So a poor pivot only makes a step fail its error test, and the
shorter one that follows has better pivots.
"""

from collections.abc import Collection, Sequence

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from metamodel.compiled import inner
from metamodel.compiled.lanes import LANES, load, store
from metamodel.compiled.tape import Tape

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]


class Pattern:
    """The entries of L and U, row by row in the order of elimination. In a row, L comes first, then the pivot."""

    def __init__(self, reads: Sequence[Collection[int]]) -> None:
        right = [set(columns) - {row} for row, columns in enumerate(reads)]
        below: list[set[int]] = [set() for _ in reads]
        for row, columns in enumerate(right):
            for column in columns:
                below[column].add(row)
        left: list[list[int]] = [[] for _ in reads]
        costs = np.array([len(one) * len(other) for one, other in zip(right, below, strict=True)], dtype=float)
        self.order: list[int] = []
        self.work = 0
        """The multiplications in one factorisation."""
        for _ in reads:  # Markowitz's rule: the pivot that can cause the least fill
            self.order.append(pivot := int(costs.argmin()))
            self.work += int(costs[pivot])
            for row in below[pivot]:
                left[row].append(pivot)
                right[row] |= right[pivot]
                right[row] -= {row, pivot}
            for column in right[pivot]:
                below[column] |= below[pivot]
                below[column] -= {column, pivot}
            for other in below[pivot] | right[pivot]:
                costs[other] = len(right[other]) * len(below[other])
            costs[pivot] = np.inf
        rank = {row: index for index, row in enumerate(self.order)}
        self.left, self.right = left, [sorted(columns, key=rank.__getitem__, reverse=True) for columns in right]
        self.entries = [(row, column) for row in self.order for column in (*left[row], row, *self.right[row])]

    def factors(self, tape: Tape, matrix: dict[tuple[int, int], int]) -> dict[tuple[int, int], int]:
        """What `factorise` does, written out. The diagonal holds reciprocals."""
        factors = dict(matrix)
        for row in self.order:
            for pivot in self.left[row]:
                share = factors[row, pivot] = tape.multiply(factors[row, pivot], factors[pivot, pivot])
                for column in self.right[pivot]:
                    factors[row, column] = tape.subtract(
                        factors[row, column], tape.multiply(share, factors[pivot, column])
                    )
            factors[row, row] = tape.divide(tape.one, factors[row, row])
        return factors

    def solution(self, tape: Tape, factors: dict[tuple[int, int], int], sides: list[int]) -> list[int]:
        """What `solve` does, written out."""
        x = list(sides)
        for order, part in ((self.order, self.left), (self.order[::-1], self.right)):
            for row in order:
                for column in part[row]:
                    x[row] = tape.subtract(x[row], tape.multiply(factors[row, column], x[column]))
                x[row] = tape.multiply(x[row], factors[row, row]) if part is self.right else x[row]
        return x

    def tables(self) -> tuple[Indices, Indices]:
        """For the loops: each row's start, pivot and end, beside the order; and each entry's column, in doubles."""
        rows, start = np.zeros((len(self.order), 4), np.int64), 0
        for row in self.order:
            pivot = start + len(self.left[row])
            rows[row, :3] = start, pivot, pivot + 1 + len(self.right[row])
            start = int(rows[row, 2])
        rows[:, 3] = self.order
        return rows, np.array([column * LANES for _, column in self.entries], dtype=np.int64)


@inner
def factorise(memory: Floats, factors: int, scratch: int, rows: Indices, columns: Indices) -> None:
    """Replace the matrix at `factors` by its L and U."""
    for row in rows[:, 3]:
        start, diagonal, stop = uint64(rows[row, 0]), uint64(rows[row, 1]), uint64(rows[row, 2])
        for entry in range(start, stop):
            store(memory, scratch + columns[entry], load(memory, factors + np.int64(entry) * LANES))
        for entry in range(start, diagonal):
            pivot = uint64(columns[entry] // LANES)
            share = load(memory, scratch + columns[entry]) * load(memory, factors + rows[pivot, 1] * LANES)
            store(memory, scratch + columns[entry], share)
            for other in range(uint64(rows[pivot, 1] + 1), uint64(rows[pivot, 2])):
                at = scratch + columns[other]
                store(memory, at, load(memory, at) - share * load(memory, factors + np.int64(other) * LANES))
        store(memory, scratch + row * LANES, 1.0 / load(memory, scratch + row * LANES))
        for entry in range(start, stop):
            store(memory, factors + np.int64(entry) * LANES, load(memory, scratch + columns[entry]))


@inner
def solve(memory: Floats, factors: int, x: int, rows: Indices, columns: Indices) -> None:
    """Replace the right-hand side at `x` by the solution."""
    for turn in range(2 * len(rows)):
        backwards = turn >= len(rows)
        row = uint64(rows[uint64(2 * len(rows) - 1 - turn if backwards else turn), 3])
        start, stop = (rows[row, 1] + 1, rows[row, 2]) if backwards else (rows[row, 0], rows[row, 1])
        total = load(memory, x + np.int64(row) * LANES)
        for entry in range(start, stop):
            total = total - load(memory, factors + entry * LANES) * load(memory, x + columns[uint64(entry)])
        if backwards:
            total = total * load(memory, factors + rows[row, 1] * LANES)
        store(memory, x + np.int64(row) * LANES, total)
