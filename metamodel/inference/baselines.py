"""What a posterior is compared with: each surrogate alone, with its own inputs or with those of the metamodel."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from metamodel.formulas import NonlinearError
from metamodel.graph import Graph
from metamodel.graph.factor import REFERENCES
from metamodel.inference.labels import all_nodes
from metamodel.inference.marginals import Marginals
from metamodel.inference.solution import Solution
from metamodel.inference.sparse import SparseSolution, solve_exactly

if TYPE_CHECKING:
    from metamodel.inference.nonlinear.solution import DrawnSolution

RUNS = 1000


def alone(graph: Graph) -> Marginals:
    """Each node in its surrogate alone. NaN for references, and for what depends on an input with no distribution."""
    separate = graph.alone()
    try:
        marginals = solve_exactly(separate, proper=False).marginals
    except NonlinearError:
        lost = [graph[name] for name in separate.downstream(separate.flat())]
        return drawn_alone(graph).without(lost).marginals
    for name in separate.downstream(separate.flat()):
        marginals.means[:, graph[name].nodes] = marginals.sds[:, graph[name].nodes] = np.nan
    return marginals


def drawn_alone(graph: Graph) -> DrawnSolution:
    """The surrogates alone, each given its own data."""
    from metamodel.inference.nonlinear.engines import solve_nonlinear

    key = ("alone", graph.own, *graph.constants.values(), *(switch.value for switch in graph.switches.values()))
    if key not in graph.memo:
        graph.memo[key] = solve_nonlinear(graph.alone())
    solution: DrawnSolution = graph.memo[key]
    return solution


def under_same_inputs(solution: Solution) -> Marginals:
    """Each node in its surrogate alone, when the inputs have their joint posterior. NaN for references."""
    graph = solution.graph
    if solution.engine != "exact":
        return _drawn_under(solution)
    if isinstance(solution, SparseSolution) and all(graph.role(series.name) != "input" for series in graph.shown):
        return alone(graph)
    doubled, copies = graph.with_shadows()
    nodes = np.arange(graph.size)
    for name, copy in copies.items():
        nodes[graph[name].nodes] = doubled.nodes(copy)
    try:
        marginals = solve_exactly(doubled, proper=False).marginals[nodes]
    except NonlinearError:
        return _drawn_under(solution)
    for series in graph.series.values():
        if series.model == REFERENCES:
            marginals.means[:, series.nodes] = marginals.sds[:, series.nodes] = np.nan
    return marginals


def _drawn_under(solution: Solution) -> Marginals:
    from metamodel.inference.nonlinear.conditional import Conditional
    from metamodel.inference.nonlinear.solution import DrawnSolution, drawn_series

    graph, rng = solution.graph, np.random.default_rng(0)
    inputs = [series for series in graph.shown if graph.role(series.name) == "input" and series.model != REFERENCES]
    if not inputs:
        return alone(graph)
    values, separate = drawn_series(solution, inputs, RUNS, rng), graph.alone()
    informed = {name for factor in separate.factors if not factor.target for name in factor.origin.variables}
    values |= (
        drawn_series(drawn_alone(graph), [graph[name] for name in sorted(informed)], RUNS, rng) if informed else {}
    )
    conditional, nodes = Conditional(separate, values), all_nodes(graph.shown)
    drawn = conditional.draw(values | conditional.prior_draws(RUNS, rng), rng, nodes)
    finite = np.isfinite(drawn.values)
    kept = finite[:, finite.any(axis=0)].all(axis=1)
    kept |= not kept.any()
    return DrawnSolution(graph, "linearised", nodes, drawn.values[kept], drawn.states[kept]).marginals
