"""The table of conflicts: each group's verdict, beside the paper's overlap where that is least."""

from typing import Any

import numpy as np
import pandas as pd

from metamodel.conflicts.bench import Outcome
from metamodel.conflicts.groups import Group
from metamodel.conflicts.verdicts import tests_of, verdict_of
from metamodel.inference import Posterior
from metamodel.inference.tables import is_shifted

COLUMNS = [
    *("source", "variable", "time", "overlap", "p", "verdict", "shifted", "overlap_same_inputs"),
    *("kind", "statistic", "freedom", "p_alone", "note"),
]
_IN_CONFLICT = {
    "input": "The evidence contradicts the declared prior of this input. If its values are given rather than "
    "measured, use a set coupler. The other tests leave this prior out.",
    "driver": "The driver and the variable's own model disagree.",
    "parameter": "The other models and the evidence contradict this prior.",
    "coupler": "The rest of the metamodel contradicts this coupler.",
    "evidence": "The rest of the metamodel contradicts these data.",
}


def conflict_table(posterior: Posterior, level: float) -> pd.DataFrame:
    """See `Posterior.conflicts`."""
    rows = [_row(posterior, group, outcome, level) for group, outcome in tests_of(posterior, level).outcomes.items()]
    return pd.DataFrame(sorted(rows, key=_severity), columns=COLUMNS)


def _row(posterior: Posterior, group: Group, outcome: Outcome, level: float) -> dict[str, Any]:
    verdict = verdict_of(outcome.p, level)
    name, node = _least_overlap(posterior, group)
    series, after, before = posterior.graph[name], posterior.after[node], posterior.before[node]
    shifted = series.variable.role == "parameter" and bool(is_shifted(before, after))
    notes = [_IN_CONFLICT[group.kind]] if verdict == "conflict" else []
    if shifted:
        alone_too = not is_shifted(posterior.same_inputs[node], after)
        cause = ", as it does in its model alone under the same inputs" if alone_too else ""
        notes.append(f"The parameter has shifted far from its own model's belief{cause}.")
    return vars(outcome) | {
        "source": group.origin.label,
        "variable": name,
        "time": series.times[node - series.start],
        "overlap": float(after.overlap(before)),
        "verdict": verdict,
        "shifted": shifted,
        "overlap_same_inputs": float(after.overlap(posterior.same_inputs[node])),
        "kind": group.kind,
        "note": " ".join(filter(None, [*notes, outcome.note])),
    }


def _least_overlap(posterior: Posterior, group: Group) -> tuple[str, int]:
    """The variable and node that have changed most, among those of the models that the group is about."""
    graph, candidates = posterior.graph, []
    about = [behind for own in group.origin.variables for behind in posterior.fitted.graph.behind(own) or [own]]
    for name in about:
        after, before = posterior.after[graph[name].nodes], posterior.before[graph[name].nodes]
        if np.isnan(before.mean).all():
            before = posterior.same_inputs[graph[name].nodes]
        overlap = np.nan_to_num(after.overlap(before), nan=2.0).round(6)
        with np.errstate(all="ignore"):
            moved = np.nan_to_num(abs(after.mean - before.mean) / np.hypot(after.sd, before.sd)).round(6)
        index = np.lexsort((-np.arange(len(moved)), -moved, overlap))[0]
        unknown = bool(np.isnan(posterior.before.mean[graph[name].start]))
        candidates.append((unknown, overlap[index], -moved[index], name, graph[name].start + int(index)))
    return min(candidates)[-2:]


def _severity(row: dict[str, Any]) -> tuple[float, ...]:
    """Conflicts come first, then shifted parameters. Far in the tail p is 0, so the statistic breaks ties."""
    excess = Outcome(row["statistic"], row["freedom"]).excess
    p, overlap = np.nan_to_num([row["p_alone"], row["overlap"]], nan=2.0)
    return row["verdict"] != "conflict", not row["shifted"] and row["verdict"] != "conflict", p, -excess, overlap
