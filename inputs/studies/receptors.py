"""What the two studies of Huber and Finley, PLoS Comput Biol 22:e1014321 (2026), share."""

from dataclasses import replace
from typing import ClassVar

from pydantic import Field

from inputs.receptors.figures import figures
from inputs.receptors.findings import findings, kd_errors
from inputs.receptors.fits import PUBLISHED, Case, Pair
from metamodel import Calibration, Diagnostic, InputError, Results, Study
from metamodel.analysis import widened
from metamodel.calibration.fit import WRITES
from metamodel.extending import Real, Whole
from metamodel.progress import progress
from metamodel.report import Section, Table
from metamodel.store import Store

FINDINGS = "findings.csv"


class ReceptorStudy(Study):
    """The baseline fit has the measured courses only. The augmented fit also has the predicted Kd."""

    writes: ClassVar[tuple[str, ...]] = (*WRITES, FINDINGS)

    augmented: bool = True
    """Which of the two fits the tables and the updated model are of."""
    ranking_power: bool = False
    """Whether a prediction is discounted, with its AlphaFold ranking score as a power."""
    leave_out: bool = False
    """Whether the analysis is repeated with each other data set held out in turn."""
    other_priors: bool = False
    """Whether it is repeated with priors a decade wider, and a decade narrower, at each end."""
    rounds: Whole = Field(default=6, ge=1, le=30)
    minutes: Real | None = Field(default=None, gt=0)
    """For each fit; see `Calibration.fit`."""

    def case(self) -> Case:
        """The model, with its data."""
        raise NotImplementedError

    def calibration(self, *, augmented: bool, held_out: str | None = None) -> Calibration:
        """The model with its data sets, less the one that is `held_out`, by default the paper's."""
        case = self.case()
        if self.ranking_power and not any(one.ranking_score for one in case.bindings.values()):
            raise InputError(
                "this Kd comes from a measured structure, which has no score. Leave this out.", ("ranking_power",)
            )
        predicted = [
            one.measurements(name, one.ranking_score if self.ranking_power and one.ranking_score else 1)
            for name, one in case.bindings.items()
            if augmented
        ]
        return Calibration(case.model, [*case.datasets, *predicted]).without(held_out or case.datasets[-1].name)

    def pair(self, seed: int, held_out: str | None = None, decades: float = 0) -> Pair:
        """Both fits. They are kept in the user's cache, so that a second run is quick."""
        case, keep = self.case(), Store.cache("fits").folder
        baseline, augmented = (
            (widened(one, decades) if decades else one).fit(
                seed=seed, rounds=self.rounds, minutes=self.minutes, keep=keep
            )
            for one in (self.calibration(augmented=augmented, held_out=held_out) for augmented in (False, True))
        )
        unseen = next((one for one in case.datasets if one.name == held_out), case.datasets[-1])
        return Pair(case, baseline, augmented, unseen, decades)

    def results(self, seed: int) -> Results:
        variants: dict[str, tuple[str | None, float]] = {PUBLISHED: (None, 0)}
        if self.leave_out:
            variants |= {f"{one.name} held out": (one.name, 0) for one in self.case().datasets[:-1]}
        if self.other_priors:
            variants |= {"wider priors": (None, 1), "narrower priors": (None, -1)}
        pairs = {name: self.pair(seed, *variants[name]) for name in progress(variants, "Fitting each variant twice")}
        errors, chosen = kd_errors(seed), "augmented" if self.augmented else "baseline"
        table, fits = findings(pairs, errors), pairs[PUBLISHED].fits

        verdict = f"{table.agrees.sum()} of the paper's {len(table)} findings hold here; see {FINDINGS}."
        shown = [
            Table(
                f"findings-{name}",
                f"With {name}." if name != PUBLISHED else "As published.",
                rows.drop(columns="variant"),
            )
            for name, rows in table.groupby("variant", sort=False)
        ]
        own = fits[chosen].results([Section("The paper's findings", verdict, tables=shown), *figures(pairs, errors)])
        return replace(
            own,
            name=f"{self.case().model.name}: the {chosen} fit",
            summary=[*own.summary, verdict],
            tables={**own.tables, FINDINGS: table},
            diagnostics=_worst(pairs),
            record={**own.record, "log_evidence_by_fit": {kind: fit.log_evidence for kind, fit in fits.items()}},
        )


def _worst(pairs: dict[str, Pair]) -> list[Diagnostic]:
    """Each check, for the fit that does worst on it. The findings rest on all of them."""
    checks: dict[str, list[Diagnostic]] = {}
    for variant, pair in pairs.items():
        for kind, fit in pair.fits.items():
            for check in fit.diagnostics:
                name = f"{check.name} of the {kind} fit" + f" with {variant}" * (variant != PUBLISHED)
                checks.setdefault(check.name, []).append(replace(check, name=name))
    return [max(same, key=lambda check: (not check.passed, check.value)) for same in checks.values()]
