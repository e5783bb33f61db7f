from dataclasses import replace

import numpy as np
import pytest
from learned_networks import Learned, runs_of, task_of
from scipy.integrate import cumulative_trapezoid

from couplers import Set
from metamodel import Clock, Function, LogNormal, Metamodel, Normal, Ode
from metamodel.conversion.task import Runs
from metamodel.formulas import evaluate, linear_form
from surrogates.linear import Linear

PRIORS = {name: {"prior": Normal(1, 0.3)} for name in "abc"}
TRUTH = {
    "x": {"`~x`[t-1]": 0.8, "u": 0.5, "a": 0.3},
    "y": {"`~y`[t-1]": 0.6, "`~x`[t-1]": -0.4, "w[t-2]": 1.0, "b": 2.0},
}


def system(noise=0.0, unit=1.0):
    def run(times, rng, u, w, a, b, c):
        x, y = np.zeros((2, len(times)))
        u, w, shocks = u(times), w(times), noise * rng.normal(size=(len(times), 2))
        for t in range(1, len(times)):
            x[t] = 0.8 * x[t - 1] + 0.5 * u[t] + 0.3 * a + shocks[t, 0]
            y[t] = 0.6 * y[t - 1] - 0.4 * x[t - 1] + w[max(t - 2, 0)] + 2 * b + 2 * shocks[t, 1]
        return {"x": unit * x, "y": unit * y}

    model = Function("m", run, parameters=PRIORS, inputs=["u", "w"], outputs=["x", "y"])
    return task_of(model, 60, stochastic=noise > 0)


def parents(learned, name):
    form = linear_form(learned.variables[f"~{name}"].mean, learned.network.variables)
    return {str(parent): evaluate(number, {}) for parent, number in form.items() if parent}


def rough(count, seed):
    return dict(zip("uw", np.random.default_rng(seed).normal(size=(2, count, 60)), strict=True))


@pytest.mark.parametrize("smooth", [True, False])
def test_it_recovers_the_structure_and_coefficients_of_a_linear_system(smooth):
    task = system()
    learned = Learned(Linear(), task, runs_of(task, 40, 0, inputs=None if smooth else rough(40, 0)))
    for name, truth in TRUTH.items():
        assert parents(learned, name) == pytest.approx(truth, abs=1e-8)
        assert learned.error(runs_of(task, 10, 1), name) < 1e-9


def test_units_do_not_matter():
    task = system(unit=1e-12)
    learned = Learned(Linear(), task, runs_of(task, 40, 0))
    assert parents(learned, "x") == pytest.approx({"`~x`[t-1]": 0.8, "u": 0.5e-12, "a": 0.3e-12}, rel=1e-6, abs=0)


def test_the_noise_of_a_stochastic_system_is_its_own_and_not_error():
    task = system(noise=0.2)
    learned = Learned(Linear(), task, runs_of(task, 100, 0, inputs=rough(100, 0)))
    new = runs_of(task, 100, 1, inputs=rough(100, 1))
    for (name, truth), sd in zip(TRUTH.items(), (0.2, 0.4), strict=True):
        assert parents(learned, name) == pytest.approx(truth, abs=0.05)
        assert learned.variables[f"~{name}"].sd.value == pytest.approx(sd, rel=0.03)
        assert not learned.variables[f"~{name}"].error
        assert 0 < learned.state[f"error of {name}"][2] < sd / 4
        assert learned.coverage(new, name) == pytest.approx(0.9, abs=0.03)


def test_a_static_network_finds_its_order_and_a_logarithm():
    def run(rng, a, b, k):
        first, second = a + rng.normal(0, 0.5), np.log(k) + rng.normal(0, 0.5)
        return {"sum": first - 2 * second + rng.normal(0, 0.1), "first": first, "second": second}

    priors = {"a": PRIORS["a"], "b": PRIORS["b"], "k": {"prior": LogNormal(1, 1)}}
    model = Function("m", run, parameters=priors, outputs=["sum", "first", "second"])
    task = task_of(model, static=frozenset(model.outputs), stochastic=True)
    learned = Learned(Linear(), task, runs_of(task, 500, 0))
    assert parents(learned, "sum") == pytest.approx({"`~first`": 1, "`~second`": -2}, abs=0.03)
    assert parents(learned, "first") == pytest.approx({"a": 1}, abs=0.2)
    second = learned.variables["~second"].mean
    assert evaluate(second, {"k": np.exp([-2.0, 2.0])}) == pytest.approx([-2, 2], abs=0.15)


def test_lags_stand_in_for_a_hidden_state():
    states = {"x": ("a", "b + u - x/2"), "y": (0, "x - y/5")}
    states = {name: {"initial": initial, "rate": rate} for name, (initial, rate) in states.items()}
    task = task_of(Ode("m", parameters=PRIORS, inputs=["u"], states=states, outputs=["y"]), 50)
    assert Learned(Linear(), task, runs_of(task, 40, 0)).error(runs_of(task, 20, 1), "y") < 1e-4


def saturating():
    def run(times, u, a, b, c):
        return {"y": a * np.tanh(u(times)), "area": a * b, "fixed": np.full(len(times), 7.0)}

    model = Function("m", run, parameters=PRIORS, inputs=["u"], outputs=["y", "area", "fixed"])
    return task_of(model, 40, static=frozenset(["area"]))


def test_a_nonlinear_model_gets_honest_error_in_plain_linear_formulas():
    task = saturating()
    learned, new = Learned(Linear(), task, runs_of(task, 150, 0)), runs_of(task, 200, 1)
    for name in ("y", "area"):
        assert learned.coverage(new, name) == pytest.approx(0.9, abs=0.06)
    assert learned.draw(new, "fixed") == pytest.approx(7)
    for variable in learned.variables.values():
        for _, mean, _ in variable.phases:
            assert linear_form(mean, learned.network.variables)


def test_runs_in_focus_decide():
    task = saturating()
    near = [runs_of(task, 40, seed, (1.8, 2.2)) for seed in (1, 2)]
    wide = runs_of(task, 80, 0)
    alike = Learned(Linear(), task, Runs.joined([wide, near[0]]))
    focused = Learned(Linear(), task, Runs.joined([replace(wide, focus=~wide.focus), near[0]]))
    assert focused.error(near[1], "y") < alike.error(near[1], "y") / 3


def test_a_converted_linear_model_is_solved_exactly():
    def line(times, u, a, b, c):
        return a + 2 * b + cumulative_trapezoid(u(times), times, initial=0)

    model = Function("m", line, parameters=PRIORS, inputs=["u"], outputs=["y"])
    metamodel = Metamodel([model], couplers=[Set(model["u"], value=1, sd=0.1)], time=Clock(count=6))
    posterior = metamodel.observe("m.y", {5: 9}, sd=0.2).infer()
    assert (posterior.engine, *posterior.surrogates().kind) == ("exact", "linear")
    assert posterior.mean("m.b") == pytest.approx(1 + 2 * 0.09 / (5 * 0.09 + 4.5 * 0.01 + 0.04))
