"""The values that evidence and the `set` coupler take: one for all slices, one for each time, or a table."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import PlainValidator, model_validator

from metamodel.data import Dataset, Table, read_table
from metamodel.errors import InputError, at
from metamodel.formulas import Number
from metamodel.graph.factor import Series
from metamodel.networks import Clock
from metamodel.spec import Expression, File, Spec


def _dataset(values: Any) -> Dataset:
    if isinstance(values, Dataset):
        return values
    if isinstance(values, Mapping):
        return Dataset.from_mapping(values)
    if hasattr(values, "iloc"):
        return Dataset.from_frame(values)
    if isinstance(values, list | tuple | np.ndarray):
        return Dataset(values)
    raise InputError(f"expected a mapping from time to value, but got {values!r:.60}. For one number, use 'value'.")


class Readings(Spec):
    """Exactly one of `value`, `values` and `file`. `column`, `sheet` and `decimal` say how to read the file.

    `values` is a mapping from time to value, a `Dataset`, a pandas table, or a list with an entry for each slice.
    """

    value: Expression | None = None
    values: Annotated[Dataset, PlainValidator(_dataset)] | None = None
    file: File | None = None
    column: str | None = None
    sheet: str | None = None
    decimal: Literal[".", ","] | None = None
    _table: Dataset | None = None

    @property
    @abstractmethod
    def subject(self) -> str:
        """The variable that the values are of."""

    @model_validator(mode="after")
    def _read(self) -> Self:
        if sum(given is not None for given in (self.value, self.values, self.file)) != 1:
            raise InputError("give exactly one of 'value' (every slice), 'values' (time to value) and 'file'.")
        if self.value is not None and not isinstance(self.value, Number):
            raise InputError(f"expected a number, but got {self.value!s:.60}.", ("value",))
        if self.file is None and (self.column or self.sheet or self.decimal):
            raise InputError("'column', 'sheet' and 'decimal' say how to read a 'file'. Remove them, or give one.")
        if self.file is not None and self._table is None:
            with at("file"):
                self._table = self._take(read_table(self.file, sheet=self.sheet, decimal=self.decimal))
        return self

    def _take(self, table: Table) -> Dataset:
        return Dataset.from_table(table, column=self.column, name=self.local_name)

    @property
    def local_name(self) -> str:
        """The subject within its model, which is what a table would call it."""
        return self.subject.rpartition(".")[2]

    @property
    def data(self) -> Dataset:
        """The values as they were given."""
        if isinstance(self.value, Number):
            return Dataset([self.value.value], unit=self.value.unit)
        table = self.values or self._table
        assert table is not None
        return table

    @property
    def digest(self) -> str:
        """Equal for the same measurements, wherever they are used. A few values could be equal by chance."""
        from metamodel.store import content_key

        data, subject = self.data, self.subject.rpartition(".")[2]
        times = b"" if data.times is None else data.times.tobytes()
        return content_key(data.values.tobytes(), times, subject if len(set(data.values.tolist())) < 4 else "")

    @property
    def key(self) -> str:
        """Which of the three fields holds the values."""
        return "value" if self.value is not None else "values" if self.values is not None else "file"

    def dataset(self, series: Series) -> Dataset:
        """The values and any sds in the variable's unit, and their times in the unit of its clock."""
        unit, mass, clock = series.variable.unit, series.variable.grams_per_mole, series.clock
        return self.timed(series).in_units(unit, clock.unit if clock else None, molar_mass=mass, name=series.local_name)

    def timed(self, series: Series) -> Dataset:
        """The values as they were given, each with its time if the variable has slices."""
        table, clock = self.data, series.stated
        if clock and self.value is not None:
            table = replace(table, values=table.values.repeat(clock.count))
        if clock is None and table.times is not None:
            fix = "Give a 'value', or a list" + ("" if series.variable.static else "; or add a clock ('time')")
            raise InputError(f"{series.name} is static, so its values have no times. {fix}.")
        if clock is not None and table.times is None and len(table.values) != clock.count:
            raise InputError(
                f"there are {len(table.values)} values and no times, but {series.name} has {clock.count} slices. "
                "Give the time of each value."
            )
        if clock is not None and table.times is None and table.source:
            raise InputError(f"{table.source} has no column 'time', which {series.name} needs. Add or rename one.")
        return replace(table, times=clock.times, time_unit=clock.unit) if clock and table.times is None else table


def positions_of(
    times: NDArray[np.float64], unit: str | None, clock: Clock, name: str, where: Callable[[int], str]
) -> NDArray[np.float64]:
    """Where measured times lie on the clock of the variable `name`. `where` says where a row came from."""
    positions = clock.positions(times, unit)
    if (outside := clock.outside(positions)).any():
        row = int(outside.argmax())
        raise InputError(
            f"time {times[row]:g} ({where(row)}) is outside the clock of {name}, which runs {clock}. "
            "Lengthen the clock, or leave that time out."
        )
    return positions


def readings(data: Any) -> dict[str, Any]:
    """The field of `Readings` that holds this kind of data."""
    if isinstance(data, Path) or (isinstance(data, str) and not data.lstrip("+-")[:1].isdigit()):
        return {"file": data}
    if isinstance(data, str):  # "5 mM" is a value, and "2024 run.csv" a file
        return {"file" if Path(data).suffix[1:].isalpha() or Path(data).exists() else "value": data}
    return {"value" if isinstance(data, Real | Number) else "values": data}
