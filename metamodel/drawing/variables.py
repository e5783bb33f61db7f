"""The diagram of the variables. It is read from the factors, so it needs to know no kind of coupler."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from metamodel.drawing.diagram import Diagram, Link, LinkKind, Node, name_of
from metamodel.drawing.working import Working
from metamodel.errors import Place
from metamodel.graph import Factor, Graph, Metamodel, Series
from metamodel.graph.factor import FLAT, REFERENCES


def variables_diagram(metamodel: Metamodel) -> Diagram:
    """A node for each variable, switch and data set, and a link for each dependence."""
    graph = metamodel.graph.without_copies()
    by_place: dict[Place, list[Factor]] = {}
    by_target: dict[str | None, list[Factor]] = {}
    reader = _Reader(graph)
    for factor in filter(reader.working.is_drawn, graph.factors):
        by_place.setdefault(factor.origin.place, []).append(factor)
        by_target.setdefault(factor.target, []).append(factor)

    nodes = reader.diagram.nodes
    for series in graph.shown:
        nodes[series.name] = _variable(series, reader.formulas(by_target.get(series.name, [])), graph)
    for name, switch in graph.switches.items():
        model, _, label = name.partition(".")
        tooltip = _lines(name, switch.doc, f"states: {', '.join(switch.states)}")
        nodes[name] = Node("switch", f"{label} = {switch.value}" if switch.value else label, tooltip, model)
    for place, factors in by_place.items():
        if place[0] == "evidence" and len(place) == 2:
            entry = metamodel.evidence[int(place[1])]
            reader.evidence(factors, entry.name or (entry.file.name if entry.file else ""), entry.doc)
        elif factors[0].origin.kind == "coupler":
            reader.coupler(factors, metamodel.couplers[int(place[1])].doc)
        else:
            kind: LinkKind = "model" if factors[0].origin.kind == "model" else "coupler"
            reader.diagram.links += reader.links(kind, factors, reader.formulas(factors))
    return reader.diagram


class _Reader:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.diagram, self.working = graph, Diagram(), Working(graph)
        self.switch_of = {
            f"{name.partition('.')[0]}.{constant}": name
            for name, switch in graph.switches.items()
            for constant in switch.constants
        }
        own = filter(self.working.is_drawn, graph.own)
        self.own = {(source, target) for factor in own for source, target, _ in self._dependences(factor)}

    def _dependences(self, factor: Factor) -> Iterator[tuple[str, str, int]]:
        """Source, target and lag. An agreement's quantity and observations fall on the node of the factor's place."""
        junction = name_of(factor.origin.place)
        target = factor.target if factor.target and not self.graph[factor.target].hidden else junction
        for read in self.working.reads(factor):
            if read.name in self.switch_of:
                yield self.switch_of[read.name], target, 0
            elif (name := self.graph.originals.get(read.name, read.name)) in self.graph.series:
                source = junction if self.graph[name].hidden else name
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

    def evidence(self, factors: Sequence[Factor], name: str, doc: str) -> None:
        if not (measured := [factor for factor in factors if factor.values is not None]):
            return
        origin, count = measured[0].origin, sum(len(factor.positions) for factor in measured)
        conditions = [label for label, copies in self.graph.copies.items() if {*origin.variables} & {*copies.values()}]
        tooltip = _lines(origin.label, doc, f"{count:,} value{'s' * (count > 1)}", *conditions)
        observed = self.graph[self.graph.originals.get(origin.variables[0], origin.variables[0])]
        self.diagram.nodes[name_of(origin.place)] = Node("data", name or f"{observed.local_name} data", tooltip)
        self.diagram.links += self.links("data", factors, tooltip)

    def coupler(self, factors: Sequence[Factor], doc: str) -> None:
        origin, nodes = factors[0].origin, self.diagram.nodes
        junction = name_of(origin.place)
        defining = [factor for factor in factors if factor.target in nodes]
        trust = self._trust(factors)
        tooltip = _lines(factors[-1].origin.label, doc, trust, self.formulas(defining))
        links = self.links("coupler", factors, tooltip)
        if factors[0].pooled:
            links = [Link("agree", str(f.target), junction, tooltip=tooltip, place=origin.place) for f in defining]
        if not defining or factors[0].pooled:
            members = list(dict.fromkeys(link.source for link in links if not self._is_setting(link.source)))
            links = [replace(link, kind="agree") if link.source in members else link for link in links]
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
        if coupling := [link for link in links if link.kind != "model"]:
            coupling[-1].label = ", ".join(filter(None, ("pooled" * factors[0].pooled, trust)))
        self.diagram.links += links

    def _is_setting(self, name: str) -> bool:
        """Whether it is a learned weight or width, which acts on an agreement and is no member of it."""
        return name in self.graph.learned_widths() or any(
            f.origin.serves_coupler for f in self.graph.conditionals(name)
        )

    def _trust(self, factors: Sequence[Factor]) -> str:
        """That of a coupler, times the least of the models that it joins."""
        joined = {end.partition(".")[0] for factor in factors for link in self._dependences(factor) for end in link[:2]}
        models = [self.graph.trust.get(("models", name), 1.0) for name in joined if name]
        weight = self.graph.trust.get(factors[0].origin.place, 1.0) * (min(models) if len(set(models)) > 1 else 1)
        return "" if weight == 1 else f"trust {weight:g}" if weight else "one-way"

    def formulas(self, factors: Sequence[Factor]) -> str:
        lines = []
        for factor in factors:
            mean = self.working.text(factor.mean) if factor.values is None else "set values"
            early = factor.clock and len(factor.positions) == 1 < factor.clock.count and factor is not factors[-1]
            when = f"slice {factor.positions[0] + 1:g}: " if early else ""
            lines.append("no prior" if factor.sd == FLAT else f"{when}mean {mean}, sd {factor.sd}")
        return _lines(*lines)


def _variable(series: Series, formulas: str, graph: Graph) -> Node:
    variable = series.variable
    title = f"{series.name} ({variable.unit})" if variable.unit else series.name
    tooltip = _lines(title, variable.doc, formulas)
    static = series.clock is None and graph.clock is not None  # with no clock at all, there is nothing to tell apart
    if series.model == REFERENCES:
        return Node("reference", series.local_name, tooltip, static=static)
    return Node(variable.role, series.local_name, tooltip, series.model, static)


def _lines(*lines: str) -> str:
    return "\n".join(filter(None, lines))
