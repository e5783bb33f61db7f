"""Engines, and the posterior that each of them gives."""

from metamodel.diagnostics import DiagnosticWarning
from metamodel.inference.joint import Joint
from metamodel.inference.marginals import Marginals
from metamodel.inference.posterior import Posterior, infer

__all__ = ["DiagnosticWarning", "Joint", "Marginals", "Posterior", "infer"]
