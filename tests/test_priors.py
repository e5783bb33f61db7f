import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

from metamodel import InputError, read_models
from metamodel.input_models.ode import Ode
from metamodel.priors import (
    HalfCauchy,
    HalfNormal,
    Laplace,
    LogNormal,
    LogUniform,
    Normal,
    ScipyPrior,
    Uniform,
    as_prior,
)

PAIRS = [
    (Normal(2, 3), stats.norm(2, 3)),
    (LogNormal(2, 0.7), stats.lognorm(0.7, scale=2)),
    (Uniform(-1, 4), stats.uniform(-1, 5)),
    (LogUniform(1e-3, 50), stats.loguniform(1e-3, 50)),
    (HalfNormal(3), stats.halfnorm(scale=3)),
    (HalfCauchy(3), stats.halfcauchy(scale=3)),
    (Laplace(2, 3), stats.laplace(2, 3)),
    (as_prior(stats.gamma(2, scale=3)), stats.gamma(2, scale=3)),
    (as_prior(stats.truncnorm(0, np.inf, 1, 2)), stats.truncnorm(0, np.inf, 1, 2)),
    (Normal(2, 3, lower=0, upper=4), stats.truncnorm(-2 / 3, 2 / 3, 2, 3)),
    (Normal(0, 1, lower=50), stats.truncnorm(50, np.inf)),
    (Normal(0, 1, lower=-41, upper=-40), stats.truncnorm(-41, -40)),
    (HalfNormal(1, lower=45), stats.truncnorm(45, np.inf)),
    (Laplace(0, 1, lower=2000), stats.expon(2000)),
    (HalfCauchy(1, lower=1e100), stats.pareto(1, scale=1e100)),
    (ScipyPrior.of(stats.expon(), lower=300, upper=302), stats.truncexpon(2, 300)),
]
each_pair = pytest.mark.parametrize(("prior", "peer"), PAIRS, ids=[repr(prior) for prior, _ in PAIRS])


@each_pair
def test_agrees_with_scipy(prior, peer):
    shares = np.array([[1e-6, 0.01, 0.3], [0.5, 0.9, 1 - 1e-6]])
    x = peer.ppf(shares)
    assert_allclose(prior.quantile(shares), x, rtol=1e-8)
    assert_allclose(prior.cdf(x), shares, rtol=1e-5)
    assert_allclose(prior.cdf(x) + prior.survival(x), 1)
    assert_allclose(prior.log_density(x), peer.logpdf(x), atol=1e-9)
    assert_allclose(prior.support, peer.support())
    assert_allclose(prior.quantile([0, 1]), peer.support(), rtol=1e-12)
    assert prior.median == pytest.approx(peer.median(), rel=1e-12)
    assert stats.kstest(prior.sample(2000, np.random.default_rng(1)), peer.cdf).pvalue > 0.01


@each_pair
def test_outside_the_support(prior, peer):
    outside = np.nextafter(prior.support, [-np.inf, np.inf])
    assert list(prior.log_density(outside)) == [-np.inf, -np.inf]
    assert list(prior.cdf(outside)) == [0, 1]
    assert list(prior.survival(outside)) == [1, 0]
    assert np.isnan([*prior.quantile([-0.1, 1.1]), prior.cdf(np.nan), prior.log_density(np.nan)]).all()


@pytest.mark.parametrize(("prior", "peer"), [PAIRS[index] for index in (0, 1, 5, 6, 7)])
def test_the_far_lower_tail_keeps_its_digits(prior, peer):
    assert prior.quantile(1e-200) == pytest.approx(peer.ppf(1e-200), rel=1e-10, abs=0)
    assert prior.cdf(peer.ppf(1e-200)) == pytest.approx(1e-200, rel=1e-9, abs=0)


@pytest.mark.parametrize("prior", [prior for prior, _ in PAIRS[:8]], ids=repr)
def test_bounds_renormalise(prior):
    bounded = prior.replace(lower=2.5, upper=3.5)
    for end in (bounded.median, 3.5):
        mass = integrate.quad(lambda x: np.exp(bounded.log_density(x)), 2.5, end)[0]
        assert mass == pytest.approx(bounded.cdf(end)) == (1 if end == 3.5 else 0.5)


def test_the_median_of_a_log_normal_is_within_its_bounds():
    assert LogNormal(median=0.3, sd_log=1).median == 0.3
    assert LogNormal(0.3, 1).replace(median=0.4).median == 0.4
    assert LogNormal(1, 1, lower=np.exp(50)).median == pytest.approx(np.exp(stats.truncnorm(50, np.inf).median()))


def test_spellings():
    for kind in ("log-normal", "lognormal", "LogNormal", "log_normal", "log normal"):
        assert as_prior({"kind": kind, "median": 1, "sd_log": 2}) == LogNormal(1, 2)
    assert Normal(0, 1, lower=-np.inf, upper=np.inf) == Normal(0, 1)


def test_files_and_pickles_keep_every_prior(tmp_path):
    priors = {f"k{index}": prior for index, (prior, _) in enumerate(PAIRS)}
    model = Ode("decay", parameters=priors, states={"x": {"initial": 1, "rate": "-k0 * x"}})
    model.write(tmp_path / "decay.yaml")
    for copy in (read_models(tmp_path / "decay.yaml")["decay"], pickle.loads(pickle.dumps(model))):
        assert {name: parameter.prior for name, parameter in copy.parameters.items()} == priors
    assert [as_prior(prior.model_dump()) for prior in priors.values()] == list(priors.values())


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"kind": "normal", "mean": 0, "sd": 0}, "sd: should be greater than 0"),
        ({"kind": "normal", "mean": 0, "sd": 1, "lower": 2, "upper": 1}, "must be below 'upper'"),
        ({"kind": "half-normal", "sd": 1, "upper": -1}, "no probability"),
        ({"kind": "log-uniform", "lower": 0, "upper": 1}, "lower: should be greater than 0"),
        ({"kind": "uniform", "lower": 0, "upper": np.inf}, "'upper' is missing"),
        ({"kind": "log-normal", "sd_log": 1}, "'median' is missing"),
        ({"kind": "log-normal", "median": -1, "sd_log": 1}, "median: should be greater than 0"),
        ({"kind": "normall"}, "Did you mean 'normal'"),
        ({"kind": "scipy", "name": "gama"}, "Did you mean 'gamma'"),
        ({"kind": "scipy", "name": "gamma"}, "gamma needs a"),
        ({"kind": "scipy", "name": "expon", "arguments": {"rate": 1}}, "unknown argument 'rate'"),
        ({"kind": "scipy", "name": "expon", "lower": 1e4}, "no probability"),
        ({"mean": 0, "sd": 1}, "expected a prior"),
        (stats.gamma(-1), "not defined"),
        (stats.gamma, "with its numbers"),
        (stats.poisson(3), "continuous"),
        (stats.norm([0, 1]), "arguments.loc"),
        (stats.rv_histogram(np.histogram([1, 2, 3]))(), "cannot be a prior"),
    ],
)
def test_bad_priors_are_explained(given, message):
    with pytest.raises(InputError, match=message):
        as_prior(given)


def test_built_in_priors_do_not_import_scipy_stats():
    code = "from metamodel.priors import *; import sys; Normal(0, 1, lower=1).sample(3, 0); print(*sys.modules)"
    assert "scipy.stats" not in subprocess.check_output([sys.executable, "-c", code], text=True).split()
