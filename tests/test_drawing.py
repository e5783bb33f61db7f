import os
import re
import subprocess
import sys
from typing import Literal
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.image import imread
from pygraphviz import AGraph

from couplers import Agree, Drive, Set
from metamodel import Clock, Evidence, InputError, Metamodel, Network, Switch, Variable
from metamodel.drawing import draw, model_colours
from metamodel.drawing.style import GREY, RED
from metamodel.formulas import Name, Number
from metamodel.graph import Coupler, Origin

SVG, XLINK = "{http://www.w3.org/2000/svg}", "{http://www.w3.org/1999/xlink}"
LEVELS = ("models", "variables")
pytestmark = pytest.mark.usefixtures("quiet")


@pytest.fixture
def quiet(capfd):
    """Graphviz and Pango report their troubles only on standard error."""
    yield
    assert capfd.readouterr().err == ""


def groups(drawing, kind):
    return [group for group in ElementTree.fromstring(drawing.svg).iter(f"{SVG}g") if group.get("class") == kind]


def words(group):
    return [text.text.replace("\xa0", " ") for text in group.iter(f"{SVG}text")]


def tooltip(group):
    return next(group.iter(f"{SVG}a")).get(f"{XLINK}title").replace("\xa0", " ")


def labels(drawing):
    return {group.find(f"{SVG}title").text: words(group) for group in groups(drawing, "node")}


def legend(drawing):
    return {word for group in groups(drawing, "node legend") for word in words(group)}


def nodes(drawing):
    graph = AGraph(string=drawing.dot)
    return {str(node): dict(node.attr) for node in graph.nodes()}


def edges(drawing):
    graph = AGraph(string=drawing.dot)
    return {(str(edge[0]), str(edge[1])): dict(edge.attr) for edge in graph.edges()}


def simple(name, mean=0, **fields):
    return Network(name, variables={"x": Variable(mean=mean, sd=1, **fields)})


def chain(count):
    variables = {"u": Variable(role="input", mean=0, sd=1), "x": Variable(mean="u", sd=1)}
    models = [Network(f"m{index}", variables=variables) for index in range(count)]
    return Metamodel(models, couplers=[Drive(f"m{index + 1}.u", f"m{index}.x") for index in range(count - 1)])


@pytest.fixture(scope="module")
def joint():
    body = Network(
        "body",
        switches={"ill": Switch(states={"no": {"base": 1}, "yes": {"base": 2}})},
        variables={
            "meal": Variable(role="input"),
            "k": Variable(mean=1, sd=0.1, role="parameter", static=True),
            "G": Variable(first={"mean": 0}, mean="base + k + meal + G[t-1]/2", sd=1, unit="mM", doc="glucose"),
            "I": Variable(first=[{"mean": 0}] * 3, mean="G[t-3]", sd=1),
        },
    )
    cell = Network("cell", variables={"G": Variable(role="input", unit="mM"), "S": Variable(mean="2*G", sd=1)})
    return Metamodel(
        [body, cell],
        time=Clock(count=6),
        references={"G": Variable(mean="body.G", sd=0.1, unit="mM")},
        couplers=[
            Set("body.meal", value=1),
            Drive("cell.G", "ref.G", sd=1),
            Agree("body.I", "cell.S", sd=5, timescale=1),
        ],
        evidence=[Evidence("ref.G", values={2: 4}, sd=1, name="assay")],
    )


def test_variables_are_drawn_by_role(joint):
    found = nodes(joint.draw())
    assert "dashed" in found["body.k"]["style"] and found["body.k"]["shape"] == "box"
    assert found["body.meal"]["color"] != "transparent" and "dashed" not in found["body.meal"]["style"]
    assert found["body.G"]["color"] == "transparent" and found["body.G"]["shape"] == "ellipse"
    assert found["ref.G"]["fillcolor"] == RED
    assert found["body.ill"]["shape"] == "hexagon"
    assert found["body.G"]["fillcolor"] != found["cell.S"]["fillcolor"]
    assert sorted(words(group)[0] for group in groups(joint.draw(), "cluster")) == ["body", "cell"]


