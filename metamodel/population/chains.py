"""The state of some chains, and running them."""

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from metamodel.population.kernel import cells, clusters, jumps, likelihood, noise, splits
from metamodel.population.kernel.arrays import (
    SHARE,
    Atlas,
    Bench,
    Cells,
    Floats,
    Groups,
    Hierarchy,
    Indices,
    Sketches,
    Walk,
)
from metamodel.population.problem import Problem


class States(NamedTuple):
    """States of chains, in coordinates. All arrays have the same first axes, such as chain and draw."""

    labels: Indices
    """The slot of each cell's cluster. Slots mean nothing beyond one state."""
    centres: Floats
    """By slot and parameter."""
    spreads: Floats
    """By slot and parameter of single cells."""
    points: Floats
    """By cell and parameter."""
    noise: Floats
    log_likelihood: Floats
    """By cell."""

    def at(self, index: object) -> States:
        """A copy of some."""
        return States(*(np.array(array[index], order="C") for array in self))  # type: ignore[call-overload]

    def flat(self) -> States:
        """With the first two axes as one."""
        return States._make(array.reshape(array.shape[0] * array.shape[1], *array.shape[2:]) for array in self)

    @property
    def groups(self) -> Groups:
        return Groups(self.labels, self.centres, self.spreads)

    def of_cells(self, array: Floats | Indices) -> Floats:
        """From `centres` or `spreads`, those of each cell's cluster."""
        return np.take_along_axis(np.asarray(array, float), self.labels[..., None], axis=-2)

    @property
    def sizes(self) -> Indices:
        """The number of cells in each slot."""
        return np.stack([(self.labels == slot).sum(axis=-1) for slot in range(self.centres.shape[-2])], axis=-1)

    def log_posterior(self, prior: Hierarchy) -> Floats:
        """Up to a constant, in coordinates that are all standard normal beforehand, and given the clustering."""
        own, unshared = len(prior.spreads), prior.unshared
        scatter = (self.points - self.of_cells(self.centres))[..., :own] / self.of_cells(self.spreads)
        clusters = np.concatenate([self.centres[..., :unshared], self.spreads / prior.spreads], axis=-1)
        squares = (scatter**2).sum(axis=(-2, -1)) + (clusters**2).sum(axis=(-2, -1), where=self.sizes[..., None] > 0)
        squares += (self.centres[..., 0, unshared:] ** 2).sum(axis=-1) + (self.noise**2).sum(axis=-1)
        return np.asarray(self.log_likelihood.sum(axis=-1) - squares / 2)


def joined(parts: Sequence[States], axis: int = 0) -> States:
    return States(*(np.concatenate(arrays, axis) for arrays in zip(*parts, strict=True)))


class Run(NamedTuple):
    draws: States
    """By chain and draw."""
    steps: Floats
    """The sizes of the noise's steps."""
    counts: Indices
    """Runs of the model, and those that failed."""


@contextmanager
def _walking(problem: Problem, atlas: Atlas, states: States) -> Iterator[Walk]:
    """Kernels call the model through a C function, which no exception can cross, so one is raised again here."""
    (chains, count), data, errors = states.labels.shape, problem.data, list[BaseException]()
    values, which = np.empty((chains * count, atlas.size)), np.empty(chains * count, np.int64)
    courses = np.empty((chains * count, problem.courses.width))

    @ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)  # type: ignore[untyped-decorator]
    def run(rows: int) -> int:
        try:
            courses[:rows] = problem.courses(values[:rows], which[:rows])
        except BaseException as error:
            errors.append(error)
        return len(errors)

    def blank() -> Cells:
        misfits = np.empty((chains, count, len(data.roles), 2))
        return Cells(states.points.copy(), np.empty((chains, len(data.observed))), misfits, np.empty((chains, count)))

    bench = Bench(ctypes.cast(run, ctypes.c_void_p).value or 0, values, which, courses, np.zeros(2, np.int64))
    groups, proposed = (states.at(...).groups for _ in range(2))
    walk = Walk(
        data,
        problem.prior,
        atlas,
        bench,
        groups,
        blank(),
        problem.noise(states.noise),
        proposed,
        blank(),
        np.ones((chains, count), bool),
    )
    try:
        likelihood.evaluate(data, problem.prior.scales, bench, walk.noise, walk.cells, walk.changed)
        yield walk
    except RuntimeError:
        if not errors:
            raise
    if errors:
        raise errors[0]


def _state(walk: Walk) -> States:
    return States(*walk.groups, walk.cells.points, walk.noise.points, walk.cells.log_likelihood).at(np.s_[:, None])


def _sweep(walk: Walk, broad: Walk, sketches: Sketches, held: bool, rng: np.random.Generator) -> None:
    """Every move that applies, but those of the noise.

    A cell that is carried along must stay within its chart, which holds a large cluster back. So some shifts use the
    `broad` atlas, which has one chart for each cell.
    """
    prior, count = walk.prior, walk.changed.shape[1]
    either = broad if rng.random() < count / (count + 25) else walk
    if not held:
        cells.reallocate(walk, rng)
    if prior.unshared:
        clusters.shift(walk, False, rng)
    if prior.unshared < walk.atlas.size:
        clusters.shift(walk, True, rng)
        clusters.shift(either, True, rng)
    if len(prior.spreads):
        cells.nudge(walk, rng)
        clusters.recentre(prior, walk.groups, walk.cells.points, rng)
    for _ in range(bool(prior.unshared) * min(3, 1 + count // 150)):
        clusters.shift(either, False, rng)
    if prior.unshared and not held:
        if len(prior.spreads) == prior.unshared:
            splits.split_or_merge(prior, walk.groups, walk.cells.points, 6, rng)
        # The atlas's errors add up over a large cluster, so that its jumps are seldom accepted.
        tries = min(3.0, (40 / count) ** 2) if len(sketches.labels) else 0.0
        jumps.jump(walk, sketches, tries, 4 + count // 3, rng)


def advance(
    problem: Problem,
    atlases: tuple[Atlas, Atlas],
    sketches: Sketches,
    states: States,
    steps: Floats,
    draws: int,
    apart: int,
    rng: np.random.Generator,
    *,
    adapt: bool = False,
    held: bool = False,
) -> Run:
    """Some `draws`, so many sweeps `apart`, with a fine and a broad atlas. `held` clusters keep their cells."""
    repeats = 4 if (problem.data.roles[:, SHARE] < 0).all() else 2 if problem.cells < 100 else 1
    with _walking(problem, atlases[0], states) as walk:
        broad, spare, steps, found = walk._replace(atlas=atlases[1]), problem.noise(states.noise), steps.copy(), []
        for _ in range(draws):
            for _ in range(apart):
                _sweep(walk, broad, sketches, held, rng)
                for _ in range(repeats):
                    noise.adjust(walk, spare, steps, 0.2 * adapt / repeats, rng)
            found.append(_state(walk))
    return Run(joined(found, axis=1), steps, walk.bench.counts)


def fit_noise(problem: Problem, atlas: Atlas, states: States, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """The noise's coordinates and steps, with the cells held still."""
    with _walking(problem, atlas, states) as walk:
        spare, steps = problem.noise(states.noise), np.full(states.noise.shape, 0.5)
        for _ in range(150):
            noise.adjust(walk, spare, steps, 0.2, rng)
    return walk.noise.points, steps
