"""Multifrontal QR of the weighted rows, with dense fronts in LAPACK.

The triangle `R` is a root of the posterior precision, which is never formed. Each front keeps its *gain*: how its
pivots follow from standard normals of their own, and from the columns that it hands up.
"""

import math
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from metamodel.inference.marginals import Floats
from metamodel.inference.sparse.dissection import Front, Indices, Unsuited
from metamodel.inference.sparse.equations import Equations
from metamodel.progress import progress

ROUNDING = 10 * float(np.finfo(float).eps)
"""The error of an sd, as a share of it, for each unit of strain."""
REFINEMENTS, SETTLED = 5, 1e-9


class Factorisation:
    """The equations with given sds. An infinite one is a flat prior, or removes an observation."""

    def __init__(self, equations: Equations, sds: Floats) -> None:
        self.equations, self.fronts = equations, equations.fronts
        weights = 1 / np.where(sds > 0, sds, np.inf)
        self._norms = np.sqrt(equations.sizes.power(2).T @ weights**2)
        self._weights = weights[equations.order]
        self._place = np.empty(len(equations.unknowns), np.intp)
        self._gains: list[Floats] = []
        pivots, handed = np.ones(len(equations.unknowns)), list[Floats]()
        for front in progress(self.fronts, "Factorising"):
            count, width = front.pivots, len(front.columns)
            if front.children:
                root = _merged(handed.pop(), handed.pop(), front.children[::-1], width)
            else:
                root = _triangle(self._leaf(front) * self._weights[front.start : front.stop, None])
            diagonal = root.diagonal()[:count]
            if len(diagonal) < count or not diagonal.all():
                node = equations.unknowns[front.columns[np.append(diagonal, 0).astype(bool).argmin()]]
                raise Unsuited(f"nothing determines {equations.graph.describe(int(node))}")
            pivots[front.columns[:count]] = diagonal
            gain = -root[:count]
            gain[:, :count] = np.eye(count)
            self._gains.append(lapack.dtrtrs(root[:count, :count], gain)[0] if count else gain)
            handed.append(root[count:, count:])
        used = weights[weights > 0]
        self._log_normaliser = float(np.log(used).sum() - np.log(abs(pivots)).sum())
        self._log_normaliser -= (len(used) - len(pivots)) * math.log(2 * math.pi) / 2

    def _leaf(self, front: Front) -> Floats:
        """Its rows, in its columns."""
        matrix, dense = self.equations.matrix, np.zeros((front.stop - front.start, len(front.columns)))
        first = matrix.indptr[front.start : front.stop + 1]
        self._place[front.columns] = np.arange(len(front.columns))
        entries, rows = slice(first[0], first[-1]), np.arange(len(dense)).repeat(first[1:] - first[:-1])
        dense[rows, self._place[matrix.indices[entries]]] = matrix.data[entries]
        return dense

    def spread(self, normals: Floats) -> Floats:
        """Solve with `R`, in place. Standard normals become draws of the unknowns about their mean."""
        for front, gain in zip(reversed(self.fronts), reversed(self._gains), strict=True):
            normals[front.columns[: front.pivots]] = gain @ normals[front.columns]
        return normals

    def _gather(self, values: Floats) -> Floats:
        """Solve with the transpose of `R`, in place."""
        for front, gain in zip(self.fronts, self._gains, strict=True):
            pivots = front.columns[: front.pivots]
            shares, values[pivots] = values[pivots] @ gain, 0.0
            values[front.columns] += shares
        return values

    def solve(self, offsets: Floats) -> tuple[Floats, float, float]:
        """The nodes' means, the most by which they may be off in sds, and the log density of all the observations.

        Each step solves for what the last one left in the residuals, so its length measures that one's error.
        """
        equations, error = self.equations, math.inf
        mean = equations.constants(offsets)
        for _ in range(REFINEMENTS):
            residuals = self._weights * equations.misses(offsets, mean)
            step = self._gather(equations.matrix.T @ (self._weights * residuals))
            before, error = error, float(np.linalg.norm(step))
            if not SETTLED < error < before / 2:
                break
            mean = mean + equations.basis @ self.spread(step)
        return mean, error, self._log_normaliser - float(residuals @ residuals) / 2

    @cached_property
    def sd(self) -> Floats:
        """Of each node. A root of each front's covariance passes down the tree, so no variance is subtracted."""
        equations, given = self.equations, [np.zeros((0, 0))]
        unknowns, formulas = np.empty(len(equations.unknowns)), np.zeros(equations.rows.count)
        is_formula = (equations.sds == 0)[equations.order]
        for index in progress(range(len(self.fronts) - 1, -1, -1), "Finding the sds"):
            front, gain, above = self.fronts[index], self._gains[index], given.pop()
            count = front.pivots
            root = np.zeros((len(front.columns),) * 2)
            root[:count, :count], root[count:, count:] = gain[:, :count], above
            root[:count, count:] = gain[:, count:] @ above
            unknowns[front.columns[:count]] = _lengths(root[:count])
            given += [_marginal(root, places) for places in front.children]
            if not front.children and (own := is_formula[front.start : front.stop]).any():
                formulas[equations.order[front.start : front.stop][own]] = _lengths(self._leaf(front)[own] @ root)
        formulas[equations.unknowns] = unknowns
        return formulas[: equations.rows.nodes]

    def rounding(self, sd: Floats) -> float:
        """The relative error to expect in the sds and the pivots, given each node's sd, or a rough value of it.

        Reflections disturb each column in proportion to its length, and that counts in proportion to its sd.
        """
        unknowns = sd[self.equations.unknowns]
        terms = abs(self.equations.basis) @ unknowns
        return ROUNDING * float(np.max([(self._norms * unknowns).max(), (terms / np.where(sd > 0, sd, np.inf)).max()]))

    def root(self, nodes: Indices) -> Floats:
        """A lower triangular root of their covariance. Only the fronts between them and the top take part."""
        wanted = self.equations.basis[nodes].T.tocsr()
        asked = np.diff(wanted.indptr) > 0
        handed: list[tuple[Indices, Floats, Floats] | None] = []
        for front, gain in zip(self.fronts, self._gains, strict=True):
            pivots = front.columns[: front.pivots]
            below = [(places, *own) for places in front.children[::-1] if (own := handed.pop())]
            if not (below or asked[pivots].any()):
                handed.append(None)
                continue
            entries = wanted[pivots].tocoo()
            active = np.unique(np.concatenate([entries.col, *(own[1] for own in below)]))
            values = np.zeros((len(front.columns), len(active)))
            values[entries.row, active.searchsorted(entries.col)] = entries.data
            for places, theirs, rest, _ in below:
                values[np.ix_(places, active.searchsorted(theirs))] += rest
            shares = gain.T @ values[: front.pivots]
            blocks = [shares[: front.pivots], *(own[3] for own in below)]
            columns = (np.arange(len(active)), *(active.searchsorted(own[1]) for own in below))
            triangle = _triangle(_stacked(blocks, columns, len(active)))
            handed.append((active, values[front.pivots :] + shares[front.pivots :], triangle))
        root = np.zeros((len(nodes), len(nodes)))
        if top := handed.pop():
            root[top[0], : len(top[2])] = top[2].T
        return root


