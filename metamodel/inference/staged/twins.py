"""Many posteriors at once, with two Markov chains for each.

The difference between twins has the shape of their posterior, wherever that lies. So the differences of the others are
good steps (differential evolution; ter Braak, Stat Comput 16:239), and its memory tells whether the chains have mixed.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from metamodel.diagnostics import Diagnostic
from metamodel.inference.marginals import Floats, quietly
from metamodel.progress import meter
from metamodel.sampling import Space
from metamodel.sampling.mixture import Mixture

MOST_STEPS, MOST_ANNEALING = 2000, 500
MEMORY, DRIFT = 0.1, 0.1
ROUNDS = 3
"""How often the chains must forget where they were."""
Likelihood = Callable[[Floats, NDArray[np.intp]], tuple[Floats, Floats]]
"""From points and their chains to the log likelihood of each, and a row of values that go with it."""


class Twins:
    """Chains `2i` and `2i + 1` have the same posterior. They start from the prior."""

    def __init__(self, space: Space, count: int, likelihood: Likelihood, rng: np.random.Generator) -> None:
        self.space, self.rng, self._size = space, rng, 2.38 / math.sqrt(2 * len(space))
        self.points = space.draw(count, rng)
        self.use(likelihood)

    def use(self, likelihood: Likelihood) -> None:
        """Go on with another likelihood. The logarithm of an unbiased estimate serves as well as the exact one."""
        self._likelihood = likelihood
        logs, self.values = likelihood(self.points, np.arange(len(self.points)))
        self.logs = _usable(logs)

    @quietly
    def anneal(self) -> None:
        """Bring the likelihood in by powers, each of which weighs one twin against the other by about e."""
        power = 0.0
        with meter(MOST_ANNEALING, "Annealing the downstream parameters") as advance:
            for step in range(MOST_ANNEALING):
                gaps = abs(np.diff(self.logs.reshape(-1, 2)))
                gap = np.median(gaps[np.isfinite(gaps)]) if np.isfinite(gaps).any() else 0.0
                if step % 3 == 0 and (power := power + 1 / max(gap, 1e-9)) >= 1:
                    return
                self._step(step, power)
                advance(1)

    @quietly
    def mix(self) -> list[Diagnostic]:
        """Run until the twins have forgotten their differences several times, and their density rises no more."""
        rounds, start, drift = 0, self._state(), math.inf
        with meter(MOST_STEPS, "Sampling the downstream parameters") as advance:
            for step in range(MOST_STEPS):
                self._step(step, 1.0)
                advance(1)
                now = self._state()
                if _memory(start[0], now[0]) <= MEMORY:
                    rounds, drift, start = rounds + 1, _drift(start[1], now[1]), now
                    if rounds >= ROUNDS and drift <= DRIFT:
                        break
        memory, longest = (step + 1) / rounds if rounds else math.inf, MOST_STEPS / ROUNDS
        remedy = "Narrower priors in the downstream models, or two-way trust, would help."
        return [
            Diagnostic("memory of the chains", memory, longest, f"The steps that it takes to forget a start. {remedy}"),
            Diagnostic("drift of the chains", drift, DRIFT, f"The last rise of their log density, in sds. {remedy}"),
        ]

    def _state(self) -> tuple[Floats, Floats]:
        """Each pair's difference in every coordinate and in the log density, and the log densities."""
        logs = self.logs + self.space.log_prior(self.points)
        both = np.column_stack([self.points, logs])
        return both[::2] - both[1::2], logs

    def _step(self, step: int, power: float) -> None:
        rng, points, count = self.rng, self.points, len(self.points)
        others = (np.arange(count) + rng.integers(2, count - 1, count)) % count
        if step % 5 == 4:  # from anywhere that the others are, which frees a chain that is alone in a poor mode
            mixture = Mixture(points[rng.permutation(count)[:1000]], self.space.widths, rng)
            proposed = mixture.draw(count, rng)
            odds = mixture.log_density(points) - mixture.log_density(proposed)
        else:  # a whole difference leads from one mode to another
            sizes = np.where(rng.random(count) < 0.15, 1.0, self._size * np.exp(rng.uniform(-1.5, 0.5, count)))
            proposed, odds = points + sizes[:, None] * (points[others] - points[others ^ 1]), np.zeros(count)
        odds += self.space.log_prior(proposed) - self.space.log_prior(points)
        inside = np.flatnonzero(odds > -np.inf)
        logs, values = self._likelihood(proposed[inside], inside)
        taken = np.log(rng.random(len(inside))) < odds[inside] + power * (_usable(logs) - self.logs[inside])
        chains = inside[taken]
        points[chains], self.logs[chains], self.values[chains] = proposed[chains], logs[taken], values[taken]
        if step % 5 != 4:
            self._size = float(np.clip(self._size * math.exp(len(chains) / count - 0.3), 0.03, 2))


def _usable(logs: Floats) -> Floats:
    return np.where(np.isfinite(logs), logs, -np.inf)


def _memory(before: Floats, after: Floats) -> float:
    """The largest correlation of any column with itself."""
    both = np.isfinite(before + after).all(axis=1)
    before, after = before[both], after[both]
    scales = np.sqrt(np.square(before).sum(axis=0) * np.square(after).sum(axis=0))
    return float(np.nan_to_num((before * after).sum(axis=0) / scales).max())


def _drift(before: Floats, after: Floats) -> float:
    rises = (after - before)[np.isfinite(after - before)]
    return float(np.nan_to_num(abs(rises.mean()) / rises.std())) if len(rises) else math.inf
