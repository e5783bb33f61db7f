"""A subject's glucose and insulin in plasma, from tables as clinics keep them."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from metamodel import Dataset, InputError
from metamodel.data import Table, read_table

SYMBOLS = {"glucose": "G", "insulin": "I"}
LONGEST = 720
"""Minutes after the meal."""
PM_PER_MICROUNIT_PER_ML = 6.0
"""Of human insulin: Knopp et al., J Diabetes Sci Technol 13:597 (2019)."""


def read_glucose(path: Path) -> Dataset:
    """In mg/dl, by minute. Values with no unit are taken to be so, unless nobody has such a level."""
    data = _read(path, "glucose").in_units("mg/dl", "min", molar_mass=180.16, name="G")
    return _checked(data, "glucose", (30, 1000), "mM")


def read_insulin(path: Path) -> Dataset:
    """In pM, by minute. A table may also give it by mass, or in units of activity such as uU/mL."""
    data = _read(path, "insulin")
    try:
        data = data.in_units("pM", "min", molar_mass=5808, name="I")
    except InputError as error:
        try:
            data, scale = data.in_units("uU/mL", "min", name="I"), PM_PER_MICROUNIT_PER_ML
        except InputError:
            raise error from None
        data = replace(data, values=scale * data.values, sd=None if data.sd is None else scale * data.sd, unit="pM")
    return _checked(data, "insulin", (1, 20_000), "uU/mL")


def _read(path: Path, word: str) -> Dataset:
    """The column of that name, or else the only one, unless that is of the other substance."""
    table = read_table(path)
    if (name := _heading(table, word)) is None:
        for other in (other for other in SYMBOLS if _heading(table, other) and "value" not in table):
            raise table.error(f"it has a column of {other}, but none of {word}. Name one '{word}'.")
    data = Dataset.from_table(table, name=name or SYMBOLS[word])
    if data.times is not None and not data.time_unit and 0 < (last := data.times.max()) <= LONGEST / 60:
        raise table.error(f"the last time is {last:g}, which may be in hours. State the unit, as in 'time (h)'.")
    return data


def _heading(table: Table, word: str) -> str | None:
    """The first of the usual headings that the table has."""
    headings = (word, SYMBOLS[word], *(f"{sample} {word}" for sample in ("plasma", "serum", "blood")))
    return next((heading for heading in headings if heading in table), None)


def _checked(data: Dataset, word: str, levels: tuple[float, float], other_unit: str) -> Dataset:
    if not levels[0] <= (level := float(np.median(data.values))) <= levels[1]:
        raise InputError(
            f"{data.source}: {word} is about {level:.3g} {data.unit}, which is no level in plasma. "
            f"State the unit in the heading, as in '{word} ({other_unit})'."
        )
    if data.times is None:
        raise InputError(f"{data.source} has no times. Add a column 'time (min)', counted from the meal.")
    for index in np.flatnonzero((data.times < 0) | (data.times > LONGEST)).tolist():
        fix = "Give a fasting sample the time 0." if data.times[index] < 0 else "Leave it out."
        raise InputError(f"{data.where(index)}: the time is not within {LONGEST} min after the meal. {fix}")
    for index in np.flatnonzero(data.values <= 0).tolist():
        raise InputError(
            f"{data.where(index)}: the level is {data.values[index]:g}. Give one above 0, or leave it out."
        )
    return data
