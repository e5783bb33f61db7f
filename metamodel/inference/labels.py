"""Arrays over nodes, given the names and times that users know."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from metamodel.graph import Graph, Series
from metamodel.inference.marginals import Floats


def time_dimension(graph: Graph, series: Series) -> str:
    """``time`` for the metamodel's clock, and ``time_<model>`` for a model's own. Only variables' names have a dot."""
    return "time" if series.clock == graph.clock else f"time_{series.model}"


def labelled(graph: Graph, variables: Iterable[Series], values: Floats, leading: Mapping[str, Any]) -> xr.Dataset:
    """A dataset from `values`, whose last axis holds all nodes of each of the variables in turn."""
    data, coordinates, start = {}, dict(leading), 0
    for series in variables:
        block, start = values[..., start : start + series.count], start + series.count
        notes = {
            key: text for key, text in (("units", series.variable.unit), ("long_name", series.variable.doc)) if text
        }
        if series.clock:
            time = time_dimension(graph, series)
            coordinates[time] = (time, series.times, {"units": series.clock.unit} if series.clock.unit else {})
            data[series.name] = ((*leading, time), block, notes)
        else:
            data[series.name] = (tuple(leading), block[..., 0], notes)
    return xr.Dataset(data, coordinates)


def all_nodes(variables: Iterable[Series]) -> np.ndarray:
    """The nodes of each of the variables in turn."""
    return np.concatenate([np.arange(series.nodes.start, series.nodes.stop) for series in variables])
