"""A graph as a function of its sampled variables."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from metamodel.errors import InputError
from metamodel.formulas import Name
from metamodel.graph import Factor, Graph
from metamodel.graph.factor import FLAT
from metamodel.inference.marginals import Floats, quietly
from metamodel.inference.nonlinear.program import Program, is_noisy
from metamodel.inference.nonlinear.roles import Roles, pinned
from metamodel.inference.nonlinear.sources import Results
from metamodel.priors import Normal, Prior

STANDARD = Normal(mean=0, sd=1)
EXACT = 1e-8
"""The sd that stands for 0 in an observation, as a share of its prior spread."""
BRIDGE_DRAWS, BRIDGE_WIDENING = 8, 1.5


class Draws(NamedTuple):
    """One joint draw for each set. Weighted, they are exact, whereas the log likelihood is Laplace's."""

    values: Floats
    log_likelihood: Floats
    log_weights: Floats
    states: NDArray[np.intp]
    """Which of the graph's scenarios each is in."""


class Conditional:
    """`priors` are those of the sampled variables that some observation depends on.

    A normal variable is sampled by its standard score. The conditionals of the series in `given` are ignored. `values`
    have an array for each of both, by set and then by slice.
    """

    def __init__(self, graph: Graph, given: Collection[str] = ()) -> None:
        self.graph, self.given, self.scenarios = graph, tuple(given), list(graph.scenarios())
        roles = Roles(graph, [f for f in graph.factors if f.target not in given and f.power > 0], given)
        while (factors := pinned(roles)) is not None:
            roles = Roles(graph, factors, given)
        self._roles, known = roles, {*roles.known, *given}
        rows = [factor for factor in roles.factors if factor.target not in known and factor.noise != "term"]
        self._terms = [factor.mean for factor in roles.factors if factor.noise == "term"]
        self._bridges = {name: self._behind(name, known) for name in roles.bridges}
        self._loose = [name for name, own in self._bridges.items() if own.random[graph.series[name].start]]
        rows += [self._tie(roles.statics[name]) for name in self._loose]

        observed = [name for factor in (*roles.factors, *rows) if not factor.target for name in roles.reads(factor)]
        self._informed = roles.ancestors([*observed, *self._loose])
        every: dict[str, Prior] = {}
        for name, factor in ((name, roles.statics[name]) for name in roles.known):
            if factor.sd == FLAT and name in self._informed:
                message = f"{name} has no prior, but a model that runs needs its value. Give it one, or drive it."
                raise InputError(message, factor.origin.place)
            if name in self._loose or (is_noisy(factor) and name not in roles.bridges):
                every[name] = factor.prior or STANDARD
        self.priors = {name: prior for name, prior in every.items() if name in self._informed}
        self._idle = {name: prior for name, prior in every.items() if name not in self._informed}
        self.program = Program(graph, rows, known)
        self.linear = self.program.linear
        """Whether the log likelihood is exact."""
        self._softened = not self.program.exact

    def _behind(self, name: str, known: set[str]) -> Program:
        above = self._roles.ancestors([name])
        return Program(
            self.graph, [f for f in self._roles.factors if f.target in above - (known - {name})], known - {name}
        )

    def _tie(self, factor: Factor) -> Factor:
        """A bridge with noise behind it is sampled around its prediction, and its conditional is then observed."""
        drawn = f"#{factor.target}"
        return replace(factor, target=None, mean=Name(drawn) - factor.mean)

    def prior_draws(self, count: int, rng: np.random.Generator) -> dict[str, Floats]:
        """Values for the `priors`."""
        return {name: prior.sample(count, rng) for name, prior in self.priors.items()}

    @quietly
    def log_likelihood(self, values: Mapping[str, Floats]) -> Floats:
        """Of all observations and terms, with the switches summed out. It is NaN where a model fails."""
        self._soften(values)
        parts = []
        for scenario in self.scenarios:
            results, level = self._statics(values, scenario.constants, self._informed)
            parts.append(self.program.run(results).log_likelihood + level + math.log(scenario.probability))
        return _summed(parts)

    @quietly
    def draw(
        self,
        values: Mapping[str, Floats],
        rng: np.random.Generator,
        nodes: NDArray[np.intp],
        *,
        sets: int | None = None,
        noise: float = 1.0,
        moves: int = 0,
    ) -> Draws:
        """All the rest, at these `nodes`. With no `noise` it takes its likeliest values, and `moves` even the weights.

        The number of `sets` is needed only if there are no values.
        """
        self._soften(values)
        sets = sets or _sets(values)
        idle = {name: own.sample(sets, rng) if noise else np.full(sets, own.median) for name, own in self._idle.items()}
        wanted, outcomes = np.append(nodes, 0).astype(np.int64), []
        for scenario in self.scenarios:
            results, level = self._statics({**idle, **values}, scenario.constants, self.graph.series, sets)
            one = self.program.run(results, wanted, rng, noise=noise, moves=moves)
            level += math.log(scenario.probability)
            outcomes.append((one.log_likelihood + level, one.log_weights + level, one.values[:, :-1]))
        likelihoods, weights, drawn = zip(*outcomes, strict=True)
        if len(outcomes) == 1:
            return Draws(drawn[0], likelihoods[0], weights[0], np.zeros(sets, np.intp))
        odds = np.nan_to_num(weights, nan=-np.inf, neginf=-np.inf)
        states = (odds + noise * rng.gumbel(size=odds.shape)).argmax(axis=0)
        return Draws(np.array(drawn)[states, np.arange(sets)], _summed(likelihoods), _summed(weights), states)

    @quietly
    def why_failed(self, values: Mapping[str, Floats]) -> str:
        """The first thing that is no number, in the first set."""
        first, graph = {name: column[:1] for name, column in values.items()}, self.graph
        drawn = self.draw(first, np.random.default_rng(0), np.arange(self.program.rows.count), noise=0.0).values[0]
        for row in self.program.order[~np.isfinite(drawn[self.program.order])]:
            if row >= graph.size:
                return f"the {self.program.factors[self.program.rows.band_of(row)].origin.label} is no number"
            if (name := next(s.name for s in graph.series.values() if row < s.nodes.stop)) in self._informed:
                return f"{graph.describe(row)} is no number" if not graph[name].hidden else f"{graph[name].model} fails"
        return f"nothing determines {' or '.join(flat)}" if (flat := graph.flat()) else "the data have no likelihood"

    def _statics(
        self, values: Mapping[str, Floats], constants: Mapping[str, float], wanted: Collection[str], sets: int = 0
    ) -> tuple[Results, Floats]:
        """The known variables, and the log likelihood of what reads only them."""
        results = Results({**constants, **{name: values[name] for name in self.given}}, sets or _sets(values))
        level = np.zeros(results.sets)
        for name in (name for name in self._roles.known if name in wanted):
            factor, value = self._roles.statics[name], values.get(name, np.zeros(results.sets))
            if name in self._bridges:
                centre, spread = self._predicted(name, results)
                level += np.log(spread) - STANDARD.log_density(value) if name in self._loose else 0.0
                value = results.values[f"#{name}"] = centre + spread * value
            elif not factor.prior:
                sd = results.evaluate(factor.sd) if factor.sds is None or np.isnan(factor.sds[0]) else factor.sds[0]
                value = results.evaluate(factor.mean) + np.where(np.isinf(sd), np.nan, sd) * value
                value = value if factor.values is None else value + factor.values[0]
            results.values[name] = value
        for term in self._terms:
            level += results.evaluate(term)
        return results, level

    def _predicted(self, name: str, results: Results) -> tuple[Floats, Any]:
        """The centre and the spread of a bridge, as smooth functions of what is known before it."""
        program, node = self._bridges[name], np.array([self.graph.series[name].start], dtype=np.int64)
        centre = program.run(results, node, np.random.default_rng(0), noise=0.0).values[:, 0]
        if name not in self._loose:
            return centre, 0.0
        draws = [
            program.run(results, node, np.random.default_rng(seed), alike=True).values[:, 0]
            for seed in range(BRIDGE_DRAWS)
        ]
        return centre, BRIDGE_WIDENING * np.sqrt(np.mean(np.square(draws - centre), axis=0))

    def _soften(self, values: Mapping[str, Floats]) -> None:
        if self._softened:
            return
        program, rng, sets = self.program, np.random.default_rng(0), 64
        known = {name: np.repeat(values[name][:1], sets, axis=0) for name in self.given} | self.prior_draws(sets, rng)
        results = self._statics(known, self.scenarios[0].constants, self._informed, sets)[0]
        for index in program.exact:
            factor, rows = program.factors[index], program.rows.bands[index].rows
            if not program.random[rows].all() and self._roles.ancestors(self._roles.reads(factor)) & self.priors.keys():
                raise InputError(
                    f"no value of the parameters would meet the exact {factor.origin.label} by chance. "
                    "Give it an sd above 0.",
                    factor.origin.place,
                )
            program.soften(index, np.full(1, 1e100))
        for index in program.exact:
            rows = program.rows.bands[index].rows
            drawn = program.run(results, np.arange(rows.start, rows.stop), rng).values
            self._refuse_contradiction(program.factors[index], drawn[0], ~program.random[rows])
            drawn = np.sort(np.nan_to_num(drawn, posinf=0, neginf=0), axis=0)
            spread = drawn[3 * sets // 4] - drawn[sets // 4] + 1e-4 * abs(drawn[sets // 2])
            program.soften(index, EXACT * np.where((spread > 0) & (spread < 1e50), spread, 1.0))
        self._softened = True

    def _refuse_contradiction(self, factor: Factor, means: Floats, fixed: NDArray[np.bool_]) -> None:
        """Otherwise its vast misfit would swamp all other data in rounding."""
        values, size = (0.0, 1.0) if factor.values is None else (factor.values, abs(means).max())
        exact = fixed if factor.sds is None else fixed & ~(factor.sds > 0)
        misses = abs(values - means)[exact & ~np.isclose(means, values, 1e-9, 1e-12 * size)]
        if len(misses) and len(self.scenarios) == 1 and not self.given:
            raise InputError(
                f"the exact {factor.origin.label} is contradictory: that is already fixed, at a value that differs by "
                f"{misses[0]:.6g}. Give an sd above 0, or change a constant with 'with_constants'.",
                factor.origin.place,
            )


def _sets(values: Mapping[str, Floats]) -> int:
    return max(map(len, values.values()), default=1)


def _summed(parts: Any) -> Floats:
    """A state of the switches in which a model fails adds nothing."""
    if len(parts) == 1:
        return np.asarray(parts[0])
    total = logsumexp(np.nan_to_num(parts, nan=-np.inf, neginf=-np.inf), axis=0)
    return np.where(np.isnan(parts).all(axis=0), np.nan, total)