def test_edges_are_those_of_the_graph(joint):
    found = edges(joint.draw())
    grey = {pair for pair, edge in found.items() if edge["color"] == GREY}
    assert grey == {
        *((f"body.{name}", "body.G") for name in ("ill", "k", "meal", "G")),
        *(("body.G", "body.I"), ("cell.G", "cell.S"), ("ref.G", ".evidence.0")),
    }
    red = {("body.G", "ref.G"), ("ref.G", "cell.G"), ("body.I", "cell.S"), (".couplers.0", "body.meal")}
    assert found.keys() - grey == red
    assert found["body.I", "cell.S"]["dir"] == "both"
    assert {pair for pair, edge in found.items() if edge.get("style")} == {("body.G", "body.G"), ("body.G", "body.I")}
    assert [words(group) for group in groups(joint.draw(), "edge") if words(group)] == [["t−3"]]


def test_a_drive_keeps_only_what_it_reads_of_the_model():
    model = Network("a", variables={"x": Variable(mean=0, sd=1), "y": Variable(mean="x", sd=1)})
    for mean, expected in (("own + b.x", {"a.x": GREY, "b.x": RED}), ("b.x", {"b.x": RED}), ("2*own", {"a.x": RED})):
        found = edges(Metamodel([model, simple("b")], couplers=[Drive("a.y", mean)]).draw())
        assert {source: edge["color"] for (source, _), edge in found.items()} == expected


def test_models_level_passes_through_references(joint):
    drawing = joint.draw(level="models")
    assert sorted(labels(drawing).values()) == [["assay"], ["body"], ["cell"], ["set"]]
    passed = sorted((group.find(f"{SVG}title").text, *words(group)) for group in groups(drawing, "edge"))
    assert passed == [
        (".couplers.0->body", "meal"),
        ("body->.evidence.0", "G"),
        ("body->cell", "G"),
        ("body->cell", "I, S"),
    ]


def test_models_that_share_only_a_reference_are_joined_by_it():
    couplers = [Drive("a.x", "ref.T"), Drive("b.x", "ref.T")]
    shared = Metamodel([simple("a"), simple("b")], references={"T": Variable(mean=0, sd=1)}, couplers=couplers)
    assert edges(shared.draw(level="models")).keys() == {("ref.T", "a"), ("ref.T", "b")}


@pytest.mark.parametrize(("count", "between_models"), [(3, 3), (5, 5)])
def test_an_agreement_of_several_meets_at_a_junction(count, between_models):
    names = "abcde"[:count]
    agreed = Metamodel([simple(name) for name in names], couplers=[Agree(*(f"{name}.x" for name in names), sd=1)])
    assert edges(agreed.draw()).keys() == {(f"{name}.x", ".couplers.0") for name in names}
    assert [edge["dir"] for edge in edges(agreed.draw(level="models")).values()] == ["both"] * between_models


def test_only_an_agreement_within_one_model_is_a_loop():
    models = [Network("a", variables=dict.fromkeys("xy", Variable(mean=0, sd=1))), simple("b")]
    for members, expected in ((("a.x + a.y", "b.x"), ("a", "b")), (("a.x", "a.y"), ("a", "a"))):
        assert edges(Metamodel(models, couplers=[Agree(*members, sd=1)]).draw(level="models")).keys() == {expected}


def test_a_plugins_coupler_is_drawn():
    class CommonCause(Coupler):
        kind: Literal["common"] = "common"

        def factors(self, scope, place):
            origin = Origin("coupler", "common cause", ("a.x", "b.x"), place)
            cause = scope.working_variable(scope["a.x"], None)
            yield from scope.define(origin, cause, [(Number(0.0), Number(1.0))])
            for name in origin.variables:
                yield from scope.define(origin, scope[name], [(Name(cause.name), Number(1.0))])

    caused = Metamodel([simple("a"), simple("b")], couplers=[CommonCause()])
    assert edges(caused.draw()).keys() == {(".couplers.0", "a.x"), (".couplers.0", "b.x")}
    assert edges(caused.draw(level="models")).keys() == {(".couplers.0", "a"), (".couplers.0", "b")}


def test_the_legend_has_only_what_occurs(joint):
    assert legend(Metamodel([simple("a")]).draw()) == {"output"}
    assert legend(joint.draw()) >= {"free parameter", "static", "switch", "set values", "agreement", "reference"}
    assert "in conflict" not in legend(joint.draw())


