"""Measurements, with a fit's prediction of them."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from metamodel.plots import style
from metamodel.plots.groups import band

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

MOST_NAMED_ROWS, MOST_NAMED_SERIES = 48, 10


def plot_predictions(
    points: pd.DataFrame,
    curves: pd.DataFrame,
    x: str,
    y: str,
    *,
    log_x: bool = False,
    log_y: bool = False,
    other: tuple[pd.DataFrame, pd.DataFrame] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """What `Predictive.layers` gives, with the labels of the axes. Without curves, each measurement has a row."""
    if curves.empty:
        return _rows(points, y, log_y, other and other[0], ax)
    ax, entries = style.prepared(ax), list[style.Entry]()
    names = list(points.series.unique())
    others = [band(ax, one, style.GREY, "--") for _, one in other[1].groupby("series", sort=False)] if other else []
    for index, name in enumerate(names):
        own, colour = points[points.series == name], style.PALETTE[index % len(style.PALETTE)]
        dashes = style.DASHES[index // len(style.PALETTE) % len(style.DASHES)]
        drawn = band(ax, curves[curves.series == name], colour, dashes)
        ax.vlines(own.x, own.new_q05, own.new_q95, color=colour, linewidth=0.7, alpha=0.6 if len(own) < 60 else 0.15)
        ink = style.INK if len(names) == 1 else colour
        [dots] = ax.plot(own.x, own.measured, "o", color=ink, markersize=3.5 if len(own) < 60 else 2, zorder=3)
        entries += [((*drawn, dots), name)] if len(names) > 1 else [(drawn, "predicted"), (dots, "measured")]
    entries += [(one, "other fit") for one in others[:1]]
    if log_x and points.x.min() > 0:
        ax.set_xscale("log")
    elif log_x:
        ax.set_xscale("symlog", linthresh=points.x[points.x > 0].min(), linscale=0.5)
    if log_y:
        ax.set_yscale("log")
    style.label(ax, x, y)
    style.legend(ax, entries if len(names) <= MOST_NAMED_SERIES else [])
    return ax


def _rows(points: pd.DataFrame, label: str, log: bool, other: pd.DataFrame | None, ax: Axes | None) -> Axes:
    ax, rows = style.prepared(ax, 1.3 + 0.25 * min(len(points), MOST_NAMED_ROWS)), np.arange(len(points))
    if other is not None:
        ax.hlines(rows + 0.25, other.q05, other.q95, color=style.GREY, linewidth=3, alpha=0.5)
    new = ax.hlines(rows, points.new_q05, points.new_q95, color=style.BLUE, linewidth=0.7)
    predicted = ax.hlines(rows, points.q05, points.q95, color=style.BLUE, linewidth=5, alpha=0.4)
    [dots] = ax.plot(points.measured, rows, "o", color=style.INK, markersize=3.5)
    parts = points[["dataset", "observable", "condition"]].assign(
        time=["" if np.isnan(time) else f"time {time:g}" for time in points.time]
    )
    parts = parts.loc[:, parts.nunique() > 1] if len(parts.drop_duplicates()) > 1 else parts[["observable"]]
    if len(points) <= MOST_NAMED_ROWS:
        style.name_rows(ax, [", ".join(filter(None, row)) for row in parts.itertuples(index=False)])
    else:
        ax.invert_yaxis()
    if log:
        ax.set_xscale("log")
    style.label(ax, label, "" if len(points) <= MOST_NAMED_ROWS else "measurement")
    style.legend(ax, [(predicted, "predicted"), (new, "with noise"), (dots, "measured")])
    return ax
