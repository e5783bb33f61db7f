"""Posterior predictive checks, of the fitted data or of data that were held out."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from metamodel.analysis.predictions import Datasets, Predictions, calibration_of, predicted
from metamodel.analysis.series import Series, series_of
from metamodel.analysis.spline import smoothed
from metamodel.calibration.summaries import QUANTILES, quantiles
from metamodel.diagnostics import marked
from metamodel.errors import InputError, unknown
from metamodel.formulas import Name
from metamodel.plots import style
from metamodel.plots.predictions import plot_predictions
from metamodel.priors.base import Floats
from metamodel.report import Figure, Section, Table
from metamodel.report.wording import counted, listed

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from metamodel.calibration import Fit

CURVE_DRAWS, MOST_FIGURES, MOST_ROWS = 400, 12, 24


class Predictive:
    """See `Fit.predictive`."""

    def __init__(self, fit: Fit, datasets: Datasets = None, at: Mapping[str, float] | None = None) -> None:
        self.fit, self.held_out, self.failure = fit, datasets is not None, fit.failure
        self._own = Predictions(fit, datasets, at=at)
        self._series = series_of(self._own.calibration)
        self.failed = self._own.failed
        """The number of draws that are left out, because the model fails at them."""

    @cached_property
    def table(self) -> pd.DataFrame:
        """Each measurement, with the quantiles of its prediction and of a ``new_`` measurement, which has noise too."""
        own, noise = self._own, self._own.noise
        with np.errstate(all="ignore"):
            new = noise.draw(own.centre, own.sd, np.random.default_rng(0))
            density = np.logaddexp.reduce(noise.log_density(own.centre, own.sd), axis=1) - math.log(new.shape[1])
        columns = quantiles(own.centre) | quantiles(new, "new_")
        table = own.points.assign(**{key: noise.as_given(column[:, None])[:, 0] for key, column in columns.items()})
        inside = (table.new_q05 <= table.measured) & (table.measured <= table.new_q95)
        return marked(table.assign(sd=np.median(own.sd, axis=1), inside=inside, log_density=density), self.failure)

    def scores(self, by: str | Sequence[str] = "dataset") -> pd.DataFrame:
        """How well the measurements of each ``dataset``, ``observable`` or ``condition`` are predicted.

        `rmse` is that of the median, and `r2` is against a separate mean for each series. Both are on the scale of the
        noise. `coverage` is the share inside the 90% interval of a new measurement.
        """
        keys, own = [by] if isinstance(by, str) else list(by), self._own
        for key in sorted(set(keys) - set(columns := ("dataset", "observable", "condition"))):
            raise unknown("column", key, columns)
        observed, (mean, spline), rows = own.noise.observed[:, 0], self._references, []
        for names, part in self.table.groupby(keys, sort=False):
            at = part.index.to_numpy()
            errors, spread = observed[at, None] - own.centre[at], np.square(observed[at] - mean[at]).sum()
            spread = spread if spread > 1e-24 * np.square(observed[at]).sum() else np.nan
            low, middle, high = quantiles(1 - np.square(errors).sum(axis=0) / spread).values()
            row = dict(zip(keys, names, strict=True)) | {"count": len(at), "coverage": part.inside.mean()}
            row |= {"rmse": np.sqrt(np.mean(np.median(errors, axis=1) ** 2)), "r2": middle, "r2_q05": low}
            row |= {"r2_q95": high, "r2_spline": 1 - np.square(observed[at] - spline[at]).sum() / spread}
            rows.append(row | {"log_density": part.log_density.sum(skipna=False)})
        return marked(pd.DataFrame(rows), self.failure)

    @cached_property
    def _references(self) -> tuple[Floats, Floats]:
        """What the mean of its series, and the spline through it, make of each measurement."""
        observed = self._own.noise.observed[:, 0]
        mean, spline = np.empty(len(observed)), np.full(len(observed), np.nan)
        for series in self._series:
            mean[series.rows] = observed[series.rows].mean()
            if series.along:
                x = np.log(series.x.clip(series.x[series.x > 0].min() / 10)) if series.logarithmic else series.x
                single = np.ptp(x) == 0
                spline[series.rows] = mean[series.rows] if single else smoothed(x, observed[series.rows])
        return mean, spline

    @cached_property
    def curves(self) -> pd.DataFrame:
        """The median and the 90% band of the prediction, between the measured times or doses too."""
        lines = [(series, series.grid(self._own.calibration)) for series in self._series if series.along]
        columns = ["dataset", "observable", "series", "along", "x", "q05", "q50", "q95"]
        if not lines:
            return pd.DataFrame(columns=columns)
        dense = calibration_of(self.fit, [series.on(grid, f"curve {i}") for i, (series, grid) in enumerate(lines)])
        draws = self._own.draws.iloc[:: max(1, len(self._own.draws) // CURVE_DRAWS)]
        centre = dense.likelihood.noise.as_given(predicted(dense, draws)[0])
        bands = pd.DataFrame(centre).quantile([*QUANTILES.values()], axis=1).to_numpy()
        rows = [(*_named(series), series.along, x) for series, grid in lines for x in grid]
        table = pd.DataFrame(rows, columns=columns[:5]).assign(**dict(zip(columns[5:], bands, strict=True)))
        return marked(table, self.failure)

    @cached_property
    def panels(self) -> dict[str, list[Series]]:
        """What shares a plot, by its title: one observable of a data set, or single values that are on one scale."""
        groups: dict[object, list[Series]] = {}
        for series in self._series:
            own = series.dataset
            single = not series.along and own.count == 1
            key = (own.base, own.transformed, own.unit) if single else (own.name, series.along and _named(series)[1])
            groups.setdefault(key, []).append(series)
        firsts = [group[0].dataset.name for group in groups.values()]
        return {
            listed(dict.fromkeys(series.dataset.name for series in group))
            + (f": {group[0].first.observable}" if firsts.count(first) > 1 else ""): group
            for first, group in zip(firsts, groups.values(), strict=True)
        }

    def _panel(self, name: str | None) -> list[Series]:
        if name in self.panels or (name is None and len(self.panels) == 1):
            return self.panels[name or next(iter(self.panels))]
        if name is None:
            raise InputError(f"say what to plot: {listed(map(repr, self.panels), 8)}.")
        own = [series for series in self._series if series.dataset.name == name]
        if len({str(series.first.observable) for series in own}) != 1:
            raise unknown("plot", name, self.panels)
        return own

    def layers(self, name: str | None = None) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The measurements and the curves of one of the `panels`, or of a data set."""
        group = self._panel(name)
        points = pd.concat([self.table.iloc[one.rows].assign(series=one.label, x=one.x) for one in group])
        keys = {_named(series) for series in group}
        chosen = [key in keys for key in zip(*(self.curves[k] for k in self.curves.columns[:3]), strict=True)]
        return points, self.curves.loc[chosen]

    def plot(self, name: str | None = None, *, ax: Axes | None = None, against: Predictive | None = None) -> Axes:
        """One of the `panels`, or a data set. `against` adds another fit's prediction of the same, in grey."""
        series, calibration = self._panel(name)[0], self._own.calibration
        own, model, observable = series.dataset, calibration.model, series.first.observable
        units = {key: one.unit for key, one in {**model.available, **model.inputs, **calibration.declared}.items()}
        unit = own.unit or (units.get(observable.name) if isinstance(observable, Name) else None)
        what = "value" if not series.along else str(observable) if len(str(observable)) <= 40 else own.name
        what = f"{what}, relative" if own.relative_to is not None else what
        what = f"{own.transform} of {what}" if own.transformed else what
        y = style.with_unit(what, None if own.relative_to is not None or own.scale is not None else unit)
        x = style.with_unit(series.along, model.time_unit if series.along == "time" else units.get(series.along))
        options: dict[str, Any] = {"log_x": series.logarithmic, "log_y": bool(own.base) and not own.transformed}
        ax = plot_predictions(
            *self.layers(name), x, y, **options, other=against.layers(name) if against else None, ax=ax
        )
        style.warn(ax, self.failure or (against.failure if against else ""))
        return ax

    def figure(self, name: str | None = None, *, against: Predictive | None = None, caption: str = "") -> Figure:
        """The `plot`, for a report."""
        name, (points, curves) = name or next(iter(self.panels)), self.layers(name)
        numbers = pd.concat([points, curves], ignore_index=True)
        if against:
            other = pd.concat(against.layers(name), ignore_index=True)
            numbers = numbers.assign(**{f"other_{key}": other[key] for key in ("q05", "q50", "q95")})
        size = (3.1, 1.9 if len(curves) else 0.3 + 0.2 * min(len(points), 2 * MOST_ROWS))
        stem = f"{'held-out' if self.held_out else 'fit'}-{name}"
        return Figure(stem, caption or name, lambda ax: self.plot(name, ax=ax, against=against), numbers, size)

    def section(self, title: str = "", most: int = MOST_FIGURES) -> Section:
        """The `scores`, and at `most` so many plots: those with the least coverage."""
        inside = self.table.inside.to_numpy()
        coverage = {name: inside[[r for one in group for r in one.rows]].mean() for name, group in self.panels.items()}
        shown = sorted(coverage, key=coverage.__getitem__)[:most]
        text = [
            "A line is the median prediction, and a band its 90% interval. A thin bar is the 90% interval of a new "
            "measurement, which has noise too; the coverage is the share of the measurements inside it. R² is against "
            "a separate mean for each series, and a smoothing spline shows how much of that a smooth curve can explain."
        ]
        if left_out := [name for name in coverage if name not in shown]:
            text.append(f"Not plotted, and covered at least as well as those that are: {listed(left_out, 8)}.")
        if self.failed:
            text.append(f"Left out, because the model fails at them: {counted(self.failed, 'draw')}.")
        return Section(
            title or ("Held-out data" if self.held_out else "Fit to the data"),
            text,
            [self.figure(name) for name in coverage if name in shown],
            [Table("held-out-scores" if self.held_out else "fit-scores", "On the scale of the noise.", self.scores())],
        )


def _named(series: Series) -> tuple[str, str, str]:
    return series.dataset.name, str(series.first.observable), series.label
