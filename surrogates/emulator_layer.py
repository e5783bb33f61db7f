"""The mean of each output over one set of runs, and the doubt about it.

Each output has its own process for its principal components. The shape of the doubt costs the square of the number of
runs, so one more process gives that for all outputs. Its size comes from the errors on nearby runs that were left out.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from metamodel.conversion.kind import State
from metamodel.conversion.task import rms
from metamodel.input_models.signal import Floats
from surrogates.process import Process, covariance, grid_levels, likeliest_kernel, squared_distances, variance

MOST_COMPONENTS, NEIGHBOURS = 64, 6
TINY = 1e-150


def within(state: State, prefix: str) -> State:
    """The entries that `under` put there."""
    return {key.removeprefix(f"{prefix}/"): value for key, value in state.items() if key.startswith(f"{prefix}/")}


def under(state: State, prefix: str) -> State:
    """The entries, as a part of a larger state."""
    return {f"{prefix}/{key}": value for key, value in state.items()}


@dataclass(frozen=True, eq=False)
class Components:
    """A table by run and slice is about ``centre + scores @ basis``."""

    centre: Floats
    scores: Floats
    basis: Floats

    @classmethod
    def of(cls, table: Floats, noise: Floats, *, stochastic: bool) -> Components:
        """Slices count by their size, except where noise would hide the small ones."""
        centre = np.where(np.ptp(table, axis=0) > 0, np.average(table, axis=0, weights=1 / noise), table[0])
        weighted = (table - centre) / np.sqrt(noise)[:, None]
        scale = rms(weighted, 0).clip(min=1e-3 * rms(weighted)) if stochastic else rms(weighted)
        weighted /= scale + TINY
        sizes, axes = np.linalg.eigh(weighted.T @ weighted)
        axes = axes[:, sizes >= 1e-15 * sizes[-1]][:, ::-1][:, :MOST_COMPONENTS]
        return cls(centre, (table - centre) / (scale + TINY) @ axes, axes.T * scale)


class Mean:
    """The process of one output, with the `errors` of its runs when each is left out."""

    def __init__(self, process: Process, table: Floats, parts: Components, *, stochastic: bool) -> None:
        self.process, self.parts = process, parts
        self.nuggets, self.amplitudes, _ = process.levels(parts.scores, pooled=not stochastic)
        self.weights = process.weights(parts.scores, self.nuggets)
        self.remainder = table - parts.centre - parts.scores @ parts.basis
        self.errors: Floats = self.weights / process.precisions(self.nuggets) @ parts.basis + self.remainder

    @classmethod
    def fitted(
        cls, points: Floats, table: Floats, noise: Floats, rng: np.random.Generator, *, stochastic: bool
    ) -> Mean:
        """With the likeliest kernel."""
        parts = Components.of(table, noise, stochastic=stochastic)
        kernel = likeliest_kernel(points, parts.scores, noise, rng, pooled=not stochastic)
        return cls(Process(points, kernel, noise), table, parts, stochastic=stochastic)

    def doubts(self, rows: NDArray[np.bool_]) -> Floats:
        """The posterior sd of each component of a noisy output, in root mean square over some runs."""
        process = self.process
        shares = process.spectrum[:, None] / (process.spectrum[:, None] + self.nuggets)
        variances = np.mean((process.noise[:, None] * process.vectors)[rows] ** 2, axis=0) @ shares
        return np.asarray(np.sqrt(variances * self.nuggets * self.amplitudes))


def fit_layer(means: Sequence[Mean], focus: NDArray[np.bool_], *, stochastic: bool) -> tuple[State, list[Floats]]:
    """The state of a `Layer`. For each output also rows with the correlation of its error between the slices."""
    points, count = means[0].process.points, len(focus)
    kernel = np.log(np.mean([np.exp(2 * mean.process.kernel) for mean in means], axis=0)) / 2
    noise = np.exp(np.mean([np.log(mean.process.noise) for mean in means], axis=0))
    shared = means[0].process if len(means) == 1 else Process(points, kernel, noise)
    nugget = max(float(np.median([mean.nuggets[0] for mean in means])), 1e-13 * shared.spectrum[-1])
    root = shared.root(nugget)
    squares = squared_distances(points, points, kernel)
    reaches = np.sort(squares, axis=1)[:, min(NEIGHBOURS, count - 1)] + 1e-12 * (1 + squares.max())
    others = _nearness(squares + np.diag(np.full(count, 1e12 * (1 + squares.max()))), reaches)
    floor = 1e-13 * shared.spectrum[-1] if stochastic else nugget
    state = {"points": points, "kernel": kernel, "root": root, "floor": np.array(floor), "reaches": reaches}
    samples, sizes = [], []
    for index, mean in enumerate(means):
        if stochastic:  # the errors are mostly chance, so the process has to be taken at its word
            sizes.append(np.full(count, rms(_shape(points[focus], state)) ** -2))
            profile = np.sqrt(mean.doubts(focus) ** 2 @ mean.parts.basis**2)
            chosen = np.random.default_rng(0).standard_normal((400, len(mean.nuggets)))
            samples.append(chosen * mean.doubts(focus) @ mean.parts.basis)
        else:
            errors = _standardised(mean, shared, nugget)
            sizes.append(rms(errors, 1) ** 2)
            errors /= np.sqrt(others @ sizes[-1] + 1e-6 * sizes[-1] + TINY)[:, None]
            # The kernel was fitted to the runs that are left out, too.
            profile = _width(errors) * (1 + 2 * len(kernel) / count)
            samples.append(errors[focus])
        own = {"kernel": mean.process.kernel, "weights": mean.weights, "profile": profile}
        state |= under(own | {"centre": mean.parts.centre, "basis": mean.parts.basis}, str(index))
    return state | {"sizes": np.transpose(sizes)}, samples


class Layer:
    """Evaluates what `fit_layer` found."""

    def __init__(self, state: State) -> None:
        self.state = state
        self.outputs = [within(state, str(index)) for index in range(state["sizes"].shape[1])]

    def __call__(self, points: Floats) -> Iterator[tuple[Floats, Floats]]:
        """The mean and the sd of each output, by point and slice."""
        state, known = self.state, self.state["points"]
        nearness = _nearness(squared_distances(points, known, state["kernel"]), state["reaches"])
        sizes = _shape(points, state)[:, None] * np.sqrt(nearness @ state["sizes"])
        for own, size in zip(self.outputs, sizes.T, strict=True):
            mean = covariance(points, known, own["kernel"]) @ own["weights"] @ own["basis"]
            mean += own["centre"]
            yield mean, size[:, None] * own["profile"]


def _shape(points: Floats, state: State) -> Floats:
    explained = covariance(points, state["points"], state["kernel"]) @ state["root"]
    left = variance(points, state["kernel"]) - np.einsum("pk,pk->p", explained, explained)
    return np.asarray(np.sqrt(abs(left) + state["floor"]))


def _nearness(squares: Floats, reaches: Floats) -> Floats:
    """The weight of each run at each point. Runs that crowd together weigh little outside their crowd."""
    squares += reaches
    squares *= squares
    squares *= squares
    weights = np.divide(reaches**1.5, squares, out=squares)
    weights *= 1 / weights.sum(axis=1, keepdims=True)
    return weights


def _standardised(mean: Mean, shared: Process, nugget: float) -> Floats:
    """Each run's error when it is left out, over the shape of the doubt.

    On a grid, the other runs at the same level can give a run away, so it is also left out with all of those.
    """
    errors = mean.errors * np.sqrt(shared.precisions(np.array([nugget])))
    for column in mean.process.points.T:
        levels = grid_levels(column)
        for level in levels if len(levels) > 1 else ():
            rows = np.flatnonzero(column == level)
            found = mean.process.block(rows, mean.nuggets[0]) @ mean.weights[rows] @ mean.parts.basis
            found = (found + mean.remainder[rows]) / np.sqrt(shared.block(rows, nugget).diagonal())[:, None]
            worse = rms(found, 1) > rms(errors[rows], 1)
            errors[rows[worse]] = found[worse]
    return np.asarray(errors)


def _width(errors: Floats) -> Floats:
    """An sd for each slice, whose 90% intervals hold 90% of the errors."""
    profile = rms(errors, 0)
    if not (varies := profile > 1e-6 * profile.max()).any():
        return profile
    return profile * max(float(np.quantile(abs(errors[:, varies] / profile[varies]), 0.9)) / 1.645, 0.7)
