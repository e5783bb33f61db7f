"""The study gsis against an independent 80-bit smoother, and against the numbers of the paper."""

import numpy as np
import pandas as pd
import pytest

from inputs.gsis import coupled, meal
from inputs.studies.gsis import Gsis
from metamodel import InputError, Metamodel
from metamodel.report import Report

G, INSULIN, T2D = "postprandial.G", "postprandial.I", "postprandial.T2D"
SCENARIOS = {
    "healthy_basal": ({}, -13825.20585),
    "diabetic_glp1_400": ({"subject": "diabetic", "glp1": 400}, -7447302.929),
    "healthy_agonist_1": ({"agonist": 1}, -17808.61516),
}


@pytest.fixture(scope="module")
def sections():
    study = Gsis()
    return study.sections(study.metamodel().infer())


@pytest.fixture(scope="module")
def numbers(sections):
    return {part.name: part.numbers for section in sections for part in (*section.figures, *section.tables)}


def assert_matches(posterior, file):
    expected = pd.read_csv(file)
    found = expected[["variable", "time"]].astype({"time": float}).merge(posterior.marginals(), how="left")
    assert len(found) == len(expected) >= 99
    np.testing.assert_allclose((found["mean"] - expected["mean"]) / expected.sd, 0, atol=1e-6, equal_nan=False)
    np.testing.assert_allclose(found.sd, expected.sd, rtol=1e-6)


@pytest.mark.parametrize("name", SCENARIOS)
def test_marginals(shared, name):
    assert_matches(Gsis(**SCENARIOS[name][0]).metamodel().infer(), shared / "expected" / f"gsis_{name}.csv")


def test_marginals_of_the_surrogates_alone(shared):
    joint = Gsis().metamodel()
    assert_matches(Metamodel(joint.models, time=joint.time).infer(), shared / "expected" / "gsis_alone.csv")


def test_the_default_is_the_metamodel_file(shared):
    ours, theirs = Gsis().metamodel().infer(), Metamodel.read(shared / "models" / "gsis.yaml").infer()
    columns = ["variable", "time", "mean", "sd", "before_mean", "before_sd", "unit"]
    pd.testing.assert_frame_equal(ours.marginals()[columns], theirs.marginals()[columns], rtol=1e-8, atol=1e-20)
    assert list(ours.parameters().parameter) == list(theirs.parameters().parameter)


@pytest.mark.parametrize(("settings", "expected"), SCENARIOS.values())
def test_log_evidence(settings, expected):
    assert Gsis(**settings).metamodel().infer().log_evidence == pytest.approx(expected, rel=5e-10)


def test_the_meal_is_a_logistic_curve_cut_off_after_an_hour():
    intake = meal(range(420))
    assert intake.sum() == pytest.approx(10 / (1 + np.exp(-8)) - 10 / (1 + np.exp(3.8)))
    assert intake[58] > 0
    assert not intake[59:].any()


def test_slopes(numbers):
    slopes, line = numbers["fig4-slopes"], numbers["fig4A"]
    assert list(slopes.slope) == pytest.approx([0.8484, 0.2528], abs=5e-5)
    assert list(slopes["its sd"]) == pytest.approx([0.93247, 0.30738], abs=5e-6)
    assert np.polyfit(line.Gb_error, line.error, 1) == pytest.approx([0.8484, 0.00313], abs=5e-5)


def test_overlaps(numbers):
    table = numbers["fig4-overlaps"]
    assert list(table["mean of kt"]) == pytest.approx([10.00313, 11.69988, 11.69988, 14.24500], abs=5e-6)
    assert list(table["sd of kt"]) == pytest.approx([0.93247, 0.93247, 0.39619, 1.74032], abs=5e-6)
    assert list(table.overlap) == pytest.approx([0.7044, 0.2197, 0.0565, 0.0477], abs=5e-5)
    for panel, overlap in zip("EFG", table.overlap, strict=False):
        before, after = (curve for _, curve in numbers[f"fig4{panel}"].groupby("curve", sort=False))
        assert (before["mean"].iloc[0], before.sd.iloc[0]) == pytest.approx((10.00077, 0.49621), abs=5e-6)
        smaller = np.minimum(before.density.to_numpy(), after.density.to_numpy())
        assert np.trapezoid(smaller, after.value) == pytest.approx(overlap, abs=1e-3)


