"""Reading and writing SBML files, and the published ones against libroadrunner."""

# ruff: noqa: F811 (fixtures are imported)

import copy
import pickle

import numpy as np
import pytest
import roadrunner
from sbml_text import DECAY, T, event, function, initially, mathml, parameter, reaction, rule, sbml, species
from test_sbml import read  # noqa: F401

from metamodel import Metamodel
from metamodel.errors import InputError
from metamodel.files import read_models
from metamodel.formulas.units import conversion, parse_unit
from metamodel.priors import Normal
from metamodel.sbml import SbmlWarning, read_sbml, source, units

SPANS = {
    "BIOMD0000000072": 600,
    "BIOMD0000000117": 20,
    "BIOMD0000000145": 200,
    "BIOMD0000000341": 100,
    "BIOMD0000000373": 10_000,
    "BIOMD0000000379": 420,
    "kholodenko1": 120,
}
COMP = 'xmlns:comp="http://www.sbml.org/sbml/level3/version1/comp/version1" comp:required="true"'


def assert_agrees(path, times, columns):
    """With libroadrunner alone at tight tolerances, to 1e-5 of each species' range."""
    peer = roadrunner.RoadRunner(str(path))
    peer.integrator.relative_tolerance, peer.integrator.maximum_num_steps = 1e-12, 10**6
    peer.integrator.absolute_tolerance = [1e-18] * len(peer.integrator.getAbsoluteToleranceVector())
    ids = [*peer.model.getFloatingSpeciesIds(), *peer.model.getBoundarySpeciesIds()]
    assert set(columns) == set(ids)
    expected = np.array(peer.simulate(times=list(times), selections=[f"[{id}]" for id in ids]))
    for id, values in zip(ids, expected.T, strict=True):
        assert abs(np.ravel(columns[id]) - values).max() <= 1e-5 * np.ptp(values) + 1e-12 * abs(values).max(), (
            path.name,
            id,
        )


@pytest.mark.parametrize(("engine", "ran"), [("auto", "compiled"), ("roadrunner", "libroadrunner")])
def test_published_models_agree_with_libroadrunner(shared, engine, ran):
    assert {path.stem for path in (shared / "data/sbml").iterdir()} == SPANS.keys()
    for name, span in SPANS.items():
        path, times = shared / f"data/sbml/{name}.xml", np.linspace(0, span, 201)
        result = read_sbml(path, engine=engine).simulate(times=times)
        assert result.engine.startswith(ran)
        assert_agrees(path, times, result.data_vars)


def test_the_models_of_petab_problems_agree_too(shared):
    paths = {path.read_bytes(): path for path in (shared / "data/petab").rglob("*.xml")}.values()
    assert len(paths) > 10
    for path in paths:
        result = read_sbml(path).simulate(times=(times := np.linspace(0, 10, 51)))
        assert result.engine.startswith("compiled")
        assert_agrees(path, times, result.data_vars)


def test_published_files_are_written_back_whole(shared, tmp_path):
    for path in (shared / "data/sbml").iterdir():
        model = read_sbml(path)
        model.write(tmp_path / "same.xml")
        assert (tmp_path / "same.xml").read_bytes() == path.read_bytes()
        values = {name: own.value * 1.1 + 0.1 for name, own in model.parameters.items()}
        model.updated(values).write(tmp_path / "new.xml")
        assert {name: own.value for name, own in read_sbml(tmp_path / "new.xml").parameters.items()} == values


SAVED = {
    "plain": lambda text: text.encode(),
    "mark": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "latin": lambda text: text.replace("UTF-8", "ISO-8859-1").encode("latin-1"),
    "windows": lambda text: text.replace("UTF-8", "windows-1252").encode("cp1252"),
    "wide": lambda text: text.replace("UTF-8", "UTF-16").encode("utf-16"),
    "undeclared": lambda text: text.partition("\n")[2].encode(),
    "quotes": lambda text: text.replace('"', "'").replace(" value=", "\n value = ").encode(),
}


