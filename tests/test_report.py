"""What a report says, and the files that it writes."""

import re
from base64 import b64decode
from html.parser import HTMLParser

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest

from couplers import Agree, Drive
from metamodel import Clock, Metamodel, Network, Switch, Variable
from metamodel.files.names import file_stems
from metamodel.report import Figure, Report, Section, Table
from metamodel.report.wording import estimate, number

MARKUP = "<script>alert('$x$')</script>"


class Page(HTMLParser):
    def __init__(self, report, folder):
        super().__init__()
        self.tags, self.links, self.headings, self.text = [], [], [], ""
        report.write(folder / "report.html")
        self.feed((folder / "report.html").read_text(encoding="utf-8"))
        self.images = [b64decode(link.split(",")[1]) for link in self.links if link.startswith("data:image")]

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for key, value in attributes if key.endswith(("src", "href"))]

    def handle_data(self, data):
        self.text += re.sub(r"\s+", " ", data)
        if self.tags and self.tags[-1] == "h2" and data.strip():
            self.headings.append(data)


def pair(gap=1.0):
    a = Network("a", variables={"x": Variable(mean=1, sd=1, role="parameter", unit="mM")})
    b = Network("b", variables={"x": Variable(mean=1 + gap, sd=1, unit="mM")})
    return Metamodel([a, b], couplers=[Agree("a.x", "b.x", sd=0)])


def tank(decay=1.0):
    variables = {
        "u": Variable(role="input", mean=0, sd=0.1),
        "leak": Variable(role="parameter", first={"mean": 1}, mean="leak[t-1]", sd=0.01),
        "level": Variable(
            first={"mean": 5}, mean=f"{decay}*level[t-1] + u - leak", sd=0.01, unit="m", lower=0, doc="water"
        ),
    }
    return Metamodel([Network("tank", variables=variables)], time=Clock(count=200, unit="s"))


def summary(metamodel):
    return Report(metamodel.infer()).summary


def test_the_summary_of_models_that_agree():
    assert summary(pair()) == [
        "Couplers and evidence changed 2 of the models' 2 variables: a.x and b.x.",
        "Updated parameters: a.x went from 1.0 ± 1.0 to 1.50 ± 0.71 mM.",
        "No conflict was found, in 2 tests.",
    ]


def test_untested_is_not_reported_as_free_of_conflict():
    assert any("No conflict could be tested" in line for line in summary(tank()))


def test_a_conflict_comes_with_advice():
    assert any(re.match("Conflict: .*agreement of a.x, b.x.*widen its sd", line) for line in summary(pair(20)))
    [line] = [line for line in summary(tank().observe("tank.u", 2, sd=0.01)) if line.startswith("Conflict")]
    assert "prior of tank.u" in line
    assert "use a set coupler" in line


def test_values_out_of_range():
    assert re.match(r"tank.level \(water\) leaves .* from time 5 to 199 s: .* negative .* −194 m", summary(tank())[-1])


def test_parameters_cut_off_and_switches_inferred():
    variables = {"k": Variable(mean=1, sd=1, role="parameter"), "y": Variable(mean="k", sd=1)}
    switch = Switch(states={"off": {"m": 0}, "on": {"m": 2}})
    source = Network("source", switches={"gene": switch}, variables={"y": Variable(mean="m", sd=1)})
    joint = Metamodel([Network("a", variables=variables), source], couplers=[Drive("a.y", "source.y")])
    *_, cut_off, inferred = summary(joint.given({"source.y": 2}))
    assert "cuts off a.k" in cut_off
    assert inferred == f"Inferred: source.gene is on with probability {1 / (1 + np.exp(-2)):.3f} (0.5 before)."
    assert not any("Inferred" in line for line in summary(joint.given({"source.gene": "on"})))


@pytest.mark.filterwarnings("ignore:This result failed")
def test_a_failure_comes_first_and_marks_every_figure(tmp_path):
    report = Report(tank(decay=1000).infer())
    assert report.summary[0].startswith("This result failed its diagnostics")
    images = Page(report, tmp_path).images
    assert len(images) == 4
    assert all(b"failed" in image for image in images)
    report.write_figures(tmp_path)
    assert set(pd.read_csv(tmp_path / "tank-level.csv").diagnostics) == {"failed"}


def test_the_page_has_its_sections_in_order_and_needs_nothing_else(tmp_path):
    posterior = tank().observe("tank.level", {3: 2.0}, sd=0.5).infer()
    report = Report(posterior, [Section("Ours", "A remark.")])
    page = Page(report, tmp_path)
    standard = ["Coupling graph", "Conflicts", "Outside the physical range", "Parameters", "Time courses"]
    assert page.headings == [*standard, "Ours", "Diagnostics"]
    assert page.text.index(report.summary[-1]) < page.text.index("Coupling graph")
    for phrase in ("last slice, at time 199 s", "A remark.", "exact engine", "rounding error", "passed"):
        assert phrase in page.text
    assert number(posterior.log_evidence, 10) in page.text
    assert all(link.startswith(("data:", "#")) for link in page.links)
    assert b"tank.level (m)" in page.images[1]


