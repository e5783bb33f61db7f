"""The ways in which each part of a metamodel can be wrong."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_array, diags_array, hstack

from metamodel.conflicts.bench import cheap_shifts
from metamodel.diagnosis.layout import Layout, Part
from metamodel.graph import Factor, Series
from metamodel.graph.factor import FLAT
from metamodel.inference.labels import all_nodes
from metamodel.inference.marginals import Floats, quietly

FEW_ROWS = 16
"""To free so many rows, a free shift of each is cheaper than a factorisation without them in any graph."""
MOST_VARIABLES = 12
"""Of a model's parameters, outputs, inputs and equations: how many of each are tried one by one."""
LARGE, ROUNDS = 0.1, 3
"""An output that is off by more than this share has its course estimated again, so many times."""

type Form = Literal["lasting", "removed", "wild"]


@dataclass(frozen=True, eq=False)
class Fault:
    """It takes away some factors, or shifts the rows by any combination of the columns of `biases`.

    A *lasting* fault has a few unknown numbers. One that is *removed* drops observations. One that is *wild* lets
    variables take any course, which between sparse data can explain nearly anything downstream.
    """

    part: Part
    how: str
    form: Form = "lasting"
    removed: frozenset[Factor] = frozenset()
    biases: csc_array | None = None


class _Course(NamedTuple):
    """Values that may be off, with their `times`. `effect` says how each of them shifts the rows."""

    effect: csc_array
    values: Floats
    times: Floats

    def shifts(self, *shapes: Floats) -> csc_array:
        return csc_array(self.effect @ csc_array(np.column_stack(shapes)))

    def drifting(self) -> csc_array:
        """An offset and a factor, each of which changes linearly in time."""
        time = np.nan_to_num(self.times - self.times.mean())
        return self.shifts(np.ones(len(time)), self.values, time, time * self.values)


