"""Measurements of one variable."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from metamodel.data.table import read_table
from metamodel.errors import InputError

Floats = NDArray[np.float64]


@dataclass(frozen=True, init=False, eq=False)
class Dataset:
    """Measurements of one variable. `times` is None for a static one; repeated times are replicates."""

    values: Floats
    times: Floats | None
    sd: Floats | None
    unit: str | None
    time_unit: str | None
    sd_unit: str | None
    source: str
    lines: tuple[int, ...] | None

    def __init__(
        self,
        values: ArrayLike,
        times: ArrayLike | None = None,
        sd: ArrayLike | None = None,
        unit: str | None = None,
        time_unit: str | None = None,
        sd_unit: str | None = None,
        source: str = "",
        lines: Sequence[int] | None = None,
    ) -> None:
        vars(self).update(
            values=_vector(values),
            times=None if times is None else _vector(times),
            sd=None if sd is None else _vector(sd),
            unit=unit,
            time_unit=time_unit,
            sd_unit=sd_unit,
            source=source,
            lines=None if lines is None else tuple(lines),
        )
        if any(other is not None and len(other) != len(self) for other in (self.times, self.sd)):
            raise InputError("values, times and sd differ in length.")

    def __len__(self) -> int:
        return len(self.values)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Dataset) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def _key(self) -> tuple[object, ...]:
        arrays = (None if array is None else array.tobytes() for array in (self.values, self.times, self.sd))
        return (*arrays, self.unit, self.time_unit, self.sd_unit)

    def where(self, index: int) -> str:
        place = f"row {index + 1}" if self.lines is None else f"line {self.lines[index]}"
        return f"{self.source}, {place}" if self.source else place

    @classmethod
    def read(
        cls,
        path: str | Path,
        *,
        column: str | None = None,
        name: str | None = None,
        sheet: str | None = None,
        decimal: str | None = None,
    ) -> Self:
        table = read_table(path, sheet=sheet, decimal=decimal)
        values = table.numbers(column or ("value" if "value" in table.names else name or "value"))
        times, sd = (table.numbers(key) if key in table.names else None for key in ("time", "sd"))
        return cls(values, times, sd, source=table.source, lines=table.lines)

    @classmethod
    def from_frame(cls, frame: Any, *, column: str | None = None, name: str | None = None) -> Self:
        if frame.ndim == 1:
            return cls(frame, frame.index)
        return cls(frame[column or ("value" if "value" in frame else name)], frame.get("time"), frame.get("sd"))

    @classmethod
    def from_mapping(cls, mapping: Mapping[float, ArrayLike]) -> Self:
        pairs = [(time, value) for time, values in mapping.items() for value in np.ravel(values)]
        return cls([value for _, value in pairs], [time for time, _ in pairs])


def _vector(numbers: ArrayLike) -> Floats:
    array = np.array(numbers, dtype=np.float64).ravel()
    array.flags.writeable = False
    return array
