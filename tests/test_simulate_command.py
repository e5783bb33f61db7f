"""``metamodel simulate``."""

# ruff: noqa: F811 (fixtures are imported)

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sbml_text import DECAY, event, parameter, rule, sbml, species
from test_cli import command, python  # noqa: F401
from test_sbml_files import SPANS, assert_agrees

from metamodel.errors import InputError
from metamodel.files import read_models

MODELS = """\
models:
  cell: {kind: sbml, file: decay.xml, parameters: {k: 1}}
  growth:
    kind: ode
    times: [0, 1, 3]
    parameters: {r: 2}
    states: {y: {initial: 0, rate: r}}
  belief: {kind: network, variables: {x: {mean: 0, sd: 1}}}
"""


@pytest.fixture
def simulate(command):
    Path("decay.xml").write_text(sbml(*DECAY))
    Path("models.yaml").write_text(MODELS)
    return lambda *arguments: command("simulate", *arguments, "--out", "out")


def table():
    return pd.read_csv("out/trajectories.csv")


def record():
    return json.loads(Path("out/run.json").read_text())


def test_published_models(simulate, shared):
    for name, span in SPANS.items():
        result = simulate(path := shared / f"data/sbml/{name}.xml", "--until", span, "--points", 77)
        assert (result.status, result.err) == (0, "")
        assert record()["engine"].startswith("compiled")
        assert table()["time"].values == pytest.approx(np.linspace(0, span, 77))
        assert_agrees(path, table()["time"], table().drop(columns="time"))


def test_the_table_and_the_record(simulate):
    assert (
        simulate(
            "decay.xml", "--until", 1, "--points", 11, "--set", "k=2", "--set", "init(A)=5", "--set", "rtol=1e-10"
        ).status
        == 0
    )
    assert list(table()) == ["time", "A"]
    assert table()["time"].tolist() == [n / 10 for n in range(11)]
    assert table()["A"].values == pytest.approx(5 * np.exp(-2 * table()["time"].values), rel=1e-8)
    assert list(record()["files"]) == ["trajectories.csv"]
    assert record()["inputs"][0]["name"] == "decay.xml"
    assert record()["settings"]["set"]["k"] == "2"
    assert record()["versions"]["python-libsbml"]


def test_the_run_says_when_it_falls_back(simulate):
    Path("download").write_text(sbml(*DECAY, event("A < 1", A="3")))
    assert "libroadrunner, since the trigger" in simulate("download", "--until", 9).out
    assert record()["engine"].startswith("libroadrunner")
    assert len(table()) == 101


def test_a_metamodel_file(simulate):
    assert simulate("models.yaml", "--model", "growth", "--set", "models.growth.parameters.r=3").status == 0
    assert table().to_numpy() == pytest.approx(np.array([[0, 0], [1, 3], [3, 9]]))
    assert simulate("models.yaml", "--model", "cell", "--until", 1).status == 0
    assert table()["A"].iloc[-1] == pytest.approx(3 / np.e)
    assert [entry["name"] for entry in record()["inputs"]] == ["models.yaml", "decay.xml", "cell"]


def test_a_function_with_no_times(simulate):
    Path("own.py").write_text("def double(x):\n    return {'y': 2*x}\n")
    Path("f.yaml").write_text(
        "models:\n  f: {kind: function, function: 'own.py:double', parameters: {x: 4}, outputs: [y]}\n"
    )
    result = simulate("f.yaml")
    assert result.status == 0, result.err
    assert table().to_dict("list") == {"y": [8]}


def test_models_are_read_without_coupling(simulate):
    assert list(read_models("models.yaml")) == ["cell", "growth", "belief"]
    with pytest.raises(InputError, match=r"models\.yaml, line 2: models\.cell\.file: .*no such file"):
        Path("decay.xml").unlink()
        read_models("models.yaml")
    with pytest.raises(InputError, match="unknown key 'couplrs'"):
        read_models("models.yaml", {"couplrs": []})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("decay.xml", "as in --until 100"),
        ("decay.xml --until 0", "--until is 0"),
        ("decay.xml --until nan", "--until is nan"),
        ("decay.xml --until 1 --points 1", "--points is 1"),
        ("decay.xml --until 1 --set K=1", "unknown parameter 'K'. Did you mean 'k'"),
        ("decay.xml --until 1 --set k=fast", "decay.xml, --set parameters.k"),
        ("decay.xml --until 1 --model cell", "Leave --model out"),
        ("absent.xml --until 1", "no such file"),
        ("models.yaml", "Choose with --model from cell, growth"),
        ("models.yaml --model cel", "Did you mean 'cell'"),
        ("models.yaml --model belief", "belief is not a simulator"),
        ("models.yaml --model cell --until 1 --set models.cell.inputs=[kk]", "models.cell.inputs.kk: unknown"),
    ],
)
def test_bad_input(simulate, arguments, message):
    result = simulate(*arguments.split())
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1)
    assert message in result.err
    assert not Path("out").exists()


@pytest.mark.parametrize("engine", ["compiled", "roadrunner"])
def test_a_failed_run_leaves_earlier_results_whole(simulate, engine):
    Path("burst.xml").write_text(sbml(species("y", 1), parameter("k", 0.5), rule("y", "k*y^2", "rate")))
    assert simulate("burst.xml", "--until", 1).status == 0
    before = {path: path.read_bytes() for path in Path("out").iterdir()}
    result = simulate("burst.xml", "--until", 9, "--set", f"engine={engine}")
    assert result.status == 3
    assert float(result.err.partition("at time ")[2].partition(". ")[0]) == pytest.approx(2, abs=1e-3)
    assert {path: path.read_bytes() for path in Path("out").iterdir()} == before


def test_it_loads_only_what_it_needs(simulate):
    log = python("-X", "importtime", "-m", "metamodel", "simulate", "decay.xml", "--until", "1", "--out", "out").stderr
    loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in log.splitlines()}
    assert "libsbml" in loaded
    assert not loaded & {"matplotlib", "networkx", "pint", "roadrunner", "xarray"}
