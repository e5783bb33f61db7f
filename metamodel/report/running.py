"""What a report says of the models that run: the fit of each after its update, and the surrogates."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING

import pandas as pd

from metamodel.backpropagation.updated import FIT_COLUMNS
from metamodel.diagnostics import marked
from metamodel.plots import plot_fit
from metamodel.report.figure import Figure
from metamodel.report.section import Section, Table
from metamodel.report.summary import Finding
from metamodel.report.wording import listed, number

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from metamodel.backpropagation import Updated
    from metamodel.inference import Posterior

MOST_FIGURES = 9


def fit_table(updated: Mapping[str, Updated]) -> pd.DataFrame:
    """A row for each model and data set."""
    rows = [(name, *row) for name, own in updated.items() for row in own.fit[FIT_COLUMNS].itertuples(index=False)]
    return pd.DataFrame(rows, columns=["model", *FIT_COLUMNS])


def findings(fit: pd.DataFrame) -> Iterator[Finding]:
    """The root mean square error over all of each model's data, and any run that failed."""
    errors, fit = [], fit[fit[["rmse_before", "rmse", "r2_before", "r2"]].notna().any(axis=1)]
    for model, rows in fit.groupby("model", sort=False):
        if rows.rmse.isna().all() and rows.r2.isna().all():
            yield Finding(f"{model} fails when it is run at its updated values.", "warning")
        elif len(rows := rows[rows.rmse.notna()]):
            before, after = (
                (rows[key] ** 2 @ rows["values"] / rows["values"].sum()) ** 0.5 for key in FIT_COLUMNS[2:4]
            )
            errors.append(f"{model} by {after:.2g} sds ({number(before, 2)} before)")
    if errors:
        yield Finding(f"Run once more, the updated models miss their data: {listed(errors, 6)}. About 1 is right.")


def fits(updated: Mapping[str, Updated]) -> Iterator[Section]:
    """The worst fits have figures."""
    if not len(table := fit_table(updated)):
        return
    figures = []
    for row in table.loc[table.rmse.fillna(1e300).nlargest(MOST_FIGURES).index.sort_values()].itertuples():
        own = updated[row.model]
        assert own.rerun is not None
        numbers = marked(own.rerun.curves[own.rerun.curves.source == row.source], own.failure)
        plot = partial(_plot, own, row.source)
        figures.append(Figure(f"fit-{row.model}-{row.source}", f"{row.model} against {row.source}", plot, numbers))
    text = [
        "These are runs of the original models, not of their surrogates: at the values that each came with (before), "
        "and at its updated ones (after). Both have the inputs of the same posterior draw. The RMSE is in the data's "
        "sds, so about 1 is right."
        + " A stochastic model is averaged over several runs, and its own chance adds to that."
        * any(own.rerun and own.rerun.task.stochastic for own in updated.values()),
        f"The figures show the {MOST_FIGURES} worst of {len(table):,}." * (len(table) > MOST_FIGURES),
    ]
    headings = ["model", "data", "values", "RMSE before", "RMSE after", "R² before", "R² after"]
    yield Section("Fit of the updated models", text, figures, [Table("fit", "", table.set_axis(headings, axis=1))])


def _plot(updated: Updated, source: str, ax: Axes) -> None:
    plot_fit(updated, source, ax=ax)


def surrogates(posterior: Posterior) -> Iterator[Section]:
    """What stood for each model that runs."""
    if not posterior.metamodel.converted or not len(rows := posterior.surrogates()):
        return
    table = rows[["model", "output", "kind"]].assign(
        **{
            "runs learned from": rows.runs,
            "runs in all": rows.spent,
            "runs tested on": rows.held_out,
            "error": rows.error.map(lambda error: "< 0.001%" if error < 1e-5 else f"{number(100 * error, 2)}%"),
            "coverage": rows.coverage.map("{:.0%}".format),
        }
    )
    text = (
        "A surrogate stood for each model that runs. The error is that on runs which it had not learned from, as a "
        "share of the output's range. The coverage is that of its 90% intervals. The diagnostics say whether the error "
        "matters."
    )
    yield Section("Surrogates", text, tables=[Table("surrogates", "", table)])
