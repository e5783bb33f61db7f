"""Tables of several fits, of which some may have failed their diagnostics."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import pandas as pd

from metamodel.report.wording import listed

if TYPE_CHECKING:
    from metamodel.calibration import Fit


def labelled(tables: Mapping[str, pd.DataFrame], column: str) -> pd.DataFrame:
    """The tables under one another, with their labels in a first `column`."""
    return pd.concat(tables, names=[column]).reset_index(column).reset_index(drop=True)


def stacked(tables: Mapping[str, pd.DataFrame], column: str, failures: Mapping[str, str]) -> pd.DataFrame:
    """As `labelled`, where the rows of the tables that failed say so."""
    parts = {label: table.drop(columns="diagnostics", errors="ignore") for label, table in tables.items()}
    table = labelled(parts, column)
    if any(failures.values()):
        table["diagnostics"] = ["failed" if failures[label] else "passed" for label in table[column]]
    return table


def failure_among(fits: Mapping[str, Fit]) -> str:
    """A sentence that names the fits that failed their diagnostics. Empty if none did."""
    failed = [f"“{label}”" for label, fit in fits.items() if fit.failure]
    return f"These fits failed their diagnostics: {listed(failed, 6)}." if failed else ""
