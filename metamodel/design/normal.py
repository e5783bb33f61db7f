"""The exact forecast for a normal posterior. It works on square roots, so a precise measurement loses no digits."""

import numpy as np

from metamodel.design.candidates import Options, Rows
from metamodel.design.forecast import Narrowing
from metamodel.design.targets import Targets
from metamodel.inference.marginals import Floats
from metamodel.inference.solution import Solution

DEPENDENT = 1e-10
"""A direction in which the standardised targets vary less than this is rounding error."""


class NormalForecast(Narrowing):
    """Targets, in their sds, and measured values, in those of their noise, are rows over independent normals."""

    method = "exact"

    def __init__(self, solution: Solution, targets: Targets, options: Options) -> None:
        nodes, places = np.unique(np.concatenate([targets.nodes, options.nodes]), return_inverse=True)
        own, values = np.split(solution.roots(nodes)[0][places], [len(targets.nodes)])
        sizes = np.linalg.norm(own, axis=1)
        self.targets, self._uncertain, self._values = targets, sizes > 0, values / options.sds[:, None]
        self._own = own[self._uncertain] / sizes[self._uncertain, None]
        _, spreads, axes = np.linalg.svd(self._own, full_matrices=False)
        self._given_targets = _beside(self._values, axes[spreads > DEPENDENT])

    def bits(self, rows: Rows) -> float:
        return max(0.0, _capacity(self._values[rows]) - _capacity(self._given_targets[rows]))

    def ratios(self, rows: Rows) -> Floats:
        _, spreads, axes = np.linalg.svd(self._values[rows], full_matrices=False)
        variances = np.square(_beside(self._own, axes)).sum(axis=1) + (self._own @ axes.T) ** 2 @ (1 / (1 + spreads**2))
        ratios = np.ones(len(self._uncertain))
        ratios[self._uncertain] = np.sqrt(variances).clip(0, 1)
        return ratios


def _beside(rows: Floats, axes: Floats) -> Floats:
    """What is left of the rows at right angles to some orthonormal axes."""
    return rows - rows @ axes.T @ axes


def _capacity(rows: Floats) -> float:
    """The bits that values with unit noise give about everything behind them."""
    return float(np.log1p(np.linalg.svdvals(rows) ** 2).sum() / (2 * np.log(2)))
