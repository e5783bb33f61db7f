"""The forecast about a conflict: how well a measurement tells whether a source is right, or the rest is.

Each side is the linear graph with one free bias. If the rest is right the bias lies in the source, with the course that
fits best. If the source is right it lies in all other rows, in proportion to how hard that course pulls on each. So
each side is the posterior with its mean shifted along one direction, and its variance raised along the same.
"""

from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from scipy.special import entr, expit, softmax

from metamodel.conflicts import linear_graph
from metamodel.conflicts.groups import Group, groups
from metamodel.design.candidates import Options, Rows
from metamodel.design.forecast import Forecast
from metamodel.errors import InputError, unknown
from metamodel.graph import Graph
from metamodel.inference import Posterior
from metamodel.inference.exact import ExactSolution, Factorisation
from metamodel.inference.marginals import Floats
from metamodel.inference.restated import Restated

MOST_WAVES = 24
"""The course of a source's bias is a sum of up to so many cosines over its rows."""
NO_EFFECT = 1e-8


class SidesForecast(Forecast):
    """The two sides have equal odds, so a measurement gives at most one bit."""

    def __init__(self, posterior: Posterior, source: str, options: Options) -> None:
        graph, scenario = linear_graph(posterior.fitted)
        graph = graph.in_states(scenario.states)
        if not (named := [group for group in groups(graph) if group.origin.label == source]):
            raise unknown("source", source, dict.fromkeys(group.origin.label for group in groups(graph)))
        solution, biases, _ = max((_biases(graph, group) for group in named), key=lambda found: found[2])
        if not biases:
            raise InputError(f"the rest of the metamodel says nothing about {source!r}, so there are no two sides.")
        self.method = "exact" if posterior.engine == "exact" and len(posterior.solution.states) == 1 else "tangent"
        nodes = posterior.solution.nodes[options.nodes] if isinstance(posterior.solution, Restated) else options.nodes
        [component], mean = solution.components, solution.marginals.mean[nodes]
        surprises, moves, means = component.factorisation.surprises(component.offsets), [], []
        for bias in biases:
            move, effect = component.factorisation.solve(bias)
            if (size := np.linalg.norm(effect)) == 0:
                raise InputError(f"exact formulas contradict {source!r}, and no measurement can move those.")
            moves.append(move[nodes] / size)
            means.append(mean - effect @ surprises / size * moves[-1])
        self._means, distinct = np.array(means), np.unique(nodes, return_inverse=True)
        level = abs(self._means).mean(axis=0)
        sds = options.sds * np.where(options.logs & (level > 0), level, 1.0)
        self._roots = solution.roots(distinct[0])[0][distinct[1]] / sds[:, None]
        self._lines = np.column_stack([*moves, means[1] - means[0]]) / sds[:, None]

    def _sides(self, rows: Rows) -> tuple[Floats, Floats]:
        """The gap and each side's covariance, in the directions in which they differ. What they share is whitened."""
        shared = np.linalg.qr(np.hstack([self._roots[rows], np.eye(len(rows))]).T, mode="r")
        lines = np.linalg.solve(np.asarray(shared).T, self._lines[rows])
        lines = np.linalg.svd(lines[:, :2], full_matrices=False)[0].T @ lines
        return lines[:, 2], np.eye(len(lines)) + np.einsum("is,js->sij", lines[:, :2], lines[:, :2])

    def _beliefs(self, rows: Rows) -> tuple[Floats, Floats]:
        """By each side and over a grid of results, the probability that it would then have; and the grid's weights."""
        gap, covariances = self._sides(rows)
        (points, weights), roots = _grid(len(gap)), np.linalg.cholesky(covariances)
        odds = []
        for own, other, shift in ((roots[0], roots[1], -gap), (roots[1], roots[0], gap)):
            seen = np.linalg.solve(other, own @ points + shift[:, None])
            odds.append((seen**2 - points**2).sum(axis=0) / 2 + np.log(np.diag(other) / np.diag(own)).sum())
        return expit(odds), weights

    def bits(self, rows: Rows) -> float:
        beliefs, weights = self._beliefs(rows)
        return max(0.0, float(1 - (entr(beliefs) + entr(1 - beliefs)).mean(axis=0) @ weights / np.log(2)))

    def clarity(self, rows: Rows) -> float:
        """The gap between the sides in sds, which still grows when the one bit is certain."""
        gap, covariances = self._sides(rows)
        return float(np.sqrt(gap @ np.linalg.solve(covariances.mean(axis=0), gap)))

    def outcome(self, rows: Rows) -> dict[str, Any]:
        beliefs, weights = self._beliefs(rows)
        rest, source = self._means[:, rows[0]] if len(rows) == 1 else (np.nan, np.nan)
        return {
            "chance_right": np.maximum(beliefs, 1 - beliefs).mean(axis=0) @ weights,
            "separation": self.clarity(rows),
            "if_source_right": source,
            "if_rest_right": rest,
        }


@cache
def _grid(dimensions: int) -> tuple[Floats, Floats]:
    """Points of a standard normal, with their weights."""
    line = np.linspace(-5.5, 5.5, 401 if dimensions == 1 else 81)
    points = np.reshape(np.meshgrid(*[line] * dimensions), (dimensions, -1))
    return points, softmax(-np.square(points).sum(axis=0) / 2)


def _biases(graph: Graph, group: Group) -> tuple[ExactSolution, list[Floats], float]:
    """The solution; the shift of the rows if the rest is right, and if the source is; and how clear the conflict is."""
    checks = [factor for factor in group.factors if factor.check]
    solution = ExactSolution(graph := replace(graph, factors=(*graph.factors, *checks)), proper=False)
    whole, offsets = solution.components[0].factorisation, solution.components[0].offsets
    bands = [whole.rows.bands[graph.factors.index(factor)].rows for factor in group.factors]
    shifts, effects, clearest, bias = [], [], -np.inf, None
    surprises = whole.surprises(offsets)
    for wave in range(MOST_WAVES):
        for factor, rows in zip(group.factors, bands, strict=True):
            if wave < (count := len(factor.positions)):
                shift = np.zeros(len(offsets))
                shift[rows.start + factor.positions.argsort()] = np.cos(np.pi * wave * (np.arange(count) + 0.5) / count)
                size, noise = np.linalg.norm(effect := whole.surprises(shift)), whole.noise[rows].max()
                if size > 0 and (noise == 0 or size * noise > NO_EFFECT):
                    shifts.append(shift / size)
                    effects.append(effect / size)
        if shifts:
            sizes, _, freedom, _ = np.linalg.lstsq(np.transpose(effects), surprises, rcond=1e-6)
            # Wilson and Hilferty's normal score of a chi-square, which does not underflow as its p-value would.
            misfit, spread = np.square(sizes @ np.array(effects)).sum(), 2 / (9 * freedom)
            if (score := ((misfit / freedom) ** (1 / 3) - 1 + spread) / spread**0.5) > clearest:
                clearest, bias = score, sizes @ np.array(shifts) if misfit else shifts[0]
    if bias is None:
        return solution, [], clearest
    pull = _residuals(whole, bias)
    for rows in bands:
        pull[rows] = 0.0
    return solution, [bias, pull], clearest


def _residuals(whole: Factorisation, offsets: Floats) -> Floats:
    """The posterior mean of each row's noise."""
    rows, means = whole.rows, whole.solve(offsets)[0]
    predicted = offsets + np.bincount(rows.entry_row, whole.coefficients * means[rows.entry_node], rows.count)
    return np.where(whole.noise > 0, np.pad(means, (0, rows.count - rows.nodes)) - predicted, 0.0)