def test_a_static_pair_has_both_graphs_and_densities(tmp_path):
    page = Page(Report(pair().infer()), tmp_path)
    assert page.headings == [
        "Coupling graph",
        "Conflicts",
        "Parameters",
        "What informed each parameter",
        "Distributions",
        "Diagnostics",
    ]
    assert page.tags.count("svg") == 2
    assert "last slice" not in page.text


def test_names_and_notes_stay_text(tmp_path):
    network = Network(MARKUP, variables={MARKUP: Variable(mean=1, sd=1, role="parameter", doc=MARKUP)})
    table = Table("t", MARKUP, pd.DataFrame({MARKUP: [MARKUP]}))
    figure = Figure("f", f'"><script>{MARKUP}', lambda ax: None, pd.DataFrame())
    posterior = Metamodel([network], name=MARKUP, doc=MARKUP).infer()
    page = Page(Report(posterior, [Section(MARKUP, MARKUP, [figure], [table])]), tmp_path)
    assert "script" not in page.tags
    assert MARKUP in page.headings
    assert not any(b"<script" in image for image in page.images)


def test_a_large_metamodel_shows_what_matters_and_says_what_is_left_out(tmp_path):
    chain = {f"x{j}": Variable(mean=f"x{j - 1}" if j else "k", sd=1) for j in range(9)}
    variables = {"k": Variable(mean=0, sd=1, static=True, role="parameter"), **chain}
    joint = Metamodel([Network(f"m{i}", variables=variables) for i in range(100)], time=Clock(count=3))
    report = Report(joint.observe("m77.x4", 30, sd=1).infer())
    page = Page(report, tmp_path)
    shown = {section.title: section.figures for section in report.sections}
    assert shown["Time courses"][0].name == "m77.x4"
    assert shown["Distributions"][0].name == shown["Parameters"][0].numbers.parameter.iloc[0] == "m77.k"
    assert len(page.images) <= 18
    assert len(report.summary) <= 5
    for phrase in ("Left out: the graph of the variables", "first 20 of 100 rows", "and 888 more"):
        assert phrase in page.text


def test_each_figure_is_plotted_once_and_written_with_its_numbers(tmp_path):
    posterior, calls, settings = tank().infer(), [], dict(mpl.rcParams)
    numbers = pd.DataFrame({"x": [0.1, 1 / 3]})
    own = Section("Ours", figures=[Figure("own", "", calls.append, numbers)], tables=[Table("own", "", numbers * 2)])
    report = Report(posterior, [own])
    page = Page(report, tmp_path)
    report.write_figures(folder := tmp_path / "figures")
    assert len(calls) == 1
    assert dict(mpl.rcParams) == settings
    for stem in ("parameters", "tank-level", "tank-u", "tank-leak", "own"):
        assert (folder / f"{stem}.svg").read_bytes() in page.images
        assert (folder / f"{stem}.pdf").read_bytes().startswith(b"%PDF")
    after = pd.read_csv(folder / "tank-level.csv").query("curve == 'after'")
    np.testing.assert_allclose(after[["mean", "sd"]].T, [posterior.mean("tank.level"), posterior.sd("tank.level")])
    pd.testing.assert_frame_equal(pd.read_csv(folder / "own.csv"), numbers)
    pd.testing.assert_frame_equal(pd.read_csv(folder / "own-2.csv"), numbers * 2)


def test_the_same_result_gives_the_same_page(tmp_path):
    for name in "ab":
        pair().infer().report(tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_a_figure_grows_to_hold_long_labels():
    figure = Figure("f", "", lambda ax: ax.set_yticks([0], ["a very long label " * 3]), pd.DataFrame())
    assert figure.canvas.page.x0 < -1


def test_file_names_are_safe_and_distinct():
    names = [
        "m.G",
        "m.g",
        "m-G-2",
        "../../up",
        "Ca²⁺",
        "α",
        "β",
        "CON",
        "graph",
        "",
        "x" * 300,
        "x" * 301,
        "a/b",
        "a\\b",
    ]
    stems = file_stems(names, reserved=["graph"])
    assert len({stem.lower() for stem in stems} - {"con", "graph"}) == len(names)
    assert all(re.fullmatch(r"\w[\w-]{0,59}", stem) for stem in stems)


@pytest.mark.parametrize(
    ("mean", "sd", "text"),
    [
        (10.00077, 0.49621, "10.00 ± 0.50"),
        (-278.3, 112.8, "−278 ± 113"),
        (-1e-9, 1, "0.0 ± 1.0"),
        (9.32e-9, 1e-10, "(9.32 ± 0.10)e−9"),
        (1, 1e-15, "1 ± 1e−15"),
        (2.5, 0, "2.5"),
        (np.nan, np.nan, "–"),
        (np.inf, np.inf, "inf"),
    ],
)
def test_estimates_have_the_digits_that_their_sd_supports(mean, sd, text):
    assert estimate(mean, sd) == text
