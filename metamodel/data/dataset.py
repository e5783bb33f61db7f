"""Measurements of one variable."""

import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from metamodel.data.header import recased, split_unit
from metamodel.data.heading import mentions, unit_in
from metamodel.data.roles import assign
from metamodel.data.table import Floats, Table, place, read_table
from metamodel.errors import InputError
from metamodel.formulas.units import conversion


@dataclass(frozen=True, init=False, eq=False)
class Dataset:
    """Measurements of one variable, in read-only arrays of one length.

    `times` is None for a static variable, and repeated times are replicates. An `sd` of nan means that the measurement
    has none of its own. Units are strings, as they were written. `source` and `lines` serve messages, and do not count
    in comparisons. `heading` is the name of the values' column if a unit may be part of it, which `in_units` decides.
    """

    values: Floats
    times: Floats | None = None
    sd: Floats | None = None
    unit: str | None = None
    time_unit: str | None = None
    sd_unit: str | None = None
    source: str = ""
    lines: tuple[int, ...] | None = None
    heading: str = ""

    def __init__(
        self,
        values: ArrayLike,
        times: ArrayLike | None = None,
        sd: ArrayLike | None = None,
        unit: str | None = None,
        time_unit: str | None = None,
        sd_unit: str | None = None,
        source: str = "",
        lines: Sequence[int] | None = None,
        heading: str = "",
    ) -> None:
        prefix = f"{source}: " if source else ""
        vars(self).update(
            values=vector(values, f"{prefix}values"),
            times=None if times is None else vector(times, f"{prefix}times"),
            sd=None if sd is None else vector(sd, f"{prefix}sd"),
            unit=unit,
            time_unit=time_unit,
            sd_unit=sd_unit,
            source=source,
            lines=None if lines is None else tuple(lines),
            heading=heading if unit is None and any(mentions(heading)) else "",
        )
        if not len(self):
            raise InputError(f"{prefix}there are no measurements. Give at least one value.")
        for what, other in (("times", self.times), ("sd", self.sd), ("lines", self.lines)):
            if other is not None and len(other) != len(self):
                raise InputError(f"{prefix}{len(self)} values but {len(other)} {what}. Give one for each value.")
        self._refuse("value", self.values, ~np.isfinite(self.values), "Give a finite number, or leave it out.")
        if self.times is not None:
            self._refuse("time", self.times, ~np.isfinite(self.times), "Give every value a finite time.")
        if self.sd is not None:
            self._refuse("sd", self.sd, (self.sd < 0) | (self.sd == np.inf), "Give a finite number, 0 or more.")

    def _refuse(self, what: str, numbers: Floats, bad: np.ndarray[Any, np.dtype[np.bool_]], fix: str) -> None:
        if bad[index := int(bad.argmax())]:
            found = "missing" if np.isnan(numbers[index]) else f"{numbers[index]:g}"
            raise InputError(f"{self.where(index)}: the {what} is {found}. {fix}")

    def __len__(self) -> int:
        return len(self.values)

    def __eq__(self, other: object) -> bool:
        return self._contents() == other._contents() if isinstance(other, Dataset) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._contents())

    def __reduce__(self) -> tuple[type[Self], tuple[object, ...]]:
        # Arrays come out of a pickle writeable unless they pass through the constructor.
        return type(self), tuple(getattr(self, field.name) for field in fields(self))

    def _contents(self) -> tuple[object, ...]:
        # Equal numbers must have equal bytes: adding zero turns -0.0 into 0.0, and nan has many spellings.
        arrays = (self.values, self.times, self.sd)
        numbers = (None if x is None else np.where(np.isnan(x), np.nan, x + 0.0).tobytes() for x in arrays)
        return *numbers, self.unit, self.time_unit, self.sd_unit, self.heading

    def where(self, index: int) -> str:
        """Where a measurement came from, for messages: "glucose.csv, line 7", or "row 3"."""
        if self.lines is not None:
            return place(self.source, self.lines[index])
        return f"{self.source}, row {index + 1}" if self.source else f"row {index + 1}"

    def in_units(
        self, unit: str | None, time_unit: str | None, *, molar_mass: float | None = None, name: str | None = None
    ) -> Self:
        """The values and sds in `unit`, and the times in `time_unit`. What states no unit is taken to be in those.

        `molar_mass` is in g/mol. `name` is the variable's own, which is no unit even if it is M or L.
        """
        try:
            own = self.unit or (unit_in(self.heading, name, unit, molar_mass) if unit and self.heading else None)
            times = None if self.times is None else self.times * conversion(self.time_unit or time_unit, time_unit)
            values = self.values * conversion(own or unit, unit, molar_mass)
            sd = None if self.sd is None else self.sd * conversion(self.sd_unit or own or unit, unit, molar_mass)
        except InputError as error:
            raise InputError(f"{self.source}: {error.message}" if self.source else error.message) from None
        return replace(
            self, values=values, times=times, sd=sd, unit=unit, time_unit=time_unit, sd_unit=None, heading=""
        )

    @classmethod
    def read(
        cls,
        path: str | Path,
        *,
        column: str | None = None,
        name: str | None = None,
        sheet: str | None = None,
        decimal: str | None = None,
    ) -> Self:
        """Read a file with the columns `time`, `value` and, optionally, `sd`. See `from_table` and `read_table`."""
        return cls.from_table(read_table(path, sheet=sheet, decimal=decimal), column=column, name=name)

    @classmethod
    def from_table(cls, table: Table, *, column: str | None = None, name: str | None = None) -> Self:
        """Take one variable from a table. Replicate columns are stacked, and missing values are skipped.

        The values are in `column` if it is given; otherwise in the column "value", the column called `name` (the
        variable's own name), or the only one that is left.
        """
        roles = assign(table, column, name)
        values = np.column_stack([table.numbers(position) for position in roles.values])
        measured = ~np.isnan(values)
        rows = measured.nonzero()[0]
        sd_unit = None if roles.sd is None else table.units[roles.sd]
        return cls(
            values[measured],
            None if roles.time is None else table.numbers(roles.time)[rows],
            None if roles.sd is None else table.numbers(roles.sd)[rows],
            roles.unit,
            roles.time_unit,
            None if sd_unit == table.names[roles.values[0]] else sd_unit,
            table.source,
            np.array(table.lines)[rows].tolist(),
            table.names[roles.values[0]],
        )

    @classmethod
    def from_frame(cls, frame: Any, *, column: str | None = None, name: str | None = None) -> Self:
        """Take one variable from a pandas DataFrame as from a table, or from a Series indexed by time."""
        table = frame_table(frame)
        if frame.ndim == 1:
            return replace(cls.from_table(table, name=name), heading=str(frame.name))
        return cls.from_table(table, column=column, name=name)

    @classmethod
    def from_mapping(cls, mapping: Mapping[Any, Any]) -> Self:
        """From ``{time: value}`` or ``{time: [replicates]}``. None and nan are missing measurements."""
        groups = [vector(values, f"the values at time {time}") for time, values in mapping.items()]
        times = np.repeat(vector(list(mapping), "times"), [len(group) for group in groups])
        values = np.concatenate([[], *groups])
        return cls(values[~np.isnan(values)], times[~np.isnan(values)])


