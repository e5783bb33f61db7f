"""What each way of predicting a measurement's worth offers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from metamodel.design.candidates import Rows
from metamodel.design.targets import Targets
from metamodel.inference.marginals import Floats


class Forecast(ABC):
    """`method` names it in results."""

    method: str

    @abstractmethod
    def bits(self, rows: Rows) -> float:
        """The expected information from measuring these values together."""

    def bits_with(self, others: Sequence[Rows], chosen: Rows) -> Floats:
        """That from each of the others, together with what is chosen."""
        return np.array([self.bits(np.concatenate([chosen, rows])) for rows in others])

    def clarity(self, rows: Rows) -> float:
        """What decides between measurements that give the same bits."""
        return 0.0

    @abstractmethod
    def outcome(self, rows: Rows) -> dict[str, Any]:
        """Further columns of the table."""


class Narrowing(Forecast):
    """A forecast about variables."""

    targets: Targets

    @abstractmethod
    def ratios(self, rows: Rows) -> Floats:
        """For each target, the root of its expected variance after the measurement, over its sd now."""

    def outcome(self, rows: Rows) -> dict[str, Any]:
        ratios = self.ratios(rows)
        return {"narrows": self.targets.table.target.iloc[ratios.argmin()], "sd_ratio": ratios.min()}
