"""Jumps of whole clusters: between modes, and by splitting, merging or dividing two anew.

As in Jain and Neal (J Comput Graph Stat 13:158), two cells anchor a jump. Their one or two clusters are replaced with a
draw from a sketch, and the cells that were in them are shared out between the new ones.
"""

import math

import numpy as np
from numpy.random import Generator

from metamodel.compiled import compiled, inner
from metamodel.population.kernel import charts
from metamodel.population.kernel.arrays import NO, YES, Atlas, Flags, Floats, Groups, Hierarchy, Sketches, Walk
from metamodel.population.kernel.cells import assign, copy_groups, draw_point, gains, no_floors, room, sizes, take

FREEDOM = 10.0
"""Of the sketches' Student-t distributions."""


@inner
def flatten(prior: Hierarchy, centre: Floats, spread: Floats, point: Floats) -> float:
    """Write a cluster as the point that sketches describe, and give its log prior there."""
    total = 0.0
    for row in range(prior.unshared):
        point[row], total = centre[row], total - (centre[row] ** 2 + math.log(2 * math.pi)) / 2
    for row in range(len(spread)):
        point[prior.unshared + row], scale = math.sqrt(spread[row]), prior.spreads[row]
        total += math.log(8 * spread[row] / (math.pi * scale**2)) / 2 - (spread[row] / scale) ** 2 / 2
    return total


@inner
def _log_sketch(sketches: Sketches, index: int, cell: int, point: Floats) -> float:
    """The density at a point of the cluster that holds a cell."""
    slot, squares = sketches.labels[index, cell], 0.0
    whitener, mean = sketches.whiteners[index, slot], sketches.means[index, slot]
    for row in range(len(point)):
        entry = 0.0
        for column in range(row + 1):
            entry += whitener[row, column] * (point[column] - mean[column])
        squares += entry * entry
    return float(sketches.log_peaks[index, slot] - (FREEDOM + len(point)) / 2 * math.log(1 + squares / FREEDOM))


@inner
def _log_proposal(sketches: Sketches, first: int, second: int, points: Floats) -> float:
    """Up to a constant, the density with which the one or two `points` are proposed for these anchors."""
    top, total = -math.inf, 0.0
    for index in range(len(sketches.labels)):
        if (sketches.labels[index, first] != sketches.labels[index, second]) == (len(points) == 2):
            term = _log_sketch(sketches, index, first, points[0])
            term += _log_sketch(sketches, index, second, points[1]) if len(points) == 2 else 0.0
            total, top = (total * math.exp(top - term) + 1, term) if term > top else (total + math.exp(term - top), top)
    return top + math.log(total)


@compiled
def _draw(
    prior: Hierarchy, sketches: Sketches, index: int, cell: int, centre: Floats, spread: Floats, rng: Generator
) -> bool:
    """Draw the cluster that holds a cell. Returns whether its spreads are positive."""
    slot, scale = sketches.labels[index, cell], math.sqrt(FREEDOM / 2 / rng.standard_gamma(FREEDOM / 2))
    point, valid = sketches.means[index, slot].copy(), True
    for column in range(len(point)):
        standard = scale * rng.standard_normal()
        for row in range(column, len(point)):
            point[row] += sketches.factors[index, slot, row, column] * standard
    assign(centre, point[: prior.unshared])
    for row in range(len(spread)):
        spread[row], valid = point[prior.unshared + row] ** 2, valid and point[prior.unshared + row] > 0
    return valid


@compiled
def _log_weight(
    prior: Hierarchy,
    atlas: Atlas,
    sketches: Sketches,
    groups: Groups,
    chain: int,
    anchors: tuple[int, int],
    inside: Flags,
    share_out: bool,
    rng: Generator,
) -> float:
    """The posterior under the atlas over the proposal, for the cells `inside`. It may `share_out` those first."""
    labels, centres, spreads = groups.labels[chain], groups.centres[chain], groups.spreads[chain]
    one, other = labels[anchors[0]], labels[anchors[1]]
    (work, weights), points = room(atlas), np.empty((1 + (one != other), sketches.means.shape[2]))
    total = flatten(prior, centres[one], spreads[one], points[0])
    total += flatten(prior, centres[other], spreads[other], points[1]) if one != other else 0.0
    for cell in range(len(labels)):
        if not inside[cell]:
            continue
        if one == other or cell in anchors:
            labels[cell] = slot = other if cell == anchors[1] else one
            total += charts.weigh(atlas, cell, centres[slot], spreads[slot], work, weights)
        else:
            here = charts.weigh(atlas, cell, centres[one], spreads[one], work, weights)
            both = np.logaddexp(here, charts.weigh(atlas, cell, centres[other], spreads[other], work, weights))
            total += both
            if share_out:
                labels[cell] = one if -rng.standard_exponential() < here - both else other
    counts = sizes(labels, len(centres))
    for count in counts:
        total += math.lgamma(count + 1.0)
    return float(total + prior.partitions[np.count_nonzero(counts)] - _log_proposal(sketches, *anchors, points))


