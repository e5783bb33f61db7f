"""The text that a program reads and writes: placeholders, tables of inputs, and its table of results."""

import re
from collections.abc import Collection, Mapping

import numpy as np

from metamodel.batches import Course
from metamodel.data import Table
from metamodel.data.header import fold
from metamodel.data.roles import find_time
from metamodel.errors import InputError, unknown
from metamodel.formulas.units import conversion
from metamodel.input_models.signal import Floats

_PLACEHOLDER = re.compile(r"\{\{(!?) *([^{}:\n]*?) *(?::([-+ ]?\d*(?:\.\d+)?[defgEG]) *)?\}\}")
_LOOKS_OURS = re.compile(r"[^\W\d]\w*")
ROUNDING = 1e-5
"""How far outside its table a time may lie, as a part of the table's span. Programs often print six digits."""


def placeholders(text: str, known: Collection[str]) -> set[str]:
    """The names in ``{{name}}`` and ``{{name:format}}``. Braces round anything that is no name are the program's."""
    names = {match[2] for match in _PLACEHOLDER.finditer(text) if not match[1]}
    for name in sorted(names):
        if name not in known and _LOOKS_OURS.fullmatch(name):
            hint = unknown("placeholder", name, known).message
            raise InputError(f"{hint} To keep the braces, write {{{{!{name}}}}}.")
    return names & set(known)


def filled(text: str, values: Mapping[str, float | str]) -> str:
    """The text with its placeholders replaced, in one pass. Without a format, a number reads back exactly."""

    def substitute(match: re.Match[str]) -> str:
        escaped, name, form = match.groups()
        if escaped and (name in values or _LOOKS_OURS.fullmatch(name)):
            return match[0].replace("!", "", 1)
        if escaped or name not in values:
            return match[0]
        if isinstance(value := values[name], str) or not form:
            return str(value)
        if form.endswith("d") and value != int(value):
            raise InputError(f"{match[0]} needs a whole number, but {name} is {value}.")
        return format(int(value) if form.endswith("d") else value, form)

    return _PLACEHOLDER.sub(substitute, text)


def input_table(course: Course, times: Floats | None) -> str:
    """An input as CSV, with rows at the ends of the run too if it does not reach them."""
    moments = course.times
    if times is not None:
        moments = np.union1d(moments, [min(times[0], moments[0]), max(times[-1], moments[-1])])
    rows = zip(moments.tolist(), course(moments).tolist(), strict=True)
    return "time,value\n" + "".join(f"{time},{value}\n" for time, value in rows)


def outputs_in(
    table: Table, units: Mapping[str, str | None], times: Floats | None, time_unit: str | None
) -> dict[str, Floats]:
    """The outputs in their `units`: numbers from a table of one row, or series from one with a column of times."""
    if not any(table.names):
        raise table.error(f"there is no header. Write a first row that names the columns: {', '.join(units)}.")
    columns = {name: table.index(name) for name in units}
    if not len(table):
        raise table.error("there is a header, but no rows.")
    values = {name: _converted(table, column, table.units[column], units[name]) for name, column in columns.items()}
    others = {column: fold(name) for column, name in enumerate(table.names) if column not in columns.values()}
    clock, named_unit = find_time(table, others)
    if clock is None or times is None:
        if len(table) > 1:
            fix = "no column 'time'. Add one" if clock is None else "no times were asked for. Give 'times'"
            raise table.error(f"there are {len(table)} rows, but {fix}, or write one row.")
        return {name: column[0] for name, column in values.items()}
    own = _converted(table, clock, table.units[clock] or named_unit, time_unit)
    if not (rising := np.isfinite(own) & (own > np.append(-np.inf, own[:-1]))).all():
        raise table.error("the times must increase. Write one row for each time, in order.", int(rising.argmin()))
    slack = ROUNDING * ((own[-1] - own[0]) or abs(own[0]))
    if times[0] < own[0] - slack or times[-1] > own[-1] + slack:
        raise table.error(
            f"the times run from {own[0]:g} to {own[-1]:g}, but {times[0]:g} to {times[-1]:g} were asked for. "
            "Let the program cover them, or ask for times inside."
        )
    return {name: np.interp(times, own, column) for name, column in values.items()}


def _converted(table: Table, column: int, written: str | None, declared: str | None) -> Floats:
    numbers = table.numbers(column)
    try:
        return numbers * conversion(written, declared) if written and declared else numbers
    except InputError as error:
        raise table.error(f"{table.label(column)}: {error}") from None
