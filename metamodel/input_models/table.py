"""A table of finished runs, or of measurements, as a model."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from pydantic import BeforeValidator, Field

from metamodel.data import Table, read_table, roles
from metamodel.data.dataset import _frame_table
from metamodel.data.header import fold
from metamodel.errors import InputError, at, unknown
from metamodel.formulas.units import conversion, parse_unit
from metamodel.input_models.batch import OK, Batch, Outcome
from metamodel.input_models.parts import listed
from metamodel.input_models.signal import Floats
from metamodel.input_models.simulator import DIMENSIONS, Simulator
from metamodel.spec import File, Label
from metamodel.store import content_key

if TYPE_CHECKING:
    import xarray as xr

_REPLICATE = r"(?:rep|replicate|repeat|run|seed|trial|subject|patient|donor|animal|mouse)(?: ?id)?"


def _cells(given: Any) -> Any:
    """A DataFrame, or a mapping of headings to columns, as the text that a file would hold."""
    table = _framed(given)
    names = [f"{name} ({unit})" if unit else name for name, unit in zip(table.names, table.units, strict=True)]
    return {name: table.text(name) for name in names if name}


def _framed(given: Any) -> Table:
    return replace(_frame_table(pd.DataFrame(given) if isinstance(given, Mapping) else given), decimal=".")


def _label(cell: object) -> str:
    """Without extra spaces, or the apostrophe that keeps a spreadsheet from taking "+drug" for a formula."""
    return re.sub(r"^'(?=[-+=@])", "", " ".join(str(cell).split()))


def _nearest(asked: Floats, levels: Floats) -> Floats:
    """Numbers that differ from one of the sorted `levels` only by rounding become that level."""
    level = levels[np.searchsorted((levels[1:] + levels[:-1]) / 2, asked)]
    return np.where(np.isclose(asked, level, rtol=1e-9, atol=0), level, asked)


def _shape(runs: int, times: Floats | None) -> tuple[int, ...]:
    return (runs,) if times is None else (runs, len(times))


def _tuples(columns: Iterable[NDArray[Any]], length: int) -> list[tuple[Any, ...]]:
    return list(zip(*(column.tolist() for column in columns), strict=True)) or [()] * length


def _numbered(keys: Iterable[tuple[Any, ...]]) -> tuple[dict[tuple[Any, ...], int], NDArray[np.intp]]:
    numbers: dict[tuple[Any, ...], int] = {}
    return numbers, np.array([numbers.setdefault(key, len(numbers)) for key in keys])


class TableModel(Simulator):
    """The rows of a `file`, or of a DataFrame given as `data`. Nothing is interpolated.

    `parameters` (numbers) and `conditions` (labels) say where a row was taken, and default to the first row's. A column
    ``time`` makes the `outputs` vary, and rows that agree in all of these are replicates. `columns` gives the heading
    for any name that is not its own, and `ignore` lists headings that do not tell replicates apart.
    """

    positional = ("name", "file")

    kind: Literal["table"] = "table"
    file: File | None = None
    sheet: str | None = None
    decimal: Literal[".", ","] | None = None
    conditions: dict[Label, str | int | None] = Field(default_factory=dict)
    columns: dict[str, str] = Field(default_factory=dict)
    ignore: tuple[str, ...] = ()
    data: Annotated[dict[str, list[str]], BeforeValidator(_cells)] | None = Field(default=None, repr=False)
    _rows: ClassVar[_Rows]  # set on each instance, where it does not count in comparisons

    def __init__(self, /, *arguments: Any, parameters: Any = (), conditions: Any = (), **fields: Any) -> None:
        fields["conditions"] = dict.fromkeys(conditions) if isinstance(conditions, list | tuple) else conditions
        given = listed(parameters)
        entries = given.items() if isinstance(given, Mapping) else ()
        # These get their values from the table, which cannot be read until the other fields are checked.
        bare = {name: own for name, own in entries if isinstance(own, Mapping) and not {"value", "kind"} & own.keys()}
        waiting = {name: {**own, "value": 0} for name, own in bare.items()}
        super().__init__(*arguments, parameters={**given, **waiting} if bare else given, **fields)
        if (self.file is None) == (self.data is None):
            raise InputError("give either a 'file' or a DataFrame as 'data'.")
        if not self.outputs or self.inputs or any(output.formula for output in self.outputs.values()):
            raise InputError("a table needs 'outputs' that name its columns. It has no inputs and no formulas.")
        rows = _Rows(self)
        first = dict(zip(rows.keys, next(iter(rows.points)), strict=True))
        values = first | {n: own.value for n, own in self.parameters.items() if n not in bare and own.value is not None}
        vars(self).update(
            _rows=rows,
            parameters={n: own.replace(unit=rows.units[n], value=values[n]) for n, own in self.parameters.items()},
            conditions={name: first[name] if own is None else _label(own) for name, own in self.conditions.items()},
            outputs={name: own.replace(unit=rows.units[name]) for name, own in self.outputs.items()},
            time_unit=rows.units.get("time"),
        )

    def simulate(
        self,
        parameters: Mapping[str, ArrayLike] | None = None,
        *,
        conditions: Mapping[str, Any] | None = None,
        runs: int | None = None,
        times: ArrayLike | None = None,
        **options: Any,
    ) -> xr.Dataset:
        """The rows at these parameters and `conditions`, each of which has one label or one for each run.

        Replicates give their mean and ``<output>.count``. ``<output>.sd`` is the sd of that mean: from the table's own
        sd if it has one, and otherwise from the scatter. A run that the table lacks has a status that says so.
        """
        with at(self.name):
            for name in (conditions or {}).keys() - self.conditions.keys():
                raise unknown("condition", name, self.conditions)
            labels = {name: np.ravel(own) for name, own in {**self.conditions, **(conditions or {})}.items()}
            lengths = {*map(len, labels.values()), 1 if runs is None else runs} - {1}
            if len(lengths) > 1:
                raise InputError(f"the numbers of runs are {sorted(lengths)}. Give each condition one label a run.")
            batch = self.batch(parameters, runs=next(iter(lengths), runs), times=times, **options)
        batch, outcome, extras = self._look_up(batch, labels)
        return self._with(self.labelled(batch, outcome), extras)

    def run(self, batch: Batch) -> Outcome:
        return self._look_up(batch, self.conditions)[1]

    def all_runs(self) -> xr.Dataset:
        """Every run, with replicates apart, and with the parameters and conditions as coordinates along ``run``.

        A run that lacks an output altogether has failed. One that lacks only some times has NaN there.
        """
        rows = self._rows
        _, first = np.unique(rows.run, return_index=True)
        values, status = {}, [OK] * len(first)
        for name, column in (rows.values | {f"{name}.sd": sd for name, sd in rows.sd.items()}).items():
            values[name] = np.full(_shape(len(first), rows.times), np.nan)
            values[name].reshape(len(first), -1)[rows.run, rows.slot] = column
        for name in self.outputs:
            for run in np.flatnonzero(np.isnan(values[name].reshape(len(first), -1)).all(axis=1)):
                status[run] = f"the table has no {name} for this run"
        for grid in values.values():
            grid[np.array(status) != OK] = np.nan
        outcome = Outcome({name: values.pop(name) for name in self.outputs}, status, "table")
        batch = Batch(len(first), {}, {}, rows.times, tuple(self.outputs))
        places = {name: column[first] for name, column in rows.keys.items()}
        return self._with(self.labelled(batch, outcome), values | places)

    def _look_up(self, batch: Batch, labels: Mapping[str, Any]) -> tuple[Batch, Outcome, dict[str, NDArray[Any]]]:
        rows = self._rows
        asked: dict[str, NDArray[Any]] = {n: _nearest(x, np.unique(rows.keys[n])) for n, x in batch.parameters.items()}
        asked |= {name: np.resize([*map(_label, np.ravel(own))], batch.runs) for name, own in labels.items()}
        keys = _tuples(asked.values(), batch.runs)
        points = np.array([rows.points.get(key, -1) for key in keys])
        times = None
        if rows.times is not None:
            times = rows.times[np.unique(rows.slot[np.isin(rows.point, points) | (points < 0).all()])]
            times = times if batch.times is None else batch.times
        status = [OK if point >= 0 else rows.absence(key) for point, key in zip(points, keys, strict=True)]
        found = {name: rows.summary(name, points, times) for name in batch.outputs}
        for name, (_, _, size) in found.items():
            for run, slot in np.argwhere(size.reshape(batch.runs, -1) == 0):
                place = "at this point" if times is None else f"at time {times[slot]:g}"
                status[run] = f"the table has no {name} {place}" if status[run] == OK else status[run]
        for name, (mean, sd, size) in found.items():
            mean[np.array(status) != OK] = sd[np.array(status) != OK] = np.nan
            asked |= {f"{name}.sd": sd} if rows.replicated or name in rows.sd else {}
            asked |= {f"{name}.count": size} if rows.replicated else {}
        return replace(batch, times=times), Outcome({n: own[0] for n, own in found.items()}, status, "table"), asked

    def _with(self, result: xr.Dataset, extras: Mapping[str, NDArray[Any]]) -> xr.Dataset:
        for name, values in extras.items():
            unit = self._rows.units.get(name.removesuffix(".sd"))
            home = result.coords if name in self._rows.keys else result
            label = f"{self.name}.{name}" if name in DIMENSIONS else name
            home[label] = (("run", "time")[: values.ndim], values, {"units": unit} if unit else {})
        return result

    def updated(self, values: Mapping[str, float | str]) -> Self:
        chosen = {name: value for name, value in values.items() if name in self.conditions}
        model = self.replace(conditions={**self.conditions, **chosen}) if chosen else self
        return Simulator.updated(model, {name: value for name, value in values.items() if name not in chosen})

    def write(self, path: str | Path) -> None:
        """Write a metamodel file that names the table. One from a DataFrame goes to a CSV file beside it."""
        from metamodel.files.tables import write_table

        if self.data is None:
            return Simulator.write(self, path)
        file = Path(path).expanduser().absolute().with_suffix(f".{content_key(repr(self.data))[:10]}.csv")
        write_table(pd.DataFrame(self.data), file)
        return Simulator.write(self._copy(data=None, file=file, decimal="."), path)


class _Rows:
    """The columns in their declared units. Each row belongs to a `point`, a `run` there, and a `slot` in `times`."""

    def __init__(self, model: TableModel) -> None:
        table = read_table(model.file, sheet=model.sheet, decimal=model.decimal) if model.file else _framed(model.data)
        names = [*model.parameters, *model.conditions, *model.outputs]
        for name in model.columns.keys() - {*names, "time", *(f"{name}.sd" for name in model.outputs)}:
            raise InputError(unknown("name", name, [*names, "time"]).message, ("columns",))
        where = {name: table.index(model.columns.get(name, name)) for name in (*names, *model.columns)}
        if not len(table) or len({where[name] for name in names}) < len(names):
            raise table.error("a table needs rows, and its own column for each parameter, condition and output.")
        taken = {*where.values(), *map(table.index, model.ignore)}
        others = {column: fold(name) for column, name in enumerate(table.names) if column not in taken}
        time, time_unit = (where["time"], None) if "time" in where.keys() - names else roles.find_time(table, others)
        others = {column: name for column, name in others.items() if column != time}
        self.units: dict[str, str | None] = {}

        def numbers(name: str, column: int, unit: str | None, stated: str | None = None) -> Floats:
            stated, values = stated or table.units[column] or unit, table.numbers(column)
            self.units[name] = unit or stated
            missing = np.isnan(values) & (name in model.parameters or column == time)
            for row in np.flatnonzero(missing | np.isinf(values) | (values < 0) & (".sd" in name)).tolist():
                wanted = f"a finite number{', 0 or more' * ('.sd' in name)}"
                raise table.error(f"{table.label(column)} has {table.columns[column][row]!r}. Give {wanted}.", row)
            try:
                parse_unit(stated)
                return values * conversion(stated, unit or stated)
            except InputError as error:
                raise table.error(f"{table.label(column)}: {error}") from None

        self.keys: dict[str, NDArray[Any]] = {n: numbers(n, where[n], own.unit) for n, own in model.parameters.items()}
        for name in model.conditions:
            self.keys[name] = np.array([*map(_label, table.columns[where[name]])])
            for row in np.flatnonzero(self.keys[name] == "").tolist():
                raise table.error(f"{table.label(where[name])} is empty. Label every row; unmerge merged cells.", row)
        self.values = {name: numbers(name, where[name], own.unit) for name, own in model.outputs.items()}
        self.sd = {}
        for name in model.outputs:
            rivals = others | {where[other]: fold(other) for other in model.outputs if other != name}
            sd = where[f"{name}.sd"] if f"{name}.sd" in where else roles._sd(table, rivals, [where[name]])
            if sd is not None:
                own = None if table.find(table.units[sd] or "\0") else table.units[sd]  # "sd (G)" names no unit
                self.sd[name] = numbers(f"{name}.sd", sd, self.units[name], own or table.units[where[name]])
                taken.add(sd)
        self.times, self.slot = None, np.zeros(len(table), dtype=np.intp)
        if time is not None:
            self.times, self.slot = np.unique(numbers("time", time, model.time_unit, time_unit), return_inverse=True)
        self.points, self.point = _numbered(_tuples(self.keys.values(), len(table)))
        cells = list(zip(self.point.tolist(), self.slot.tolist(), strict=True))
        self.replicated = len(set(cells)) < len(cells)
        others = {column: name for column, name in others.items() if column not in taken}
        for column, name in others.items():
            harmless = roles._HARMLESS.fullmatch(name) or re.fullmatch(_REPLICATE, name)
            splits = not harmless and len({*zip(cells, table.columns[column], strict=True)}) > len(set(cells))
            if splits or re.fullmatch(r"(time ?)?units?", name):
                fix = "List it under parameters, conditions, outputs or ignore" if splits else "Move them to the header"
                raise table.error(f"{table.label(column)} {'splits replicates' if splits else 'has units'}. {fix}.")
        labels = [table.columns[column] for column, name in others.items() if re.fullmatch(_REPLICATE, name)]
        seen: defaultdict[Hashable, Iterator[int]] = defaultdict(count)
        owners = zip(self.point.tolist(), *(labels if self.replicated else ()), strict=True)
        self.run = _numbered((own, next(seen[own, cell])) for own, cell in zip(owners, cells, strict=True))[1]

    def absence(self, key: tuple[Any, ...]) -> str:
        for (name, column), own in zip(self.keys.items(), key, strict=True):
            if isinstance(own, str) and own not in column:
                return f"not in the table: {unknown(name, own, dict.fromkeys(column.tolist()))}"
        return "not in the table, which is never interpolated; all_runs() shows what it has"

    def summary(self, name: str, points: NDArray[np.intp], times: Floats | None) -> tuple[Floats, Floats, Floats]:
        """The mean of the replicates, its sd and their number, by point and time."""
        moments = np.zeros(1) if self.times is None else self.times
        frame = pd.DataFrame({"x": self.values[name], "sd": self.sd.get(name, np.nan)})
        frame = frame.assign(point=self.point, time=moments[self.slot])[frame.x.notna() & np.isin(self.point, points)]
        groups = frame.assign(variance=frame.sd**2).groupby(["point", "time"])
        cells = pd.MultiIndex.from_product([points, moments if times is None else _nearest(times, moments)])
        size, stated = groups.x.count(), groups.variance.count()
        sd = (groups.variance.sum() ** 0.5 / size).where(stated == size, groups.x.sem())
        found = np.array([own.reindex(cells) for own in (groups.x.mean(), sd, size)], dtype=float)
        mean, sd, size = found.reshape(3, *_shape(len(points), times))
        return mean, sd, np.nan_to_num(size)
