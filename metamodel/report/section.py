"""The parts that a report is made of."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from metamodel.report.figure import Figure


@dataclass(frozen=True, eq=False)
class Table:
    """A table with its caption. The page shows the first rows, rounded; the file called `name` has them all."""

    name: str
    caption: str
    numbers: pd.DataFrame


@dataclass(frozen=True, eq=False)
class Section:
    """A heading, then a paragraph of plain `text` or several, then figures, then tables."""

    title: str
    text: str | Sequence[str] = ()
    figures: Sequence[Figure] = ()
    tables: Sequence[Table] = ()

    @property
    def paragraphs(self) -> list[str]:
        """The text, without its empty paragraphs."""
        return list(filter(None, [self.text] if isinstance(self.text, str) else self.text))
