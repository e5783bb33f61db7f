"""Finding clusterings and modes, and sketching them so that chains can jump there."""

import numpy as np
from scipy.special import gammaln

from metamodel.population.atlas import Charts
from metamodel.population.chains import States, redrawn
from metamodel.population.kernel.arrays import Atlas, Floats, Indices, Sketches
from metamodel.population.kernel.charts import UNUSED
from metamodel.population.kernel.jumps import FREEDOM
from metamodel.population.kernel.sweep import wander
from metamodel.population.problem import Problem


def _seed(
    problem: Problem, charts: Charts, states: States, chain: int, slot: int, cell: int, rng: np.random.Generator
) -> None:
    """Put a cluster at any of a cell's charts."""
    prior, chart = problem.prior, rng.choice(np.flatnonzero(charts.levels[cell] > UNUSED))
    states.centres[chain, slot, : prior.unshared] = charts.centres[cell, chart, : prior.unshared]
    states.spreads[chain, slot] = prior.spreads * rng.uniform(0.5, 2, len(prior.spreads))


def dispersed(problem: Problem, charts: Charts, noise: Floats, count: int, rng: np.random.Generator) -> States:
    """Starts, each with its own number of clusters, at modes of random cells. Their `points` mean nothing."""
    cells, size, slots = problem.cells, len(problem.names), len(problem.prior.partitions) - 1
    states = States(
        np.zeros((count, cells), np.int64),
        np.zeros((count, slots, size)),
        np.ones((count, slots, len(problem.prior.spreads))),
        np.zeros((count, cells, size)),
        np.tile(noise, (count, 1)),
        np.zeros((count, cells)),
    )
    best = charts.centres[np.arange(cells), charts.levels.argmax(axis=1)]
    for chain in range(count):
        seeds = rng.choice(cells, rng.integers(min(slots, cells, 6)) + 1, replace=False)
        states.centres[chain] = best[seeds[0]]
        for slot, cell in enumerate(seeds):
            _seed(problem, charts, states, chain, slot, cell, rng)
        apart = _distances(problem, charts, states.centres[chain, : len(seeds)])
        states.labels[chain] = apart.argmin(axis=0) if chain % 4 else rng.integers(len(seeds), size=cells)
    return states


def _distances(problem: Problem, charts: Charts, centres: Floats) -> Floats:
    """From each of some centres to each cell's nearest chart."""
    apart = np.linalg.norm((charts.centres - centres[:, None, None]) / problem.reach, axis=-1)
    return np.asarray(np.where(charts.levels > UNUSED, apart, np.inf).min(axis=2))


def shaken(problem: Problem, charts: Charts, states: States, rng: np.random.Generator) -> States:
    """Each state with one change: a cluster in another mode, one split or merged, or a cell moved."""
    states = states.at(...)
    for chain, labels in enumerate(states.labels):
        (first, second), sizes = rng.integers(problem.cells, size=2), states.at(chain).sizes
        one, other, kind = labels[first], labels[second], rng.integers(4)
        if kind == 0 and not sizes.all():
            other = sizes.argmin()
            states.centres[chain, other] = states.points[chain, first]
            states.spreads[chain, other] = states.spreads[chain, one]
            apart = np.linalg.norm((states.points[chain] - states.points[chain, first]) / problem.reach, axis=1)
            labels[(labels == one) & (apart <= rng.choice(apart[labels == one]))] = other
        elif kind == 1 and one != other:
            labels[labels == one] = other
        elif kind == 2 and one != other:
            labels[first] = other
        else:
            _seed(problem, charts, states, chain, one, first, rng)
    return states


def relaxed(problem: Problem, atlas: Atlas, states: States, rng: np.random.Generator) -> States:
    """The states after a short walk under the atlas, with their labels held."""
    states = redrawn(atlas, states, rng)
    wander(problem.prior, atlas, states.groups, states.points, 8, rng)
    return states


def sketch(
    problem: Problem, atlas: Atlas, states: States, count: int, rng: np.random.Generator
) -> tuple[Sketches, Floats]:
    """A sketch of each state from `count` draws under the atlas, and about how probable its region is."""
    states = states.at(...)
    draws, evidence = wander(problem.prior, atlas, states.groups, states.points, count, rng)
    size, means = draws.shape[-1], draws.mean(axis=2)
    draws -= means[:, :, None]
    covariances, shrinkage = draws.mT @ draws / count, size / (size + count)
    variances = np.linalg.diagonal(covariances)
    # Shrink the correlations of the spreads, which are weak. Those between the centres can be nearly 1.
    spread = np.arange(size) >= problem.prior.unshared
    covariances *= np.where((spread[:, None] | spread) & ~np.eye(size, dtype=bool), 1 - 4 * min(shrinkage, 0.2), 1.0)
    factors = np.linalg.cholesky(covariances + (1e-4 * variances + 1e-14)[..., None] * np.eye(size))
    volumes = np.log(np.linalg.diagonal(factors)).sum(axis=-1)
    peak = gammaln((FREEDOM + size) / 2) - gammaln(FREEDOM / 2) - size / 2 * np.log(FREEDOM * np.pi)
    evidence += np.where(states.sizes > 0, volumes + size * np.log(2 * np.pi * np.e) / 2, 0.0).sum(axis=1)
    return Sketches(states.labels, means, factors, np.linalg.inv(factors), peak - volumes), evidence


def distinct(sketches: Sketches, evidence: Floats, most: int) -> Indices:
    """The most probable sketches, with no two of one clustering and mode."""
    kept = list[int]()
    for index in np.argsort(-np.nan_to_num(evidence, nan=-np.inf)):
        if len(kept) < most and not any(_alike(sketches, index, other) for other in kept):
            kept.append(index)
    return np.array(kept, np.int64)


def _alike(sketches: Sketches, one: int, other: int) -> bool:
    ours, theirs = np.unique([sketches.labels[one], sketches.labels[other]], axis=1)
    if len({*ours}) < len(ours) or len({*theirs}) < len(theirs):
        return False
    apart = np.matvec(sketches.whiteners[other, theirs], sketches.means[one, ours] - sketches.means[other, theirs])
    return bool((apart**2).sum(axis=1).max() < 9)
