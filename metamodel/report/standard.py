"""The sections that every report has. Each shows the most relevant results, and says what it leaves out."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import pandas as pd

from metamodel.conflicts.nearby import NOT_TESTED
from metamodel.conflicts.verdicts import is_wide
from metamodel.plots import plot_parameters, plot_switches
from metamodel.report.figure import Figure
from metamodel.report.relevance import most_changed
from metamodel.report.section import Section, Table
from metamodel.report.wording import amount, counted, estimate, listed, number, share

if TYPE_CHECKING:
    from metamodel.diagnostics import Diagnostic
    from metamodel.graph import Series
    from metamodel.inference import Posterior

MOST_COURSES, MOST_DENSITIES, MOST_PARAMETERS, MOST_SWITCHES = 9, 6, 20, 8


def conflicts(posterior: Posterior) -> Iterator[Section]:
    """The tests that could be made, and the parameters that shifted."""
    every = posterior.conflicts()
    rows = every[(every.verdict != "untestable") | every.shifted]
    skipped = every[every.note.str.contains(NOT_TESTED, regex=False)]
    limits = [f"Not tested, since the metamodel is too wide there: {listed(skipped.source)}."] if len(skipped) else []
    if rows.empty:
        nothing = "Nothing could be tested. That takes evidence, or two models of one quantity."
        yield Section("Conflicts", limits or nothing)
        return
    table = pd.DataFrame(
        {
            "tested": rows.source,
            "verdict": rows.verdict.where(~rows.shifted, rows.verdict + ", shifted"),
            "p": rows.p.map(share),
            "variable": rows.variable,
            "time": rows.time,
            "overlap": rows.overlap.map(share),
            "same inputs": rows.overlap_same_inputs.map(share),
            "note": rows.note,
        }
    )
    text = [
        "Each coupler, data set and prior is taken out in turn and tested against the rest. If nothing is wrong, the "
        "chance of any verdict of conflict is 5%. The overlap compares a variable with its model alone, where they "
        "differ most: 1 is no change, and 0 is nothing in common. “Same inputs” is the overlap when the model alone "
        "gets the inputs that it has in the metamodel."
    ]
    if is_wide(posterior):
        text += ["The metamodel is wide, so “the rest” is only the nearest models, as each note says.", *limits]
    if left_out := len(every.index.difference(rows.index.union(skipped.index))):
        text.append(f"Left out: {left_out:,} of the {len(every):,}, since the rest says nothing that could test them.")
    yield Section("Conflicts", text, tables=[Table("conflicts", "Worst first.", tidy(table))])


def ranges(posterior: Posterior) -> Iterator[Section]:
    """The variables outside their physical range."""
    if len(table := posterior.out_of_range()):
        text = "A bound does not truncate a variable. These have more than 5% of their posterior beyond one."
        caption = "The probability and the mean are those at the worst time."
        table = table.rename(columns={"worst_time": "worst time"}).drop(columns="diagnostics", errors="ignore")
        yield Section("Outside the physical range", text, tables=[Table("out-of-range", caption, tidy(table))])


def parameters(posterior: Posterior) -> Iterator[Section]:
    """Each parameter before and after, the most changed first."""
    rows = most_changed(posterior.parameters())
    if rows.empty:
        return
    table = pd.DataFrame(
        {
            "parameter": rows.parameter,
            "before": list(map(estimate, rows.before_mean, rows.before_sd, strict=True)),
            "after": list(map(estimate, rows["mean"], rows.sd, strict=True)),
            "unit": rows.unit,
            "time": rows.time,
            "overlap": rows.overlap.map(share),
            "note": [", ".join(["shifted"] * row.shifted + ["cut off"] * row.cut_off) for row in rows.itertuples()],
        }
    )
    shown, text = rows.head(MOST_PARAMETERS), "“Before” is the model alone, and “after” is the metamodel."
    clocks = filter(None, (posterior.graph[name].clock for name in rows.parameter))
    if ends := dict.fromkeys(amount(clock.times[-1], clock.unit) for clock in dict.fromkeys(clocks)):
        text += f" A parameter with a value in each slice is read in its last slice, at time {listed(ends)}."
    scope = f" The {len(shown)} that changed most, of {len(rows):,}." if len(shown) < len(rows) else ""
    figure = Figure(
        "parameters",
        f"Medians and 90% intervals.{scope}",
        lambda ax: plot_parameters(posterior, list(shown.parameter), ax=ax),
        shown,
        size=(4.2, 0.3 + 0.25 * len(shown)),
    )
    yield Section("Parameters", text, [figure], [Table("parameter-table", "Means ± sds.", tidy(table))])


def switches(posterior: Posterior) -> Iterator[Section]:
    """The switches that are inferred."""
    table = posterior.switches()
    if inferred := list(table.switch[~table.fixed.astype(bool)].unique()):
        names = inferred[:MOST_SWITCHES]
        rows = table[table.switch.isin(names)]
        caption = "The probability of each state."
        figure = Figure(
            "switches", caption, lambda ax: plot_switches(posterior, names, ax=ax), rows, (3.1, 0.2 + 0.35 * len(rows))
        )
        text = "Conflicts are tested with each switch in its likeliest state."
        yield Section(
            "Switches", [text, _left_out(inferred[MOST_SWITCHES:], "posterior.switches() lists them all")], [figure]
        )


def drawn(ranked: Sequence[Series]) -> tuple[list[Series], list[Series]]:
    """The time courses and the static variables that get a figure."""
    return [s for s in ranked if s.count > 1][:MOST_COURSES], [s for s in ranked if s.count == 1][:MOST_DENSITIES]


def variables(posterior: Posterior, ranked: Sequence[Series]) -> Iterator[Section]:
    """The time courses, and the densities of what has none."""
    dynamic, static = [s for s in ranked if s.count > 1], [s for s in ranked if s.count == 1]
    middle = "Medians" if posterior.after.is_drawn else "Means"
    where = "in the model alone (before) and in the metamodel (after)"
    yield from _gallery(posterior, "Time courses", f"{middle} with 90% bands, {where}.", dynamic, MOST_COURSES)
    yield from _gallery(posterior, "Distributions", f"Static variables, {where}.", static, MOST_DENSITIES)


def _gallery(posterior: Posterior, title: str, text: str, ranked: Sequence[Series], most: int) -> Iterator[Section]:
    figures = [
        Figure.of_variable(s.name, _caption(s), posterior, s.name, same_inputs=s.count > 1) for s in ranked[:most]
    ]
    if figures:
        rest = _left_out([series.name for series in ranked[most:]], "posterior.plot(name) draws any of them")
        yield Section(title, [text, rest], figures)


def diagnostics(posterior: Posterior) -> Section:
    """The engine, its checks and the log evidence."""
    graph, evidence = posterior.graph, posterior.log_evidence
    size = f"{counted(len(graph.shown), 'variable')} ({counted(sum(s.count for s in graph.shown), 'value')} in all)"
    fixed = [f"{name} = {switch.value}" for name, switch in graph.switches.items() if switch.value]
    text = [
        f"The {posterior.engine} engine solved for {size}." + (f" Fixed: {listed(fixed, 8)}." if fixed else ""),
        f"The log evidence, of the data given the agreements, is {number(evidence, 10)}."
        if pd.notna(evidence)
        else "The log evidence is undefined, as it is when only the data determine some variable.",
    ]
    return Section("Diagnostics", text, tables=check_tables(posterior.diagnostics))


def check_tables(checks: Sequence[Diagnostic]) -> list[Table]:
    """The table of the checks, if there are any."""
    rows = [(c.name, "passed" if c.passed else "failed", c.value, c.limit, c.meaning) for c in checks]
    table = pd.DataFrame(rows, columns=["check", "verdict", "value", "limit", "meaning"])
    return [Table("diagnostics", "", table)] if rows else []


def _caption(series: Series) -> str:
    return f"{series.name}: {series.variable.doc}" if series.variable.doc else f"{series.name}, before and after"


def _left_out(names: Sequence[str], remedy: str) -> str:
    return f"Left out here: {listed(names)}; {remedy}." if names else ""


def tidy(table: pd.DataFrame) -> pd.DataFrame:
    """Without the columns that say nothing, such as the time of static variables."""
    return table.loc[:, (table.notna() & (table != "")).any()]
