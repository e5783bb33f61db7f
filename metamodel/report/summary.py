"""The few sentences that open a report."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import pandas as pd

from metamodel.conflicts.nearby import NOT_TESTED
from metamodel.report.relevance import CHANGED, most_changed
from metamodel.report.wording import amount, counted, estimate, listed, number

if TYPE_CHECKING:
    from metamodel.inference import Posterior

MOST = 3
"""How many cases of one kind are named."""

ADVICE = {
    "input": "the evidence contradicts the declared prior of {}. If the values are given rather than measured, use a "
    "set coupler.",
    "driver": "for {}, the driver and the variable's own model disagree. Check both, or widen an sd.",
    "parameter": "the other models and the evidence contradict the prior of {}. Check its source, or widen it.",
    "coupler": "the rest of the metamodel contradicts {}. Check that it joins the same quantity, or widen its sd.",
    "evidence": "the rest of the metamodel contradicts {}. Check the unit and sd of the data, then the models.",
}


class Finding(NamedTuple):
    """A sentence, and how much attention it calls for."""

    text: str
    tone: Literal["failure", "warning", "note"] = "note"


def failures(failure: str) -> list[Finding]:
    """What opens the report of a result that failed its diagnostics."""
    return [Finding(f"{failure} Do not rely on its numbers.", "failure")] if failure else []


def findings(posterior: Posterior, changed: pd.DataFrame) -> list[Finding]:
    """Failed diagnostics, what changed, conflicts, values out of range, parameters cut off, and inferred switches."""
    found = failures(posterior.failure)
    found += [*_changes(posterior, changed), *_conflicts(posterior), *_ranges(posterior)]
    if cut_off := posterior.graph.cut_off():
        text = f"A coupler cuts off {listed(cut_off)} from what {'it' if len(cut_off) == 1 else 'they'} acted on"
        found.append(Finding(f"{text}. To let information flow both ways, use an agree coupler.", "warning"))
    return found + list(_switches(posterior))


def _changes(posterior: Posterior, changed: pd.DataFrame) -> Iterator[Finding]:
    graph, compared, moved = posterior.graph, changed.overlap.notna().sum(), changed[changed.overlap < CHANGED]
    if not compared:
        return
    if moved.empty:
        yield Finding(f"No variable differs much from its model alone: every overlap is {CHANGED} or more.")
        return
    most = f", most of all {listed(moved.index[:MOST])}" if len(moved) > MOST else f": {listed(moved.index)}"
    yield Finding(f"Couplers and evidence changed {len(moved):,} of the models' {counted(compared, 'variable')}{most}.")

    table = posterior.parameters()
    updated = most_changed(table[table.overlap < CHANGED])
    phrases = [_moved(posterior, graph.node(name)) for name in updated.parameter[:MOST]]
    if phrases:
        others = f"; {len(updated) - MOST:,} more changed less" if len(updated) > MOST else ""
        yield Finding(f"Updated parameters: {'; '.join(phrases)}{others}.")
    elif len(table):
        yield Finding(f"No parameter changed much{', as read in the last slice' if table.time.notna().any() else ''}.")
    else:
        yield Finding(f"The largest change: {_moved(posterior, moved.node.iloc[0])}.")


def _moved(posterior: Posterior, node: int) -> str:
    series = next(series for series in posterior.graph.shown if node < series.nodes.stop)
    before, after = (
        estimate(float(one.mean[node]), float(one.sd[node])) for one in (posterior.before, posterior.after)
    )
    when = f" at time {amount(series.times[node - series.start], series.clock.unit)}" if series.clock else ""
    return f"{series.name}{when} went from {before} to {after} {series.variable.unit or ''}".rstrip()


def _conflicts(posterior: Posterior) -> Iterator[Finding]:
    table = posterior.conflicts()
    tested, failed = table[table.verdict != "untestable"], table[table.verdict == "conflict"]
    if skipped := int(table.note.str.contains(NOT_TESTED, regex=False).sum()):
        yield Finding(f"The metamodel is too wide for {skipped:,} of its {len(table):,} tests for conflict.", "warning")
    if tested.empty and not skipped:
        yield Finding("No conflict could be tested for: no part of the metamodel gives a second opinion on another.")
    elif failed.empty and len(tested):
        yield Finding(f"No conflict was found, in {counted(len(tested), 'test')}.")
    for conflict in posterior.diagnose().conflicts[:MOST]:
        yield Finding(f"{conflict.disagreement} {conflict.cause}", "warning")
    for kind, rows in failed.groupby("kind", sort=False):
        sources = rows.source.map("“{}”".format) if kind in ("coupler", "evidence") else rows.variable
        yield Finding(f"Conflict: {ADVICE[kind].format(listed(sources.unique()))}", "warning")


def _ranges(posterior: Posterior) -> Iterator[Finding]:
    table = posterior.out_of_range()
    named = len(table) if len(table) <= MOST else 1
    for row in table.head(named).itertuples():
        yield Finding(_outside(posterior, row), "warning")
    if len(table) > named:
        yield Finding(f"Also outside the physical range: {listed(table.variable[named:].unique(), 8)}.", "warning")


def _outside(posterior: Posterior, row: Any) -> str:
    series = posterior.graph[row.variable]
    beyond = f"{'below' if row.side == 'lower' else 'above'} {amount(row.bound, row.unit)}"
    beyond = "negative" if (row.side, row.bound) == ("lower", 0) else beyond
    subject = f"{series.name} ({series.variable.doc})" if series.variable.doc else series.name
    chance = f"with probability {row.probability:.2f}, and its mean is {amount(row.mean, row.unit)}"
    if series.clock is None:
        return f"{subject} lies outside its physical range: it is {beyond} {chance}."
    first, last, worst = number(row.first), *(amount(time, series.clock.unit) for time in (row.last, row.worst_time))
    span = f"in {row.slices:,} slices from time {first} to {last}" if row.slices > 1 else "in one slice"
    return f"{subject} leaves its physical range {span}: at time {worst} it is {beyond} {chance}."


def _switches(posterior: Posterior) -> Iterator[Finding]:
    table = posterior.switches()
    likeliest = table[~table.fixed.astype(bool)].sort_values("probability", ascending=False).drop_duplicates("switch")
    phrases = [
        f"{row.switch} is {row.state} with probability {row.probability:.3f} ({row.before_probability:.3g} before)"
        for row in likeliest.itertuples()
    ]
    if phrases:
        yield Finding(f"Inferred: {listed(phrases)}.")
