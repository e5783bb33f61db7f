"""Posterior predictive checks of each cell."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from metamodel.diagnostics import marked
from metamodel.errors import InputError
from metamodel.population.kernel.arrays import Floats
from metamodel.population.kernel.likelihood import EXTREME
from metamodel.population.pointwise import Cell, evenly
from metamodel.progress import progress

if TYPE_CHECKING:
    from metamodel.population.fit import PopulationFit

DRAWS, FEWEST_DRAWS, MOST_RUNS = 1000, 200, 100_000
"""By default a cell has the paper's number of draws, or fewer where that would take more than so many runs."""
PLAIN_EXCESS, PLAIN_P, PLAIN_SHARE = 0.2, 0.01, 0.25
"""A trace's residuals are plainly correlated at that excess and p, and a fit's if that share of its traces' are."""
MISSED = ((0.1, 2.5), (0.04, 7.0))
"""A trace is missed if its misfit is such a share of its range, and so many times the noise from frame to frame."""
FEWEST_VALUES = 8
"""A shorter trace cannot tell slow residuals from quick ones."""
PLAIN_LIKENESS, BINS = 0.1, 24
"""Cells' residuals share a shape if their mean cosine, over so many spans of time, is above that."""


class PopulationPredictive:
    """See `PopulationFit.predictive`."""

    def __init__(self, fit: PopulationFit, draws: int | None = None, seed: int = 0) -> None:
        problem, traces = fit.sample.problem, fit.population.traces
        draws = min(DRAWS, max(FEWEST_DRAWS, MOST_RUNS // problem.cells)) if draws is None else draws
        if not isinstance(draws, int | np.integer) or draws < 20:
            raise InputError(f"draws is {draws!r}. Give a whole number, 20 or more.")
        states, rng = evenly(fit.sample.states, draws), np.random.default_rng(seed)
        table, bands, errors = traces.table(), np.empty((5, len(problem.data.observed))), []
        shapes = {channel: _Shapes(own.to_numpy()) for channel, own in table.groupby("channel").time}
        for index in progress(range(problem.cells), "Predicting cells"):
            cell = Cell(problem, index, states.noise)
            fitted, replicates = cell.replicates(predicted := cell.predicted(states.points[:, index]), rng)
            quantiles, times = np.quantile(replicates, [0.05, 0.5, 0.95], axis=0), table.time.to_numpy()[cell.values]
            bands[:, cell.values] = [predicted.mean(axis=0), fitted.mean(axis=0), *quantiles]
            residuals = np.stack([cell.data.observed - fitted, replicates - fitted])
            for channel, start, end in zip(traces.channels, cell.data.starts[:-1], cell.data.starts[1:], strict=True):
                if end > start:
                    own = slice(start, end)
                    found = _errors(cell.data.observed[own], residuals[..., own], bands[:, cell.values][:, own])
                    errors.append({"cell": traces.cells[index], "channel": channel} | found)
                    shapes[channel].add(times[own], residuals[..., own])
        table = table.assign(**dict(zip(("model", "fitted", "q05", "q50", "q95"), bands, strict=True)))
        self.failure = fit.failure
        self.table = marked(table.assign(inside=table.value.between(table.q05, table.q95)), fit.failure)
        """For each value: the `model`'s mean, that with the error of scaling (`fitted`), and new data's quantiles."""
        self.errors = marked(pd.DataFrame(errors), fit.failure)
        """For each cell and channel. `p` is the share of draws whose replicate is more autocorrelated than the data."""
        self.misfits = marked(pd.DataFrame(_misfits(self.errors, shapes)), fit.failure)
        """For each channel, whether the model leaves a `systematic` misfit: a large one, or one that cells share."""

    @property
    def correlated(self) -> bool:
        """Whether the residuals are plainly more correlated in time than the fit's noise."""
        errors = self.errors
        plain = (errors.autocorrelation - errors.autocorrelation_replicates > PLAIN_EXCESS) & (errors.p < PLAIN_P)
        return bool(plain.mean() >= PLAIN_SHARE)


class _Shapes:
    """How alike the residuals of one channel are among cells, whose times need not be the same."""

    def __init__(self, times: Floats) -> None:
        self.edges = np.unique(np.quantile(times, np.arange(1, BINS) / BINS, method="lower"))
        self.total, self.squares, self.count = np.zeros((2, 1, 1)), np.zeros((2, 1)), 0

    def add(self, times: Floats, residuals: Floats) -> None:
        """A cell's `residuals`: the data's and the replicates', by draw and value."""
        spans = self.edges.searchsorted(times)[:, None] == np.arange(len(self.edges) + 1)
        sums = residuals @ (spans / np.sqrt(spans.sum(axis=0).clip(1)))
        units = sums / np.linalg.norm(sums, axis=-1, keepdims=True).clip(np.finfo(float).tiny)
        self.total, self.squares, self.count = (
            self.total + units,
            self.squares + np.vecdot(units, units),
            self.count + 1,
        )

    def test(self) -> tuple[float, float]:
        """The mean cosine between two cells' residuals, and the share of draws in which the replicates' is greater."""
        if self.count < 2:
            return np.nan, np.nan
        own, others = (np.vecdot(self.total, self.total) - self.squares) / (self.count * (self.count - 1))
        return float(own.mean()), float(np.mean(others >= own))


def _misfits(errors: pd.DataFrame, shapes: Mapping[Hashable, _Shapes]) -> Iterator[dict[str, object]]:
    for channel, own in errors.groupby("channel", sort=False):
        likeness, p = shapes[channel].test()
        large, alike = own.missed.mean() >= PLAIN_SHARE, likeness > PLAIN_LIKENESS and p < PLAIN_P
        row = {"channel": channel, "cells": len(own), "missed": own.missed.sum(), "misfit": own.misfit.median()}
        yield row | {"likeness": likeness, "p": p, "large": large, "alike": alike, "systematic": large or alike}


def _errors(observed: Floats, residuals: Floats, bands: Floats) -> dict[str, float]:
    own, others = map(_autocorrelation, residuals)
    model, fitted, lower, _, upper = bands
    mse = float(np.mean((observed - fitted) ** 2))
    return {
        "count": len(observed),
        "mse": mse,
        "rmse": mse**0.5,
        "mse_model": float(np.mean((observed - model) ** 2)),
        "inside": np.mean((lower <= observed) & (observed <= upper)),
        "autocorrelation": own.mean(),
        "autocorrelation_replicates": others.mean(),
        "p": np.mean(others >= own) if len(observed) > 2 else np.nan,
    } | _misfit(observed, model, fitted)


def _misfit(observed: Floats, model: Floats, fitted: Floats) -> dict[str, float]:
    """The slow part of the residuals, with any error of scaling that is more than noise of their size can cause."""
    if len(observed) < FEWEST_VALUES or not (span := np.ptp(observed)):
        return {"misfit": np.nan, "missed": False}
    total, quick = np.mean((observed - fitted) ** 2), np.mean(np.diff(observed - fitted) ** 2) / 2
    hidden = np.sqrt(np.mean((fitted - model) ** 2)) - np.sqrt(EXTREME * total) * max(1, abs(model).max())
    slow = np.sqrt(max(total - quick, 0) + max(hidden, 0) ** 2)
    return {"misfit": slow / span, "missed": any(slow > max(a * span, b * np.sqrt(quick)) for a, b in MISSED)}


def _autocorrelation(residuals: Floats) -> Floats:
    """Of each row, between neighbouring values. Too short a trace has none."""
    centred = residuals - residuals.mean(axis=1, keepdims=True)
    squares = np.vecdot(centred, centred) * (centred.shape[1] > 2)
    return np.asarray(np.vecdot(centred[:, 1:], centred[:, :-1]) / np.where(squares > 0, squares, np.nan))
