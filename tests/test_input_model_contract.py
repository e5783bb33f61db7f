"""One model, y = 3 exp(-k t), as each kind. Every kind must behave in the same way."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import xarray as xr

from metamodel import InputError, plugins, read_models, read_sbml

TIMES = np.array([0, 0.5, 2])
PRIOR = "k: {value: 1, prior: {kind: log-normal, median: 1, sd_log: 0.5}}"
SHARED = f"parameters: {{{PRIOR}}}, times: {TIMES.tolist()}"
FILES = {
    "decay.py": """
import numpy as np

def decay(times, k):
    return 3 * np.exp(-k * times)

def built():
    import pymc as pm

    with pm.Model(coords={"time": [0, 0.5, 2]}) as model:
        pm.Deterministic("y", 3 * pm.math.exp(-pm.LogNormal("k", 0, 0.5) * np.array([0, 0.5, 2])), dims="time")
    return model
""",
    "program.py": """
import math, sys

print("time,y")
for time in map(float, open(sys.argv[2])):
    print(f"{time},{3 * math.exp(-float(sys.argv[1]) * time)}")
""",
    "runs.csv": "k,time,y\n" + "".join(f"{k},{t},{3 * np.exp(-k * t)}\n" for k in (1, 0.25, 2) for t in TIMES),
    "decay.xml": """<?xml version="1.0" encoding="UTF-8"?>
<sbml xmlns="http://www.sbml.org/sbml/level3/version1/core" level="3" version="1"><model id="m">
<listOfParameters>
<parameter id="k" value="1" constant="true"/><parameter id="y" value="3" constant="false"/>
</listOfParameters>
<listOfRules><rateRule variable="y"><math xmlns="http://www.w3.org/1998/Math/MathML">
<apply><minus/><apply><times/><ci>k</ci><ci>y</ci></apply></apply>
</math></rateRule></listOfRules>
</model></sbml>""",
}
KINDS = {
    "ode": f"kind: ode, states: {{y: {{initial: 3, rate: -k*y}}}}, {SHARED}",
    "sbml": f"kind: sbml, file: decay.xml, {SHARED}",
    "sbml on libroadrunner": f"kind: sbml, file: decay.xml, engine: roadrunner, {SHARED}",
    "function": f"kind: function, function: 'decay.py:decay', outputs: [y], {SHARED}",
    "program": f"kind: program, command: ['{sys.executable}', -S, program.py, '{{{{k}}}}', '{{{{times}}}}'], "
    f"files: [program.py], outputs: [y], {SHARED}",
    "table": f"kind: table, file: runs.csv, outputs: [y], {SHARED}",
    "surrogate": f"kind: surrogate, model: {{kind: function, function: 'decay.py:decay', outputs: [y], {SHARED}}}",
    "pymc": "kind: pymc, model: 'decay.py:built'",
    "network": "kind: network, time: {count: 5, step: 0.5}, variables: {y: {mean: 3*k*exp(-time), sd: 0}, "
    "k: {static: true, role: parameter, mean: 1, sd: 1e-9}}",
}


def exact(model, k):
    """A network is linear, so there k scales the curve."""
    k = np.atleast_1d(k)[:, None]
    return 3 * k * np.exp(-TIMES) if model.kind == "network" else 3 * np.exp(-k * TIMES)


def course(model, *arguments, **options):
    return model.simulate(*arguments, **options)["y"].sel(time=TIMES).transpose("run", "time").values


@pytest.fixture(scope="module", params=KINDS)
def model(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("kind")
    for name, text in (FILES | {"m.yaml": f"models:\n  m: {{{KINDS[request.param]}}}"}).items():
        (folder / name).write_text(text)
    return read_models(folder / "m.yaml")["m"]


@pytest.fixture
def simulator(model):
    if model.kind in ("network", "surrogate"):
        pytest.skip("it is no simulator")
    return model


def test_every_kind_is_here():
    assert {kind.split()[0] for kind in KINDS} == set(plugins.installed("models")) - {"affinity"}  # it has no formula


def test_it_runs_at_its_own_values(model):
    assert model.free == ("k",)
    np.testing.assert_allclose(course(model), exact(model, 1), rtol=1e-6)


def test_runs_of_a_batch_do_not_touch_each_other(model):
    found = course(model, {"k": [2, 0.25, 2]})
    np.testing.assert_allclose(found, exact(model, [2, 0.25, 2]), rtol=1e-6)
    np.testing.assert_array_equal(found[0], found[2])
    np.testing.assert_array_equal(found[1], course(model, {"k": 0.25})[0])


def test_an_updated_copy_is_written_and_read_back(model, tmp_path):
    updated, path = model.updated({"k": 0.25}), tmp_path / f"m{model.suffix}"
    updated.write(path)
    for copy in (updated, read_sbml(path, times=TIMES) if model.kind == "sbml" else read_models(path)["m"]):
        np.testing.assert_allclose(course(copy), exact(model, 0.25), rtol=1e-6)
    np.testing.assert_allclose(course(model), exact(model, 1), rtol=1e-6)


def test_bad_arguments_are_refused(model):
    for call in (model.updated, model.simulate):
        with pytest.raises(InputError, match=r"unknown parameter 'kk'\. Did you mean 'k'"):
            call({"kk": 1})
    with pytest.raises(InputError, match="numbers of runs"):
        model.simulate({"k": [1, 2]}, runs=3)
    with pytest.raises(InputError, match="finite number"):
        model.simulate({"k": [1, np.nan]})


def test_results_say_how_each_run_went(simulator):
    result = simulator.simulate({"k": [1, 2]})
    assert (result.status.values.tolist(), result.ok.values.tolist(), result.failed) == (["ok"] * 2, [True] * 2, 0)
    assert result.engine
    xr.testing.assert_identical(result, xr.Dataset.from_dict(result.to_dict()))


def test_an_executor_changes_nothing(simulator):
    with ThreadPoolExecutor(2) as executor:
        found = course(simulator, {"k": [1, 2, 0.25]}, executor=executor)
    np.testing.assert_array_equal(found, course(simulator, {"k": [1, 2, 0.25]}))


def test_parameters_are_drawn_from_their_prior(simulator):
    draws = np.log(simulator.draw_parameters(2000, seed=1)["k"])
    assert (draws.mean(), draws.std()) == pytest.approx((0, 0.5), abs=0.04)


def test_derivatives_are_right_or_refused(simulator):
    if not simulator.differentiable:
        with pytest.raises(InputError, match="derivatives"):
            simulator.simulate(derivatives=True)
        return
    found = simulator.simulate({"k": 2}, derivatives=True)["y.derivative"].sel(parameter="k")
    np.testing.assert_allclose(found, -TIMES * exact(simulator, 2), atol=1e-7)
