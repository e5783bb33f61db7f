"""Splitting and merging clusters with the cells held still, by sequential allocation (Dahl and Newcomb, 2022).

No model is run and no atlas is used, so this works for clusters of any size.
"""

import math

import numpy as np
from numpy.random import Generator

from metamodel.compiled import compiled, inner
from metamodel.population.kernel.arrays import Floats, Groups, Hierarchy, Indices
from metamodel.population.kernel.cells import assign, sizes

COUNT, MEAN, SCATTER = range(3)
"""A cluster's summary has these by parameter."""


@inner
def _add(summary: Floats, point: Floats) -> None:
    for row in range(summary.shape[1]):
        before = point[row] - summary[MEAN, row]
        summary[COUNT, row] += 1
        summary[MEAN, row] += before / summary[COUNT, row]
        summary[SCATTER, row] += before * (point[row] - summary[MEAN, row])


@inner
def _appeal(summary: Floats, whole: Floats, point: Floats) -> float:
    """About the log probability that a cell joins a part of the `whole`, up to a constant."""
    count, squares, volume = summary[COUNT, 0], 0.0, 1.0
    for row in range(summary.shape[1]):
        variance = (summary[SCATTER, row] / whole[SCATTER, row] * whole[COUNT, row] + 2) / count
        squares += (point[row] - summary[MEAN, row]) ** 2 / (variance * whole[SCATTER, row]) * whole[COUNT, row]
        volume *= variance
    return float(math.log((count + 1) / math.sqrt(volume)) - squares / 2)


@compiled
def _log_weight(prior: Hierarchy, summary: Floats, centre: Floats, spread: Floats, draw: bool, rng: Generator) -> float:
    """The posterior of a cluster over its proposal, which it may first `draw` from.

    The centre comes from its conditional, and the log spread from a logistic distribution about its mode.
    """
    count = summary[COUNT, 0]
    total = math.lgamma(count + 1)
    for row in range(len(spread)):
        scale, mean, scatter = prior.spreads[row], summary[MEAN, row], summary[SCATTER, row]
        mode = scale**2 * (math.sqrt((count - 2) ** 2 + 4 * scatter / scale**2) - (count - 2)) / 2
        width = 0.6 / math.sqrt(2 * mode / scale**2 + 2 * scatter / mode)
        if draw:
            spread[row] = math.sqrt(mode) * math.exp(width * rng.logistic())
            precision = 1 + count / spread[row] ** 2
            centre[row] = mean * (1 - 1 / precision) + rng.standard_normal() / math.sqrt(precision)
        variance, standard = spread[row] ** 2, abs(math.log(spread[row] / math.sqrt(mode))) / width
        total += math.log(2 / math.pi) / 2 - math.log(scale) - variance / (2 * scale**2)
        total += (2 - count) * math.log(spread[row]) - scatter / (2 * variance)
        total -= (math.log(variance + count) + count * mean**2 / (variance + count)) / 2
        total += standard + 2 * math.log1p(math.exp(-standard)) + math.log(width)
    return float(total)


@compiled
def _try(prior: Hierarchy, labels: Indices, centres: Floats, spreads: Floats, points: Floats, rng: Generator) -> None:
    first, second = int(rng.random() * len(labels)), int(rng.random() * len(labels))
    one, counts = labels[first], sizes(labels, len(centres))
    splitting = one == labels[second]
    other = counts.argmin() if splitting else labels[second]
    if first == second or (splitting and counts[other]):
        return
    summaries, order, count = np.zeros((3, 3, spreads.shape[1])), np.empty(len(labels), np.int64), 0
    for cell in range(len(labels)):
        if labels[cell] in (one, other):
            _add(summaries[2], points[cell])
            if cell not in (first, second):
                swap = int(rng.random() * (count + 1))
                order[count] = order[swap]
                order[swap], count = cell, count + 1
    _add(summaries[0], points[first])
    _add(summaries[1], points[second])
    sides, gain = np.zeros(count, np.int64), 0.0
    for index in range(count):
        point = points[order[index]]
        odds = _appeal(summaries[1], summaries[2], point) - _appeal(summaries[0], summaries[2], point)
        sides[index] = rng.logistic() < odds if splitting else labels[order[index]] == other
        gain += np.logaddexp(0.0, -odds if sides[index] else odds)
        _add(summaries[sides[index]], point)

    new_centres, new_spreads = np.empty((3, centres.shape[1])), np.empty((3, spreads.shape[1]))
    for part in range(3):
        assign(new_centres[part], centres[other if part == 1 and not splitting else one])
        assign(new_spreads[part], spreads[other if part == 1 and not splitting else one])
        weight = _log_weight(prior, summaries[part], new_centres[part], new_spreads[part], (part < 2) == splitting, rng)
        gain += weight if part < 2 else -weight
    apart = np.count_nonzero(counts) + splitting
    gain += prior.partitions[apart] - prior.partitions[apart - 1]
    if -rng.standard_exponential() < (gain if splitting else -gain):
        for part, slot in ((1, other), (0 if splitting else 2, one)):
            assign(centres[slot], new_centres[part])
            assign(spreads[slot], new_spreads[part])
        labels[second] = other if splitting else one
        for index in range(count):
            labels[order[index]] = other if splitting and sides[index] else one


@compiled
def split_or_merge(prior: Hierarchy, groups: Groups, points: Floats, tries: int, rng: Generator) -> None:
    """No parameter may belong to clusters, since its value in a cell would have to change."""
    for chain in range(len(points)):
        for _ in range(tries):
            _try(prior, groups.labels[chain], groups.centres[chain], groups.spreads[chain], points[chain], rng)