def test_scans(numbers):
    assert len(numbers["fig4B"]) == len(numbers["fig4D"]) == 101 * 101
    overlaps = numbers["fig4D"].round({"Gb_error": 9, "postprandial.Gb_sd": 9})
    overlaps = overlaps.set_index(["Gb_error", "postprandial.Gb_sd"]).overlap
    assert [overlaps[0, 1], overlaps[2, 1], overlaps[5, 2]] == pytest.approx([0.7044, 0.2197, 0.0477], abs=5e-5)
    errors, precision = numbers["fig4B"], numbers["fig4C"]
    np.testing.assert_allclose(errors.error, 0.00313 + 0.8484 * errors.Gb_error + 0.5 * errors.kt_error, atol=1e-3)
    assert precision.sd.is_monotonic_increasing
    assert precision.sd[[20, 80]].tolist() == pytest.approx([0.93247, 1.74032], abs=5e-6)


@pytest.mark.parametrize("panel", ["3B", "3C"])
def test_a_stimulus_lowers_glucose_and_raises_insulin(numbers, panel):
    for subject in ("healthy", "diabetic"):
        glucose, insulin = (
            numbers[f"fig{panel}-{subject}-{name}"].query("time == 40") for name in ("glucose", "insulin")
        )
        assert len(glucose) == len(insulin) == 5
        assert (np.diff(glucose["mean"]) < 0).all()
        assert (np.diff(insulin["mean"]) > 0).all()
        np.testing.assert_allclose(glucose.upper - glucose["mean"], glucose.sd)


@pytest.mark.parametrize(("index", "panel"), [(0, "3B"), (1, "3C")])
def test_negative_values_are_reported_exactly_where_they_occur(sections, numbers, index, panel):
    table, text = numbers[f"fig{panel}-negative"], " ".join(sections[index].paragraphs)
    for subject in ("healthy", "diabetic"):
        for substance in ("glucose", "insulin"):
            curves = numbers[f"fig{panel}-{subject}-{substance}"]
            negative = list(curves.curve[curves["mean"] < 1.6448536 * curves.sd].unique())
            assert list(table.scenario[(table.subject == subject) & (table.negative == substance)]) == negative
            opening = f"Negative {substance} in the {subject} subject:"
            assert f"{opening} {', '.join(negative)}." in text if negative else opening not in text
    assert len(table) == {"3B": 8, "3C": 9}[panel]


@pytest.mark.parametrize(
    ("settings", "negative"),
    [({}, []), ({"subject": "diabetic", "glp1": 400}, []), ({"agonist": 1}, [G]), ({"glp1": 1600}, [G, INSULIN])],
)
def test_the_summary_reports_negative_values_of_its_own_scenario(settings, negative):
    posterior = Gsis(**settings).metamodel().infer()
    assert sorted(line.split()[0] for line in Report(posterior).summary if "negative" in line) == negative
    if settings == {"agonist": 1}:
        assert posterior.mean(G, 419) == pytest.approx(-0.35, abs=0.005)


@pytest.mark.parametrize(("subject", "state"), [("healthy", "false"), ("diabetic", "true")])
def test_diabetes_is_inferred_from_glucose(subject, state):
    known, times = Gsis(subject=subject).metamodel(), [60, 120, 180]
    truth = known.infer().draws(1, [G], seed=1)[G].sel(time=times).to_numpy().ravel()
    data = dict(zip(times, truth + np.random.default_rng(2).normal(0, 0.5, 3), strict=True))
    unknown = known.given({T2D: None})
    assert unknown.infer().probabilities(T2D)[state] == pytest.approx(0.5)
    assert unknown.observe(G, data, sd=0.5).infer().probabilities(T2D)[state] > 0.99


def test_the_coupled_models_leave_the_subject_open():
    assert coupled(5).infer().probabilities(T2D) == pytest.approx({"false": 0.5, "true": 0.5})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"subject": "sick"}, "subject: should be 'healthy' or 'diabetic'"),
        ({"agonist": 5}, "agonist: .* 4"),
        ({"agonist": 1.5}, "agonist: .*integer"),
        ({"glp1": -1}, "glp1: .* 0"),
        ({"glp": 400}, "Did you mean 'glp1'"),
        ({"glp1": 400, "agonist": 1}, "not both"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(InputError, match=message):
        Gsis(**settings)
