"""The traces in a table, wide or long. A value's cell and channel come from its column or from its row."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from metamodel.data.header import fold, tidy
from metamodel.data.numerals import MISSING, is_quantity
from metamodel.data.roles import HARMLESS, SPREAD
from metamodel.data.table import Floats, Table
from metamodel.errors import unknown
from metamodel.population.columns import Channels, Owner, heading, long_owners, wide_owners
from metamodel.population.steps import Series, recorded
from metamodel.population.timing import INDEX, BlankRows, TimeColumn, find_hidden, find_timing, row_frames, row_times

type Rows = NDArray[np.intp]

_CELL = re.compile(r"(?:cell|roi|track|neuron|object|trace)s?(?:[ .]*(?:id|name|label|no\.?|number|index|#))?")
_WEAK_CELL = re.compile(r"id|name|label|well")
_CHANNEL = re.compile(r"(?:channel|ch|observable|variable)(?: ?(?:id|name))?")
_SUMMARY = rf"averages?|avg|mean|median|sum|total|min|max|{SPREAD}|back ?ground|bg|bkg|bkgd|bgd|neuropil"
_NO_CELL = re.compile(
    rf"(?:.*[ .:/-])?(?:{_SUMMARY})\d*(?:[ .:/-].*)?|ave|count|n|blank|baseline|f0|stim(?:ulus)?|temp(?:erature)?"
)


@dataclass(frozen=True)
class Layout:
    """What the user has said about a table. See `Traces`."""

    channels: Channels
    dt: float | None
    time_column: TimeColumn
    blank_rows: BlankRows
    keep: tuple[str, ...] | None
    drop: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Recording:
    """Each cell's series by channel, with times as in the table; and what in the table was `left_out` unasked."""

    source: str
    cells: dict[str, list[Series]]
    time_unit: str | None
    left_out: tuple[str, ...]


def read_layout(table: Table, layout: Layout) -> Recording:
    """Find every trace in the table."""
    if not len(table) or not table.names:
        raise table.error("there are no frames. Give a row for each.")
    if not any(table.names) and not any(is_quantity(cell) or cell.casefold() in MISSING for cell in table.columns[0]):
        raise table.error(
            "each row starts with a name. Transpose the table if each row is a cell; if each is one value, add a "
            "header such as 'cell,time,value'."
        )
    timing = find_timing(table, layout.time_column)
    cell, channel = _cell_column(table), _named(table, _CHANNEL)
    free = [column for column in range(len(table.names)) if column not in {*timing.spent, cell, channel}]
    if cell is None:
        numbers = {column: table.numbers(column) for column in free if not _is_aside(table, column, free, layout)}
        asked = {*(layout.keep or ()), *layout.drop}
        doubtful = {column: values for column, values in numbers.items() if table.names[column] not in asked}
        timing = find_hidden(table, timing, doubtful, layout.time_column, layout.dt is not None)
        numbers = {column: values for column, values in numbers.items() if column not in timing.spent}
        if not numbers:
            raise table.error("no column holds a cell. Give a column for each cell, or name the cells in keep.")
        owners = wide_owners(table, list(numbers), layout.channels, channel is not None)
    else:
        owners = long_owners(table, free, layout.channels, channel is not None)
        numbers = {column: table.numbers(column) for column in owners}
    unused = [column for column in free if column not in owners and column not in timing.spent and table.names[column]]
    times = row_times(table, timing, layout.dt)
    if times is None and cell is None and channel is None:
        times = row_frames(table, layout.blank_rows) * (layout.dt or 1.0)
    elif times is None and cell is not None:
        _check_order_tells(table, unused)

    left_out = [table.label(column) for column in unused if any(map(is_quantity, table.columns[column]))]
    pieces: dict[str, dict[int, tuple[int, Rows]]] = {}
    for name, index, column, rows in _pieces(table, owners, cell, channel, layout.channels, left_out):
        if pieces.setdefault(name, {}).setdefault(index, (column, rows))[0] != column:
            raise table.error(f"two columns hold cell {name!r}. Give each cell a name of its own.")
    if cell is not None:
        summaries = [name for name in _summaries(list(pieces)) if name not in {*(layout.keep or ()), *layout.drop}]
        left_out += [f"the rows of {name!r}" for name in summaries]
        pieces = {name: own for name, own in pieces.items() if name not in summaries}
    kept = _chosen(table, list(pieces), layout, [heading(table, column) for column in unused])
    if cell is None and layout.keep is None:
        _check_no_mean(table, {name: numbers[pieces[name][0][0]] for name in kept if 0 in pieces[name]})

    cells = {}
    for name in kept:
        cells[name] = [recorded(np.empty(0), np.empty(0)) for _ in layout.channels.labels]
        for index, (column, rows) in pieces[name].items():
            when = np.arange(len(rows), dtype=np.float64) * (layout.dt or 1.0) if times is None else times[rows]
            cells[name][index] = _series(table, name, rows, when, numbers[column][rows])
        if not any(len(series.times) for series in cells[name]):
            raise table.error(f"cell {name!r} has no values. Leave it out, with drop=[{name!r}].")
    return Recording(table.source, cells, timing.unit, tuple(left_out))


