"""What a population takes, and what it refuses."""

import numpy as np
import pytest
from decaying_cells import DECAY, PLAIN, RATES, SD, TIMES, courses, traces
from sbml_text import parameter, reaction, sbml, species
from scipy import stats

from metamodel import Function, InputError, LogNormal, Measurements, Normal, Traces, calibrate, read_sbml

FEW = traces(RATES[:4])
MEASURED = Measurements("one", "x", values=[2, 1], time=[0, 1], sd=0.1)
NAMES = {"c0": 1, "c1": 1, "c2": 1}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"clusters": 0}, "clusters"),
        ({"clusters": 2.5}, "clusters"),
        ({"clusters": 51}, "clusters"),
        ({"clusters": True}, "clusters"),
        ({"cluster": 2}, "unknown option 'cluster'. Did you mean 'clusters'"),
        ({"sampler": "smc"}, "a sampler of its own"),
        ({"shared": "rat"}, "shared.*Did you mean 'rate'"),
        ({"shared": 3}, "shared"),
        ({"by_cluster": ["x"]}, "by_cluster.*unknown free parameter"),
        ({"shared": "rate", "by_cluster": "rate"}, "shared too"),
        ({"shared": ["rate", "amount"]}, "Give clusters=1"),
        ({"spread": 0}, "spread.*above 0"),
        ({"spread": "wide"}, "spread.*above 0"),
        ({"spread": np.nan}, "spread.*above 0"),
        ({"spread": {"rate": 1}, "shared": "rate"}, "spread.*parameter of single cells"),
        ({"sd": 0}, "sd.*above 0"),
        ({"sd": "big"}, "sd"),
        ({"sd": [1, 2]}, "sd"),
        ({"sd": Normal(0, 1)}, "lower=0"),
        ({"sd": {"y": 1}}, "unknown channel 'y'"),
        ({"noise": "white"}, "noise.*correlated"),
        ({"scaling_error": "maybe"}, "scaling_error"),
        ({"condition": {"heat": 1}}, "condition.*heat"),
        ({"first_frame": {"amont": "x"}}, "first_frame.*Did you mean 'amount'"),
        ({"first_frame": {"amount": "y"}}, "unknown channel 'y'"),
        ({"first_frame": {"amount": "x"}, "known": {"amount": [1] * 4}}, "twice"),
        ({"first_frame": {"amount": "x"}, "shared": "amount"}, "unknown free parameter 'amount'"),
        ({"known": {"amount": [1, 2]}}, "4 cells, but 2 values"),
        ({"known": {"amount": NAMES}}, "cell 'c3' has no value"),
        ({"known": {"amount": [1, 2, 3, np.nan]}}, "known.amount"),
        ({"known": {"amount": "high"}}, "known.amount"),
        ({"parameters": {"amount": 1, "rate": 1}}, "no parameter of decay is free"),
        ({"parameters": {"rte": 1}}, "Did you mean 'rate'"),
        ({"seed": -1}, "seed"),
        ({"rounds": 0}, "rounds"),
        ({"minutes": -1}, "minutes"),
    ],
)
def test_a_bad_option_gets_one_message(options, message):
    with pytest.raises(InputError, match=message) as caught:
        calibrate(DECAY, FEW, **options)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("model", "data", "options", "message"),
    [
        (DECAY, MEASURED, {"clusters": 2}, "'clusters' is an option for a population"),
        (DECAY, MEASURED, {"sead": 2}, "Did you mean 'seed'"),
        (DECAY, [MEASURED, FEW], {}, "one Traces and nothing else"),
        (DECAY, [FEW, FEW], {}, "one Traces and nothing else"),
        ("decay", FEW, {}, "expected a model that runs"),
        (DECAY, Traces(courses(), "y", dt=1), {}, "unknown name 'y'"),
        (DECAY, Traces(courses(), "rate", dt=1), {}, "reads nothing that decay computes"),
        (DECAY, Traces(courses(), "x", dt=1, origin=19), {}, "no frame is after the model's start"),
    ],
)
def test_data_that_do_not_suit_get_one_message(model, data, options, message):
    with pytest.raises(InputError, match=message):
        calibrate(model, data, **options)


def test_one_cell_with_missing_frames_agrees_with_quadrature():
    values = courses([0.5])["c0"]
    values[[0, 3, 4]] = np.nan
    fit = calibrate(DECAY, [Traces({"only": values}, "x", dt=0.5)], parameters={"amount": 2}, **PLAIN)
    logs = np.linspace(np.log(0.4), np.log(0.6), 1000)
    terms = stats.norm(2 * np.exp(-np.exp(logs)[:, None] * TIMES), SD).logpdf(values)
    weights = np.exp(np.nansum(terms, axis=1)) * stats.norm(np.log(0.3), np.hypot(1.5, 0.5)).pdf(logs)
    mean = np.average(np.exp(logs), weights=weights)
    sd = np.sqrt(np.average((np.exp(logs) - mean) ** 2, weights=weights))
    found = fit.parameters().set_index("parameter").loc["rate[cell only]"]
    assert not fit.failure
    assert [found["mean"], found["sd"]] == pytest.approx([mean, sd], abs=0.15 * sd)
    assert fit.cells()[["cluster", "probability"]].to_numpy().tolist() == [[1, 1]]
    assert fit.cluster_counts().to_numpy().tolist() == [[1, 1]]
    assert fit.updated().model.parameters["amount"].nominal == 2
    assert fit.to_datatree().observed_data.sizes["point"] == 17


def _function(_):
    def decay(times, rate):
        return 2 * np.exp(-rate[:, None] * times)

    return Function("decay", decay, parameters={"rate": LogNormal(0.3, 1.5)}, outputs=["x"], vectorised=True)


def _sbml(folder):
    text = sbml(species("x", 2), parameter("rate", 1), reaction("loss", ["x"], [], "cell * rate * x"))
    (folder / "decay.xml").write_text(text)
    return read_sbml(folder / "decay.xml", priors={"rate": LogNormal(0.3, 1.5)})


@pytest.mark.parametrize("make", [_function, _sbml])
def test_other_kinds_of_model_fit_cells_of_unequal_lengths(make, tmp_path):
    cells = {name: values[: 20 - 2 * index] for index, (name, values) in enumerate(courses(RATES[:6]).items())}
    cells["c2"][5] = np.nan
    fit = calibrate(make(tmp_path), Traces(cells, "x", dt=0.5), clusters=2, spread=0.2, **PLAIN)
    assert not fit.failure
    assert fit.cells()["cluster"].tolist() == [1, 2] * 3
    np.testing.assert_allclose(fit.cells()["rate"], RATES[:6], rtol=0.07)
    updated = fit.updated(cluster=2)
    assert updated.simulate(times=[0, 1])["x"][:, 1].median() == pytest.approx(2 / np.e, rel=0.1)
