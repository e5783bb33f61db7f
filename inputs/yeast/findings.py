"""The paper's findings, each with the test of whether a fit agrees."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import pandas as pd

from inputs.yeast.data import ABSOLUTE, COURSES, courses_only
from metamodel import Fit
from metamodel.analysis.contributions import ALL, against_prior

ADEQUATE = 0.3
"""The R² above which the paper calls a cyclin explained."""
NARROW, PARAMETERS = {ABSOLUTE: 1, COURSES: 14, ALL: 45}, 54
"""The paper's counts."""


class Finding(NamedTuple):
    finding: str
    paper: str
    here: str
    agrees: bool
    agrees_if: str


def gene_scores(fit: Fit) -> pd.DataFrame:
    """Of each gene's time courses, without its absolute levels."""
    scores = fit.predictive(courses_only(fit.calibration).datasets).scores("observable")
    scores.insert(0, "gene", scores.observable.str.removeprefix("m_"))
    return scores[["gene", "count", "r2", "r2_q05", "r2_q95", "r2_spline"]]


def intervals(fit: Fit) -> pd.DataFrame:
    """Of the model's own parameters, which every kind of data shares."""
    table = against_prior(fit).assign(under_half=lambda own: own.range_share < 0.5)
    return table[table.parameter.isin(fit.calibration.model.parameters)]


def _span(values: pd.Series[float]) -> str:
    return f"from {values.min():.2f} to {values.max():.2f}"


def of_variants(scores: Mapping[int, pd.DataFrame]) -> Iterator[Finding]:
    """From the `r2` and `r2_spline` of the four cyclins, in whichever variants were fitted."""
    if (first := scores.get(1)) is not None:
        failed = first.r2.max() < ADEQUATE
        yield Finding(
            "Variant 1 explains no cyclin: R²", "from 0.07 to 0.19", _span(first.r2), failed, "all are under 0.3"
        )
    if (last := scores.get(4)) is not None:
        explained, share = last.r2.min() > ADEQUATE, last.r2 / last.r2_spline
        yield Finding("Variant 4 explains every cyclin: R²", "over 0.3", _span(last.r2), explained, "all are over 0.3")
        yield Finding("Its share of a spline's R²", "0.65 or more", _span(share), share.min() >= 0.65, "all reach 0.65")
    spline = next(iter(scores.values())).r2_spline
    within = spline.between(0.46, 0.72).all()
    yield Finding("R² of a spline for the cyclins", "from 0.46 to 0.72", _span(spline), within, "all are in that range")


def of_intervals(narrow: Mapping[str, int], count: int) -> Iterator[Finding]:
    """From how many of `count` parameters each kind of data confines to half the prior's range."""
    for kind, found in narrow.items():
        yield Finding(
            f"Intervals under half the prior's range, with {'both kinds of data' if kind == ALL else kind}",
            f"{NARROW[kind]} of {PARAMETERS}",
            f"{found} of {count}",
            abs(found / count - NARROW[kind] / PARAMETERS) <= 0.15,
            "the shares differ by at most 0.15",
        )
    if narrow.keys() == NARROW.keys():
        paper, here = (f"{own[ALL]} against {own[ABSOLUTE]} + {own[COURSES]}" for own in (NARROW, narrow))
        more = narrow[ALL] > narrow[ABSOLUTE] + narrow[COURSES]
        yield Finding("Both kinds confine more than each does alone", paper, here, more, "it is more than the sum")


def of_rates(tables: Mapping[str, pd.DataFrame]) -> Iterator[Finding]:
    """From the table of `Fit.compare` with the held-out rates, for each kind of data that was fitted."""

    def rows(rate: str, kind: str = ALL) -> pd.DataFrame:
        return tables[kind][tables[kind].quantity.str.startswith(rate)]

    for rate, paper in (("degradation", "from -0.5 to 0.5"), ("transcription", "the same order")):
        ratios, what = rows(rate).log10_ratio, f"mRNA {rate} has the measured order: log10 of the ratios"
        yield Finding(what, paper, _span(ratios), ratios.abs().max() < 1, "all are between -1 and 1")
    inside = rows("transcription").inside
    what, here = "Measured transcription rates in their 90% interval", f"{inside.sum()} of {len(inside)}"
    yield Finding(what, "7 of 8", here, (~inside).sum() <= 1, "at most one is outside")

    rate, excess = rows("translation").q50.iloc[0], rows("translation").log10_ratio.median()
    what = "Translation, in proteins per mRNA and second"
    yield Finding(what, "about 1", f"{rate:.2g}", 1 / 3 < rate < 3, "it is within a factor of 3")
    what = "Translation is too high: log10 of the median ratio"
    yield Finding(what, "about 2", f"{excess:.2f}", round(excess) == 2, "it rounds to 2")
    if tables.keys() == NARROW.keys():
        own = {kind: rows("translation", kind) for kind in tables}
        shown = [kind for kind, table in own.items() if table.q05.iloc[0] > table.measured.median()]
        what = "Data whose 90% interval is above the median measured translation"
        yield Finding(what, ALL, ", ".join(shown) or "none", shown == [ALL], "neither kind shows it alone")
