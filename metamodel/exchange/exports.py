"""The exports. Each observation becomes a leaf node whose attribute ``observed`` holds its value."""

from collections.abc import Hashable
from importlib.util import find_spec
from typing import Any

import networkx as nx
import numpy as np

from metamodel.errors import InputError, how_to_install
from metamodel.exchange.rolled import rolled_graph
from metamodel.exchange.unrolled import unrolled_graph
from metamodel.graph import Metamodel


def to_networkx(metamodel: Metamodel, *, unrolled: bool = False) -> nx.DiGraph:
    """The graph of the variables or, `unrolled`, the acyclic graph of each ``(variable, time)``.

    It is the metamodel's posterior only once it is conditioned on the nodes that are ``observed``.
    """
    graph = unrolled_graph(metamodel.fitted_graph()) if unrolled else rolled_graph(metamodel.graph)
    graph.name = metamodel.name
    return graph


def to_pgmpy(metamodel: Metamodel) -> Any:
    """The unrolled graph as a `LinearGaussianBayesianNetwork`, with nodes named as in ``body.G@30``.

    pgmpy's networks hold no evidence. The values to condition on are in ``network.graph["observed"]``, by node.
    """
    if flat := metamodel.graph.flat():
        raise InputError(
            f"{flat[0]} has no prior, and pgmpy needs one for every variable. "
            "Give it a mean and a wide sd, or drive or set it."
        )
    graph = unrolled_graph(metamodel.fitted_graph())
    names = {node: node_name(node) for node in graph}
    if len(set(names.values())) < len(names):
        clash = next(variable for variable, time in graph if time is None and "@" in variable)
        raise InputError(f"in pgmpy, @ joins a variable and a time, so {clash} would be ambiguous. Rename it.")

    from pgmpy.factors.continuous import LinearGaussianCPD
    from pgmpy.models import LinearGaussianBayesianNetwork

    network = LinearGaussianBayesianNetwork()
    network.add_nodes_from(
        (names[node], {key: value for key, value in attributes.items() if key not in ("intercept", "sd")})
        for node, attributes in graph.nodes.items()
    )
    network.add_edges_from((names[parent], names[child]) for parent, child in graph.edges)
    for node, attributes in graph.nodes.items():
        parents = graph.pred[node]
        beta = [attributes["intercept"], *(edge["weight"] for edge in parents.values())]
        cpd = LinearGaussianCPD(names[node], beta, std=attributes["sd"], evidence=[names[one] for one in parents])
        network.cpds.append(cpd)  # add_cpds searches all the earlier ones for each, which takes minutes on a long clock
    network.graph["observed"] = nx.get_node_attributes(network, "observed")
    return network


def to_pymc(metamodel: Metamodel, *, centred: bool | None = None) -> Any:
    """The metamodel as a `pymc.Model` with the same posterior, in which each variable keeps its name.

    The sampler draws a noisy variable itself if it is `centred`, and otherwise its noise. By default that is so only
    where the noise is very tight, or depends on a switch.
    """
    if not find_spec("pymc"):
        raise InputError(f"PyMC is not installed. {how_to_install('pymc')}")
    from metamodel.exchange.pymc_export import pymc_model
    from metamodel.inference.widths import normalised

    return pymc_model(normalised(metamodel.fitted_graph())[0], centred)


def node_name(node: Hashable) -> str:
    """A node as text: ``("body.G", 30.0)`` is ``body.G@30``, and ``("body.k", None)`` is ``body.k``."""
    match node:
        case (variable, None):
            return str(variable)
        case (variable, time):
            return f"{variable}@{np.format_float_positional(time, trim='-') if isinstance(time, float) else time}"
    return str(node)
