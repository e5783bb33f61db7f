"""The part of an ODE that a task needs, and the times at which it is stepped."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from metamodel.compiled.tape import Tape
from metamodel.conversion.task import Task
from metamodel.errors import InputError
from metamodel.formulas import Formula, Name, Number, names
from metamodel.input_models.signal import Floats
from metamodel.ode import layout
from metamodel.ode.equations import Equations
from metamodel.ode.schedule import segments
from metamodel.ode.switches import Switches, needed
from surrogates.ode_solved import declared_inputs, model_and_clock

NEAR = 1e-9
"""A switch within this share of a step from a slice is on it."""


class System:
    """The `equations` of the states that the outputs depend on, with all that the task does not vary as numbers.

    `courses` are the inputs that keep the model's own values, and `held` the task's inputs that change in steps.
    """

    def __init__(self, task: Task) -> None:
        self.task, (self.model, self.clock) = task, model_and_clock(task)
        whole, signals = self.model.equations, declared_inputs(task)
        own = {name: signal for name, signal in signals.items() if name not in task.inputs}
        self.courses = {name: signal for name, signal in own.items() if np.ptp(signal.values)}
        numbers = {
            name: self.model.parameters[name].nominal for name in whole.parameters if name not in task.parameters
        }
        numbers |= {name: float(signal.values[0, 0]) for name, signal in own.items() if name not in self.courses}
        self.states = _observed(whole, task.outputs)
        self.held = task.held if self.states else []
        self.equations = replace(
            whole,
            parameters=task.parameters,
            inputs=(*task.inputs, *self.courses),
            rates={name: whole.rates[name] for name in self.states},
            definitions=whole.definitions | {name: Number(value) for name, value in numbers.items()},
            jumps=tuple(
                replace(jump, values={name: jump.values[name] for name in self.states if name in jump.values})
                for jump in whole.jumps
            ),
        )
        self.switches = Switches(self.equations)
        if self.switches.parameters:
            raise InputError(f"the time of an event or a switch depends on {min(self.switches.parameters)}")
        table = segments(self.switches, {}, signals, float(self.clock.times[-1]), None)[0][0, 1:]
        self._unrounded: dict[float, float] = {}
        self.cuts = self._cuts(table[:, 0].astype(int).tolist(), table[:, layout.START - layout.KIND].tolist())
        """The times at which something jumps, switches or bends, each with its kinds of jump in turn."""
        self.opening = self.cuts.pop(float(self.clock.times[0]), ())
        self.jumps = list(dict.fromkeys(kinds for kinds in self.cuts.values() if kinds))

    def _cuts(self, kinds: list[int], times: list[float]) -> dict[float, tuple[int, ...]]:
        slices, cuts = self.clock.times, dict[float, tuple[int, ...]]()
        for kind, time in zip(kinds, times, strict=True):
            nearest = float(slices[np.clip(round((time - slices[0]) / self.clock.step), 0, len(slices) - 1)])
            # An output is read before a jump that comes after it, however little.
            after = NEAR * self.clock.step if kind == layout.NO_JUMP else layout.ROUNDING * abs(nearest)
            cut = nearest if -NEAR * self.clock.step <= time - nearest <= after else time
            if cut >= slices[0]:
                cuts.setdefault(cut, ())
                if kind != layout.NO_JUMP:
                    cuts[cut], self._unrounded[cut] = (*cuts[cut], kind), time
        return cuts

    @cached_property
    def _between(self) -> dict[int, list[float]]:
        """The cuts within each interval between slices that has any."""
        slices, found = self.clock.times, dict[int, list[float]]()
        for time in sorted(self.cuts.keys() - set(slices.tolist())):
            found.setdefault(int(slices.searchsorted(time)) - 1, []).append(time)
        return found

    @property
    def fewest(self) -> int:
        """The substeps with which each cut can end one."""
        return 1 + max(map(len, self._between.values()), default=0)

    def is_even(self, grading: float) -> bool:
        """Whether all substeps are as long as each other."""
        return grading == 1 and not self._between

    def tables(self, substeps: int, grading: float) -> dict[str, Floats]:
        """What is known beforehand of each substep. With a `grading` above 1, they start short after each cut.

        A substep need not lie where the finer clock has it, since the inputs are linear throughout the slice. Its
        `offset` says how much later it starts.
        """
        slices = self.clock.times
        even = slices[:-1, None] + np.diff(slices)[:, None] * np.arange(substeps) / substeps
        starts = even.copy()
        shaken = np.isin(slices[:-1], [slices[0], *self.cuts]) | bool(self.held)
        for index in {*self._between, *np.flatnonzero(shaken & (grading > 1)).tolist()}:
            edges = np.array([slices[index], *self._between.get(index, ()), slices[index + 1]])
            lengths, counts = np.diff(edges), np.ones(len(edges) - 1, int)
            for _ in range(substeps - len(counts)):
                counts[(lengths / counts).argmax()] += 1
            powers = [grading if shaken[index] else 1, *[grading] * (len(counts) - 1)]
            parts = zip(edges[:-1], lengths, counts, powers, strict=True)
            starts[index] = np.concatenate([at + span * (np.arange(n) / n) ** power for at, span, n, power in parts])
        begin = starts.ravel()
        end = np.append(begin, slices[-1])[1:]
        middle, jump, moment = (begin + end) / 2, np.zeros(len(end)), end.copy()
        for time, kinds in self.cuts.items():
            if kinds:
                index = int(end.searchsorted(time))
                jump[index], moment[index] = 1 + self.jumps.index(kinds), self._unrounded[time]
        tables = {"length": end - begin, "begin": begin, "middle": middle, "jump": jump, "moment": moment}
        tables |= {"offset": begin - even.ravel(), "last": 1.0 * (np.arange(1, len(end) + 1) % substeps == 0)}
        # A jump reads the inputs at its own moment, which rounding may put just before they change.
        tables["reached"] = tables["last"] * (moment >= end)
        tables["pace"] = np.full(len(end), substeps / self.clock.step)
        for name, signal in self.courses.items():
            first, last = signal.at(middle if signal.step else begin)[0], signal.at(end)[0]
            slope = (last - first) / np.where(end > begin, end - begin, 1.0) * (not signal.step)
            tables |= {f"begin.{name}": first, f"slope.{name}": slope, f"moment.{name}": signal.at(moment)[0]}
        return tables


def lowered(
    tape: Tape, formulas: Iterable[Formula], definitions: Mapping[str, Formula], values: Mapping[str, int]
) -> list[int]:
    """The formulas on a tape, given the node of each name that is no definition."""
    formulas, known = list(formulas), dict(values)
    for name in needed(definitions, formulas):
        known[name] = tape.lower(definitions[name], known)
    return [tape.lower(formula, known) for formula in formulas]


def _observed(equations: Equations, outputs: Iterable[str]) -> list[str]:
    found, queue = set(outputs), list(outputs)
    for name in queue:
        sources = (equations.definitions, equations.rates, *(jump.values for jump in equations.jumps))
        reads: list[Name] = [symbol for source in sources if name in source for symbol in names(source[name])]
        queue += {symbol.name for symbol in reads} - found
        found.update(symbol.name for symbol in reads)
    return [name for name in equations.rates if name in found]
