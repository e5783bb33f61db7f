"""The forecast for any posterior: simulate the measurement in each draw, and see what regression can tell from it."""

import math
from collections.abc import Sequence
from itertools import batched

import numpy as np
from numpy.typing import NDArray

from metamodel.design.candidates import Options, Rows
from metamodel.design.forecast import Narrowing
from metamodel.design.regression import FOLDS, information, unexplained
from metamodel.design.targets import Targets
from metamodel.errors import InputError
from metamodel.inference import Posterior
from metamodel.inference.marginals import Floats
from metamodel.inference.nonlinear.solution import DrawnSolution
from metamodel.inference.restated import Restated
from metamodel.progress import progress

DRAWS, DRAWS_PER_TARGET, RUNS_PER_FOLD = 4000, 10, 4
FAINT = 0.05
"""A combination of measured values that varies by less than this share of the noise gives under 0.002 bits."""
LEADING = 4
"""So many principal components of a measurement may have any distribution. The rest are taken as normal."""
BATCH = 128


class DrawnForecast(Narrowing):
    """Values are in sds of their noise."""

    method = "draws"

    def __init__(self, posterior: Posterior, targets: Targets, options: Options, seed: int) -> None:
        components, draws = _draws(posterior, np.concatenate([targets.nodes, options.nodes]), seed)
        own, values = np.hsplit(draws, [len(targets.nodes)])
        states = posterior.solution.states
        held = [np.array([one[switch] == state for one in states])[components] for switch, state in targets.states]
        own = np.column_stack([*held, own])  # the first inputs of a regression act in pairs
        self._order = np.roll(np.arange(own.shape[1]), len(held))
        self.targets, self._seed, self._uncertain = targets, seed, np.ptp(own, axis=0) > 0
        self._own = own[:, self._uncertain]
        self._spreads = self._own.std(axis=0)
        if self._own.shape[1] * DRAWS_PER_TARGET > len(own):
            message = f"{self._own.shape[1]:,} values are too many for {len(own):,} draws. Name fewer, or some times."
            raise InputError(message, ("about",))
        values[:, options.logs] = _logarithms(values[:, options.logs])
        self._values = (values - values.mean(axis=0)) / options.sds
        # Single values share their noise, so that chance does not decide between neighbouring times.
        self._noise = np.random.default_rng([seed, 1]).standard_normal((len(own), 1))

    def _measured(self, rows: Rows) -> Floats:
        """The principal components of the values, with their noise."""
        if len(rows) == 1 and self._values[:, rows].std() > FAINT:
            return self._values[:, rows] + self._noise
        left, spreads, _ = np.linalg.svd(self._values[:, rows], full_matrices=False)
        seen = (left * spreads)[:, spreads > FAINT * np.sqrt(len(left))]
        return np.asarray(seen + np.random.default_rng([self._seed, 2]).standard_normal(seen.shape[::-1]).T)

    def _gains(self, known: Floats, new: Floats) -> Floats:
        """The bits about the targets that each new column adds to those that are known."""
        return (information(np.hstack([known, self._own]), new) - information(known, new)) / math.log(2)

    def bits(self, rows: Rows) -> float:
        leading, rest = np.hsplit(self._measured(rows), [LEADING])
        total = sum(self._gains(leading[:, :index], leading[:, [index]])[0] for index in range(leading.shape[1]))
        if rest.size:
            wide, narrow = (unexplained(inputs, rest) for inputs in (leading, np.hstack([leading, self._own])))
            total += (np.linalg.slogdet(wide.T @ wide)[1] - np.linalg.slogdet(narrow.T @ narrow)[1]) / (2 * np.log(2))
        return max(0.0, float(total))

    def bits_with(self, others: Sequence[Rows], chosen: Rows) -> Floats:
        """Single values share one regression."""
        single, found = np.array([len(rows) == 1 for rows in others]), np.zeros(len(others))
        found[~single] = super().bits_with([rows for rows in others if len(rows) > 1], chosen)
        known, base = self._measured(chosen), self.bits(chosen)
        noise = (
            np.random.default_rng([self._seed, 3]).standard_normal(self._noise.shape) if len(chosen) else self._noise
        )
        for batch in progress(list(batched(np.flatnonzero(single).tolist(), BATCH, strict=False)), "Ranking"):
            values = self._values[:, np.concatenate([others[index] for index in batch])]
            found[list(batch)] = base + self._gains(known, values + noise).clip(0) * (values.std(axis=0) > FAINT)
        return found

    def ratios(self, rows: Rows) -> Floats:
        found, ratios = np.ones(len(self._uncertain)), np.ones(len(self._uncertain))
        if (measured := self._measured(rows)).size:
            found[self._uncertain] = _size(unexplained(measured, self._own)) / self._spreads
        ratios[self._order] = found.clip(0, 1)
        return ratios


def _size(columns: Floats) -> Floats:
    return np.asarray(np.sqrt(np.einsum("ij,ij->j", columns, columns) / len(columns)))


def _draws(posterior: Posterior, nodes: NDArray[np.intp], seed: int) -> tuple[NDArray[np.intp], Floats]:
    """An engine's own draws are related to their neighbours, so runs of them stay together in the folds."""
    solution, fitted = posterior.solution, posterior.fitted
    if isinstance(fitted, DrawnSolution):
        nodes = solution.nodes[nodes] if isinstance(solution, Restated) else nodes
        components, values = fitted.components, fitted.values[:, fitted.columns[nodes]]
    else:
        distinct, places = np.unique(nodes, return_inverse=True)
        components, values = solution.draws(distinct, DRAWS, np.random.default_rng(seed))
        values = values[:, places]
    runs = FOLDS * RUNS_PER_FOLD
    order = np.arange(len(values) // runs * runs).reshape(RUNS_PER_FOLD, FOLDS, -1).swapaxes(0, 1).ravel()
    return components[order], values[order]


def _logarithms(values: Floats) -> Floats:
    """The few values that are not positive count as the least that is."""
    least = np.where(values > 0, values, np.inf).min(axis=0)
    return np.asarray(np.log(np.maximum(values, np.where(np.isfinite(least), least, 1.0))))
