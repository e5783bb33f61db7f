"""The generated plugin, and plugins that are broken. Packages are found as real ones are, by their metadata."""

import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from test_cli import command, refusal  # noqa: F401

from metamodel import Function, InputError, Uniform, plugins
from metamodel.extending import PluginWarning
from surrogates import convert

FAULTY = """
import sys
from typing import ClassVar, Literal

from metamodel import InputError
from metamodel.extending import Coupler
from surrogates.linear import Linear

class Eager(Linear):
    rank: ClassVar[float] = 0.5

class Objects(Eager):
    def objection(self, task): raise KeyError("oops")

class Fits(Eager):
    def fit(self, task, runs, tolerance, rng): return rng.random() and 1 / 0

class Exits(Eager):
    def fit(self, task, runs, tolerance, rng): sys.exit(3)

class Refuses(Eager):
    def fit(self, task, runs, tolerance, rng): raise InputError("too few runs. Give more.")

class Wires(Eager):
    def variables(self, task, state): return state["absent"]

class Unranked(Linear):
    rank: ClassVar[float] = "low"

class Needy(Eager):
    depth: int

class Unlearned(Fits):
    learned: ClassVar[bool] = False

class Unfinished(Coupler):
    kind: Literal["bad"] = "bad"

class Misnamed(Coupler):
    kind: Literal["other"] = "other"
    def factors(self, scope, place): return []
"""
MODULES = {"faulty": FAULTY, "leaves": "import sys\nsys.exit(0)", "lacks": "import no_such_library", "garbled": "def ("}


def forget():
    plugins.installed.cache_clear()
    plugins._claims.cache_clear()


@pytest.fixture
def install(tmp_path, monkeypatch):
    (site := tmp_path / "site").mkdir()
    for module, text in MODULES.items():
        (site / f"{module}.py").write_text(text)

    def install(package, groups):
        (info := site / f"{package.replace('-', '_')}-1.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {package}\nVersion: 1\n")
        sections = (f"[{group}]\n" + "".join(f"{k} = {v}\n" for k, v in own.items()) for group, own in groups.items())
        (info / "entry_points.txt").write_text("".join(sections))
        monkeypatch.syspath_prepend(site)
        forget()

    yield install
    forget()


@pytest.fixture
def run(command):  # noqa: F811
    return command


def line():
    return Function("line", lambda a: 2 * a + 1, parameters={"a": Uniform(0, 1)}, outputs=["y"])


def broken(listing):
    return [row for row in listing.splitlines() if "BROKEN" in row]


@pytest.mark.parametrize(
    ("value", "fault"),
    [
        ("lacks:X", "fails to load: ModuleNotFoundError: No module named 'no_such_library'"),
        ("garbled:X", "fails to load: SyntaxError"),
        ("leaves:X", "fails to load: it calls sys.exit(0)"),
        ("faulty:Absent", "fails to load: AttributeError"),
        ("faulty:Misnamed", "is not a kind of surrogate, which is a subclass of metamodel.extending.Kind"),
        ("faulty:sys", "is not a kind of surrogate"),
        ("faulty:Unranked", "has no rank"),
        ("faulty:Needy", "has no default for depth"),
        ("faulty:Objects", "fails in objection: KeyError: 'oops'"),
        ("faulty:Fits", "fails in fit: ZeroDivisionError"),
        ("faulty:Exits", "fails in fit: it calls sys.exit(3)"),
        ("faulty:Refuses", "refuses: too few runs. Give more."),
        ("faulty:Wires", "KeyError: 'absent'"),
    ],
)
def test_a_broken_kind_of_surrogate_is_named_and_changes_nothing_else(install, run, value, fault):
    without = convert(line()).fit()
    install("their-lab", {"metamodel.surrogates": {"bad": value}})
    listing = run("list")
    [row] = broken(listing.out)
    assert (listing.status, row.split()[0]) == (0, "bad")
    assert fault in row
    assert "Samplers" in listing.out

    with pytest.warns(PluginWarning, match="the plugin 'bad'") as caught:
        found = convert(line()).fit()
    assert fault in str(caught[0].message)
    assert (found.method, found.scores) == (without.method, without.scores)
    np.testing.assert_equal(found.state, without.state)
    with pytest.raises(InputError, match="the plugin 'bad'") as refused:
        convert(line(), "bad").fit()
    assert fault in str(refused.value)


