"""Which variables a reader should see first."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from metamodel.plots.curves import stands_for

if TYPE_CHECKING:
    from metamodel.graph import Series
    from metamodel.inference import Posterior

CHANGED = 0.9
"""A variable has changed if its overlap is below this, as it is after a shift of a quarter of an sd."""


def changes(posterior: Posterior) -> pd.DataFrame:
    """Each variable's `overlap` in the slice where it changed most, the most changed first. NaN has no *before*."""
    shown, after, before = posterior.graph.shown, posterior.after, posterior.before
    with np.errstate(all="ignore"):
        # The Bhattacharyya distance still ranks variables whose overlaps have all fallen to 0.
        spread = np.hypot(after.sd, before.sd)
        shift = np.nan_to_num(((after.mean - before.mean) / spread) ** 2 / 4, posinf=1e300)
        width = np.nan_to_num(np.log(spread / after.sd * spread / before.sd / 2) / 2, posinf=20)
        distance = shift + width
        nodes = np.array([series.start + distance[series.nodes].argmax() for series in shown])
        overlap = after[nodes].overlap(before[nodes])
    table = pd.DataFrame({"node": nodes, "overlap": overlap, "distance": distance[nodes]}, [s.name for s in shown])
    return table.sort_values("distance", ascending=False, kind="stable")


def most_changed(parameters: pd.DataFrame) -> pd.DataFrame:
    """A table of parameters by rising overlap and, once that is 0, by falling distance."""
    moved = abs(parameters["mean"] - parameters.before_mean) / np.hypot(parameters.sd, parameters.before_sd)
    return parameters.iloc[np.lexsort((-moved.round(6), parameters.overlap.round(6)))]


def by_relevance(posterior: Posterior, changed: pd.DataFrame) -> list[Series]:
    """The variables out of range, then those in conflict, observed or bounded, then the rest by how much they changed.

    Among the rest, models take turns, so that one model's chain of variables does not fill the page.
    """
    graph, conflicts = posterior.graph, posterior.conflicts()
    flagged = [
        *posterior.out_of_range().variable,
        *conflicts.variable[conflicts.verdict == "conflict"],
        *(stands_for(graph, f.origin.variables[0]) for f in graph.factors if f.origin.kind == "evidence"),
        *(name for name in changed.index if (graph[name].variable.lower, graph[name].variable.upper) != (None, None)),
    ]
    rest = changed.drop(index=flagged)
    rest = rest.assign(
        same=~(rest.overlap < CHANGED), input=[graph[name].variable.role == "input" for name in rest.index]
    )
    rest["turn"] = rest.groupby([rest.same, rest.input, [graph[name].model for name in rest.index]]).cumcount()
    order = rest.sort_values(["same", "input", "turn"], kind="stable").index
    return [graph[name] for name in dict.fromkeys([*flagged, *order])]
