"""The clock of a synchronised culture."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from metamodel import InputError
from metamodel.data import Table, read_table

PERIODS = np.arange(45.0, 141.0)
"""Those that are tried, in minutes."""
FEWEST_TIMES, LEAST_R2 = 6, 0.4


class Timing(NamedTuple):
    """The length of an experiment's cycle, and the peak of CLN2 that counts as the first, on its own clock."""

    period_min: float
    cln2_peak_min: float


ORIGIN = Timing(63, 22.3)
"""Of the alpha factor series of Spellman et al., whose release is time 0 of the model."""


def cycles(minutes: pd.Series[float], timing: Timing) -> pd.Series[float]:
    """The cycles since time 0 of the model."""
    return (minutes - timing.cln2_peak_min) / timing.period_min + ORIGIN.cln2_peak_min / ORIGIN.period_min


def fitted_timing(course: pd.DataFrame) -> Timing:
    """By least squares, with a constant and a sinusoid for each gene, and one period for all."""
    fix = "Give its period and peak in a 'timing' file."
    if course["time_min"][course["gene"] == "CLN2"].nunique() < FEWEST_TIMES:
        raise InputError(f"its clock cannot be fitted without CLN2 at {FEWEST_TIMES} times or more. {fix}")
    errors, phases, spread = np.zeros(len(PERIODS)), np.zeros(len(PERIODS)), 0.0
    for gene, rows in course.groupby("gene"):
        values = rows["log2_ratio"].to_numpy()
        angles = 2 * np.pi * rows["time_min"].to_numpy() / PERIODS[:, None]
        design = np.stack([np.sin(angles), np.cos(angles), np.ones(angles.shape)], axis=-1)
        weights = np.linalg.pinv(design) @ values
        errors += np.square(np.einsum("ptw,pw->pt", design, weights) - values).sum(axis=1)
        spread += len(values) * values.var()
        if gene == "CLN2":
            phases = np.arctan2(weights[:, 0], weights[:, 1]) / (2 * np.pi)
    period, phase = PERIODS[errors.argmin()], phases[errors.argmin()]
    if errors.min() >= (1 - LEAST_R2) * spread or not PERIODS[0] < period < PERIODS[-1]:
        raise InputError(f"it has no clear cycle of {PERIODS[0]:g} to {PERIODS[-1]:g} minutes. {fix}")
    # Of the peaks, take the one that puts the first sample at most a quarter of a cycle before time 0.
    phase += np.floor(cycles(course["time_min"], Timing(period, phase * period)).min() + 0.25)
    return Timing(float(period), round(float(phase * period), 1))


def studies_in(table: Table) -> list[str]:
    """The name in each row. Every kind of space counts as a plain one."""
    return [" ".join(name.split()) for name in table.text("study")]


def read_timings(path: str | Path) -> dict[str, Timing]:
    """From a table with the columns `study`, `period_min` and `cln2_peak_min`."""
    table, timings = read_table(path), dict[str, Timing]()
    for row, (study, period, peak) in enumerate(
        zip(studies_in(table), *map(table.numbers, Timing._fields), strict=True)
    ):
        if study in timings:
            raise table.error(f"{study!r} has a second row. Keep one.", row)
        if not (0 < period < np.inf and np.isfinite(peak)):
            raise table.error(f"{study!r} needs a period of more than 0 minutes, and a peak. Give both.", row)
        timings[study] = Timing(float(period), float(peak))
    return timings
