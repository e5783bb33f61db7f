"""Metamodels, and the factor graph that they compile to."""

from metamodel.graph.coupler import Coupler
from metamodel.graph.evidence import Evidence
from metamodel.graph.factor import Factor, Origin, Series
from metamodel.graph.graph import Graph
from metamodel.graph.metamodel import Metamodel
from metamodel.graph.readings import Readings
from metamodel.graph.scope import Scope

__all__ = ["Coupler", "Evidence", "Factor", "Graph", "Metamodel", "Origin", "Readings", "Scope", "Series"]
