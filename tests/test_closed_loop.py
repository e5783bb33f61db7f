"""Cut systems against their wholes, and the checks of the closed loop."""

import numpy as np
import pytest
from scipy import stats
from whole_systems import SYSTEMS, errors

from couplers import Agree, Drive
from metamodel import Clock, Function, LogNormal, Metamodel, Network, Normal, Ode, State, Uniform
from metamodel.inference import DiagnosticWarning
from surrogates import convert


@pytest.mark.parametrize(("name", "learned"), [("feedback", "dynamic"), ("clocks", "emulator"), ("chance", "emulator")])
def test_a_cut_system_gives_the_posterior_of_the_whole(name, learned):
    system, rng = SYSTEMS[name], np.random.default_rng(0)
    whole = system.whole(data := system.data(system.truth(rng), rng))
    posterior = system.coupled(data).infer()
    assert not posterior.failure
    assert learned in set(posterior.surrogates().kind)
    assert max(errors(system.logs(posterior), whole)) < 0.2
    assert max(errors(system.logs(system.uncoupled(data).infer(check=False)), whole)) > 0.2


def wave(a, b):
    return {"y": np.sin(4 * a) + b, "z": a * b}


def waves(**options):
    model = Function("m", wave, parameters={"a": Uniform(0, 3), "b": Normal(0, 0.3)}, outputs=["y", "z"])
    return Metamodel([convert(model, **options)]).observe("m.y", 0.5, sd=0.05).observe("m.z", 0.2, sd=0.05)


def test_a_poor_surrogate_is_caught():
    with pytest.warns(DiagnosticWarning, match="surrogate"):
        posterior = waves(kind="linear").infer()
    assert (posterior.parameters().diagnostics == "failed").all()
    assert not waves(kind="linear").infer(check=False).failure


def test_the_loop_mends_a_surrogate_with_too_few_runs():
    a, b = np.meshgrid(np.linspace(0, 3, 1500), np.linspace(-1.5, 1.5, 1500))
    weights = stats.norm(0, 0.3).pdf(b) * stats.norm(0.5, 0.05).pdf(wave(a, b)["y"]) * stats.norm(0.2, 0.05).pdf(a * b)
    mean = np.average(a, weights=weights)
    posterior = waves(kind="emulator").infer()
    assert not posterior.failure
    assert posterior.mean("m.a") == pytest.approx(mean, abs=0.1 * posterior.sd("m.a"))
    assert posterior.sd("m.a") == pytest.approx(np.average((a - mean) ** 2, weights=weights) ** 0.5, rel=0.1)


def test_a_posterior_beyond_the_runs_gets_runs_of_its_own():
    model = Function("m", lambda a: np.log1p(np.exp(a)) + np.sin(a), parameters={"a": Normal(0, 1)}, outputs=["y"])
    posterior = Metamodel([model]).observe("m.y", 7, sd=0.02).infer()
    a = np.linspace(0, 12, 100_000)
    logs = stats.norm.logpdf(a) + stats.norm(np.log1p(np.exp(a)) + np.sin(a), 0.02).logpdf(7)
    assert not posterior.failure
    assert posterior.mean("m.a") == pytest.approx(np.average(a, weights=np.exp(logs - logs.max())), abs=0.002)
    assert posterior.parameters().before_sd.item() == pytest.approx(1, rel=0.05)  # the runs did not become a prior


def test_the_loop_keeps_to_the_budget():
    with pytest.warns(DiagnosticWarning):
        assert waves(runs=12).infer().surrogates().spent.max() <= 24


def test_a_coarse_clock_is_refined_and_the_result_keeps_the_stated_one():
    one = Ode("one", parameters={"k": LogNormal(1, 0.1)}, inputs=["u"], states={"x": State(1, "-k*u")})
    two = Ode("two", inputs=["u"], states={"y": State(0, "u")})
    couplers = [Drive("one.u", "two.y", sd=0), Drive("two.u", "one.x", sd=0)]
    joint = Metamodel([one, two], time=Clock(step=0.5, count=13), couplers=couplers).observe("one.x", {5: 0.5}, sd=0.05)
    k = np.linspace(0.5, 1.5, 5000)
    mean = np.average(k, weights=stats.lognorm(0.1).pdf(k) * stats.norm(np.cos(5 * k**0.5), 0.05).pdf(0.5))
    posterior = joint.infer()
    assert not posterior.failure
    assert posterior.mean("one.x").shape == (13,)
    assert (
        abs(posterior.mean("one.k") - mean)
        < 0.15 * posterior.sd("one.k")
        < abs(joint.infer(check=False).mean("one.k") - mean)
    )


def test_a_fixed_parameter_can_be_driven_and_an_input_can_agree():
    dose = Network("dose", variables={"d": {"mean": 3, "sd": 0.5, "static": True, "role": "parameter"}})
    square = Function("f", lambda amount=1.0: amount**2, outputs=["y"])
    posterior = (
        Metamodel([dose, square], couplers=[Drive("f.amount", "dose.d", sd=0)]).observe("f.y", 4, sd=0.1).infer()
    )
    assert posterior.mean("dose.d") == pytest.approx(2.002, abs=0.005)

    level = Network("level", variables={"x": {"mean": 2, "sd": 0}})
    tank = Ode("tank", inputs={"u": 50}, states={"v": State(0, "u")})
    joint = Metamodel([level, tank], time=Clock(count=5), couplers=[Agree("level.x", "tank.u", sd=0.01, timescale=1)])
    assert joint.infer().mean("tank.v", 4) == pytest.approx(8, abs=0.01)


def test_a_model_that_steps_with_the_clock_keeps_it():
    def total(times, u, gain):
        return gain * np.cumsum(u(times))

    counter = Function("sum", total, parameters={"gain": Normal(1, 0.2)}, inputs=["u"], outputs=["y"])
    source = Network("s", variables={"x": {"mean": 2, "sd": 0}})
    joint = Metamodel([source, counter], time=Clock(count=10), couplers=[Drive("sum.u", "s.x", sd=0)])
    posterior = joint.observe("sum.y", {9: 24}, sd=0.2).infer()
    assert not posterior.failure
    assert posterior.mean("sum.gain") == pytest.approx(1.2, abs=0.005)
