"""Nested dissection: the rows are halved again and again, across time or between models, whichever cuts less.

Any tree over the rows gives the right answer, since a value is eliminated only where all its rows have met.
A good tree keeps the fronts small.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import reverse_cuthill_mckee

from metamodel.graph import Graph
from metamodel.graph.factor import REFERENCES
from metamodel.inference.rows import Rows
from metamodel.inference.sparse.width import carried, variables_of

type Indices = NDArray[np.intp]

LEAF_ROWS, DEPTH, TIME = 64, 62, -1
MAX_GAINS, MAX_FRONT = 400_000_000, 8_000


class Unsuited(Exception):
    """Why a graph cannot be dissected, as a clause."""


class Front(NamedTuple):
    """A branch of the tree. It eliminates the first `pivots` of its `columns`, and hands the others up."""

    start: int
    stop: int
    columns: Indices
    pivots: int
    children: tuple[Indices, ...]
    """For each, where the columns that it hands up lie among these. They keep their order."""


class _Halving:
    """A unit is the conditionals of one series, or one factor of observations. All stretches of time are cut alike."""

    def __init__(self, graph: Graph) -> None:
        number = {name: index for index, name in enumerate(graph.series)}
        keys: dict[str | int, int] = dict(number.items())
        self.unit = [keys.setdefault(f.target or index, len(keys)) for index, f in enumerate(graph.factors)]
        held = [(u, number[n]) for u, f in zip(self.unit, graph.factors, strict=True) for n in variables_of(graph, f)]
        self.holds = csr_array((np.ones(len(held)), np.transpose(held)), shape=(len(keys), len(number)))
        self.rows = np.bincount(self.unit, [len(factor.positions) for factor in graph.factors], len(keys))
        self.slices = np.array([series.count for series in graph.series.values()])
        self.carried = np.array(list(carried(graph).values()))

        # Static variables may tie everything together, but cost little to cut.
        timed = self.holds[:, self.slices > 1]
        links, homes = timed @ timed.T, self._homes(graph, len(keys))
        models = coo_array((np.ones(len(homes)), (homes, np.arange(len(homes))))).tocsr()
        self.ranks = [_ranks(models @ links @ models.T)[homes], _ranks(links)]

    def _homes(self, graph: Graph, count: int) -> Indices:
        """A number for each unit's model. A reference or an observation goes with the first model that it reads."""
        homes, numbers = np.zeros(count, np.intp), dict[str, int]()
        for unit, factor in zip(self.unit, graph.factors, strict=True):
            names = [*filter(None, [factor.target]), *variables_of(graph, factor)]
            model = next((graph[name].model for name in names if graph[name].model != REFERENCES), REFERENCES)
            homes[unit] = numbers.setdefault(model, len(numbers))
        return homes

    def paths(self, units: Indices, path: tuple[int, ...] = ()) -> Iterator[tuple[Indices, tuple[int, ...]]]:
        """The units of each leaf, with the turns that lead to it: 0 or 1 between units, or `TIME`."""
        holds = self.holds[units].tocoo()
        series, column = np.unique(holds.col, return_inverse=True)
        slices = np.ceil(self.slices[series] / 2 ** path.count(TIME))
        size = np.ceil(self.rows[units] / 2 ** path.count(TIME)).sum()
        if size <= LEAF_ROWS or len(path) == DEPTH or (len(units) == 1 and slices.max(initial=1) == 1):
            yield units, path
            return
        cuts = [_cut(rank[units], holds.row, column, slices) for rank in self.ranks if len(units) > 1]
        cost, first = min(cuts, key=lambda cut: cut[0], default=(np.inf, np.ones(1, bool)))
        if slices.max(initial=1) > 1 and self.carried[series].sum() < cost:
            yield from self.paths(units, (*path, TIME))
        else:
            yield from self.paths(units[first], (*path, 0))
            yield from self.paths(units[~first], (*path, 1))


def _ranks(links: csr_array) -> Indices:
    """A place for each on a line, near those that it is linked to."""
    return np.argsort(reverse_cuthill_mckee(links.tocsr(), symmetric_mode=True))


def _cut(rank: Indices, unit: Indices, series: Indices, sizes: NDArray[np.float64]) -> tuple[float, NDArray[np.bool_]]:
    """The fewest values that a cut in the middle half of the line crosses, and which units lie before it."""
    count, place = len(rank), np.argsort(np.argsort(rank, kind="stable"))
    first, last = _spans(series, place[unit], len(sizes))
    crossed = (np.bincount(first, sizes, count) - np.bincount(last, sizes, count)).cumsum()
    after = np.arange(count // 4, count - 1 - count // 4)
    best = after[np.lexsort((abs(2 * after + 2 - count), crossed[after]))[0]]
    return float(crossed[best]), place <= best


def _spans(keys: Indices, values: Indices, count: int) -> tuple[Indices, Indices]:
    """The least and the greatest of each key's values."""
    first, last = np.full(count, np.iinfo(np.intp).max), np.zeros(count, np.intp)
    np.minimum.at(first, keys, values.astype(np.intp))
    np.maximum.at(last, keys, values.astype(np.intp))
    return first, last


def leaves(graph: Graph, rows: Rows) -> NDArray[np.int64]:
    """For each row, the turns from the root to its leaf, as the bits of a number."""
    halving, codes = _Halving(graph), np.zeros(rows.count, np.int64)
    paths = {unit: path for units, path in halving.paths(np.arange(len(halving.rows))) for unit in units.tolist()}
    for unit, factor, band in zip(halving.unit, graph.factors, rows.bands, strict=True):
        share = (factor.positions + 0.5) / factor.clock.count if factor.clock else 0.0
        for depth, turn in enumerate(paths[unit], 1):
            bit: ArrayLike = turn
            if turn == TIME:
                bit, share = np.divmod(2 * share, 1)
            codes[band.rows] |= np.asarray(bit, np.int64) % 2 << DEPTH - depth
    return codes


def fronts(matrix: csr_array, codes: NDArray[np.int64]) -> list[Front]:
    """Each branch after its children, for a matrix whose rows are sorted by their `codes`."""
    height, width = matrix.shape
    first, last = _spans(matrix.indices, np.repeat(np.arange(height), np.diff(matrix.indptr)), width)
    # A column is eliminated where the codes of its first and last rows part. Those that go sooner come first.
    heights = np.searchsorted(2 ** np.arange(DEPTH), codes[first] ^ codes[last], side="right")
    keys = heights * width + np.arange(width)
    found, gains = list[Front](), 0

    def branch(start: int, stop: int) -> Indices:
        nonlocal gains
        low, high = int(codes[start]), int(codes[stop - 1])
        if bits := (low ^ high).bit_length():
            middle = int(codes.searchsorted(high >> bits - 1 << bits - 1))
            handed = [branch(start, middle), branch(middle, stop)]
            held = np.union1d(*handed)
        else:
            handed, held = [], np.unique(keys[matrix.indices[matrix.indptr[start] : matrix.indptr[stop]]])
        pivots = int(held.searchsorted((bits + 1) * width))
        gains += pivots * len(held)
        if gains > MAX_GAINS or len(held) > MAX_FRONT:
            raise Unsuited("its variables are too densely coupled, or too many")
        found.append(Front(start, stop, held % width, pivots, tuple(held.searchsorted(own) for own in handed)))
        return held[pivots:]

    branch(0, height)
    return found
