"""Candidate measurements in the order of their worth: tables, a best set, plots and a section."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from metamodel.design.candidates import Option, Rows
from metamodel.design.forecast import Forecast, Narrowing
from metamodel.diagnostics import marked
from metamodel.errors import InputError, unknown
from metamodel.formulas.units import conversion
from metamodel.inference.solution import counted
from metamodel.progress import progress

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from metamodel.report.section import Section

NOTHING: Rows = np.zeros(0, np.intp)
NEGLIGIBLE = 0.03
"""Bits, which narrow one target by 2%."""
MOST_BARS, MOST_COURSES = 15, 6
IN_LABEL = ["candidate", "variable", "time"]


class Ranking:
    """What `Posterior.measure_next` returns. `method` is ``exact``, ``draws`` or ``tangent``."""

    def __init__(
        self, options: Sequence[Option], forecast: Forecast, conflict: str | None, failure: str, caveat: str
    ) -> None:
        self.method, self.conflict, self.failure = forecast.method, conflict, failure
        self._options, self._forecast, self._caveat = {one.label: one for one in options}, forecast, caveat
        bits = forecast.bits_with([one.rows for one in options], NOTHING)
        rows = [(one.label, one.candidate, one.series.name, one.time) for one in options]
        table = pd.DataFrame(rows, columns=["measurement", "candidate", "variable", "time"]).assign(bits=bits)
        order = np.lexsort((-np.array([forecast.clarity(one.rows) for one in options]), -bits.round(9)))
        self._table, self._outcomes = table.iloc[order].reset_index(drop=True), dict[str, dict[str, Any]]()

    def table(self, *, every_time: bool = False) -> pd.DataFrame:
        """Best first: each candidate at its best time or, with `every_time`, at each."""
        table = self._table if every_time else self._table.drop_duplicates("candidate", ignore_index=True)
        for label in progress([label for label in table.measurement if label not in self._outcomes], "Predicting"):
            self._outcomes[label] = self._forecast.outcome(self._options[label].rows)
        return marked(table.join(pd.DataFrame([self._outcomes[label] for label in table.measurement])), self.failure)

    def targets(self, measurements: str | Sequence[str] | None = None) -> pd.DataFrame:
        """Each target's sd now, and after one measurement or several, as the tables call them. By default the best."""
        if not isinstance(self._forecast, Narrowing):
            raise InputError("this ranking is about a conflict, so it has no targets. Its table has both predictions.")
        given = self._table.measurement[0] if measurements is None else measurements
        labels = [given] if isinstance(given, str) else list(given)
        for label in (label for label in labels if label not in self._options):
            raise unknown("measurement", str(label), self._options)
        ratios = self._forecast.ratios(np.concatenate([NOTHING, *(self._options[label].rows for label in labels)]))
        table = self._forecast.targets.table
        table = table[["target", "sd"]].assign(sd_after=table.sd * ratios, sd_ratio=ratios, unit=table.unit)
        return marked(table.sort_values("sd_ratio", kind="stable", ignore_index=True), self.failure)

    def best(self, count: int) -> pd.DataFrame:
        """A good set of so many, each of which adds the most to those before it. `bits` and the rest are cumulative."""
        left, chosen, total, rows = [self._options[label] for label in self._table.measurement], NOTHING, 0.0, []
        for _ in progress(range(min(counted("count", count), len(left))), "Choosing measurements"):
            bits = self._forecast.bits_with([one.rows for one in left], chosen)
            best = left.pop(index := int(bits.round(9).argmax()))
            chosen, added = np.concatenate([chosen, best.rows]), max(0.0, bits[index] - total)
            total += added
            rows.append({"measurement": best.label, "added": added, "bits": total, **self._forecast.outcome(chosen)})
        table = pd.DataFrame(rows).drop(columns=["if_source_right", "if_rest_right"], errors="ignore")
        return marked(table, self.failure)

    def verdict(self) -> str:
        """What to measure, and what that would achieve."""
        best = self.table().iloc[0]
        if best.bits < NEGLIGIBLE:
            found = f"No candidate would tell much: the best gives {best.bits:.2f} bits."
        elif self.conflict is None:
            found = (
                f"Measure {best.measurement}. It is expected to give {best.bits:.2f} bits, and to narrow "
                f"{best.narrows} most, to {best.sd_ratio:.0%} of its sd."
            )
        else:
            found = (
                f"To tell whether {self.conflict} or the rest is right, measure {best.measurement}. It is expected "
                f"to give {best.bits:.2f} of the one bit, and to point to the right side {best.chance_right:.0%} of "
                "the time."
            )
        return " ".join(filter(None, (found, self._caveat, self.failure)))

    def plot(self, ax: Axes | None = None) -> Axes:
        """The expected information from each candidate, at its best time."""
        from metamodel.plots import style

        table = self.table().head(MOST_BARS)
        ax = style.prepared(ax, 1.0 + 0.3 * len(table))
        ax.barh(range(len(table)), table.bits, height=0.6, color=style.BLUE)
        style.name_rows(ax, list(table.measurement))
        style.label(ax, "expected information (bits)")
        style.warn(ax, self.failure)
        return ax

    @property
    def _courses(self) -> pd.DataFrame:
        """The rows of the best candidates that were tried at several times."""
        table = self._table[self._table.candidate.duplicated(keep=False)]
        return table[table.candidate.isin(table.candidate.unique()[:MOST_COURSES])]

    def plot_times(self, ax: Axes | None = None) -> Axes:
        """The expected information from one value, against when it is measured."""
        from metamodel.plots import style

        if (table := self._courses).empty:
            raise InputError("no candidate was tried at several times. Leave out 'time' and 'together' for one.")
        clocks = {one.candidate: one.series.clock.unit for one in self._options.values() if one.series.clock}
        ax, unit, entries = style.prepared(ax), clocks[table.candidate.iloc[0]], []
        for index, (name, own) in enumerate(table.groupby("candidate", sort=False)):
            times = own.time * (conversion(clocks[name], unit) if clocks[name] and unit else 1.0)
            look: dict[str, Any] = {"color": style.PALETTE[index], "linestyle": style.DASHES[index % len(style.DASHES)]}
            entries.append((ax.plot(np.sort(times), own.bits.iloc[np.argsort(times)], **look)[0], name))
            ax.plot(times.iloc[0], own.bits.iloc[0], "o", color=look["color"], markersize=4)
        ax.set_ylim(bottom=0)
        style.label(ax, style.with_unit("time", unit), "expected information (bits)")
        style.legend(ax, entries)
        style.warn(ax, self.failure)
        return ax

    def section(self, title: str = "What to measure next", *, best: int = 0) -> Section:
        """For a report, with a set of the `best` so many. The title also names its files."""
        from metamodel.report.figure import Figure
        from metamodel.report.section import Section, Table

        table, name = self.table(), title.lower()
        size = (3.1, 0.4 + 0.22 * min(len(table), MOST_BARS))
        figures = [Figure(name, "Each candidate at its best time.", self.plot, table, size)]
        if not self._courses.empty:
            caption = "The information from one value, by when it is measured. A dot marks the best time."
            figures.append(Figure(f"{name} by time", caption, self.plot_times, marked(self._courses, self.failure)))
        tables = [Table(f"{name} ranking", "The candidates, best first.", table.drop(columns=IN_LABEL))]
        if self.conflict is None:
            caption = f"The sd of each target now, and as expected after measuring {table.measurement[0]}."
            tables.append(Table(f"{name} targets", caption, self.targets()))
        if best:
            tables.append(Table(f"{name} set", "Each of these adds the most to those above it.", self.best(best)))
        return Section(title, self.verdict(), figures, tables)

    def __repr__(self) -> str:
        table = self.table().drop(columns=IN_LABEL)
        return f"{table.to_string(index=False, float_format='{:.3g}'.format)}\n{self.verdict()}"
