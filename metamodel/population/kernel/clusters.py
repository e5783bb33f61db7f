"""Moves of the clusters' centres and spreads."""

import math

import numpy as np
from numpy.random import Generator

from metamodel.compiled import compiled, inner
from metamodel.compiled.lanes import LANES
from metamodel.population.kernel import charts
from metamodel.population.kernel.arrays import NO, YES, ZERO, Atlas, Floats, Groups, Hierarchy, Indices, Walk
from metamodel.population.kernel.cells import (
    assign,
    copy_groups,
    gains,
    height,
    no_floors,
    refresh,
    room,
    sizes,
    stride,
    take,
)


@compiled
def recentre(prior: Hierarchy, groups: Groups, points: Floats, rng: Generator) -> None:
    """Move with the cells held still. That is quick where the data say much about each cell, and runs no model."""
    slots = groups.centres.shape[1]
    for chain in range(len(points)):
        labels, counts = groups.labels[chain], sizes(groups.labels[chain], slots)
        for row in range(len(prior.spreads)):
            sums, squares = np.zeros(slots), np.zeros(slots)
            for cell in range(len(labels)):
                distance = points[chain, cell, row] - groups.centres[chain, labels[cell], row]
                sums[labels[cell]] += distance
                squares[labels[cell]] += distance**2
            for slot in range(slots):
                count = counts[slot]
                if not count:
                    continue
                centre, spread = groups.centres[chain, slot, row], groups.spreads[chain, slot, row]
                precision = 1 + count / spread**2
                move = (sums[slot] / spread**2 - centre) / precision + rng.standard_normal() / math.sqrt(precision)
                scatter = squares[slot] - 2 * move * sums[slot] + count * move**2
                for _ in range(3):
                    step = 1.7 * rng.standard_normal() / math.sqrt(count)
                    new = spread * math.exp(step)
                    gain = (1 - count) * step + scatter * (spread**-2 - new**-2) / 2
                    if -rng.standard_exponential() < gain + (spread**2 - new**2) / (2 * prior.spreads[row] ** 2):
                        spread = new
                groups.centres[chain, slot, row], groups.spreads[chain, slot, row] = centre + move, spread


@inner
def _eliminate(form: Floats, first: int, last: int) -> float:
    """Integrate some coordinates out of a Gaussian, and give the log of that integral.

    `form` has the lower half of its curvature, then its slope. Their columns become those of L and y.
    """
    size, total = form.shape[1], 0.0
    for column in range(first, last):
        pivot = math.sqrt(form[column, column])
        for row in range(column, size + 1):
            form[row, column] /= pivot
        for row in range(column + 1, size + 1):
            for other in range(column + 1, min(row + 1, size)):
                form[row, other] -= form[row, column] * form[other, column]
        total += form[size, column] ** 2 / 2 - math.log(pivot)
    return total


@inner
def _substitute(form: Floats, first: int, last: int, standard: Floats, move: Floats) -> None:
    """The `move` of some eliminated coordinates that has these `standard` ones, given the move of those after them."""
    size = form.shape[1]
    for column in range(last - 1, first - 1, -1):
        total = form[size, column] + standard[column]
        for row in range(column + 1, size):
            total -= form[row, column] * move[row]
        move[column] = total / form[column, column]


@inner
def _collapse(
    blocks: Floats, centre: Floats, spread: Floats, unshared: int, work: Floats, sums: Floats, form: Floats
) -> float:
    """The log evidence for a cluster's spreads, with its cells and its centre integrated out."""
    size, length, total = len(centre), charts.block_length(len(centre)), 0.0
    sums[:] = 0.0
    for start in range(0, len(blocks), length):
        charts.integrate(blocks[start:], centre, spread, work)
        charts.add_message(blocks[start:], size, spread, work, sums)
        for lane in range(LANES):
            total += work[charts.LEVEL + lane] + math.log(work[charts.SHRINKAGE + lane])
    for row in range(size + 1):
        for column in range(row if row else size):
            entry = 0.0
            for lane in range(LANES):
                entry += sums[(row * size + column) * LANES + lane]
            form[row - 1 if row else size, column] = entry
    for row in range(unshared):
        form[row, row] += 1
        form[size, row] -= centre[row]
    return total + _eliminate(form, ZERO, unshared)


