"""Reading and writing metamodel files, and writing tables."""

import csv
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
import pytest

from couplers import Agree, Drive, Set
from metamodel import Clock, Dataset, InputError, Metamodel, Network, Switch, Variable
from metamodel.files import syntax, write_table

STORED = Path(__file__).parent / "stored"
SMALL = """\
time: {step: 1, count: 3}
models:
  a:
    kind: network
    constants: {gain: 2}
    variables:
      x: &plain {mean: 1, sd: 1}
      y: *plain
      z: {first: {mean: 0}, mean: "gain*z[t-1]", sd: 1}
evidence:
  - {variable: a.x, values: {0: 1, 0.5: 2}, sd: 1}
"""


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(text, overrides=None):
        Path("m.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return Metamodel.read("m.yaml", overrides)

    return read


def one_model(*variables):
    return "models:\n  a:\n    kind: network\n    variables:\n" + "".join(f"      {line}\n" for line in variables)


def reloaded(metamodel, path):
    metamodel.write(path)
    return Metamodel.read(path)


def test_stored_file_of_format_1_gives_its_stored_results():
    found = Metamodel.read(STORED / "format-1.yaml").infer().marginals()
    stored = pd.read_csv(STORED / "results-1" / "marginals.csv")
    assert list(found["variable"]) == list(stored["variable"])
    np.testing.assert_allclose(found[["time", "mean", "sd"]], stored[["time", "mean", "sd"]], rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("name", ["beta", "gamma", "lambda", "S", "I", "E", "N", "NO", "on", "true", "null", "Ca²⁺"])
def test_any_name_is_a_variable_like_any_other(read, name):
    metamodel = read(one_model(f"{name}: {{mean: 3, sd: 1}}", f"twice: {{mean: 2*{name}, sd: 0}}"))
    again = reloaded(metamodel, "again.yaml")
    assert list(again.models["a"].variables) == [name, "twice"]
    assert again.infer().mean("a.twice") == pytest.approx(6)


def test_keys_names_and_notes_stay_as_written(read):
    text = one_model("1: {mean: 1, sd: 1, doc: 2024-01-02}", "010: {mean: 1, sd: 1, doc: 1.50}", "~: {mean: 1, sd: 1}")
    metamodel = read(f"name: 2024-01-02\n{text}    switches:\n      s: {{states: {{01: {{}}, 1: {{}}}}, value: 01}}\n")
    assert metamodel.name == "2024-01-02"
    assert {name: v.doc for name, v in metamodel.models["a"].variables.items()} == {
        "1": "2024-01-02",
        "010": "1.50",
        "~": "",
    }
    assert metamodel.models["a"].switches["s"].value == "01"


def test_a_file_saved_on_windows_is_read(read, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "x.csv").write_text("value\n3\n")
    text = one_model("x: {mean: 1, sd: 1}") + "evidence:\n  - {variable: a.x, file: data\\x.csv, sd: 1}\n"
    assert read(text.replace("\n", "\r\n").encode("utf-8-sig")).infer().mean("a.x") == pytest.approx(2)


def test_merge_keys_and_empty_sections(read):
    text = one_model("x: &base {mean: 1, sd: 2}", "y: {mean: 5, <<: *base}") + "couplers:\n#  - later\n"
    assert read(text).models["a"].variables["y"] == Variable(mean=5, sd=2)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (one_model("x: {mean: x[t-1], sd: 1}"), r'line 5: .* needs quotes. Write mean: "x\[t-1\]"'),
        (one_model("x: {sd: 1, mean: 2*x[t-1] + 1}"), r'line 5: .*Write mean: "2\*x\[t-1\] \+ 1"'),
        (one_model("x: {mean: 1,5, sd: 1}"), "line 5: the comma in 1,5 ends the value. Write 1.5"),
        (one_model("x:", "  mean: 1,5", "  sd: 1"), "line 6: .*a decimal point"),
        (one_model("x: {mean: max(1, 2), sd: 1}"), "line 5: .*quotes round a value that has a comma"),
        (one_model("x: {mean:1, sd: 1}"), "line 5: 'mean:1' has no space after its colon"),
        (one_model("x:", "  mean:1", "  sd: 1"), "line 6: .*no space after its colon"),
        (one_model("x: {mean: 1, sd: 1", "y: {mean: 1, sd: 1}"), "line 6: .*starts on line 5. Close each bracket"),
        (one_model("x: {mean: 1, sd: 1}", "x: {mean: 2, sd: 1}"), "line 6: 'x' is given twice, here and on line 5"),
        (one_model("1: {mean: 1, sd: 1}", "'1': {mean: 2, sd: 1}"), "line 6: '1' is given twice"),
        (one_model("x: {mean: 1, sd: 1, first: {sd: -1}}"), r"line 5: models.a.variables.x.first.sd: an sd cannot"),
        (one_model("x: {mean: .nan, sd: 1}"), "line 5: .*not a finite number"),
        (one_model("x: {mean: !!int one, sd: 1}"), "line 5: cannot read 'one' as int"),
        (one_model("x: *nowhere"), "line 5: .*undefined alias"),
        (one_model("[x]: {mean: 1, sd: 1}"), "line 5: a key must be a name"),
        (SMALL.replace("{0: 1, 0.5: 2}", "{0: 1,5, 1: 2}"), "line 11: the comma in 1,5"),
        (SMALL.replace("{0: 1, 0.5: 2}", "[1,5, 2]"), r"line 11: \[1,5, 2\] may have decimal commas"),
        ("models:\n\ta: {}\n", "line 2: this line has a tab"),
        ("name:\u00a0x\nmodels: {}\n", "line 1: this line has a special space"),
        ("```yaml\n" + SMALL, "line 1: this line is a Markdown fence"),
        ('doc: "C:\\data"\n', "line 1: .*backslash"),
        ("doc: a\nname: \x1b[2J\n", "line 2: there is a control character"),
        (SMALL + "---\n" + SMALL, "line 12: a second document"),
        ("format: 2\nnovelty: 1\n", "line 1: format: the file is in format 2, but this release reads format 1"),
        ("format: one\n", "line 1: format: unknown format 'one'"),
        ("modles: {}\n", "line 1: modles: unknown key 'modles'. Did you mean 'models'"),
        ("", "the file is empty"),
        ("time,value\n0,1\n", "not a mapping"),
        ("name: a\ndoc: café\n".encode("cp1252"), "line 2: this is not UTF-8 text. Save the file as UTF-8"),
        (SMALL.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_fault_names_its_line_and_fix(read, text, expected):
    with pytest.raises(InputError, match=rf"^m\.yaml[,:] .*{expected}"):
        read(text)


def test_a_tag_builds_nothing(read):
    with pytest.raises(InputError, match=r"line 1: the tag python/object/apply:os\.mkdir is not allowed"):
        read("name: !!python/object/apply:os.mkdir [made]\n")
    assert not Path("made").exists()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(30)), "aliases expand"),
        ("a: &a [*a]", "nested more than 40 deep"),
        ("a: " + "[" * 50 + "]" * 50, "nested more than 40 deep"),
        ("a: " + "[" * 100_000, "nested more than 40 deep"),
        ("- " * 100_000, "nested more than 40 deep"),
        ("#" * (syntax.MAX_SIZE + 1), "larger than 2 MB"),
    ],
    ids=["aliases", "itself", "deep", "deeper", "indented", "large"],
)
def test_limits_are_enforced(read, text, expected):
    with pytest.raises(InputError, match=expected):
        read(text)


