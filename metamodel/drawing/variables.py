"""The diagram of the variables. It is read from the factors, so it needs to know no kind of coupler."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from metamodel.drawing.diagram import Diagram, Link, LinkKind, Node, name_of
from metamodel.errors import Place
from metamodel.graph import Factor, Graph, Metamodel, Series
from metamodel.graph.factor import FLAT, REFERENCES


def variables_diagram(metamodel: Metamodel) -> Diagram:
    """A node for each variable, switch and data set, and a link for each dependence."""
    graph = metamodel.graph
    by_place: dict[Place, list[Factor]] = {}
    by_target: dict[str | None, list[Factor]] = {}
    for factor in graph.factors:
        by_place.setdefault(factor.origin.place, []).append(factor)
        by_target.setdefault(factor.target, []).append(factor)

    reader = _Reader(graph)
    nodes = reader.diagram.nodes
    for series in graph.shown:
        nodes[series.name] = _variable(series, by_target.get(series.name, []), graph)
    for name, switch in graph.switches.items():
        model, _, label = name.partition(".")
        tooltip = _lines(name, switch.doc, f"states: {', '.join(switch.states)}")
        nodes[name] = Node("switch", f"{label} = {switch.value}" if switch.value else label, tooltip, model)
    for place, factors in by_place.items():
        if factors[0].origin.kind == "evidence":
            entry = metamodel.evidence[int(place[1])]
            reader.evidence(factors[0], entry.name or (entry.file.name if entry.file else ""), entry.doc)
        elif factors[0].origin.kind == "coupler":
            reader.coupler(factors, metamodel.couplers[int(place[1])].doc)
        else:
            kind: LinkKind = "model" if factors[0].origin.kind == "model" else "coupler"
            reader.diagram.links += reader.links(kind, factors, _formulas(factors))
    return reader.diagram


class _Reader:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.diagram = graph, Diagram()
        self.switch_of = {
            f"{name.partition('.')[0]}.{constant}": name
            for name, switch in graph.switches.items()
            for constant in switch.constants
        }
        self.own = {(source, target) for factor in graph.own for source, target, _ in self._dependences(factor)}

    def _dependences(self, factor: Factor) -> Iterator[tuple[str, str, int]]:
        """Source, target and lag. Working variables and observations all fall on the node of the factor's place."""
        junction = name_of(factor.origin.place)
        target = factor.target if factor.target and not self.graph[factor.target].hidden else junction
        for read in factor.reads:
            if read.name in self.switch_of:
                yield self.switch_of[read.name], target, 0
            elif read.name in self.graph.series:
                source = junction if self.graph[read.name].hidden else read.name
                if (source, target) != (junction, junction):
                    yield source, target, read.lag

    def links(self, kind: LinkKind, factors: Sequence[Factor], tooltip: str) -> list[Link]:
        """For each pair of nodes, at most one link within a slice and one from earlier slices."""
        lags: dict[tuple[str, str, bool], set[int]] = {}
        for factor in factors:
            for source, target, lag in self._dependences(factor):
                lags.setdefault((source, target, lag > 0), set()).add(lag)
        return [
            Link(kind, source, target, tuple(sorted(found - {0})), tooltip=tooltip, place=factors[0].origin.place)
            for (source, target, _), found in lags.items()
        ]

    def evidence(self, factor: Factor, name: str, doc: str) -> None:
        count = f"{len(factor.positions):,} value{'s' * (len(factor.positions) > 1)}"
        tooltip = _lines(factor.origin.label, doc, count)
        label = name or f"{self.graph[factor.origin.variables[0]].local_name} data"
        self.diagram.nodes[name_of(factor.origin.place)] = Node("data", label, tooltip)
        self.diagram.links += self.links("data", [factor], tooltip)

    def coupler(self, factors: Sequence[Factor], doc: str) -> None:
        origin, nodes = factors[0].origin, self.diagram.nodes
        junction = name_of(origin.place)
        defining = [factor for factor in factors if factor.target in nodes]
        tooltip = _lines(origin.label, doc, _formulas(defining))
        links = self.links("coupler", factors, tooltip)
        if not defining:
            members = list(dict.fromkeys(link.source for link in links))
            links = [replace(link, kind="agree") for link in links]
            if len(members) == len(links) == 2:
                links = [replace(links[0], target=members[1], lags=links[0].lags or links[1].lags)]
        elif not links:
            nodes[junction] = Node("set", "set", tooltip)
            targets = dict.fromkeys(str(factor.target) for factor in defining)
            links = [Link("coupler", junction, target, tooltip=tooltip, place=origin.place) for target in targets]
        elif any((link.source, link.target) not in self.own for link in links):
            # What a drive keeps of its target's own conditional still belongs to the model.
            links = [
                replace(link, kind="model", place=()) if (link.source, link.target) in self.own else link
                for link in links
            ]
        if any(junction in (link.source, link.target) for link in links):
            nodes.setdefault(junction, Node("junction", "", tooltip))
        self.diagram.links += links


def _variable(series: Series, factors: Sequence[Factor], graph: Graph) -> Node:
    variable = series.variable
    title = f"{series.name} ({variable.unit})" if variable.unit else series.name
    tooltip = _lines(title, variable.doc, _formulas(factors))
    static = series.clock is None and graph.clock is not None  # with no clock at all, there is nothing to tell apart
    if series.model == REFERENCES:
        return Node("reference", series.local_name, tooltip, static=static)
    return Node(variable.role, series.local_name, tooltip, series.model, static)


def _formulas(factors: Sequence[Factor]) -> str:
    lines = []
    for factor in factors:
        mean = factor.mean if factor.values is None else "set values"
        early = factor.clock and len(factor.positions) == 1 < factor.clock.count and factor is not factors[-1]
        when = f"slice {factor.positions[0] + 1:g}: " if early else ""
        lines.append("no prior" if factor.sd == FLAT else f"{when}mean {mean}, sd {factor.sd}")
    return _lines(*lines)


def _lines(*lines: str) -> str:
    return "\n".join(filter(None, lines))
