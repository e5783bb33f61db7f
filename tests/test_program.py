import json
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from metamodel import InputError, read_models
from metamodel.input_models.batch import FailedRunsWarning, SimulationError
from metamodel.input_models.program import Program
from metamodel.input_models.program_text import filled, placeholders

posix = pytest.mark.skipif(os.name != "posix", reason="uses signals")
PYTHON = [sys.executable, "-S", "-c"]
ECHO = "import sys; print('y'); print(sys.argv[1])"
# The program and its child each leave a file that is named after its process.
FAMILY = """
import os, sys, time
os.fork()
open(os.path.join(sys.argv[1], str(os.getpid())), "w")
time.sleep(60)
"""


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def program(code, *arguments, **fields):
    return Program("p", [*PYTHON, code, *arguments], **{"outputs": ["y"], "scratch": "scratch"} | fields)


def printing(text, **fields):
    return program("import sys; sys.stdout.buffer.write(sys.argv[1].encode())", text, **fields)


def eventually(condition):
    deadline = time.monotonic() + 40
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def all_ended(folder):
    pids = ",".join(file.name for file in folder.iterdir())
    states = subprocess.run(["ps", "-o", "stat=", "-p", pids], capture_output=True, text=True).stdout.split()
    return all(state.startswith("Z") for state in states)


def test_numbers_arrive_exactly_and_equal_ones_give_equal_results():
    """Field case 11."""
    values = [0.1 + 0.2, -1e-300 / 3, 0.1 + 0.2]
    assert program(ECHO, "{{k}}", parameters={"k": 1}).simulate({"k": values}).y.values.tolist() == values
    assert not list(Path("scratch").iterdir())


def test_replicates_differ_and_repeat_on_any_workers():
    """Field case 13."""
    seeded = program(ECHO, "{{seed}}")
    expected = seeded.simulate(runs=5).y
    assert seeded.stochastic and len(set(expected.values)) == 5
    with ThreadPoolExecutor(1) as threads, ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        assert all((seeded.simulate(runs=5, executor=executor).y == expected).all() for executor in (threads, pool))


def test_text_stays_text(tmp_path):
    words = ["$(touch x); `touch x` > x", "*", "a b", "", "$HOME", "~", "{k}", "'\"", "x" * 5000]
    code = "import json, sys; json.dump(sys.argv[2:], open(sys.argv[1], 'w')); print('y\\n1')"
    program(code, str(tmp_path / "seen"), *words).simulate()
    assert json.loads(Path("seen").read_text()) == words


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{{k}} {{ k }} {{k:6.2f}} {{n}} {{n:03d}} {{Ca²⁺ in}}", "0.5 0.5   0.50 3.0 003 1e-09"),
        ('{"a": {"b": {{k}}}} {{{k}}}', '{"a": {"b": 0.5}} {0.5}'),
        ("{k} $k ${k} %s \\1 {{1, 2}, {3}} {{}} {{7}} {{k.real}} {{k + 1}} {{!a || b}}", None),
        ("{{!k}} {{!other}}", "{{k}} {{other}}"),
    ],
)
def test_only_our_placeholders_are_filled(text, expected):
    values = {"k": 0.5, "n": 3.0, "Ca²⁺ in": 1e-9}
    placeholders(text, values)
    assert filled(text, values) == (expected or text)


def test_a_count_is_never_rounded():
    with pytest.raises(SimulationError, match=r"needs a whole number, but n is 2\.5"):
        program(ECHO, "{{n:d}}", parameters={"n": 2.5}).simulate()


