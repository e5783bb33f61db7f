"""Comparing models of the same traces by how well they predict what is left out."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from metamodel.diagnostics import Diagnostic, failure_of, marked
from metamodel.errors import InputError
from metamodel.population.fit import PopulationFit
from metamodel.population.loo import Loo, LooOptions

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from metamodel.report.section import Section

SMALL_DIFFERENCE, FEW = 4.0, 100
"""Below either, `dse` is not to be relied on (Sivula et al., arXiv:2008.10296, whose limits ArviZ uses)."""


@dataclass(frozen=True, eq=False, repr=False)
class ModelComparison:
    """`results` are those of cross-validation, by the models' names."""

    results: Mapping[str, Loo]

    @property
    def leave_out(self) -> str:
        """Whether a "point" or a "cell" was left out at a time."""
        return next(iter(self.results.values())).leave_out

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """The checks of each model's fit and cross-validation."""
        each = self.results.items()
        return [replace(check, name=f"{name}: {check.name}") for name, one in each for check in one.diagnostics]

    @cached_property
    def failure(self) -> str:
        """A sentence that names the diagnostics that failed. Empty if none did."""
        return failure_of(self.diagnostics)

    @cached_property
    def _table(self) -> pd.DataFrame:
        from arviz_stats.loo import compare

        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="arviz_stats")  # the diagnostics and the section say the same
            table = compare({name: one.to_arviz() for name, one in self.results.items()}, round_to="none")
        table = table.rename(columns={"elpd": "elpd_loo", "p": "p_loo"}).rename_axis("model").reset_index()
        return table[["model", "elpd_loo", "se", "elpd_diff", "dse", "weight", "p_loo"]].assign(
            leave_out=self.leave_out
        )

    def table(self) -> pd.DataFrame:
        """Best first. `elpd_diff` is from the best, `dse` its standard error, and `weight` that of stacking."""
        return marked(self._table.copy(), self.failure)

    def verdict(self) -> str:
        """Which model predicts best, and which others cannot be told from it."""
        from metamodel.report.wording import counted, listed

        best, others = self._table.iloc[0], self._table.iloc[1:]
        close = others.model[-others.elpd_diff < np.maximum(2 * others.dse, SMALL_DIFFERENCE)]
        count = len(self.results[best.model].pointwise())
        found = f"Leaving out one {self.leave_out} at a time, {best.model} predicts best"
        found += f", but cannot be told from {listed(close)}." if len(close) else ", by more than twice the error."
        found += f" With {counted(count, self.leave_out)}, standard errors are rough." if count < FEW else ""
        return f"{found} {self.failure}".strip()

    def plot(self, ax: Axes | None = None) -> Axes:
        """Each model's difference from the best, with one and two standard errors."""
        from metamodel.plots import style

        table = self._table
        ax, rows = style.prepared(ax, 1.3 + 0.3 * len(table)), np.arange(len(table))
        ax.axvline(0, color=style.GREY, linewidth=0.8, linestyle=":")
        for errors, width in ((2 * table.dse, 0.9), (table.dse, 2.4)):
            ax.hlines(rows, table.elpd_diff - errors, table.elpd_diff + errors, color=style.BLUE, linewidth=width)
        ax.plot(table.elpd_diff, rows, "o", color=style.INK, markersize=4)
        style.name_rows(ax, list(table.model))
        style.label(ax, f"elpd less the best, leaving out {self.leave_out}s")
        style.warn(ax, self.failure)
        return ax

    def section(self) -> Section:
        """For a report."""
        from metamodel.report.figure import Figure
        from metamodel.report.section import Section, Table

        name, table = f"comparison by {self.leave_out}", self.table()
        shown = "Each model's expected log predictive density (elpd) less the best, with one and two standard errors."
        figure = Figure(name, shown, self.plot, table, (3.1, 0.4 + 0.3 * len(table)))
        listed = "A higher elpd is better. The weights are those of the mixture of models that predicts best."
        title = f"Comparison of models, by {self.leave_out}"
        return Section(title, self.verdict(), [figure], [Table(f"models by {self.leave_out}", listed, table)])

    def __repr__(self) -> str:
        return f"{self.table().to_string(index=False, float_format='{:.2f}'.format)}\n{self.verdict()}"


def compare_models(fits: Mapping[str, PopulationFit | Loo], **options: Any) -> ModelComparison:
    """Compare fits to the same traces, by their names. `options`, such as `leave_out`, are those of their `loo`.

    A result of `loo` may stand for its fit.
    """
    if not isinstance(fits, Mapping) or len(named := {str(name): one for name, one in fits.items()}) < 2:
        raise InputError("expected two or more fits by name, as in {'model 1': fit1, 'model 2': fit2}.")
    for name, one in named.items():
        if not isinstance(one, PopulationFit | Loo):
            raise InputError(f"expected the fit of a Population, or its loo(), but got {one!r:.40}.", (name,))
    done = {name: one.leave_out for name, one in named.items() if isinstance(one, Loo)}
    options = {"leave_out": next(iter(done.values()), "point")} | options
    unit = LooOptions(**options).leave_out
    for name in (name for name, own in done.items() if own != unit):
        raise InputError(f"this leaves out {done[name]}s, not {unit}s. Give all the same leave_out.", (name,))
    data = {name: one.data if isinstance(one, Loo) else one.population.traces.table() for name, one in named.items()}
    first, *others = data
    for name in others:
        if difference := _difference(data[name], data[first]):
            fix = "Fit every model to the same traces, with the same steps."
            raise InputError(f"its data are not those of {first}: {difference}. {fix}", (name,))
    return ModelComparison({name: one if isinstance(one, Loo) else one.loo(**options) for name, one in named.items()})


def _difference(one: pd.DataFrame, other: pd.DataFrame) -> str:
    """Channels are not compared by name, since each model has its own formula for what was observed."""
    if len(one) != len(other):
        return f"it has {len(one):,} values, not {len(other):,}"
    if (one.cell != other.cell).any():
        return "its cells have other names, lengths or order"
    for column in ("time", "value"):
        differ = abs(one[column] - other[column]) > 1e-9 * abs(other[column]).groupby(other.channel).transform("max")
        for row in one.index[differ][:1]:
            return f"cell {one.cell[row]} has the {column} {one[column][row]:g} in place of {other[column][row]:g}"
    return ""
