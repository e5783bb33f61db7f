"""Sequential Monte Carlo from the prior to the posterior."""

import math
from collections.abc import Sequence

import numpy as np

from metamodel.diagnostics import Diagnostic
from metamodel.priors.base import Floats
from metamodel.sampling import importance
from metamodel.sampling.agreement import MORE
from metamodel.sampling.climbing import climbed
from metamodel.sampling.density import Density
from metamodel.sampling.moves import Moves
from metamodel.sampling.population import effective, resampled, thinned, walked
from metamodel.sampling.sampler import DRAWS, Sampler, State

CHAINS, KEPT = 128, 16
"""In the first round there are so many chains, and in every round each keeps so many of its points in a stage."""
FAR = 2.0
"""A stage of the first round ends early once its squared steps add up to so many variances, in every coordinate."""
BURNT = 2
"""Of the long last stage, so many parts are dropped before the `KEPT` ones."""
CLIMBING = 240
"""The cost of a step of all climbs."""
_FRONTIER = ("frontier", "frontier_likelihood")


class Smc(Sampler):
    """Tempered sequential Monte Carlo, which finds separated modes and gives the evidence.

    The power of the likelihood rises from 0 to 1 in stages. In each, chains start from a weighted choice of the last
    stage's points, and the points along them are the next population (Dau and Chopin, J R Stat Soc B 84:114).

    Such a pass weighs a narrow mode badly, since few chains are in it on the way. So where a mixture can follow the
    posterior, importance sampling from one that covers all that the run has ever found gives the result.
    Elsewhere the chains go on at the posterior for a while.
    """

    def begin(self, density: Density, previous: State | None, effort: int, rng: np.random.Generator) -> State:
        # Short chains miss a narrow mode however many there are, so they grow twice in length and then in turn.
        size, wider = len(density.space), 2 ** (max(0, int(math.log2(effort)) - 1) // 2)
        points, likelihood = density.prior_draws(KEPT * CHAINS * wider, rng)
        state = {"points": points, "likelihood": likelihood, "effort": effort, "work": _work(size) * effort // wider}
        state |= {"seen": points[:0], "seen_likelihood": np.zeros(0), "shares": np.zeros(0)}
        state |= {"bulk": points[:0], "frontier": points[:0], "frontier_likelihood": np.zeros(0)}
        if previous:
            state |= {"bulk": previous["draws"]} | {key: thinned(previous[key], DRAWS) for key in _FRONTIER}
        state["earlier_evidence"] = previous["log_evidence"] if previous else -math.inf
        return state | {"progress": 0.0, "powers": np.zeros(1), "log_evidence": 0.0}

    def advance(self, density: Density, state: State, rng: np.random.Generator) -> State:
        if state["powers"][-1] < 1:
            return _stage(density, state, rng)
        ended = {key: state[key] for key in (*_FRONTIER, "seen", "seen_likelihood", "powers")} | {"progress": 1.0}
        if not importance.hopeless(state):
            if not importance.explored(state):
                state = importance.explore(density, state, rng)
                return state | {"progress": state["progress"] + (1 - state["progress"]) / 8}
            if result := importance.conclude(density, state, rng):
                return ended | result
            return state | {"shares": np.append(state["shares"], 0.0)}
        state = _last_stage(density, state, rng)
        if state["parts"] < BURNT + KEPT:
            return state
        draws = {"draws": thinned(state["points"], DRAWS), "draws_log_likelihood": thinned(state["likelihood"], DRAWS)}
        return ended | draws | {key: state[key] for key in ("log_evidence", "earlier_evidence")}

    def diagnostics(self, states: Sequence[State]) -> list[Diagnostic]:
        if not (passes := [state for state in states if "earlier_evidence" in state]):
            return []
        rise = np.mean([state["log_evidence"] - state["earlier_evidence"] for state in passes])
        meaning = f"Short chains make the evidence too low in every run alike, so two rounds must agree. {MORE}"
        return [Diagnostic("change of the log evidence", abs(float(rise)), 0.5, meaning)]


def _work(size: int) -> int:
    """Log likelihoods for each chain in a stage of the first round."""
    return 8 + 3 * size + size**2 // 16


def _last_stage(density: Density, state: State, rng: np.random.Generator) -> State:
    """A part of a stage at the posterior that is a third as long as the pass. It renews each chain's points."""
    points, likelihood, parts = state["points"], state["likelihood"], int(state.get("parts", 0)) + 1
    moves = Moves(density, thinned(points, DRAWS), 1.0, state, rng, state["work"] / 2)
    work, ends = state["work"] * len(state["powers"]) / KEPT / 3, slice(KEPT - 1, None, KEPT)
    reached = walked(moves, points[ends], likelihood[ends], work, 1)
    points, likelihood = np.roll(points, -1, axis=0), np.roll(likelihood, -1)
    points[ends], likelihood[ends] = reached
    progress = state["progress"] + (0.99 - state["progress"]) / (BURNT + KEPT + 1 - parts)
    return state | moves.memory | {"points": points, "likelihood": likelihood, "parts": parts, "progress": progress}


def _stage(density: Density, state: State, rng: np.random.Generator) -> State:
    """The next power."""
    points, likelihood, last = state["points"], state["likelihood"], float(state["powers"][-1])
    rise = next_rise(likelihood, 1 - last)
    power, weights = 1.0 if rise == 1 - last else last + rise, np.exp(rise * (likelihood - likelihood.max()))
    evidence = state["log_evidence"] + math.log(weights.mean()) + rise * likelihood.max()

    moves = Moves(density, points[resampled(weights, DRAWS, rng)], power, state, rng, state["work"] / 4)
    rows, size = resampled(weights, len(weights) // KEPT, rng), points.shape[1]
    far = FAR * state["work"] / _work(size) * max(1, 50 / size)  # with few parameters, going far costs little
    points, likelihood = walked(moves, points[rows], likelihood[rows], state["work"], KEPT, far)

    # Stages are about evenly spaced in the logarithm of the power.
    powers = np.append(state["powers"], power)
    state = state | moves.memory | {"progress": 0.5 * (1 - math.log(power) / (math.log(powers[1]) or 1))}
    for key, found in (("seen", points), ("seen_likelihood", likelihood)):
        state[key] = np.concatenate([state[key], thinned(found, DRAWS // 2)])
    if power == 1:
        state["bulk"] = np.concatenate([state["bulk"], thinned(points, DRAWS)])
        if size <= importance.FEW_PARAMETERS:
            cost = min(density.target.force_cost, 2 * size + 1)  # that of differences
            starts = rng.choice(state["seen"][: 2 * DRAWS], max(32, int(CLIMBING / cost)))
            spread = Moves(density, moves.population, 1.0, state, rng)
            for key, found in zip(_FRONTIER, walked(spread, *climbed(density, starts), 60, 8), strict=True):
                state[key] = np.concatenate([state[key], found])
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
