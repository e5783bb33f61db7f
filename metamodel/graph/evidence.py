"""Evidence: the paper's data models."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from metamodel.errors import InputError, Place, at
from metamodel.formulas import FormulaLike, Name, Number
from metamodel.graph.factor import Factor, Origin, distinct
from metamodel.graph.graph import Graph
from metamodel.graph.readings import Readings
from metamodel.graph.scope import Scope
from metamodel.spec import Reference, Spread


class Evidence(Readings):
    """Measurements of a variable, with normal errors. An `sd` of 0 is exact; a table's own `sd` column comes first.

    A time between two slices observes their linear interpolation, and a repeated time is a replicate.
    """

    positional: ClassVar[tuple[str, ...]] = ("variable",)

    variable: Reference
    sd: Spread | None = None
    name: str = ""
    doc: str = ""

    if TYPE_CHECKING:

        def __init__(self, variable: FormulaLike, **fields: Any) -> None: ...

    @property
    def subject(self) -> str:
        return self.variable

    def factor(self, scope: Scope, place: Place) -> Factor:
        """Its term of the joint density."""
        with at("variable"):
            series = scope[self.variable]
        with at(self.key):
            data = self.dataset(series)
            positions = np.zeros(len(data.values))
            if series.clock and data.times is not None:
                positions = series.clock.positions(data.times)
                if (outside := series.clock.outside(positions)).any():
                    row = int(outside.argmax())
                    raise InputError(
                        f"time {data.times[row]:g} ({data.where(row)}) is outside the clock of {series.name}, which "
                        f"runs {series.clock}. Lengthen the clock, or leave that time out."
                    )
        if self.sd is None and (data.sd is None or np.isnan(data.sd).any()):
            gap = "" if data.sd is None else f" for {data.where(int(np.isnan(data.sd).argmax()))}"
            raise InputError(f"'sd' is missing{gap}. Give the error of the measurements, or 0 if they are exact.")
        with at("sd"):
            sd = scope.amount(self.sd or Number(0.0), series)
        label = self.name or f"evidence on {series.name}" + (f" ({self.file.name})" if self.file else "")
        origin = Origin("evidence", label, (series.name,), place)
        return scope.checked(Factor(origin, None, Name(series.name), sd, series.clock, positions, data.values, data.sd))


def as_evidence(given: Any) -> Evidence:
    """An entry of a metamodel's `evidence`."""
    if not isinstance(given, Evidence | dict):
        raise InputError(f"should be a mapping of keys to values, but is {given!r:.60}.")
    return given if isinstance(given, Evidence) else Evidence(**given)


def with_evidence(graph: Graph, evidence: Iterable[Evidence], start: int = 0) -> Graph:
    """The graph with more evidence, whose first entry has the index `start` in the metamodel."""
    factors = list(graph.factors)
    for index, entry in enumerate(evidence, start):
        with at("evidence", index):
            factors += distinct([entry.factor(Scope(graph), ("evidence", index))], factors)
    return replace(graph, factors=tuple(factors))
