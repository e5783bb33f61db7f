"""The rows of a linear graph, and the part of the metamodel that each belongs to."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from metamodel.conflicts.bench import Bench
from metamodel.errors import Place
from metamodel.graph import Factor, Graph
from metamodel.graph.factor import REFERENCES
from metamodel.graph.graph import Scenario
from metamodel.inference.exact import Factorisation
from metamodel.inference.marginals import Floats

KINDS = {"models": "model", "evidence": "data set", "couplers": "coupler", "references": "reference"}


@dataclass(frozen=True)
class Part:
    """A model, data set, coupler or reference, as the user stated it."""

    kind: str
    name: str
    place: Place

    def __str__(self) -> str:
        return quoted(self.name, self.kind)


def quoted(name: str, kind: str) -> str:
    """A part's name in a sentence. Those of data sets and couplers are phrases."""
    return name if kind in ("model", "reference") else f"“{name}”"


class Layout:
    """The `checks` count as observations. A row's error is `matrix` times the nodes, plus its offset, less its node."""

    def __init__(self, graph: Graph, scenario: Scenario, checks: Sequence[Factor] = ()) -> None:
        bench = Bench(replace(graph, checks=tuple(checks)), scenario)
        self.graph, self.bands, self.whole, self.offsets = graph, bench.bands, bench.checked, bench.offsets
        self.count, self.constants = len(self.offsets), scenario.constants
        self.factors = parts_of(graph, self.bands)
        self.parts = {part.place: part for part in self.factors}
        self._homes = {factor.target: factor for factor in graph.factors}

    def owner(self, factor: Factor) -> Part:
        """The part that states a factor."""
        return self.parts[factor.origin.place[:2]]

    def home(self, name: str) -> Part:
        """The model of a variable, or else the part that defines it."""
        return self.parts.get(("models", self.graph.series[name].model)) or self.owner(self._homes[name])

    def touched(self, factor: Factor) -> list[Part]:
        """The homes of the variables that a factor defines or reads."""
        names = [factor.target, *(read.name for read in factor.reads)]
        return list(dict.fromkeys(self.home(name) for name in names if name and name in self.graph.series))

    def targets(self, part: Part) -> list[str]:
        """The variables that a coupler gives values to: a drive's target, or the members of a pool, its lead first."""
        own = (factor.target for factor in self.factors[part] if factor.origin.kind == "coupler")
        shown = (name for name in own if name and not self.graph[name].hidden)
        return list(dict.fromkeys(self.graph.originals.get(name, name) for name in shown))

    def estimated(self, part: Part) -> list[Factor]:
        """The priors of what a coupler or data set learns for itself: a weight, a scale or an sd."""
        own = self.factors[part] if part.kind in ("coupler", "data set") else []
        return [
            f for f in own if f.origin.kind == "reference" and f.target and self.graph.role(f.target) == "parameter"
        ]

    def is_pool(self, part: Part) -> bool:
        """Whether a part makes several variables one."""
        return len(self.targets(part)) > 1

    def compared(self, check: Factor) -> dict[Part, str]:
        """The models whose own conditionals a check is about, with the variable of each."""
        return {self.home(name): name for name in (*self.targets(self.owner(check))[:1], *check.origin.variables)}

    def rows(self, factors: Iterable[Factor]) -> NDArray[np.intp]:
        """Those of these factors, in their order."""
        bands = [self.bands[factor] for factor in factors]
        return np.concatenate([np.zeros(0, np.intp), *(np.arange(band.start, band.stop) for band in bands)])

    def mask(self, factors: Iterable[Factor]) -> NDArray[np.bool_]:
        """Which rows belong to these factors."""
        found = np.zeros(self.count, bool)
        found[self.rows(factors)] = True
        return found

    def informs(self, factors: Iterable[Factor]) -> bool:
        """Whether any of them is an observation, or leads to one."""
        return any(self.whole.leads_to_observation(self.bands[factor]) for factor in factors)

    def removed_with(self, part: Part) -> list[Factor]:
        """What goes when a part is removed. A model's variables are left for the other parts to decide."""
        if part.kind == "data set":
            return [factor for factor in self.factors[part] if not factor.target]
        if part.kind == "coupler":
            return [factor for factor in self.factors[part] if factor.origin.kind == "coupler"]
        own = (factor for factor in self.factors[part] if factor.origin.kind == part.kind)
        return [factor for factor in own if not (factor.target and self.graph[factor.target].hidden)]

    @cached_property
    def matrix(self) -> csr_array:
        """The coefficients, by row and node."""
        rows = self.whole.rows
        return csr_array((self.whole.coefficients, (rows.entry_row, rows.entry_node)), (self.count, rows.nodes))

    @cached_property
    def mean(self) -> Floats:
        """Of each node, given everything."""
        return np.nan_to_num(self.whole.solve(self.offsets)[0])

    @cached_property
    def agreed(self) -> NDArray[np.bool_]:
        """Which nodes are the quantities that agreements are about."""
        places = {f.origin.place for f in self.graph.factors if f.origin.kind == "coupler" and not f.target}
        own = (f for f in self.graph.factors if f.origin.kind == "coupler" and f.origin.place in places)
        return self.mask(f for f in own if f.target and self.graph[f.target].hidden)[: self.graph.size]

    @cached_property
    def scales(self) -> Floats:
        """For each row, a shift that is neither negligible nor absurd: an sd if it has one."""
        spread, size = self.whole.sd, abs(self.mean)
        noise = self.whole.noise.copy()
        noise[: len(spread)] = np.maximum(noise[: len(spread)], spread)
        level = abs(self.matrix) @ (size + spread) + abs(self.offsets)
        return np.where(noise > 1e-9 * level, noise, np.where(level > 0, level, 1.0))

    def undetermined(self, rest: Factorisation) -> NDArray[np.bool_]:
        """The nodes that nothing decides once some rows are removed: those that follow a shift of the flat rows."""
        nodes = self.graph.size
        if rest.undetermined is None:
            return np.zeros(nodes, bool)
        shift = np.isinf(rest.sds) * self.scales * np.random.default_rng(0).uniform(1, 2, self.count)
        shift[nodes:] = 0.0
        return np.asarray(abs(rest.solve(shift)[0]) > 1e-7 * self.scales[:nodes])


def parts_of(graph: Graph, factors: Iterable[Factor]) -> dict[Part, list[Factor]]:
    """These factors, by the part that states them."""
    # A model whose every variable is driven or pooled has no factor left.
    by_place: dict[Place, list[Factor]] = {("models", s.model): [] for s in graph.shown if s.model != REFERENCES}
    for factor in factors:
        by_place.setdefault(factor.origin.place[:2], []).append(factor)
    ordered = sorted(by_place, key=lambda place: list(KINDS).index(str(place[0])))
    return {_part(place, by_place[place]): by_place[place] for place in ordered}


def _part(place: Place, factors: Sequence[Factor]) -> Part:
    kind = KINDS[str(place[0])]
    if kind == "model":
        return Part(kind, str(place[1]), place)
    # Other labels at one place add to the plain one: a condition, or what is compared.
    labels = [factor.origin.label for factor in factors if factor.origin.kind != "reference"]
    return Part(kind, min(labels or [factors[0].origin.label], key=len), place)
