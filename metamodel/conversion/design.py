"""Where to run a model: over its priors and the range of its inputs, and later around a posterior."""

import warnings
from collections.abc import Mapping

import numpy as np
from scipy.special import ndtr, ndtri

from metamodel.conversion.kind import Belief
from metamodel.conversion.task import Design, Task
from metamodel.input_models.signal import Floats

WIDER = 1.15
"""Runs spread this much further than the prior, so that its tails lie within them."""
AROUND = 1.6
"""The same, for runs around a posterior."""


def first_design(
    task: Task,
    count: int,
    ranges: Mapping[str, tuple[float, float]],
    pilot: Mapping[str, Floats],
    belief: Belief | None,
    rng: np.random.Generator,
    timescale: float | None = None,
) -> Design:
    """A Sobol sequence. Each name follows its range, or else its draws in the `pilot`, or else its prior.

    Inputs take about the `timescale` to change, if there is one.
    """
    from scipy.ndimage import gaussian_filter1d
    from scipy.stats.qmc import Sobol

    with warnings.catch_warnings(action="ignore", category=UserWarning):  # any count will do
        shares = Sobol(max(1, len(task.parameters)), seed=rng).random(count).clip(1e-4, 1 - 1e-4)
    believed = dict(zip(belief.names, belief.draw(count, rng).T, strict=True)) if belief else {}
    parameters = np.empty((count, len(task.parameters)))
    for index, (name, share) in enumerate(zip(task.parameters, shares.T, strict=False)):
        own = task.model.parameters[name]
        if name in ranges:
            column = _between(*ranges[name], share)
        elif name in pilot:  # its own values keep any that conditions single out, such as a knockout's 0
            low, high = _widened(pilot[name])
            column = np.where(
                np.arange(count) % 3, np.quantile(pilot[name], share, method="nearest"), _between(low, high, share)
            )
        elif name in believed:
            column = _spread(
                believed[name], bool(task.logarithmic[index]), own.prior.support if own.prior else None, WIDER
            )
        else:
            column = own.prior.quantile(ndtr(WIDER * ndtri(share))) if own.prior else np.full(count, own.nominal)
        parameters[:, index] = column

    slices = task.clock.count if task.clock else 1
    inputs = np.empty((count, len(task.inputs), slices))
    for index, name in enumerate(task.inputs):
        low, high = ranges.get(name) or _widened(pilot[name])
        shares = _courses(count, slices, rng)
        if timescale and task.clock:
            shares = gaussian_filter1d(shares, timescale / 3 / task.clock.step, mode="nearest")
        inputs[:, index] = _between(low, high, shares, 10 if name in ranges else np.inf)
        if name in pilot:
            near = pilot[name].reshape(-1, slices)[rng.integers(len(pilot[name]), size=count)]
            near = near + (high - low) * 0.4 * rng.random((count, 1)) * (_courses(count, slices, rng) - 0.5)
            inputs[:, index] = np.where(np.arange(count)[:, None] % 4, near.clip(low, high), inputs[:, index])
    return Design(parameters, inputs)


def around(task: Task, drawn: Design, rng: np.random.Generator) -> Design:
    """Posterior draws, spread wider. Half take another's inputs, so that their effect is told from the parameters'."""
    parameters, inputs = drawn.parameters.copy(), drawn.inputs.copy()
    for index, name in enumerate(task.parameters):
        if prior := task.model.parameters[name].prior:
            parameters[:, index] = _spread(parameters[:, index], bool(task.logarithmic[index]), prior.support, AROUND)
    inputs[::2] = rng.permutation(inputs[::2])
    for own in inputs.transpose(1, 0, 2):
        low, centre, size = 0 if own.min() >= 0 else -np.inf, own.mean(axis=0), np.sqrt(own.var(axis=0).mean())
        own[:] = np.maximum(
            low, centre + AROUND * (own - centre) + 2 * size * (_courses(len(own), own.shape[1], rng) - 0.5)
        )
    return Design(parameters, inputs)


def _spread(values: Floats, logarithmic: bool, support: tuple[float, float] | None, factor: float) -> Floats:
    """Each moves away from a centre, unless that would take it out of the `support`."""
    low, high = support or (-np.inf, np.inf)
    own = np.log(values) if (logarithmic := logarithmic and bool(values.min() > 0)) else values
    # Every third stays, so that separate modes keep runs of their own.
    moved = own + np.where(np.arange(len(own)) % 3, factor - 1, 0) * (own - own.mean())
    moved = np.exp(moved) if logarithmic else moved
    return np.where((moved > low) & (moved < high), moved, values)


def _between(low: float, high: float, shares: Floats, wide: float = 100) -> Floats:
    """Evenly, but on a logarithmic scale if their ratio is `wide`."""
    return low * (high / low) ** shares if low > 0 and high / low >= wide else low + (high - low) * shares


def _widened(values: Floats) -> tuple[float, float]:
    """The range of nearly all, and a little more. What is never negative stays so."""
    low, high = np.quantile(values, [0.002, 0.998]).tolist()
    margin = 0.1 * ((high - low) or abs(high))
    return max(low - margin, low / 2) if low >= 0 else low - margin, high + margin


def _courses(count: int, slices: int, rng: np.random.Generator) -> Floats:
    """Between 0 and 1: constants, ramps and steps, on every scale of time that the clock has."""
    courses, time = np.empty((count, slices)), np.linspace(0, 1, slices)
    for course in courses:
        knots = np.sort(rng.random(int(max(2, slices / 4) ** rng.random())))
        levels = rng.uniform(-0.05, 1.05, len(knots) + 1).clip(0, 1)
        course[:] = levels[knots.searchsorted(time)] if rng.random() < 0.4 else np.interp(time, knots, levels[1:])
    return courses
