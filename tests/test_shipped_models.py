import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expn

from inputs import metabolism, pancreas, postprandial, screening, signaling, vesicle
from inputs.granules import Shell, residence, walk
from inputs.gsis import SIGNALING
from metamodel import InputError, read_models

MINUTES = [0, 30, 60, 120, 180, 240, 420]
MEALS = {
    postprandial.healthy: (
        [91.800, 138.257, 157.008, 132.925, 98.200, 89.218, 89.809],
        [25.588, 191.838, 209.361, 227.616, 78.299, 26.447, 21.866],
    ),
    postprandial.diabetic: (
        [159.231, 198.382, 255.083, 296.005, 267.910, 212.194, 136.027],
        [59.849, 136.333, 155.203, 224.896, 317.068, 274.233, 71.204],
    ),
}


@pytest.mark.parametrize("subject", MEALS)
def test_the_meal_gives_the_reference_curves(subject):
    result = subject().replace(rtol=1e-11).simulate(times=MINUTES)
    assert_allclose([result.G[0], result.I[0]], MEALS[subject], atol=0.0005, rtol=0)


@pytest.mark.parametrize("subject", MEALS)
def test_fasting_is_steady_for_any_parameters(subject):
    model, rng = subject(), np.random.default_rng(0)
    values = {name: own.value * rng.uniform(0.97, 1.03, 50) for name, own in model.parameters.items()}
    # Half of the thresholds lie below fasting glucose, so that the kidneys take part.
    result = model.simulate(values | model.draw_parameters(50) | {"D": 0, "ke2": [100, 500] * 25}, times=[0, 5, 2000])
    for name in ("G", "I", "S", "EGP"):
        assert_allclose(result[name] / result[name].sel(time=0), 1, rtol=1e-6)


def test_the_pancreas_adds_up_its_cells():
    assert pancreas.model().simulate().Spa.item() == pytest.approx(34, abs=0.001)
    result = pancreas.model().simulate({"islets": [1e6, 2e6]}, inputs={"Scell": {0: 0, 10: 1e-8}}, times=[5, 10])
    assert_allclose(result.Spa, [[5.7, 11.4], [11.4, 22.8]])


def test_signaling_has_the_steady_state_and_rates_of_its_network():
    model, names = signaling.model(), ["ATP", "GLP1R", "cAMP", "Ca", "S"]
    result = model.simulate(inputs={"G": 4, "GLP1": 40}).isel(run=0)
    assert_allclose(result.to_dataarray()[[0, 2, 3, 4], 0], [3.3, 1.3e-3, 1e-4, 9.32e-9], rtol=0.002)
    k, slices = SIGNALING.constants, [result.to_dataarray().values[:, 0]]
    for _ in range(60):
        ATP, GLP1R, cAMP, Ca, _ = slices[-1]
        cAMP_next = k["beta"] * ATP + k["gamma"] * GLP1R + k["kcAMP"] * cAMP
        Ca_next = k["delta"] * cAMP + k["kCa"] * Ca
        slices.append([k["alpha"] * 4 + k["kATP"] * ATP, k["kGLP1"] * 40, cAMP_next, Ca_next, k["epsilon"] * Ca])
    assert_allclose(result[names].to_dataarray()[:, -1], slices[-1], rtol=1e-6)
    # A species whose sources are constant follows the network at every slice.
    assert_allclose(result.ATP, np.array(slices)[:, 0], rtol=1e-6)
    cAMP = model.simulate(inputs={"GLP1": 40}).cAMP.values[0]
    assert_allclose((cAMP[1:4] - cAMP[-1]) / (cAMP[:3] - cAMP[-1]), k["kcAMP"], rtol=1e-5)


def first_passage(shell, drift):
    """The T(inner) of D T'' + (drift + 2 D/r) T' = -1, with T'(inner) = 0 and D T'(outer) = -reactivity T(outer)."""
    a, b, D, reactivity = shell
    k = drift / D

    def primitive(r):
        return np.exp(k * r) * (r**2 / k - 2 * r / k**2 + 2 / k**3)

    journey = (b - a) / k - 2 * np.log(b / a) / k**2 + 2 * (1 / a - 1 / b) / k**3
    journey -= primitive(a) * (expn(2, k * a) / a - expn(2, k * b) / b)
    return journey / D + (primitive(b) - primitive(a)) / (reactivity * b**2 * np.exp(k * b))