def _named(table: Table, pattern: re.Pattern[str]) -> int | None:
    found = [column for column, name in enumerate(table.names) if pattern.fullmatch(fold(name))]
    return found[0] if found and table.names.count(table.names[found[0]]) == 1 else None


def _cell_column(table: Table) -> int | None:
    """The column that names each row's cell. One that is called "cell" may also hold the trace of the only cell."""
    if (column := _named(table, _CELL)) is not None:
        names = set(table.columns[column])
        trace = len(names) > len(table) / 2 and any(re.fullmatch(r"-?\d*[.,]\d*[1-9].*", name) for name in names)
        return None if trace else column
    if (column := _named(table, _WEAK_CELL)) is not None and 1 < len(set(table.columns[column])) <= len(table) / 2:
        return column if all(table.columns[column]) else None
    return None


def _summaries(names: list[str]) -> list[str]:
    """The names that are not those of cells. Where every name has such a word, as in "mean 1", the word is no sign."""
    found = [name for name in names if _NO_CELL.fullmatch(fold(name))]
    return found if len(found) < len(names) else []


def _is_aside(table: Table, column: int, free: list[int], layout: Layout) -> bool:
    """Whether a column of a wide table holds a summary or remarks."""
    name = heading(table, column)
    if name in (layout.keep or ()) or layout.channels.find(name) is not None:
        return False
    if re.fullmatch(rf"label|events?|{HARMLESS.pattern}", fold(name)) and not INDEX.fullmatch(fold(name)):
        return True
    if (name in layout.drop or not name) and any(table.names) and not any(map(is_quantity, table.columns[column])):
        return True
    if not _NO_CELL.fullmatch(fold(name)):
        return False
    # Among "cell1 mean" and "cell2 mean", the word tells nothing; "cell1 sd" and "background mean" are still no cells.
    plain = any(table.names[other] and not _NO_CELL.fullmatch(fold(table.names[other])) for other in free)
    rest = re.sub(r"mean|average|avg|median", "", fold(name)).strip(" .:/-")
    return plain or bool(_NO_CELL.fullmatch(rest)) or (not rest and len(free) > 1)


def _check_order_tells(table: Table, unused: list[int]) -> None:
    for column in unused:
        if len(set(table.columns[column])) > 1:
            raise table.error(
                f"no column holds the times, and {table.label(column)} may. Give it as time_column, name it 'frame' if "
                "it numbers the frames, or remove it."
            )


