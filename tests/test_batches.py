import functools
import logging
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from metamodel import InputError, progress
from metamodel.batches import UnkeptRunsWarning, keeping
from metamodel.batches.fingerprint import fingerprint
from metamodel.input_models.batch import FailedRunsWarning
from metamodel.input_models.function import Function

posix = pytest.mark.skipif(os.name != "posix", reason="uses signals")


def model(function, **fields):
    return Function("m", function, outputs=["y"], **fields)


def processes(count=2, **options):
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), **options)


def counted(log):
    """A model that notes each of its runs in a file, and a function that takes the notes away."""

    def function(k=1.0, u=None, times=None):
        with log.open("a") as stream:
            print(k, file=stream)
        return k if k >= 0 else 1 / 0

    def calls():
        log.touch()
        noted = [float(line) for line in log.read_text().split()]
        log.unlink()
        return noted

    return function, calls


@pytest.fixture(scope="module")
def client():
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        yield client


def test_replicates_differ_and_repeat_on_any_workers(client):
    """Field case 13."""
    noisy = model(lambda rng, k=0.0: k + rng.normal())
    expected = noisy.simulate(runs=200, seed=3).y.values
    assert len(set(expected)) == 200
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(5) as five, processes() as pool:
        for executor in (one, five, pool, client, client.get_executor()):
            assert (noisy.simulate(runs=200, seed=3, executor=executor).y.values == expected).all()
    assert (noisy.simulate(runs=7, seed=3).y.values == expected[:7]).all()
    assert not set(noisy.simulate(runs=200, seed=4).y.values) & set(expected)


def test_each_run_gets_its_own_row_of_an_input():
    rows = np.arange(100.0)[:, None] * [0, 2]
    with ThreadPoolExecutor(2) as pool:
        result = model(lambda u: u(0.5), inputs=["u"]).simulate(inputs={"u": ([0, 1], rows)}, executor=pool)
    assert result.y.values.tolist() == list(range(100))


class Counting(ThreadPoolExecutor):
    chunks = 0

    def submit(self, *arguments):
        self.chunks += 1
        return super().submit(*arguments)


def test_cheap_runs_go_in_chunks():
    with Counting(2) as pool:
        assert model(lambda k=1.0: k).simulate({"k": range(10_000)}, executor=pool).y.sum() == sum(range(10_000))
    assert pool.chunks < 100


def test_costly_runs_in_a_chunk_of_cheap_ones_are_handed_back():
    delays = np.zeros(100)
    delays[10:13] = 0.21
    result = model(lambda k=1.0, delay=0.0: time.sleep(delay) or k).simulate({"k": range(100), "delay": delays})
    assert result.y.values.tolist() == list(range(100))


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (lambda: 1 / 0, "ZeroDivisionError: division by zero"),
        (lambda: sys.exit(3), "SystemExit: 3"),
        (lambda: [1, np.nan], "y is NaN or infinite"),
        (lambda: [np.inf, 1], "y is NaN or infinite"),
        (lambda: np.ma.masked_equal([1, 2], 2), "y is NaN or infinite"),
        (lambda: [1, 2, 3], "y has shape (3,), and should have () or (2,)"),
        (lambda: 1, "y is one number, but in other runs"),
        (lambda: {"Y": [1, 2]}, "Did you mean 'Y'?"),
        (lambda: None, "y should be plain real numbers, but is None"),
        (lambda: [1j, 2], "y should be plain real numbers"),
    ],
)
def test_a_failure_has_its_cause_and_stops_no_other_run(bad, cause):
    with pytest.warns(FailedRunsWarning, match="1 of 3"):
        result = model(lambda k=0.0: [k, k] if k else bad()).simulate({"k": [0, 1, 2]}, times=[0, 1])
    assert cause in result.status.values[0]
    np.testing.assert_array_equal(result.y, [[np.nan, np.nan], [1, 1], [2, 2]])


