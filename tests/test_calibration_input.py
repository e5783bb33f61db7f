"""Data sets from files, and what is refused."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from test_calibration import MODEL, VALUES, close, course, y

from metamodel import Calibration, Dataset, Function, InputError, Measurements, Normal, Parameter, Uniform, calibrate

CLEAN = "time,dose,y,sd\n1,2,3.3,0.1\n2,2,,\n2,0.5,1.8,0.2\n6,0.5,1.1,0.3\n"


def from_file(tmp_path, text, **fields):
    (path := tmp_path / "doses.csv").write_text(text, encoding="utf-8")
    return Measurements("a", "y", file=path, **{"columns": {"dose": "dose"}} | fields)


@pytest.mark.parametrize(
    ("text", "heading"),
    [
        (CLEAN, "dose"),
        ("Run 7\n\nTime;Dose;y;SD\n1;2;3,3;0,1\n\n2;0,5;1,8;0,2\n6;0,5;1,1;0,3\n", "dose"),
        ("time (ms),dose (nM/s),y (nM),sd\n1000,2000,3300,100\n2000,500,1800,200\n6000,500,1100,300\n", "dose"),
        ("time,dose_nM_s,y,sd\n1,2000,3.3,0.1\n2,500,1.8,0.2\n6,500,1.1,0.3\n", "dose_nM_s"),
    ],
)
def test_columns_set_the_condition_of_each_row(tmp_path, text, heading):
    data = from_file(tmp_path, text, columns={"dose": heading})
    expected = stats.norm(y([1, 2, 6], dose=np.array([2, 0.5, 0.5])), [0.1, 0.2, 0.3]).logpdf([3.3, 1.8, 1.1])
    for copy in (data, data.replace(doc="again"), pickle.loads(pickle.dumps(data))):
        assert Calibration(MODEL, copy).simulate().log_likelihood.to_numpy() == close(expected)


def test_replicates_side_by_side_share_their_rows_condition(tmp_path):
    data = from_file(tmp_path, "dose,rep1,rep2\n2,3,4\n5,,6\n", time=1, condition={"k": 1}, sd=1)
    assert Calibration(MODEL, data).simulate().predicted.to_numpy() == close(y(1, k=1, dose=np.array([2, 2, 5])))


@pytest.mark.parametrize(
    ("text", "fields", "message"),
    [
        (CLEAN.replace("6,0.5", "6,"), {}, "line 5: column 'dose' has no number"),
        (CLEAN.replace("6,0.5", "6,high"), {}, "line 5: column 'dose' has 'high'"),
        (CLEAN.replace("0.3\n", "\n"), {}, "line 5 has no sd"),
        (CLEAN.replace("0.3\n", "0\n"), {}, "line 5 is 0"),
        (CLEAN.replace("dose", "dose (mg)"), {}, "a.columns.dose: .*cannot convert mg"),
        (CLEAN, {"columns": {"dose": "does"}}, "unknown column 'does'. Did you mean 'dose'"),
        (CLEAN, {"columns": {"Dose": "dose"}}, "a.columns.Dose: unknown name 'Dose'. Did you mean 'dose'"),
        (CLEAN, {"condition": {"dose": 1}}, "Set it in one place"),
        (CLEAN, {"sd": Uniform(0, 1)}, "sd: each value has an sd of its own"),
        ("time,dose,y\n1,2,3\n2,2,4\n", {"columns": {}}, "would not set the model's dose. Give columns="),
    ],
)
def test_a_faulty_file_is_refused(tmp_path, text, fields, message):
    with pytest.raises(InputError, match=message):
        Calibration(MODEL, from_file(tmp_path, text, **fields))


NANOMOLAR = Dataset(VALUES, unit="nM")
MINUTES = {"values": Dataset(VALUES, [0, 1, 2, 3], time_unit="min"), "time": None}
FAULTS = [
    ({"observable": "Y"}, "a.observable: unknown name 'Y'. Did you mean 'y'"),
    ({"observable": "y +"}, "observable"),
    ({"observable": "y[t-1]"}, "Remove the lag"),
    ({"observable": "1 uM"}, "numbers are bare"),
    ({"observable": ["y", "k"]}, "observable: there are 4 values, but 2 entries"),
    ({"values": []}, "no measurements"),
    ({"values": [1, 2, np.nan, 3]}, "row 3: the value is missing"),
    ({"values": pd.Series(VALUES, index=[3, 5, 8, 9])}, "in a pandas Series are its index"),
    ({"values": pd.DataFrame({"dose": [2] * 4, "y": VALUES})}, "would not set the model's dose"),
    ({"time": None}, "y changes in time"),
    ({"time": -1}, "a.time: time -1 is before the model starts"),
    ({"time": "soon"}, "expected a time"),
    ({"time": "3 mM"}, "a.time: cannot convert mM to s"),
    ({"time": [0, 1, np.nan, 2]}, "time: "),
    ({"time": np.arange(4).astype("timedelta64[ns]")}, "dates or durations"),
    ({"time": np.ones((2, 2))}, "expected a flat list"),
    ({"condition": {"does": 1}}, "a.condition.does: unknown name 'does'. Did you mean 'dose'"),
    ({"condition": {1: 1}}, "expected what the condition sets"),
    ({"condition": "wild type"}, "expected what the condition sets"),
    ({"condition": {"dose": None}}, "condition.dose: "),
    ({"condition": {"dose": [1, 2]}}, "4 values, but 2 entries"),
    ({"condition": {"dose": [1, 2], "k": [1]}}, r"the lists have \[1, 2\] entries"),
    ({"condition": {"dose": "2*y"}}, "unknown parameter 'y'"),
    ({"condition": {"dose": "1 uM"}}, "cannot convert uM to uM/s"),
    ({"condition": {"k": {0: 1, 4: 2}}}, "only an input can vary in time"),
    ({"condition": {"dose": {0: 1, 2: 2}}}, "from time 0 to 2, but the run from 0 to 4"),
    ({"condition": {"dose": pd.Series(VALUES, index=[0.0, 1, 3, 4])}}, "may be a course over time"),
    ({"columns": {"dose": "dose"}}, "these are columns of a 'file'"),
    ({"equilibrate": True}, "equilibrate: expected what the condition sets"),
    ({"equilibrate": {}, "condition": {"y0": 2}}, "y0 gives only an initial value"),
    ({"equilibrate": {"y0": 1}, "condition": {"y0": 2}}, "y0 gives only an initial value"),
    ({"equilibrate": {}, "relative_to": {"y0": 2}}, "y0 gives only an initial value"),
    ({"average": 4, "time": None}, "the first and last time"),
    ({"average": (4, 0), "time": None}, "the earlier first"),
    ({"average": (0, "steady"), "time": None}, "two finite times"),
    ({"average": (0, 4)}, "the values have times"),
    ({"relative_to": "average"}, "say over which times"),
    ({"relative_to": "control"}, "expected what the condition sets"),
    ({"relative_to": {}}, "divided by itself"),
    ({"relative_to": {"dose": 2}, "condition": {"dose": 2}}, "divided by itself"),
    ({"relative_to": {"time": {0: 1}}}, "relative_to.time: "),
    ({"relative_to": {"time": 0}, "values": NANOMOLAR}, "cannot convert nM"),
    ({"relative_to": {"time": 1}, **MINUTES}, "so 1 is unclear. Give its unit"),
    ({"relative_to": "average", "average": (0, 3), **MINUTES}, "so 3 is unclear. Give its unit"),
    ({"unit": "nM"}, "y is in uM, not nM"),
    ({"unit": "nM", "observable": ["y"] * 4}, "y is in uM, not nM"),
    ({"values": NANOMOLAR, "observable": "2*y"}, "the observable has no unit"),
    ({"values": NANOMOLAR}, "a.sd: the values are converted to uM, so 0.2 may be in either"),
    ({"values": NANOMOLAR, "transform": "log10", "transformed": True}, "logarithms of values in nM, not uM"),
    ({"sd": "1 uM", "transform": "log"}, "the sd of the logarithm"),
    ({"sd": "10 %", "observable": "2*y"}, "For a share of the prediction"),
    ({"sd": 0}, "give more than 0"),
    ({"sd": [1, 1, -1, 1]}, "the sd of row 3 is -1"),
    ({"sd": "sigma"}, "a.sd: unknown name 'sigma'"),
    ({"sd": Normal(mean=0, sd=1)}, "an sd is positive"),
    ({"sd": [Uniform(0, 1)] * 4}, "a list cannot hold priors"),
    ({"sd": None, "values": [2] * 4}, "cannot be estimated"),
    ({"scale": 0}, "the data would say nothing"),
    ({"noise": "gaussian"}, "noise: should be 'normal'"),
    ({"freedom": 4}, "only Student-t"),
    ({"transformed": True}, "say which 'transform'"),
    ({"transform": "log", "values": [1, 0, 2, 3]}, "row 2: 0 has no logarithm"),
    ({"power": 2}, "power: should be less than or equal to 1"),
    ({"sigma": 1}, "unknown key 'sigma'"),
]


@pytest.mark.parametrize(("fields", "message"), FAULTS, ids=[message for _, message in FAULTS])
def test_a_faulty_data_set_is_refused(fields, message):
    with pytest.raises(InputError, match=message):
        Calibration(MODEL, course(**fields))


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: Calibration(MODEL, []), "datasets"),
        (lambda: Calibration(MODEL, [course(), course()]), "two data sets are called 'a'"),
        (lambda: Calibration("model.xml", course()), "expected a model that runs"),
        (lambda: Calibration(MODEL, course(), parameters={"K": 1}), "unknown parameter 'K'. Did you mean 'k'"),
        (lambda: Calibration(MODEL, course(condition={"Dose": 2}), parameters={"Dose": 1}), "Did you mean 'dose'"),
        (lambda: Calibration(MODEL, course(condition={"K": "2*K"}), parameters={"K": 1}), "Did you mean 'k'"),
        (lambda: Calibration(MODEL, course(), parameters={"y": 1}), "y is no parameter of pool"),
        (lambda: Calibration(MODEL, course(), parameters={"dose": Uniform(0, 1)}), "dose is no parameter of pool"),
        (lambda: Calibration(MODEL, course(), parameters={"loss": 1}), "loss is no parameter of pool"),
        (lambda: Calibration(MODEL, course(), parameters={"a.sd": 1}), "unknown parameter 'a.sd'"),
        (lambda: Calibration(MODEL, course(), parameters={"y0": Parameter(5, unit="nM")}), "in uM, not nM"),
        (lambda: Calibration(MODEL.replace(inputs=["dose"]), course()), "the input dose has no values"),
        (lambda: Calibration(MODEL, course()).only("b"), "unknown data set 'b'"),
        (lambda: Calibration(MODEL, course()).without("a"), "no data set would be left"),
        (lambda: Calibration(MODEL, course()).log_likelihood({"K": 1}), "unknown parameter 'K'"),
        (lambda: Calibration(MODEL, course()).simulate({"k": [1, 2]}), "one value"),
        (lambda: calibrate(MODEL, course(), parameters={"k": 1, "y0": 1}), "no parameter of pool is free"),
        (lambda: calibrate(MODEL, course(), parameters={"k": stats.gamma(0.001)}), "k: 50% of this prior lies below"),
        (lambda: calibrate(MODEL, course(), parameters={"k": stats.invgamma(0.001)}), "k: 50% of this prior lies"),
        (lambda: calibrate(MODEL, course(), sampler="gibbs"), "unknown .* 'gibbs'"),
        (lambda: Calibration(Function("f", lambda: 1, outputs=["y"]), course(time="steady")), "compiled ODE solver"),
        (lambda: Calibration(Function("f", lambda: 1, outputs=["y"]), course(equilibrate={})), "compiled ODE solver"),
    ],
)
def test_a_faulty_calibration_is_refused(action, message):
    with pytest.raises(InputError, match=message):
        action()


def test_a_condition_may_set_a_parameter_that_only_a_left_out_data_set_reads():
    shared = {"condition": {"gain": 2}}
    datasets = [course(**shared), course(scale="gain", **shared).replace(name="b")]
    alone = Calibration(MODEL, datasets, parameters={"gain": 1}).only("a")
    assert alone.replace().log_likelihood() == pytest.approx(Calibration(MODEL, course()).log_likelihood())
