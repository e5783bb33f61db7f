"""Which of Graphviz's layouts suits a diagram. Graphviz cannot be interrupted, so what would take long is refused."""

import math
from collections import Counter
from dataclasses import dataclass, field

import networkx as nx

from metamodel.drawing.diagram import Diagram
from metamodel.drawing.dot import Attributes
from metamodel.errors import InputError

MOST_NODES, MOST_LINKS = 600, 2000
MOST_WORK, MOST_CURVED_WORK = 2500, 700
"""The work of a layered drawing is its nodes, plus the layers that each link crosses. Curves take most of its time."""
FEW_MODELS, FEW_LAYERS, NARROW = 40, 7, 3


@dataclass(frozen=True)
class Layout:
    """Graphviz's settings, and the positions in points of any nodes that it does not place itself."""

    settings: Attributes
    positions: dict[str, tuple[float, float]] = field(default_factory=dict)
    tries: int = 0
    """How many other orders of the nodes there is time to try."""


def variables_layout(diagram: Diagram) -> Layout | None:
    """Layers from top to bottom, or nothing if that would take too long."""
    if len(diagram.nodes) > MOST_NODES or (work := _layers(diagram)[1]) > MOST_WORK:
        return None
    settings: Attributes = {"layout": "dot", "nodesep": 0.2, "ranksep": 0.36}
    if work > MOST_CURVED_WORK:
        settings |= {"splines": "line", "outputorder": "edgesfirst", "mclimit": 0.3, "nslimit": 2}
    return Layout(settings, tries=_tries(work))


def models_layout(diagram: Diagram) -> Layout:
    """Layers from left to right for a few models, rows for a long chain, and springs for anything else."""
    nodes, links = len(diagram.nodes), len(diagram.links)
    if nodes > MOST_NODES or links > MOST_LINKS:
        raise InputError(
            f"{nodes:,} models and data sets with {links:,} links are too many to draw (at most {MOST_NODES:,} and "
            f"{MOST_LINKS:,}). Draw a metamodel of some of them, or export the graph with to_networkx()."
        )
    depth, work = _layers(diagram)
    if nodes <= FEW_MODELS and depth <= FEW_LAYERS and work <= MOST_CURVED_WORK / 3:
        return Layout({"layout": "dot", "rankdir": "LR", "nodesep": 0.3, "ranksep": 0.45}, tries=_tries(work))
    curves: Attributes = {"splines": "true" if nodes * links < 12_000 else "line", "outputorder": "edgesfirst"}
    columns = _columns(diagram)
    if max(map(len, columns)) <= NARROW:
        return Layout({"layout": "nop", **curves}, _folded(diagram, columns))
    busiest = max(Counter(end for link in diagram.links for end in (link.source, link.target)).values())
    room = max(2.0, 0.7 * math.sqrt(busiest))
    springs: Attributes = {"scale": round(room, 1), "overlap": "vpsc", "sep": "+22", "maxiter": 200, "pack": 20}
    return Layout({"layout": "neato", **springs, **curves})


def _tries(work: int) -> int:
    return min(40, 600_000 // work**2)


def _layers(diagram: Diagram) -> tuple[int, int]:
    """An estimate of the depth of a layered drawing, and of the work that it takes."""
    graph = nx.DiGraph()
    graph.add_nodes_from(diagram.nodes)
    graph.add_edges_from((link.source, link.target) for link in diagram.links)
    layer: dict[str, int] = {}
    for name in reversed(list(nx.dfs_postorder_nodes(graph))):  # an order in which only feedback points backwards
        layer[name] = max((layer[parent] + 1 for parent in graph.pred[name] if parent in layer), default=0)
    for name in layer:  # a node with no parents sits just above its children
        if not graph.pred[name]:
            layer[name] = min((layer[child] - 1 for child in graph[name]), default=0)
    crossed = sum(abs(layer[link.target] - layer[link.source]) for link in diagram.links)
    return max(layer.values()) + 1, len(layer) + crossed


def _columns(diagram: Diagram) -> list[list[str]]:
    """The nodes of each connected part, by their distance from one end of it."""
    graph = nx.Graph()
    graph.add_nodes_from(diagram.nodes)
    graph.add_edges_from((link.source, link.target) for link in diagram.links)
    columns: list[list[str]] = []
    placed: set[str] = set()
    for end in diagram.nodes:
        if end not in placed:
            for _ in range(2):  # there and back, so that a chain starts at the end nearer to its first model
                end = list(nx.bfs_layers(graph, end))[-1][0]
            part = [sorted(column, key=graph.degree, reverse=True) for column in nx.bfs_layers(graph, end)]
            placed.update(*part)
            columns += part
    return columns


def _folded(diagram: Diagram, columns: list[list[str]]) -> dict[str, tuple[float, float]]:
    """Positions in rows that run right and left in turn."""
    nodes = diagram.nodes.values()
    widest = max(max(min(len(node.label), 24), 18 * bool(node.findings)) for node in nodes)
    width = 8.5 * widest + 70 + 6 * min(24, max((len(link.label) for link in diagram.links), default=0))
    height = 52 + 17 * max(len(node.label) // 24 + len(node.findings) for node in nodes)
    row_height = height * max(map(len, columns)) + 20
    across = max(3, round(math.sqrt(1.5 * len(columns) * row_height / width)))
    positions: dict[str, tuple[float, float]] = {}
    for index, column in enumerate(columns):
        row, step = divmod(index, across)
        for depth, name in enumerate(column):
            positions[name] = (width * (across - 1 - step if row % 2 else step), -row * row_height - depth * height)
    return positions
