"""A diagram as Graphviz source."""

from collections.abc import Mapping

from metamodel.drawing import style
from metamodel.drawing.diagram import Diagram
from metamodel.drawing.dot import Attributes, Markup, block, quoted, statement, text
from metamodel.drawing.fonts import FONT
from metamodel.drawing.layout import Layout


def source(colours: Mapping[str, str], layout: Layout, warning: str, diagram: Diagram) -> str:
    """The nodes, in a cluster for each model if they are variables, and the edges."""
    lines = [statement("node", style.NODES), statement("edge", style.EDGES)]
    clusters: dict[str, list[str]] = {}
    for name, node in diagram.nodes.items():
        attributes = style.node_style(node, colours.get(node.model or "", style.GREY))
        if name in layout.positions:
            attributes["pos"] = "{:g},{:g}".format(*layout.positions[name])
        line = statement(quoted(name), attributes)
        (clusters.setdefault(node.model, []) if node.model and node.kind != "model" else lines).append(line)
    for index, (model, members) in enumerate(clusters.items()):
        frame = statement("graph", style.cluster_style(model, colours[model]))
        lines += block(f"subgraph cluster_{index}", [frame, *members])
    lines += [statement(f"{quoted(k.source)} -> {quoted(k.target)}", style.link_style(k)) for k in diagram.links]
    page: Attributes = {"fontname": FONT, "pad": 0.15, "bgcolor": "white"}
    if warning:
        page |= {"label": Markup(f"<b>{text(warning, 70)}</b>"), "labelloc": "t", "fontcolor": style.RED}
    return "\n".join(block("digraph metamodel", [statement("graph", page | layout.settings), *lines])) + "\n"
