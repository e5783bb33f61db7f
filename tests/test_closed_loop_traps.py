"""Metamodels in which a wrong result could pass the checks of the closed loop, each against quadrature."""

import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats

from couplers import Drive
from metamodel import (
    Clock,
    Dataset,
    Function,
    InputError,
    LogNormal,
    Metamodel,
    Network,
    Normal,
    Ode,
    PymcModel,
    State,
    Variable,
)
from metamodel.inference import DiagnosticWarning
from surrogates import Surrogate, convert

RATE = LogNormal(0.5, 0.4)


def assert_posterior(joint, name, predict, value, sd):
    """Of a variable whose prior is `RATE`."""
    rates = RATE.quantile(np.linspace(0, 1, 20_001)[1:-1])
    weights = stats.norm(predict(rates), sd).pdf(value)
    mean = np.average(rates, weights=weights)
    spread = np.average((rates - mean) ** 2, weights=weights) ** 0.5
    posterior = joint.infer()
    assert not posterior.failure
    assert posterior.mean(name) == pytest.approx(mean, abs=0.2 * spread)
    assert posterior.sd(name) == pytest.approx(spread, rel=0.15)
    return posterior


@pytest.mark.parametrize(("curve", "kind"), [(lambda u: 2 * u - 0.6, "linear"), (lambda u: u / (0.5 + u), "emulator")])
def test_an_input_acts_on_a_model_with_no_clock(curve, kind):
    source = Network("a", variables={"x": Variable(prior=RATE)})
    model = Function("m", lambda u: curve(u(0)), inputs=["u"], outputs=["y"])
    joint = Metamodel([source, model], couplers=[Drive("m.u", "a.x", sd=0)]).observe("m.y", 0.6, sd=0.02)
    assert assert_posterior(joint, "a.x", curve, 0.6, 0.02).surrogates().kind.item() == kind


def burst(times, k, size):
    return size * np.exp(-2 * times) + np.exp(-k * times / 5)


def noisy_burst(times, k, size, rng):
    return burst(times, k, size) * rng.lognormal(0, 0.02)


@pytest.mark.parametrize(("function", "chance"), [(burst, 0), (noisy_burst, 0.02 * 0.165)])
def test_an_output_is_learned_where_it_is_small_and_the_data_are_precise(function, chance):
    model = Function("m", function, parameters={"k": RATE, "size": LogNormal(100, 1)}, outputs=["y"])
    joint = Metamodel([model], time=Clock(count=21)).observe("m.y", {15: 0.165}, sd=0.005)
    assert_posterior(joint, "m.k", lambda k: np.exp(-3 * k), 0.165, np.hypot(0.005, chance))


def decay(times, k):
    return np.exp(-k * times)


def test_data_on_a_log_scale_get_a_surrogate_that_holds_over_decades():
    model = Function("m", decay, parameters={"k": RATE}, outputs=["y"])
    joint = Metamodel([model], time=Clock(count=21)).observe("m.y", {20: np.exp(-12)}, sd=0.2, noise="log-normal")
    assert_posterior(joint, "m.k", lambda k: 20 * k, 12, 0.2)


@pytest.mark.parametrize(
    ("model", "clock"),
    [
        (Function("m", decay, parameters={"k": RATE}, outputs=["y"]), Clock(step=2, count=3)),
        (Function("m", decay, parameters={"k": RATE}, outputs=["y"], times=[0, 0.25, 0.5, 4]), None),
        (
            Ode("m", parameters={"k": RATE, "g": LogNormal(1, 1)}, states={"y": State(1, "g*max(0, time - 9) - k*y")}),
            Clock(step=2, count=30),
        ),
    ],
    ids=["three slices", "uneven times", "one slice in thirty"],
)
def test_data_between_slices_see_the_model_and_not_a_straight_line(model, clock):
    joint = Metamodel([model], time=clock).observe("m.y", {1: 0.5}, sd=0.01)
    assert_posterior(joint, "m.k", lambda k: decay(1, k), 0.5, 0.01)


def test_a_model_with_only_its_own_times_is_interpolated():
    pm = pytest.importorskip("pymc")
    with pm.Model(coords={"time": np.arange(5.0)}) as model:
        pm.Deterministic("y", pm.math.exp(-pm.LogNormal("k", np.log(0.5), 0.4) * np.arange(5.0)), dims="time")
    joint = Metamodel([PymcModel("m", model)]).observe("m.y", {2.5: 0.25}, sd=0.02)
    assert_posterior(joint, "m.k", lambda k: (decay(2, k) + decay(3, k)) / 2, 0.25, 0.02)


