import numpy as np
import pytest
from pgmpy.inference import VariableElimination
from test_docs import examples

from metamodel import Function, InputError, Metamodel, Normal, Uniform
from surrogates import Surrogate, convert
from surrogates.discrete import to_pgmpy


def switch(rng, signal, brake, idle):
    on = 1.0 * (signal - brake > 0)
    return {"on": on, "rate": 3 * on + rng.normal(0, 0.5, len(on)), "excess": np.maximum(0, signal - 1)}


@pytest.fixture(scope="module")
def surrogate():
    priors = {"signal": Normal(1, 1), "brake": Uniform(0, 2), "idle": Uniform(0, 1)}
    model = Function("cell", switch, vectorised=True, parameters=priors, outputs=["on", "rate", "excess"])
    return convert(model, "discrete", runs=1000)


def chances(network, name, **evidence):
    return VariableElimination(network).query([name], evidence, show_progress=False)


def test_the_structure_and_the_threshold_are_learned(surrogate):
    network = to_pgmpy(surrogate)
    assert network.check_model()
    assert {("signal", "on"), ("brake", "on"), ("on", "rate"), ("signal", "excess")} == set(network.edges)
    assert network.states["on"] == [0, 1]
    assert chances(network, "on").values[1] == pytest.approx(0.5, abs=0.02)
    assert chances(network, "excess").get_value(excess=0.0) == pytest.approx(0.5, abs=0.02)


def test_the_joint_graph_agrees_with_exact_inference_in_pgmpy(surrogate):
    posterior = Metamodel([surrogate]).observe("cell.on", 1, sd=0.01).infer(check=False)
    draws, network = posterior.draws(4000), to_pgmpy(surrogate)
    assert (draws["cell.on"] == 1).all()
    for name in ("signal", "brake", "rate"):
        exact = chances(network, name, on=1.0)
        found = [np.mean(draws[f"cell.{name}"].values < state.right) for state in exact.state_names[name][:-1]]
        assert found == pytest.approx(exact.values.cumsum()[:-1], abs=0.035)


def test_the_closed_loop_finds_the_exact_posterior(surrogate):
    posterior = Metamodel([surrogate]).observe("cell.rate", 3, sd=0.3).infer()
    rng = np.random.default_rng(0)
    signal, brake = rng.normal(1, 1, 100_000), rng.uniform(0, 2, 100_000)
    assert posterior.mean("cell.signal") == pytest.approx(signal[signal > brake].mean(), abs=0.12)
    assert posterior.mean("cell.brake") == pytest.approx(brake[signal > brake].mean(), abs=0.08)


def test_it_is_saved(surrogate, tmp_path):
    surrogate.save(tmp_path / "cell.npz")
    assert to_pgmpy(Surrogate.load(tmp_path / "cell.npz")).get_cpds("on") == to_pgmpy(surrogate).get_cpds("on")


def test_it_is_used_only_by_name_and_only_for_static_outputs():
    line = Function("line", lambda times, k: k * times, parameters={"k": Uniform(0, 1)}, outputs=["y"], times=[0, 1, 2])
    with pytest.raises(InputError, match="y has slices"):
        convert(line, "discrete").fit()
    with pytest.raises(InputError, match="expected a discrete surrogate"):
        to_pgmpy(convert(line))


def test_the_example_in_the_docs():
    assert set(examples("docs/surrogates/discrete.md")["network"].get_parents("on")) == {"signal", "brake"}
