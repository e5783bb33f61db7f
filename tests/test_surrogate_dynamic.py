from dataclasses import replace

import numpy as np
import pytest
from learned_networks import Learned, curves, runs_of, task_of
from scipy.signal import lfilter
from test_docs import examples

from couplers import Drive
from metamodel import Clock, Function, LogNormal, Measurements, Metamodel, Ode, State, calibrate
from metamodel.conversion.task import Runs
from surrogates import convert
from surrogates.dynamic import Dynamic
from surrogates.dynamic_model import Shape, features, gain, jacobian


def priors(**medians):
    return {name: {"prior": LogNormal(median, 0.3)} for name, median in medians.items()}


def secretion():
    """It saturates in the input, and empties a pool that is not reported."""
    return Ode(
        "cell",
        parameters=priors(k=0.15, K=1, r=0.04),
        inputs=["u"],
        states={"pool": {"initial": 1, "rate": "r*(1 - pool) - y"}},
        definitions={"y": "k*pool*u^3/(K^3 + u^3)"},
        outputs=["y"],
    )


@pytest.fixture(scope="module")
def task():
    return task_of(secretion(), 60)


@pytest.fixture(scope="module")
def learned(task):
    return Learned(Dynamic(), task, runs_of(task, 100, 0))


def near(task, count, seed):
    rng, time = np.random.default_rng(seed), np.linspace(0, 5, 60)
    parameters = {
        name: rng.lognormal(np.log(median), 0.06, count) for name, median in {"k": 0.2, "K": 0.8, "r": 0.03}.items()
    }
    return runs_of(
        task,
        count,
        seed,
        parameters=parameters,
        inputs={"u": 0.5 + 3 * time * np.exp(-time) + curves(count, 60, -0.1, 0.1, rng)},
    )


def test_the_derivatives_of_a_rollout_match_differences():
    rng, shape = np.random.default_rng(0), Shape(states=4, units=3, given=5, fixed=3, outputs=2)
    flat, offsets, given = rng.normal(0, 0.25, shape.size), np.array([1.0, -2.0]), rng.normal(size=(3, 12, 5))
    given[..., 2:] = given[:, :1, 2:]
    picks = np.array([[0, 1], [5, 0], [5, 1], [11, 0]])

    def outputs(flat):
        weights = shape.split(flat)
        return (gain(weights, given) * (features(weights, given) @ weights.readout.T + offsets))[:, *picks.T]

    differences = np.stack([(outputs(flat + h) - outputs(flat - h)) / 2e-6 for h in 1e-6 * np.eye(shape.size)], axis=2)
    weights = shape.split(flat)
    found = jacobian(weights, features(weights, given), picks, offsets) * gain(weights, given)[:, 0, picks[:, 1], None]
    assert found == pytest.approx(differences, abs=2e-5)


def test_it_follows_new_runs_with_honest_intervals(task, learned):
    new = runs_of(task, 100, 1)
    assert learned.error(new, "y") < 0.003
    assert 0.82 < learned.coverage(new, "y") < 0.98


def test_runs_in_focus_are_followed_closely_and_the_others_stay_covered(task):
    wide, new, far = runs_of(task, 60, 0), near(task, 60, 2), runs_of(task, 60, 3)
    learned = Learned(Dynamic(), task, Runs.joined([replace(wide, focus=~wide.focus), near(task, 40, 1)]))
    assert learned.error(new, "y") < 0.0005
    assert learned.error(far, "y") < 0.01
    assert learned.coverage(new, "y") > 0.8
    assert learned.coverage(far, "y") > 0.75


@pytest.mark.parametrize("factor", [-1e200, 0, 30, 1e200])
def test_far_from_its_runs_it_is_finite_and_doubts_more(task, learned, factor):
    new = runs_of(task, 5, 1)
    usual = learned.draw(new, "y", repeats=30).std(axis=0).mean()
    for far in (replace(new, parameters=factor * new.parameters), replace(new, inputs=factor * new.inputs - 5)):
        draws = learned.draw(far, "y", repeats=30)
        assert np.isfinite(draws).all()
        assert draws.std(axis=0).mean() > 3 * usual


def test_a_loose_tolerance_gives_a_smaller_model(task, learned):
    small = Dynamic().fit(task, runs_of(task, 100, 0), {"y": 0.01}, np.random.default_rng(0))
    assert small["shape"][0] == 2 < learned.state["shape"][0]


def test_an_oscillator_in_tiny_units_with_no_parameters():
    states = {"x": {"initial": 0.5, "rate": "v"}, "v": {"initial": 0, "rate": "u - v/2 - x - 0.4*x^3"}}
    task = task_of(Ode("m", inputs=["u"], states=states, definitions={"y": "1e-12*x"}, outputs=["y"]), 80, 0.25)
    learned = Learned(Dynamic(), task, runs_of(task, 40, 0), {"y": 2e-15})
    assert learned.error(runs_of(task, 30, 1), "y") < 0.003


