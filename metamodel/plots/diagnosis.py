"""The two sides of a conflict, and what each parameter learned from each source."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from metamodel.errors import InputError
from metamodel.plots import style
from metamodel.plots.estimates import plot_grid

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

    from metamodel.diagnosis import Conflict

MOST_BARS, MOST_POINTS = 30, 2000
COLOURS = (style.RED, style.BLUE)


def plot_sides(conflict: Conflict, *, ax: Axes | None = None) -> Axes:
    """What each side says, with 90% intervals. The times at which they disagree are shaded."""
    if (at := conflict.meeting) is None:
        raise InputError("the sides of this conflict meet in no one quantity, so there is nothing to plot.")
    ax, quantity = style.prepared(ax), style.with_unit(at.variable, at.unit)
    if at.course is None:
        for row, (side, colour) in enumerate(zip(at.sides, COLOURS, strict=True)):
            ax.hlines(row, side.low, side.high, color=colour, linewidth=1.8)
            ax.plot(side.value, row, "o", color=colour, markersize=4)
        style.name_rows(ax, [side.who for side in at.sides])
        style.label(ax, quantity)
        return ax
    course, entries = at.course.iloc[:: 1 + len(at.course) // MOST_POINTS], []
    ax.axvspan(at.first, at.last, color="#f0f0f0", linewidth=0, zorder=0)
    for side, prefix, colour in zip(at.sides, ("", "other_"), COLOURS, strict=True):
        value, low, high = (course[f"{prefix}{key}"] for key in ("value", "low", "high"))
        if len(course) <= MOST_BARS:
            ax.vlines(course.time, low, high, color=colour, linewidth=1.2, alpha=0.6)
            [line] = ax.plot(course.time, value, "s" if prefix else "o", color=colour, markersize=3)
        else:
            ax.fill_between(course.time, low, high, color=colour, alpha=0.2, linewidth=0)
            [line] = ax.plot(course.time, value, "--" if prefix else "-", color=colour, linewidth=1.4)
        entries.append((line, side.who))
    style.label(ax, style.with_unit("time", at.time_unit), quantity)
    style.legend(ax, entries)
    return ax


def plot_information(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Rows of `Posterior.information`, as a grid of parameters and sources."""
    rows = table.dropna(subset="parameter")
    if rows.empty:
        raise InputError("the table has no parameter, so there is nothing to plot.")
    grid = rows.pivot_table("bits", "parameter", "source", "max", sort=False)
    sources = rows.sort_values(["kind", "source"]).source.unique()
    grid = grid.reindex(index=rows.parameter.unique(), columns=sources)
    grid = grid.rename(columns=lambda source: source.removeprefix("evidence on "))  # so that the names fit
    values = grid.to_numpy(float)
    ax = plot_grid(grid, "bits learned from", limits=(0, values[np.isfinite(values)].max(initial=1.0)), ax=ax)
    for row, column in np.argwhere(np.isinf(values)):
        ax.text(column, row, "∞", color="white", ha="center", va="center", fontsize="small")
    return ax
