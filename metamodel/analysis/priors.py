"""How much a fit rests on its priors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from metamodel.analysis.conflicts import prior_scores
from metamodel.analysis.refits import failure_among, stacked
from metamodel.diagnostics import marked
from metamodel.errors import InputError, at
from metamodel.input_models.simulator import finite_numbers
from metamodel.plots import style
from metamodel.plots.estimates import plot_shifts
from metamodel.priors import LogNormal, LogUniform, Prior
from metamodel.progress import progress
from metamodel.report import Figure, Section
from metamodel.report.wording import counted, listed

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from metamodel.calibration import Calibration, Fit

NOTICEABLE, MOST_PARAMETERS = 0.1, 20
DOUBLED = "twice the weight"


def widened(calibration: Calibration, decades: float) -> Calibration:
    """The same with each end of every log-uniform and log-normal prior further out, or if negative further in.

    The ends of a log-normal prior are its bounds, and those of its central 95%. Other priors have no decades, and stay.
    """
    if not math.isfinite(decades):
        raise InputError(f"expected a number of decades, but got {decades}.")
    changed = {}
    for name, parameter in calibration.declared.items():
        if isinstance(parameter.prior, LogUniform | LogNormal):
            with at("parameters", name):
                changed[name] = parameter.replace(prior=_widened(parameter.prior, decades))
    if not changed:
        raise InputError("no prior is log-uniform or log-normal. Fit again with other priors in 'parameters'.")
    return calibration.replace(parameters=calibration.parameters | changed)


def _widened(prior: Prior, decades: float) -> Prior:
    factor, (low, high) = 10.0**decades, prior.support
    changes = {"lower": low / factor if low else None, "upper": high * factor if high < math.inf else None}
    if isinstance(prior, LogNormal):
        changes["sd_log"] = prior.sd_log + math.log(factor) / 1.96
    if low / factor >= high * factor or (changes.get("sd_log") or 0) < 0:
        raise InputError(f"{prior} is not wide enough to lose {-decades:g} decades at each end. Take fewer.")
    return prior.replace(**changes)


class PriorSensitivity:
    """See `Fit.prior_sensitivity`."""

    def __init__(self, fit: Fit, decades: float | Sequence[float]) -> None:
        wanted = {_label(one): widened(fit.calibration, one) for one in _decades(decades)}
        self.fits = {label: fit.refit(wanted[label]) for label in progress(wanted, "Fitting with other priors")}
        """The fits with other priors, by the label that the `table` has in its column ``change``."""
        self.fit, self.failure = fit, fit.failure or failure_among(self.fits)
        tables = {label: _refitted(fit, other) for label, other in self.fits.items()} or {DOUBLED: _scaled(fit)}
        table = stacked(tables, "change", {label: other.failure for label, other in self.fits.items()})
        self.table = marked(table.assign(sensitive=_size(table) > NOTICEABLE), fit.failure)
        """`mean_shift` is in posterior sds and `sd_change` in natural logs, both in the coordinates of the space."""

    def _shown(self) -> pd.DataFrame:
        most = _size(self.table).groupby(self.table.parameter, sort=False).max().nlargest(MOST_PARAMETERS)
        return self.table.set_index("parameter").loc[most.index].reset_index()

    def plot(self, *, ax: Axes | None = None) -> Axes:
        """The change in the mean and the sd of the parameters that change most."""
        ax = plot_shifts(self._shown(), ax=ax)
        style.warn(ax, self.failure)
        return ax

    def section(self, title: str = "Sensitivity to the priors") -> Section:
        """The plot, and the names of the parameters that rest on a prior."""
        names = self.table.parameter[self.table.sensitive].unique()
        if self.fits:
            how = f"The model was fitted again with priors {listed(self.fits)} at each end."
        else:
            how = "Each prior in turn is given twice its weight, with no new fit; a flat one is drawn to its middle."
        found = f"That moves {counted(len(names), 'parameter')} of {len(self.fit.space)} noticeably"
        text = f"{how} {found}{f': {listed(names, 8)}' if len(names) else ''}."
        shown = self._shown()
        size = (3.1, 0.3 + 0.13 * len(shown) + 0.06 * shown.parameter.nunique())
        caption = "The posterior mean and ± 1 sd, against the fit's own, which is the grey band."
        name = "priors-refitted" if self.fits else "priors"
        return Section(title, text, [Figure(name, caption, lambda ax: self.plot(ax=ax), self.table, size)])


def _decades(given: float | Sequence[float]) -> list[float]:
    return finite_numbers("the decades", given).tolist() if np.size(given) else []


def _label(decades: float) -> str:
    return f"{abs(decades):g} decade{'' if abs(decades) == 1 else 's'} {'narrower' if decades < 0 else 'wider'}"


def _size(table: pd.DataFrame) -> pd.Series:
    return np.hypot(table.mean_shift, table.sd_change)


def _scaled(fit: Fit) -> pd.DataFrame:
    """Power-scaling, after Kallioinen et al., Stat Comput 34:57, for the prior that moves each parameter most.

    A flat prior is the same at any power, however much rests on it. So each is raised in the coordinate in which it is
    a standard normal. The derivative of a posterior mean in the power is its covariance with the log prior.
    """
    space, values = fit.space, fit.draws().to_numpy()
    logs = np.column_stack([-(prior_scores(one.cdf(values[:, i])) ** 2) / 2 for i, one in enumerate(space.priors)])
    weights = (logs - logs.mean(axis=0)) * math.log(2) / len(logs)
    spread = fit.points.std(axis=0)
    standard = (fit.points - fit.points.mean(axis=0)) / np.where(spread > 0, spread, np.nan)
    shift, change = standard.T @ weights, standard.T**2 @ weights / 2
    # Among many priors, one seems to matter by chance. Another's must stand clear of the Monte Carlo error.
    error = math.log(2) * logs.std(axis=0) / np.sqrt(fit.sample.convergence[1][:-1, None])
    size = np.nan_to_num(np.hypot(shift, change))
    strongest = np.arange(len(space)), np.where((size > 4 * error) | np.eye(len(space), dtype=bool), size, -1).argmax(1)
    columns = {"mean_shift": shift[strongest], "sd_change": change[strongest]}
    return pd.DataFrame({"parameter": space.names, **columns, "prior": np.array(space.names)[strongest[1]]})


def _refitted(fit: Fit, other: Fit) -> pd.DataFrame:
    points, spread = fit.space.coordinates(other.draws().to_numpy()), fit.points.std(axis=0)
    with np.errstate(all="ignore"):
        shift, change = (points.mean(axis=0) - fit.points.mean(axis=0)) / spread, np.log(points.std(axis=0) / spread)
    table = other.parameters()[["parameter", "q05", "q50", "q95"]]
    return table.assign(mean_shift=shift, sd_change=change, log_evidence=other.log_evidence)
