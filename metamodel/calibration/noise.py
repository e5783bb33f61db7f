"""How measured values scatter about their predictions. Arrays are by value, then by set of parameters."""

import math
from collections.abc import Sequence
from itertools import groupby

import numpy as np

from metamodel.graph.points import Point
from metamodel.priors.base import Floats


class Noise:
    """The noise of some points. It is added on the scale of `observed`, which for some is a logarithm."""

    def __init__(self, points: Sequence[Point]) -> None:
        datasets = [point.dataset for point in points]
        self.powers = np.array([dataset.power for dataset in datasets])
        self.log_bases = np.array([[math.log(dataset.base or 1)] for dataset in datasets])
        """0 where there is no logarithm."""
        self.raw = np.array([[bool(dataset.base) and not dataset.transformed] for dataset in datasets])
        """Where values are given as they are before the logarithm."""
        self.observed = self.from_given(np.array([[point.value] for point in points]))

        self.parts: list[tuple[slice, str, float, float]] = []
        """Neighbouring points that have the same family, degrees of freedom and logarithm."""
        kinds = [(dataset.noise, dataset.freedom, math.log(dataset.base or 1)) for dataset in datasets]
        for kind, members in groupby(range(len(points)), kinds.__getitem__):
            own = list(members)
            self.parts.append((slice(own[0], own[-1] + 1), *kind))
        self._constants = np.zeros((len(points), 1))
        for rows, family, freedom, log_base in self.parts:
            # The density is that of the value as it was given, so that evidence can be compared between scales.
            stretch = log_base * self.observed[rows] + math.log(log_base or 1)
            self._constants[rows] = log_peak(family, freedom) - np.where(self.raw[rows], stretch, 0.0)

    def from_given(self, values: Floats) -> Floats:
        """Values as the data sets give them, on the scale of the noise."""
        with np.errstate(all="ignore"):
            return np.where(self.raw, np.log(values) / self.log_bases, values)

    def as_given(self, values: Floats) -> Floats:
        """The inverse of `from_given`."""
        with np.errstate(all="ignore"):
            return np.where(self.raw, np.exp(values * self.log_bases), values)

    def transform(self, predicted: Floats) -> Floats:
        """Put predictions of the observables on the scale of the noise, in place."""
        for rows, _, _, log_base in self.parts:
            if log_base:
                np.log(predicted[rows], out=predicted[rows])
                predicted[rows] *= 1 / log_base
        return predicted

    def log_density(self, centre: Floats, sd: Floats, observed: Floats | None = None) -> Floats:
        """Of each value, before any power."""
        z = (self.observed if observed is None else observed) - centre
        z /= sd
        for rows, family, freedom, _ in self.parts:
            own = z[rows]
            if family == "laplace":
                np.negative(abs(own), out=own)
            elif family == "student-t":
                own *= own / freedom
                np.multiply(np.log(own + 1), -(freedom + 1) / 2, out=own)
            else:
                own *= -0.5 * own
        z += self._constants - np.log(sd)
        return z

    def slopes(self, centre: Floats, sd: Floats) -> tuple[Floats, Floats]:
        """Of `log_density` with its power, in the centre and in the sd."""
        z = (self.observed - centre) / sd
        pull = z.copy()
        for rows, family, freedom, _ in self.parts:
            if family == "laplace":
                pull[rows] = np.sign(z[rows])
            elif family == "student-t":
                pull[rows] *= (freedom + 1) / (freedom + z[rows] ** 2)
        weight = self.powers[:, None] / sd
        return weight * pull, weight * (pull * z - 1)

    def draw(self, centre: Floats, sd: Floats, rng: np.random.Generator) -> Floats:
        """New values, on the scale of the noise."""
        z = np.empty(centre.shape)
        for rows, family, freedom, _ in self.parts:
            size = z[rows].shape
            if family == "laplace":
                z[rows] = rng.laplace(size=size)
            else:
                z[rows] = rng.standard_t(freedom, size) if family == "student-t" else rng.standard_normal(size)
        return centre + sd * z


def log_peak(family: str, freedom: float) -> float:
    """The log density of standard noise at 0."""
    if family == "student-t":
        return math.lgamma((freedom + 1) / 2) - math.lgamma(freedom / 2) - math.log(freedom * math.pi) / 2
    return -math.log(2) if family == "laplace" else -math.log(2 * math.pi) / 2
