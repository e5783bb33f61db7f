"""A solution that was found with fitted surrogates, and perhaps on a finer clock, as the user stated the metamodel."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from metamodel.diagnostics import Diagnostic
from metamodel.graph import Graph
from metamodel.inference.marginals import Floats, Marginals
from metamodel.inference.solution import Solution

if TYPE_CHECKING:
    from metamodel.conversion.training import Trainer


class Restated:
    """The `inner` solution of the fitted `graph`, with the nodes of the `stated` one."""

    suspect = True

    def __init__(
        self, inner: Solution, stated: Graph, trainers: Mapping[str, Trainer], checks: list[Diagnostic]
    ) -> None:
        self.inner, self.graph, self.engine, self.states = inner, inner.graph, inner.engine, inner.states
        self.learned = {name: trainer.learned for name, trainer in trainers.items()}
        self.spent = {name: trainer.run.spent for name, trainer in trainers.items()}
        """The runs of each original model."""
        self.diagnostics, self.nodes = [*inner.diagnostics, *checks], np.zeros(stated.size, np.intp)
        for series in stated.shown:
            own = self.graph.series[series.name]
            self.nodes[series.nodes] = own.start + own.refinement * np.arange(series.count)

    @cached_property
    def marginals(self) -> Marginals:
        return self.inner.marginals[self.nodes]

    @property
    def log_evidence(self) -> float:
        return self.inner.log_evidence

    def roots(self, nodes: NDArray[np.intp]) -> Floats:
        return self.inner.roots(self.nodes[nodes])

    def draws(self, nodes: NDArray[np.intp], count: int, rng: np.random.Generator) -> tuple[NDArray[np.intp], Floats]:
        return self.inner.draws(self.nodes[nodes], count, rng)

    def slopes(self, factors: list[int]) -> Floats:
        return self.inner.slopes(factors)[self.nodes]
