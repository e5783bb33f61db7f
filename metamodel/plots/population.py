"""Plots of a population, from its tables. A cluster has the same colour in all of them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from metamodel.plots import style

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

COLOURS = (*style.PALETTE[:5], style.RED, "#332288", "#999933", "#882255", "#44aa99")
PRIOR, MOST_NAMED = "#d4d4d4", 40


def colour(cluster: int) -> str:
    """Of a cluster's number. 0 stands for none."""
    return COLOURS[(cluster - 1) % len(COLOURS)] if cluster else style.INK


def cluster_entries(clusters: Sequence[int]) -> list[style.Entry]:
    from matplotlib.patches import Patch

    return [(Patch(color=colour(one)), f"cluster {one}") for one in sorted(set(clusters)) if one]


def _shape(count: int) -> tuple[int, int]:
    """How many panels go across, and how many down."""
    across = max(3, count) if count <= 5 else 4
    return across, math.ceil(count / across)


def grid_size(count: int, height: float = 1.3) -> tuple[float, float]:
    """The inches that so many `panels` take."""
    across, down = _shape(count)
    return 1.8 * across, height * down


def panels(ax: Axes, titles: Sequence[str], x: str, y: str = "") -> list[Axes]:
    """Small axes in rows within `ax`, which keeps only the labels, the legend and the warning."""
    across, down = _shape(len(titles))
    width, height = ax.bbox.width / ax.figure.dpi, ax.bbox.height / ax.figure.dpi
    ax.spines[:].set_visible(False)
    ax.set(xticks=[], yticks=[])
    style.label(ax, x, y)
    left, below, above, found = 0.42 / width, 0.26 / height, 0.24 / height, []
    for index, title in enumerate(titles):
        row, column = divmod(index, across)
        box = column / across + left, 1 - (row + 1) / down + below, 1 / across - left, 1 / down - below - above
        found.append(own := style.prepared(ax.inset_axes(box)))
        own.set_title(style.shortened(title, 26), fontsize="small", pad=3, **style.literal())
        own.tick_params(labelsize="small")
        own.locator_params(nbins=3)
    return found


