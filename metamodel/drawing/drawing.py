"""`draw`, and the picture that it returns."""

from __future__ import annotations

import hashlib
import re
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

from metamodel.drawing.findings import mark_findings
from metamodel.drawing.models import models_diagram
from metamodel.drawing.source import source
from metamodel.drawing.style import model_colours
from metamodel.drawing.variables import variables_diagram
from metamodel.errors import InputError, unknown
from metamodel.graph import Metamodel

if TYPE_CHECKING:
    from metamodel.inference import Posterior

Level = Literal["models", "variables"]
SUFFIXES = (".svg", ".png", ".pdf", ".dot")


def draw(subject: Metamodel | Posterior, path: str | Path | None = None, *, level: Level | None = None) -> Drawing:
    """The coupling graph."""
    if level is not None and level not in get_args(Level):
        raise unknown("level", str(level), get_args(Level))
    metamodel, posterior = (subject, None) if isinstance(subject, Metamodel) else (subject.metamodel, subject)
    diagram = variables_diagram(metamodel)
    level = level or ("variables" if len(diagram.nodes) <= 80 else "models")
    if posterior:
        mark_findings(diagram, posterior)
    if level == "models":
        diagram = models_diagram(metamodel, diagram)
    settings = {"rankdir": "LR" if level == "models" else "TB", "nodesep": 0.2, "ranksep": 0.3}
    drawing = Drawing(source(diagram, model_colours(metamodel), {**settings}, posterior.failure if posterior else ""))  # type: ignore[dict-item]
    if path is not None:
        drawing.save(path)
    return drawing


class Drawing:
    """A picture of a coupling graph."""

    def __init__(self, dot: str) -> None:
        self.dot = dot

    def _render(self, format: str) -> bytes:
        from pygraphviz import AGraph

        return bytes(AGraph(string=self.dot).draw(format=format, prog="dot"))

    @cached_property
    def svg(self) -> str:
        """The picture, for a file or for inlining in HTML."""
        svg = self._render("svg").decode()
        svg = re.sub(r"<!--.*?-->\n", "", svg[svg.index("<svg") :], flags=re.DOTALL)
        prefix = hashlib.sha256(svg.encode()).hexdigest()[:8]
        svg = svg.replace('<g id="', f'<g id="g{prefix}-')
        return svg.replace("<svg ", '<svg style="max-width:100%;height:auto" ', 1)

    def save(self, path: str | Path) -> None:
        """Write the picture, in the format that the suffix names."""
        path = Path(path)
        suffix = path.suffix.lower()
        if suffix not in SUFFIXES:
            raise InputError(f"{path}: cannot draw in this format. End the name in one of {', '.join(SUFFIXES)}.")
        text = self.dot if suffix == ".dot" else self.svg if suffix == ".svg" else None
        path.write_bytes(text.encode() if text else self._render(suffix[1:]))

    def _repr_svg_(self) -> str:
        return self.svg
