"""Importance sampling from a mixture that grows to cover the posterior."""

import math

import numpy as np
from numpy.typing import NDArray

from metamodel.priors.base import Floats
from metamodel.sampling.density import Density
from metamodel.sampling.mixture import Mixture
from metamodel.sampling.moves import Moves
from metamodel.sampling.population import effective, resampled, thinned, walked
from metamodel.sampling.sampler import DRAWS, State

FEWEST, MOST = 6, 16
"""Explorations."""
HOPELESS, USABLE, GOOD, EXCELLENT = 1e-3, 0.02, 0.15, 0.4
"""Effective shares of the draws."""
FEW_PARAMETERS = 30
EXPLORERS, EM = 96, 30


def hopeless(state: State) -> bool:
    """Whether no mixture will follow the posterior."""
    # With few parameters, a tiny share more often means that a mode has just been found.
    shares, patience = state["shares"], 2 if state["bulk"].shape[1] > FEW_PARAMETERS else FEWEST
    if len(shares) > MOST:
        return True
    return bool((len(shares) >= patience and shares.max() < HOPELESS) or (len(shares) >= 10 and shares.max() < USABLE))


def explored(state: State) -> bool:
    """Whether the last mixtures left little uncovered, or it is no use going on."""
    shares = state["shares"]
    enough = GOOD if len(shares) >= FEWEST else EXCELLENT
    return bool(len(shares) >= MOST or (len(shares) >= 3 and (shares[-3:] >= enough).all()))


def _count(density: Density, state: State) -> int:
    return min(int(np.clip(375 * len(density.space), 750, 4000) * state["effort"]), 50 * DRAWS)


def _weighted(
    density: Density, mixture: Mixture, count: int, rng: np.random.Generator
) -> tuple[Floats, Floats, Floats]:
    prior, likelihood = density.log_posterior(points := mixture.draw(count, rng))
    return points, likelihood, prior + likelihood - mixture.log_density(points)


def _mixture(density: Density, state: State, rng: np.random.Generator) -> Mixture:
    wider = state["seen"][len(state["seen"]) // 2 :]
    parts = [thinned(state["bulk"], 2000), thinned(state["frontier"], 2000), thinned(wider, 500)]
    return Mixture(np.concatenate(parts), density.space.widths, rng, EM)


def explore(density: Density, state: State, rng: np.random.Generator) -> State:
    """Draw points, and send chains from those that the mixture covers worst.

    The mixture is fitted to the ``bulk`` of the posterior, to the ``frontier`` that such chains have reached, and to
    the later stages that the pass has ``seen``. So it follows a thin ridge further each time.
    """
    count = _count(density, state)
    points, likelihood, logs = _weighted(density, mixture := _mixture(density, state, rng), count, rng)
    weights = np.exp(logs - logs.max()) if logs.max() > -np.inf else np.zeros(count)
    state = state | {"shares": np.append(state["shares"], effective(weights) / count)}
    if hopeless(state) or not weights.any():
        return state
    # Without their largest weights, the draws are nearly the posterior and far more varied.
    bulk = points[
        resampled(np.minimum(weights, np.sort(weights)[-min(100, int(np.count_nonzero(weights)))]), DRAWS // 2, rng)
    ]
    bulk = np.concatenate([bulk, thinned(state["bulk"], DRAWS // 2)])
    # Of all that the run has seen, what is worst covered. Far from the mixture, the likelihood alone decides.
    seen, known = (np.concatenate([state[f"seen{key}"], state[f"frontier{key}"]]) for key in ("", "_likelihood"))
    uncovered = known - np.maximum(mixture.log_density(seen) - density.space.log_prior(seen), 0)
    new, old = resampled(weights**1.5, EXPLORERS // 2, rng), np.argsort(-uncovered)[: 2 * EXPLORERS : 4]
    old = np.append(old[: EXPLORERS // 4], _outermost(seen, known + density.space.log_prior(seen)))
    moves = Moves(density, bulk, 1.0, state, rng)
    moves.mixture = mixture
    starts = np.concatenate([points[new], seen[old]]), np.concatenate([likelihood[new], known[old]])
    for key, reached in zip(
        ("frontier", "frontier_likelihood"), walked(moves, *starts, count / EXPLORERS, 8), strict=True
    ):
        state[key] = np.concatenate([state[key], reached])
    return state | moves.memory | {"bulk": bulk}


def _outermost(points: Floats, heights: Floats) -> NDArray[np.intp]:
    """Of the points that are high enough to be posterior draws, those at each end of each coordinate.

    Chains from there push the frontier along a thin ridge, whose end no draw from the mixture would reach.
    """
    size = points.shape[1]
    high = np.flatnonzero(heights > heights.max() - size - 4)
    order = points[high].argsort(axis=0)
    return high[np.resize(np.concatenate([order[0], order[-1]]), 2 * size * max(1, EXPLORERS // (4 * size)))]


def conclude(density: Density, state: State, rng: np.random.Generator) -> State | None:
    """Draws and the evidence from a last mixture, or None if too few of its points carry the weight."""
    wanted = 1.25 * DRAWS * math.sqrt(state["effort"]) / np.median(state["shares"][-3:]).clip(min=USABLE)
    count = int(min(wanted, 8 * _count(density, state), 200 * DRAWS))
    points, likelihood, logs = _weighted(density, mixture := _mixture(density, state, rng), count, rng)
    if logs.max() == -np.inf or effective(weights := np.exp(logs - logs.max())) < USABLE * count:
        return None
    moves, rows = Moves(density, state["bulk"], 1.0, state, rng), resampled(weights, DRAWS, rng)
    moves.mixture = mixture
    draws, likelihood = walked(moves, points[rows], likelihood[rows], 2, 1)
    evidence = math.log(weights.mean()) + logs.max()
    return {"draws": draws, "draws_log_likelihood": likelihood, "log_evidence": evidence}
