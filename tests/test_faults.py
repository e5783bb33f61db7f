"""A cache that is damaged, refused or full changes no result. Real processes are in benchmarks/faults.py."""

import signal
import warnings
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from test_cli import command, refusal  # noqa: F401
from threadpoolctl import threadpool_limits

from metamodel import Calibration, Clock, Function, InputError, Measurements, Normal, Ode, State
from metamodel.batches import UnkeptRunsWarning
from metamodel.conversion import keeping, running
from metamodel.drawing.fonts import load_fonts
from metamodel.store import Store
from surrogates import Surrogate, convert

resource = pytest.importorskip("resource")


@contextmanager
def full_disk(room):
    """No file grows beyond `room` bytes, even for root."""
    handler, limits = signal.signal(signal.SIGXFSZ, signal.SIG_IGN), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def line():
    return Function("line", lambda a: 2 * a, parameters={"a": Normal(0, 1)}, outputs=["y"], vectorised=True)


def calibration():
    return Calibration(line(), [Measurements("level", "y", value=1, sd=0.5)])


def solved():
    return Ode("decay", states={"x": State(1, "-0.37*x")}).simulate(times=[0, 1]).x.values


def converted():
    model = Function("ramp", lambda times, a: a * times, parameters={"a": Normal(0, 1)}, outputs=["y"])
    return convert(model, "linear", runs=12, time=Clock(count=3)).predict({"a": 0.5}).y.values


def calibrated():
    """Exact draws stand for the sampler's, which take seconds."""
    draws = pd.DataFrame({"a": np.random.default_rng(0).normal(8 / 17, 17**-0.5, 400)})
    with patch.object(Calibration, "fit", return_value=draws):
        return convert(calibration(), model=line()).belief.draw(5, np.random.default_rng(0))


def fitted():
    return calibration().fit(runs=2, rounds=1, keep=Store.cache("fits").folder).sample.draws


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize(
    ("work", "caches"),
    [
        (solved, {"ode"}),
        (converted, {"probes", "runs", "surrogates"}),
        (calibrated, {"calibrations"}),
        (fitted, {"fits"}),
    ],
)
def test_a_faulty_cache_changes_no_result(work, caches, tmp_path, monkeypatch):
    def again(cache):
        monkeypatch.setenv("METAMODEL_CACHE", str(cache))
        with warnings.catch_warnings(action="ignore", category=UnkeptRunsWarning):
            return work()

    monkeypatch.setattr(keeping, "SLOW", -1)
    monkeypatch.setattr(running, "SLOW", -1)
    expected, files = again(tmp_path / "cache"), list(tmp_path.glob("cache/*/*"))
    assert {file.parent.name for file in files} == caches
    for file in files:
        file.write_bytes(file.read_bytes()[:-100])
    np.testing.assert_array_equal(again(tmp_path / "cache"), expected)
    assert all(Store(file.parent).get(file.stem) for file in files)

    np.testing.assert_array_equal(again(files[0]), expected)  # no folder can be made in a file, even by root
    monkeypatch.setattr("tempfile.tempdir", None)  # a new process would find no temporary folder either
    with full_disk(0):
        found = again(tmp_path / "full")
    np.testing.assert_array_equal(found, expected)
    assert not any(path.is_file() for path in tmp_path.glob("full/**/*"))


def test_no_changed_byte_gives_another_entry(tmp_path):
    store, entry = Store(tmp_path), {"x": list(range(2000)), "y": [7]}
    store.put("key", entry)
    whole = (file := tmp_path / "key.npz").read_bytes()
    for place in [*range(200), *range(len(whole) - 150, len(whole))]:
        file.write_bytes(whole[:place] + bytes([whole[place] ^ 64]) + whole[place + 1 :])
        found = store.get("key")
        assert found is None or {name: array.tolist() for name, array in found.items()} == entry


def test_a_saved_surrogate_that_is_damaged_is_refused(tmp_path):
    convert(line(), "linear").save(file := tmp_path / "line.npz")
    whole = bytearray(file.read_bytes())
    whole[whole.rindex(b"PK\1\2") + 8] ^= 1  # says that a member is encrypted
    file.write_bytes(whole)
    with pytest.raises(InputError, match="is damaged"):
        Surrogate.load(file)


def test_a_full_disk_gives_one_message_and_leaves_the_earlier_results(command, tmp_path):  # noqa: F811
    assert command("run", "pair.yaml", "--out", "out").status == 0
    earlier = contents(tmp_path / "out")
    for room in (0, (tmp_path / "out" / "report.html").stat().st_size // 2):
        with full_disk(room):
            result = command("run", "pair.yaml", "--set", "time.count=4", "--out", "out")
        assert refusal(result).startswith("out: cannot write there")
        assert contents(tmp_path / "out") == earlier


@pytest.mark.parametrize("found", [None, "."])
def test_a_full_temporary_folder_gives_one_message(command, monkeypatch, found):  # noqa: F811
    monkeypatch.setattr("tempfile.tempdir", found)
    monkeypatch.setattr("metamodel.drawing.graphviz.load_fonts", load_fonts.__wrapped__)  # as in a new process
    with full_disk(0):
        result = command("graph", "pair.yaml", "--out", "graph.svg")
    assert "cannot write" in refusal(result)


def test_a_surrogate_does_not_depend_on_the_threads_of_blas(tmp_path, monkeypatch):
    model = Function("wave", lambda a: np.sin(2 * a), parameters={"a": Normal(0, 1)}, outputs=["y"], vectorised=True)
    states = []
    for threads in (1, 2):
        monkeypatch.setenv("METAMODEL_CACHE", str(tmp_path / str(threads)))
        with threadpool_limits(threads, "blas"):
            states.append(convert(model, "emulator", runs=150).fit().state)
    np.testing.assert_equal(*states)


def test_a_cache_may_be_named_from_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("METAMODEL_CACHE", "~/cache")
    assert Store.cache("runs").folder == tmp_path / "cache" / "runs"
