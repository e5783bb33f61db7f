"""A network from a networkx graph, with the attributes that `to_networkx` writes and docs/exchange.md lists."""

import math
import warnings
from collections.abc import Hashable, Mapping
from numbers import Integral
from typing import Any

import networkx as nx
import numpy as np

from metamodel.data import Dataset
from metamodel.errors import InputError, at
from metamodel.exchange import node_name
from metamodel.exchange.attributes import DESCRIPTIVE
from metamodel.formulas import Call, Formula, Name, Number, formula, substitute
from metamodel.graph import Evidence
from metamodel.networks import Network, Override, Variable


class EvidenceWarning(UserWarning):
    """A graph has observed values, which a network cannot hold."""


def from_networkx(graph: nx.DiGraph, name: str, *, warn: bool = True) -> Network:
    """Each node is its ``intercept``, plus each parent times its edge's ``weight``, plus normal noise of its ``sd``.

    An edge with a ``lag`` reads an earlier slice. A network holds no data, so if nodes are ``observed`` this warns that
    `evidence_from` is needed too.

    >>> graph = nx.DiGraph([("x", "y", {"weight": 0.5})])
    >>> graph.add_nodes_from([("x", {"intercept": 1, "sd": 4}), ("y", {"sd": 3})])
    >>> from_networkx(graph, "pair").variables["y"].mean
    Formula('0.5*x')
    """
    if not isinstance(graph, nx.DiGraph):
        raise InputError(f"expected a networkx DiGraph or MultiDiGraph, but got a {type(graph).__name__}.", (name,))
    with at(name):
        network = _Reader(graph, name).network()
    if warn and (count := sum("observed" in node for node in graph.nodes.values())):
        warnings.warn(
            f"{name}: {count} nodes have observed values (evidence or agreements), which a network cannot hold. "
            f"Give the metamodel evidence=evidence_from(graph, {name!r}), and pass warn=False here.",
            EvidenceWarning,
            stacklevel=2,
        )
    return network


def evidence_from(graph: nx.DiGraph, name: str) -> list[Evidence]:
    """The ``observed`` values of a networkx graph or pgmpy network, as evidence on the network that it converts to."""
    found = []
    for node, attributes in graph.nodes.items():
        if "observed" not in attributes:
            continue
        variable, values = f"{name}.{_local(node, name)}", attributes["observed"]
        with at(name, "nodes", node_name(node)):
            if not _has_series(attributes):
                found.append(Evidence(variable, value=values, sd=0))
                continue
            times, sds = None if attributes.get("static") else attributes.get("times"), attributes.get("sds")
            times, sds = (None if column is None else np.array(column, dtype=float) for column in (times, sds))
            sd = substitute(
                formula(attributes.get("sd", 0)), lambda symbol: Name(f"{name}.{_local(symbol.name, name)}")
            )
            found.append(Evidence(variable, values=Dataset(np.array(values, dtype=float), times=times, sd=sds), sd=sd))
    return found


def _local(node: Hashable, network: str) -> str:
    """A node's name within the network. There a dot is not allowed, since it would start a model's name."""
    return node_name(node).removeprefix(f"{network}.").replace(".", "_")


def _has_series(attributes: Mapping[str, Any]) -> bool:
    """Whether a node has a list of observed values. Each has noise of its own, which is left to the evidence."""
    return np.ndim(attributes.get("observed", 0)) > 0