def test_tooltips_give_unit_doc_and_formula(joint):
    [tip] = [tooltip(group) for group in groups(joint.draw(), "node") if tooltip(group).startswith("body.G")]
    assert all(part in tip for part in ("(mM)", "glucose", "slice 1: mean 0", "body.G[t-1]/2, sd 1"))


@pytest.mark.parametrize(
    "text",
    [
        "a:b",
        'say "x"',
        "<b>x</b>",
        "a&b &amp; &#1;",
        "end\\",
        r"\N \n \G \l",
        "Ca²⁺ βγ",
        "a -> b; {c}",
        "-->]]>",
        "]",
        "%1",
    ],
)
def test_text_stays_text(text, tmp_path):
    variables = {text: Variable(mean=0, sd=1, doc=f"({text})"), "node": Variable(mean=Name(text), sd=1, doc="\x00\x1b")}
    odd = Metamodel(
        [Network(text, variables=variables, doc=text), simple("edge")],
        couplers=[Drive("edge.x", Name(f"{text}.{text}"), name=text)],
        evidence=[Evidence("edge.x", value=50, sd=1, name=f"{text}!")],
    )
    drawing = odd.draw()
    assert sorted(labels(drawing).values()) == sorted([[text], ["node"], ["x"], [f"{text}!"]])
    assert len(groups(drawing, "edge")) == len(edges(drawing)) == 3
    assert [text] in [words(group) for group in groups(drawing, "cluster")]
    assert any(f"({text})" in tooltip(group) for group in groups(drawing, "node"))
    assert any(tooltip(group).startswith(f"{text}\n") for group in groups(drawing, "edge"))
    assert text in [tooltip(group) for group in groups(drawing, "cluster")]
    drawing = odd.infer().draw(tmp_path / "odd.png", level="models")
    assert sorted(label[0] for label in labels(drawing).values()) == sorted([text, "edge", f"{text}!"])
    assert [text] in [words(group) for group in groups(drawing, "edge")]


def test_findings_are_written_at_both_levels():
    models = [simple("a", 0.5, role="parameter", lower=0), simple("b", -30), simple("c")]
    posterior = Metamodel(models, couplers=[Agree("a.x", "b.x", sd=0.1)]).observe("c.x", 0, sd=1).infer()
    fine, coarse = posterior.draw(level="variables"), posterior.draw(level="models")
    assert labels(fine)["a.x"] == ["x", "conflict", "shifted", "out of range"]
    assert labels(coarse)["a"] == ["a", "conflict: x", "shifted: x", "out of range: x"]
    assert labels(fine)["c.x"] == ["x"] and labels(coarse)["c"] == ["c"]
    for drawing in (fine, coarse):
        assert sum("conflict" in words(group) for group in groups(drawing, "edge")) == 1
        assert "failed" not in drawing.svg
    posterior.failure = "This result failed <a> & b."
    assert all("failed &lt;a&gt; &amp; b." in posterior.draw(level=level).svg for level in LEVELS)


def test_the_odd_one_out_of_an_agreement_is_marked():
    models = [*(simple(name) for name in "abcdefgh"), simple("odd", 7)]
    agreed = Metamodel(models, couplers=[Agree(*(model["x"] for model in models), sd=0.1)]).infer()
    for level in LEVELS:
        drawing = agreed.draw(level=level)
        assert labels(drawing)[".couplers.0"] == ["conflict"]
        thick = [source for (source, _), edge in edges(drawing).items() if float(edge["penwidth"]) > 2]
        assert thick == ["odd.x" if level == "variables" else "odd"]


def test_only_the_data_set_in_conflict_is_marked():
    wide = Metamodel([Network("a", variables={"x": Variable(mean=0, sd=100)})])
    named = wide.observe("a.x", [0] * 50, sd=1, name="many").observe("a.x", 4, sd=1, name="one")
    unrelated = named.replace(models=[*named.models.values(), simple("b")]).observe("b.x", 0, sd=1)
    found = labels(unrelated.infer().draw())
    assert found[".evidence.1"] == ["one", "conflict"] and found[".evidence.2"] == ["x data"]


