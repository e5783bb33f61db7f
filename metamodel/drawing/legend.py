"""The legend. It is added below the finished layout, so that it moves nothing."""

from dataclasses import replace
from typing import Any

from metamodel.drawing.diagram import Diagram, Link, Node, NodeKind
from metamodel.drawing.dot import Attributes
from metamodel.drawing.style import INK, link_style, node_style

Entry = tuple[str, Node | Link]

_NODES: dict[NodeKind, str] = {
    "parameter": "free parameter",
    "input": "input",
    "output": "output",
    "model": "model",
    "switch": "switch",
    "reference": "reference",
    "data": "data",
    "set": "set values",
    "junction": "coupler",
}
_LINKS = {"model": "within a model", "coupler": "coupling", "agree": "agreement", "data": "observed"}
ROW, SAMPLE, LETTER, NARROWEST = 24, 30, 5.6, 260
"""Sizes in points."""


def entries(diagram: Diagram) -> list[Entry]:
    """A caption and a sample for each symbol that occurs."""
    nodes, links = {node.kind for node in diagram.nodes.values()}, {link.kind for link in diagram.links}
    found: list[Entry] = [(caption, Node(kind, "")) for kind, caption in _NODES.items() if kind in nodes]
    if any(node.static for node in diagram.nodes.values()):
        found.append(("static", Node("output", "", static=True)))
    sample = Link("model", "", "")
    if "model" in links:  # the two look alike, and the data set at its end explains the other
        links.discard("data")
    found += [(caption, replace(sample, kind=kind)) for kind, caption in _LINKS.items() if kind in links]
    if any(link.lags for link in diagram.links):
        found.append(("from an earlier slice", replace(sample, lags=(1,))))
    if any(link.conflict for link in diagram.links):
        found.append(("in conflict", replace(sample, kind="coupler", conflict=True)))
    return found


def add_legend(graph: Any, legend: list[Entry]) -> None:
    """Extend a pygraphviz graph that has been laid out."""
    left, bottom, right, top = map(float, graph.graph_attr["bb"].split(","))
    right = max(right, left + NARROWEST)
    x, y = left + 8, bottom - ROW

    def place(name: str, x: float, style: Attributes) -> None:
        graph.add_node(name, **style | {"pos": f"{x},{y}", "class": "legend", "margin": 0})

    for index, (caption, sample) in enumerate(legend):
        name, width = f".legend.{index}", LETTER * len(caption) + 8
        if x + SAMPLE + width > right:
            x, y = left + 8, y - ROW
        if isinstance(sample, Node):
            size = (0.17, 0.17) if sample.kind == "junction" else (0.34, 0.2)
            place(name, x + SAMPLE / 2, node_style(sample) | {"width": size[0], "height": size[1]})
        else:
            style = link_style(sample) | {"class": "legend"}
            start, end = x + 9 * (sample.kind == "agree"), x + SAMPLE - 9
            tail = f"s,{x},{y} " if sample.kind == "agree" else ""
            style["pos"] = f"{tail}e,{x + SAMPLE},{y} {start},{y} {start},{y} {end},{y} {end},{y}"
            place(name, x, {"style": "invis", "width": 0.02, "height": 0.02})
        words: Attributes = {"shape": "plaintext", "label": rf"{caption}\l", "fontsize": 12, "fontcolor": INK}
        place(f"{name}.caption", x + SAMPLE + 5 + width / 2, words | {"width": width / 72, "height": 0.25})
        if isinstance(sample, Link):
            graph.add_edge(name, f"{name}.caption", **style)
        x += SAMPLE + width + 16
    graph.graph_attr["bb"] = f"{left},{y - ROW / 2},{right},{top}"
