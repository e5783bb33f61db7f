"""The graph with one node for each variable, whatever the number of slices."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import networkx as nx
import numpy as np

from metamodel.exchange.attributes import describe, leaves, observed, times, unusual
from metamodel.formulas import Formula, Name, NonlinearError, Number, evaluate, linear_form, names, substitute
from metamodel.graph import Factor, Graph
from metamodel.inference.nonlinear.sources import computed_terms


class _Terms(NamedTuple):
    """One factor. What is no single number, because it depends on time or on an inferred switch, is text."""

    node: dict[str, float | str]
    coefficients: dict[str, dict[int, float | str | None]]
    """By parent and lag. Where a parent acts nonlinearly it is `None`, and the node's own formulas name that parent."""


def rolled_graph(graph: Graph) -> nx.DiGraph:
    """Nodes have an ``intercept`` and an ``sd``, and edges ``coefficients`` by lag. ``first`` holds earlier ones."""
    result = nx.DiGraph()
    if graph.clock:
        result.graph["clock"] = graph.clock.model_dump()
    constants = dict(graph.constants)
    for name, switch in graph.switches.items():
        model = name.partition(".")[0]
        states = {
            state: {f"{model}.{key}": own.get(key, constants.get(f"{model}.{key}")) for key in switch.constants}
            for state, own in switch.states.items()
        }
        likeliest, *others = switch.probabilities
        for key, value in states[likeliest].items():
            if others or value is None:
                constants.pop(key, None)
            else:
                constants[key] = value
        if others:
            result.graph.setdefault("switches", {})[name] = switch.model_dump() | {"states": states}

    conditionals: dict[str, list[Factor]] = {name: [] for name in graph.series}
    for factor in graph.factors:
        if factor.target:
            conditionals[factor.target].append(factor)
    result.add_nodes_from((name, describe(series)) for name, series in graph.series.items())
    for name, factors in conditionals.items():
        _add(result, name, factors, graph, constants)
        if any(factor.values is not None for factor in factors):
            result.nodes[name]["values"] = [value for factor in factors for value in observed(factor)]
    for factor, (name, attributes) in leaves(graph).items():
        result.add_node(name, **attributes, observed=observed(factor), times=times(factor))
        _add(result, name, [factor], graph, constants)
    return result


def _add(result: nx.DiGraph, name: str, factors: Sequence[Factor], graph: Graph, constants: dict[str, float]) -> None:
    *first, later = phases = [_terms(factor, graph, constants) for factor in factors]
    node, clock, origin = result.nodes[name], factors[0].clock, factors[0].origin
    node.update(later.node, static=clock is None)
    node.update(unusual(factors[0]))
    if first:
        node["first"] = [phase.node for phase in first]
    if clock and clock != graph.clock:
        node["clock"] = clock.model_dump()
    if any(factor.sds is not None for factor in factors):
        columns = [np.full(len(f.positions), np.nan) if f.sds is None else f.sds for f in factors]
        node["sds"] = np.concatenate(columns).tolist()
    for parent in dict.fromkeys(parent for phase in phases for parent in phase.coefficients):
        *early, coefficients = by_phase = [phase.coefficients.get(parent, {}) for phase in phases]
        lags = tuple(sorted({lag for phase in by_phase for lag in phase}))
        edge = {"lags": lags, "coefficients": coefficients, "origin": origin.kind, "label": origin.label}
        result.add_edge(parent, name, **edge | ({"first": early} if first else {}))


def _terms(factor: Factor, graph: Graph, constants: dict[str, float]) -> _Terms:
    def value(formula: Formula) -> float | str:
        known = substitute(formula, lambda name: Number(constants[name.name]) if name.name in constants else name)
        with np.errstate(all="ignore"):
            return str(known) if names(known) or any(computed_terms(known)) else float(evaluate(known, {}))

    form: dict[Name | None, Formula]
    try:
        form = linear_form(factor.mean, graph.series)
    except NonlinearError:
        form = {None: factor.mean}
    coefficients: dict[str, dict[int, Any]] = {}
    for read in factor.reads:
        if read.name in graph.series:
            coefficients.setdefault(read.name, {})[read.lag] = value(form[read]) if read in form else None
    return _Terms({"intercept": value(form.get(None, Number(0.0))), "sd": value(factor.sd)}, coefficients)
