"""A model that runs against its data, as it came and as it was updated."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from metamodel.errors import InputError, unknown
from metamodel.formulas import Name
from metamodel.graph.points import ONE
from metamodel.plots import style
from metamodel.plots.variable import FEW_POINTS

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from metamodel.backpropagation import Updated


def plot_fit(updated: Updated, source: str | None = None, *, ax: Axes | None = None) -> Axes:
    """The runs of `Updated.fit` over the data set in one of its rows, by default the first."""
    if not (fit := updated.rerun):
        raise InputError(
            f"{updated.model.name} has no fit. That takes a model that runs, with evidence on its outputs."
        )
    table = fit.table.set_index("source")
    if (source := table.index[0] if source is None else source) not in table.index:
        raise unknown("data set", source, table.index)
    rows, ax = fit.curves[fit.curves.source == source], style.prepared(ax)
    data, courses = rows[rows.value.notna()], rows[rows.value.isna()]
    timed, entries = data.part.isin(courses.part).all(), []
    places = data.time if timed else np.arange(1, len(data) + 1)
    for stage, column, colour, dash in (
        ("before", "rmse_before", style.GREY, "--"),
        ("after", "rmse", style.BLUE, "-"),
    ):
        for _, own in courses.groupby("part") if timed else ():
            [line] = ax.plot(own.time, own[stage], color=colour, linestyle=dash, linewidth=1.5)
        if not timed:
            [line] = ax.plot(places, data[stage], "_", color=colour, markersize=12, markeredgewidth=1.8)
        error = table.loc[source, column]
        entries.append((line, stage + (f": {error:.3g} sds off" if np.isfinite(error) else "")))
    errors = [data.value - data.lower, data.upper - data.value] if len(data) <= FEW_POINTS else None
    points = ax.errorbar(places, data.value, errors, fmt="o", color=style.INK, ms=2.5, lw=0.8, alpha=0.7, zorder=1.9)

    first = fit.evidence[data.part.iloc[0]]
    series = next((own for own in fit.graph.shown if Name(own.name) == first.measured), None)
    name = fit.graph.originals.get(series.name, series.name) if series else source
    unit = (series.variable.unit if series else None) if first.scale == ONE else "the data's scale"
    x = style.with_unit("time", first.clock.unit) if timed and first.clock else "number of the value"
    if not timed:
        ax.set_xlim(0.5, len(data) + 0.5)
        ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    style.label(ax, x, style.with_unit(name, unit))
    style.legend(ax, [*entries, (points, "evidence" + " ± sd" * bool(errors))])
    style.warn(ax, updated.failure)
    return ax
