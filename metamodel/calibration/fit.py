"""The result of a calibration."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from metamodel.diagnostics import Diagnostic, failure_of, marked
from metamodel.priors.base import Floats
from metamodel.sampling import Sample

if TYPE_CHECKING:
    from metamodel.backpropagation import Updated
    from metamodel.calibration.calibration import Calibration

QUANTILES = {"q05": 0.05, "q50": 0.5, "q95": 0.95}


class Fit:
    """The posterior of a calibration's free parameters. `options` are those that it was sampled with."""

    def __init__(self, calibration: Calibration, sample: Sample, options: Mapping[str, Any]) -> None:
        self.calibration, self.sample, self.options = calibration, sample, dict(options)
        self.space, self.engine = sample.space, sample.engine
        self.points: Floats = sample.draws.reshape(-1, len(self.space))
        """The draws of all runs, in the coordinates of the `space`: log10 for a parameter that spans decades."""

    @property
    def log_evidence(self) -> float | None:
        """The log density of the data under the model and its priors, if the sampler gives it."""
        return self.sample.log_evidence

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """The checks of this result."""
        return self.sample.diagnostics

    @cached_property
    def failure(self) -> str:
        """A sentence that names the diagnostics that failed. Empty if none did."""
        return failure_of(self.diagnostics)

    def draws(self, count: int | None = None) -> pd.DataFrame:
        """Joint draws of the free parameters: all of them, or `count` that are evenly spread over the runs."""
        rows = np.linspace(0, len(self.points) - 1, min(count or len(self.points), len(self.points))).astype(int)
        return pd.DataFrame(self.space.natural(self.points[rows]), columns=list(self.space.names))

    def parameters(self) -> pd.DataFrame:
        """Each free parameter, after and before. One that spans decades also has the mean and sd of its log10."""
        space, (rhat, effective) = self.space, self.sample.convergence
        evenly = space.quantile((np.arange(20_000)[:, None] + np.full(len(space), 0.5)) / 20_000)
        table: dict[str, Any] = {"parameter": space.names}
        for prefix, points in (("", self.points), ("before_", evenly)):
            values, logs = space.natural(points), np.where(space.logarithmic, points, np.nan)
            own = {"mean": values.mean(axis=0), "sd": values.std(axis=0)}
            own |= dict(zip(QUANTILES, np.quantile(values, [*QUANTILES.values()], axis=0), strict=True))
            own |= {"log10_mean": logs.mean(axis=0), "log10_sd": logs.std(axis=0)}
            table |= {prefix + key: column for key, column in own.items()}
        units = [self.calibration.declared[name].unit or "" for name in space.names]
        table |= {"unit": units, "r_hat": rhat[:-1], "effective_draws": effective[:-1]}
        return marked(pd.DataFrame(table), self.failure)

    @cached_property
    def representative(self) -> dict[str, float]:
        """The draw of the highest posterior density. The marginal means together can lie outside the posterior."""
        best = (self.sample.log_likelihood.ravel() + self.space.log_prior(self.points)).argmax()
        return dict(zip(self.space.names, self.space.natural(self.points[best]).tolist(), strict=True))

    def updated(self, draws: int = 1000) -> Updated:
        """The model at the `representative` draw, with draws of its own parameters."""
        from metamodel.backpropagation import Updated

        model, table = self.calibration.model, self.parameters()
        own = [name for name in self.space.names if name in model.parameters]
        values: dict[str, float | str] = {name: self.representative[name] for name in own}
        fixed = {name: one.nominal for name, one in self.calibration.parameters.items() if name in model.parameters}
        if self.failure:
            model = model.replace(doc=f"{self.failure} {model.doc}".strip())
        chosen = self.draws(draws)[own].sample(frac=1, random_state=0).reset_index(drop=True)
        rows = table[table["parameter"].isin(own)].reset_index(drop=True).assign(time=np.nan)
        return Updated(model.updated(fixed | values), values, chosen, rows, {}, (), self.failure)

    def __repr__(self) -> str:
        size = f"{len(self.space)} parameters, {len(self.points):,} draws by {self.engine}"
        return f"<Fit of {self.calibration.model.name}: {size}. {self.failure or 'Diagnostics passed.'}>"
