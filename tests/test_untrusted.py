"""Somebody else's file runs only the code that it declares, and the names in it stay text."""

import csv
import json
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from sbml_text import DECAY, sbml

from couplers import Agree
from metamodel import InputError, Metamodel, Network, Variable, read_models
from metamodel.cli.commands import graph
from metamodel.files import write_table
from metamodel.formulas import Name
from metamodel.report import Report

CODE = "__import__('pathlib').Path('ran').touch()"
SCRIPT = f"{CODE}\ndef f(k=1.0):\n    return k\n"
PLAIN = {"mean": 0, "sd": 1}


@pytest.fixture
def declaring(tmp_path, monkeypatch):
    """Writes a file with one model, beside a script that leaves a mark if it is run or imported."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("marking.py").write_text(SCRIPT, "utf-8")
    Path("m.xml").write_text(sbml(*DECAY).replace("<ci> k </ci>", f"<ci> {CODE} </ci>"), "utf-8")

    def declaring(model):
        Path("m.yaml").write_text(json.dumps({"models": {"m": model}}), "utf-8")
        return "m.yaml"

    return declaring


def network(**fields):
    return {"kind": "network", "variables": {"x": fields}}


@pytest.mark.parametrize("text", [CODE, "marking:f", "marking.py:f"])
def test_no_other_key_names_code(declaring, text):
    models = [
        {"kind": text},
        network(mean=text, sd=1),
        network(**PLAIN, unit=text),
        network(prior={"kind": text}),
        network(prior={"kind": "scipy", "name": text}),
        network(prior={"kind": "scipy", "name": "gamma", "arguments": {"a": text}}),
        {"kind": "ode", "states": {"x": 1}, "reactions": [{"scheme": "x -> 0", "rate": text}]},
        {"kind": "sbml", "file": "m.xml"},
        {"kind": "surrogate", "model": text},
        {"kind": "surrogate", "file": "marking.py"},
    ]
    for model in models:
        with pytest.raises(InputError):
            graph(declaring(model), Path("g.dot"))
    assert not Path("ran").exists()


def test_a_saved_surrogate_is_never_unpickled(declaring):
    class Marking:
        def __reduce__(self):
            return Path.touch, (Path("ran"),)

    np.savez("s.npz", about=np.array(Marking(), dtype=object))
    with pytest.raises(InputError, match=r"s\.npz"):
        read_models(declaring({"kind": "surrogate", "file": "s.npz"}))
    assert not Path("ran").exists()


def test_a_function_runs_once_it_is_in_a_metamodel(declaring):
    file = declaring({"kind": "function", "function": "marking.py:f", "outputs": ["y"]})
    read_models(file)
    assert not Path("ran").exists()
    Metamodel.read(file)
    assert Path("ran").exists()


class Tags(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.names, self.text = set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.names |= {tag, *dict(attributes)}

    def handle_data(self, data):
        self.text += data


def test_names_stay_text_in_diagnoses_and_rankings(tmp_path):
    one, other, name = (f'{sign}"><ours ours="$\\x$">{{0}}' for sign in "=@+")
    own = Variable(mean=1, sd=1, role="parameter", static=True)
    models = [Network(model, variables={name: own}) for model in (one, other)]
    same = Agree(Name(f"{one}.{name}"), Name(f"{other}.{name}"), sd=0.1, name=one)
    posterior = Metamodel(models, couplers=[same]).observe(f"{one}.{name}", 30, sd=1).infer()
    ranking = posterior.measure_next({f"{other}.{name}": 1})
    report = Report(posterior, [ranking.section()])
    report.write(tmp_path / "report.html")
    page = Tags((tmp_path / "report.html").read_text("utf-8"))
    assert "ours" not in page.names
    assert f"Measure {other}.{name}" in page.text

    for table in (posterior.diagnose().table(), report.information, report.sensitivity, ranking.table()):
        write_table(table, tmp_path / "t.csv")
        rows = list(csv.reader((tmp_path / "t.csv").read_text("utf-8").splitlines()))
        named = [cell for row in rows for cell in row if "ours" in cell]
        assert {len(row) for row in rows} == {table.shape[1]}
        assert named
        assert not any(cell.startswith(("=", "@", "+")) for cell in named)
