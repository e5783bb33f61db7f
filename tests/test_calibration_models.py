"""One decay, y = y0 exp(-k t), calibrated as each kind of model."""

import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from sbml_text import DECAY, parameter, reaction, sbml, species
from scipy import stats

from metamodel import (
    Calibration,
    Function,
    InputError,
    LogUniform,
    Measurements,
    Normal,
    Program,
    TableModel,
    Uniform,
    read_sbml,
)

T = np.array([1.0, 2, 4])
VALUES = [1.9, 1.0, 0.5]
FREE = {"k": {"value": 0.5, "prior": Uniform(0.1, 2)}}


def decay(times, k=0.5):
    return 3 * np.exp(-np.multiply.outer(k, times))


def data(name="a", observable="A", **fields):
    return Measurements(name, observable, **{"values": VALUES, "time": T, "sd": 0.2} | fields)


def predicted(model, *datasets):
    return Calibration(model, datasets).simulate().predicted.to_numpy()


@pytest.fixture(params=["compiled", "roadrunner", "function", "vectorised", "program"])
def model(request, tmp_path):
    if request.param in ("function", "vectorised"):
        return Function("m", decay, outputs=["A"], parameters=FREE, vectorised=request.param == "vectorised")
    if request.param == "program":
        code = "import math; print('time,A'); [print(t.strip(), 3*math.exp(-{{k}}*float(t)), sep=',') for t in open('{{times}}')]"  # noqa: E501
        return Program("m", [sys.executable, "-S", "-c", code], outputs=["A"], parameters=FREE)
    (path := tmp_path / "m.xml").write_text(sbml(*DECAY))
    return read_sbml(path, parameters=FREE, engine=request.param)


def test_every_kind_has_the_same_predictions(model):
    average = 3 * (1 - np.exp(-2)) / 2
    datasets = [
        data("plain"),
        data("faster", "k*A + time", condition={"k": "2*k"}),
        data("ratio", relative_to={"k": 1}),
        data("relative", relative_to="average", average=(0, 4)),
        data("rate", "1/k", time=None),
    ]
    expected = [decay(T), decay(T, 1) + T, decay(T) / decay(T, 1), decay(T) / average, [2, 2, 2]]
    assert predicted(model, *datasets) == pytest.approx(np.ravel(expected), rel=2e-5)


def test_every_kind_has_the_same_gradient(model):
    k = np.array([0.4, 0.9])
    value, slope = Calibration(model, data()).likelihood.gradient(k[:, None])
    assert value == pytest.approx(stats.norm(decay(T, k), 0.2).logpdf(VALUES).sum(axis=1), rel=1e-6)
    assert slope[:, 0] == pytest.approx(((VALUES - decay(T, k)) * -T * decay(T, k)).sum(axis=1) / 0.04, rel=1e-3)


def test_a_course_needs_times_even_beside_data_that_have_one(model):
    with pytest.raises(InputError, match="A changes in time"):
        predicted(model, data("timed", time=2), data("untimed", time=None))


@pytest.mark.parametrize("engine", ["compiled", "roadrunner"])
@pytest.mark.parametrize("only", [False, True])
def test_sbml_starts_where_a_condition_says_and_averages_closely(tmp_path, engine, only):
    parts = species("A", 3, only=only), parameter("k", 0.5), reaction("R", ["A"], [], "k*A" if only else "cell*k*A")
    (path := tmp_path / "m.xml").write_text(sbml(*parts))
    model = read_sbml(path, engine=engine, times=[0, 4])
    datasets = [data("start", condition={"init(A)": 6}), data("mean", time=None, average=(0, 4))]
    expected = [2 * decay(T), [3 * (1 - np.exp(-2)) / 2] * 3]
    if engine == "compiled":
        datasets += [data("species", condition={"A": 6}), data("amount", condition={"amount(A)": 6})]
        expected += [2 * decay(T), decay(T)]
    assert predicted(model, *datasets) == pytest.approx(np.ravel(expected), rel=2e-5)


def test_a_peak_does_not_depend_on_the_times_of_other_data():
    def pulse(times, k=1.0):
        return {"A": k * times * np.exp(-times), "peak": (k * times * np.exp(-times)).max()}

    model = Function("m", pulse, outputs=["A", "peak"], times=np.linspace(0, 5, 51))
    found = predicted(model, data(time=[2, 3, 4]), Measurements("peak", "peak", value=1, sd=1))
    assert found[-1] == pytest.approx(1 / np.e)


def test_a_function_starts_at_its_own_first_time():
    model = Function("m", lambda times: decay(times - times[0]), outputs=["A"], times=[0, 10])
    assert predicted(model, data()) == pytest.approx(decay(T))
    with pytest.raises(InputError, match="time -1 is before m's own 'times'"):
        predicted(model, data(time=-1))


def test_a_function_gets_the_inputs_of_each_condition():
    def uptake(times, u):
        return {"A": 2 * u(times), "last": u(times[-1])}

    model = Function("m", uptake, inputs={"u": 1}, outputs=["A", "last"], times=[0, 8])
    datasets = [
        data("default"),
        data("numbers", "A + u", condition={"u": [1, 2, 3]}),
        data("course", "A + u", condition={"u": {0: 0, 4: 4}}),
        data("untimed", "last*u", time=None, condition={"u": 3}),
    ]
    assert predicted(model, *datasets) == pytest.approx([2, 2, 2, 3, 6, 9, *3 * T, 9, 9, 9])
    with pytest.raises(InputError, match="from time 0 to 4, but the run from 0 to 8"):
        predicted(model, data("short", "last", time=None, condition={"u": {0: 0, 4: 4}}))


