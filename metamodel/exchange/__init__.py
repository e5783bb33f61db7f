"""A metamodel as a networkx graph, a pgmpy network or a PyMC model. docs/exchange.md lists the attributes."""

from metamodel.exchange.exports import node_name, to_networkx, to_pgmpy, to_pymc

__all__ = ["node_name", "to_networkx", "to_pgmpy", "to_pymc"]
