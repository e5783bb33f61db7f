"""SBML files as input models."""

from metamodel.sbml.model import Sbml, read_sbml
from metamodel.sbml.source import SbmlWarning

__all__ = ["Sbml", "SbmlWarning", "read_sbml"]