def test_a_crash_in_a_pool_of_processes_fails_only_its_own_run():
    fragile = model(lambda k=0.0: os._exit(1) if k == 5 else k)
    before = set(multiprocessing.active_children())
    with processes(1) as pool:
        with pytest.warns(FailedRunsWarning, match="1 of 12 .* worker crashed"):
            result = fragile.simulate({"k": range(12)}, executor=pool)
        assert fragile.simulate(executor=pool).ok.all()
    np.testing.assert_array_equal(result.y, [np.nan if k == 5 else k for k in range(12)])
    assert set(multiprocessing.active_children()) <= before


def test_workers_that_cannot_start_are_one_error():
    with processes(1, initializer=os._exit, initargs=(1,)) as pool, pytest.raises(InputError, match="cannot start"):
        model(lambda: 1).simulate(runs=100, executor=pool)


def test_what_cannot_run_is_refused_at_once():
    lock = threading.Lock()
    with processes() as pool, pytest.raises(InputError, match="cannot be sent to another process"):
        model(lambda: lock.locked()).simulate(executor=pool)
    with pytest.raises(InputError, match="the executor is 4"):
        model(lambda: 1).simulate(executor=4)
    for seed in (-1, None, 0.5):
        with pytest.raises(InputError, match="the seed must be"):
            model(lambda rng: 1).simulate(seed=seed)


@posix
def test_killing_a_dask_worker_changes_no_result(client, tmp_path):
    def slow(rng, k=0.0):
        if k == 10 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(0.02)
        return k + rng.normal()

    before = set(client.run(os.getpid).values())
    result = model(slow).simulate({"k": range(40)}, executor=client)
    client.wait_for_workers(2)
    assert set(client.run(os.getpid).values()) != before
    assert (result.y == model(lambda rng, k=0.0: k + rng.normal()).simulate({"k": range(40)}).y).all()


def test_kept_runs_are_found_by_content_and_failures_are_tried_again(tmp_path):
    function, calls = counted(tmp_path / "log")
    simulate = functools.partial(model(function, inputs={"u": 1}).simulate, keep=tmp_path / "keep")
    with pytest.warns(FailedRunsWarning):
        simulate({"k": [1, -1, 2]})
        assert calls() == [1, -1, 2]
        result = simulate({"k": [3, 2, -1, 1]}, seed=5)
    assert calls() == [3, -1]
    np.testing.assert_array_equal(result.y, [3, 2, np.nan, 1])
    assert "2 kept" in result.engine
    for change in ({"times": [0, 1]}, {"times": [0, 2]}, {"inputs": {"u": 2}}):
        simulate(**change)
        assert calls() == [1]


def test_kept_runs_of_a_stochastic_model_depend_on_seed_and_place(tmp_path):
    noisy = model(lambda rng: rng.normal())
    for options in ({"runs": 2}, {"runs": 4}, {"runs": 4, "seed": 1}):
        assert (noisy.simulate(**options, keep=tmp_path).y == noisy.simulate(**options).y).all()


def test_kept_runs_serve_fewer_outputs_but_not_more(tmp_path):
    two = Function("m", lambda: {"file": 1, "names": 2}, outputs=["file", "names"])
    engines = [two.simulate(outputs=outputs, keep=tmp_path).engine for outputs in ("file", None, "names")]
    assert ["kept" in engine for engine in engines] == [False, False, True]


RESUMABLE = """
import dataclasses, os, signal, time
from metamodel.input_models.function import Function

@dataclasses.dataclass
class Settings:
    names: frozenset = frozenset("abcdefg")

def slow(rng, k=0.0):
    if k == 3 and not os.path.exists("killed"):
        open("killed", "w")
        os.kill(os.getpid(), signal.SIGKILL)
    print(k, flush=True)
    time.sleep(0.21)
    return rng.normal() + len(Settings().names)

Function("m", slow, outputs=["y"]).simulate({"k": range(5)}, keep="kept")
"""


