"""The joint distribution of chosen variables at chosen times."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.linalg import solve_triangular
from scipy.special import logsumexp

from metamodel.errors import InputError
from metamodel.inference.marginals import Floats


@dataclass(frozen=True, eq=False)
class Joint:
    """A mixture of multivariate normals, labelled by variable and time. Without inferred switches it has one component.

    Each of the `roots` is lower triangular, and times its transpose is a component's covariance. Unless the
    components are `normal`, these are only the moments of draws.
    """

    labels: pd.MultiIndex
    weights: Floats
    means: Floats
    roots: Floats
    normal: bool = True

    @property
    def mean(self) -> pd.Series:
        """The mean of each."""
        return pd.Series(self.weights @ self.means, self.labels, name="mean")

    @property
    def covariance(self) -> pd.DataFrame:
        """The covariance matrix."""
        gaps = self.means - self.weights @ self.means
        each = self.roots @ self.roots.transpose(0, 2, 1) + gaps[:, :, None] * gaps[:, None, :]
        return pd.DataFrame(np.tensordot(self.weights, each, 1), self.labels, self.labels)

    @property
    def correlation(self) -> pd.DataFrame:
        """The correlation matrix. It is NaN for a value that is known exactly."""
        covariance = self.covariance
        sd = np.sqrt(np.diag(covariance))
        return covariance / np.where(sd > 0, sd, np.nan) / np.where(sd > 0, sd, np.nan)[:, None]

    def log_density(self, values: ArrayLike) -> Floats:
        """The log density at a point, or at each row of a matrix of points."""
        if not self.normal:
            raise InputError("this posterior is made of draws, and has no joint density. Take posterior.draws().")
        pivots = abs(np.diagonal(self.roots, axis1=1, axis2=2))
        if (fixed := (pivots <= 1e-12 * np.linalg.norm(self.roots, axis=2)).any(axis=0)).any():
            name = self.labels[fixed.argmax()][0]
            raise InputError(f"{name} follows exactly from the rest, so the joint has no density. Leave it out.")
        points = np.asarray(values, dtype=float)
        terms = [
            -np.square(solve_triangular(root, (points - mean).T, lower=True)).sum(axis=0) / 2 - np.log(pivot).sum()
            for mean, root, pivot in zip(self.means, self.roots, pivots, strict=True)
        ]
        total = logsumexp(np.transpose(terms), b=self.weights, axis=-1)
        return np.asarray(total - len(self.labels) * np.log(2 * np.pi) / 2)[()]

    def __repr__(self) -> str:
        return str(pd.DataFrame({"mean": self.mean, "sd": np.sqrt(np.diag(self.covariance))}))
