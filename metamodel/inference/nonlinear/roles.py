"""Which static variables must have values before the rest of a graph can be integrated out."""

from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

import numpy as np

from metamodel.errors import InputError
from metamodel.formulas import (
    Call,
    Computed,
    Formula,
    Name,
    NonlinearError,
    Number,
    linear_form,
    names,
    substitute,
)
from metamodel.graph import Factor, Graph
from metamodel.graph.factor import FLAT
from metamodel.inference.nonlinear.program import is_noisy
from metamodel.inference.nonlinear.sources import computed_terms
from metamodel.priors.term import log_prior


class Roles:
    """`known` lists, parents first, the static variables that are sampled or follow from those that are.

    They are those with a prior that is not normal, those that a source or an sd reads, and those that the user
    declared and that act on anything nonlinear. A *bridge* is one that must be known but depends on slices.
    """

    def __init__(self, graph: Graph, factors: Sequence[Factor], given: Collection[str]) -> None:
        self.graph, self.factors, self.given = graph, factors, given
        self.parents: dict[str, set[str]] = {name: set() for name in graph.series}
        for factor in (factor for factor in factors if factor.target):
            self.parents[str(factor.target)] |= self.reads(factor)
        self.statics = {f.target: f for f in factors if f.target and not graph.series[f.target].clock}
        needed = self._needed()
        self.bridges = {name for name in needed if any(graph.series[parent].clock for parent in self.parents[name])}
        before = {
            name: self.ancestors([name]) - {name} if name in self.bridges else own for name, own in self.parents.items()
        }
        try:
            order = TopologicalSorter({n: sorted(before[n] & self.statics.keys()) for n in self.statics}).static_order()
            known = dict.fromkeys(name for name in given if not graph.series[name].clock)
            for name in order:
                if name in needed or (not is_noisy(self.statics[name]) and self.parents[name] <= known.keys()):
                    known[name] = None
        except CycleError as error:
            raise InputError(
                f"these static variables form a cycle: {' → '.join(error.args[1])}. Join two of them with an agree.",
                self.statics[error.args[1][0]].origin.place,
            ) from None
        self.known = [name for name in known if name not in given]

    def reads(self, factor: Factor) -> set[str]:
        """The variables in its formulas."""
        return {symbol.name for symbol in factor.reads if symbol.name in self.graph.series}

    def ancestors(self, sources: Iterable[str], *, static: bool = False) -> set[str]:
        """These variables and all that they depend on or, if `static`, do so through static variables alone."""
        seen = {name for name in sources if name in self.parents and not (static and self.graph.series[name].clock)}
        queue = list(seen)
        for name in queue:
            new = {one for one in self.parents[name] - seen if not (static and self.graph.series[one].clock)}
            queue += new
            seen |= new
        return seen

    def _needed(self) -> set[str]:
        series, needed, curved = self.graph.series, {n for n, f in self.statics.items() if f.prior}, set()
        for factor in self.factors:
            whole = (
                [factor.mean] if factor.noise == "term" else [*computed_terms(factor.mean), *computed_terms(factor.sd)]
            )
            for symbol in (symbol for term in whole for symbol in names(term) if symbol.name in series):
                if series[symbol.name].clock:
                    message = f"{symbol.name} has slices, but stands where one value is needed. Take its average."
                    raise InputError(message, factor.origin.place)
                needed.add(symbol.name)
            curved |= {symbol.name for symbol in names(factor.sd)} | set(_curved(factor.mean, series))
        for name in self.ancestors(curved) & self.statics.keys():
            if not series[name].hidden and is_noisy(self.statics[name]):
                own = self.ancestors([name])
                if all(one in self.given or (one in self.statics and self.statics[one].sd != FLAT) for one in own):
                    needed.add(name)
        return self.ancestors(needed, static=True) - set(self.given)


def _curved(formula: Formula, variables: Container[str]) -> Iterator[str]:
    """The names in the parts of a formula that are not linear."""
    if not isinstance(formula, Call):
        return
    varying = [any(symbol.name in variables for symbol in names(argument)) for argument in formula.arguments]
    straight = {"+": True, "negative": True, "*": not all(varying), "/": not any(varying[1:])}
    if straight.get(formula.function) and not isinstance(formula, Computed):
        for argument in formula.arguments:
            yield from _curved(argument, variables)
    else:
        yield from (symbol.name for symbol in names(formula))


def pinned(roles: Roles) -> list[Factor] | None:
    """The factors, after one exact observation of sampled variables is solved for one of them. None if there is none.

    No draw would meet it by chance. That variable's own distribution becomes a likelihood.
    """
    known = {*roles.known, *roles.given}

    def inlined(symbol: Name) -> Formula:
        own = roles.statics.get(symbol.name)
        if own is None or is_noisy(own) or symbol.name in roles.bridges:
            return symbol
        return substitute(own.mean, inlined) + (0.0 if own.values is None else float(own.values[0]))

    for factor in roles.factors:
        if (
            factor.target
            or factor.clock
            or is_noisy(factor)
            or len(factor.positions) > 1
            or roles.reads(factor) - known
        ):
            continue
        gap = substitute(factor.mean, inlined) - (0.0 if factor.values is None else float(factor.values[0]))
        read = list(dict.fromkeys(symbol.name for symbol in names(gap) if symbol.name in roles.graph.series))
        for name in (name for name in read if name in roles.statics and name not in roles.bridges):
            try:
                form = linear_form(gap, {name})
            except NonlinearError:
                continue
            if name in roles.ancestors(set(read) - {name}):
                continue
            own, slope = roles.statics[name], form[Name(name)]
            solved = replace(
                own, mean=-form.get(None, Number(0.0)) / slope, sd=Number(0.0), prior=None, values=None, sds=None
            )
            stretch = -Call("log", (Call("abs", (slope,)),))
            density = [replace(own, target=None, mean=Name(name) - own.mean)]
            if own.prior or own.sd == FLAT:
                stretch, density = (
                    stretch + (log_prior(own.prior, Name(name)) if own.prior else 0),
                    [],
                )
            term = Factor(factor.origin, None, stretch, Number(1.0), None, np.zeros(1), noise="term")
            return [solved, term, *density, *(one for one in roles.factors if one not in (own, factor))]
    return None
