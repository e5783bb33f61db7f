"""Leaving out each value or each cell: by importance sampling where that is reliable, or else by a refit."""

from collections.abc import Sequence
from itertools import batched

import numpy as np
import pandas as pd
from scipy.special import expit, logsumexp

from metamodel.population import refits
from metamodel.population.atlas import Charts, side_by_side
from metamodel.population.chains import States
from metamodel.population.draws import Draws
from metamodel.population.integrals import AT_ONCE, Integral, choices
from metamodel.population.kernel.arrays import Floats
from metamodel.population.pointwise import Cell
from metamodel.population.problem import Problem

OWN_SHARE, MOST_TRIES = 0.2, 256
"""An integral takes more importance draws, up to so many, while the state's own point has more of the weight."""


def _thinned(states: States, draws: int) -> States:
    chains, length = states.labels.shape[:2]
    return states.at(np.s_[:, np.linspace(0, length - 1, min(length, draws // chains)).round().astype(int)]).flat()


class Leaving:
    """Estimates from so many of a fit's `draws`. Each is a row: `elpd_loo`, its `mcse`, and how it was found."""

    def __init__(self, drawn: Draws, clusters: int | None, draws: int, seed: int) -> None:
        self.drawn, self.problem, self.clusters, self.draws, self.seed = drawn, drawn.problem, clusters, draws, seed
        self.states, self.chains = _thinned(drawn.states, draws), len(drawn.states.labels)
        self.count = len(self.states.labels)
        self.efficiency = min(1.0, float(drawn.convergence[1].mean()) / self.count)
        self.most_tries = MOST_TRIES if all(check.passed for check in drawn.diagnostics) else AT_ONCE
        self.good_k = min(0.7, round(1 - 1 / float(np.log10(self.count)), 2))

    def _smoothed(self, logs: Floats, method: str) -> pd.DataFrame:
        """Pareto-smoothed importance sampling, from log likelihoods by draw and unit."""
        from arviz_stats.base import array_stats

        weights, shapes = array_stats.psislw(logs.T.copy(), r_eff=self.efficiency)
        # ArviZ fits no tail to weights that are not finite, or whose largest are equal.
        shapes = np.where(np.isnan(shapes), np.where(np.isfinite(logs).all(axis=0), 0.0, np.inf), shapes)
        variance = (np.exp(2 * weights).sum(axis=1) - 1 / self.count).clip(0) / self.efficiency
        found = {"elpd_loo": logsumexp(weights + logs.T, axis=1), "mcse": np.sqrt(variance), "pareto_k": shapes}
        return pd.DataFrame(found | {"method": method, "own_share": np.nan, "refit_rhat": np.nan})

    def _integral(self, index: int, states: States, inside: bool, charts: Charts | None = None) -> Integral:
        rng, cell = np.random.default_rng([self.seed, index, inside]), Cell(self.problem, index, states.noise)
        options = choices(self.problem.prior, states, index if inside else None, rng)
        return Integral(cell, charts or self.drawn.learned.charts, options, rng)

    def _integrated(self, index: int, variants: Sequence[Cell] = ()) -> tuple[Floats, Floats, float, int]:
        """A cell's log likelihood with the states' own points and without, their share, and the number of tries."""
        integral = self._integral(index, self.states, True)
        own = integral.weights(self.states.points[:, index, None], variants)[:, 0]
        new, tries = integral.sums(AT_ONCE, variants), AT_ONCE
        while (share := float(expit(own - new)[:, 0].mean())) > OWN_SHARE and tries < self.most_tries:
            new, tries = np.logaddexp(new, integral.sums(tries, variants)), 2 * tries
        return np.logaddexp(own, new) - np.log(tries + 1), new - np.log(tries), share, tries

    def values(self, index: int) -> pd.DataFrame:
        """A row for each of a cell's values."""
        cell = Cell(self.problem, index, self.states.noise)
        logs = cell.log_likelihoods(cell.predicted(self.states.points[:, index]))
        table = self._smoothed(logs, "PSIS")
        table["first_k"], table["within"] = table.pareto_k, logsumexp(logs, axis=0) - np.log(self.count)
        unreliable = table.index[table.pareto_k > self.good_k]
        for some in batched(unreliable if self.problem.prior.unshared else (), 8, strict=False):
            fewer = (refits.without_value(self.problem, cell.values.start + value) for value in some)
            logs, _, share, _ = self._integrated(index, [Cell(one, index, self.states.noise) for one in fewer])
            better = self._smoothed(logs[:, :1] - logs[:, 1:], "integrated PSIS").assign(own_share=share)
            table.loc[list(some), better.columns] = better.set_axis(some)
        return table

    def cell(self, index: int) -> pd.DataFrame:
        """The row of a whole cell."""
        logs, new, share, _ = self._integrated(index)
        table = self._smoothed(logs, "integrated PSIS")
        return table.assign(own_share=share, first_k=table.pareto_k, within=logsumexp(new) - np.log(self.count))

    def refitted(self, index: int, value: int | None, label: str) -> dict[str, object]:
        """The row of one of all the values, which is in this cell, or else of the whole cell.

        The two posteriors are bridged after shifting the noise's parameters, in which they often differ most (Meng
        and Schilling, J Comput Graph Stat 11:552).
        """
        full = self.states
        problem = (
            refits.without_cell(self.problem, index, self.clusters)
            if value is None
            else refits.without_value(self.problem, value)
        )
        again = refits.refit(self.drawn, problem, index, self.seed + 1, label)
        reduced = _thinned(again.states, self.draws)
        shift = reduced.noise.mean(axis=0) - full.noise.mean(axis=0)
        moved = reduced._replace(noise=reduced.noise - shift)
        if value is None:
            logs, _, _, tries = self._integrated(index)
            there = self._integral(index, moved, False)
            others = np.logaddexp(there.sums(tries), there.weights(there.drawn(1))[:, 0]) - np.log(tries + 1)
            forth, back = logs[:, 0], others[:, 0]
        else:
            charts = side_by_side(self.drawn.learned.charts, again.learned.charts)
            forth, back = (self._of_value(index, problem, states, shift, charts) for states in (full, moved))
        forth = forth - refits.noise_gain(self.problem, full, shift, index)
        back = back + refits.noise_gain(problem, reduced, -shift, None if value is None else index)
        elpd, error = refits.bridge(forth.reshape(self.chains, -1), back.reshape(self.chains, -1))
        return {
            "elpd_loo": elpd,
            "mcse": error,
            "pareto_k": np.nan,
            "method": "refit",
            "refit_rhat": refits.rhat(again),
        }

    def _of_value(self, index: int, fewer: Problem, states: States, shift: Floats, charts: Charts) -> Floats:
        """The log of a cell's integral over that with `fewer` values and shifted noise, both from the same draws.

        The value may have held the cell in another mode, so the posteriors overlap only with that integrated out.
        """
        integral, variants = self._integral(index, states, True, charts), [Cell(fewer, index, states.noise + shift)]
        own = integral.weights(states.points[:, index, None], variants)[:, 0]
        logs = np.logaddexp(own, integral.sums(2 * AT_ONCE, variants))
        return np.asarray(logs[:, 0] - logs[:, 1])
