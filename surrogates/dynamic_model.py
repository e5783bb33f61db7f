"""A small state-space model with gated units, its rollouts, and their derivatives in its weights.

In each slice ``z`` holds the states, the inputs, some functions of time, the parameters and 1. Then::

    v      = z, and tanh(gates z) * (values z)
    output = exp(gains p) * (readout v + offset)
    states = states + sigmoid(rates p) * (targets v - states), cut off at BOUND, for the next slice

Here ``p`` is the parameters and 1. Parameters mostly scale amounts and rates, and this form makes that easy to learn.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from metamodel.compiled import compiled, inlined
from metamodel.input_models.signal import Floats

BOUND = 30.0


class Weights(NamedTuple):
    """Those that act on the states come first."""

    gates: Floats
    values: Floats
    targets: Floats
    rates: Floats
    starts: Floats
    """The states in the first slice are these times ``z`` without the states."""
    readout: Floats
    gains: Floats


@dataclass(frozen=True)
class Shape:
    """How many there are of each. `given` counts all of ``z`` but the states, and `fixed` counts ``p``."""

    states: int
    units: int
    given: int
    fixed: int
    outputs: int

    @cached_property
    def parts(self) -> list[tuple[int, int]]:
        """The shape of each of the `Weights`."""
        states, units, given, fixed, outputs = self.states, self.units, self.given, self.fixed, self.outputs
        z, v = states + given, states + given + units
        return [(units, z), (units, z), (states, v), (states, fixed), (states, given), (outputs, v), (outputs, fixed)]

    @property
    def parameters(self) -> slice:
        """Where they lie in ``z`` and ``v``. The 1 follows them."""
        return slice(self.states + self.given - self.fixed, self.states + self.given - 1)

    @property
    def size(self) -> int:
        """The number of weights."""
        return sum(rows * columns for rows, columns in self.parts)

    def split(self, flat: Floats) -> Weights:
        """Views of all the weights in one vector."""
        pieces = np.split(flat, np.cumsum([rows * columns for rows, columns in self.parts])[:-1])
        return Weights(*(piece.reshape(part) for piece, part in zip(pieces, self.parts, strict=True)))


def gain(weights: Weights, given: Floats) -> Floats:
    """By run, a single slice and output."""
    return np.asarray(np.exp((given[:, :1, -weights.gains.shape[1] :] @ weights.gains.T).clip(-BOUND, BOUND)))


def features(weights: Weights, given: Floats) -> Floats:
    """``v`` by run and slice."""
    return np.ascontiguousarray(
        _rollout(*weights[:5], np.ascontiguousarray(given.transpose(1, 2, 0))).transpose(2, 0, 1)
    )


@compiled
def _rollout(gates: Floats, values: Floats, targets: Floats, rates: Floats, starts: Floats, given: Floats) -> Floats:
    """With the runs along the last axis, so that each step is arithmetic on vectors."""
    slices, known, runs = given.shape
    states, (units, width) = len(targets), gates.shape
    result = np.empty((slices, width + units, runs))
    shares = 1 / (1 + np.exp(-rates @ given[0, known - rates.shape[1] :]))
    state, both = starts @ given[0], np.vstack((gates, values))
    for now in range(slices):
        v = result[now]
        for i in range(width):
            source = state[i] if i < states else given[now, i - states]
            for run in range(runs):
                v[i, run] = source[run]
        sums = both @ v[:width]
        for j in range(units):
            for run in range(runs):
                v[width + j, run] = _tanh(sums[j, run]) * sums[units + j, run]
        goal = targets @ v
        for i in range(states):
            for run in range(runs):
                state[i, run] = min(max(state[i, run] + shares[i, run] * (goal[i, run] - state[i, run]), -BOUND), BOUND)
    return result


@compiled
def _tanh(x: float) -> float:
    """To 1e-9, by a series for exp(x/32) and squaring, which unlike the library's call can be vectorised."""
    y = min(max(x, -12.0), 12.0) / 32
    y = 1 + y * (1 + y * (1 / 2 + y * (1 / 6 + y * (1 / 24 + y * (1 / 120 + y * (1 / 720 + y / 5040))))))
    for _ in range(6):
        y *= y
    return (y - 1) / (y + 1)


