"""Results with no metamodel, from Python and from the command."""

import hashlib
import json
from dataclasses import replace
from importlib.metadata import EntryPoint
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from test_cli import command, refusal  # noqa: F401
from test_docs import examples

from metamodel import Diagnostic, InputError, Results, Study, plugins
from metamodel.files.record import Provenance
from metamodel.plots import style
from metamodel.report import Figure, Section, Table
from metamodel.spec import File

NUMBERS = pd.DataFrame({"x": [1.0, 2.0], "y": [3.0, 5.0]})


class Line(Study):
    """Two points."""

    writes = ("points.csv",)
    rhat: float = 1.0
    source: File | None = None

    def results(self, seed):
        if self.rhat < 0:
            raise InputError("cannot be negative.", ("rhat",))
        figure = Figure("line", "A line", lambda ax: ax.plot(NUMBERS.x, NUMBERS.y), NUMBERS)
        return Results(
            "<b>line",
            [f"The seed was {seed}."],
            {"points.csv": NUMBERS},
            [Section("Points", figures=[figure], tables=[Table("by x", "", NUMBERS.set_index("x"))])],
            {"updated/a.txt": lambda path: [file.write_text("a") for file in (path, path.with_stem("b"))]},
            [Diagnostic("R-hat", self.rhat, 1.01, "Run for longer.")],
            {"engine": "ruler", "count": np.int64(2)},
            libraries=["jinja2"],
        )


class Neither(Study):
    pass


@pytest.fixture
def run(command, monkeypatch):  # noqa: F811
    for name in ("Line", "Neither"):
        entry = EntryPoint(name.lower(), f"{__name__}:{name}", "metamodel.studies")
        monkeypatch.setitem(plugins.installed("studies"), name.lower(), entry)
    return command


def test_the_command_writes_and_records_everything(run):
    result = run("run", "line", "--set", "source=pair.yaml", "--seed", 4, "--out", "out")
    assert (result.status, result.err, result.out.splitlines()[0]) == (0, "", "The seed was 4.")
    record = json.loads(Path("out/run.json").read_text())
    figures = {f"figures/{name}" for name in ("line.csv", "line.pdf", "line.svg", "by-x.csv")}
    assert set(record["files"]) == {"points.csv", "report.html", "updated/a.txt", "updated/b.txt", *figures}
    assert (record["engine"], record["count"], record["seed"], record["passed"]) == ("ruler", 2, 4, True)
    assert record["inputs"][0]["sha256"] == hashlib.sha256(Path("pair.yaml").read_bytes()).hexdigest()
    assert record["versions"]["jinja2"]
    for name in ("points.csv", "figures/by-x.csv"):
        assert pd.read_csv(f"out/{name}").equals(NUMBERS)
    page = Path("out/report.html").read_text("utf-8")
    assert "<h1>&lt;b&gt;line</h1>" in page
    assert "Coupling graph" not in page


def test_a_failure_comes_first_and_marks_everything(run):
    result = run("run", "line", "--set", "rhat=1.0123", "--out", "out")
    assert result.status == 3
    assert result.out.startswith("This result failed its diagnostics (R-hat is 1.012, above 1.01).")
    assert [set(pd.read_csv(path).diagnostics) for path in Path("out").rglob("*.csv")] == [{"failed"}] * 3
    assert "failed its diagnostics" in Path("out/figures/line.svg").read_text("utf-8")
    page = Path("out/report.html").read_text("utf-8")
    assert page.index("failed its diagnostics") < page.index("The seed was")


def test_a_plot_that_warns_already_warns_once():
    failure = Line(rhat=2).results(0).failure
    figure = Figure("f", "", lambda ax: style.warn(ax, failure), NUMBERS).marked(failure)
    assert figure.canvas.svg.count(b"This result failed") == 1


@pytest.mark.parametrize("out", ["pair.yaml/out", "taken"])
def test_an_unusable_folder_is_refused_before_the_work(run, monkeypatch, out):
    Path("taken").mkdir()
    Path("taken/points.csv").write_text("mine")
    monkeypatch.setattr(Line, "results", lambda *_: pytest.fail("the work started"))
    assert refusal(run("run", "line", "--out", out)).startswith(out[:5])


def test_bad_input_is_located(run):
    assert refusal(run("run", "line", "--set", "rhat=-1", "--out", "out")).startswith("line, --set rhat: ")
    assert "has no metamodel" in refusal(run("graph", "line", "--out", "graph.svg"))
    assert "either metamodel() or results(seed)" in refusal(run("run", "neither", "--out", "out"))


def test_saving_is_all_or_nothing(tmp_path):
    results = Results("one", tables={"points.csv": NUMBERS})
    results.save(tmp_path)
    earlier = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(ZeroDivisionError):
        replace(results, tables={"points.csv": 2 * NUMBERS}, files={"x": lambda _: 1 / 0}).save(tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == earlier


@pytest.mark.parametrize("name", ["../x.csv", "/x.csv", "run.json", "Report.html", ""])
def test_a_result_stays_in_its_folder(name):
    with pytest.raises(InputError, match="cannot name a result"):
        Results("one", tables={name: NUMBERS})


def test_the_digest_sees_the_middle_of_a_long_table():
    tables = [pd.DataFrame({"x": np.arange(2000) == row}) for row in (900, 900, 901)]
    first, same, other = (Provenance.of([Table("t", "", table)]).inputs for table in tables)
    assert first == same != other


def test_the_example_in_the_docs_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples("docs/extending.md")
    assert len(pd.read_csv("dice/throws.csv")) == 1000
