"""Leave-one-out cross-validation of a population, by point or by cell."""

from __future__ import annotations

import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import batched
from typing import TYPE_CHECKING, Annotated, Any, Literal

import pandas as pd
from pydantic import Field
from threadpoolctl import threadpool_limits

from metamodel.batches.workers import cores
from metamodel.choosing.loo import Loo as Loo
from metamodel.diagnostics import Diagnostic, DiagnosticWarning
from metamodel.errors import InputError
from metamodel.population.leaving import Leaving
from metamodel.population.refits import WORST_RHAT
from metamodel.population.team import Team
from metamodel.progress import progress
from metamodel.spec import Spec, Whole

if TYPE_CHECKING:
    from metamodel.population.fit import PopulationFit

type Unit = Literal["point", "cell"]

WORST_ERROR, WORST_SHARE = 0.5, 0.5
NUMBERS = ["elpd_loo", "mcse", "p_loo", "pareto_k", "first_k", "method", "own_share", "refit_rhat"]


class LooOptions(Spec):
    """So many of the fit's `draws` are used, and at most so many `refits` repair an unreliable Pareto k."""

    leave_out: Literal["point", "cell"] = "point"
    draws: Annotated[Whole, Field(ge=400)] = 2400
    refits: Annotated[Whole, Field(ge=0)] = 30
    seed: Annotated[Whole, Field(ge=0)] = 0


def loo(fit: PopulationFit, **given: Any) -> Loo:
    """See `PopulationFit.loo`."""
    options, drawn, data = LooOptions(**given), fit.sample, fit.population.traces.table()
    whole = options.leave_out == "cell"
    if whole and len(drawn.cells) < 2:
        raise InputError("there is only one cell, so none is left to predict it. Leave out points.", ("leave_out",))
    if fit.stochastic:
        name = fit.population.model.name
        raise InputError(f"{name} is stochastic, so one run does not give a draw's likelihood. Compare predictions.")
    leaving = Leaving(drawn, fit.population.clusters, options.draws, options.seed)
    units = pd.DataFrame({"cell": drawn.cells}) if whole else data
    table = pd.concat([units, _estimates(leaving, options.leave_out)], axis=1)
    unreliable = table.pareto_k[(table.pareto_k > leaving.good_k) | (table.own_share > WORST_SHARE)]
    # A refit starts from the fit's chains, so it cannot be trusted where they cannot.
    worst = unreliable.sort_values(ascending=False).index[: 0 if fit.failure else options.refits].tolist()
    for done, row in enumerate(worst):
        label = f"Refitting without a {options.leave_out}, {done + 1} of {len(worst)}"
        found = leaving.refitted(list(drawn.cells).index(table.cell[row]), None if whole else row, label)
        table.loc[row, list(found)] = list(found.values())
    table = table.assign(p_loo=table.within - table.elpd_loo)[[*units, *NUMBERS]]
    checks = [*fit.diagnostics, *_checks(table, leaving.good_k, options)]
    result = Loo(options.leave_out, data, leaving.count, leaving.good_k, checks, table)
    if result.failure:
        warnings.warn(result.failure, DiagnosticWarning, stacklevel=3)
    return result


def _estimates(leaving: Leaving, unit: Unit) -> pd.DataFrame:
    estimate, parts = leaving.cell if unit == "cell" else leaving.values, []
    groups = list(batched(range(leaving.problem.cells), 2 * cores(), strict=False))
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(cores()) as pool, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Input contains infinite")
        for cells in progress(groups, f"Leaving out each {unit}"):
            parts += Team(pool, lambda: None)(partial(estimate, cell) for cell in cells)
    return pd.concat(parts, ignore_index=True)


def _checks(table: pd.DataFrame, good_k: float, options: LooOptions) -> list[Diagnostic]:
    def worst(name: str, values: pd.Series, limit: float, meaning: str) -> list[Diagnostic]:
        if (values := values.dropna()).empty:
            return []
        row = table.loc[values.idxmax()]
        place = f"cell {row.cell}" + (f", {row.channel} at time {row.time:g}" if options.leave_out == "point" else "")
        where = f"It is largest for {place}, and above the limit for {(values > limit).sum()} of {len(table):,}."
        return [Diagnostic(name, float(values.max()), limit, meaning.format(where))]

    refitted, unit = table.method == "refit", options.leave_out
    more = f"Allow more `refits` than {options.refits}, of a fit that passes its own diagnostics."
    tail = f"The shape of the tail of the weights that leave a {unit} out. {{}} {more}"
    share = f"The weight of a draw's own point in the integral over a cell's parameters. {{}} {more}"
    agree = "The chains of each refit must agree. {} Try another seed, or fix parameters that the data leave open."
    error = f"It is large where one {unit} changes the whole fit. {{}} Look for an outlier, or allow more `draws`."
    return [
        *worst("unrepaired Pareto k", table.pareto_k, good_k, tail),
        *worst("own share of a cell's integral", table.own_share[~refitted], WORST_SHARE, share),
        *worst("R-hat of a refit", table.refit_rhat, WORST_RHAT, agree),
        *worst("Monte Carlo error of a refitted elpd", table.mcse[refitted], WORST_ERROR, error),
    ]
