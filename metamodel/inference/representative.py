"""Separate modes among draws, and the one draw that stands for all."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from metamodel.inference.marginals import Floats

MOST_BINS, BIN = 50, 40
"""Modes are sought in bins that each hold at least so many draws."""
VALLEY = 5
"""Between two modes, the density is this many times lower than at the lesser one."""
MOST_CANDIDATES = 1000


def modes(values: Floats) -> list[NDArray[np.intp]]:
    """The indices of the draws in each separate mode of one variable, by rising value."""
    order = np.argsort(values, kind="stable")
    if len(order) < 3 * BIN:
        return [order]
    edges = np.linspace(0, len(order) - 1, 1 + min(MOST_BINS, len(order) // BIN)).astype(int)
    widths = np.diff(values[order[edges]])
    peaks = np.maximum(np.minimum.accumulate(widths), np.minimum.accumulate(widths[::-1])[::-1])
    if not (valleys := widths > VALLEY * peaks).any():
        return [order]
    low = edges[widest := int(np.where(valleys, widths, 0).argmax())]
    cut = low + 1 + np.diff(values[order[low : edges[widest + 1] + 1]]).argmax()
    return [side[mode] for side in (order[:cut], order[cut:]) for mode in modes(values[side])]


def representative(draws: Floats) -> int:
    """The row at the heart of the heaviest mode. The one nearest the mean could lie at the edge of a light one."""
    from scipy.spatial.distance import cdist

    draws, rows = draws[:, np.isfinite(draws).all(axis=0)], np.arange(len(draws))
    for column in draws.T:
        rows = np.sort(rows[max(modes(column[rows]), key=len)])
    draws = draws[rows := rows[:MOST_CANDIDATES]]
    if not (varying := np.ptp(draws, axis=0) > 0).any():
        return int(rows[0])
    ranks = [np.sort(own).searchsorted(own) for own in draws.T[varying]]
    scores = ndtri((np.transpose(ranks) + 0.5) / len(rows))
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(scores.T)))
    white = scores @ axes / np.sqrt(variances + 1e-3)
    reach = np.partition(cdist(white, white, "sqeuclidean"), len(rows) // 2, axis=1)[:, len(rows) // 2]
    return int(rows[reach.argmin()])
