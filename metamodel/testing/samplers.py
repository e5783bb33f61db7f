"""The contract of a sampler."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from metamodel.diagnostics import failure_of
from metamodel.sampling import Sample, Sampler, sample
from metamodel.testing.contract import checking, require
from metamodel.testing.targets import TARGETS, Failing, Known


def check_sampler(sampler: Sampler | str, targets: Sequence[Known] | None = None, **options: Any) -> None:
    """Raise a `ContractError` unless the sampler converges to the known posterior and evidence of each target.

    The default targets are correlated, two-moded, bounded, heavy-tailed and partly failing. The `options` are those of
    a fit, such as `runs` and `rounds`.
    """
    for target in targets or [kind() for kind in TARGETS]:
        with checking(f"the sampler {sampler!r} on the target {type(target).__name__}"):
            result = sample(target, sampler, **options)
            require(not (failure := failure_of(result.diagnostics)), failure)
            _check_result(target, result)


def check_sampler_seed(sampler: Sampler | str) -> None:
    """Raise a `ContractError` unless the seed alone decides the draws. The sampler need not converge."""
    with checking(f"the sampler {sampler!r}"), ThreadPoolExecutor(6) as threads:
        first, again, other = (
            sample(Failing(), sampler, runs=2, rounds=1, seed=seed, executor=executor)
            for seed, executor in ((0, None), (0, threads), (1, None))
        )
        same = np.array_equal(first.draws, again.draws) and np.array_equal(first.log_likelihood, again.log_likelihood)
        same = same and (first.log_evidence, first.evaluations) == (again.log_evidence, again.evaluations)
        require(same, "one seed gives two results. Draw random numbers only from rng.")
        require(not np.array_equal(first.draws, other.draws), "another seed gives the same draws.")
        require(not np.array_equal(first.draws[0], first.draws[1]), "its runs are not independent.")


def _check_result(target: Known, result: Sample) -> None:
    """Each quantile of each coordinate and of the log likelihood is within four standard errors of 1,000 draws."""
    draws, exact = result.draws.reshape(-1, len(target.space)), target.exact_draws(np.random.default_rng(0))
    require(np.isfinite(target.space.log_prior(draws)).all(), "it gives draws outside the prior.")
    found = target.log_likelihood(draws)
    require(np.allclose(result.log_likelihood.ravel(), found, rtol=0, atol=1e-9), "it gives wrong log likelihoods.")
    shares = np.array([0.01, 0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 0.99])[:, None]
    quantiles = np.quantile(np.column_stack([exact, target.log_likelihood(exact)]), shares.ravel(), axis=0)
    below = (np.column_stack([draws, found]) < quantiles[:, None]).mean(axis=1)
    worst = (abs(below - shares) / np.sqrt(shares * (1 - shares) / 1000)).max()
    require(worst < 4, f"it gives wrong quantiles, by up to {worst:.1f} standard errors.")
    if result.log_evidence is not None:
        gap = result.log_evidence - target.log_evidence
        require(abs(gap) < 0.25, f"it gives the wrong evidence, by {gap:.2f} in its logarithm.")
