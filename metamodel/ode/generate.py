"""The routines that the integrator calls, generated from a system's equations and kept on disk.

The integrator's vector holds the states, then a block as long for their derivatives in each chosen parameter. To it
that is one larger system. Only these routines know that its Jacobian is block triangular, with one diagonal block.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import llvmlite
import numpy as np

from metamodel.compiled import source_digest
from metamodel.compiled.machine import Loaded, Routine, assemble, processor
from metamodel.compiled.tape import STEPS, Tape
from metamodel.errors import InputError
from metamodel.formulas import Formula, Name
from metamodel.ode import layout
from metamodel.ode.sparse import Pattern
from metamodel.ode.switches import PHASE, Switches, needed
from metamodel.ode.tableaus import GAMMA
from metamodel.store import Store, content_key

WRITTEN_OUT = 3000
"""A factorisation with more multiplications than this is done by loops over tables."""


class Module:
    """A system's routines for one method, in memory, with the arrays that describe them to the integrator."""

    def __init__(self, switches: Switches, outputs: Sequence[str], derivatives: Sequence[str], stiff: bool) -> None:
        model = (switches.equations, outputs, derivatives, stiff)
        entry = kept(model, lambda: Generator(switches, derivatives).module(outputs, stiff))
        self._loaded = Loaded(entry["code"].tobytes())
        addresses = [self._loaded.address(name) if name in entry["routines"] else 0 for name in layout.ROUTINES]
        self.header = np.array([*addresses, *entry["sizes"]], dtype=np.int64)
        self.observed, self.rows, self.columns = entry["observed"], entry["rows"], entry["columns"]
        self.work = int(entry["work"])


