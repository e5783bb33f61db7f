"""Choosing the cheapest method and number of substeps that follow the solver's runs."""

import heapq
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from metamodel.compiled import aligned, compiled
from metamodel.compiled.lanes import LANES, call
from metamodel.compiled.machine import Loaded, Routine, assemble
from metamodel.conversion.task import Runs
from metamodel.formulas import Name, evaluate
from metamodel.input_models.signal import Floats
from metamodel.ode.generate import kept
from metamodel.ode.sparse import Pattern
from metamodel.ode.switches import needed
from surrogates.ode_methods import METHODS, TIME, Rosenbrock, jacobian
from surrogates.ode_network import Scheme, named
from surrogates.ode_step import Step
from surrogates.ode_system import System

MARGIN = 0.3
"""The share of the tolerance that the error of any run in focus, and of any slice, may be."""
STRAY, SANE = 0.02, 0.1
"""The share of the other runs whose error may be above such a share of an output's spread."""
GRADINGS = (1.0, 2.0, 4.0)
MOST_NODES, MOST_SUBSTEPS, MOST_PRODUCTS = 500_000, 512, 5000
"""Limits on variables times substeps in all, on substeps in a slice, and on the work of an LU factorisation."""


class Trial:
    """A method, compiled so that any of its schemes can be tried on many runs in milliseconds."""

    def __init__(self, system: System, method: str) -> None:
        self.system, self.step = system, Step(system)
        self.roots = self.step.by(method)
        chosen, self.cost = named(self.step.tape, self.roots)
        self.variables = len({*chosen, *self.roots})
        self._code: tuple[Loaded, int] | None = None

    def _assembled(self) -> dict[str, Any]:
        step, stores = self.step, [("x", index, node) for index, node in enumerate(self.roots)]
        code, size = assemble(step.tape, {"step": Routine(stores, False)}, len(step.parameters) + len(step.known))
        return {"code": np.frombuffer(code, np.uint8), "size": np.array(size)}

    def errors(self, scheme: Scheme, runs: Runs, first: Floats) -> Floats:
        """By run, output and slice, given the `first` states. A run that is lost is infinite."""
        system, task = self.system, self.system.task
        if self._code is None:
            entry = kept((self.step.tape.nodes, self.roots), self._assembled)
            self._code = Loaded(entry["code"].tobytes()), int(entry["size"])
        loaded, size = self._code
        tables = system.tables(scheme.substeps, scheme.grading)
        known = np.column_stack([tables[name] for name in self.step.known])
        held = runs.inputs[:, [task.inputs.index(name) for name in system.held], 0]
        arrays = (np.array(own, float, order="C") for own in (runs.parameters, np.hstack([first, held]), runs.inputs))
        states = _march(loaded.address("prepare"), loaded.address("step"), size, scheme.substeps, known, *arrays)

        times, definitions = system.clock.times, system.equations.definitions
        values = {"time": times} | {name: signal.at(times) for name, signal in system.courses.items()}
        parts = ((task.parameters, runs.parameters[..., None]), (task.inputs, runs.inputs), (system.states, states))
        values |= {name: table[:, index] for names, table in parts for index, name in enumerate(names)}
        with np.errstate(all="ignore"):
            for name in needed(definitions, map(Name, task.outputs)):
                values[name] = evaluate(definitions[name], values)
            errors = np.stack([runs.outputs[name] - values[name] for name in task.outputs], axis=1)
        return np.where(abs(errors) < 1e150, errors, np.inf)


