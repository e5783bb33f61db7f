"""The measured values of a metamodel, in an order that alternatives share, and the folds that they fall into."""

import math

import numpy as np
import pandas as pd

from metamodel.errors import InputError
from metamodel.graph import Graph, Metamodel
from metamodel.graph.observing import Observation


def points(metamodel: Metamodel, graph: Graph) -> list[pd.DataFrame]:
    """A table for each data set, by time and value. `factor` and `row` say where each lies in the graph.

    A `value` is the one whose density counts: `jacobian` is what a logarithm adds to the log density of its row.
    """
    parts: dict[int, list[pd.DataFrame]] = {}
    for index, factor in enumerate(graph.factors):
        if factor.origin.kind != "evidence" or factor.target or factor.values is None:
            continue
        entry, value, jacobian = int(factor.origin.place[1]), factor.values, np.zeros(len(factor.values))
        if isinstance(factor, Observation) and factor.base and not metamodel.evidence[entry].transformed:
            value, jacobian = factor.data, -factor.power * np.log(factor.data * math.log(factor.base))
        columns = {"dataset": factor.origin.label, "time": factor.times, "value": value, "power": factor.power}
        columns |= {"factor": index, "row": np.arange(len(value)), "jacobian": jacobian}
        parts.setdefault(entry, []).append(pd.DataFrame(columns))
    return [pd.concat(own).sort_values(["time", "value"], ignore_index=True) for own in parts.values()]


def matched(own: list[pd.DataFrame], first: list[pd.DataFrame], name: str) -> list[pd.DataFrame]:
    """Data sets in the order of the `first`, which belong to `name`. Variables and noise may differ."""
    fix = "Give every alternative the same evidence, on variables in the same units."
    if len(own) != len(first):
        raise InputError(f"its data are not those of {name}: it has {len(own)} data sets, not {len(first)}. {fix}")
    left, found = list(own), []
    for wanted in first:
        differences = [_difference(one, wanted) for one in left]
        if all(differences):
            raise InputError(f"its data are not those of {name}: {left[0].dataset[0]} {differences[0]}. {fix}")
        found.append(left.pop(differences.index("")))
    return found


def _difference(one: pd.DataFrame, other: pd.DataFrame) -> str:
    if len(one) != len(other):
        return f"has {len(one):,} values, not {len(other):,}"
    for column in ("time", "value", "power"):
        size = np.nan_to_num(abs(other[column]).max())
        for row in np.flatnonzero(~np.isclose(one[column], other[column], 1e-9, 1e-12 * size, equal_nan=True))[:1]:
            return f"has the {column} {one[column][row]:.10g} in place of {other[column][row]:.10g}"
    return ""


def in_folds(datasets: list[pd.DataFrame], leave_out: str, blocks: int) -> pd.DataFrame:
    """One table, with the number of each value's `fold`. A block is a stretch of time, if the values have times."""
    parts, start = [], 0
    for table in datasets:
        fold = np.arange(len(table))
        if leave_out == "block" and table.time.isna().any():
            fold %= blocks
        elif leave_out == "block":
            times, steps = np.unique(table.time, return_inverse=True)
            fold = steps * min(blocks, len(times)) // len(times)
        parts.append(table.assign(fold=start + fold * (leave_out != "dataset")))
        start = parts[-1].fold.max() + 1
    return pd.concat(parts, ignore_index=True)
