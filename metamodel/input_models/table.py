"""A table of finished runs, or of measurements, as a model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from pydantic import BeforeValidator, Field

from metamodel.errors import InputError, at, unknown
from metamodel.input_models.batch import OK, Batch, Outcome
from metamodel.input_models.labelling import DIMENSIONS
from metamodel.input_models.parts import listed
from metamodel.input_models.simulator import Simulator
from metamodel.input_models.table_rows import TableRows, as_label, framed, nearest, result_shape, tuples
from metamodel.spec import File, Label
from metamodel.store import content_key

if TYPE_CHECKING:
    import xarray as xr


def _cells(given: Any) -> Any:
    """A DataFrame, or a mapping of headings to columns, as the text that a file would hold."""
    table = framed(given)
    names = [f"{name} ({unit})" if unit else name for name, unit in zip(table.names, table.units, strict=True)]
    return {name: table.text(name) for name in names if name}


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
    _rows: ClassVar[TableRows]  # set on each instance, where it does not count in comparisons

    def __init__(self, /, *arguments: Any, parameters: Any = (), conditions: Any = (), **fields: Any) -> None:
        fields["conditions"] = conditions if (named := listed(conditions)) is conditions else dict.fromkeys(named)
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
        rows = TableRows(self)
        first = dict(zip(rows.keys, next(iter(rows.points)), strict=True))
        values = first | {n: own.value for n, own in self.parameters.items() if n not in bare and own.value is not None}
        vars(self).update(
            _rows=rows,
            parameters={n: own.replace(unit=rows.units[n], value=values[n]) for n, own in self.parameters.items()},
            conditions={name: first[name] if own is None else as_label(own) for name, own in self.conditions.items()},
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
            values[name] = np.full(result_shape(len(first), rows.times), np.nan)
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
        asked: dict[str, NDArray[Any]] = {n: nearest(x, np.unique(rows.keys[n])) for n, x in batch.parameters.items()}
        asked |= {name: np.resize([*map(as_label, np.ravel(own))], batch.runs) for name, own in labels.items()}
        keys = tuples(asked.values(), batch.runs)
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
