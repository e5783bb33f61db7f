"""The No-U-Turn sampler, by nutpie."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any

import numpy as np
from pydantic import Field

from metamodel.diagnostics import Diagnostic
from metamodel.errors import InputError, how_to_install
from metamodel.priors.base import Floats
from metamodel.sampling.density import Density
from metamodel.sampling.sampler import State
from metamodel.sampling.started import Started
from metamodel.sampling.unbounded import Unbounded
from metamodel.spec import Real, Whole

LANES = 8
"""Chains whose gradients are taken in one batch, which fills the lanes of the ODE solver."""
JUMPS = 30


class Nuts(Started):
    """Hamiltonian paths of automatic length (Hoffman and Gelman, JMLR 15:1593). It gives no evidence.

    A run has eight chains for each unit of effort, and each adapts in `tune` steps before its `draws`. The `acceptance`
    that they aim for rises towards 1 with the effort. No path leads to another mode, so the draws then try jumps.
    """

    tune: Whole = Field(default=100, ge=20)
    draws: Whole = Field(default=125, ge=4)
    acceptance: Real = Field(default=0.85, gt=0, lt=1)

    def begin(self, density: Density, previous: State | None, effort: int, rng: np.random.Generator) -> State:
        _nutpie()
        density.refuse_noise("the sampler nuts")
        empty = {"draws": np.zeros((0, len(density.space))), "divergent": 0.0}
        return super().begin(density, previous, effort, rng) | empty

    def move(self, density: Density, starts: Floats, state: State, rng: np.random.Generator) -> State:
        effort, step = int(state["effort"]), int(state["moves"]) + 1
        free = Unbounded(density.space, starts)
        options = {"tune": self.tune, "draws": self.draws, "target_accept": 1 - (1 - self.acceptance) / effort**0.5}
        chains = [_Chain(start, int(rng.integers(1, 2**63))) for start in free.of(rng.choice(starts, LANES))]
        paths, divergent = zip(*_in_step(chains, lambda at: free.log_density(density, at), options), strict=True)
        kept = np.concatenate(paths)[(step - 1) % effort :: effort]
        draws = np.concatenate([state["draws"], free.points(kept)[0]])
        moved = {"draws": draws, "divergent": state["divergent"] + np.mean(divergent) / effort, "done": step / effort}
        return moved if step < effort else moved | _jumped(density, draws, starts, JUMPS * effort, rng)

    def diagnostics(self, states: Sequence[State]) -> list[Diagnostic]:
        share = float(np.mean([state["divergent"] for state in states]))
        meaning = "Paths broke down where the posterior bends sharply. Raise the acceptance, or use the sampler smc."
        return [*super().diagnostics(states), Diagnostic("share of divergent paths", share, 0.002, meaning)]


class _Chain:
    """nutpie in a thread. It puts each position in `asked`, and None at its end; an answer of None stops it."""

    def __init__(self, start: Floats, seed: int) -> None:
        self.start, self.seed, self.failed, self.stopped = start, seed, False, False
        self.asked: SimpleQueue[Floats | None] = SimpleQueue()
        self.answers: SimpleQueue[tuple[float, Floats] | None] = SimpleQueue()

    def _log_density(self, position: Floats) -> tuple[float, Floats]:
        self.asked.put(position)
        if self.stopped or (answer := self.answers.get()) is None:
            self.stopped = True
            # An exception would make nutpie panic, so the chain runs out on a normal distribution.
            return -0.5 * float(position @ position), -position
        self.failed |= answer[0] == -np.inf
        return answer

    def _record(self, position: Floats) -> dict[str, Floats]:
        failed, self.failed = self.failed, False
        return {"record": np.append(position, failed)}

    def run(self, options: dict[str, Any]) -> tuple[Floats, float]:
        """The positions, and the share of paths that diverged. One that ends where the model fails is only refused."""
        try:
            nutpie, size = _nutpie(), len(self.start)
            model = nutpie.compiled_pyfunc.from_pyfunc(
                size,
                lambda: self._log_density,
                lambda *_: self._record,
                [np.dtype(float)],
                [(size + 1,)],
                ["record"],
                make_initial_point_fn=lambda _: self.start.copy(),
            )
            trace = nutpie.sample(model, chains=1, seed=self.seed, progress_bar=False, save_warmup=False, **options)
        finally:
            self.asked.put(None)
        record, diverging = trace.posterior["record"].to_numpy()[0], trace.sample_stats["diverging"].to_numpy()[0]
        return record[:, :-1], float(np.mean(diverging & (record[:, -1] == 0)))


def _in_step(
    chains: list[_Chain], log_density: Callable[[Floats], tuple[Floats, Floats]], options: dict[str, Any]
) -> list[tuple[Floats, float]]:
    """Run the chains. The model runs in this thread, so its exceptions never pass through nutpie."""
    with ThreadPoolExecutor(len(chains)) as threads:
        futures, running = [threads.submit(chain.run, options) for chain in chains], list(chains)
        try:
            while asked := {chain: at for chain in running if (at := chain.asked.get()) is not None}:
                running = list(asked)
                values, slopes = log_density(np.array([*asked.values()]))
                for chain, value, slope in zip(running, values.tolist(), slopes, strict=True):
                    chain.answers.put((value, slope))
        finally:
            for chain in chains:
                chain.answers.put(None)
    return [future.result() for future in futures]


def _jumped(density: Density, draws: Floats, others: Floats, count: int, rng: np.random.Generator) -> State:
    """Metropolis steps by the difference of two `others`, which leads from one mode to the same place in another."""
    prior, likelihood = density.log_posterior(draws)
    for _ in range(count):
        proposed = draws + np.subtract(*rng.choice(others, (2, len(draws))))
        new_prior, new = density.log_posterior(proposed)
        take = new_prior + new > prior + likelihood - rng.exponential(size=len(draws))
        draws = np.where(take[:, None], proposed, draws)
        prior, likelihood = np.where(take, new_prior, prior), np.where(take, new, likelihood)
    return {"draws": draws, "draws_log_likelihood": likelihood}


def _nutpie() -> Any:
    try:
        import nutpie.compiled_pyfunc
    except ImportError:
        raise InputError(f"the sampler nuts needs nutpie. {how_to_install('nuts')}") from None
    return nutpie
