"""Whatever a formula or a metamodel file holds, it loads or gives an `InputError`. FUZZ=50 tries 50 times as many."""

import json
import os
import random
import shutil
from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
from sbml_text import DECAY, sbml

from metamodel import InputError, Metamodel, read_models
from metamodel.files.syntax import parse
from metamodel.formulas import evaluate, formula, names

EFFORT = int(os.environ.get("FUZZ", "1"))
STORED = Path(__file__).parent / "stored"
NETWORKS = (STORED / "format-1.yaml").read_text("utf-8")
COUPLED = """
time: {step: 1, count: 4, unit: min}
models:
  a:
    kind: network
    trust: 0.5
    variables:
      k: {role: parameter, static: true, mean: 1, sd: 0.1}
      r: {role: parameter, prior: {kind: log-normal, median: 0.2, sd_log: 0.5}}
      x: {mean: 5 + k*r, sd: 1, unit: mM, molar_mass: 180}
  b:
    kind: network
    time: {step: 2, count: 2, unit: min}
    variables:
      k: {role: parameter, static: true, mean: 2, sd: 0.1}
      u: {role: input, unit: uM}
      y: {mean: 3, sd: 1}
couplers:
  - kind: drive
    target: b.u
    mean: w*average(a.x, 1[min])
    parameters: {w: {kind: normal, mean: 1, sd: 0.5}}
    sd: {kind: half-normal, sd: 0.05}
  - {kind: pool, variables: [a.k, b.k], weights: [1, 2]}
  - {kind: agree, variables: ["at(a.x, 1)/at(a.x, 0)", "at(b.y, 0)"], sd: 0.1, scale: log}
evidence:
  - {variable: a.x, values: {0: [5, 6], 1.5: 4}, sd: 0.2, noise: student-t, freedom: 4}
  - {name: twice, observable: 2*a.x, value: 9, time: 1, sd: 0.2, transform: log, condition: {a.r: 0.5}}
"""
SIMULATORS = """
models:
  ode:
    kind: ode
    parameters:
      k: {kind: log-normal, median: 0.2, sd_log: 0.5}
      g: {value: 1.5, prior: {kind: uniform, lower: 0, upper: 2}, unit: 1/min}
      d: {kind: scipy, name: gamma, arguments: {a: 2, scale: 3}}
    inputs: {L: 10}
    states: {R: 1, RL: 0}
    reactions: [{scheme: L + R <-> RL, forward: k, backward: g}]
    outputs: {bound: d*RL}
    times: [0, 1, 2]
  sbml: {kind: sbml, file: model.xml, parameters: {k: {prior: {kind: normal, mean: 0.2, sd: 0.05}}}}
  table: {kind: table, data: {k: [1, 2], s: [a, b], y: [3, 4]}, parameters: [k], conditions: [s], outputs: [y]}
  function: {kind: function, function: "absent.py:f", parameters: {k: 0.5}, inputs: [u], outputs: [y]}
  program: {kind: program, command: [./absent, "{{k}}"], results: o.csv, parameters: {k: 1}, outputs: {y: {unit: mM}}}
  saved: {kind: surrogate, file: surrogate-1.npz, ranges: {}, tolerance: 0.1}
"""
SIGNS = [*"+-*/^(),[]{}`.:<=#&!|'\"%@?\\ \n\t\r\0é²−", "  ", "- ", ": ", "<<: ", "*a", "&a ", "!!", "---\n", "1e999"]
ODD = [
    *(None, True, 0, -1, 0.5, 3, 1e308, -1e308, 1e-320, 10**30, 10**400, "", " ", "x", "1/0", "0^-1", "1e308*1e308"),
    *("x[t-9999999]", "time", "own", "ref.x", "a.x", "tank.level", "5 mM", "1[s]^1e9", "log(-1)", "at(a.x, 1e300)"),
    *("mM", "degC", "m^99", "nan", "inf", "\0", "~nobody/x", "x" * 300, "=1+1", "format-1.csv", "."),
    *([], {}, [[]], [None], [1, "x"], [1, 2], {"x": None}, {"kind": "x"}, {"kind": []}, {"0": 1}, {"self": 1}),
]
ATOMS = ["a", "b[t-1]", "m.x", "`a b`", "β", "0", "2", "1e308", ".5e-3", "3[mM]", "time"]


