import doctest
import json
import re
from pathlib import Path

import pytest

import metamodel.graph.metamodel
import metamodel.input_models.ode
import metamodel.networks.network

ROOT = Path(__file__).parents[1]


def examples(page):
    """The README's first runs with the tests of its study."""
    namespace, blocks = {}, re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    exec("\n".join(blocks[page == "README.md" :]), namespace)
    return namespace


@pytest.mark.parametrize("page", ["README.md", "docs/metamodels.md", "docs/surrogates.md"])
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "conflict" not in set(examples(page)["posterior"].conflicts().verdict)


@pytest.mark.parametrize("page", ["docs/input-models.md", "docs/odes.md"])
def test_the_simulations_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert examples(page)["runs"].ok.all()


def test_the_next_measurement_is_an_early_one():
    assert examples("docs/next-measurement.md")["ranking"].table().time[0] <= 40


def test_the_comparison_of_metamodels_prefers_the_learned_gain():
    assert examples("docs/comparing-metamodels.md")["comparison"].table().model[0] == "learned"


def test_the_population_has_its_two_clusters():
    fit = examples("docs/populations.md")["fit"]
    assert not fit.failure
    assert list(fit.clusters().cells) == [6, 6, 0]


def test_the_comparison_of_populations_finds_the_plateau():
    assert examples("docs/model-comparison.md")["comparison"].table().model[0] == "plateau"


@pytest.mark.parametrize("module", [metamodel.graph.metamodel, metamodel.input_models.ode, metamodel.networks.network])
def test_the_examples_in_docstrings_hold(module):
    failed, attempted = doctest.testmod(module)
    assert attempted > failed == 0


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]:
        for target in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_tutorials_are_stored_without_outputs_and_end_in_assertions():
    books = [json.loads(path.read_text("utf-8"))["cells"] for path in sorted(ROOT.glob("tutorials/*.ipynb"))]
    for cells in books:
        assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)
        assert "assert " in "".join(cells[-1]["source"])
    assert len(books[0][1]["source"]) <= 15  # a first metamodel
