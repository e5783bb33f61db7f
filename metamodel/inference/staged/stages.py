"""The graph of each stage."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from metamodel.formulas import Number, names
from metamodel.graph import Factor, Graph, Series
from metamodel.graph.modules import Modules


@dataclass(frozen=True)
class Stage:
    """It takes the `given` series from earlier stages, and settles those that are `drawn`, and its own `switches`.

    The rest of its graph is a stand-in for later stages, whose observations have their weight in this one.
    """

    graph: Graph
    given: list[str]
    drawn: list[str]
    switches: list[str]

    def in_states(self, states: Mapping[str, str]) -> Graph:
        """Its graph, with the switches that earlier stages have settled."""
        fixed = {name: self.graph.switches[name].replace(value=state) for name, state in states.items()}
        return replace(self.graph, switches=self.graph.switches | fixed)


def stages(graph: Graph) -> list[Stage]:
    """In the order in which they are solved."""
    modules, observations = Modules(graph), [factor for factor in graph.factors if not factor.target]
    parents: dict[str, set[str]] = {name: set() for name in graph.series}
    for factor in (factor for factor in graph.factors if factor.target):
        parents[str(factor.target)] |= _reads(graph, factor)
    parts = {factor: modules.parts(factor.origin.variables) for factor in observations}
    turn = _turns(graph, modules, parents, {factor: modules.stage(own) for factor, own in parts.items()})
    readers = {name: _readers(graph, name) for name in graph.switches}
    switch_turn = {
        name: min((turn[f.target] if f.target else modules.stage(parts[f]) for f in own), default=0)
        for name, own in readers.items()
    }

    found: list[Stage] = []
    for index in reversed(range(modules.count)):
        waiting = {name for name in graph.series if turn[name] >= index}
        powers = {factor: modules.power(own, index) for factor, own in parts.items()}
        switched = {factor for name, own in readers.items() if switch_turn[name] >= index for factor in own}
        kept = [f for f in observations if powers[f] and (_reads(graph, f) & waiting or f in switched)]
        needed = [name for name in waiting if turn[name] == index] + [n for f in kept for n in _reads(graph, f)]
        needed = _ancestors(needed, {name: parents[name] for name in waiting})
        wanted = {series.name for series in graph.shown}.union(*(later.given for later in found))
        drawn = [name for name in graph.series if turn[name] == index and name in wanted]
        factors = [factor for factor in graph.factors if factor.target in waiting and factor.target in needed]
        switches = [name for name in graph.switches if switch_turn[name] == index]
        used = [name for name, own in readers.items() if name in switches or not own.isdisjoint([*factors, *kept])]
        own = replace(
            graph,
            series=_renumbered([graph.series[name] for name in graph.series if name in needed], drawn),
            factors=(*factors, *(_weighted(factor, powers[factor], graph) for factor in kept)),
            switches={name: graph.switches[name] for name in used},
            own=(),
            checks=(),
            memo={},
            trust={},
        )
        found.insert(0, Stage(own, [name for name in own.series if name not in waiting], drawn, switches))
    return found


def _reads(graph: Graph, factor: Factor) -> set[str]:
    return {symbol.name for symbol in factor.reads if symbol.name in graph.series}


def _readers(graph: Graph, switch: str) -> set[Factor]:
    constants = {f"{switch.partition('.')[0]}.{constant}" for constant in graph.switches[switch].constants}
    return {factor for factor in graph.factors if any(symbol.name in constants for symbol in factor.reads)}


def _ancestors(sources: Iterable[str], parents: Mapping[str, set[str]]) -> list[str]:
    queue = list(seen := set(sources))
    for name in queue:
        queue += (new := parents.get(name, set()) - seen)
        seen |= new
    return queue


def _turns(
    graph: Graph, modules: Modules, parents: Mapping[str, set[str]], observed: Mapping[Factor, int]
) -> dict[str, int]:
    """The stage of each series: that of its module, or an earlier one whose variables depend on it.

    A working variable waits for the last that needs it, so that the later stage has the whole of a coupler.
    """
    working = {name: parents[name] for name in graph.series if modules.is_working(name)}
    turn = {name: modules.stage(modules.parts([name])) for name in graph.series}
    users = [(parents[name], turn[name]) for name in graph.series if name not in working]
    for reads, stage in (*users, *((_reads(graph, factor), stage) for factor, stage in observed.items())):
        for name in working.keys() & _ancestors(reads, working):
            turn[name] = max(turn[name], stage)
    for stage in range(modules.count):
        for name in _ancestors([name for name in turn if turn[name] == stage], parents):
            turn[name] = min(turn[name], stage)
    return turn


def _renumbered(chosen: Iterable[Series], shown: Iterable[str]) -> dict[str, Series]:
    series, start, shown = {}, 0, set(shown)
    for one in chosen:
        series[one.name] = replace(one, start=start, hidden=one.hidden and one.name not in shown)
        start += one.count
    return series


def _weighted(factor: Factor, power: float, graph: Graph) -> Factor:
    """A normal density to a power is a wider one, times a constant if its sd is. That keeps a linear graph exact."""
    if power == 1:
        return factor
    if factor.noise == "term":
        return replace(factor, mean=power * factor.mean)
    if factor.noise != "normal" or any(graph.switches or symbol.name in graph.series for symbol in names(factor.sd)):
        return replace(factor, power=power * factor.power)
    widening = 1 / math.sqrt(power)
    sd = Number(widening * factor.sd.value) if isinstance(factor.sd, Number) else widening * factor.sd
    return replace(factor, sd=sd, sds=None if factor.sds is None else widening * factor.sds)
