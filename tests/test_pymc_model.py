import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cloudpickle
import numpy as np
import pymc as pm
import pytensor
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from metamodel import InputError, read_models
from metamodel.input_models.batch import FailedRunsWarning
from metamodel.input_models.pymc_model import PymcModel
from metamodel.priors import HalfNormal, LogNormal, Normal

TIMES = np.arange(5.0)


@pytest.fixture(autouse=True, scope="module")
def _interpreted():
    """Compiling each small model would take most of the time. One test does it."""
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield


def decay():
    with pm.Model(coords={"time": TIMES}) as model:
        dose, inflow = pm.Data("dose", 2.0), pm.Data("inflow", np.zeros(5), dims="time")
        k, noise, weights = pm.LogNormal("k", 0, 0.5), pm.HalfNormal("noise", 1), pm.Normal("weights", [1, 2], 0.1)
        level = pm.Deterministic("level", dose * pm.math.exp(-k * TIMES) + inflow, dims="time")
        pm.Deterministic("scores", k * weights**2)
        pm.Normal("reading", level, noise, observed=pm.Data("seen", np.ones(5), dims="time"), dims="time")
    return model


def schools():
    with pm.Model() as model:
        mu = pm.Normal("mu", pm.Data("centre", 5.0), 3)
        theta = pm.Normal("theta", mu, pm.Uniform("tau", 0.9, 1.1), shape=2)
        pm.Deterministic("gap", theta[0] - theta[1])
    return model


@pytest.fixture(scope="module")
def model():
    return PymcModel("decay", decay)


def test_what_the_variables_become(model):
    assert {name: own.prior for name, own in model.parameters.items()} == {
        "k": LogNormal(1, 0.5),
        "noise": HalfNormal(1),
        "weights[0]": Normal(1, 0.1),
        "weights[1]": Normal(2, 0.1),
    }
    assert list(model.inputs) == ["dose", "inflow"]
    assert list(model.outputs) == ["level", "scores[0]", "scores[1]", "reading"]


def test_a_batch_with_inputs(model):
    result = model.simulate({"k": [0.5, 1], "weights[1]": 3}, inputs={"dose": 3, "inflow": {0: 0, 4: 8}}, times=[1, 4])
    assert_allclose(result.level, 3 * np.exp(-np.outer([0.5, 1], [1, 4])) + np.array([2, 8]))
    assert_allclose(result["scores[1]"], [4.5, 9])


def test_compiled_runs_are_seeded_one_by_one(tmp_path):
    with pytensor.config.change_flags(mode="FAST_RUN"):
        model = PymcModel("decay", decay())
        result = model.simulate({"noise": 0.5}, runs=500, seed=1, keep=tmp_path)
        noise = (result.reading - result.level).values
        assert noise.std() == pytest.approx(0.5, rel=0.05)
        assert len(np.unique(noise)) == noise.size
        with ThreadPoolExecutor(2) as pool:
            for copy, executor in ((model, pool), (cloudpickle.loads(cloudpickle.dumps(model)), None)):
                again = copy.simulate({"noise": 0.5}, runs=20, seed=1, outputs=["reading"], executor=executor)
                assert_array_equal(again.reading, result.reading[:20])
        assert (model.simulate({"noise": 0.5}, seed=2).reading[0] != result.reading[0]).all()
    assert "5 kept" in PymcModel("decay", decay).simulate({"noise": 0.5}, runs=5, seed=1, keep=tmp_path).engine


def test_derivatives(model):
    result = model.simulate({"k": [0.5, 1]}, times=[1, 3], outputs=["level", "scores[1]"], derivatives=True)
    assert_allclose(result["level.derivative"].sel(parameter="k"), -result.level * result.time)
    assert_allclose(result["scores[1].derivative"], [[4, 0, 0, 2], [4, 0, 0, 4]])
    with pytest.raises(InputError, match="reading is random"):
        model.simulate(derivatives=True)


def test_a_bad_run_fails_alone(model):
    with pytest.warns(FailedRunsWarning):
        assert list(model.simulate({"noise": [1, -1]}).ok) == [True, False]


def test_priors_have_the_densities_of_pymc():
    with pm.Model() as source:
        pm.Deterministic("y", pm.Normal("normal", 1, tau=4))
        for family in (pm.LogNormal, pm.Uniform, pm.Laplace, pm.Beta, pm.Cauchy, pm.Gamma, pm.InverseGamma):
            family(family.__name__, 0.5, 3)
        for family in (pm.HalfNormal, pm.HalfCauchy, pm.Exponential):
            family(family.__name__, 3)
        pm.Logistic("logistic", 0.5, 3)
        pm.Weibull("weibull", 0.5, 3)
        pm.StudentT("t", 4, mu=1, sigma=2)
        pm.TruncatedNormal("cut", 1, 2, lower=0.5)
    for name, parameter in PymcModel("all", source).parameters.items():
        x = parameter.prior.quantile([0.1, 0.8])
        assert_allclose(parameter.prior.log_density(x), pm.logp(source[name], x).eval(), atol=1e-6, err_msg=name)


