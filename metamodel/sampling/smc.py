"""Sequential Monte Carlo from the prior to the posterior."""

from __future__ import annotations

import numpy as np

from metamodel.priors.base import Floats
from metamodel.sampling.density import Density
from metamodel.sampling.sampler import DRAWS, Sampler, State


class Smc(Sampler):
    """Tempered sequential Monte Carlo."""

    def begin(self, density: Density, previous: State | None, effort: int, rng: np.random.Generator) -> State:
        points, likelihood = density.prior_draws(DRAWS, rng)
        return {"progress": 0.0, "x": points, "l": likelihood, "beta": 0.0, "log_evidence": 0.0, "effort": effort}

    def advance(self, density: Density, state: State, rng: np.random.Generator) -> State:
        x, found, beta = state["x"], state["l"], float(state["beta"])
        rise = next_rise(found, 1 - beta)
        weights = np.exp(rise * (found - found.max()))
        evidence = state["log_evidence"] + np.log(weights.mean()) + rise * found.max()
        beta = 1.0 if rise == 1 - beta else beta + rise
        chains, size = 250, x.shape[1]
        rows = np.searchsorted(np.cumsum(weights / weights.sum()), (np.arange(chains) + rng.random()) / chains)
        pool, x, found, kept = x, x[rows], found[rows], []
        prior = density.space.log_prior(x)
        for _ in range(8):
            for _ in range(int(state["effort"]) * (2 + size // 2)):
                step = pool[rng.integers(len(pool), size=chains)] - pool[rng.integers(len(pool), size=chains)]
                step *= 10 ** rng.uniform(-1.5, 0.3, (chains, 1)).clip(max=0)
                step *= rng.random(x.shape) < rng.choice([1.5 / size, 1], (chains, 1))
                new_prior, new = density.log_posterior(x + step)
                take = np.log(rng.random(chains)) < new_prior - prior + beta * (new - found)
                x, prior = np.where(take[:, None], x + step, x), np.where(take, new_prior, prior)
                found = np.where(take, new, found)
            kept.append((x, found))
        x, found = (np.stack(part, axis=1).reshape(DRAWS, -1) for part in zip(*kept, strict=True))
        done = {"draws": x, "draws_log_likelihood": found[:, 0]}
        return state | {"progress": beta, "x": x, "l": found[:, 0], "beta": beta, "log_evidence": evidence} | done


def next_rise(likelihood: Floats, most: float) -> float:
    """The rise in the power of the likelihood that halves the effective number of points."""
    finite = likelihood[np.isfinite(likelihood)] - likelihood.max()

    def enough(rise: float) -> bool:
        weights = np.exp(rise * finite)
        return bool(weights.sum() ** 2 >= 0.5 * len(finite) * (weights @ weights))

    if enough(most):
        return most
    low, high = 1e-300, most
    for _ in range(30):
        low, high = (middle, high) if enough(middle := low**0.5 * high**0.5) else (low, middle)
    return low
