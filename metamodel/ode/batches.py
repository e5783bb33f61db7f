"""A batch of ODE runs, shared out between threads or the workers of an executor."""

import math
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np

from metamodel.batches.workers import as_executor, cores
from metamodel.input_models.batch import Batch, Outcome
from metamodel.input_models.signal import Floats
from metamodel.ode.solver import Solver
from metamodel.progress import progress

SMALLEST_CHUNK, LARGEST_CHUNK = 64, 1024
"""Lanes idle at the end of a chunk, so it should be long; a progress bar and Ctrl-C want it short."""


def solve_batch(solver: Solver, batch: Batch) -> Outcome:
    """With no times in the batch, the outputs are those of the steady state."""
    parameters = np.empty((batch.runs, len(solver.equations.parameters)))
    for column, name in zip(parameters.T, solver.equations.parameters, strict=True):
        column[:] = batch.parameters[name]
    count = _chunks(batch.runs)
    chunks = [slice(batch.runs * index // count, batch.runs * (index + 1) // count) for index in range(count)]
    tasks = [
        (parameters[runs], batch.times, {name: one.of(runs) for name, one in batch.inputs.items()}) for runs in chunks
    ]
    if batch.executor is None and count == 1:
        parts = [solver(*tasks[0])]
    else:
        with ExitStack() as stack:
            executor = as_executor(batch.executor or stack.enter_context(ThreadPoolExecutor(cores())))
            futures = [executor.submit(solver, *task) for task in tasks]
            for future in futures:
                stack.callback(future.cancel)
            parts = [future.result() for future in progress(futures, "Solving")]

    values, derivatives = _joined([part.values for part in parts]), _joined([part.derivatives for part in parts])
    if batch.times is None:
        values, derivatives = values[..., 0], derivatives[..., 0]
    stiff = sum(part.stiff for part in parts)
    methods = "Rodas5P" if stiff == batch.runs else f"Tsit5, and Rodas5P for {stiff:,} stiff runs" if stiff else "Tsit5"
    return Outcome(
        values={name: values[:, index] for index, name in enumerate(solver.outputs)},
        status=[status for part in parts for status in part.status],
        engine=f"compiled ({methods})",
        derivatives={name: derivatives[:, :, index] for index, name in enumerate(solver.outputs)},
    )


def _chunks(runs: int) -> int:
    """The same number for each core, if there are runs enough."""
    return max(1, min(runs // SMALLEST_CHUNK, cores() * math.ceil(runs / cores() / LARGEST_CHUNK)))


def _joined(parts: list[Floats]) -> Floats:
    return np.concatenate(parts) if len(parts) > 1 else parts[0]