@pytest.mark.parametrize("saved", SAVED.values(), ids=SAVED)
def test_writing_changes_only_the_values(read, tmp_path, saved):
    def text(size, start, k, local, number):
        note = "Parameters", '<!-- <parameter id="k" value="0.5"/> µ -->'
        own = parameter("k", k, more='name="é &gt; 1"'), parameter("n", 1), parameter("same", "1.50E0")
        parts = species("A", start, "Amount"), note, *own, reaction("R", ["A"], [], "k*A", k=local)
        return saved(sbml(*parts, initially("n", number), size=f'size="{size}" constant="true"'))

    model = read(text(2, 3, 0.5, 1, "7"))
    assert model.parameters["k"].doc == "é > 1"
    model.updated({"cell": 4, "init(A)": 1e-9, "k": 1 / 3, "R:k": -2.5, "n": 0.25}).write(tmp_path / "m.xml")
    assert (tmp_path / "m.xml").read_bytes() == text(4, 1e-9, 1 / 3, -2.5, "0.25")
    model.replace(name="later").write(tmp_path / "m.xml")
    assert (tmp_path / "m.xml").read_bytes() == text(2, 3, 0.5, 1, "7")


def test_a_missing_value_can_be_given_and_written(read, tmp_path):
    read(sbml(species("A"), parameter("k"), parameter("unused"), DECAY[2]), parameters={"k": 2}).write(
        tmp_path / "m.xml"
    )
    assert read_sbml(tmp_path / "m.xml").parameters["k"].value == 2


def test_a_model_is_a_value(read):
    model = read(sbml(*DECAY), priors={"k": Normal(1, 0.1)}, parameters={"k": 0.7}, rtol=1e-9)
    assert (model.name, model.free, model.parameters["k"].nominal) == ("m", ("k",), 0.7)
    assert list(model.parameters) == ["init(A)", "cell", "k"]
    result = model.simulate(times=T)
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model)), model.replace(doc="")):
        assert other.simulate(times=T).identical(result)
    assert "cell" not in model.replace(inputs=["cell"]).parameters


def test_a_metamodel_file_holds_only_what_was_declared(read, tmp_path):
    model = read(sbml(*DECAY, parameter("u", 4)), priors={"k": Normal(1, 0.1)}, inputs=["u"]).updated({"init(A)": 7})
    Metamodel.model_construct(name="all", models={"m": model}).write(tmp_path / "m.yaml")
    assert "cell" not in (tmp_path / "m.yaml").read_text()
    again = read_models(tmp_path / "m.yaml")["m"]
    assert (again.parameters, again.inputs, again.declared["parameters"]) == (
        model.parameters,
        model.inputs,
        model.declared["parameters"],
    )
    assert again.simulate(times=T).identical(model.simulate(times=T))
    assert {name: own.model_fields_set for name, own in model.declared["parameters"].items()} == {
        "init(A)": {"value"},
        "k": {"prior"},
    }


def test_units_and_names_carry_over(read):
    def defined(id, *parts):
        rows = "".join('<unit kind="{}" scale="{}" multiplier="{}" exponent="{}"/>'.format(*part) for part in parts)
        return "UnitDefinitions", f'<unitDefinition id="{id}"><listOfUnits>{rows}</listOfUnits></unitDefinition>'

    known = (
        defined("nmol", ("mole", -9, 1, 1)),
        defined("minute", ("second", 0, 60, 1)),
        defined("odd", ("mole", 0, 7, 1)),
    )
    own = parameter("p", 1, more='units="rate" name="Uptake"'), parameter("q", 1, more='units="odd"')
    stated = 'substanceUnits="nmol" extentUnits="nmol" timeUnits="minute" volumeUnits="litre"'
    model = read(sbml(*known, defined("rate", ("metre", -6, 1, 2), ("second", 2, 36, -1)), *DECAY, *own, model=stated))
    found = [model.available[name].unit for name in ("A", "amount(A)", "R", "cell", "p", "q", "k")]
    assert found == ["nmol/L", "nmol", "nmol/min", "L", "um^2/h", None, None]
    assert (model.time_unit, model.parameters["p"].doc, model.parameters["init(A)"].unit) == ("min", "Uptake", "nmol/L")


