"""A table of named columns, read from a file."""

from __future__ import annotations

import csv
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from metamodel.errors import InputError, unknown


@dataclass(frozen=True)
class Table:
    source: str
    names: tuple[str, ...]
    columns: tuple[tuple[str, ...], ...]
    lines: tuple[int, ...]

    def numbers(self, column: str) -> NDArray[np.float64]:
        if column.casefold() not in self.names:
            raise InputError(f"{self.source}: {unknown('column', column, self.names)}")
        return np.array([float(cell or "nan") for cell in self.columns[self.names.index(column.casefold())]])


def read_table(path: str | Path, *, sheet: str | None = None, decimal: str | None = None) -> Table:
    header, *rows = csv.reader(Path(path).read_text(encoding="utf-8-sig").splitlines())
    names = tuple(name.strip().casefold() for name in header)
    return Table(Path(path).name, names, tuple(zip(*rows, strict=True)), tuple(range(2, len(rows) + 2)))
