"""A mixture of normal distributions that follows a cloud of points, as a source of proposals."""

import math

import numpy as np
from numpy.typing import NDArray

from metamodel.priors.base import Floats

MOST_COMPONENTS, CHUNK = 24, 512
WIDE_SHARE, WIDENING = 0.15, 2.0
"""Each component has a twin that is so much wider, so that a tail which the points missed still gets draws."""


def spread(points: Floats, widths: Floats) -> Floats:
    """The covariance of some points, with a little on its diagonal so that no direction is lost."""
    covariance = np.atleast_2d(np.cov(points.T))
    return np.asarray(covariance + np.diag(1e-9 * covariance.diagonal() + (1e-12 * widths) ** 2))


class Mixture:
    """Fitted by a few rounds of expectation and maximisation, with as many components as the points can support.

    `widths` are those of the prior. A `count` of components overrides that choice.
    """

    def __init__(
        self, points: Floats, widths: Floats, rng: np.random.Generator, rounds: int = 10, count: int = 0
    ) -> None:
        size = points.shape[1]
        self._centre, self._root = points.mean(axis=0), np.linalg.cholesky(spread(points, widths))
        self._whiten = np.linalg.inv(self._root).T
        white = (points - self._centre) @ self._whiten
        supported = len(points) // (size**2 // 2 + 4 * size + 40)
        count = count or int(np.clip(supported, 1, min(3 * size + 1, MOST_COMPONENTS)))
        nearest, far = np.zeros(len(white), np.intp), ((white - white[rng.integers(len(white))]) ** 2).sum(axis=1)
        for index in range(1, count):  # as in k-means++
            distances = ((white - white[far.cumsum().searchsorted(rng.random() * far.sum() * 0.999)]) ** 2).sum(axis=1)
            nearest[distances < far], far = index, np.minimum(far, distances)
        self.improve(points, rounds, np.equal.outer(np.arange(count), nearest).astype(float))

    def improve(self, points: Floats, rounds: int, shares: Floats | None = None) -> None:
        """More rounds, perhaps on other points. The first may be given each component's `shares` of them."""
        # With the products of the coordinates at hand, each half of a round is one product of matrices.
        extended = np.column_stack([(points - self._centre) @ self._whiten, np.ones(len(points))])
        if len(self._weights if shares is None else shares) == 1:
            self._fit((extended.T @ extended)[None])
            return
        upper = np.triu_indices(size := extended.shape[1])
        products, halves = extended[:, upper[0]] * extended[:, upper[1]], np.where(upper[0] == upper[1], 0.5, 1)
        for _ in range(rounds):
            if shares is None:
                shifted = np.concatenate([self._inverses, -self._means[:, None] @ self._inverses], axis=1)
                forms = (shifted @ shifted.transpose(0, 2, 1))[:, upper[0], upper[1]] * halves
                shares = _total(self._levels[:, None] - forms @ products.T)[1]
            sums = np.empty((len(shares), size, size))
            sums[:, upper[0], upper[1]] = sums[:, upper[1], upper[0]] = shares @ products
            self._fit(sums[sums[:, -1, -1] > 1])
            shares = None

    @property
    def components(self) -> tuple[Floats, Floats, Floats]:
        """The weight, the mean and the lower Cholesky factor of each, without its twin."""
        return self._weights, self._centre + self._means @ self._root.T, self._root @ self._roots

    def _fit(self, sums: Floats) -> None:
        """From each component's sums of the products of the coordinates and 1."""
        counts, size = sums[:, -1:, -1:], sums.shape[1] - 1
        self._weights, self._means = counts.ravel() / counts.sum(), sums[:, -1, :-1] / counts[:, 0]
        scatter = sums[:, :-1, :-1] - counts * self._means[:, None] * self._means[..., None]
        # A component of few points borrows the shape of the others.
        usual, borrowed = scatter.sum(axis=0) / counts.sum(), size * np.minimum(1, 4 * size / counts) ** 2
        self._roots = np.linalg.cholesky((scatter + borrowed * usual) / (counts + borrowed) + 1e-10 * np.eye(size))
        self._inverses = np.linalg.inv(self._roots).transpose(0, 2, 1).copy()
        self._levels = np.log(self._weights) - np.log(np.einsum("kii->ki", self._roots)).sum(axis=1)

    def _terms(self, white: Floats, *, twins: bool = True) -> Floats:
        """The log density of each point under each component, then under each twin, up to a constant."""
        own = (white - self._means[:, None]) @ self._inverses
        falls, levels = np.einsum("kpi,kpi->kp", own, own) / 2, self._levels[:, None]
        if not twins:
            return np.asarray(levels - falls)
        twin = math.log(WIDE_SHARE) - white.shape[1] * math.log(WIDENING)
        return np.concatenate([levels + math.log(1 - WIDE_SHARE) - falls, levels + twin - falls / WIDENING**2])

    def _noise(self, shares: Floats, count: int, rng: np.random.Generator) -> tuple[NDArray[np.intp], Floats]:
        """For each point, a component or twin by the `shares`, and an offset of its shape."""
        picked: NDArray[np.intp] = (shares.cumsum(axis=0)[:-1] < rng.random(count)).sum(axis=0)
        (wide, component), roots = np.divmod(picked, len(self._weights)), self._roots
        noise = rng.standard_normal((count, len(self._centre))) * WIDENING ** wide[:, None]
        return picked, noise @ roots[0].T if len(roots) == 1 else (roots[component] @ noise[..., None])[..., 0]

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        """Independent points."""
        shares, parts = np.outer([1 - WIDE_SHARE, WIDE_SHARE], self._weights).reshape(-1, 1), []
        for length in np.diff([*range(0, count, CHUNK), count]):
            picked, noise = self._noise(shares, length, rng)
            parts.append(self._means[picked % len(self._weights)] + noise)
        return np.asarray(self._centre + np.concatenate(parts) @ self._root.T)

    def log_density(self, points: Floats) -> Floats:
        white = (points - self._centre) @ self._whiten
        found = np.concatenate([_total(self._terms(white[at : at + CHUNK]))[0] for at in range(0, len(white), CHUNK)])
        return np.asarray(found - np.log(self._root.diagonal()).sum() - white.shape[1] * math.log(2 * math.pi) / 2)

    def wander(self, points: Floats, sizes: Floats, rng: np.random.Generator) -> tuple[Floats, Floats | float]:
        """A random step for each point, shaped by a component that it may belong to; and the correction of Hastings."""
        white, columns = (points - self._centre) @ self._whiten, np.arange(len(points))
        before = _total(self._terms(white, twins=False))[1]
        picked, noise = self._noise(before, len(points), rng)
        white += sizes[:, None] * noise
        after = _total(self._terms(white, twins=False))[1]
        return self._centre + white @ self._root.T, np.log(after[picked, columns] / before[picked, columns])


def _total(terms: Floats) -> tuple[Floats, Floats]:
    """The log of the sum of the exponentials, and the share of each."""
    shares = np.exp((terms - (top := terms.max(axis=0))).clip(min=-300))
    return top + np.log(total := shares.sum(axis=0)), shares / total
