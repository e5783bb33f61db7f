import numpy as np
import pytest
import xarray as xr

from couplers import Agree, Drive
from metamodel import Clock, InputError, Metamodel, Network, Switch, Variable
from metamodel.files.netcdf import write_netcdf


def parameter(mean=0, sd=1, **fields):
    return Variable(mean=mean, sd=sd, role="parameter", **fields)


@pytest.fixture
def ridge():
    """Another model knows a + b, and nothing knows a - b."""
    ours = Network("ours", variables={"a": parameter(), "b": parameter(), "total": Variable(mean="a + b", sd=0)})
    theirs = Network("theirs", variables={"total": parameter(4, 0.01)})
    return Metamodel([ours, theirs], couplers=[Agree("ours.total", "theirs.total", sd=0)]).infer()


def test_parameters_come_back_jointly_with_their_uncertainty(ridge):
    updated = ridge.backpropagate(draws=4000)
    draws = updated["ours"].draws
    assert draws.a.mean() == pytest.approx(2, abs=0.05)
    assert draws.a.std() == pytest.approx(0.5**0.5, rel=0.05)
    np.testing.assert_allclose(draws.a + draws.b, updated["theirs"].draws.total)
    runs = updated["ours"].simulate(runs=1000)
    np.testing.assert_allclose(runs["a"], draws.a[:1000])
    assert runs["total"].std() == pytest.approx(0.01, rel=0.1)


def test_the_updated_model_is_one_of_the_draws_and_runs_again(ridge):
    updated = ridge.backpropagate()["ours"]
    assert (updated.draws == updated.values).all(axis=1).any()
    assert updated.values["a"] == pytest.approx(2, abs=0.2)
    assert Metamodel([updated.model]).infer().mean("ours.total") == pytest.approx(sum(updated.values.values()))
    assert ridge.metamodel.models["ours"].variables["a"].mean.value == 0


def test_conditioning_in_place_of_marginalising(ridge):
    row = ridge.given({"ours.a": 1}).backpropagate()["ours"].parameters.set_index("parameter").loc["ours.b"]
    assert (row["mean"], row["sd"]) == pytest.approx((3, 0.01), rel=1e-3)


def test_the_slice_of_a_drifting_parameter_can_be_chosen():
    model = Network("m", variables={"k": parameter("k[t-1]", first={"mean": 0})})
    posterior = Metamodel([model], time=Clock(count=3)).given({"m.k": [1, 2, 3]}).infer()
    for time, expected in ((None, 3), (0, 1), ({"m": 1}, 2), ({model["k"]: 0, "m": 1}, 1)):
        updated = posterior.backpropagate(time)["m"]
        assert (updated.values["k"], updated.parameters.time[0]) == pytest.approx((expected, expected - 1))
    with pytest.raises(InputError, match=r"Did you mean 'm\.k'"):
        posterior.backpropagate({"m.kk": 1})


def test_the_representative_of_two_modes_lies_in_one():
    switch = Switch(states={False: {"c": -10}, True: {"c": 10}}, prior={False: 0.4, True: 0.6})
    model = Network("m", switches={"s": switch}, variables={"k": parameter("c"), "y": Variable(mean="c", sd=0)})
    updated = Metamodel([model]).infer().backpropagate()["m"]
    assert updated.values == {"k": pytest.approx(10, abs=0.1), "s": "true"}
    runs = updated.simulate()
    assert set(runs["y"].values) == {-10, 10}
    assert (abs(runs["k"] - runs["y"]) < 5).all()


def test_a_model_whose_input_has_no_prior_runs_on_the_one_it_was_given(tmp_path):
    source = Network("source", variables={"x": Variable(mean="time", sd=0)})
    variables = {"u": Variable(role="input"), "k": parameter(static=True), "y": Variable(mean="u + k", sd=0)}
    joint = Metamodel(
        [source, Network("m", variables=variables)], time=Clock(count=3), couplers=[Drive("m.u", "source.x", sd=0)]
    )
    updated = joint.given({"m.y": {0: 5}}).infer().backpropagate()["m"]
    assert updated.simulate(runs=1)["y"].values[0] == pytest.approx([5, 6, 7])
    assert updated.simulate({"u": {0: 0, 2: -2}}, runs=1)["y"].values[0] == pytest.approx([5, 4, 3])
    updated.write(tmp_path / "m.yaml")
    assert Metamodel.read(tmp_path / "m.yaml").infer().mean("m.y") == pytest.approx([5, 6, 7])
    assert (tmp_path / "m.draws.csv").read_text().splitlines()[0] == "k"


def test_a_switch_comes_back_without_any_parameter(tmp_path):
    switch = Switch(states={"low": {"c": 0}, "high": {"c": 9}})
    model = Network("m", switches={"s": switch}, variables={"y": Variable(mean="c", sd=1)})
    posterior = Metamodel([model]).observe("m.y", 9, sd=1).infer()
    assert posterior.parameters().empty
    assert posterior.backpropagate()["m"].values == {"s": "high"}
    posterior.save(tmp_path)


def test_a_given_parameter_takes_the_place_of_its_draws(ridge):
    updated = ridge.backpropagate(draws=20)["ours"]
    np.testing.assert_allclose(updated.simulate({"a": 7})["total"], 7 + updated.draws.b)
    assert updated.simulate({"a": [1, 2], "b": 1})["total"].values.tolist() == [2, 3]
    with pytest.raises(InputError, match="needs finite numbers"):
        updated.simulate({"a": "much"})
    with pytest.raises(InputError, match="only 20 draws"):
        updated.simulate(runs=21)


def test_a_parameter_that_is_independent_in_each_slice_is_pointed_out():
    variables = {"k": parameter(), "j": parameter(static=True), "walk": parameter("walk[t-1]", first={"mean": 0})}
    model = Network("m", variables=variables | {"derived": parameter("j")})
    updated = Metamodel([model], time=Clock(count=3)).infer().backpropagate()["m"]
    assert updated.memoryless == ("k",)
    assert "static: true" in repr(updated)


@pytest.mark.filterwarnings("error")
def test_a_model_name_with_a_space_is_saved_without_a_warning(tmp_path):
    model = Network("my cell", variables={"x": Variable(mean=0, sd=1)})
    posterior = Metamodel([model], time=Clock(count=2)).observe("my cell.x", {1: 3}, sd=1).infer()
    write_netcdf(posterior, posterior.marginals(), 0, tmp_path / "posterior.nc")
    with xr.open_datatree(tmp_path / "posterior.nc") as tree:
        assert tree["observed_data"]["my cell.x.time"].values.tolist() == [1]
