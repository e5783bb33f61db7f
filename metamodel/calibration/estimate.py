"""A point estimate."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

import pandas as pd

from metamodel.diagnostics import Diagnostic, failure_of, marked
from metamodel.input_models.simulator import Simulator

if TYPE_CHECKING:
    from metamodel.calibration.calibration import Calibration
    from metamodel.sampling.evolution import Optimum


class Estimate:
    """The best values that were found for a calibration's free parameters. It says nothing of their uncertainty."""

    def __init__(self, calibration: Calibration, optimum: Optimum) -> None:
        self.calibration, self.optimum = calibration, optimum
        self._ends = calibration.likelihood.space.natural(optimum.points)
        self.values: dict[str, float] = dict(zip(calibration.free, self._ends[0].tolist(), strict=True))
        self.log_likelihood = float(optimum.log_likelihood[0])
        self.diagnostics: list[Diagnostic] = optimum.diagnostics
        self.failure = failure_of(self.diagnostics)
        """A sentence that says that independent runs did not agree. Empty if they did."""

    @cached_property
    def model(self) -> Simulator:
        """The model with these values, and those that the calibration fixed."""
        model = self.calibration.model
        values = {name: own.nominal for name, own in self.calibration.parameters.items()} | self.values
        if self.failure:
            model = model.replace(doc=f"{self.failure} {model.doc}".strip())
        return model.updated({name: value for name, value in values.items() if name in model.parameters})

    def parameters(self) -> pd.DataFrame:
        """Each estimate, with its range over the runs that fit as well. If that is wide, the data leave it open."""
        equal = self._ends[: self.optimum.reached]
        table = {"parameter": [*self.values], "estimate": equal[0], "lowest": equal.min(0), "highest": equal.max(0)}
        units = [self.calibration.declared[name].unit or "" for name in self.values]
        return marked(pd.DataFrame(table | {"unit": units}), self.failure)

    def __repr__(self) -> str:
        agreed = f"reached by {self.optimum.reached} of {len(self._ends)} runs"
        found = f"log likelihood {self.log_likelihood:.6g}, {agreed}"
        return f"<Estimate of {self.calibration.model.name}: {found}. {self.failure or 'Diagnostics passed.'}>"
