"""Which cell and which channel each column of values belongs to."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from metamodel.data.header import fold, tidy
from metamodel.data.numerals import is_quantity
from metamodel.data.roles import HARMLESS
from metamodel.data.table import Table

_GAP = r"[\s_.:/-]+"
_VALUE = re.compile(r"values?|mean|(?:mean )?intensity|signal|fluorescence|f")


class Channels(NamedTuple):
    """What the table calls each channel. Unless they are `stated`, the labels are only the model's formulas."""

    labels: tuple[str, ...]
    stated: bool

    def find(self, label: str) -> int | None:
        """Letter case counts only where it tells channels apart."""
        if label in self.labels:
            return self.labels.index(label)
        return next((index for index, own in enumerate(self.labels) if fold(own) == fold(label)), None)

    @property
    def anything(self) -> bool:
        """Whether values under any name will do."""
        return len(self.labels) == 1 and not self.stated

    def advice(self, example: str) -> str:
        return f"Say what the table calls each channel, as in channels={{{example!r}: FORMULA}}."


class Owner(NamedTuple):
    """The cell and channel of a column. What is None is given row by row."""

    cell: str | None
    channel: int | None


def heading(table: Table, column: int) -> str:
    """A column's name, with the brackets if only they tell it from another: "ROI (1)" and "ROI (2)"."""
    name, bracket = table.names[column], table.units[column]
    return tidy(f"{name} ({bracket})" if bracket and table.names.count(name) > 1 else name)


def long_owners(table: Table, columns: list[int], channels: Channels, by_row: bool) -> dict[int, Owner]:
    """In a table with a column of cells: a column for each channel, or one of values."""
    named = {column: index for column in columns if (index := channels.find(table.names[column])) is not None}
    if not by_row and sorted(named.values()) == list(range(len(channels.labels))):
        return {column: Owner(None, index) for column, index in named.items()}
    numeric = [
        column
        for column in columns
        if table.names[column] and not HARMLESS.fullmatch(fold(table.names[column]))
        if any(map(is_quantity, table.columns[column]))
    ]
    values = [column for column in numeric if _VALUE.fullmatch(fold(table.names[column]))] or numeric
    if len(values) == 1 and (by_row or channels.anything):
        return {values[0]: Owner(None, None if by_row else 0)}
    if not numeric:
        raise table.error("no column holds numbers. Give the values in a column named 'value'.")
    if len(numeric) > 2 and all(is_quantity(table.names[column]) for column in numeric):
        raise table.error("each row seems to be a cell. Transpose the table, so that each row is a frame.")
    found = ", ".join(repr(table.names[column]) for column in numeric[:8])
    if by_row:
        raise table.error(f"the values could be in any of {found}. Name their column 'value'.")
    wanted = ", ".join(map(repr, channels.labels))
    raise table.error(
        f"expected one column for each of {wanted}, but found {found}. {channels.advice(table.names[numeric[-1]])}"
    )


def wide_owners(table: Table, columns: list[int], channels: Channels, by_row: bool) -> dict[int, Owner]:
    """In a table with columns for each cell. Those of a channel that is not asked for are left out."""
    names = {column: heading(table, column) for column in columns}
    count = 1 if by_row else len(channels.labels)
    if not any(names.values()) or (count > 1 and all(name.isdecimal() for name in names.values())):
        return _alternating(table, columns, count, by_row)
    if unnamed := [column for column, name in names.items() if not name]:
        raise table.error(f"{table.label(unnamed[0])} has no name. Name it, or remove it.")
    whole = {column: Owner(name, None if by_row else 0) for column, name in names.items()}
    if by_row:
        return whole
    split = {column: owner for column in columns if (owner := _split(table, column, channels))}
    stems = {owner.cell for owner in split.values() if owner.cell}
    strays = [name for column, name in names.items() if column not in split and not stems & _stems(name)]
    if channels.anything and (strays or len(split) < 2):
        return whole
    if len({owner.channel for owner in split.values()}) < count or (strays and not channels.stated):
        raise table.error(
            f"the columns do not all name a cell and a channel, as 'cell1_{channels.labels[-1]}' does: there is "
            f"{(strays or list(names.values()))[0]!r}. Rename them, or remove the header if the channels alternate. "
            f"Or: {channels.advice('green')}"
        )
    turns: Counter[int | None] = Counter()
    for column, (cell, channel) in split.items():
        turns[channel] += 1
        split[column] = Owner(cell or str(turns[channel]), channel)
    return split


def _stems(name: str) -> set[str]:
    """What the cell would be called if the last word of the name, or the first, were a channel."""
    return {re.sub(rf"{_GAP}\(?[^\W_]+\)?$", "", name), re.split(_GAP, name, maxsplit=1)[-1]}


def _alternating(table: Table, columns: list[int], count: int, by_row: bool) -> dict[int, Owner]:
    if count > 1 and table.blank_columns:
        raise table.error(
            f"column {table.blank_columns[0] + 1} is blank, so it is not clear how the channels alternate. Write NaN "
            "in it if a cell lacks that channel, or else delete it."
        )
    if len(columns) % count:
        raise table.error(
            f"{len(columns)} columns cannot alternate between {count} channels. Give every cell a column for each "
            "channel; if one holds the times, give its position as time_column."
        )
    return {
        column: Owner(str(turn // count + 1), None if by_row else turn % count) for turn, column in enumerate(columns)
    }


def _split(table: Table, column: int, channels: Channels) -> Owner | None:
    """From "cell1_C", "C cell1", "cell1 (C)", "C(cell1)" or "C" alone, whose cell is then ""."""
    name, bracket = table.names[column], table.units[column]
    if bracket and (index := channels.find(bracket)) is not None:
        return Owner(name, index)
    if (index := channels.find(name)) is not None:
        return Owner(bracket if bracket and table.units.count(bracket) <= len(channels.labels) else "", index)
    # A lone channel "C" must not claim the well "C1".
    gap = _GAP if channels.anything else rf"(?:{_GAP}|(?<=\d)(?=\D)|(?<=\D)(?=\d))"
    for flags in (re.NOFLAG, re.IGNORECASE):
        for index, label in _longest_first(channels.labels):
            if match := re.fullmatch(rf"(.+?){gap}{re.escape(label)}|{re.escape(label)}{gap}(.+)", name, flags):
                return Owner(match[1] or match[2], index)
    return None


def _longest_first(labels: Sequence[str]) -> list[tuple[int, str]]:
    return sorted(enumerate(labels), key=lambda entry: -len(entry[1]))