def test_pint_reads_each_unit_as_it_is_meant():
    for kind, symbols in units.SYMBOLS.items():
        for symbol, size in symbols.items():
            assert conversion(symbol, kind.replace("item", "count")) == pytest.approx(size, rel=1e-12, abs=0), symbol
    for powers in ({}, {"s": -1}, {"m": 0.5, "s": -10, "L": 0}):
        parse_unit(units.spelled(powers))


def composed(definitions):
    inner = '<comp:listOfSubmodels><comp:submodel comp:id="sub" comp:modelRef="part"/></comp:listOfSubmodels>'
    return sbml(parameter("own", 1), root=COMP).replace("</model>", f"{inner}</model>\n{definitions}")


@pytest.mark.parametrize("external", [False, True])
def test_submodels_are_merged(read, tmp_path, external):
    (tmp_path / "part.xml").write_text(part := sbml(*DECAY))
    body = part.partition('<model id="m" >')[2].partition("</model>")[0]
    tag, rest = (
        ("ExternalModelDefinition", 'comp:id="part" comp:source="part.xml">')
        if external
        else ("ModelDefinition", f'id="part">{body}')
    )
    element = f"comp:{tag[0].lower()}{tag[1:]}"
    model = read(composed(f"<comp:listOf{tag}s><{element} {rest}</{element}></comp:listOf{tag}s>"))
    for engine in ("compiled", "roadrunner"):
        result = model.replace(engine=engine).simulate({"sub__k": 1}, times=T)
        assert result["sub__A"].values[0] == pytest.approx(3 * np.exp(-T))
    model.updated({"own": 2}).write(tmp_path / "new.xml")
    with pytest.raises(InputError, match="sub__k belongs to a submodel"):
        model.updated({"sub__k": 2}).write(tmp_path / "new.xml")


VARIABLE = parameter("x", 1, constant=False)
QUAL = 'xmlns:qual="http://www.sbml.org/sbml/level3/version1/qual/version1" qual:required="true"'
FAST = sbml(*DECAY).replace("version2", "version1").replace('version="2"', 'version="1"')


