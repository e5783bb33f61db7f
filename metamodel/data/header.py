"""Where the header of a grid is, and the names and units that it gives."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from metamodel.data.grid import HEAD, Row, is_comment, words
from metamodel.data.numerals import MISSING, is_number, is_quantity

TIME_UNIT = r"[mµμun]?s|m?secs?|(?:milli)?seconds?|mins?|minutes?|h|hrs?|hours?|d|days?|weeks?|years?"

# Enough to tell a row of units from a row of names; one known unit vouches for the rest of its row.
_UNIT = re.compile(
    rf"(?:(?i:{TIME_UNIT})|[kmµμunpf](?:M|g|[lL]|m|V|A|U)|[mµμunpf]?mol|M|%|°C|(?i:a\.?u\.?))(?:[/*·^].+)?|[1gU]/\D.*"
)
_NAME_AND_UNIT = re.compile(r"(.*?)\s*(?:\(((?:[^()]|\([^()]*\))*)\)|\[([^\[\]]*)\])", re.DOTALL)
_INVISIBLE = re.compile("[\0\u00ad\u200b\u200e\u200f\u2060\ufeff]")
_BRACKETS = str.maketrans("（）［］", "()[]")


@dataclass(frozen=True)
class Header:
    """`cells` is empty if there is no header. The data start at row `end` of the grid."""

    cells: Sequence[str] = ()
    units: Sequence[str] = ()
    line: int = 0
    end: int = 0


def fold(name: str) -> str:
    """A name without the differences that do not count: letter case, and spaces against underscores."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def tidy(label: str) -> str:
    """A label without the differences that cannot be seen: kinds of space, and how an accent is stored."""
    return " ".join(_INVISIBLE.sub("", unicodedata.normalize("NFC", label)).split())


def recased(name: str, unit: str | None) -> str | None:
    """A unit of time in small letters, as from "Time (Min)". In other columns, S and MS may be siemens."""
    if unit and re.fullmatch(TIME_UNIT, unit.lower()) and (len(unit) > 2 or re.search(r"time|^t$", fold(name))):
        return unit.lower()
    return unit


def split_unit(heading: str) -> tuple[str, str | None]:
    """Split "G (mM)" into "G" and "mM". The brackets of "[Ca]" are part of the name."""
    heading = " ".join(heading.translate(_BRACKETS).split())
    match = _NAME_AND_UNIT.fullmatch(heading)
    if match is None or not match[1]:
        return heading, None
    return match[1], bare_unit(match[2] or match[3] or "")


def bare_unit(cell: str) -> str | None:
    match = _NAME_AND_UNIT.fullmatch(cell.translate(_BRACKETS))
    unit = (match[2] or match[3] or "" if match and not match[1] else cell).strip()
    return None if unit in ("", "-", "–") else unit


def find_header(rows: Sequence[Row]) -> Header:
    """Choose among the rows above the first that is surely data.

    Only rows above the choice are passed over. A doubtful row below it stays in the table, where it raises an error
    if its cells are asked for as numbers.
    """
    first = next((index for index, (_, cells) in enumerate(rows) if not is_comment(cells[0])), 0)
    head = [cells for _, cells in rows[: first + HEAD]]
    plain = [cells for cells in head if not is_comment(cells[0])] or [[""]]
    model = max(reversed(plain), key=lambda cells: sum(map(is_quantity, cells)))
    numeric = [column for column, cell in enumerate(model) if is_quantity(cell)]
    if not numeric:
        index = max(range(first, len(head)), key=lambda index: sum(map(bool, head[index])))
        return Header(head[index], (), rows[index][0], index + 1)

    start = next((index for index, cells in enumerate(head) if _is_data(cells, numeric)), len(head))
    above = [_uncomment(cells, len(model)) for cells in head[:start]]

    def rank(index: int) -> tuple[bool, bool, bool, bool, bool, int]:
        cells = above[index]
        covers = all(_cell(cells, column) for column in numeric if column)
        uncommented = not is_comment(head[index][0])
        wordy = not any(map(is_quantity, cells))
        return covers, not (index and _is_units(cells)), uncommented, _is_familiar(cells), wordy, index

    candidates = [index for index, cells in enumerate(above) if _has_names(cells, numeric)]
    if not candidates:
        return Header()
    index = max(candidates, key=rank)
    cells = _with_groups(above[index], head[index - 1]) if index else above[index]
    units = above[index + 1] if index + 1 < start and _is_units(above[index + 1]) else []
    if units and is_comment(head[index + 1][0]):
        # A remark such as "# first day" has a unit in it too.
        vouchers = units[:1] if is_comment(head[index][0]) else units
        units = units if all(_is_units([cell]) for cell in vouchers) else []
    return Header(cells, units, rows[index][0], index + 1 + bool(units))


def _cell(cells: Sequence[str], column: int) -> str:
    return cells[column] if column < len(cells) else ""


def _is_familiar(cells: Sequence[str]) -> bool:
    return any(fold(split_unit(cell)[0]) in ("time", "t", "value") for cell in cells)


def _is_counted(cells: Sequence[str]) -> bool:
    """Whether this is the header that pandas writes for columns without names."""
    return len(cells) > 2 and list(cells) == ["", *map(str, range(len(cells) - 1))]


def _is_data(cells: Sequence[str], numeric: Sequence[int]) -> bool:
    if is_comment(cells[0]) or _is_counted(cells) or _is_familiar(cells[:1]) or _is_units(cells):
        return False
    return is_number(cells[0]) or all(is_quantity(_cell(cells, column)) for column in numeric)


def _has_names(cells: Sequence[str], numeric: Sequence[int]) -> bool:
    over_numbers = (_cell(cells, column) for column in numeric)
    named = any(cell.casefold() not in MISSING and not is_quantity(cell) and cell[0] != "#" for cell in over_numbers)
    return named or _is_familiar(cells) or _is_counted(cells)


def _is_units(cells: Sequence[str]) -> bool:
    filled = [cell for cell in cells if cell]
    if not filled or _is_familiar(filled) or any(is_number(cell) and cell != "1" for cell in filled):
        return False
    units = [bare_unit(cell) or "" for cell in filled]
    bracketed = all(unit != cell and not is_number(unit) for unit, cell in zip(units, filled, strict=True))
    # A lone "1" is the unit of a ratio, but beside "M" or "d" it is more likely a measurement with a label.
    return bracketed or any(_UNIT.fullmatch(unit) and (len(unit) > 1 or "1" not in filled) for unit in units)


def _uncomment(cells: list[str], width: int) -> list[str]:
    """The names in a comment such as "# time value"; none unless there is one for each column."""
    if not is_comment(cells[0]):
        return cells
    bare = [cells[0].lstrip("# "), *cells[1:]]
    readings = (bare, bare[1:] if not bare[0] else [], words(" ".join(bare)))
    return next((names for names in readings if len(names) == width), [])


def _with_groups(cells: Sequence[str], groups: Sequence[str]) -> list[str]:
    """Complete a header from the row above, so that "value" under "control" and under "treated" are told apart."""
    if is_comment(groups[0]) or sum(map(bool, groups)) < 2:
        return list(cells)
    folded = [fold(cell) for cell in cells]
    names, group = [], ""
    for column, cell in enumerate(cells):
        group = _cell(groups, column) or group
        if not cell:
            names.append(_cell(groups, column))
        else:
            names.append(f"{group} {cell}".strip() if folded.count(folded[column]) > 1 else cell)
    return names