@compiled
def _try(
    prior: Hierarchy,
    atlas: Atlas,
    sketches: Sketches,
    now: Groups,
    spare: Groups,
    chain: int,
    changed: Flags,
    rng: Generator,
) -> None:
    """One jump to a sketch, which is reversible under the atlas."""
    labels = now.labels[chain]
    first, index = int(rng.random() * len(labels)), int(rng.random() * len(sketches.labels))
    second = first if rng.random() < 0.25 else int(rng.random() * len(labels))
    one, other = labels[first], labels[second]
    inside = np.empty(len(labels), np.bool_)
    for cell in range(len(labels)):
        inside[cell] = labels[cell] in (one, other)
    if sketches.labels[index, first] == sketches.labels[index, second]:
        other = one
    elif one == other:
        counts = sizes(labels, now.centres.shape[1])
        other = counts.argmin()
        if counts[other]:
            return
    copy_groups(spare, now, chain)
    spare.labels[chain, second] = other
    for cell, slot in ((first, one), (second, other)):
        if not _draw(prior, sketches, index, cell, spare.centres[chain, slot], spare.spreads[chain, slot], rng):
            return
        if one == other:
            break
    gain = _log_weight(prior, atlas, sketches, spare, chain, (first, second), inside, YES, rng)
    gain -= _log_weight(prior, atlas, sketches, now, chain, (first, second), inside, NO, rng)
    if -rng.standard_exponential() < gain:
        copy_groups(now, spare, chain)
        for cell in range(len(labels)):
            changed[cell] |= inside[cell]


@compiled
def _detach(prior: Hierarchy, atlas: Atlas, groups: Groups, chain: int, changed: Flags, rng: Generator) -> None:
    """A cell leaves for a cluster of its own or, if it is alone, joins another. That too is reversible under the atlas.

    The lone cluster's centre is integrated out, since a draw from a wide prior would seldom come near the cell.
    """
    labels, centres, spreads, (work, weights) = (
        groups.labels[chain],
        groups.centres[chain],
        groups.spreads[chain],
        room(atlas),
    )
    cell, counts = int(rng.random() * len(labels)), sizes(labels, len(centres))
    counts[labels[cell]] -= 1
    alone, others = counts[labels[cell]] == 0, np.count_nonzero(counts)
    if not 0 < others < len(centres):
        return
    slot, chances = labels[cell] if alone else counts.argmin(), np.full(len(centres), -math.inf)
    middle, widths, point = centres[0].copy(), np.ones(prior.unshared), np.empty(atlas.size)
    middle[: prior.unshared] = 0.0
    for row in range(len(prior.spreads)):
        if not alone:
            spreads[slot, row] = prior.spreads[row] * abs(rng.standard_normal())
        widths[row] = math.hypot(1.0, spreads[slot, row])
    joined = -math.inf
    for other in range(len(centres)):
        if counts[other]:
            chances[other] = math.log(counts[other] + 1) + charts.weigh(
                atlas, cell, centres[other], spreads[other], work, weights
            )
            joined = np.logaddexp(joined, chances[other])
    gain = (
        charts.weigh(atlas, cell, middle, widths, work, weights)
        + prior.partitions[others + 1]
        - prior.partitions[others]
        - joined
    )
    if not -rng.standard_exponential() < (-gain if alone else gain):
        return
    if alone:
        for other in range(len(centres)):
            chances[other] = math.exp(chances[other] - joined)
        slot = charts.pick(chances, rng.random())
    else:
        draw_point(atlas, cell, middle, widths, work, weights, point, rng)
        for row in range(prior.unshared):
            spread = spreads[slot, row] if row < len(prior.spreads) else 0.0
            centres[slot, row] = (point[row] / widths[row] + spread * rng.standard_normal()) / widths[row]
    labels[cell], changed[cell] = slot, True


@compiled
def redraw(atlas: Atlas, groups: Groups, changed: Flags, points: Floats, rng: Generator) -> None:
    """New points for the `changed` cells, given their clusters."""
    work, weights = room(atlas)
    for chain in range(len(changed)):
        for cell in range(changed.shape[1]):
            if changed[chain, cell]:
                slot = groups.labels[chain, cell]
                centre, spread = groups.centres[chain, slot], groups.spreads[chain, slot]
                charts.weigh(atlas, cell, centre, spread, work, weights)
                draw_point(atlas, cell, centre, spread, work, weights, points[chain, cell], rng)


@compiled
def jump(walk: Walk, sketches: Sketches, tries: float, count: int, rng: Generator) -> None:
    """Take `count` steps under the atlas, of which about so many are `tries` of a sketch, and accept them as one."""
    groups, proposed, changed = walk.groups, walk.proposed, walk.changed
    spare = Groups(groups.labels.copy(), groups.centres.copy(), groups.spreads.copy())
    changed[:] = False
    for chain in range(len(changed)):
        copy_groups(proposed, groups, chain)
        for _ in range(count):
            if rng.random() * count < tries:
                _try(walk.prior, walk.atlas, sketches, proposed, spare, chain, changed[chain], rng)
            else:
                _detach(walk.prior, walk.atlas, proposed, chain, changed[chain], rng)
    redraw(walk.atlas, proposed, changed, walk.trial.points, rng)
    found = gains(walk, no_floors(changed))
    for chain in range(len(changed)):
        if changed[chain].any() and -rng.standard_exponential() < found[chain].sum():
            copy_groups(groups, proposed, chain)
            for cell in range(changed.shape[1]):
                if changed[chain, cell]:
                    take(walk.data, walk.cells, walk.trial, chain, cell)
