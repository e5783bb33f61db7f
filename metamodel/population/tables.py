"""The tables of a population's fit."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from metamodel.population.kernel.arrays import Floats
from metamodel.population.members import weights
from metamodel.population.quantities import Quantity, described, of_all, of_cells, of_clusters
from metamodel.sampling.agreement import convergence
from metamodel.sampling.population import thinned

if TYPE_CHECKING:
    from metamodel.population.fit import PopulationFit


def _with_medians(columns: Mapping[str, Any], medians: Mapping[str, Any]) -> pd.DataFrame:
    taken = {*columns, "diagnostics"}
    return pd.DataFrame({**columns, **{f"{name}.median" if name in taken else name: medians[name] for name in medians}})


def cells(fit: PopulationFit) -> pd.DataFrame:
    """See `PopulationFit.cells`."""
    found = fit.clustering
    probability = (found.matched == found.reference).mean(axis=0)
    columns = {"cell": list(fit.sample.cells), "cluster": found.reference + 1, "probability": probability}
    return _with_medians(columns, {one.name: np.median(one.values, axis=0) for one in of_cells(fit)})


def clusters(fit: PopulationFit) -> pd.DataFrame:
    """See `PopulationFit.clusters`."""
    found = fit.clustering
    spare = (fit.population.clusters or found.count) - found.count

    def padded(values: Any, fill: float = np.nan) -> Any:
        return np.pad(values, (0, spare), constant_values=fill)

    own = (np.take_along_axis(weights(fit), found.slots, axis=1) * (found.slots >= 0)).mean(axis=0)
    columns = {
        "cluster": np.arange(found.count + spare) + 1,
        "cells": padded(np.bincount(found.reference), 0),
        "empty": padded(np.zeros(found.count, bool), True),
        "weight": padded(own, (1 - own.sum()) / max(spare, 1)),
        "probability": padded(found.distinct.mean(axis=0)),
    }
    medians = {one.name: padded(np.nanmedian(one.values, axis=0)) for one in of_clusters(fit)}
    return _with_medians(columns, {name: medians[name] for name in fit.rows("cell", "cluster")})


def cluster_counts(fit: PopulationFit) -> pd.DataFrame:
    """See `PopulationFit.cluster_counts`."""
    occupied = (fit.sizes > 0).sum(axis=1)
    most = min(len(fit.sample.problem.prior.partitions) - 1, len(fit.sample.cells))
    shares = np.bincount(occupied, minlength=most + 1)[1:] / len(occupied)
    return pd.DataFrame({"clusters": np.arange(most) + 1, "probability": shares})


def agreement_of(values: Floats, chains: int) -> tuple[float, float]:
    """R-hat and the effective draws, without those that are NaN. Chains are thinned to the length of the shortest."""
    kept = [chain[~np.isnan(chain)] for chain in values.reshape(chains, -1)]
    if (fewest := min(map(len, kept))) < 4:
        return np.nan, np.nan
    rhat, effective = convergence(np.array([thinned(chain, fewest) for chain in kept])[..., None])
    return rhat.item(), effective.item()


def parameters(fit: PopulationFit) -> pd.DataFrame:
    """See `PopulationFit.parameters`."""
    sample, chains = fit.sample, len(fit.sample.states.labels)

    def rows(one: Quantity, names: list[str], values: Floats, checks: Any, **place: Any) -> pd.DataFrame:
        table = {"parameter": names} | described(values, one.logarithmic)
        table |= described(one.before, one.logarithmic, "before_") | {"level": one.level}
        table |= {"cluster": pd.NA, "cell": None} | place | {"unit": one.unit}
        table |= dict(zip(("r_hat", "effective_draws"), np.transpose(checks), strict=True))
        return pd.DataFrame(table).astype({"cluster": "Int64", "cell": "str"})

    parts = [rows(one, [one.name], one.values, [agreement_of(one.values, chains)]) for one in of_all(fit)]
    grouped = list(of_clusters(fit))
    for index, distinct in enumerate(fit.clustering.distinct.T):
        for one in grouped:
            name, own = f"{one.name}[cluster {index + 1}]", one.values[:, index]
            parts.append(rows(one, [name], own[distinct], [agreement_of(own, chains)], cluster=index + 1))
    checked = dict(zip(sample.quantities, np.transpose(sample.convergence), strict=True))
    for one in of_cells(fit, "cell"):
        names = [f"{one.name}[cell {cell}]" for cell in sample.cells]
        checks = [checked[f"{one.name} of cell {cell}"] for cell in sample.cells]
        parts.append(rows(one, names, one.values, checks, cluster=fit.clustering.reference + 1, cell=sample.cells))
    return pd.concat(parts, ignore_index=True)
