"""What the two ways of running experiments share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from metamodel.errors import at
from metamodel.graph.points import Reading
from metamodel.input_models.signal import Floats, Signal, as_signal
from metamodel.input_models.simulator import Simulator


class Runs(ABC):
    """Takes some readings for many sets of parameters. `values` has a row for each set, and all the parameters."""

    count: int
    """Of the readings."""

    @abstractmethod
    def read(self, values: Floats) -> Floats:
        """By reading and set. What a failed run would have given is NaN."""

    def by_set(self, values: Floats) -> Floats:
        """The same by set and reading."""
        return self.read(values).T

    @abstractmethod
    def failures(self, values: Floats) -> list[str]:
        """Why runs fail."""


class Sums:
    """Readings as weighted sums of a table's rows."""

    def __init__(self, terms: Sequence[Mapping[int, float]]) -> None:
        self.rows = np.array([row for one in terms for row in one], dtype=np.intp)
        self.weights = np.array([weight for one in terms for weight in one.values()])
        self.starts = np.cumsum([0, *map(len, terms)])[:-1]
        self.plain = len(self.rows) == len(terms)
        self._transposed: dict[int, Any] = {}

    def __call__(self, table: Floats) -> Floats:
        if self.plain:
            return table[self.rows]
        weights = self.weights.reshape(-1, *(1,) * (table.ndim - 1))
        return np.add.reduceat(table[self.rows] * weights, self.starts)

    def spread(self, weights: Floats, count: int) -> Floats:
        """The transpose: from a weight for each reading to one for each of `count` rows."""
        if count not in self._transposed:
            from scipy.sparse import csc_array

            columns = np.append(self.starts, len(self.rows))
            self._transposed[count] = csc_array((self.weights, self.rows, columns), (count, len(self.starts))).tocsr()
        return np.asarray(self._transposed[count] @ weights)


def signal_of(model: Simulator, name: str, given: object, readings: Sequence[Reading]) -> Signal:
    """The course of an input, which must last until the last of the readings."""
    times = [time for reading in readings for time in reading.times if time < np.inf]
    start = min(times, default=0.0) if model.start is None else model.start
    with at(model.name, "inputs", name):
        return as_signal(name, model.inputs[name], given, (start, max(times, default=start)), model.time_unit)
