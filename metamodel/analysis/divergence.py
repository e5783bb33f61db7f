"""How far one marginal distribution is from another, given draws.

Both measures depend only on the order of the values, so they hold on any scale, at bounds and with several modes.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import ndtr

from metamodel.diagnostics import marked
from metamodel.errors import InputError
from metamodel.priors import Prior
from metamodel.priors.base import Floats

if TYPE_CHECKING:
    from metamodel.calibration import Fit

BINS, WELL_COUNTED, UNREACHED = 24, 20, 0.05


def kl_bits(draws: ArrayLike, reference: ArrayLike | Prior) -> float:
    """The Kullback-Leibler divergence of the `draws` from a prior, or from other draws, in bits.

    It is summed over bins that follow the draws. Its bias halves as the draws double, so the two halves of the draws
    measure it, however alike neighbours are. Where the draws go beyond all of the other's, it is a lower bound.
    """
    own = _checked(draws)
    if isinstance(reference, Prior):
        own = reference.survival(own) if own.min() > reference.median else reference.cdf(own)
        edges = _edges(own)
        shares = [np.diff(edges)] * 3
    else:
        other = _checked(reference)
        own, other = _levelled(own, other)
        edges = _edges(own)
        smooth = _smooth_cdf(other, edges)
        shares = [_shares(part, edges, smooth(part), other) for part in (other, *np.array_split(other, 2))]
    if len(edges) < 2:
        return 0.0 if not isinstance(reference, Prior) and np.ptp(np.r_[own, other]) == 0 else math.inf
    found = []
    for part, expected in zip((own, *np.array_split(own, 2)), shares, strict=True):
        seen = np.histogram(part, edges)[0] / len(part)
        found.append(float(seen[seen > 0] @ np.log2(seen[seen > 0] / expected[seen > 0])))
    return max(0.0, 2 * found[0] - (found[1] + found[2]) / 2)


def _checked(draws: ArrayLike) -> Floats:
    values = np.asarray(draws, dtype=float).ravel()
    if len(values) < 100 or not np.isfinite(values).all():
        raise InputError("a divergence takes at least 100 draws, all finite. Give more, or leave out those that fail.")
    return values


def _levelled(own: Floats, other: Floats) -> tuple[Floats, Floats]:
    """Logarithms, if the draws span decades, so that a density changes little within a bin."""
    least, most = min(own.min(), other.min()), max(own.max(), other.max())
    return (np.log(own), np.log(other)) if 0 < least < most / 1000 else (own, other)


def _edges(values: Floats) -> Floats:
    """Quantiles, closer in the tails, and even steps, which find the gap between two modes."""
    ordered = np.sort(values)
    steps = np.linspace(ordered[0], ordered[-1], BINS + 1)
    edges = np.unique([*np.quantile(ordered, ndtr(np.linspace(-2.75, 2.75, BINS))), *steps])
    for _ in range(8):  # a bin at the edge of a narrow mode has all its draws at one end
        middles = (edges[:-1] + edges[1:]) / 2
        left, right = np.diff(ordered.searchsorted(np.sort(np.r_[edges, middles]))).reshape(-1, 2).T
        edges = np.union1d(edges, middles[np.maximum(left, right) > 4 * np.minimum(left, right) + WELL_COUNTED])
    return np.asarray(edges)


def _smooth_cdf(reference: Floats, wanted: Floats) -> Callable[[Floats], Floats]:
    """Gives the shares of the `wanted` bins from wider ones. A bin with no draws counts as having half of one."""
    edges = np.unique([*_edges(reference), min(wanted[0], reference.min()), max(wanted[-1], reference.max())])

    def shares(part: Floats) -> Floats:
        counts = np.maximum(np.histogram(part, edges)[0] / len(part), 0.5 / len(reference))
        return np.diff(np.interp(wanted, edges, np.r_[0, counts.cumsum()]))

    return shares


def _shares(part: Floats, edges: Floats, smooth: Floats, whole: Floats) -> Floats:
    counts = np.histogram(part, edges)[0]
    counted = (smooth * len(whole) >= WELL_COUNTED) & (counts > 0)
    return np.maximum(np.where(counted, counts / len(part), smooth), np.finfo(float).tiny)


def overlap(draws: Floats, other: Floats) -> float:
    """The integral of the smaller of two densities."""
    parts = [values[np.isfinite(values)] for values in (draws, other)]
    if not all(map(len, parts)):
        return math.nan
    edges = np.unique([np.quantile(values, np.linspace(0, 1, 13)) for values in parts])
    if len(edges) == 1:
        return 1.0
    return float(np.minimum(*(np.histogram(values, edges)[0] / len(values) for values in parts)).sum())


def divergence(fit: Fit, reference: Fit | None) -> pd.DataFrame:
    """See `Fit.divergence`."""
    own, other = fit.draws(), reference.draws() if reference else None
    rows = []
    for name, prior in zip(fit.space.names, fit.space.priors, strict=True):
        if other is None or name not in other:
            rows.append((name, kl_bits(own[name], prior), False))
        else:
            beyond = 1 - own[name].between(other[name].min(), other[name].max()).mean()
            rows.append((name, kl_bits(own[name], other[name]), bool(beyond > UNREACHED)))
    table = pd.DataFrame(rows, columns=["parameter", "kl_bits", "at_least"])
    return marked(table, fit.failure or (reference.failure if reference else ""))