def test_templates_files_inputs_and_times_reach_the_folder(tmp_path):
    Path("model.in").write_bytes(b"\xb5 = {{k}}\r\n{{u}} {{times}} {{until}}")
    Path("data").mkdir()
    Path("data/x").write_text("7")
    code = """
import os
first, second = open("in/model.cfg", "rb").read().split(b"\\r\\n")
table, times, until = second.split()
assert (first, until, open(times).read()) == (b"\\xb5 = 2.0", b"4.0", "0.0\\n4.0\\n")
assert open(table).read() == "time,value\\n0.0,5.0\\n1.0,5.0\\n2.0,6.0\\n4.0,6.0\\n"
print("y", open("data/x").read() + os.environ["DIGIT"], sep="\\n", file=open("out.csv", "x"))
"""
    fields = {"parameters": {"k": 2}, "inputs": {"u": {"values": {1: 5, 2: 6}, "beyond": "hold"}}}
    fields |= {"templates": {"in/model.cfg": "model.in"}, "files": ["data"], "environment": {"DIGIT": "1"}}
    assert program(code, results="out.csv", **fields).simulate(times=[0, 4], runs=2).y.values.tolist() == [71, 71]


@pytest.mark.parametrize(
    "text",
    [
        "time (s),y (uM),other\n0,0,a\n120,4000,b\n",
        "Starting\n# time y\n0 0\n2 4\n# done\n",
        "t_s;Y [M]\r\n0;0\r\n120;0,004\r\n",
        "y,time\n0,0\n4,1.999999\n",
    ],
)
def test_results_are_converted_and_interpolated(text):
    result = printing(text, outputs={"y": {"unit": "mM"}}, time_unit="min").simulate(times=[0.5, 2])
    np.testing.assert_allclose(result.y, [[1, 4]], rtol=1e-6)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "the file is empty"),
        ("0,1\n2,3", "no header"),
        ("time,y\n", "no rows"),
        ("time,yy\n0,1\n2,3", "Did you mean 'yy'"),
        ("time,y\n0,1\n1,3", "run from 0 to 1, but 0 to 2 were asked for"),
        ("time,y\n1,1\n2,3", "run from 1 to 2"),
        ("time,y\n0,1\n2,3\n2,4", "line 4: the times must increase"),
        ("time,y\n0,1\n1,nan\n2,3", "y is NaN or infinite"),
        ("time,y\n0,1\n2,*****", "line 3: .* not a number"),
        ("step,y\n0,1\n1,2\n2,3", "no column 'time'"),
        ("time,y (kg)\n0,1\n2,3", "column 'y': cannot convert kg to mM"),
    ],
)
def test_results_that_cannot_be_trusted_fail_the_run(text, cause):
    with pytest.raises(SimulationError, match=cause):
        printing(text, outputs={"y": {"unit": "mM"}}).simulate(times=[0, 1, 2])


def test_a_failed_run_keeps_its_folder_and_quotes_stderr():
    code = "import sys; print('y\\n1'); sys.argv[1] == '0.0' and sys.exit('noise ' * 50_000 + 'no mesh')"
    with pytest.warns(FailedRunsWarning):
        status = program(code, "{{k}}", parameters={"k": 1}).simulate({"k": [1, 0, 2]}).status.values
    (folder,) = Path("scratch").absolute().iterdir()
    assert status[0] == status[2] == "ok"
    assert status[1].startswith("exit status 1; stderr ends: ...") and status[1].endswith(f"no mesh (see {folder})")
    with pytest.raises(SimulationError, match=r"wrote no out\.csv"):
        program("pass", results="out.csv").simulate()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"command": "sim -k '1 2'"}, r"list of arguments: \['sim', '-k', '1 2'\]"),
        ({"command": []}, "expected a list"),
        ({"command": ["sim", 1.10]}, "command.1: .* in quotes"),
        ({"command": ["no-such-simulator"]}, "no-such-simulator was not found"),
        ({"command": [*PYTHON, "{{sede}}"]}, "command.3: unknown placeholder 'sede'. Did you mean 'seed'"),
        ({"command": [*PYTHON, "{{until}}"]}, "needs times"),
        ({"templates": ["model.in"], "parameters": {"rate": 1}}, "templates.model.in: .* Did you mean 'rate'"),
        ({"parameters": {"k": 1}}, "parameters.k: the program is never given this"),
        ({"templates": ["absent.in"]}, "cannot read"),
        ({"files": ["absent.in"]}, "no such file"),
        ({"files": ["a/x", "b/x"]}, "same name"),
        ({"files": ["model.in"], "results": "model.in"}, "both given to the program and written"),
        ({"templates": {"../x": "model.in"}}, "not inside"),
        ({"results": "/x.csv"}, "not inside"),
        ({"outputs": []}, "'outputs' is missing"),
    ],
)
def test_mistakes_are_one_error_before_anything_runs(fields, message):
    Path("model.in").write_text("{{rte}}")
    with pytest.raises(InputError, match=message) as caught:
        Program("p", **{"command": [*PYTHON, "pass"], "outputs": ["y"]} | fields).simulate(runs=3)
    assert not isinstance(caught.value, SimulationError)


