"""Whether the rest of a calibration contradicts a data set or a prior, from the one fit.

If the model is right, then at a draw from the posterior the residuals, as normal scores, are independent standard
normals, and so is each parameter's place in its prior (Johnson, Bayesian Analysis 2:719). Their variance of 1 splits
into C, their covariance over the draws, and that of their posterior mean m, which is therefore I - C. In a linear
Gaussian model m'(I - C)⁻¹m is exactly the chi-square of the data set under a fit that left it out.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc, ndtri, ndtri_exp, stdtr

from metamodel.analysis.divergence import overlap
from metamodel.analysis.predictions import Predictions, predicted
from metamodel.calibration.noise import Noise
from metamodel.diagnostics import check_level, marked
from metamodel.formulas import names
from metamodel.plots import style
from metamodel.plots.estimates import plot_conflicts
from metamodel.priors.base import Floats
from metamodel.report import Figure, Section, Table
from metamodel.report.wording import share

if TYPE_CHECKING:
    from metamodel.calibration import Fit

COLUMNS = ["source", "variable", "time", "overlap", "p", "verdict", "kind", "statistic", "freedom", "p_alone", "note"]
DRAWS, PRIOR_DRAWS, MOST_DIRECTIONS = 4000, 500, 400
MOVED = 0.99
"""The share of the residuals' variance over the draws that lies in the directions in which parameters move them."""

NOTES = {
    "pulled": "The other data sets and the priors pull the parameters away from these data.",
    "scatter": "These data scatter about the fit by more than their noise: the model or the sd is wrong.",
    "parameter": "The data push this parameter to the edge of its prior.",
    "only scatter": "Only the scatter could be tested: nothing else measures what these data determine.",
    "alone": "Nothing else measures what this determines.",
    "unused": "These data have power 0. Predict them as held-out data.",
}


class Outcome(NamedTuple):
    """The test of one source. `cause` is a key of the `NOTES`."""

    statistic: float = math.nan
    freedom: int = 0
    p_alone: float = math.nan
    cause: str = "alone"


def normal_scores(noise: Noise, centre: Floats, sd: Floats) -> Floats:
    """The residuals as standard normals. A power below 1 counts as a wider noise."""
    z = (noise.observed - centre) / sd
    for rows, family, freedom, _ in noise.parts:
        if family in ("laplace", "student-t"):
            size = abs(z[rows])
            tail = -size - math.log(2) if family == "laplace" else np.log(stdtr(freedom, -size).clip(1e-300))
            z[rows] = np.copysign(ndtri_exp(tail), z[rows])
    return np.asarray(z * np.sqrt(noise.powers)[:, None])


