"""Experiments on the compiled ODE solver."""

import math
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from metamodel.calibration.runs import Runs, Sums, signal_of
from metamodel.calibration.variants import LOST, Variants
from metamodel.data import Dataset
from metamodel.errors import InputError, at
from metamodel.graph.points import Experiment, Reading, Settings
from metamodel.input_models.batch import OK
from metamodel.input_models.ode_base import OdeModel
from metamodel.input_models.signal import Floats, Signal
from metamodel.ode.adjoint import Adjoint, Grid, grid
from metamodel.ode.solution import Solution
from metamodel.ode.solver import Origin, Solver

TOLERANCES = (3e-3, 1e-4, 1e-6, 1e-8)
"""Data are far less precise than a solver. Sampling tries these in turn, and checks each against the model's own."""


class _Group(NamedTuple):
    """Experiments that one call of the solver does: they end at one time, and have the same courses of inputs."""

    switches: Floats
    times: Floats
    inputs: dict[str, Signal]
    origin: Origin | None
    readings: NDArray[np.intp]
    sums: Sums


class OdeRuns(Runs):
    """`free` names the parameters in which `slopes` are taken."""

    def __init__(self, model: OdeModel, parameters: list[str], free: Sequence[str], readings: list[Reading]) -> None:
        self.model, self.count = model, len(readings)
        self.settings = model.settings._replace(equilibrate=False, has_fallback=False)
        self.variants = Variants(model, parameters, readings)
        self.free = tuple(self.variants.parameters[parameters.index(name)] for name in free)
        runs: dict[tuple[Experiment | None, bool], dict[int, Reading]] = {}
        for index, reading in enumerate(readings):
            runs.setdefault((reading.experiment, math.inf in reading.times), {})[index] = reading
        groups: dict[object, dict[int, Reading]] = {}
        for (experiment, _), own in runs.items():
            assert experiment is not None
            before, end = self._before(experiment), max(reading.times[-1] for reading in own.values())
            key = (end, _courses(experiment.settings), before if before is None else _courses(before))
            groups.setdefault(key, {}).update(own)
        self.groups = [self._group(own) for own in groups.values()]
        self._grids: dict[int, list[Grid]] = {}
        self.solver  # noqa: B018  (it refuses what it cannot solve)

    def _before(self, experiment: Experiment) -> Settings | None:
        if experiment.before is None and self.model.equilibrate:
            return tuple(pair for pair in experiment.settings if pair[0] not in self.variants.states)
        return experiment.before

    def _group(self, readings: dict[int, Reading]) -> _Group:
        variants, own = self.variants, list(readings.values())
        experiments = list(dict.fromkeys(reading.experiment for reading in own if reading.experiment))
        times = sorted({time for reading in own for time in reading.times})
        runs, outputs, moments = (
            {key: i for i, key in enumerate(keys)} for keys in (experiments, variants.outputs, times)
        )
        terms = []
        for reading in own:
            assert reading.experiment is not None
            output = runs[reading.experiment] * len(outputs) + outputs[reading.formula, len(reading.times) == 2]
            first = output * len(times)
            length = reading.times[-1] - reading.times[0]
            weights = (-1 / length, 1 / length) if len(reading.times) == 2 else (1.0,)
            terms.append({first + moments[time]: weight for time, weight in zip(reading.times, weights, strict=True)})

        def inputs(each: list[Settings], until: list[Reading]) -> dict[str, Signal]:
            courses: dict[str, object] = dict(_courses(each[0]))
            courses = {name: 0.0 for name in variants.inputs if all(name in dict(one) for one in each)} | courses
            return {key: signal_of(self.model, name, courses.get(name), until) for name, key in variants.inputs.items()}

        origin = None
        if befores := [before for one in experiments if (before := self._before(one)) is not None]:
            distinct = list(dict.fromkeys(befores))
            rows = np.array([variants.row(before, averaging=False) for before in distinct])
            origin = Origin(rows, inputs(befores, []), np.array([distinct.index(before) for before in befores]))
        averaging = any(len(reading.times) == 2 for reading in own)
        switches = np.array([variants.row(one.settings, averaging=averaging) for one in experiments])
        signals = inputs([one.settings for one in experiments], own)
        return _Group(switches, np.array(times), signals, origin, np.array([*readings]), Sums(terms))

    @property
    def rough(self) -> bool:
        """Whether runs are solved less closely than the model asks."""
        return self.settings.rtol > self.model.rtol

    def roughest(self, values: Floats) -> OdeRuns:
        """The loosest at which few of these sets must be solved again, with no explicit attempt if all are stiff."""

        def trial(runs: OdeRuns) -> tuple[float, float]:
            solutions = [solution for _, solution in runs._solved(runs.solver, values)]
            ok = np.concatenate([solution.ok for solution in solutions])
            return 1 - ok.mean(), sum(solution.stiff for solution in solutions) / len(ok)

        failed, stiff = trial(rough := self.at_tolerance(TOLERANCES[0]))
        while failed > 0.02 and (finer := rough.finer()) and 2 * (closer := trial(finer))[0] < failed:
            rough, (failed, stiff) = finer, closer
        return rough.at_tolerance(rough.settings.rtol, "stiff") if stiff > 0.9 else rough

    def finer(self) -> OdeRuns | None:
        """The next closer, if this is rough."""
        rtol = max([0.0, *(rtol for rtol in TOLERANCES if rtol < self.settings.rtol)])
        return self.at_tolerance(rtol, self.settings.method) if self.rough else None

    def at_tolerance(self, rtol: float, method: str | None = None) -> OdeRuns:
        """The same at another tolerance, or as the model asks if that is looser."""
        other, model = copy(self), self.model
        method = method if method and rtol > model.rtol else model.method
        other.settings = self.settings._replace(rtol=max(rtol, model.rtol), method=method)
        for name in ("solver", "sloping_solver", "_closer", "adjoint"):
            vars(other).pop(name, None)
        return other

    @cached_property
    def solver(self) -> Solver:
        with at(self.model.name):
            return Solver(self.variants.equations, tuple(self.variants.outputs.values()), (), self.settings)

    @cached_property
    def sloping_solver(self) -> Solver | None:
        """None if the model has a switch or a size that the solver cannot differentiate."""
        try:
            solver = Solver(self.variants.equations, self.solver.outputs, self.free, self.settings)
            solver.module(self.settings.method == "stiff")
        except InputError:
            return None
        return solver

    def _solved(self, solver: Solver, values: Floats) -> Iterator[tuple[_Group, Solution]]:
        """Within a solution, the runs of one set of parameters stand together."""
        for group in self.groups:
            if origin := group.origin:
                rows = (len(origin.parameters) * np.arange(len(values))[:, None] + origin.rows).ravel()
                origin = Origin(_crossed(values, origin.parameters), origin.inputs, rows)
            yield group, solver(_crossed(values, group.switches), group.times, group.inputs, origin)

    def read(self, values: Floats) -> Floats:
        found = np.empty((self.count, len(values)))
        for group, solution in self._solved(self.solver, values):
            found[group.readings] = group.sums(solution.values.reshape(len(values), -1).T)
        if (failed := self._to_repeat(found)) is not None:
            found[:, failed] = self._closer.read(values[failed])
        return found

    def by_set(self, values: Floats) -> Floats:
        if not self._in_order:
            return super().by_set(values)
        found = next(self._solved(self.solver, values))[1].values.reshape(len(values), -1)
        if (failed := self._to_repeat(found.T)) is not None:
            found[failed] = self._closer.by_set(values[failed])
        return found

    @cached_property
    def _in_order(self) -> bool:
        """Whether one call of the solver gives just the readings."""
        group, every = self.groups[0], np.arange(self.count)
        whole = len(group.switches) * len(group.times) * len(self.variants.outputs) == self.count
        return whole and np.array_equal(group.sums.rows, every) and np.array_equal(group.readings, every)

    def _to_repeat(self, found: Floats) -> NDArray[np.bool_] | None:
        """A loose tolerance can carry a run into an unstable region, which must not count against its parameters."""
        found[found == LOST] = np.nan
        failed = np.isnan(found).any(axis=0)
        return np.asarray(failed) if self.rough and failed.any() else None

    @cached_property
    def _closer(self) -> OdeRuns:
        return self.at_tolerance(self.settings.rtol / 1000)

    def slopes(self, values: Floats) -> tuple[Floats, Floats]:
        """The readings, and their derivatives by reading, set and free parameter."""
        assert self.sloping_solver
        found, slopes = np.empty((self.count, len(values))), np.empty((self.count, len(values), len(self.free)))
        for group, solution in self._solved(self.sloping_solver, values):
            found[group.readings] = group.sums(solution.values.reshape(len(values), -1).T)
            table = solution.derivatives.reshape(len(values), len(group.switches), len(self.free), -1)
            slopes[group.readings] = group.sums(table.transpose(1, 3, 0, 2).reshape(-1, *slopes.shape[1:]))
        if (failed := self._to_repeat(found)) is not None:
            found[:, failed], slopes[:, failed] = self._closer.slopes(values[failed])
        return found, slopes

    @cached_property
    def adjoint(self) -> Adjoint | None:
        """None if it does not cover these experiments."""
        if any(group.origin or math.inf in group.times for group in self.groups):
            return None
        try:
            return Adjoint(self.variants.equations, self.solver.outputs, self.free, self.settings)
        except InputError:
            return None

    def traced(self, values: Floats, steps: int) -> tuple[Floats, Callable[[Floats], Floats]]:
        """The readings, and a function from a weight for each to the approximate gradient of their sum, by set."""
        adjoint = self.adjoint
        assert adjoint is not None
        found, count, passes = np.empty((self.count, len(values))), len(self.solver.outputs), []
        if steps not in self._grids:
            self._grids[steps] = [grid(self.model.start, group.times, steps) for group in self.groups]
        for group, (nodes, measured) in zip(self.groups, self._grids[steps], strict=True):
            solved = adjoint.solver(rows := _crossed(values, group.switches), nodes[:, 0]).values
            found[group.readings] = group.sums(solved[:, :count, measured].reshape(len(values), -1).T)
            passes.append((group, rows, nodes, solved))
        if (failed := self._to_repeat(found)) is not None:
            found[:, failed], closer = self._closer.traced(values[failed], steps)

        def gradient(weights: Floats) -> Floats:
            total = np.zeros((len(values), len(self.free)))
            for group, rows, nodes, solved in passes:
                cells = group.sums.spread(weights[group.readings], len(group.switches) * count * len(group.times))
                each = adjoint(rows, nodes, solved, np.ascontiguousarray(cells.T).reshape(len(rows), count, -1))
                total += each.reshape(len(values), len(group.switches), -1).sum(axis=1)
            if failed is not None:
                total[failed] = closer(weights[:, failed])
            return total

        return found, gradient

    def failures(self, values: Floats) -> list[str]:
        return [why for _, solution in self._solved(self.solver, values) for why in solution.status if why != OK]


def _courses(settings: Settings) -> Settings:
    return tuple(pair for pair in settings if isinstance(pair[1], Dataset))


def _crossed(values: Floats, switches: Floats) -> Floats:
    """Each row of the values, beside each row of the switches."""
    rows = np.empty((len(values), len(switches), values.shape[1] + switches.shape[1]))
    rows[..., : values.shape[1]], rows[..., values.shape[1] :] = values[:, None], switches
    return rows.reshape(-1, rows.shape[2])