def test_both_levels_fit_in_one_page(joint):
    pictures = [joint.draw(level=level).svg for level in LEVELS]
    ids = re.findall(r' id="([^"]*)"', "".join(pictures))
    assert len(ids) == len(set(ids)) > 20
    assert all(svg.startswith("<svg") and "viewBox" in svg and "max-width:100%" in svg for svg in pictures)
    assert joint.draw()._repr_svg_() == joint._repr_svg_() == pictures[1]


def test_formats(joint, tmp_path):
    drawing = joint.draw()
    for suffix, start in ((".svg", b"<svg"), (".PNG", b"\x89PNG"), (".pdf", b"%PDF"), (".dot", b"digraph")):
        drawing.save(path := tmp_path / "new" / f"graph{suffix}")
        assert path.read_bytes().startswith(start)
    assert b"/FontFile" in (tmp_path / "new" / "graph.pdf").read_bytes()


def test_bad_requests_name_the_fix(joint, tmp_path):
    with pytest.raises(InputError, match=r"graph\.jpg.*\.svg, \.png, \.pdf, \.dot"):
        draw(joint, tmp_path / "graph.jpg")
    with pytest.raises(InputError, match="Did you mean 'models'"):
        draw(joint, level="model")
    assert not list(tmp_path.iterdir())
    (tmp_path / "folder.svg").mkdir()
    with pytest.raises(InputError, match="cannot write"):
        draw(joint, tmp_path / "folder.svg")


def test_letters_are_drawn_with_no_dot_and_no_fonts_installed(tmp_path):
    script = (
        "from metamodel import Metamodel, Network, Variable\n"
        "from metamodel.drawing import fonts\n"
        "fonts.FOLDERS = ()\n"
        "for name in 'αβ':\n"
        "    Metamodel([Network('a', variables={name: Variable(mean=0, sd=1)})]).draw(f'{ord(name)}.png')"
    )
    environment = os.environ | {"PATH": "", "XDG_CACHE_HOME": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
    alpha, beta = (imread(path)[..., :3] for path in tmp_path.glob("*.png"))
    assert alpha.shape == beta.shape and 30 < np.count_nonzero(abs(alpha - beta).max(axis=2) > 0.4) < 1000


def test_a_long_chain_is_folded_into_a_page():
    long = chain(100)
    drawing = long.draw()
    _, _, width, height = map(float, ElementTree.fromstring(drawing.svg).get("viewBox").split())
    assert labels(drawing).keys() == long.models.keys() and len(groups(drawing, "edge")) == 99
    assert max(width, height) < 1400


def test_a_hub_with_many_models_is_drawn():
    couplers = [Drive(f"m{index}.x", "m0.x") for index in range(1, 60)]
    drawing = Metamodel([simple(f"m{index}") for index in range(60)], couplers=couplers).draw()
    assert (len(labels(drawing)), len(groups(drawing, "edge"))) == (60, 59)


def test_what_would_take_long_is_refused():
    variables = {f"x{i}": Variable(mean="+".join(["0", *(f"x{j}" for j in range(i))]), sd=1) for i in range(50)}
    dense = Metamodel([Network("a", variables=variables)])
    with pytest.raises(InputError, match="level 'models'"):
        dense.draw(level="variables")
    assert labels(dense.draw()) == {"a": ["a"]}
    with pytest.raises(InputError, match="to_networkx"):
        chain(601).draw()


def test_model_colours():
    colours = model_colours(chain(10))
    assert len(set(colours.values())) == 10 and all(re.fullmatch("#[0-9a-f]{6}", one) for one in colours.values())
    assert colours["m3"] in chain(10).draw().svg


def test_gsis(shared):
    posterior = Metamodel.read(shared / "models" / "gsis.yaml").infer()
    drawing = posterior.draw()
    assert labels(drawing).keys() == {*posterior.graph.series, ".evidence.0", ".evidence.1"}
    assert "conflict" in labels(drawing)["postprandial.S"]
    assert max(map(float, ElementTree.fromstring(drawing.svg).get("viewBox").split())) < 1200
    assert {pair for pair in edges(posterior.draw(level="models")) if "." not in pair[1]} == {
        *(("postprandial", "exocytosis"), ("postprandial", "signaling"), ("pancreas", "postprandial")),
        *(("exocytosis", "pancreas"), ("signaling", "pancreas"), ("screening", "signaling")),
        ("metabolism", "signaling"),
    }
