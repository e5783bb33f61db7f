"""Targets whose posterior and evidence are known, and the contract that a sampler's result must meet on them."""

import numpy as np
from scipy import stats

from metamodel import Calibration, LogUniform, Measurements, Normal, Ode, Parameter, State, Uniform
from metamodel.sampling import Space, Target

EXACT_DRAWS = 200_000
DECAY_TIMES = np.array([0.5, 1, 2, 4])


class Known(Target):
    """`exact_draws` come from the posterior by closed forms, in the coordinates of the space."""

    def __init__(self):
        self.space = Space({f"x{index}": prior for index, prior in enumerate(self.priors)})


def log_normal(points, mean, sd):
    return (-0.5 * ((points - mean) / sd) ** 2 - np.log(sd * np.sqrt(2 * np.pi))).sum(axis=1)


class Correlated(Known):
    """A linear model with normal priors that matter. Its parameters' units span eight decades."""

    units = np.array([1e-5, 1, 1, 1e3])
    priors = tuple(Normal(mean=0, sd=unit) for unit in units)
    design = np.array([[20, 19, 0, 0], [0, 1, 1, 0], [0, 0, 9, -10], [1, 0, 0, 0.5]])
    data = np.array([12.0, 2, -4, 3])

    def log_likelihood(self, points):
        return log_normal(np.einsum("pi,ji->pj", points / self.units, self.design), self.data, 1.0)

    @property
    def log_evidence(self):
        return stats.multivariate_normal(cov=np.eye(4) + self.design @ self.design.T).logpdf(self.data)

    def exact_draws(self, rng):
        covariance = np.linalg.inv(np.eye(4) + self.design.T @ self.design)
        return self.units * rng.multivariate_normal(covariance @ self.design.T @ self.data, covariance, EXACT_DRAWS)


class TwoModes(Known):
    """Forty sds apart. The lighter mode is the narrower and the higher."""

    priors = (Uniform(lower=-10, upper=10),) * 3
    log_evidence, weight, sds = -3 * np.log(20), 0.2, (0.25, 0.5)
    means = np.array([[-6.0, -6, 5], [6, 5, -6]])

    def log_likelihood(self, points):
        light, heavy = (log_normal(points, mean, sd) for mean, sd in zip(self.means, self.sds, strict=True))
        return np.logaddexp(np.log(self.weight) + light, np.log(1 - self.weight) + heavy)

    def exact_draws(self, rng):
        mode = (rng.random(EXACT_DRAWS) > self.weight).astype(int)
        return self.means[mode] + np.take(self.sds, mode)[:, None] * rng.standard_normal((EXACT_DRAWS, 3))


class Bounded(Known):
    """Each parameter is most probable on a bound: one of two, a lower, an upper, and one of a logarithm."""

    priors = (
        Uniform(lower=0, upper=1),
        Normal(mean=0, sd=1, lower=-1),
        Normal(mean=0, sd=1, upper=1),
        LogUniform(lower=0.01, upper=100),
    )
    slopes = np.array([-10.0, -3, 3, 2])
    log_evidence = (
        np.log(-np.expm1(-10) / 10) + 2 * (4.5 + stats.norm.logsf(2) - stats.norm.logcdf(1)) + np.log(np.sinh(4) / 4)
    )

    def log_likelihood(self, points):
        assert ((points >= self.space.lower) & (points <= self.space.upper)).all()
        return (points * self.slopes).sum(axis=1)

    def exact_draws(self, rng):
        parts = stats.truncexpon(10, scale=0.1), *[stats.truncnorm(2, np.inf, loc=-3)] * 2, stats.truncexpon(8, -2, 0.5)
        return np.column_stack([part.ppf(rng.random(EXACT_DRAWS)) for part in parts]) * [1, 1, -1, -1]


class HeavyTailed(Known):
    """Student's t with 3 degrees of freedom, all but 1e-7 of which lies within the bounds."""

    priors = (Uniform(lower=-500, upper=500),) * 2
    log_evidence = -2 * np.log(1000)

    def log_likelihood(self, points):
        return -np.log(2 * np.pi) - 2.5 * np.log1p((points**2).sum(axis=1) / 3)

    def exact_draws(self, rng):
        return stats.multivariate_t(np.zeros(2), df=3).rvs(EXACT_DRAWS, rng)


class Failing(Known):
    """The model fails on half of the prior, and on a sixth of what would be the posterior."""

    priors = (Normal(mean=0, sd=1),) * 2
    mean = np.array([0.625, 0])
    log_evidence = stats.norm(0, 1.25**0.5).logpdf(mean).sum() + stats.norm.logcdf(0.5 / 0.2**0.5)

    def log_likelihood(self, points):
        return np.where(points[:, 0] < 0, np.nan, log_normal(points, self.mean, 0.5))

    def exact_draws(self, rng):
        draws = rng.normal(0.8 * self.mean, 0.2**0.5, (EXACT_DRAWS, 2))
        return draws[draws[:, 0] > 0]


TARGETS = Correlated, TwoModes, Bounded, HeavyTailed, Failing


class Funnel(Known):
    """Neal's funnel, in whose neck no one step size will do."""

    priors = (Normal(mean=0, sd=3), *[Uniform(lower=-1e4, upper=1e4)] * 2)
    log_evidence = -2 * np.log(2e4)

    def log_likelihood(self, points):
        return log_normal(points[:, 1:], 0, np.exp(points[:, :1].clip(-100, 100) / 2))

    def exact_draws(self, rng):
        draws = rng.standard_normal((EXACT_DRAWS, 3))
        return np.column_stack([3 * draws[:, 0], draws[:, 1:] * np.exp(1.5 * draws[:, :1])])


def decay(values=(1.8, 1.4, 1.1, 0.5), sd=0.2):
    """The calibration of x = start * exp(-rate * time)."""
    rate, start = Parameter(0.3, prior=LogUniform(lower=0.05, upper=5)), Parameter(2, prior=Normal(mean=2, sd=0.5))
    model = Ode("decay", parameters={"rate": rate, "start": start}, states={"x": State("start", rate="-rate*x")})
    return Calibration(model, Measurements("course", "x", values=dict(zip(DECAY_TIMES, values, strict=True)), sd=sd))


def assert_right(target, result):
    """Each quantile of each coordinate and of the log likelihood is within four standard errors of 1,000 draws."""
    draws, exact = result.draws.reshape(-1, len(target.space)), target.exact_draws(np.random.default_rng(0))
    assert np.isfinite(target.space.log_prior(draws)).all(), "draws outside the prior"
    found = target.log_likelihood(draws)
    assert np.allclose(result.log_likelihood.ravel(), found, rtol=0, atol=1e-9), "wrong log likelihoods"
    shares = np.array([0.01, 0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 0.99])[:, None]
    quantiles = np.quantile(np.column_stack([exact, target.log_likelihood(exact)]), shares.ravel(), axis=0)
    below = (np.column_stack([draws, found]) < quantiles[:, None]).mean(axis=1)
    assert (abs(below - shares) / np.sqrt(shares * (1 - shares) / 1000)).max() < 4, "wrong quantiles"
    if result.log_evidence is not None:
        assert abs(result.log_evidence - target.log_evidence) < 0.25, "wrong evidence"
