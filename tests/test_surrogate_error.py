import numpy as np
import pytest
from scipy.signal import lfilter

from metamodel import Metamodel
from metamodel.networks import Clock, Fitted, Variable
from surrogates.error import Error, fit_error, persistent_error


def residuals(memory, lasting, runs=600, slices=120):
    rng = np.random.default_rng(0)
    fading = lfilter([np.sqrt(1 - memory**2)], [1, -memory], rng.normal(size=(runs, 300 + slices)))[:, 300:]
    return np.sqrt(1 - lasting) * fading + np.sqrt(lasting) * rng.normal(size=(runs, 1))


@pytest.mark.parametrize(("memory", "lasting"), [(0, 0), (0.9, 0), (0.6, 0.5), (0, 0.3), (0, 1)])
@pytest.mark.parametrize("unit", [1e-170, 3.0])
def test_it_recovers_a_known_process_in_any_unit(memory, lasting, unit):
    error = fit_error(unit * residuals(memory, lasting), by_slice=False)
    assert error.sd / unit == pytest.approx([1], rel=0.08)
    assert (error.memory, error.lasting) == pytest.approx((memory, lasting), abs=0.05)


def test_the_sd_follows_the_slices():
    sd = 1 + 4 * np.sin(np.linspace(0, np.pi, 120))
    assert fit_error(sd * residuals(0.8, 0)).sd == pytest.approx(sd, rel=0.15)


def test_intervals_hold_nine_tenths_of_new_residuals_with_heavy_tails():
    old, new = (residuals(0.9, 0, 2000) * np.random.default_rng(0).lognormal(0, 1, (2000, 1))).reshape(2, 1000, -1)
    assert np.mean(abs(new) < 1.645 * fit_error(old).sd) == pytest.approx(0.9, abs=0.02)


def test_a_bias_is_an_error_that_lasts():
    error = fit_error(np.full((50, 30), 2.0))
    assert error.lasting == 1
    assert (1.645 * error.sd >= 2).all()


def test_no_residuals_give_no_variables():
    assert persistent_error("y", fit_error(np.zeros((5, 4))))[0] == {}


def test_observations_inform_a_parameter_as_the_covariance_of_the_error_says():
    error = Error.read(Error(np.array([0.5]), 0.8, 0.3).state("key"), "key")
    inner, term = persistent_error("y", error)
    assert all(variable.error for variable in inner.values())
    variables = {"a": Variable(mean=0, sd=2, static=True), "y": Variable(mean=f"a + {term}", sd=0), **inner}
    model = Fitted("m", time=Clock(count=40), variables=variables)
    posterior = Metamodel([model]).observe(model["y"], 1, sd=0.1).infer()
    lags = abs(np.subtract.outer(np.arange(40), np.arange(40)))
    covariance = 0.25 * (0.3 + 0.7 * 0.8**lags) + 0.01 * np.eye(40)
    assert float(posterior.sd(model["a"])) == pytest.approx((0.25 + np.linalg.inv(covariance).sum()) ** -0.5)
