"""A planned linear system and its factorisations. This is where rows change to the plan's order and back."""

import math
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from metamodel.compiled.lanes import LANES
from metamodel.errors import InputError
from metamodel.formulas import NonlinearError
from metamodel.formulas.units import conversion
from metamodel.graph import Graph
from metamodel.graph.graph import Scenario
from metamodel.inference.exact import means
from metamodel.inference.exact.plan import Indices, group_by, make_plan, visit
from metamodel.inference.exact.roots import ABSORBED, REDUNDANT, REGULAR, factorise, strain
from metamodel.inference.rows import Evaluated, Floats, Rows

KEPT_SYSTEMS = 4
MAX_GAINS = 1_000_000_000


class System:
    """What a graph's structure alone decides, and the last factorisation for each state of the switches."""

    def __init__(self, graph: Graph) -> None:
        self.rows = rows = Rows(graph)
        self.order, stages, series = ordered(graph, rows)
        self.position = np.empty_like(self.order)
        self.position[self.order] = np.arange(rows.count)
        first_entry, self.entry = group_by(self.position[rows.entry_row], rows.count)
        parent = self.position[rows.entry_node[self.entry]]
        self.plan = make_plan(first_entry, parent, series[self.order], self.order >= rows.nodes, stages)
        if max(self.plan.first_gain[-1], 10 * self.plan.largest**2) > MAX_GAINS:
            raise InputError(
                f"exact inference would carry {self.plan.passed.max():,} values from slice to slice, and need more "
                "than 8 GB. Use fewer slices, shorter lags, or fewer variables with lags."
            )
        self.flat = graph.flat()
        self._latest: dict[tuple[str, ...], tuple[Evaluated, Factorisation]] = {}

    @classmethod
    def of(cls, graph: Graph) -> System:
        """The graph's system, shared with the graphs that differ from it only in their numbers."""
        for factor in graph.factors:
            if factor.prior or factor.noise != "normal" or factor.power != 1:
                message = f"the {factor.origin.label} is not normal, and exact inference needs that."
                raise NonlinearError(message, factor.origin.place)
        kept: dict[tuple[str, ...], System] = graph.memo.setdefault(cls, {})
        key = tuple(factor.structure for factor in graph.factors)
        kept[key] = system = kept.pop(key, None) or cls(graph)
        if len(kept) > KEPT_SYSTEMS:
            del kept[next(iter(kept))]
        return system

    def prepare(self, graph: Graph, scenario: Scenario) -> tuple[Factorisation, Floats]:
        """The factorisation and the offsets. Only what has changed since the last call is computed again."""
        key = tuple(scenario.states.values())
        earlier, factorisation = self._latest.get(key, (None, None))
        formulas = self.rows.formulas(graph.factors, scenario.constants, earlier)
        coefficients, offsets, sds = self.rows.with_data(graph.factors, formulas)
        if factorisation is None or not factorisation.is_of(coefficients, sds):
            factorisation = Factorisation(self, coefficients, sds)
        self._latest[key] = ((scenario.constants, formulas), factorisation)
        return factorisation, offsets


def ordered(graph: Graph, rows: Rows) -> tuple[Indices, Indices, Indices]:
    """The rows in the order of the visit, with the stage of each; and each row's series."""
    series, seeds, stage, static = _schedule(graph, rows)
    order, stages, acyclic = visit(rows.entry_row, rows.entry_node, seeds, stage, static)
    if not acyclic:
        shown = np.isin(series[order], [index for index, own in enumerate(graph.series.values()) if not own.hidden])
        cycle = order[shown] if shown.any() else order
        steps = [graph.describe(node) for node in [cycle[0], *cycle[::-1]]]
        path = " → ".join(steps if len(steps) <= 12 else [*steps[:6], "…", *steps[-5:]])
        raise InputError(
            f"these variables form a cycle within one slice: {path}. "
            "Put a lag such as x[t-1] in one formula, or join the variables with an agree.",
            graph.factors[max(rows.band_of(node) for node in order[:100])].origin.place,
        )
    return order, stages, series


