"""From the stages to one set of joint draws."""

from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from metamodel.batches.workers import cores
from metamodel.diagnostics import Diagnostic
from metamodel.errors import InputError
from metamodel.graph import Graph
from metamodel.inference.engines import solve
from metamodel.inference.labels import all_nodes
from metamodel.inference.marginals import Floats
from metamodel.inference.nonlinear.conditional import Conditional
from metamodel.inference.nonlinear.engines import DRAWS, FEWEST_DRAWS, MOST_VALUES
from metamodel.inference.nonlinear.solution import DrawnSolution
from metamodel.inference.solution import Solution
from metamodel.inference.staged.downstream import Downstream
from metamodel.inference.staged.stages import Stage, stages

FEWEST_PAIRS = 500
"""The chains of one state of the switches need so many to learn from each other."""


@dataclass(frozen=True)
class _Sample:
    """Joint draws of what the stages so far have settled: series by draw and slice, and the states of switches."""

    series: dict[str, Floats]
    states: pd.DataFrame

    def __getitem__(self, rows: NDArray[np.intp]) -> _Sample:
        states = self.states.iloc[rows].reset_index(drop=True)
        return _Sample({name: values[rows] for name, values in self.series.items()}, states)

    def extended(self, stage: Stage, values: Floats, states: list[dict[str, str]]) -> _Sample:
        blocks = np.split(values, np.cumsum([stage.graph[name].count for name in stage.drawn], dtype=int), axis=1)[:-1]
        settled = {name: [own[name] for own in states] for name in stage.switches}
        return _Sample(self.series | dict(zip(stage.drawn, blocks, strict=True)), self.states.assign(**settled))


def solve_staged(graph: Graph, seed: int = 0) -> Solution:
    """Solve the first stage by any engine, and draw each later one given each of its draws."""
    first, *later = stages(graph)
    if not later:
        return solve(replace(graph, trust={}), seed)
    rng, nodes = np.random.default_rng(seed), all_nodes(graph.shown)
    count, solution = int(np.clip(MOST_VALUES // len(nodes), FEWEST_DRAWS, DRAWS)), solve(first.graph, seed)
    components, values = solution.draws(_nodes(first), count, rng)
    sample = _Sample({}, pd.DataFrame(index=range(count)))
    sample = sample.extended(first, values, [solution.states[component] for component in components])
    diagnostics = _of_stage(1, solution.diagnostics)
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(cores()) as pool:
        for number, stage in enumerate(later, 2):
            if stage.drawn or stage.switches:  # a model in a feedback loop may have been needed whole
                sample, found = _advanced(sample, stage, rng, pool)
                diagnostics += _of_stage(number, found)
    known = {tuple(scenario.states.values()): index for index, scenario in enumerate(graph.scenarios())}
    scenarios = np.array([known[tuple(states)] for states in sample.states[list(graph.switches)].to_numpy()])
    values = np.column_stack([sample.series[series.name] for series in graph.shown])
    return DrawnSolution(graph, "staged", nodes, values, scenarios, diagnostics)


def _advanced(
    sample: _Sample, stage: Stage, rng: np.random.Generator, pool: Executor
) -> tuple[_Sample, list[Diagnostic]]:
    """Each state of the earlier switches that matter here has a graph of its own."""
    count, shared = len(sample.states), [name for name in stage.graph.switches if name in sample.states]
    groups = sample.states.groupby(shared).indices.values() if shared else [np.arange(count)]
    chosen, values, states, usable, diagnostics = [], [], [], [], []
    for rows in groups:
        conditional = Conditional(stage.in_states(dict(sample.states.loc[rows[0], shared])), stage.given)
        size = len(rows)
        if conditional.priors:
            rows = np.resize(rng.permutation(rows), max(FEWEST_PAIRS, (size + 1) // 2)).repeat(2)
        given = {name: sample.series[name][rows, slice(None) if stage.graph[name].clock else 0] for name in stage.given}
        drawn, scenarios, logs, found = Downstream(conditional, given, len(rows), _nodes(stage), rng, pool).draw()
        chosen.append(rows[:size])
        values.append(drawn[:size])
        usable.append(np.isfinite(logs[:size]))
        states += [conditional.scenarios[index].states for index in scenarios[:size]]
        diagnostics += found
    finite = np.isfinite(table := np.concatenate(values))
    kept = np.concatenate(usable) & finite[:, finite.any(axis=0)].all(axis=1)
    if not kept.any():
        reason = conditional.why_failed(given | conditional.prior_draws(len(rows), rng))
        raise InputError(f"downstream of a coupler or model with low trust, no draw can explain the data: {reason}.")
    if not kept.all():
        meaning = "Given these upstream draws a downstream model has no result, and they are left out."
        diagnostics.append(Diagnostic("share of undefined draws", float(1 - kept.mean()), 0.01, meaning))
    return sample[np.concatenate(chosen)].extended(stage, table, states)[np.flatnonzero(kept)], diagnostics


def _nodes(stage: Stage) -> NDArray[np.intp]:
    return all_nodes([stage.graph[name] for name in stage.drawn]) if stage.drawn else np.zeros(0, np.intp)


def _of_stage(number: int, diagnostics: list[Diagnostic]) -> list[Diagnostic]:
    """The worst of each name."""
    worst = {check.name: check for check in sorted(diagnostics, key=lambda check: (not check.passed, check.value))}
    return [replace(check, name=f"{name} in stage {number}") for name, check in worst.items()]
