"""The two engines. They differ in how they draw the sampled variables, and share all that follows."""

from __future__ import annotations

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from scipy.special import logsumexp, ndtr
from threadpoolctl import threadpool_limits

from metamodel.batches.workers import cores
from metamodel.diagnostics import Diagnostic, failure_of
from metamodel.errors import InputError
from metamodel.graph import Graph
from metamodel.inference.labels import all_nodes
from metamodel.inference.marginals import Floats, quietly
from metamodel.inference.nonlinear.conditional import STANDARD, Conditional, Draws
from metamodel.inference.nonlinear.modes import Modes
from metamodel.inference.nonlinear.solution import DrawnSolution
from metamodel.inference.nonlinear.weights import checks, share
from metamodel.progress import progress
from metamodel.sampling import Density, Space, Target, sample
from metamodel.sampling.mixture import Mixture
from metamodel.sampling.population import effective, resampled, thinned

DRAWS, FEWEST_DRAWS, MOST_VALUES = 4000, 1000, 40_000_000
CHUNK, TRIAL, ADAPTATIONS = 256, 512, 6
GOOD, USABLE = 0.5, 0.1
"""Effective shares of the draws."""
MOVES = (8, 32, 128, 512)


class Sampled(Target):
    """With `scores`, each coordinate is the standard normal that has the same quantile as its variable."""

    def __init__(self, conditional: Conditional, *, scores: bool = False) -> None:
        self.conditional, self.scores = conditional, scores
        self.space = Space(dict.fromkeys(conditional.priors, STANDARD) if scores else conditional.priors)

    def values(self, points: Floats) -> dict[str, Floats]:
        """As the conditional takes them."""
        columns = zip(self.conditional.priors.items(), self.space.natural(points).T, strict=True)
        return {
            name: prior.quantile(ndtr(column)) if self.scores and prior is not STANDARD else column
            for (name, prior), column in columns
        }

    def log_likelihood(self, points: Floats) -> Floats:
        return self.conditional.log_likelihood(self.values(points))

    def gradient(self, points: Floats) -> tuple[Floats, Floats]:
        """By differences to one side, which take half the work."""
        steps = 1e-5 * self.space.widths * np.where(points + 1e-5 * self.space.widths < self.space.upper, 1, -1)
        near = points[:, None] + steps[:, None] * np.eye(len(self.space) + 1, len(self.space), -1)
        found = self.log_likelihood(near.reshape(-1, len(self.space))).reshape(len(points), -1)
        with np.errstate(invalid="ignore"):
            return found[:, 0], (found[:, 1:] - found[:, :1]) / steps

    def why_failed(self, point: Floats) -> str:
        return self.conditional.why_failed(self.values(point[None]))


@dataclass
class _Points:
    """Values of the sampled variables. Their `log_weights` still lack the likelihood."""

    engine: str
    values: dict[str, Floats]
    log_weights: Floats
    log_level: float = 0.0
    """What the log of the mean weight lacks of the log density of all observations."""
    diagnostics: list[Diagnostic] = field(default_factory=list)


def solve_nonlinear(graph: Graph, seed: int = 0, engine: str | None = None, *, rough: bool = False) -> DrawnSolution:
    """By the engine ``linearised`` if its weights allow, and otherwise by ``sampled``. A `rough` one gives up early."""
    return _solve(graph, seed, engine, rough)[0]