def _pieces(
    table: Table, owners: dict[int, Owner], cell: int | None, channel: int | None, wanted: Channels, left_out: list[str]
) -> Iterator[tuple[str, int, int, Rows]]:
    """The cell, channel, column and rows of each trace."""
    keys = [[""] * len(table) if cell is None else table.labels(cell), _channels(table, channel, wanted)]
    for column, cells in zip((cell, channel), keys, strict=True):
        if column is not None and "" in cells:
            raise table.error(f"{table.label(column)} is blank. Fill it in on every row.", cells.index(""))
    groups: dict[tuple[str, str], list[int]] = {}
    for row, key in enumerate(zip(*keys, strict=True)):
        groups.setdefault(key, []).append(row)
    labels = list(dict.fromkeys(label for _, label in groups))
    indices = {label: 0 if wanted.anything and len(labels) == 1 else wanted.find(label) for label in labels}
    if channel is not None:
        for index, label in enumerate(wanted.labels):
            if index not in indices.values():
                found = ", ".join(map(repr, labels[:8]))
                raise table.error(f"there is no channel {label!r}, only {found}. {wanted.advice(labels[0])}")
        left_out += [f"channel {label!r}" for label in labels if indices[label] is None]
    for (name, label), listed in groups.items():
        rows = np.array(listed)
        for column, owner in owners.items():
            if (own := indices[label] if owner.channel is None else owner.channel) is not None:
                yield owner.cell or name, own, column, rows


def _channels(table: Table, column: int | None, wanted: Channels) -> list[str]:
    """Each row's channel, in one spelling."""
    if column is None:
        return [""] * len(table)
    spellings = {cell: tidy(cell) for cell in set(table.columns[column])}
    for cell, label in spellings.items():
        if (index := wanted.find(label)) is not None:
            spellings[cell] = wanted.labels[index]
    return [spellings[cell] for cell in table.columns[column]]


def _chosen(table: Table, names: list[str], layout: Layout, unused: Sequence[str]) -> list[str]:
    for name in (*(layout.keep or ()), *(name for name in layout.drop if name not in unused)):
        if name not in names:
            raise table.error(str(unknown("cell", name, names)))
    kept = [name for name in dict.fromkeys(names if layout.keep is None else layout.keep) if name not in layout.drop]
    if not kept:
        raise table.error("no cell is left. Keep at least one.")
    return kept


def _check_no_mean(table: Table, traces: dict[str, Floats]) -> None:
    """The mean of the cells, under any name or none, would pass for one more."""
    if len(traces) < 3 or len(table) < 5:
        return
    values = np.array(list(traces.values()))
    values = values[:, np.isfinite(values).all(axis=0)]
    if values.size:
        distances = abs(values - values.mean(axis=0)).max(axis=1)
        nearest = int(distances.argmin())
        if nearest in (0, len(traces) - 1) and distances[nearest] < 1e-3 * np.partition(distances, 1)[1]:
            name = list(traces)[nearest]
            raise table.error(
                f"cell {name!r} is the mean of the others. Leave it out with drop=[{name!r}], or list all in keep."
            )


def _series(table: Table, cell: str, rows: Rows, times: Floats, values: Floats) -> Series:
    present = ~np.isnan(values)
    rows, times, values = rows[present], times[present], values[present]
    if (bad := np.isinf(values)).any():
        raise table.error(f"cell {cell!r} has an infinite value. Write NaN for a missing frame.", rows[bad][0])
    if (bad := ~np.isfinite(times)).any():
        raise table.error(f"cell {cell!r} has a value with no time. Give it one, or remove the row.", rows[bad][0])
    order = times.argsort(kind="stable")
    rows, times, values = rows[order], times[order], values[order]
    if (repeated := np.flatnonzero(np.diff(times) == 0)).size:
        raise table.error(
            f"cell {cell!r} has a second value at time {times[repeated[0]]:g}. Keep one; or, if the times are rounded, "
            "give more digits; or, if these are different cells, name them apart in a column 'cell'.",
            rows[repeated[0] + 1],
        )
    return recorded(times, values)