@compiled
def _gather(
    atlas: Atlas, labels: Indices, points: Floats, counts: Indices, rng: Generator
) -> tuple[Floats, Indices, Indices]:
    """A chart for each cell, in blocks by cluster; the cell in each lane, or -1; and each cluster's first block."""
    length, (work, weights), firsts = charts.block_length(atlas.size), room(atlas), np.zeros(len(counts) + 1, np.int64)
    for slot in range(len(counts)):
        firsts[slot + 1] = firsts[slot] + (counts[slot] + LANES - 1) // LANES
    blocks, members, filled = np.zeros(firsts[-1] * length), np.full(firsts[-1] * LANES, -1), firsts * LANES
    for cell in range(len(labels)):
        height(atlas, cell, points[cell], work, weights)
        block, lane = charts.pick_chart(weights, rng)
        source, at = atlas.table[cell, block], filled[labels[cell]]
        for entry in range(0, length, LANES):
            blocks[at // LANES * length + entry + at % LANES] = source[entry + lane]
        members[at], filled[labels[cell]] = cell, at + 1
    return blocks, members, firsts


@inner
def _carry(
    blocks: Floats, members: Indices, centre: Floats, spread: Floats, work: Floats, old: Floats, new: Floats, out: bool
) -> None:
    """From the members' points to their standard coordinates or, on the way `out`, back."""
    for block in range(len(members) // LANES):
        charts.integrate(blocks[block * charts.block_length(len(centre)) :], centre, spread, work)
        for lane in range(LANES):
            cell = members[block * LANES + lane]
            if cell >= 0 and out:
                charts.place(work, lane, centre, spread, old[cell], new[cell])
            elif cell >= 0:
                charts.standardise(work, lane, centre, spread, old[cell], new[cell])


@compiled
def propose_shift(
    prior: Hierarchy,
    atlas: Atlas,
    groups: Groups,
    chain: int,
    points: Floats,
    moved: Floats,
    together: bool,
    bold: bool,
    rng: Generator,
) -> None:
    """Move a chain's clusters in place, and carry the cells along with their standard coordinates kept.

    The spreads move or, if `together`, the shared parameters do. The move is reversible under the atlas.
    """
    size, own, unshared, length = atlas.size, len(prior.spreads), prior.unshared, charts.block_length(atlas.size)
    centres, spreads, counts = (
        groups.centres[chain],
        groups.spreads[chain],
        sizes(groups.labels[chain], len(groups.centres[0])),
    )
    blocks, members, firsts = _gather(atlas, groups.labels[chain], points, counts, rng)
    (work, _), sums, standard = room(atlas), np.empty((size + 1) * size * LANES), np.empty(points.shape)
    forms, around, move = np.zeros((len(counts) + 1, size + 1, size)), np.zeros((len(counts) + 1, size)), np.zeros(size)
    share = stride(0.3 / math.sqrt(len(points)), rng)

    for slot in range(len(counts)):
        if not counts[slot]:
            continue
        part, inside = (
            blocks[firsts[slot] * length : firsts[slot + 1] * length],
            members[firsts[slot] * LANES : firsts[slot + 1] * LANES],
        )
        centre, spread, form = centres[slot], spreads[slot], forms[slot]
        _carry(part, inside, centre, spread, work, points, standard, NO)
        evidence = _collapse(part, centre, spread, unshared, work, sums, form)
        for row in range(unshared):
            around[slot, row] = -form[size, row]
        if not together:
            share = 1.0 if bold else stride(0.5 / math.sqrt(counts[slot]), rng)
            for _ in range(2 * own):
                row = int(rng.random() * own)
                step = share * 2.5 * (2 * counts[slot]) ** (-rng.random() / 2) * rng.standard_normal()
                old, spread[row] = spread[row], spread[row] * math.exp(step)
                new = _collapse(part, centre, spread, unshared, work, sums, form)
                gain = new - evidence + step + (old**2 - spread[row] ** 2) / (2 * prior.spreads[row] ** 2)
                if -rng.standard_exponential() < gain:
                    evidence = new
                else:
                    spread[row] = old
            _collapse(part, centre, spread, unshared, work, sums, form)
        refresh(around[slot, :unshared], share, rng)
        for row in range(unshared, size + 1):
            for column in range(unshared, size):
                forms[-1, row, column] += form[row, column]

    if together:
        for row in range(unshared, size):
            forms[-1, row, row] += 1
            forms[-1, size, row] -= centres[0, row]
        _eliminate(forms[-1], unshared, size)
        for row in range(unshared, size):
            around[-1, row] = -forms[-1, size, row]
        refresh(around[-1, unshared:], share, rng)
        _substitute(forms[-1], unshared, size, around[-1], move)
    for slot in range(len(counts)):
        if counts[slot]:
            _substitute(forms[slot], ZERO, unshared, around[slot], move)
        for row in range(0 if counts[slot] else unshared, size):
            centres[slot, row] += move[row]
        inside = members[firsts[slot] * LANES : firsts[slot + 1] * LANES]
        _carry(blocks[firsts[slot] * length :], inside, centres[slot], spreads[slot], work, standard, moved, YES)


@compiled
def shift(walk: Walk, together: bool, rng: Generator) -> None:
    """Move clusters with their cells. Each is accepted on its own unless they move `together`."""
    groups, proposed, cells, trial = walk.groups, walk.proposed, walk.cells, walk.trial
    for chain in range(len(groups.labels)):
        copy_groups(proposed, groups, chain)
        points, moved = cells.points[chain], trial.points[chain]
        propose_shift(walk.prior, walk.atlas, proposed, chain, points, moved, together, NO, rng)
    walk.changed[:] = True
    found, slots = gains(walk, no_floors(walk.changed)), groups.centres.shape[1]
    for chain in range(len(found)):
        labels, totals = groups.labels[chain], np.zeros(slots)
        for cell in range(len(labels)):
            totals[0 if together else labels[cell]] += found[chain, cell]
        for slot in range(slots):
            totals[slot] = totals[0] if together and slot else totals[slot] + rng.standard_exponential()
            if totals[slot] > 0:
                assign(groups.centres[chain, slot], proposed.centres[chain, slot])
                assign(groups.spreads[chain, slot], proposed.spreads[chain, slot])
        for cell in range(len(labels)):
            if totals[labels[cell]] > 0:
                take(walk.data, cells, trial, chain, cell)
