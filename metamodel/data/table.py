"""The one table reader: named columns with units, from text files and workbooks."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import zip_longest
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from metamodel.data import numerals
from metamodel.data.grid import SPACES, Grid, Row, check_cells, is_comment, read_grid
from metamodel.data.header import Header, bare_unit, find_header, fold, recased, split_unit, tidy
from metamodel.errors import InputError, unknown

Floats = NDArray[np.float64]


def place(source: str, line: int) -> str:
    """A line of a file, or a row of data that came from no file."""
    return f"{source}, line {line}" if source else f"row {line}"


@dataclass(frozen=True)
class Table:
    """Columns of cells. A column is given by its position or its name; a column without a name has the name "".

    `blank_lines` and `blank_columns` were passed over amid the data. They matter where only its place gives a cell its
    meaning, and so no line is listed if the file numbers its rows.
    """

    source: str
    names: tuple[str, ...]
    units: tuple[str | None, ...]
    columns: tuple[Sequence[str], ...] = field(repr=False)
    lines: Sequence[int] = field(repr=False)
    decimal: str | None = None
    separator: str | None = None
    blank_lines: tuple[int, ...] = ()
    blank_columns: tuple[int, ...] = ()

    def __len__(self) -> int:
        return len(self.lines)

    def __contains__(self, name: str) -> bool:
        return bool(self.find(name))

    def where(self, row: int) -> str:
        return place(self.source, self.lines[row])

    def error(self, message: str, row: int | None = None) -> InputError:
        """The error for a fault in the table, or in one of its rows."""
        where = self.source if row is None else self.where(row)
        return InputError(f"{where}: {message}" if where else message)

    def label(self, column: int) -> str:
        """A column as messages name it."""
        return f"column {self.names[column]!r}" if self.names[column] else f"column {column + 1}"

    def find(self, name: str) -> list[int]:
        """The positions of the columns of this name. Letter case counts only where it tells columns apart."""
        headings = list(zip(self.names, self.units, strict=True))
        bare, unit = split_unit(name)
        return (
            [column for column, other in enumerate(self.names) if other == name]
            or [column for column, other in enumerate(self.names) if fold(other) == fold(name)]
            or [column for column, (other, its) in enumerate(headings) if (fold(other), its) == (fold(bare), unit)]
        )

    def index(self, column: str | int) -> int:
        """The position of one column."""
        if not isinstance(column, str):
            return range(len(self.names))[column]
        found = self.find(column)
        if not found:
            raise self.error(str(unknown("column", column, filter(None, self.names))))
        if len(found) > 1:
            raise self.error(f"{len(found)} columns are named {column!r}. Give each a name of its own.")
        return found[0]

    def without(self, columns: Iterable[int]) -> Table:
        """The table with those columns left out."""
        kept = sorted(set(range(len(self.names))) - set(columns))
        fields = {key: tuple(getattr(self, key)[column] for column in kept) for key in ("names", "units", "columns")}
        return replace(self, **fields)  # type: ignore[arg-type]

    def unit(self, column: str | int) -> str | None:
        return self.units[self.index(column)]

    def text(self, column: str | int) -> Sequence[str]:
        return self.columns[self.index(column)]

    def labels(self, column: str | int) -> list[str]:
        """A column that sorts the rows into groups. Two spellings that may be of one label are an error."""
        column = self.index(column)
        cells = self.columns[column]
        labels = {cell: tidy(cell) for cell in dict.fromkeys(cells)}
        spellings: dict[str, str] = {}
        for cell, label in labels.items():
            if (other := spellings.setdefault(fold(label).rstrip("."), label)) != label:
                raise self.error(
                    f"{self.label(column)} has both {other!r} and {label!r}. Spell them alike if they are the same; "
                    "if not, tell them apart by more than letter case or punctuation.",
                    cells.index(cell),
                )
        return [labels[cell] for cell in cells]

    def numbers(self, column: str | int) -> Floats:
        """A column as floats, with nan for what is missing. Any other cell that is not a number is an error."""
        column = self.index(column)
        cells = self.columns[column]
        mark = self.decimal or self._decimal_mark(column)
        values = numerals.parse_plain(cells, mark)
        return np.array(values or [self._number(column, row, mark) for row in range(len(cells))], dtype=np.float64)

    def _number(self, column: int, row: int, mark: str) -> float:
        cell = self.columns[column][row]
        value = numerals.parse(cell, mark)
        if value is not None:
            return value
        if numerals.is_number(cell):
            fault = f"but the decimal mark is {mark!r}. Use one decimal mark throughout."
        else:
            fault = "which is not a number. Write a plain number, with any unit in the header, or leave the cell empty."
        raise self.error(f"{self.label(column)} has {cell!r}, {fault}", row)

    @cached_property
    def _proven_marks(self) -> set[str]:
        """The decimal marks that some cell of the table can only be read with."""
        numeric = [cells for cells in self.columns if any(map(numerals.is_quantity, cells))]
        return {mark for mark in ".," if any(numerals.proves(cells, mark) for cells in numeric)}

    @cached_property
    def _has_commas(self) -> bool:
        return any(re.search(r"\d,\d", " ".join(cells)) for cells in self.columns)

    def _decimal_mark(self, column: int) -> str:
        """The column's decimal mark. 1,234 is read only where other cells show that commas are decimal marks."""
        cells = self.columns[column]
        if "," in "".join(cells):
            if not numerals.proves(cells, ".") and (numerals.proves(cells, ",") or self._proven_marks == {","}):
                self._refuse_ambiguous(column, ".")
                return ","
            self._refuse_ambiguous(column, ",")
        elif (self._has_commas or self.separator == ";") and not numerals.proves(cells, "."):
            # Semicolons come from locales that write 1234 as 1.234, which is likely if 987 stands beside it.
            hundreds = self.separator == ";" and any(len(cell) == 3 and cell.isdigit() for cell in cells)
            if "," in self._proven_marks or (hundreds and not self._proven_marks):
                self._refuse_ambiguous(column, ".")
        return "."

    def _refuse_ambiguous(self, column: int, mark: str) -> None:
        for row, cell in enumerate(self.columns[column]):
            if mark in cell and numerals.is_ambiguous(cell):
                raise self.error(
                    f"{self.label(column)} has {cell!r}, which may be {cell.replace(mark, '')} or "
                    f"{cell.replace(',', '.')}. Say which is the decimal mark, with decimal='.' or decimal=','.",
                    row,
                )


