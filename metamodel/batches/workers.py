"""Where runs take place: in this process, or on any executor."""

import atexit
import os
import pickle
import secrets
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from metamodel.batches.run import Result, Run, Task, Work, attempt, cause
from metamodel.errors import InputError
from metamodel.input_models.batch import Batch

CHUNK_SECONDS = 0.2
"""A worker reports after this long, so that a kill loses little, and costly runs never queue behind each other."""


@dataclass(frozen=True)
class Chunk:
    """The results of the first runs of a chunk, and the seconds that they took."""

    results: list[Result]
    seconds: float = 0.0

    def __reduce__(self) -> tuple[Callable[[bytes], Chunk], tuple[bytes]]:
        # Dask would send each small array as a message frame of its own.
        return _chunk, (pickle.dumps((self.results, self.seconds)),)


def _chunk(data: bytes) -> Chunk:
    return Chunk(*pickle.loads(data))


class Workers:
    """Sends chunks of a batch to its executor or, without one, to threads or this process."""

    def __init__(self, batch: Batch, task: Task) -> None:
        given: Any = batch.executor
        # Dask takes equal calls for one, so a name that no other batch has also makes it try failed runs again.
        self.stop = Path(_scratch(), f"metamodel-{secrets.token_hex(8)}.stop")
        self.batch = replace(batch, executor=None, keep=None)
        self.own = given is None
        if given is None:
            given = ThreadPoolExecutor(cores()) if task.threads else _ThisProcess()
        self.executor = given = as_executor(given)
        self.work = task.work if isinstance(given, ThreadPoolExecutor | _ThisProcess) else _packed(task)

    def __str__(self) -> str:
        return "in this process" if isinstance(self.executor, _ThisProcess) else f"on a {type(self.executor).__name__}"

    @property
    def width(self) -> int:
        """How many chunks to keep under way: enough that no worker waits, and that a cluster sees a reason to grow."""
        if isinstance(self.executor, _ThisProcess):
            return 1
        return max(8 * hasattr(self.executor, "_client"), 2 * slots(self.executor))

    def submit(self, indices: Sequence[int]) -> Future[Chunk]:
        """Start on some runs."""
        rows, batch = np.array(indices), self.batch
        parameters = {name: column[rows] for name, column in batch.parameters.items()}
        inputs = {name: signal.of(rows) for name, signal in batch.inputs.items()}
        part = replace(batch, runs=len(rows), parameters=parameters, inputs=inputs)
        try:
            return self.executor.submit(_run_chunk, self.work, part, rows, self.stop)
        except BrokenExecutor:
            self._renew()
            return self.executor.submit(_run_chunk, self.work, part, rows, self.stop)

    def _renew(self) -> None:
        """One crash breaks a pool of processes for good, so the batch goes on in another like it."""
        if isinstance(self.executor, ProcessPoolExecutor):
            settings = [getattr(self.executor, f"_{name}") for name in ("max_workers", "mp_context", "initializer")]
            self.close()
            self.executor = ProcessPoolExecutor(*settings, initargs=vars(self.executor)["_initargs"])  # type: ignore[call-overload]
            self.own = True
            if not self.executor.submit(int).exception():
                return
        raise InputError(
            "the executor's workers cannot start. Check its initializer, and that a script starts its work under "
            "if __name__ == '__main__'."
        )

    def cancel(self, futures: Sequence[Future[Chunk]]) -> None:
        """Drop the chunks that wait, and tell those that run to stop."""
        with suppress(OSError):
            self.stop.touch()
            atexit.register(self.stop.unlink, missing_ok=True)
        wait([future for future in futures if not future.cancel()], timeout=1)
        if self.own:
            for process in list((getattr(self.executor, "_processes", None) or {}).values()):
                process.kill()

    def close(self) -> None:
        """Shut down an executor that is not the user's."""
        if self.own:
            self.executor.shutdown()


def as_executor(given: Any) -> Executor:
    """The executor itself, or that of a Dask client."""
    if isinstance(given, type) or not hasattr(given, "submit"):
        raise InputError(f"the executor is {given!r:.60}. Give one such as ProcessPoolExecutor(4), or a Dask Client.")
    executor: Executor = given.get_executor() if hasattr(given, "get_executor") else given
    return executor


def slots(executor: Executor) -> int:
    """How many calls an executor runs at once, or a guess."""
    if client := getattr(executor, "_client", None):
        return int(sum(client.nthreads().values()))
    return int(getattr(executor, "_max_workers", 128))


def cores() -> int:
    """The cores that this process may use, which under a job scheduler are fewer than the machine's."""
    return os.process_cpu_count() or 1


def _scratch() -> str:
    """On a full disk there is no temporary folder, and most batches never write to it."""
    with suppress(FileNotFoundError):
        return tempfile.gettempdir()
    return str(Path.cwd())


class _ThisProcess(Executor):
    def submit(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(function(*arguments, **keywords))
        return future


def _packed(task: Task) -> bytes:
    """The work by value, since a worker cannot import a lambda, or a function of a notebook."""
    import cloudpickle

    try:
        return bytes(cloudpickle.dumps(task.work))
    except Exception as error:
        raise InputError(
            f"{task.name} cannot be sent to another process ({cause(error)}). Create that object inside the function, "
            "or use a ThreadPoolExecutor."
        ) from error


@lru_cache(maxsize=1)
def _unpacked(packed: bytes) -> Work:
    import cloudpickle

    work: Work = cloudpickle.loads(packed)
    return work


def _run_chunk(work: Work | bytes, part: Batch, indices: NDArray[np.intp], stop: Path) -> Chunk:
    results: list[Result] = []
    if stop.exists():
        return Chunk([])
    try:
        work = _unpacked(work) if isinstance(work, bytes) else work
    except Exception as error:
        return Chunk([f"a worker cannot load the model ({cause(error)})"] * len(indices))
    start = time.perf_counter()
    for row, index in enumerate(indices.tolist()):
        results.append(attempt(work, Run.of(part, row, index, stop)))
        if time.perf_counter() - start > CHUNK_SECONDS:
            break
    return Chunk(results, time.perf_counter() - start)
