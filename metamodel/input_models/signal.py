"""The course of an input over time."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from metamodel.data import Dataset
from metamodel.errors import InputError
from metamodel.input_models.parts import Input

Floats = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Course:
    """An input in one run. Call it with a time, or an array of them."""

    times: Floats
    values: Floats
    step: bool = False

    def __call__(self, time: ArrayLike) -> Any:
        if self.step:
            return self.values[np.maximum(0, np.searchsorted(self.times, time, side="right") - 1)]
        return np.interp(np.asarray(time, dtype=float), self.times, self.values)


@dataclass(frozen=True, eq=False)
class Signal:
    """`values` at increasing `times`, in one row for all runs or a row for each. It is constant beyond its ends."""

    times: Floats
    values: Floats
    step: bool = False

    def at(self, times: ArrayLike) -> Floats:
        """The values at any times, in the same rows."""
        return np.array([Course(self.times, row, self.step)(times) for row in self.values])

    def of(self, runs: slice | NDArray[np.intp]) -> Signal:
        """The rows of some runs."""
        return self if len(self.values) == 1 else replace(self, values=self.values[runs])


def as_signal(name: str, declared: Input, given: Any, span: tuple[float, float], time_unit: str | None) -> Signal:
    """An input in its declared unit, from what a run gives or else from its declaration.

    That is a number, ``{time: value}``, a table, a path, or ``(times, values)`` with a row of values for each run.
    """
    if given is None:
        given = next((own for own in (declared.value, declared.values, declared.file) if own is not None), None)
    if given is None:
        raise InputError(
            f"the input {name} has no values. Give them as inputs={{{name!r}: ...}}, or in its declaration."
        )
    if isinstance(given, Real):
        given = Signal(np.zeros(1), np.full((1, 1), given, dtype=float))
    if isinstance(given, Signal):
        return _finite(given)
    if isinstance(given, tuple) and len(given) == 2 and np.ndim(given[0]) == 1:
        times, values = np.array(given[0], dtype=float), np.array(given[1], dtype=float, ndmin=2)
        if values.shape[1:] != times.shape or not len(times):
            raise InputError(
                f"there are {len(times)} times, but the values have shape {values.shape}. Give one a time."
            )
    else:
        data = _table(name, given).in_units(declared.unit, time_unit, name=name)
        assert data.times is not None
        times, values = data.times, data.values[None]
    order = times.argsort()
    signal = _finite(Signal(times[order], values[:, order], declared.interpolation == "step"))
    if len(repeated := signal.times[1:][np.diff(signal.times) == 0]):
        raise InputError(f"time {repeated[0]:g} has two values. Give one; for jumps, use 'interpolation: step'.")
    slack = 1e-9 * (span[1] - span[0])
    if declared.beyond == "error" and (times.min() > span[0] + slack or times.max() < span[1] - slack):
        raise InputError(
            f"its values run from time {times.min():g} to {times.max():g}, but the run from {span[0]:g} to "
            f"{span[1]:g}. Cover the whole run, or declare 'beyond: hold' to extend the first and last values."
        )
    return signal


def _finite(signal: Signal) -> Signal:
    if not (np.isfinite(signal.times).all() and np.isfinite(signal.values).all()):
        raise InputError("its times and values must be finite numbers.")
    return signal


def _table(name: str, given: Any) -> Dataset:
    if isinstance(given, str | Path):
        data = Dataset.read(given, name=name)
    elif isinstance(given, Mapping):
        data = Dataset.from_mapping(given)
    else:
        data = Dataset.from_frame(given, name=name) if hasattr(given, "iloc") else given
    if not isinstance(data, Dataset) or data.times is None:
        raise InputError("expected a number, {time: value}, (times, values), or a table with a column 'time'.")
    return data