def read_table(path: str | Path, *, sheet: str | None = None, decimal: str | None = None) -> Table:
    """Read a table from a text file (commas, semicolons, tabs or spaces) or a workbook (Excel or ODS).

    `sheet` is needed if several sheets hold data, and `decimal` ("." or ",") if the numbers leave it in doubt.
    """
    if decimal not in (None, ".", ","):
        raise InputError(f"decimal is {decimal!r}. Give '.' or ','.")
    grid = read_grid(Path(path).expanduser(), sheet, decimal)
    if not grid.rows:
        raise InputError(f"{grid.source}: the file is empty. It needs a header and a row for each measurement.")
    header = find_header(grid.rows)
    rows = _body(grid, header)
    check_cells(grid.source, len(rows) * max([len(header.cells), *(len(cells) for _, cells in rows)]))
    cells = zip_longest(header.cells, header.units, *(cells for _, cells in rows), fillvalue="")
    lines = tuple(line for line, _ in rows)

    names: list[str] = []
    units, columns, kept = [], [], []
    blank_lines = _blank_lines(grid, header, lines)
    for position, (heading, below, *column) in enumerate(cells):
        name, unit = split_unit("" if re.fullmatch(r"Unnamed: \d+|#", heading) else heading)
        if not name and (not any(column) or (header.cells and not names and _is_index(column))):
            blank_lines = () if any(column) else blank_lines
            continue
        if not name and header.cells and names:
            _check_unnamed(grid, header, position, column, lines)
        if unit and bare_unit(below) not in (None, unit):
            raise InputError(
                f"{place(grid.source, header.line)}: column {name!r} is in {unit}, but the row below says {below}. "
                "Keep one of them."
            )
        names.append(name)
        units.append(recased(name, unit or bare_unit(below)))
        columns.append(tuple(column))
        kept.append(position)
    blank_columns = tuple(sorted(set(range(kept[0], kept[-1])) - set(kept))) if kept else ()
    content = tuple(names), tuple(units), tuple(columns)
    return Table(grid.source, *content, lines, decimal, grid.separator, blank_lines, blank_columns)


def _blank_lines(grid: Grid, header: Header, lines: Sequence[int]) -> tuple[int, ...]:
    """Those between the rows of data, and any row of empty cells between the header and the first."""
    if not lines:
        return ()
    between = set(range(lines[0], lines[-1])) - {line for line, _ in grid.rows}
    return (*(line for line in grid.hollow if header.line < line < lines[0]), *sorted(between))


def _body(grid: Grid, header: Header) -> list[Row]:
    """The rows of data, without comments."""
    below = grid.rows[header.end :]
    rows = [row for row in below if not is_comment(row[1][0])]
    width = len(header.cells or (rows[0][1] if rows else ()))
    if len(rows) < len(below) and width > 1 and not any(numerals.is_number(cells[0]) for _, cells in rows):
        for line, cells in below:
            if re.match(r"#\w", cells[0]) and len(cells) == width and any(map(numerals.is_number, cells)):
                raise InputError(
                    f"{place(grid.source, line)}: {cells[0]!r} may be a label or the start of a comment. "
                    "Remove the # to keep the row, or put a space after it to leave the row out."
                )
    for line, cells in rows:
        if grid.separator == SPACES and len(cells) != width:
            raise InputError(
                f"{place(grid.source, line)}: expected {width} cells between spaces, and found {len(cells)}. "
                "Write NA for a missing value, and put quotes round a name or text that has spaces."
            )
        # In a file of semicolons, the row "30,5" would pass for a time of 30.5 with no value.
        if len(cells) == 1 < width and "," in cells[0]:
            raise InputError(
                f"{place(grid.source, line)}: {cells[0]!r} stands alone in a table of {width} columns. "
                f"Separate its cells with {grid.separator!r}, as in the other rows."
            )
    return rows


def _is_index(cells: list[str]) -> bool:
    """Whether the cells number the rows, as pandas and R do."""
    return cells[0] in ("0", "1") and all(cell == str(row) for row, cell in enumerate(cells, int(cells[0])))


def _check_unnamed(grid: Grid, header: Header, position: int, cells: list[str], lines: Sequence[int]) -> None:
    """In a text file a cell under no name means that the row has slipped. In a worksheet, text there is a remark."""
    for line, cell in zip(lines, cells, strict=True):
        if cell and (grid.separator or numerals.is_number(cell)):
            commas = " If the commas are decimal marks, separate cells with semicolons and give decimal=','."
            title = f" If line {header.line} is a title, start it with #." if sum(map(bool, header.cells)) == 1 else ""
            raise InputError(
                f"{place(grid.source, line)}: {cell!r} is in column {position + 1}, which has no name in the header "
                f"on line {header.line}. Name the column or remove the cell.{title}"
                f"{commas if grid.separator == ',' else ''}"
            )
