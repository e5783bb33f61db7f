"""The coupler that gives a variable its values: an input, or an intervention."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from metamodel.data import Dataset
from metamodel.errors import InputError, Place, at
from metamodel.formulas import FormulaLike, Number, evaluate, names
from metamodel.graph import Coupler, Factor, Origin, Readings, Scope, Series
from metamodel.spec import Reference, Spread


class Set(Coupler, Readings):
    """The `target` takes the given values, give or take `sd`, and its own conditional is dropped.

    Values are linear between their times. They must cover the clock, unless ``beyond="hold"`` extends the first and
    the last. A table's own `sd` column comes first, and with neither the values are exact.
    """

    positional: ClassVar[tuple[str, ...]] = ("target",)

    kind: Literal["set"] = "set"
    target: Reference
    sd: Spread | None = None
    beyond: Literal["error", "hold"] = "error"

    if TYPE_CHECKING:

        def __init__(self, target: FormulaLike, **fields: Any) -> None: ...

    @property
    def subject(self) -> str:
        return self.target

    def factors(self, scope: Scope, place: Place) -> Iterator[Factor]:
        with at("target"):
            target = scope[self.target]
        with at("sd"):
            sd = scope.amount(self.sd or Number(0.0), target)
        origin = Origin("coupler", self.name or f"values set for {target.name}", (target.name,), place)
        [factor] = scope.define(origin, target, [(Number(0.0), sd)])
        with at(self.key):
            data = self.dataset(target)
            positions = self._positions(data, target)
        order = positions.argsort()

        def spread_over_slices(column: NDArray[np.float64]) -> NDArray[np.float64]:
            return np.asarray(np.interp(factor.positions, positions[order], column[order]))

        sds = data.sd
        if sds is not None and (blank := np.isnan(sds)).any():
            if self.sd is None:
                raise InputError(
                    f"'sd' is missing for {data.where(int(blank.argmax()))}. "
                    "Give the error of the values, or 0 if they are exact."
                )
            if not names(sd):  # a formula has no value yet, and takes the place of the NaN on either side
                sds = np.where(blank, evaluate(sd, {}), sds)
        sds = None if sds is None else spread_over_slices(sds)
        yield replace(factor, values=spread_over_slices(data.values), sds=sds)

    def _positions(self, data: Dataset, target: Series) -> NDArray[np.float64]:
        clock, times = target.clock, data.times
        positions = clock.positions(times) if clock and times is not None else np.zeros(len(data.values))
        _, first = np.unique(positions, return_index=True)
        if len(first) < len(positions):
            row = int(np.setdiff1d(np.arange(len(positions)), first)[0])
            raise InputError(
                f"{data.where(row)} is a second value for {target.at(positions[row])}. "
                "Give one value for each time; replicates belong in evidence."
            )
        if times is not None and self.beyond == "error" and (positions.min() > 0 or positions.max() < target.count - 1):
            raise InputError(
                f"the values run from time {times.min():g} to {times.max():g}, but {target.name} runs {clock}. "
                "Cover the whole clock, or add 'beyond: hold' to extend the first and last values."
            )
        return positions
