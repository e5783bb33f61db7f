"""Which slices the sampler draws, which it draws the noise of, and which follow from the rest."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from metamodel.errors import InputError
from metamodel.exchange.pymc_export.pieces import Piece, restricted
from metamodel.exchange.pymc_export.pilot import Pilot
from metamodel.formulas import Formula, Name, NonlinearError, Number, evaluate, linear_form, names, substitute
from metamodel.graph import Factor, Graph
from metamodel.graph.factor import FLAT
from metamodel.networks import Clock

TIGHT = 100
"""A series that varies by so many times its own noise lies on a ridge, unless the sampler draws that noise."""
ZERO = Number(0.0)


class Roles:
    """The `pieces` of each series, the `densities` of the slices that are not drawn as noise, and the `observations`.

    An exact observation is solved for one noisy variable, whose density then counts at that value.
    """

    def __init__(self, graph: Graph, pilot: Pilot, centred: bool | None) -> None:
        self.graph, self.pilot = graph, pilot
        self.constants = {name: own[0, 0] for name, own in pilot.constants.items() if (own == own[0]).all()}
        self.switched = graph.downstream(pilot.constants.keys() - self.constants.keys())
        self.pieces: dict[str, list[Piece]] = {name: [] for name in graph.series}
        self.densities: dict[str, list[Piece]] = {name: [] for name in graph.series}
        self.observations: list[Piece] = []
        self.log_jacobian = 0.0
        self._open = {name: (sds != 0).any(axis=0) for name, sds in pilot.sds.items()}
        self._solved = {name: np.zeros(series.count, bool) for name, series in graph.series.items()}
        for factor in (factor for factor in graph.factors if not factor.target):
            piece = Piece.of(graph, factor)
            exact = (pilot.of(piece.sd, piece) == 0).all(axis=0)
            if exact.any():
                self._solve(restricted(factor, exact))
            if not exact.all():
                self.observations.append(Piece.of(graph, restricted(factor, ~exact)))
        for factor in (factor for factor in graph.factors if factor.target):
            self._split(factor, str(factor.target), centred)

    def _split(self, factor: Factor, name: str, centred: bool | None) -> None:
        nodes = factor.positions.astype(np.intp)
        solved, zero = self._solved[name][nodes], self.pilot.sds[name][:, nodes] == 0
        fixed = zero.all(axis=0) & all(symbol.name not in self.graph.series for symbol in names(factor.sd))
        if centred is None:
            centred = name not in self.switched and self.pilot.looseness(name) < TIGHT
        root = all(symbol.name in self.constants for symbol in factor.reads) and factor.clock is None
        centred = bool(factor.prior) or factor.sd == FLAT or ((centred or root) and not zero[:, ~fixed].any())
        if fixed.any():
            self.pieces[name].append(Piece.of(self.graph, restricted(factor, fixed)))
        if (drawn := ~fixed & ~solved).any():
            self.pieces[name].append(Piece.of(self.graph, restricted(factor, drawn), "free" if centred else "noise"))
        if (weighed := solved | (drawn & centred)).any() and factor.sd != FLAT:
            self.densities[name].append(Piece.of(self.graph, restricted(factor, weighed)))

    def _solve(self, factor: Factor) -> None:
        flat, clock = self.graph.flat(), None if (factor.positions % 1).any() else factor.clock
        means = (factor.mean, substitute(factor.mean, partial(self._expanded, clock)))
        choices = [(mean, symbol) for mean in means for symbol in names(mean) if symbol.name in self.graph.series]
        for mean, symbol in sorted(choices, key=lambda choice: choice[1].name not in flat):
            positions = factor.locate(self.graph.series[symbol.name], symbol.lag)
            nodes, slope = positions.astype(np.intp), self._slope(mean, symbol)
            distinct = len(set(nodes)) == len(nodes) and (nodes == positions).all()
            if slope and distinct and self._open[symbol.name][nodes].all():
                values, rest = None if factor.values is None else factor.values / slope, _without(mean, symbol)
                rule = replace(factor, target=symbol.name, mean=rest / -slope, sd=ZERO, values=values, sds=None)
                self.pieces[symbol.name].append(Piece(self.graph, rule, nodes, "fixed"))
                self._open[symbol.name][nodes], self._solved[symbol.name][nodes] = False, True
                self.log_jacobian -= len(nodes) * math.log(abs(slope))
                return
        raise InputError(
            f"{factor.origin.label} is exact, and PyMC can only put such a value in the place of one noisy variable, "
            "in its own slices and once. Give it an sd above 0.",
            factor.origin.place,
        )

    def _expanded(self, clock: Clock | None, symbol: Name) -> Formula:
        """A variable with no noise, as its formula. That holds on the slices of its own clock."""
        own = self.graph.conditionals(symbol.name)
        if symbol.lag or len(own) != 1 or own[0].values is not None or self.pilot.sds[symbol.name].any():
            return symbol
        if own[0].clock != self.graph[symbol.name].clock or own[0].clock not in (None, clock):
            return symbol
        return substitute(own[0].mean, partial(self._expanded, clock))

    def _slope(self, mean: Formula, symbol: Name) -> float:
        """0 unless it is one known number."""
        try:
            slope = linear_form(mean, {symbol.name}).get(symbol, ZERO)
        except NonlinearError:
            return 0.0
        return float(evaluate(slope, self.constants)) if all(s.name in self.constants for s in names(slope)) else 0.0


def _without(formula: Formula, symbol: Name) -> Formula:
    return substitute(formula, lambda other: ZERO if other == symbol else other)
