"""The highest point of a target, by differential evolution and then the gradient."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import Field
from scipy.optimize import differential_evolution, minimize
from threadpoolctl import threadpool_limits

from metamodel.batches.workers import as_executor, cores, slots
from metamodel.diagnostics import Diagnostic
from metamodel.priors.base import Floats
from metamodel.progress import meter
from metamodel.sampling.density import Density
from metamodel.sampling.target import Target
from metamodel.spec import Spec, Whole

GENERATIONS, SETTLED = 1000, 0.01
"""A population evolves until the sd of its log densities is that small, or for so many generations."""
SAME = 0.1
"""Log densities that differ by less are equally good: a 95% interval reaches to a difference of 1.92."""


@dataclass(frozen=True, eq=False)
class Optimum:
    """Where each run ended, best first. `heights` are what was maximised; `needed` runs must reach the best."""

    points: Floats
    heights: Floats
    log_likelihood: Floats
    needed: int
    evaluations: int

    @property
    def reached(self) -> int:
        """How many runs are as good as the best, itself included."""
        return int((self.heights >= self.heights[0] - SAME).sum())

    @property
    def diagnostics(self) -> list[Diagnostic]:
        meaning = (
            f"The best {self.needed} independent runs must reach the same log density, or a better optimum may have "
            "been missed. Allow more rounds, or narrow the priors."
        )
        return [Diagnostic("gap between runs", float(self.heights[0] - self.heights[self.needed - 1]), SAME, meaning)]


class _Search(Spec):
    prior: bool = Field(strict=True)
    seed: Whole = Field(ge=0)
    runs: Whole = Field(ge=2, le=1000)
    rounds: Whole = Field(ge=1, le=10)

    def heights(self, density: Density, points: Floats) -> Floats:
        prior, likelihood = density.log_posterior(points)
        return likelihood + prior if self.prior else likelihood

    def evolve(self, density: Density, size: int, rng: np.random.Generator, tick: Callable[[], None]) -> Floats:
        """The best of a population from the prior. Where that has no bound, the search ends far out in its tail.

        A population gathers on the widest of its good hills, so some of its first members also climb their own.
        """
        space = density.space
        ends = space.quantile(np.outer([1e-12, 1 - 1e-12], np.ones(len(space))))
        box = np.where(np.isfinite([space.lower, space.upper]), [space.lower, space.upper], ends.clip(-1e300, 1e300))
        points, likelihood = density.prior_draws(4 * size, rng)
        points = points[np.argsort(likelihood == -np.inf, kind="stable")[:size]]

        def costs(columns: Floats) -> Floats:
            tick()
            return -self.heights(density, columns.T.clip(*box))

        with np.errstate(over="ignore", invalid="ignore"):
            found = differential_evolution(
                costs,
                box.T,
                strategy="randtobest1bin",
                maxiter=GENERATIONS,
                tol=0,
                atol=SETTLED,
                recombination=0.9,
                init=points,
                polish=False,
                updating="deferred",
                vectorized=True,
                seed=rng,
            )
        climbed = [self.polish(density, point, 50) for point in points[: size // max(8, len(space))]]
        ends = np.array([found.x.clip(*box), *climbed])
        return np.asarray(ends[self.heights(density, ends).argmax()])

    def polish(self, density: Density, start: Floats, gradients: int = 1000) -> Floats:
        """The top of the hill that a point is on, or as near as about so many `gradients` lead."""
        space, lowest = density.space, self.heights(density, start[None])[0]

        def point_at(steps: Floats) -> Floats:
            return (start + steps * space.widths).clip(space.lower, space.upper)[None]

        def cost(steps: Floats) -> tuple[float, Floats]:
            value, slope = density.gradient(point := point_at(steps))
            if self.prior:
                value, slope = value + space.log_prior(point), slope + space.prior_gradient(point)
            if not (np.isfinite(value[0]) and np.isfinite(slope).all()):
                return 1.0, np.zeros(len(space))  # worse than the start; at infinity the line search would give up
            return lowest - value[0], -slope[0] * space.widths

        if lowest == -np.inf:
            return start
        bounds = np.transpose((np.array([space.lower, space.upper]) - start) / space.widths)
        options = {"maxfun": gradients, "maxcor": 30, "ftol": 1e-8}
        end = point_at(minimize(cost, 0 * start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x)
        return end[0] if self.heights(density, end)[0] > lowest else start


def maximise(
    target: Target,
    *,
    prior: bool = True,
    seed: int = 0,
    runs: int = 4,
    rounds: int = 3,
    executor: Any = None,
    label: str = "Searching",
) -> Optimum:
    """Maximise the posterior density in the coordinates of the space or, with no `prior`, the likelihood in its bounds.

    Each round adds `runs` with twice the population, until more than half that number have reached the best point.
    An approximate target does the search, and the exact one the end. One seed gives one result, on any `executor`.
    """
    search, ends = _Search(prior=prior, seed=seed, runs=runs, rounds=rounds), []
    # On a busy machine, the threads of BLAS make each small step of L-BFGS-B take milliseconds.
    with ThreadPoolExecutor(cores()) as own, threadpool_limits(1, "blas"):
        pool = own if executor is None else as_executor(executor)
        target = target if target.divisible else target.on(executor)
        rough, exact = (Density(one, pool, slots(pool)) for one in (target, target.exact()))
        exact.refuse_noise("a point estimate")
        used = [rough, exact]
        for level in range(search.rounds):
            size = 2**level * max(64, 4 * len(target.space))
            with meter(search.runs * GENERATIONS, f"{label}, round {level + 1}") as advance:
                for run in range(search.runs):
                    ticks = [1] * GENERATIONS

                    def tick(ticks: list[int] = ticks) -> None:
                        advance(ticks.pop() if ticks else 0)

                    while True:
                        best = search.evolve(rough, size, np.random.default_rng([search.seed, level, run]), tick)
                        close = np.isclose(rough.log_likelihood(best[None]), exact.log_likelihood(best[None]), 0, 0.5)
                        if close.all() or not (finer := rough.target.finer()):
                            break
                        used.append(rough := Density(finer, pool, slots(pool)))
                    ends.append(search.polish(exact, best))
                    advance(len(ticks))
            heights = search.heights(exact, np.array(ends))
            points = np.array(ends)[order := np.argsort(-heights, kind="stable")]
            likelihood, count = exact.log_likelihood(points), sum(one.evaluations for one in used)
            result = Optimum(points, heights[order], likelihood, search.runs // 2 + 1, count)
            if result.reached >= result.needed:
                break
    return result
