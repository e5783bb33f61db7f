"""Experiments on any simulator."""

from __future__ import annotations

import threading
import zlib
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import nullcontext

import numpy as np

from metamodel.calibration.plan import Experiment, Reading
from metamodel.calibration.runs import Runs, signal_of
from metamodel.errors import InputError, at
from metamodel.formulas import Formula, evaluate, names
from metamodel.input_models.batch import OK, Batch, Outcome
from metamodel.input_models.signal import Floats, Signal
from metamodel.input_models.simulator import Simulator

AVERAGED_AT = 201
"""Times in the trapezoid rule, for a model that has no `times` of its own."""

_ONE_AT_A_TIME = threading.Lock()
"""A user's function may keep its state in globals."""


class SimulatorRuns(Runs):
    """A stochastic model gets new random numbers in each batch.

    Samplers that keep the likelihood of their present point then sample its mean over those numbers, exactly
    (Andrieu and Roberts, Ann Stat 37:697).
    """

    def __init__(
        self, model: Simulator, parameters: list[str], readings: list[Reading], executor: Executor | None = None
    ) -> None:
        self.model, self.parameters, self.readings, self.executor = model, parameters, readings, executor
        self.experiments: dict[Experiment, list[int]] = {}
        for index, reading in enumerate(readings):
            assert reading.experiment is not None
            self.experiments.setdefault(reading.experiment, []).append(index)
        self.grids = [self._grid(reading.times) for reading in readings]
        self.signals = [
            {
                name: signal_of(model, name, given, [readings[index] for index in indices])
                for name in model.inputs
                if not isinstance(given := dict(experiment.settings).get(name), Formula)
            }
            for experiment, indices in self.experiments.items()
        ]

    def _grid(self, times: tuple[float, ...]) -> Floats:
        if len(times) < 2:
            return np.array(times)
        own = np.array(self.model.times or np.linspace(times[0], times[1], AVERAGED_AT))
        return np.unique([*times, *own[(own > times[0]) & (own < times[1])]])

    def _done(self, values: Floats) -> Iterator[tuple[list[int], dict[str, Floats], Batch, Outcome]]:
        model, own = self.model, dict(zip(self.parameters, values.T, strict=True))
        seed = zlib.crc32(values.tobytes())
        for number, (experiment, indices) in enumerate(self.experiments.items()):
            readings, given, known = [self.readings[index] for index in indices], dict(experiment.settings), dict(own)
            for name, setting in given.items():
                if isinstance(setting, Formula):
                    known[name] = evaluate(setting, own) + np.zeros(len(values))
            inputs = {name: Signal(np.zeros(1), known.pop(name)[:, None]) for name in model.inputs if name in known}
            times = np.concatenate([self.grids[index] for index in indices])
            # A model with no start of its own starts at the first time that it reports.
            first = model.times[:1] if model.times and model.start is None else ()
            used = {symbol.name for reading in readings for symbol in names(reading.formula)}
            with at(model.name):
                batch = model.batch(
                    {name: known[name] for name in model.parameters},
                    self.signals[number] | inputs,
                    len(values),
                    np.unique([*first, *times]) if len(times) else None,
                    sorted((used - known.keys()) & model.available.keys()),
                    seed=seed + number,
                    executor=self.executor,
                )
            with nullcontext() if self.executor else _ONE_AT_A_TIME:
                yield indices, known, batch, model.run(batch)

    def read(self, values: Floats) -> Floats:
        found = np.empty((len(self.readings), len(values)))
        for indices, parameters, batch, outcome in self._done(values):
            known = {name: column.reshape(len(values), -1) for name, column in (parameters | outcome.values).items()}
            if batch.times is not None:
                courses = {name: signal.at(batch.times) for name, signal in batch.inputs.items()}
                known = {"time": batch.times[None], **courses, **known}
            else:
                known = {name: signal.values for name, signal in batch.inputs.items()} | known
            courses = {formula: self._course(formula, known) for formula in {self.readings[i].formula for i in indices}}
            for index in indices:
                course, grid = courses[self.readings[index].formula], self.grids[index]
                if course.shape[1] == 1:
                    found[index] = course[:, 0]
                elif batch.times is None or not len(grid):
                    formula = self.readings[index].formula
                    raise InputError(f"{formula} changes in time. Give the values' times, or 'time' or 'average'.")
                else:
                    part = course[:, batch.times.searchsorted(grid)]
                    found[index] = part[:, 0] if len(grid) == 1 else np.trapezoid(part, grid) / np.ptp(grid)
            found[np.ix_(indices, np.not_equal(outcome.status, OK))] = np.nan
        return found

    def _course(self, formula: Formula, known: dict[str, Floats]) -> Floats:
        if missing := [symbol for symbol in names(formula) if symbol.name not in known]:
            raise InputError(f"{formula} uses {missing[0]}. Give the values' times.")
        with np.errstate(all="ignore"):
            return np.asarray(evaluate(formula, known))

    def failures(self, values: Floats) -> list[str]:
        return [why for *_, outcome in self._done(values) for why in outcome.status if why != OK]
