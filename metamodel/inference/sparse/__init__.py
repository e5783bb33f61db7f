"""The exact engine's route for wide, sparsely coupled graphs. docs/inference.md describes the method."""

from metamodel.inference.sparse.choice import solve_exactly
from metamodel.inference.sparse.solution import SparseSolution

__all__ = ["SparseSolution", "solve_exactly"]