def test_an_output_may_not_hide_behind_a_parameter():
    model = Function("m", lambda k=1.0: {"k": 2 * k}, outputs=["k"])
    with pytest.raises(InputError, match="k is an output of m, but also goes into it"):
        predicted(model, data("a", "k", time=None))


def test_a_refusal_does_not_block_the_next_calibration():
    model = Function("m", decay, outputs=["A"], times=T, vectorised=True)
    with pytest.raises(InputError) as kept:
        predicted(model, data(time=None))
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(predicted, model, data()).result() == pytest.approx(decay(T))
    assert "changes in time" in str(kept.value)


def test_a_function_that_raises_fails_only_those_values():
    def fragile(times, k=0.5):
        return decay(times, k) if k < 1 else 1 / 0

    found = Calibration(Function("m", fragile, outputs=["A"]), data()).log_likelihood({"k": [0.5, 1.5]})
    assert found[0] == pytest.approx(stats.norm(decay(T), 0.2).logpdf(VALUES).sum())
    assert np.isnan(found[1])


def test_a_stochastic_model_is_averaged_over_its_noise():
    def noisy(rng, k=0.0):
        return k + rng.standard_normal(len(k))

    model = Function("m", noisy, outputs=["A"], parameters={"k": Uniform(-10, 10)}, vectorised=True)
    fit = Calibration(model, Measurements("a", "A", value=2, sd=1)).fit()
    assert fit.draws().k.mean() == pytest.approx(2, abs=0.2)
    assert fit.draws().k.std() == pytest.approx(np.sqrt(2), rel=0.1)
    assert fit.log_evidence == pytest.approx(-np.log(20), abs=0.2)


def very_noisy():
    """The posterior is normal, with mean and variance 0.8. One run in about thirty explains the measurement."""

    def noisy(rng, k=0.0):
        return k + rng.standard_normal(len(k))

    model = Function("m", noisy, outputs=["A"], parameters={"k": Normal(0, 2)}, vectorised=True)
    return Calibration(model, Measurements("a", "A", value=1, sd=0.03))


@pytest.mark.filterwarnings("ignore::metamodel.diagnostics.DiagnosticWarning")
@pytest.mark.parametrize("sampler", ["smc", "tempering", "ensemble"])
def test_chains_keep_a_stochastic_models_likelihood(sampler):
    fit = very_noisy().fit(sampler, rounds=1)
    assert fit.points.mean() == pytest.approx(0.8, abs=0.12)
    assert fit.points.std() == pytest.approx(np.sqrt(0.8), rel=0.1)
    assert fit.sample.log_likelihood.mean() == pytest.approx(-stats.norm(0, 0.03).entropy(), abs=0.1)
    if sampler != "ensemble":
        assert fit.log_evidence == pytest.approx(stats.norm(0, np.sqrt(5)).logpdf(1), abs=0.15)


@pytest.mark.parametrize("action", [Calibration.estimate, lambda calibration: calibration.fit("nuts")])
def test_what_would_follow_a_stochastic_models_noise_is_refused(action):
    with pytest.raises(InputError, match="follow the noise of this stochastic model"):
        action(very_noisy())


def test_ctrl_c_does_not_wait_for_the_batches_of_a_slow_model():
    calls = []

    def slow(times, k=0.5):
        calls.append(time.sleep(0.002))
        if len(calls) == 20:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return decay(times, k)

    with pytest.raises(KeyboardInterrupt):
        Calibration(Function("m", slow, outputs=["A"], parameters=FREE), data()).fit()
    assert len(calls) < 2048  # the first batch of one run


def test_a_vague_prior_with_draws_too_small_for_a_float():
    model = Function("m", decay, outputs=["A"], parameters={"k": stats.gamma(0.01, scale=100)}, vectorised=True)
    fit, k = Calibration(model, data()).fit(), np.linspace(0.1, 2, 2000)
    density = stats.norm(decay(T, k), 0.2).pdf(VALUES).prod(axis=1) * stats.gamma(0.01, scale=100).pdf(k)
    assert fit.log_evidence == pytest.approx(np.log(np.trapezoid(density, k)), abs=0.1)


def test_a_kept_fit_belongs_to_the_sbml_that_was_read(tmp_path):
    models = []
    for start in (3, 4):
        parts = species("A", 3), parameter("k", 0.5), reaction("R", ["A"], [], f"{start}*k*A")
        (path := tmp_path / "m.xml").write_text(sbml(*parts))
        models.append(read_sbml(path, parameters=FREE, engine="roadrunner"))
    old, new, again = (Calibration(one, data()).likelihood.fingerprint() for one in (*models, models[1].replace()))
    assert old != new == again


def test_a_table_is_looked_up_by_condition():
    rows = pd.DataFrame([(k, t, decay(t, k)) for k in (0.5, 1) for t in T], columns=["k", "time", "A"])
    model = TableModel("m", data=rows, parameters=["k"], outputs=["A"])
    calibration = Calibration(model, data(condition={"k": [1, 0.5, 1]}, scale=LogUniform(1, 4)))
    assert calibration.free == ("a.scale",)
    assert calibration.simulate().predicted.to_numpy() == pytest.approx(2 * 3 * np.exp(-T * [1, 0.5, 1]))
    with pytest.raises(InputError, match="the table has no A at time 3"):
        Calibration(model, data(time=3, scale=LogUniform(1, 4))).fit()