def kept(model: object, make: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """Generated code from the cache, or made and put there."""
    store, key = Store.cache("ode"), content_key(source_digest(), llvmlite.__version__, *processor(), repr(model))
    if (entry := store.get(key)) is None:
        store.put(key, entry := make())
    return entry


def jump_kinds(jumps: Iterable[Any]) -> list[int]:
    """A number from 1 for each jump. Those that do the same thing share one."""
    kinds: dict[str, int] = {}
    return [kinds.setdefault(repr(jump.values), len(kinds) + 1) for jump in jumps]


class Generator:
    """A system on a tape, with the seeds of its derivatives in some parameters."""

    def __init__(self, switches: Switches, derivatives: Sequence[str]) -> None:
        self.switches, self.equations, self.tape = switches, switches.equations, Tape()
        tape, equations = self.tape, self.equations
        self.count, self.width, self.blocks = len(equations.rates), switches.width, 1 + len(derivatives)
        first = layout.INPUTS + 2 * len(equations.inputs)
        self.parameters = {name: self.setting(index) for index, name in enumerate(equations.parameters, first)}
        self.factors = first + len(equations.parameters)
        self.states = [tape.load("y", index) for index in range(self.width)]
        self.seeds: dict[int, dict[int, int]] = {
            self.states[index]: {block: tape.load("y", block * self.width + index) for block in range(1, self.blocks)}
            for index in range(self.count)
        }
        self.seeds |= {self.parameters[name]: {block: tape.one} for block, name in enumerate(derivatives, 1)}

    def setting(self, index: int) -> int:
        return self.tape.load("fixed", index, varies=False)

    def lower(self, formulas: Sequence[Formula], definitions: Mapping[str, Formula], time: int) -> list[int]:
        tape, values = self.tape, self.parameters | dict(zip(self.equations.rates, self.states, strict=False))
        elapsed = tape.subtract(time, self.setting(layout.START))
        for index, name in enumerate(self.equations.inputs):
            value, slope = (self.setting(layout.INPUTS + 2 * index + part) for part in (0, 1))
            values[name] = tape.add(value, tape.multiply(slope, elapsed))
        values = {"time": time, PHASE.name: self.setting(layout.PHASE)} | values
        for name in needed(definitions, formulas):
            values[name] = tape.lower(definitions[name], values)
        return [tape.lower(formula, values) for formula in formulas]

    def blocks_of(self, nodes: list[int]) -> list[int]:
        """The nodes, then their derivatives in each parameter."""
        tangents = self.tape.tangents(nodes, self.seeds)
        return [*nodes, *(one.get(block, self.tape.zero) for block in range(1, self.blocks) for one in tangents)]

    def module(self, outputs: Sequence[str], stiff: bool) -> dict[str, Any]:
        from metamodel.ode.regrowth import regrowing  # its SciPy is not needed when the code is in the cache

        tape = self.tape
        rates = self.lower(self.switches.rates, self.switches.definitions, self.states[-1])
        self.refuse_steps(rates)
        rates += [self.setting(layout.CLOCK)] * (self.width - self.count)
        jacobian = tape.tangents(rates, {state: {index: tape.one} for index, state in enumerate(self.states)})
        flags = regrowing(tape, self.states, rates, jacobian, self.setting(layout.PHASE))
        every = self.blocks_of(rates)
        if stiff:  # its stages add the rates to a sum that is already there
            every = [tape.add(tape.load("x", index), rate) for index, rate in enumerate(every)]
        now = tape.load("fixed", layout.NOW)
        observed = self.blocks_of(self.lower([Name(name) for name in outputs], self.equations.definitions, now))
        routines = {"restart": _into_x(self.restart()), "rates": _into_x(every), "observe": _into_x(observed)}
        tables: dict[str, Any] = {"rows": np.zeros((0, 4), np.int64), "columns": np.zeros(0, np.int64), "work": 0}
        entries = self.add_stiff(rates, jacobian, routines, tables) if stiff else 0
        code, length = assemble(tape, routines, self.factors + entries)
        loads = (tape.nodes[node] for node in tape.reachable(observed))
        return tables | {
            "code": np.frombuffer(code, np.uint8),
            "routines": np.array(["prepare", *routines]),
            "sizes": np.array([self.count, self.width, self.blocks, len(observed), self.factors, length, *flags]),
            "observed": np.array([load[2] for load in loads if load[:2] == ("load", "y")], dtype=np.int64),
        }

    def refuse_steps(self, rates: list[int]) -> None:
        steps = [
            node for node in self.tape.reachable(rates) if self.tape.nodes[node][0] in STEPS and self.tape.varies[node]
        ]
        if self.blocks > 1 and any(
            self.tape.tangents([a for node in steps for a in self.tape.arguments(node)], self.seeds)
        ):
            raise InputError(
                "a rate switches when a state or an input crosses a threshold, and derivatives would miss the moving "
                "switch. Write it with max or min if it is continuous, or smooth it with tanh."
            )

    def restart(self) -> list[int]:
        """The vector after the segment's jump."""
        tape, equations, start = self.tape, self.equations, self.setting(layout.START)
        symbols: list[Formula] = [Name(name) for name in equations.rates]
        choices = {layout.INITIAL: self.lower(symbols, equations.definitions | equations.initial, start)}
        for kind, jump in dict(zip(jump_kinds(equations.jumps), equations.jumps, strict=True)).items():
            choices[kind] = self.lower(
                [jump.values.get(n, Name(n)) for n in equations.rates], equations.definitions, start
            )
        before = self.states[: self.count]
        after = list(before)
        for kind, values in choices.items():
            chosen = tape.apply("==", self.setting(layout.KIND), tape.number(kind))
            after = [
                so_far if new == old else tape.where(chosen, new, so_far)
                for so_far, new, old in zip(after, values, before, strict=True)
            ]
        return self.blocks_of(after + [start] * (self.width - self.count))

    def add_stiff(
        self, rates: list[int], jacobian: list[Mapping[int, int]], routines: dict[str, Routine], tables: dict[str, Any]
    ) -> int:
        """Add the routines of the linear algebra. Returns the number of entries in the factors."""
        tape, step = self.tape, self.tape.load("fixed", layout.STEP)
        pattern = Pattern([row.keys() for row in jacobian])
        matrix = {
            (i, j): tape.subtract(tape.number((i == j) / GAMMA), tape.multiply(step, row.get(j, tape.zero)))
            for i, row in enumerate(jacobian)
            for j in {*row, i}
        }
        slots = {entry: slot for slot, entry in enumerate(pattern.entries, self.factors)}
        sides = [tape.load("x", index) for index in range(self.width)]
        if written_out := pattern.work + len(slots) <= WRITTEN_OUT:
            matrix = pattern.factors(tape, dict.fromkeys(slots, tape.zero) | matrix)
            solution = pattern.solution(tape, {entry: tape.load("fixed", slot) for entry, slot in slots.items()}, sides)
            routines["solve"] = Routine([("x", row, solution[row]) for row in pattern.order[::-1]], divisible=False)
        else:
            tables["rows"], tables["columns"] = pattern.tables()
        routines["linearise"] = Routine([("fixed", slots[e], node) for e, node in matrix.items()], not written_out)
        if self.blocks > 1:
            # The block below the diagonal, times the states' part of a stage: how J·K changes with each parameter.
            products = tape.tangents(rates, {state: {0: side} for state, side in zip(self.states, sides, strict=True)})
            changes = self.blocks_of([product.get(0, tape.zero) for product in products])
            stores = [
                ("x", index, tape.add(tape.load("x", index), tape.multiply(step, change)))
                for index, change in enumerate(changes)
                if index >= self.width and change != tape.zero
            ]
            routines["couple"] = Routine(stores)
        tables["work"] = pattern.work
        return len(slots)


def _into_x(nodes: list[int]) -> Routine:
    return Routine([("x", index, node) for index, node in enumerate(nodes)])
