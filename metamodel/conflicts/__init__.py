"""Conflicts between models, couplers and data. docs/conflicts.md describes the tests."""

from metamodel.conflicts.table import conflict_table
from metamodel.conflicts.verdicts import linear_graph

__all__ = ["conflict_table", "linear_graph"]
