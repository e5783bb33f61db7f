"""One pass forwards through the rows of a graph, and one backwards, for eight sets of static values at once.

A noisy node is its mean plus its sd times a standard normal, its *noise*. Going backwards, the observations are
linearised about the last forward pass and gathered in a square-root information matrix over the nodes that they still
depend on. That leaves, for each noise, its normal distribution given the nodes before it and all observations: a law.
Going forwards, the true formulas run with each noise set by its law, which steers the path back towards the data
wherever they depart from their tangents (as in the iterative regulator of Li and Todorov, ICINCO 2004).
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from metamodel.compiled import inlined, inner
from metamodel.compiled.lanes import LANES, call, finite, load, root, splat, store
from metamodel.inference.nonlinear.kernel import layout as at

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]

LEVEL, STEP, SPREAD, OWN, GAINS = range(5)
"""A law: ``noise = level + step + spread*normal - own*mean - sum(gains*nodes)``."""
VANISHING = 1e-200
HEADS = np.array(at.HEADS)


class Tables(NamedTuple):
    """Rows in their order, and what they read. Places count doubles from the start of the memory."""

    steady: Indices
    """The rows that lead to an observation, and that no noise reaches."""
    active: Indices
    """Those that lead to one, and that noise reaches."""
    trailing: Indices
    reads: Indices
    data: Floats
    random: NDArray[np.bool_]
    """For each read."""
    arguments: int
    """The place where a row's reads and data are gathered."""
    laws: int
    matrix: int
    height: int
    """The most rows that the matrix has."""
    sums: int
    """The place of the cost, the log of the normaliser, the predicted fall of the cost and the least cost."""
    size: int


class Work(NamedTuple):
    memory: Floats
    column: Indices
    """Of the matrix, for each node that has one, by its place over 8. It is 0 otherwise."""
    nodes: Indices
    """The place of each column's node. Column 0 holds the residuals."""
    starts: Indices
    """The place of each column."""
    lawful: Indices
    """For each law, the number of its nodes and then their places."""
    ends: Indices
    """Where the laws end, and their nodes. They are written backwards in time, and so read from there."""


@inlined
def _evaluate(tables: Tables, memory: Floats, rows: Indices, row: int, function: int) -> int:
    place, first = tables.arguments, rows[row, at.FIRST_READ]
    for index in range(first, first + rows[row, at.READS]):
        store(memory, place, load(memory, tables.reads[np.uint64(index)]))
        place += LANES
    first = rows[row, at.FIRST_DATUM]
    for index in range(first, first + rows[row, at.DATA]):
        store(memory, place, tables.data[np.uint64(index)])
        place += LANES
    record: int = rows[row, at.RECORD]
    call(rows[row, function], memory, tables.arguments, record)
    return record


@inner
def run_freely(tables: Tables, memory: Floats, rows: Indices, normals: Floats) -> None:
    """Rows whose noise has no law. The cost of their observations goes to the sums."""
    cost, used = splat(0.0), 0
    for row in range(len(rows)):
        record, kind = _evaluate(tables, memory, rows, row, at.PLAIN), rows[row, at.KIND]
        value = load(memory, record)
        if kind == at.OBSERVED:
            cost = cost + load(memory, record + at.COST * LANES)
        elif kind == at.NOISY:
            value = value + load(memory, record + at.SD * LANES) * load(normals, used)
            used += LANES
        elif kind == at.FLAT:
            value = splat(math.nan)
        store(memory, rows[row, at.NODE], value)
    store(memory, tables.sums, cost)


@inner
def forwards(tables: Tables, work: Work, steps: Floats, normals: Floats, function: int) -> None:
    """Run the active rows, and leave their cost in the sums.

    Each noise takes a share `steps` of its law's step, and any `normals`. Before there are laws it is 0.
    """
    memory, rows, lawful = work.memory, tables.active, work.lawful
    cost, share, law, listed, used = splat(0.0), load(steps, 0), work.ends[0], work.ends[1], 0
    for row in range(len(rows)):
        record, kind = _evaluate(tables, memory, rows, row, function), rows[row, at.KIND]
        value = load(memory, record)
        if kind == at.OBSERVED:
            cost = cost + load(memory, record + at.COST * LANES)
        elif kind != at.DETERMINED:
            noise = splat(0.0)
            if listed:
                count = lawful[np.uint64(listed - 1)]
                law, listed = law - (GAINS + count) * LANES, listed - count - 1
                noise = load(memory, law) + share * load(memory, law + STEP * LANES)
                noise = noise - load(memory, law + OWN * LANES) * finite(value)
                for index in range(count):
                    node = finite(load(memory, lawful[np.uint64(listed + index)]))
                    noise = noise - load(memory, law + (GAINS + index) * LANES) * node
                if len(normals):
                    noise = noise + load(memory, law + SPREAD * LANES) * load(normals, used)
                    used += LANES
            store(memory, record + at.NOISE * LANES, noise)
            value = value + load(memory, record + at.SD * LANES) * noise
            if kind == at.NOISY:
                cost = cost + 0.5 * noise * noise
        store(memory, rows[row, at.NODE], value)
    store(memory, tables.sums, cost)


@inlined
def _dot(memory: Floats, one: int, other: int, first: int, stop: int) -> Any:
    total = splat(0.0)
    for offset in range(first, stop, LANES):
        total = total + load(memory, one + offset) * load(memory, other + offset)
    return total


@inlined
def _add(memory: Floats, target: int, source: int, factor: Any, first: int, stop: int) -> None:
    for offset in range(first, stop, LANES):
        store(memory, target + offset, load(memory, target + offset) + factor * load(memory, source + offset))


