"""The draws of all that a population's fit estimates, on the natural scale, with draws of the priors."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import ndtri

from metamodel.calibration.summaries import EVENLY, summary
from metamodel.population.kernel import arrays
from metamodel.population.kernel.arrays import Flags, Floats, Hierarchy, Scales
from metamodel.population.kernel.likelihood import naturals

if TYPE_CHECKING:
    from metamodel.population.fit import PopulationFit


@dataclass(frozen=True)
class Quantity:
    """One of a `level`. `values` has the draws of all chains along one axis, and `before` has draws of its prior."""

    name: str
    level: str
    values: Floats
    before: Floats
    logarithmic: bool
    unit: str


def natural(scales: Scales, row: int, points: Floats) -> Floats:
    """The values of one parameter at any array of its coordinates."""
    own = Scales._make(array[row : row + 1].copy() for array in scales)
    return naturals(own, np.array(points, dtype=float, order="C").reshape(-1, 1)).reshape(points.shape)


def described(values: Floats, logarithmic: bool, prefix: str = "") -> dict[str, Any]:
    """The `summary` of draws along the first axis."""
    with np.errstate(all="ignore"):
        return summary(values, np.log10(values) if logarithmic else np.full(values.shape, np.nan), prefix)


def prior_coordinates(prior: Hierarchy, row: int) -> tuple[Floats, Floats, Floats]:
    """Evenly spread draws of a parameter's centre, its spread, and its point in a cell."""
    from scipy.stats import qmc

    centres, spreads, offsets = ndtri(qmc.Sobol(3, rng=0).random_base2(15) + 2.0**-31).T
    spreads = abs(spreads) * (prior.spreads[row] if row < len(prior.spreads) else 0.0)
    return centres, spreads, centres + spreads * offsets


def unit_of(fit: PopulationFit, name: str) -> str:
    return fit.population.declared[name].unit or ""


def of_all(fit: PopulationFit) -> Iterator[Quantity]:
    """The shared parameters, and those of the noise."""
    problem, scales = fit.sample.problem, fit.sample.problem.prior.scales
    for name, row in fit.rows("shared").items():
        values, before = (natural(scales, row, points) for points in (fit.states.points[:, 0, row], ndtri(EVENLY)))
        yield Quantity(name, "shared", values, before, scales.logarithmic[row], unit_of(fit, name))
    scales = problem.data.noise
    for row, name in enumerate(problem.noise_names):
        if np.ptp(scales.table[row]) > 0:
            factor, unit = _noise_unit(fit, problem.data.roles == row)
            values, before = (factor * natural(scales, row, one) for one in (fit.states.noise[:, row], ndtri(EVENLY)))
            label = f"noise.{name}" if name in problem.names else name
            yield Quantity(label, "noise", values, before, scales.logarithmic[row], unit)


def _noise_unit(fit: PopulationFit, roles: Flags) -> tuple[float, str]:
    """The sampler counts the memory in a channel's usual intervals. An sd has a unit only if nothing was scaled."""
    population, model = fit.population, fit.population.model
    channels = np.flatnonzero(roles.any(axis=1))
    series = [cell[channel] for cell in population.series for channel in channels]
    if roles[:, arrays.MEMORY].any():
        spacing = np.concatenate([np.diff(one.times) for one in series])
        return float(np.median(spacing)) if len(spacing) else 1.0, model.time_unit or ""
    if roles[:, arrays.SD].any() and not any(one.scaling for one in series):
        units = {getattr(model.available.get(population.traces.channels[own]), "unit", None) for own in channels}
        return 1.0, (units.pop() or "") if len(units) == 1 else ""
    return 1.0, ""


def of_clusters(fit: PopulationFit) -> Iterator[Quantity]:
    """Medians and spreads, by draw and cluster. They are NaN in a draw in which the cluster is not distinct."""
    prior, found, states = fit.sample.problem.prior, fit.clustering, fit.states
    centres, spreads = (
        np.take_along_axis(array, found.slots[..., None], axis=1) for array in (states.centres, states.spreads)
    )
    for name, row in fit.rows("cell", "cluster").items():
        logarithmic, unit = prior.scales.logarithmic[row], unit_of(fit, name)
        values = np.where(found.distinct, natural(prior.scales, row, centres[..., row]), np.nan)
        yield Quantity(name, "cluster", values, natural(prior.scales, row, ndtri(EVENLY)), logarithmic, unit)
        if row < len(prior.spreads):
            values = np.where(found.distinct, _spread(prior.scales, row, centres[..., row], spreads[..., row]), np.nan)
            before = _spread(prior.scales, row, *prior_coordinates(prior, row)[:2])
            yield Quantity(f"{name}.spread", "cluster", values, before, False, "" if logarithmic else unit)


def _spread(scales: Scales, row: int, centres: Floats, spreads: Floats) -> Floats:
    """Half the distance from the 16% to the 84% quantile of a cluster's cells, or of their logarithms."""
    ends = natural(scales, row, np.stack([centres - spreads, centres + spreads]))
    return np.asarray(np.diff(np.log(ends) if scales.logarithmic[row] else ends, axis=0)[0] / 2)


def of_cells(fit: PopulationFit, *levels: str) -> Iterator[Quantity]:
    """The parameters of these `levels`, by draw and cell."""
    prior = fit.sample.problem.prior
    for name, row in fit.rows(*levels).items():
        points = fit.states.points[..., row], prior_coordinates(prior, row)[2]
        values, before = (natural(prior.scales, row, one) for one in points)
        yield Quantity(name, "cell", values, before, prior.scales.logarithmic[row], unit_of(fit, name))
