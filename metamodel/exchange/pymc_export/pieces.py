"""A graph as rules for the slices of each series, and the order in which they can be followed."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import networkx as nx
import numpy as np
from numpy.typing import NDArray

from metamodel.errors import InputError
from metamodel.formulas import Call, Computed, Formula, Name, Number, evaluate, names
from metamodel.graph import Factor, Graph
from metamodel.priors.base import Floats

Indices = NDArray[np.intp]
OWN, VALUES, SDS = Name("#own"), Name("#values"), Name("#sds")
"""What the sampler gives a piece, and a factor's arrays. No variable or constant has a name without a dot."""


@dataclass(frozen=True, eq=False)
class Piece:
    """Some rows of a factor, which give these `nodes` of a series their values.

    The sampler gives a ``free`` piece its values and a ``noise`` piece its standard normal noise. A ``fixed`` one
    follows from its mean.
    """

    graph: Graph
    factor: Factor
    nodes: Indices
    kind: Literal["free", "noise", "fixed"]

    @classmethod
    def of(cls, graph: Graph, factor: Factor, kind: Literal["free", "noise", "fixed"] = "fixed") -> Piece:
        """All the rows of a factor."""
        return cls(graph, factor, factor.positions.astype(np.intp), kind)

    @cached_property
    def mean(self) -> Formula:
        """That of the variable, or of the observed values."""
        return self.factor.mean + VALUES if self.factor.target and self.factor.values is not None else self.factor.mean

    @cached_property
    def sd(self) -> Formula:
        """With any that the rows have of their own."""
        if self.factor.sds is None or not np.isnan(self.factor.sds).any():
            return self.factor.sd if self.factor.sds is None else SDS
        return Call("where", (Call("<", (SDS, Number(0.0))), self.factor.sd, SDS))

    @cached_property
    def formula(self) -> Formula:
        """Of its values."""
        return OWN if self.kind == "free" else self.mean + self.sd * OWN if self.kind == "noise" else self.mean

    @cached_property
    def located(self) -> dict[Name, Floats]:
        """The positions that each row reads."""
        series = self.graph.series
        return {s: self.factor.locate(series[s.name], s.lag) for s in self.factor.reads if s.name in series}

    @cached_property
    def reads(self) -> list[Name]:
        """The variables that its values depend on."""
        return [symbol for symbol in dict.fromkeys(names(self.formula)) if symbol.name in self.graph.series]

    @cached_property
    def columns(self) -> dict[str, Floats]:
        """What is known of each row."""
        factor, columns = self.factor, {"time": self.factor.times}
        if factor.values is not None:
            columns[VALUES.name] = factor.values
        if factor.sds is not None:
            columns[SDS.name] = np.nan_to_num(factor.sds, nan=-1.0)
        return columns


Pieces = Mapping[str, Sequence[Piece]]


def restricted(factor: Factor, rows: NDArray[np.bool_]) -> Factor:
    """Some of a factor's rows."""
    values, sds = (None if column is None else column[rows] for column in (factor.values, factor.sds))
    return replace(factor, positions=factor.positions[rows], values=values, sds=sds)


def on_numbers(function: str, arguments: Sequence[Any]) -> Any:
    """One function of the formula language, applied to numbers or arrays."""
    given = {str(index): argument for index, argument in enumerate(arguments)}
    return evaluate(Call(function, tuple(map(Name, given))), given)


def compute(formula: Formula, leaf: Callable[[Any], Any], apply: Callable[[str, Sequence[Any]], Any]) -> Any:
    """A formula's value, where `leaf` gives that of a name or of a computed term."""
    if isinstance(formula, Call) and not isinstance(formula, Computed):
        return apply(formula.function, [compute(argument, leaf, apply) for argument in formula.arguments])
    return formula.value if isinstance(formula, Number) else leaf(formula)


def picked(values: Any, indices: Indices) -> Any:
    """Along the last axis, by a slice where one will do."""
    return (
        values[..., int(indices[0]) : int(indices[-1]) + 1] if (np.diff(indices) == 1).all() else values[..., indices]
    )


def interpolated(values: Any, positions: Floats) -> Any:
    """A series at positions that may lie between its slices."""
    below, share = picked(values, positions.astype(np.intp)), positions % 1
    return below + (picked(values, np.ceil(positions).astype(np.intp)) - below) * share if share.any() else below


def components(reads: Mapping[str, Iterable[Name]]) -> Iterator[tuple[list[str], bool]]:
    """The series in groups that read only each other and earlier groups, and whether each reads itself."""
    links = nx.DiGraph()
    links.add_nodes_from(reads)
    links.add_edges_from((symbol.name, name) for name, own in reads.items() for symbol in own if symbol.name in reads)
    groups, place = nx.condensation(links), {name: index for index, name in enumerate(reads)}
    for group in nx.topological_sort(groups):
        members = sorted(groups.nodes[group]["members"], key=place.__getitem__)
        yield members, len(members) > 1 or links.has_edge(members[0], members[0])


def schedule(graph: Graph, pieces: Pieces) -> dict[str, Indices]:
    """The step at which each node is computed. In a step the series take turns, in this order, at one node each."""
    present = {name: [symbol for symbol in own[-1].reads if not symbol.lag] for name, own in pieces.items()}
    order = [name for members, _ in components(present) for name in members]
    needs: dict[str, dict[str, Floats]] = {name: {} for name in order}
    for name, piece in ((key, piece) for key in order for piece in pieces[key]):
        for symbol in (symbol for symbol in piece.reads if symbol.name in pieces):
            latest = needs[name].setdefault(symbol.name, np.full(graph[name].count, -1.0))
            latest[piece.nodes] = np.maximum(latest[piece.nodes], np.ceil(piece.located[symbol]))
    steps: dict[str, list[int]] = {name: [] for name in order}
    step = 0
    while waiting := [name for name in order if len(steps[name]) < graph.series[name].count]:
        moved = False
        for name in waiting:
            if all(latest[len(steps[name])] < len(steps[other]) for other, latest in needs[name].items()):
                steps[name].append(step)
                moved = True
        if not moved:
            shown = [name for name in waiting if not graph[name].hidden] or waiting
            raise InputError(
                f"{', '.join(shown[:6])} depend on each other within one slice. Put a lag such as x[t-1] in one "
                "formula, or give an exact agreement between them an sd above 0."
            )
        step += 1
    return {name: np.array(own, dtype=np.intp) for name, own in steps.items()}


def owners(pieces: Sequence[Piece]) -> tuple[Indices, Indices]:
    """For each node of a series, its piece and its row in that."""
    order = np.concatenate([piece.nodes for piece in pieces]).argsort()
    counts = [len(piece.nodes) for piece in pieces]
    return np.repeat(range(len(pieces)), counts)[order], np.concatenate([np.arange(n) for n in counts])[order]
