"""A data set as factors: its parameters, the copies for its conditions, and an observation for each kind of value."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from metamodel.errors import InputError, Place, at
from metamodel.formulas import Call, Formula, Name, Number, names
from metamodel.graph.conditions import under, with_condition
from metamodel.graph.evidence_plan import EvidencePlan, in_unit
from metamodel.graph.factor import REFERENCES, Factor, Origin, distinct
from metamodel.graph.graph import Graph
from metamodel.graph.measurements import Measurements
from metamodel.graph.points import ONE, Point, Reading, Settings, estimated_priors
from metamodel.graph.readings import positions_of
from metamodel.graph.scope import Scope
from metamodel.graph.windows import Windows
from metamodel.input_models import InputModel
from metamodel.networks import Variable
from metamodel.priors import Prior
from metamodel.priors.base import Floats


@dataclass(frozen=True, eq=False)
class Observation(Factor):
    """Evidence on `scale` times `measured`. Its `values` are the logarithms of the data if it has a `base`."""

    measured: Formula = ONE
    scale: Formula = ONE
    base: float | None = None

    @property
    def data(self) -> Floats:
        """The values before any logarithm."""
        assert self.values is not None
        return self.base**self.values if self.base else self.values


def observations(graph: Graph) -> list[Observation]:
    """All the evidence in one form."""
    found = []
    for f in graph.factors:
        if isinstance(f, Observation):
            found.append(f)
        elif f.origin.kind == "evidence" and f.values is not None:
            found.append(
                Observation(f.origin, None, f.mean, f.sd, f.clock, f.positions, f.values, f.sds, measured=f.mean)
            )
    return found


class _Kind(NamedTuple):
    """What the points of one factor share. A reading at the point's own time has no `times`."""

    observed: Reading
    reference: Reading
    scale: Reading
    sd: Reading | None

    @classmethod
    def of(cls, point: Point) -> _Kind:
        def general(reading: Reading) -> Reading:
            return replace(reading, times=()) if reading.times == (point.time,) else reading

        sd = None if isinstance(point.sd.formula, Number) else general(point.sd)
        return cls(general(point.observed), general(point.reference), general(point.scale), sd)


def with_measurements(
    graph: Graph,
    dataset: Measurements,
    place: Place,
    models: Mapping[str, InputModel],
    label: str,
    *,
    check_sd: bool = False,
) -> Graph:
    """The graph with one more data set. With `check_sd`, an sd's formula is converted even within one model."""
    plan = EvidencePlan(graph, dataset, models)
    estimated = {}
    for key, prior in estimated_priors(plan.converted).items():
        unit = plan.converted.data.unit if key == "sd" and not dataset.base else None
        graph, estimated[key] = _with_parameter(graph, f"{dataset.name}.{key}", prior, unit, (*place, key))
    plan.graph = graph
    kinds: dict[_Kind, list[int]] = {}
    for row, point in enumerate(plan.plan(estimated)):
        kinds.setdefault(_Kind.of(point), []).append(row)

    read: dict[Settings, set[str]] = {}
    for reading in (reading for kind in kinds for reading in kind if reading and reading.experiment):
        assert reading.experiment is not None
        found = {symbol.name for symbol in names(reading.formula)} & graph.series.keys()
        read.setdefault(reading.experiment.settings, set()).update(found)
    with at("condition"):
        for settings, observed in read.items():
            graph = with_condition(graph, settings, observed, plan.course) if settings else graph

    observer = _Observer(Scope(replace(graph, series=dict(graph.series))), plan, list(kinds), label, place)
    factors = [observer.factor(kind, rows, check_sd) for kind, rows in kinds.items()]
    counted = distinct([*factors, *observer.jacobian(factors)], graph.factors) if dataset.power else []
    # An engine tells graphs apart by their formulas alone, and not by their noise or priors.
    return replace(observer.scope.graph, factors=(*graph.factors, *observer.scope.working, *counted), memo={})


