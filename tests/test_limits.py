"""Past each limit the refusal is quick and clear. Run as a script, this file tries them all under caps."""

import json
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest

from metamodel import InputError, Metamodel
from metamodel.data import read_table

resource = pytest.importorskip("resource")

MEMORY, SECONDS = 2**30, 60
"""Bytes of data for the process, and seconds on a core for all the cases together."""


def opened(variables, count=3, more=""):
    model = f"models:\n  m:\n    kind: network\n    variables: {{{variables}}}\n{more}"
    return read(f"time: {{count: {count}}}\n{model}")


def read(text):
    Path("m.yaml").write_text(text, "utf-8")
    return Metamodel.read("m.yaml")


def with_mean(mean):
    return opened(f'a: {{mean: 1, sd: 1}}, x: {{mean: "{mean}", sd: 1}}')


def several(count):
    return ", ".join(f"x{index}: {{mean: 0, sd: 1}}" for index in range(count))


def table(text):
    Path("t.csv").write_text(text, "utf-8")
    return read_table("t.csv")


def sparse(name):
    with Path(name).open("wb") as stream:
        stream.truncate(201_000_000)
    return name


def workbook(cell):
    import openpyxl

    book = openpyxl.Workbook()
    book.active["A1"] = book.active[cell] = "value"
    book.save("t.xlsx")
    return read_table("t.xlsx")


def inflating():
    with zipfile.ZipFile("t.xlsx", "w") as archive:
        archive.writestr("sheet", "")
        archive.getinfo("sheet").file_size = 10**9
    return read_table("t.xlsx")


ALIASES = "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [{f'*a{n},' * 9}]}}\n" for n in range(15))
SWITCHES = "    switches:\n" + "".join(
    f"      s{n}: {{states: {{a: {{c{n}: 0}}, b: {{c{n}: 1}}}}}}\n" for n in range(40)
)
CASES = {
    "file": (lambda: Metamodel.read(sparse("m.yaml")), "larger than 2 MB"),
    "aliases": (lambda: read(ALIASES), "aliases expand this to more than 2,000,000"),
    "nesting": (lambda: read("a: " + "[" * 10**6), "nested more than 40 deep"),
    "long formula": (lambda: with_mean("a+" * 50_000 + "a"), "longer than 100,000 characters"),
    "longest formula": (lambda: with_mean("a+" * 49_999 + ")"), "expected a number, a name or ("),
    "deep formula": (lambda: with_mean("(" * 40_000 + "a" + ")" * 40_000), "nested more than 60 deep"),
    "deep product": (lambda: with_mean("(" * 30 + "a" + ("*2" * 28 + ")") * 30), "nested more than 60 deep"),
    "slices": (lambda: opened(several(1), 10**12), "time.count: should be less than or equal to 10000000"),
    "nodes": (lambda: opened(several(100), 10**7), "more than 20,000,000"),
    "switches": (lambda: opened(several(1), more=SWITCHES).infer(), "more than 256 combinations"),
    "unrolled": (lambda: opened(several(2), 10**6).to_networkx(unrolled=True), "above 1,000,000"),
    "drawing": (lambda: opened(several(601)).draw(level="variables"), "too long to draw"),
    "table": (lambda: read_table(sparse("t.csv")), "limit for a table is 200 MB"),
    "rows": (lambda: table("time,value\n" + "1,1,1,1\n" * 5_000_000), "more than 20,000,000 cells"),
    "blank rows": (lambda: table("value" + "\n" * 21_000_000), "more than 20,000,000 cells"),
    "ragged rows": (lambda: table("time,value" + "," * 10**5 + "\n1,1" * 10**4), "more than 20,000,000 cells"),
    "stray cell": (lambda: workbook("XFD1048576"), "more than 20,000,000 cells"),
    "unzipped": (inflating, "limit for a table is 200 MB"),
}


@pytest.fixture(scope="module")
def refusals(tmp_path_factory):
    done = subprocess.run(
        [sys.executable, __file__], cwd=tmp_path_factory.mktemp("limits"), capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("case", CASES)
def test_the_refusal_is_quick_and_names_the_limit(refusals, case):
    message, seconds = refusals[case]
    assert CASES[case][1] in message
    assert len(message) < 400
    assert seconds < 5


if __name__ == "__main__":
    # The libraries have been imported, with buffers for as many threads as the machine has cores.
    status = Path("/proc/self/status")
    held = int(status.read_text().split("VmData:")[1].split()[0]) * 1024 if status.exists() else 0
    if held:
        resource.setrlimit(resource.RLIMIT_DATA, (held + MEMORY, held + MEMORY))
    resource.setrlimit(resource.RLIMIT_CPU, (SECONDS, SECONDS))
    found = {}
    for case, (attempt, _) in CASES.items():
        start, message = time.process_time(), "accepted"
        try:
            attempt()
        except InputError as error:
            message = str(error)
        found[case] = message, time.process_time() - start
    print(json.dumps(found))
