"""Soft edges, which trim a mixture where its draws stop more abruptly than normal components can.

Data often rule out a rate above some value and say nothing below it. A mixture leaks past such a cliff, by little mass
but by a large factor, and another model can then move the posterior into the leak. `edges` have a column for each
logistic step: its slopes, then its offset.
"""

import math

import numpy as np
from scipy.special import expit

from metamodel.priors.base import Floats

OBLIQUE, STEPS, RIDGE, TAIL = 8, 120, 0.03, 30
LOG_GAIN = math.log(2)
"""The edges pass about half of a mixture, so they can raise its density by up to this, as well as lower it."""


def log_passed(points: Floats, edges: Floats) -> Floats:
    """The logarithm of the share of the density that the edges leave at each point."""
    return np.asarray(-np.logaddexp(0, points @ edges[:-1] + edges[-1]).sum(axis=1))


def fit_edges(draws: Floats, mixed: Floats, rng: np.random.Generator) -> Floats:
    """By logistic regression of the `draws` against points from the mixture (Gutmann and Hyvärinen, JMLR 13:307)."""
    from scipy.optimize import minimize

    centre, scale, size = draws.mean(axis=0), draws.std(axis=0), draws.shape[1]
    both = (np.concatenate([draws, mixed]) - centre) / scale
    table = np.column_stack([both, np.ones(len(both))]).astype(np.float32)
    real, level = np.arange(len(both)) < len(draws), LOG_GAIN + math.log(len(draws) / len(mixed))
    slopes = np.hstack([2 * np.eye(size), -2 * np.eye(size), np.zeros((size, OBLIQUE))])
    slopes += rng.normal(0, size**-0.5, slopes.shape)
    start = np.vstack([slopes, -1 - np.quantile(both @ slopes, 0.99, axis=0)])

    def loss(flat: Floats) -> tuple[float, Floats]:
        heights = table @ flat.reshape(start.shape).astype(np.float32)
        small = np.exp(-abs(heights).clip(max=30))
        odds = level - (np.maximum(heights, 0) + np.log1p(small)).sum(axis=1, dtype=float)
        pulls = (table.T * (real - expit(odds)).astype(np.float32)) @ (np.where(heights > 0, 1, small) / (1 + small))
        return np.logaddexp(0, odds).sum() - odds[real].sum() + RIDGE * flat @ flat / 2, pulls.ravel() + RIDGE * flat

    found = minimize(loss, start.ravel(), jac=True, method="L-BFGS-B", options={"maxfun": STEPS}).x.reshape(start.shape)
    return np.vstack([found[:-1] / scale[:, None], found[-1] - centre / scale @ found[:-1]])


def fences(draws: Floats) -> Floats:
    """Edges a little beyond the extreme draws, as steep as the tails before them.

    A wide component that serves one tail overshoots the other. The mass is slight, but on a logarithmic scale it can
    lie so far out that it decides the variance.
    """
    columns = []
    for axis in np.vstack([np.eye(draws.shape[1]), -np.eye(draws.shape[1])]):
        tail = np.unique(draws @ axis)[-TAIL:]
        length = np.mean(tail[1:] - tail[0])
        columns.append(np.append(axis, -tail[-1] - length) * 2 / length)
    return np.transpose(columns)
