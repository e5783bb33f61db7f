"""Choosing from a population of points, and making a new one from the choice."""

import math

import numpy as np
from numpy.typing import NDArray

from metamodel.priors.base import Floats
from metamodel.sampling.chains import Chains
from metamodel.sampling.moves import Moves


def resampled(weights: Floats, count: int, rng: np.random.Generator) -> NDArray[np.intp]:
    """A systematic choice, in the same order, so that only neighbours are related."""
    total = weights.cumsum()
    return np.asarray(total.searchsorted((np.arange(count) + 1 - rng.random()) / count * total[-1]))


def thinned(rows: Floats, count: int) -> Floats:
    """At most so many, evenly spread."""
    return rows[np.linspace(0, len(rows) - 1, min(count, len(rows))).round().astype(np.intp)]


def effective(weights: Floats) -> float:
    """The number of equal weights that are worth as much."""
    return float(weights.sum() ** 2 / (weights @ weights or 1))


def walked(
    moves: Moves, points: Floats, likelihood: Floats, work: float, kept: int, far: float = math.inf
) -> tuple[Floats, Floats]:
    """So many `kept` points, with their log likelihoods, along each of the chains that start at the given ones.

    The chains stop after the `work`, or once every coordinate has travelled so `far`.
    """
    chains, seen = Chains(points, moves.density.space.log_prior(points), likelihood), []
    for share in np.arange(1, kept + 1) / kept:
        while moves.spent.sum() < share * work and moves.travelled.min() < share * far:
            chains = moves.step(chains)
        seen.append(chains)
    points, _, likelihood = (np.stack(part, axis=1) for part in zip(*seen, strict=True))
    return points.reshape(likelihood.size, -1), likelihood.ravel()
