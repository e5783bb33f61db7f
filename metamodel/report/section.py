"""The parts that a report is made of."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from metamodel.files import write_table
from metamodel.files.names import file_stems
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


def write_parts(parts: Sequence[Figure | Table], folder: Path, reserved: Sequence[str] = ()) -> None:
    """Write the numbers of each part as CSV, and each figure as SVG and PDF, under names that are not `reserved`."""
    for part, stem in zip(parts, file_stems([part.name for part in parts], reserved), strict=True):
        labelled = any(name is not None and name not in part.numbers for name in part.numbers.index.names)
        write_table(part.numbers.reset_index() if labelled else part.numbers, folder / f"{stem}.csv")
        if isinstance(part, Figure):
            (folder / f"{stem}.svg").write_bytes(part.canvas.svg)
            (folder / f"{stem}.pdf").write_bytes(part.canvas.pdf)
