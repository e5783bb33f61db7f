"""Sequential Monte Carlo from the prior to the posterior."""

from __future__ import annotations

import math

import numpy as np

from metamodel.priors.base import Floats
from metamodel.sampling import importance
from metamodel.sampling.density import Density
from metamodel.sampling.moves import Moves
from metamodel.sampling.population import effective, resampled, thinned, walked
from metamodel.sampling.sampler import DRAWS, Sampler, State

CHAINS, KEPT = 128, 16
"""In the first round there are so many chains, and in every round each keeps so many of its points in a stage."""
LAST_STAGE = 3
"""Its work, as a multiple of that of the others, since its points may be the result."""
_FRONTIER = ("frontier", "frontier_likelihood")


class Smc(Sampler):
    """Tempered sequential Monte Carlo, which finds separated modes and gives the evidence.

    The power of the likelihood rises from 0 to 1 in stages. In each, chains start from a weighted choice of the last
    stage's points, and the points along them are the next population (Dau and Chopin, J R Stat Soc B 84:114).

    Such a pass weighs a narrow mode badly, since few chains are in it on the way. So where a mixture can follow the
    posterior, importance sampling from one that covers all that the run has ever found gives the result.
    """

    def begin(self, density: Density, previous: State | None, effort: int, rng: np.random.Generator) -> State:
        size, wider = len(density.space), 2 ** (int(math.log2(effort)) // 2)  # chains grow in length and number in turn
        points, likelihood = density.prior_draws(KEPT * CHAINS * wider, rng)
        state = {"points": points, "likelihood": likelihood, "effort": effort, "work": (8 + 3 * size) * effort // wider}
        state |= {"seen": points[:0], "seen_likelihood": np.zeros(0), "shares": np.zeros(0)}
        state |= {"bulk": points[:0], "frontier": points[:0], "frontier_likelihood": np.zeros(0)}
        if previous:
            state |= {"bulk": previous["draws"]} | {key: thinned(previous[key], DRAWS) for key in _FRONTIER}
        return state | {"progress": 0.0, "powers": np.zeros(1), "log_evidence": 0.0}

    def advance(self, density: Density, state: State, rng: np.random.Generator) -> State:
        if state["powers"][-1] < 1:
            return _stage(density, state, rng)
        ended = {key: state[key] for key in (*_FRONTIER, "seen", "powers")} | {"progress": 1.0}
        if not importance.hopeless(state):
            if not importance.explored(state):
                state = importance.explore(density, state, rng)
                return state | {"progress": state["progress"] + (1 - state["progress"]) / 8}
            if result := importance.conclude(density, state, rng):
                return ended | result
        draws = {"draws": thinned(state["points"], DRAWS), "draws_log_likelihood": thinned(state["likelihood"], DRAWS)}
        return ended | draws | {"log_evidence": state["log_evidence"]}


def _stage(density: Density, state: State, rng: np.random.Generator) -> State:
    """The next power."""
    points, likelihood, last = state["points"], state["likelihood"], float(state["powers"][-1])
    rise = next_rise(likelihood, 1 - last)
    power, weights = 1.0 if rise == 1 - last else last + rise, np.exp(rise * (likelihood - likelihood.max()))
    evidence = state["log_evidence"] + math.log(weights.mean()) + rise * likelihood.max()

    moves = Moves(density, points[resampled(weights, DRAWS, rng)], power, state, rng, state["work"] / 4)
    rows, work = resampled(weights, len(weights) // KEPT, rng), state["work"] * (LAST_STAGE if power == 1 else 1)
    points, likelihood = walked(moves, points[rows], likelihood[rows], work, KEPT)

    # Stages are about evenly spaced in the logarithm of the power.
    powers = np.append(state["powers"], power)
    state = state | moves.memory | {"progress": 0.8 * (1 - math.log(power) / (math.log(powers[1]) or 1))}
    for key, found in (("seen", points), ("seen_likelihood", likelihood)):
        state[key] = np.concatenate([state[key], thinned(found, DRAWS // 2)])
    if power == 1:
        state["bulk"] = np.concatenate([state["bulk"], thinned(points, DRAWS)])
    return state | {"points": points, "likelihood": likelihood, "powers": powers, "log_evidence": evidence}


def next_rise(likelihood: Floats, most: float) -> float:
    """The rise in the power of the likelihood that halves the effective number of points."""
    finite = likelihood[np.isfinite(likelihood)] - likelihood.max()
    if effective(np.exp(most * finite)) >= len(finite) / 2:
        return most
    low, high = 1e-300, most
    for _ in range(20):
        middle = low**0.5 * high**0.5
        low, high = (middle, high) if effective(np.exp(middle * finite)) >= len(finite) / 2 else (low, middle)
    return low
