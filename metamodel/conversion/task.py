"""What a surrogate is to stand for, and the runs that it learns from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from metamodel.input_models.signal import Floats
from metamodel.input_models.simulator import Simulator
from metamodel.networks import Clock
from metamodel.sampling.space import spans_decades


def rms(values: Floats, axis: int | tuple[int, ...] | None = None) -> Floats:
    """The root mean square."""
    return np.asarray(np.sqrt(np.mean(np.square(values), axis=axis)))


@dataclass(frozen=True, eq=False)
class Task:
    """From some `parameters`, and `inputs` that are linear between the slices of the `clock`, to some `outputs`.

    All else keeps the value that it has in the `model`. The `static` outputs have no slices. The clock is in the
    model's unit of time.
    """

    model: Simulator
    clock: Clock | None
    parameters: tuple[str, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    static: frozenset[str] = frozenset()
    stochastic: bool = False
    """Whether two runs at the same values differ."""
    plain: frozenset[str] = frozenset()
    """The parameters that runs take to 0 or below, as a knockout does whatever the prior."""

    def over(self, runs: Runs) -> Task:
        """The same, for these runs."""
        return replace(self, plain=self.plain | {*compress(self.parameters, runs.parameters.min(axis=0) <= 0)})

    @property
    def held(self) -> list[str]:
        """The inputs that are not linear between slices, but keep their last value."""
        return [name for name in self.inputs if self.model.inputs[name].interpolation == "step"]

    @property
    def logarithmic(self) -> NDArray[np.bool_]:
        """Which of the parameters are best seen on a logarithmic scale."""
        priors = (None if name in self.plain else self.model.parameters[name].prior for name in self.parameters)
        return np.array([prior is not None and spans_decades(prior) for prior in priors], dtype=bool)


class Design(NamedTuple):
    """Where runs are."""

    parameters: Floats
    """By run and parameter."""
    inputs: Floats
    """By run, input and slice."""


@dataclass(frozen=True, eq=False)
class Runs:
    """Runs that succeeded. Each array has them along its first axis."""

    parameters: Floats
    """By run and parameter."""
    inputs: Floats
    """By run, input and slice."""
    outputs: dict[str, Floats]
    """Each by run and, unless it is static, by slice."""
    focus: NDArray[np.bool_]
    """The runs among which the posterior lies, so that the error matters most. At first these are all."""

    @property
    def design(self) -> Design:
        return Design(self.parameters, self.inputs)

    def __len__(self) -> int:
        return len(self.parameters)

    def __getitem__(self, rows: Any) -> Runs:
        outputs = {name: values[rows] for name, values in self.outputs.items()}
        return Runs(self.parameters[rows], self.inputs[rows], outputs, self.focus[rows])

    @staticmethod
    def joined(parts: Sequence[Runs]) -> Runs:
        """All the runs of the parts, in turn."""
        parameters, inputs, focus = (
            np.concatenate([getattr(part, key) for part in parts]) for key in ("parameters", "inputs", "focus")
        )
        outputs = {name: np.concatenate([part.outputs[name] for part in parts]) for name in parts[0].outputs}
        return Runs(parameters, inputs, outputs, focus)
