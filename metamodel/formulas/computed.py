"""Terms of a formula that Python computes: how a solver, an emulator or a table enters a network."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from metamodel.formulas.tree import Call, Formula


class Source(ABC):
    """A function of static values, for many sets of them at once. Threads may share it."""

    @abstractmethod
    def __call__(self, arguments: NDArray[np.float64]) -> Mapping[str, NDArray[np.float64]]:
        """Named results, given a row for each set. A result that is the same for all sets may have one row.

        A result has one number for each set or, for a variable with slices, a column for each slice. A set that
        fails is NaN.
        """

    def term(self, result: str, *arguments: Formula) -> Computed:
        """One result, for use in formulas. The results for the same arguments come from one call."""
        return Computed(result, arguments, self)


@dataclass(frozen=True, slots=True, repr=False)
class Computed(Call):
    """The result called `function` of a `source`."""

    source: Source

    def of(self, arguments: tuple[Formula, ...]) -> Computed:
        return Computed(self.function, arguments, self.source)


class _Table(Source):
    def __init__(self, values: ArrayLike) -> None:
        self.values = np.array(values, dtype=float)[None]

    def __call__(self, arguments: NDArray[np.float64]) -> Mapping[str, NDArray[np.float64]]:
        return {"table": self.values}


def tabulated(values: ArrayLike) -> Computed:
    """A known number for each slice of the variable in whose formula it stands."""
    return _Table(values).term("table")