def jacobian(weights: Weights, v: Floats, picks: NDArray[np.intp], offsets: Floats) -> NDArray[np.float32]:
    """The derivatives of the outputs that are picked, as increasing (slice, output), by run, pick and weight."""
    runs, states, (units, width) = len(v), len(weights.targets), weights.gates.shape
    single = Weights._make(part.astype(np.float32) for part in weights)
    features = v.astype(np.float32)
    z = features[..., :width]
    opened, value = np.tanh(z @ single.gates.T), z @ single.values.T
    slopes = np.concatenate([(1 - opened**2) * value, opened], axis=2)
    fixed = z[:, 0, -single.rates.shape[1] :]
    shares = 1 / (1 + np.exp(-(fixed @ single.rates.T).clip(-BOUND, BOUND)))
    # How the states' targets and then the outputs change with the sums in the gates and values, and with the states.
    heads = np.vstack([single.targets, single.readout])
    through = np.tile(heads[:, width:], 2)
    links = through.T[:, :, None] * np.vstack([single.gates, single.values])[:, None, :states]
    local = (slopes @ links.reshape(2 * units, -1)).reshape(runs, -1, len(heads), states) + heads[:, :states]
    moves = (features @ single.targets.T - z[..., :states]) * (shares * (1 - shares))[:, None]

    result = np.zeros((runs, len(picks), sum(part.size for part in weights)), dtype=np.float32)
    _propagate(features, slopes, through.repeat(width, axis=1), local, shares, moves, fixed, picks, result)
    now, output = picks.T
    first = result.shape[2] - single.readout.size - single.gains.size
    for index, (readout, offset) in enumerate(zip(single.readout, offsets, strict=True)):
        rows, start = np.flatnonzero(output == index), first + index * len(readout)
        result[:, rows, start : start + len(readout)] = picked = features[:, now[rows]]
        start = first + single.readout.size + index * fixed.shape[1]
        result[:, rows, start : start + fixed.shape[1]] = (picked @ readout + offset)[..., None] * fixed[:, None]
    return result


@compiled
def _propagate(
    v: Any, slopes: Any, through: Any, local: Any, shares: Any, moves: Any, fixed: Any, picks: Any, result: Any
) -> None:
    """Carry the derivatives of the states forward, and write those of the outputs before their gains."""
    (runs, slices, count), states, inner = v.shape, shares.shape[1], through.shape[1]
    width, known = inner // slopes.shape[2], fixed.shape[1]
    at_rates = inner + states * count
    at_starts = at_rates + states * known
    size = at_starts + states * (width - states)
    old, new = np.zeros((states, size), np.float32), np.zeros((states, size), np.float32)
    direct, link = np.zeros(inner, np.float32), np.zeros(states, np.float32)
    for run in range(runs):
        old[:] = 0
        for i in range(states):
            for k in range(width - states):
                old[i, at_starts + i * (width - states) + k] = v[run, 0, states + k]
        pick = 0
        for now in range(slices):
            here = v[run, now]
            for j in range(slopes.shape[2]):
                slope, part = slopes[run, now, j], direct[j * width : (j + 1) * width]
                for k in range(width):
                    part[k] = slope * here[k]
            while pick < len(picks) and picks[pick, 0] == now:
                head = states + picks[pick, 1]
                _combine(result[run, pick], local[run, now, head], old, np.float32(1), through[head], direct)
                pick += 1
            if pick == len(picks):
                break
            for i in range(states):
                share, row = shares[run, i], new[i]
                if abs(v[run, now + 1, i]) >= BOUND:
                    row[:] = 0
                    continue
                for k in range(states):
                    link[k] = share * local[run, now, i, k]
                link[i] += 1 - share
                _combine(row, link, old, share, through[i], direct)
                part = row[inner + i * count :]
                for k in range(count):
                    part[k] += share * here[k]
                part = row[at_rates + i * known :]
                for k in range(known):
                    part[k] += moves[run, now, i] * fixed[run, k]
            old, new = new, old


@inlined
def _combine(row: Any, link: Any, old: Any, share: Any, through: Any, direct: Any) -> None:
    """Two states at a time, of which there is an even number."""
    a, b, one, two = link[0], link[1], old[0], old[1]
    for p in range(len(one)):
        row[p] = a * one[p] + b * two[p]
    for k in range(2, len(link), 2):
        a, b, one, two = link[k], link[k + 1], old[k], old[k + 1]
        for p in range(len(one)):
            row[p] += a * one[p] + b * two[p]
    for p in range(len(direct)):
        row[p] += share * through[p] * direct[p]
