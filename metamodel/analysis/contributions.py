"""What each data set, and each combination, adds to each parameter."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from metamodel.analysis.refits import failure_among, stacked
from metamodel.errors import InputError, at, unknown
from metamodel.plots import style
from metamodel.plots.estimates import plot_grid, plot_intervals
from metamodel.progress import progress
from metamodel.report import Figure, Section, Table
from metamodel.report.wording import counted

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from metamodel.calibration import Fit

ALL = "all"
MEASURES = {
    "width_share": "90% interval, as a share of the prior's",
    "kl_bits": "divergence from the prior (bits)",
    "rest_adds_bits": "what the other data sets add (bits)",
}


def against_prior(fit: Fit) -> pd.DataFrame:
    """Each parameter's interval and its divergence from the prior. Widths are in the coordinates of the `space`."""
    space, table = fit.space, fit.parameters()
    after, before = (
        np.diff(space.coordinates(table[[f"{prefix}q05", f"{prefix}q95"]].to_numpy().T), axis=0)[0]
        for prefix in ("", "before_")
    )
    whole = np.where(np.isfinite(space.upper - space.lower), space.upper - space.lower, np.nan)
    shares = {"width_share": after / before, "range_share": after / whole, "kl_bits": fit.divergence().kl_bits}
    return table[["parameter", "q05", "q50", "q95"]].assign(**shares)


class Contributions:
    """See `Fit.contributions`."""

    def __init__(self, fit: Fit, groups: Mapping[str, str | Sequence[str]] | None, most: int) -> None:
        self.fit, self.groups = fit, _groups([dataset.name for dataset in fit.calibration.datasets], groups or {})
        names = list(self.groups)
        self.complete = 2 ** len(names) - 2 <= most
        """Whether every combination is fitted. If not, each group is fitted alone, and left out."""
        sizes = range(1, len(names)) if self.complete else sorted({1, len(names) - 1})
        subsets = [subset for size in sizes for subset in combinations(names, size)]
        if len(subsets) > most:
            raise InputError(
                f"{len(names)} data sets or groups take {len(subsets)} fits, each alone and each left out. "
                f"Join some in 'groups', or allow most={len(subsets)}."
            )
        self.refits = len(subsets)
        self.fits: dict[str, Fit] = {}
        """By the label that the `table` has in its column ``datasets``."""
        for subset in progress(subsets, f"Making {counted(self.refits, 'fit')} of subsets"):
            rest = [name for name in names if name not in subset]
            label = f"all but {rest[0]}" if len(rest) == 1 and len(subset) > 2 else " + ".join(subset)
            self.fits[label] = fit.refit(fit.calibration.only(*(one for name in subset for one in self.groups[name])))
        self.fits[ALL] = fit
        self.failure = failure_among(self.fits)

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each subset and each parameter that it has. `range_share` is of the prior's whole range."""
        tables = {}
        for label, fit in self.fits.items():
            added = self.fit.divergence(fit).set_index("parameter").loc[list(fit.space.names)]
            tables[label] = against_prior(fit).assign(
                rest_adds_bits=0.0 if fit is self.fit else added.kl_bits.to_numpy(), at_least=added.at_least.to_numpy()
            )
        return stacked(tables, "datasets", {label: fit.failure or self.fit.failure for label, fit in self.fits.items()})

    @cached_property
    def totals(self) -> pd.DataFrame:
        """For each subset, how many intervals are under half the prior's, and the sum of the divergences."""
        rows = {
            label: pd.DataFrame({"under_half": [(own.width_share < 0.5).sum()], "kl_bits": own.kl_bits.sum()})
            for label, own in self.table.groupby("datasets", sort=False)
        }
        return stacked(rows, "datasets", {label: fit.failure for label, fit in self.fits.items()})

    def plot(self, measure: str = "width_share", *, ax: Axes | None = None) -> Axes:
        """One of the `MEASURES`, by parameter and subset."""
        if measure not in MEASURES:
            raise unknown("measure", measure, MEASURES)
        grid = self.table.pivot(index="parameter", columns="datasets", values=measure)
        grid = grid.reindex(index=list(self.fit.space.names), columns=list(self.fits))
        narrow = measure == "width_share"
        ax = plot_grid(grid, MEASURES[measure], limits=(1, 0) if narrow else (0, max(1, grid.max().max())), ax=ax)
        style.warn(ax, self.failure)
        return ax

    def plot_intervals(self, parameters: Sequence[str] | None = None, *, ax: Axes | None = None) -> Axes:
        """The 90% intervals that each subset gives."""
        return plot_intervals(self.fits, parameters, ax=ax)

    def section(self, title: str = "What each data set adds") -> Section:
        """The widths and the divergences."""
        which = "every combination" if self.complete else "each alone and each left out, as there are too many for all"
        text = f"The data sets were fitted again in {counted(self.refits, 'subset')}: {which}. Darker is better known."
        size = (0.55 * len(self.fits) + 0.3, 0.19 * len(self.fit.space) + 0.2)
        figures = [
            Figure(f"added-{key}", MEASURES[key], lambda ax, key=key: self.plot(key, ax=ax), self.table, size)  # type: ignore[misc]
            for key in ("width_share", "kl_bits")
        ]
        caption = "The number of intervals under half as wide as the prior's, and the sum of the divergences."
        return Section(title, [text, self.failure], figures, [Table("added-totals", caption, self.totals)])


def _groups(datasets: Sequence[str], given: Mapping[str, str | Sequence[str]]) -> dict[str, list[str]]:
    """The `given` groups, and one for each data set that is in none."""
    groups = {name: [members] if isinstance(members, str) else list(members) for name, members in given.items()}
    taken = [member for members in groups.values() for member in members]
    for name, members in groups.items():
        with at("groups", name):
            if not members or (name in datasets and name not in taken):
                raise InputError("a group needs data sets, and a name that no data set outside the groups has.")
            for member in members:
                if member not in datasets:
                    raise unknown("data set", member, datasets)
                if taken.count(member) > 1:
                    raise InputError(f"{member} is listed twice. Put it in one group.")
    groups |= {name: [name] for name in datasets if name not in taken}
    if ALL in groups and len(groups) > 1:
        raise InputError(f"{ALL!r} stands for all the data sets here. Put that one in a group of another name.")
    return groups