def random_formula(rng, depth):
    shapes = ["({})", "-{}", "exp({})", "max({}, {})", "where({}, {}, {})", "at({}, 1)"]
    shapes += [f"{{}}{sign}{{}}" for sign in ("+", " - ", "*", "/", "^", "**", "<", " == ")]
    shape = rng.choice(shapes if depth and rng.random() < 0.8 else ATOMS)
    return shape.format(*(random_formula(rng, depth - 1) for _ in range(shape.count("{}"))))


def mistyped(text, rng):
    for _ in range(rng.randint(1, 3)):
        start, other = rng.randrange(len(text) + 1), rng.randrange(len(text) + 1)
        put = rng.choice(["", rng.choice(SIGNS), rng.choice(SIGNS), text[other : other + rng.randrange(30)]])
        text = text[:start] + put + text[start + rng.choice([0, 0, 1, 5]) :]
    return text


def slots(part):
    for key in list(part) if isinstance(part, dict) else range(len(part)) if isinstance(part, list) else ():
        yield part, key
        yield from slots(part[key])


def rearranged(data, rng):
    """Still YAML, but with a value, or a key, that is missing, odd or from elsewhere."""
    data = deepcopy(data)
    (parent, key), (other, its) = rng.choices(list(slots(data)), k=2)
    value = deepcopy(rng.choice(ODD) if rng.random() < 0.8 else other[its])
    match rng.randrange(8):
        case 0:
            del parent[key]
        case 1 if isinstance(parent, dict):
            parent[rng.choice([str(its), str(its), "self", "name", "", "a.b"])] = value
        case _:
            parent[key] = value
    return json.dumps(data)


def faults(read, texts):
    """The shortest text for each way to fail other than by a short `InputError`, and how many texts loaded."""
    found, loaded = {}, 0
    for text in texts:
        try:
            read(text)
            loaded += 1
        except Exception as error:
            if not (isinstance(error, InputError) and len(str(error)) < 1500):
                found[fault] = min(found.get(fault := repr(error)[:200], text), text, key=len)
    return found, loaded


def test_a_formula_is_refused_or_is_written_back_to_the_same_value():
    def read(text):
        tree = formula(text, windows=True)
        again = formula(str(tree), windows=True)
        assert names(again) == names(tree)
        if "at(" not in str(tree):
            values = {name.name: 1.5 for name in names(tree)}
            with np.errstate(all="ignore"):
                np.testing.assert_equal(evaluate(again, values), evaluate(tree, values))

    rng = random.Random(0)
    texts = [random_formula(rng, 4) for _ in range(1000 * EFFORT)]
    found, loaded = faults(read, [*texts, *(mistyped(text, rng) for text in texts)])
    assert not found
    assert len(texts) / 2 < loaded < 2 * len(texts)


@pytest.mark.parametrize("text", [NETWORKS, COUPLED, SIMULATORS], ids=["networks", "coupled", "simulators"])
def test_a_file_loads_or_is_refused_by_name(text, tmp_path):
    for name in ("format-1.csv", "surrogate-1.npz"):
        shutil.copy(STORED / name, tmp_path)
    (tmp_path / "model.xml").write_text(sbml(*DECAY), "utf-8")
    reader, file = read_models if text is SIMULATORS else Metamodel.read, tmp_path / "m.yaml"

    def read(text):
        file.write_text(text, "utf-8")
        try:
            with np.errstate(all="ignore"):
                reader(file)
        except InputError as error:
            assert str(error).startswith(str(file))
            raise

    read(text)
    rng, data = random.Random(0), parse(text)[0]
    texts = [mistyped(text, rng) if turn % 4 == 0 else rearranged(data, rng) for turn in range(32 * EFFORT)]
    found, loaded = faults(read, texts)
    assert not found
    assert 0 < loaded < len(texts)