def test_a_hierarchy_is_drawn_jointly_and_never_flattened():
    model = PymcModel("schools", schools)
    assert model.free == ("mu", "tau", "theta[0]", "theta[1]")
    draws = model.draw_parameters(1500)
    assert_allclose(np.cov(draws["theta[0]"], draws["theta[1]"]), [[10, 9], [9, 10]], rtol=0.1)
    assert model.simulate(draws).gap.std() == pytest.approx(np.sqrt(2), rel=0.05)
    assert_array_equal(model.draw_parameters(3, seed=4)["theta[1]"], model.draw_parameters(3, seed=4)["theta[1]"])
    with pytest.raises(InputError, match="theta has no prior of its own: it depends on mu, tau"):
        model.parameters["theta[0]"].prior.log_density(0)


def test_a_hierarchy_follows_the_users_changes():
    for change in ({"parameters": {"mu": 50}}, {"parameters": {"mu": Normal(50, 1)}}, {"inputs": {"centre": 50}}):
        assert PymcModel("schools", schools, **change).draw_parameters(50)["theta[0]"].mean() == pytest.approx(
            50, abs=2
        )
    with pytest.raises(InputError, match="drawn together"):
        PymcModel("schools", schools, parameters={"theta[0]": 1}).draw_parameters(1)


def test_other_distributions_are_drawn_by_pymc():
    with pm.Model() as source:
        pm.Deterministic("y", pm.Dirichlet("shares", [1, 2, 3]) * pm.Poisson("count", 4))
    model = PymcModel("mix", source)
    draws = model.draw_parameters(20)
    assert_allclose(sum(model.simulate(draws).values()), draws["count"])
    with pytest.raises(InputError, match="count takes only whole numbers"):
        model.simulate({"count": 1.5})


@pytest.mark.parametrize(
    ("declare", "reason"),
    [
        (lambda: pm.Potential("tilt", 2 * pm.Normal("x")), "potential tilt"),
        (lambda: pm.Flat("x"), "flat"),
        (lambda: pm.Normal("x", [0, 1], transform=pm.distributions.transforms.ordered), "transform"),
        (lambda: pm.Normal("x", pm.Normal("field", shape=101).sum()), "field, which each run draws anew"),
    ],
)
def test_priors_that_forward_draws_would_get_wrong_are_refused(declare, reason):
    with pm.Model() as source:
        declare()
        pm.Deterministic("y", 2 * source["x"])
    with pytest.raises(InputError, match=f"x has no prior of its own.*{reason}"):
        PymcModel("odd", source).draw_parameters(1)
    assert PymcModel("odd", source, parameters={"x": Normal(0, 1)}).draw_parameters(1)


def test_later_changes_to_the_source_do_not_count():
    model = PymcModel("decay", source := decay())
    pm.set_data({"dose": 7.0}, model=source)
    assert model.updated({"k": 0}).simulate().level.values.tolist() == [[2] * 5]


@pytest.mark.parametrize(("build", "name"), [(decay, "k"), (schools, "theta[1]")])
def test_an_updated_model_is_written_and_read(build, name, tmp_path):
    model = PymcModel("m", f"{Path(__file__)}:{build.__name__}", parameters={name: {"unit": "1/min"}})
    model.updated({name: 0.25}).write(tmp_path / "m.yaml")
    copy = read_models(tmp_path / "m.yaml")["m"]
    assert copy.parameters[name] == model.parameters[name].replace(value=0.25)
    assert copy.simulate().equals(model.simulate({name: 0.25}))
    assert_array_equal(copy.draw_parameters(2)[name], model.draw_parameters(2)[name])


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda: PymcModel("m", decay).simulate(times=[0.5]), "no time 0.5"),
        (lambda: PymcModel("m", decay).simulate(inputs={"dose": {0: 1, 4: 2}}), "cannot vary in time"),
        (lambda: PymcModel("m", decay, parameters={"kk": 1}), "Did you mean 'k'"),
        (lambda: PymcModel("m", decay()).write("m.yaml"), "Give the function that builds it"),
        (lambda: PymcModel("m", lambda: None), "return the pm.Model"),
        (lambda: PymcModel("m", lambda: 1 / 0), "ZeroDivisionError"),
        (lambda: PymcModel("m", pm.Model()), "Add a pm.Deterministic"),
        (lambda: PymcModel("m"), "expected a function"),
    ],
)
def test_mistakes_are_explained(act, message):
    with pytest.raises(InputError, match=message):
        act()


def test_a_missing_extra_gives_its_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "pymc", None)
    with pytest.raises(InputError, match=r'pip install "pymc>='):
        PymcModel("m", decay)
