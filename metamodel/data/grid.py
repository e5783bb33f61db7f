"""A text file or a worksheet as rows of cells, before any of them has a meaning."""

import csv
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from metamodel.data.numerals import is_number
from metamodel.errors import InputError, unknown

MAX_BYTES = 200_000_000
MAX_CELLS = 20_000_000
HEAD = 200  # the layout is worked out from this many rows
GLANCE = 100_000  # and the separator from this many characters of each
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
SPACES = " "

Row = tuple[int, list[str]]

# Spreadsheet errors, such as #N/A and #DIV/0!, start with the same sign as a comment.
_COMMENT = re.compile(r"#(?!(?:N/A|NV)\b|[A-Z/0]+[!?])")
_BRACKETS = r"(?:\([^)]*\)|\[[^\]]*\])\S*"
_WORD = re.compile(rf'"[^"]*"|{_BRACKETS}|[^\s(\[]+(?:\s*{_BRACKETS})?|\S+')
_DECLARED = re.compile(r'"?sep=(.)"?(?:[^\S\n]|[,;])*(?=\n|$)', re.IGNORECASE)
_FENCE = re.compile("^```.*", re.MULTILINE)  # of a table that was pasted from Markdown
_NEEDS_CARE = re.compile(r'["(\[]')


@dataclass(frozen=True)
class Grid:
    """The rows that are not blank, each with its line number. `separator` is None for a worksheet.

    `hollow` are the lines of a text file that have cells, but only empty ones.
    """

    source: str
    rows: list[Row]
    separator: str | None = None
    hollow: tuple[int, ...] = ()


def read_grid(path: Path, sheet: str | None, decimal: str | None, separator: str | None = None) -> Grid:
    """The `separator` of a text file is found out, unless its format fixes one."""
    try:
        if not path.is_file():
            raise InputError(f"{path}: {'this is a folder' if path.is_dir() else 'no such file'}. Check the path.")
        _check_size(path, path.stat().st_size)
        if path.suffix.casefold() in WORKBOOKS:
            return _read_workbook(path, sheet, decimal or ".")
        if sheet is not None:
            raise InputError(f"{path.name}: only a workbook has sheets. Leave out sheet={sheet!r}.")
        return _split_text(path.read_text(encoding="utf-8-sig"), path.name, decimal, separator)
    except UnicodeDecodeError:
        raise InputError(f"{path.name}: this is not UTF-8 text. Save it as UTF-8 ('CSV UTF-8' in Excel).") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror or error}). Check its permissions.") from None


def is_comment(cell: str) -> bool:
    return bool(_COMMENT.match(cell))


def words(line: str) -> list[str]:
    """Split at spaces, but keep together what is quoted, and a name with its unit in brackets."""
    return [word.strip('"') for word in _WORD.findall(line)] if _NEEDS_CARE.search(line) else line.split()


def check_cells(source: str, count: int) -> None:
    if count > MAX_CELLS:
        raise _too_many_cells(source)


def _too_many_cells(source: str) -> InputError:
    return InputError(
        f"{source}: the table spans more than {MAX_CELLS:,} cells, which is the limit. "
        "Keep only the rows and columns that are needed, and delete any stray cell beyond them."
    )


def _check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"{path.name}: holds {size / 1e6:.0f} MB, and the limit for a table is {MAX_BYTES / 1e6:.0f} MB. "
            "Keep only the rows and columns that are needed."
        )


def _split_text(text: str, source: str, decimal: str | None, separator: str | None) -> Grid:
    check_cells(source, breaks := text.count("\n"))
    text = _FENCE.sub("", text) if "```" in text else text
    if declared := _DECLARED.match(text):
        separator, text = declared[1], text[declared.end() :]
    elif separator is None:
        content = (line for line in _lines(text) if line.strip(" \t,;") and not is_comment(line.lstrip()))
        separator = _guess_separator([line[:GLANCE] for line in islice(content, HEAD)], decimal)
    # Counted before they are split, since a cell takes some thirty times as much memory as its text.
    check_cells(source, sum(map(_count_words, _lines(text))) if separator == SPACES else breaks + text.count(separator))
    lines = text.split("\n")
    rows = list(enumerate(map(_spaced, lines), 1) if separator == SPACES else _records(lines, separator, source))
    hollow = tuple(line for line, cells in rows if not any(cells) and lines[line - 1].strip(" "))
    return Grid(source, [row for row in rows if any(row[1])], separator, hollow)


def _lines(text: str) -> Iterator[str]:
    return (line[0] for line in re.finditer(".+", text))


def _count_words(line: str) -> int:
    return len(line.split(maxsplit=MAX_CELLS))


