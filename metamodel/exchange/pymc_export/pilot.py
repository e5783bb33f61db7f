"""A few draws from the prior, which show where a sampler should start and which noise is tight."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from metamodel.exchange.pymc_export.pieces import (
    Piece,
    components,
    compute,
    interpolated,
    on_numbers,
    owners,
    schedule,
)
from metamodel.formulas import Computed, Formula, Name
from metamodel.graph import Graph
from metamodel.graph.factor import FLAT
from metamodel.priors.base import Floats

DRAWS = 32
EVERY = slice(None)


class Pilot:
    """Arrays are by draw and slice. The first draw has no noise, and the draws take turns at the switches' states.

    `flat` has a value and a spread for inputs with no prior. By default that value is 1, where logarithms exist.
    """

    def __init__(self, graph: Graph, flat: Mapping[str, tuple[float, float]]) -> None:
        self.flat = {name: flat.get(name, (1.0, 0.5)) for name in graph.flat()}
        scenarios = list(graph.scenarios())
        self.count, self.rng = max(DRAWS, len(scenarios)), np.random.default_rng(0)
        self.constants = {
            name: np.resize([scenario.constants[name] for scenario in scenarios], (self.count, 1))
            for name in scenarios[0].constants
        }
        self.values = {name: np.empty((self.count, series.count)) for name, series in graph.series.items()}
        self.sds = {name: np.empty_like(values) for name, values in self.values.items()}
        self.calls: dict[tuple[object, ...], tuple[Floats, Mapping[str, Floats]]] = {}
        """For each source and its arguments: their values, and its results."""
        pieces: dict[str, list[Piece]] = {name: [] for name in graph.series}
        for factor in graph.factors:
            if factor.target:
                pieces[factor.target].append(Piece.of(graph, factor, "noise"))
        for members, recursive in components({n: [s for p in own for s in p.reads] for n, own in pieces.items()}):
            if not recursive:
                for piece in pieces[members[0]]:
                    self._draw(members[0], piece, EVERY)
                continue
            steps = schedule(graph, {name: pieces[name] for name in members})
            turns = [
                (step, turn, name, piece, row)
                for turn, name in enumerate(steps)
                for step, piece, row in zip(steps[name], *owners(pieces[name]), strict=True)
            ]
            for _, _, name, index, row in sorted(turns):
                self._draw(name, pieces[name][index], slice(row, row + 1))

    def _draw(self, name: str, piece: Piece, rows: slice) -> None:
        nodes = piece.nodes[rows]
        mean, sd = self.of(piece.mean, piece, rows), self.of(piece.sd, piece, rows)
        noise = self.rng.standard_normal((self.count, len(nodes)))
        noise[0] = 0
        if prior := piece.factor.prior:
            values = np.append(prior.median, prior.sample(self.count - 1, self.rng))[:, None]
        else:
            centre, spread = self.flat[name] if piece.factor.sd == FLAT else (mean, sd)
            with np.errstate(all="ignore"):
                values, sd = centre + spread * noise, spread + np.zeros_like(noise)
        self.values[name][:, nodes], self.sds[name][:, nodes] = values, sd

    def of(self, formula: Formula, piece: Piece, rows: slice = EVERY) -> Floats:
        """A formula in some rows of a piece."""
        with np.errstate(all="ignore"):
            value = compute(formula, partial(self._leaf, piece, rows), on_numbers)
        return np.broadcast_to(value, (self.count, len(piece.nodes[rows])))

    def _leaf(self, piece: Piece, rows: slice, leaf: Name | Computed) -> Any:
        if isinstance(leaf, Computed):
            if (key := (leaf.source, leaf.arguments)) not in self.calls:
                columns = [self.of(argument, piece, slice(1)) for argument in leaf.arguments]
                arguments = np.hstack([np.empty((self.count, 0)), *columns])
                arguments = np.where(np.isfinite(arguments), arguments, 1.0)
                self.calls[key] = arguments, leaf.source(arguments)
            result = self.calls[key][1][leaf.function]
            return result[:, None] if result.ndim == 1 else interpolated(result, piece.factor.positions[rows])
        if leaf in piece.located:
            return interpolated(self.values[leaf.name], piece.located[leaf][rows])
        return self.constants[leaf.name] if leaf.name in self.constants else piece.columns[leaf.name][rows]

    def looseness(self, name: str) -> float:
        """How many times its own noise a series varies in the prior, in a typical slice."""
        with np.errstate(all="ignore"):
            low, high = np.quantile(np.nan_to_num(self.values[name], posinf=1e300, neginf=-1e300), [0.16, 0.84], axis=0)
            ratios = (high - low) / 2 / self.sds[name][0]
        ratios = ratios[np.isfinite(ratios)]
        return float(np.median(ratios)) if len(ratios) else 0.0


def piloted(graph: Graph) -> Pilot:
    """A pilot in which each flat input lies near what it agrees with, by one step of the secant method."""
    pilot = Pilot(graph, {})
    for name in pilot.flat:
        for factor in graph.agreements(name)[:1]:
            tie, known = Piece.of(graph, factor), {key: (value, 0.0) for key, (value, _) in pilot.flat.items()}
            one, two = (Pilot(graph, known | {name: (value, 0.0)}).of(tie.mean, tie) for value in (1.0, 2.0))
            with np.errstate(all="ignore"):
                values = 1 - one / (two - one)
                centre, spread = float(np.median(values[0])), float(np.median(abs(values - values[0])))
            if np.isfinite(centre) and 0 < spread < np.inf:
                moved = Pilot(graph, pilot.flat | {name: (centre, spread)})
                pilot = moved if np.isfinite(moved.of(tie.mean, tie)[0]).all() else pilot
    return pilot