def test_overrides_change_and_add(read):
    overrides = {
        "time.count": "4",
        "models.a.constants.gain": 0.5,
        "models.a.variables.x.sd": "3",
        "models.a.variables.x.first.mean": "7",
        "models.a.variables.z.mean": "gain*z[t-1] + 1",
        "evidence.0.values.0.5": "9",
        "couplers.0": "{kind: set, target: a.y, value: 2}",
    }
    metamodel = read(SMALL, overrides)
    network = metamodel.models["a"]
    assert network.variables["x"] == Variable(mean=1, sd=3, first={"mean": 7})
    assert network.variables["y"] == Variable(mean=1, sd=1), "an override must not pass through an alias"
    assert list(metamodel.evidence[0].values.values) == [1, 9]
    assert metamodel.infer().mean("a.z") == pytest.approx([0, 1, 1.5, 1.75])
    assert metamodel.couplers == (Set("a.y", value=2),)


@pytest.mark.parametrize(
    ("path", "value", "expected"),
    [
        ("models.a.constants.gian", "1", "Did you mean 'gain'"),
        ("models.b.constants.gain", "1", "Choose from a"),
        ("models.a.constnts.gain", "1", "Did you mean 'constants'"),
        ("models.a.variables.x.sdd", "1", "Did you mean 'sd'"),
        ("tme.count", "1", "Did you mean 'time'"),
        ("evidence.3.sd", "1", "evidence is a list of 1, with no entry '3'"),
        ("time.count.more", "1", "time.count is one value"),
        ("time..count", "1", "empty part"),
        ("time.count", "many", "valid integer"),
        ("models.a.variables.z.first.sd", "-1", "cannot be negative"),
        ("models.a.variables.x", "{mean: 1, sd: -1}", "cannot be negative"),
        ("models.a.variables.x", "{mean: 1", "read as YAML"),
    ],
)
def test_a_fault_in_an_override_names_it(read, path, value, expected):
    with pytest.raises(InputError, match=rf"^m\.yaml, --set {path}: .*{expected}"):
        read(SMALL, {path: value})


