"""The shape and colour of each thing in a diagram, after Fig. 2 of Raveh et al. (2021)."""

from __future__ import annotations

from itertools import cycle
from typing import TYPE_CHECKING

from metamodel.drawing.diagram import Link, Node, NodeKind
from metamodel.drawing.dot import Attributes, Markup, text, tooltip
from metamodel.drawing.fonts import FONT
from metamodel.drawing.models import listing

if TYPE_CHECKING:
    from metamodel.graph import Metamodel

INK, GREY, RED, YELLOW = "#1f2328", "#7d848d", "#c62f36", "#ffe14d"
# Red, grey and yellow have meanings of their own, so no model gets them.
PALETTE = ("#7b52ab", "#1f77b4", "#2e9147", "#d97a16", "#12999c", "#c2559d", "#8c6239", "#4a56c4", "#7f9422", "#3c6e71")

NODES: Attributes = {"label": "", "fontname": FONT, "fontsize": 14, "fontcolor": INK, "width": 0.5, "height": 0.38}
EDGES: Attributes = {"fontname": FONT, "fontsize": 12, "arrowsize": 0.65}
_KINDS: dict[NodeKind, Attributes] = {
    "parameter": {"color": INK, "penwidth": 1.4, "style": "filled,dashed"},
    "input": {"color": INK, "penwidth": 1.4},
    "output": {},
    "switch": {"shape": "hexagon", "color": INK, "margin": "0.02,0.03"},
    "reference": {"fillcolor": RED, "fontcolor": "white"},
    "junction": {"shape": "diamond", "fillcolor": RED, "width": 0.2, "height": 0.2, "margin": 0},
    "data": {"shape": "note", "fillcolor": "#dcdfe3", "color": GREY, "margin": "0.12,0.05"},
    "set": {"shape": "note", "fillcolor": "white", "color": RED, "fontcolor": RED, "height": 0.3},
    "model": {"shape": "box", "style": "filled,rounded", "penwidth": 1.6, "margin": "0.18,0.12"},
}


def model_colours(metamodel: Metamodel) -> dict[str, str]:
    """The colour of each model, as ``#rrggbb``. After ten models they repeat."""
    return dict(zip(metamodel.models, cycle(PALETTE)))


def tint(colour: str, strength: float) -> str:
    """The colour mixed with white."""
    return "#" + "".join(f"{round(255 - strength * (255 - part)):02x}" for part in bytes.fromhex(colour[1:]))


def cluster_style(model: str, colour: str) -> Attributes:
    """The frame around a model's variables."""
    return {
        "label": Markup(f"<b>{text(model, 40)}</b>"),
        "tooltip": tooltip(model),
        "labeljust": "l",
        "labelloc": "t",
        "fontsize": 16,
        "fontcolor": colour,
        "style": "filled,rounded",
        "color": tint(colour, 0.5),
        "fillcolor": tint(colour, 0.08),
        "margin": 10,
    }


def node_style(node: Node, colour: str = GREY) -> Attributes:
    """A node, in the colour of its model."""
    style: Attributes = {"shape": "box" if node.static else "ellipse", "style": "filled", "margin": "0.06,0.03"}
    style |= {"fillcolor": tint(colour, 0.35), "color": "transparent"} | _KINDS[node.kind]
    label = text(node.label)
    if node.kind == "model":
        style |= {"fillcolor": tint(colour, 0.16), "color": colour}
        label = f"<b>{label}</b>"
    if node.findings:
        notes = (f"{finding}: {listing(names)}" if names else finding for finding, names in node.findings.items())
        rows = [f"<td>{label}</td>", *map(badge, notes)]
        label = table(rows if node.label else rows[1:])
        style |= {"shape": "box", "margin": 0.03} if node.kind == "junction" else {}
    return style | {"label": Markup(label) if node.label or node.findings else "", "tooltip": tooltip(node.tooltip)}


def link_style(link: Link) -> Attributes:
    """An edge."""
    colour = GREY if link.kind in ("model", "data") else RED
    style: Attributes = {"color": colour, "fontcolor": RED if colour == RED else INK, "tooltip": tooltip(link.tooltip)}
    style["penwidth"] = 3.2 if link.conflict else 1.4 if colour == RED else 1.1
    if link.kind == "agree":
        style |= {"dir": "both", "arrowhead": "onormal", "arrowtail": "onormal", "arrowsize": 0.85}
    if link.lags:
        style["style"] = "dashed"
    label = link.label or (listing([f"t−{lag}" for lag in link.lags]) if max(link.lags, default=0) > 1 else "")
    rows = [f"<td>{text(label)}</td>"] * bool(label) + [badge("conflict")] * (link.conflict and link.joins_two)
    return style | ({"label": Markup(table(rows))} if rows else {})


def badge(words: str) -> str:
    """A table cell that stands out, in print and without colour too."""
    return f'<td bgcolor="{YELLOW}"><font point-size="11" color="{INK}"><b>{text(words, 36)}</b></font></td>'


def table(cells: list[str]) -> str:
    """Cells, one above the other."""
    return f'<table border="0" cellspacing="1" cellpadding="1">{"".join(f"<tr>{c}</tr>" for c in cells)}</table>'
