"""Estimates beside measurements that the fit did not see."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from metamodel.analysis.predictions import Datasets, Predictions
from metamodel.calibration.summaries import quantiles
from metamodel.diagnostics import marked
from metamodel.errors import InputError
from metamodel.graph.measurements import Measurements
from metamodel.plots import style
from metamodel.plots.estimates import plot_comparison
from metamodel.report import Figure, Section, Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from metamodel.calibration import Fit

ANY_SD = "abs(1)"
"""A formula, since a bare number is refused beside values whose unit is converted."""


class Comparison:
    """See `Fit.compare`."""

    def __init__(self, fit: Fit, measured: Mapping[str, ArrayLike] | Datasets) -> None:
        self.failure = fit.failure
        own = _predictions(fit, measured) if isinstance(measured, Mapping) else Predictions(fit, _noiseless(measured))
        noise, points = own.noise, own.points
        with np.errstate(all="ignore"):
            value, estimates = (
                np.where(noise.log_bases > 0, np.exp(one * noise.log_bases), one)
                for one in (noise.observed, own.centre)
            )
            decades = np.log10(np.where((estimates / value > 0) & (value != 0), estimates / value, np.nan))
        if isinstance(measured, Mapping):
            quantity = points.observable
        else:
            several = points.dataset.duplicated(keep=False)
            quantity = points.dataset.where(~several, points.dataset + ": " + points.observable)
        table = points[["condition", "time"]].assign(measured=value[:, 0], **quantiles(estimates))
        table.insert(0, "quantity", quantity)
        table = table.assign(
            inside=table.measured.between(table.q05, table.q95),
            share_below=(estimates < value).mean(axis=1),
            log10_ratio=np.median(decades, axis=1),
            error_decades=abs(decades).mean(axis=1),
        )
        unused = [
            key for key, blank in (("condition", points.condition == ""), ("time", points.time.isna())) if all(blank)
        ]
        self.table = marked(table.drop(columns=unused), self.failure)
        """`log10_ratio` is that of the median to the measurement; `error_decades` is its mean size over the draws."""

    def plot(self, *, ax: Axes | None = None) -> Axes:
        """Each estimate's 90% interval, and the measurements."""
        ax = plot_comparison(self.table, ax=ax)
        style.warn(ax, self.failure)
        return ax

    def section(self, title: str = "Estimates and measurements") -> Section:
        """The plot and the table."""
        table = self.table
        text = f"Measurements inside the 90% interval of their estimate: {table.inside.sum()} of {len(table)}."
        size = (3.1, 0.3 + 0.2 * table.quantity.nunique())
        figure = Figure(
            "estimates", "The fit did not see these measurements.", lambda ax: self.plot(ax=ax), table, size
        )
        return Section(title, text, [figure], [Table("estimates-table", "", table)])


def _predictions(fit: Fit, measured: Mapping[str, ArrayLike]) -> Predictions:
    formulas = list(measured)
    if not formulas:
        raise InputError("there is nothing to compare. Give a measured value for a parameter, as in {'k': 0.1}.")
    datasets: list[Measurements] = []
    try:
        for formula, values in measured.items():
            datasets.append(Measurements(str(len(datasets)), formula, values=np.ravel(values).tolist(), sd=1.0))
        return Predictions(fit, datasets)
    except InputError as error:
        index = len(datasets) if len(datasets) < len(formulas) else int(error.place[0]) if error.place else None
        raise InputError(error.message, () if index is None else (str(formulas[index]),)) from None


def _noiseless(datasets: Datasets) -> Datasets:
    """The noise plays no part, so none need be given."""
    given = datasets if isinstance(datasets, list | tuple) else [datasets]
    return [one.replace(sd=ANY_SD) if isinstance(one, Measurements) and _needs_sd(one) else one for one in given]  # type: ignore[misc]


def _needs_sd(dataset: Measurements) -> bool:
    return dataset.data.sd is None or bool(np.isnan(dataset.data.sd).any())
