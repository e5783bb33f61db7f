"""Finding clusterings and modes, and sketching them so that chains can jump there."""

import numpy as np
from scipy.special import gammaln

from metamodel.population.atlas import Charts
from metamodel.population.chains import States
from metamodel.population.kernel.arrays import Atlas, Flags, Floats, Indices, Sketches
from metamodel.population.kernel.charts import UNUSED
from metamodel.population.kernel.jumps import FREEDOM
from metamodel.population.kernel.wander import wander
from metamodel.population.problem import Problem


def _any_mode(modes: Charts, cell: int, rng: np.random.Generator) -> Floats:
    """The better ones oftener."""
    found = np.flatnonzero(modes.levels[cell] > UNUSED)
    return np.asarray(modes.centres[cell, found[int(len(found) * rng.random() ** 1.5)]])


def _nearest(problem: Problem, charts: Charts, point: Floats) -> tuple[Floats, Floats]:
    """The centre of each cell's chart that is nearest to a point, and its distance."""
    apart = np.where(charts.levels > UNUSED, np.linalg.norm((charts.centres - point) / problem.reach, axis=-1), np.inf)
    return charts.centres[np.arange(problem.cells), apart.argmin(axis=1)], apart.min(axis=1)


def _around(problem: Problem, states: States) -> States:
    """With each cluster put around its cells' points."""
    prior, own = problem.prior, len(problem.prior.spreads)
    members = (states.labels[:, None] == np.arange(states.centres.shape[1])[:, None]).astype(float)
    members /= np.maximum(1, members.sum(axis=2, keepdims=True))
    states.centres[..., : prior.unshared] = (members @ states.points)[..., : prior.unshared]
    scatter = members @ (states.points - states.of_cells(states.centres))[..., :own] ** 2
    return states._replace(spreads=np.sqrt(scatter + prior.spreads**2 / 4))


def dispersed(problem: Problem, modes: Charts, noise: Floats, count: int, rng: np.random.Generator) -> States:
    """Starts, each with its own number of clusters, about any modes of random cells."""
    cells, size, slots = problem.cells, len(problem.names), len(problem.prior.partitions) - 1
    labels, points, centres = (
        np.zeros((count, cells), np.int64),
        np.zeros((count, cells, size)),
        np.zeros((count, slots, size)),
    )
    for chain in range(count):
        seeds = rng.choice(cells, rng.integers(min(slots, cells, 6)) + 1, replace=False)
        nearest, apart = zip(*(_nearest(problem, modes, _any_mode(modes, cell, rng)) for cell in seeds), strict=True)
        labels[chain] = np.argmin(apart, axis=0) if chain % 4 else rng.integers(len(seeds), size=cells)
        points[chain] = np.array(nearest)[labels[chain], np.arange(cells)]
        centres[chain] = points[chain, seeds[0]]
    return _around(
        problem, States(labels, centres, centres, points, np.tile(noise, (count, 1)), np.zeros(labels.shape))
    )


def shaken(problem: Problem, modes: Charts, states: States, rng: np.random.Generator) -> States:
    """Each state with a change or two: cells in other modes or another cluster, or a cluster split or merged."""
    states, slots = states.at(...), states.centres.shape[1]
    for labels, points in zip(states.labels, states.points, strict=True):
        for _ in range(rng.geometric(0.6)):
            cell, kind, sizes = int(rng.integers(problem.cells)), rng.integers(6), np.bincount(labels, minlength=slots)
            inside, other = labels == labels[cell], rng.choice(labels)
            if kind == 0 and not sizes.all():
                apart = np.linalg.norm((points - points[cell]) * rng.random(len(problem.names)) / problem.reach, axis=1)
                labels[inside & (apart <= rng.choice(apart[inside]))] = sizes.argmin()
            elif kind == 1 and other != labels[cell]:
                labels[inside] = other
            elif kind == 2 and other != labels[cell]:
                points[cell], labels[cell] = (
                    _nearest(problem, modes, points[labels == other].mean(axis=0))[0][cell],
                    other,
                )
            elif kind == 3:
                points[inside] = _nearest(problem, modes, _any_mode(modes, cell, rng))[0][inside]
            else:
                points[cell] = _any_mode(modes, cell, rng)
                labels[cell] = sizes.argmin() if rng.random() < 0.3 else labels[cell]
    return _around(problem, states)


def relaxed(problem: Problem, atlas: Atlas, states: States, rng: np.random.Generator) -> tuple[States, Floats]:
    """The states after a short walk under the atlas with their labels held, and about how probable they then are."""
    new = states.at(...)
    wander(problem.prior, atlas, new.groups, new.points, 6, rng)
    _, evidence = wander(problem.prior, atlas, new.groups, new.points, 4, rng)
    lost = ~np.isfinite(evidence + new.points.sum(axis=(1, 2)) + new.centres.sum(axis=(1, 2)))
    return _unless(lost, states, new), np.where(lost, -np.inf, evidence)


def _unless(lost: Flags, old: States, new: States) -> States:
    """A walk that starts far from every chart can lose all its digits."""
    for array, before in zip(new, old, strict=True):
        array[lost] = before[lost]
    return new


def sketch(
    problem: Problem, atlas: Atlas, states: States, count: int, rng: np.random.Generator
) -> tuple[Sketches, Floats, States]:
    """A sketch of each state from `count` draws under the atlas, about how probable it is, and the last draw."""
    walked = states.at(...)
    draws, evidence = wander(problem.prior, atlas, walked.groups, walked.points, count, rng)
    lost = ~np.isfinite(evidence + draws.sum(axis=(1, 2, 3)))
    draws[lost], evidence[lost], states = 1.0, -np.inf, _unless(lost, states, walked)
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
    return Sketches(states.labels, means, factors, np.linalg.inv(factors), peak - volumes), evidence, states


def distinct(sketches: Sketches, evidence: Floats, most: int) -> Indices:
    """The most probable sketches, with no two of one clustering and mode."""
    kept = list[int]()
    for index in np.argsort(-evidence):
        if len(kept) < most and not any(_alike(sketches, index, other) for other in kept):
            kept.append(index)
    return np.array(kept, np.int64)


def _alike(sketches: Sketches, one: int, other: int) -> bool:
    ours, theirs = np.unique([sketches.labels[one], sketches.labels[other]], axis=1)
    if len({*ours}) < len(ours) or len({*theirs}) < len(theirs):
        return False
    apart = np.matvec(sketches.whiteners[other, theirs], sketches.means[one, ours] - sketches.means[other, theirs])
    return bool((apart**2).sum(axis=1).max() < 9)