@inlined
def _triangulate(work: Work, columns: int, stop: int) -> Any:
    """Reflect until each node's column ends at its diagonal. Returns the squares of the residuals below the last."""
    memory, starts = work.memory, work.starts
    for column in range(1, columns):
        own, first = starts[column], (column - 1) * LANES
        lead, norm = load(memory, own + first), root(_dot(memory, own, own, first, stop) + VANISHING)
        size = root(lead * lead + VANISHING)
        signed = norm * ((lead + math.sqrt(VANISHING) * (1 - lead / size)) / size)
        store(memory, own + first, lead + signed)
        scale = -2 / _dot(memory, own, own, first, stop)
        for other in range(column + 1, columns + 1):
            target = starts[other if other < columns else 0]
            _add(memory, target, own, scale * _dot(memory, own, target, first, stop), first, stop)
        for offset in range(first, stop, LANES):
            store(memory, own + offset, 0.0)
        store(memory, own + first, 0.0 - signed)
    return _dot(memory, starts[0], starts[0], (columns - 1) * LANES, stop)


@inner
def backwards(tables: Tables, work: Work) -> None:
    """Make the laws, from the records of a forward pass with slopes. What is not a number says nothing."""
    memory, rows, starts, nodes, lawful = work.memory, tables.active, work.starts, work.nodes, work.lawful
    columns, stop, law, listed, laws, residuals = 1, 0, tables.laws, 0, 0, starts[0]
    least, fall, product, logs = splat(0.0), splat(0.0), splat(1.0), tables.sums + LANES
    store(memory, logs, 0.0)
    for row in range(len(rows) - 1, -1, -1):
        kind, record, own, source = rows[row, at.KIND], rows[row, at.RECORD], 0, 0
        if kind == at.OBSERVED:
            if stop >= LANES * (columns + 1 + columns // 2):
                least, stop = least + 0.5 * _triangulate(work, columns, stop), (columns - 1) * LANES
            for column in range(1, columns):
                store(memory, starts[column] + stop, 0.0)
            store(memory, residuals + stop, finite(load(memory, record + at.RESIDUAL * LANES)))
            least, stop = least + load(memory, record + at.LEVEL * LANES), stop + LANES
        else:
            own = work.column[np.uint64(rows[row, at.NODE] // LANES)]
            source = starts[own]

        if kind == at.NOISY or kind == at.FLAT:  # one reflection gathers all that is known of the noise
            prior, sd = 1.0 if kind == at.NOISY else 0.0, finite(load(memory, record + at.SD * LANES))
            noise, square = finite(load(memory, record + at.NOISE * LANES)), _dot(memory, source, source, 0, stop)
            norm = root(prior + VANISHING + sd * sd * square)
            spread, turn = 1 / norm, (0.0 - sd) / (norm * (norm + prior))
            gain = sd * square * spread * spread
            level = noise + gain * finite(load(memory, record))
            store(memory, law + OWN * LANES, gain)
            place = law + GAINS * LANES
            for column in range(1, columns):
                if column != own:
                    along = sd * _dot(memory, source, starts[column], 0, stop)
                    _add(memory, starts[column], source, along * turn, 0, stop)
                    gain = along * spread * spread
                    level = level + gain * finite(load(memory, nodes[column]))
                    store(memory, place, gain)
                    lawful[np.uint64(listed)], listed, place = nodes[column], listed + 1, place + LANES
            along = sd * _dot(memory, source, residuals, 0, stop)
            top = (along - prior * noise) * spread
            _add(memory, residuals, source, along * turn + prior * noise * sd * spread, 0, stop)
            for offset in range(0, stop, LANES):
                store(memory, source + offset, load(memory, source + offset) * (prior * spread))
            store(memory, law, level)
            store(memory, law + STEP * LANES, top * spread)
            store(memory, law + SPREAD * LANES, spread)
            lawful[np.uint64(listed)], listed, law, laws = columns - 2, listed + 1, place, laws + 1
            fall, product = fall + 0.5 * top * top, product * spread
            if laws % 8 == 0 or kind == at.FLAT:
                _add_logs(memory, logs, product)
                product = splat(1.0)

        slopes, first = record + HEADS[kind] * LANES, rows[row, at.FIRST_READ]
        for index in range(rows[row, at.SLOPES]):
            if tables.random[np.uint64(first + index)]:
                node, slope = tables.reads[np.uint64(first + index)], finite(load(memory, slopes + index * LANES))
                if not work.column[np.uint64(node // LANES)]:
                    work.column[np.uint64(node // LANES)], nodes[columns] = columns, node
                    for offset in range(0, stop, LANES):
                        store(memory, starts[columns] + offset, 0.0)
                    columns += 1
                target = starts[work.column[np.uint64(node // LANES)]]
                if kind == at.OBSERVED:
                    last = target + stop - LANES
                    store(memory, last, load(memory, last) + slope)
                else:
                    _add(memory, target, source, slope, 0, stop)
        if own:
            columns -= 1
            starts[own], starts[columns], nodes[own] = starts[columns], source, nodes[columns]
            work.column[np.uint64(nodes[own] // LANES)] = own
            work.column[np.uint64(rows[row, at.NODE] // LANES)] = 0
    _add_logs(memory, logs, product)
    store(memory, tables.sums + 2 * LANES, fall)
    store(memory, tables.sums + 3 * LANES, least + 0.5 * _dot(memory, residuals, residuals, 0, stop))
    work.ends[0], work.ends[1] = law, listed


@inlined
def _add_logs(memory: Floats, logs: int, product: Any) -> None:
    store(memory, logs + LANES, product)
    for lane in range(logs, logs + LANES):
        value = memory[lane + LANES]
        memory[lane] += math.log(value) if value < 1e45 else math.nan  # nothing determines a flat node
