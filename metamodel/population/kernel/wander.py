"""What learning asks of the atlas, with no run of the model."""

import math

import numpy as np
from numpy.random import Generator

from metamodel.compiled import compiled
from metamodel.population.kernel import charts
from metamodel.population.kernel.arrays import NO, YES, Atlas, Floats, Groups, Hierarchy, Indices
from metamodel.population.kernel.cells import assign, draw_point, room, sizes
from metamodel.population.kernel.clusters import propose_shift, recentre
from metamodel.population.kernel.jumps import flatten


@compiled
def wander(
    prior: Hierarchy, atlas: Atlas, groups: Groups, points: Floats, count: int, rng: Generator
) -> tuple[Floats, Floats]:
    """Sample under the atlas, with the labels held. Gives each cluster's draws, and their mean log posterior."""
    chains, slots, (work, weights) = len(points), groups.centres.shape[1], room(atlas)
    draws, means = np.zeros((chains, slots, count, prior.unshared + len(prior.spreads))), np.zeros(chains)
    for chain in range(chains):
        labels, centres, spreads, own = (
            groups.labels[chain],
            groups.centres[chain],
            groups.spreads[chain],
            points[chain],
        )
        counts, moved = sizes(labels, slots), np.empty(points.shape[1:])
        one = Groups(
            groups.labels[chain : chain + 1], groups.centres[chain : chain + 1], groups.spreads[chain : chain + 1]
        )
        for draw in range(count):
            propose_shift(prior, atlas, groups, chain, own, moved, NO, YES, rng)
            for cell in range(len(labels)):
                means[chain] += charts.weigh(atlas, cell, centres[labels[cell]], spreads[labels[cell]], work, weights)
                slot = labels[cell]
                draw_point(atlas, cell, centres[slot], spreads[slot], work, weights, own[cell], rng)
            for slot in range(slots):
                if counts[slot]:
                    means[chain] += flatten(prior, centres[slot], spreads[slot], draws[chain, slot, draw])
                    means[chain] += math.lgamma(counts[slot] + 1.0)
            recentre(prior, one, points[chain : chain + 1], rng)
        means[chain] = means[chain] / count + prior.partitions[np.count_nonzero(counts)]
        for cell in range(len(labels)):  # count the clusterings that differ only in doubtful cells
            total = -math.inf
            for slot in range(slots):
                if counts[slot]:
                    term = math.log(counts[slot]) + charts.weigh(
                        atlas, cell, centres[slot], spreads[slot], work, weights
                    )
                    total = np.logaddexp(total, term)
                    means[chain] -= term if slot == labels[cell] else 0.0
            means[chain] += total
    return draws, means


@compiled
def shares(atlas: Atlas, cells: Indices, points: Floats) -> tuple[Floats, Floats]:
    """The log of the atlas at a point of each of the `cells`, and each chart's share of it."""
    work, weights = room(atlas)
    heights, found = np.empty(len(cells)), np.empty((len(cells), len(weights) // 2))
    for row in range(len(cells)):
        heights[row] = charts.weigh(atlas, cells[row], points[row], points[row, :0], work, weights)
        assign(found[row], weights[: found.shape[1]])
        found[row] /= found[row].sum()
    return heights, found
