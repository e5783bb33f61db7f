"""What a posterior is compared with: each surrogate alone, with its own inputs or with those of the metamodel."""

from __future__ import annotations

import numpy as np

from metamodel.graph import Graph
from metamodel.graph.factor import REFERENCES
from metamodel.inference.exact import ExactSolution
from metamodel.inference.marginals import Marginals


def alone(graph: Graph) -> Marginals:
    """Each node in its surrogate alone. NaN for references, and for what depends on an input with no distribution."""
    separate = graph.alone()
    marginals = ExactSolution(separate, proper=False).marginals
    for name in separate.downstream(separate.flat()):
        marginals.means[:, graph[name].nodes] = marginals.sds[:, graph[name].nodes] = np.nan
    return marginals


def under_same_inputs(graph: Graph) -> Marginals:
    """Each node in its surrogate alone, when the inputs have their joint posterior. NaN for references."""
    doubled, copies = graph.with_shadows()
    nodes = np.arange(graph.size)
    for name, copy in copies.items():
        nodes[graph[name].nodes] = doubled.nodes(copy)
    marginals = ExactSolution(doubled, proper=False).marginals[nodes]
    for series in graph.series.values():
        if series.model == REFERENCES:
            marginals.means[:, series.nodes] = marginals.sds[:, series.nodes] = np.nan
    return marginals
