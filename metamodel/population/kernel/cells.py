"""Moves of single cells, and what all moves share.

Every move proposes from the model in which the atlas stands for the likelihood. It is then accepted by the change in
the `surplus`, the log of the true likelihood over the atlas. So a poor atlas makes a chain slow, but never wrong.
"""

import math

import numpy as np
from numpy.random import Generator

from metamodel.compiled import compiled, inner
from metamodel.compiled.lanes import LANES
from metamodel.population.kernel import charts
from metamodel.population.kernel.arrays import Atlas, Cells, Data, Flags, Floats, Groups, Indices, Walk
from metamodel.population.kernel.likelihood import evaluate

BLIND = 0.03
"""The share of a cell's proposals that ignore the atlas. They let it leave, or find, a place that the atlas lacks."""


@compiled
def room(atlas: Atlas) -> tuple[Floats, Floats]:
    """The `work` and `weights` of `charts`."""
    return np.empty(charts.work_length(atlas.size)), np.empty(2 * atlas.blocks * LANES)


@compiled
def sizes(labels: Indices, slots: int) -> Indices:
    counts = np.zeros(slots, np.int64)
    for label in labels:
        counts[label] += 1
    return counts


@inner
def assign(target: Floats, source: Floats) -> None:
    for index in range(len(source)):
        target[index] = source[index]


@inner
def copy_groups(target: Groups, source: Groups, chain: int) -> None:
    for cell in range(source.labels.shape[1]):
        target.labels[chain, cell] = source.labels[chain, cell]
    for slot in range(source.centres.shape[1]):
        assign(target.centres[chain, slot], source.centres[chain, slot])
        assign(target.spreads[chain, slot], source.spreads[chain, slot])


@inner
def take(data: Data, cells: Cells, trial: Cells, chain: int, cell: int) -> None:
    """Accept a cell's trial."""
    channels = len(data.roles)
    first, last = data.starts[cell * channels], data.starts[(cell + 1) * channels]
    assign(cells.points[chain, cell], trial.points[chain, cell])
    assign(cells.predicted[chain, first:last], trial.predicted[chain, first:last])
    for channel in range(channels):
        assign(cells.misfits[chain, cell, channel], trial.misfits[chain, cell, channel])
    cells.log_likelihood[chain, cell] = trial.log_likelihood[chain, cell]


@inner
def height(atlas: Atlas, cell: int, point: Floats, work: Floats, weights: Floats) -> float:
    """The log of the atlas at a point."""
    return charts.weigh(atlas, cell, point, point[:0], work, weights)


@compiled
def gains(walk: Walk, floors: Floats) -> Floats:
    """Run the trials, and give the change in each cell's surplus, with these logarithms added under its atlas."""
    evaluate(walk.data, walk.prior.scales, walk.bench, walk.noise, walk.trial, walk.changed)
    atlas, cells, trial, changed = walk.atlas, walk.cells, walk.trial, walk.changed
    found, (work, weights) = np.zeros(changed.shape), room(atlas)
    for chain in range(len(changed)):
        for cell in range(changed.shape[1]):
            if changed[chain, cell]:
                new = np.logaddexp(floors[chain, cell], height(atlas, cell, trial.points[chain, cell], work, weights))
                old = np.logaddexp(floors[chain, cell], height(atlas, cell, cells.points[chain, cell], work, weights))
                found[chain, cell] = trial.log_likelihood[chain, cell] - cells.log_likelihood[chain, cell] + old - new
    return found


@compiled
def no_floors(changed: Flags) -> Floats:
    return np.full(changed.shape, -math.inf)


@compiled
def draw_point(
    atlas: Atlas,
    cell: int,
    centre: Floats,
    spread: Floats,
    work: Floats,
    weights: Floats,
    point: Floats,
    rng: Generator,
) -> None:
    """After `weigh`: a new point for a cell of this cluster."""
    block, lane = charts.pick_chart(weights, rng)
    charts.integrate(atlas.table[cell, block], centre, spread, work)
    for row in range(len(spread)):
        point[row] = rng.standard_normal()
    charts.place(work, lane, centre, spread, point, point)


@compiled
def stride(least: float, rng: Generator) -> float:
    """The share of a standard coordinate that is drawn anew (Cotter et al., Stat Sci 28:424). It is often all."""
    return min(1.0, least * math.exp(rng.random() * math.log(2.5 / least)))


