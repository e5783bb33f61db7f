"""How wide a graph is, from its factors alone."""

import math
from collections.abc import Iterable

import networkx as nx

from metamodel.graph import Factor, Graph


def variables_of(graph: Graph, factor: Factor) -> list[str]:
    """The series that a factor reads, then the one that it defines."""
    read = [symbol.name for symbol in factor.reads if symbol.name in graph.series]
    return list(dict.fromkeys([*read, factor.target] if factor.target else read))


def carried(graph: Graph) -> dict[str, int]:
    """About how many values of each series pass from one slice to the next."""
    counts = dict.fromkeys(graph.series, 0)
    for factor in graph.factors:
        for symbol in factor.reads if factor.clock else ():
            if series := graph.series.get(symbol.name):
                counts[symbol.name] = max(counts[symbol.name], math.ceil(symbol.lag) if series.clock else 1)
    return counts


def work(graph: Graph, counts: dict[str, int], names: Iterable[str]) -> int:
    """Of taking these series a slice at a time: the slices, times the cube of what is `carried`."""
    names = list(names)
    return max((graph.series[name].count for name in names), default=0) * sum(counts[name] for name in names) ** 3


def work_by_slices(graph: Graph) -> int:
    """The `work` of all the independent parts."""
    links, counts = nx.Graph(), carried(graph)
    for factor in graph.factors:
        nx.add_star(links, variables_of(graph, factor))
    return sum(work(graph, counts, part) for part in nx.connected_components(links))
