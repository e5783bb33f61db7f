"""The likelihood of an ODE against its closed form: y' = dose - k y, y(0) = y0."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.integrate import quad
from test_docs import examples

from metamodel import (
    Calibration,
    Dataset,
    Event,
    Input,
    InputError,
    LogUniform,
    Measurements,
    Normal,
    Ode,
    Parameter,
    State,
    Uniform,
    calibrate,
)

MODEL = Ode(
    "pool",
    time_unit="s",
    parameters={
        "k": Parameter(0.5, prior=LogUniform(0.01, 10), unit="1/s"),
        "y0": Parameter(3, prior=Uniform(0, 10), unit="uM"),
    },
    inputs={"dose": Input(1, unit="uM/s")},
    states={"y": State("y0", "dose - loss", unit="uM")},
    definitions={"loss": "k*y", "half_life": "log(2)/k"},
)
T = np.array([0.0, 1, 2, 4])
VALUES = [3.1, 2.4, 2.5, 2.0]


def y(t, k=0.5, y0=3.0, dose=1.0):
    return dose / k + (y0 - dose / k) * np.exp(-k * np.asarray(t, dtype=float))


def mean(first, last, of=y):
    return quad(of, first, last)[0] / (last - first)


def course(name="a", observable="y", **fields):
    return Measurements(name, observable, **{"values": VALUES, "time": T, "sd": 0.2} | fields)


def close(expected):
    return pytest.approx(np.asarray(expected, dtype=float), rel=1e-6, abs=1e-8)


RAMP = {0: 0, 4: 8}
ON_RAMP = 4 * T - 8 + 11 * np.exp(-T / 2)
DOSES = np.array([0.0, 1, 2, 5])
CASES = {
    "plain": ({}, y(T)),
    "unsorted replicates": ({"time": [4, 1, 1, 0]}, y([4, 1, 1, 0])),
    "formula": ({"observable": "loss + dose*time"}, y(T) / 2 + T),
    "observables": ({"observable": ["y", "loss", "k", "half_life"]}, [3, y(1) / 2, 0.5, 2 * np.log(2)]),
    "parameter": ({"condition": {"k": 2}}, y(T, k=2)),
    "initial parameter": ({"condition": {"y0": 0}}, y(T, y0=0)),
    "state": ({"condition": {"y": 7}}, y(T, y0=7)),
    "state as a formula": ({"condition": {"y": "2*y0"}}, y(T, y0=6)),
    "definition": ({"condition": {"loss": 0}}, 3 + T),
    "own formula": ({"condition": {"k": "4*k"}}, y(T, k=2)),
    "swap": ({"condition": {"k": "y0", "y0": "k"}}, y(T, k=3, y0=0.5)),
    "doses": ({"time": 2, "condition": {"dose": DOSES}}, y(2, dose=DOSES)),
    "listed": ({"condition": [None, {"k": 1}, {"y": 0}, {}]}, [3, y(1, k=1), y(2, y0=0), y(4)]),
    "series": ({"condition": {"dose": pd.Series(DOSES, index=[9, 3, 5, 7])}}, y(T, dose=DOSES)),
    "units of settings": ({"condition": {"dose": "120 uM/min", "y": "500 nM"}}, y(T, y0=0.5, dose=2)),
    "units of times": ({"time": ["0 h", "1000 ms", 2, "0.1 min"]}, y([0, 1, 2, 6])),
    "course": ({"condition": {"dose": RAMP}}, ON_RAMP),
    "course with units": ({"condition": {"dose": Dataset([0, 8e3], [0, 4e3], None, "nM/s", "ms")}}, ON_RAMP),
    "course as a table": ({"condition": {"dose": pd.DataFrame({"time": [0, 4], "dose": [0, 8]})}}, ON_RAMP),
    "equilibrated": ({"equilibrate": {"dose": 4}}, y(T, y0=8)),
    "equilibrated as it is": ({"equilibrate": {}, "condition": {"dose": 0}}, y(T, y0=2, dose=0)),
    "equilibrated, then reset": ({"equilibrate": {"k": 2}, "condition": {"y": 1}}, y(T, y0=1)),
    "equilibrated in turn": ({"equilibrate": {"k": [1, 2, 4, 5]}}, y(T, y0=1 / np.array([1, 2, 4, 5]))),
    "equilibrated before a course": ({"equilibrate": {"dose": 1.5}, "condition": {"dose": RAMP}}, ON_RAMP),
    "steady": ({"time": "steady", "condition": {"dose": DOSES}}, 2 * DOSES),
    "some steady": ({"time": [1, "steady", np.inf, 2]}, [y(1), 2, 2, y(2)]),
    "average": ({"time": None, "average": (1, 3)}, [mean(1, 3)] * 4),
    "average of a square": (
        {"observable": "y^2", "time": None, "average": (0, "0.1 min")},
        [mean(0, 6, lambda t: y(t) ** 2)] * 4,
    ),
    "average of a logarithm": (
        {"observable": "log(y)", "time": None, "average": (0, 4)},
        [mean(0, 4, lambda t: np.log(y(t)))] * 4,
    ),
    "negative": ({"condition": {"y": -1}}, y(T, y0=-1)),
    "equilibrated average": (
        {"time": None, "average": (0, 2), "equilibrate": {"dose": 4}},
        [mean(0, 2, lambda t: y(t, y0=8))] * 4,
    ),
    "ratio to the average": ({"relative_to": "average", "average": (0, 3)}, y(T) / mean(0, 3)),
    "ratio to a control": ({"condition": {"k": 1}, "relative_to": {"dose": 5}}, y(T, k=1) / y(T, k=1, dose=5)),
    "ratio to a time": ({"relative_to": {"time": "1000 ms"}}, y(T) / y(1)),
    "ratio to the steady state": ({"relative_to": {"time": "steady"}}, y(T) / 2),
    "parameters alone": ({"observable": "y0/k", "time": None, "condition": {"k": [1, 2, 3, 6]}}, [3, 1.5, 1, 0.5]),
    "constant definition": ({"observable": "half_life", "time": None, "condition": {"k": 1}}, [np.log(2)] * 4),
    "scale": ({"scale": "10*k", "condition": {"k": 1}}, 10 * y(T, k=1)),
    "scale with a prior": ({"scale": LogUniform(1, 100)}, 10 * y(T)),
    "logarithms": ({"transform": "log2", "transformed": True}, np.log2(y(T))),
}


@pytest.fixture(scope="module")
def together():
    return Calibration(MODEL, [course(name, **fields) for name, (fields, _) in CASES.items()])


@pytest.mark.parametrize("name", CASES)
def test_a_prediction_is_the_closed_form_whatever_other_data_there_are(together, name):
    assert together.simulate().query("dataset == @name").predicted.to_numpy() == close(CASES[name][1])


@pytest.mark.parametrize("name", ["course", "steady", "equilibrated average", "parameters alone", "state"])
def test_a_data_set_alone_has_the_same_likelihood(together, name):
    share = together.simulate().query("dataset == @name").log_likelihood.sum()
    assert together.only(name).log_likelihood() == close(share)


def assert_gradient(calibration, points):
    likelihood = calibration.likelihood
    value, slopes = likelihood.gradient(points)
    steps = 1e-4 * np.eye(points.shape[1])
    rises = [likelihood.log_likelihood(points + step) - likelihood.log_likelihood(points - step) for step in steps]
    assert value == close(likelihood.log_likelihood(points))
    assert slopes == pytest.approx(np.transpose(rises) / 2e-4, rel=2e-4, abs=1e-4)


def test_the_gradient_passes_through_every_kind_of_data(together):
    assert_gradient(together, np.array([[-0.2, 2.5, 0.3], [0.1, 4.0, 0.1]]))


def test_a_model_that_equilibrates_does_so_under_each_condition():
    model = MODEL.replace(equilibrate=True, events=[Event(1.5, add={"y": 1})])
    kick = np.where(T > 1.5, np.exp(-(T - 1.5) / 2), 0)
    datasets = [
        course("dose", condition={"dose": 3}),
        course("state", condition={"y": 9}),
        course("step", equilibrate={"dose": 0}),
    ]
    expected = np.concatenate([6 + kick, y(T, y0=9) + kick, y(T, y0=0) + kick])
    assert Calibration(model, datasets).simulate().predicted.to_numpy() == close(expected)


def test_an_input_with_no_default_takes_the_number_of_each_condition():
    found = Calibration(MODEL.replace(inputs=["dose"]), course(condition={"dose": DOSES})).simulate().predicted
    assert found.to_numpy() == close(y(T, dose=DOSES))


def test_a_scale_may_differ_by_condition_after_an_equilibration():
    data = course(scale="gain", equilibrate={"dose": 4}, condition={"gain": [1, 2, 3, 4]})
    found = Calibration(MODEL, data, parameters={"gain": 1}).simulate().predicted
    assert found.to_numpy() == close(y(T, y0=8) * [1, 2, 3, 4])


LOG2, LOG10 = np.log(2), np.log(10)
NOISES = {
    "normal": ({}, stats.norm(y(T), 0.2).logpdf(VALUES)),
    "laplace": ({"noise": "laplace"}, stats.laplace(y(T), 0.2).logpdf(VALUES)),
    "t": ({"noise": "student-t"}, stats.t(3, y(T), 0.2).logpdf(VALUES)),
    "t7": ({"noise": "student-t", "freedom": 7.5}, stats.t(7.5, y(T), 0.2).logpdf(VALUES)),
    "log-normal": ({"noise": "log-normal"}, stats.lognorm(0.2, scale=y(T)).logpdf(VALUES)),
    "log": ({"transform": "log"}, stats.lognorm(0.2, scale=y(T)).logpdf(VALUES)),
    "log2": ({"transform": "log2"}, stats.lognorm(0.2 * LOG2, scale=y(T)).logpdf(VALUES)),
    "log10": ({"transform": "log10"}, stats.lognorm(0.2 * LOG10, scale=y(T)).logpdf(VALUES)),
    "log-laplace": ({"transform": "log", "noise": "laplace"}, stats.loglaplace(5, scale=y(T)).logpdf(VALUES)),
    "transformed": ({"transform": "log10", "transformed": True}, stats.norm(np.log10(y(T)), 0.2).logpdf(VALUES)),
    "sds": ({"sd": [1, 2, 3, 4]}, stats.norm(y(T), [1, 2, 3, 4]).logpdf(VALUES)),
    "some sds": (
        {"values": Dataset(VALUES, sd=[1, np.nan, 3, np.nan])},
        stats.norm(y(T), [1, 0.2, 3, 0.2]).logpdf(VALUES),
    ),
    "formula": ({"sd": "0.1*y + k"}, stats.norm(y(T), 0.1 * y(T) + 0.5).logpdf(VALUES)),
    "prior": ({"sd": LogUniform(0.1, 10)}, stats.norm(y(T), 1).logpdf(VALUES)),
    "estimated": ({"sd": None}, stats.norm(y(T), np.std(VALUES) / 10).logpdf(VALUES)),
    "power": ({"power": 0.25}, stats.norm(y(T), 0.2).logpdf(VALUES) / 4),
    "no power": ({"power": 0}, np.zeros(4)),
    "unit of sd": ({"sd": "200 nM"}, stats.norm(y(T), 0.2).logpdf(VALUES)),
    "unit of values": (
        {"values": Dataset(np.multiply(VALUES, 1e3), sd=[200] * 4, unit="nM"), "sd": None},
        stats.norm(y(T), 0.2).logpdf(VALUES),
    ),
    "unit of several": (
        {"observable": ["y", "y0", "y0", "y"], "values": Dataset(np.divide(VALUES, 1e3), unit="mM"), "sd": "0.2 uM"},
        stats.norm([3, 3, 3, y(4)], 0.2).logpdf(VALUES),
    ),
    "unit of a formula": (
        {"observable": "1000*y", "unit": "nM", "values": Dataset(VALUES, unit="uM"), "sd": "0.2 uM"},
        stats.norm(1e3 * y(T), 200).logpdf(np.multiply(VALUES, 1e3)),
    ),
    "unit under a logarithm": (
        {"values": Dataset(np.multiply(VALUES, 1e3), sd=[0.2] * 4, unit="nM"), "sd": None, "transform": "log"},
        stats.lognorm(0.2, scale=y(T)).logpdf(VALUES),
    ),
    "unit beside a scale": (
        {"values": Dataset(VALUES, sd=[200] * 4, unit="V", sd_unit="mV"), "sd": None, "scale": 2},
        stats.norm(2 * y(T), 0.2).logpdf(VALUES),
    ),
    "percent": (
        {"values": Dataset([100, 90, 80, 70], unit="%"), "sd": "5 %", "relative_to": {"time": 0}},
        stats.norm(y(T) / 3, 0.05).logpdf([1, 0.9, 0.8, 0.7]),
    ),
}


@pytest.fixture(scope="module")
def noisy():
    return Calibration(MODEL, [course(name, **fields) for name, (fields, _) in NOISES.items()])


@pytest.mark.parametrize("name", NOISES)
def test_a_density_is_scipys(noisy, name):
    found = noisy.simulate().query("dataset == @name").log_likelihood
    assert found.to_numpy() == pytest.approx(NOISES[name][1], rel=1e-5, abs=1e-5)


def test_the_total_and_its_gradient_cover_every_noise(noisy):
    assert noisy.free == ("k", "y0", "prior.sd", "estimated.sd")
    assert noisy.log_likelihood() == close(sum(terms.sum() for _, terms in NOISES.values()))
    assert_gradient(noisy, np.array([[-0.2, 2.5, 0.3, -0.5]]))


def test_a_batch_gives_what_its_members_give(noisy):
    sets = pd.DataFrame({"k": [0.3, 2, 0.3], "prior.sd": [1, 2, 1]})
    assert noisy.log_likelihood(sets).tolist() == [noisy.log_likelihood(dict(row)) for _, row in sets.iterrows()]


@pytest.mark.parametrize("shape", [list, np.array, lambda x: np.array(x)[:, None], lambda x: [[one] for one in x]])
def test_a_column_is_as_good_as_a_flat_list(shape):
    values, times, sds = [3.1, 2.4, 2.5, 2.0, 2.2], [0, 1, 2, 3, 4], [1, 2, 3, 4, 5]
    data = Measurements("a", "y", values=shape(values), time=shape(times), sd=shape(sds))
    terms = Calibration(MODEL, data).simulate().log_likelihood
    assert terms.to_numpy() == close(stats.norm(y(times), sds).logpdf(values))
    with pytest.raises(InputError, match="time: there are 4 values, but 5 entries"):
        Measurements("a", "y", values=shape(values[:4]), time=shape(times), sd=1)


def test_copies_have_the_same_likelihood(together):
    expected = together.log_likelihood()
    assert pickle.loads(pickle.dumps(together)).log_likelihood() == expected
    assert together.replace(datasets=[data.replace(doc="x") for data in together.datasets]).log_likelihood() == expected


def test_data_sets_take_their_own_parameters_with_them():
    datasets = [course("a", sd="shared"), course("b", sd="shared", scale="gain"), course("c", sd=None)]
    whole = Calibration(MODEL, datasets, parameters={"shared": Uniform(0, 1), "gain": Uniform(1, 3), "y0": 4})
    assert whole.free == ("k", "shared", "gain", "c.sd")
    assert whole.only("a").free == ("k", "shared")
    assert whole.without("a", "b").free == ("k", "c.sd")
    assert whole.only("a").log_likelihood() == close(stats.norm(y(T, y0=4), 0.5).logpdf(VALUES).sum())
    assert whole.without("a").log_likelihood() + whole.only("a").log_likelihood() == close(whole.log_likelihood())


def test_fixing_the_middle_parameter_gives_the_posterior_of_the_other_two():
    priors = {"a": Normal(mean=1, sd=2), "b": Uniform(-50, 50), "c": Normal(mean=-3, sd=0.5)}
    line = Ode("line", parameters=priors, states={"y": State("a", "b + 2*c*time")})
    values = np.array([1.2, 2.1, -1.5, -22])
    fit = calibrate(line, course(values=values, sd=1), parameters={"b": 4})

    design, centre, spread = np.column_stack([np.ones(4), T**2]), np.array([1, -3]), np.diag([4, 0.25])
    covariance = np.linalg.inv(design.T @ design + np.linalg.inv(spread))
    expected, sd = (
        covariance @ (design.T @ (values - 4 * T) + np.linalg.solve(spread, centre)),
        np.diag(covariance) ** 0.5,
    )
    table = fit.parameters()
    assert list(table.parameter) == ["a", "c"]
    assert (abs(table["mean"] - expected) < 0.15 * sd).all()
    assert table["sd"].to_numpy() == pytest.approx(sd, rel=0.1)
    marginal = stats.multivariate_normal(design @ centre + 4 * T, design @ spread @ design.T + np.eye(4))
    assert fit.log_evidence == pytest.approx(marginal.logpdf(values), abs=0.2)
    assert fit.updated().model.parameters["b"].nominal == 4


def test_runs_that_blow_up_have_no_weight_and_are_counted():
    model = Ode("square", parameters={"k": Uniform(0, 2)}, states={"y": State(1, "k*y^2")})
    data = Measurements("a", "y", values={0.5: 1.4, 1: 2.2}, sd=1)
    fit = calibrate(model, data)

    def density(k):
        return stats.norm(1 / (1 - k * np.array([0.5, 1])), 1).pdf([1.4, 2.2]).prod() / 2

    assert fit.draws().k.max() < 1
    assert fit.sample.failures > 0
    assert fit.log_evidence == pytest.approx(np.log(quad(density, 0, 1)[0]), abs=0.15)
    with pytest.raises(InputError, match=r"none of .* the solution blows up"):
        calibrate(model, data, parameters={"k": Uniform(1.1, 2)})


def test_the_manuals_example_finds_the_rate_that_made_its_data():
    k = examples("docs/calibration.md")["fit"].parameters().set_index("parameter").loc["k"]
    assert k.q05 < 0.2 < k.q95 < 0.3