def test_a_reloaded_file_keeps_the_variance(tmp_path):
    network = Network("m", variables={"x": Variable(mean=1, sd=4), "y": Variable(mean="0.5*x", sd=3)})
    network.write(tmp_path / "m.yaml")
    assert Metamodel.read(tmp_path / "m.yaml").infer().sd("m.y") ** 2 == pytest.approx(13, rel=1e-14)


NAMES = ["on", "null", "1", "0x1F", "a b", "x: y", "#", "β²", "- z", "<<", "'", '"', "{", "a/b", "? q", "2024-01-02"]
NOTES = ["", "yes", "1.0", " padded ", "a: b # c", "two\nlines\n", "\t\x1b\x85\u2028", "*x", "😀", "~", "long " * 60]


def random_metamodel(rng):
    def number():
        return float(rng.normal() * 10.0 ** rng.integers(-9, 9))

    def note():
        return str(rng.choice(NOTES))

    clock = Clock(start=0.1, step=0.1, count=int(rng.choice([4, 70])), unit="min")
    a, b, x, y, z, k, one, two = map(str, rng.permutation(NAMES)[:8])
    states = {one: {k: number()}, two: {k: number()}}
    variables = {
        x: Variable(mean=number(), sd=abs(number()), static=True, role="parameter", doc=note()),
        y: Variable(mean=f"`{k}` - (`{x}` - `{y}`[t-2])/3", sd=0.1, first=[{"mean": 1}, {"mean": -2}], unit="mM"),
        z: Variable(role="input", unit="mg/dL", molar_mass="180.16 g/mol", lower=0),
    }
    first = Network(a, variables=variables, switches={"s": Switch(states=states)}, doc=note())
    inner = {name: Variable(mean="c", sd=abs(number()), unit="uM") for name in (x, y)}
    second = Network(b, constants={"c": number()}, variables=inner)
    count = int(rng.choice([3, 80]))
    data = Dataset(
        rng.normal(size=count),
        rng.choice(clock.times[1:-1], count) * 60 + rng.choice([0, 1.0], count),
        np.where(rng.random(count) < 0.3, np.nan, rng.random(count)) if rng.random() < 0.5 else None,
        unit="uM",
        time_unit="s",
    )
    couplers = [
        Set(first[z], values=rng.random(clock.count), doc=note()),
        Drive(second[x], first[z] / 7, sd="0.3 mM", first={"sd": 2}),
        Agree(first[y], second[y], sd=rng.random(), timescale="30 s"),
    ]
    joint = Metamodel([first, second], name=note(), doc=note(), time=clock, couplers=couplers)
    return joint.observe(first[y], data, sd=1).observe(first[x], rng.normal(size=count), sd=2)