def test_a_change_to_any_part_gets_no_stale_result(tmp_path):
    def simulate(argument="0"):
        command = [*PYTHON[:2], tmp_path / "sum.py", argument]
        return Program("p", command, templates=["a"], files=["b"], outputs=["y"]).simulate(keep="kept")

    script = "import sys; print('y'); print(int(open('a').read()) + int(open('b').read()) + int(sys.argv[1]))"
    for name, text in (("a", "1"), ("b", "2"), ("sum.py", script)):
        Path(name).write_text(text)
    assert simulate().y == 3 and "1 kept" in simulate().engine and simulate("1").y == 4
    for name, text, expected in (("a", "5", 7), ("b", "6", 11), ("sum.py", "print('y\\n0')", 0)):
        Path(name).write_text(text)
        assert simulate().y == expected


def test_a_file_that_changes_in_mid_batch_fails_the_run(tmp_path):
    Path("data").write_text("1")
    with pytest.raises(SimulationError, match="changed during the batch"):
        program(f"open({str(tmp_path / 'data')!r}, 'a').write('2'); print('y\\n1')", files=["data"]).simulate()


@posix
def test_a_program_beside_its_file_is_written_back_and_can_move(tmp_path):
    Path("old").mkdir()
    Path("old/sim").write_text('#!/bin/sh\necho y; cat "$1"')
    Path("old/k.in").write_text("{{k}}")
    Path("old/p.yaml").write_text(
        "models:\n  p: {kind: program, command: [./sim, k.in], templates: [k.in], parameters: {k: 1}, outputs: [y]}"
    )
    model = read_models("old/p.yaml")["p"]
    with pytest.raises(InputError, match="is not executable"):
        model.simulate()
    Path("old/sim").chmod(0o755)
    for target in ("new.yaml", "out/new.yaml"):
        model.updated({"k": 4}).write(f"old/{target}")
    Path("old").rename("moved")
    assert [read_models(file)["p"].simulate().y for file in Path("moved").rglob("new.yaml")] == [4, 4]


@posix
def test_the_time_limit_kills_the_whole_group(tmp_path):
    (pids := tmp_path / "pids").mkdir()
    with pytest.raises(SimulationError, match="timed out after 1 s"):
        program(FAMILY, str(pids), timeout=1).simulate()
    assert len(list(pids.iterdir())) == 2
    eventually(lambda: all_ended(pids))


@posix
@pytest.mark.parametrize(
    ("executor", "stop"), [("None", "SIGINT"), ("ProcessPoolExecutor(1)", "SIGINT"), ("None", "SIGKILL")]
)
def test_stopping_a_batch_leaves_no_process(tmp_path, executor, stop):
    (pids := tmp_path / "pids").mkdir()
    script = f"""
import signal
from concurrent.futures import ProcessPoolExecutor
from metamodel.input_models.program import Program
signal.signal(signal.SIGINT, signal.default_int_handler)
model = Program("p", {[*PYTHON, FAMILY, str(pids)]!r}, outputs=["y"], scratch="scratch")
model.simulate(runs=1000, executor={executor})
"""
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.DEVNULL) as batch:
        eventually(lambda: len(list(pids.iterdir())) >= 2)
        batch.send_signal(getattr(signal, stop))
        assert batch.wait(30) == -getattr(signal, stop)
    eventually(lambda: all_ended(pids))
    assert stop == "SIGKILL" or not list(Path("scratch").iterdir())
