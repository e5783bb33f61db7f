"""Step 1 of metamodeling: a module for each way to turn an input model into a network."""

from metamodel.conversion.surrogate import ExtrapolationWarning, Surrogate
from surrogates.conversion import convert
from surrogates.networkx_graph import EvidenceWarning, evidence_from, from_networkx
from surrogates.pgmpy_network import from_pgmpy

__all__ = [
    "EvidenceWarning",
    "ExtrapolationWarning",
    "Surrogate",
    "convert",
    "evidence_from",
    "from_networkx",
    "from_pgmpy",
]
