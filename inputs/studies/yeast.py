"""The analyses of Thijssen et al., Bioinformatics 34:803 (2018), on a reconstruction of their model."""

from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar, Literal

import pandas as pd
from pydantic import Field

from inputs import yeast
from inputs.yeast import findings
from inputs.yeast.courses import ALPHA
from inputs.yeast.data import COURSES
from inputs.yeast.equations import CYCLINS, VARIANTS
from metamodel import Calibration, Diagnostic, Fit, Results, Study
from metamodel.analysis import Contributions
from metamodel.analysis.contributions import ALL, against_prior
from metamodel.analysis.refits import failure_among, stacked
from metamodel.calibration.fit import WRITES
from metamodel.report import Figure, Section, Table
from metamodel.spec import File, Real, Whole
from metamodel.store import Store

SHOWN = ("r", "d_m", "d_p_CLN3", "d_p_SWI4", "k_CLN2")
"""The parameters that the paper discusses."""


class Yeast(Study):
    """What time courses and absolute levels each add to a model of the yeast cell cycle."""

    writes: ClassVar[tuple[str, ...]] = (*WRITES, "findings.csv", "r2.csv", "intervals.csv", "rates.csv", "timing.csv")

    variant: Whole = Field(default=4, ge=1, le=4)
    timecourse: File | None = None
    """More time courses: a table of `study`, `gene`, `time_min` and `log2_ratio`."""
    timing: File | None = None
    """Their clocks: a table of `study`, `period_min` and `cln2_peak_min`. Without it they are fitted."""
    compare: Literal["nothing", "variants", "data", "all"] = "nothing"
    """``variants`` fits all four to the time courses, and ``data`` fits this one to each kind of data."""
    rounds: Whole = 6
    minutes: Real | None = None
    """For each fit."""

    def results(self, seed: int) -> Results:
        courses = yeast.time_courses(self.timecourse, self.timing)
        calibration = yeast.calibration(self.variant, courses)
        fit = calibration.fit(seed=seed, rounds=self.rounds, minutes=self.minutes, keep=Store.cache("fits").folder)
        variants, kinds, sections = {self.variant: fit}, {ALL: fit}, []
        if self.compare in ("variants", "all"):
            variants = {one: fit.refit(_courses_only(yeast.calibration(one, courses))) for one in VARIANTS}
        if self.compare in ("data", "all"):
            added = fit.contributions(yeast.kinds(calibration))
            kinds, sections = added.fits, [added.section(), _by_kind(added)]

        scores = {one: _scores(own) for one, own in variants.items()}
        intervals = {kind: _intervals(own) for kind, own in kinds.items()}
        rates = {kind: own.compare(yeast.held_out(self.variant)) for kind, own in kinds.items()}
        narrow = {kind: int(own.under_half.sum()) for kind, own in intervals.items()}
        found = [*findings.of_variants({one: own[own.gene.isin(CYCLINS)] for one, own in scores.items()})]
        if self.variant == 4:
            found += findings.of_intervals(narrow, len(calibration.model.parameters))
            found += findings.of_rates({kind: own.table for kind, own in rates.items()})

        failures = {kind: own.failure for kind, own in kinds.items()}
        r2 = {str(one): own for one, own in scores.items()}
        tables = {
            "findings.csv": (verdicts := pd.DataFrame(found)),
            "r2.csv": stacked(r2, "variant", {str(one): own.failure for one, own in variants.items()}),
            "intervals.csv": stacked(intervals, "datasets", failures),
            "rates.csv": stacked({kind: own.table for kind, own in rates.items()}, "datasets", failures),
            "timing.csv": courses[["study", "period_min", "cln2_peak_min"]].drop_duplicates(),
        }
        sections = [
            Section("The paper's findings", (), (), [Table("findings", "Beside those of this run.", verdicts)]),
            _cyclins(variants, scores, tables["r2.csv"]),
            *sections,
            rates[ALL].section("Held-out rates, per second"),
        ]
        others = {f"variant {one}": own for one, own in variants.items()} | kinds
        failed = {label: own for label, own in others.items() if own.failure and own is not fit}
        meaning = failure_among(failed) or "Each fit that is compared with this one has the same checks."
        check = Diagnostic("the number of other fits that failed", len(failed), 0, meaning)
        results = fit.results()
        summary = [
            f"Variant {self.variant}, with the time courses {', '.join(courses['study'].unique())}.",
            f"{verdicts.agrees.sum()} of the {len(verdicts)} findings of the paper that this run tests agree.",
        ]
        return replace(
            results,
            name="The yeast cell cycle",
            doc="The equations and the bounds are reconstructed from the main text of Thijssen et al. (2018).",
            summary=[*summary, *results.summary],
            tables={**results.tables, **tables},
            sections=[*sections, *results.sections],
            diagnostics=[*results.diagnostics, *[check] * (self.compare != "nothing")],
            inputs=self,
        )


def _courses_only(calibration: Calibration) -> Calibration:
    return calibration.only(*yeast.kinds(calibration)[COURSES])


def _scores(fit: Fit) -> pd.DataFrame:
    """Of each gene's time courses, without its absolute levels."""
    scores = fit.predictive(_courses_only(fit.calibration).datasets).scores("observable")
    scores.insert(0, "gene", scores.observable.str.removeprefix("m_"))
    return scores[["gene", "count", "r2", "r2_q05", "r2_q95", "r2_spline"]]


def _intervals(fit: Fit) -> pd.DataFrame:
    """Of the model's own parameters, which every kind of data shares."""
    table = against_prior(fit).assign(under_half=lambda own: own.range_share < 0.5)
    return table[table.parameter.isin(fit.calibration.model.parameters)]


def _cyclins(variants: Mapping[int, Fit], scores: Mapping[int, pd.DataFrame], table: pd.DataFrame) -> Section:
    """The paper's figure 3."""
    figures = []
    for variant, fit in variants.items():
        predictive = fit.predictive()
        for row in scores[variant].itertuples():
            if row.gene in CYCLINS and (name := f"{ALPHA} {row.gene}") in predictive.panels:
                caption = f"Variant {variant}, {row.gene}: R² {row.r2:.2f}, and {row.r2_spline:.2f} for a spline."
                figures.append(replace(predictive.figure(name, caption=caption), name=f"variant-{variant}-{row.gene}"))
    text = [f"Variant {variant} has {VARIANTS[variant]}." for variant in variants]
    note = f"The plots show {ALPHA}. R² is over all the time courses, against a separate mean for each."
    return Section("The cyclins", [" ".join(text), note], figures, [Table("r2", "The median and 90% interval.", table)])


def _by_kind(added: Contributions) -> Section:
    """The paper's figures 4 and 5A. A fit that lacks a data set lacks its scale too, so all take the whole fit's."""
    scales = added.fit.draws().median()
    shown = added.fit.calibration.only(f"{ALPHA} CLN3", "Holstege1998").datasets
    datasets = [dataset.replace(sd=scales[dataset.each("sd")[0].name]) for dataset in shown]
    predictions = {kind: fit.predictive(datasets) for kind, fit in added.fits.items()}
    figures = [
        replace(predictive.figure(name, caption=f"{name}, as predicted from {kind}."), name=f"{kind}-{name}")
        for name in predictions[ALL].panels
        for kind, predictive in predictions.items()
    ]
    numbers = added.table[added.table.parameter.isin(SHOWN)]
    figures.append(Figure("by-kind", "90% intervals.", lambda ax: added.plot_intervals(SHOWN, ax=ax), numbers))
    return Section("Each kind of data alone", (), figures)
