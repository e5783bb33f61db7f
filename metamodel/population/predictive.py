"""Posterior predictive checks of each cell."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from metamodel.diagnostics import marked
from metamodel.errors import InputError
from metamodel.population.kernel.arrays import Floats
from metamodel.population.pointwise import Cell, evenly
from metamodel.progress import progress

if TYPE_CHECKING:
    from metamodel.population.fit import PopulationFit

DRAWS, FEWEST_DRAWS, MOST_RUNS = 1000, 200, 100_000
"""By default a cell has the paper's number of draws, or fewer where that would take more than so many runs."""
PLAIN_EXCESS, PLAIN_P, PLAIN_SHARE = 0.2, 0.01, 0.25
"""A trace's residuals are plainly correlated at that excess and p, and a fit's if that share of its traces' are."""


class PopulationPredictive:
    """See `PopulationFit.predictive`."""

    def __init__(self, fit: PopulationFit, draws: int | None = None, seed: int = 0) -> None:
        problem, traces = fit.sample.problem, fit.population.traces
        draws = min(DRAWS, max(FEWEST_DRAWS, MOST_RUNS // problem.cells)) if draws is None else draws
        if not isinstance(draws, int | np.integer) or draws < 20:
            raise InputError(f"draws is {draws!r}. Give a whole number, 20 or more.")
        states, rng = evenly(fit.sample.states, draws), np.random.default_rng(seed)
        bands, errors = np.empty((4, len(problem.data.observed))), []
        for index in progress(range(problem.cells), "Predicting cells"):
            cell = Cell(problem, index, states.noise)
            replicates = cell.replicates(predicted := cell.predicted(states.points[:, index]), rng)
            bands[:, cell.values] = [predicted.mean(axis=0), *np.quantile(replicates, [0.05, 0.5, 0.95], axis=0)]
            for channel, start, end in zip(traces.channels, cell.data.starts[:-1], cell.data.starts[1:], strict=True):
                if end > start:
                    observed, own = cell.data.observed[start:end], predicted[:, start:end]
                    found = _errors(observed, own, replicates[:, start:end], bands[:, cell.values][:, start:end])
                    errors.append({"cell": traces.cells[index], "channel": channel} | found)
        table = traces.table().assign(**dict(zip(("fitted", "q05", "q50", "q95"), bands, strict=True)))
        self.failure = fit.failure
        self.table = marked(table.assign(inside=table.value.between(table.q05, table.q95)), fit.failure)
        """For each value: the model's posterior mean (`fitted`), and quantiles of new data. Times are the source's."""
        self.errors = marked(pd.DataFrame(errors), fit.failure)
        """For each cell and channel. `p` is the share of draws whose replicate is more autocorrelated than the data."""

    @property
    def correlated(self) -> bool:
        """Whether the residuals are plainly more correlated in time than the fit's noise."""
        errors = self.errors
        plain = (errors.autocorrelation - errors.autocorrelation_replicates > PLAIN_EXCESS) & (errors.p < PLAIN_P)
        return bool(plain.mean() >= PLAIN_SHARE)


def _errors(observed: Floats, predicted: Floats, replicates: Floats, bands: Floats) -> dict[str, float]:
    own, others = _autocorrelation(observed - predicted), _autocorrelation(replicates - predicted)
    mse = float(np.mean((observed - bands[0]) ** 2))
    return {
        "count": len(observed),
        "mse": mse,
        "rmse": mse**0.5,
        "inside": np.mean((bands[1] <= observed) & (observed <= bands[3])),
        "autocorrelation": own.mean(),
        "autocorrelation_replicates": others.mean(),
        "p": np.mean(others >= own) if len(observed) > 2 else np.nan,
    }


def _autocorrelation(residuals: Floats) -> Floats:
    """Of each row, between neighbouring values. Too short a trace has none."""
    centred = residuals - residuals.mean(axis=1, keepdims=True)
    squares = np.vecdot(centred, centred) * (centred.shape[1] > 2)
    return np.asarray(np.vecdot(centred[:, 1:], centred[:, :-1]) / np.where(squares > 0, squares, np.nan))
