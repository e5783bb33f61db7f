"""Evidence: the paper's data models."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from pydantic import model_validator

from metamodel.errors import InputError, Place, at
from metamodel.formulas import Formula, FormulaLike, Name, Number
from metamodel.graph.factor import Factor, Origin, distinct
from metamodel.graph.graph import Graph
from metamodel.graph.measurements import Measurements, Observations
from metamodel.graph.observing import with_measurements
from metamodel.graph.readings import Readings, positions_of
from metamodel.graph.scope import Scope
from metamodel.input_models import InputModel
from metamodel.spec import Reference

_OPTIONS = {
    key: field.get_default(call_default_factory=True)
    for key, field in Observations.model_fields.items()
    if key not in {*Readings.model_fields, "sd", "doc"}
}


class Evidence(Observations):
    """Measurements of one variable. An `sd` of 0 is exact; a table's own `sd` column comes first.

    A time between two slices observes their linear interpolation, and a repeated time is a replicate. It takes the
    options of `Measurements`, in which a bare name is one of the variable's model.
    """

    positional: ClassVar[tuple[str, ...]] = ("variable",)

    variable: Reference
    name: str = ""

    if TYPE_CHECKING:

        def __init__(self, variable: FormulaLike, **fields: Any) -> None: ...

    @model_validator(mode="after")
    def _check_sd(self) -> Self:
        for sd in self.sd if isinstance(self.sd, tuple) else [self.sd]:
            if isinstance(sd, Number) and sd.value < 0:
                raise InputError(f"an sd cannot be negative, but this is {sd}. Give 0 or more.", ("sd",))
        return self

    @property
    def subject(self) -> str:
        return self.variable

    @property
    def label(self) -> str:
        """What reports call it."""
        return self.name or f"evidence on {self.variable}" + (f" ({self.file.name})" if self.file else "")

    @property
    def plain(self) -> bool:
        """Whether it is the variable itself with normal noise of a known sd."""
        return isinstance(self.sd, Formula | None) and all(getattr(self, key) == _OPTIONS[key] for key in _OPTIONS)

    @property
    def in_own_unit(self) -> bool:
        """Whether the noise is in the unit of the variable."""
        return self.scale is None and self.relative_to is None and not self.base

    def _require_sd(self) -> None:
        data = self.data
        if self.sd is None and (data.sd is None or np.isnan(data.sd).any()):
            gap = "" if data.sd is None else f" for {data.where(int(np.isnan(data.sd).argmax()))}"
            raise InputError(f"'sd' is missing{gap}. Give the error of the measurements, or 0 if they are exact.")

    def factor(self, scope: Scope, place: Place) -> Factor:
        """The term of the joint density of evidence that is `plain`."""
        with at("variable"):
            series = scope[self.variable]
        with at(self.key):
            data = self.dataset(series)
            positions = np.zeros(len(data.values))
            if series.clock and data.times is not None:
                positions = positions_of(data.times, None, series.clock, series.name, data.where)
        self._require_sd()
        with at("sd"):
            sd = scope.amount(self.sd if isinstance(self.sd, Formula) else Number(0.0), series)
        origin = Origin("evidence", self.label, (series.name,), place)
        return scope.checked(Factor(origin, None, Name(series.name), sd, series.clock, positions, data.values, data.sd))

    def measurements(self, graph: Graph) -> Measurements:
        """The same as a data set whose observable is the variable."""
        with at("variable"):
            series = graph[self.variable]
            if series.name in graph.originals and (self.condition or self.columns or self.relative_to):
                raise InputError(f"this is in a condition already. Observe {graph.originals[series.name]} instead.")
        changes: dict[str, Any] = {"name": self.name or series.name, "unit": series.variable.unit or "1"}
        with at(self.key):
            if self.time is None and self.average is None and (timed := self.timed(series)) is not self.data:
                changes |= {"value": None, "values": timed}
        self._require_sd()

        def with_unit(sd: Any) -> Any:
            bare = isinstance(sd, Number) and not sd.unit and self.in_own_unit
            return Number(sd.value, changes["unit"]) if bare else sd

        sd = tuple(map(with_unit, self.sd)) if isinstance(self.sd, tuple) else with_unit(self.sd)
        return Measurements.like(self, observable=Name(series.name), model=series.model, sd=sd, **changes)


def as_evidence(given: Any) -> Evidence | Measurements:
    """An entry of a metamodel's `evidence`. One that is a mapping has a `variable`, or a name and an `observable`."""
    if not isinstance(given, Evidence | Measurements | dict):
        raise InputError(f"should be a mapping of keys to values, but is {given!r:.60}.")
    if not isinstance(given, dict):
        return given
    if "observable" in given and "variable" in given:
        raise InputError("give a 'variable' or an 'observable', not both.")
    return Measurements(**given) if "observable" in given else Evidence(**given)


def with_evidence(
    graph: Graph,
    evidence: Iterable[Evidence | Measurements],
    start: int = 0,
    models: Mapping[str, InputModel] | None = None,
) -> Graph:
    """The graph with more evidence, whose first entry has the index `start` in the metamodel.

    The `models` say how their inputs follow a course.
    """
    for index, entry in enumerate(evidence, start):
        with at(*(place := ("evidence", index))):
            if isinstance(entry, Measurements):
                graph = with_measurements(graph, entry, place, models or {}, entry.name)
            elif not entry.plain:
                dataset = entry.measurements(graph)
                graph = with_measurements(graph, dataset, place, models or {}, entry.label, check_sd=entry.in_own_unit)
            else:
                added = distinct([entry.factor(Scope(graph), place)], graph.factors)
                graph = replace(graph, factors=(*graph.factors, *added))
    return graph
