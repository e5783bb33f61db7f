"""Rival modes: values far from a cell's posterior that fit its trace about as well, so that the trace did not choose.

The candidates are the modes that the sampler found, and the posterior with two values exchanged. The sampler's search
feels the prior, and so can slide off a mode that only a shallow pass parts from a likelier one.
"""

from __future__ import annotations

from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from metamodel.diagnostics import marked
from metamodel.population.atlas import likelihoods
from metamodel.population.kernel.arrays import Flags, Floats, Indices
from metamodel.population.kernel.charts import UNUSED
from metamodel.population.learning import effort_for
from metamodel.population.pointwise import evenly
from metamodel.population.problem import Problem

if TYPE_CHECKING:
    from metamodel.population.fit import PopulationFit

DRAWS, MOST = 32, 3
MARGIN, VALLEY = 3.0, 2.0
"""In log likelihood, the most that a rival is below the best draw, and the least that the way there dips."""
FAR = 2.0
"""A value differs if it is outside the 90% interval, and so many of the problem's `reach` from the median."""


def rival_table(fit: PopulationFit) -> pd.DataFrame:
    """See `PopulationFit.rivals`."""
    problem, every = fit.sample.problem, np.arange(fit.sample.problem.cells)
    noise = problem.noise(np.median(fit.states.noise, axis=0, keepdims=True))
    draws = evenly(fit.sample.states, DRAWS).points.swapaxes(0, 1)
    heights = likelihoods(problem, noise, every, draws)
    best, top = draws[every, heights.argmax(axis=1)], heights.max(axis=1)

    # What the traces leave open anyway has a ridge of such values, and is named by the identifiability.
    identified = np.isin(problem.names, fit.identifiability().query("verdict == 'identified'").parameter)
    modes = fit.sample.learned.charts.at(np.s_[:, : effort_for(problem.cells).modes])
    found = np.where(modes.levels[..., None] > UNUSED, modes.centres, best[:, None])
    points = np.concatenate([found, _exchanged(problem, best, identified)], axis=1)
    low, median, high = quantiles = np.quantile(fit.states.points, [0.05, 0.5, 0.95], axis=0)[:, :, None]
    differs = ((points < low) | (points > high)) & (abs(points - median) > FAR * problem.reach)

    ratios = np.full(points.shape[:2], -np.inf)
    if (far := (differs & identified).any(axis=2)).any():
        cells, shares = far.nonzero()[0], np.linspace(0.25, 1, 4)[:, None]
        way = likelihoods(problem, noise, cells, best[cells, None] + shares * (points - best[:, None])[far, None])
        way -= top[cells, None]
        # With no valley on the way, it is the posterior's own mode, from which the prior has merely pulled the cell.
        apart = way.min(axis=1) < np.minimum(way[:, -1], 0) - VALLEY
        ratios[far] = np.where(apart & (way[:, -1] > -MARGIN), way[:, -1], -np.inf)
    ratios[~_borne_out(fit, differs & identified, ratios > -np.inf)] = -np.inf
    chances = ratios - ((points / problem.usual) ** 2).sum(axis=2) / 2
    cells, ranks, chosen = _distinct(chances, np.sign(points - median) * (differs & identified))

    rows = fit.rows()
    by_rival = {"cell": np.array(fit.sample.cells)[cells], "cluster": fit.clustering.reference[cells] + 1}
    by_rival |= {"rival": ranks + 1, "log_likelihood_ratio": ratios[cells, chosen]}
    by_parameter = {"value": problem.natural(points[cells, chosen])}
    by_parameter |= dict(zip(("q05", "q50", "q95"), problem.natural(quantiles[:, cells, 0]), strict=True))
    table = {key: column.repeat(len(rows)) for key, column in by_rival.items()}
    table |= {"parameter": np.tile(list(rows), len(cells))}
    for key, column in (*by_parameter.items(), ("differs", differs[cells, chosen])):
        table[key] = column[:, list(rows.values())].ravel()
    return marked(pd.DataFrame(table), fit.failure)


def _exchanged(problem: Problem, points: Floats, among: Flags) -> Floats:
    """By cell and pair of parameters, of which one is `among` these, its point with their values exchanged."""
    grid = np.linspace(-50, 50, 5001)
    pairs = [pair for pair in combinations(range(len(among)), 2) if among[list(pair)].any()]
    table, values = problem.natural(np.tile(grid[:, None], len(among))), problem.natural(points)
    exchanged = points[:, None].repeat(len(pairs), axis=1)
    for index, pair in enumerate(pairs):
        for one, other in (pair, pair[::-1]):
            exchanged[:, index, one] = np.interp(values[:, other], table[:, one], grid)
    return exchanged


def _borne_out(fit: PopulationFit, differs: Flags, rivals: Flags) -> Flags:
    """A parameter that cells have in common can differ only if it does in a rival of each of them."""
    prior, clusters = fit.sample.problem.prior, fit.clustering.reference
    open_to, kept = (differs & rivals[..., None]).any(axis=1), rivals.copy()
    for row in range(len(prior.spreads), differs.shape[2]):
        groups = clusters if row < prior.unshared else np.zeros_like(clusters)
        kept &= ~(differs[..., row] & np.isin(groups, groups[~open_to[:, row]])[:, None])
    return kept


def _distinct(chances: Floats, directions: Floats) -> Indices:
    """The cell, rank and place of each cell's most probable rivals, with no two that differ in the same directions."""
    found = []
    for cell, (own, signs) in enumerate(zip(chances.copy(), directions, strict=True)):
        for rank in range(MOST):
            if own.max() > -np.inf:
                found.append((cell, rank, first := own.argmax()))
                own[(signs == signs[first]).all(axis=1)] = -np.inf
    return np.array(found, np.int64).reshape(-1, 3).T