class Faults:
    """Where a model has too many variables to try each, those that are `suspicious` come first."""

    def __init__(self, layout: Layout, suspicious: Collection[str] = ()) -> None:
        self.layout, self.graph, self.suspicious = layout, layout.graph, suspicious

    def of(self, part: Part) -> Iterator[Fault]:
        """From the simplest to the most general."""
        return self._of_model(part) if part.kind == "model" else self._of_other(part)

    def simplest(self, part: Part) -> Iterator[Fault]:
        """Those of a model's parameters and outputs that have one unknown number."""
        every = self._of_model(part, inside_too=False) if part.kind == "model" else ()
        return (fault for fault in every if fault.biases is not None and fault.biases.shape[1] == 1)

    def freed(self, part: Part, how: str, form: Form, factors: Sequence[Factor]) -> Fault:
        """The fault in which these factors say nothing."""
        if len(rows := self.layout.rows(factors)) > max(FEW_ROWS, cheap_shifts(self.layout.whole)):
            return Fault(part, how, form, frozenset(factors))
        return Fault(part, how, form, biases=self._selection(rows))

    def shifted(self, part: Part, factors: Sequence[Factor]) -> Fault:
        """The fault in which each of these factors is off by a constant."""
        return Fault(part, "", biases=hstack([self._column(factor, 1.0) for factor in factors], "csc"))

    def _of_other(self, part: Part) -> Iterator[Fault]:
        layout = self.layout
        stated = [factor for factor in layout.removed_with(part) if factor.sd != FLAT]
        if not layout.informs(stated):
            return
        for prior in layout.estimated(part):
            yield self.freed(part, f"its prior of {str(prior.target).rpartition('.')[2]} is off", "lasting", [prior])
        # Each member of an agreement can be off. A drive that is off moves its check along with it.
        members: dict[tuple[str, ...], list[Factor]] = {}
        for factor in stated:
            about = tuple(self.graph.originals.get(name, name) for name in factor.origin.variables)
            members.setdefault(about if part.kind == "coupler" else (), []).append(factor)
        for factors in members.values():
            shown = [factor for factor in factors if not (factor.target and self.graph[factor.target].hidden)]
            yield from _lasting(part, "it", self._of_rows(shown or factors))
        if checks := [factor for factor in stated if factor.check]:
            yield self.freed(part, "it joins two different quantities", "removed", checks)
        drives = any(factor.target and not self.graph[factor.target].hidden for factor in stated)
        yield self.freed(part, "it is wrong in some other way", "wild" if drives else "removed", stated)

    def _of_model(self, part: Part, *, inside_too: bool = True) -> Iterator[Fault]:
        layout, graph = self.layout, self.graph
        variables: dict[str, list[Series]] = {}
        for series in (series for series in graph.shown if series.model == part.name):
            variables.setdefault(graph.originals.get(series.name, series.name), []).append(series)
        roles = {name: graph.role(name) for name in sorted(variables, key=lambda name: name not in self.suspicious)}
        yield from self._of_parameters(part, [name for name, role in roles.items() if role == "parameter"])

        inside = layout.mask(layout.factors[part])
        outputs = self._read([name for name, role in roles.items() if role != "input"], variables, ~inside)
        for name, course in outputs.items():
            subject = f"its {roles[name]} {graph[name].local_name}"
            yield from _lasting(part, subject, course)
            if inside_too and (undragged := self._undragged(course, all_nodes(variables[name]))):
                yield from _lasting(part, subject, undragged, constant=False)
        if not inside_too:
            return
        if len(outputs) > 1:
            together = hstack([course.drifting() for course in outputs.values()], "csc")
            yield Fault(part, "its outputs are off", biases=together)
        inputs = self._read([name for name, role in roles.items() if role == "input"], variables, inside)
        for name, course in inputs.items():
            yield from _lasting(part, f"the value that it takes for {graph[name].local_name}", course)

        stated = [factor for factor in layout.removed_with(part) if factor.sd != FLAT]
        equations = {name: [f for f in stated if f.target == name] for name in roles if roles[name] != "parameter"}
        for name in [name for name, factors in equations.items() if layout.informs(factors)][:MOST_VARIABLES]:
            terms = hstack([term for factor in equations[name] for term in self._terms(factor)], "csc")
            yield Fault(part, f"a number in its equation for {graph[name].local_name} is wrong", biases=terms)

        checks = [factor for factor in layout.bands if factor.check and part in layout.compared(factor)]
        for check in {factor.origin: factor for factor in checks}.values():
            name = layout.compared(check)[part]
            own = [factor for factor in checks if factor.origin == check.origin]
            yield self.freed(part, f"its own account of {graph[name].local_name} is wrong", "removed", own)
        if layout.informs(everything := [*stated, *checks]):
            yield self.freed(part, "it is wrong in some other way", "wild", everything)

    def _of_parameters(self, part: Part, names: Sequence[str]) -> Iterator[Fault]:
        """A pool restates a model's prior, which is still that model's to answer for."""
        layout = self.layout
        priors = {name: factors for name in names if layout.informs(factors := self.graph.prior(name))}
        owners = {name: layout.owner(factors[0]) for name, factors in priors.items()}
        priors = {name: priors[name] for name, owner in owners.items() if owner == part or layout.is_pool(owner)}
        calibration = [factor for factor in layout.factors[part] if not factor.target]
        for name in list(priors)[:MOST_VARIABLES]:
            yield self.freed(part, f"its prior of {self.graph[name].local_name} is off", "lasting", priors[name])
        if calibration:
            yield self.freed(part, "its calibration is off", "lasting", calibration)
        if len(priors) + len(calibration) > 1:
            every = [*(factor for factors in priors.values() for factor in factors), *calibration]
            yield self.freed(part, "its parameters are off", "lasting", every)

    @quietly
    def _undragged(self, course: _Course, nodes: NDArray[np.intp]) -> _Course | None:
        """A large factor drags the output itself out of shape. This is its course once that factor is allowed."""
        whole, values, size = self.layout.whole, course.values, 0.0
        for _ in range(ROUNDS if len(values) > 1 else 0):
            moved, effect = whole.solve(course.effect @ values)
            size = -float(self._surprises @ effect / (effect @ effect))
            if not LARGE < abs(size) < np.inf:
                return None
            values = course.values + size * moved[nodes]
        return course._replace(values=values) if size else None

    @cached_property
    def _surprises(self) -> Floats:
        return self.layout.whole.surprises(self.layout.offsets)

    def _read(
        self, names: Iterable[str], variables: dict[str, list[Series]], readers: NDArray[np.bool_]
    ) -> dict[str, _Course]:
        """The variables that some rows read, as they see them. A variable is off alike in all conditions."""
        whole, found = self.layout.whole, dict[str, _Course]()
        informed = whole.plan.informed[whole.system.position]
        columns = csc_array(diags_array((readers & informed).astype(float)) @ self._columns)
        for name in names:
            nodes = all_nodes(variables[name])
            if len(found) < MOST_VARIABLES and (columns.indptr[nodes + 1] > columns.indptr[nodes]).any():
                times = np.concatenate([series.times for series in variables[name]])
                found[name] = _Course(columns[:, nodes], self.layout.mean[nodes], times)
        return found

    @cached_property
    def _columns(self) -> csc_array:
        return self.layout.matrix.tocsc()

    @cached_property
    def _levels(self) -> Floats:
        """What a factor would scale in each row: its node, or what it observes."""
        layout = self.layout
        levels = layout.matrix @ np.where(layout.agreed, 0.0, layout.mean)
        levels[: self.graph.size] = layout.mean
        for check in (factor for factor in layout.bands if factor.check):
            nodes = self.graph[check.origin.variables[0]].start + check.positions.astype(int)
            levels[layout.bands[check]] = layout.mean[nodes]
        return np.asarray(levels)

    def _of_rows(self, factors: Sequence[Factor]) -> _Course:
        rows = self.layout.rows(factors)
        return _Course(self._selection(rows), self._levels[rows], np.concatenate([factor.times for factor in factors]))

    def _terms(self, factor: Factor) -> Iterator[csc_array]:
        """A constant, and each term in a variable. Those in parameters are left to their priors."""
        yield self._column(factor, 1.0)
        rows, matrix = self.layout.bands[factor], self.layout.matrix
        read = [self.graph.series.get(name) for name in dict.fromkeys(symbol.name for symbol in factor.reads)]
        shown = [series for series in read if series and not series.hidden and series.variable.role != "parameter"]
        for series in shown[:MOST_VARIABLES]:
            yield self._column(factor, matrix[rows, series.nodes] @ self.layout.mean[series.nodes])

    def _column(self, factor: Factor, values: Floats | float) -> csc_array:
        rows = self.layout.rows([factor])
        return csc_array((values * np.ones(len(rows)), rows, [0, len(rows)]), (self.layout.count, 1))

    def _selection(self, rows: NDArray[np.intp]) -> csc_array:
        return csc_array((np.ones(len(rows)), rows, np.arange(len(rows) + 1)), (self.layout.count, len(rows)))


def _lasting(part: Part, subject: str, course: _Course, *, constant: bool = True) -> Iterator[Fault]:
    if len(course.values) == 1:
        yield Fault(part, f"{subject} is off", biases=course.shifts(np.ones(1)))
        return
    if constant:
        yield Fault(part, f"{subject} is off by a constant", biases=course.shifts(np.ones(len(course.values))))
    yield Fault(part, f"{subject} is off by a factor", biases=course.shifts(course.values))
    yield Fault(part, f"{subject} is off by an amount that changes", biases=course.drifting())