def vector(numbers: ArrayLike, what: str) -> Floats:
    """A read-only copy. numpy would turn dates and quantities into floats too, and lose their units."""
    if hasattr(numbers, "magnitude"):
        raise InputError(f"{what} carry a unit. Give plain numbers, and the unit separately.")
    try:
        given = np.asarray(numbers)
        array = None if given.dtype.kind in "bmMc" else given.astype(np.float64)
    except TypeError, ValueError, OverflowError:
        array = None
    if array is None or (isinstance(numbers, list | tuple) and any(isinstance(number, bool) for number in numbers)):
        raise InputError(f"{what} must be plain numbers with no unit, but are {reprlib.repr(numbers)}.")
    if isinstance(numbers, np.ndarray) and hasattr(numbers, "mask"):
        array[numbers.mask] = np.nan
    if array.ndim != 1:
        if array.squeeze().ndim > 1:
            raise InputError(f"{what} have shape {array.shape}. Give a flat list, and repeat the time of replicates.")
        array = array.flatten()
    array.flags.writeable = False
    return array


def frame_table(frame: Any) -> Table:
    """A DataFrame or Series as a table, so that one set of rules gives columns their meaning."""
    if not hasattr(frame, "iloc"):
        raise InputError(f"expected a pandas DataFrame or Series, not {type(frame).__name__}.")
    series = frame.ndim == 1
    if series:
        unit = split_unit(str(frame.name))[1]
        frame = frame.to_frame(f"value ({unit})" if unit else "value")
    columns = [(str(heading), cells) for heading, cells in frame.items()]
    for level, heading in enumerate(frame.index.names):
        cells = frame.index.get_level_values(level).to_series()
        if heading is not None:
            if heading not in frame.columns:
                columns.insert(level, (str(heading), cells))
        elif cells.dtype.kind != "i" or cells.tolist() != list(range(len(frame))):
            columns.insert(level, ("time" if series and cells.dtype.kind in "iufmM" else "", cells))

    names, units, texts = [], [], []
    for heading, cells in columns:
        name, unit = split_unit(heading)
        if cells.dtype.kind == "m":
            cells, unit = cells.dt.total_seconds(), "s"
        names.append(name)
        units.append(recased(name, unit))
        pairs = zip(cells.tolist(), cells.isna().tolist(), strict=True)
        texts.append(["" if missing else str(cell).strip() for cell, missing in pairs])
    return Table("", tuple(names), tuple(units), tuple(texts), range(1, len(frame) + 1))
