"""Cross-validation of a metamodel: the density of each fold of its evidence, given all the rest."""

from dataclasses import replace
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from pydantic import Field
from scipy.special import logsumexp

from metamodel.choosing.likelihood import log_likelihood
from metamodel.choosing.loo import Loo
from metamodel.diagnostics import Diagnostic
from metamodel.errors import InputError
from metamodel.graph import Graph
from metamodel.inference import Posterior
from metamodel.inference.engines import solve
from metamodel.inference.exact import ExactSolution
from metamodel.inference.marginals import Floats
from metamodel.inference.nonlinear.engines import _solve
from metamodel.inference.nonlinear.solution import DrawnSolution
from metamodel.inference.nonlinear.weights import EVEN, share
from metamodel.progress import progress
from metamodel.spec import Spec, Whole

GOOD_K, FEWEST_EFFECTIVE = 0.7, 100
UNITS = {"point": "point", "block": "block", "dataset": "data set"}


class HeldOut(Spec):
    """Each data set has so many `blocks`, and at most so many `refits` repair unreliable weights."""

    leave_out: Literal["point", "block", "dataset"] = "point"
    blocks: Annotated[Whole, Field(ge=2)] = 5
    refits: Annotated[Whole, Field(ge=0)] = 30
    seed: Annotated[Whole, Field(ge=0)] = 0


def held_out(posterior: Posterior, points: pd.DataFrame, options: HeldOut, name: str) -> Loo:
    """Of the `points` in their folds. Fitted surrogates stay as they are."""
    solution, folds = posterior.fitted, [own for _, own in points.groupby("fold")]
    checks: list[Diagnostic] = []
    if isinstance(solution, DrawnSolution):
        table = _drawn(solution, folds, options, checks, name)
    else:
        rests = (_without(solution.graph, own) for own in progress(folds, f"Leaving data out of {name}"))
        found = [solution.log_evidence - ExactSolution(rest, proper=False).log_evidence for rest in rests]
        table = pd.DataFrame({"elpd_loo": found, "method": "exact", "pareto_k": np.nan, "first_k": np.nan})
    about = points.groupby("fold").agg(
        dataset=("dataset", "first"), first=("time", "min"), last=("time", "max"), values=("value", "size")
    )
    table = about.reset_index(drop=True).join(table)
    table["elpd_loo"] += points.groupby("fold").jacobian.sum().to_numpy()
    for dataset in table.dataset[~np.isfinite(table.elpd_loo)][:1]:
        raise InputError(
            f"the rest of the metamodel gives no density for {dataset}. Give every input a prior; and with trust "
            "below 1, give evidence an sd above 0, and make its windows references."
        )
    draws = len(solution.values) if isinstance(solution, DrawnSolution) else 0
    data = points[["dataset", "time", "value"]]
    return Loo(UNITS[options.leave_out], data, draws, GOOD_K, [*posterior.diagnostics, *checks], table)


def _drawn(
    solution: DrawnSolution, folds: list[pd.DataFrame], options: HeldOut, checks: list[Diagnostic], name: str
) -> pd.DataFrame:
    """By importance sampling where that is reliable, and otherwise by inferring again. This adds to the `checks`."""
    graph, staged = solution.graph, solution.engine == "staged"
    if staged:  # its draws follow no joint density, so no weights can take data out of them
        table = pd.DataFrame([_UNKNOWN] * len(folds))
    else:
        table = pd.DataFrame([_weighed(-log_likelihood(solution, own, graph), -1) for own in folds])
    table = table.assign(method="PSIS", first_k=table.pareto_k)
    needed = int(table.elpd_loo.isna().sum())
    if needed > options.refits:
        raise InputError(
            f"{needed:,} parts each need an inference of their own, but only {options.refits} are allowed. "
            "Allow more `refits`, or give leave_out='block'."
        )
    unreliable = table[(table.pareto_k > GOOD_K) | (table.effective < FEWEST_EFFECTIVE)]
    worst = unreliable.sort_values("effective").index[: options.refits].tolist()
    level, found = _solve(graph, options.seed, None)[1] if worst and not staged else np.nan, list[Diagnostic]()
    for row in progress(worst, f"Inferring {name} without each {UNITS[options.leave_out]}"):
        rest = _without(graph, folds[row], drop=True)
        if staged:
            again = solve(rest, options.seed)
            assert isinstance(again, DrawnSolution)
            new = _weighed(log_likelihood(again, folds[row], graph), 1)
        else:
            again, less = _solve(rest, options.seed, None)
            new = {"elpd_loo": level - less, "pareto_k": np.nan, "effective": np.nan}
        table.loc[row, [*new, "method"]] = [*new.values(), "refit"]
        found += again.diagnostics
    failed = {check.name: check for check in sorted(found, key=lambda check: check.value) if not check.passed}
    checks += [replace(check, name=f"{check.name} in a refit") for check in failed.values()]
    if table.pareto_k.notna().any():
        remedy = "Leave out smaller parts." if staged else f"Allow more `refits` than {options.refits}."
        checks += [
            Diagnostic("unrepaired Pareto k", table.pareto_k.max(), GOOD_K, f"The weights have a heavy tail. {remedy}"),
            Diagnostic(
                "Monte Carlo error of a part's elpd",
                table.effective.min() ** -0.5,
                FEWEST_EFFECTIVE**-0.5,
                f"Few draws are effective. {remedy}",
            ),
        ]
    return table.drop(columns="effective")


_UNKNOWN = {"elpd_loo": np.nan, "pareto_k": np.inf, "effective": 0.0}


def _weighed(logs: Floats, sign: int) -> dict[str, Any]:
    """`sign` times the log of the mean weight. With the inverse likelihood as weights, that is PSIS."""
    if np.isnan(logs).any() or not np.isfinite(logs.max()):
        return _UNKNOWN
    logs = np.maximum(logs, logs.max() - 700)
    if share(logs) >= EVEN:
        smooth, shape = logs - logsumexp(logs), 0.0
    else:
        from arviz_stats.base import array_stats

        smooth, shape = array_stats.psislw(-logs)
    elpd = logsumexp(smooth - logs) if sign < 0 else logsumexp(logs) - np.log(len(logs))
    return {"elpd_loo": float(elpd), "pareto_k": float(shape), "effective": share(smooth) * len(logs)}


def _without(graph: Graph, fold: pd.DataFrame, *, drop: bool = False) -> Graph:
    """An infinite sd lets the exact engine keep its plan. For the others, the rows must `drop` out."""
    factors: list[Any] = list(graph.factors)
    for index, own in fold.groupby("factor"):
        factor = factors[index]
        kept = ~np.isin(np.arange(len(factor.positions)), own.row)
        if not drop:
            factors[index] = replace(factor, sds=np.where(kept, np.nan if factor.sds is None else factor.sds, np.inf))
        elif kept.any():
            sds = None if factor.sds is None else factor.sds[kept]
            factors[index] = replace(factor, positions=factor.positions[kept], values=factor.values[kept], sds=sds)
        else:
            factors[index] = None
    return replace(graph, factors=tuple(filter(None, factors)))
