"""The order in which rows are visited, and what is carried from one block of them to the next.

Rows go in topological order, slice by slice. A node is *live* from its own block until the last that reads it, and
*informed* for as long as something that reads it leads to an observation. Only live nodes are carried, and only
informed ones take part in the backward pass.
"""

from typing import NamedTuple

import numpy as np
from numba import int64, uint64
from numpy.typing import NDArray

from metamodel.compiled import compiled, inlined
from metamodel.inference.exact.columns import padded

Indices = NDArray[np.int32]
SMALLEST_FULL_BLOCK = 64


class Plan(NamedTuple):
    """Rows are numbered by their place in the visit, and entries are sorted to match."""

    first_entry: Indices
    parent: Indices
    series: Indices
    informed: NDArray[np.bool_]
    first_row: Indices
    """Of each block, and one past the last."""
    members: Indices
    """For each block: its observations, the informed nodes that it passes on, the other live ones, then the rest."""
    first_member: NDArray[np.int64]
    observations: Indices
    passed_informed: Indices
    passed: Indices
    first_gain: NDArray[np.int64]
    first_rest: NDArray[np.int64]
    largest: int
    """The most columns that a block has."""


class Block(NamedTuple):
    """One block's part of the plan."""

    start: int
    stop: int
    first: int
    """Of its members, which number `size`."""
    size: int
    observed: int
    informed: int
    passed: int
    first_given: int
    """Among the members of the block before, which had `given_from` observations."""
    given_from: int
    given_informed: int
    given: int
    columns: int
    units: int
    """The first of its matrix's unit rows, which end at `width`."""
    width: int


@inlined
def block_of(plan: Plan, index: int) -> Block:
    """Look one block up."""
    here, before, any_before = uint64(index), uint64(max(index - 1, 0)), int(index > 0)
    start, stop, first = int64(plan.first_row[here]), int64(plan.first_row[here + uint64(1)]), plan.first_member[here]
    size, given_from = plan.first_member[here + uint64(1)] - first, any_before * plan.observations[before]
    given_informed, given = any_before * plan.passed_informed[before], any_before * plan.passed[before]
    return Block(
        start,
        stop,
        first,
        size,
        int64(plan.observations[here]),
        int64(plan.passed_informed[here]),
        int64(plan.passed[here]),
        plan.first_member[before] + given_from,
        given_from,
        given_informed,
        given,
        given + stop - start,
        padded(size),
        padded(size) + padded(given_informed),
    )


@compiled
def group_by(keys: Indices, count: int) -> tuple[Indices, Indices]:
    """A counting sort: where each key's items start, and the items in order."""
    first = np.zeros(count + 1, np.int32)
    for key in keys:
        first[key + 1] += 1
    for key in range(count):
        first[key + 1] += first[key]
    filled, items = first.copy(), np.empty(len(keys), np.int32)
    for item in range(len(keys)):
        items[filled[keys[item]]] = item
        filled[keys[item]] += 1
    return first, items


@compiled
def visit(
    entry_row: Indices, entry_node: Indices, seeds: Indices, stage: Indices, static: NDArray[np.bool_]
) -> tuple[Indices, Indices, bool]:
    """Order the rows: each seed in turn, after its parents. A static row also follows its last parent at once.

    Returns the order and each row's stage or, with `False`, the rows of a cycle.
    """
    count = len(seeds)
    first_read, reads = group_by(entry_row, count)
    first_reader, readers = group_by(entry_node, count)
    cursor, waiting = first_read[:-1].copy(), first_read[1:] - first_read[:-1]
    state = np.zeros(count, np.int8)  # 0 new, 1 on the path, 2 done
    order, stages, path = np.empty(count, np.int32), np.empty(count, np.int32), np.empty(count, np.int32)
    done = 0
    for seed in seeds:
        if state[seed]:
            continue
        depth, path[0], state[seed] = 1, seed, 1
        while depth:
            row = path[depth - 1]
            if cursor[row] < first_read[row + 1]:
                parent = entry_node[reads[cursor[row]]]
                cursor[row] += 1
                if state[parent] == 1:
                    start = depth - 1
                    while path[start] != parent:
                        start -= 1
                    return path[start:depth], stages, False
                if state[parent] == 0:
                    path[depth], state[parent] = parent, 1
                    depth += 1
                continue
            depth -= 1
            state[row], order[done], stages[done] = 2, row, stage[seed]
            done += 1
            for reader in range(first_reader[row], first_reader[row + 1]):
                child = entry_row[readers[reader]]
                waiting[child] -= 1
                if static[child] and waiting[child] == 0 and state[child] == 0:
                    path[depth], state[child] = child, 1
                    depth += 1
    return order, stages, True


@compiled
def make_plan(
    first_entry: Indices, parent: Indices, series: Indices, observed: NDArray[np.bool_], stages: Indices
) -> Plan:
    """Cut the ordered rows into blocks: at each new stage, and wherever one would outgrow what it carries."""
    count = len(observed)
    last_read, last_informed_read = np.zeros(count, np.int32), np.zeros(count, np.int32)
    expiring, informed = np.zeros(count, np.int32), observed.copy()
    for row in range(count - 1, -1, -1):
        informed[row] |= last_informed_read[row] > 0
        for entry in range(first_entry[row], first_entry[row + 1]):
            node = parent[entry]
            if last_read[node] == 0:
                last_read[node] = row
                expiring[row] += 1
            if informed[row] and last_informed_read[node] == 0:
                last_informed_read[node] = row

    first_row = np.zeros(count + 1, np.int32)
    blocks, live, room = 0, 0, 0
    for row in range(count):
        live += int(last_read[row] > 0) - expiring[row]
        size = row + 1 - first_row[blocks]
        if row + 1 == count or stages[row + 1] != stages[row] or size >= max(SMALLEST_FULL_BLOCK, 2 * live):
            blocks += 1
            first_row[blocks] = row + 1
            room += size + live

    members = np.empty(room, np.int32)
    first_member, first_gain, first_rest = np.zeros((3, blocks + 1), np.int64)
    counts = np.zeros((4, blocks), np.int32)
    filled, carried_from, carried, carried_informed, largest = 0, 0, 0, 0, 0
    for block in range(blocks):
        start, stop = first_row[block], first_row[block + 1]
        for rank in range(4):
            for index in range(carried + stop - start):
                row = members[carried_from + index] if index < carried else start + index - carried
                if observed[row]:
                    own = 0
                elif last_read[row] >= stop:
                    own = 1 if last_informed_read[row] >= stop else 2
                else:
                    own = 3 if row >= start else 4
                if own == rank:
                    members[filled] = row
                    filled += 1
                    counts[rank, block] += 1
        first_member[block + 1] = filled
        width = padded(filled - first_member[block]) + padded(carried_informed)
        largest = max(largest, carried + stop - start)
        first_rest[block + 1] = first_rest[block] + carried_informed * padded(carried_informed)
        first_gain[block + 1] = first_gain[block] + (counts[0, block] + counts[1, block]) * width
        carried_from, carried_informed = first_member[block] + counts[0, block], counts[1, block]
        carried = carried_informed + counts[2, block]
    return Plan(
        first_entry,
        parent,
        series,
        informed,
        first_row[: blocks + 1].copy(),
        members,
        first_member,
        counts[0],
        counts[1],
        counts[1] + counts[2],
        first_gain,
        first_rest,
        largest,
    )
