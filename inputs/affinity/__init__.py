"""Predicted binding affinities: from a structure with PRODIGY, from an AlphaFold 3 result, or from a table."""

from inputs.affinity.model import Affinity, read_affinities
from inputs.affinity.sequences import write_alphafold_job

__all__ = ["Affinity", "read_affinities", "write_alphafold_job"]
