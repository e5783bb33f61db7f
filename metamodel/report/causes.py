"""The sections on what causes each conflict, what informed each parameter, and what rests on a coupler's width."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from metamodel.conflicts.verdicts import is_wide
from metamodel.plots import plot_information, plot_sides
from metamodel.report.figure import Figure
from metamodel.report.section import Section, Table
from metamodel.report.standard import tidy
from metamodel.report.wording import listed, number

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from metamodel.diagnosis import Conflict, Diagnosis
    from metamodel.inference import Posterior

MOST_PLOTS, MOST_PARAMETERS, MOST_SOURCES = 6, 20, 14
NOTABLE_BITS, NOTABLE_CHANGE = 0.01, 0.05


def causes(diagnosis: Diagnosis) -> Iterator[Section]:
    """Each distinct conflict, with its sides and suspects."""
    if not diagnosis:
        return
    text = [f"{index}. {own.disagreement} {own.cause}" for index, own in enumerate(diagnosis.conflicts, 1)]
    method = (
        "A suspect is a part whose removal lets the tests pass. The true cause is among the suspects about "
        f"{1 - diagnosis.level:.0%} of the time, or more. To tell several apart, measure a variable between them."
    )
    figures = []
    for index, conflict in enumerate(diagnosis.conflicts[:MOST_PLOTS], 1):
        if (at := conflict.meeting) and at.course is not None:
            caption = f"Conflict {index}: what each side says alone, with 90% intervals. Where they disagree is shaded."
            figure = Figure(f"conflict-{index}", caption, partial(_sides, conflict), at.course)
            figures.append(figure.marked(diagnosis.failure))
    table = diagnosis.table().dropna(subset="conflict").rename(columns={"fault": "what would be wrong"})
    shown = tidy(table[["conflict", "suspect", "kind", "what would be wrong", "score"]])
    caption = "The higher its score, the more a suspect explains with few unknowns." * ("score" in shown)
    tables = [Table("suspects", caption, shown)] * bool(len(shown))
    yield Section("Causes of the conflicts", [*text, " ".join(diagnosis.limits), method], figures, tables)


def _sides(conflict: Conflict, ax: Axes) -> None:
    plot_sides(conflict, ax=ax)


def too_wide(posterior: Posterior) -> Iterator[Section]:
    """What stands in place of the next two sections, where they would cost too much."""
    if is_wide(posterior):
        text = (
            "This metamodel is too wide to solve again for each of its parts. So the report does not say what informed "
            "each parameter, or what rests on each coupler's width. To learn that, join only the models in question."
        )
        yield Section("Left out", text)


def information(table: pd.DataFrame, failure: str) -> Iterator[Section]:
    """The parameters that learned most, by source."""
    rows = table[table.bits >= NOTABLE_BITS]
    single, total = rows[rows.kind != "all"], table[table.kind == "all"]
    if single.empty:
        return
    names = single.parameter.unique()
    sources = single.groupby("source").bits.max().nlargest(MOST_SOURCES).index
    drawn = rows[rows.parameter.isin(names[:MOST_PARAMETERS]) & (rows.source.isin(sources) | (rows.kind == "all"))]
    scope = f" The {MOST_PARAMETERS} that learned most, of {len(names):,}." * (len(names) > MOST_PARAMETERS)
    caption = f"Bits that each parameter owes to each source. An empty cell is below {NOTABLE_BITS}.{scope}"
    caption += " ∞ marks a parameter that is computed from that model's output." * bool(np.isinf(drawn.bits).any())
    size = 0.42 * max(4, drawn.source.nunique()), 0.2 + 0.22 * drawn.parameter.nunique()
    figure = Figure("information", caption, lambda ax: plot_information(drawn, ax=ax), drawn, size)
    chief = single.drop_duplicates("parameter").set_index("parameter").source
    best = total[total.parameter.isin(names) | (total.bits >= NOTABLE_BITS)].rename(columns={"shift": "shift (sds)"})
    best["told most by"] = best.parameter.map(chief).fillna("")
    rough = single.parameter[single.note != ""].unique()
    shown = best[["parameter", "told most by", "bits", "shift (sds)"]].round(2)
    shown["narrowing"] = best.narrowing.map("{:z.0%}".format)
    text = [
        "Each other model and each data set is left out in turn. The bits say how far the parameter's posterior is "
        "from the one without that source: halving an sd gives 0.46, and a shift of one sd 0.72. They do not add up, "
        "since each link of a chain gets the credit for all that passes through it.",
        f"For {listed(rough)}, the bits of single sources are rough, as they come from the linear graph."
        if len(rough)
        else "",
        _left_out(table.source[table.parameter.isna()], "information(sources=...)"),
    ]
    tables = [
        Table("information-table", "The chief source of each parameter, and what all sources did together.", shown)
    ]
    yield Section("What informed each parameter", text, [figure.marked(failure)], tables)


def widths(table: pd.DataFrame) -> Iterator[Section]:
    """For each coupler and factor, the result that changes most, and the verdicts that change."""
    examined = table.dropna(subset="factor")
    if examined.empty:
        return
    rows = []
    for (coupler, factor), own in examined.groupby(["coupler", "factor"], sort=False):
        verdicts, moved = own[own.kind == "verdict"], own.dropna(subset="shift").head(1)
        row = {"coupler": coupler, "sd times": factor, "changes most": "", "shift (sds)": np.nan, "sd ratio": np.nan}
        for top in moved.itertuples(index=False):
            row |= {
                "changes most": top.quantity,
                "shift (sds)": round(top.shift, 2),
                "sd ratio": round(top.sd_ratio, 2),
            }
        changes = [f"{one.quantity}: now {one.verdict}" for one in verdicts.itertuples()]
        if changes or (moved.change >= NOTABLE_CHANGE).any():
            rows.append(row | {"verdicts that change": listed(changes) if changes else ""})
    count = examined.coupler.nunique()
    subject = "The coupler's sd" if count == 1 else f"The sd of each of {count:,} couplers in turn"
    factors = listed(map(number, sorted(examined.factor.unique())))
    text = f"{subject} was multiplied by {factors}, to see the effect on the parameters, "
    text += "the outputs shown below and the verdicts. "
    text += "Not listed: those that change" if rows else "That changed"
    text += f" no verdict, and no result by as much as {NOTABLE_CHANGE} of its sd."
    skipped = "Not every test was run again." if examined.note.str.contains("Not run").any() else ""
    left_out = _left_out(table.coupler[table.factor.isna()], "sensitivity(couplers=...)")
    tables = [Table("widths", "The largest effect first.", tidy(pd.DataFrame(rows)))] if rows else []
    yield Section("The widths of the couplers", [text, skipped, left_out], tables=tables)


def _left_out(names: pd.Series, call: str) -> str:
    return f"Left out, as the metamodel is large: {listed(names)}. Name them in posterior.{call}." if len(names) else ""