def _schedule(graph: Graph, rows: Rows) -> tuple[Indices, Indices, Indices, NDArray[np.bool_]]:
    """For each row its series; the rows by independent part and then by time; their stage; and which are static."""
    series, times = np.empty(rows.count, np.int32), np.empty(rows.count)
    number = {name: index for index, name in enumerate(graph.series)}
    links, timed = [], graph.downstream([f.target for f in graph.factors if f.target and f.clock])
    for index, (factor, band) in enumerate(zip(graph.factors, rows.bands, strict=True)):
        series[band.rows] = own = number[factor.target] if factor.target else len(number) + index
        links += [(own, number[read.name]) for read in factor.reads if read.name in number]
        if factor.clock and graph.clock:
            scale = conversion(factor.clock.unit, graph.clock.unit) if factor.clock.unit and graph.clock.unit else 1.0
            times[band.rows] = (factor.clock.start + factor.clock.step * np.ceil(factor.positions)) * scale
        else:  # a static node waits until something needs it, and its observations come first unless they need slices
            waits = factor.target or any(read.name in timed for read in factor.reads)
            times[band.rows] = math.inf if waits else -math.inf
    size = len(number) + len(graph.factors)
    adjacency = coo_array((np.ones(len(links)), np.array(links, int).reshape(-1, 2).T), shape=(size, size))
    parts = connected_components(adjacency, directed=False)[1][series]
    seeds = np.lexsort((times, parts)).astype(np.int32)
    changes = (parts[seeds][1:] != parts[seeds][:-1]) | (times[seeds][1:] != times[seeds][:-1])
    stage = np.zeros(rows.count, np.int32)
    stage[seeds[1:]] = changes.cumsum()
    return series, seeds, stage, np.isinf(times)


