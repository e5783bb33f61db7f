"""The parts that a trust below 1 divides a graph into, and which of them lies downstream of which."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise, product

import networkx as nx

from metamodel.errors import InputError, Place
from metamodel.graph.factor import REFERENCES, Factor
from metamodel.graph.graph import Graph


@dataclass(frozen=True)
class _Cut:
    """What comes back from `lower` to `upper` has this `weight`, by the trust that is set at `place`."""

    upper: str
    lower: str
    weight: float
    place: Place


class Modules:
    """A *part* is a model, or a reference that is no mere formula of others. Parts joined two-way are one module.

    Each module is drawn in a stage after those upstream of it. Building this refuses trust that gives no such order.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._originals = {copy: name for own in graph.copies.values() for name, copy in own.items()}
        models = {name: name.partition(".")[0] for name in graph.switches}
        self._switched = {f"{m}.{key}": m for name, m in models.items() for key in graph.switches[name].constants}
        self._conditionals: dict[str, list[Factor]] = {name: [] for name in graph.series}
        couplers: dict[Place, list[Factor]] = {}
        for factor in graph.factors:
            if factor.target:
                self._conditionals[factor.target].append(factor)
            if factor.origin.kind == "coupler" and factor.origin.place[0] == "couplers":
                couplers.setdefault(factor.origin.place, []).append(factor)
        self._flow, self._joined, self._drives = nx.DiGraph(), nx.Graph(), nx.DiGraph()
        for network in (self._flow, self._joined):
            network.add_nodes_from(self.parts(graph.series))
        self._cuts: list[_Cut] = []
        for place, factors in couplers.items():
            self._couple(place, factors)
        for factor in (factor for factor in graph.factors if factor.origin.kind == "evidence" and not factor.target):
            for one, other in combinations(self.parts(factor.origin.variables), 2):
                if not (nx.has_path(self._flow, one, other) or nx.has_path(self._flow, other, one)):
                    self._join(one, other, factor.origin.place)
        self._refuse_loops()
        self._home = {part: min(module) for module in nx.connected_components(self._joined) for part in module}
        self._order = self._ordered()
        self._stages = _stages(self._order)
        self.count = 1 + max(self._stages.values())

    def parts(self, variables: Iterable[str]) -> list[str]:
        """Those that these variables belong to, or are formulas of."""
        queue, found = list(dict.fromkeys(variables)), []
        for name in queue:
            series = self.graph.series[self._originals.get(name, name)]
            own = self._conditionals[series.name]
            parents = [read for read in self._reads(own) if read != series.name]
            if self.is_working(name) or (parents and own[0].origin.kind == "reference"):
                queue += [parent for parent in parents if parent not in queue]
            else:
                found.append(series.name if series.model == REFERENCES else series.model)
        return list(dict.fromkeys(found))

    def is_working(self, name: str) -> bool:
        """Whether a variable only serves a coupler or some evidence, and so belongs to no part."""
        series = self.graph.series[self._originals.get(name, name)]
        origin = self._conditionals[series.name][0].origin
        return (series.hidden and series.model == REFERENCES) or origin.serves_coupler or origin.place[0] == "evidence"

    def stage(self, parts: Iterable[str]) -> int:
        """The latest in which any of these parts is drawn."""
        return max((self._stages[self._home[part]] for part in parts), default=0)

    def power(self, parts: Iterable[str], stage: int) -> float:
        """The weight, in a stage, of an observation of these parts."""
        return min((self._power(self._home[part], stage) for part in parts), default=1.0)

    def _power(self, module: str, stage: int) -> float:
        if self._stages[module] <= stage:
            return 1.0
        cuts = self._order.in_edges(module, data="cut")
        return float(min((cut.weight * self._power(upper, stage) for upper, _, cut in cuts), default=1.0))

    def _reads(self, factors: Iterable[Factor]) -> list[str]:
        return list(dict.fromkeys(r.name for factor in factors for r in factor.reads if r.name in self.graph.series))

    def _switching(self, factors: Iterable[Factor]) -> list[str]:
        """The models whose switches set a constant that these factors read."""
        return [self._switched[r.name] for f in factors for r in f.reads if r.name in self._switched and not f.pooled]

    def _trust(self, part: str) -> float:
        return self.graph.trust.get(("models", part), 1.0)

    def _couple(self, place: Place, factors: Sequence[Factor]) -> None:
        """Upstream is what its conditionals read: a driver, or the leading member of an agreement or a pool."""
        defining = [f for f in factors if f.target and (self._reads([f]) or self._switching([f]))]
        targets = [str(factor.target) for factor in defining if not self.graph[str(factor.target)].hidden]
        sources = list(dict.fromkeys([*self.parts(self._reads(defining)), *self._switching(defining)]))
        if targets:
            lower = self.parts(targets)
            upper = [part for part in sources if part not in lower]
            self._drives.add_edges_from(product(upper, lower), place=place)
        else:
            upper, lower = sources, [part for part in self.parts(self._reads(factors)) if part not in sources]
        weight = self.graph.trust.get(place, 1.0)
        if weight < 1 and not (upper and lower):
            raise InputError("this coupler does not lead from one model to another. Remove 'trust'.", (*place, "trust"))
        for one, other in combinations(lower or upper, 2):
            self._join(one, other, place)
        for one, other in product(upper, lower):
            if weight == 1:
                self._join(one, other, place)
            elif self._trust(one) < self._trust(other):
                raise InputError(
                    f"this trust puts {one} upstream of {other}, and the trust of {one} puts it downstream. "
                    "Remove one of the two.",
                    (*place, "trust"),
                )
            else:
                share = self._trust(other) if self._trust(other) < self._trust(one) else 1.0
                self._cut(_Cut(one, other, weight * share, place), place)

    def _join(self, one: str, other: str, place: Place) -> None:
        lower, upper = sorted((one, other), key=self._trust)
        if self._trust(lower) < self._trust(upper):
            self._cut(_Cut(upper, lower, self._trust(lower), ("models", lower)), place)
        else:
            self._joined.add_edge(one, other)
            self._flow.add_edges_from([(one, other), (other, one)], place=place)

    def _cut(self, cut: _Cut, through: Place) -> None:
        self._cuts.append(cut)
        if not self._flow.has_edge(cut.upper, cut.lower):
            self._flow.add_edge(cut.upper, cut.lower, place=through)

    def _refuse_loops(self) -> None:
        for cut in self._cuts:
            if nx.has_path(self._flow, cut.lower, cut.upper):
                back = nx.shortest_path(self._flow, cut.lower, cut.upper)
                raise InputError(
                    f"trust below 1 cannot hold inside the loop {' → '.join([cut.upper, *back])}, in which information "
                    f"comes back to {cut.upper} through {_listed(self._flow, back)}. Make it two-way or, if all of "
                    f"these lead away from {cut.upper}, give them the same trust.",
                    (*cut.place, "trust"),
                )
        for driver, target, place in self._drives.edges(data="place"):
            if self._trust(driver) == 0 < self._trust(target):
                looped = nx.has_path(self._drives, target, driver)
                loop = " → ".join([driver, *nx.shortest_path(self._drives, target, driver)]) if looped else ""
                remedy = "Give it a weight above 0." if loop else "To shield it instead, make that coupler one-way."
                raise InputError(
                    f"a one-way model only listens, but {driver} drives {target} through {_named(place)}"
                    f"{loop and f', in the feedback loop {loop}'}. {remedy}",
                    ("models", driver, "trust"),
                )

    def _ordered(self) -> nx.DiGraph:
        order, first = nx.DiGraph(), dict[str, _Cut]()
        order.add_nodes_from(self._home.values())
        for cut in self._cuts:
            if (other := first.setdefault(self._home[cut.lower], cut)).weight != cut.weight:
                raise InputError(
                    f"what {cut.lower} and its data say has the weight {cut.weight:g} here, but {other.weight:g} by "
                    f"{_named(other.place)}. The same data have one weight, so give both the same trust.",
                    (*cut.place, "trust"),
                )
            order.add_edge(self._home[cut.upper], self._home[cut.lower], cut=cut)
        return order


def _stages(order: nx.DiGraph) -> dict[str, int]:
    """A module is drawn just before the first that it feeds, so that those with a common listener are drawn jointly."""
    generations = list(nx.topological_generations(order))
    stages = {module: index for index, generation in enumerate(generations) for module in generation}
    for module in reversed(list(stages)):
        stages[module] = min((stages[lower] - 1 for lower in order[module]), default=stages[module])
    return stages


def _named(place: Place) -> str:
    return ".".join(map(str, place))


def _listed(flow: nx.DiGraph, path: Sequence[str]) -> str:
    return " and ".join(dict.fromkeys(_named(flow.edges[step]["place"]) for step in pairwise(path)))
