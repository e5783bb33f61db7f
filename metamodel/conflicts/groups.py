"""The groups of factors that are tested, each against the rest of the graph."""

from dataclasses import dataclass
from typing import Literal

from metamodel.graph import Factor, Graph, Origin
from metamodel.graph.factor import FLAT


@dataclass(frozen=True)
class Group:
    """A coupler, a data set, a parameter's prior, the prior of an observed input, or a driver against ``own``."""

    kind: Literal["coupler", "evidence", "parameter", "input", "driver"]
    origin: Origin
    factors: tuple[Factor, ...]


def groups(graph: Graph) -> list[Group]:
    """Everything in the graph that could be in conflict with the rest."""
    by_origin: dict[Origin, list[Factor]] = {}
    for factor in (*graph.factors, *graph.checks):
        by_origin.setdefault(factor.origin, []).append(factor)
    observed = [graph.behind(origin.variables[0]) for origin in by_origin if origin.kind == "evidence"]
    found = []
    for origin, factors in by_origin.items():
        name = origin.variables[0]
        role = graph[name].variable.role
        if factors[0].check:
            found.append(Group("driver", origin, tuple(factors)))
        elif origin.kind == "coupler" or origin.kind == "evidence":
            found.append(Group(origin.kind, origin, tuple(factors)))
        elif not factors[0].target:  # what a calibrated model's own data said
            found.append(Group("evidence", origin, tuple(factors)))
        elif role == "parameter":
            found.append(Group("parameter", origin, tuple(graph.prior(name))))
        elif role == "input" and [name] in observed and factors[0].sd != FLAT:
            found.append(Group("input", origin, tuple(factors)))
    return found
