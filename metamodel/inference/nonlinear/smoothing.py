"""A smooth density for the draws of one variable."""

from itertools import pairwise

import numpy as np

from metamodel.inference.marginals import Floats
from metamodel.inference.representative import modes

KERNELS, NEIGHBOURS, WIDTH = 400, 0.25, 0.36
"""A kernel's sd is `WIDTH` times the shortest stretch that holds it and this share of its mode's draws."""
ATOM = 0.03
"""A value that so many of the draws share is exact, and not merely a draw that was resampled."""
FAINT = 0.004
"""A plot ends where the density has fallen to this share of its mode's peak."""


class Smoothed:
    """Kernels are narrow where the draws are dense. They are mirrored at the extreme draws, so bounds stay sharp."""

    def __init__(self, draws: Floats) -> None:
        values, counts = np.unique(draws[np.isfinite(draws)], return_counts=True)
        exact = counts > max(1, ATOM * len(draws))
        self.atoms = dict(zip(values[exact].tolist(), (counts[exact] / len(draws)).tolist(), strict=True))
        """The probability of each exact value."""
        rest = np.repeat(values[~exact], counts[~exact])
        self._parts = [part for part in (rest[mode] for mode in modes(rest)) if len(part) and np.ptp(part) > 0]
        self._kernels = np.hstack([np.zeros((3, 0)), *(_kernels(part, len(draws)) for part in self._parts)])
        self._ends = (rest[0], rest[-1]) if self._parts else (0.0, 0.0)

    def pdf(self, x: Floats) -> Floats:
        """The density, to which exact values add nothing."""
        (centres, sds, weights), (low, high) = self._kernels, self._ends
        images = np.concatenate([centres, 2 * low - centres, 2 * high - centres])
        z = ((x[..., None] - images) / np.tile(sds, 3)).clip(-30, 30)
        return np.where(
            (x < low) | (x > high), 0.0, np.exp(-z * z / 2) @ np.tile(weights / sds, 3) / np.sqrt(2 * np.pi)
        )

    def grid(self) -> Floats:
        """Values that resolve each mode, as far as it can be seen, and both sides of a bound."""
        grids = [np.zeros(0)]
        for part in self._parts:
            spaced = np.quantile(part, np.linspace(0, 1, 201))
            seen = spaced[(heights := self.pdf(spaced)) >= FAINT * heights.max()]
            low, high = min(seen[0], spaced[20]), max(seen[-1], spaced[-21])
            grids += [np.linspace(low, high, 121), seen[::4]]
            grids += [np.nextafter([low, high], [-np.inf, np.inf])[np.equal([low, high], self._ends)]]
        for one, other in pairwise(self._parts):
            grids += [np.linspace(one[-1], other[0], 21)]
            grids += [one[-1] + np.linspace(0, one.std(), 9), other[0] - np.linspace(0, other.std(), 9)]
        return np.concatenate(grids)


def _kernels(values: Floats, total: int) -> Floats:
    """The centres, sds and weights for the sorted draws of one mode."""
    groups = np.array_split(values, count := min(KERNELS, len(values)))
    centres, reach = np.array([group.mean() for group in groups]), max(1, int(NEIGHBOURS * count))
    spans = np.pad(centres[reach:] - centres[:-reach], reach, constant_values=np.inf)
    shortest = np.lib.stride_tricks.sliding_window_view(spans, reach + 1).min(axis=1)
    # The growth of the kernels is tempered, since wide ones in the tails would flatten the whole.
    least = max(shortest.min(), 1e-3 * np.median(shortest))
    sds = WIDTH * least**0.25 * np.maximum(shortest, least) ** 0.75 * (4000 / len(values)) ** 0.2
    return np.array([centres, sds, [len(group) / total for group in groups]])
