import doctest
import multiprocessing
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import metamodel.input_models.function
from metamodel import InputError, read_models
from metamodel.input_models.batch import FailedRunsWarning, SimulationError
from metamodel.input_models.function import Function

FILE = """
models:
  cell:
    kind: function
    function: code/cell.py:rate
    parameters: {k: 2}
    outputs: {y: {unit: mM}}
"""


def decay(times, k=0.5, start=2, steps: int = 10, label="a", exact=True):
    return {"y": start * np.exp(-k * times), "half_life": np.log(2) / k}


def model(function, **fields):
    return Function("m", function, **{"outputs": ["y"]} | fields)


def project(folder, scale=3):
    (folder / "code").mkdir(parents=True, exist_ok=True)
    (folder / "code/helpers.py").write_text(f"def scale(): return {scale}")
    (folder / "code/cell.py").write_text("import helpers\ndef rate(k, offset=0): return helpers.scale() * k + offset")
    (folder / "cell.yaml").write_text(FILE)
    return read_models(folder / "cell.yaml")["cell"]


def test_the_signature_gives_parameters_and_randomness():
    decaying = model(decay, outputs=["y", "half_life"], parameters={"k": stats.uniform(1, 2)})
    assert {name: own.nominal for name, own in decaying.parameters.items()} == {"k": 2, "start": 2}
    assert (decaying.free, decaying.stochastic, model(lambda rng: 1).stochastic) == (("k",), False, True)
    result = decaying.simulate({"k": [1, 2]}, times=[0, 1, 2])
    np.testing.assert_allclose(result.y, 2 * np.exp(-np.outer([1, 2], [0, 1, 2])))
    assert (result.y.dims, result.half_life.dims) == (("run", "time"), ("run",))


def test_equal_parameters_give_equal_results_whatever_the_function_overwrites():
    """Field case 11."""
    buffer = np.zeros(2)

    def careless(times, a=1.0, b=1.0):
        times *= a
        return np.add(times, b, out=buffer)

    result = model(careless).simulate({"b": [1, 5, 1], "a": [2, 3, 2]}, times=[1, 2])
    assert result.y.values.tolist() == [[3, 5], [8, 11], [3, 5]]


@pytest.mark.parametrize("vectorised", [False, True])
def test_an_input_is_called_with_time(vectorised):
    """Field case 9."""
    table = {0: 0, 1: 2, 3: 0}
    area = model(lambda u, times: np.trapezoid(u(times), times), inputs=["u"], vectorised=vectorised)
    assert area.simulate(inputs={"u": table}, times=[0, 0.5, 1, 3], runs=2).y.values.tolist() == [3, 3]
    with pytest.raises(InputError, match="Cover the whole run"):
        area.simulate(inputs={"u": table}, times=[0, 4])
    held = model(lambda u: u(2), inputs={"u": {"values": table, "interpolation": "step"}}, vectorised=vectorised)
    assert held.simulate().y == 2


def test_counts_arrive_as_integers():
    assert model(lambda n=3: len(range(n))).simulate({"n": [2, 5]}).y.values.tolist() == [2, 5]
    assert model(lambda n=3: n).simulate({"n": 2.5}).y == 2.5


class Pair(NamedTuple):
    y: float
    z: float


@pytest.mark.parametrize("returned", [Pair(1, 2), pd.Series({"z": 2, "y": 1}), {"y": 1, "z": 2, "note": "text"}])
def test_any_mapping_holds_outputs(returned):
    result = model(lambda: returned, outputs=["y", "z"]).simulate()
    assert (result.y, result.z) == (1, 2)


def test_a_tuple_does_not_say_which_output_is_which():
    with pytest.raises(SimulationError, match="expected a mapping with the keys y, z"):
        model(lambda: (1, 2), outputs=["y", "z"]).simulate()


def test_a_vectorised_function_is_called_once(tmp_path):
    sizes = []
    lines = model(lambda times, k=1.0: sizes.append(len(k)) or np.outer(k, times), vectorised=True)
    assert lines.simulate({"k": [1, 2]}, times=[1, 3]).y.values.tolist() == [[1, 3], [2, 6]]
    assert sizes == [2]
    noisy = model(lambda rng, k=0.0: rng.normal(k), vectorised=True)
    first, again, other = (noisy.simulate(runs=3, seed=seed, keep=tmp_path) for seed in (1, 1, 2))
    assert (first.y == again.y).all() and len({*first.y.values, *other.y.values}) == 6
    assert "kept" in again.engine


