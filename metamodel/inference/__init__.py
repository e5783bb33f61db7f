"""Engines, and the posterior that each of them gives."""

from metamodel.inference.joint import Joint
from metamodel.inference.marginals import Marginals
from metamodel.inference.posterior import DiagnosticWarning, Posterior, infer

__all__ = ["DiagnosticWarning", "Joint", "Marginals", "Posterior", "infer"]
