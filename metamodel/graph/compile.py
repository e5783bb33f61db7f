"""From a metamodel's declarations to its factor graph."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from metamodel.errors import InputError, at
from metamodel.formulas import Number
from metamodel.graph.coupler import Coupler
from metamodel.graph.evidence import Evidence
from metamodel.graph.factor import FLAT, REFERENCES, Factor, Origin
from metamodel.graph.graph import Graph
from metamodel.graph.scope import Scope
from metamodel.networks import Clock, Network, Variable


def compile_graph(
    clock: Clock | None,
    networks: Mapping[str, Network],
    references: Mapping[str, Variable],
    couplers: Sequence[Coupler],
) -> Graph:
    """The graph without evidence."""
    stated, clock = clock, clock or next((network.time for network in networks.values() if network.time), None)
    scope = Scope(with_numbers(Graph(clock, {}, (), (), (), {}, {}), networks))
    for model, network in networks.items():
        # Another model's clock would repeat a static model, and its evidence, in every slice.
        own = network.time or stated or (clock if clock and network.needs_clock else None)
        for name, variable in network.variables.items():
            scope.declare(f"{model}.{name}", variable, own)
    for name, variable in references.items():
        scope.declare(f"{REFERENCES}.{name}", variable, clock)

    declared: list[Factor] = []
    for series in scope.graph.shown:
        if series.model == REFERENCES:
            origin = Origin("reference", series.name, (series.name,), ("references", series.local_name))
        else:
            place = ("models", series.model, "variables", series.local_name)
            origin = Origin("model", f"prior of {series.name}", (series.name,), place)
        with at(*origin.place):
            if series.model == REFERENCES:
                phases = scope.reference(series)
            else:
                qualify, variable = networks[series.model].qualify, series.variable
                phases = [(qualify(mean, variable), qualify(sd or FLAT, variable)) for _, mean, sd in variable.phases]
            scope.phases[series.name] = phases or [(Number(0.0), FLAT)]
            declared += scope.define(origin, series, scope.phases[series.name])

    coupled, drivers = _couple(scope, couplers)
    return replace(
        scope.graph,
        own=tuple(factor for factor in declared if factor.origin.kind == "model"),
        factors=(*(f for f in declared if f.target not in drivers), *(f for f in coupled if not f.check)),
        checks=tuple(factor for factor in coupled if factor.check),
    )


def _couple(scope: Scope, couplers: Sequence[Coupler]) -> tuple[list[Factor], dict[str, int]]:
    factors: list[Factor] = []
    drivers: dict[str, int] = {}
    for index, coupler in enumerate(couplers):
        with at("couplers", index):
            for factor in _distinct(list(coupler.factors(scope, ("couplers", index))), factors):
                if factor.target and drivers.setdefault(factor.target, index) != index:
                    raise InputError(
                        f"{factor.target} is already given its values by couplers.{drivers[factor.target]}. "
                        "Combine the two formulas in one drive, or make one of the couplers an agree."
                    )
                if factor.target and scope[factor.target].variable.calibrated:
                    raise InputError(
                        f"{factor.target} is calibrated, and replacing its distribution would discard its data. "
                        "Join it with an agree, or observe it."
                    )
                factors.append(factor)
    return factors, drivers


def with_numbers(graph: Graph, networks: Mapping[str, Network]) -> Graph:
    """The graph with the constants and switches that the networks have now."""
    return replace(
        graph,
        constants={
            f"{m}.{name}": value for m, network in networks.items() for name, value in network.constants.items()
        },
        switches={
            f"{m}.{name}": switch for m, network in networks.items() for name, switch in network.switches.items()
        },
    )


def with_evidence(graph: Graph, evidence: Iterable[Evidence], start: int = 0) -> Graph:
    """The graph with more evidence, whose first entry has the index `start` in the metamodel."""
    factors = list(graph.factors)
    for index, entry in enumerate(evidence, start):
        with at("evidence", index):
            factors += _distinct([entry.factor(Scope(graph), ("evidence", index))], factors)
    return replace(graph, factors=tuple(factors))


def _distinct(new: list[Factor], earlier: Sequence[Factor]) -> list[Factor]:
    """Reports tell sources apart by their labels, so one that repeats another also gives its place."""
    taken = {factor.origin.label for factor in earlier}
    return [
        replace(factor, origin=replace(origin, label=f"{origin.label} ({'.'.join(map(str, origin.place))})"))
        if (origin := factor.origin).label in taken
        else factor
        for factor in new
    ]
