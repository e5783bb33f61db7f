"""A least-squares estimate for each cell on its own, by differential evolution: the paper's point of comparison."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from metamodel.errors import InputError, unknown
from metamodel.population.kernel.arrays import UNSCALED, Floats
from metamodel.population.pointwise import Cell
from metamodel.population.problem import Problem
from metamodel.population.scales import slopes
from metamodel.priors import Uniform
from metamodel.progress import progress
from metamodel.sampling.evolution import maximise
from metamodel.sampling.space import Space
from metamodel.sampling.target import Target

if TYPE_CHECKING:
    from metamodel.population.population import Population

COLUMNS = ["cell", "channel", "mse_evolution", "runs_agree"]
MOST_CELLS = 12
SDS, FACTOR = 4.0, 30.0
"""The search reaches so many prior sds from a prior's median or, on a logarithmic scale, at least that factor."""


class _Squares(Target):
    """One cell's sum of squares as a log likelihood, in a box of coordinates."""

    def __init__(self, problem: Problem, index: int) -> None:
        prior = problem.prior
        widths = np.maximum(SDS * problem.usual, prior.scales.logarithmic * np.log(FACTOR) / slopes(prior.scales))
        self.space = Space(
            {name: Uniform(lower=-one, upper=one) for name, one in zip(problem.names, widths.tolist(), strict=True)}
        )
        self.cell = Cell(problem, index, noise := np.zeros((1, len(problem.data.noise.table))))
        self.problem, self.noise = problem, problem.noise(noise)

    def log_likelihood(self, points: Floats) -> Floats:
        return self.problem.log_likelihood(points, np.full(len(points), self.cell.index), self.noise)


def estimates(population: Population, cells: Sequence[str] | None = None, seed: int = 0) -> pd.DataFrame:
    """See `PopulationFit.estimate`."""
    names, channels = population.traces.cells, population.traces.channels
    if cells is None:
        cells = [names[index] for index in np.unique(np.linspace(0, len(names) - 1, MOST_CELLS).round().astype(int))]
    if not len(cells := [str(cell) for cell in ([cells] if isinstance(cells, str) else cells)]):
        raise InputError("no cell is named. Name some, or leave 'cells' out.")
    for cell in (cell for cell in cells if cell not in names):
        raise unknown("cell", cell, names)
    problem, rows = population.problem.least_squares(), []
    problem = replace(problem, data=problem.data._replace(scaling=np.full_like(problem.data.scaling, UNSCALED)))
    labels = [f"{name}.estimate" if name in COLUMNS else name for name in problem.names]
    for cell in progress(cells, "Differential evolution"):
        target = _Squares(problem, names.index(cell))
        best = maximise(target, prior=False, seed=seed, runs=2, rounds=1, label=f"Cell {cell}")
        data = target.cell.data
        squares = np.split((data.observed - target.cell.predicted(best.points[:1])[0]) ** 2, data.starts[1:-1])
        values = dict(zip(labels, problem.natural(best.points[0]), strict=True))
        rows += [
            dict(zip(COLUMNS, (cell, channel, own.mean(), best.reached > 1), strict=True)) | values
            for channel, own in zip(channels, squares, strict=True)
            if len(own)
        ]
    return pd.DataFrame(rows)