def _directions(centred: Floats) -> tuple[Floats, Floats]:
    """The variances and the principal axes, largest first. Those of many values are sought among some of the draws."""
    some = centred[:, :: max(1, centred.shape[1] // MOST_DIRECTIONS)]
    basis = np.linalg.qr(some)[0] if len(centred) > MOST_DIRECTIONS else np.eye(len(centred))
    within = basis.T @ centred
    variance, axes = np.linalg.eigh(within @ within.T / centred.shape[1])
    kept = np.flatnonzero(variance > 1e-12 * max(1.0, variance[-1]))[::-1]
    return variance[kept], basis @ axes[:, kept]


def tested(scores: Floats, effective: float, *, scatter: bool = True) -> Outcome:
    """The test of some scores by value and draw. Without `scatter`, only of the directions that parameters move."""
    mean = scores.mean(axis=1)
    variance, directions = _directions(centred := scores - mean[:, None])
    along, shapes = directions.T @ mean, directions.T @ centred / np.sqrt(variance)[:, None]

    # The split holds draw by draw only if they are normal. Where they are not, the variance of m is taken at its
    # greatest, which is 1.
    error = math.sqrt(2 * (1 + min(variance.sum(), len(mean))) / effective)
    squares = shapes * shapes
    skew, excess = (squares * shapes).mean(axis=1), (squares * squares).mean(axis=1) - 3
    normal = (abs(skew) < 0.3 + 5 / math.sqrt(effective)) & (abs(excess) < 0.5 + 10 / math.sqrt(effective))
    left = np.where(normal & (variance < 1 + 3 * error), np.maximum(1 - variance, 0) + error * variance, 1.0)
    testable = (variance < 1 - 3 * min(error, 0.25)) | (along**2 > 1)
    terms = np.where(testable, along**2 / left, 0.0)

    moved = np.cumsum(variance) - variance < MOVED * variance.sum()
    tests = [Outcome(terms[moved].sum(), int((moved & testable).sum()), cause="pulled")]
    if scatter and moved.sum() < len(mean):
        rest = max(0.0, mean @ mean - along @ along)
        tests.append(Outcome(terms.sum() + rest, len(mean) - int((~testable).sum()), cause="scatter"))
    made = [test._replace(p_alone=float(chdtrc(test.freedom, test.statistic))) for test in tests if test.freedom]
    if not made:
        return Outcome()
    worst = min(made, key=lambda test: (test.p_alone, test.freedom))
    cause = "only scatter" if moved.any() and not tests[0].freedom else worst.cause
    return worst._replace(p_alone=min(1.0, len(made) * worst.p_alone), cause=cause)


def conflict_table(fit: Fit, level: float) -> pd.DataFrame:
    """See `Fit.conflicts`."""
    check_level(level)
    own = Predictions(fit, draws=DRAWS)
    effective = min(float(np.median(fit.sample.convergence[1])), len(own.draws))
    space, points, rows = fit.space, own.likelihood.plan.points, list[dict[str, Any]]()
    prior = pd.DataFrame(space.natural(space.draw(PRIOR_DRAWS, np.random.default_rng(0))), columns=list(space.names))
    before = predicted(own.calibration, prior)[0]

    # An estimated sd stretches all residuals together, which is no direction that a test could use.
    scores = normal_scores(own.noise, own.centre, np.sqrt(np.mean(own.sd**2, axis=1, keepdims=True)))
    for dataset in fit.calibration.datasets:
        at = own.rows(dataset.name)
        estimated = any(symbol.name in space.names for row in at for symbol in names(points[row].sd.formula))
        outcome = tested(scores[at], effective, scatter=not estimated) if dataset.power else Outcome(cause="unused")
        worst = at[np.nan_to_num(abs(scores[at].mean(axis=1))).argmax()]
        row = {"source": dataset.name, "variable": own.points.observable[worst], "time": own.points.time[worst]}
        rows.append(
            row | {"overlap": overlap(own.centre[worst], before[worst]), "kind": "evidence"} | outcome._asdict()
        )
    for name, one in zip(space.names, space.priors, strict=True):
        values = own.draws[name].to_numpy()
        outcome = tested(prior_scores(one.cdf(values))[None], effective)
        row = {"source": f"prior of {name}", "variable": name, "time": math.nan, "kind": "parameter"}
        rows.append(
            row | {"overlap": overlap(values, one.quantile((np.arange(2000) + 0.5) / 2000))} | outcome._asdict()
        )

    table = pd.DataFrame(rows)
    table["p"] = (table.p_alone * table.p_alone.count()).clip(upper=1)
    table["verdict"] = np.select([table.p.isna(), table.p < level], ["untestable", "conflict"], "consistent")
    table["note"] = [_note(row.kind, row.verdict, row.cause) for row in table.itertuples()]
    table = table.sort_values(["p_alone", "statistic"], ascending=[True, False], ignore_index=True)
    return marked(table[COLUMNS], fit.failure)


def prior_scores(shares: Floats) -> Floats:
    """The standard normals below which lie these shares."""
    return np.asarray(ndtri(shares.clip(1e-16, 1 - 1e-16)))


def _note(kind: str, verdict: str, cause: str) -> str:
    if verdict == "conflict":
        return NOTES["parameter" if kind == "parameter" else "pulled" if cause == "pulled" else "scatter"]
    return "" if cause in ("pulled", "scatter") else NOTES[cause]


def conflict_section(table: pd.DataFrame, failure: str = "", level: float = 0.05) -> Section:
    """The data sets of a table of conflicts, and the priors that are contradicted."""
    rows = table[(table.kind == "evidence") | (table.verdict == "conflict")]
    text = (
        "Each data set and each prior is tested against all the rest. If nothing is wrong, the chance of any verdict "
        f"of conflict is at most about {100 * level:g}%. One disagreement usually puts both sides in conflict. The "
        "variable and time are those of the largest residual. Priors are listed only if they are contradicted."
    )
    shown = rows[["source", "verdict", "p", "variable", "time", "note"]].assign(p=rows.p.map(share))
    plotted = rows[rows.p.notna()].head(24)
    bar = level / max(1, table.p.count())
    figure = Figure(
        "conflicts",
        "Beyond the line, which allows for the number of tests, is a conflict.",
        lambda ax: style.warn(plot_conflicts(plotted, bar, ax=ax), failure),
        plotted,
        (3.1, 0.3 + 0.2 * len(plotted)),
    )
    return Section("Conflicts", text, [figure][: len(plotted)], [Table("conflicts-table", "Worst first.", shown)])