@pytest.mark.filterwarnings("ignore::metamodel.inference.DiagnosticWarning")
@pytest.mark.parametrize("seed", range(25))
def test_random_metamodels_read_back_to_the_same_numbers(tmp_path, seed):
    metamodel = random_metamodel(np.random.default_rng(seed))
    again = reloaded(metamodel, tmp_path / "m.yaml")
    assert (again.name, again.doc, again.models) == (metamodel.name, metamodel.doc, metamodel.models)
    assert again.couplers[1:] == metamodel.couplers[1:]
    before, after = metamodel.infer(), again.infer()
    np.testing.assert_array_equal(after.after.means, before.after.means)
    np.testing.assert_array_equal(after.after.sds, before.after.sds)
    assert after.log_evidence == before.log_evidence


def test_a_table_is_found_from_the_new_place(tmp_path):
    metamodel = Metamodel.read(STORED / "format-1.yaml")
    again = reloaded(metamodel, tmp_path / "deep" / "er" / "m.yaml")
    assert again.evidence[0].file.samefile(STORED / "format-1.csv")
    assert again.infer().log_evidence == metamodel.infer().log_evidence


class Follow(Drive):
    kind: Literal["follow"] = "follow"


def test_a_plugin_keeps_its_kind(tmp_path):
    network = Network("a", variables={"x": Variable(mean=1, sd=1), "y": Variable(mean=1, sd=1)})
    Metamodel([network], couplers=[Follow("a.y", "a.x")]).write(tmp_path / "m.yaml")
    assert "{kind: follow, target: a.y, mean: a.x}" in (tmp_path / "m.yaml").read_text()


def test_a_write_that_fails_leaves_the_file_whole(read, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    metamodel = read(SMALL).observe("a.y", Dataset([1.0], [0], [0.5]))
    monkeypatch.setattr("metamodel.files.writing.write_table", full)
    with pytest.raises(InputError, match="No space left"):
        metamodel.write("m.yaml")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"m.yaml": SMALL}


def test_floats_in_a_table_read_back_exactly(tmp_path):
    values = np.random.default_rng(0).integers(0, 2**64, (25_000, 2), dtype=np.uint64).view(float)
    values[:2] = [[np.nan, np.inf], [-np.inf, 5e-324]]
    frame = pd.DataFrame({"a": values[:, 0], "n": np.arange(len(values)) - 5, "b": values[:, 1], "ok": True})
    write_table(frame, tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_text().startswith("a,n,b,ok\n,-5,inf,True\n")
    pd.testing.assert_frame_equal(
        pd.read_csv(tmp_path / "t.csv", converters=dict.fromkeys("ab", lambda cell: float(cell or "nan"))),
        frame,
        check_exact=True,
    )


def test_text_in_a_table_is_never_a_formula(tmp_path):
    cells = ["=1+1", "+x", "-x", "@x", "\t=x", "-1.5", -2, 'a,"b"\nc', "NaN β", None]
    write_table(pd.DataFrame({"=head": cells}), tmp_path / "t.csv")
    with (tmp_path / "t.csv").open(newline="", encoding="utf-8") as stream:
        found = [cell for [cell] in csv.reader(stream)]
    assert found == ["'=head", "'=1+1", "'+x", "'-x", "'@x", "'\t=x", "-1.5", "-2", 'a,"b"\nc', "NaN β", ""]
