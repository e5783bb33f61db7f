"""``metamodel simulate`` and ``metamodel fit`` on PEtab problems, and writing a fit back."""

import json
import pickle
from math import exp

import numpy as np
import pandas as pd
import pytest
from petab.v1.calculate import calculate_chi2, calculate_llh
from petab.v1.lint import lint_problem
from petab.v1.problem import Problem
from petab_files import MEASUREMENTS, OBSERVABLES, PARAMETERS, YAML, write
from sbml_text import DECAY, reaction, sbml
from scipy import stats
from test_docs import examples

from metamodel import InputError, read_petab
from metamodel.cli import main
from metamodel.diagnostics import Diagnostic
from metamodel.petab import PetabFit
from metamodel.sampling.density import Density

LINEAR = {
    "yaml": YAML + "  visualization_files: [plots/plots.tsv]\n",
    "parameters": [
        f"{PARAMETERS}|objectivePriorType|objectivePriorParameters|note",
        'k|log10|1E-02|10|0.50|0|||10 µM, "fixed"',
        "a|log10|1E-03|100||1|normal|4;1|NA",
    ],
    "conditions": ["conditionId|A", "c|a"],
}
"""The data are linear in `a`, which has a normal prior."""


def command(*arguments):
    with pytest.raises(SystemExit) as ended:
        main([str(argument) for argument in arguments])
    return ended.value.code


def table(path):
    return pd.read_csv(path, sep="\t", dtype=str, keep_default_na=False)


def test_simulate_writes_what_the_library_scores_the_same(tmp_path):
    path = write(
        tmp_path,
        observables=[
            f"{OBSERVABLES}|observableTransformation",
            "y|A|0.1|log10",
            "z|observableParameter1_z + observableParameter2_z*A|0.3|lin",
        ],
        measurements=[f"{MEASUREMENTS}|observableParameters|note", "z|c|2|1|-1;2|=1+1", "y|c|1|2||", "z|c|0|3|0;1|"],
    )
    out = tmp_path / "out"
    assert command("simulate", path, "--out", out) == 0
    found, record = pd.read_csv(out / "simulations.tsv", sep="\t"), json.loads((out / "run.json").read_text())
    np.testing.assert_allclose(found["simulation"], [6 * exp(-1) - 1, 3 * exp(-0.5), 3])
    assert (found["observableParameters"][0], found["note"][0]) == ("-1;2", "'=1+1")
    theirs = Problem.from_yaml(path)
    tables = (theirs.measurement_df.drop(columns="note"), found.drop(columns="note"), theirs.observable_df)
    assert record["log_likelihood"] == pytest.approx(calculate_llh(*tables, theirs.parameter_df))
    assert record["chi2"] == pytest.approx(calculate_chi2(*tables, theirs.parameter_df))
    assert {entry["name"] for entry in record["inputs"]} >= {file.name for file in tmp_path.glob("*.*")}

    assert command("simulate", path, "--set", "k=1", "--set", "engine=roadrunner", "--out", out) == 0
    assert pd.read_csv(out / "simulations.tsv", sep="\t")["simulation"][1] == pytest.approx(3 * exp(-1))
    assert "libroadrunner" in json.loads((out / "run.json").read_text())["engine"]


