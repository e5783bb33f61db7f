"""Parameters and switches, before and after coupling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from metamodel.errors import InputError, unknown
from metamodel.plots import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from metamodel.formulas import Name
    from metamodel.inference import Posterior
    from metamodel.inference.tables import Slices

FAR = 30
"""Beyond this many sds, a linear axis would shrink the other parameters to dots."""


def plot_parameters(
    posterior: Posterior, parameters: Sequence[str | Name] | None = None, *, time: Slices = None, ax: Axes | None = None
) -> Axes:
    """The median and 90% interval of each of the `parameters`, by default all, read at `time`, by default the last.

    Their units differ, so each is measured from its mean before coupling, in its sds before coupling. One that had
    no spread before is measured by its posterior.
    """
    table = posterior.parameters(time).set_index("parameter")
    names = list(table.index) if parameters is None else [posterior.graph[name].name for name in parameters]
    for name in names:
        if name not in table.index:
            raise unknown("parameter", name, table.index)
    if not names:
        raise InputError("there are no parameters to plot. Give a variable the role 'parameter'.")
    table, ax = table.loc[names], style.prepared(ax, 1.3 + 0.3 * len(names))
    centre = table.before_mean.fillna(table["mean"])
    scale = table.before_sd.where(table.before_sd > 0, table.sd.where(table.sd > 0, 1.0))
    entries, rows, reach = [], np.arange(len(names)), 0.0
    ax.axvline(0, color="#dddddd", linewidth=0.8, zorder=0)
    for name, prefix, colour, shift in (("before", "before_", style.GREY, -0.16), ("after", "", style.BLUE, 0.16)):
        low, middle, high = (((table[prefix + q] - centre) / scale).to_numpy() for q in ("q05", "q50", "q95"))
        ax.hlines(rows + shift, low, high, color=colour, linewidth=1.8)
        face = colour if name == "after" else "white"
        [dots] = ax.plot(middle, rows + shift, "o", color=colour, markerfacecolor=face, markersize=4.5, label=name)
        entries.append((dots, name))
        reach = np.fmax.reduce([reach, *abs(low), *abs(high)])
    if reach > FAR:
        ax.set_xscale("symlog", linthresh=1)
        ax.locator_params(axis="x", numticks=7)
        ax.xaxis.set_major_formatter("{x:g}")
    style.name_rows(ax, names)
    style.label(ax, "change from the model alone (in its sds)")
    style.legend(ax, entries)
    style.warn(ax, posterior.failure)
    return ax


def plot_switches(
    posterior: Posterior, switches: Sequence[str | Name] | None = None, *, ax: Axes | None = None
) -> Axes:
    """The probability of each state of the `switches`, by default all, before and after."""
    table = posterior.switches()
    if switches is not None:
        names = [str(switch).replace("`", "") for switch in switches]
        for name in names:
            if name not in posterior.graph.switches:
                raise unknown("switch", name, posterior.graph.switches)
        table = table[table.switch.isin(names)]
    if table.empty:
        raise InputError("there are no switches to plot. Declare one under a model's 'switches'.")
    ax, rows = style.prepared(ax, 1.3 + 0.4 * len(table)), np.arange(len(table))
    before = ax.barh(rows - 0.19, table.before_probability, 0.34, color=style.GREY, alpha=0.5, label="before")
    after = ax.barh(rows + 0.19, table.probability, 0.34, color=style.BLUE, label="after")
    ax.bar_label(after, fmt="%.3f", padding=3, fontsize="small")
    ax.set_xticks(np.linspace(0, 1, 5))
    ax.set_xlim(0, 1.15)
    ax.spines["bottom"].set_bounds(0, 1)
    style.name_rows(ax, [f"{row.switch} = {row.state}" for row in table.itertuples()])
    style.label(ax, "probability")
    style.legend(ax, [(before, "before"), (after, "after")])
    style.warn(ax, posterior.failure)
    return ax
