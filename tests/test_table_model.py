import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from metamodel import InputError, read_models
from metamodel.input_models.batch import FailedRunsWarning, SimulationError
from metamodel.input_models.table import TableModel
from metamodel.priors import Uniform

RUNS = """dose (uM),strain,time (min),G (mM),replicate
0.3,wild type,0,5,a
0.3,wild type,30,8,a
0.3,wild type,30,10,b
0.3,wild type,0,7,b
1,wild type,0,4,a
1,wild type,30,6,a
1,+knockout,30,9,a
"""
ROLES = {"parameters": ["dose"], "conditions": ["strain"], "outputs": ["G"]}


@pytest.fixture
def table(tmp_path):
    def build(text=RUNS, **fields):
        (tmp_path / "runs.csv").write_text(text)
        return TableModel("runs", tmp_path / "runs.csv", **(ROLES if text == RUNS else {}) | fields)

    return build


def test_replicates_give_their_mean_with_its_sd(table):
    result = table().simulate({"dose": [0.1 + 0.2, 1, 0.3]})
    assert_array_equal(result.G, [[6, 9], [4, 6], [6, 9]])
    assert_array_equal(result["G.count"], [[2, 2], [1, 1], [2, 2]])
    assert_allclose(result["G.sd"][:2], [[1, 1], [np.nan, np.nan]])
    assert (result.G.units, result["G.sd"].units, result.time.units, result.dose.units) == ("mM", "mM", "min", "uM")


def test_nothing_is_interpolated(table):
    strains = ["wild type", "wild type", "+knockout", "+knockout", "wildtype"]
    with pytest.warns(FailedRunsWarning):
        result = table().simulate({"dose": [1, 0.5, 0.3, 1, 1]}, conditions={"strain": strains})
    expected = ["ok", "never interpolated", "not in the table", "no G at time 0", "Did you mean 'wild type'"]
    assert all(part in status for part, status in zip(expected, result.status.values, strict=True))
    assert result.G[1:].isnull().all()
    with pytest.raises(SimulationError, match="no G at time 15"):
        table().simulate(times=[0, 15])
    assert table().simulate({"dose": 1}, conditions={"strain": "+knockout"}).G.values.tolist() == [[9]]


def test_all_runs_keep_replicates_apart(table):
    runs = table().all_runs()
    assert_array_equal(runs.G, [[5, 8], [7, 10], [4, 6], [np.nan, 9]])
    assert list(runs.dose) == [0.3, 0.3, 1, 1]
    assert list(runs.strain) == ["wild type"] * 3 + ["+knockout"]
    assert runs.ok.all()


def test_a_run_without_its_output_has_failed(table):
    model = table("k,y,z\n1,2,3\n2,,4\n", parameters=["k"], outputs=["y", "z"])
    with pytest.warns(FailedRunsWarning, match="no y"):
        assert_array_equal(model.all_runs().z, [3, np.nan])
    assert model.simulate({"k": 2}, outputs=["z"]).z.item() == 4


def test_declared_units_convert_the_columns(table):
    model = table(parameters={"dose": {"unit": "nM"}}, outputs={"G": {"unit": "uM"}}, time_unit="h")
    assert model.simulate({"dose": 300}, times=[0.5]).G.item() == 9000


@pytest.mark.parametrize(
    ("heading", "cell", "fields"),
    [("y_sd", 4, {}), ("sd", 4, {}), ("sd (y)", 4, {}), ("y sd (uM)", 4e3, {}), ("e", 4, {"columns": {"y.sd": "e"}})],
)
def test_a_stated_sd(table, heading, cell, fields):
    text = f"y (mM),{heading}\n1,{cell}\n2,{0.75 * cell}\n"
    model = table(text, outputs={"y": {"unit": "M"}}, **fields)
    assert model.simulate()["y.sd"].item() == pytest.approx(2.5e-3)
    assert_allclose(model.all_runs()["y.sd"], [4e-3, 3e-3])


def test_frames_and_workbooks_read_as_files_do(table, tmp_path):
    expected = table().all_runs()
    frame = pd.read_csv(tmp_path / "runs.csv")
    frame.to_excel(tmp_path / "runs.xlsx", index=False)
    for source in ({"data": frame}, {"data": frame.set_index("strain")}, {"file": tmp_path / "runs.xlsx"}):
        assert TableModel("runs", **source, **ROLES).all_runs().identical(expected)


@pytest.mark.parametrize("from_frame", [False, True])
def test_an_updated_model_is_written_and_read(table, tmp_path, from_frame):
    model = table(parameters={"dose": Uniform(0, 1)})
    if from_frame:
        model = model.replace(file=None, data=pd.read_csv(model.file))
    assert (model.free, model.parameters["dose"].value) == (("dose",), 0.3)
    model.updated({"dose": 1, "strain": "+knockout"}).write(path := tmp_path / "out" / "runs.yaml")
    copy = read_models(path)["runs"]
    assert pickle.loads(pickle.dumps(copy)).simulate().G.item() == 9
    assert copy.all_runs().identical(model.all_runs())


def test_a_forgotten_column_is_not_pooled(table):
    with pytest.raises(InputError, match="'dose' splits replicates"):
        table(parameters=[])
    assert table(parameters=[], ignore=["dose"]).simulate()["G.count"].values.tolist() == [[3, 3]]


@pytest.mark.parametrize(
    ("text", "fields", "message"),
    [
        ("k,y\n1,2\n,3\n", {}, "line 3: column 'k' has ''"),
        ("k,y\n1,2\n2,high\n", {}, "line 3: column 'y' has 'high'"),
        ("k,y,sd\n1,2,-1\n", {}, "0 or more"),
        ("k,yy\n1,2\n", {}, "Did you mean 'yy'"),
        ("k,y,c\n1,2,a\n2,3,\n", {"conditions": ["c"]}, "line 3: column 'c' is empty"),
        ("k,y\n", {}, "needs rows"),
        ("k,y (furlongz)\n1,2\n", {}, "runs.csv: column 'y': unknown unit"),
        ("k,y (s)\n1,2\n", {"outputs": {"y": {"unit": "mM"}}}, "cannot convert"),
        ("k,y,unit\n1,2,mM\n", {}, "has units"),
        ("k,y\n1,2\n", {"outputs": []}, "needs 'outputs'"),
        ("k,y\n1,2\n", {"outputs": ["k"]}, "its own column"),
        ("k,y\n1,2\n", {"columns": {"yy": "y"}}, "Did you mean 'y'"),
        ("k,y\n1,2\n", {"data": {"y": [1]}}, "either a 'file' or"),
        ("k,y\n1,2\n", {"data": {"y": [1], "k": [1, 2]}}, "same length"),
    ],
)
def test_mistakes_are_explained(table, text, fields, message):
    with pytest.raises(InputError, match=message):
        table(text, **{"parameters": ["k"], "outputs": ["y"]} | fields)


def test_mistakes_in_a_request_are_explained(table):
    with pytest.raises(InputError, match="Did you mean 'strain'"):
        table().simulate(conditions={"stain": "a"})
    with pytest.raises(InputError, match="numbers of runs"):
        table().simulate({"dose": [1, 1, 1]}, conditions={"strain": ["a", "b"]})
