"""A later stage: one draw of its variables for each draw of those upstream."""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from functools import partial

import numpy as np
from numpy.typing import NDArray

from metamodel.diagnostics import Diagnostic
from metamodel.inference.marginals import Floats, quietly
from metamodel.inference.nonlinear.conditional import Conditional
from metamodel.inference.nonlinear.engines import CHUNK, MOVES
from metamodel.inference.nonlinear.proposals import Sampled
from metamodel.inference.nonlinear.weights import GOOD, REMEDY, checks, share
from metamodel.inference.staged.twins import Twins
from metamodel.progress import meter

Rows = NDArray[np.intp]
MOST_TRIALS, STUCK = 100, 0.01
EVEN = 0.999
"""With this effective share, weights would move no mean by more than about 0.03 sd."""


class Downstream:
    """`given` has so many draws. If the conditional samples anything, draws `2i` and `2i + 1` must be the same.

    No draw is weighted against another, since that would carry information upstream. Each has a chain of its own.
    """

    def __init__(
        self,
        conditional: Conditional,
        given: Mapping[str, Floats],
        count: int,
        nodes: Rows,
        rng: np.random.Generator,
        pool: Executor,
    ) -> None:
        self.conditional, self.given, self.nodes, self.rng, self.pool = conditional, given, nodes, rng, pool
        self._all, self._moves = np.arange(count), 0
        self._target = Sampled(conditional) if conditional.priors else None

    @quietly
    def draw(self) -> tuple[Floats, Rows, Floats, list[Diagnostic]]:
        """The values at the nodes, the scenario and the log likelihood of each draw; and diagnostics."""
        points, twins, diagnostics = np.zeros((len(self._all), 0)), None, []
        if self._target:
            twins = Twins(self._target.space, len(self._all), self._laplace, self.rng)
            twins.anneal()
            diagnostics, points = twins.mix(), twins.points
        for self._moves in MOVES:
            logs, values = self._weighted(points, self._all)
            inner = logs - values[:, -1]
            if self.conditional.linear or not np.isfinite(inner).any() or share(inner) >= GOOD:
                break
        if not self.conditional.linear and np.isfinite(inner).any() and share(inner) < EVEN:
            if twins:
                twins.use(self._weighted)
                diagnostics, logs, values = twins.mix(), twins.logs, twins.values
            else:
                diagnostics = [self._retry(points, logs, values)]
            diagnostics += checks(inner, "draws")
        return values[:, :-2], values[:, -2].astype(np.intp), logs, diagnostics

    def _retry(self, points: Floats, logs: Floats, values: Floats) -> Diagnostic:
        """Independent Metropolis proposals, until nearly every draw has been replaced three times."""
        moved, stuck = np.zeros(len(logs)), 1.0
        logs[np.isnan(logs)] = -np.inf
        with meter(MOST_TRIALS, "Drawing the downstream models") as advance:
            for _ in range(MOST_TRIALS):
                new, proposed = self._weighted(points, self._all)
                taken = np.log(self.rng.random(len(logs))) < new - logs
                logs[taken], values[taken] = new[taken], proposed[taken]
                moved += taken
                advance(1)
                if (stuck := float(np.mean(moved[logs > -np.inf] < 3))) <= STUCK:
                    break
        return Diagnostic("share of stuck draws", stuck, STUCK, f"Their linearisation is too poor to correct. {REMEDY}")

    def _laplace(self, points: Floats, rows: Rows) -> tuple[Floats, Floats]:
        logs = self._in_chunks(points, rows, lambda values, sets, rng: self.conditional.log_likelihood(values))
        return logs, np.zeros((len(rows), 0))

    def _weighted(self, points: Floats, rows: Rows) -> tuple[Floats, Floats]:
        """An unbiased likelihood. With it go the values at the nodes, the scenario and Laplace's log likelihood."""

        def work(values: dict[str, Floats], sets: int, rng: np.random.Generator) -> Floats:
            drawn = self.conditional.draw(values, rng, self.nodes, sets=sets, moves=self._moves)
            return np.column_stack([drawn.log_weights, drawn.values, drawn.states, drawn.log_likelihood])

        table = self._in_chunks(points, rows, work)
        return table[:, 0].copy(), table[:, 1:]

    def _in_chunks(
        self, points: Floats, rows: Rows, work: Callable[[dict[str, Floats], int, np.random.Generator], Floats]
    ) -> Floats:
        def part(chunk: Rows, rng: np.random.Generator) -> Floats:
            values = {name: column[rows[chunk]] for name, column in self.given.items()}
            return work(values | (self._target.values(points[chunk]) if self._target else {}), len(chunk), rng)

        chunks = np.array_split(np.arange(len(rows)), 1 + len(rows) // (2 * CHUNK))
        first, *rest = (partial(part, *task) for task in zip(chunks, self.rng.spawn(len(chunks)), strict=True))
        return np.concatenate([first(), *self.pool.map(lambda task: task(), rest)])
