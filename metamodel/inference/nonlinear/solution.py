"""A posterior that is made of draws."""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtr

from metamodel.diagnostics import Diagnostic
from metamodel.errors import InputError
from metamodel.graph import Graph, Series
from metamodel.graph.observing import Observation
from metamodel.inference.exact import ExactSolution
from metamodel.inference.labels import all_nodes
from metamodel.inference.marginals import Floats, Marginals, quietly
from metamodel.inference.nonlinear.smoothing import Smoothed
from metamodel.inference.solution import Solution

SHARES = np.concatenate([[0], ndtr(np.linspace(-3, 3, 61)), [1]])
"""The probabilities at which a distribution is tabulated."""


@dataclass(frozen=True)
class Drawn(Marginals):
    """Each distribution is a column of a `table` of draws. Means and sds are by state of the switches."""

    table: Floats
    columns: NDArray[np.intp]

    def __getitem__(self, index: Any) -> Drawn:
        return Drawn(
            self.weights, self.means[:, index], self.sds[:, index], self.table, np.asarray(self.columns[index])
        )

    @property
    def is_normal(self) -> bool:
        return False

    @property
    def is_drawn(self) -> bool:
        return True

    @cached_property
    def _sorted(self) -> Floats:
        values = self.table.T[self.columns.ravel()]
        values.sort(axis=1)
        return values

    @quietly
    def _quantile(self, probability: Any) -> Floats:
        place = np.asarray(probability) * (len(self.table) - 1)
        below, above = (self._sorted[:, rounded(place).astype(int)] for rounded in (np.floor, np.ceil))
        return np.asarray(below + (above - below) * (place % 1)).T.reshape(np.shape(probability) + self.columns.shape)

    @cached_property
    def _grid(self) -> Floats:
        return self._quantile(SHARES)

    @quietly
    def cdf(self, x: ArrayLike) -> Floats:
        return self._each(x, lambda index, at: self._sorted[index].searchsorted(at, side="right") / len(self.table))

    def _each(self, x: ArrayLike, function: Callable[[int, Floats], Floats]) -> Floats:
        x = np.broadcast_to(x, np.broadcast_shapes(np.shape(x), self.columns.shape))
        found = [function(index, at) for index, at in enumerate(x.reshape(-1, self.columns.size).T if x.size else ())]
        return np.where(np.isnan(self.mean + x), np.nan, np.transpose(found).reshape(x.shape))

    @cached_property
    def smoothed(self) -> list[Smoothed]:
        """The density of each."""
        return [Smoothed(own) for own in self._sorted]

    @quietly
    def pdf(self, x: ArrayLike) -> Floats:
        return self._each(x, lambda index, at: self.smoothed[index].pdf(at))

    def grid(self) -> Floats:
        return self.smoothed[0].grid()

    def point_masses(self) -> dict[float, float]:
        return self.smoothed[0].atoms

    def cuts(self) -> Floats:
        return np.concatenate([np.nextafter(self._grid[:1], -np.inf), self._grid[1::5], self._grid[-1:]])


class DrawnSolution:
    """Equally weighted `values` of some `nodes`, each draw in one of the graph's `scenarios`. Other nodes are NaN."""

    suspect = True

    def __init__(
        self,
        graph: Graph,
        engine: str,
        nodes: NDArray[np.intp],
        values: Floats,
        scenarios: NDArray[np.intp],
        diagnostics: Sequence[Diagnostic] = (),
        evidence: Callable[[], float] = lambda: np.nan,
    ) -> None:
        self.graph, self.engine, self.diagnostics, self._evidence = graph, engine, list(diagnostics), evidence
        self.nodes, self.values = nodes, np.full((len(values), len(nodes) + 1), np.nan)
        self.values[:, :-1] = values
        self.columns = np.full(graph.size, len(nodes))
        self.columns[nodes] = np.arange(len(nodes))
        present, self.components = np.unique(scenarios, return_inverse=True)
        every = list(graph.scenarios())
        self.states = [every[index].states for index in present]

    @cached_property
    @quietly
    def marginals(self) -> Marginals:
        parts = [self.values[self.components == index] - self.values[0] for index in range(len(self.states))]
        means = np.array([part.mean(axis=0) for part in parts]) + self.values[0]
        sds, weights = np.array([part.std(axis=0) for part in parts]), np.bincount(self.components) / len(self.values)
        return Drawn(weights, means[:, self.columns], sds[:, self.columns], self.values, self.columns)

    def without(self, lost: Iterable[Series]) -> DrawnSolution:
        """A copy in which some variables have no distribution."""
        other = copy(self)
        other.columns = self.columns.copy()
        for series in lost:
            other.columns[series.nodes] = len(self.nodes)
        vars(other).pop("marginals", None)
        return other

    @cached_property
    def log_evidence(self) -> float:
        return self._evidence()

    def roots(self, nodes: NDArray[np.intp]) -> Floats:
        roots, values = np.zeros((len(self.states), len(nodes), len(nodes))), self.values[:, self.columns[nodes]]
        for index, root in enumerate(roots):
            own = values[self.components == index]
            triangle = np.asarray(np.linalg.qr((own - own.mean(axis=0)) / np.sqrt(len(own)), mode="r"))
            root[:, : len(triangle)] = triangle.T
        return roots

    def draws(self, nodes: NDArray[np.intp], count: int, rng: np.random.Generator) -> tuple[NDArray[np.intp], Floats]:
        rows = np.resize(rng.permutation(len(self.values)), count)
        return self.components[rows], self.values[np.ix_(rows, self.columns[nodes])]

    @cached_property
    def linear(self) -> Graph:
        """The linear graph that touches this one at its likeliest point."""
        from metamodel.inference.nonlinear.linearised import linearised

        return linearised(self)

    def slopes(self, factors: list[int]) -> Floats:
        if self.graph.trust:
            raise InputError("a coupling coefficient needs two-way trust. Compare two inferences with other priors.")
        moved = {(f.origin, f.target, id(f.positions)): f for f in (self.graph.factors[index] for index in factors)}
        linear = ExactSolution(self.linear, proper=False)
        shift = np.zeros(linear.system.rows.count)
        for factor, band in zip(self.linear.factors, linear.system.rows.bands, strict=True):
            if own := moved.get((factor.origin, factor.target, id(factor.positions))):
                size = 1 / (own.data * np.log(own.base)) if isinstance(own, Observation) and own.base else 1.0
                shift[band.rows] = size if own.target else -size
        return linear.components[0].factorisation.solve(shift)[0]


def drawn_series(
    solution: Solution, chosen: Sequence[Series], count: int, rng: np.random.Generator
) -> dict[str, Floats]:
    """Joint draws of some variables, by draw and, unless they are static, by slice."""
    values = solution.draws(all_nodes(chosen), count, rng)[1]
    blocks = np.split(values, np.cumsum([series.count for series in chosen[:-1]], dtype=int), axis=1)
    return {series.name: block if series.clock else block[:, 0] for series, block in zip(chosen, blocks, strict=True)}
