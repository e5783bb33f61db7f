"""The command, as users run it."""

import json
import os
import subprocess
import sys
import time
from importlib.metadata import EntryPoint
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest

from metamodel import Metamodel, Network, Study, Variable, plugins
from metamodel.cli import main
from metamodel.cli.terminal import Stages

STORED = Path(__file__).parent / "stored"
PAIR = """\
time: {step: 1, count: 3, unit: min}
models:
  body:
    kind: network
    variables:
      glucose: {mean: 5, sd: 1, unit: mM, lower: 0}
      twice: {mean: 2*glucose, sd: 0, unit: mM}
  cell:
    kind: network
    variables:
      glucose: {mean: 2, sd: 1, unit: mM, role: input}
couplers:
  - {kind: drive, target: cell.glucose, mean: body.glucose/2}
evidence:
  - {variable: body.glucose, values: {1: 6}, sd: 0}
"""


class Walk(Study):
    """One variable, centred where you say."""

    centre: float = 0.0

    def metamodel(self):
        return Metamodel([Network("walk", variables={"x": Variable(mean=self.centre, sd=1)})])


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs the command in this process, in a folder that holds pair.yaml."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Stages, "patience", 600)
    Path("pair.yaml").write_text(PAIR)

    def command(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main(list(map(str, arguments)))
        return SimpleNamespace(status=stopped.value.code, **capsys.readouterr()._asdict())

    return command


@pytest.fixture
def studies(monkeypatch):
    for name, value in (("broken", "no_such_package:Study"), ("walk", f"{__name__}:Walk")):
        monkeypatch.setitem(plugins.installed("studies"), name, EntryPoint(name, value, "metamodel.studies"))


def refusal(result):
    """The one line that bad input gives."""
    assert (result.status, result.out) == (2, "")
    [line] = result.err.splitlines()
    return line


def test_gsis_matches_the_reference_in_every_row(command, shared):
    result = command("run", shared / "models" / "gsis.yaml", "--out", "out")
    assert result.status == 0
    assert "Conflict: prior of postprandial.DGd" in result.out
    expected = pd.read_csv(shared / "expected" / "gsis_healthy_basal.csv", index_col=[0, 1])
    found = pd.read_csv("out/marginals.csv", index_col=[0, 1]).loc[expected.index]
    assert (abs(found["mean"] - expected["mean"]) <= 1e-6 * expected["sd"]).all()
    assert (abs(found["sd"] / expected["sd"] - 1) <= 1e-6).all()
    assert Path("out/parameters.csv").read_text().startswith("parameter,mean,sd,q05,q50,q95,")
    assert Path("out/conflicts.csv").read_text().startswith("source,variable,time,overlap,p,verdict,")
    updated = [Metamodel.read(file).infer() for file in Path("out/updated").glob("*.yaml")]
    assert [posterior.failure for posterior in updated] == [""] * 6


def test_an_updated_model_runs_but_not_over_itself(command):
    longer = ["--set", "time.count=60", "--set", "couplers.0.beyond=hold"]
    assert command("run", STORED / "format-1.yaml", *longer, "--seed", 5, "--out", "out").status == 0
    record = json.loads(Path("out/run.json").read_text())
    assert (record["seed"], record["settings"]["set"]) == (5, {"time.count": "60", "couplers.0.beyond": "hold"})
    assert "is an input of this run" in refusal(command("run", "out/updated/tank.yaml", "--out", "out"))
    Path("out").rename("moved")
    assert command("run", "moved/updated/tank.yaml", "--out", "again").status == 0


@pytest.mark.parametrize(
    ("old", "new", "place", "fix"),
    [
        ("2*glucose", "2*glucos", "line 7: models.body.variables.twice.mean", "Did you mean 'glucose'?"),
        ("body.glucose/2", "body.glucos/2", "line 13: couplers.0.mean", "Did you mean 'body.glucose'?"),
        ("mean: 5", "mean: twice", "models.body.variables.", "Put a lag"),
        ("mM, role", "pmol, role", "line 13: couplers.0.mean", "Correct a unit"),
        ("mean: 2, sd: 1", "mean: 2, sd: -1", "line 11: models.cell.variables.glucose.sd", "Give 0 or more"),
        ("{1: 6}", "{9: 6}", "line 15: evidence.0.values", "Lengthen the clock"),
        ("6}, sd: 0}", "6}, sd: 0}\n  - {variable: body.twice, value: 1, sd: 0}", ": evidence.", "an sd above 0"),
        ("evidence:", "  - {kind: set, target: cell.glucose, value: 1}\nevidence:", "line 14: couplers.1", "Combine"),
        ("values: {1: 6}", "file: absent.csv", "line 15: evidence.0.file", "absent.csv"),
        ("kind: drive", "kind: drives", "line 13: couplers.0.kind", "Did you mean 'drive'?"),
    ],
)
def test_bad_input_gives_one_message_with_its_place_and_fix(command, old, new, place, fix):
    Path("bad.yaml").write_text(PAIR.replace(old, new))
    line = refusal(command("run", "bad.yaml", "--out", "out"))
    assert line.startswith("bad.yaml, line ")
    assert place in line
    assert fix in line
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["gsiss"], "Did you mean 'gsis'?"),
        (["piar.yaml"], "Did you mean 'pair.yaml'?"),
        (["."], "not a file"),
        (["broken"], "the plugin 'broken' (no_such_package:Study) fails to load"),
        (["pair.yaml", "--set", "time.count"], "expected KEY=VALUE"),
        (["pair.yaml", "--set", "time.count=0"], "pair.yaml, --set time.count: "),
        (["pair.yaml", "--set", "time.count=1"], "pair.yaml, line 15 (with --set time.count): evidence.0.values: "),
        (["walk", "--set", "center=1"], "Did you mean 'centre'?"),
        (["walk", "--set", "centre=far"], "walk, --set centre: "),
    ],
)
def test_a_bad_target_or_setting_is_refused(command, studies, arguments, expected):
    assert expected in refusal(command("run", *arguments, "--out", "out"))


