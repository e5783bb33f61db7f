"""A metamodel as a networkx graph or a pgmpy network. docs/exchange.md lists the attributes."""

from metamodel.exchange.exports import node_name, to_networkx, to_pgmpy

__all__ = ["node_name", "to_networkx", "to_pgmpy"]