@pytest.mark.parametrize(
    ("text", "marker", "message"),
    [
        (
            sbml(VARIABLE, ("Rules", f"<algebraicRule>{mathml('x - 1')}</algebraicRule>")),
            "<algebraic",
            "algebraic rules",
        ),
        (sbml(*DECAY, VARIABLE, rule("x", "delay(A, 1)")), "delay", r"delay\(\) is not supported"),
        (FAST.replace("reversible=", 'fast="true" reversible='), "fast=", "R is a fast reaction"),
        (sbml(species("A"), reaction("R", ["A"], [], None)), "<reaction ", "R has no kinetic law"),
        (sbml(species("A"), parameter("k"), DECAY[2]), '<parameter id="k"', "k has no value"),
        (sbml(species("A", None)), "<species ", r"init\(A\) has no value"),
        (sbml(*DECAY, size='constant="true"'), "<compartment ", "cell has no value"),
        (
            sbml(species("A"), reaction("R", ['A constant="true"'], [], "1")),
            "<reaction ",
            "stoichiometry of A is missing",
        ),
        (sbml(*DECAY[:2], reaction("R", ["A"], [], "K*A")), "<reaction ", "unknown id 'K'. Did you mean 'k'"),
        (sbml(*DECAY, parameter("A", 1)), '<parameter id="A"', "A is declared on line"),
        (sbml(*DECAY, rule("k", "1")), "<assignmentRule", "k, which is constant"),
        (sbml(*DECAY, rule("A", "1", "rate")), "<reaction ", "A is constant or has a rule"),
        (sbml(VARIABLE, rule("x", "x + 1")), "<assignmentRule", "x → x is a cycle"),
        (sbml(VARIABLE, rule("x", "1"), event("time > 1", x="2")), "<event ", "x also has an assignment rule"),
        (sbml(function("f", "lambda(a, f(a))"), VARIABLE, rule("x", "f(1)")), "<assignmentRule", "f calls itself"),
        (sbml(parameter("k", "1,5")), "<parameter ", "not valid SBML"),
        (sbml(("Parameters", '<paramter id="k"/>')), "<listOfParameters", "'paramter' is not part"),
        (sbml(root=QUAL).replace("</model>", "<qual:listOfTransitions/></model>"), "<qual:", "needs the package qual"),
        (sbml(*DECAY).partition("<kineticLaw>")[0], "<reaction ", "the file ends inside <reaction>"),
        (sbml(parameter("k", 1, more='name="a & b"')), "a & b", "not valid XML"),
        ("\n<html><body/></html>", "<html", "not SBML: it starts with <html>"),
        ("", "", "the file is empty"),
        (sbml().replace("<sbml", '<!DOCTYPE sbml [<!ENTITY k "1">]>\n<sbml'), "DOCTYPE", "entities are not expanded"),
        (sbml(VARIABLE, rule("x", "y")).replace("<ci>", "<apply>" * 2000), "<apply>", "nested over 2,000 deep"),
    ],
    ids=lambda value: value if value and len(value) < 50 else "",
)
def test_faults_are_refused_with_their_line(read, text, marker, message):
    line = text.partition(marker)[0].count("\n") + 1 if marker else 1
    with pytest.raises(InputError, match=rf"m\.xml, line {line}: .*{message}"):
        read(text)


def test_files_that_cannot_be_read(read, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="line 8: this cannot be read as UTF-8"):
        read(sbml(parameter("k", 1, more='name="é"')).encode("latin-1"))
    with pytest.raises(InputError, match="no such file"):
        read_sbml(tmp_path / "absent.xml")
    monkeypatch.setattr(source, "MAX_SIZE", 100)
    with pytest.raises(InputError, match="larger than"):
        read(sbml(*DECAY))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"parameters": {"K": 1}}, "parameters.K: unknown parameter 'K'. Did you mean 'k'"),
        ({"priors": {"A": Normal(0, 1)}}, r"the parameter 'init\(A\)'"),
        ({"inputs": ["a"]}, "inputs.a: unknown parameter or species 'a'"),
        ({"inputs": ["R"]}, "R is a reaction"),
        ({"outputs": ["B"]}, "outputs.B: unknown output"),
        ({"outputs": {"A": "2*k"}}, "A is taken"),
        ({"outputs": {"y": "2*kk"}}, "unknown name 'kk'"),
    ],
)
def test_declarations_are_checked_against_the_file(read, options, message):
    with pytest.raises(InputError, match=message):
        read(sbml(*DECAY), **options)


def test_what_has_no_effect_is_said(read):
    with pytest.warns(SbmlWarning, match=r"line \d+: this constraint is not checked"):
        read(sbml(*DECAY, ("Constraints", f"<constraint>{mathml('A > 1')}</constraint>")))
    with pytest.warns(SbmlWarning, match="cell has no size"):
        model = read(sbml(species("A", 3, "Amount", only=True), size='constant="true"'))
    assert model.simulate(times=T)["A"].values == pytest.approx(3)
    other = 'xmlns:own="http://www.sbml.org/sbml/level3/version1/own/version1" own:required="false"'
    with pytest.warns(SbmlWarning, match="package own"):
        read(sbml(parameter("k", 1, more='own:colour="red"'), root=other))
