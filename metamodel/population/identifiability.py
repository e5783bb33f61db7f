"""Which parameters the traces leave open, from the Fisher information at some draws of the posterior.

No prior enters it, so neither a tight prior nor a conflict misleads. A change is measured in a unit that does not
shrink with the prior: a factor of e, or the size of the value on a linear scale, or the prior's sd if that is more.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.linalg import qr
from scipy.sparse.csgraph import connected_components

from metamodel.calibration.likelihood import Likelihood
from metamodel.diagnostics import marked
from metamodel.population.kernel.arrays import Floats, Indices
from metamodel.population.pointwise import Cell, evenly
from metamodel.population.problem import Problem
from metamodel.population.scales import slopes
from metamodel.progress import progress
from metamodel.report.wording import listed

if TYPE_CHECKING:
    from metamodel.population.fit import PopulationFit

DRAWS, STEP = 7, 1e-3
FIRM, OPEN, WIDEST = 0.25, 0.5, 10.0
"""In those units, the sd up to which a combination is fixed, that beyond which a parameter is open, and the most."""


def _information(cell: Cell, points: Floats, units: Floats) -> Floats:
    """By draw, about the parameters in their `units`."""
    size, problem = points.shape[1], cell.problem
    rates = (_scaled(problem, points + 0.01) - _scaled(problem, points - 0.01)) / (0.02 * units)
    shifts = (STEP / np.maximum(rates, STEP))[:, None] * np.eye(size)
    near = points[:, None] + np.concatenate([np.zeros((len(points), 1, size)), shifts, -shifts], axis=1)
    values, predicted = _scaled(problem, near), cell.predicted(near.reshape(-1, size)).reshape(*near.shape[:2], -1)
    spans = np.linalg.diagonal(values[:, 1 : size + 1] - values[:, size + 1 :]) / units
    changes = (predicted[:, 1 : size + 1] - predicted[:, size + 1 :]) / np.maximum(spans, 1e-300)[..., None]
    return np.nan_to_num(cell.information(predicted[:, 0], np.nan_to_num(changes, posinf=0, neginf=0).swapaxes(0, 1)))


def _scaled(problem: Problem, points: Floats) -> Floats:
    """The values, or their logarithms where they span decades."""
    values = problem.natural(points)
    return np.asarray(np.log(values, out=values, where=problem.prior.scales.logarithmic))


def identifiability_table(fit: PopulationFit) -> pd.DataFrame:
    """See `PopulationFit.identifiability`."""
    if fit.stochastic:  # its differences would be noise, and would pass for information
        unknown = {"parameter": list(fit.rows()), "verdict": "not judged", "relative_sd": np.nan, "combination": ""}
        return marked(pd.DataFrame(unknown), fit.failure)
    problem, states = fit.sample.problem.changed(Likelihood.exact), evenly(fit.sample.states, DRAWS)
    scales, size = problem.prior.scales, len(problem.names)
    sizes = np.median(abs(problem.natural(states.points)), axis=(0, 1))
    units = np.maximum(np.where(scales.logarithmic, 1.0, sizes), slopes(scales))
    cells = progress(range(problem.cells), "Judging what the traces determine")
    single = np.stack([_information(Cell(problem, i, states.noise), states.points[:, i], units) for i in cells], 1)

    covariances = np.concatenate([_covariances(*pair, problem) for pair in zip(single, states.labels, strict=True)])
    sd = np.sqrt(np.median(np.linalg.diagonal(covariances), axis=0))
    fixed, unsure = np.full(size, "", dtype=object), np.flatnonzero(sd > OPEN)
    for members, firm in _ridges(covariances[:, unsure[:, None], unsure]):
        rows = unsure[members]
        logarithmic = bool(scales.logarithmic[rows].all())
        for powers in _sparse(firm / units[rows] if logarithmic else firm):
            used = rows[powers != 0]
            names = [problem.names[row] for row in used]
            text = _product(names, powers[powers != 0]) if logarithmic else f"a combination of {listed(names, 8)}"
            fixed[used] = [f"{earlier}; {text}" if earlier else text for earlier in fixed[used]]
    table = {
        "parameter": problem.names,
        "verdict": np.select([fixed != "", sd > OPEN], ["only in combination", "unidentified"], "identified"),
        "relative_sd": sd,
        "combination": fixed,
    }
    return marked(pd.DataFrame(table).iloc[list(fit.rows().values())].reset_index(drop=True), fit.failure)


def _inverse(information: Floats) -> Floats:
    values, vectors = np.linalg.eigh(information)
    return np.asarray((vectors / (values.clip(0) + WIDEST**-2)[..., None, :]) @ vectors.mT)


def _covariances(information: Floats, labels: Indices, problem: Problem) -> Floats:
    """Of each cell's parameters, given all the traces. Only cells that have a parameter in common inform each other."""
    own, unshared, size = len(problem.prior.spreads), problem.prior.unshared, len(problem.names)
    within = _inverse(information[:, :own, :own])
    follow = -within @ information[:, :own, own:]
    slots, clusters = np.unique(labels, return_inverse=True)
    columns, each = np.arange(size - own), unshared - own
    places = columns + each * np.where(columns < each, clusters[:, None], len(slots) - 1)
    joint, pairs = np.zeros((size - own + each * (len(slots) - 1),) * 2), (places[:, :, None], places[:, None])
    np.add.at(joint, pairs, information[:, own:, own:] + information[:, own:, :own] @ follow)
    moves = np.concatenate([follow, np.broadcast_to(np.eye(size - own), (len(labels), size - own, size - own))], axis=1)
    covariances = moves @ _inverse(joint)[pairs] @ moves.mT
    covariances[:, :own, :own] += within
    return np.asarray(covariances)


def _ridges(covariances: Floats) -> Iterator[tuple[Indices, Floats]]:
    """Groups of open parameters that make up for each other in most cells, with the directions that are fixed."""
    values, vectors = np.linalg.eigh(covariances)
    flat = np.median((vectors * (values > FIRM**2)[:, None]) @ vectors.mT, axis=0)
    _, groups = connected_components(abs(flat) > 0.05, directed=False)
    for members in (np.flatnonzero(groups == group) for group in np.unique(groups)):
        shares, directions = np.linalg.eigh(flat[np.ix_(members, members)])
        if 0 < (shares < 0.25).sum() < len(members):
            yield members, directions[:, shares < 0.25].T


def _sparse(directions: Floats) -> Floats:
    """Rows that span about the same directions, each with few entries, but more than one. Slight ones are dropped."""
    first = 1 - 0.01 * np.arange(directions.shape[1])  # among equals, the first parameter leads
    leading = np.sort(qr(directions * first, pivoting=True)[2][: len(directions)])
    rows = np.linalg.solve(directions[:, leading], directions).round(1)
    rows[abs(rows) < 0.25] = 0
    return np.asarray(rows[np.count_nonzero(rows, axis=1) > 1])


def _product(names: Sequence[str], powers: Floats) -> str:
    factors = sorted((power < 0, name, abs(power)) for name, power in zip(names, powers.tolist(), strict=True))
    words = (f"{'/' if below else '*'} {name}{f'^{power:g}' * (power != 1)}" for below, name, power in factors)
    return " ".join(words).removeprefix("* ")
