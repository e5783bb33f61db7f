"""A network from one of pgmpy's linear-Gaussian Bayesian networks."""

from typing import Any

import networkx as nx
import numpy as np

from metamodel.errors import InputError, at
from metamodel.networks import Network
from surrogates.networkx_graph import from_networkx


def from_pgmpy(network: Any, name: str, *, warn: bool = True) -> Network:
    """A static network with the distribution of a `LinearGaussianBayesianNetwork`.

    Attributes of its nodes, such as ``role`` and ``unit``, and `warn` mean what they do in `from_networkx`.
    """
    from pgmpy.models import LinearGaussianBayesianNetwork

    with at(name):
        if not isinstance(network, LinearGaussianBayesianNetwork):
            raise InputError(
                f"a {type(network).__name__} cannot be converted, since a network's variables are normal. "
                "Give a LinearGaussianBayesianNetwork, or write a Network, with a Switch for what is discrete."
            )
        graph = nx.DiGraph()
        graph.add_nodes_from(network.nodes.items())
        cpds = {cpd.variable: cpd for cpd in network.get_cpds()}
        for node in network:
            if node not in cpds:
                raise InputError(f"the node {node} has no CPD. Call fit or add_cpds first.")
            cpd, parents = cpds[node], list(network.pred[node])
            intercept, *weights = np.ravel(cpd.beta).astype(float).tolist() or [0.0]
            if set(cpd.evidence) != set(parents) or not len(weights) == len(cpd.evidence) == len(parents):
                raise InputError(
                    f"the CPD of {node} does not match its parents, {parents}. "
                    "List them as its evidence, and give beta an intercept and then a weight for each."
                )
            graph.add_node(node, intercept=intercept, sd=float(cpd.std))
            graph.add_weighted_edges_from((parent, node, w) for parent, w in zip(cpd.evidence, weights, strict=True))
    return from_networkx(graph, name, warn=warn)