@compiled
def _march(
    prepare: int, step: int, size: int, substeps: int, known: Floats, parameters: Floats, first: Floats, inputs: Floats
) -> Floats:
    runs, count, slices = inputs.shape
    carried, fixed = first.shape[1], parameters.shape[1]
    states, y, x = np.empty((runs, carried, slices)), size, size + carried + 2 * count
    states[:, :, 0] = first
    memory = aligned((x + carried) * LANES)
    lanes = memory[: (x + carried) * LANES].reshape(-1, LANES)
    for group in range(0, runs, LANES):
        busy = min(LANES, runs - group)
        for lane in range(LANES):
            for i in range(fixed):
                lanes[i, lane] = parameters[group + lane % busy, i]
            for i in range(carried):
                lanes[y + i, lane] = first[group + lane % busy, i]
        call(prepare, memory, y * LANES, x * LANES)
        for index in range(len(known)):
            now, part = divmod(index, substeps)
            for lane in range(busy):
                for i in range(known.shape[1]):
                    lanes[fixed + i, lane] = known[index, i]
                for i in range(count):
                    low, high = inputs[group + lane, i, now], inputs[group + lane, i, now + 1]
                    lanes[y + carried + i, lane] = low + (high - low) * part / substeps
                    lanes[y + carried + count + i, lane] = low + (high - low) * (part + 1) / substeps
            call(step, memory, y * LANES, x * LANES)
            for lane in range(busy):
                for i in range(carried):
                    lanes[y + i, lane] = states[group + lane, i, now + 1] = lanes[x + i, lane]
    return states


def excess(errors: Floats, allowed: Floats) -> Floats:
    """For each output, how many times too large the errors of the runs in focus are."""
    squares = errors**2
    worst = np.maximum(squares.mean(axis=2).max(axis=0), squares.mean(axis=0).max(axis=1))
    return np.asarray(np.sqrt(worst) / (MARGIN * allowed))


def cheapest(system: System, runs: Runs, first: Floats, allowed: Floats) -> tuple[Scheme, Floats]:
    """The scheme, and its errors in the runs in focus, which come first. If none will do, one near the best."""
    spreads = np.array([runs.outputs[name].std() for name in system.task.outputs])
    sane, few, tried = np.maximum(allowed, SANE * spreads), slice(min(2 * LANES, int(runs.focus.sum()))), []
    for cost, scheme, trial in _by_cost(system):
        errors = trial.errors(scheme, runs[few], first[few])
        # A few runs turn most schemes down. No more runs can lessen the error of the worst.
        if (np.sqrt(np.mean(errors**2, axis=2)) <= MARGIN * allowed).all():
            errors = trial.errors(scheme, runs, first)
            strays = (np.sqrt(np.mean(errors[~runs.focus] ** 2, axis=2)) > sane).any(axis=1)
            errors = errors[runs.focus]
            if excess(errors, allowed).max() <= 1 and strays.sum() <= STRAY * len(strays):
                return scheme, errors
        lost = np.isinf(errors).any(axis=(1, 2))
        tried.append(
            (lost.mean(), math.inf if lost.all() else excess(errors[~lost], allowed).max(), cost, scheme, trial)
        )
    fewest, least = min(one[:2] for one in tried)
    *_, scheme, trial = next(one for one in tried if one[0] == fewest and one[1] <= max(1, 2 * least))
    return scheme, trial.errors(scheme, runs[runs.focus], first[runs.focus])


def _by_cost(system: System) -> Iterator[tuple[int, Scheme, Trial]]:
    dense = Pattern([row.keys() - {TIME} for row in jacobian(Step(system).flow)]).work > MOST_PRODUCTS
    stiff = {name for name, method in METHODS.items() if isinstance(method, Rosenbrock)}
    trials: Mapping[str, Trial] = {name: Trial(system, name) for name in METHODS if not (dense and name in stiff)}
    schemes = (
        Scheme(name, system.fewest, grading) for name in trials for grading in GRADINGS[: 3 if name in stiff else 1]
    )
    queue = sorted((trials[one.method].cost * one.substeps, index, one) for index, one in enumerate(schemes))
    while queue:
        cost, index, scheme = heapq.heappop(queue)
        trial, substeps = trials[scheme.method], max(scheme.substeps + 1, round(1.3 * scheme.substeps))
        if scheme.substeps > 1 or scheme.grading == 1:
            yield cost, scheme, trial
        if substeps <= MOST_SUBSTEPS and trial.variables * substeps * system.clock.count <= MOST_NODES:
            heapq.heappush(queue, (trial.cost * substeps, index, scheme._replace(substeps=substeps)))