class Factorisation:
    """A system with given coefficients and sds. Every method takes and gives arrays in the order of the rows."""

    def __init__(self, system: System, coefficients: Floats, sds: Floats) -> None:
        self.plan, self.rows, self.system = system.plan, system.rows, system
        self.coefficients, self.sds = coefficients, sds
        self._coefficients = coefficients.take(system.entry)
        self._roots = factorise(self.plan, self._coefficients, sds.take(system.order))
        self._nodes, self._observations = np.split(system.position, [self.rows.nodes])
        self.sd = np.sqrt(self._roots.variances.take(self._nodes))
        """Of each node, given all the observations."""
        self.sd.flags.writeable = False
        outcome = self._roots.outcome.take(self._observations)
        self._regular = self._observations[outcome == REGULAR]
        self._redundant = self._observations[outcome == REDUNDANT]
        self._fixing = self._observations[(outcome == REGULAR) | (outcome == ABSORBED)]

    def is_of(self, coefficients: Floats, sds: Floats) -> bool:
        """Whether these are its numbers."""
        return all(a is b or np.array_equal(a, b) for a, b in ((sds, self.sds), (coefficients, self.coefficients)))

    def without(self, removed: NDArray[np.bool_]) -> Factorisation:
        """The system with some observations dropped, and some nodes given a flat prior."""
        coefficients = np.where(removed[self.rows.entry_row], 0.0, self.coefficients)
        return Factorisation(self.system, coefficients, np.where(removed, math.inf, self.sds))

    @property
    def undetermined(self) -> int | None:
        """A node whose flat prior no observation narrows, if there is one."""
        first = self._roots.undetermined.argmax()
        return int(self.system.order[first]) if self._roots.undetermined[first] else None

    @property
    def constraints(self) -> int:
        """How many of the observations say something that the others do not."""
        return len(self._fixing)

    @property
    def repeats_itself(self) -> bool:
        """Whether some exact observation follows from the others."""
        return bool(len(self._redundant))

    @property
    def freedom(self) -> int:
        """How many of the observations can be surprising: the length of `surprises`."""
        return len(self._regular)

    @property
    def log_jacobian(self) -> float:
        """Of the change from the nodes with flat priors to the observations that fix them."""
        return float(np.log(abs(self._roots.pivots[self._roots.outcome == ABSORBED])).sum())

    @property
    def scales(self) -> Floats:
        """For each node, the size of the terms that its uncertainty was computed from."""
        return self._roots.scales.take(self._nodes)

    @cached_property
    def strain(self) -> float:
        """How far any sd lies below the scale that it was computed at, which multiplies rounding errors."""
        return strain(self._roots)

    @cached_property
    def surprise_strain(self) -> float:
        """The same among the observations alone, which multiplies the rounding errors of `surprises`."""
        ratios = self._roots.scales[self._regular] / abs(self._roots.pivots[self._regular])
        return float(ratios.max(initial=1.0))

    @cached_property
    def noise(self) -> Floats:
        """The sds, with 0 for rows that have no distribution."""
        return np.where(np.isinf(self.sds), 0.0, self.sds)

    def leads_to_observation(self, rows: slice) -> bool:
        """Whether any of the rows is an observation, or has one among its descendants."""
        return bool(self.plan.informed[self.system.position[rows]].any())

    def _filter(self, offsets: Floats) -> Floats:
        filtered = means.filter_means(
            self.plan, self._roots, self._coefficients, np.atleast_2d(offsets), self.system.order
        )
        return filtered if offsets.ndim > 1 else filtered.ravel()

    def _smooth(self, offsets: Floats) -> Floats:
        smoothed = self._filter(offsets)
        means.smooth_means(self.plan, self._roots, smoothed, np.empty(4 * (self.plan.largest + LANES)))
        return smoothed

    def solve(self, offsets: Floats) -> tuple[Floats, Floats]:
        """The posterior mean of each node, and the `surprises`."""
        smoothed = self._smooth(offsets)
        return smoothed.take(self._nodes), smoothed.take(self._regular)

    def draw(self, offsets: Floats, rng: np.random.Generator) -> Floats:
        """A joint draw of all nodes: the posterior mean after each row is shifted by a draw of its own noise."""
        return self.solve(offsets + self.noise * rng.standard_normal(len(offsets)))[0]

    def surprises(self, offsets: Floats) -> Floats:
        """Independent standard normals if the graph is right: one for each observation, given those before it.

        A matrix of offsets gives a row of surprises for each of its rows.
        """
        return np.asarray(self._filter(offsets).take(self._regular, axis=-1))

    @cached_property
    def _log_normaliser(self) -> float:
        return -float(np.log(abs(self._roots.pivots[self._fixing])).sum()) - self.freedom * math.log(2 * math.pi) / 2

    def log_density(self, offsets: Floats) -> float:
        """Of all the observations together."""
        return self._log_normaliser - float(np.square(self.surprises(offsets)).sum()) / 2

    def weights(self, node: int) -> Floats:
        """How a node's posterior mean depends on each offset. Times `noise`, they are a root of its variance."""
        place = int(self.system.position[node])
        return means.weights(self.plan, self._roots, self._coefficients, place).take(self.system.position)

    def contradiction(self, offsets: Floats) -> tuple[int, float] | None:
        """The first exact observation that cannot hold together with the others, and by how much it misses."""
        if not self.repeats_itself:
            return None
        smoothed = self._smooth(offsets)
        sizes = means.magnitudes(self.plan, self._coefficients, offsets.take(self.system.order), smoothed)
        allowed = 1e-10 * sizes + 1e-12 * self._roots.scales
        missed = self._redundant[abs(smoothed[self._redundant]) > allowed[self._redundant]]
        return (int(self.system.order[missed.min()]), float(smoothed[missed.min()])) if len(missed) else None