@pytest.mark.parametrize(
    ("arguments", "parts", "status", "message"),
    [
        (["simulate", "--until", 5], {}, 2, "Leave --until out"),
        (["simulate", "--set", "K=1"], {}, 2, "Did you mean 'k'"),
        (["simulate", "--set", "k=fast"], {}, 2, "k.value: should be a valid number"),
        (["simulate"], {"yaml": "format_version: 2.0.0\nparameter_files: []"}, 2, "PEtab format 2.0.0"),
        (["simulate"], {"parameters": [PARAMETERS, "k|lin|0|1||1"]}, 2, "line 2: nominalValue is missing"),
        (["simulate"], {"observables": [OBSERVABLES, "y|log(A - 1.5)|1"]}, 3, "measurements.tsv, line 3, y is nan"),
        (["simulate"], {"model": sbml(*DECAY, reaction("Up", [], ["A"], "9*A^2"))}, 3, "at time"),
        (["fit"], {"parameters": [PARAMETERS, "k|lin|0|1|1|0"]}, 2, "no parameter is estimated"),
        (["fit", "--sampler", "SMC2"], {}, 2, "Did you mean 'smc'"),
        (["fit", "--minutes", 0], {}, 2, "minutes: should be greater than 0"),
    ],
)
def test_a_command_that_cannot_be_done_says_why_and_writes_nothing(tmp_path, capsys, arguments, parts, status, message):
    assert command(*arguments, write(tmp_path, **parts), "--out", tmp_path / "out") == status
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_fit_gives_the_posterior_and_a_problem_that_runs_again_and_is_not_repeated(tmp_path, monkeypatch):
    path, out = write(tmp_path, **LINEAR), tmp_path / "out"
    (tmp_path / "plots").mkdir()
    (tmp_path / "plots/plots.tsv").write_text("plotId\np\n")
    assert command("fit", path, "--seed", 3, "--out", out) == 0

    x, y = np.exp([-0.5, -1]), np.array([1.8, 1.1])
    precision = 1 + x @ x / 0.01
    mean, sd = (4 + x @ y / 0.01) / precision, precision**-0.5
    found = pd.read_csv(out / "parameters.csv").set_index("parameter").loc["a"]
    assert (found["mean"], found["sd"]) == pytest.approx((mean, sd), abs=0.1 * sd)
    evidence = stats.multivariate_normal(4 * x, np.outer(x, x) + 0.01 * np.eye(2)).logpdf(y)
    assert json.loads((out / "run.json").read_text())["log_evidence"] == pytest.approx(evidence, abs=0.2)

    before, after = table(tmp_path / "parameters.tsv"), table(out / "updated/parameters.tsv")
    assert float(after.at[1, "nominalValue"]) == pytest.approx(mean, abs=0.2 * sd)
    before.at[1, "nominalValue"] = after.at[1, "nominalValue"]
    assert before.equals(after)
    assert list(pd.read_csv(out / "updated/problem.draws.csv")) == ["a"]
    assert not lint_problem(Problem.from_yaml(again := out / "updated/problem.yaml"))
    expected = stats.norm.logpdf(y, x * float(after.at[1, "nominalValue"]), 0.1).sum()
    assert read_petab(again).log_likelihood() == pytest.approx(expected)
    assert command("fit", again, "--out", out) == 2

    monkeypatch.setattr(Density, "_call", lambda *_: pytest.fail("the fit was not resumed"))
    assert command("fit", path, "--seed", 3, "--out", tmp_path / "second") == 0
    assert (tmp_path / "second/parameters.csv").read_bytes() == (out / "parameters.csv").read_bytes()


@pytest.fixture(scope="module")
def fit(tmp_path_factory):
    measurements = [f"{MEASUREMENTS}|datasetId", "y|c|1|1.8|one", "y|c|2|1.1|two"]
    return read_petab(write(tmp_path_factory.mktemp("fit"), measurements=measurements)).without("two").fit()


def test_a_fit_is_written_back_with_its_own_data_and_never_over_its_source(fit, tmp_path):
    again = read_petab(pickle.loads(pickle.dumps(fit)).write_back(tmp_path))
    assert again.declared["k"].value == fit.representative["k"]
    assert [dataset.name for dataset in again.datasets] == ["one"]
    with pytest.raises(InputError, match="Choose another folder"):
        fit.write_back(fit.calibration.files[0].parent)


def test_a_failed_fit_says_so_in_what_is_written_back(tmp_path, monkeypatch):
    monkeypatch.setattr(PetabFit, "diagnostics", [Diagnostic("R-hat", 2.0, 1.01, "The runs disagree.")])
    source = write(tmp_path)
    assert command("fit", source, "--rounds", 1, "--no-checkpoints", "--out", tmp_path / "out") == 3
    path = tmp_path / "out/updated/problem.yaml"
    assert "R-hat" in path.read_text().splitlines()[0]
    assert list(table(path.with_name("parameters.tsv"))["diagnostics"]) == ["failed"]
    assert read_petab(path).free == ("k",)


def test_list_shows_the_samplers(capsys):
    assert command("list") == 0
    assert "  smc " in capsys.readouterr().out.partition("Samplers\n")[2]


def test_the_example_in_the_manual_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path).parent)
    made = examples("docs/petab.md")
    assert made["again"].log_likelihood() == pytest.approx(made["problem"].log_likelihood(made["fit"].representative))
