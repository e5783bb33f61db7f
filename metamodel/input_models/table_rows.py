"""The rows of a table of runs or measurements, grouped by where they were taken."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import count
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from metamodel.data import Table, read_table, roles
from metamodel.data.dataset import frame_table
from metamodel.data.header import fold, tidy
from metamodel.errors import InputError, unknown
from metamodel.formulas.units import conversion, parse_unit
from metamodel.input_models.signal import Floats

if TYPE_CHECKING:
    from metamodel.input_models.table import TableModel

_REPLICATE = r"(?:rep|replicate|repeat|run|seed|trial|subject|patient|donor|animal|mouse)(?: ?id)?"


def framed(given: Any) -> Table:
    return replace(frame_table(pd.DataFrame(given) if isinstance(given, Mapping) else given), decimal=".")


def nearest(asked: Floats, levels: Floats) -> Floats:
    """Numbers that differ from one of the sorted `levels` only by rounding become that level."""
    level = levels[np.searchsorted((levels[1:] + levels[:-1]) / 2, asked)]
    return np.where(np.isclose(asked, level, rtol=1e-9, atol=0), level, asked)


def as_label(cell: object) -> str:
    """Without extra spaces, or the apostrophe that keeps a spreadsheet from taking "+drug" for a formula."""
    return re.sub(r"^'(?=[-+=@])", "", tidy(str(cell)))


def result_shape(runs: int, times: Floats | None) -> tuple[int, ...]:
    return (runs,) if times is None else (runs, len(times))


def tuples(columns: Iterable[NDArray[Any]], length: int) -> list[tuple[Any, ...]]:
    return list(zip(*(column.tolist() for column in columns), strict=True)) or [()] * length


def numbered(keys: Iterable[tuple[Any, ...]]) -> tuple[dict[tuple[Any, ...], int], NDArray[np.intp]]:
    numbers: dict[tuple[Any, ...], int] = {}
    return numbers, np.array([numbers.setdefault(key, len(numbers)) for key in keys])


class TableRows:
    """The columns in their declared units. Each row belongs to a `point`, a `run` there, and a `slot` in `times`."""

    def __init__(self, model: TableModel) -> None:
        table = read_table(model.file, sheet=model.sheet, decimal=model.decimal) if model.file else framed(model.data)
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
            self.keys[name] = np.array([*map(as_label, table.labels(where[name]))])
            for row in np.flatnonzero(self.keys[name] == "").tolist():
                raise table.error(f"{table.label(where[name])} is empty. Label every row; unmerge merged cells.", row)
        self.values = {name: numbers(name, where[name], own.unit) for name, own in model.outputs.items()}
        self.sd = {}
        for name in model.outputs:
            rivals = others | {where[other]: fold(other) for other in model.outputs if other != name}
            sd = where[f"{name}.sd"] if f"{name}.sd" in where else roles.find_sd(table, rivals, [where[name]])
            if sd is not None:
                own = None if table.find(table.units[sd] or "\0") else table.units[sd]  # "sd (G)" names no unit
                self.sd[name] = numbers(f"{name}.sd", sd, self.units[name], own or table.units[where[name]])
                taken.add(sd)
        self.times, self.slot = None, np.zeros(len(table), dtype=np.intp)
        if time is not None:
            self.times, self.slot = np.unique(numbers("time", time, model.time_unit, time_unit), return_inverse=True)
        self.points, self.point = numbered(tuples(self.keys.values(), len(table)))
        cells = list(zip(self.point.tolist(), self.slot.tolist(), strict=True))
        self.replicated = len(set(cells)) < len(cells)
        others = {column: name for column, name in others.items() if column not in taken}
        splitting = [
            column
            for column, name in others.items()
            if not (roles.HARMLESS.fullmatch(name) or re.fullmatch(_REPLICATE, name))
            and len({*zip(cells, table.columns[column], strict=True)}) > len(set(cells))
        ]
        if splitting:
            raise table.error(
                f"{table.label(splitting[0])} splits replicates. List it under parameters, conditions or outputs. "
                f"To pool the rows, give ignore: {[table.names[column] for column in splitting]}."
            )
        for column in (column for column, name in others.items() if re.fullmatch(r"(time ?)?units?", name)):
            raise table.error(f"{table.label(column)} has units. Move them to the header.")
        labels = [table.columns[column] for column, name in others.items() if re.fullmatch(_REPLICATE, name)]
        seen: defaultdict[Hashable, Iterator[int]] = defaultdict(count)
        owners = zip(self.point.tolist(), *(labels if self.replicated else ()), strict=True)
        self.run = numbered((own, next(seen[own, cell])) for own, cell in zip(owners, cells, strict=True))[1]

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
        cells = pd.MultiIndex.from_product([points, moments if times is None else nearest(times, moments)])
        size, stated = groups.x.count(), groups.variance.count()
        sd = (groups.variance.sum() ** 0.5 / size).where(stated == size, groups.x.sem())
        found = np.array([own.reindex(cells) for own in (groups.x.mean(), sd, size)], dtype=float)
        mean, sd, size = found.reshape(3, *result_shape(len(points), times))
        return mean, sd, np.nan_to_num(size)
