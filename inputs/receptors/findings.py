"""Each finding of Huber and Finley, tested as they test it."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from inputs.receptors.fits import KINDS, PUBLISHED, Pair
from inputs.receptors.models import EGFR_BINDINGS, GPCR_BINDINGS, egfr, gpcr
from metamodel.priors.base import Floats

LEVEL, PRIOR_SETS = 0.05, 1000
FEWEST = 6
"""With fewer pairs, a signed-rank test cannot reach the level."""


class Finding(NamedTuple):
    figure: str
    paper: str
    here: str
    p: float
    agrees: bool


class KdErrors(NamedTuple):
    """In decades from the reported Kd: of the ten predictions, and of many sets of ten draws from the priors."""

    table: pd.DataFrame
    prior: Floats


def kd_errors(seed: int) -> KdErrors:
    """Both models' binding reactions together."""
    rows, prior = [], []
    for index, (model, bindings) in enumerate([(gpcr(), GPCR_BINDINGS), (egfr(), EGFR_BINDINGS)]):
        draws = model.draw_parameters(PRIOR_SETS, seed=2 * seed + index)
        for name, one in bindings.items():
            reported = model.parameters[one.off].nominal / model.parameters[one.on].nominal
            rows.append((model.name, name, reported, one.predicted, one.ranking_score))
            prior.append(abs(np.log10(draws[one.off] / draws[one.on] / reported)))
    table = pd.DataFrame(rows, columns=["model", "reaction", "reported", "predicted", "ranking_score"])
    return KdErrors(table.assign(error=abs(np.log10(table.predicted / table.reported))), np.transpose(prior))


def findings(pairs: Mapping[str, Pair], errors: KdErrors) -> pd.DataFrame:
    """A row for each finding and variant. All tests are two-sided."""
    found = {name: [*_of_rates(pair), _of_held_out(pair)] for name, pair in pairs.items()}
    found[PUBLISHED] = [*_of_predictor(errors), *found[PUBLISHED], *_of_shifts(pairs[PUBLISHED])]
    return pd.DataFrame([{"variant": name, **one._asdict()} for name, own in found.items() for one in own])


def _of_predictor(errors: KdErrors) -> Iterator[Finding]:
    table, prior = errors
    # The paper draws one set from the priors, and the verdict on one set is luck.
    p = stats.mannwhitneyu(table.error.to_numpy()[None], prior, axis=1, method="exact").pvalue
    here = (
        f"mean error {table.error.mean():.2f} decades, against {prior.mean():.2f}; Mann-Whitney is significant for "
        f"{np.mean(p < LEVEL):.0%} of {len(p):,} sets of draws, and p is their median"
    )
    nearer = bool(table.error.mean() < prior.mean() and np.median(p) < LEVEL)
    paper = "The ten predicted Kd are significantly nearer the reported ones than draws from the prior are."
    yield Finding("4a", paper, here, float(np.median(p)), nearer)

    folded = table.dropna(subset="ranking_score")
    rho, p = stats.spearmanr(folded.ranking_score, folded.error)
    paper = "Their error falls significantly as the ranking score rises."
    yield Finding("4b", paper, f"Spearman's rho {rho:.2f}, n = {len(folded)}", p, bool(rho < 0 and p < LEVEL))


def _of_rates(pair: Pair) -> Iterator[Finding]:
    off, on, other = (pair.rates[pair.rates.kind == kind] for kind in KINDS)
    bits, tested = [rows.kl_bits.median() for rows in (off, on, other)], len(off) >= FEWEST
    paper = "The predictions add most to off rates, less to on rates and least to the rest."
    here = "median bits: " + ", ".join(f"{kind} {value:.3f}" for kind, value in zip(KINDS, bits, strict=True))
    yield Finding("5b", paper, here, np.nan, bool(bits[0] > bits[1] > bits[2]))
    if tested:
        p, wider = stats.wilcoxon(off.kl_bits.to_numpy(), on.kl_bits.to_numpy()).pvalue, pair.decades > 0
        more = int((off.kl_bits.to_numpy() > on.kl_bits.to_numpy()).sum())
        paper = f"Off rates gain {'no longer ' * wider}significantly more than on rates."
        here = f"more in {more} of {len(off)} reactions; signed-rank test"
        yield Finding("5b", paper, here, p, bool(bits[0] > bits[1] and p < LEVEL) != wider)

    before, after = off.baseline.median(), off.augmented.median()
    p = stats.wilcoxon(off.baseline, off.augmented).pvalue if tested else np.nan
    how = "one reaction allows no test"
    if tested:
        how = f"signed-rank test; a paired t-test gives {stats.ttest_rel(off.baseline, off.augmented).pvalue:.2g}"
    paper = f"The error of the off rates falls{' significantly' * tested}."
    here = f"median error from {before:.2f} to {after:.2f} decades; {how}"
    yield Finding("5c", paper, here, p, bool(after < before and not p >= LEVEL))


def _of_held_out(pair: Pair) -> Finding:
    before, after = (one.scores().rmse.item() for one in pair.predictions.values())
    sd = float(np.sqrt(np.mean(pair.predictions["baseline"].table.sd ** 2)))
    here = f"{pair.held_out.name}: RMSE from {before:.3g} to {after:.3g}, with sd {sd:.3g}"
    paper = "The held-out error changes by less than the sd of the data."
    return Finding("6c", paper, here, np.nan, bool(abs(after - before) <= sd))


def correlations(pair: Pair) -> pd.DataFrame:
    """Spearman's, of the outputs' shifts with their responses to each kind of rate."""
    rows = [(kind, *stats.spearmanr(pair.shifts[kind], pair.shifts["shift"])) for kind in KINDS]
    return pd.DataFrame(rows, columns=["kind", "rho", "p"]).set_index("kind")


def _of_shifts(pair: Pair) -> Iterator[Finding]:
    table = correlations(pair)
    for kind in pair.case.correlated:
        rho, p = table.loc[kind]
        paper = f"The shift of an output rises significantly with its sensitivity to the {kind} rates."
        yield Finding("7b", paper, f"Spearman's rho {rho:.2f}, n = {len(pair.shifts)}", p, bool(rho > 0 and p < LEVEL))
    if len(pair.case.correlated) < len(KINDS):
        here = "rho: " + ", ".join(f"{kind} {rho:.3f}" for kind, rho in table.rho.items())
        paper = "That correlation falls from off rates to on rates to the rest."
        yield Finding("7b", paper, here, np.nan, bool(table.rho.is_monotonic_decreasing))
