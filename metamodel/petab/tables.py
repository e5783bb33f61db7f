"""The tables of a problem as rows of text, each of which knows its file and line."""

import math
from collections.abc import Collection, Container, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from metamodel.data import numerals
from metamodel.data.grid import read_grid
from metamodel.data.header import fold
from metamodel.data.table import place
from metamodel.errors import InputError, unknown


def number(cell: str) -> float:
    """NaN if the cell is empty."""
    if "," in cell or (value := numerals.parse(cell, ".")) is None:
        fix = "Write it with a decimal point, and no comma." if numerals.is_number(cell) else "Write a plain number."
        raise InputError(f"{cell!r:.60} is not a number. {fix}")
    return value


@dataclass(frozen=True, eq=False)
class Row:
    """`cells` has the text under each column's name."""

    where: str
    cells: dict[str, str]

    def error(self, message: str) -> InputError:
        return InputError(f"{self.where}: {message}")

    @contextmanager
    def at(self, column: str) -> Iterator[None]:
        """Put the file, line and column in front of any `InputError` raised inside."""
        try:
            yield
        except InputError as error:
            raise self.error(f"{column}: {error}") from None

    def text(self, column: str, ids: Container[str] = ()) -> str:
        """Empty for what stands for a missing value, such as NaN, unless that is one of the `ids`."""
        cell = self.cells.get(column, "")
        return "" if cell.casefold() in numerals.MISSING and cell not in ids else cell

    def number(self, column: str) -> float:
        with self.at(column):
            return number(self.text(column))

    def finite(self, column: str) -> float:
        if not math.isfinite(value := self.number(column)):
            raise self.error(f"{column} is {self.text(column) or 'missing'}. Give a finite number.")
        return value

    def choice(self, column: str, options: Collection[str], default: str | None = None) -> str:
        if not (cell := self.text(column, options)) and default is not None:
            return default
        if cell not in options:
            raise self.error(str(unknown(column, cell, options)))
        return cell


@dataclass(frozen=True, eq=False)
class Sheet:
    """One file of rows."""

    path: Path
    columns: list[str]
    rows: list[Row]


def read_sheet(path: Path, required: Collection[str], optional: Collection[str]) -> Sheet:
    """The format fixes the separator and the place of the header, so neither is guessed."""
    grid = read_grid(path, None, None, "\t")
    if not grid.rows:
        raise InputError(f"{grid.source}: the file is empty. Give it the columns {', '.join(required)}.")
    (line, columns), *body = grid.rows
    header = Row(place(grid.source, line), {})
    spellings = {fold(name).replace(" ", ""): name for name in (*required, *optional)}
    for name in filter(None, columns):
        if columns.count(name) > 1:
            raise header.error(f"two columns are named {name!r}. Remove one.")
        if (meant := spellings.get(fold(name).replace(" ", ""), name)) != name:
            raise header.error(f"PEtab has no column {name!r}. Write {meant!r}.")
    if missing := [name for name in required if name not in columns]:
        joined = any(missing[0] in name and not name.isidentifier() for name in columns)
        fix = "Separate the cells with tabs." if joined else "Add it. The first line must name the columns."
        raise header.error(f"there is no column {missing[0]!r}. {fix}")

    rows = []
    for line, cells in body:
        row = Row(place(grid.source, line), dict.fromkeys(columns, "") | dict(zip(columns, cells, strict=False)))
        # A first column with no name is the index that pandas writes.
        for position, cell in enumerate(cells[1:], 1):
            if cell and not any(columns[position : position + 1]):
                raise row.error(f"{cell!r:.40} is in column {position + 1}, which has no name. Name it or remove it.")
        row.cells.pop("", None)
        rows.append(row)
    return Sheet(path, list(filter(None, columns)), rows)


def by_id(sheets: Iterable[Sheet], column: str) -> dict[str, Row]:
    """The rows of all the files of one kind."""
    from petab.v1.lint import is_valid_identifier

    found: dict[str, Row] = {}
    for row in (row for sheet in sheets for row in sheet.rows):
        if not is_valid_identifier(id := row.cells[column]):
            raise row.error(f"{id!r:.60} cannot be a {column}. Use letters, digits and _, with no digit first.")
        if found.setdefault(id, row) is not row:
            raise row.error(f"{id} is also in {found[id].where}. Keep one of the two.")
    return found
