"""The noise of a graph, integrated out or drawn, for each set of static values."""

import math
from typing import Any

import numpy as np

from metamodel.compiled import aligned, compiled
from metamodel.compiled.lanes import LANES, call
from metamodel.inference.nonlinear.kernel import layout as at
from metamodel.inference.nonlinear.kernel.passes import Floats, Indices, Tables, Work, backwards, forwards, run_freely

MOST_STEPS = 40
SETTLED = 0.02
"""The linearisation is not repeated once a step would raise the log density by less than this."""
SHORTEST = 0.01


@compiled
def integrate(
    tables: Tables,
    sizes: Indices,
    supplied: Floats,
    places: Indices,
    wanted: Indices,
    rng: np.random.Generator,
    noise: float,
    moves: int,
    alike: bool,
) -> tuple[Floats, Floats, Floats]:
    """For each row of `supplied`, whose columns go to the `places`: its log likelihood in Laplace's approximation.

    If places are `wanted`, also their values in a draw, and that draw's log weight, whose exponential is an unbiased
    estimate of the true likelihood. With no `noise`, the draw is the likeliest path. Noise that leads
    to no observation may be `alike` in all sets.
    """
    prepare, linear, widest, listed, lawful, free = sizes
    sets, memory = len(supplied), aligned(tables.size)
    starts = tables.matrix + tables.height * LANES * np.arange(widest + 2)
    columns, nodes = np.zeros(tables.arguments // LANES, np.int64), np.zeros(widest + 2, np.int64)
    work = Work(memory, columns, nodes, starts, np.zeros(listed, np.int64), np.zeros(2, np.int64))
    likelihood, weights, values = np.empty(sets), np.empty(sets), np.empty((sets, len(wanted)))
    shared = rng.standard_normal(free * alike).repeat(LANES)
    for first in range(0, sets, LANES):
        used = min(LANES, sets - first)
        for lane in range(LANES):
            row = supplied[first + min(lane, used - 1)]
            for index in range(len(places)):
                memory[np.uint64(places[index] + lane)] = row[index]
        call(prepare, memory, tables.arguments, tables.sums)
        run_freely(tables, memory, tables.steady, memory[:0])
        steady = memory[tables.sums : tables.sums + LANES].copy()
        found = _settle(tables, work, linear)
        likelihood[first : first + used] = (found - steady)[:used]
        if len(wanted):
            drawn = _draw(tables, work, lawful, rng, noise, moves)
            weights[first : first + used] = ((found if linear else drawn) - steady)[:used]
            run_freely(tables, memory, tables.trailing, shared if alike else noise * rng.standard_normal(free * LANES))
            for lane in range(used):
                for index in range(len(wanted)):
                    values[first + lane, index] = memory[np.uint64(wanted[index] + lane)]
    return likelihood, weights, values


@compiled
def _settle(tables: Tables, work: Work, linear: int) -> Floats:
    """Gauss and Newton's steps to the likeliest path. A lane is fixed when it settles, whatever the others do."""
    sums = work.memory[tables.sums : tables.sums + 4 * LANES].reshape(4, LANES)
    steps, cost, found, settled = np.zeros(LANES), np.empty(LANES), np.empty(LANES), np.zeros(LANES, np.bool_)
    work.ends[:] = 0
    forwards(tables, work, steps, steps[:0], at.SLOPING)
    for _ in range(MOST_STEPS):
        backwards(tables, work)
        for lane in range(LANES):
            if not settled[lane]:
                cost[lane], fall = sums[0, lane], sums[2, lane]
                settled[lane] = linear or not fall > SETTLED
                least = sums[3, lane] if settled[lane] and math.isfinite(cost[lane]) else cost[lane]
                found[lane] = sums[1, lane] - least
            steps[lane] = not settled[lane]
        if settled.all():
            break
        trying = True
        while trying:
            forwards(tables, work, steps, steps[:0], at.SLOPING)
            trying = False
            for lane in range(LANES):
                if steps[lane] and math.isfinite(cost[lane]) and not sums[0, lane] < cost[lane]:
                    steps[lane], trying = steps[lane] / 3 if steps[lane] > SHORTEST else 0.0, True
                    settled[lane] = not steps[lane]
    return found


@compiled
def _draw(tables: Tables, work: Work, laws: int, rng: np.random.Generator, noise: float, moves: int) -> Floats:
    """Draw by the laws, and anneal from them to the truth in so many `moves` (Neal, Stat Comput 11:125)."""
    normals = noise * rng.standard_normal((laws, LANES))
    weight = _weigh(tables, work, normals)
    total = weight / (moves + 1)
    for move in range(1, moves + 1):
        size = math.exp(-2.5 * rng.random())
        proposed = math.sqrt(1 - size * size) * normals + size * rng.standard_normal((laws, LANES))
        new = _weigh(tables, work, proposed)
        for lane in range(LANES):
            if math.log(rng.random()) < move / (moves + 1) * (new[lane] - weight[lane]):
                normals[:, lane], weight[lane] = proposed[:, lane], new[lane]
        total += weight / (moves + 1)
    if moves:
        _weigh(tables, work, normals)
    return total


@compiled
def _weigh(tables: Tables, work: Work, normals: Floats) -> Floats:
    forwards(tables, work, np.ones(LANES), normals.ravel(), at.PLAIN)
    weight = work.memory[tables.sums + LANES : tables.sums + 2 * LANES] - work.memory[tables.sums : tables.sums + LANES]
    for law in range(len(normals)):
        for lane in range(LANES):
            weight[lane] += normals[law, lane] ** 2 / 2
    return weight


@compiled
def reach(first: Indices, parents: Indices, order: Indices, kinds: Indices) -> tuple[Any, Any, int, int]:
    """Which rows noise reaches, and which lead to an observation; the most columns, and the length of all laws."""
    random, informed = (kinds == at.NOISY) | (kinds == at.FLAT), kinds == at.OBSERVED
    for row in order:
        for entry in range(first[row], first[row + 1]):
            random[row] |= random[parents[entry]]
    columns, widest, length = 0, 0, 0
    for row in order[::-1]:
        if informed[row]:
            length += columns * (kinds[row] == at.NOISY or kinds[row] == at.FLAT)
            for entry in range(first[row], first[row + 1]):
                columns += random[parents[entry]] and not informed[parents[entry]]
                informed[parents[entry]] = True
            widest = max(widest, columns)
            columns -= random[row] and kinds[row] != at.OBSERVED
    return random, informed, widest, length