def _logarithmic(ax: Axes, low: float, high: float) -> None:
    """A horizontal axis with a few round numbers, however many decades it spans."""
    from matplotlib.ticker import FixedLocator, MaxNLocator, NullLocator

    decades = 10.0 ** np.arange(math.floor(math.log10(low)), math.log10(high) + 1)
    rounds = (np.outer(decades, steps).ravel() for steps in ((1, 2, 5), (1, 3), (1,)))
    options = [own[(low <= own) & (own <= high)].tolist() for own in rounds]
    ticks = next((own for own in options if len(own) <= 4), options[-1][:: max(1, -(-len(options[-1]) // 3))])
    ax.set_xscale("log")
    locator = FixedLocator(ticks) if len(ticks) > 1 else MaxNLocator(3)
    ax.xaxis.set(major_locator=locator, major_formatter="{x:g}", minor_locator=NullLocator())


def plot_traces(table: pd.DataFrame, x: str, y: str, ax: Axes) -> Axes:
    """The `value` against the `time` of each `cell`, in the colour of its `cluster`."""
    ax = style.prepared(ax)
    for (_, cluster), own in table.groupby(["cell", "cluster"], sort=False):
        ax.plot(own.time, own.value, color=colour(cluster), linewidth=0.8, alpha=0.8)
    style.label(ax, x, y)
    style.legend(ax, cluster_entries(table.cluster.unique()))
    return ax


def plot_memberships(table: pd.DataFrame, ax: Axes) -> Axes:
    """`PopulationFit.memberships` as a column for each cell."""
    ax, edges, lower, entries = style.prepared(ax), np.arange(len(table) + 1) + 0.5, np.zeros(len(table)), []
    for number, name in enumerate(table.columns.drop(["cell", "diagnostics"], errors="ignore"), 1):
        upper, shade = lower + table[name].to_numpy(), PRIOR if name == "another" else colour(number)
        entries.append((ax.stairs(upper, edges, baseline=lower, fill=True, color=shade, linewidth=0), name))
        lower = upper
    if len(table) <= MOST_NAMED:
        names = [style.shortened(name, 16) for name in table.cell]
        turned = 90 * (len(table) * max(map(len, names)) > 40)
        ax.set_xticks(edges[1:] - 0.5, names, rotation=turned, fontsize=min(8, 220 / len(table)), **style.literal())
        ax.vlines(edges, 0, 1, color="white", linewidth=0.8)
    ax.set(xlim=edges[[0, -1]], ylim=(0, 1))
    style.label(ax, "cell" if len(table) <= MOST_NAMED else "cells, in order of cluster", "probability")
    style.legend(ax, entries)
    return ax


def plot_cluster_counts(table: pd.DataFrame, ax: Axes) -> Axes:
    """`PopulationFit.cluster_counts` as bars."""
    ax = style.prepared(ax)
    ax.bar(table.clusters, table.probability, color=style.GREY)
    ax.set(xlim=(0.4, len(table) + 0.6), ylim=(0, 1))
    ax.locator_params(axis="x", integer=True, nbins=12, min_n_ticks=1)
    style.label(ax, "clusters that have cells", "probability")
    return ax


def plot_checks(table: pd.DataFrame, x: str, y: str, ax: Axes) -> Axes:
    """A panel for each cell in the table of a `PopulationPredictive`, with a `cluster` column."""
    cells, scaled = list(table.groupby(["cell", "cluster"], sort=False)), (table.model != table.fitted).any()
    for own, ((_, cluster), rows) in zip(panels(ax, [f"cell {c}" for (c, _), _ in cells], x, y), cells, strict=True):
        shade = own.fill_between(rows.time, rows.q05, rows.q95, color=colour(cluster), alpha=0.3, linewidth=0)
        [dots] = own.plot(rows.time, rows.value, ".", color=style.INK, markersize=1.5 if len(rows) > 40 else 3)
        [line] = own.plot(rows.time, rows.fitted, color=colour(cluster), linewidth=1.1)
        alone = own.plot(rows.time, rows.model, "--", color=style.GREY, linewidth=0.8) if scaled else []
    entries = [(dots, "data"), (line, "fitted"), *((one, "without scaling error") for one in alone)]
    style.legend(ax, [*entries, (shade, "90% of new data")])
    return ax


def plot_errors(table: pd.DataFrame, ax: Axes) -> Axes:
    """Each cell's `mse_model`, beside its `mse_evolution` if there is one."""
    ax, rows = style.prepared(ax), np.arange(len(table))
    entries = [(ax.plot(table.mse_model, rows, "o", color=style.INK, markersize=4)[0], "posterior mean")]
    if "mse_evolution" in table:
        entries.append((ax.plot(table.mse_evolution, rows, "x", color=style.RED)[0], "differential evolution"))
    if (errors := table.filter(["mse_model", "mse_evolution"]).to_numpy()).min() > 0:
        _logarithmic(ax, errors.min(), errors.max())
    style.name_rows(ax, [f"cell {cell}" for cell in table.cell])
    style.label(ax, "mean squared error")
    style.legend(ax, entries)
    return ax


def plot_medians(table: pd.DataFrame, logarithmic: Mapping[str, bool], ax: Axes) -> Axes:
    """For each `parameter`, histograms whose bins run from `lower` to `upper`. The prior's `cluster` is missing."""
    from matplotlib.patches import Patch

    parameters = list(table.groupby("parameter", sort=False))
    for own, (name, rows) in zip(panels(ax, [name for name, _ in parameters], ""), parameters, strict=True):
        for cluster, bins in rows.groupby("cluster", sort=False, dropna=False):
            shade, alpha = (PRIOR, 1.0) if bins.cluster.isna().all() else (colour(cluster), 0.65)
            # The outline keeps a posterior in sight that is narrower than a pixel.
            edges = [*bins.lower, bins.upper.iloc[-1]]
            own.stairs(bins.height, edges, fill=True, linewidth=0.8, facecolor=shade, edgecolor=shade, alpha=alpha)
        if logarithmic[name]:
            _logarithmic(own, rows.lower.min(), rows.upper.max())
        own.set_yticks([])
        own.spines["left"].set_visible(False)
    style.legend(ax, [(Patch(color=PRIOR), "prior"), *cluster_entries(table.cluster.dropna().unique())])
    return ax


def plot_cell_parameters(table: pd.DataFrame, logarithmic: Mapping[str, bool], ax: Axes) -> Axes:
    """For each `parameter`, each cell's `q50` between `q05` and `q95`, and its `rival` value if it has one."""
    parameters = list(table.groupby("parameter", sort=False))
    for index, own in enumerate(panels(ax, [name for name, _ in parameters], "")):
        name, rows = parameters[index]
        places, colours = np.arange(len(rows)), [colour(one) for one in rows.cluster]
        own.hlines(places, rows.q05, rows.q95, colors=colours, linewidth=1.2)
        own.scatter(rows.q50, places, 9, colours)
        [cross] = own.plot(rows.rival, places, "x", color=style.INK, markersize=3.5, markeredgewidth=0.8)
        if logarithmic[name]:
            ends = rows[["q05", "q95", "rival"]]
            _logarithmic(own, ends.min().min(), ends.max().max())
        style.name_rows(own, [f"cell {cell}" for cell in rows.cell])
        if index % _shape(len(parameters))[0]:
            own.set_yticks([])
    rivals = [(cross, "rival mode")] if table.rival.notna().any() else []
    style.legend(ax, [*cluster_entries(table.cluster.unique()), *rivals])
    return ax
