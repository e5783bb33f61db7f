"""The numbers that the plots of a variable draw: time courses, densities and evidence."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from metamodel.errors import InputError
from metamodel.formulas import Name, evaluate, names
from metamodel.graph.factor import REFERENCES
from metamodel.graph.observing import observations
from metamodel.graph.points import ONE

if TYPE_CHECKING:
    from metamodel.graph import Graph, Series
    from metamodel.inference.marginals import Floats, Marginals

STRETCHES = 500
"""A long curve is cut into this many stretches, each about a dot wide in print."""


def peaks(*curves: Floats) -> NDArray[np.intp]:
    """The indices that are enough to draw the curves: both ends, and each curve's extremes in each stretch."""
    count = len(curves[0])
    if count <= 4 * STRETCHES:
        return np.arange(count)
    width = -(-count // STRETCHES)
    stretches = np.minimum(np.arange(0, count, width)[:, None] + np.arange(width), count - 1)
    kept = [np.array([0, count - 1])]
    for curve in curves:
        values = curve[stretches]
        kept += [stretches[np.arange(len(stretches)), where] for where in (values.argmin(1), values.argmax(1))]
    return np.unique(np.concatenate(kept))


def exists(marginals: Marginals) -> bool:
    """Whether there is a distribution to draw. A reference, for one, has none before coupling."""
    return bool((np.isfinite(marginals.means) & np.isfinite(marginals.sds)).all(axis=0).any())


def course(times: Floats, marginals: Marginals, band: float) -> pd.DataFrame:
    """The `time`, `mean` and `sd`, and the `lower` and `upper` edges of a band that holds this probability.

    Draws also give the `median`.
    """
    if not 0 < band < 1:
        raise InputError(f"band is the probability that the band holds, between 0 and 1, but is {band}.")
    with np.errstate(all="ignore"):
        mean, sd = marginals.mean, marginals.sd
        kept = peaks(mean, mean - 2 * sd, mean + 2 * sd)
        lower, upper = (marginals[kept].quantile((1 + sign * band) / 2) for sign in (-1, 1))
    table = pd.DataFrame({"time": times[kept], "mean": mean[kept], "sd": sd[kept], "lower": lower, "upper": upper})
    table = table.assign(median=marginals[kept].quantile(0.5)) if marginals.is_drawn else table
    return table.where(abs(table) < 1e300)  # the span of an axis must not overflow


def density_grid(distributions: Iterable[Marginals]) -> Floats:
    """Values that resolve every component of each distribution, however much their widths differ."""
    return np.unique(np.concatenate([np.empty(0), *(one.grid() for one in distributions)]))


def stands_for(graph: Graph, name: str) -> str:
    """The variable that a reference merely copies, or else the variable itself."""
    means = {factor.mean for factor in graph.conditionals(name)}
    mean = means.pop() if len(means) == 1 else None
    if graph[name].model == REFERENCES and isinstance(mean, Name) and mean.name in graph.series:
        copied = graph[mean]
        alike = (copied.clock, copied.variable.unit) == (graph[name].clock, graph[name].variable.unit)
        if alike and not (mean.lag or copied.hidden):
            return copied.name
    return name


def evidence(graph: Graph, series: Series, after: Marginals) -> pd.DataFrame:
    """The `time` and `value` of the evidence on a variable or a reference that copies it, and one sd to each side.

    Values in arbitrary units are `scaled`: divided by their scale. That, and an estimated sd, are posterior medians.
    """
    parts = [np.empty((5, 0))]
    for factor in observations(graph):
        observed = factor.measured
        if not (isinstance(observed, Name) and series.name in (observed.name, stands_for(graph, observed.name))):
            continue
        known = next(graph.scenarios()).constants | {"time": factor.times}
        for read in (graph.series[s.name] for s in (*names(factor.sd), *names(factor.scale)) if s.name in graph.series):
            middle = after[read.nodes].quantile(0.5)
            known[read.name] = np.interp(factor.locate(read, 0), np.arange(read.count), middle)
        with np.errstate(all="ignore"):
            sd, scale = evaluate(factor.sd, known), evaluate(factor.scale, known)
            sd = sd if factor.sds is None else np.where(np.isnan(factor.sds), sd, factor.sds)
            ends = [factor.data * factor.base**step if factor.base else factor.data + step for step in (-sd, sd)]
            columns = factor.times, factor.data / scale, *np.sort(np.array(ends) / scale, axis=0), factor.scale != ONE
            parts.append(np.stack(np.broadcast_arrays(*columns)))
    table = pd.DataFrame(np.hstack(parts).T, columns=["time", "value", "lower", "upper", "scaled"])
    return table.sort_values("time", kind="stable", ignore_index=True)
