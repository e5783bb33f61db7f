"""The result of a calibration."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from metamodel.calibration.sampled import Sampled
from metamodel.calibration.summaries import EVENLY, evenly, summary
from metamodel.diagnostics import Diagnostic, marked
from metamodel.priors.base import Floats
from metamodel.sampling import Sample

if TYPE_CHECKING:
    import xarray as xr
    from numpy.typing import ArrayLike

    from metamodel.analysis import Comparison, Contributions, Predictive, PriorSensitivity, Sensitivities
    from metamodel.analysis.predictions import Datasets
    from metamodel.backpropagation import Updated
    from metamodel.calibration.calibration import Calibration
    from metamodel.files.outcome import Results
    from metamodel.report import Section

WRITES = ("parameters.csv", "conflicts.csv", "predictions.csv", "posterior.nc")
"""The tables and files of `Fit.results`, besides those in ``updated/``."""


class Fit(Sampled):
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

    def draws(self, count: int | None = None) -> pd.DataFrame:
        """Joint draws of the free parameters: all of them, or `count` that are evenly spread over the runs."""
        rows = evenly(count, len(self.points))
        return pd.DataFrame(self.space.natural(self.points[rows]), columns=list(self.space.names))

    def parameters(self) -> pd.DataFrame:
        """Each free parameter, after and before. One that spans decades also has the mean and sd of its log10."""
        return self._parameters.copy()

    @cached_property
    def _parameters(self) -> pd.DataFrame:
        space, (rhat, effective) = self.space, self.sample.convergence
        before = space.quantile(np.tile(EVENLY[:, None], len(space)))
        table: dict[str, Any] = {"parameter": space.names}
        for prefix, points in (("", self.points), ("before_", before)):
            table |= summary(space.natural(points), np.where(space.logarithmic, points, np.nan), prefix)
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

    def refit(self, calibration: Calibration) -> Fit:
        """Fit another calibration with the same sampler and options."""
        options: dict[str, Any] = {"sampler": self.engine, **self.options}
        return calibration.fit(**options)

    def predictive(self, datasets: Datasets = None, *, at: Mapping[str, float] | None = None) -> Predictive:
        """How well the fit predicts its own data or, if they are given, `datasets` that were held out.

        The parameters in `at` take those values in place of their draws.
        """
        from metamodel.analysis import Predictive

        return Predictive(self, datasets, at)

    def compare(self, measured: Mapping[str, ArrayLike] | Datasets) -> Comparison:
        """Set estimates beside data sets, or beside values by parameter or formula, as in ``{"koff/kon": 5}``."""
        from metamodel.analysis import Comparison

        return Comparison(self, measured)

    def divergence(self, reference: Fit | None = None) -> pd.DataFrame:
        """The KL divergence of each marginal from that in the `reference`, or else from the prior, in bits.

        It is a lower bound, and marked `at_least`, if this fit goes where the reference has no draws.
        """
        from metamodel.analysis.divergence import divergence

        return divergence(self, reference)

    def contributions(
        self, groups: Mapping[str, str | Sequence[str]] | None = None, *, most: int = 16
    ) -> Contributions:
        """What each data set adds to each parameter. The data sets in each of the named `groups` count as one.

        It fits every combination or, if that takes more than `most` fits, each alone and each left out.
        """
        from metamodel.analysis import Contributions

        return Contributions(self, groups, most)

    def conflicts(self, level: float = 0.05) -> pd.DataFrame:
        """Each data set and prior, tested against the rest, worst first. `level` is the chance of any false alarm."""
        from metamodel.analysis.conflicts import conflict_table

        return conflict_table(self, level)

    def sensitivities(self, datasets: Datasets = None, *, at: Mapping[str, float] | None = None) -> Sensitivities:
        """The derivatives of the predictions, at the `representative` draw with the changes in `at`."""
        from metamodel.analysis import Sensitivities

        return Sensitivities(self, datasets, at)

    def prior_sensitivity(self, decades: float | Sequence[float] = ()) -> PriorSensitivity:
        """How the priors move the estimates: by reweighting, or by a fit for each number of `decades` more per end."""
        from metamodel.analysis import PriorSensitivity

        return PriorSensitivity(self, decades)

    def to_datatree(self) -> xr.DataTree:
        """ArviZ's groups, with a chain for each run. Those with an entry for each measurement are thinned if large."""
        from metamodel.analysis.datatree import datatree

        return datatree(self)

    def results(self, sections: Sequence[Section] = ()) -> Results:
        """All that `save` writes. It takes no further fit. The given `sections` come after the standard ones."""
        from metamodel.analysis.results import fit_results

        return fit_results(self, sections)

    def __repr__(self) -> str:
        size = f"{len(self.space)} parameters, {len(self.points):,} draws by {self.engine}"
        return f"<Fit of {self.calibration.model.name}: {size}. {self.failure or 'Diagnostics passed.'}>"
