"""The likelihood of a model's parameters, as samplers take it."""

import math
from collections.abc import Callable
from concurrent.futures import Executor
from copy import copy
from functools import cached_property

import numpy as np

from metamodel.calibration.noise import Noise
from metamodel.calibration.ode_runs import OdeRuns
from metamodel.calibration.plan import Plan
from metamodel.calibration.runs import Runs, Sums
from metamodel.calibration.simulator_runs import SimulatorRuns
from metamodel.errors import InputError
from metamodel.formulas import Name, evaluate, names
from metamodel.graph.points import ONE, Reading
from metamodel.input_models.ode_base import OdeModel
from metamodel.priors.base import Floats
from metamodel.sampling.space import LOG_TEN, Space
from metamodel.sampling.target import Target, differences


class Likelihood(Target):
    """`values` have a row for each set, and a column for each of the plan's parameters, free or not."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.noise, self.parameters = plan, Noise(plan.points), list(plan.parameters)
        self.free = [name for name, parameter in plan.parameters.items() if parameter.prior]
        self.nominal = np.array([parameter.nominal for parameter in plan.parameters.values()])
        self._free = np.array([self.parameters.index(name) for name in self.free], dtype=np.intp)

        wanted = [[getattr(point, key) for point in plan.points] for key in ("observed", "reference", "scale", "sd")]
        every = dict.fromkeys(reading for readings in wanted for reading in readings)
        run = [reading for reading in every if reading.experiment]
        self._computed = [reading for reading in every if not reading.experiment and names(reading.formula)]
        constant = [reading for reading in every if not names(reading.formula)]
        with np.errstate(all="ignore"):
            self._constants = np.array([evaluate(reading.formula, {}) for reading in constant]).reshape(-1, 1)
        rows = {reading: row for row, reading in enumerate([*run, *self._computed, *constant])}
        self._observed, self._sd = (np.array([rows[reading] for reading in wanted[part]]) for part in (0, 3))
        self._reference, self._scale = (
            None if set(readings) == {Reading(ONE)} else np.array([rows[reading] for reading in readings])
            for readings in wanted[1:3]
        )
        roles = [part for part in (self._observed, self._sd, self._reference, self._scale) if part is not None]
        self._roles = Sums([{row: 1.0} for row in np.concatenate(roles)])
        self._reads = [
            [index for index, name in enumerate(self.free) if Name(name) in names(reading.formula)]
            for reading in self._computed
        ]
        known = self._sd - len(rows) + len(constant)
        self._known_sd = self._constants[known] if (known >= 0).all() else None

        self.runs: Runs = SimulatorRuns(plan.model, self.parameters, run)
        if plan.equations and run and isinstance(plan.model, OdeModel):
            self.runs = OdeRuns(plan.model, self.parameters, self.free, run)
        self.divisible = isinstance(self.runs, OdeRuns) or not run

    @cached_property
    def space(self) -> Space:  # type: ignore[override]
        if not self.free:
            raise InputError(f"no parameter of {self.plan.model.name} is free. Give a prior to those to be estimated.")
        return Space({name: own.prior for name, own in self.plan.parameters.items() if own.prior})

    def values(self, points: Floats) -> Floats:
        """All the parameters at some points."""
        if len(self._free) == len(self.nominal):
            return self.space.natural(points)
        values = np.tile(self.nominal, (len(points), 1))
        values[:, self._free] = self.space.natural(points)
        return values

    def predict(self, values: Floats, read: Floats | None = None) -> tuple[Floats, Floats]:
        """The centre and the sd of each measurement's noise, by measurement and set. `read` saves running the model."""
        with np.errstate(all="ignore"):
            return self._noise_of(self._table(values, self.runs.read(values) if read is None else read))

    def _table(self, values: Floats, read: Floats) -> Floats:
        """Every reading: those of runs, then those of the parameters alone, then the constants."""
        table = np.empty((len(read) + len(self._computed) + len(self._constants), len(values)))
        table[: len(read)], table[len(table) - len(self._constants) :] = read, self._constants
        known = dict(zip(self.parameters, values.T, strict=True)) if self._computed else {}
        for row, reading in enumerate(self._computed, len(read)):
            table[row] = evaluate(reading.formula, known)
        return table

    def _noise_of(self, table: Floats) -> tuple[Floats, Floats]:
        predicted = table[self._observed]
        if self._reference is not None:
            predicted /= table[self._reference]
        if self._scale is not None:
            predicted *= table[self._scale]
        return self.noise.transform(predicted), table[self._sd] if self._known_sd is None else self._known_sd

    def terms(self, values: Floats, read: Floats | None = None) -> Floats:
        """The log density of each measurement, before any power."""
        with np.errstate(all="ignore"):
            return self.noise.log_density(*self.predict(values, read))

    def total(self, values: Floats, read: Floats | None = None) -> Floats:
        """The log likelihood of each set. Its sum has the same bits whatever else is in the batch."""
        return self._summed(self.terms(values, read))

    def _summed(self, terms: Floats) -> Floats:
        powers = self.noise.powers
        if (powers != 1).any():
            terms = terms[powers > 0] * powers[powers > 0, None]
        with np.errstate(all="ignore"):
            return np.asarray(np.ascontiguousarray(terms.T).sum(axis=1))

    def log_likelihood(self, points: Floats) -> Floats:
        return self.total(self.values(points))

    def gradient(self, points: Floats) -> tuple[Floats, Floats]:
        if not (isinstance(runs := self.runs, OdeRuns) and runs.sloping_solver):
            return self.slopes(self.total, points)
        read, slopes = runs.slopes(self.values(points))
        return self._pulled(points, read, lambda weights: (weights[..., None] * slopes).sum(axis=0))

    @property
    def force_cost(self) -> float:  # type: ignore[override]
        if not isinstance(runs := self.runs, OdeRuns):
            return math.inf if runs.count else 2.0
        return 2.5 if runs.adjoint else 2.0 + len(self.free) if runs.sloping_solver else math.inf

    def force(self, points: Floats, fineness: int) -> tuple[Floats, Floats]:
        if not self.runs.count:
            return self._pulled(points, np.zeros((0, len(points))), lambda _: np.zeros(points.shape))
        if not (isinstance(runs := self.runs, OdeRuns) and runs.adjoint):
            return self.gradient(points)
        return self._pulled(points, *runs.traced(self.values(points), fineness))

    def _pulled(self, points: Floats, read: Floats, through_runs: Callable[[Floats], Floats]) -> tuple[Floats, Floats]:
        """The log likelihood and its gradient, by the chain rule from the noise back to the points."""
        values, noise, space = self.values(points), self.noise, self.space
        with np.errstate(all="ignore"):
            centre, sd = self._noise_of(table := self._table(values, read))
            by_centre, by_sd = noise.slopes(centre, sd)
            observed = table[self._observed]
            reference, scale = (1.0 if rows is None else table[rows] for rows in (self._reference, self._scale))
            by_observed = by_centre * np.where(noise.log_bases, 1 / (noise.log_bases * observed), scale / reference)
            parts = [by_observed, by_sd]
            parts += [] if self._reference is None else [-by_observed * observed / reference]
            if self._scale is not None:
                parts.append(by_centre * np.where(noise.log_bases, 1 / (noise.log_bases * scale), observed / reference))
            counted = np.tile(noise.powers, len(parts))[:, None] > 0
            stacked = np.concatenate(parts)
            weights = self._roles.spread(stacked if counted.all() else np.where(counted, stacked, 0.0), len(table))

            slopes = through_runs(weights[: len(read)])
            slopes *= np.where(space.logarithmic, LOG_TEN * values[:, self._free], 1.0)
            if self._computed:
                step, known = 1e-6 * space.widths, dict(zip(self.parameters, values.T, strict=True))
                either = space.natural(np.stack([points + step, points - step]))
                for row, reading in enumerate(self._computed, len(read)):
                    for index in self._reads[row - len(read)]:
                        up, down = evaluate(reading.formula, known | {self.free[index]: either[..., index]})
                        slopes[:, index] += weights[row] * (up - down) / (2 * step[index])
            return self._summed(noise.log_density(centre, sd)), slopes

    def slopes(self, function: Callable[[Floats, Floats | None], Floats], points: Floats) -> tuple[Floats, Floats]:
        """A function of the values and the readings, with its slopes. It must return a row for each set."""
        runs, count = self.runs, len(self.space)
        if not (isinstance(runs, OdeRuns) and runs.sloping_solver):
            exact = self.exact().runs

            def rerun(near: Floats) -> Floats:
                values = self.values(near.reshape(-1, count))
                return function(values, exact.read(values))

            return differences(rerun, points, self.space, 1e-4)

        # Differences of a solver's results are rough. Those of its tangent are not, and cost little.
        read, slopes = runs.slopes(self.values(points))

        def on_tangent(near: Floats) -> Floats:
            natural = self.space.natural(near)
            moves = np.einsum("psi->ps", natural - natural[:, :1])
            moved = read[..., None] + np.concatenate([0 * read[..., None], slopes, slopes], axis=2) * moves
            return function(self.values(near.reshape(-1, count)), moved.reshape(len(read), -1))

        return differences(on_tangent, points, self.space, 1e-6)

    def _with(self, runs: Runs) -> Likelihood:
        other = copy(self)
        other.runs = runs
        return other

    def roughest(self) -> Likelihood:
        """The quickest that may be accurate enough."""
        if not isinstance(self.runs, OdeRuns):
            return self
        return self._with(self.runs.roughest(self.values(self.space.draw(128, np.random.default_rng(0)))))

    def exact(self) -> Likelihood:
        return self._with(self.runs.at_tolerance(0.0)) if isinstance(self.runs, OdeRuns) and self.runs.rough else self

    def finer(self) -> Likelihood | None:
        finer = self.runs.finer() if isinstance(self.runs, OdeRuns) else None
        return self._with(finer) if finer else None

    def on(self, executor: Executor | None) -> Likelihood:
        assert isinstance(self.runs, SimulatorRuns)
        return self._with(SimulatorRuns(self.plan.model, self.parameters, self.runs.readings, executor))

    def why_failed(self, point: Floats) -> str:
        values = self.values(point[None])
        if failures := self.runs.failures(values):
            return failures[0]
        centre, sd = self.predict(values)
        row = int(np.isfinite(self.terms(values)[:, 0]).argmin())
        bad = self.plan.points[row]
        when = "" if np.isnan(bad.time) else f" at time {bad.time:g}"
        what = "the logarithm of " * bool(bad.dataset.base) + str(bad.observable)
        return f"in {bad.dataset.name}, {what} is {centre[row, 0]:.3g}{when}, with sd {sd[row, 0]:.3g}"

    def fingerprint(self) -> str:
        from metamodel.batches.fingerprint import fingerprint

        plan = self.plan
        points = [repr((*point[1:6], point.dataset.power, point.dataset.transformed)) for point in plan.points]
        if isinstance(runs := self.runs, OdeRuns):
            inputs = [(group.inputs, group.origin) for group in runs.groups]
            model = fingerprint(repr(runs.variants.equations), repr(runs.model.settings), inputs)
        else:
            assert isinstance(runs, SimulatorRuns)
            model = fingerprint(plan.model.fingerprint(), runs.signals, plan.model.times)
        return fingerprint(model, points, repr(self.noise.parts), repr(plan.parameters))
