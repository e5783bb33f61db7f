"""The studies of Fang et al."""

import json

import numpy as np
import pandas as pd
import pytest

from inputs.studies.calcium import Shuttling, Uptake
from metamodel import InputError, Population
from metamodel.cli.running import run_target
from metamodel.cli.target import load

pytestmark = pytest.mark.filterwarnings("ignore::metamodel.diagnostics.DiagnosticWarning")


def study(name, *settings):
    return load(f"calcium-{name}", settings).study


@pytest.mark.parametrize(
    ("name", "settings", "cells", "frames", "dt"),
    [
        ("uptake", "measured", 7, 184, 0.6),
        ("uptake", "simulated", 12, 150, 1),
        ("shuttling", "measured", 7, 96, 0.03),
        ("shuttling", "simulated", 12, 100, 0.05),
    ],
)
def test_the_authors_files_are_read_as_they_are(shared, name, settings, cells, frames, dt):
    given = f"data={shared}/data/calcium/{name}_{settings}.csv", f"settings={settings}", "model=2"
    usual, paper = (study(name, *given, *more).populations()[2] for more in ((), ["paper=true"]))
    assert (len(usual.series), usual.clusters, usual.noise) == (cells, None, "correlated")
    assert np.diff(usual.series[0][0].times) == pytest.approx([dt] * (frames - 1))
    assert (paper.clusters, paper.problem.noise_names) == (3, ("sd",))
    assert paper.series[0][0].times == pytest.approx(np.linspace(0, frames * dt, frames))
    assert ("data only" in paper.traces.describe()) == (frames == 96)
    assert paper.problem.data.observed == pytest.approx(usual.problem.data.observed)
    assert np.diff(study(name, *given, "dt=2").prepared().series("s")[0][0].times) == pytest.approx(2)


def test_a_transient_is_taken_straight_from_the_file(shared):
    given = f"data={shared}/data/calcium/36_cells_semicolons.csv", "window=2.6,3.6"
    assert study("uptake", *given).prepared().series("s")[0][0].times[0] == pytest.approx(0.0309)
    series = study("uptake", *given, "time_unit=min", "origin=2.78", "traces.drop=[5]").prepared().series("s")
    assert len(series) == 35
    assert series[0][0].times[[0, -1]] == pytest.approx(60 * (np.array([2.6309, 3.584683333]) - 2.78))


def test_the_papers_timing_keeps_the_frames_of_a_window():
    usual, paper = (Uptake(window=(10, 29), paper=one).prepared().series("s")[0][0] for one in (False, True))
    assert paper.values == pytest.approx(usual.values)
    assert paper.times == pytest.approx(np.linspace(0, 20, 20))


def test_the_spread_can_be_widened():
    assert [study("uptake", "model=2", *more).populations()[2].spread for more in ([], ["spread=0.2"])] == [0.1, 0.2]


def test_simulated_data_follow_the_seed():
    first, again, other = (Shuttling().prepared(seed).table().value for seed in (1, 1, 2))
    assert first.equals(again) and not first.equals(other)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["model=4"], "less than or equal to 3"),
        (["clusters=0"], "greater than or equal to 1"),
        (["spread=0"], "greater than 0"),
        (["settings=real"], "'measured' or 'simulated'"),
        (["window=3"], "expected two times"),
        (["window=500,600"], "no frame from 500"),
        (["origin=500"], "after the last frame"),
        (["dt=7"], "simulated frames are 1.0 s apart"),
        (["minutes=0"], "greater than 0"),
        (["data=absent.csv"], r"absent\.csv"),
        (["traces.dt=2"], "the study sets this"),
        (["traces.kep=[1]"], "Did you mean 'keep'"),
        (["traces.keep=[1]", "leave_out=cell"], "only one cell"),
    ],
)
def test_bad_input_is_refused_before_any_fit(settings, message, monkeypatch):
    monkeypatch.delattr(Population, "fit")
    with pytest.raises(InputError, match=message):
        study("uptake", *settings).results(0)


def test_the_measured_uptake_conflicts_with_its_priors(shared):
    given = Uptake(data=shared / "data/calcium/uptake_measured.csv", model=2, paper=True, traces={"keep": [1, 3, 7]})
    fit = given.populations()[2].fit(rounds=1)
    assert fit.conflicts().p[0] < 1e-6
    assert fit.predictive().correlated


def test_three_models_are_compared_and_the_best_is_reported(tmp_path):
    settings = ["traces.keep=[1,2]", "window=0,1.5", "clusters=1", "minutes=0.0001"]
    passed = run_target(load("calcium-shuttling", settings), 0, tmp_path)
    models, cells = pd.read_csv(tmp_path / "models.csv"), pd.read_csv(tmp_path / "cells.csv")
    record = json.loads((tmp_path / "run.json").read_text())
    assert list(models)[:3] == ["model", "elpd_loo", "se"]
    assert sorted(models.model) == [1, 2, 3] and models.model.iloc[-1] == 2
    assert list(cells)[:3] == ["cell", "cluster", "probability"]
    assert record["model"] == models.model[0] and ("kSERCA" in cells) == (record["model"] == 1)
    assert {check["name"].partition(":")[0] for check in record["diagnostics"]} == {"model 1", "model 2", "model 3"}
    assert passed == all(check["passed"] for check in record["diagnostics"])
    assert "The truth has 1 cluster. The 90% intervals of model 1 hold" in (tmp_path / "report.html").read_text("utf-8")
    assert list(pd.read_csv(tmp_path / "truth.csv").cell) == list(cells.cell)
