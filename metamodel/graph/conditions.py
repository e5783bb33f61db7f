"""Other experiments on the same system: a copy of all that differs in them, around the parameters that they share."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from metamodel.data import Dataset
from metamodel.errors import InputError, Place
from metamodel.formulas import Formula, Name, Number, substitute
from metamodel.graph.factor import REFERENCES, Factor, Origin, Series
from metamodel.graph.graph import Graph
from metamodel.graph.points import Settings
from metamodel.graph.scope import Scope
from metamodel.networks import Inner
from metamodel.priors.base import Floats

if TYPE_CHECKING:
    import networkx as nx

ZERO = Number(0.0)


@dataclass(frozen=True)
class _Tie:
    """A two-way coupler: the variables that it joins, and every series in its factors."""

    members: frozenset[str]
    working: frozenset[str]
    series: frozenset[str]
    static: bool


def described(settings: Settings, model: str = "") -> str:
    """A condition as text, in which the names of one `model` are bare."""

    def bare(symbol: Name) -> Name:
        return Name(symbol.name.removeprefix(f"{model}."))

    def text(value: Formula | Dataset) -> str:
        if isinstance(value, Formula):
            return str(substitute(value, bare)).replace("`", "")
        contents = repr([np.asarray(value.times).tolist(), value.values.tolist(), value.unit, value.time_unit])
        return f"course {hashlib.sha256(contents.encode()).hexdigest()[:6]}"

    return ", ".join(f"{bare(Name(name)).name} = {text(value)}" for name, value in settings)


def under(graph: Graph, settings: Settings, formula: Formula) -> Formula:
    """A formula as it reads in a condition whose copies the graph has."""
    copies, given = graph.copies.get(described(settings), {}), dict(settings)

    def renamed(symbol: Name) -> Formula:
        if symbol.name in copies:
            return Name(copies[symbol.name], symbol.lag)
        return value if isinstance(value := given.get(symbol.name), Formula) else symbol

    return substitute(formula, renamed)


def with_condition(
    graph: Graph, settings: Settings, observed: Collection[str], course: Callable[[Series, Dataset], Floats]
) -> Graph:
    """The graph with the copies that a condition changes, and those that the `observed` variables need in it.

    `course` gives an input's value in each slice.
    """
    base, label, given = graph.without_copies(), described(settings), dict(settings)
    known = graph.copies.get(label, {})
    needed, places = _Reach(base, given.keys()).needed({*observed, *known})
    new = [series for name, series in base.series.items() if name in needed and name not in known]

    scope, copies = Scope(replace(graph, series=dict(graph.series))), dict(known)
    for series in new:
        copies[series.name] = name = f"{series.name} ({described(settings, series.model)})"
        if name in graph.series:
            raise InputError(f"a copy under this condition would be called {name}, which is taken. Rename that.")
        variable = series.variable._copy(role="output")
        scope.declare(name, variable, series.clock, hidden=series.hidden, refinement=series.refinement)
    graph = replace(scope.graph, copies=graph.copies | {label: copies})

    def copied(factor: Factor) -> Factor:
        origin, about = factor.origin, tuple(copies.get(name, name) for name in factor.origin.variables)
        return replace(
            factor,
            origin=replace(origin, label=f"{origin.label} ({label})", variables=about),
            target=factor.target and copies[factor.target],
            mean=under(graph, settings, factor.mean),
            sd=under(graph, settings, factor.sd),
            void=factor.void and under(graph, settings, factor.void),
        )

    setting = [_setting(scope, one, copies[one.name], given[one.name], course) for one in new if one.name in given]
    in_models = (factor for factor in setting if factor.origin.place[0] == "models")
    targets = {series.name for series in new} - given.keys()
    # One factor stands in both `own` and `factors` unless a coupler has replaced it, and so must its copy.
    made = {factor: copied(factor) for factor in dict.fromkeys([*base.own, *base.factors]) if factor.target in targets}
    present = {factor.origin for factor in graph.factors if not factor.target}
    ties = [copied(factor) for factor in base.factors if _is_tie(factor) and factor.origin.place in places]
    return replace(
        graph,
        own=(*graph.own, *in_models, *(made[factor] for factor in base.own if factor in made)),
        factors=(
            *graph.factors,
            *setting,
            *(made[factor] for factor in base.factors if factor in made),
            *(factor for factor in ties if factor.origin not in present),
        ),
        checks=(*graph.checks, *(copied(check) for check in base.checks if targets & {*check.origin.variables})),
    )


def _setting(
    scope: Scope, series: Series, copy: str, value: Formula | Dataset, course: Callable[[Series, Dataset], Floats]
) -> Factor:
    home = ("references",) if series.model == REFERENCES else ("models", series.model, "variables")
    origin = Origin("reference", f"setting of {copy}", (copy,), (*home, series.local_name))
    mean, values = (value, None) if isinstance(value, Formula) else (ZERO, course(series, value))
    return scope.checked(Factor(origin, copy, mean, ZERO, series.clock, np.arange(series.count, dtype=float), values))


def _is_tie(factor: Factor) -> bool:
    """A term is a likelihood of the shared parameters, which must count once."""
    return factor.origin.kind == "coupler" and not factor.target and factor.noise != "term"


class _Reach:
    """What differs in an experiment in which the names `given` are set. That does not depend on what is observed."""

    def __init__(self, graph: Graph, given: Collection[str]) -> None:
        self.graph, self.given = graph, set(given)
        import networkx as nx

        self.links = nx.DiGraph()
        self.links.add_nodes_from([*graph.series, *given])
        # A model's own formulas count too, so that the copies can also run without the couplers.
        defining = [f for f in (*graph.own, *graph.factors) if f.target in graph.series and f.target not in given]
        self.links.add_edges_from((read.name, factor.target) for factor in defining for read in factor.reads)
        noisy = [f for f in graph.factors if f.target in graph.series and (f.sd != ZERO or f.sds is not None)]
        self.noisy = {str(factor.target) for factor in noisy}
        lasting = {factor.target for factor in noisy if factor.positions[-1] > 0}
        self.chance = {name for name in self.noisy if self._is_chance(graph.series[name], name in lasting)}

        self.ties = self._ties()
        self.cut = {place for place, tie in self.ties.items() if self._is_overruled(tie)}
        self.changed = self._grown(self.given, self._followers)
        self.differing = self._grown(self.changed | self.chance, self._companions)
        self.cut |= {
            place
            for place, tie in self.ties.items()
            if tie.static and tie.members & self.changed and tie.members - self.differing
        }

    def _is_chance(self, series: Series, lasting: bool) -> bool:
        """Whether its noise is drawn anew in each experiment. A parameter that keeps its first value is shared."""
        if isinstance(series.variable, Inner):
            return not series.variable.error
        return series.clock is not None and (lasting or series.variable.role != "parameter")

    def _ties(self) -> dict[Place, _Tie]:
        ties = {}
        for place in dict.fromkeys(factor.origin.place for factor in self.graph.factors if _is_tie(factor)):
            factors = [factor for factor in self.graph.factors if factor.origin.place == place]
            working = frozenset(factor.target for factor in factors if factor.target)
            read = {read.name for factor in factors for read in factor.reads} & self.graph.series.keys()
            members = frozenset(name for factor in factors for name in factor.origin.variables)
            static = all(factor.clock is None for factor in factors if not factor.target)
            ties[place] = _Tie(members, working, working | read, static)
        return ties

    def _role(self, name: str) -> str:
        return self.graph.series[name].variable.role

    def _is_overruled(self, tie: _Tie) -> bool:
        """What is set from outside says nothing of the variables that it would agree with. Only inputs follow it."""
        return bool(tie.members & self.given) and {self._role(name) for name in tie.members - self.given} != {"input"}

    def _touched(self, reached: set[str]) -> Iterable[_Tie]:
        return (tie for place, tie in self.ties.items() if place not in self.cut and tie.series & reached)

    def _followers(self, changed: set[str]) -> set[str]:
        """What an agreement passes a change on to."""
        members = {name for tie in self._touched(changed) for name in tie.members & self.noisy}
        return {name for name in members if name in self.chance or self._role(name) != "parameter"}

    def _companions(self, differing: set[str]) -> set[str]:
        """The noise of agreements, the inputs that they fix, and the running error of a surrogate that runs anew."""
        found: set[str] = set()
        for tie in self._touched(differing):
            found |= tie.working | {name for name in tie.members & self.noisy if self._role(name) == "input"}
        models = {name.partition(".")[0] for name in differing}
        errors = (self.graph.series[name] for name in self.noisy if isinstance(self.graph[name].variable, Inner))
        return found | {series.name for series in errors if series.clock and series.model in models}

    def _grown(self, start: set[str], more: Callable[[set[str]], set[str]]) -> set[str]:
        reached = _reached(self.links, start)
        while added := more(reached) - reached:
            reached |= _reached(self.links, added)
        return reached

    def needed(self, observed: set[str]) -> tuple[set[str], set[Place]]:
        """The series to copy, and the places of the agreements to copy."""
        shown = {series.name for series in self.graph.shown if series.name in self.changed}
        upwards, wanted, places = self.links.reverse(copy=False), observed | shown, set[Place]()
        while True:
            used = _reached(upwards, wanted)
            below = _reached(self.links, used & self.differing)
            found = {place for place, tie in self.ties.items() if place not in self.cut and tie.series & below}
            if found == places:
                break
            places = found
            wanted |= {name for place in places for name in self.ties[place].series}
        self._refuse_unclear(used)
        return used & self.differing & self.graph.series.keys(), places

    def _refuse_unclear(self, used: set[str]) -> None:
        """Of variables that are one quantity, the experiment must not need one that the condition has left behind."""
        pools: dict[Place, set[str]] = {}
        for factor in (factor for factor in self.graph.factors if factor.pooled and factor.target):
            pools.setdefault(factor.origin.place, set()).add(str(factor.target))
        groups = [(tie.members, self.given) for place, tie in self.ties.items() if place in self.cut]
        groups += [(frozenset(members), self.changed) for members in pools.values() if members & self.given]
        for members, settled in groups:
            for name in (name for name in sorted(members & used - settled) if self._role(name) != "output"):
                changed = ", ".join(sorted(members & self.changed - {name}))
                raise InputError(
                    f"this changes {changed}, which is joined with {name}, so it is unclear what {name} is here. "
                    "Set that in the condition too."
                )


def _reached(links: nx.DiGraph, start: Iterable[str]) -> set[str]:
    import networkx as nx

    return {name for layer in nx.bfs_layers(links, list(start)) for name in layer}
