"""The choice of a mixture's coordinates and components, on draws that are held out."""

import math
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from metamodel.priors import Prior
from metamodel.priors.base import Floats
from metamodel.progress import progress
from metamodel.sampling.mixture import Mixture
from metamodel.sampling.population import thinned
from metamodel.sampling.space import spans_decades
from surrogates.mixture_density import CHUNK, Coordinates, Density
from surrogates.mixture_edges import fences, fit_edges

COUNTS = (1, 2, 4, 7, 12, 20, 32, 50)
"""The numbers of components that are tried."""
RIDGE = 5.0
"""A parameter lies on a ridge if the others explain all but one part in so many of its variance."""
ROUNDS, TRIAL_DRAWS = 36, 4000
NORMAL_HALVES = -math.log(1 - 2 / math.pi) / 2
"""How much less entropy a normal fit has to each half of a normal distribution than to the whole."""


def fit_density(priors: Sequence[Prior], fitted: Floats, held_out: Floats, rng: np.random.Generator) -> Density:
    """The mixture that predicts the `held_out` draws best, refitted to all."""
    size, offered = len(priors), offered_coordinates(priors, fitted)
    counts = [count for count in COUNTS if count == 1 or count * (size**2 / 2 + 4 * size + 20) <= len(fitted)]

    def merit(coordinates: Coordinates) -> float:
        tried = _grown(coordinates, thinned(fitted, TRIAL_DRAWS), counts[:4], rng)
        best = max(float(density.log_ratio(held_out).mean()) for density, _ in tried)
        return best + 0.02 * (coordinates is offered[-1])

    coordinates = max(offered, key=merit) if len(offered) > 1 else offered[0]
    (density, mixture), misses = next(grown := _grown(coordinates, fitted, counts, rng)), 0
    best = density.log_ratio(held_out)
    for other in grown:
        if _better(scores := other[0].log_ratio(held_out), best):
            (density, mixture), best, misses = other, scores, 0
        elif (misses := misses + 1) == 2:
            break

    def edges(density: Density, draws: Floats) -> Floats:
        return fit_edges(
            coordinates.points(draws), coordinates.points(density.draw(min(5 * len(draws), 40_000), rng)), rng
        )

    abrupt = _better(replace(density, edges=edges(density, fitted)).normalised(rng).log_ratio(held_out), best)
    points = coordinates.points(draws := np.concatenate([fitted, held_out]))
    density = _improved(mixture, coordinates, points, rng)
    found = [*([edges(density, draws)] if abrupt else []), *([fences(points)] if len(density.weights) > 1 else [])]
    return replace(density, edges=np.hstack(found)).normalised(rng) if found else density


def offered_coordinates(priors: Sequence[Prior], draws: Floats) -> list[Coordinates]:
    """With the parameters on a ridge as samplers see them, as they are, or on the scale that suits each alone."""
    offered, alone = [], [_scale(prior, column) for prior, column in zip(priors, draws.T, strict=True)]
    for scales in (["log" if spans_decades(prior) else "plain" for prior in priors], ["plain"] * len(priors)):
        points = Coordinates(priors, scales).points(draws)
        correlations = np.atleast_2d(np.corrcoef((points / abs(points).max(axis=0)).T))
        ridge = np.linalg.inv(correlations + 1e-12 * np.eye(len(priors))).diagonal() > RIDGE
        offered.append(tuple(np.where(ridge, scales, alone).tolist()))
    return [Coordinates(priors, scales) for scales in dict.fromkeys([*offered, tuple(alone)])]


def _scale(prior: Prior, draws: Floats) -> str:
    """Draws that pile up at 0 are skewed in their scores, but nearly normal in their cube roots."""
    from scipy.stats import skew

    if prior.support[0] != 0:
        return "score"
    of_scores, of_roots = skew(Coordinates([prior] * 2, ["score", "root"]).points(np.column_stack([draws] * 2)))
    return "root" if abs(of_roots) < -of_scores - 0.3 else "score"


