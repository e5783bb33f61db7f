"""Time courses of synchronised cultures, put on one clock."""

from pathlib import Path

import numpy as np
import pandas as pd

from inputs.yeast.equations import CYCLE, TWO_CYCLES
from inputs.yeast.published import ALPHA_FACTOR, GENES, MRNA, PROTEIN
from inputs.yeast.timing import ORIGIN, cycles, fitted_timing, read_timings, studies_in
from metamodel.data import read_table
from metamodel.data.header import fold
from metamodel.data.roles import find_time
from metamodel.errors import InputError, at, unknown
from metamodel.formulas.units import conversion
from metamodel.spec import fit_for_name

ALPHA = "Spellman1998_alpha"
COLUMNS = ["study", "gene", "log2_ratio", "time_min"]


def time_courses(file: str | Path | None = None, timing: str | Path | None = None) -> pd.DataFrame:
    """The alpha factor series and those in a `file`, with their clocks: from the file `timing`, or else fitted.

    The column `time` is on the model's clock, and points outside its two cycles are left out. Of a dye swap, whose
    names end in ``_dyeA`` and ``_dyeB``, only the first is used.
    """
    rows = [(ALPHA, *pair, time) for time, row in ALPHA_FACTOR.items() for pair in zip(GENES, row, strict=True)]
    courses = {ALPHA: pd.DataFrame(rows, columns=COLUMNS).dropna()}
    with at("timecourse"):
        courses |= {str(study): own for study, own in _read(file).groupby("study")} if file else {}
    with at("timing"):
        if timing and not file:
            raise InputError("this times the courses in a file. Give that as 'timecourse'.")
        timings = {ALPHA: ORIGIN} | (read_timings(timing) if timing else {})
    parts = []
    for study, course in courses.items():
        if study.endswith("_dyeB") and f"{study[:-1]}A" in courses:
            continue
        with at("timecourse", study):
            if timing and study not in timings:
                raise InputError(f"{Path(timing).name} has no row of this name. Add one.")
            clock = timings.get(study) or fitted_timing(course)
            time = (CYCLE * cycles(course["time_min"], clock)).round(6) + 0.0
            parts.append(course.assign(time=time, **clock._asdict())[time.between(*TWO_CYCLES)])
            if parts[-1].empty:
                raise InputError("no point lies in the model's two cycles. Check the times and the peak.")
    return pd.concat(parts, ignore_index=True)


def _read(path: str | Path) -> pd.DataFrame:
    table = read_table(path)
    studies, genes, values = studies_in(table), table.text("gene"), table.numbers("log2_ratio")
    column, unit = find_time(table, dict(enumerate(map(fold, table.names))))
    if column is None or not (unit := table.units[column] or unit):
        raise table.error("no column has times with a unit. Name one 'time_min' or 'time (h)'.")
    times, rows = table.numbers(column) * conversion(unit, "min"), []
    for row in np.flatnonzero(~np.isnan(values)).tolist():
        study, gene = studies[row], genes[row].upper()
        if not 0 < len(study) <= 100 or study != fit_for_name(study) or study in MRNA | PROTEIN:
            fix = "Use 1 to 100 characters with no dot or backtick, and not the name of a data set of absolute levels."
            raise table.error(f"{study!r:.60} cannot name a study. {fix}", row)
        if gene not in GENES:
            raise table.error(str(unknown("gene", genes[row], GENES)), row)
        if not np.isfinite([times[row], values[row]]).all():
            raise table.error("the time and the ratio must be finite numbers. Give both, or remove the row.", row)
        rows.append((study, gene, values[row], times[row]))
    if not rows:
        raise table.error("there are no measurements. Give a row for each study, gene and time.")
    return pd.DataFrame(rows, columns=COLUMNS)
