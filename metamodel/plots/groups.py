"""Plain plots of a tidy table, whose columns label the axes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from metamodel.plots import style

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


def _parts(table: pd.DataFrame, by: str | None) -> list[tuple[str, pd.DataFrame, str]]:
    """The rows of each value in the column `by`, with their colour."""
    parts = list(table.groupby(by, sort=False)) if by else [("", table)]
    return [(str(name), rows, style.PALETTE[index % len(style.PALETTE)]) for index, (name, rows) in enumerate(parts)]


def plot_groups(table: pd.DataFrame, group: str, value: str, *, by: str | None = None, ax: Axes | None = None) -> Axes:
    """The values of each group as dots, and their median as a line. `by` splits the groups by colour."""
    ax, names, parts, entries = style.prepared(ax), list(table[group].unique()), _parts(table, by), []
    width = 0.8 / len(parts)
    for index, (label, rows, colour) in enumerate(parts):
        for name, own in rows.groupby(group, sort=False):
            middle = names.index(name) + (index - (len(parts) - 1) / 2) * width
            spread = np.linspace(-0.3, 0.3, len(own) + 2)[1:-1] * width
            [dots] = ax.plot(middle + spread, own[value], "o", color=colour, markersize=3.5, alpha=0.8, clip_on=False)
            ax.hlines(own[value].median(), middle - 0.4 * width, middle + 0.4 * width, color=style.INK, linewidth=1.2)
        entries.append((dots, label))
    ax.set_xticks(range(len(names)), list(map(str, names)), **style.literal())
    ax.set_xlim(-0.5, len(names) - 0.5)
    style.label(ax, "", value)
    style.legend(ax, entries if by else [])
    return ax


def plot_scatter(
    table: pd.DataFrame, x: str, y: str, *, by: str | None = None, log: bool = False, ax: Axes | None = None
) -> Axes:
    """One column against another. With `log`, values below a billionth of the largest are left out."""
    ax, size = style.prepared(ax), 4 if len(table) < 50 else 2
    if log:
        table = table[(table[x] > 1e-9 * table[x].max()) & (table[y] > 1e-9 * table[y].max())]
        ax.set(xscale="log", yscale="log")
    entries = [
        (ax.plot(rows[x], rows[y], "o", color=colour, markersize=size, alpha=0.8)[0], label)
        for label, rows, colour in _parts(table, by)
    ]
    style.label(ax, x, y)
    style.legend(ax, entries if by else [])
    return ax


def band(ax: Axes, curve: pd.DataFrame, colour: str, dashes: str) -> tuple[object, object]:
    """Draw ``q50`` against ``x``, on a band from ``q05`` to ``q95``."""
    curve = curve.sort_values("x")
    shade = ax.fill_between(curve.x, curve.q05, curve.q95, color=colour, alpha=0.2, linewidth=0)
    return shade, ax.plot(curve.x, curve.q50, color=colour, linestyle=dashes, linewidth=1.4)[0]


def plot_bands(curves: Mapping[str, pd.DataFrame], x: str, y: str, *, ax: Axes | None = None) -> Axes:
    """One of `Predictive.curves` for each label, with the labels of the axes."""
    ax = style.prepared(ax)
    entries = [
        (band(ax, curve, style.PALETTE[index % len(style.PALETTE)], style.DASHES[index % len(style.DASHES)]), label)
        for index, (label, curve) in enumerate(curves.items())
    ]
    style.label(ax, x, y)
    style.legend(ax, entries)
    return ax
