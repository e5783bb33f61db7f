"""The cubic smoothing spline, as the best that any smooth curve can honestly do."""

import numpy as np

from metamodel.priors.base import Floats

FEWEST_KNOTS, MOST_KNOTS = 5, 200


def smoothed(x: Floats, y: Floats, penalty: float | None = None) -> Floats:
    """The spline at each `x`, which may repeat. It is NaN if there are too few places to smooth over.

    The `penalty` on curvature is by default the one that best predicts each value from the others. The matrices are
    those of Green and Silverman, Nonparametric Regression and Generalized Linear Models, chapter 2.
    """
    if len(np.unique(x)) > MOST_KNOTS:
        step = np.ptp(x) / (MOST_KNOTS - 1)
        x = np.round((x - x.min()) / step) * step
    knots, at, counts = np.unique(x, return_inverse=True, return_counts=True)
    if len(knots) < FEWEST_KNOTS:
        return np.full(len(y), np.nan)
    gaps, root = np.diff(knots), np.sqrt(counts)
    second = np.diff(np.diff(np.eye(len(knots)), axis=0) / gaps[:, None], axis=0) / root
    overlaps = np.diag(gaps[:-1] + gaps[1:]) / 3 + (np.diag(gaps[1:-1], 1) + np.diag(gaps[1:-1], -1)) / 6
    _, sizes, shapes = np.linalg.svd(np.linalg.solve(np.linalg.cholesky(overlaps), second))
    roughness = np.r_[sizes**2, 0, 0]  # a straight line has none

    penalties = np.geomspace(0.01 / roughness[0], 100 / roughness[-3], 100) if penalty is None else np.array([penalty])
    kept = 1 / (1 + penalties[:, None] * roughness)
    fitted = ((kept * (shapes @ (np.bincount(at, y) / root))) @ shapes / root)[:, at]
    leverage = (kept @ shapes**2 / counts)[:, at]
    with np.errstate(all="ignore"):
        errors = np.square((y - fitted) / (1 - leverage)).sum(axis=1)
    return np.asarray(fitted[np.nan_to_num(errors, nan=np.inf).argmin()])
