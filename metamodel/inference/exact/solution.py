"""The exact posterior of a linear graph: one Gaussian for each state of the switches."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp, softmax

from metamodel.errors import InputError
from metamodel.graph import Graph
from metamodel.graph.graph import Scenario
from metamodel.inference.exact.flat import check_flat_priors
from metamodel.inference.exact.system import Factorisation, System
from metamodel.inference.marginals import Floats, Marginals, quietly
from metamodel.inference.solution import Diagnostic
from metamodel.progress import progress

MAX_ROOT = 500_000_000
ROUNDING_LIMIT = 1e-3


@dataclass(frozen=True)
class Component:
    """The graph in one state of the switches."""

    scenario: Scenario
    factorisation: Factorisation
    offsets: Floats


class ExactSolution:
    """With `proper` false, a node that nothing determines is no error, and its entries are meaningless."""

    engine = "exact"

    def __init__(self, graph: Graph, *, proper: bool = True) -> None:
        self.graph, self.system = graph, System.of(graph)
        self._every = [Component(scenario, *self.system.prepare(graph, scenario)) for scenario in graph.scenarios()]
        self.components = _possible(self._every) or self._refuse_contradiction(self._every[0])
        if proper and self.system.flat:
            check_flat_priors(graph, [component.factorisation for component in self.components])
        weights = softmax(_log_weights(self.components)) if len(self.components) > 1 else np.ones(1)
        self.states = [component.scenario.states for component in self.components]
        means, self._surprises = zip(*(c.factorisation.solve(c.offsets) for c in self.components), strict=True)
        self.marginals = Marginals(weights, np.array(means), np.array([c.factorisation.sd for c in self.components]))

    def _refuse_contradiction(self, component: Component) -> list[Component]:
        row, miss = component.factorisation.contradiction(component.offsets) or (0, 0.0)
        index = self.system.rows.band_of(row)
        factor, band = self.graph.factors[index], self.system.rows.bands[index]
        where = self.graph[factor.origin.variables[-1]]
        position = factor.positions[row - band.rows.start]
        when = f" at time {factor.clock.start + factor.clock.step * position:g}" if factor.clock else ""
        raise InputError(
            f"the exact {factor.origin.label} is contradictory: other exact evidence and formulas with an sd of 0 "
            f"already fix {where.name}{when}, at a value that differs by {abs(miss):.6g}. "
            "Give one of them an sd above 0.",
            factor.origin.place,
        )

    @cached_property
    def log_evidence(self) -> float:
        """NaN if only the evidence determines some variable, since a flat prior gives the evidence no density."""
        evidence = np.zeros(self.system.rows.count, bool)
        for factor, band in zip(self.graph.factors, self.system.rows.bands, strict=True):
            evidence[band.rows] = factor.origin.kind == "evidence"
        if not evidence.any():
            return 0.0
        total = float(logsumexp(_log_weights(self.components)))
        if evidence[self.system.rows.nodes :].all() and not self.system.flat:
            return total
        agreed = [Component(c.scenario, c.factorisation.without(evidence), c.offsets) for c in self._every]
        if any(component.factorisation.undetermined is not None for component in agreed):
            return math.nan
        return total - float(logsumexp(_log_weights(_possible(agreed))))

    @property
    def suspect(self) -> bool:
        return not np.isfinite(self.marginals.means).all() or any(
            c.factorisation.strain * abs(surprises).max(initial=1.0) > 1e10
            for c, surprises in zip(self.components, self._surprises, strict=True)
        )

    @cached_property
    def diagnostics(self) -> list[Diagnostic]:
        error = max(map(_rounding_error, self.components, self.marginals.means, strict=True))
        meaning = (
            "The largest change in any mean or sd, as a share of that sd, when the solution is repeated with other "
            "rounding. It fails where numbers overflow, or priors are vastly wider than the posterior."
        )
        return [Diagnostic("rounding error", error, ROUNDING_LIMIT, meaning)]

    def roots(self, nodes: NDArray[np.intp]) -> Floats:
        if len(nodes) * max(len(nodes), self.system.rows.count) > MAX_ROOT:
            raise InputError(f"the joint of {len(nodes):,} values is too large. Ask for fewer times, or for draws.")
        roots = np.zeros((len(self.components), len(nodes), len(nodes)))
        for root, component in zip(roots, self.components, strict=True):
            noise = component.factorisation.noise
            wide = np.array([component.factorisation.weights(int(node)) * noise for node in nodes])
            wide[component.factorisation.sd[nodes] == 0] = 0.0
            triangle = np.asarray(np.linalg.qr(wide[:, wide.any(axis=0)].T, mode="r"))
            root[:, : len(triangle)] = triangle.T
        return roots

    @quietly
    def draws(self, nodes: NDArray[np.intp], count: int, rng: np.random.Generator) -> tuple[NDArray[np.intp], Floats]:
        chosen = rng.choice(len(self.components), count, p=self.marginals.weights)
        values = np.empty((count, len(nodes)))
        few = len(nodes) < count and len(nodes) * self.system.rows.count < MAX_ROOT / 10
        roots = self.roots(nodes) if few else None
        for index, component in enumerate(self.components):
            here = np.flatnonzero(chosen == index)
            if roots is not None:
                normals = rng.standard_normal((len(here), len(nodes)))
                values[here] = self.marginals.means[index, nodes] + normals @ roots[index].T
                continue
            for draw in progress(here, "Drawing"):
                values[draw] = component.factorisation.draw(component.offsets, rng)[nodes]
        return chosen, values

    def slopes(self, factors: list[int]) -> Floats:
        shift = np.zeros(self.system.rows.count)
        for index in factors:
            shift[self.system.rows.bands[index].rows] = 1.0 if self.graph.factors[index].target else -1.0
        within, effects = zip(*(component.factorisation.solve(shift) for component in self.components), strict=True)
        odds = np.array([-surprises @ effect for surprises, effect in zip(self._surprises, effects, strict=True)])
        between = odds[:, None] * (self.marginals.means - self.marginals.mean)
        return np.asarray(self.marginals.weights @ (np.array(within) + between))


def _possible(components: list[Component]) -> list[Component]:
    """Exact evidence rules out the states that contradict it, and those that only permit what another one predicts."""
    possible = [component for component in components if not component.factorisation.contradiction(component.offsets)]
    fewest = min((component.factorisation.constraints for component in possible), default=0)
    return [component for component in possible if component.factorisation.constraints == fewest]


def _log_weights(components: list[Component]) -> Floats:
    return np.array([math.log(c.scenario.probability) + c.factorisation.log_density(c.offsets) for c in components])


def _rounding_error(component: Component, mean: Floats) -> float:
    first, scale = component.factorisation, 1.37  # any factor that is not a power of two rounds differently
    if not (np.isfinite(mean).all() and np.isfinite(first.sd).all()):
        return math.inf
    second = Factorisation(first.system, first.coefficients, scale * first.sds)
    change = abs(second.solve(scale * component.offsets)[0] / scale - mean) + abs(second.sd / scale - first.sd)
    # Exact observations leave sds that are themselves rounding error, and no mean is finer than its last digits.
    exact = (first.sds[first.rows.nodes :] == 0).any()
    counted = first.sd > (1e-12 * first.scales if exact else 0.0)
    return float((change[counted] / (first.sd + 1e-10 * abs(mean))[counted]).max(initial=0.0))
