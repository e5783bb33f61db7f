"""Sharing the sampler's tasks out."""

import pickle
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Executor, ThreadPoolExecutor

from metamodel.batches.runner import STOP


class Team:
    """Runs tasks on an executor. `done` is told of each that ends."""

    def __init__(self, executor: Executor, done: Callable[[], None]) -> None:
        self.executor, self.done = executor, done

    def __call__[Result](self, tasks: Iterable[Callable[[], Result]]) -> list[Result]:
        """The results in order. After an error or Ctrl-C, threads stop at their next run of the model."""
        stop = threading.Event()
        if isinstance(self.executor, ThreadPoolExecutor):
            futures = [self.executor.submit(_stoppable, task, stop) for task in tasks]
        else:
            import cloudpickle

            futures = [self.executor.submit(_unpacked, cloudpickle.dumps(task)) for task in tasks]
        try:
            results = [future.result() for future in futures]
        finally:
            stop.set()
            for future in futures:
                future.cancel()
        self.done()
        return results


def _stoppable[Result](task: Callable[[], Result], stop: threading.Event) -> Result:
    token = STOP.set(stop)
    try:
        return task()
    finally:
        STOP.reset(token)


def _unpacked[Result](packed: bytes) -> Result:  # type: ignore[type-var]
    task: Callable[[], Result] = pickle.loads(packed)
    return task()
