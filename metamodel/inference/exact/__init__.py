"""The exact engine, for linear-Gaussian graphs with switches. docs/inference.md describes the method."""

from metamodel.inference.exact.solution import ExactSolution
from metamodel.inference.exact.system import Factorisation, System

__all__ = ["ExactSolution", "Factorisation", "System"]