def _with_parameter(graph: Graph, name: str, prior: Prior, unit: str | None, place: Place) -> tuple[Graph, Name]:
    scope = Scope(replace(graph, series=dict(graph.series)))
    symbol = scope.parameter(f"{REFERENCES}.{name}", Variable(prior=prior, role="parameter", unit=unit), place)
    return replace(scope.graph, factors=(*graph.factors, *scope.working)), symbol


class _Observer:
    def __init__(self, scope: Scope, plan: EvidencePlan, kinds: Sequence[_Kind], label: str, place: Place) -> None:
        self.scope, self.plan, self.dataset, self.data = scope, plan, plan.converted.dataset, plan.converted.data
        self.windows = Windows(scope, place, plan.time_unit)
        read = (symbol.name for kind in kinds for symbol in names(self._under(kind.observed)))
        variables = tuple(dict.fromkeys(name for name in read if name in scope.graph.series))
        if not variables:
            raise InputError("this reads no variable, so the data could change nothing. Name one.", ("observable",))
        self.origin = Origin("evidence", label, variables, place)

    def _under(self, reading: Reading) -> Formula:
        return under(self.scope.graph, reading.experiment.settings if reading.experiment else (), reading.formula)

    def _formula(self, reading: Reading, unit: str | None, *, check: bool = False) -> Formula:
        home, mass = "" if check else self.plan.home, self.plan.converted.molar_mass
        formula = self._under(replace(reading, formula=in_unit(self.scope.graph, reading.formula, home, unit, mass)))
        if not reading.times:
            return formula
        times = (Number(time, self.plan.time_unit) for time in reading.times)
        return self.windows.opened(Call("at" if len(reading.times) == 1 else "average", (formula, *times)), None)

    def factor(self, kind: _Kind, rows: list[int], check_sd: bool) -> Observation:
        dataset, points = self.dataset, [self.plan.points[row] for row in rows]
        unit = self.plan.unit_of(kind.observed.formula)
        with at("observable"):
            measured = self._formula(kind.observed, unit)
        with at("relative_to"):
            measured = measured if kind.reference.formula == ONE else measured / self._formula(kind.reference, unit)
        with at("scale"):
            scale = self._formula(kind.scale, None)
        mean, values = measured if scale == ONE else scale * measured, self.data.values[rows]
        if dataset.base:
            mean = Call("log", (mean,)) / math.log(dataset.base)
            values = values if dataset.transformed else np.log(values) / math.log(dataset.base)
        with at("sd"):
            unit = None if dataset.base else self.data.unit
            sd = self._formula(kind.sd, unit, check=check_sd) if kind.sd else points[0].sd.formula
        known = [point.sd.formula.value for point in points if isinstance(point.sd.formula, Number)]

        graph, symbols = self.scope.graph, [*names(mean), *names(sd)]
        moving = [s for s in (graph.series.get(symbol.name) for symbol in symbols) if s and s.clock]
        clock, positions = moving[0].clock if moving else None, np.zeros(len(rows))
        if not moving and Name("time") in symbols:
            clock = graph.clock
        if clock:
            times = np.array([point.time for point in points])
            with at(dataset.key if dataset.time is None else "time"):
                name = moving[0].name if moving else "the metamodel"
                positions = positions_of(times, self.plan.time_unit, clock, name, lambda i: self.data.where(rows[i]))
        made = Observation(
            self.origin,
            None,
            mean,
            sd,
            clock,
            positions,
            values,
            sds=np.array(known) if len(set(known)) > 1 else None,
            noise="normal" if dataset.noise == "log-normal" else dataset.noise,
            freedom=dataset.freedom,
            power=dataset.power,
            measured=measured,
            scale=scale,
            base=dataset.base,
        )
        self.scope.checked(made)
        return made

    def jacobian(self, factors: Sequence[Observation]) -> list[Factor]:
        """The density is that of the values as they were given, so that evidence can be compared between scales."""
        if not (base := self.dataset.base) or self.dataset.transformed:
            return []
        total = -self.dataset.power * sum(float(np.log(factor.data * math.log(base)).sum()) for factor in factors)
        return [Factor(self.origin, None, Number(total), ONE, None, np.zeros(1), noise="term")]
