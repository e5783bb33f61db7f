"""Files that earlier code wrote still open, to the closed forms of their models. Never write them again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from metamodel import InputError, LogNormal, Metamodel, Ode, Results, State, plugins, read_models
from metamodel.conversion import storage
from metamodel.files import reading, record
from metamodel.files.netcdf import tree_of
from surrogates import Surrogate, convert

STORED = Path(__file__).parent / "stored"
TIMES = np.arange(6.0)
TANK = Ode(
    "tank", parameters={"k": LogNormal(0.5, 0.1)}, inputs={"u": 1}, states={"x": State(0, "u - k*x")}, times=TIMES
)


def surrogate(name, model=None):
    return Surrogate.load(STORED / "surrogates-1" / f"{name}.npz", model)


def test_every_format_and_kind_has_an_example():
    assert (STORED / f"format-{reading.FORMAT}.yaml").is_file()
    assert (STORED / f"results-{record.FORMAT}").is_dir()
    kinds = {name for name in plugins.installed("surrogates") if plugins.is_built_in("surrogates", name)}
    assert kinds <= {file.stem for file in (STORED / f"surrogates-{storage.FORMAT}").iterdir()}
    assert tree_of({}, "exact", "").attrs["format"] == record.FORMAT


@pytest.mark.parametrize(
    ("name", "tolerance"),
    [("ode", 1e-3), ("ode-stepped", 1e-2), ("emulator", 1e-2), ("linear", 0.05), ("dynamic", 0.05)],
)
def test_a_surrogate_of_a_course(name, tolerance):
    loaded = surrogate(name, TANK if name.startswith("ode") else None)
    assert loaded.method == name.partition("-")[0]
    found = loaded.predict({"k": 0.52})
    np.testing.assert_allclose(found.x[0], (1 - np.exp(-0.52 * TIMES)) / 0.52, atol=tolerance)
    assert float(found["x.sd"].max()) < 0.1
    assert np.isfinite(loaded.surrogate().simulate(runs=2)["x"]).all()


def test_a_surrogate_of_a_stochastic_model():
    found = surrogate("emulator-stochastic").predict({"a": np.repeat([0.2, 0.8], 20)})  # y is 2 a, with noise of sd 0.3
    assert found.y.values.reshape(2, -1).mean(axis=1) == pytest.approx([0.4, 1.6], abs=0.1)
    assert found["y.sd"].values.mean() == pytest.approx(0.3, abs=0.06)


def test_a_discrete_surrogate():
    found = surrogate("discrete").predict({"a": [0.1, 0.9]})  # y is whether a > 0.5
    assert found.y.values == pytest.approx([0, 1], abs=0.1)


def test_a_surrogate_with_a_posterior():
    draws = surrogate("mixture").belief.draw(4000, np.random.default_rng(0))  # of a, which is normal
    assert (np.mean(draws), np.std(draws)) == pytest.approx((1, 0.5), abs=0.05)


def test_a_surrogate_of_a_later_format_is_refused(tmp_path):
    np.savez(tmp_path / "later.npz", about=json.dumps({"format": storage.FORMAT + 1}))
    with pytest.raises(InputError, match="Upgrade"):
        Surrogate.load(tmp_path / "later.npz")


def test_a_fit_opens_and_is_known_as_an_earlier_run(tmp_path):
    """The rate of the tank, from x(2) = 1.25 with sd 0.02."""
    folder = shutil.copytree(STORED / "fit-1", tmp_path / "fit")
    rates = np.linspace(0.3, 0.8, 1001)
    misses = np.log(rates / 0.5) / 0.1, ((1 - np.exp(-2 * rates)) / rates - 1.25) / 0.02
    mean = np.average(rates, weights=np.exp(-0.5 * np.square(misses).sum(axis=0)) / rates)
    assert pd.read_csv(folder / "parameters.csv")["mean"].item() == pytest.approx(mean, abs=0.002)
    with xr.open_datatree(folder / "posterior.nc") as tree:
        assert tree.attrs["format"] == json.loads((folder / "run.json").read_text())["format"] == 1
    belief = convert(folder / "posterior.nc", model=TANK).belief
    assert np.mean(belief.draw(1000, np.random.default_rng(0))) == pytest.approx(mean, abs=0.003)
    updated = read_models(folder / "updated" / "tank.yaml")["tank"]
    assert updated.simulate().x[0, 2] == pytest.approx(1.25, abs=0.03)
    Results("later").save(folder)
    assert not (folder / "posterior.nc").exists()


def test_every_kind_of_model_in_a_file():
    models = read_models(STORED / "models-1" / "models.yaml")
    kinds = {name for name in plugins.installed("models") if plugins.is_built_in("models", name)}
    assert {model.kind for model in models.values()} | {"network", "pymc"} == kinds
    for name in ("ode", "sbml", "function", "program", "table", "surrogate"):
        model = models[name].predict({"k": 0.5}) if name == "surrogate" else models[name].simulate()
        assert model.x.sel(time=2).item() == pytest.approx(2 - 2 / np.e, abs=1e-2), name
    assert Metamodel([models["affinity"]]).infer().mean("affinity.log10_Kd") == pytest.approx(-9)
