"""The affine-invariant ensemble, with emcee's moves."""

from typing import Any

import numpy as np
from pydantic import Field

from metamodel.priors.base import Floats
from metamodel.sampling.density import Density
from metamodel.sampling.sampler import DRAWS, State
from metamodel.sampling.started import PASS, Started
from metamodel.spec import Whole


class Ensemble(Started):
    """Walkers that take their steps from each other's positions (Foreman-Mackey et al., PASP 125:306).

    It needs no gradient and gives no evidence. There are at least four `walkers` for each parameter.
    """

    walkers: Whole = Field(default=128, ge=8, le=DRAWS // 2)

    def move(self, density: Density, starts: Floats, state: State, rng: np.random.Generator) -> State:
        import emcee
        from emcee.model import Model

        size, step, effort = starts.shape[1], int(state["moves"]), int(state["effort"])
        count = max(self.walkers, 4 * size)
        kept = -(-DRAWS // count)
        burnt = kept // 4 + 1

        def log_posterior(points: Floats) -> tuple[Floats, None]:
            return np.add(*density.log_posterior(points)), None

        if step:
            walkers = emcee.State(state["walkers"], state["log_posterior"], copy=True)
        else:
            # A stochastic model's likelihood belongs to its draw, and must not be taken again.
            rows = rng.choice(len(starts), count, replace=count > len(starts))
            points, likelihood = starts[rows], state[f"{PASS}draws_log_likelihood"][rows]
            walkers = emcee.State(points, density.space.log_prior(points) + likelihood)
        # The moves are called directly, since emcee's driver prints the walkers whenever a run is stopped.
        model = Model(None, log_posterior, None, np.random.RandomState(rng.integers(2**32, size=4)))
        moves, shares = zip(*mixed_moves(size), strict=True)
        for index in rng.choice(len(moves), 4 + size, p=shares):
            walkers, _ = moves[index].propose(model, walkers)

        draws = state["draws"].reshape(count, kept, size).copy() if step else np.zeros((count, kept, size))
        found = state["draws_log_likelihood"].reshape(count, kept).copy() if step else np.zeros((count, kept))
        place = max(0, step // effort - burnt)
        draws[:, place], found[:, place] = walkers.coords, walkers.log_prob - density.space.log_prior(walkers.coords)
        return {
            "walkers": walkers.coords,
            "log_posterior": walkers.log_prob,
            "draws": draws.reshape(-1, size),
            "draws_log_likelihood": found.ravel(),
            "done": (step + 1) / (effort * (burnt + kept)),
        }


def mixed_moves(size: int) -> list[tuple[Any, float]]:
    """emcee's moves for so many parameters, each with its share.

    A step of differential evolution suits a normal posterior at its default length, a curved or bounded one at a
    fraction of that, and the way between two modes at the whole difference of two walkers (ter Braak, Stat Comput
    16:239). The snooker move is left out: in emcee 3.1 it gives a normal distribution the wrong width.
    """
    from emcee.moves import DEMove, StretchMove

    short = DEMove(sigma=0.3, gamma0=0.5 / np.sqrt(size))
    return [(DEMove(sigma=0.1), 0.35), (short, 0.35), (DEMove(gamma0=1.0), 0.1), (StretchMove(), 0.2)]