@pytest.mark.parametrize("function", [lambda k=1.0: np.where(k, k, np.inf), lambda k=1.0: k if k.all() else 1 / 0])
def test_one_bad_run_of_a_vectorised_function_stops_no_other(function):
    with pytest.warns(FailedRunsWarning, match="1 of 3"):
        result = model(function, vectorised=True).simulate({"k": [1, 0, 2]})
    np.testing.assert_array_equal(result.y, [1, np.nan, 2])


@pytest.mark.parametrize(
    ("function", "fields", "message"),
    [
        (lambda rate: 1, {}, "needs 'rate'"),
        (lambda rate=1: 1, {"parameters": {"rte": 1}}, "parameters.rte: .* Did you mean 'rate'"),
        (lambda: 1, {"inputs": ["u"]}, "inputs.u: unknown argument"),
        (lambda k=1, /: 1, {}, "only by position"),
        (lambda: 1, {"outputs": []}, "'outputs' is missing"),
        (lambda: 1, {"outputs": {"y": "mM"}}, "no formula"),
        (lambda times: 1, {}, "takes 'times'"),
        (lambda: 1, {"files": ["absent.csv"]}, "no such file"),
        ("decay", {}, "'module:name' or 'file.py:name'"),
        ("absent.py:f", {}, "absent.py: no such file"),
        ("no_such_module:f", {}, "importing no_such_module failed"),
        ("statistics:meen", {}, "Did you mean 'mean'"),
    ],
)
def test_mistakes_are_named(function, fields, message):
    with pytest.raises(InputError, match=message):
        model(function, **fields).simulate()


def test_reading_and_writing_a_file_run_no_code(tmp_path):
    project(tmp_path)
    (tmp_path / "code/cell.py").write_text("raise RuntimeError('ran')")
    cell = read_models(tmp_path / "cell.yaml")["cell"]
    cell.updated({"k": 3}).write(tmp_path / "copy.yaml")
    with pytest.raises(InputError, match=r"cell\.function: importing .* RuntimeError: ran"):
        cell.simulate()


def test_a_file_is_written_relative_to_its_code(tmp_path):
    project(tmp_path / "old").updated({"k": 5}).write(tmp_path / "old/out/new.yaml")
    moved = (tmp_path / "old").rename(tmp_path / "moved")
    result = read_models(moved / "out/new.yaml")["cell"].simulate()
    assert (result.y, result.y.units) == (15, "mM")


def test_files_keep_their_neighbours_apart_and_take_them_to_workers(tmp_path):
    first, second = project(tmp_path / "a", 3), project(tmp_path / "b", 4)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert [cell.simulate(executor=pool).y for cell in (first, second)] == [6, 8]
    assert "helpers" not in sys.modules


def test_a_changed_helper_or_data_file_gets_no_stale_result(tmp_path):
    assert [project(tmp_path, scale).simulate(keep=tmp_path / "kept").y for scale in (3, 40)] == [6, 80]
    data = tmp_path / "data.txt"
    for number in (1, 2):
        data.write_text(str(number))
        assert model(lambda: float(data.read_text()), files=[data]).simulate(keep=tmp_path / "kept").y == number


def test_a_function_is_written_by_name_and_a_lambda_is_refused(tmp_path):
    model(decay, times=[0, 1]).updated({"k": 0}).updated({"k": 1}).write(tmp_path / "m.yaml")
    np.testing.assert_allclose(read_models(tmp_path / "m.yaml")["m"].simulate().y, [[2, 2 / np.e]])
    with pytest.raises(InputError, match=r"m\.function: a lambda.* cannot be written"):
        model(lambda: 1).write(tmp_path / "lambda.yaml")
    assert not (tmp_path / "lambda.yaml").exists()


def test_the_examples_run(tmp_path, monkeypatch):
    failed, attempted = doctest.testmod(metamodel.input_models.function)
    assert attempted > failed == 0
    monkeypatch.chdir(tmp_path)
    page = Path(__file__).parents[1] / "docs/functions-and-programs.md"
    exec(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)[0], {})
