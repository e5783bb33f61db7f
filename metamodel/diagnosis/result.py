"""A diagnosis: each distinct conflict with its sides and suspects, as objects, sentences and a table."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from metamodel.conflicts.verdicts import is_wide, tests_of
from metamodel.diagnosis.bending import straightened
from metamodel.diagnosis.layout import Part, parts_of, quoted
from metamodel.diagnosis.regions import regions
from metamodel.diagnosis.search import Cause, Search
from metamodel.diagnosis.sides import Meeting, Side, meeting
from metamodel.diagnostics import marked
from metamodel.inference import Posterior
from metamodel.inference.marginals import quietly
from metamodel.report.wording import amount, counted, listed, number

COLUMNS = [
    *("conflict", "suspect", "kind", "fault", "score", "suspects", "variable", "time", "first", "last"),
    *("side", "value", "low", "high", "other_side", "other_value", "other_low", "other_high"),
    *("unit", "time_unit", "p", "rows"),
]
MOST_NAMED = 5


@dataclass(frozen=True)
class Suspect:
    """A model, data set, coupler or reference whose removal resolves a conflict, and the `fault` that fits best.

    Of two suspects, the one with the higher `score` explains more with fewer unknowns. It is NaN where none was tried.
    """

    name: str
    kind: str
    fault: str
    score: float


@dataclass(frozen=True)
class Conflict:
    """One disagreement, behind some `rows` of `Posterior.conflicts`, whose least p-value is `p`."""

    suspects: tuple[Suspect, ...]
    rows: tuple[str, ...]
    p: float
    meeting: Meeting | None

    @property
    def disagreement(self) -> str:
        """A sentence on who says what, and when."""
        if (at := self.meeting) is None:
            return f"The rest of the metamodel contradicts {listed(f'“{row}”' for row in self.rows)}."
        one, other = at.sides
        digits = _digits(one, other)
        values = [f"{number(side.value, digits)} {at.unit if at.unit != '1' else ''}".rstrip() for side in at.sides]
        claims = f"{at.variable} is {values[0]} according to {one.who}, but {values[1]} according to {other.who}"
        if at.course is None:
            return f"{claims}."
        span = f" They disagree from {number(at.first)} to {amount(at.last, at.time_unit)}." * (at.first < at.last)
        return f"At time {amount(at.time, at.time_unit)}, {claims}.{span}"

    @property
    def cause(self) -> str:
        """A sentence that names the suspects."""
        first, *others = self.suspects
        if not others:
            return f"The cause is {_called(first)}{f': {first.fault}' * bool(first.fault)}."
        names = listed(map(_called, self.suspects), MOST_NAMED)
        return f"The cause is one of {names}, which cannot be told apart."


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """The distinct `conflicts`, worst first. It is false if no test found any.

    `unexplained` are rows in conflict that the search did not get to or could not resolve, and `untried` the parts
    that it left out. Both are empty unless the metamodel has many parts, or many conflicts.
    """

    conflicts: tuple[Conflict, ...]
    level: float
    unexplained: tuple[str, ...] = ()
    untried: tuple[str, ...] = ()
    failure: str = ""

    def __bool__(self) -> bool:
        return bool(self.conflicts or self.unexplained)

    @property
    def limits(self) -> list[str]:
        """Sentences on what was left out."""
        found = []
        if self.unexplained:
            found.append(f"No cause was found for {listed(f'“{row}”' for row in self.unexplained)}.")
        if self.untried:
            count = counted(len(self.untried), "part")
            found.append(f"Too far from the worst conflicts to be tried as suspects: {count} of the metamodel.")
        return found

    def table(self) -> pd.DataFrame:
        """A row for each suspect of each conflict, the likeliest first."""
        rows = [row for index, conflict in enumerate(self.conflicts, 1) for row in _rows(index, conflict)]
        rows += [{"fault": " ".join(self.limits), "rows": "; ".join(self.unexplained)}] * bool(self.limits)
        table = pd.DataFrame(rows, columns=COLUMNS).astype({"conflict": "Int64", "suspects": "Int64"})
        return marked(table, self.failure)

    def __repr__(self) -> str:
        lines = [f"{index}. {own.disagreement} {own.cause}" for index, own in enumerate(self.conflicts, 1)]
        quiet = [] if self else [f"No conflict was found at the level {self.level:g}."]
        return "\n".join(filter(None, [self.failure, *lines, *self.limits, *quiet]))


@quietly
def diagnose(posterior: Posterior, level: float) -> Diagnosis:
    """See `Posterior.diagnose`."""
    tests = tests_of(posterior, level)
    if not tests.failed:
        return Diagnosis((), level, failure=posterior.failure)
    if (key := (Diagnosis, level)) not in posterior.memo:
        found, tried, untried = list[tuple[Cause, Conflict]](), set[Part](), list[Part]()
        for own in regions(tests) if is_wide(posterior) else [tests]:
            search = Search(own)
            found += [(cause, _conflict(posterior, search, cause)) for cause in straightened(search, posterior.fitted)]
            untried = search.untried
            tried |= search.layout.factors.keys() - set(untried)
        if is_wide(posterior):
            places = {part.place for part in tried}
            untried = [part for part in parts_of(tests.graph, tests.graph.factors) if part.place not in places]
        found.sort(key=lambda pair: tests.failed.index(pair[0].rows[0]))
        unexplained = (g.origin.label for g in tests.failed if all(g not in cause.rows for cause, _ in found))
        conflicts, names = tuple(conflict for _, conflict in found), tuple(part.name for part in untried)
        posterior.memo[key] = Diagnosis(conflicts, level, tuple(unexplained), names, posterior.failure)
    diagnosis: Diagnosis = posterior.memo[key]
    return diagnosis


def _conflict(posterior: Posterior, search: Search, cause: Cause) -> Conflict:
    scores = (
        search.trials.gain([fault], cause.others).score if fault in search.pool else np.nan for fault in cause.faults
    )
    suspects = (Suspect(f.part.name, f.part.kind, f.how, score) for f, score in zip(cause.faults, scores, strict=True))
    rows, p = dict.fromkeys(group.origin.label for group in cause.rows), search.tests.outcomes[cause.rows[0]].p
    return Conflict(tuple(suspects), tuple(rows), p, meeting(search.trials, posterior.fitted.graph, cause))


def _rows(index: int, conflict: Conflict) -> Iterator[dict[str, Any]]:
    shared = {"conflict": index, "suspects": len(conflict.suspects), "p": conflict.p, "rows": "; ".join(conflict.rows)}
    if at := conflict.meeting:
        shared |= vars(at)
        for prefix, side in zip(("", "other_"), at.sides, strict=True):
            values = vars(side) | {"side": "; ".join(part.name for part in side.sources)}
            shared |= {f"{prefix}{key}": value for key, value in values.items()}
    for suspect in conflict.suspects:
        yield shared | vars(suspect) | {"suspect": suspect.name}


def _digits(one: Side, other: Side) -> int:
    """As many as tell the two values apart."""
    return next(
        (digits for digits in range(3, 15) if number(one.value, digits - 1) != number(other.value, digits - 1)), 3
    )


def _called(suspect: Suspect) -> str:
    return f"the {suspect.kind} {quoted(suspect.name, suspect.kind)}"
