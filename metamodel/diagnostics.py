"""Checks of a result, and how a result that failed them says so."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from metamodel.errors import InputError

if TYPE_CHECKING:
    import pandas as pd


class DiagnosticWarning(UserWarning):
    """A result failed a diagnostic, and should not be trusted."""


@dataclass(frozen=True)
class Diagnostic:
    """One check of a result, which passes if its `value` is within the `limit`."""

    name: str
    value: float
    limit: float
    meaning: str

    @property
    def passed(self) -> bool:
        return self.value <= self.limit

    @property
    def excess(self) -> str:
        """How it failed, with as many digits as tell the value from the limit."""
        rounded = (f"{self.value:.{digits}g}" for digits in range(2, 18))
        value = next((text for text in rounded if float(text) > self.limit), self.value)
        return f"{self.name} is {value}, above {self.limit:g}"


def check_level(level: float) -> None:
    """Refuse a level for tests that is no probability."""
    if not 0 < level < 1:
        raise InputError(f"level is the chance of a false alarm, between 0 and 1, but is {level}.")


def failure_of(checks: Iterable[Diagnostic]) -> str:
    """A sentence that names the diagnostics that failed. Empty if none did."""
    details = "; ".join(check.excess for check in checks if not check.passed)
    return details and f"This result failed its diagnostics ({details})."


def marked(table: pd.DataFrame, failure: str) -> pd.DataFrame:
    """The table, with a column that says so if there is a `failure`."""
    return table.assign(diagnostics="failed") if failure else table
