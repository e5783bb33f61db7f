"""Coordinates in which priors are standard normal, and the priors of clusterings."""

from collections.abc import Sequence

import numpy as np
from scipy.special import gammaln, logsumexp, ndtr

from metamodel.population.kernel.arrays import REACH, Floats, Scales
from metamodel.priors import Prior
from metamodel.sampling.space import LARGEST, spans_decades

GRID = np.linspace(-REACH, REACH, 1537)
MOST_CLUSTERS = 12
"""When the number is not given. Each is then half as probable beforehand as the one before."""


def scales_of(priors: Sequence[Prior | float | Floats]) -> Scales:
    """A number is a fixed value, and an array has the values on the `GRID`."""
    table, logarithmic, bounds = np.empty((len(priors), len(GRID))), np.zeros(len(priors), bool), []
    for row, prior in enumerate(priors):
        if isinstance(prior, Prior):
            table[row], logarithmic[row] = prior.quantile(ndtr(GRID)), spans_decades(prior)
            if logarithmic[row]:
                table[row] = np.log(table[row].clip(1 / LARGEST, LARGEST))
            bounds.append(prior.support)
        else:
            table[row] = prior
            bounds.append((table[row].min(), table[row].max()))
    return Scales(table, logarithmic, np.array(bounds, dtype=float))


def slopes(scales: Scales) -> Floats:
    """At each prior's median, the change of the value or its logarithm for a unit of the coordinate."""
    middle = len(GRID) // 2
    return np.asarray((scales.table[:, middle + 1] - scales.table[:, middle - 1]) / (2 * (GRID[1] - GRID[0])))


def clusterings(cells: int, clusters: int | None) -> tuple[Floats, Floats]:
    """The `partitions` and `totals` of a `Hierarchy`, for weights that are Dirichlet(1).

    See Miller and Harrison, JASA 113:340.
    """
    most = clusters or MOST_CLUSTERS
    total, occupied = np.arange(1, most + 1), np.arange(most + 1)[:, None]
    prior = np.where(total == most, 0.0, -np.inf) if clusters else -total * np.log(2) - np.log(1 - 0.5**most)
    terms = (
        prior + gammaln(total + 1) - gammaln((total - occupied).clip(0) + 1) + gammaln(total) - gammaln(cells + total)
    )
    terms = np.where(total >= occupied, terms, -np.inf)
    partitions = logsumexp(terms, axis=1)
    return partitions, np.pad(np.exp(terms - partitions[:, None]), ((0, 0), (1, 0)))
