"""A cell's likelihood given the other cells' clusters, with its own parameters and its own cluster integrated out.

The integral is by importance sampling. Where a state's own point for the cell is one of the importance draws, the
reciprocal of the estimate is unbiased; where it is not, the estimate is (Andrieu et al., JRSS B 72:269).
So noise in the integral makes cross-validation less precise, but does not bias it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from metamodel.population.atlas import Charts, packed
from metamodel.population.chains import States
from metamodel.population.kernel import charts as algebra
from metamodel.population.kernel.arrays import Atlas, Floats, Groups, Hierarchy
from metamodel.population.kernel.cells import room
from metamodel.population.kernel.jumps import redraw
from metamodel.population.kernel.wander import shares
from metamodel.population.pointwise import Cell
from metamodel.population.problem import Problem

POWERS, PROPORTIONS = (1.0, 0.3), np.array([0.65, 0.3, 0.05])
"""Draws come from the atlas to these powers and, so that weights are bounded, from the clusters alone."""
NEW_CLUSTERS = 4
"""A new cluster is tried with this many draws of its spreads, as in Neal's algorithm 8 (J Comput Graph Stat 9:249)."""
AT_ONCE = 16
"""Importance draws for each state."""


class Choices(NamedTuple):
    """The clusters that a cell may join, by state and choice. A new one has its centre's prior in its `spreads`."""

    log_chances: Floats
    centres: Floats
    spreads: Floats


def choices(prior: Hierarchy, states: States, cell: int | None, rng: np.random.Generator) -> Choices:
    """For a further cell or, as if it were one, for one of the states' own."""
    sizes, rows, own = states.sizes, np.arange(len(states.labels)), len(prior.spreads)
    spreads = prior.spreads * abs(rng.standard_normal((len(rows), NEW_CLUSTERS, own)))
    if cell is not None:
        slots = states.labels[:, cell]
        sizes[rows, slots] -= 1
        alone = sizes[rows, slots] == 0
        spreads[alone, 0] = states.spreads[rows, slots][alone]
    occupied, partitions = np.count_nonzero(sizes, axis=1), np.append(prior.partitions, -np.inf)
    new = partitions[occupied + 1] - partitions[occupied] - np.log(NEW_CLUSTERS)
    chances = np.column_stack([np.where(sizes > 0, np.log1p(sizes), -np.inf), *[new] * NEW_CLUSTERS])
    centres = np.repeat(states.centres[:, :1], NEW_CLUSTERS, axis=1)
    centres[..., : prior.unshared] = 0.0
    padding = (0, 0), (0, 0), (0, prior.unshared - own)
    return Choices(
        chances - logsumexp(chances, axis=1, keepdims=True),
        np.concatenate([states.centres, centres], axis=1),
        np.concatenate([np.pad(states.spreads, padding), np.hypot(1, np.pad(spreads, padding))], axis=1),
    )


class Integral:
    """Over the parameters of a `cell`, whose noise has a row for each state of the `choices`."""

    def __init__(self, cell: Cell, charts: Charts, choices: Choices, rng: np.random.Generator) -> None:
        self.cell, self.choices, self.rng = cell, choices, rng
        self._atlases = [_raised(cell.problem, charts.at(np.s_[cell.index, None]), power) for power in POWERS]
        masses = np.stack([*map(self._masses, self._atlases), choices.log_chances])
        self._totals = logsumexp(masses, axis=2)
        self._chances = np.exp(masses - self._totals[..., None]).cumsum(axis=2)

    def _masses(self, atlas: Atlas) -> Floats:
        (masses, centres, spreads), space = self.choices, room(atlas)
        masses = masses.copy()
        for at in zip(*np.nonzero(masses > -np.inf), strict=True):
            masses[at] += algebra.weigh(atlas, 0, centres[at], spreads[at], *space)
        return masses

    def drawn(self, count: int) -> Floats:
        """Points by state and draw."""
        rng, rows = self.rng, np.arange(self._totals.shape[1]).repeat(count)
        sources = rng.choice(len(PROPORTIONS), len(rows), p=PROPORTIONS)
        chances = self._chances[sources, rows]
        chosen = (chances <= rng.random((len(rows), 1)) * chances[:, -1:]).sum(axis=1)
        centres, spreads = self.choices.centres[rows, chosen, None], self.choices.spreads[rows, chosen, None]
        groups, points = Groups(np.zeros((len(rows), 1), np.int64), centres, spreads), centres.copy()
        points[..., : spreads.shape[2]] += spreads * rng.standard_normal(spreads.shape)
        for source, atlas in enumerate(self._atlases):
            redraw(atlas, groups, (sources == source).reshape(-1, 1), points, rng)
        return points.reshape(-1, count, points.shape[2])

    def weights(self, points: Floats, variants: Sequence[Cell] = ()) -> Floats:
        """The log weights of points, by state, by draw, and for the cell and then each of its `variants`."""
        flat, rows = points.reshape(-1, points.shape[2]).copy(), np.arange(len(points)).repeat(points.shape[1])
        heights = [shares(atlas, np.zeros(len(flat), np.int64), flat)[0] for atlas in self._atlases]
        tilts = np.stack([*heights, np.zeros(len(flat))]) - self._totals[:, rows] + np.log(PROPORTIONS)[:, None]
        found = self.cell.scores(flat, rows, variants) - np.logaddexp.reduce(tilts)[:, None]
        return np.asarray(found).reshape(*points.shape[:2], -1)

    def sums(self, count: int, variants: Sequence[Cell] = ()) -> Floats:
        """The log of the total weight of `count` new draws, which is a multiple of `AT_ONCE`."""
        parts = [logsumexp(self.weights(self.drawn(AT_ONCE), variants), axis=1) for _ in range(count // AT_ONCE)]
        return np.asarray(np.logaddexp.reduce(parts))


def _raised(problem: Problem, charts: Charts, power: float) -> Atlas:
    levels = np.where(charts.levels > algebra.UNUSED, power * charts.levels, algebra.UNUSED)
    return packed(
        problem, charts._replace(levels=levels, slopes=power * charts.slopes, curvatures=power * charts.curvatures)
    )
