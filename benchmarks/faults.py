"""Stops, starves and doubles real runs of a converted nonlinear metamodel, and compares what they leave. For Linux.

python benchmarks/faults.py [cores dask signals full together]
"""

import json
import os
import resource
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from metamodel.files.folder import RECORD, digest, listing

MODEL = """
import numpy as np

def decay(times, rate, start):
    return start * np.exp(-rate * times)

def assay(rng, dose):
    return dose**2 + rng.normal(0, 0.1)
"""
FILE = """
time: {step: 1, count: 6}
models:
  cell:
    kind: function
    function: model.py:decay
    parameters:
      rate: {prior: {kind: log-normal, median: 0.5, sd_log: 0.5}}
      start: {prior: {kind: normal, mean: 2, sd: 0.3}}
    outputs: [y]
  assay:
    kind: function
    function: model.py:assay
    parameters:
      dose: {prior: {kind: normal, mean: 0.6, sd: 0.2}}
    outputs: [y]
couplers:
  - {kind: agree, variables: [cell.rate, assay.dose], sd: 0.1}
evidence:
  - {variable: cell.y, values: {1: 1.2, 3: 0.4}, sd: 0.1}
  - {variable: assay.y, value: 0.3, sd: 0.2}
"""
COMMAND = [sys.executable, "-m", "metamodel", "run", "joint.yaml", "--out"]


def start(out, seed=0, prepare=None, cache="cache"):
    """The command, with a BLAS that takes a thread for each core, as it does for users."""
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    environment["METAMODEL_CACHE"] = str(Path(cache).absolute())
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True, "preexec_fn": prepare}
    return subprocess.Popen([*COMMAND, out, "--seed", str(seed)], env=environment, **options)


def ended(process, status=0):
    """What it wrote to standard error."""
    errors = process.communicate()[1]
    assert process.returncode == status and "Traceback" not in errors, (process.returncode, errors)
    return errors


def whole(out):
    """The digests of the results, once it is clear that they are all there and of one run."""
    files = json.loads(Path(out, RECORD).read_bytes())["files"]
    found = {name: digest(Path(out, name)) for name in listing(Path(out)) if not name.startswith(".")}
    assert found.keys() - files.keys() == {RECORD} and files.items() <= found.items()
    return files


def cores(expected):
    one = {min(os.sched_getaffinity(0))}
    ended(start("one", prepare=lambda: os.sched_setaffinity(0, one), cache="cache-of-one"))
    assert whole("one") == expected, [name for name, own in whole("one").items() if own != expected[name]]


def dask(expected):
    from distributed import Client

    from metamodel import Metamodel
    from metamodel.files import write_table

    os.environ["METAMODEL_CACHE"] = str(Path("cache-of-dask").absolute())
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:
        write_table(Metamodel.read("joint.yaml").infer(executor=client).marginals(), "dask.csv")
    assert digest(Path("dask.csv")) == expected["marginals.csv"]


def signals(expected):
    """Each arrives once early, and once while the results are being written."""
    for number, status in ((signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)):
        for late in (False, True):
            process = start("out", seed=1, prepare=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
            time.sleep(2)
            while late and process.poll() is None and not Path("out/.metamodel-new/marginals.csv").exists():
                time.sleep(0.01)
            process.send_signal(number)
            ended(process, status)
            assert whole("out") == expected
    ended(start("out"))
    assert whole("out") == expected and not list(Path("out").glob(".*"))


def full(expected):
    for room in (0, 20_000):
        process = start("out", 1, lambda room=room: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)), "full")
        assert "cannot write" in ended(process, 2)
        assert whole("out") == expected


def together(expected):
    """Into one new folder, with one new cache."""
    for process in [start("both", cache="cache-of-both") for _ in range(2)]:
        ended(process)
    assert whole("both") == expected


def main():
    checks = {check.__name__: check for check in (cores, dask, signals, full, together)}
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        Path("model.py").write_text(MODEL)
        Path("joint.yaml").write_text(FILE)
        ended(start("out"))
        expected = whole("out")
        for name in sys.argv[1:] or checks:
            checks[name](expected)
            print(f"{name}: passed", flush=True)


if __name__ == "__main__":
    main()
