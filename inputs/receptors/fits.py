"""A receptor model's baseline and augmented fits, and the numbers by which Huber and Finley compare them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import pandas as pd

from inputs.receptors.models import Binding
from metamodel import Fit, Measurements, Ode
from metamodel.analysis import Predictive

PUBLISHED = "as published"
KINDS = ("off", "on", "other")
PERTURBATION = 0.05


@dataclass(frozen=True, eq=False)
class Case:
    """A model with its data sets, of which the paper holds out the last."""

    model: Ode
    datasets: Sequence[Measurements]
    bindings: Mapping[str, Binding]
    dose: str
    doses: Sequence[float]
    example: tuple[str, float]
    """A species and a dose, whose course is plotted."""
    correlated: Sequence[str]
    """The kinds of rate for which the paper finds that the shift of an output goes with its sensitivity."""

    @property
    def reported(self) -> dict[str, float]:
        """The free parameters, as the model's own paper gives them."""
        return {name: self.model.parameters[name].nominal for name in self.model.free}

    @property
    def kinds(self) -> dict[str, str]:
        """Of each free parameter: the off rates, then the on rates in the same order, then the others."""
        kinds = {getattr(one, kind): kind for kind in ("off", "on") for one in self.bindings.values()}
        return kinds | {name: "other" for name in self.model.free if name not in kinds}

    @property
    def times(self) -> list[float]:
        """Those of the first data set."""
        first = self.datasets[0]
        given = [time.value for time in first.each("time")] if first.data.times is None else first.data.times.tolist()
        return sorted(set(given))

    def outputs(self, species: Sequence[str], doses: Sequence[float], times: Sequence[float]) -> Measurements:
        """Asks for each species at each dose and time. The values mean nothing."""
        names, dose, time = map(list, zip(*product(species, doses, times), strict=True))
        return Measurements("outputs", names, values=[0.0] * len(names), time=time, condition={self.dose: dose}, sd=1)


@dataclass(frozen=True, eq=False)
class Pair:
    """The two fits. Their priors are `decades` wider than the paper's at each end."""

    case: Case
    baseline: Fit
    augmented: Fit
    held_out: Measurements
    decades: float = 0

    @property
    def fits(self) -> dict[str, Fit]:
        return {"baseline": self.baseline, "augmented": self.augmented}

    @cached_property
    def rates(self) -> pd.DataFrame:
        """For each parameter, the bits that the predictions add, and each fit's mean error in decades."""
        kinds, added = self.case.kinds, self.augmented.divergence(self.baseline).set_index("parameter")
        table = pd.DataFrame({"kind": kinds}).join(added[["kl_bits", "at_least"]])
        for name, fit in self.fits.items():
            table[name] = fit.compare(self.case.reported).table.set_index("quantity").error_decades
        return table.rename_axis("parameter").reset_index()

    @cached_property
    def predictions(self) -> dict[str, Predictive]:
        """Of the data set that was held out."""
        return {name: fit.predictive(self.held_out) for name, fit in self.fits.items()}

    @cached_property
    def shifts(self) -> pd.DataFrame:
        """For every species, dose and time: how far its median moves, and its response to each kind of rate.

        That is the largest change that 5% more of one such rate would make, at the baseline's likeliest draw.
        """
        case = self.case
        outputs = case.outputs(list(case.model.states), case.doses, case.times[1:])
        before, after = (fit.predictive(outputs).table for fit in self.fits.values())
        table = before[["observable", "condition", "time"]].assign(shift=abs(after.q50 - before.q50))
        slopes = self.baseline.sensitivities(outputs).table
        changes = slopes.assign(kind=slopes.parameter.map(case.kinds), change=PERTURBATION * abs(slopes.per_log))
        keys = ["observable", "condition", "time"]
        return table.join(changes.pivot_table("change", keys, "kind", "max")[list(KINDS)], on=keys)
