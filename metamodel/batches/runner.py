"""From a batch and the work of one run to an outcome."""

from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from contextlib import closing
from contextvars import ContextVar
from threading import Event

import numpy as np

from metamodel.batches.keeping import Keeper
from metamodel.batches.run import Result, Task
from metamodel.batches.workers import CHUNK_SECONDS, Chunk, Workers
from metamodel.input_models.batch import OK, Batch, Outcome
from metamodel.progress import meter

Finished = dict[int, Result]
STOP = ContextVar[Event | None]("stop", default=None)
"""Ctrl-C reaches only the main thread. Another that runs batches puts here the event that ends them."""


def run_batch(batch: Batch, task: Task) -> Outcome:
    """Do the runs that `batch.keep` does not hold yet. One that fails gets a status, and stops no other."""
    keeper = Keeper(batch, task)
    results = keeper.recall()
    recalled = len(results)
    pending = [index for index in range(batch.runs) if index not in results]
    with (
        closing(Workers(batch, task)) as workers,
        closing(_dispatch(workers, pending)) as stream,
        meter(batch.runs, f"Running {task.name}", recalled) as advance,
    ):
        for finished in stream:
            results |= finished
            keeper.keep(finished)
            advance(len(finished))
    keeper.finish()
    engine = f"run by run, {workers}" + (f"; {recalled:,} kept from before" if recalled else "")
    return _gather(batch, [results[index] for index in range(batch.runs)], engine)


def _dispatch(workers: Workers, pending: Sequence[int]) -> Generator[Finished]:
    """Results as they arrive, and nothing now and then while there are none.

    A crash takes innocent runs with it. So runs that are lost go again one to a chunk, and fewer at a time in each
    round. Only one that is lost while it runs alone has failed.
    """
    limit = None
    while pending:
        lost = yield from _round(workers, deque(pending), limit)
        if limit == 1:
            yield dict(lost)
            return
        pending, limit = sorted(lost), max(1, min(limit or workers.width, len(lost)) // 2)


def _round(workers: Workers, queue: deque[int], limit: int | None) -> Generator[Finished, None, dict[int, str]]:
    """Send every run once. Returns those whose worker was lost, with the cause."""
    running: dict[Future[Chunk], list[int]] = {}
    lost: dict[int, str] = {}
    size = 1
    try:
        while queue or running:
            if (stop := STOP.get()) and stop.is_set():
                raise CancelledError
            width = limit or workers.width
            while queue and len(running) < width:
                # Chunks shrink towards the end, so that the workers finish together.
                chunk = [queue.popleft() for _ in range(1 if limit else min(size, len(queue) // width or 1))]
                running[workers.submit(chunk)] = chunk
            finished: Finished = {}
            for future in wait(running, timeout=0.5, return_when=FIRST_COMPLETED).done:
                chunk = running.pop(future)
                try:
                    done = future.result()
                except Exception as error:
                    lost |= dict.fromkeys(chunk, f"its worker crashed or was lost ({type(error).__name__})")
                    continue
                finished |= zip(chunk, done.results, strict=False)
                queue.extendleft(reversed(chunk[len(done.results) :]))
                size = max(1, int(0.8 * CHUNK_SECONDS * len(done.results) / max(done.seconds, 1e-5)))
            yield finished
    except BaseException:
        workers.cancel(list(running))
        raise
    return lost


def _gather(batch: Batch, results: list[Result], engine: str) -> Outcome:
    good = {index: result for index, result in enumerate(results) if not isinstance(result, str)}
    status = [result if isinstance(result, str) else OK for result in results]
    values = {}
    for name in batch.outputs:
        shape = max((result[name].shape for result in good.values()), default=())
        values[name] = np.empty((batch.runs, *shape))
        for index, result in good.items():
            values[name][index] = result[name]
            if result[name].shape != shape:
                status[index] = f"{name} is one number, but in other runs it has one for each time"
    failed = np.array([own != OK for own in status])
    for array in values.values():
        array[failed] = np.nan
    return Outcome(values, status, engine)
