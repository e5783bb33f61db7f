"""The linear graph that touches a nonlinear one at its likeliest point.

Each source of chance becomes a standard normal: a prior, or noise that is not normal, by its score. At the truth the
rows of the linear graph then have standard normal errors, as long as the formulas are nearly straight across the
*posterior*. How they bend across a wide prior does not matter.
"""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri, ndtri_exp, softmax, stdtr

from metamodel.batches.workers import cores
from metamodel.calibration.noise import log_peak
from metamodel.formulas import Call, Formula, Name, NonlinearError, Number, linear_form, names
from metamodel.graph import Factor, Graph
from metamodel.graph.factor import FLAT
from metamodel.inference.baselines import drawn_alone
from metamodel.inference.marginals import Floats, quietly
from metamodel.inference.nonlinear.conditional import Conditional
from metamodel.inference.nonlinear.point import Point
from metamodel.inference.nonlinear.program import is_noisy
from metamodel.inference.nonlinear.proposals import Sampled
from metamodel.inference.nonlinear.solution import drawn_series
from metamodel.inference.nonlinear.sources import Results, computed_terms
from metamodel.inference.representative import representative
from metamodel.inference.solution import Solution
from metamodel.priors import Prior
from metamodel.sampling import Density
from metamodel.sampling.climbing import climbed

DRAWS, STEP = 1000, 0.01
"""The step of a difference is this share of the variable's interquartile range."""
FARTHEST = 8.0
"""The largest score of a prior that a probability can hold."""
TELLING = 0.2
"""The least precision, where the prior's is 1, that draws of a calibration can tell from none."""


@quietly
def linearised(solution: Solution) -> Graph:
    """With the switches in their likeliest state, and two-way trust throughout. Nodes and origins stay as they were."""
    states = solution.states[likeliest := solution.marginals.weights.argmax()]
    graph = replace(solution.graph.in_states(states), trust={}, memo={})
    constants = next(graph.scenarios()).constants
    graph = replace(graph, checks=graph.checks_at(constants))
    if all(_is_linear(graph, factor) for factor in (*graph.factors, *graph.checks)):
        return graph

    statics = [series for series in graph.shown if not series.clock]
    nodes, start, spreads = np.array([series.start for series in statics], np.intp), np.full(graph.size, np.nan), {}
    if statics:
        components, draws = solution.draws(nodes, DRAWS, np.random.default_rng(0))
        start[nodes] = draws[components == likeliest][representative(draws[components == likeliest])]
        spreads = dict(zip((s.name for s in statics), np.subtract(*np.quantile(draws, [0.75, 0.25], 0)), strict=True))
    values = _likeliest(Point(graph, constants, start))
    terms = (term for f in (*graph.factors, *graph.checks) if f.noise != "term" for term in computed_terms(f.mean))
    read = dict.fromkeys(symbol.name for term in terms for symbol in names(term) if symbol.name in graph.series)
    sizes = {name: spreads.get(name, 0) or STEP * (abs(values[graph[name].start]) or 1) for name in read}
    maker = _Maker(Point(graph, constants, values, {name: STEP * size for name, size in sizes.items()}), solution.graph)
    factors, checks = (tuple(new for f in own for new in maker.factors(f)) for own in (graph.factors, graph.checks))
    return replace(graph, factors=factors, checks=checks, constants=graph.constants | maker.numbers, memo={})


def _is_linear(graph: Graph, factor: Factor) -> bool:
    if factor.prior or factor.noise != "normal" or factor.power != 1:
        return False
    try:
        linear_form(factor.mean, graph.series)
        return linear_form(factor.sd, graph.series).keys() == {None}
    except NonlinearError:
        return False


def _is_derived(graph: Graph, factor: Factor) -> bool:
    """Whether it gives a model's working value that static variables alone decide."""
    own, read = graph.series[str(factor.target)], (graph.series.get(symbol.name) for symbol in factor.reads)
    static = not own.clock and not any(series and series.clock for series in read)
    return static and own.hidden and factor.origin.kind == "model" and not is_noisy(factor)


