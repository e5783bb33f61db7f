"""From draws of the sampled variables to a posterior, by the first engine whose weights can be trusted."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import logsumexp
from threadpoolctl import threadpool_limits

from metamodel.batches.workers import cores
from metamodel.diagnostics import Diagnostic, failure_of
from metamodel.errors import InputError
from metamodel.graph import Graph
from metamodel.inference.labels import all_nodes
from metamodel.inference.marginals import quietly
from metamodel.inference.nonlinear.conditional import Conditional, Draws
from metamodel.inference.nonlinear.proposals import Points, Sampled, linearised, sampled
from metamodel.inference.nonlinear.solution import DrawnSolution
from metamodel.inference.nonlinear.weights import GOOD, checks, share
from metamodel.progress import progress
from metamodel.sampling import Density
from metamodel.sampling.population import resampled

DRAWS, FEWEST_DRAWS, MOST_VALUES = 4000, 1000, 40_000_000
CHUNK = 256
MOVES = (8, 32, 128, 512)


def solve_nonlinear(graph: Graph, seed: int = 0, engine: str | None = None, *, rough: bool = False) -> DrawnSolution:
    """By the engine ``linearised`` if its weights allow, and otherwise by ``sampled``. A `rough` one gives up early."""
    return _solve(graph, seed, engine, rough)[0]


@quietly
def _solve(graph: Graph, seed: int, engine: str | None, rough: bool = False) -> tuple[DrawnSolution, float]:
    """The solution, and the log density of all observations."""
    conditional, rng = Conditional(graph), np.random.default_rng(seed)
    count = int(np.clip(MOST_VALUES // len(all_nodes(graph.shown)), FEWEST_DRAWS, DRAWS))
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(cores()) as pool:
        complete = _Completion(conditional, pool, MOVES[: 1 if rough else None], rng)
        if not conditional.priors:
            return complete(Points("linearised", {}, np.zeros(count)))
        density = Density(Sampled(conditional, scores=True), pool, cores())
        points = linearised(density, count, rng) if engine != "sampled" else None
        return complete(points or sampled(conditional, count, seed, 1 if rough else 6))


class _Completion:
    """Draws all the other variables, with as many moves as even out the weights."""

    def __init__(
        self, conditional: Conditional, pool: ThreadPoolExecutor, efforts: tuple[int, ...], rng: np.random.Generator
    ) -> None:
        self.conditional, self.pool, self.rng, self.graph = conditional, pool, rng, conditional.graph
        self.nodes, self.efforts = all_nodes(self.graph.shown), (0, *efforts)

    def _draw(self, points: Points, moves: int) -> Draws:
        sets = len(points.log_weights)

        def part(start: int, rng: np.random.Generator) -> Draws:
            chunk = {name: column[start : start + CHUNK] for name, column in points.values.items()}
            return self.conditional.draw(chunk, rng, self.nodes, sets=min(CHUNK, sets - start), moves=moves)

        starts = range(0, sets, CHUNK)
        futures = [self.pool.submit(part, *task) for task in zip(starts, self.rng.spawn(len(starts)), strict=True)]
        try:
            parts = [future.result() for future in progress(futures, "Drawing")]
        finally:
            for future in futures:
                future.cancel()
        return Draws(*map(np.concatenate, zip(*parts, strict=True)))

    def __call__(self, points: Points) -> tuple[DrawnSolution, float]:
        """The solution, and the log density of all observations."""
        for moves in self.efforts:
            drawn = self._draw(points, moves)
            logs = np.nan_to_num(points.log_weights + drawn.log_weights, nan=-np.inf, neginf=-np.inf, posinf=-np.inf)
            weighing = checks(logs, "draws")
            if self.conditional.linear or (share(logs) >= GOOD / 2 and not failure_of(weighing)):
                break
        if logs.max() == -np.inf:
            raise InputError(f"no draw can explain the data: {self.conditional.why_failed(points.values)}.")
        weights, finite = np.exp(logs - logs.max()), np.isfinite(drawn.values)
        defined, diagnostics = finite[:, finite.any(axis=0)].all(axis=1), [*points.diagnostics, *weighing]
        if (undefined := float(weights[~defined].sum() / weights.sum())) > 0:
            column = int(np.where(finite.any(axis=0), (~finite).sum(axis=0), 0).argmax())
            where = self.graph.describe(int(self.nodes[column]))
            meaning = f"In these, {where} is no number, and they are left out. Look for a failed run, a log or a root."
            diagnostics.append(Diagnostic("share of undefined draws", undefined, 0.01, meaning))
        rows = resampled(weights * defined if undefined < 1 else weights, len(logs), self.rng)
        level = points.log_level + float(logsumexp(logs)) - math.log(len(logs))
        draws, evidence = (self.nodes, drawn.values[rows], drawn.states[rows]), partial(_evidence, self.graph, level)
        return DrawnSolution(self.graph, points.engine, *draws, diagnostics, evidence), level


def _evidence(graph: Graph, level: float) -> float:
    """The density of all observations, over that of the agreements and of the models' own data."""
    rest = tuple(factor for factor in graph.factors if factor.target or factor.origin.kind != "evidence")
    if len(rest) == len(graph.factors):
        return 0.0
    if all(factor.target for factor in rest):
        return math.nan if graph.flat() else level
    try:
        solution, given = _solve(replace(graph, factors=rest, memo={}), 0, None)
    except InputError:
        return math.nan
    return math.nan if failure_of(solution.diagnostics) else level - given