@pytest.mark.parametrize(
    ("value", "fault"),
    [
        ("leaves:X", "sys.exit(0). Repair it, or uninstall their-lab."),
        ("faulty:Eager", "is not a kind of coupler"),
        ("faulty:Unfinished", "does not define factors"),
        ("faulty:Misnamed", "lacks the field kind: Literal['bad'] = 'bad'"),
    ],
)
def test_a_broken_coupler_stops_only_the_file_that_names_it(install, run, value, fault):
    install("their-lab", {"metamodel.couplers": {"bad": value}})
    assert fault in "".join(broken(run("list").out))
    message = refusal(run("graph", "pair.yaml", "--set", "couplers.0.kind=bad", "--out", "graph.dot"))
    assert message.startswith("pair.yaml")
    assert fault in message
    assert run("graph", "pair.yaml", "--out", "graph.dot").status == 0


def test_a_sound_kind_with_a_rank_takes_part_unless_it_learns_nothing(install, run, recwarn):
    install("their-lab", {"metamodel.surrogates": {"eager": "faulty:Eager", "unlearned": "faulty:Unlearned"}})
    assert convert(line()).method == "eager"
    assert not [one for one in recwarn if one.category is PluginWarning]
    listing = run("list").out
    assert "(from their-lab)" in listing
    assert not broken(listing)


def test_a_built_in_name_cannot_be_taken_over(install, run):
    install("a-lab", {"metamodel.surrogates": {"linear": "faulty:Fits"}})
    [row] = broken(run("list").out)
    assert "has the name of a built-in kind of surrogate, and is not used. Rename it, or uninstall a-lab." in row
    with pytest.warns(PluginWarning, match="a-lab"):
        assert convert(line(), "linear").predict({"a": 0.5})["y"].item() == pytest.approx(2)


def test_a_name_that_two_packages_claim_stands_for_neither(install, run):
    install("one-lab", {"metamodel.surrogates": {"twin": "faulty:Eager"}})
    install("other-lab", {"metamodel.surrogates": {"twin": "faulty:Fits"}})
    [row] = broken(run("list").out)
    assert "one-lab" in row
    assert "other-lab" in row
    with pytest.raises(InputError, match="same name"):
        convert(line(), "twin")
    with pytest.warns(PluginWarning, match="same name"):
        assert convert(line()).method == "linear"


@pytest.mark.parametrize("name", ["My-Lab_2", "a" * 30])
def test_a_generated_plugin_is_clean_and_listed_and_takes_over_nothing(install, run, monkeypatch, name):
    assert run("new-plugin", name).status == 0
    for task in (["check", "--extend-select", "B,E,I,UP"], ["format", "--check"]):
        ruff = subprocess.run([sys.executable, "-m", "ruff", *task, name], capture_output=True, text=True, check=False)
        assert ruff.returncode == 0, ruff.stdout
    monkeypatch.syspath_prepend(Path(name, "src").absolute())
    install(name, tomllib.loads(Path(name, "pyproject.toml").read_text())["project"]["entry-points"])
    listing = run("list").out
    assert (listing.count(f"(from {name})"), broken(listing)) == (3, [])
    parabola = Function("parabola", lambda a: a**2, parameters={"a": Uniform(-1, 1)}, outputs=["y"])
    assert convert(parabola, runs=16).method != f"{name}-quadratic"
    assert run("graph", f"{name}/example.yaml", "--out", "graph.dot").status == 0


@pytest.mark.parametrize(
    "name",
    ["", "../up", "a/b", "2fast", "two words", 'x"""', "a\nb", "lab\n", "$name", "läb", "a--b", "end-", "a" * 31],
)
def test_a_name_that_would_not_stay_text_is_refused(run, name):
    before = set(Path().iterdir())
    assert "cannot name a plugin" in refusal(run("new-plugin", name))
    assert set(Path().iterdir()) == before


@pytest.mark.parametrize("name", ["class", "json", "NumPy", "metamodel", "inputs", "bayesian-metamodel", "con"])
def test_a_name_that_is_taken_is_refused(run, name):
    assert "is taken" in refusal(run("new-plugin", name))
    assert not Path(name).exists()


def test_nothing_is_overwritten(run):
    Path("folder").mkdir()
    Path("folder/README.md").write_text("mine")
    Path("plain").write_text("mine")
    Path("link").symlink_to("nowhere")
    for name in ("folder", "plain", "link"):
        assert "exists already" in refusal(run("new-plugin", name))
    assert [path.read_text() for path in (*Path("folder").iterdir(), Path("plain"))] == ["mine", "mine"]
    assert not Path("nowhere").exists()


def test_a_full_disk_leaves_no_half_plugin(run, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_text", full)
    assert "No space left" in refusal(run("new-plugin", "my-lab"))
    assert not Path("my-lab").exists()
