"""One substep of a system on a tape: the method, then any jumps at its end."""

from collections.abc import Iterable, Mapping

from metamodel.compiled.tape import Tape
from metamodel.formulas import Name
from metamodel.ode.generate import jump_kinds
from metamodel.ode.switches import PHASE
from surrogates.ode_methods import METHODS, Flow
from surrogates.ode_system import System, lowered


class Step:
    """What is `carried` is the states, then the held inputs. The task's inputs are known `before` and `after`.

    `known` has the node of each of the system's tables that is read. Given a `length`, all substeps have it.
    """

    def __init__(self, system: System, length: float | None = None) -> None:
        self.system, self.tape, task = system, Tape(), system.task
        tape, count, inputs = self.tape, len(system.states) + len(system.held), len(task.inputs)
        self.parameters = {name: tape.load("fixed", at, varies=False) for at, name in enumerate(task.parameters)}
        self.known: dict[str, int] = {}
        loads = [tape.load("y", index) for index in range(count + 2 * inputs)]
        self.carried = loads[:count]
        self.before = dict(zip(task.inputs, loads[count : count + inputs], strict=True))
        self.after = dict(zip(task.inputs, loads[count + inputs :], strict=True))
        self.held = dict(zip(system.held, self.carried[len(system.states) :], strict=True))

        self.h = tape.number(length) if length else self.table("length")
        pace, offset = (tape.number(1 / length), tape.zero) if length else (self.table("pace"), self.table("offset"))
        self.lines = {name: (self.table(f"begin.{name}"), self.table(f"slope.{name}")) for name in system.courses}
        """The value at the start, and the slope, of all that is linear within the substep."""
        for name in (name for name in task.inputs if name not in self.held):
            slope = tape.multiply(tape.subtract(self.after[name], self.before[name]), pace)
            self.lines[name] = tape.add(self.before[name], tape.multiply(slope, offset)), slope
        if system.switches.has_time:
            self.lines["time"] = self.table("begin"), tape.one
        self.flow = Flow(tape, self.carried[: len(system.states)], self.h, self._rates, dict(self.lines.values()))

    def table(self, name: str) -> int:
        return self.known.setdefault(name, self.tape.load("fixed", len(self.parameters) + len(self.known)))

    def _outside(self, gone: float) -> dict[str, int]:
        tape = self.tape
        elapsed = tape.multiply(tape.number(gone), self.h)
        return {name: tape.add(first, tape.multiply(slope, elapsed)) for name, (first, slope) in self.lines.items()}

    def _rates(self, states: list[int], gone: float) -> list[int]:
        switches, values = self.system.switches, self.parameters | self.held | self._outside(gone)
        values |= {PHASE.name: self.table("middle"), **dict(zip(self.system.states, states, strict=True))}
        return lowered(self.tape, switches.rates, switches.definitions, values)

    def by(self, method: str) -> list[int]:
        """What is carried on."""
        tape, system = self.tape, self.system
        states = result = METHODS[method](self.flow)
        values = self._outside(1) | self._renewed("reached")
        values |= {name: self.table(f"moment.{name}") for name in system.courses}
        values |= {"time": self.table("moment")} if system.switches.has_time else {}
        for number, kinds in enumerate(system.jumps, 1):
            due = tape.apply("==", self.table("jump"), tape.number(number))
            changes = zip(result, self.jumped(states, kinds, values), states, strict=True)
            result = [so_far if new == old else tape.where(due, new, so_far) for so_far, new, old in changes]
        return [*result, *self._renewed("last").values()]

    def _renewed(self, when: str) -> dict[str, int]:
        return {name: self.tape.where(self.table(when), self.after[name], old) for name, old in self.held.items()}

    def jumped(self, states: list[int], kinds: Iterable[int], values: Mapping[str, int]) -> list[int]:
        """The states after some jumps in turn, given time and the inputs."""
        equations, order = self.system.equations, self.system.states
        jumps = dict(zip(jump_kinds(equations.jumps), equations.jumps, strict=True))
        for kind in kinds:
            known = {**values, **self.parameters, **dict(zip(order, states, strict=True))}
            formulas = (jumps[kind].values.get(name, Name(name)) for name in order)
            states = lowered(self.tape, formulas, equations.definitions, known)
        return states
