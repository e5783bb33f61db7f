"""Priors for draws that come without them."""

import math
from collections.abc import Iterator

import numpy as np
from scipy.special import stdtrit

from metamodel.priors import HalfCauchy, HalfNormal, Laplace, LogNormal, LogUniform, Normal, Prior, ScipyPrior, Uniform
from metamodel.priors.base import Floats

WIDER = 10.0


class PriorWarning(UserWarning):
    """Draws came without their prior."""


def estimated_prior(draws: Floats, posterior: Floats) -> Prior:
    """The family that fits a prior's `draws` best by BIC, among those that allow all of the `posterior`."""
    fits = [
        (prior, size) for prior, size in _families(draws, posterior) if np.isfinite(prior.log_density(posterior)).all()
    ]
    return max(fits, key=lambda fit: fit[0].log_density(draws).sum() - fit[1] * math.log(len(draws)) / 2)[0]


def _families(draws: Floats, posterior: Floats) -> Iterator[tuple[Prior, int]]:
    """Each with the number of values that were fitted."""
    mean, sd, median = float(draws.mean()), float(draws.std()), float(np.median(draws))
    both = np.concatenate([draws, posterior])
    low, high, gap = float(both.min()), float(both.max()), 1 / len(draws)
    yield Normal(mean=mean, sd=sd), 2
    yield Laplace(mean=median, scale=float(abs(draws - median).mean())), 2
    yield Uniform(lower=low - gap * (high - low), upper=high + gap * (high - low)), 3
    for freedom in (1, 3):
        scale = float(np.median(abs(draws - median)) / stdtrit(freedom, 0.75)) or sd
        yield ScipyPrior(name="t", arguments={"df": freedom, "loc": median, "scale": scale}), 3
    if low <= 0:
        return
    yield LogNormal(math.exp(np.log(draws).mean()), float(np.log(draws).std())), 2
    yield LogUniform(lower=low * (low / high) ** gap, upper=high * (high / low) ** gap), 3
    yield Uniform(lower=0, upper=high * (1 + gap)), 2
    yield HalfNormal(sd=math.hypot(mean, sd)), 1
    yield HalfCauchy(scale=median), 1
    yield ScipyPrior(name="expon", arguments={"scale": mean}), 1
    yield ScipyPrior(name="gamma", arguments={"a": (mean / sd) ** 2, "scale": sd**2 / mean}), 2
    if high < 1:
        total = mean * (1 - mean) / sd**2 - 1
        yield Uniform(lower=0, upper=1), 0
        yield ScipyPrior(name="beta", arguments={"a": mean * total, "b": (1 - mean) * total}), 2


def wide_prior(posterior: Floats) -> Prior:
    """One that says little. It ends at 0 or 1 if the draws come near but do not pass, or where they stop abruptly."""
    least, low, first, third, high, most = np.quantile(posterior, [0, 0.02, 0.25, 0.75, 0.98, 1]).tolist()
    mean, sd, step = float(posterior.mean()), float(posterior.std()), 100 / len(posterior)
    lower = least - step * (low - least) - 1e-9 * sd if low - least < 0.08 * (third - first) else None
    upper = most + step * (most - high) + 1e-9 * sd if most - high < 0.08 * (third - first) else None
    if least > 0 and mean < 4 * sd and (lower is None or lower < 0.1 * (third - first)):
        lower = 0.0
    if least > 0 and most < 1 and 1 - mean < 2.5 * sd and (upper is None or 1 - upper < 0.1 * (third - first)):
        lower, upper = lower or 0.0, 1.0
    if lower is not None and upper is not None:
        return Uniform(lower=lower, upper=upper)
    if lower == 0:
        return LogNormal(float(np.median(posterior)), min(WIDER * float(np.log(posterior).std()), 20.0))
    return Normal(mean=mean, sd=WIDER * sd, lower=lower, upper=upper)
