"""How each prediction changes with each parameter, near one set of values."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from metamodel.analysis.predictions import Datasets, calibration_of, changed
from metamodel.diagnostics import marked
from metamodel.errors import InputError
from metamodel.plots import style
from metamodel.plots.estimates import plot_grid
from metamodel.report import Figure, Section
from metamodel.sampling.space import LOG_TEN

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from metamodel.calibration import Fit

MOST_PARAMETERS, MOST_DATASETS = 20, 12


class Sensitivities:
    """See `Fit.sensitivities`."""

    def __init__(self, fit: Fit, datasets: Datasets, at: Mapping[str, float] | None) -> None:
        self.at, self.failure = fit.representative | changed(fit, at), fit.failure
        calibration = calibration_of(fit, datasets)
        likelihood = calibration.likelihood
        space, noise = likelihood.space, likelihood.noise
        values = np.array([[self.at[name] for name in space.names]], dtype=float)
        point = space.coordinates(values)
        for index in np.flatnonzero(~((space.lower - 1e-12 <= point[0]) & (point[0] <= space.upper + 1e-12))):
            raise InputError(f"{values[0, index]:g} is outside its prior. Give a value inside.", (space.names[index],))
        twice, sd = likelihood.predict(likelihood.values(np.r_[point, point]))
        if not np.allclose(twice[:, 0], twice[:, 1], rtol=1e-12, atol=0, equal_nan=True):
            raise InputError(f"{calibration.model.name} is stochastic, so it has no derivatives. Compare predictions.")
        centre, slopes = likelihood.slopes(lambda values, read: likelihood.predict(values, read)[0].T, point)
        if not np.isfinite(slopes).any():
            raise InputError(f"{calibration.model.name} fails at these values, or right beside them. Give others 'at'.")
        centre, slopes = centre.T, slopes[0].T / np.where(space.logarithmic, LOG_TEN * values, 1.0)
        as_given = slopes * np.where(noise.raw, noise.as_given(centre) * noise.log_bases, 1.0)

        table = calibration.points().drop(columns="measured").assign(predicted=noise.as_given(centre)[:, 0])
        table = table.loc[table.index.repeat(len(space))].reset_index(drop=True)
        table["parameter"] = np.tile(space.names, len(centre))
        changes = {"slope": as_given, "per_log": as_given * values, "in_sds": slopes * values / sd[:, :1]}
        self.table = marked(table.assign(**{key: one.ravel() for key, one in changes.items()}), self.failure)
        """`slope` is the derivative; `per_log`, that in the parameter's natural log; `in_sds`, that over the sd."""

    @property
    def by_dataset(self) -> pd.DataFrame:
        """The root mean square of `in_sds` for a change of 10%, by parameter and data set, the largest first."""
        squares = self.table.assign(square=(0.1 * self.table.in_sds) ** 2)
        grid = squares.pivot_table("square", "parameter", "dataset", sort=False, dropna=False) ** 0.5
        return grid.loc[grid.max(axis=1).sort_values(ascending=False).index]

    def _shown(self) -> pd.DataFrame:
        grid = self.by_dataset.head(MOST_PARAMETERS)
        return grid.loc[:, grid.columns.isin(grid.max().nlargest(MOST_DATASETS).index)]

    def plot(self, *, ax: Axes | None = None) -> Axes:
        """The parameters that matter most, by data set."""
        ax = plot_grid(self._shown(), "change for 10% more (sds of the noise)", limits=(0, 2), ax=ax)
        style.warn(ax, self.failure)
        return ax

    def section(self, title: str = "Local sensitivities") -> Section:
        """The plot."""
        text = (
            "How far the predictions of each data set move, in root mean square, if one parameter rises by 10% and "
            "the others stay. This holds near one set of values, and says nothing of parameters that offset each other."
        )
        rows, columns = self._shown().shape
        caption = f"The {rows} parameters that matter most." if rows < len(self.by_dataset) else "Darker matters more."
        numbers = marked(self.by_dataset.reset_index(), self.failure)
        size = (0.5 * columns + 0.3, 0.19 * rows + 0.2)
        return Section(title, text, [Figure("sensitivities", caption, lambda ax: self.plot(ax=ax), numbers, size)])
