"""What a fit writes."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from exact_fits import fit_of, model, on_grid
from scipy import stats
from test_docs import examples

from metamodel import Calibration, Function, Measurements, Ode, State, Uniform, calibrate, read_models

NAME = "<b>Ca²⁺/$x$"


@pytest.fixture(scope="module")
def blowing_up():
    """y = 1/(1 - k t), which does not reach t = 1 for half of the prior."""
    growth = Ode("growth", parameters={"k": Uniform(0, 2)}, states={"y": State(1, "k*y^2")})
    with ThreadPoolExecutor(1) as executor:
        return calibrate(growth, Measurements(NAME, "y", values={0.5: 1.3, 1: 2.0}, sd=0.1), executor=executor)


@pytest.fixture(scope="module")
def folder(blowing_up, tmp_path_factory):
    blowing_up.save(path := tmp_path_factory.mktemp("fit"))
    return path


def test_the_tables_and_the_updated_model(blowing_up, folder):
    parameters = pd.read_csv(folder / "parameters.csv")
    assert list(parameters.columns[:6]) == ["parameter", "mean", "sd", "q05", "q50", "q95"]
    assert (parameters["mean"][0], parameters.before_mean[0]) == pytest.approx((0.49, 1), abs=0.02)
    assert pd.read_csv(folder / "predictions.csv").measured.tolist() == [1.3, 2.0]
    assert set(pd.read_csv(folder / "conflicts.csv").source) == {NAME, "prior of k"}
    updated = read_models(folder / "updated" / "growth.yaml")["growth"]
    assert updated.parameters["k"].value == blowing_up.representative["k"]
    assert len(pd.read_csv(folder / "updated" / "growth.draws.csv")) == 1000


def test_failed_solves_are_counted(blowing_up, folder):
    record, page = json.loads((folder / "run.json").read_text()), (folder / "report.html").read_text("utf-8")
    assert (record["engine"], record["log_evidence"], record["passed"]) == ("smc", blowing_up.log_evidence, True)
    assert record["evaluations"] > record["failed_solves"] > 100
    assert f"failed in {record['failed_solves']:,} of" in page
    assert NAME not in page and "&lt;b&gt;Ca²⁺/$x$" in page


def test_the_groups_that_arviz_reads(blowing_up, folder):
    import arviz_stats

    tree = xr.load_datatree(folder / "posterior.nc")
    assert tree.equals(blowing_up.to_datatree())
    k, name = tree.posterior.k, NAME.replace("/", "%2F")
    assert k.dims == ("chain", "draw") and k.sizes["chain"] == 4
    expected = stats.norm.logpdf(2.0, 1 / (1 - k), 0.1)
    assert tree.log_likelihood[name][..., 1].values == pytest.approx(expected, abs=1e-3)
    assert float((tree.posterior_predictive[name][..., 1] - 1 / (1 - k)).std()) == pytest.approx(0.1, rel=0.05)
    assert tree.observed_data[name].values.tolist() == [1.3, 2.0]
    assert float(arviz_stats.rhat(tree)["k"]) < 1.01
    assert np.isfinite(tree.sample_stats.lp).all()


def test_a_fit_pickles(blowing_up):
    copy = pickle.loads(pickle.dumps(blowing_up))
    assert copy.predictive().table.equals(blowing_up.predictive().table)
    assert "executor" not in copy.options and "executor" in blowing_up.options


def test_a_failed_fit_says_so_everywhere(tmp_path):
    calibration = Calibration(model(draw=Uniform(0, 1)), Measurements("chain", "draw", value=0.5, sd=1))
    fit = fit_of(calibration, np.linspace(0.01, 0.99, 2000)[:, None])
    fit.save(tmp_path)
    assert all(set(pd.read_csv(path).diagnostics) == {"failed"} for path in tmp_path.rglob("*.csv"))
    assert all(path.read_text("utf-8").count("This result failed") == 1 for path in tmp_path.rglob("*.svg"))
    assert xr.load_datatree(tmp_path / "posterior.nc").attrs["failure"] == fit.failure


def test_a_model_that_no_file_can_hold_loses_no_results(tmp_path):
    line = Function(
        "line",
        lambda slope, dose: {"y": slope * dose},
        parameters={"slope": Uniform(0, 4), "dose": 1},
        outputs=["y"],
    )
    data = Measurements("doses", "y", values=[2.1, 3.9, 6.2], condition={"dose": [1, 2, 3]}, sd=0.2)
    fit = on_grid(Calibration(line, data), np.random.default_rng(0), 200)
    fit.save(tmp_path)
    assert "could not be written" in (tmp_path / "updated" / "line.txt").read_text()
    assert pd.read_csv(tmp_path / "updated" / "line.draws.csv").slope.mean() == pytest.approx(28.5 / 14, abs=0.02)
    assert fit.predictive().curves.x.tolist() == [1, 2, 3]


def test_a_stochastic_model_gets_no_derivatives():
    noisy = Function("noisy", lambda a, rng: {"y": rng.normal(a, 0.1)}, parameters={"a": Uniform(0, 4)}, outputs=["y"])
    calibration = Calibration(noisy, Measurements("one", "y", value=2, sd=1))
    fit = fit_of(calibration, np.random.default_rng(0).uniform(1, 3, (400, 1)))
    [section] = [section for section in fit.results().sections if section.title == "Local sensitivities"]
    assert "noisy is stochastic" in section.text and not section.figures


def test_the_examples_in_the_docs_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "conflict" not in set(examples("docs/analysis.md")["fit"].conflicts().verdict)
    assert "What each data set adds" in (tmp_path / "decay" / "report.html").read_text("utf-8")
