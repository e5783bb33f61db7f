"""The numbers of a data set, in the units of the model."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from metamodel.data import Dataset
from metamodel.errors import InputError, at
from metamodel.formulas import Name, Number
from metamodel.formulas.units import conversion
from metamodel.graph.fields import Condition
from metamodel.graph.measurements import Measurements

PERCENT = {"%", "percent"}


class Converted:
    """`unit_of` gives the unit of a name in the model. A bare number is refused where it could be in either unit."""

    def __init__(
        self,
        dataset: Measurements,
        unit_of: Callable[[str], str | None],
        time_unit: str | None,
        molar_mass: float | None = None,
    ) -> None:
        self.dataset, self.unit_of, self.time_unit, self.molar_mass = dataset, unit_of, time_unit, molar_mass
        with at(dataset.key):
            self.data = self._data()
        stated = [time.unit for time in (*dataset.each("time"), *(dataset.average or ())) if time is not None]
        self._other_clock = any(_differ(unit, time_unit) for unit in {dataset.data.time_unit, *stated})
        self._other_unit = not np.array_equal(self.data.values, dataset.data.values)

    def _unit(self) -> str | None:
        """Of the observable."""
        own, observables = self.dataset.unit, dict.fromkeys(self.dataset.each("observable"))
        declared = {one: self.unit_of(one.name) if isinstance(one, Name) else None for one in observables}
        for observable, unit in declared.items():
            if own and unit and conversion(own, unit) != 1:
                raise InputError(f"{observable} is in {unit}, not {own}. Put the unit with the values.")
        return own or (next(iter(declared.values())) if len(set(declared.values())) == 1 else None)

    def _data(self) -> Dataset:
        dataset, data, unit = self.dataset, self.dataset.data, self._unit()
        if dataset.scale is not None:
            data, unit = replace(data, heading=""), data.unit
        elif dataset.transformed:
            if dataset.relative_to is None and _differ(data.unit, unit):
                raise InputError(f"these are logarithms of values in {data.unit}, not {unit}. Give the values instead.")
            return replace(data, unit=None, sd_unit=None, heading="").in_units(None, self.time_unit)
        elif dataset.relative_to is not None:
            unit = "1"
        elif data.unit and not unit:
            raise InputError(f"the values are in {data.unit}, but the observable has no unit. Give its 'unit'.")
        convert = partial(
            Dataset.in_units, unit=unit, time_unit=self.time_unit, molar_mass=self.molar_mass, name=dataset.local_name
        )
        if dataset.base and data.sd is not None:
            if data.sd_unit and not dataset.transformed:
                raise InputError(f"the sds are in {data.sd_unit}, but must be those of the logarithm. Convert them.")
            return replace(convert(replace(data, sd=None)), sd=data.sd)
        return convert(data)

    def conditions(self) -> list[Condition]:
        """For each value, with what the columns of its file set."""
        conditions = [dict(condition or {}) for condition in self.dataset.each("condition")]
        for name, column in self.dataset.from_columns.items():
            with at("columns", name):
                values = column.in_units(self.unit_of(name), None, name=name).values
            for condition, value in zip(conditions, values.tolist(), strict=True):
                condition[name] = Number(value)
        return conditions

    def sd(self, sd: Number) -> Number:
        """One that is given beside the values."""
        if self.dataset.base:
            if sd.unit in PERCENT and self.dataset.base == math.e:  # as in a coupler with scale="log"
                return Number(sd.value / 100)
            if sd.unit:
                raise InputError(f"{sd} must be the sd of the logarithm, which has no unit. Convert it.")
            return sd
        if sd.unit in PERCENT and not PERCENT & {self.dataset.data.unit, self.data.unit}:
            raise InputError(f"{sd} of what? For a share of the prediction, give a formula such as '0.1*y'.")
        if not sd.unit and self._other_unit:
            raise InputError(f"the values are converted to {self.data.unit}, so {sd} may be in either. Give its unit.")
        return Number(sd.value * conversion(sd.unit or self.data.unit, self.data.unit, self.molar_mass))

    def check_clock(self, time: Number) -> Number:
        """A time that is given beside those of the values."""
        if self._other_clock and not time.unit and time.value not in (0, np.inf):
            raise InputError(f"other times are converted to {self.time_unit}, so {time} is unclear. Give its unit.")
        return time


def _differ(unit: str | None, other: str | None) -> bool:
    """Whether they are different sizes of one kind of unit."""
    with suppress(InputError):
        return bool(unit and other) and conversion(unit, other) != 1
    return False
