"""The tests of all the groups in a graph."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from metamodel.conflicts.bench import Bench, Outcome
from metamodel.conflicts.groups import Group, groups
from metamodel.conflicts.nearby import NearbyBench
from metamodel.diagnostics import check_level
from metamodel.graph import Factor, Graph
from metamodel.graph.graph import Scenario
from metamodel.inference import Posterior
from metamodel.inference.nonlinear.solution import DrawnSolution
from metamodel.inference.solution import Solution
from metamodel.inference.sparse import SparseSolution


@dataclass(frozen=True, eq=False)
class Tests:
    """The outcome for each group of a linear graph. `given` are the inputs whose priors the other tests leave out."""

    graph: Graph
    scenario: Scenario
    level: float
    outcomes: dict[Group, Outcome]
    given: list[Group]

    @property
    def ignored(self) -> list[Factor]:
        """The priors of those inputs."""
        return [factor for group in self.given for factor in group.factors]

    @cached_property
    def ranked(self) -> list[Group]:
        """The groups that can be tested, worst first."""
        outcomes = {group: own for group, own in self.outcomes.items() if not np.isnan(own.p)}
        return sorted(outcomes, key=lambda group: (outcomes[group].p_alone, -outcomes[group].excess))

    @cached_property
    def failed(self) -> list[Group]:
        """The groups in conflict, worst first."""
        return [group for group in self.ranked if self.outcomes[group].p < self.level]

    @cached_property
    def bar(self) -> float:
        """The p-value of one test below which it is a conflict: Bonferroni's, unless the verdicts show a higher one."""
        count = sum(bool(own.freedom) for group, own in self.outcomes.items() if group not in self.given)
        found = (self.outcomes[group].p_alone for group in self.failed if group not in self.given)
        return max(self.level / max(1, count), 1.0001 * max(found, default=0.0))


def linear_graph(solution: Solution) -> tuple[Graph, Scenario]:
    """The graph, or its tangent if it is nonlinear, with the likeliest state of its switches."""
    graph, states = solution.graph, solution.states[solution.marginals.weights.argmax()]
    graph = solution.linear if isinstance(solution, DrawnSolution) else graph
    scenario = next(scenario for scenario in graph.scenarios() if scenario.states == states)
    return replace(graph, checks=graph.checks_at(scenario.constants)), scenario


def is_wide(posterior: Posterior) -> bool:
    """Whether it is too costly to solve the whole graph again for each test."""
    return isinstance(posterior.fitted, SparseSolution)


def run_tests(graph: Graph, scenario: Scenario, level: float, *, wide: bool = False) -> Tests:
    """Test each group of a linear graph against the rest or, if it is `wide`, against the models nearby."""
    every, kind = groups(graph), NearbyBench if wide else Bench
    outcomes = dict(zip(every, kind(graph, scenario).run(every, level), strict=True))
    # An input observed far from its declared prior would put everything around it in conflict. Say it once.
    if given := [group for group, outcome in outcomes.items() if group.kind == "input" and outcome.p < level]:
        rest = [group for group in every if group not in given]
        bench = kind(graph, scenario, [factor for group in given for factor in group.factors])
        outcomes |= dict(zip(rest, bench.run(rest, level), strict=True))
    return Tests(graph, scenario, level, outcomes, given)


def tests_of(posterior: Posterior, level: float) -> Tests:
    """They are run once for each level."""
    check_level(level)
    if (key := (Tests, level)) not in posterior.memo:
        posterior.memo[key] = run_tests(*linear_graph(posterior.fitted), level, wide=is_wide(posterior))
    tests: Tests = posterior.memo[key]
    return tests


def verdict_of(p: float, bar: float) -> str:
    """The word for a p-value."""
    return "untestable" if np.isnan(p) else "conflict" if p < bar else "consistent"
