"""The solver itself as a term of a network, for an ODE none of whose inputs vary."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from metamodel.conversion.task import Runs, Task
from metamodel.formulas import Name, Source
from metamodel.input_models.batch import OK
from metamodel.input_models.ode_base import OdeModel
from metamodel.input_models.signal import Floats, Signal
from metamodel.networks import Clock, Variable

if TYPE_CHECKING:
    from metamodel.ode.solver import Solver

RTOLS = (1e-4, 1e-5, 1e-6, 1e-7, 1e-8)
TIGHT = 1e-9
NUDGE = 1e-4
"""The share of a prior's width over which inference takes finite differences."""
SHARE = 0.01
"""Of the tolerance, and of a finite difference, that the solver's error may be."""
CHECKED = 24

_ELSEWHERE = threading.Lock()


def model_and_clock(task: Task) -> tuple[OdeModel, Clock]:
    """Of a task to which there was no objection."""
    assert isinstance(task.model, OdeModel) and task.clock is not None
    return task.model, task.clock


def declared_inputs(task: Task) -> dict[str, Signal]:
    """The course that the model gives each input, and 0 for those that the task varies."""
    model, clock = model_and_clock(task)
    return model.batch(inputs=dict.fromkeys(task.inputs, 0.0), times=clock.times).inputs


def all_parameters(task: Task, values: Floats) -> Floats:
    """Rows of the task's parameters, with the others at their own values, in the order of the `Equations`."""
    model, _ = model_and_clock(task)
    order = list(model.equations.parameters)
    table = np.tile([model.parameters[name].nominal for name in order], (len(values), 1))
    table[:, [order.index(name) for name in task.parameters]] = values
    return table


def own_solver(model: OdeModel, outputs: Sequence[str], rtol: float) -> Solver:
    """The model's solver at another tolerance."""
    from metamodel.ode.solver import Solver

    return Solver(model.equations, tuple(outputs), (), model.settings._replace(rtol=rtol))


class Solved(Source):
    """The task's outputs, given its parameters."""

    def __init__(self, task: Task, rtol: float) -> None:
        self.task, (self.model, clock) = task, model_and_clock(task)
        self.batch = self.model.batch(times=clock.times, outputs=task.outputs)
        # Only `run` knows when events at one time need the other solver.
        compiled = self.model.differentiable and not self.model.equations.rivals
        self.solver = own_solver(self.model, task.outputs, rtol) if compiled else None

    def __call__(self, arguments: Floats) -> Mapping[str, Floats]:
        values = self.values(arguments)
        return {f"output{index}": values[:, index] for index in range(values.shape[1])}

    def values(self, arguments: Floats) -> Floats:
        """By set, output and slice."""
        from metamodel.ode.solver import TooDenseError

        if solver := self.solver:
            try:
                solution = solver(all_parameters(self.task, arguments), self.batch.times, self.batch.inputs)
            except TooDenseError:
                self.solver = None
            else:
                solution.values[~solution.ok] = np.nan
                return solution.values
        return self._run(arguments)

    def _run(self, arguments: Floats) -> Floats:
        values = np.full((len(arguments), len(self.task.outputs), model_and_clock(self.task)[1].count), np.nan)
        if len(rows := np.flatnonzero(np.isfinite(arguments).all(axis=1))):
            columns = {name: own.repeat(len(rows)) for name, own in self.batch.parameters.items()}
            columns |= dict(zip(self.task.parameters, arguments[rows].T, strict=True))
            with _ELSEWHERE:
                outcome = self.model.run(replace(self.batch, runs=len(rows), parameters=columns))
            done = np.array(outcome.status) == OK
            values[rows[done]] = np.stack([outcome.values[name] for name in self.task.outputs], axis=1)[done]
        return values


def loosest_rtol(task: Task, runs: Runs, tolerance: Mapping[str, float]) -> float:
    """At which both the outputs and their finite differences are as good as exact, among the runs in focus."""
    tight = min(TIGHT, model_and_clock(task)[0].rtol)
    points = (runs[runs.focus] if runs.focus.any() else runs).parameters[:CHECKED]
    if (exact := Solved(task, tight)).solver is None or not len(points) or not task.parameters:
        return tight
    # A nudge towards another run stays within the priors.
    others = np.roll(runs.parameters, 1, axis=0)[np.arange(len(points))]
    with np.errstate(all="ignore"):
        scaled = points * (others / points) ** NUDGE
    nudged = np.where(task.logarithmic & np.isfinite(scaled), scaled, points + NUDGE * (others - points))
    both = np.concatenate([points, nudged])
    truth = exact.values(both).reshape(2, len(points), len(task.outputs), -1)
    if exact.solver is None or not (done := np.isfinite(truth).all(axis=(0, 2, 3))).any():
        return tight
    truth, allowed = truth[:, done], np.array([tolerance[name] for name in task.outputs])
    # An output that the parameters hardly move has no slope to lose.
    slopes = np.maximum(_size(truth[1] - truth[0]), NUDGE * allowed)
    for rtol in RTOLS:
        errors = Solved(task, rtol).values(both).reshape(2, len(points), *truth.shape[2:])[:, done] - truth
        if (_size(errors[0]) <= SHARE * allowed).all() and (_size(errors[1] - errors[0]) <= SHARE * slopes).all():
            return rtol
    return tight


def _size(values: Floats) -> Floats:
    return np.asarray(np.sqrt(np.mean(values**2, axis=(0, 2))))


def solved_variables(task: Task, rtol: float) -> dict[str, Variable]:
    """Each output, as the solver gives it."""
    source, parameters = Solved(task, rtol), [Name(name) for name in task.parameters]
    return {
        name: Variable(mean=source.term(f"output{index}", *parameters), sd=0) for index, name in enumerate(task.outputs)
    }
