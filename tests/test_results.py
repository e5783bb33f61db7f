"""The folder of results: what it holds, and that it is replaced all at once."""

import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import arviz_stats
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from metamodel import Clock, InputError, Metamodel, Network, Variable
from metamodel.files import netcdf
from metamodel.files.folder import KeptFileWarning, ResultsFolder

STORED = Path(__file__).parent / "stored"


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def single(name="a", mean=1):
    return Network(name, variables={"x": Variable(mean=mean, sd=1, role="parameter")})


@pytest.fixture(scope="module")
def posterior():
    return Metamodel.read(STORED / "format-1.yaml").infer()


@pytest.fixture(scope="module")
def saved(posterior, tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    posterior.save(folder, seed=3)
    return folder


@pytest.fixture
def no_figures(monkeypatch):
    """Figures take most of a small run's time."""
    monkeypatch.setattr("metamodel.report.Report.write", lambda self, path: path.write_text("report"))
    monkeypatch.setattr("metamodel.report.Report.write_figures", lambda self, folder: None)


def test_the_record_lists_every_file_and_no_path_of_this_machine(posterior, saved):
    text, files = (saved / "run.json").read_text(), contents(saved)
    record = json.loads(text)
    del files["run.json"]
    assert record["files"] == {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    assert {"report.html", "graph.svg", "switches.csv", "out_of_range.csv", "updated/tank.draws.csv"} < set(files)
    assert any(name.startswith("figures/") and name.endswith(".pdf") for name in files)
    assert (record["seed"], record["engine"], record["log_evidence"]) == (3, "exact", posterior.log_evidence)
    assert record["inputs"][0]["sha256"] == hashlib.sha256((STORED / "format-1.csv").read_bytes()).hexdigest()
    assert str(STORED) not in text
    assert str(saved) not in text


def test_one_seed_gives_the_same_bytes(posterior, saved, tmp_path, no_figures):
    posterior.save(tmp_path, seed=3)
    earlier = contents(saved)
    different = {name for name, content in contents(tmp_path).items() if content != earlier[name]}
    assert different == {"report.html", "run.json"}  # which the missing figures change


def test_tables_are_at_full_precision(posterior, saved):
    table = pd.read_csv(saved / "marginals.csv", converters={"mean": float, "sd": float})
    assert list(table.columns[:4]) == ["variable", "time", "mean", "sd"]
    np.testing.assert_array_equal(table[["time", "mean", "sd"]], posterior.marginals()[["time", "mean", "sd"]])
    assert "\ntank.gain,," in (saved / "marginals.csv").read_text()


def test_draws_work_with_arviz(posterior, saved):
    with xr.open_datatree(saved / "posterior.nc") as tree:
        assert dict(tree["posterior"]["tank.level"].sizes) == {"chain": 1, "draw": 1000, "time": 5}
        summary = arviz_stats.summary(tree, kind="stats", round_to="none")
        assert summary.loc["tank.gain", "mean"] == pytest.approx(posterior.mean("tank.gain"), abs=0.05)
        drain = tree["posterior"]["tank.drain"]
        shut = float((drain == list(drain.attrs["states"]).index("shut")).mean())
        assert shut == pytest.approx(posterior.probabilities("tank.drain")["shut"], abs=0.05)
        assert list(tree["observed_data"]["sensor.signal.time"]) == [0, 0.75, 2, 2]
        np.testing.assert_array_equal(tree["marginals"]["tank.level"].sel(statistic="sd"), posterior.sd("tank.level"))


def test_stored_results_open_and_are_known_as_an_earlier_run(posterior, tmp_path, no_figures):
    stored = STORED / "results-1"
    assert json.loads((stored / "run.json").read_text())["log_evidence"] == pytest.approx(posterior.log_evidence)
    with xr.open_datatree(stored / "posterior.nc") as tree:
        assert set(tree.children) == {"posterior", "observed_data", "marginals"}
        assert tree["marginals"]["tank.gain"].sel(statistic="mean") == pytest.approx(posterior.mean("tank.gain"))
    shutil.copytree(stored, tmp_path, dirs_exist_ok=True)
    Metamodel([single()]).infer().save(tmp_path)
    assert json.loads((tmp_path / "run.json").read_text())["name"] == "metamodel"


def test_draws_keep_to_their_budget_and_odd_names_survive(tmp_path, monkeypatch, no_figures):
    monkeypatch.setattr(netcdf, "MAX_VALUES", 600)
    variables = {name: Variable(mean=1, sd=1, doc="α\0") for name in ("Na/K", "Na%2FK", "Ca²⁺")}
    networks = [single(), Network("in/out", variables=variables, time=Clock(count=3))]
    Metamodel(networks, time=Clock(count=1)).observe("in/out.Na/K", 2, sd=1).infer().save(tmp_path)
    with xr.open_datatree(tmp_path / "posterior.nc") as tree:
        draws = tree["posterior"].dataset
        assert draws.sizes["draw"] == 60
        assert {array.attrs.get("variable", name) for name, array in draws.items()} == {
            "a.x",
            *(f"in/out.{name}" for name in variables),
        }


def test_a_log_evidence_that_is_nan_is_null(tmp_path, no_figures):
    flat = Network("a", variables={"x": Variable(role="input")})
    other = Network("b", variables={"x": Variable(role="input")})
    joint = Metamodel([flat, other], couplers=[{"kind": "agree", "variables": ["a.x", "b.x"], "sd": 1}])
    joint.observe("a.x", 1, sd=1).infer().save(tmp_path)
    assert json.loads((tmp_path / "run.json").read_text(), parse_constant=pytest.fail)["log_evidence"] is None


def test_updated_models_have_safe_and_distinct_file_names(tmp_path, no_figures):
    names = ["a/b", "a_b", "A_B", "a_b-2", "CON", "/", "β" * 200, "-x"]
    Metamodel([single(name) for name in names]).infer().save(tmp_path)
    files = json.loads((tmp_path / "run.json").read_text())["updated"]
    assert (files["a_b"], files["a_b-2"], files["CON"]) == tuple(f"updated/{s}.yaml" for s in ("a_b", "a_b-2", "CON-2"))
    assert len({file.casefold() for file in files.values()}) == len(names)
    assert [next(iter(Metamodel.read(tmp_path / files[name]).models)) for name in names] == names


def test_stale_results_go_and_the_users_files_stay(posterior, saved, tmp_path, no_figures):
    shutil.copytree(saved, tmp_path, dirs_exist_ok=True)
    own = dict.fromkeys(["notes.txt", "figures/mine.pdf", "updated/mine.yaml"], b"mine")
    for name, content in own.items():
        (tmp_path / name).write_bytes(content)
    Metamodel([single()]).infer().save(tmp_path)
    written = json.loads((tmp_path / "run.json").read_text())["files"]
    assert {name: content for name, content in contents(tmp_path).items() if name not in [*written, "run.json"]} == own
    assert "switches.csv" not in written


@pytest.mark.parametrize("name", ["report.html", "run.json", "updated/a.yaml", "figures", "figures/parameters.csv"])
def test_a_file_of_the_users_is_never_replaced(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match="Move it, or save elsewhere"):
        Metamodel([single()]).infer().save(tmp_path)
    assert contents(tmp_path) == {name: b"mine"}


def test_an_edited_result_is_kept(tmp_path, no_figures):
    posterior = Metamodel([single()]).infer()
    posterior.save(tmp_path)
    (tmp_path / "updated" / "a.yaml").write_text("edited")
    with pytest.warns(KeptFileWarning, match=r"a\.edited-1\.yaml"):
        posterior.save(tmp_path)
    assert (tmp_path / "updated" / "a.edited-1.yaml").read_text() == "edited"


@pytest.mark.parametrize("fault", [RuntimeError(), KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_a_run_that_fails_leaves_the_earlier_one(saved, tmp_path, monkeypatch, fault):
    def fail(*_):
        raise fault

    shutil.copytree(saved, tmp_path, dirs_exist_ok=True)
    monkeypatch.setattr("metamodel.report.Report.write", fail)
    with pytest.raises(InputError if isinstance(fault, OSError) else type(fault)):
        Metamodel([single()]).infer().save(tmp_path)
    assert contents(tmp_path) == contents(saved)


# Writes a run of three files, and sends itself a signal before the given rename.
WRITER = """
import json, os, pathlib, sys
from metamodel.files.folder import ResultsFolder, digest

def write_run(folder, run):
    with ResultsFolder(folder).replacing() as draft:
        (draft / "figures").mkdir()
        names = ["marginals.csv", f"figures/{run}.pdf"]
        for name in names:
            (draft / name).write_text(run)
        files = {name: digest(draft / name) for name in names}
        (draft / "run.json").write_text(json.dumps({"program": "metamodel", "files": files}))

if __name__ == "__main__":
    steps, rename = iter(range(99)), pathlib.Path.replace
    def replace(*paths):
        if next(steps) == int(sys.argv[2]):
            os.kill(os.getpid(), int(sys.argv[3]))
        return rename(*paths)
    pathlib.Path.replace = replace
    write_run(sys.argv[1], "second")
"""


@pytest.fixture
def write_run():
    exec(WRITER, scope := {"__name__": "writer"})
    return scope["write_run"]


def interrupted(folder, step, name):
    number = getattr(signal, name)
    done = subprocess.run([sys.executable, "-c", WRITER, folder, str(step), str(int(number))], capture_output=True)
    assert done.returncode == -number, done.stderr


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize("step", range(6))
def test_a_kill_during_the_exchange_mixes_nothing_and_is_undone(tmp_path, write_run, step):
    write_run(tmp_path, "first")
    earlier = contents(tmp_path)
    interrupted(tmp_path, step, "SIGKILL")
    shown = {name: content for name, content in contents(tmp_path).items() if not name.startswith(".")}
    assert shown == earlier if "run.json" in shown else len(set(shown.values())) <= 1
    ResultsFolder(tmp_path).check([])
    assert contents(tmp_path) == earlier


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_waits_for_the_exchange(tmp_path, write_run, name):
    write_run(tmp_path, "first")
    interrupted(tmp_path, 4, name)
    assert (tmp_path / "marginals.csv").read_text() == "second"
    assert {name for name in contents(tmp_path) if name[0] != "."} == {
        "marginals.csv",
        "figures/second.pdf",
        "run.json",
    }


@pytest.mark.parametrize("step", range(6))
def test_a_rename_that_fails_is_undone(tmp_path, write_run, monkeypatch, step):
    write_run(tmp_path, "first")
    earlier, steps, rename = contents(tmp_path), iter(range(99)), Path.replace

    def replace(*paths):
        if next(steps) == step:
            raise PermissionError(13, "The file is open in another program")
        return rename(*paths)

    monkeypatch.setattr(Path, "replace", replace)
    with pytest.raises(InputError, match="open in another program"):
        write_run(tmp_path, "second")
    assert contents(tmp_path) == earlier


@pytest.mark.skipif(os.name != "posix", reason="needs locks on folders")
def test_runs_that_share_a_folder_take_turns(tmp_path, write_run):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write_run, [tmp_path] * 20, map(str, range(20))))
    last = (tmp_path / "marginals.csv").read_text()
    assert set(contents(tmp_path)) == {"marginals.csv", f"figures/{last}.pdf", "run.json"}


def test_a_record_cannot_claim_files_outside_its_folder(tmp_path, write_run):
    (tmp_path / "out").mkdir()
    (mine := tmp_path / "mine.txt").write_text("mine")
    files = dict.fromkeys(["../mine.txt", str(mine)], hashlib.sha256(b"mine").hexdigest())
    (tmp_path / "out" / "run.json").write_text(json.dumps({"program": "metamodel", "files": files}))
    write_run(tmp_path / "out", "first")
    assert mine.read_text() == "mine"
