"""`draw`, and the picture that it returns."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

from metamodel.drawing.findings import mark_findings
from metamodel.drawing.graphviz import parsed
from metamodel.drawing.layout import models_layout, variables_layout
from metamodel.drawing.legend import Entry, add_legend, entries
from metamodel.drawing.models import models_diagram
from metamodel.drawing.source import source
from metamodel.drawing.style import model_colours
from metamodel.drawing.titles import clear_titles
from metamodel.drawing.untangle import untangled
from metamodel.drawing.variables import variables_diagram
from metamodel.errors import InputError, unknown
from metamodel.files.atomic import replacing
from metamodel.graph import Metamodel

if TYPE_CHECKING:
    from metamodel.inference import Posterior

Level = Literal["models", "variables"]

SUFFIXES = (".svg", ".png", ".pdf", ".dot")
READABLE_NODES, READABLE_LINKS, READABLE_MODELS = 80, 200, 12
DPI, MOST_PIXELS = 192, 6000


def draw(subject: Metamodel | Posterior, path: str | Path | None = None, *, level: Level | None = None) -> Drawing:
    """The coupling graph, saved to `path` if there is one. That of a posterior shows its findings too.

    The default `level` is ``"variables"``, or ``"models"`` if the variables are too many to read.
    """
    if level is not None and level not in get_args(Level):
        raise unknown("level", str(level), get_args(Level))
    if path is not None:
        _suffix(path)
    metamodel, posterior = (subject, None) if isinstance(subject, Metamodel) else (subject.metamodel, subject)
    diagram = variables_diagram(metamodel)
    nodes, links = len(diagram.nodes), len(diagram.links)
    readable = nodes <= READABLE_NODES and links <= READABLE_LINKS and len(metamodel.models) <= READABLE_MODELS
    layout = variables_layout(diagram) if level == "variables" or (level is None and readable) else None
    if layout is None and level == "variables":
        raise InputError(
            f"{nodes:,} variables with {links:,} links would take too long to draw. "
            "Choose the level 'models', or export the graph with to_networkx()."
        )
    if posterior:
        mark_findings(diagram, posterior)
    if layout is None:
        diagram = models_diagram(metamodel, diagram)
        layout = models_layout(diagram)
    write = partial(source, model_colours(metamodel), layout, posterior.failure if posterior else "")
    drawing = Drawing(untangled(diagram, write, layout.tries), entries(diagram))
    if path is not None:
        drawing.save(path)
    return drawing


class Drawing:
    """A picture of a coupling graph. A notebook shows it inline."""

    def __init__(self, dot: str, legend: Sequence[Entry] = ()) -> None:
        self.dot = dot
        """The Graphviz source: the graph's nodes and edges, without the legend."""
        self._legend = list(legend)

    @cached_property
    def svg(self) -> str:
        """The picture as text, for a file or an HTML page. It shrinks to fit, and its ids are its own."""
        svg = self._render("svg").decode()
        svg = re.sub(r"<!--.*?-->\n", "", svg[svg.index("<svg") :], flags=re.DOTALL)
        svg = svg.replace('<g id="', f'<g id="g{hashlib.sha256(svg.encode()).hexdigest()[:8]}-')
        return svg.replace("<svg ", '<svg style="max-width:100%;height:auto" ', 1)

    def save(self, path: str | Path) -> None:
        """Write the picture as ``.svg``, ``.png``, ``.pdf`` or ``.dot``."""
        suffix = _suffix(path)
        text = self.dot if suffix == ".dot" else self.svg if suffix == ".svg" else None
        content = text.encode() if text else self._render(suffix[1:])
        with replacing(path) as stream:
            stream.write(content)

    @cached_property
    def _placed(self) -> str:
        """The source with a position for everything, and with the legend."""
        with parsed(self.dot) as graph:
            graph.layout(graph.graph_attr["layout"])
            graph.graph_attr.update(layout="nop2", overlap="true", pack="false", scale="1", margin="0")
            clear_titles(graph)
            add_legend(graph, self._legend)
            return str(graph.string())

    def _render(self, kind: str) -> bytes:
        with parsed(self._placed) as graph:
            if kind == "png":
                left, bottom, right, top = map(float, graph.graph_attr["bb"].split(","))
                graph.graph_attr["dpi"] = min(DPI, 72 * MOST_PIXELS / max(right - left, top - bottom))
            graph.has_layout = True
            content = bytes(graph.draw(format=kind))
        # The same graph should give the same file. Spaces in place of the date keep the PDF's offsets right.
        return (
            re.sub(rb"/CreationDate \(D:[^)]*\)", lambda date: b" " * len(date[0]), content)
            if kind == "pdf"
            else content
        )

    def _repr_svg_(self) -> str:
        return self.svg


def _suffix(path: str | Path) -> str:
    if (suffix := Path(path).suffix.lower()) not in SUFFIXES:
        raise InputError(f"{path}: cannot draw in this format. End the name in one of {', '.join(SUFFIXES)}.")
    return suffix