@pytest.mark.parametrize("out", ["pair.yaml", "pair.yaml/out", "x" * 300, "taken"], ids=lambda out: out[:20])
def test_an_unusable_folder_is_refused_before_the_work(command, monkeypatch, out):
    Path("taken").mkdir()
    Path("taken/marginals.csv").write_text("mine")
    monkeypatch.setattr(Metamodel, "infer", lambda _: pytest.fail("the work started"))
    assert refusal(command("run", "pair.yaml", "--out", out)).startswith(out[:5])


def test_findings_are_no_failure_and_the_input_may_lie_among_the_results(command):
    result = command("run", "pair.yaml", "--set", "evidence.0.values.1=-20", "--out", ".")
    assert (result.status, result.err) == (0, "")
    assert "Conflict: " in result.out
    assert "The cause is one of the model body" in result.out
    assert "body.glucose is below 0 mM with probability 1 at time 1" in result.out
    assert Path("pair.yaml").read_text() == PAIR
    assert Path("report.html").is_file()


@pytest.mark.parametrize("role", ["output", "parameter"])
def test_a_failed_diagnostic_writes_results_and_exits_with_3(command, role):
    walk = f"{{role: {role}, first: {{mean: 1}}, mean: '1e200*twice[t-1]', sd: 1}}"
    result = command("run", "pair.yaml", "--set", f"models.body.variables.twice={walk}", "--out", "out")
    assert result.status == 3
    assert "Diagnostic failed: rounding error" in result.err
    assert json.loads(Path("out/run.json").read_text(), parse_constant=pytest.fail)["passed"] is False


def test_ctrl_c_leaves_the_earlier_results(command, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    command("run", "pair.yaml", "--out", "out")
    earlier = {path: path.is_file() and path.read_bytes() for path in Path("out").rglob("*")}
    monkeypatch.setattr("metamodel.report.Report.write", interrupt)
    assert command("run", "pair.yaml", "--set", "time.count=4", "--out", "out").status == 130
    assert {path: path.is_file() and path.read_bytes() for path in Path("out").rglob("*")} == earlier


def test_a_study_takes_its_options_from_set(command, studies):
    assert command("run", "walk", "--set", "centre=2.5", "--out", "walk").status == 0
    assert list(pd.read_csv("walk/marginals.csv")["mean"]) == [2.5]
    assert json.loads(Path("walk/run.json").read_text())["settings"]["options"] == {"centre": 2.5}


def test_users_text_reaches_the_terminal_as_text(command):
    Path("odd.yaml").write_text(PAIR + '"[red]\\e[2J\\n": 1\n')
    assert "[red]\\x1b[2J\\n: unknown key" in refusal(command("run", "odd.yaml", "--out", "out"))


def test_graph_draws_either_level(command):
    for level in ("models", "variables"):
        assert command("graph", "pair.yaml", "--level", level, "--out", f"{level}.dot").status == 0
    assert Path("variables.dot").read_text().count("->") > Path("models.dot").read_text().count("->") > 0
    assert ".svg" in refusal(command("graph", "pair.yaml", "--out", "graph.bmp"))


def test_list_names_a_broken_plugin_and_carries_on(command, studies):
    result = command("list")
    assert result.status == 0
    for expected in ("BROKEN: the plugin 'broken'", "One variable, centred where you say.", "--set centre", "drive"):
        assert expected in result.out


def test_version(command):
    assert command("--version").out.startswith("metamodel 0.")


def test_only_a_long_stage_is_named(capsys, monkeypatch):
    with Stages() as announce:
        announce("Quick")
        monkeypatch.setattr(Stages, "patience", 0)
        announce("Slow")
        time.sleep(0.3)
    assert capsys.readouterr().err == "Slow...\n"


def python(*arguments, **environment):
    options = {"env": os.environ | environment, "capture_output": True, "text": True, "check": True}
    return subprocess.run([sys.executable, *arguments], **options)


def test_help_loads_no_heavy_library():
    log = python("-X", "importtime", "-m", "metamodel", "--help").stderr
    loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in log.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"matplotlib", "networkx", "numba", "numpy", "pandas", "pint", "pydantic", "scipy", "xarray"}


def test_a_second_run_compiles_nothing(command):
    command("run", STORED / "format-1.yaml", "--out", "out")
    log = python("-m", "metamodel", "run", STORED / "format-1.yaml", "--out", "out", NUMBA_DEBUG_CACHE="1").stdout
    assert "data loaded" in log
    assert "data saved" not in log
