"""A fit's parameters: their intervals, what determines them, and what they rest on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from metamodel.errors import InputError, unknown
from metamodel.plots import style

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

    from metamodel.calibration import Fit

PALE, LEAST_P = "#e4e4e4", 1e-12


def _offsets(count: int) -> np.ndarray:
    """Of several marks that share a row."""
    return (np.arange(count) - (count - 1) / 2) * min(0.3, 0.8 / count)


def _interval(ax: Axes, rows: np.ndarray, low: object, middle: object, high: object, index: int = 0) -> object:
    colour = style.PALETTE[index % len(style.PALETTE)]
    ax.hlines(rows, np.asarray(low), np.asarray(high), color=colour, linewidth=1.8)
    marker = "osD^"[index // len(style.PALETTE) % 4]
    return ax.plot(np.asarray(middle), rows, marker, color=colour, markersize=3.5)[0]


def plot_intervals(
    fits: Mapping[str, Fit],
    parameters: Sequence[str] | None = None,
    *,
    marks: Mapping[str, float] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The median and 90% interval of the `parameters` in each of the `fits`, on the last one's priors.

    If all span decades they share a logarithmic axis. Otherwise each is shown as a quantile of its prior. `marks` are
    values to compare them with.
    """
    if not fits:
        raise InputError("there is no fit to plot. Give at least one, by its label.")
    space = list(fits.values())[-1].space
    names = [parameters] if isinstance(parameters, str) else list(parameters or space.names)
    priors = dict(zip(space.names, space.priors, strict=True))
    for name in sorted({*names, *(marks or {})} - priors.keys()):
        raise unknown("parameter", name, priors)
    logarithmic = all(space.logarithmic[space.names.index(name)] for name in names)

    def placed(values: np.ndarray) -> np.ndarray:
        return values if logarithmic else np.array([priors[n].cdf(row) for n, row in zip(names, values, strict=True)])

    ax, rows = style.prepared(ax, 1.3 + (0.15 + 0.08 * len(fits)) * len(names)), np.arange(len(names))
    low, high = placed(np.array([priors[name].quantile([0.05, 0.95]) for name in names])).T
    entries: list[style.Entry] = [(ax.barh(rows, high - low, 0.8, low, color=PALE, zorder=0), "prior")]
    for index, ((label, fit), offset) in enumerate(zip(fits.items(), _offsets(len(fits)), strict=True)):
        table = fit.parameters().set_index("parameter").reindex(names)[["q05", "q50", "q95"]]
        low, middle, high = placed(table.to_numpy()).T
        entries.append((_interval(ax, rows + offset, low, middle, high, index), label))
    if marks:
        given = placed(np.array([marks.get(name, np.nan) for name in names]))
        entries.append((ax.vlines(given, rows - 0.4, rows + 0.4, color=style.INK, linewidth=1.2), "reported"))
    ax.use_sticky_edges = False
    ax.set_xscale("log" if logarithmic else "linear")
    style.name_rows(ax, names)
    style.label(ax, "value" if logarithmic else "quantile of the prior")
    style.legend(ax, entries)
    style.warn(ax, next((fit.failure for fit in fits.values() if fit.failure), ""))
    return ax


def plot_comparison(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """The table of a `Comparison`."""
    names = list(table.quantity.unique())
    ax, rows = style.prepared(ax, 1.3 + 0.25 * len(names)), table.quantity.map(names.index).to_numpy()
    estimate = _interval(ax, rows - 0.12, table.q05, table.q50, table.q95)
    [dots] = ax.plot(table.measured, rows + 0.12, "D", color=style.INK, markersize=3.5, markerfacecolor="white")
    values = table[["measured", "q05", "q95"]].to_numpy()
    if 0 < values.min() < values.max() / 20:
        ax.set_xscale("log")
    style.name_rows(ax, names)
    style.label(ax, "value")
    style.legend(ax, [(estimate, "estimated"), (dots, "measured")])
    return ax


def plot_grid(grid: pd.DataFrame, label: str, *, limits: tuple[float, float], ax: Axes | None = None) -> Axes:
    """A table of numbers, shaded from white at the first of the `limits` to blue at the second."""
    from matplotlib.colors import LinearSegmentedColormap

    ax, values = style.prepared(ax, 1.6 + 0.22 * len(grid)), grid.to_numpy(float)
    shade = ((values - limits[0]) / (limits[1] - limits[0])).clip(0, 1)
    edges = [np.arange(count + 1) - 0.5 for count in values.shape[::-1]]
    colours = LinearSegmentedColormap.from_list("shade", ["#f7f7f7", style.BLUE])
    ax.pcolormesh(*edges, shade, cmap=colours, vmin=0, vmax=1, edgecolors="white", linewidth=0.5)
    for row, column in np.argwhere(np.isfinite(values)):
        value, colour = values[row, column], "white" if shade[row, column] > 0.65 else style.INK
        text = f"{value:.2f}" if abs(value) < 10 else f"{value:.0f}" if abs(value) < 1e4 else f"{value:.0e}"
        ax.text(column, row, text, color=colour, ha="center", va="center", fontsize="x-small")
    names = [style.shortened(str(name), 32) for name in grid.columns]
    font = style.literal()
    if max(map(len, names)) > 6:
        font.update(rotation=40, ha="right", rotation_mode="anchor")
    ax.set_xticks(range(len(names)), names, **font)
    ax.tick_params(axis="x", length=0)
    ax.spines["bottom"].set_visible(False)
    style.name_rows(ax, list(map(str, grid.index)))
    style.label(ax, label)
    return ax


def plot_conflicts(table: pd.DataFrame, level: float, *, ax: Axes | None = None) -> Axes:
    """Rows of `Fit.conflicts`. `level` is the p-value of one test below which it is a conflict."""
    ax = style.prepared(ax, 1.3 + 0.25 * len(table))
    colours = np.where(table.verdict == "conflict", style.RED, style.BLUE)
    ax.scatter(table.p_alone.clip(lower=LEAST_P), np.arange(len(table)), 20, colours, zorder=3)
    ax.hlines(np.arange(len(table)), table.p_alone.clip(lower=LEAST_P), 1, color=PALE)
    ax.axvline(level, color=style.GREY, linestyle="--", linewidth=0.9)
    ax.set_xscale("log")
    ax.invert_xaxis()
    style.name_rows(ax, list(table.source))
    style.label(ax, f"p of one test{f' (at most, at {LEAST_P:g})' if (table.p_alone < LEAST_P).any() else ''}")
    return ax


def plot_shifts(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Rows of the table of a `PriorSensitivity`."""
    names, changes = list(table.parameter.unique()), list(table.change.unique())
    ax, entries = style.prepared(ax, 1.3 + 0.25 * len(table)), []
    ax.axvspan(-1, 1, color=PALE, linewidth=0, zorder=0)
    ax.axvline(0, color="white", linewidth=1, zorder=0)
    for index, (change, offset) in enumerate(zip(changes, _offsets(len(changes)), strict=True)):
        own = table[table.change == change]
        rows, shift, sd = own.parameter.map(names.index).to_numpy() + offset, own.mean_shift, np.exp(own.sd_change)
        entries.append((_interval(ax, rows, shift - sd, shift, shift + sd, index), change))
    style.name_rows(ax, names)
    style.label(ax, "from the fit's mean (in its sds)")
    style.legend(ax, entries)
    return ax
