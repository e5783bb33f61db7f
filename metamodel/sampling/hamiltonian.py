"""Hamiltonian moves for many chains at once, which bounce off the prior's bounds."""

import numpy as np

from metamodel.compiled import compiled
from metamodel.priors.base import Floats
from metamodel.sampling.chains import Chains
from metamodel.sampling.density import Density

LOST = 30.0
"""A trajectory whose energy has ranged over this much is given up. That rule is the same in both directions."""
MOST_BOUNCES = 1000


def metric(covariance: Floats, slopes: Floats) -> Floats:
    """A square root of the velocities' covariance, given that of the points and the log density's slopes at some.

    On a curved ridge the points look wider than the density is anywhere, and the slopes narrower. This takes the
    geometric mean of the two.
    """
    root = np.linalg.cholesky(covariance)
    white = slopes @ root
    lengths = np.linalg.norm(white, axis=1, keepdims=True)
    white *= np.minimum(1, np.quantile(lengths, 0.9) / np.maximum(lengths, 1e-300))
    stiffness, axes = np.linalg.eigh(white.T @ white / len(white))
    return np.asarray(root @ axes * np.maximum(stiffness, 1.0) ** -0.25)


def trajectories(
    density: Density,
    chains: Chains,
    power: float,
    slopes: Floats,
    root: Floats,
    sizes: Floats,
    steps: int,
    fineness: int,
    rng: np.random.Generator,
) -> tuple[Chains, Floats]:
    """The ends of so many leapfrog `steps`, and the kinetic energy that was lost. `slopes` are the likelihood's."""
    space, covariance, inverse = density.space, root @ root.T, np.linalg.inv(root)
    velocity = (white := rng.standard_normal(chains.points.shape)) @ root.T
    kinetic = first = (white**2).sum(axis=1) / 2
    points, prior, likelihood = chains
    half, alive = sizes[:, None] / 2, np.arange(len(sizes))
    least = most = kinetic - prior - power * likelihood
    push = half * ((power * slopes + space.prior_gradient(points)) @ covariance)
    with np.errstate(all="ignore"):
        for _ in range(steps):
            velocity += push
            points = _drift(points, velocity, half[:, 0] * 2, covariance, space.lower, space.upper)
            prior = space.log_prior(points)
            likelihood, slopes = density.force(
                np.where(prior[:, None] > -np.inf, points, chains.points[alive]), fineness
            )
            push = half * ((power * slopes + space.prior_gradient(points)) @ covariance)
            velocity += push
            kinetic = ((velocity @ inverse.T) ** 2).sum(axis=1) / 2
            energy = kinetic - prior - power * likelihood
            least, most = np.minimum(least, energy), np.maximum(most, energy)
            if not (going := most - least < LOST).all():
                alive, arrays = alive[going], (points, prior, likelihood, velocity, push, half, kinetic, least, most)
                points, prior, likelihood, velocity, push, half, kinetic, least, most = (
                    array[going] for array in arrays
                )
            if not len(alive):
                break
    ends = Chains(chains.points.copy(), np.full(len(sizes), -np.inf), chains.likelihood.copy())
    lost = np.zeros(len(sizes))
    ends.points[alive], ends.prior[alive], ends.likelihood[alive] = points, prior, likelihood
    lost[alive] = first[alive] - kinetic
    return ends, lost


@compiled
def _drift(points: Floats, velocity: Floats, sizes: Floats, covariance: Floats, lower: Floats, upper: Floats) -> Floats:
    """Straight flight, mirrored in the metric at each wall. It changes the `velocity`, and is NaN if it never ends."""
    moved = points.copy()
    for chain in range(len(points)):
        x, v, left = moved[chain], velocity[chain], sizes[chain]
        for _ in range(MOST_BOUNCES):
            wall, time = -1, left
            for i in range(len(x)):
                room = (upper[i] if v[i] > 0 else lower[i]) - x[i]
                if abs(room) < abs(v[i]) * time:
                    wall, time = i, abs(room / v[i])
            for i in range(len(x)):
                x[i] = min(max(x[i] + time * v[i], lower[i]), upper[i])
            if wall < 0:
                break
            left, turn = left - time, 2 * v[wall] / covariance[wall, wall]
            for i in range(len(x)):
                v[i] -= turn * covariance[wall, i]
        else:
            x[:] = np.nan
    return moved
