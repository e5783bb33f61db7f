"""A posterior as an xarray `DataTree` with ArviZ's groups."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from metamodel.files.names import storable
from metamodel.files.record import FORMAT
from metamodel.formulas import Name
from metamodel.graph import Graph
from metamodel.graph.observing import Observation, observations
from metamodel.graph.points import ONE
from metamodel.inference import Posterior
from metamodel.inference.labels import labelled

MAX_DRAWS = 1000
MAX_VALUES = 4_000_000
STATISTICS = ["mean", "sd", "q05", "q50", "q95"]


def draw_count(posterior: Posterior) -> int:
    """As many joint draws as the size budget allows, and at least one."""
    return min(MAX_DRAWS, max(1, MAX_VALUES // sum(series.count for series in posterior.graph.shown)))


def write_netcdf(posterior: Posterior, marginals: pd.DataFrame, seed: int, path: Path) -> None:
    """Write draws, the evidence, and the `marginals`, which have no Monte Carlo error."""
    graph = posterior.graph
    groups = {
        "posterior": _draws(posterior, seed),
        "observed_data": _observed(graph),
        "marginals": labelled(graph, graph.shown, marginals[STATISTICS].to_numpy().T, {"statistic": STATISTICS}),
    }
    write_tree(tree_of(groups, posterior.engine, posterior.failure), path)


def tree_of(groups: dict[str, xr.Dataset], engine: str, failure: str) -> xr.DataTree:
    """The groups under names that a file can hold."""
    tree = xr.DataTree.from_dict({name: _storable(group) for name, group in groups.items()})
    tree.attrs = {"inference_library": "metamodel", "format": FORMAT, "engine": engine}
    tree.attrs |= {"failure": failure} if failure else {}
    return tree


def write_tree(tree: xr.DataTree, path: Path) -> None:
    """Write a tree as netCDF."""
    # HDF5 does not recover from a full disk, so it only ever writes to memory.
    buffer = io.BytesIO()
    tree.to_netcdf(buffer, engine="h5netcdf")
    path.write_bytes(buffer.getvalue())


def _draws(posterior: Posterior, seed: int) -> xr.Dataset:
    draws = posterior.draws(draw_count(posterior), seed=seed)
    for name, switch in posterior.graph.switches.items():  # ArviZ computes with numbers only
        states = list(switch.states)
        draws[name] = ("draw", pd.Index(states).get_indexer(draws[name].values), {"states": states})
    return draws.expand_dims(chain=[0])


def _observed(graph: Graph) -> xr.Dataset:
    """All the evidence on each variable, in its unit, along a dimension of its own.

    Values of anything else, such as a ratio or a variable times a scale, are under the name of their data set.
    """
    groups: dict[str, list[Observation]] = {}
    for factor in observations(graph):
        direct = isinstance(factor.measured, Name) and factor.scale == ONE and not graph[factor.measured].hidden
        groups.setdefault(factor.reads[0].name if direct else factor.origin.label, []).append(factor)
    observed = {}
    for name, factors in groups.items():
        dimension, times = f"{name}.observation", np.concatenate([factor.times for factor in factors])
        unit = graph.series[name].variable.unit if name in graph.series else None
        observed[name] = xr.DataArray(
            np.concatenate([factor.data for factor in factors]),
            dims=[dimension],
            coords={} if np.isnan(times).all() else {f"{name}.time": (dimension, times)},
            attrs={"units": unit} if unit else {},
        )
    group = xr.Dataset(observed)
    # netCDF lists a variable's coordinates with spaces between them, so a name with a space must be plain data.
    return group.reset_coords([name for name in group.coords if " " in str(name)])


def _storable(group: xr.Dataset) -> xr.Dataset:
    for name, variable in group.variables.items():
        if "long_name" in variable.attrs:
            variable.attrs["long_name"] = variable.attrs["long_name"].replace("\0", " ")
        if (text := str(name)) != storable(text):
            variable.attrs["variable"] = text
    escaped = {name: storable(str(name)) for name in (*group.variables, *group.dims)}
    return group.rename({name: new for name, new in escaped.items() if new != name})