def _stacked(blocks: list[Floats], columns: tuple[Indices, ...], width: int) -> Floats:
    """The blocks one below another, each in its own columns."""
    matrix, row = np.zeros((sum(map(len, blocks)), width), order="F"), 0
    for block, places in zip(blocks, columns, strict=True):
        matrix[row : row + len(block), places] = block
        row += len(block)
    return matrix


def _merged(one: Floats, other: Floats, columns: tuple[Indices, ...], width: int) -> Floats:
    """The triangle of two triangles. Only the rows that start in the same column need to be turned into each other."""
    triangle, spread = np.zeros((width, width), order="F"), np.zeros((len(other), width))
    starts, taken = columns[1][: len(other)], np.zeros(width, bool)
    triangle[np.ix_(columns[0][: len(one)], columns[0])], taken[columns[0][: len(one)]] = one, True
    spread[:, columns[1]], clash = other, taken[starts]
    triangle[starts[~clash]] = spread[~clash]
    return _updated(triangle, spread[clash])


def _marginal(root: Floats, places: Indices) -> Floats:
    """From an upper triangular root of a covariance, that of some of its values."""
    rows, others = root[places[::-1]], np.ones(len(root), bool)
    others[places] = False
    return _updated(rows[:, places[::-1]].T, rows[:, others].T).T[::-1, ::-1]


def _updated(triangle: Floats, rows: Floats) -> Floats:
    """The `R` of a triangle with further rows below it. Both may be overwritten."""
    if not rows.size:
        return triangle
    block = _block(len(triangle))
    return np.asarray(lapack.dtpqrt(0, block, triangle, rows, overwrite_a=True, overwrite_b=True)[0])


def _block(size: int) -> int:
    """How many reflections LAPACK applies at once."""
    return min(size, 8 if size < 200 else 32)


def _triangle(matrix: Floats) -> Floats:
    """The `R` of a QR decomposition, which overwrites the matrix."""
    if not (size := min(matrix.shape)):
        return matrix[:0]
    return np.asarray(np.triu(lapack.dgeqrt(_block(size), matrix, overwrite_a=True)[0][:size]))


def _lengths(rows: Floats) -> Floats:
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", rows, rows)))
