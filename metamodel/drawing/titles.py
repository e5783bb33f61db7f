"""Graphviz routes edges through the titles of clusters. Slide each title along its frame, out of their way."""

from typing import Any

import numpy as np

from metamodel.drawing.graphviz import control_points

_T = np.linspace(0, 1, 40)
_BEZIER = np.array([(1 - _T) ** 3, 3 * _T * (1 - _T) ** 2, 3 * _T**2 * (1 - _T), _T**3])


def clear_titles(graph: Any) -> None:
    """Move the titles of a pygraphviz graph that has been laid out. One with nowhere to go stays."""
    if not (graph.subgraphs() and graph.edges()):
        return
    splines = [control_points(edge.attr["pos"]) for edge in graph.edges()]
    ink = np.concatenate([spline[i : i + 4] @ _BEZIER for spline in splines for i in range(0, len(spline) - 3, 3)])
    for cluster in graph.subgraphs():
        attributes = cluster.graph_attr
        [centre], right = control_points(attributes["lp"]), float(attributes["bb"].split(",")[2])
        reach, height = 36 * float(attributes["lwidth"]) + 4, 36 * float(attributes["lheight"]) + 6
        crossing = ink.real[abs(ink.imag - centre.imag) < height]
        for x in np.arange(centre.real, right - reach, 2.0):
            if not (abs(crossing - x) < reach).any():
                attributes["lp"] = f"{x},{centre.imag}"
                break
