"""A surrogate's own error, which lasts from slice to slice, so that many observations cannot average it away."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import stdtrit

from metamodel.conversion.kind import State
from metamodel.formulas import Formula, Name, Number, tabulated
from metamodel.input_models.signal import Floats
from metamodel.networks import Inner, Variable


@dataclass(frozen=True, eq=False)
class Error:
    """An `sd` times a process of unit variance. The sd is one number, or one for each slice.

    The share `lasting` of the variance is constant over a run. The rest keeps the share `memory` of its value from
    one slice to the next. A static error has only the lasting part.
    """

    sd: Floats
    memory: float = 0.0
    lasting: float = 1.0

    def state(self, key: str) -> State:
        """Its part of what a kind has learned."""
        return {key: np.array([self.memory, self.lasting, *self.sd])}

    @classmethod
    def read(cls, state: State, key: str) -> Self:
        """The inverse of `state`."""
        return cls(state[key][2:], float(state[key][0]), float(state[key][1]))


def fit_error(residuals: Floats, *, by_slice: bool = True) -> Error:
    """The error of residuals, by run and perhaps by slice, that were not fitted to. A bias counts as error.

    Its 90% intervals hold 90% of them, however heavy their tails are. Without `by_slice` it has one sd.
    """
    table = residuals.reshape(len(residuals), -1)
    if not (size := float(abs(table).max(initial=0.0))):
        return Error(np.zeros(1))
    table = table / size
    sd = _profile(table) if by_slice else np.sqrt(np.mean(table**2)).reshape(1)
    scaled = table / sd
    # Student's quantile, because the sd is itself estimated from so many runs.
    widening = stdtrit(max(len(table), 2), 0.95) / stdtrit(1e9, 0.95) ** 2
    # Where nine tenths of the residuals are nearly 0, the rest must still be possible.
    width = max(float(np.quantile(abs(scaled), 0.9)) * widening, 0.25)
    return Error(size * width * sd, *_persistence(scaled))


def persistent_error(
    name: str, error: Error, scale: Formula | None = None, *, doubt: bool = True
) -> tuple[dict[str, Variable], Formula]:
    """The working variables of an output's error, and the term to add to its mean.

    `scale` multiplies the sd: fit the residuals divided by it. With none, and one sd, the term is linear with plain
    numbers. Without `doubt`, the noise is the model's own chance.
    """
    if not error.sd.any():
        return {}, Number(0.0)
    stem = f"~{name} {'error' if doubt else 'chance'}"
    variables: dict[str, Variable] = {}
    if error.lasting > 0:
        variables[f"{stem} of run"] = Inner(mean=0, sd=math.sqrt(error.lasting), static=True, error=doubt)
    if error.lasting < 1:
        sd = math.sqrt(1 - error.lasting)
        variables[stem] = Inner(
            first={"mean": 0, "sd": sd},
            mean=error.memory * Name(stem, 1) if error.memory else 0,
            sd=sd * math.sqrt(1 - error.memory**2),
            error=doubt,
        )
    first, *rest = map(Name, variables)
    size = per_slice(error.sd)
    return variables, (size if scale is None else size * scale) * sum(rest, first)


def per_slice(values: Floats) -> Formula:
    """A table, or a plain number if the values are all the same."""
    return Number(float(values[0])) if (values == values[0]).all() else tabulated(values)


def _profile(table: Floats) -> Floats:
    """The root mean square in each slice, smoothed the more, the fewer runs there are."""
    from scipy.ndimage import gaussian_filter1d

    squares = np.mean(table**2, axis=0)
    smooth = gaussian_filter1d(squares, max(0.5, 0.25 * len(squares) / len(table)), mode="nearest")
    return np.asarray(np.sqrt(np.maximum(smooth, 1e-4 * squares.mean())))


def _persistence(scaled: Floats) -> tuple[float, float]:
    """The memory and the lasting share that match the autocorrelation, with equal weight on each time scale.

    Maximum likelihood would match the first lag alone, but it is the long ones that decide what averages away.
    """
    count = scaled.shape[1]
    if count == 1:
        return 0.0, 1.0
    lags = np.arange(1, count)
    sums = np.fft.irfft((abs(np.fft.rfft(scaled, 2 * count)) ** 2).sum(axis=0))[:count]
    observed = sums[1:] / (count - lags) / (sums[0] / count)
    weights = (count - lags) / lags / np.sum((count - lags) / lags)
    memories = np.append(0.0, np.exp(-1 / np.geomspace(0.3, 100 * count, 120)))
    fading = memories[:, None] ** lags
    shares = ((observed - fading) * (1 - fading) @ weights / ((1 - fading) ** 2 @ weights)).clip(0, 1)
    alone = (observed - fading) ** 2 @ weights
    both = (observed - fading - shares[:, None] * (1 - fading)) ** 2 @ weights
    # Each part is one more value that inference carries between slices, so the second must earn its place.
    if shares[best := both.argmin()] > 0.999:
        return 0.0, 1.0
    if both[best] < alone.min() - 0.03**2:
        return float(memories[best]), float(shares[best])
    return float(memories[alone.argmin()]), 0.0
