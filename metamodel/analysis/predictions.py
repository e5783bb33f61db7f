"""A fit's predictions of any data sets, draw by draw."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from metamodel.calibration.plan import Plan
from metamodel.errors import InputError, unknown
from metamodel.graph.measurements import Measurements
from metamodel.input_models.simulator import finite_numbers
from metamodel.priors.base import Floats

if TYPE_CHECKING:
    from metamodel.calibration import Calibration, Fit

DRAWS = 2000
type Datasets = Measurements | Sequence[Measurements] | None


def calibration_of(fit: Fit, datasets: Datasets) -> Calibration:
    """The fit's model and parameters with other data sets, which may need no parameter that it lacks."""
    own = fit.calibration
    if datasets is None:
        return own
    given = list(datasets) if isinstance(datasets, list | tuple) else [datasets]
    listed = [one for one in given if isinstance(one, Measurements)]
    if not listed or len(listed) < len(given):
        raise InputError(f"expected Measurements, or a list of them, but got {datasets!r:.60}.")
    plan = Plan(own.model, listed, own.declared)
    for name in sorted(plan.parameters.keys() - own.declared.keys()):
        dataset, key = name.rsplit(".", 1)
        raise InputError("the fit has not estimated this. Give a number, or a parameter of the fit.", (dataset, key))
    return own.with_datasets(listed)


def changed(fit: Fit, at: Mapping[str, float] | None) -> dict[str, float]:
    """Values that a user gives to free parameters."""
    values = {}
    for name, given in (at or {}).items():
        if name not in fit.space.names:
            raise unknown("free parameter", name, fit.space.names)
        if len(numbers := finite_numbers(f"the value of {name}", given)) != 1:
            raise InputError(f"give {name} one value.")
        values[name] = float(numbers[0])
    return values


def values_of(calibration: Calibration, draws: pd.DataFrame) -> Floats:
    """All the parameters of a calibration, at each of some draws that may have others too."""
    values = calibration.values(draws[[name for name in draws if name in calibration.declared]])
    return np.repeat(values, len(draws) // len(values), axis=0)


def predicted(calibration: Calibration, draws: pd.DataFrame) -> tuple[Floats, Floats]:
    """The centre and the sd of the noise, by measurement and draw. The centre is NaN where there is none."""
    centre, sd = calibration.likelihood.predict(values_of(calibration, draws))
    return np.where(np.isfinite(centre) & (sd > 0), centre, np.nan), np.broadcast_to(sd, centre.shape)


class Predictions:
    """Arrays are by measurement and draw, on the scale of the noise. Draws at which the model `failed` are left out."""

    def __init__(
        self, fit: Fit, datasets: Datasets = None, draws: int = DRAWS, at: Mapping[str, float] | None = None
    ) -> None:
        self.calibration, table = calibration_of(fit, datasets), fit.draws(draws).assign(**changed(fit, at))
        self.likelihood = likelihood = self.calibration.likelihood
        self.noise, self.points = likelihood.noise, self.calibration.points()
        centre, sd = predicted(self.calibration, table)
        counted = self.noise.powers > 0 if datasets is None else slice(None)
        ran = ~np.isnan(centre[counted]).any(axis=0)
        if not ran.any():
            row = self.points.iloc[int(np.isnan(centre).sum(axis=1).argmax())]
            raise InputError(
                f"no draw of the fit gives a finite {row.observable} here. Check the observable and the condition.",
                (row.dataset,),
            )
        self.centre, self.sd, self.draws, self.failed = centre[:, ran], sd[:, ran], table[ran], int((~ran).sum())

    def rows(self, dataset: str) -> np.ndarray:
        """The positions of a data set's measurements."""
        return np.flatnonzero(self.points.dataset == dataset)
