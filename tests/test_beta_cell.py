"""The study beta-cell. The README's scenario goes through the closed loop; the others use the first surrogates."""

import re
from functools import cache
from pathlib import Path

import networkx as nx
import numpy as np
import pytest

from inputs.affinity import Affinity
from inputs.beta_cell import GLP1_BINDING, coupled
from inputs.plasma import read_glucose, read_insulin
from inputs.studies.beta_cell import ASSAYS, BetaCell
from metamodel import InputError

SIX = {"postprandial", "pancreas", "vesicle", "signaling", "calcium", "affinity"}
SUBJECTS = ["healthy", "diabetic"]


@cache
def checked():
    namespace, readme = {}, (Path(__file__).parents[1] / "README.md").read_text("utf-8")
    exec(re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1], namespace)
    return namespace["posterior"]


@cache
def scenario(**settings):
    return BetaCell(**settings).metamodel().infer(check=False)


def assert_physical(posterior):
    assert not posterior.failure
    assert posterior.out_of_range().empty
    limits = {
        "postprandial.G": (40, 450),
        "postprandial.I": (5, 2500),
        "signaling.Ca": (5e-5, 1e-3),
        "calcium.C": (0.05, 1),
    }
    for name, (low, high) in limits.items():
        assert low < posterior.marginal(name).quantile(0.05).min(), name
        assert posterior.marginal(name).quantile(0.95).max() < high, name


def test_all_six_are_joined_and_each_learns_from_the_others():
    posterior = checked()
    assert_physical(posterior)
    graph = posterior.metamodel.to_networkx()
    assert nx.is_weakly_connected(graph)
    table = posterior.parameters()
    # Chance alone moves a mean by about 0.03 sd.
    shifts = (abs(table["mean"] - table.before_mean) / table.before_sd).groupby(table.parameter.str.split(".").str[0])
    narrowing = (1 - table.sd / table.before_sd).groupby(table.parameter.str.split(".").str[0])
    assert set(shifts.groups) == SIX
    assert (np.hypot(shifts.max(), narrowing.max()) > 0.12).all()


@pytest.mark.parametrize(
    ("model", "output"),
    [
        ("postprandial", "G"),
        ("postprandial", "I"),
        ("pancreas", "Spa"),
        ("vesicle", "S"),
        ("signaling", "Ca"),
        ("calcium", "C"),
    ],
)
def test_each_updated_model_runs_and_agrees_with_its_surrogate(model, output):
    posterior, name = checked(), f"{model}.{output}"
    runs = posterior.backpropagate()[model].simulate(runs=64, times=posterior.graph[name].times)[output]
    gaps = (runs.mean("run").values - posterior.mean(name))[1:] / posterior.sd(name)[1:]
    assert abs(gaps).max() < 0.5
    np.testing.assert_allclose(runs.std("run").values[1:], posterior.sd(name)[1:], rtol=0.4)


def test_the_updated_affinity_is_its_posterior():
    runs = checked().backpropagate()["affinity"].simulate(runs=1000)
    assert float(np.log10(runs["Kd"]).mean()) == pytest.approx(checked().mean("affinity.log10_Kd"), abs=0.15)


@pytest.mark.parametrize("subject", SUBJECTS)
def test_the_fasting_state_is_steady(subject):
    posterior = scenario(subject=subject, meal=0)
    assert_physical(posterior)
    for name in ["postprandial.G", "postprandial.I", "signaling.Ca", "calcium.C"]:
        np.testing.assert_allclose(posterior.mean(name), posterior.mean(name, 0), rtol=2e-3)
    np.testing.assert_allclose(posterior.mean("pancreas.Spa"), posterior.mean("pancreas.Spa").mean(), rtol=0.05)


@pytest.mark.parametrize("subject", SUBJECTS)
@pytest.mark.parametrize(("less", "more"), [({"glp1": 12.5}, {"glp1": 1600}), ({"kd": "10 nM"}, {"kd": "0.1 nM"})])
def test_more_stimulus_gives_more_early_insulin_and_a_lower_peak(subject, less, more):
    weak, strong = scenario(subject=subject, **less), scenario(subject=subject, **more)
    assert_physical(weak)
    assert_physical(strong)
    assert strong.mean("postprandial.I", 30) > weak.mean("postprandial.I", 30) + 10
    assert strong.mean("postprandial.G").max() < weak.mean("postprandial.G").max() - 2


def test_the_best_measurement_narrows_its_target_as_predicted(tmp_path):
    ranking = checked().measure_next({"postprandial.I": ASSAYS["postprandial.I"]}, about="postprandial.K")
    best, target = ranking.table().iloc[0], ranking.targets().iloc[0]
    value = checked().marginal("postprandial.I", best.time).quantile(0.5)
    (tmp_path / "insulin.csv").write_text(f"time (min),insulin (pM)\n{best.time},{value}\n")
    after = scenario(insulin=tmp_path / "insulin.csv").sd("postprandial.K")
    assert after < 0.8 * target.sd
    assert after == pytest.approx(target.sd_after, rel=0.15)


def test_an_unknown_subject_is_refused():
    with pytest.raises(InputError, match="'healthy' or 'diabetic'"):
        coupled("Healthy")


def test_the_shipped_affinity_is_the_prediction_from_the_structure(shared):
    [path] = (shared / "data/structures").glob("6X18*")
    study = BetaCell(structure=path, chains="R,P")
    assert study._agonist().log10_Kd == pytest.approx(GLP1_BINDING.log10_Kd, abs=0.04)
    assert isinstance(study._agonist(), Affinity)


@pytest.mark.parametrize(
    "text",
    [
        "time,glucose,insulin\n0,90.08,24\n30,144.128,240\n",
        "time (h);Glucose (mM);Insulin (uU/mL)\n0;5;4\n0,5;8;40\n",
        "# t(min) G(mM) I(pM)\n0 5 24\n30 8 240\n",
    ],
)
def test_measurements_are_read_in_any_unit(tmp_path, text):
    (path := tmp_path / "meal.csv").write_text(text)
    glucose, insulin = read_glucose(path), read_insulin(path)
    np.testing.assert_allclose([glucose.times, glucose.values, insulin.values], [[0, 30], [90.08, 144.128], [24, 240]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time,value\n0,5.1\n30,8\n", "State the unit"),
        ("time,value\n-10,90\n30,140\n", "line 2.*time 0"),
        ("time,value\n0,90\n900,140\n", "line 3.*720"),
        ("time,value\n0,90\n30,0\n60,100\n", "line 3.*above 0"),
        ("value\n90\n", "no times"),
    ],
)
def test_measurements_that_would_mislead_are_refused(tmp_path, text, message):
    (path := tmp_path / "glucose.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        BetaCell(glucose=path).metamodel()


@pytest.mark.parametrize("settings", [{"kd": "1 nM", "structure": "a.pdb"}, {"chains": "R,P"}, {"dose": 5}])
def test_an_agonist_is_given_once(settings):
    with pytest.raises(InputError, match="agonist"):
        BetaCell(**settings)
