"""An approximate gradient of a sum of outputs in all parameters, for about the cost of a second solve.

The solver reports the states on a grid. The adjoint equations then go back over it by Alexander's L-stable method of
second order (SIAM J Numer Anal 14:1006), with no control of the error. That suits Hamiltonian moves, which stay exact
with any force that depends only on the position.
"""

import math
from collections.abc import Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numba import uint64

from metamodel.compiled import aligned, compiled, inner
from metamodel.compiled.lanes import LANES, call, store
from metamodel.compiled.machine import Loaded, Routine, assemble
from metamodel.errors import InputError
from metamodel.formulas import Name
from metamodel.ode import layout
from metamodel.ode.equations import Equations
from metamodel.ode.generate import Generator, kept
from metamodel.ode.solver import Settings, Solver
from metamodel.ode.sparse import Floats, Indices, Pattern
from metamodel.ode.switches import Switches

GAMMA = 1 - math.sqrt(0.5)
TIME, DIAGONAL, WEIGHT, LEAN, ENDS, MEASURED = range(6)
"""Of a node: its time; γh; its weight in the integral; how far its stage leans on the one before; whether it ends a
step; and the index of its time among those measured, or -1. The first five are also the first vectors of `fixed`."""
MOST_WORK = 20_000
"""Multiplications in a factorisation. The routine is written out whole."""


class Grid(NamedTuple):
    """The `nodes` in order of time, and the node of each measured time."""

    nodes: Floats
    measured: Indices


