"""Converted ODEs in a metamodel, against the same system written whole."""

import numpy as np
import pytest
from test_docs import examples

from couplers import Drive, Set
from metamodel import Clock, LogNormal, Metamodel, Ode, State
from surrogates import convert

PREY, HUNTER = State(2, "a*x*(1 - x/5) - x*y"), State(1, "b*x*y - 0.8*y")
A, B = LogNormal(1.2, 0.2), LogNormal(0.5, 0.2)


def joined(a, b, clock):
    prey = Ode("prey", parameters={"a": a}, inputs=["y"], states={"x": PREY})
    hunter = Ode("hunter", parameters={"b": b}, inputs=["x"], states={"y": HUNTER})
    couplers = [Drive(prey["y"], hunter["y"], sd=0), Drive(hunter["x"], prey["x"], sd=0)]
    return Metamodel([prey, hunter], couplers=couplers, time=clock)


def whole():
    return Ode("whole", parameters={"a": A, "b": B}, states={"x": PREY, "y": HUNTER})


def test_two_odes_that_drive_each_other_converge_to_the_whole():
    errors = []
    for steps in (50, 100):
        clock = Clock(step=10 / steps, count=steps + 1)
        metamodel = joined(LogNormal(1.2, 1e-9), LogNormal(0.5, 1e-9), clock)
        exact = whole().simulate(times=clock.times)["x"].values[0]
        errors.append(abs(metamodel.infer(check=False).mean("prey.x") - exact).max())
    assert errors[1] < errors[0] / 3
    assert errors[1] < 0.01


def test_their_posterior_is_that_of_the_whole():
    times = np.arange(1.0, 11)
    truth = whole().simulate({"a": 1.4, "b": 0.45}, times=times)["x"].values[0]
    data = truth + 0.1 * np.random.default_rng(0).normal(size=len(times))
    grid = np.stack(np.meshgrid(np.linspace(1.1, 1.7, 81), np.linspace(0.38, 0.52, 81))).reshape(2, -1)
    runs = whole().simulate({"a": grid[0], "b": grid[1]}, times=times)["x"].values
    weights = np.exp(A.log_density(grid[0]) + B.log_density(grid[1]) - 50 * ((runs - data) ** 2).sum(axis=1))
    means, sds = np.average(grid, 1, weights), np.sqrt(np.diag(np.cov(grid, aweights=weights, ddof=0)))

    metamodel = joined(A, B, Clock(step=0.25, count=41))
    posterior = metamodel.observe("prey.x", dict(zip(times, data, strict=True)), sd=0.1).infer()
    assert not posterior.failure
    assert set(posterior.surrogates().kind) == {"ode"}
    for name, mean, sd in zip(("prey.a", "hunter.b"), means, sds, strict=True):
        assert posterior.mean(name) == pytest.approx(mean, abs=0.2 * sd)
        assert posterior.sd(name) == pytest.approx(sd, rel=0.15)


def tank(**fields):
    states = {"x": State(1, "u - k*x"), "wave": State(0, "u*cos(3*time)")}
    return Ode("tank", parameters={"k": LogNormal(0.7, 0.2)}, states=states, **fields)


def test_an_output_that_nothing_reads_is_as_good_as_its_posterior_claims():
    model, clock = tank(inputs=["u"]), Clock(step=0.5, count=13)
    posterior = Metamodel([model], couplers=[Set(model["u"], value=2, sd=0)], time=clock).infer()
    assert not posterior.failure
    assert posterior.mean("tank.wave") == pytest.approx(2 * np.sin(3 * clock.times) / 3, abs=1e-4)


def test_an_input_in_steps_is_held_between_slices():
    model, clock = tank(inputs={"u": {"interpolation": "step"}}), Clock(step=0.5, count=13)
    doses = dict(zip(clock.times, 3.0 * (np.arange(13) % 4 == 1), strict=True))
    exact = model.simulate(inputs={"u": doses}, times=clock.times)
    posterior = Metamodel([model], couplers=[Set(model["u"], values=doses, sd=0)], time=clock).infer()
    assert not posterior.failure
    assert posterior.mean("tank.wave") == pytest.approx(exact["wave"].values[0], abs=1e-4)


@pytest.mark.parametrize("fields", [{}, {"equilibrate": True}])
def test_a_saved_one_predicts_the_same(tmp_path, fields):
    model = Ode("m", parameters={"k": A}, inputs=["u"], states={"x": State(1, "u - k*x^2")}, **fields)
    surrogate = convert(model, ranges={"u": (0.5, 2)}, time=Clock(step=0.5, count=9), tolerance=1e-4)
    surrogate.save(tmp_path / "m.npz")
    asked = {"parameters": {"k": [1, 1.3]}, "inputs": {"u": {0: 1, 2: 2, 4: 0.5}}}
    found = type(surrogate).load(tmp_path / "m.npz", model).predict(**asked)["x"].values
    assert surrogate.method == "ode"
    assert (found == surrogate.predict(**asked)["x"].values).all()
    assert found == pytest.approx(model.simulate(**asked, times=np.arange(9) / 2)["x"].values, abs=2e-4)


def test_a_learned_kind_takes_over_where_a_switch_moves():
    model = Ode("m", parameters={"k": A}, inputs=["u"], states={"x": State(1, "u*(time > k) - x")})
    assert convert(model, ranges={"u": (0.5, 2)}, time=Clock(count=5), tolerance=0.2).method != "ode"


def test_the_example_in_the_docs_runs():
    assert examples("docs/surrogates/ode.md")["runs"].ok.all()
