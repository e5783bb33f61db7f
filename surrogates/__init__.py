"""Step 1 of metamodeling: a module for each way to turn an input model into a network."""

from surrogates.networkx_graph import EvidenceWarning, evidence_from, from_networkx
from surrogates.pgmpy_network import from_pgmpy

__all__ = ["EvidenceWarning", "evidence_from", "from_networkx", "from_pgmpy"]
