"""A data set: measured values, with what was measured, under which conditions and how precisely."""

import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, PlainValidator, PrivateAttr, model_validator

from metamodel.data import Dataset, Table
from metamodel.data.dataset import frame_table
from metamodel.errors import InputError
from metamodel.formulas import Formula, Name, Number, formula
from metamodel.graph.fields import (
    Conditions,
    as_conditions,
    as_reference,
    as_time,
    known_or_estimated,
    one_or_each,
)
from metamodel.graph.readings import Readings
from metamodel.priors import Prior
from metamodel.spec import Label, Real, Unit


class Observations(Readings):
    """What every data set says beside its values, whether it calibrates one model or is evidence in a metamodel.

    `time`, `condition`, `equilibrate`, `relative_to` and `sd` each hold for all the values, or are a list with an
    entry for each.
    """

    time: Annotated[Number | tuple[Number, ...], one_or_each(as_time)] | None = None
    """For values that come without times. It may be ``"steady"``."""
    average: Annotated[tuple[Number, ...], one_or_each(as_time)] | None = None
    """The first and last time of an average. Values without times measure that."""
    condition: Annotated[Conditions, PlainValidator(as_conditions)] = None
    """Parameters, inputs and initial values that differ from the model's."""
    columns: dict[str, str] = Field(default_factory=dict)
    """More of the condition: for each name, the column of the `file` that sets it."""
    equilibrate: Annotated[Conditions, PlainValidator(as_conditions)] = None
    """The condition in whose steady state the run starts."""
    relative_to: Annotated[Any, PlainValidator(as_reference)] = None
    """What the observable is divided by: its ``"average"``, or itself after these changes of condition or ``time``."""
    scale: Annotated[Formula | Prior, PlainValidator(known_or_estimated)] | None = None
    """A factor, for values in arbitrary units."""
    transform: Literal["linear", "log", "log2", "log10"] = "linear"
    """The scale on which the noise is added, and on which `sd` is."""
    transformed: bool = False
    """Whether the values are on that scale already."""
    noise: Literal["normal", "log-normal", "laplace", "student-t"] = "normal"
    freedom: Real = Field(default=3, gt=0)
    sd: Annotated[Formula | Prior | tuple[Formula, ...], one_or_each(known_or_estimated)] | None = None
    """Of the noise; for Laplace and Student-t noise, its scale. A prior makes it a parameter."""
    power: Real = Field(default=1, ge=0, le=1)
    """Of the likelihood. Less than 1 discounts the data."""
    doc: str = ""
    _from_columns: dict[str, Dataset] = PrivateAttr(default_factory=dict)
    _headings: tuple[str, ...] = ()

    def _take(self, table: Table) -> Dataset:
        taken = {name: table.index(column) for name, column in self.columns.items()}
        rest = table.without(taken.values())
        data = Dataset.from_table(rest, column=self.column, name=self.local_name)
        self._headings, row_of = rest.names, {line: row for row, line in enumerate(table.lines)}
        for name, column in taken.items():
            numbers = table.numbers(column)[[row_of[line] for line in data.lines or ()]]
            if not (given := np.isfinite(numbers)).all():
                raise InputError(
                    f"{data.where(int(given.argmin()))}: {table.label(column)} has no number. Give it one."
                )
            unit, heading = table.units[column], table.names[column]
            self._from_columns[name] = Dataset(numbers, unit=unit, source=table.source, heading=heading)
        return data

    @model_validator(mode="wrap")
    @classmethod
    def _note_headings(cls, given: Any, build: Callable[[Any], Self]) -> Self:
        built = build(given)
        if isinstance(given, Mapping) and hasattr(given.get("values"), "columns"):
            built._headings = frame_table(given["values"].head(0)).names
        return built

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key in ("observable", "time", "condition", "equilibrate", "relative_to", "sd"):
            if isinstance(given := getattr(self, key, None), tuple) and len(given) != self.count:
                message = f"there are {self.count} values, but {len(given)} entries here. Give one, or one for each."
                raise InputError(message, (key,))
        timed = self.data.times is not None or self.time is not None
        window = self.average or ()
        faults = [
            (self.columns and not self.file, "columns", "these are columns of a 'file'. Give one, or use 'condition'."),
            (
                any(self.columns.keys() & (condition or ()) for condition in self.each("condition")),
                "columns",
                "the 'condition' sets one of these names too. Set it in one place.",
            ),
            (
                self.time is not None and self.data.times is not None,
                "time",
                "the values have times, which in a pandas Series are its index. Remove this, or give a plain list.",
            ),
            (self.scale == Number(0.0), "scale", "with 0 the data would say nothing. Give another factor."),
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
    def count(self) -> int:
        """The number of values."""
        return len(self.data)

    @property
    def base(self) -> float | None:
        """Of the logarithm to which the noise is added, if it is added to one."""
        usual = math.e if self.noise == "log-normal" else None
        return {"log": math.e, "log2": 2.0, "log10": 10.0}.get(self.transform, usual)

    @property
    def from_columns(self) -> Mapping[str, Dataset]:
        """For each name in `columns`, its setting for each value."""
        return self._from_columns

    @property
    def headings(self) -> tuple[str, ...]:
        """Of the table that the values came from, but for the `columns`."""
        return self._headings

    def each(self, key: str) -> list[Any]:
        """A field's entry for each value."""
        given = getattr(self, key)
        return list(given) if isinstance(given, tuple) else [given] * self.count


class Measurements(Observations):
    """Measured values of an `observable`, which is a formula of the model's names.

    The values come as in `Evidence`. The `observable` too may be a list, and with no `sd` the noise is estimated.

    >>> Measurements("course", "Ga/10000", values={10: 0.35, 30: 0.40}, condition={"L": 1000}, sd=0.015).count
    2
    """

    positional: ClassVar[tuple[str, ...]] = ("name", "observable")

    name: Label
    observable: Annotated[Formula | tuple[Formula, ...], one_or_each(formula)]
    unit: Unit | None = None
    """Of the observable. One that is a single name has that name's."""
    model: Label | None = None
    """In a metamodel, the model whose names these are. Without it they are written as ``model.x``."""

    if TYPE_CHECKING:

        def __init__(self, name: str, observable: object, **fields: Any) -> None: ...

    @property
    def subject(self) -> str:
        return self.observable.name if isinstance(self.observable, Name) else self.name

    @model_validator(mode="after")
    def _check_sd(self) -> Self:
        if self.sd is not None and self.data.sd is not None and not np.isnan(self.data.sd).any():
            raise InputError(
                "each value has an sd of its own, so this would not be used. Remove one or the other.", ("sd",)
            )
        return self

    @classmethod
    def like(cls, other: Observations, **changes: Any) -> Measurements:
        """Another data set's values and options, with changes that are known to be valid."""
        made = cls.model_construct(**{key: getattr(other, key) for key in Observations.model_fields} | changes)
        made._table, made._from_columns, made._headings = other._table, other._from_columns, other._headings
        return made
