"""One run of a batch: what it is given, and the check of what it gives back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from metamodel.errors import InputError, unknown
from metamodel.input_models.batch import Batch
from metamodel.input_models.signal import Course, Floats

Result = dict[str, Floats] | str
"""The outputs of a run, or why it failed."""

NOT_FINITE = "{} is NaN or infinite"


class RunError(Exception):
    """Raise this in a run to fail it with exactly this status."""


@dataclass(frozen=True, eq=False)
class Run:
    """One entry of a batch. Its randomness depends only on the batch's seed and on `index`."""

    index: int
    parameters: dict[str, float]
    inputs: dict[str, Course]
    times: Floats | None
    outputs: tuple[str, ...]
    batch_seed: int
    stop: Path | None = None
    """A file that appears if the batch is interrupted. Unlike an event, it reaches other processes."""

    @classmethod
    def of(cls, batch: Batch, row: int, index: int, stop: Path | None = None) -> Run:
        """The run in one row of `batch`, with its own copy of every array, which the model may then overwrite."""
        inputs = {
            name: Course(signal.times.copy(), signal.values[row % len(signal.values)].copy(), signal.step)
            for name, signal in batch.inputs.items()
        }
        parameters = {name: column.item(row) for name, column in batch.parameters.items()}
        times = None if batch.times is None else batch.times.copy()
        return cls(index, parameters, inputs, times, batch.outputs, batch.seed, stop)

    def rng(self) -> np.random.Generator:
        """The run's random stream, from its start."""
        return np.random.default_rng(np.random.SeedSequence(self.batch_seed, spawn_key=(self.index,)))

    @property
    def seed(self) -> int:
        """A seed for another generator. It fits a 32-bit signed integer and is never 0, which often means the clock."""
        return int(self.rng().integers(1, 2**31 - 1))

    @property
    def cancelled(self) -> bool:
        """Whether the batch has been interrupted."""
        return self.stop is not None and self.stop.exists()


Work = Callable[[Run], Mapping[str, Any]]


@dataclass(frozen=True)
class Task:
    """A model as the runner sees it."""

    name: str
    work: Work
    """Does one run, and returns each output as a number or as an array over the times."""
    fingerprint: Callable[[], str]
    """A digest of all that decides the results, apart from the batch. It is asked for only if runs are kept."""
    stochastic: bool = False
    threads: bool = False
    """Whether runs gain from threads, as those do that wait for a program."""


def attempt(work: Work, run: Run) -> Result:
    """The checked outputs of a run, or the cause of its failure."""
    try:
        values = arrays(work(run), run.outputs, run.times)
    except (Exception, SystemExit) as error:
        return cause(error)
    return next((NOT_FINITE.format(name) for name, array in values.items() if not np.isfinite(array).all()), values)


def arrays(
    returned: Mapping[str, Any], outputs: tuple[str, ...], times: Floats | None, runs: tuple[int, ...] = ()
) -> dict[str, Floats]:
    """Copies of the outputs, each with the shape `runs`, or that and an axis of times."""
    shapes = [runs] if times is None else [runs, (*runs, len(times))]
    values = {}
    for name in outputs:
        if name not in returned:
            raise RunError(f"the result lacks an output: {unknown('key', name, map(str, returned))}")
        given = returned[name]
        if hasattr(given, "magnitude") or (array := np.asarray(given)).dtype.kind not in "biuf":
            raise RunError(f"{name} should be plain real numbers, but is {given!r:.60}")
        if array.shape not in shapes:
            fix = ". For an output over time, give 'times'" if times is None else ""
            raise RunError(f"{name} has shape {array.shape}, and should have {' or '.join(map(str, shapes))}{fix}")
        values[name] = np.ma.filled(given.astype(float), np.nan) if hasattr(given, "filled") else array.astype(float)
    return values


def cause(error: BaseException) -> str:
    """An exception as a status."""
    text = " ".join(str(error).split())
    return text if isinstance(error, RunError | InputError) else f"{type(error).__name__}: {text:.300}".rstrip(": ")