def _solve(graph: Graph, seed: int, engine: str | None, rough: bool = False) -> tuple[DrawnSolution, float]:
    conditional, rng, nodes = Conditional(graph), np.random.default_rng(seed), all_nodes(graph.shown)
    count = int(np.clip(MOST_VALUES // len(nodes), FEWEST_DRAWS, DRAWS))
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(cores()) as pool:

        def draw(values: dict[str, Floats], sets: int, moves: int) -> Draws:
            def part(start: int, own: np.random.Generator) -> Draws:
                chunk = {name: column[start : start + CHUNK] for name, column in values.items()}
                return conditional.draw(chunk, own, nodes, sets=min(CHUNK, sets - start), moves=moves)

            starts = range(0, sets, CHUNK)
            futures = [pool.submit(part, *task) for task in zip(starts, rng.spawn(len(starts)), strict=True)]
            try:
                parts = [future.result() for future in progress(futures, "Drawing")]
            finally:
                for future in futures:
                    future.cancel()
            return Draws(*map(np.concatenate, zip(*parts, strict=True)))

        attempts: list[Callable[[], _Points | None]] = [lambda: _Points("linearised", {}, np.zeros(count))]
        if conditional.priors:
            density = Density(Sampled(conditional, scores=True), pool, cores())
            attempts = [partial(_linearised, density, count, rng), partial(_sampled, conditional, count, seed, rough)]
            attempts = attempts[1:] if engine == "sampled" else attempts
        for attempt in attempts:
            if (points := attempt()) is not None:
                solution, level = _completed(graph, conditional, points, draw, MOVES[: 1 if rough else None], rng)
                if rough or not failure_of(solution.diagnostics[len(points.diagnostics) :][:2]):  # of the weights
                    break
    return solution, level


@quietly
def _linearised(density: Density, count: int, rng: np.random.Generator) -> _Points | None:
    """From normal approximations at the modes or, where those are poor, from a mixture that is fitted to their draws."""
    target, modes = density.target, Modes(density, rng)
    assert isinstance(target, Sampled)

    def weighted(proposal: Modes | Mixture, size: int) -> tuple[Floats, Floats, Floats]:
        prior, likelihood = density.log_posterior(points := proposal.draw(size, rng))
        return points, likelihood, prior + likelihood - proposal.log_density(points)

    if not modes.complete:
        return None
    points, _, logs = weighted(modes, TRIAL)
    best: tuple[float, Modes | Mixture] = share(logs), modes
    for _ in range(ADAPTATIONS):
        if best[0] >= GOOD or logs.max() == -np.inf:
            break
        # Without their largest weights the draws are more varied. Those from the modes keep a light one covered.
        weights = np.exp(np.minimum(logs, np.sort(logs[logs > -np.inf])[-25:][0]) - logs.max()) + 1e-300
        size = int(np.clip(effective(weights / weights.max()), 100, 1000))
        cloud = np.concatenate([points[resampled(weights, size, rng)], modes.draw(size // 10, rng)])
        points, _, logs = weighted(mixture := Mixture(cloud, target.space.widths, rng), 4 * TRIAL)
        best = max(best, (share(logs), mixture), key=lambda tried: tried[0])
    found, proposal = best
    if found >= GOOD:
        points = proposal.draw(count, rng)
        return _Points(
            "linearised", target.values(points), target.space.log_prior(points) - proposal.log_density(points)
        )
    if found < USABLE:
        return None
    points, likelihood, logs = weighted(proposal, int(GOOD * count / found))
    if failure_of(diagnostics := checks(logs, "parameters")):
        return None
    rows = resampled(np.exp(logs - logs.max()), count, rng)
    level = float(logsumexp(logs)) - math.log(len(logs))
    return _Points("linearised", target.values(points[rows]), -likelihood[rows], level, diagnostics)


def _sampled(conditional: Conditional, count: int, seed: int, rough: bool) -> _Points:
    drawn = sample(target := Sampled(conditional), seed=seed, rounds=1 if rough else 6, label="Sampling the parameters")
    assert drawn.log_evidence is not None
    points, likelihood = (
        thinned(drawn.draws.reshape(-1, len(target.space)), count),
        thinned(drawn.log_likelihood.ravel(), count),
    )
    return _Points("sampled", target.values(points), -likelihood, drawn.log_evidence, drawn.diagnostics)


@quietly
def _completed(
    graph: Graph,
    conditional: Conditional,
    points: _Points,
    draw: Callable[[dict[str, Floats], int, int], Draws],
    efforts: tuple[int, ...],
    rng: np.random.Generator,
) -> tuple[DrawnSolution, float]:
    """Draw all the rest, with as many moves as even out the weights."""
    count, drawn = len(points.log_weights), draw(points.values, len(points.log_weights), 0)
    for moves in efforts:
        inner = drawn.log_weights - drawn.log_likelihood
        if conditional.linear or not np.isfinite(inner).any() or share(inner) >= GOOD / 2:
            break
        drawn = draw(points.values, count, moves)
    logs = np.nan_to_num(points.log_weights + drawn.log_weights, nan=-np.inf, neginf=-np.inf, posinf=-np.inf)
    if logs.max() == -np.inf:
        raise InputError(f"no draw can explain the data: {conditional.why_failed(points.values)}.")
    weights, finite = np.exp(logs - logs.max()), np.isfinite(drawn.values)
    defined = finite[:, finite.any(axis=0)].all(axis=1)
    diagnostics = [*points.diagnostics, *checks(logs, "draws")]
    if (lost := float(weights[~defined].sum() / weights.sum())) > 0:
        column = int(np.where(finite.any(axis=0), (~finite).sum(axis=0), 0).argmax())
        where = graph.describe(int(all_nodes(graph.shown)[column]))
        meaning = f"In these, {where} is no number, and they are left out. Look for a failed run, a log or a root."
        diagnostics.append(Diagnostic("share of undefined draws", lost, 0.01, meaning))
    rows = resampled(weights * defined if lost < 1 else weights, count, rng)
    level = points.log_level + float(logsumexp(logs)) - math.log(count)
    evidence = partial(_evidence, graph, level)
    values, states = drawn.values[rows], drawn.states[rows]
    return DrawnSolution(graph, points.engine, all_nodes(graph.shown), values, states, diagnostics, evidence), level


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
