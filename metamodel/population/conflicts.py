"""Whether the data contradict a population's priors, from the one fit.

If the model is right, a draw from the posterior is a draw from the prior (Johnson, Bayesian Analysis 2:719). So, given
its clustering, the squares of the clusters' coordinates add up to a chi-square, and so do those of their spreads over
the prior's scale. Each draw thus has a p that is uniform. By Markov's inequality, twice the median of those is a valid
p too, whatever the shape of the posterior.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc, ndtri

from metamodel.analysis.conflicts import COLUMNS
from metamodel.analysis.divergence import overlap
from metamodel.diagnostics import check_level, marked
from metamodel.population.chains import States
from metamodel.population.kernel.arrays import Flags, Floats
from metamodel.population.problem import Problem

if TYPE_CHECKING:
    from metamodel.population.fit import PopulationFit

_NORMAL = ndtri((np.arange(2000) + 0.5) / 2000)
NOTES = {
    "median": "The data put the clusters' medians far out in this prior. Check its source and unit, or widen it.",
    "shared": "The data put this parameter far out in its prior. Check its source and unit, or widen it.",
    "spread": "The cells of a cluster differ by more than this prior allows. Give a larger spread, or more clusters.",
    "noise": "The residuals are not like the noise that this prior expects. Check the model and the sd.",
}


def conflict_table(fit: PopulationFit, level: float) -> pd.DataFrame:
    """See `PopulationFit.conflicts`."""
    check_level(level)
    table = pd.DataFrame(_tests(fit.sample.problem, fit.sample.states.flat())).assign(time=np.nan)
    table["p"] = (table.p_alone * len(table)).clip(upper=1)
    table["verdict"] = np.where(table.p < level, "conflict", "consistent")
    table["note"] = table.kind.map(NOTES).where(table.p < level, "")
    table = table.sort_values(["p_alone", "statistic"], ascending=[True, False], ignore_index=True)
    return marked(table[COLUMNS], fit.failure)


def _tests(problem: Problem, states: States) -> Iterator[dict[str, Any]]:
    prior, occupied, one = problem.prior, states.sizes > 0, np.ones((len(states.labels), 1), bool)
    for row, name in enumerate(problem.names):
        if row < prior.unshared:
            yield _test(f"prior of {name}", name, "median", states.centres[..., row], occupied)
        else:
            yield _test(f"prior of {name}", name, "shared", states.centres[:, :1, row], one)
        if row < len(prior.spreads):
            scores = states.spreads[..., row] / prior.spreads[row]
            yield _test(f"prior of the spread of {name}", name, "spread", scores, occupied)
    for row, name in enumerate(problem.noise_names):
        if np.ptp(problem.data.noise.bounds[row]):
            yield _test(f"prior of {name}", name, "noise", states.noise[:, [row]], one)


def _test(source: str, variable: str, kind: str, scores: Floats, counted: Flags) -> dict[str, Any]:
    """The `scores` are by draw and cluster. The statistic is that of the draw with the median p."""
    squares, freedom = (np.where(counted, scores, 0.0) ** 2).sum(axis=1), counted.sum(axis=1)
    chances = chdtrc(freedom, squares)
    middle = np.lexsort((-squares, chances))[len(chances) // 2]
    return {
        "source": source,
        "variable": variable,
        "overlap": overlap(scores[counted], abs(_NORMAL) if kind == "spread" else _NORMAL),
        "kind": kind,
        "statistic": squares[middle],
        "freedom": freedom[middle],
        "p_alone": min(1.0, 2 * chances[middle]),
    }