def _better(scores: Floats, others: Floats) -> bool:
    """A gain within its standard error would only roughen the likelihood."""
    gains = np.array([block.mean() for block in np.array_split(scores - others, 10)])
    return bool(gains.mean() > min(gains.std() / 3 + 0.002, 0.5))


def _grown(
    coordinates: Coordinates, draws: Floats, counts: Sequence[int], rng: np.random.Generator
) -> Iterator[tuple[Density, Mixture]]:
    """Each from the last, by splitting the components whose points are least normal."""
    points = coordinates.points(draws)
    mixture = Mixture(points, points.std(axis=0), rng, count=1)
    for count in progress(counts, "Fitting a mixture"):
        if count > 1:
            last = Density(coordinates, *mixture.components)
            parts = np.array_split(points, 1 + len(points) // CHUNK)
            terms = np.hstack([last.terms(part) for part in parts])
            owners, known = (terms + rng.gumbel(size=terms.shape)).argmax(axis=0), len(terms)
            members = [np.flatnonzero(owners == index) for index in range(known)]
            splits = [(*_split(points[rows]), rows) for rows in members if len(rows) > 4 * points.shape[1] + 20]
            for index, (_, side, rows) in enumerate(sorted(splits, key=lambda split: -split[0])[: count - known]):
                owners[rows[side]] = known + index
            mixture = deepcopy(mixture)
            mixture.improve(points, 5, np.equal.outer(np.unique(owners), owners).astype(float))
        yield _improved(mixture, coordinates, points, rng), mixture


def _split(points: Floats) -> tuple[float, NDArray[np.bool_]]:
    """How much some points ask for two components, and those that the second should start with.

    They are halved along each coordinate and each axis of their kurtosis, or parted into a core and a tail.
    """
    size, centred = points.shape[1], (points - points.mean(axis=0)) / (points.std(axis=0) + 1e-300)
    white = centred @ np.linalg.inv(np.linalg.cholesky(centred.T @ centred / len(points) + 1e-12 * np.eye(size))).T
    squares = (white**2).sum(axis=1)
    kurtoses, axes = np.linalg.eigh((white.T * squares) @ white / len(points))
    along = np.column_stack([centred, white @ axes])
    sides, some = (along > np.median(along, axis=0)).T, slice(None, None, 1 + len(points) // TRIAL_DRAWS)

    def entropy(rows: NDArray[np.bool_]) -> float:
        own = white[some][rows]
        return float(np.linalg.slogdet(np.cov(own.T) + 1e-9 * np.eye(size))[1]) / 2 if len(own) > size else 0.0

    whole = entropy(np.ones(len(white[some]), bool))
    gains = [whole - (entropy(side[some]) + entropy(~side[some])) / 2 - NORMAL_HALVES for side in sides]
    heavy = math.log1p(max(kurtoses[-1] - size - 2, 0) ** 2 / 48) / 4
    side = sides[np.argmax(gains)] if max(gains) > heavy else abs(along[:, -1]) > np.quantile(abs(along[:, -1]), 0.8)
    return len(points) * max(*gains, heavy), side


def _improved(mixture: Mixture, coordinates: Coordinates, points: Floats, rng: np.random.Generator) -> Density:
    """After more rounds. What falls out of bounds counts as missing data, so the density does not fade near them."""
    if not np.isfinite(coordinates.bounds).any():
        mixture.improve(points, ROUNDS)
        return Density(coordinates, *mixture.components)
    kept, left = 1.0, ROUNDS
    while left > 0:
        drawn = Density(coordinates, *mixture.components).uncut(int(len(points) / kept), rng)
        kept = max(float((inside := coordinates.inside(drawn)).mean()), 0.2)
        mixture.improve(np.concatenate([points, drawn[~inside]]), rounds := 1 if kept < 0.99 else ROUNDS // 3)
        left -= rounds
    return Density(coordinates, *mixture.components).normalised(rng)
