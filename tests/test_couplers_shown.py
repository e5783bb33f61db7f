import re
from pathlib import Path

import pytest

from metamodel import Metamodel
from metamodel.drawing.models import models_diagram
from metamodel.drawing.variables import variables_diagram

PAGE = (Path(__file__).parents[1] / "docs" / "couplers.md").read_text("utf-8")


@pytest.fixture(scope="module")
def example():
    namespace = {}
    exec(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1], namespace)
    return namespace


def test_the_file_in_the_docs_says_what_their_python_does(example, tmp_path):
    example["joint"].replace(couplers=()).write(path := tmp_path / "m.yaml")
    path.write_text(path.read_text("utf-8") + re.search(r"```yaml\n(.*?)```", PAGE, re.DOTALL)[1], "utf-8")
    posterior = Metamodel.read(path).observe("body.I", {5: 25.5}, sd=2).infer()
    assert not posterior.failure
    assert posterior.mean("cell.k") == example["posterior"].mean("body.k")


def test_a_drawing_looks_through_windows_and_labels_pools_and_trust(example):
    variables = variables_diagram(example["joint"])
    links = {
        (link.kind, link.source, link.target, link.label): link for link in variables.links if link.kind != "model"
    }
    assert set(links) == {
        ("coupler", "cell.Ca", "body.Ca", ""),
        ("agree", "cell.k", "body.k", "pooled"),
        ("agree", "body.I", "assay.fold", "trust 0.5"),
    }
    assert "average(cell.Ca, 1[min])" in links["coupler", "cell.Ca", "body.Ca", ""].tooltip
    labels = {link.label for link in models_diagram(example["joint"], variables).links}
    assert labels == {"Ca", "k (pooled)", "I, fold (trust 0.5)"}
