"""What to measure next. docs/next-measurement.md describes the methods."""

from metamodel.design.candidates import Candidate
from metamodel.design.planning import measure_next
from metamodel.design.ranking import Ranking

__all__ = ["Candidate", "Ranking", "measure_next"]
