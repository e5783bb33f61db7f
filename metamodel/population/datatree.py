"""A population's fit with ArviZ's groups."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from metamodel.files.netcdf import MAX_VALUES, tree_of
from metamodel.population.pointwise import log_likelihoods
from metamodel.population.quantities import of_all, of_cells, of_clusters

if TYPE_CHECKING:
    from metamodel.population.fit import PopulationFit

RESERVED = ("chain", "draw", "cell", "cluster", "point", "clusters", "membership")


def datatree(fit: PopulationFit) -> xr.DataTree:
    """See `PopulationFit.to_datatree`."""
    sample, found, shape = fit.sample, fit.clustering, fit.sample.states.labels.shape[:2]
    every = {"chain": np.arange(shape[0]), "draw": np.arange(shape[1])}
    cells = {"cell": list(sample.cells)}

    def by_draw(values: Any, *dimensions: str, unit: str = "") -> tuple[Any, ...]:
        return (*every, *dimensions), values.reshape(*shape, *values.shape[1:]), {"units": unit} if unit else {}

    posterior = {}
    for one in (*of_all(fit), *of_clusters(fit), *of_cells(fit, "cell")):
        name = f"{one.name}.median" if one.level == "cluster" and one.name in fit.rows() else one.name
        dimensions = [one.level] * (one.values.ndim - 1)
        posterior[f"{name}.values" if name in RESERVED else name] = by_draw(one.values, *dimensions, unit=one.unit)
    posterior["clusters"] = by_draw((fit.sizes > 0).sum(axis=1))
    posterior["membership"] = by_draw(((found.matched + 1) % (found.count + 1)).astype(np.int8), "cell")

    channels = fit.population.traces.channels
    series = [one for cell in fit.population.series for one in cell]
    owners = np.repeat(np.arange(len(series)), [len(one.values) for one in series])
    points = {
        "cell": ("point", np.array(sample.cells)[owners // len(channels)]),
        "channel": ("point", np.array(channels)[owners % len(channels)]),
        "time": ("point", np.concatenate([one.times for one in series])),
    }
    step = -(-len(fit.sizes) * len(owners) // MAX_VALUES)
    thinned = type(fit)(fit.population, replace(sample, states=sample.states.at(np.s_[:, ::step])), fit.options)
    terms = log_likelihoods(thinned, len(fit.sizes))[0].reshape(shape[0], -1, len(owners))
    some = every | {"draw": every["draw"][::step]}
    groups = {
        "posterior": xr.Dataset(posterior, every | cells | {"cluster": np.arange(found.count) + 1}),
        "log_likelihood": xr.Dataset({"traces": ((*every, "point"), terms)}, some | points),
        "observed_data": xr.Dataset({"traces": ("point", sample.problem.data.observed)}, points),
        "sample_stats": xr.Dataset({"loglik": by_draw(fit.states.log_likelihood.sum(axis=1))}, every),
    }
    return tree_of(groups, "population", fit.failure)
