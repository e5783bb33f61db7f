"""The model's course in any cell."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError
from copy import copy
from typing import Self

import numpy as np

from metamodel.batches.runner import STOP
from metamodel.calibration.calibration import Calibration
from metamodel.calibration.likelihood import Likelihood
from metamodel.errors import InputError
from metamodel.population.kernel.arrays import Floats, Indices

MOST_GRIDS = 200
"""Each is a call of the model in every batch."""


def grids_of(frames: Sequence[Floats]) -> tuple[list[Floats], Indices]:
    """Times that some cells can share without much waste, and the grid of each cell, given its frames."""
    grids, chosen = list[Floats](), np.zeros(len(frames), np.int64)
    longest = max(map(len, frames))
    for cell, own in enumerate(frames):
        unions = ((index, np.union1d(grid, own)) for index, grid in enumerate(grids))
        index, union = next((pair for pair in unions if len(pair[1]) <= max(4 * longest, 200)), (len(grids), own))
        grids[index : index + 1], chosen[cell] = [union], index
        if len(grids) > MOST_GRIDS:
            raise InputError("too many cells have times of their own. Round the times, so that cells share them.")
    return grids, chosen


class Courses:
    """Runs the model for cells. A course has the first channel at each time of the cell's grid, then the next.

    `calibrations` read the channels on each grid, and `known` has the parameters whose value each cell brings.
    """

    def __init__(
        self, calibrations: Sequence[Calibration], grids: Indices, free: Sequence[str], known: Mapping[str, Floats]
    ) -> None:
        self.likelihoods, self.grids = [one.likelihood for one in calibrations], grids
        first = self.likelihoods[0]
        self.width = max(one.runs.count for one in self.likelihoods)
        self.divisible = first.divisible
        self._free = np.array([first.parameters.index(name) for name in free])
        self.fixed = np.tile(first.nominal, (len(grids), 1))
        for name, values in known.items():
            self.fixed[:, first.parameters.index(name)] = values

    def values(self, free: Floats, cells: Indices) -> Floats:
        """All the parameters, given the free ones of some cells."""
        values = self.fixed[cells]
        values[:, self._free] = free
        return values

    def __call__(self, free: Floats, cells: Indices) -> Floats:
        """A course for each row. What a failed run would have given is NaN."""
        if (stop := STOP.get()) and stop.is_set():
            raise CancelledError
        values = self.values(free, cells)
        if len(self.likelihoods) == 1:
            return np.ascontiguousarray(self.likelihoods[0].runs.by_set(values))
        found, grids = np.zeros((len(cells), self.width)), self.grids[cells]
        for grid in np.unique(grids):
            runs = self.likelihoods[grid].runs
            found[grids == grid, : runs.count] = runs.by_set(values[grids == grid])
        return found

    def why_failed(self, free: Floats, cell: int) -> str:
        """The cause, where the likelihood of a cell is not finite."""
        failures = self.likelihoods[self.grids[cell]].runs.failures(self.values(free[None], np.array([cell])))
        return failures[0] if failures else "its trace is not finite, or is constant and cannot be scaled"

    def changed(self, change: Callable[[Likelihood], Likelihood | None]) -> Self:
        """The same, such as at another tolerance."""
        other = copy(self)
        other.likelihoods = [change(one) or one for one in self.likelihoods]
        return other

    @property
    def rough(self) -> bool:
        """Whether the model could be solved more closely."""
        return any(one.finer() for one in self.likelihoods)
