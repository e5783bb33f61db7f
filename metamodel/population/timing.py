"""When each row of a table was recorded."""

import re
from dataclasses import dataclass
from typing import Literal

import numpy as np

from metamodel.data.header import fold
from metamodel.data.roles import find_time
from metamodel.data.table import Floats, Table
from metamodel.errors import InputError

type TimeColumn = str | int | Literal[False] | None
type BlankRows = Literal["missing", "skip"] | None

_FRAME = re.compile(r"(?:frame|slice|image)s?(?:[ .]*(?:no\.?|nr\.?|number|index|idx|id|#))?")
INDEX = re.compile(r"index|idx|row|no\.?|nr\.?|#")


@dataclass(frozen=True)
class Timing:
    """The columns of times and of frame numbers, if any, and all the columns that are `spent` on such things."""

    time: int | None
    unit: str | None
    frame: int | None
    spent: frozenset[int]


def find_timing(table: Table, chosen: TimeColumn) -> Timing:
    """The columns that say by their name, or that the user says, hold times or frame numbers."""
    headings = dict(enumerate(map(fold, table.names)))
    frames = [column for column, heading in headings.items() if _FRAME.fullmatch(heading)]
    frames.sort(key=lambda column: (len(set(table.columns[column])) < 2, not headings[column].startswith("frame")))
    if chosen is None or chosen is False:
        time = find_time(table, headings)[0]
        spent = [] if time is None else [time]
        time = None if chosen is False else time
    else:
        if isinstance(chosen, int) and not 1 <= chosen <= len(headings):
            raise table.error(f"time_column is {chosen}. Give a name, or a position from 1 to {len(headings)}.")
        time = chosen - 1 if isinstance(chosen, int) else table.index(chosen)
        spent = [time, *(at for at, name in headings.items() if find_time(table, {at: name})[0] is not None)]
    unit = None if time is None else table.units[time] or find_time(table, {time: headings[time]})[1]
    if unit and _FRAME.fullmatch(fold(unit)):
        return Timing(None, None, time, frozenset([*frames, *spent]))
    return Timing(time, unit, next(iter(frames), None), frozenset([*frames, *spent]))


def find_hidden(table: Table, timing: Timing, numbers: dict[int, Floats], chosen: TimeColumn, has_dt: bool) -> Timing:
    """In a wide table, the times or frame numbers that no name gives away, and that would otherwise be a cell."""
    time, frame, spent = timing.time, timing.frame, set(timing.spent)
    named = any(table.names)
    rising = [column for column, values in numbers.items() if (np.diff(values) > 0).all()]
    for column, values in numbers.items():
        name, leading = fold(table.names[column]), spent.issuperset(range(column))
        index = bool(INDEX.fullmatch(name)) or (named and leading and not name)
        first = leading and not name
        if not index and (chosen is False or len(numbers) < 2):
            continue
        values = values[~np.isnan(values)]
        # The fewer the frames, the likelier that a trace rises steadily by chance.
        telling = len(values) >= (2 if index else 3 if first else 10)
        step = _usual_step(values, 0.05 if time is None else 1e-6) if telling else None
        counts = step == 1 and not (values % 1).any()
        if counts and (index or (first and (has_dt or time is not None))):
            frame = column if frame is None else frame
        elif step and first and not counts and time is None and chosen is None:
            time = column
        elif index and time is not None:
            pass
        elif index or (
            chosen is None
            and (step or "time" in name or (leading and time is None and rising == [column] and len(values) >= 10))
        ):
            raise _doubt(table, column, time, numbering=counts and first)
        else:
            continue
        spent.add(column)
    return Timing(time, timing.unit, frame, frozenset(spent))


def _usual_step(values: Floats, tolerance: float) -> float | None:
    """The step by which the values rise, if they mostly rise by one step. Frames may be missing."""
    steps = np.diff(values)
    usual = float(np.median(steps))
    return usual if usual > 0 and np.mean(abs(steps - usual) <= tolerance * usual) > 0.7 else None


def _doubt(table: Table, column: int, time: int | None, numbering: bool) -> InputError:
    def option(column: int) -> str:
        return f"time_column={table.names[column] or column + 1!r}"

    if time is None:
        frames = ", dt if it numbers the frames," if numbering else ","
        fix = f"Give {option(column)} if it holds the times{frames} or time_column=False if it is a cell."
    else:
        fix = f"Remove it if so, or give {option(time)} to read every other column as a cell."
    return table.error(f"{table.label(column)} may hold times or frame numbers. {fix}")


def row_times(table: Table, timing: Timing, dt: float | None) -> Floats | None:
    """The time of each row, with the first frame at 0; None if only their order tells."""
    if timing.time is not None:
        if dt is not None:
            raise table.error(
                f"{table.label(timing.time)} holds the times, so dt would be ignored. Leave dt out, or give "
                f"time_column=False to {'pass over the column' if table.names[timing.time] else 'read it as a cell'}."
            )
        return table.numbers(timing.time)
    if dt is None:
        found = "no column holds the times" if timing.frame is None else f"{table.label(timing.frame)} counts frames"
        fix = "Give dt, the time between frames, as in dt='0.6 s'; or give time_column."
        raise InputError(table.error(f"{found}. {fix}").message, ("dt",))
    if timing.frame is not None:
        frames = table.numbers(timing.frame)
        if (fraction := frames % 1 > 0).any():
            raise table.error(
                f"{table.label(timing.frame)} has {frames[fraction][0]:g}, which is no frame number. If it holds the "
                "times, give it as time_column.",
                int(fraction.argmax()),
            )
        return np.asarray((frames - np.fmin.reduce(frames)) * dt)
    return None


def row_frames(table: Table, blank_rows: BlankRows) -> Floats:
    """The frame of each row of a wide table that numbers none."""
    blank = table.blank_lines
    if blank and blank_rows is None and not (len(table) > 2 and (np.diff(table.lines) == 2).all()):
        raise InputError(
            f"{table.source}, line {blank[0]}: the row is blank, and no column holds the times. If a frame is missing "
            "there, write NaN in the row or give blank_rows='missing'; if not, delete it or give blank_rows='skip'."
        )
    skipped = np.searchsorted(blank, table.lines) if blank_rows == "missing" else 0
    return np.arange(len(table), dtype=np.float64) + skipped