def grid(start: float, times: Floats, steps: int) -> Grid:
    """About so many `steps`, half of them shared evenly by the intervals between the `times`, and half by length.

    Those at the start grow geometrically, through whatever quickly settles there.
    """
    ends = np.unique([start, *times])
    edges = [start]
    for first, last in pairwise(ends):
        count = math.ceil(steps * (1 / (len(ends) - 1) + (last - first) / (ends[-1] - start)) / 2)
        even = np.linspace(first, last, count + 1)[1:]
        if first == start:
            edges += [*(start + (even[0] - start) * np.geomspace(1e-3, 1, 2 + steps // 4)[:-1])]
        edges += [*even]
    measured = {time: index for index, time in enumerate(times)}
    nodes = []
    for first, last in pairwise(edges):
        h = last - first
        nodes.append([first, GAMMA * h, GAMMA * h, (1 - GAMMA) / GAMMA, 1, measured.get(first, -1)])
        nodes.append([last - GAMMA * h, GAMMA * h, (1 - GAMMA) * h, 0, 0, -1])
    table = np.array([*nodes, [edges[-1], 0, 0, 0, 0, len(times) - 1]])
    return Grid(table, np.flatnonzero(table[:, MEASURED] >= 0))


class Adjoint:
    """For a system that nothing interrupts. Its `solver` gives the `outputs`, and then the states that it needs."""

    def __init__(
        self, equations: Equations, outputs: tuple[str, ...], derivatives: tuple[str, ...], settings: Settings
    ) -> None:
        self._arguments, switches = (equations, outputs, derivatives, settings), Switches(equations)
        if equations.jumps or equations.inputs or switches.times or switches.unlocated or not equations.rates:
            raise InputError("the adjoint does not cover events, switches and inputs that vary.")
        entry = kept(("adjoint", *self._arguments[:3]), lambda: _generate(switches, outputs, derivatives))
        self._loaded, self._count = Loaded(entry["code"].tobytes()), len(derivatives)
        addresses = [self._loaded.address(name) for name in ("prepare", "stage", "measure", "begin")]
        self._header = np.array([*addresses, entry["length"], len(equations.rates)], dtype=np.int64)
        self._read = entry["read"]
        states = list(equations.rates)
        self.solver = Solver(equations, (*outputs, *(states[index] for index in self._read)), (), settings)

    def __reduce__(self) -> tuple[Any, ...]:
        return Adjoint, self._arguments

    def __call__(self, parameters: Floats, nodes: Floats, solved: Floats, weights: Floats) -> Floats:
        """The gradient of each run's weighted sum. The `weights` are by run, output and measured time."""
        gradient = np.empty((len(parameters), self._count))
        _backward(self._header, self._read, nodes, parameters, np.ascontiguousarray(solved), weights, gradient)
        return gradient


def _generate(switches: Switches, outputs: tuple[str, ...], derivatives: tuple[str, ...]) -> dict[str, Any]:
    """``y`` has the states and the outputs' weights. ``x`` has the adjoint, its last stage, and the gradient."""
    code, equations = Generator(switches, derivatives), switches.equations
    tape, count = code.tape, code.count
    time, diagonal, weight, lean, ends = (tape.load("fixed", index) for index in range(MEASURED))
    adjoint, stage = ([tape.load("x", part * count + index) for index in range(count)] for part in (0, 1))
    # A direction is the place in x to which its derivative is added.
    seeds = {state: {index: tape.one} for index, state in enumerate(code.states[:count])}
    seeds |= {code.parameters[name]: {index: tape.one} for index, name in enumerate(derivatives, 2 * count)}

    def pulled(slopes: list[Mapping[int, int]], weights: list[int], first: int) -> list[tuple[str, int, int]]:
        sums: dict[int, int] = {}
        for row, own in zip(slopes, weights, strict=True):
            for place in (place for place in row if place >= first):
                term = tape.multiply(own, row[place])
                if not first:  # an output need not be finite where it is not measured
                    term = tape.where(own, term, tape.zero)
                sums[place] = tape.add(sums.get(place, tape.load("x", place)), term)
        return [("x", place, node) for place, node in sums.items()]

    rates = code.lower(list(equations.rates.values()), equations.definitions, time)
    code.refuse_steps(rates)
    slopes = tape.tangents(rates, seeds)
    pattern = Pattern([[row for row in range(count) if column in slopes[row]] for column in range(count)])
    if pattern.work + len(pattern.entries) > MOST_WORK:
        raise InputError("the system is too large for the adjoint.")
    matrix = {
        (i, j): tape.subtract(tape.number(i == j), tape.multiply(diagonal, slopes[j].get(i, tape.zero)))
        for i, j in pattern.entries
    }
    sides = [tape.add(a, tape.multiply(lean, tape.subtract(b, a))) for a, b in zip(adjoint, stage, strict=True)]
    new = pattern.solution(tape, pattern.factors(tape, matrix), sides)
    stores = [("x", count + row, new[row]) for row in pattern.order[::-1]]
    stores += [("x", row, tape.where(ends, new[row], adjoint[row])) for row in range(count)]
    stores += pulled(slopes, [tape.multiply(weight, node) for node in new], 2 * count)

    observed = code.lower([Name(name) for name in outputs], equations.definitions, time)
    weights = [tape.load("y", count + index) for index in range(len(outputs))]
    initial = code.lower([Name(name) for name in equations.rates], equations.definitions | equations.initial, time)
    routines = {
        "stage": Routine(stores, divisible=False),
        "measure": Routine(pulled(tape.tangents(observed, seeds), weights, 0)),
        "begin": Routine(pulled(tape.tangents(initial, seeds), adjoint, 2 * count)),
    }
    machine_code, length = assemble(tape, routines, code.factors)
    used = (tape.nodes[node] for node in tape.reachable(node for one in routines.values() for *_, node in one.stores))
    read = [key[2] for key in used if key[:2] == ("load", "y") and key[2] < count]
    return {"code": np.frombuffer(machine_code, np.uint8), "length": length, "read": np.array(read, dtype=np.int64)}


@compiled
def _backward(
    header: Indices, read: Indices, nodes: Floats, parameters: Floats, solved: Floats, weights: Floats, gradient: Floats
) -> None:
    y = header[4] * LANES
    x = y + (header[5] + weights.shape[1]) * LANES
    memory = aligned(x + (2 * header[5] + gradient.shape[1]) * LANES)
    for first in range(0, len(parameters), LANES):
        memory[x:] = 0.0
        _group(header, read, nodes, parameters[first:], solved[first:], weights[first:], memory, y, x)
        for lane in range(min(LANES, len(parameters) - first)):
            for index in range(gradient.shape[1]):
                gradient[first + lane, index] = memory[x + (2 * header[5] + index) * LANES + lane]


@inner
def _group(
    header: Indices,
    read: Indices,
    nodes: Floats,
    parameters: Floats,
    solved: Floats,
    weights: Floats,
    memory: Floats,
    y: int,
    x: int,
) -> None:
    """The first runs, one in each lane."""
    lanes, outputs = min(LANES, len(parameters)), weights.shape[1]
    for lane in range(lanes):
        for index in range(parameters.shape[1]):
            memory[(layout.INPUTS + index) * LANES + lane] = parameters[lane, index]
    call(header[0], memory, y, x)
    for node in range(len(nodes) - 1, -1, -1):
        for setting in range(MEASURED):
            store(memory, setting * LANES, nodes[node, setting])
        for place in range(len(read)):
            at = uint64(y + read[place] * LANES)
            for lane in range(lanes):
                memory[at + uint64(lane)] = solved[uint64(lane), uint64(outputs + place), uint64(node)]
        if node < len(nodes) - 1:
            call(header[1], memory, y, x)
        if nodes[node, MEASURED] >= 0:
            for output in range(outputs):
                for lane in range(lanes):
                    memory[y + (header[5] + output) * LANES + lane] = weights[lane, output, int(nodes[node, MEASURED])]
            call(header[2], memory, y, x)
    call(header[3], memory, y, x)
