"""What every sampler offers."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from metamodel.diagnostics import Diagnostic
from metamodel.sampling.density import Density
from metamodel.spec import Spec

type State = dict[str, Any]
"""Arrays and numbers, which a checkpoint holds. ``progress`` goes from 0 to 1.

At 1 there are also ``draws`` by draw and coordinate, in an order in which only neighbours are related; their
``draws_log_likelihood``; and, if the sampler gives it, ``log_evidence``.
"""

DRAWS = 2000
"""About as many as a run keeps."""


class Sampler(Spec):
    """One run of a sampler, in steps. Register a subclass under the entry point ``metamodel.samplers``.

    Runs are repeated in rounds until they agree, and the `effort` doubles from 1 in each round. All runs of a round
    must give the same number of draws.
    """

    @abstractmethod
    def begin(self, density: Density, previous: State | None, effort: int, rng: np.random.Generator) -> State:
        """The start of a round. It may build on the end of the `previous` one."""

    @abstractmethod
    def advance(self, density: Density, state: State, rng: np.random.Generator) -> State:
        """A step of the round. Between steps, progress is shown and a checkpoint may be saved."""

    def diagnostics(self, states: Sequence[State]) -> list[Diagnostic]:
        """Checks of the finished runs that are particular to this sampler."""
        return []