class _Reader:
    def __init__(self, graph: nx.DiGraph, name: str) -> None:
        self.graph, self.name = graph, name
        self.names = {node: _local(node, name) for node in graph}
        self.terms: dict[Hashable, list[tuple[str, list[dict[int, Any]]]]] = {node: [] for node in graph}
        """Each node's parents, with their coefficients by lag in any first slices and then in the rest."""
        for parent, child, edge in graph.edges(data=True):
            with at("edges", f"{node_name(parent)} -> {node_name(child)}"):
                self.terms[child].append((self.names[parent], _coefficients(edge)))
        self.lags = {
            node: max((lag for _, phases in terms for lag in phases[-1]), default=0)
            for node, terms in self.terms.items()
        }
        self.dynamic = bool(graph.graph.get("clock")) or any(self.lags.values())

    def network(self) -> Network:
        variables: dict[str, Variable] = {}
        for node, name in self.names.items():
            with at("nodes", node_name(node)):
                if name in variables:
                    raise InputError(f"another node is also called {name} in the network. Rename one of them.")
                variables[name] = self._variable(node)
        if not variables:
            raise InputError("the graph has no nodes. Add at least one.")
        switches = {}
        for name, switch in self.graph.graph.get("switches", {}).items():
            states = {
                state: {_local(key, self.name): value for key, value in values.items()}
                for state, values in switch["states"].items()
            }
            switches[_local(name, self.name)] = switch | {"states": states}
        return Network(self.name, time=self.graph.graph.get("clock"), switches=switches, variables=variables)

    def _variable(self, node: Hashable) -> Variable:
        attributes = dict(self.graph.nodes[node])
        if unusual := [key for key in ("prior", "noise", "power") if key in attributes]:
            raise InputError(
                f"this node has a {unusual[0]!r}, and only normal nodes are imported. Use a metamodel file."
            )
        if "clock" in attributes:
            raise InputError("this node has a clock of its own, and a network has only one. Use the unrolled graph.")
        if _has_series(attributes):
            attributes |= {"sd": 0, "sds": None}
        fields = {key: attributes[key] for key in (*DESCRIPTIVE, "molar_mass") if key in attributes}
        fields["static"] = attributes.get("static", not self.dynamic)
        if "sd" not in attributes:
            raise InputError("'sd' is missing. Give the sd of the noise (not its variance), or 0 if there is none.")
        if attributes["sd"] == math.inf and not self.terms[node]:
            return Variable(**fields | {"role": "input"})
        first = attributes.get("first", [])
        first = [first] if isinstance(first, Mapping) else first
        if not isinstance(first, list | tuple) or not all(isinstance(early, Mapping) for early in first):
            raise InputError(f"expected a mapping with an intercept and an sd, but got {first!r:.60}.", ("first",))
        if len(first) < self.lags[node]:
            raise InputError(
                f"an edge has a lag of {self.lags[node]}, which reaches before the first slice. "
                "Give the node a 'first' that lists an intercept and an sd for that many slices."
            )
        phases = [self._normal(node, attributes | early, index) for index, early in enumerate(first)]
        phases.append(self._normal(node, attributes, None))
        if "values" in attributes:
            phases = _with_values(phases, attributes["values"], attributes.get("sds"))
        return Variable(mean=phases[-1].mean, sd=phases[-1].sd, first=phases[:-1], **fields)

    def _normal(self, node: Hashable, attributes: Mapping[str, Any], slice_: int | None) -> Override:
        """The conditional in one of the first slices, or in all the rest."""
        with at("intercept"):
            intercept = self._formula(attributes.get("intercept", 0))
        terms = [] if intercept == Number(0.0) else [intercept]
        for parent, phases in self.terms[node]:
            coefficients = phases[-1 if slice_ is None else min(slice_, len(phases) - 1)]
            for lag, coefficient in coefficients.items():
                if coefficient is not None and (slice_ is None or lag <= slice_):
                    weight, read = self._formula(coefficient), Name(parent, lag)
                    terms.append(read if weight == Number(1.0) else weight * read)
        with at("sd"):
            sd = self._formula(attributes["sd"])
        return Override(mean=Call("+", tuple(terms)) if len(terms) > 1 else terms[0] if terms else 0, sd=sd)

    def _formula(self, value: object) -> Formula:
        return substitute(formula(value), lambda symbol: Name(_local(symbol.name, self.name), symbol.lag))


def _coefficients(edge: Mapping[str, Any]) -> list[dict[int, Any]]:
    if "coefficients" not in edge and edge.get("weight") is None:
        raise InputError("'weight' is missing. Give the parent's coefficient in the mean of the child.")
    later = edge["coefficients"] if "coefficients" in edge else {edge.get("lag", 0): edge["weight"]}
    phases = [*edge.get("first", ()), later]
    for phase in phases:
        if not isinstance(phase, Mapping) or not all(isinstance(lag, Integral) and int(lag) >= 0 for lag in phase):
            raise InputError(f"expected weights by lag, but got {phase!r:.60}. A lag is a whole number, 0 or more.")
    return [{int(lag): value for lag, value in phase.items()} for phase in phases]


def _with_values(phases: list[Override], values: list[float], sds: list[float] | None) -> list[Override]:
    """A conditional for every slice, moved by the value that is set there."""
    result = []
    for index, value in enumerate(values):
        normal = phases[min(index, len(phases) - 1)]
        mean = value if normal.mean in (None, Number(0.0)) else formula(normal.mean) + value
        result.append(Override(mean=mean, sd=normal.sd if sds is None or math.isnan(sds[index]) else sds[index]))
    return result