@compiled
def refresh(standard: Floats, share: float, rng: Generator) -> None:
    for row in range(len(standard)):
        standard[row] = math.sqrt(1 - share**2) * standard[row] + share * rng.standard_normal()


@compiled
def _settle(walk: Walk, floors: Floats, rng: Generator) -> None:
    """Accept each cell on its own."""
    found = gains(walk, floors)
    for chain in range(len(found)):
        for cell in range(found.shape[1]):
            if -rng.standard_exponential() < found[chain, cell]:
                take(walk.data, walk.cells, walk.trial, chain, cell)
                walk.groups.labels[chain, cell] = walk.proposed.labels[chain, cell]


@compiled
def nudge(walk: Walk, rng: Generator) -> None:
    """Move each cell within one of the charts that it lies in."""
    atlas, groups, (work, weights) = walk.atlas, walk.groups, room(walk.atlas)
    standard = np.empty(groups.spreads.shape[2])
    for chain in range(len(groups.labels)):
        for cell in range(groups.labels.shape[1]):
            label, point = groups.labels[chain, cell], walk.cells.points[chain, cell]
            centre, spread = groups.centres[chain, label], groups.spreads[chain, label]
            height(atlas, cell, point, work, weights)
            block, lane = charts.pick_chart(weights, rng)
            charts.integrate(atlas.table[cell, block], centre, spread, work)
            charts.standardise(work, lane, centre, spread, point, standard)
            refresh(standard, stride(0.15, rng), rng)
            charts.place(work, lane, centre, spread, standard, walk.trial.points[chain, cell])
            walk.proposed.labels[chain, cell], walk.changed[chain, cell] = label, True
    _settle(walk, no_floors(walk.changed), rng)


@compiled
def _cluster_weights(walk: Walk, chain: int, rng: Generator) -> Floats:
    """Draw how many clusters there are, those that are empty, and the weights (Miller and Harrison, JASA 113:340)."""
    groups, prior = walk.groups, walk.prior
    counts = sizes(groups.labels[chain], groups.centres.shape[1])
    occupied = np.count_nonzero(counts)
    spare, weights = charts.pick(prior.totals[occupied], rng.random()) - occupied, np.zeros(len(counts))
    for slot in range(len(counts)):
        if not counts[slot]:
            if not spare:
                continue
            spare -= 1
            for row in range(prior.unshared):
                groups.centres[chain, slot, row] = rng.standard_normal()
            for row in range(len(prior.spreads)):
                groups.spreads[chain, slot, row] = prior.spreads[row] * abs(rng.standard_normal())
        weights[slot] = rng.standard_gamma(1.0 + counts[slot])
    return weights


@compiled
def reallocate(walk: Walk, rng: Generator) -> None:
    """Give each cell a new cluster and a new point, in any of its modes. Given the weights, cells are independent."""
    atlas, groups, (work, _), floors = walk.atlas, walk.groups, room(walk.atlas), no_floors(walk.changed)
    slots = groups.centres.shape[1]
    weights, chances = np.empty((slots, 2 * atlas.blocks * LANES)), np.empty(slots)
    for chain in range(len(groups.labels)):
        shares, centres, spreads = _cluster_weights(walk, chain, rng), groups.centres[chain], groups.spreads[chain]
        for cell in range(groups.labels.shape[1]):
            top, total, point = -math.inf, 0.0, walk.trial.points[chain, cell]
            for slot in range(slots):
                if shares[slot]:
                    chances[slot] = charts.weigh(atlas, cell, centres[slot], spreads[slot], work, weights[slot])
                    top = max(top, chances[slot])
            for slot in range(slots):
                chances[slot] = shares[slot] * math.exp(chances[slot] - top) if shares[slot] else 0.0
                total += chances[slot]
            floors[chain, cell] = top + math.log(total / shares.sum() * BLIND / (1 - BLIND))
            if rng.random() < BLIND:
                slot = charts.pick(shares, rng.random())
                assign(point, centres[slot])
                for row in range(spreads.shape[1]):
                    point[row] += spreads[slot, row] * rng.standard_normal()
            else:
                slot = charts.pick(chances, rng.random())
                draw_point(atlas, cell, centres[slot], spreads[slot], work, weights[slot], point, rng)
            walk.proposed.labels[chain, cell], walk.changed[chain, cell] = slot, True
    _settle(walk, floors, rng)
