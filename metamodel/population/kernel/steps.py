"""What is done to a trace before it is compared. Data and model both go through this code."""

import numpy as np
from numpy.typing import NDArray

from metamodel.compiled import inner

CROP, MEAN, MIDDLE, RANGE, RATIO, CHANGE = range(6)
"""A step is one of these with two numbers, `first` and `last`.

- CROP keeps ``values[first:last]``.
- MEAN is the mean of each `first` neighbours, and MIDDLE the value at their middle.
- RANGE scales to [0, 1].
- RATIO divides by the mean of ``values[first:last]``, and CHANGE then takes 1 away.
"""


@inner
def apply_steps(values: NDArray[np.float64], count: int, steps: NDArray[np.int64]) -> int:
    """Work in place on the first `count` values, and return how many are left."""
    for step in range(len(steps)):
        kind, first, last = steps[step, 0], steps[step, 1], steps[step, 2]
        if kind == CROP:
            count = last - first
            for i in range(count):
                values[i] = values[first + i]
        elif kind in (MEAN, MIDDLE):
            count -= first - 1
            for i in range(count):
                if kind == MEAN:
                    values[i] = _mean(values, i, i + first)
                else:
                    values[i] = (values[i + (first - 1) // 2] + values[i + first // 2]) / 2
        elif kind == RANGE:
            low = high = values[0]
            for value in values[:count]:
                low, high = min(low, value), max(high, value)
            _rescale(values[:count], 1 / (high - low), low)
        else:
            baseline = _mean(values, first, last)
            _rescale(values[:count], 1 / baseline, baseline if kind == CHANGE else 0.0)
    return count


@inner
def _mean(values: NDArray[np.float64], first: int, last: int) -> float:
    total = 0.0
    for value in values[first:last]:
        total += value
    return total / (last - first)


@inner
def _rescale(values: NDArray[np.float64], factor: float, zero: float) -> None:
    for i in range(len(values)):
        values[i] = (values[i] - zero) * factor
