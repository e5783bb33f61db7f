"""A posterior as tables: marginals, parameters, and values outside their physical range."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from metamodel.errors import unknown
from metamodel.formulas import Name
from metamodel.graph import Graph
from metamodel.graph.factor import REFERENCES
from metamodel.inference.labels import all_nodes
from metamodel.inference.marginals import Marginals, quietly

if TYPE_CHECKING:
    from metamodel.inference.posterior import Posterior

type Slices = float | str | Mapping[str | Name, float | str] | None
"""The time at which parameters are read: one for all, or one by parameter or model. The default is the last slice."""

OUTSIDE_LIMIT = 0.05
SHIFTED_OVERLAP, SHIFTED_SDS = 0.1, 2.0


@quietly
def is_shifted(before: Marginals, after: Marginals) -> NDArray[np.bool_]:
    """Whether each has moved far from its own model's belief. One that has only narrowed or widened has not."""
    return (after.overlap(before) < SHIFTED_OVERLAP) & (abs(after.mean - before.mean) > SHIFTED_SDS * before.sd)


def _summary(marginals: Marginals, prefix: str = "") -> dict[str, Any]:
    quantiles = {f"{prefix}q{percent:02}": marginals.quantile(percent / 100) for percent in (5, 50, 95)}
    return {f"{prefix}mean": marginals.mean, f"{prefix}sd": marginals.sd, **quantiles}


def _comparison(posterior: Posterior, nodes: NDArray[np.intp]) -> dict[str, Any]:
    after, before = posterior.after[nodes], posterior.before[nodes]
    overlaps = {"overlap": after.overlap(before), "overlap_same_inputs": after.overlap(posterior.same_inputs[nodes])}
    return _summary(after) | _summary(before, "before_") | overlaps


def marginals(posterior: Posterior) -> pd.DataFrame:
    """A row for each variable and slice."""
    shown = posterior.graph.shown

    def repeated(texts: list[str]) -> NDArray[Any]:
        return np.repeat(np.array(texts, dtype=object), [series.count for series in shown])

    return pd.DataFrame(
        {
            "variable": repeated([series.name for series in shown]),
            "time": np.concatenate([series.times for series in shown]),
            **_comparison(posterior, all_nodes(shown)),
            "unit": repeated([series.variable.unit or "" for series in shown]),
            "time_unit": repeated([(series.clock and series.clock.unit) or "" for series in shown]),
        }
    )


def parameter_nodes(graph: Graph, time: Slices) -> dict[str, int]:
    """The node at which each parameter is read."""
    found = [series for series in graph.shown if series.variable.role == "parameter"]
    if not isinstance(time, Mapping):
        return {series.name: graph.node(series.name, time) for series in found}
    times = {key.name if isinstance(key, Name) else key: value for key, value in time.items()}
    known = [name for series in found for name in (series.name, series.model) if name != REFERENCES]
    for name in times.keys() - {series.name for series in found} - set(known):
        raise unknown("parameter or model", name, known)
    return {s.name: graph.node(s.name, times.get(s.name, times.get(s.model))) for s in found}


def parameters(posterior: Posterior, time: Slices) -> pd.DataFrame:
    """A row for each parameter, before and after."""
    graph = posterior.graph
    chosen, cut_off = parameter_nodes(graph, time), graph.cut_off()
    nodes = np.array(list(chosen.values()), dtype=np.intp)
    return pd.DataFrame(
        {
            "parameter": list(chosen),
            **_comparison(posterior, nodes),
            "shifted": is_shifted(posterior.before[nodes], posterior.after[nodes]),
            "cut_off": [name in cut_off for name in chosen],
            "time": [graph[name].times[node - graph[name].start] for name, node in chosen.items()],
            "unit": [graph[name].variable.unit or "" for name in chosen],
        }
    )


def switches(posterior: Posterior) -> pd.DataFrame:
    """A row for each state of each switch."""
    rows = [
        (name, state, probability, switch.probabilities.get(state, 0.0), switch.value is not None)
        for name, switch in posterior.graph.switches.items()
        for state, probability in posterior.probabilities(name).items()
    ]
    return pd.DataFrame(rows, columns=["switch", "state", "probability", "before_probability", "fixed"])


def out_of_range(posterior: Posterior) -> pd.DataFrame:
    """A row for each bound that some slice has more than 5% of its posterior beyond."""
    rows = []
    for series in posterior.graph.shown:
        after, variable = posterior.after[series.nodes], series.variable
        for side, sign, bound in (("lower", -1, variable.lower), ("upper", 1, variable.upper)):
            if bound is None:
                continue
            beyond = 1 - after.cdf(bound) if sign > 0 else after.cdf(np.nextafter(bound, -np.inf))
            if len(found := np.flatnonzero(beyond > OUTSIDE_LIMIT)):
                worst = found[np.lexsort((sign * after.mean[found], beyond[found].round(9)))[-1]]
                span = (*series.times[found[[0, -1]]], len(found))
                extreme = (series.times[worst], beyond[worst], after.mean[worst])
                rows.append((series.name, side, bound, *span, *extreme, variable.unit or ""))
    columns = ["variable", "side", "bound", "first", "last", "slices", "worst_time", "probability", "mean", "unit"]
    return pd.DataFrame(rows, columns=columns).sort_values("probability", ascending=False, ignore_index=True)
