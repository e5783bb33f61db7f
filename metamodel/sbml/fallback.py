"""Runs on libroadrunner, for what the compiled solver does not cover."""

import re
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from metamodel.input_models.batch import OK
from metamodel.input_models.signal import Floats
from metamodel.progress import progress
from metamodel.sbml.rewriting import with_values
from metamodel.sbml.source import Source
from metamodel.sbml.system import Quantity, Slot

MAX_TASKS = 32
"""Each task of an executor compiles the model, or finds it compiled in its process."""
TIGHTER = 0.1
"""CVODE's error in the results is about ten times the compiled solver's at one tolerance."""
SMALL = 1e-3
"""The share of a state's size below which its error counts as absolute."""
SLACKS = (1.0, 1e3, 1e6)
"""What that share is multiplied by in each attempt at a run."""

_CAUSES = {
    "CV_TOO_MUCH_WORK": "the solver used up its max_steps",
    "CV_TOO_MUCH_ACC": "the tolerances are too tight",
    "CV_ERR_FAILURE": "the solution blows up, or changes too fast to follow",
    "CV_CONV_FAILURE": "the solution blows up, or a rate is not a finite number",
}


@dataclass(frozen=True, eq=False)
class Job:
    """A prepared model, with the ids of its `constants` and `outputs`. It can be sent to another process."""

    source: Source
    constants: list[str]
    outputs: list[str]
    resettable: bool
    """Whether one loaded model can do all the runs. Otherwise each is loaded with its own values."""
    times: Floats
    rtol: float
    atol: float | None
    options: dict[str, Any]
    """Further settings of the integrator."""

    def run(self, rows: Floats, executor: Executor | None) -> tuple[Floats, list[str]]:
        """The values by run, output and time, and each run's status. A row holds the constants of a run."""
        with ExitStack() as stack:
            if executor is None:
                results = self(progress(rows, "Solving"))
            else:
                futures = [executor.submit(self, part) for part in np.array_split(rows, min(len(rows), MAX_TASKS))]
                for future in futures:
                    stack.callback(future.cancel)
                results = [result for future in progress(futures, "Solving") for result in future.result()]
        return np.array([values for values, _ in results]), [status for _, status in results]

    def __call__(self, rows: Iterable[Floats]) -> list[tuple[Floats, str]]:
        engine = None

        def start(row: Floats) -> Any:
            nonlocal engine
            if engine is None or not self.resettable:
                engine = self._load(row)
            else:
                for id, value in zip(self.constants, row.tolist(), strict=True):
                    engine.model[f"init({id})"] = value
                engine.resetAll()
            return engine

        return [self._solve(partial(start, row)) for row in rows]

    def _load(self, row: Floats) -> Any:
        import roadrunner

        roadrunner.Logger.setLevel(roadrunner.Logger.LOG_FATAL)  # failures are statuses
        values = {Slot(Quantity(id), "value", None): value for id, value in zip(self.constants, row, strict=True)}
        try:
            engine = roadrunner.RoadRunner(with_values(self.source, values).text)
        except RuntimeError as error:
            raise self.source.error(0, f"libroadrunner cannot run the model: {_first_sentence(error)}.") from None
        for key, value in {"relative_tolerance": max(self.rtol * TIGHTER, 1e-13), **self.options}.items():
            engine.integrator.setValue(key, value)
        return engine

    def _solve(self, start: Callable[[], Any]) -> tuple[Floats, str]:
        """`start` gives the model at time 0."""
        engine = start()
        states = list(map(engine.model.getStateVectorId, range(len(engine.integrator.getAbsoluteToleranceVector()))))
        sizes = np.abs([engine.model[id] for id in states], dtype=float)
        sizes[~(sizes > 0)] = min(sizes[sizes > 0], default=1.0)
        # CVODE finds a switch only once it has stepped across, which a state of 0 with a tight tolerance forbids.
        for slack in (1.0,) if self.atol else SLACKS:
            engine = engine if slack == 1 else start()
            try:
                values, peaks = self._integrate(engine, states, slack * sizes)
                break
            except RuntimeError as error:
                cause = next((text for code, text in _CAUSES.items() if code in str(error)), _first_sentence(error))
        else:
            nothing = np.full((len(self.outputs), len(self.times)), np.nan)
            return nothing, f"{cause}, at time {engine.model.getTime():.6g}"
        # A state that starts at 0 has no size until it has been solved for. One that is all rounding error never has.
        if self.atol is None and (tiny := (peaks > 0) & (peaks < SMALL * slack * sizes)).any():
            with suppress(RuntimeError):
                values, _ = self._integrate(start(), states, slack * np.where(tiny, peaks, sizes))
        return values, OK

    def _integrate(self, engine: Any, states: list[str], sizes: Floats) -> tuple[Floats, Floats]:
        """The outputs, and the largest size of each state."""
        if states:  # as a vector, since a single tolerance would be scaled by the initial values
            tolerances = np.full(len(states), self.atol) if self.atol else sizes * SMALL * self.rtol * TIGHTER
            engine.integrator.absolute_tolerance = tolerances.tolist()
        grid = np.union1d(self.times, [0.0])
        if len(grid) > 1:
            table = np.array(engine.simulate(times=grid.tolist(), selections=[*self.outputs, *states])).T
        else:
            table = np.array([[engine[id]] for id in (*self.outputs, *states)])
        peaks = np.asarray(abs(table[len(self.outputs) :]).max(axis=1, initial=0), dtype=float)
        return table[: len(self.outputs), -len(self.times) :], peaks


def _first_sentence(error: Exception) -> str:
    return re.split(r"[.;,] (?:at |In )|\n", str(error))[0][:200]
