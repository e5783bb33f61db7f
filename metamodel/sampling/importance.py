"""Importance sampling from a mixture that grows to cover the posterior."""

from __future__ import annotations

import math

import numpy as np

from metamodel.priors.base import Floats
from metamodel.sampling.density import Density
from metamodel.sampling.mixture import Mixture
from metamodel.sampling.moves import Moves
from metamodel.sampling.population import effective, resampled, thinned, walked
from metamodel.sampling.sampler import DRAWS, State

FEWEST, MOST = 6, 12
"""Explorations."""
HOPELESS, USABLE, GOOD = 1e-3, 0.02, 0.15
"""Effective shares of the draws."""
EXPLORERS, EM = 96, 30


def hopeless(state: State) -> bool:
    """Whether no mixture will follow the posterior."""
    shares = state["shares"]
    return bool((len(shares) >= 2 and shares.max() < HOPELESS) or (len(shares) >= FEWEST and shares.max() < USABLE))


def explored(state: State) -> bool:
    """Whether the last mixtures left little uncovered, or it is no use going on."""
    shares = state["shares"]
    return bool(len(shares) >= MOST or (len(shares) >= FEWEST and (shares[-3:] >= GOOD).all()))


def _weighted(
    density: Density, mixture: Mixture, count: int, rng: np.random.Generator
) -> tuple[Floats, Floats, Floats]:
    prior, likelihood = density.log_posterior(points := mixture.draw(count, rng))
    return points, likelihood, prior + likelihood - mixture.log_density(points)


def _mixture(density: Density, state: State, rng: np.random.Generator) -> Mixture:
    wider = state["seen"][len(state["seen"]) // 2 :]
    parts = [thinned(state["bulk"], 2000), thinned(state["frontier"], 2000), thinned(wider, 500)]
    return Mixture(np.concatenate(parts), density.space.widths, rng, EM)


def explore(density: Density, state: State, count: int, rng: np.random.Generator) -> State:
    """Draw `count` points, and send chains from those that the mixture covers worst.

    The mixture is fitted to the ``bulk`` of the posterior, to the ``frontier`` that such chains have reached, and to a
    ``cover`` of all else that may matter. So it follows a thin ridge further each time.
    """
    points, likelihood, logs = _weighted(density, mixture := _mixture(density, state, rng), count, rng)
    weights = np.exp(logs - logs.max()) if logs.max() > -np.inf else np.zeros(count)
    state = state | {"shares": np.append(state["shares"], effective(weights) / count)}
    if hopeless(state) or not weights.any():
        return state
    # Without their largest weights, the draws are nearly the posterior and far more varied.
    bulk = points[
        resampled(np.minimum(weights, np.sort(weights)[-min(100, np.count_nonzero(weights))]), DRAWS // 2, rng)
    ]
    bulk = np.concatenate([bulk, thinned(state["bulk"], DRAWS // 2)])
    moves, rows = Moves(density, bulk, 1.0, state, rng), resampled(weights**1.5, EXPLORERS // 2, rng)
    moves.mixture, seen = mixture, state["seen"]
    # Far from the mixture its density says nothing, so there the likelihood decides.
    uncovered = state["seen_likelihood"] - np.maximum(mixture.log_density(seen) - density.space.log_prior(seen), 0)
    old = np.argsort(-uncovered)[: EXPLORERS // 2]
    starts = (
        np.concatenate([points[rows], seen[old]]),
        np.concatenate([likelihood[rows], state["seen_likelihood"][old]]),
    )
    reached, _ = walked(moves, *starts, count / EXPLORERS, 8)
    return state | moves.memory | {"bulk": bulk, "frontier": np.concatenate([state["frontier"], reached])}


def conclude(density: Density, state: State, count: int, rng: np.random.Generator) -> State | None:
    """Draws and the evidence from a last mixture, or None if too few of `count` draws carry the weight."""
    points, likelihood, logs = _weighted(density, mixture := _mixture(density, state, rng), count, rng)
    if logs.max() == -np.inf or effective(weights := np.exp(logs - logs.max())) < USABLE * count:
        return None
    moves, rows = Moves(density, state["bulk"], 1.0, state, rng), resampled(weights, DRAWS, rng)
    moves.mixture = mixture
    draws, likelihood = walked(moves, points[rows], likelihood[rows], 3, 1)
    evidence = math.log(weights.mean()) + logs.max()
    return {"draws": draws, "draws_log_likelihood": likelihood, "log_evidence": evidence}
