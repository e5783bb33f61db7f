"""What every kind of surrogate offers, and what a calibration leaves behind."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from metamodel.conversion.task import Runs, Task
from metamodel.diagnostics import Diagnostic
from metamodel.formulas import Formula
from metamodel.input_models.signal import Floats
from metamodel.networks import Variable
from metamodel.spec import Spec

type State = dict[str, NDArray[Any]]
"""All that was learned, as arrays of numbers or text. It is what a saved surrogate holds."""


class Kind(Spec):
    """A way to turn a model into a network. Register a subclass under the entry point ``metamodel.surrogates``."""

    rank: ClassVar[float]
    """Simpler kinds have lower ranks, and are tried first. One with an infinite rank is used only by name."""
    learned: ClassVar[bool] = True
    """If not, it holds for any values, and its runs only check it."""

    def objection(self, task: Task) -> str:
        """Why this kind cannot do the task, or nothing if it can."""
        return ""

    @abstractmethod
    def fit(self, task: Task, runs: Runs, tolerance: Mapping[str, float], rng: np.random.Generator) -> State:
        """Learn. No output needs a root mean square error below its `tolerance`, among the runs in focus."""

    @abstractmethod
    def variables(self, task: Task, state: State) -> dict[str, Variable]:
        """A variable for each output, with the surrogate's error, and any `Inner` ones, whose names start with ``~``.

        Their formulas may read the task's parameters and inputs. An output's own mean has no lag.
        """


class Belief(ABC):
    """A posterior of a model's free parameters, which is their priors times a likelihood."""

    names: tuple[str, ...]
    diagnostics: list[Diagnostic]
    """Whether it is true to the draws that it was fitted to, and whether those could be trusted."""

    data: tuple[str, ...] = ()
    """The `digest` of each data set that it is known to hold."""

    @abstractmethod
    def log_likelihood(self) -> Formula:
        """Of the parameters, by their `names`."""

    @abstractmethod
    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        """A row for each draw, and a column for each of the `names`."""

    @abstractmethod
    def state(self) -> State:
        """What a saved surrogate holds of it."""
