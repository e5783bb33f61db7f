"""Numbers as people write them, with either decimal mark."""

import re
from collections.abc import Iterable

MISSING = frozenset({"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan"})

_AMBIGUOUS = re.compile(r"[+−–－-]?[1-9]\d{0,2}[.,]\d{3}")
_GRAMMARS = {
    mark: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{other}'’\u00a0\u202f\u2009]\d{{3}})+)(?:[{mark}]\d*)?"
        rf"|[{mark}]\d+)(?:e[+-]?\d+)?|[+-]?inf(?:inity)?",
        re.IGNORECASE,
    )
    for mark, other in (".,", ",.")
}
_SIGNS = str.maketrans("−–－．", "---.")
_NOT_PLAIN = re.compile(r"[^0-9eE+.-]")
_GROUPING = {mark: re.compile(rf"[{other}'’\s]") for mark, other in (".,", ",.")}
_QUANTITY = re.compile(r"[<>≤≥~≈(+−–-]*\s*[.,]?\d")


def parse(cell: str, mark: str) -> float | None:
    """The number in `cell` if `mark` is the decimal mark: nan if it is missing, None if it is something else."""
    if cell.casefold() in MISSING:
        return float("nan")
    cell = cell.translate(_SIGNS)
    return float(_GROUPING[mark].sub("", cell).replace(mark, ".")) if _GRAMMARS[mark].fullmatch(cell) else None


def parse_plain(cells: Iterable[str], mark: str) -> list[float] | None:
    """A whole column at once, several times faster than `parse`; None unless every cell is plain or missing."""
    cells = ["" if cell.casefold() in MISSING else cell for cell in cells]
    if mark == ",":
        cells = ["?" if "." in cell else cell.replace(",", ".") for cell in cells]
    try:
        return None if _NOT_PLAIN.search("".join(cells)) else [float(cell or "nan") for cell in cells]
    except ValueError:
        return None


def is_number(cell: str) -> bool:
    cell = cell.translate(_SIGNS)
    return any(grammar.fullmatch(cell) for grammar in _GRAMMARS.values())


def is_quantity(cell: str) -> bool:
    """Whether `cell` starts as a number does. "5 mM" and "<0.1" are data, though they cannot be read."""
    return bool(_QUANTITY.match(cell))


def proves(cells: Iterable[str], mark: str) -> bool:
    """Whether some cell is a number only if `mark` is the decimal mark."""
    other = "," if mark == "." else "."
    marked = (cell for cell in cells if mark in cell or cell.count(other) > 1)
    return any(not is_ambiguous(cell) and parse(cell, other) is None and is_number(cell) for cell in marked)


def is_ambiguous(cell: str) -> bool:
    """Whether the mark in `cell` could as well separate thousands: 1,234 or 1.234."""
    return bool(_AMBIGUOUS.fullmatch(cell))
