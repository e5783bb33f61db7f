"""Parallel tempering."""

import math

import numpy as np
from numpy.typing import NDArray

from metamodel.priors.base import Floats
from metamodel.sampling.chains import Chains
from metamodel.sampling.density import Density
from metamodel.sampling.moves import DIFFERENCE, LOCAL, Moves
from metamodel.sampling.sampler import DRAWS, State
from metamodel.sampling.started import PASS, Started

WALKERS, PARTS = 40, 5
"""The chains on each rung; and the steps of the first round that are kept, after one more that tunes the moves."""


class Tempering(Started):
    """Chains at a ladder of powers of the likelihood, which swap places. It gives the evidence.

    Even and odd pairs of rungs swap in turn, so that a chain keeps its direction along the ladder (Syed et al.,
    J R Stat Soc B 84:321). The powers are those of the first pass, and the lowest rung is drawn from the prior afresh.
    The evidence is by stepping stones (Xie et al., Syst Biol 60:150).
    """

    def move(self, density: Density, starts: Floats, state: State, rng: np.random.Generator) -> State:
        powers, step, effort, size = state[f"{PASS}powers"], int(state["moves"]), int(state["effort"]), starts.shape[1]
        guides = [*np.split(state[f"{PASS}seen"], len(powers) - 1)[:-1], starts]
        memories = [{"sizes": own} for own in state["sizes"]] if step else [{}] * len(guides)
        rungs = [Moves(density, *own, rng) for own in zip(guides, powers[1:], memories, strict=True)]
        # A stochastic model's likelihood belongs to its chain, and must not be taken again.
        points, likelihood = (state["walkers"], state["walkers_likelihood"]) if step else _first(guides, state, rng)
        chains = Chains(points, density.space.log_prior(points), likelihood)

        kept, draws, found, stones = DRAWS // WALKERS // PARTS, [], [], []
        for sweep in range(sweeps := kept * (4 + size)):
            kind = (LOCAL, LOCAL, DIFFERENCE)[sweep % 3]
            parts = [own.propose(kind, at) for own, at in zip(rungs, np.split(chains.points, len(rungs)), strict=True)]
            points = np.concatenate([density.space.draw(WALKERS, rng), *(new for new, _ in parts)])
            fresh, proposed = zip(
                *(np.split(a, [WALKERS]) for a in (points, *density.log_posterior(points))), strict=True
            )
            corrections = np.concatenate([np.broadcast_to(correction, WALKERS) for _, correction in parts])
            chains, chances = chains.step(Chains(*proposed), powers[1:].repeat(WALKERS), corrections, rng)
            if step < effort:
                for own, chance in zip(rungs, np.split(chances, len(rungs)), strict=True):
                    own.tune(kind, chance)
            ladder = Chains(*map(np.concatenate, zip(fresh, chains, strict=True)))
            levels = ladder.likelihood.reshape(-1, WALKERS)
            stones.append(np.diff(powers)[:, None] * levels[:-1])
            order = _swapped(levels, powers, sweep % 2, rng)[WALKERS:]
            chains = Chains(*(part[order] for part in ladder))
            if (sweep + 1) % (4 + size) == 0:
                draws.append(chains.points[-WALKERS:])
                found.append(chains.likelihood[-WALKERS:])

        news = {"walkers": chains.points, "walkers_likelihood": chains.likelihood}
        news["sizes"] = np.array([own.sizes for own in rungs])
        if step >= effort:
            total = np.logaddexp.reduce(np.hstack(stones), axis=1)
            news["stones"] = total = np.logaddexp(total, state["stones"]) if step > effort else total
            news["log_evidence"] = (total - math.log((step + 1 - effort) * sweeps * WALKERS)).sum()
        if step >= effort and (step + 1) % effort == 0:
            for key, new in (("draws", np.stack(draws, axis=1)), ("draws_log_likelihood", np.stack(found, axis=1))):
                if step >= 2 * effort:  # a chain's draws stand together
                    new = np.concatenate([state[key].reshape(WALKERS, -1, *new.shape[2:]), new], axis=1)
                news[key] = new.reshape(-1, *new.shape[2:])
        return news | {"done": (step + 1) / (effort * (PARTS + 1))}


def _first(guides: list[Floats], state: State, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Where the chains of each rung start, among the points of the pass, and the log likelihood there."""
    known = [*np.split(state[f"{PASS}seen_likelihood"], len(guides))[:-1], state[f"{PASS}draws_log_likelihood"]]
    rows = np.concatenate([rng.choice(np.column_stack(own), WALKERS) for own in zip(guides, known, strict=True)])
    return rows[:, :-1], rows[:, -1]


def _swapped(likelihood: Floats, powers: Floats, first: int, rng: np.random.Generator) -> NDArray[np.intp]:
    """Where each chain comes from, after every other pair of rungs from the `first` has tried to swap."""
    order, below = np.arange(likelihood.size).reshape(likelihood.shape), np.arange(first, len(powers) - 1, 2)
    gain = np.diff(powers)[below, None] * (likelihood[below] - likelihood[below + 1])
    swap = rng.exponential(size=gain.shape) > -gain
    lower, upper = order[below], order[below + 1]
    order[below], order[below + 1] = np.where(swap, upper, lower), np.where(swap, lower, upper)
    return order.ravel()
