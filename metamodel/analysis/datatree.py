"""A fit with ArviZ's groups."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from metamodel.files.netcdf import MAX_VALUES, tree_of
from metamodel.priors.base import Floats

if TYPE_CHECKING:
    from metamodel.calibration import Fit


def datatree(fit: Fit) -> xr.DataTree:
    """See `Fit.to_datatree`."""
    calibration, sample, space = fit.calibration, fit.sample, fit.space
    likelihood, points, (runs, count, _) = calibration.likelihood, calibration.points(), sample.draws.shape
    every = {"chain": np.arange(runs), "draw": np.arange(count)}
    natural = space.natural(sample.draws)
    units = {name: {"units": own.unit} if own.unit else {} for name, own in calibration.declared.items()}
    posterior = {
        f"{name}.values" if name in every else name: (tuple(every), natural[..., index], units[name])
        for index, name in enumerate(space.names)
    }
    statistics = {"lp": sample.log_likelihood + space.log_prior(sample.draws), "loglik": sample.log_likelihood}
    stats = xr.Dataset({name: (tuple(every), values) for name, values in statistics.items()}, every)
    if sample.evidence_by_run is not None:
        stats["log_marginal_likelihood"] = ("chain", sample.evidence_by_run)

    step = -(-runs * count * len(points) // MAX_VALUES)
    some, noise = every | {"draw": every["draw"][::step]}, likelihood.noise
    centre, sd = likelihood.predict(likelihood.values(sample.draws[:, ::step].reshape(-1, len(space))))
    with np.errstate(all="ignore"):
        terms = noise.log_density(centre, sd)
        new = noise.as_given(noise.draw(centre, sd, np.random.default_rng(fit.options.get("seed", 0))))

    def by_dataset(values: Floats, coordinates: Mapping[str, Any]) -> xr.Dataset:
        values = values.T.reshape(*map(len, coordinates.values()), -1)
        own = {name: rows.index.to_numpy() for name, rows in points.groupby("dataset", sort=False)}
        # A data set may be called as one of ArviZ's dimensions is.
        named = {f"{name}.values" if name in every else name: (f"{name}.point", rows) for name, rows in own.items()}
        return xr.Dataset(
            {key: ((*coordinates, d), values[..., rows]) for key, (d, rows) in named.items()}, coordinates
        )

    constants = {
        f"{name}.{key}": (f"{name}.point", rows[key].to_numpy(float if key == "time" else str))
        for name, rows in points.groupby("dataset", sort=False)
        for key in ("observable", "condition", "time")
    }
    groups = {
        "posterior": xr.Dataset(posterior, every),
        "log_likelihood": by_dataset(terms, some),
        "observed_data": by_dataset(points.measured.to_numpy(), {}),
        "constant_data": xr.Dataset(constants),
        "posterior_predictive": by_dataset(new, some),
        "sample_stats": stats,
    }
    return tree_of(groups, fit.engine, fit.failure)
