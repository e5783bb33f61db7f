"""The numbers that the plots of a variable draw: time courses, densities and evidence."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from metamodel.errors import InputError
from metamodel.formulas import Name, evaluate
from metamodel.graph.factor import REFERENCES
from metamodel.graph.observing import observations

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
    """The `time`, `mean` and `sd`, and the `lower` and `upper` edges of a band that holds this probability."""
    if not 0 < band < 1:
        raise InputError(f"band is the probability that the band holds, between 0 and 1, but is {band}.")
    with np.errstate(all="ignore"):
        mean, sd = marginals.mean, marginals.sd
        kept = peaks(mean, mean - 2 * sd, mean + 2 * sd)
        lower, upper = (marginals[kept].quantile((1 + sign * band) / 2) for sign in (-1, 1))
    table = pd.DataFrame({"time": times[kept], "mean": mean[kept], "sd": sd[kept], "lower": lower, "upper": upper})
    return table.where(abs(table) < 1e300)  # the span of an axis must not overflow


def density_grid(distributions: Iterable[Marginals]) -> Floats:
    """Values that resolve every component of each distribution, however much their widths differ."""
    steps = np.linspace(-4.5, 4.5, 121)[:, None]
    grids = [(one.means + one.sds * steps)[:, one.weights > 1e-4].ravel() for one in distributions]
    return np.unique(np.concatenate([np.empty(0), *grids]))


def point_masses(distribution: Marginals) -> dict[float, float]:
    """The probability of each value that a component with an sd of 0 takes."""
    exact = (distribution.sds == 0) & (distribution.weights > 1e-4)
    means, weights = distribution.means[exact], distribution.weights[exact]
    return {float(value): float(weights[means == value].sum()) for value in np.unique(means)}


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
    """The `time`, `value` and `sd` of the evidence on a variable, and on any reference that copies it.

    Values in arbitrary units are divided by their scale. That, and an sd that is estimated, are at the posterior mean.
    """
    parts = [np.empty((3, 0))]
    for factor in observations(graph):
        observed = factor.measured
        if not (isinstance(observed, Name) and series.name in (observed.name, stands_for(graph, observed.name))):
            continue
        known = next(graph.scenarios()).constants | {"time": factor.times}
        for read in (graph.series[read.name] for read in factor.reads if read.name in graph.series):
            known[read.name] = np.interp(factor.locate(read, 0), np.arange(read.count), after[read.nodes].mean)
        with np.errstate(all="ignore"):
            sd, scale = evaluate(factor.sd, known), evaluate(factor.scale, known)
            sd = sd if factor.sds is None else np.where(np.isnan(factor.sds), sd, factor.sds)
            sd = sd * factor.data * np.log(factor.base) if factor.base else sd
            parts.append(np.stack(np.broadcast_arrays(factor.times, factor.data / scale, abs(sd / scale))))
    table = pd.DataFrame(np.hstack(parts).T, columns=["time", "value", "sd"])
    return table.sort_values("time", kind="stable", ignore_index=True)