def test_a_parameter_with_a_log_normal_prior_can_be_knocked_out(tmp_path):
    model = Function("m", lambda times, k, g: decay(times, k + g), parameters={"k": RATE, "g": RATE}, outputs=["y"])
    joint = Metamodel([model], time=Clock(count=6)).observe("m.y", {2: 0.25}, sd=0.02, condition={"g": 0})
    assert_posterior(joint, "m.k", lambda k: decay(2, k), 0.25, 0.02)

    line = Function("m", lambda k: 2 * k, parameters={"k": RATE}, outputs=["y"])
    convert(line, ranges={"k": (-1, 1)}).save(tmp_path / "line.npz")
    assert Surrogate.load(tmp_path / "line.npz").predict({"k": -0.5})["y"].item() == pytest.approx(-1)


def test_a_driven_ode_is_refused_a_clock_that_starts_after_it():
    source = Ode("a", parameters={"k": RATE}, states={"x": State(1, "-k*x")})
    tank = Ode("b", inputs=["u"], states={"y": State(0, "u")})
    with pytest.raises(InputError, match="Start its clock at 0"):
        Metamodel([source, tank], time=Clock(start=2, count=4), couplers=[Drive("b.u", "a.x", sd=0)])


def test_times_that_may_be_in_either_of_two_units_need_one():
    model = Ode("m", parameters={"k": RATE}, states={"x": State(1, "-k*x/60")}, time_unit="s")
    joint = Metamodel([model], time=Clock(count=4, unit="min"))
    with pytest.raises(InputError, match="may be in either"):
        joint.observe("m.x", {2: 0.25}, sd=0.02)
    for data in (Dataset([0.25], times=[2], time_unit="min"), {120: 0.25}):
        assert_posterior(joint.observe("m.x", data, sd=0.02), "m.k", lambda k: decay(2, k), 0.25, 0.02)


def test_the_effect_of_a_course_on_a_static_output_does_not_pass_for_chance():
    def infer(weight):
        def total(times, rng, u):
            return weight * u(times).sum() + 0.3 * rng.normal()

        source = Network("a", variables={"k": Variable(prior=RATE), "x": Variable(mean="k*time", sd=0)})
        model = convert(Function("m", total, inputs=["u"], outputs=["y"]), runs=100)
        joint = Metamodel([source, model], time=Clock(count=5), couplers=[Drive("m.u", "a.x", sd=0)])
        return joint.observe("m.y", 7 * weight, sd=0.3).infer()

    assert not infer(0).failure
    with pytest.warns(DiagnosticWarning, match="effect of the inputs on m.y"):
        infer(1)


@pytest.mark.parametrize("seed", range(8))
def test_a_posterior_that_reaches_where_the_model_fails_is_caught(seed):
    model = Function("m", lambda a: a if a > 0 else np.nan, parameters={"a": Normal(1, 1)}, outputs=["y"])
    with pytest.warns(DiagnosticWarning, match="failed runs"):
        Metamodel([model]).observe("m.y", 0.18, sd=0.3).infer(seed=seed)


def test_a_model_that_fails_at_a_guessed_input_is_told_to_give_a_range():
    model = Function("m", lambda u: math.log(u(0) - 5), inputs=["u"], outputs=["y"])
    with pytest.raises(InputError, match="with ranges="):
        Metamodel([model])
    assert convert(model, ranges={"u": (6, 9)}).predict(inputs={"u": 7})["y"].item() == pytest.approx(0.693, abs=0.01)


def test_a_posterior_outlives_its_executor():
    joint = Metamodel([Function("m", decay, parameters={"k": RATE}, outputs=["y"])], time=Clock(count=3))
    joint = joint.observe("m.y", {2: 0.25}, sd=0.02)
    with ThreadPoolExecutor(1) as pool:
        posterior = joint.infer(executor=pool)
    assert pickle.loads(pickle.dumps(posterior)).mean("m.k") == joint.infer().mean("m.k")
    assert str(posterior.backpropagate()["m"]) == str(joint.infer().backpropagate()["m"])


def test_the_clock_is_checked_in_every_condition():
    model = Function("m", lambda times, k, on: decay(times, on * k), parameters={"k": RATE, "on": 0}, outputs=["y"])
    joint = Metamodel([model], time=Clock(step=2, count=5)).observe("m.y", {1: 0.5}, sd=0.01, condition={"on": 1})
    assert_posterior(joint, "m.k", lambda k: decay(1, k), 0.5, 0.01)


def test_a_coarse_input_is_seen_at_the_data_though_later_slices_are_vague():
    source = Ode("a", parameters={"k": RATE}, states={"x": State(1, "-2*k*x")})
    rate = "u + g*max(0, time - 10)"
    tank = Ode("b", parameters={"g": LogNormal(1, 1)}, inputs=["u"], states={"y": State(0, rate)})
    joint = Metamodel([source, tank], time=Clock(count=30), couplers=[Drive("b.u", "a.x", sd=0)])
    assert_posterior(joint.observe("b.y", {5: 0.8}, sd=0.05), "a.k", lambda k: (1 - decay(10, k)) / 2 / k, 0.8, 0.05)
