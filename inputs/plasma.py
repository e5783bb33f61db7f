"""A subject's glucose and insulin in plasma, from tables as clinics keep them."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from metamodel import Dataset, InputError
from metamodel.data import read_table

LONGEST = 720
"""Minutes after the meal."""
PM_PER_MICROUNIT_PER_ML = 6.0
"""Of human insulin: Knopp et al., J Diabetes Sci Technol 13:597 (2019)."""


def read_glucose(path: Path) -> Dataset:
    """In mg/dl, by minute. Values with no unit are taken to be so, unless nobody has such a level."""
    data = _read(path, "glucose", "G").in_units("mg/dl", "min", molar_mass=180.16, name="G")
    if not 30 <= (level := float(np.median(data.values))) <= 1000:
        raise InputError(
            f"{data.source}: glucose is about {level:.3g} mg/dl, which is no level in plasma. "
            "State the unit in the heading, as in 'glucose (mM)'."
        )
    return _checked(data)


def read_insulin(path: Path) -> Dataset:
    """In pM, by minute. A table may also give it in units of activity, such as uU/mL."""
    data = _read(path, "insulin", "I")
    try:
        data = data.in_units("pM", "min", name="I")
    except InputError as error:
        try:
            data, scale = data.in_units("uU/mL", "min", name="I"), PM_PER_MICROUNIT_PER_ML
        except InputError:
            raise error from None
        data = replace(data, values=scale * data.values, sd=None if data.sd is None else scale * data.sd, unit="pM")
    return _checked(data)


def _read(path: Path, word: str, symbol: str) -> Dataset:
    table = read_table(path)
    return Dataset.from_table(table, name=word if word in table else symbol)


def _checked(data: Dataset) -> Dataset:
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
