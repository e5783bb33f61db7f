"""The time courses of many cells, and the steps that they go through."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import BeforeValidator, Field, PlainValidator, StrictInt, TypeAdapter, model_validator

from metamodel.data.header import tidy
from metamodel.data.table import Floats, Table, read_table
from metamodel.errors import InputError, at
from metamodel.formulas import formula
from metamodel.formulas.units import conversion, parse_unit
from metamodel.population.columns import Channels
from metamodel.population.imagej import from_imagej
from metamodel.population.layouts import Layout, Recording, read_layout
from metamodel.population.sources import as_table, with_header
from metamodel.population.steps import (
    ROUNDING,
    MinMax,
    OverBaseline,
    Series,
    Smooth,
    Step,
    Time,
    Window,
    after,
    in_unit,
    quantity,
    sentence,
)
from metamodel.spec import File, Spec, Unit

__all__ = ["Series", "Traces"]


def _source(given: Any) -> Path | Table:
    if isinstance(given, str | os.PathLike):
        return TypeAdapter[Path](File).validate_python(Path(given))
    return given if isinstance(given, Table) else as_table(given)


def _texts(given: Any) -> tuple[str, ...]:
    several = hasattr(given, "__iter__") and not isinstance(given, str)
    return tuple(tidy(str(one)) for one in (given if several else [given]))


Texts = Annotated[tuple[str, ...], BeforeValidator(_texts)]


class Traces(Spec):
    """Time courses of cells: a file, a DataFrame, an array of frames by columns, or a mapping from cell to values.

    `channels` are the formulas of the model that were observed, or a mapping from the table's label to each. `dt` is
    the time between frames where no column holds the times, and `origin` the time that is the model's 0. Steps are
    methods, and apply in the order given.

    >>> traces = Traces({"a": [2, 6, 4], "b": [1, None, 3]}, "C", dt="0.5 s").min_max()
    >>> traces.series("ms")[1][0].times.tolist()
    [0.0, 1000.0]
    """

    positional = ("source", "channels")

    source: Annotated[Path | Table, PlainValidator(_source)]
    channels: Texts = Field(min_length=1)
    labels: Texts | None = None
    dt: Time | None = None
    time_unit: Unit | None = None
    origin: Time = 0.0
    keep: Texts | None = None
    drop: Texts = ()
    sheet: str | None = None
    decimal: Literal[".", ","] | None = None
    header: bool | None = None
    time_column: str | StrictInt | Literal[False] | None = None
    blank_rows: Literal["missing", "skip"] | None = None
    steps: tuple[Step, ...] = ()

    if TYPE_CHECKING:

        def __init__(self, source: object, channels: object, **fields: Any) -> None: ...

    @model_validator(mode="before")
    @classmethod
    def _split_labels(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and isinstance(channels := fields.get("channels"), Mapping):
            return fields | {"channels": list(channels.values()), "labels": list(channels)}
        return fields

    @model_validator(mode="after")
    def _check(self) -> Self:
        with at("channels"):
            for channel in self.channels:
                formula(channel)
            labels = self.labels or self.channels
            if not len(set(labels)) == len(labels) == len(self.channels):
                raise InputError("each channel needs one label of its own. Give a mapping from label to formula.")
        if self.dt is not None and quantity(self.dt).value <= 0:
            raise InputError(f"the time between frames must be above 0, but is {self.dt}.", ("dt",))
        for option in ("sheet", "decimal", "header"):
            if self.file is None and getattr(self, option) is not None:
                raise InputError("this applies only to a file. Leave it out.", (option,))
        last = max(series.times[-1] for cell in self._recording.cells.values() for series in cell if len(series.times))
        with at("origin"):
            if (origin := in_unit(self.origin, self._recording.time_unit)) > last:
                raise InputError(f"{origin:g} is after the last frame, at {last:g}. Let the model start earlier.")
        return self

    @cached_property
    def _recording(self) -> Recording:
        """The traces after their steps, with times as in the source."""
        if isinstance(self.source, Path):
            table = with_header(read_table(self.source, sheet=self.sheet, decimal=self.decimal), self.header)
        else:
            table = self.source
        dt = None if self.dt is None else quantity(self.dt)
        channels = Channels(self.labels or self.channels, stated=self.labels is not None)
        layout = Layout(channels, dt.value if dt else None, self.time_column, self.blank_rows, self.keep, self.drop)
        recording = read_layout(from_imagej(table), layout)
        unit = _one_unit(table, recording.time_unit, dt.unit if dt else None, self.time_unit)
        recording = replace(recording, time_unit=unit)
        for step in self.steps:
            recording = self._after(recording, step)
        return recording

    @property
    def file(self) -> Path | None:
        """The file that the traces were read from."""
        return self.source if isinstance(self.source, Path) else None

    @property
    def cells(self) -> tuple[str, ...]:
        """The names of the cells, which are "1", "2", ... where the source gives none."""
        return tuple(self._recording.cells)

    @property
    def unit(self) -> str | None:
        """The unit of the source's times, if one is stated anywhere."""
        return self._recording.time_unit

    def window(self, start: float | str | None = None, end: float | str | None = None) -> Self:
        """Keep the frames from `start` to `end`, in the times of the source. This does not move the `origin`."""
        return self._then(Window(start=start, end=end))

    def smooth(self, frames: int, model: bool = True) -> Self:
        """Take the mean of each so many neighbouring frames, at the time of their middle."""
        return self._then(Smooth(frames=frames, model=model))

    def min_max(self, model: bool = True) -> Self:
        """Scale each trace to [0, 1] by its own minimum and maximum."""
        return self._then(MinMax(model=model))

    def over_baseline(
        self, baseline: int | tuple[float | str | None, float | str | None], change: bool = False, model: bool = True
    ) -> Self:
        """F/F0, or with `change` ΔF/F0. F0 is the mean of the first so many frames, or between two times."""
        return self._then(OverBaseline(baseline=baseline, change=change, model=model))

    def describe(self) -> str:
        """One sentence that states the steps, and what in the source was not taken for a cell."""
        left_out = self._recording.left_out
        listed = ", ".join(left_out[:6]) + (f" and {len(left_out) - 6} more" if len(left_out) > 6 else "")
        return sentence(self.steps, self._recording.time_unit) + (f"; left out: {listed}." if left_out else ".")

    def series(self, time_unit: str | None) -> list[list[Series]]:
        """By cell and then channel, with times in the model's `time_unit` and counted from the `origin`."""
        own = self._recording.time_unit
        if own and not time_unit:
            raise InputError(f"the traces' times are in {own}, but the model has no time_unit. Give it one.")
        origin, scale = in_unit(self.origin, own), conversion(own or time_unit, time_unit)

        def moved(times: Floats) -> Floats:
            return np.where(abs(times - origin) <= ROUNDING * abs(origin), 0.0, (times - origin) * scale)

        def copied(own: Series) -> Series:
            return Series(moved(own.frames), own.steps.copy(), moved(own.times), own.values.copy(), own.scaling)

        return [list(map(copied, cell)) for cell in self._recording.cells.values()]

    def table(self) -> pd.DataFrame:
        """The data after their steps: `cell`, `channel`, `time` (as in the source) and `value`."""
        every = [series for cell in self._recording.cells.values() for series in cell]
        counts = [len(series.times) for series in every]
        names = pd.MultiIndex.from_product([self.cells, self.channels], names=["cell", "channel"]).repeat(counts)
        return names.to_frame(index=False).assign(
            time=np.concatenate([series.times for series in every]),
            value=np.concatenate([series.values for series in every]),
        )

    def _then(self, step: Step) -> Self:
        copy = self._copy(steps=(*self.steps, step))
        vars(copy)["_recording"] = self._after(self._recording, step)
        return copy

    def _after(self, recording: Recording, step: Step) -> Recording:
        step.words(recording.time_unit)  # a time in an unfit unit is the fault of no cell
        cells: dict[str, list[Series]] = {}
        for name, cell in recording.cells.items():
            for channel, series in zip(self.channels, cell, strict=True):
                try:
                    cells.setdefault(name, []).append(after(series, step, recording.time_unit))
                except InputError as error:
                    place = (recording.source, f"cell {name!r}", f"channel {channel}" if len(cell) > 1 else "")
                    fix = f"or leave the cell out with drop=[{name!r}]"
                    raise InputError(f"{', '.join(filter(None, place))}: {error.message}, {fix}.") from None
        return replace(recording, cells=cells)


def _one_unit(table: Table, *stated: str | None) -> str | None:
    """The unit of time on which the heading, `dt` and `time_unit` agree."""
    units = [unit for unit in stated if unit]
    for unit in units:
        try:
            fits = parse_unit(unit).is_compatible_with("s")
        except InputError:
            fits = False
        if not fits:
            raise table.error(f"{unit!r} is not a unit of time. Write one such as ms, s, min or h.")
        if conversion(unit, units[0]) != 1:
            raise table.error(f"the times are in {units[0]}, but time_unit is {unit}. Leave time_unit out.")
    return units[0] if units else None
