"""One-dimensional distributions, many at a time: each is a mixture of normals."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtr, ndtri

from metamodel.errors import InputError

Floats = NDArray[np.float64]
quietly = np.errstate(all="ignore")
"""Points, infinite sds and NaN are all meaningful here."""


@dataclass(frozen=True)
class Marginals:
    """`means` and `sds` have a row for each of the `weights`. An sd of 0 is a point, and NaN is no distribution.

    The weights are the same for all the distributions, or have the shape of the means.
    """

    weights: Floats
    means: Floats
    sds: Floats

    def __getitem__(self, index: Any) -> Marginals:
        return Marginals(
            self.weights[:, index] if self.weights.ndim > 1 else self.weights, self.means[:, index], self.sds[:, index]
        )

    @property
    def is_normal(self) -> bool:
        """Whether each is one normal."""
        return len(self.weights) == 1

    @property
    def is_drawn(self) -> bool:
        """Whether each is made of draws. It may then be so skewed that its mean lies outside its bulk."""
        return False

    def _average(self, values: Floats) -> Floats:
        return np.asarray(values[0] if len(values) == 1 else np.einsum("k...,k...->...", self.weights, values))

    @cached_property
    @quietly
    def mean(self) -> Floats:
        """The mean of each."""
        first = np.asarray(self.means[0])  # averaging the gaps from it keeps a value that all share exact
        return first if len(self.weights) == 1 else first + self._average(self.means - first)

    @cached_property
    @quietly
    def sd(self) -> Floats:
        """The sd of each."""
        if len(self.weights) == 1:
            return np.asarray(self.sds[0])
        return np.sqrt(self._average(self.sds**2 + (self.means - self.mean) ** 2))

    def _standardised(self, x: ArrayLike) -> tuple[Floats, Floats]:
        extra = (slice(None), *[None] * max(0, np.ndim(x) - self.means.ndim + 1))
        gap, sds = np.asarray(x) - self.means[extra], self.sds[extra]
        return np.where((sds == 0) & (gap == 0), np.inf, gap / sds), sds

    @quietly
    def cdf(self, x: ArrayLike) -> Floats:
        """The probability of `x` or less."""
        return self._average(ndtr(self._standardised(x)[0]))

    @quietly
    def pdf(self, x: ArrayLike) -> Floats:
        """The density at `x`, to which points add nothing."""
        z, sds = self._standardised(x)
        return self._average(
            np.exp(-(z.clip(-40, 40) ** 2) / 2) / (np.where(sds == 0, np.inf, sds) * np.sqrt(2 * np.pi))
        )

    @quietly
    def quantile(self, probability: float | Sequence[float]) -> Floats:
        """The value with this probability below it. A list of probabilities adds a first axis."""
        if np.ndim(probability):
            return np.array([self.quantile(one) for one in np.asarray(probability).tolist()])
        if not (isinstance(probability, float | int | np.floating) and 0 <= probability <= 1):
            raise InputError(f"a probability lies between 0 and 1, but got {probability!r:.60}. For 95%, give 0.95.")
        return self._quantile(probability)

    def _quantile(self, probability: float) -> Floats:
        candidates = self.means + self.sds * ndtri(probability)
        low, high = candidates.min(0), candidates.max(0)
        for _ in range(60 if len(self.weights) > 1 else 0):
            middle = (low + high) / 2
            below = self.cdf(middle) < probability
            low, high = np.where(below, middle, low), np.where(below, high, middle)
        return np.asarray(high)

    def grid(self) -> Floats:
        """Of a single distribution: values that resolve every component of its density."""
        return (self.means + self.sds * np.linspace(-4.5, 4.5, 121)[:, None])[:, self.weights > 1e-4].ravel()

    def point_masses(self) -> dict[float, float]:
        """Of a single distribution: the probability of each value that it takes exactly."""
        exact = (self.sds == 0) & (self.weights > 1e-4)
        means, weights = self.means[exact], self.weights[exact]
        return {float(value): float(weights[means == value].sum()) for value in np.unique(means)}

    def cuts(self) -> Floats:
        """Points between which each density changes little, along a first axis."""
        steps = np.linspace(-5, 5, 121).reshape(-1, *[1] * self.means.ndim)
        return np.concatenate([*(self.means + self.sds * steps), np.nextafter(self.means, -np.inf)])

    @quietly
    def overlap(self, other: Marginals) -> Floats:
        """The paper's measure: the integral of the smaller of two densities. 1 is identical and 0 is disjoint.

        It is a sum over the stretches between the points where the densities cross. For two normals those are known.
        For mixtures they are bracketed on a grid around each component, which is good to about 1e-4.
        """
        if self.means[0].size > 20_000 and self.means.ndim == 2:  # keeps the grids small
            parts = [slice(start, start + 20_000) for start in range(0, self.means.shape[1], 20_000)]
            return np.concatenate([self[part].overlap(other[part]) for part in parts])
        if self.is_normal and other.is_normal:
            cuts = _crossings(self.mean, self.sd, other.mean, other.sd)
        else:
            cuts = np.concatenate([self.cuts(), other.cuts()])
        cuts = np.sort(cuts, axis=0)
        masses = [np.diff(one.cdf(cuts), axis=0, prepend=0.0, append=1.0) for one in (self, other)]
        same = (self.sd == 0) & (other.sd == 0) & np.isclose(self.mean, other.mean, rtol=1e-10, atol=0)
        return np.where(same, 1.0, np.minimum(*masses).sum(0).clip(0, 1))


def _crossings(mean: Floats, sd: Floats, other_mean: Floats, other_sd: Floats) -> Floats:
    """Where two normal densities are equal, in a form that stays accurate as the sds approach each other."""
    swap = sd > other_sd
    centre, narrow, wide = np.where(swap, other_mean, mean), np.minimum(sd, other_sd), np.maximum(sd, other_sd)
    ratio, gap = narrow / wide, (np.where(swap, mean, other_mean) - centre) / wide
    a, b, c = 1 - ratio**2, ratio * gap, 2 * np.log(ratio) - gap**2
    q = -(b + np.copysign(np.sqrt(b**2 - a * c), b))
    roots = np.nan_to_num(np.stack([q / a, c / q])).clip(-40, 40)
    return np.where(narrow > 0, centre + narrow * roots, np.stack([np.nextafter(centre, -np.inf), centre]))
