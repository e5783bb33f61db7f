"""The analyses of Thijssen et al., Bioinformatics 34:803 (2018), on a reconstruction of their model."""

from dataclasses import replace
from typing import ClassVar, Literal

import pandas as pd
from pydantic import Field

from inputs import yeast
from inputs.yeast import figures, findings
from inputs.yeast.data import courses_only
from inputs.yeast.equations import CYCLINS, VARIANTS
from metamodel import Diagnostic, Results, Study
from metamodel.analysis.contributions import ALL
from metamodel.analysis.refits import failure_among, stacked
from metamodel.calibration.fit import WRITES
from metamodel.extending import File, Real, Whole
from metamodel.report import Section, Table
from metamodel.store import Store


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
            variants = {one: fit.refit(courses_only(yeast.calibration(one, courses))) for one in VARIANTS}
        if self.compare in ("data", "all"):
            added = fit.contributions(yeast.kinds(calibration))
            kinds, sections = added.fits, [added.section(), figures.by_kind(added)]

        scores = {one: findings.gene_scores(own) for one, own in variants.items()}
        intervals = {kind: findings.intervals(own) for kind, own in kinds.items()}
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
            figures.cyclins(variants, scores, tables["r2.csv"]),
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
