"""Whether a mixture is true to its draws."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from metamodel.diagnostics import Diagnostic
from metamodel.priors.base import Floats
from metamodel.sampling.agreement import convergence
from metamodel.sampling.population import thinned
from surrogates.mixture_density import Density

LEVEL = 0.01
"""The most that the chance of a false alarm can be."""
SHARES = np.array([0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 0.75, 0.9, 0.975, 0.995, 0.999])
DRAWS, NEIGHBOURS, BATCHES = 40_000, 2000, 20


def adequacy(
    density: Density, names: Sequence[str], draws: Floats, held_out: NDArray[np.bool_], rng: np.random.Generator
) -> Diagnostic:
    """Compares the shares of the `draws`, in their order, that lie below the mixture's quantiles of some quantities.

    Those are each parameter, the likelihood and, for the draws that are marked as `held_out`, the distance to the
    nearest other draw, which shows a mixture that fills in a gap or a bend. Any mixture would fail with enough draws,
    so a share counts only by how far it is off beyond what would matter.
    """
    from scipy.spatial import KDTree

    own, points = density.draw(DRAWS, rng), density.coordinates.points
    tails = np.minimum(SHARES, 1 - SHARES)
    tests = [(name, draws[:, at], own[:, at], np.minimum(0.03, tails / 4)) for at, name in enumerate(names)]
    tests.append(("the likelihood", density.log_ratio(draws), density.log_ratio(own), np.minimum(0.06, tails + 0.002)))
    known = points(thinned(draws[~held_out], NEIGHBOURS))
    whiten = np.linalg.inv(np.linalg.cholesky(np.einsum("k,kij,klj->il", density.weights, *[density.roots] * 2))).T
    tree = KDTree(known @ whiten)
    seen, expected = (tree.query(points(thinned(part, NEIGHBOURS)) @ whiten)[0] for part in (draws[held_out], own))
    tests.append(("the distance between draws", seen, expected, np.full(len(SHARES), 0.1)))

    excesses = [_excess(*test[1:]) for test in tests]
    limit = float(-ndtri(LEVEL / 2 / len(tests) / len(SHARES)))
    meaning = (
        f"How far the mixture is from the draws, in standard errors. It is worst in {tests[np.argmax(excesses)][0]}. "
        "Give more draws or fewer parameters, or couple the model itself with its data."
    )
    return Diagnostic("misfit of the mixture", max(excesses), round(limit, 2), meaning)


def _excess(seen: Floats, expected: Floats, allowed: Floats) -> float:
    """The standard error is the larger of those from the effective number of draws and from batch means."""
    edges = np.quantile(expected, SHARES)
    below, shares = seen[:, None] <= edges, (expected[:, None] <= edges).mean(axis=0)
    found, count = below.mean(axis=0), convergence(seen[: len(seen) // 2 * 2].reshape(2, -1, 1))[1][0]
    binomial = np.maximum(found * (1 - found), SHARES * (1 - SHARES))
    batches = np.var([part.mean(axis=0) for part in np.array_split(below, BATCHES)], axis=0, ddof=1) / BATCHES
    error = np.sqrt(np.maximum(binomial / min(count, len(seen)), batches) + binomial / len(expected))
    return float(((abs(found - shares) - allowed) / error).max(initial=0.0))