def _likeliest(start: Point) -> Floats:
    """Climb from a draw of the shown static variables, and complete that with the likeliest values of all the rest."""
    graph, conditional, values = start.graph, Conditional(start.graph), {}
    if conditional.priors:
        factors = [graph.conditionals(name)[0] for name in conditional.priors]
        scores = [_score(start, factor, start.values[graph[str(factor.target)].start])[0] for factor in factors]
        target, points = Sampled(conditional, scores=True), np.nan_to_num(np.ravel(scores), posinf=0, neginf=0)[None]
        with ThreadPoolExecutor(cores()) as pool:
            values = target.values(climbed(Density(target, pool, cores()), points)[0])
    return np.asarray(conditional.draw(values, np.random.default_rng(0), np.arange(graph.size), noise=0.0).values[0])


def _score(point: Point, factor: Factor, value: Any) -> tuple[Floats, Floats]:
    """The standard normal with the same quantile as a static variable's value, and the value's slope in that."""
    value = np.atleast_1d(value)
    if not (prior := factor.prior):
        sd = point.sd(factor)
        return (value - point.value(factor, factor.mean) - (0 if factor.values is None else factor.values)) / sd, sd
    score = normal_score(prior, value)
    return score, np.exp(log_peak("normal", 0) - score**2 / 2 - prior.log_density(value))


def normal_score(prior: Prior, values: Floats) -> Floats:
    """The standard normals that have the same quantiles."""
    below, above = prior.cdf(values), prior.survival(values)
    return np.asarray(np.where(below < above, ndtri(below), -ndtri(above)).clip(-FARTHEST, FARTHEST))


def _noise_score(factor: Factor, residual: Floats) -> tuple[Floats, Floats]:
    """The same for Student's or Laplace's noise of scale 1."""
    size, freedom = abs(residual), factor.freedom
    if factor.noise == "laplace":
        tail, fall = -size - np.log(2), size
    else:
        tail, fall = np.log(stdtr(freedom, -size)), (freedom + 1) / 2 * np.log1p(size**2 / freedom)
    score = -np.sign(residual) * ndtri_exp(tail)
    return score, np.exp(log_peak("normal", 0) - score**2 / 2 - log_peak(factor.noise, freedom) + fall)


