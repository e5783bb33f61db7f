"""The evenly spaced slices of a dynamic network."""

from decimal import Decimal
from numbers import Real as RealNumber

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field, field_validator

from metamodel.errors import InputError
from metamodel.formulas import Number, formula
from metamodel.formulas.units import conversion, parse_unit
from metamodel.spec import Real, Spec, Unit, Whole

MAX_SLICES = 10_000_000


class Clock(Spec):
    """`count` slices, `step` apart, from `start`."""

    start: Real = 0.0
    step: Real = Field(default=1.0, gt=0)
    count: Whole = Field(ge=1, le=MAX_SLICES)
    unit: Unit | None = None

    @field_validator("unit")
    @classmethod
    def _is_time(cls, unit: str | None) -> str | None:
        if unit and not (parse_unit(unit).dimensionless or parse_unit(unit).is_compatible_with("s")):
            raise InputError(f"{unit} is not a unit of time. Give one such as s, min or h, or none to count steps.")
        return unit

    @property
    def times(self) -> NDArray[np.float64]:
        """The time of each slice, as one would write it: three steps of 0.1 are 0.3."""
        times: NDArray[np.float64] = self.start + self.step * np.arange(self.count, dtype=float)
        decimals = max(-int(Decimal(repr(number)).as_tuple().exponent) for number in (self.start, self.step))
        return np.asarray(times.round(decimals)) if 0 <= decimals < 15 else times

    def finer(self, times: float) -> Clock:
        """The same span with so many times as many steps."""
        return self if times == 1 else self.replace(step=self.step / times, count=round((self.count - 1) * times) + 1)

    def positions(self, times: ArrayLike, unit: str | None = None) -> NDArray[np.float64]:
        """Where the times lie, counted in slices. One within rounding of a slice is on it."""
        scaled = np.asarray(times, dtype=float) * (conversion(unit, self.unit) if unit else 1.0)
        positions: NDArray[np.float64] = (scaled - self.start) / self.step
        nearest = positions.round()
        return np.where(abs(positions - nearest) < 1e-6, nearest, positions)

    def outside(self, positions: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Which of the positions lie before the first slice or after the last."""
        return ~((positions >= 0) & (positions <= self.count - 1))

    def slices(self, times: ArrayLike) -> NDArray[np.intp]:
        """The index of the slice at each time: a number, a quantity such as "30 min", "first" or "last"."""
        if np.asarray(times).dtype.kind not in "iuf":
            times = np.vectorize(self._time, otypes=[float])(np.asarray(times, dtype=object))
        positions = self.positions(times)
        if (wrong := self.outside(positions) | (positions != positions.round())).any():
            raise InputError(f"there is no slice at time {np.asarray(times)[wrong][0]:g}. The clock runs {self}.")
        return positions.astype(np.intp)

    def _time(self, given: object) -> float:
        if isinstance(given, str) and given in ("first", "last"):
            return float(self.times[0 if given == "first" else -1])
        try:
            time = formula(given) if isinstance(given, str | RealNumber) else given
        except InputError:
            time = None
        if not isinstance(time, Number):
            raise InputError(f"{given!r:.60} is not a time. Give a number, a quantity such as '30 min', or 'last'.")
        return time.value * conversion(time.unit or self.unit, self.unit)

    def __str__(self) -> str:
        end = self.start + self.step * (self.count - 1)
        return f"from {self.start:g} to {end:g}{f' {self.unit}' if self.unit else ''} in steps of {self.step:g}"
