"""What a simulator is asked, and what it answers. Both are plain arrays, with runs along the first axis."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from metamodel.errors import InputError
from metamodel.input_models.signal import Floats, Signal

OK = "ok"


class FailedRunsWarning(UserWarning):
    """Some runs of a batch failed. Their outputs are NaN, and their `status` says why."""


class SimulationError(InputError):
    """Every run of a batch failed."""


@dataclass(frozen=True, eq=False)
class Batch:
    """Runs of one model. Everything has been checked, and every parameter and input has its values."""

    runs: int
    parameters: dict[str, Floats]
    inputs: dict[str, Signal]
    times: Floats | None
    """Increasing, or None if the model was given none."""
    outputs: tuple[str, ...]
    derivatives: tuple[str, ...] = ()
    """The parameters in which derivatives are wanted."""
    seed: int = 0
    executor: Any = None
    """An `Executor`, or a Dask client."""
    keep: Path | None = None
    """A folder for finished runs, so that a batch that is killed resumes."""


@dataclass(frozen=True, eq=False)
class Outcome:
    """Each output has the shape (runs,) or (runs, times). Its derivatives have an axis of parameters after the runs."""

    values: dict[str, Floats]
    status: list[str]
    """`OK`, or why the run failed."""
    engine: str
    """What ran the model, for people."""
    derivatives: dict[str, Floats] = field(default_factory=dict)