class _Maker:
    """Coefficients differ from row to row, so they are constants that hold arrays, and gather in `numbers`."""

    def __init__(self, point: Point, original: Graph) -> None:
        self.point, self.graph, self.original = point, point.graph, original
        self.numbers: dict[str, Any] = {}
        self.derived = {Name(f.target): f for f in self.graph.factors if f.target and _is_derived(self.graph, f)}
        self._behind: dict[Name, dict[Name, Floats]] = {}

    def _direct(self, slopes: Mapping[Name, Floats]) -> dict[Name, Floats]:
        """In place of derived values, what they follow from. The exact engine then carries far fewer."""
        found: dict[Name, Floats] = {}
        for symbol, slope in slopes.items():
            if (factor := self.derived.get(symbol)) and symbol not in self._behind:
                self._behind[symbol] = self._direct(self.point.tangent(factor, factor.mean)[1])
            for root, inner in self._behind.get(symbol, {symbol: 1.0}).items():
                found[root] = found.get(root, 0.0) + np.nan_to_num(slope * inner, posinf=0, neginf=0)
        return found

    def factors(self, factor: Factor) -> Iterator[Factor]:
        if factor.noise == "term":
            yield from self._calibration(factor) if factor.origin.kind == "model" else ()
        elif factor.target and (factor.prior or self._terms(factor)):
            yield self._prior(factor)
        elif factor.sd == FLAT or (_is_linear(self.graph, factor) and self.derived.keys().isdisjoint(factor.reads)):
            yield factor
        elif factor.power > 0:
            yield self._tangent(factor)

    def _terms(self, factor: Factor) -> list[Formula]:
        """Those with which a pool reshapes this prior."""
        others = self.graph.factors if factor.pooled else ()
        return [other.mean for other in others if other.noise == "term" and other.origin == factor.origin]

    def _tangent(self, factor: Factor) -> Factor:
        (mean, slopes), sd = self.point.tangent(factor, factor.mean), self.point.sd(factor)
        slopes = self._direct(slopes)
        values = np.zeros(len(mean)) if factor.values is None else factor.values
        if factor.target:
            return self._linear(factor, slopes, mean + values, sd)
        gap = values - mean
        if factor.noise != "normal":
            score, stretch = _noise_score(factor, gap / sd)
            gap, sd = score * stretch * sd, stretch * sd
        return self._linear(factor, slopes, gap, sd / np.sqrt(factor.power))

    def _prior(self, factor: Factor) -> Factor:
        value = self.point.values[self.graph[str(factor.target)].start]
        (score, width), centre, spread = _score(self.point, factor, value), 0.0, 1.0
        if terms := self._terms(factor):
            grid = np.linspace(-FARTHEST, FARTHEST, 4001)
            natural = factor.prior.quantile(ndtr(grid)) if factor.prior else value + width * (grid - score)
            logs = Results({**self.point.constants, str(factor.target): natural}, len(grid)).evaluate(
                Call("+", (*terms,))
            )
            weights = softmax(np.nan_to_num(logs - grid**2 / 2, nan=-np.inf, posinf=-np.inf))
            spread = np.sqrt(weights @ (grid - (centre := weights @ grid)) ** 2)
        return self._linear(factor, {}, value + width * (centre - score), width * spread)

    def _calibration(self, term: Factor) -> Iterator[Factor]:
        """Observations of the scores which, with the priors, give them the mean and covariance of the model alone."""
        own = [f for f in self.graph.own if f.target in term.origin.variables and not f.clock]
        chosen = [self.graph[str(factor.target)] for factor in own]
        draws = drawn_series(drawn_alone(self.original), chosen, 4 * DRAWS, np.random.default_rng(0))
        scores = np.array([_score(self.point, factor, draws[str(factor.target)])[0] for factor in own])
        here, widths = np.hstack(
            [_score(self.point, f, self.point.values[s.start]) for f, s in zip(own, chosen, strict=True)]
        )
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(scores)))
        if (kept := (variances > 0) & (variances < 1 / (1 + TELLING))).any():
            variances, axes = variances[kept], axes[:, kept]
            gaps = scores.mean(axis=1) @ axes / (1 - variances) - here @ axes
            slopes = {Name(series.name): row / width for series, row, width in zip(chosen, axes, widths, strict=True)}
            rows = replace(term, positions=np.zeros(len(gaps)))
            yield self._linear(rows, slopes, gaps, np.sqrt(variances / (1 - variances)))

    def _linear(self, factor: Factor, slopes: Mapping[Name, Floats], level: Floats, sd: Floats) -> Factor:
        """At the point, `level` is the mean of a conditional, or by how much an observation exceeds its mean."""
        terms, total = [], np.zeros(len(level))
        for symbol, slope in slopes.items():
            self.numbers[name := f"#{len(self.numbers)}"] = np.nan_to_num(slope, posinf=0, neginf=0)
            terms.append(Name(name) * symbol)
            total += self.numbers[name] * np.nan_to_num(self.point.read(factor, symbol))
        values = level - total if factor.target else level + total
        # A row that is no number there says nothing.
        values, sd = np.nan_to_num(values, posinf=0, neginf=0), np.where(np.isfinite(values + sd), sd, np.inf)
        mean, zero = Call("+", (Number(0.0), *terms)), Number(0.0)
        return Factor(
            factor.origin, factor.target, mean, zero, factor.clock, factor.positions, values, abs(sd), factor.check
        )