def test_outputs_that_are_static_or_constant_or_deaf_to_the_input():
    def run(times, u, a, k):
        y = a * np.tanh(u(times))
        return {"y": y, "decay": np.exp(-k * times), "zero": 0 * times, "half_life": np.log(2) / k, "area": y.sum()}

    outputs = ["y", "decay", "zero", "half_life", "area"]
    model = Function("m", run, parameters=priors(a=1, k=0.1), inputs=["u"], outputs=outputs)
    task = task_of(model, 30, static=frozenset(outputs[3:]))
    learned, new = Learned(Dynamic(), task, runs_of(task, 80, 0)), runs_of(task, 100, 1)
    assert max(learned.error(new, name) for name in ("y", "decay", "half_life")) < 0.01
    assert abs(learned.draw(new, "zero")).max() < 1e-12
    assert learned.coverage(new, "area") > 0.75


def test_chance_keeps_its_size_its_memory_and_its_links_and_is_not_error():
    def run(times, rng, u, a):
        mean = a * lfilter([0.2], [1, -0.8], np.tanh(u(times))) + 0.3
        noise = lfilter([0.6], [1, -0.8], rng.normal(size=len(times) + 30))[30:]
        return {"y": mean * (1 + 0.1 * noise), "twin": mean * (1 - 0.1 * noise), "mean": mean}

    model = Function("m", run, parameters=priors(a=1), inputs=["u"], outputs=["y", "twin", "mean"])
    whole = task_of(model, 60, stochastic=True)
    learned = Learned(Dynamic(), replace(whole, outputs=("y", "twin")), runs_of(whole, 150, 0))
    new = runs_of(whole, 100, 1)
    centre = learned.draw(new, "y", noise=0.0)[0]
    missed = np.sqrt(np.mean((centre - new.outputs["mean"]) ** 2))
    assert missed < 0.02
    assert missed / 3 < learned.state["error of y"][2:].mean() < 3 * missed
    noise = learned.draw(new, "y", repeats=5) / centre - 1
    for part in (centre < np.median(centre), centre > np.median(centre)):
        assert noise[:, part].std() == pytest.approx((new.outputs["y"] / centre - 1)[part].std(), rel=0.1)
    assert np.corrcoef(noise[..., 1:].ravel(), noise[..., :-1].ravel())[0, 1] == pytest.approx(0.8, abs=0.05)
    assert learned.state["links of twin"] == pytest.approx([-1], abs=0.1)
    assert learned.coverage(new, "y") == pytest.approx(0.9, abs=0.04)


def test_it_objects_where_nothing_varies(task):
    assert not Dynamic().objection(task)
    assert "no input" in Dynamic().objection(replace(task, inputs=()))
    assert "no output" in Dynamic().objection(replace(task, static=frozenset("y")))


def relaxing(times, start, rate, goals):
    """The exact response to goals that are linear between the times, by run."""
    kept, values = np.exp(-rate * (step := times[1] - times[0])), [start + 0 * goals[:, 0]]
    for before, after in zip(goals.T, goals.T[1:], strict=False):
        lag = (after - before) / (rate * step)
        values.append(after - lag + (values[-1] - before + lag) * kept)
    return np.transpose(values)


def test_two_black_boxes_that_drive_each_other_give_the_posterior_of_the_whole():
    def source(times, z, a):
        return relaxing(times, a, 0.5, 3 * a[:, None] / (1 + z(times)))

    def sink(times, x, b):
        return relaxing(times, 0.2, b, x(times) ** 2 / 2)

    one = Function("one", source, parameters=priors(a=1), inputs=["z"], outputs=["x"], vectorised=True)
    two = Function("two", sink, parameters=priors(b=0.3), inputs=["x"], outputs=["z"], vectorised=True)
    states = {"x": State("a", "(3*a/(1 + z) - x)/2"), "z": State(0.2, "b*(x^2/2 - z)")}
    whole, times = Ode("whole", parameters=priors(a=1, b=0.3), states=states), np.arange(1.0, 9)
    truth = whole.simulate({"a": 1.2, "b": 0.2}, times=times)["x"].values[0]
    data = dict(zip(times, truth + np.random.default_rng(0).normal(0, 0.08, 8), strict=True))
    fit = calibrate(whole, Measurements("x", "x", values=data, sd=0.08)).draws()

    couplers = [Drive(one["z"], two["z"], sd=0), Drive(two["x"], one["x"], sd=0)]
    metamodel = Metamodel([one, two], couplers=couplers, time=Clock(step=0.25, count=33))
    posterior = metamodel.observe("one.x", data, sd=0.08).infer()
    assert not posterior.failure
    assert set(posterior.surrogates().kind) == {"dynamic"}
    for name, draws in (("one.a", fit["a"]), ("two.b", fit["b"])):
        assert posterior.mean(name) == pytest.approx(draws.mean(), abs=0.2 * draws.std())
        assert posterior.sd(name) == pytest.approx(draws.std(), rel=0.2)


@pytest.mark.parametrize("kind", ["linear", "dynamic"])
def test_the_example_in_the_manual_takes_its_kind(kind):
    assert examples(f"docs/surrogates/{kind}.md")["surrogate"].method == kind


def test_a_saved_one_predicts_the_same(tmp_path):
    surrogate = convert(secretion(), "dynamic", runs=40, ranges={"u": (0.2, 2.5)}, time=Clock(count=20))
    surrogate.save(tmp_path / "cell.npz")
    loaded, asked = type(surrogate).load(tmp_path / "cell.npz", secretion()), {"inputs": {"u": {0: 1, 19: 2}}}
    assert loaded.predict(**asked).equals(surrogate.predict(**asked))
