"""Gaussian processes on bare arrays: a Matérn 5/2 kernel with a length for each coordinate, and a linear trend.

A `kernel` is an array: the logarithm of each inverse length, then that of the trend's variance. The formulas for runs
that are left out are those of Rasmussen and Williams, Gaussian Processes for Machine Learning, section 5.4.2.
"""

import math

import numpy as np
from numpy.typing import NDArray

from metamodel.input_models.signal import Floats

MOST_RUNS, MOST_COLUMNS, STEPS = 220, 12, 25
"""Of the search for a kernel."""
NUGGETS = np.logspace(-14, 2, 129)
"""The variances of noise that are tried, as shares of the largest eigenvalue."""


def squared_distances(points: Floats, others: Floats, kernel: Floats) -> Floats:
    """Between each of the points and each of the others, in the kernel's lengths."""
    one, two = points * np.exp(kernel[:-1]), others * np.exp(kernel[:-1])
    left = np.column_stack([-2 * one, (one**2).sum(axis=1), np.ones(len(one))])
    squares = left @ np.column_stack([two, np.ones(len(two)), (two**2).sum(axis=1)]).T
    return np.asarray(np.abs(squares, out=squares))


def covariance(points: Floats, others: Floats, kernel: Floats) -> Floats:
    """Of the process at the points with that at the others."""
    found = squared_distances(points, others, kernel)
    distances = np.sqrt(found)
    found *= 1 / 3
    found += distances
    found += 1
    found *= np.exp(np.negative(distances, out=distances), out=distances)
    found += np.matmul(math.exp(kernel[-1]) * points, others.T, out=distances)
    found += 1
    return found


def variance(points: Floats, kernel: Floats) -> Floats:
    """The diagonal of `covariance`."""
    return np.asarray(2 + math.exp(kernel[-1]) * (points**2).sum(axis=1))


def usual_kernel(size: int) -> Floats:
    """For smooth functions of so many coordinates, each from -1 to 1."""
    return np.append(np.full(size, -0.5 * math.log(max(size, 1))), 0.0)


def grid_levels(column: Floats) -> Floats:
    """The values of a coordinate, if many runs share each, and otherwise none."""
    levels = np.unique(column)
    return levels if len(levels) <= len(column) / 3 else levels[:0]


class Process:
    """A kernel at some `points`, whose `noise` has these relative variances.

    In the kernel's eigenvectors, each column of values can have a level of noise, its *nugget*, at no further cost.
    """

    def __init__(self, points: Floats, kernel: Floats, noise: Floats) -> None:
        self.points, self.kernel, self.noise = points, kernel, noise
        weights = noise**-0.5
        spectrum, vectors = np.linalg.eigh(weights[:, None] * covariance(points, points, kernel) * weights)
        self.spectrum: Floats = spectrum.clip(min=0)
        self.vectors: Floats = weights[:, None] * vectors

    def levels(self, values: Floats, *, pooled: bool) -> tuple[Floats, Floats, float]:
        """The likeliest nugget and amplitude of each column, or one for all; and minus the log likelihood."""
        nuggets, count = NUGGETS * self.spectrum[-1], len(values)
        totals = self.spectrum + nuggets[:, None]
        amplitudes = (1 / totals) @ (self.vectors.T @ values) ** 2 / count + 1e-300
        if pooled:
            amplitudes = amplitudes.sum(axis=1, keepdims=True)
        losses = (count * np.log(amplitudes) + np.log(totals).sum(axis=1, keepdims=True)) / 2
        best = losses.argmin(axis=0)
        return nuggets[best], amplitudes[best, np.arange(len(best))], float(losses.min(axis=0).sum())

    def weights(self, values: Floats, nuggets: Floats) -> Floats:
        """What the covariance with the points multiplies, to give the mean."""
        return np.asarray(self.vectors @ (self.vectors.T @ values / (self.spectrum[:, None] + nuggets)))

    def precisions(self, nuggets: Floats) -> Floats:
        """Of each run, given all the others. A run's weight divided by this is the error when it is left out."""
        return np.asarray(self.vectors**2 @ (1 / (self.spectrum[:, None] + nuggets)))

    def block(self, rows: NDArray[np.intp], nugget: float) -> Floats:
        """The covariance of some runs, given all the others. Times their weights, it is their error."""
        root = self.vectors[rows] / np.sqrt(self.spectrum + nugget)
        return np.asarray(np.linalg.pinv(root @ root.T, rcond=1e-15, hermitian=True))

    def root(self, nugget: float) -> Floats:
        """The covariance with the points, times this, has the variance that they explain as its sum of squares."""
        kept = self.spectrum > 1e-3 * nugget
        return np.asarray(self.vectors[:, kept] / np.sqrt(self.spectrum[kept] + nugget))


def likeliest_kernel(
    points: Floats, values: Floats, noise: Floats, rng: np.random.Generator, *, pooled: bool
) -> Floats:
    """For the columns of `values`, of which the first matter most. A weak prior keeps a few runs from misleading."""
    from scipy.optimize import minimize

    rows, usual = rng.permutation(len(points))[:MOST_RUNS], usual_kernel(points.shape[1])
    # On a grid, one very long length makes copies of the runs, and the likelihood then shortens all the others.
    levels = [len(grid_levels(column)) for column in points.T]
    bounds = [(-1.5, math.log(max(count - 1, 2) / 5)) if count else (-7.0, 4.0) for count in levels] + [(-12.0, 5.0)]
    points, values, noise = points[rows], values[rows, :MOST_COLUMNS], noise[rows]

    def loss(kernel: Floats) -> tuple[float, Floats]:
        process = Process(points, kernel, noise)
        nuggets, amplitudes, total = process.levels(values, pooled=pooled)
        weights = process.weights(values, nuggets) / np.sqrt(amplitudes)
        inverse = (process.vectors * (1 / (process.spectrum[:, None] + nuggets)).sum(axis=1)) @ process.vectors.T
        by_entry = (inverse - weights @ weights.T) / 2
        distances = np.sqrt(squared_distances(points, points, kernel))
        pulls = by_entry * (1 + distances) * np.exp(-distances) / 3
        by_length = 2 * np.exp(2 * kernel[:-1]) * ((points * (pulls @ points)).sum(axis=0) - pulls.sum(0) @ points**2)
        slopes = np.append(by_length, math.exp(kernel[-1]) * (points * (by_entry @ points)).sum())
        away = (kernel - usual) / 2
        return float(total + away @ away / 2) / len(points), (slopes + away / 2) / len(points)

    options = {"maxfun": STEPS, "ftol": 1e-4, "maxls": 6}
    return np.asarray(minimize(loss, usual, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x)
