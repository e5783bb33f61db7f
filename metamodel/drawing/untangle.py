"""Graphviz's layers depend much on the order in which it meets the nodes. Try a few orders, and keep the tidiest."""

from collections.abc import Callable
from functools import lru_cache
from random import Random

import numpy as np
from numpy.typing import NDArray

from metamodel.drawing.diagram import Diagram
from metamodel.drawing.graphviz import control_points, parsed

CROSSING = 250
"""The detour, in points, that is as bad as one crossing."""


def untangled(diagram: Diagram, source: Callable[[Diagram], str], tries: int) -> str:
    """The source of the diagram in its best order. The same diagram always gets the same one."""
    best = source(diagram)
    if not tries:
        return best
    crossings, least = _clutter(best)
    random, nodes, links = Random(0), list(diagram.nodes.items()), diagram.links
    for _ in range(tries if crossings else 0):
        other = source(Diagram(dict(random.sample(nodes, len(nodes))), random.sample(links, len(links))))
        if (clutter := _clutter(other)[1]) < least:
            best, least = other, clutter
    return best


@lru_cache(maxsize=256)  # a run draws the same graph for its file and for its report
def _clutter(dot: str) -> tuple[int, float]:
    """The number of crossings, and a cost that adds to them the length of the edges and the size of the page."""
    with parsed(dot) as graph:
        graph.layout("dot")
        _, _, width, height = map(float, graph.graph_attr["bb"].split(","))
        paths = [control_points(edge.attr["pos"])[::3] for edge in graph.edges() if edge[0] != edge[1]]
        paths += [_frame(cluster.graph_attr["bb"]) for cluster in graph.subgraphs()]
    if not paths:
        return 0, 0.0
    starts = np.concatenate([path[:-1] for path in paths])
    steps = np.concatenate([np.diff(path) for path in paths])

    def side(points: NDArray[np.complex128]) -> NDArray[np.float64]:
        return np.asarray((steps.conj()[:, None] * (points - starts[:, None])).imag.round(3))

    straddles = side(starts) * side(starts + steps) < 0
    crossings = int((straddles & straddles.T).sum()) // 2
    return crossings, CROSSING * crossings + float(abs(steps).sum()) + 4 * max(width, 1.4 * height)


def _frame(box: str) -> NDArray[np.complex128]:
    """A cluster's outline, which counts as a line so that edges keep out of other models."""
    left, bottom, right, top = map(float, box.split(","))
    return np.array(
        [complex(x, y) for x, y in ((left, top), (right, top), (right, bottom), (left, bottom), (left, top))]
    )
