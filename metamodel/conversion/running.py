"""Runs of the original model."""

import time
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from metamodel.conversion.declared import Declared
from metamodel.conversion.task import Runs, Task
from metamodel.errors import InputError, at
from metamodel.input_models.batch import OK, Outcome, SimulationError
from metamodel.input_models.ode_base import OdeModel
from metamodel.input_models.signal import Floats, Signal
from metamodel.input_models.simulator import Simulator
from metamodel.input_models.table import TableModel
from metamodel.networks import Clock
from metamodel.store import Store, content_key

SLOW = 0.02
"""Seconds. Runs that take longer are kept in the user's cache."""


class Probe(NamedTuple):
    """What first runs show: which outputs have no slices, whether runs differ, and how long each takes."""

    static: frozenset[str]
    stochastic: bool
    seconds: float


def can_run(model: Simulator) -> bool:
    """Whether it gives results for any values."""
    return not isinstance(model, Declared | TableModel)


def report_times(model: Simulator, clock: Clock | None) -> Floats | None:
    """Those of the clock, unless the model has uneven ones of its own that span it."""
    if clock is None:
        return None
    own = np.array(model.times or ())
    uneven = len(own) > 2 and not isinstance(model, OdeModel) and np.ptp(np.diff(own)) > 1e-9 * np.ptp(own)
    return own if uneven and own[0] <= clock.times[0] and own[-1] >= clock.times[-1] else clock.times


def with_half_step(task: Task) -> Task:
    """A model with uneven times of its own then reports in every slice."""
    assert task.clock is not None
    uneven = not np.array_equal(np.asarray(report_times(task.model, task.clock)), task.clock.times)
    return replace(task, clock=task.clock.finer(2), model=task.model._copy(times=None) if uneven else task.model)


def probe(model: Simulator, clock: Clock | None, guesses: dict[str, float]) -> Probe:
    """`guesses` are for the inputs that have no values."""
    if isinstance(model, OdeModel | Declared):
        return Probe(frozenset(() if clock else model.available), False, 0.0)
    if isinstance(model, TableModel):
        runs = model.all_runs()
        places = {tuple(float(runs[name][run]) for name in model.parameters) for run in range(runs.sizes["run"])}
        static = frozenset(() if "time" in runs.dims else model.outputs)
        return Probe(static, len(places) < runs.sizes["run"] and not model.conditions, 0.0)
    times, store = report_times(model, clock), Store.cache("probes")
    key = content_key(model.fingerprint(), repr(clock), repr(guesses))
    if kept := store.get(key):
        return Probe(frozenset(kept["static"].tolist()), bool(kept["stochastic"]), float(kept["seconds"]))
    for parameters in ({}, *(model.draw_parameters(1, seed=seed) for seed in range(4))):
        outcomes, seconds = [], np.inf
        for seed in range(2):  # the first may include compiling
            with at(model.name):
                batch, start = model.batch(parameters, guesses, 1, times, model.available, seed=seed), time.monotonic()
            outcomes.append(model.run(batch))
            seconds = time.monotonic() - start
        if not (failures := [one.status[0] for one in outcomes if one.status[0] != OK]):
            first, second = (one.values for one in outcomes)
            differ = any(not np.allclose(first[name], second[name], rtol=1e-9, atol=0) for name in first)
            static = frozenset(name for name, values in first.items() if values.ndim == 1)
            found = Probe(static, differ or bool(getattr(model, "stochastic", False)), seconds)
            if seconds > 10 * SLOW:
                store.put(key, found._asdict() | {"static": np.array(sorted(static), dtype=str)})
            return found
    tried = f" with {', '.join(f'{name} = {value:g}' for name, value in guesses.items())}" if guesses else ""
    fix = f". If it needs other values, convert it with ranges={{{min(guesses)!r}: (low, high)}}." if guesses else ""
    raise SimulationError(f"{model.name} fails in its first runs{tried}: {failures[0]}{fix}")


@dataclass
class Runner:
    """Does a model's runs, each batch with other random numbers, and counts them."""

    seed: int
    seconds: float
    """That one run takes."""
    executor: Any = None
    spent: int = 0
    failures: int = 0
    cause: str = ""
    """Of the last failure."""

    def __call__(self, task: Task, parameters: Floats, inputs: Floats) -> Runs:
        """The runs that succeed."""
        runs, ok = self.every(task, parameters, inputs)
        return runs[ok]

    def every(self, task: Task, parameters: Floats, inputs: Floats, like: int | None = None) -> tuple[Runs, Any]:
        """All the runs, and which succeeded. Their random numbers may be `like` those when so many were spent."""
        model, times = task.model, report_times(task.model, task.clock)
        slices = task.clock.times if task.clock else np.zeros(1)
        signals = {name: Signal(slices, inputs[:, index], name in task.held) for index, name in enumerate(task.inputs)}
        keep = Store.cache("runs").folder if self.seconds > SLOW else None
        seed = int(np.random.default_rng([self.seed, self.spent if like is None else like]).integers(2**31))
        with at(model.name):
            columns = dict(zip(task.parameters, parameters.T, strict=True))
            batch = model.batch(columns, signals, len(parameters), times, task.outputs, seed=seed, keep=keep)
        outcome = model.run(replace(batch, executor=self.executor))
        runs, ok = _collected(task, parameters, inputs, outcome, times)
        self.spent, self.failures = self.spent + len(ok), self.failures + int((~ok).sum())
        self.cause = next((status for status in outcome.status if status != OK), self.cause)
        return runs, ok


def table_runs(task: Task) -> Runs:
    """Those that a table holds in its model's conditions."""
    assert isinstance(task.model, TableModel)
    table = task.model.all_runs()
    for name, label in task.model.conditions.items():
        table = table.isel(run=table[name].values == label)
    parameters = (
        np.array([table[name].values for name in task.parameters], dtype=float).reshape(-1, table.sizes["run"]).T
    )
    outcome = Outcome({name: table[name].values for name in task.outputs}, table["status"].values.tolist(), "table")
    times = table["time"].values if "time" in table.dims else None
    runs, ok = _collected(task, parameters, np.zeros((len(parameters), 0, 1)), outcome, times)
    return runs[ok]


def _collected(
    task: Task, parameters: Floats, inputs: Floats, outcome: Outcome, times: Floats | None
) -> tuple[Runs, Any]:
    outputs, ok = {name: outcome.values[name] for name in task.outputs}, np.array(outcome.status) == OK
    for name, values in outputs.items():
        if not ok.any():
            outputs[name] = np.full(
                (len(ok),) if name in task.static or not task.clock else (len(ok), task.clock.count), np.nan
            )
        elif (values.ndim == 1) != (name in task.static):
            raise InputError(f"{task.model.name} gives {name} as a course in some runs and as one number in others.")
        elif task.clock and times is not None and values.ndim > 1 and not np.array_equal(times, task.clock.times):
            outputs[name] = np.array([np.interp(task.clock.times, times, row) for row in values])
        ok &= np.isfinite(outputs[name]).reshape(len(ok), -1).all(axis=1)
    return Runs(parameters, inputs, outputs, np.ones(len(ok), bool)), ok
