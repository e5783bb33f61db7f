"""Time courses of synchronised cultures, put on one clock."""

from __future__ import annotations

from dataclasses import dataclass

import pandas as pd

from inputs.yeast.equations import CYCLE, TWO_CYCLES
from inputs.yeast.published import ALPHA_FACTOR, GENES


@dataclass(frozen=True)
class Timing:
    """An experiment's own clock, in minutes: the length of its cycle, and the first peak of CLN2."""

    period: float
    peak: float


ALPHA = "Spellman1998_alpha"
ORIGIN = Timing(63, 22.3)
"""Of the alpha factor series, whose release is time 0 of the model."""


def aligned(course: pd.DataFrame, timing: Timing) -> pd.DataFrame:
    """With a column `time` on the model's clock, and only the points of its first two cycles."""
    cycles = (course["time_min"] - timing.peak) / timing.period + ORIGIN.peak / ORIGIN.period
    course = course.assign(time=(cycles * CYCLE).round(6) + 0.0)
    return course[course["time"].between(*TWO_CYCLES)]


def time_courses() -> pd.DataFrame:
    """The columns are `study`, `gene`, `time_min`, `log2_ratio` and `time`."""
    rows = [(ALPHA, *pair, time) for time, row in ALPHA_FACTOR.items() for pair in zip(GENES, row, strict=True)]
    return aligned(pd.DataFrame(rows, columns=["study", "gene", "log2_ratio", "time_min"]).dropna(), ORIGIN)
