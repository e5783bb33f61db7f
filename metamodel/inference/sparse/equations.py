"""A linear graph as a sparse problem of least squares, in the values that have noise of their own."""

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array

from metamodel.graph import Graph
from metamodel.graph.graph import Scenario
from metamodel.inference.exact.system import ordered
from metamodel.inference.marginals import Floats
from metamodel.inference.rows import Rows
from metamodel.inference.sparse.dissection import Unsuited, fronts, leaves

LONGEST_CHAIN, MOST_FILL = 32, 8
"""Of the values with an sd of 0: how many may follow from each other, and by what factor they may add entries."""


class Equations:
    """The nodes are ``basis @ unknowns`` plus constants. A node with an sd of 0 is no unknown, but a formula of some.

    The `matrix` has the graph's rows in the `order` of the `fronts`. That of such a node holds its formula, and has no
    weight, so that some front has all that its sd needs.
    """

    def __init__(self, graph: Graph, scenario: Scenario) -> None:
        self.graph, self.rows = graph, (rows := Rows(graph))
        ordered(graph, rows)  # which refuses a cycle
        coefficients, self.offsets, self.sds = rows.numbers(graph.factors, scenario.constants)
        if not self.sds[rows.nodes :].all():
            raise Unsuited("some evidence or agreement has an sd of 0")
        self.fixed = self.sds[: rows.nodes] == 0
        self.unknowns = np.flatnonzero(~self.fixed)
        if not len(self.unknowns):
            raise Unsuited("every sd is 0")
        parents = csr_array((coefficients, (rows.entry_row, rows.entry_node)), shape=(rows.count, rows.nodes))
        self._noise = eye_array(rows.count, rows.nodes, format="csr") - parents
        self._following = _following(diags_array(self.fixed.astype(float)) @ parents[: rows.nodes], rows)
        self.basis = self._following[:, self.unknowns]
        self.sizes = abs(self._noise) @ abs(self.basis)
        """The size of the terms that each entry was summed from."""
        formulas = diags_array(self.fixed.astype(float), shape=(rows.count, rows.nodes))
        codes = leaves(graph, rows)
        self.order = np.argsort(codes, kind="stable")
        own = diags_array((self.sds > 0).astype(float)) @ self._noise + formulas
        self.matrix = (own @ self.basis).tocsr()[self.order]
        self.fronts = fronts(self.matrix, codes[self.order])

    def constants(self, offsets: Floats) -> Floats:
        """The nodes when every unknown is 0."""
        return np.asarray(self._following @ np.where(self.fixed, offsets[: self.rows.nodes], 0.0))

    def misses(self, offsets: Floats, nodes: Floats) -> Floats:
        """By how much each row's offset exceeds what these values of the nodes ask for, in the `order`."""
        return np.asarray(offsets - self._noise @ nodes)[self.order]


def _following(parents: csr_array, rows: Rows) -> csr_array:
    """How each node moves with each other one, through these parents. The series ends, as there is no cycle."""
    total = step = eye_array(rows.nodes, format="csr")
    for _ in range(LONGEST_CHAIN):
        step = parents @ step
        if not step.nnz:
            return total.tocsr()
        total = total + step
        if total.nnz > MOST_FILL * (rows.nodes + rows.entries):
            break
    raise Unsuited("variables with an sd of 0 follow their own past")