@pytest.mark.parametrize("reactivity", [np.inf, 0.0012])
@pytest.mark.parametrize("dt", [0.5, 4.0])
def test_granules_take_the_closed_form_time_to_dock(reactivity, dt):
    shell, count = Shell(3.0, 6.0, 0.005, reactivity), 40_000 if reactivity == np.inf else 10_000
    exact = first_passage(shell, 0.01)
    assert residence(shell, 0.01)[1].sum() == pytest.approx(exact, rel=1e-6)
    steps = int(12 * exact / dt)
    docked = walk(shell, np.full(count, 3.0), np.full(steps, 0.01), np.zeros(steps), dt, np.random.default_rng(0))
    assert docked[-1] == count
    # A granule is seen to have docked at the end of its step, which is half a step late on average.
    times = np.repeat(dt * (np.arange(steps) + 0.5), np.diff(docked).astype(int))
    error = times.std() / np.sqrt(count)
    assert abs(times.mean() - exact) < 3 * error
    if reactivity == np.inf:
        # Testing only the ends of steps moves the wall out by 0.5826 of a step's sd, and this test would see that.
        assert first_passage(shell._replace(outer=6 + 0.5826 * np.sqrt(0.01 * dt)), 0.01) - exact > 5 * error


def test_a_resting_cell_is_steady_at_the_resting_flux():
    S = vesicle.model().simulate(runs=150, times=[0, 2, 10, 20]).S
    assert_allclose(S.mean("run"), 9.32e-9, rtol=0.015)
    assert_allclose(S.std("run") / 9.32e-9, 0.06, rtol=0.2)


def test_vesicle_runs_differ_and_repeat():
    model = vesicle.model()
    first, again, other = (model.simulate(runs=2, seed=seed, times=range(10)).S.values for seed in (1, 1, 2))
    assert_array_equal(first, again)
    assert (first != other).any() and (first[0] != first[1]).any()


def test_glucose_patches_and_calcium_raise_secretion():
    def late(parameters=None, **inputs):
        return vesicle.model().simulate(parameters, inputs=inputs, runs=10, times=[0, 30]).S[:, 1].mean() / 9.32e-9

    assert min(late(G=5), late({"patches": 18}), late(Ca=1.5e-4)) > 1.15


@pytest.mark.parametrize(
    ("change", "message"), [({"Rcell": 2}, "Rnucleus"), ({"D": -1}, "negative"), ({"dt": 60}, "dt")]
)
def test_impossible_cells_fail(change, message):
    with pytest.raises(InputError, match=message):
        vesicle.model().simulate(change)


def test_metabolism_states_only_the_published_row():
    runs = metabolism.model().all_runs()
    assert_allclose([runs.Gex, runs.Ex4, runs.enrichment, runs.ATP], [[25], [0], [0.93], [3.069]])


def test_metabolism_reads_the_authors_workbook(shared):
    import pandas as pd

    path = shared / "data/meal/ins1e_enrichment.xlsx"
    model, frame = metabolism.read(path), pd.read_excel(path, engine="calamine")
    result = model.simulate(conditions={"comparison": frame.iloc[:, 0], "pathway": frame.iloc[:, 2]})
    assert_allclose(result.enrichment, frame.NES)
    assert model.all_runs().sizes == {"run": len(frame)}


def test_the_screen_says_that_it_is_made_up():
    runs = screening.model().all_runs()
    assert all("made-up" in text.lower() for text in (screening.model().doc, runs.score.long_name, *runs.ligand.values))
    assert (np.diff(runs.score) < 0).all() and (np.diff(runs["rank"]) == 1).all()


@pytest.mark.parametrize(
    "build", [*MEALS, pancreas.model, signaling.model, vesicle.model, metabolism.model, screening.model]
)
def test_every_model_runs_over_its_priors_and_is_written(build, tmp_path):
    model = build()
    assert model.simulate(model.draw_parameters(10)).ok.all()
    updated = model.updated({name: draws[0] for name, draws in model.draw_parameters(1).items()})
    updated.write(tmp_path / "model.yaml")
    assert read_models(tmp_path / "model.yaml")[model.name].simulate().equals(updated.simulate())


def test_importing_the_package_loads_no_model():
    assert "numpy" not in subprocess.check_output(
        [sys.executable, "-c", "import inputs, sys; print(*sys.modules)"], text=True
    )


@pytest.mark.parametrize("page", ["priors", "tables-and-pymc", "shipped-models"])
def test_the_examples_in_the_manual_run(page, tmp_path, monkeypatch):
    import pytensor

    text = (Path(__file__).parents[1] / f"docs/{page}.md").read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    for table in re.findall(r"```csv\n(.*?)```", text, re.DOTALL):
        Path("runs.csv").write_text(table)
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), {})
