"""The acyclic graph with a node for each variable in each slice, and for each observed value."""

from collections import Counter
from typing import Any

import networkx as nx
from scipy.sparse import coo_array

from metamodel.errors import InputError
from metamodel.exchange.attributes import describe, leaves, observed, times
from metamodel.graph import Graph
from metamodel.inference.exact import System

MOST_NODES = 1_000_000
"""networkx needs about a kilobyte for each."""


def unrolled_graph(graph: Graph) -> nx.DiGraph:
    """Each node is its ``intercept``, plus its parents times their edges' ``weight``, plus normal noise of ``sd``."""
    for name, switch in graph.switches.items():
        if len(switch.probabilities) > 1:
            raise InputError(
                f"the switch {name} is not fixed, so the graph has no one set of numbers. "
                f"Export one state at a time, as in metamodel.given({{{name!r}: {next(iter(switch.states))!r}}})."
            )
    if graph.size > MOST_NODES:
        raise InputError(f"unrolled, the graph has {graph.size:,} nodes, above {MOST_NODES:,}. Shorten the clock.")
    rows = System.of(graph).rows  # which refuses a cycle
    formulas = rows.formulas(graph.factors, next(graph.scenarios()).constants)
    numbers = rows.with_data(graph.factors, formulas)

    observations = leaves(graph)
    nodes: dict[int, tuple[tuple[str, float | None], dict[str, Any]]] = {}
    origins: dict[int, dict[str, str]] = {}
    for factor, band in zip(graph.factors, rows.bands, strict=True):
        name, shared = (factor.target, describe(graph[factor.target])) if factor.target else observations[factor]
        origin = {"origin": factor.origin.kind, "label": factor.origin.label}
        seen: Counter[float | None] = Counter()
        for row, (time, value) in enumerate(zip(times(factor), observed(factor), strict=True), band.rows.start):
            own = {"intercept": float(numbers.offsets[row]), "sd": float(numbers.sds[row])}
            if factor.target is None:
                own |= {"intercept": float(formulas.offsets[row]), "observed": value}
            seen[time] += 1
            nodes[row] = (name if seen[time] == 1 else f"{name}#{seen[time]}", time), shared | own
            origins[row] = origin

    # Interpolation can read one node twice, or with no weight.
    weights = coo_array((numbers.coefficients, (rows.entry_row, rows.entry_node)), shape=(rows.count, rows.count))
    weights.sum_duplicates()
    weights.eliminate_zeros()
    result = nx.DiGraph()
    result.add_nodes_from(nodes[row] for row in range(rows.count))
    result.add_edges_from(
        (nodes[parent][0], nodes[row][0], origins[row] | {"weight": weight})
        for row, parent, weight in zip(weights.row.tolist(), weights.col.tolist(), weights.data.tolist(), strict=True)
    )
    return result
