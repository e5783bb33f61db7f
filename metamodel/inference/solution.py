"""What an engine hands to `Posterior`: arrays over the graph's nodes, with no labels."""

from numbers import Real
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from metamodel.diagnostics import Diagnostic as Diagnostic
from metamodel.errors import InputError
from metamodel.graph import Graph
from metamodel.inference.marginals import Floats, Marginals


class Solution(Protocol):
    """A posterior as a mixture, whose components each have one state of every switch."""

    graph: Graph
    engine: str
    states: list[dict[str, str]]

    @property
    def marginals(self) -> Marginals:
        """Of every node."""

    @property
    def log_evidence(self) -> float:
        """The log density of the evidence, given the agreements."""

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """Whether the result can be trusted."""

    @property
    def suspect(self) -> bool:
        """A quick screen: whether the diagnostics should run at once, rather than when a result is shown."""

    def roots(self, nodes: NDArray[np.intp]) -> Floats:
        """For each component, a square matrix `R` such that ``R @ R.T`` is the covariance of the nodes."""

    def draws(self, nodes: NDArray[np.intp], count: int, rng: np.random.Generator) -> tuple[NDArray[np.intp], Floats]:
        """The component of each joint draw, and the nodes' values in it."""

    def slopes(self, factors: list[int]) -> Floats:
        """How each node's mean moves as the means, or the observed values, of these factors rise."""


def counted(what: str, count: object) -> int:
    """A number of draws or runs, which may be written as 1e3."""
    if not (isinstance(count, Real) and float(count) >= 1 and float(count).is_integer()):
        raise InputError(f"{what} must be 1 or more, and a whole number, but is {count!r:.60}.")
    return int(float(count))