def _spaced(line: str) -> list[str]:
    """The cells of a line, without the remark that may follow them after " # "."""
    cells = words(line)
    return cells[: cells.index("#", 1)] if "#" in cells[1:] else cells


def _guess_separator(lines: list[str], decimal: str | None) -> str:
    """The separator that lays bare the most rows of numbers. A tie goes to the one least likely inside a cell."""

    def score(separator: str) -> tuple[int, int, int]:
        rows = [line.split(None if separator == SPACES else separator) for line in unquoted]
        kinds = [[is_number(cell.strip()) for cell in row[:20] if cell.strip()] for row in rows if len(row) > 1]
        return sum(map(all, kinds)), sum(map(any, kinds)), 0 if separator == SPACES else len(kinds)

    # A separator inside quotes does not count, so what is quoted gives way to a stand-in of the same kind.
    unquoted = [re.sub(r'"([^"]*)"', lambda text: "0" if is_number(text[1]) else "x", line) for line in lines]
    best = max(("\t", ";", ",", SPACES), key=score)
    numbers = [line for line in unquoted if is_number(line.strip())]
    if not any(re.search("[\t;,]", line) for line in set(unquoted) - set(numbers)):
        lone = sum(decimal == "," or "," not in line for line in numbers)
        if lone >= max(1, score(best)[1]) and not any("\t" in line for line in numbers):
            return "\t"  # one column, which a separator that does not occur leaves whole
    return best


def _records(lines: list[str], separator: str, source: str) -> Iterator[Row]:
    reader = csv.reader((line + "\n" for line in lines), delimiter=separator, skipinitialspace=True)
    closing = re.compile(rf'((?:[^"]|"")*+)"(?:{re.escape(separator)}|$)')
    line = 1
    unclosed = "a quotation mark is not closed, and takes in the rows below. Close it or remove it."
    try:
        for cells in reader:
            for swallowed in lines[line : reader.line_num]:
                if closed := closing.match(swallowed):
                    swallowed = closed[1]  # what follows is the rest of this row
                parts = [part.strip(' "') for part in swallowed.split(separator)]
                if len(parts) >= min(len(cells), 2) and any(map(is_number, parts[: max(1, len(cells) - 1)])):
                    raise InputError(f"{source}, line {line}: {unclosed}")
            yield line, [cell.strip() for cell in cells]
            line = reader.line_num + 1
    except csv.Error:
        raise InputError(f"{source}, line {line}: a cell is too long, or {unclosed}") from None


def _read_workbook(path: Path, sheet: str | None, decimal: str) -> Grid:
    from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

    def text(cell: object) -> str:
        if isinstance(cell, float):
            return repr(cell).removesuffix(".0").replace(".", decimal)
        return cell.value if isinstance(cell, CellError) else str(cell).strip()

    def rows(name: str) -> list[Row]:
        worksheet = book.get_sheet_by_name(name, load_merged_cells=False)
        height, width = worksheet.end or (0, 0)
        if (height + 1) * (width + 1) > MAX_CELLS:
            raise InputError(
                f"{path.name}: sheet {name!r} reaches row {height + 1} and column {width + 1}, and the limit is "
                f"{MAX_CELLS:,} cells. Delete what lies outside the table."
            )
        content = worksheet.to_python(skip_empty_area=False, preserve_errors=True)
        return [row for row in enumerate(([*map(text, cells)] for cells in content), 1) if any(row[1])]

    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                _check_size(path, sum(member.file_size for member in archive.infolist()))
        with path.open("rb") as stream, CalamineWorkbook.from_filelike(stream) as book:
            sheets = [entry for entry in book.sheets_metadata if entry.typ == SheetTypeEnum.WorkSheet]
            if sheet is not None:
                for entry in sheets:
                    if entry.name.strip().casefold() == str(sheet).strip().casefold():
                        return Grid(f"{path.name}, sheet {entry.name}", rows(entry.name))
                raise InputError(f"{path.name}: {unknown('sheet', str(sheet), (entry.name for entry in sheets))}")
            visible = (entry.name for entry in sheets if entry.visible == SheetVisibleEnum.Visible)
            filled = {name: content for name in visible if (content := rows(name))}
    except (CalamineError, zipfile.BadZipFile) as error:
        if "Cell limit" in str(error):
            raise _too_many_cells(path.name) from None
        raise InputError(f"{path.name}: cannot be read as a workbook ({error}). Save it again as .xlsx.") from None
    if len(filled) > 1:
        likeliest = max(filled, key=lambda name: sum(map(is_number, filled[name][-1][1])))
        raise InputError(
            f"{path.name}: several sheets hold data: {', '.join(map(repr, filled))}. "
            f"Choose one, as in sheet={likeliest!r}."
        )
    return Grid(path.name, next(iter(filled.values()), []))
