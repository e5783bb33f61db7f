"""Experiments on any simulator."""

import threading
import zlib
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np

from metamodel.calibration.runs import Runs, signal_of
from metamodel.errors import InputError, at
from metamodel.formulas import Formula, evaluate, names
from metamodel.graph.points import ONE, Experiment, Reading
from metamodel.input_models.batch import OK, Batch, Outcome
from metamodel.input_models.ode_base import OdeModel
from metamodel.input_models.signal import Floats, Signal
from metamodel.input_models.simulator import Simulator

AVERAGED_AT = 201
"""Times in the trapezoid rule, for a model that has no `times` of its own."""

_ONE_AT_A_TIME = threading.RLock()
"""A user's function may keep its state in globals."""


class _Run(NamedTuple):
    """One call of the model. `experiment` and `readings` are positions."""

    experiment: int
    readings: list[int]
    settings: dict[str, Formula]
    inputs: dict[str, Signal]
    times: Floats | None


class SimulatorRuns(Runs):
    """A stochastic model gets new random numbers in each batch.

    Samplers that keep the likelihood of their present point then sample its mean over those numbers, exactly
    (Andrieu and Roberts, Ann Stat 37:697).
    """

    def __init__(
        self, model: Simulator, parameters: list[str], readings: list[Reading], executor: Executor | None = None
    ) -> None:
        self.model, self.parameters, self.readings, self.executor = model, parameters, readings, executor
        self.count = len(readings)
        self.grids = [self._grid(reading.times) for reading in readings]
        # What has no time, such as a peak, is taken over the model's own times, and not over those of other data.
        runs: dict[tuple[Experiment | None, bool], list[int]] = {}
        for index, reading in enumerate(readings):
            runs.setdefault((reading.experiment, bool(model.times and reading.times)), []).append(index)
        numbers = {experiment: number for number, experiment in enumerate(dict(runs.keys()))}
        self.runs = [self._run(own, numbers[own], indices) for (own, _), indices in runs.items() if own]
        self.signals = [run.inputs for run in self.runs]

    def _grid(self, times: tuple[float, ...]) -> Floats:
        if len(times) < 2:
            return np.array(times)
        reported = None if isinstance(self.model, OdeModel) else self.model.times
        own = np.array(reported or np.linspace(times[0], times[1], AVERAGED_AT))
        return np.unique([*times, *own[(own > times[0]) & (own < times[1])]])

    def _run(self, experiment: Experiment, number: int, indices: list[int]) -> _Run:
        model, settings = self.model, dict(experiment.settings)
        times = np.concatenate([self.grids[index] for index in indices]).tolist() or [*(model.times or ())]
        # A model with no start of its own starts at the first time that it reports.
        if model.times and model.start is None:
            if min(times) < model.times[0]:
                raise InputError(f"time {min(times):g} is before {model.name}'s own 'times'. Start those earlier.")
            times.append(model.times[0])
        span = [Reading(ONE, times=tuple(times))]
        inputs = {
            name: signal_of(model, name, settings.get(name), span)
            for name in model.inputs
            if not isinstance(settings.get(name), Formula)
        }
        formulas = {name: setting for name, setting in settings.items() if isinstance(setting, Formula)}
        return _Run(number, indices, formulas, inputs, np.unique(times) if times else None)

    def _done(self, values: Floats) -> Iterator[tuple[list[int], dict[str, Floats], Batch, Outcome]]:
        model, own = self.model, dict(zip(self.parameters, values.T, strict=True))
        seed = zlib.crc32(values.tobytes())
        for run in self.runs:
            known = own | {name: evaluate(one, own) + np.zeros(len(values)) for name, one in run.settings.items()}
            inputs = {name: Signal(np.zeros(1), known.pop(name)[:, None]) for name in model.inputs if name in known}
            used = {symbol.name for index in run.readings for symbol in names(self.readings[index].formula)}
            with at(model.name):
                batch = model.batch(
                    {name: known[name] for name in model.parameters},
                    run.inputs | inputs,
                    len(values),
                    run.times,
                    sorted((used - known.keys()) & model.available.keys()),
                    seed=seed + run.experiment,
                    executor=self.executor,
                )
            with nullcontext() if self.executor else _ONE_AT_A_TIME:
                outcome = model.run(batch)
            yield run.readings, known, batch, outcome

    def read(self, values: Floats) -> Floats:
        found = np.empty((len(self.readings), len(values)))
        for indices, parameters, batch, outcome in self._done(values):
            known = {name: column.reshape(len(values), -1) for name, column in (parameters | outcome.values).items()}
            varying = {"time", *(name for name, column in outcome.values.items() if column.ndim > 1)}
            varying |= {name for name, signal in batch.inputs.items() if len(signal.times) > 1}
            times = np.zeros(1) if batch.times is None else batch.times
            known = {"time": times[None], **{name: signal.at(times) for name, signal in batch.inputs.items()}, **known}
            with np.errstate(all="ignore"):
                formulas = {self.readings[index].formula for index in indices}
                courses = {one: evaluate(one, known) + np.zeros((len(values), len(times))) for one in formulas}
            for index in indices:
                formula, grid = self.readings[index].formula, self.grids[index]
                if not len(grid) and any(symbol.name in varying for symbol in names(formula)):
                    raise InputError(f"{formula} changes in time. Give the values' times, or 'time' or 'average'.")
                part = courses[formula][:, times.searchsorted(grid) if len(grid) else [0]]
                found[index] = np.trapezoid(part, grid) / np.ptp(grid) if len(grid) > 1 else part[:, 0]
            found[np.ix_(np.array(indices), np.not_equal(outcome.status, OK))] = np.nan
        return found

    def failures(self, values: Floats) -> list[str]:
        return [why for *_, outcome in self._done(values) for why in outcome.status if why != OK]