@posix
def test_a_killed_batch_resumes_without_repeating_a_run(tmp_path):
    def start():
        command = [sys.executable, "-c", RESUMABLE]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)

    first, second = start(), start()
    assert (first.returncode, first.stdout.split()) == (-signal.SIGKILL, ["0.0", "1.0", "2.0"])
    assert (second.returncode, second.stdout.split()) == (0, ["3.0", "4.0"])


def test_a_disk_that_refuses_is_said_once(tmp_path):
    (tmp_path / "file").touch()
    with pytest.warns(UnkeptRunsWarning, match="cannot write") as caught:
        assert model(lambda k=1.0: k).simulate({"k": range(9)}, keep=tmp_path / "file").ok.all()
    assert len(caught) == 1


def test_a_long_batch_with_no_keep_can_be_resumed_but_only_on_request(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("METAMODEL_CACHE", str(tmp_path))
    monkeypatch.setattr(keeping, "RESCUE_AFTER", 0)
    monkeypatch.setattr(keeping, "RESCUE_RATE", np.inf)

    def interrupted(k=0.0):
        if k == 1 and not (tmp_path / "once").exists():
            (tmp_path / "once").touch()
            raise KeyboardInterrupt
        return k

    with pytest.raises(KeyboardInterrupt):
        model(interrupted).simulate({"k": range(3)})
    (folder,) = (tmp_path / "runs").iterdir()
    assert f"keep={str(folder)!r}" in caplog.text
    assert "kept" not in model(interrupted).simulate({"k": range(3)}).engine
    assert list((tmp_path / "runs").iterdir()) == [folder]
    assert "1 kept" in model(interrupted).simulate({"k": range(3)}, keep=folder).engine


def defined(source):
    namespace = {"__name__": "notebook"}
    exec(f"import functools, numpy as np\n{source}", namespace)
    return namespace["f"]


@pytest.mark.parametrize(
    "source",
    [
        "f = lambda: N",
        "f = lambda x=N: x",
        "f = lambda *, x=N: x",
        "c = N\nf = lambda: [c for _ in 'ab']",
        "c = np.full(5000, 3); c[2500] = N\nf = lambda: c",
        "f = (lambda c: lambda: c)({'a': {N}})",
        "def g(n): return g(n - 1) if n else N\nf = lambda: g(2)",
        "g = functools.cache(lambda: N)\nf = lambda: g()",
        "g = lambda x: x\nf = functools.update_wrapper(functools.partial(g, N), g)",
        "class C:\n def __call__(self): return self.x\nf = C(); f.x = N",
        "class C:\n @property\n def x(self): return N\n def g(self): return self.x\nf = C().g",
        "class C:\n @staticmethod\n def g(): return N\nf = lambda: C.g()",
        "import types; m = types.ModuleType('m'); m.c = N\nf = lambda: m.c",
        "import pandas; c = pandas.DataFrame({'a': [N]})\nf = lambda: c",
        "import numba; g = numba.njit(lambda: N)\nf = lambda: g()",
    ],
)
def test_a_fingerprint_follows_code_and_data(source):
    one, other = source.replace("N", "1"), source.replace("N", "2")
    assert fingerprint(defined(one)) == fingerprint(defined(f"# a remark\n{one}")) != fingerprint(defined(other))


def test_a_fingerprint_follows_an_import_inside_the_function(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    function, digests = defined("def f():\n from own_rates import k\n return k"), set()
    for text in ("k = 1", "k = 22"):
        Path(tmp_path, "own_rates.py").write_text(text)
        digests.add(fingerprint(function))
        del sys.modules["own_rates"]
    assert len(digests) == 2


def test_the_bar_appears_only_when_work_is_long(monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    model(lambda: 1).simulate(runs=5)
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(progress, "PATIENCE", 0)
    Function("[/m]", lambda: 1, outputs=["y"]).simulate(runs=5)
    assert "Running [/m]" in capsys.readouterr().err
