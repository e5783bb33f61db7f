"""A batch in one call, for models that take arrays of parameters."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from metamodel.batches.fingerprint import fingerprint
from metamodel.batches.keeping import Keeper
from metamodel.batches.run import NOT_FINITE, Run, Task, arrays
from metamodel.batches.runner import run_batch
from metamodel.input_models.batch import OK, Batch, Outcome
from metamodel.input_models.signal import Signal

Vectorised = Callable[[Batch, np.random.Generator], Mapping[str, Any]]


def run_whole(batch: Batch, name: str, work: Vectorised, digest: Callable[[], str], stochastic: bool) -> Outcome:
    """Call `work` once, in this process. If that raises, each run goes alone, so that only those at fault fail."""
    task = Task(name, partial(_alone, work), digest, stochastic)
    keeper = Keeper(batch, task)
    key = (
        fingerprint(digest(), batch.runs, batch.parameters, batch.inputs, batch.times, batch.seed) if batch.keep else ""
    )
    kept = keeper.load(key)
    try:
        values = kept or arrays(
            work(batch, np.random.default_rng(batch.seed)), batch.outputs, batch.times, (batch.runs,)
        )
    except Exception, SystemExit:
        outcome = run_batch(batch, task)
        return replace(outcome, engine=f"{outcome.engine}, since the call with the whole batch failed")
    status = np.full(batch.runs, OK, dtype=object)
    for output, array in reversed(values.items()):
        status[~np.isfinite(array).reshape(batch.runs, -1).all(axis=1)] = NOT_FINITE.format(output)
    failed = status != OK
    for array in values.values():
        array[failed] = np.nan
    if batch.keep and not kept and not failed.any():
        keeper.save(key, values)
    return Outcome(values, status.tolist(), "kept from before" if kept else "one call, in this process")


def _alone(work: Vectorised, run: Run) -> dict[str, Any]:
    parameters = {name: np.array([value]) for name, value in run.parameters.items()}
    inputs = {name: Signal(course.times, course.values[None], course.step) for name, course in run.inputs.items()}
    returned = work(Batch(1, parameters, inputs, run.times, run.outputs), run.rng())
    return {name: array[0] for name, array in arrays(returned, run.outputs, run.times, (1,)).items()}
