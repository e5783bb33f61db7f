"""A data set: measured values, with what was measured, under which conditions and how precisely."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real as RealNumber
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, PlainValidator, model_validator

from metamodel.data import Dataset, Table
from metamodel.errors import InputError, at
from metamodel.formulas import Formula, Name, Number, formula
from metamodel.graph.readings import Readings
from metamodel.priors import Prior, as_prior
from metamodel.spec import Label, Real, Unit

Setting = Formula | Dataset
"""What a condition gives a name: a number, a formula of the parameters or, for an input, its course over time."""
Condition = dict[str, Setting]


def _is_list(given: Any) -> bool:
    return isinstance(given, list | tuple | range) or getattr(given, "ndim", 0) > 0


def _listed(given: Any) -> list[Any]:
    """A column is as good as a flat list."""
    return list(given) if isinstance(given, list | tuple | range) else np.asarray(given).squeeze().ravel().tolist()


def _each(convert: Any) -> PlainValidator:
    """One for all the values, or a tuple with one for each."""
    return PlainValidator(lambda given: tuple(map(convert, _listed(given))) if _is_list(given) else convert(given))


def _time(given: Any) -> Number:
    if isinstance(given, list | tuple) and len(given) == 1:
        return _time(given[0])
    if (isinstance(given, str) and given == "steady") or (isinstance(given, RealNumber) and given == math.inf):
        return Number(math.inf)
    if not isinstance(time := formula(given), Number):
        raise InputError(f"expected a time, such as 60, '1 min' or 'steady', but got {given!r:.60}.")
    return time


def _known_or_estimated(given: Any) -> Formula | Prior:
    return as_prior(given) if isinstance(given, Prior | Mapping) or hasattr(given, "cdf") else formula(given)


def _condition(given: Any) -> Condition | tuple[Condition | None, ...] | None:
    if given is None:
        return None
    if isinstance(given, list | tuple):
        each = tuple(one for one in map(_condition, given) if not isinstance(one, tuple))
        if len(each) < len(given):
            raise InputError("in a list of conditions, each sets a name to one value. Remove the inner list.")
        return each
    if not isinstance(given, Mapping):
        raise InputError(f"expected what the condition sets, as in {{'dose': 10}}, but got {given!r:.60}.")
    if lists := {name: _listed(value) for name, value in given.items() if _is_list(value)}:
        if len(lengths := {len(values) for values in lists.values()}) > 1:
            raise InputError(f"the lists have {sorted(lengths)} entries. Give each one entry for each value.")
        return _condition(
            [{**given, **dict(zip(lists, row, strict=True))} for row in zip(*lists.values(), strict=True)]
        )
    settings: Condition = {}
    for name, value in given.items():
        with at(name):
            course = Dataset.from_mapping(value) if isinstance(value, Mapping) else value
            settings[name] = course if isinstance(course, Dataset) else formula(value)
    return settings


def _reference(given: Any) -> Condition | tuple[Condition | None, ...] | Literal["average"] | None:
    return "average" if isinstance(given, str) and given == "average" else _condition(given)


class Measurements(Readings):
    """Measured values of an `observable`, which is a formula of the model's names.

    The values come as in `Evidence`. `observable`, `time`, `condition`, `equilibrate`, `relative_to` and `sd` each
    hold for all the values, or are a list with an entry for each.

    >>> Measurements("course", "Ga/10000", values={10: 0.35, 30: 0.40}, condition={"L": 1000}, sd=0.015).count
    2
    """

    positional: ClassVar[tuple[str, ...]] = ("name", "observable")

    name: Label
    observable: Annotated[Formula | tuple[Formula, ...], _each(formula)]
    unit: Unit | None = None
    """Of the observable. One that is a single name has that name's."""
    time: Annotated[Number | tuple[Number, ...], _each(_time)] | None = None
    """For values that come without times. It may be ``"steady"``."""
    average: Annotated[tuple[Number, ...], _each(_time)] | None = None
    """The first and last time of an average. Values without times measure that."""
    condition: Annotated[Condition | tuple[Condition | None, ...] | None, PlainValidator(_condition)] = None
    """Parameters, inputs and initial values that differ from the model's."""
    columns: dict[str, str] = Field(default_factory=dict)
    """More of the condition: for each name, the column of the `file` that sets it."""
    equilibrate: Annotated[Condition | tuple[Condition | None, ...] | None, PlainValidator(_condition)] = None
    """The condition in whose steady state the run starts."""
    relative_to: Annotated[Any, PlainValidator(_reference)] = None
    """What the observable is divided by: its ``"average"``, or itself after these changes of condition or ``time``."""
    scale: Annotated[Formula | Prior, PlainValidator(_known_or_estimated)] | None = None
    """A factor, for values in arbitrary units."""
    transform: Literal["linear", "log", "log2", "log10"] = "linear"
    """The scale on which the noise is added, and on which `sd` is."""
    transformed: bool = False
    """Whether the values are on that scale already."""
    noise: Literal["normal", "log-normal", "laplace", "student-t"] = "normal"
    freedom: Real = Field(default=3, gt=0)
    sd: Annotated[Formula | Prior | tuple[Formula, ...], _each(_known_or_estimated)] | None = None
    """Of the noise; for Laplace and Student-t noise, its scale. A prior, or none at all, makes it a parameter."""
    power: Real = Field(default=1, ge=0, le=1)
    """Of the likelihood. Less than 1 discounts the data."""
    doc: str = ""
    _from_columns: tuple[Condition, ...] | None = None

    if TYPE_CHECKING:

        def __init__(self, name: str, observable: object, **fields: Any) -> None: ...

    @property
    def subject(self) -> str:
        return self.observable.name if isinstance(self.observable, Name) else self.name

    def _take(self, table: Table) -> Dataset:
        taken = {name: table.index(column) for name, column in self.columns.items()}
        data = Dataset.from_table(table.without(taken.values()), column=self.column, name=self.subject)
        numbers = {name: dict(zip(table.lines, table.numbers(at), strict=True)) for name, at in taken.items()}
        rows = []
        for index, line in enumerate(data.lines or ()):
            for name in (name for name in taken if not np.isfinite(numbers[name][line])):
                raise InputError(f"{data.where(index)}: {table.label(taken[name])} has no number. Give it one.")
            rows.append({name: Number(float(numbers[name][line]), table.units[at]) for name, at in taken.items()})
        self._from_columns = tuple(dict(row) for row in rows)
        return data

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key in ("observable", "time", "condition", "equilibrate", "relative_to", "sd"):
            if isinstance(given := getattr(self, key), tuple) and len(given) != self.count:
                message = f"there are {self.count} values, but {len(given)} entries here. Give one, or one for each."
                raise InputError(message, (key,))
        timed = self.data.times is not None or self.time is not None
        window = self.average or ()
        faults = [
            (self.columns and not self.file, "columns", "these are columns of a 'file'. Give one, or use 'condition'."),
            (self.time is not None and self.data.times is not None, "time", "the values have times. Remove this."),
            (
                self.average is not None and not (isinstance(window, tuple) and len(window) == 2),
                "average",
                "give the first and last time, as in (0, 160).",
            ),
            (self.relative_to == "average" and not window, "relative_to", "say over which times, as 'average'."),
            (self.relative_to == "average" and not timed, "relative_to", "the values need times. Give them."),
            (
                window and timed and self.relative_to != "average",
                "average",
                "the values have times. Remove those, or give relative_to='average'.",
            ),
            (self.transformed and not self.base, "transformed", "say which 'transform' the values have had."),
            (
                "freedom" in self.model_fields_set and self.noise != "student-t",
                "freedom",
                "only Student-t noise has this. Give noise='student-t'.",
            ),
            (
                isinstance(self.sd, tuple) and any(isinstance(one, Prior) for one in self.sd),
                "sd",
                "a list cannot hold priors. Give one prior for all, or name parameters.",
            ),
        ]
        for fault, key, message in faults:
            if fault:
                raise InputError(message, (key,))
        if self.base and not self.transformed and (self.data.values <= 0).any():
            where = self.data.where(row := int(self.data.values.argmin()))
            fix = "If the values are logarithms already, give transformed=True; otherwise use linear noise."
            raise InputError(f"{where}: {self.data.values[row]:g} has no logarithm. {fix}", (self.key,))
        return self

    @property
    def data(self) -> Dataset:
        """The values as they were given."""
        if isinstance(self.value, Number):
            return Dataset([self.value.value], unit=self.value.unit)
        table = self.values or self._table
        assert table is not None
        return table

    @property
    def count(self) -> int:
        """The number of values."""
        return len(self.data)

    @property
    def base(self) -> float | None:
        """Of the logarithm to which the noise is added, if it is added to one."""
        usual = math.e if self.noise == "log-normal" else None
        return {"log": math.e, "log2": 2.0, "log10": 10.0}.get(self.transform, usual)

    def each(self, key: str) -> list[Any]:
        """A field's entry for each value."""
        given = getattr(self, key)
        entries = list(given) if isinstance(given, tuple) else [given] * self.count
        if key == "condition":
            more = self._from_columns or [{}] * self.count
            return [(one or {}) | other for one, other in zip(entries, more, strict=True)]
        return entries

    def in_units(self, unit: str | None, time_unit: str | None) -> Dataset:
        """The values in the observable's `unit`, unless they are ratios, logarithms or in arbitrary units."""
        data = self.data
        if self.scale is not None or self.transformed:
            return replace(data, unit=None, sd_unit=None, heading="").in_units(None, time_unit)
        if self.relative_to is not None:
            unit = "1"
        elif data.unit and not unit:
            raise InputError(f"the values are in {data.unit}, but the observable has no unit. Give its 'unit'.")
        if self.base and data.sd is not None:
            if data.sd_unit:
                raise InputError(f"the sds are in {data.sd_unit}, but must be those of the logarithm. Convert them.")
            return replace(replace(data, sd=None).in_units(unit, time_unit, name=self.subject), sd=data.sd)
        return data.in_units(unit, time_unit, name=self.subject)
