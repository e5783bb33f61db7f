"""One model, y = 3 exp(-k t), as each kind. Every kind must behave in the same way."""

import sys
from functools import partial

import numpy as np
import pytest
import xarray as xr

from inputs.affinity import Affinity
from metamodel import plugins, read_models, read_sbml
from metamodel.testing import check_model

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
    built_in = {name for name in plugins.installed("models") if plugins.is_built_in("models", name)}
    assert {kind.split()[0] for kind in KINDS} | {"affinity"} == built_in


def test_it_meets_the_contract(model):
    read = partial(read_sbml, times=TIMES) if model.kind == "sbml" else None
    check_model(model, {"k": [2, 1, 0.25]}, read=read)


def test_an_affinity_meets_the_contract():
    check_model(Affinity("binding", Kd="10 nM"), {"log10_Kd": [-9, -7]})


def test_it_gives_the_closed_form(model):
    assert model.free == ("k",)
    np.testing.assert_allclose(course(model), exact(model, 1), rtol=1e-6)
    found = course(model, {"k": [2, 0.25, 2]})
    np.testing.assert_allclose(found, exact(model, [2, 0.25, 2]), rtol=1e-6)
    np.testing.assert_array_equal(found[0], found[2])
    np.testing.assert_array_equal(found[1], course(model, {"k": 0.25})[0])


def test_results_say_how_each_run_went(simulator):
    result = simulator.simulate({"k": [1, 2]})
    assert (result.status.values.tolist(), result.ok.values.tolist(), result.failed) == (["ok"] * 2, [True] * 2, 0)
    assert result.engine
    xr.testing.assert_identical(result, xr.Dataset.from_dict(result.to_dict()))


def test_parameters_are_drawn_from_their_prior(simulator):
    draws = np.log(simulator.draw_parameters(2000, seed=1)["k"])
    assert (draws.mean(), draws.std()) == pytest.approx((0, 0.5), abs=0.04)


def test_derivatives_are_those_of_the_closed_form(simulator):
    if not simulator.differentiable:
        pytest.skip("it has none")
    found = simulator.simulate({"k": 2}, derivatives=True)["y.derivative"].sel(parameter="k")
    np.testing.assert_allclose(found, -TIMES * exact(simulator, 2), atol=1e-7)
