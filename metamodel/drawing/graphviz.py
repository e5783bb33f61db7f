"""Access to the Graphviz that pygraphviz carries."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from metamodel.drawing.fonts import load_fonts

_BUSY = threading.Lock()  # Graphviz keeps its state in globals


@contextmanager
def parsed(dot: str) -> Iterator[Any]:
    """A pygraphviz graph, and sole use of Graphviz while it lasts."""
    from pygraphviz import AGraph

    with _BUSY:
        load_fonts()
        graph = AGraph(string=dot)
        try:
            yield graph
        finally:
            graph.close()


def control_points(position: str) -> NDArray[np.complex128]:
    """The points in a position that Graphviz wrote, as x + iy, without the tips of arrowheads."""
    points = [point.split(",") for point in position.split() if point[0] not in "se"]
    return np.array([complex(float(x), float(y)) for x, y in points], dtype=complex)
