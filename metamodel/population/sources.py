"""Traces from memory, and files whose header is numbers, as tables: one set of rules then gives columns a meaning."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from metamodel.data.dataset import frame_table, vector
from metamodel.data.header import split_unit
from metamodel.data.numerals import is_number
from metamodel.data.table import Table
from metamodel.errors import InputError

_MEASURED = re.compile(r"-?\d+[.,]\d{3,}(?:e[+-]?\d+)?")


def as_table(source: Any) -> Table:
    """A copy of a DataFrame, an array of frames by columns, or a mapping from each cell to its values."""
    if isinstance(source, pd.Series):
        source = source.to_frame()
    if isinstance(source, Mapping):
        nested = any(isinstance(values, Mapping) for values in source.values())
        return _stacked(source) if nested else _side_by_side(source)
    if isinstance(source, pd.DataFrame):
        return _from_frame(source)
    if not hasattr(source, "__array__") and not isinstance(source, list | tuple):
        raise InputError(f"expected a path, a DataFrame, an array or a mapping of cells, but got {source!r:.60}.")
    try:
        array = np.asanyarray(source)
    except ValueError:
        raise InputError("the rows differ in length. Give a mapping from each cell to its values.") from None
    if array.ndim not in (1, 2):
        raise InputError(f"the array has shape {array.shape}. Give frames by columns, or a mapping of cells.")
    columns = [_texts(column, "the values") for column in (array.T if array.ndim == 2 else [array])]
    return _table([""] * len(columns), columns)


def with_header(table: Table, header: bool | None) -> Table:
    """The table with its first row as the header, if that row numbers the cells. The reader takes it for data."""
    text = next((name for name in table.names if name and not is_number(name)), None)
    if text and not header and any(map(_MEASURED.fullmatch, table.names)):
        raise table.error(
            f"the first row looks like a frame, but has {text!r}. Correct that, or give header=True if the row names "
            "the cells."
        )
    if text and header is False:
        raise table.error(f"header is False, but the file has a header, with {text!r}. Leave the option out.")
    if any(table.names) or header is False or len(table) < 2:
        return table
    first = [cells[0] for cells in table.columns]
    if header is None:
        labels = first if first[0] else first[1:]
        if len(labels) < 2 or not all(label.isdecimal() for label in labels):
            return table
        steps = np.diff([float(label) for label in labels])
        if len(labels) < 3 or labels[0] not in ("0", "1") or (steps != 1).any():
            fractional = not any(cells[1].lstrip("-").isdecimal() for cells in table.columns[-len(labels) :])
            if fractional and (steps > 0).all():
                raise table.error(
                    f"{', '.join(labels[:4])} may name the cells, or be the first frame. Give header=True or "
                    "header=False.",
                    0,
                )
            return table
    rest = tuple(cells[1:] for cells in table.columns)
    return replace(table, names=tuple(first), columns=rest, lines=table.lines[1:])


def _from_frame(frame: pd.DataFrame) -> Table:
    if isinstance(frame.columns, pd.MultiIndex):
        frame = frame.set_axis([" ".join(map(str, parts)).strip() for parts in frame.columns], axis=1)
    elif list(frame.columns) == list(range(frame.shape[1])):
        frame = frame.set_axis([""] * frame.shape[1], axis=1)
    elif any(_MEASURED.fullmatch(str(name)) for name in frame.columns):
        raise InputError("the columns are named like a frame. Read the file with header=None, or give its path.")
    table = frame_table(frame.rename(columns=lambda name: "" if str(name).startswith("Unnamed: ") else name))
    return replace(table, decimal=".")


def _side_by_side(columns: Mapping[Any, Any]) -> Table:
    if any(isinstance(values, pd.Series) for values in columns.values()):
        return _from_frame(pd.DataFrame({str(name): pd.Series(values) for name, values in columns.items()}))
    texts = [_texts(values, f"the values of {name!r}") for name, values in columns.items()]
    return _table(list(map(str, columns)), texts)


def _stacked(cells: Mapping[Any, Any]) -> Table:
    columns: dict[str, list[str]] = {"cell": [], "frame": []}
    for cell, channels in cells.items():
        if not isinstance(channels, Mapping) or not all(isinstance(label, str) for label in channels):
            raise InputError(f"cell {cell!r} needs a mapping from each channel's name to its values.")
        own = {label: _texts(values, f"the values of {label} in cell {cell!r}") for label, values in channels.items()}
        start, count = len(columns["cell"]), max(map(len, own.values()), default=1)
        for label, texts in ({"cell": [str(cell)] * count, "frame": list(map(str, range(count)))} | own).items():
            column = columns.setdefault(label, [])
            column += [""] * (start - len(column)) + texts
    return _table(list(columns), list(columns.values()))


def _texts(values: Any, what: str) -> list[str]:
    return list(map(repr, vector(values, what).tolist()))


def _table(headings: list[str], columns: list[list[str]]) -> Table:
    count = max(map(len, columns), default=0)
    padded = tuple((*column, *[""] * (count - len(column))) for column in columns)
    split = [split_unit(heading) for heading in headings]
    names, units = tuple(name for name, _ in split), tuple(unit for _, unit in split)
    return Table("", names, units, padded, range(1, count + 1), decimal=".")
