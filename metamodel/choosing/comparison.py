"""Models side by side, by how well they predict what is left out."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from metamodel.choosing.loo import Loo
from metamodel.diagnostics import Diagnostic, failure_of, marked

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
        """What was left out at a time, such as a "point" or a "cell"."""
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
        columns = ["model", "elpd_loo", "se", "elpd_diff", "dse", "weight", *["p_loo"] * int(table.p_loo.notna().any())]
        return table[columns].assign(leave_out=self.leave_out)

    def table(self) -> pd.DataFrame:
        """Best first. `elpd_diff` is from the best, `dse` its standard error, and `weight` that of stacking."""
        return marked(self._table.copy(), self.failure)

    def verdict(self) -> str:
        """Which model predicts best, and which others cannot be told from it."""
        return f"{self._finding()} {self.failure}".strip()

    def _finding(self) -> str:
        from metamodel.report.wording import counted, listed

        best, others = self._table.iloc[0], self._table.iloc[1:]
        close = others.model[-others.elpd_diff < np.fmax(2 * others.dse, SMALL_DIFFERENCE)]
        count = len(self.results[best.model].pointwise())
        found = f"Leaving out one {self.leave_out} at a time, {best.model} predicts best"
        found += f", but cannot be told from {listed(close)}." if len(close) else ", by more than twice the error."
        return found + (f" With {counted(count, self.leave_out)}, standard errors are rough." if count < FEW else "")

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
        title, rounded = f"Comparison of models, by {self.leave_out}", table.round({"weight": 3})
        return Section(title, self.verdict(), [figure], [Table(f"models by {self.leave_out}", listed, rounded)])

    def __repr__(self) -> str:
        return f"{self.table().to_string(index=False, float_format='{:.2f}'.format)}\n{self.verdict()}"
