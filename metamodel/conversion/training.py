"""One model's surrogate, from its first runs to its last, within a budget."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from metamodel import plugins
from metamodel.batches.workers import as_executor, cores, slots
from metamodel.conversion.choice import candidates, choose, fitted, is_within
from metamodel.conversion.design import first_design
from metamodel.conversion.keeping import kept_fit
from metamodel.conversion.learned import Learned, ranges
from metamodel.conversion.networks import Part, own_course
from metamodel.conversion.running import Runner, can_run, table_runs, with_half_step
from metamodel.conversion.surrogate import Surrogate
from metamodel.conversion.task import Design, Runs, Task
from metamodel.errors import InputError
from metamodel.input_models.batch import SimulationError
from metamodel.input_models.ode_base import OdeModel
from metamodel.input_models.signal import Floats
from metamodel.input_models.table import TableModel

SECONDS = 120.0
"""The budget of a conversion that is given none."""
CHECKING_RUNS = 32
"""For a kind that learns nothing."""


class Trainer:
    """`learned` is the present surrogate. `allowance` is the number of runs that the closed loop may still spend."""

    learned: Learned

    def __init__(self, surrogate: Surrogate, part: Part, executor: Any = None) -> None:
        self.surrogate, self.part, task = surrogate, part, part.task
        self.rng = np.random.default_rng(surrogate.seed)
        self.run = Runner(surrogate.seed, surrogate.probe(task.clock).seconds, executor)
        self.workers = slots(as_executor(executor)) if executor else cores()
        self.tolerance: dict[str, float] = {}
        self._limit = 0

    @property
    def task(self) -> Task:
        return self.part.task

    @property
    def unknown(self) -> list[str]:
        """The names whose range only a pilot of the metamodel can tell."""
        varied = [name for name in self.task.parameters if name in self.part.coupled] + [*self.task.inputs]
        return [] if self._kept() else [name for name in varied if name not in self.surrogate.ranges]

    @property
    def allowance(self) -> int:
        return max(0, self._limit - self.run.spent) if can_run(self.task.model) else 0

    @property
    def wanted(self) -> int:
        """The runs of a first design, if they cost nothing."""
        size = len(self.task.parameters) + 3 * len(self.task.inputs)
        return min(512, 32 * (1 + size) * (2 if self.task.stochastic else 1))

    @property
    def affordable(self) -> float:
        """The runs that the budget allows. A count from a time is rounded, so that it seldom depends on the clock."""
        own = self.surrogate
        seconds = own.seconds or (math.inf if own.runs else SECONDS)
        count = seconds * self.workers / max(self.run.seconds, 1e-9)
        return min(
            own.runs or math.inf, count if count == math.inf else int(2 ** (math.floor(2 * math.log2(count)) / 2))
        )

    def _kept(self) -> Learned | None:
        task = self.task
        for one in self.surrogate.learned:
            own = one.task
            timeless = own.clock is None and task.static >= set(task.outputs) and not task.inputs
            same = (own.parameters, own.inputs) == (task.parameters, task.inputs) and (
                timeless or own.clock == task.clock
            )
            if same and set(task.outputs) <= set(own.outputs):
                return one
        return None

    def begin(self, pilot: Mapping[str, Floats]) -> Learned:
        """The first fit, given draws of what is `unknown`."""
        if kept := self._kept():
            self.learned, self.part = kept, replace(self.part, task=kept.task)
            self.run.spent += len(kept.runs)
            self._aim(kept.runs)
        else:
            self.learned = self._first(pilot) if isinstance(self.task.model, TableModel) else self._cached(pilot)
            self.surrogate.learned.extend([] if pilot else [self.learned])
        self.rng = np.random.default_rng([self.surrogate.seed, 1])
        self._limit = self.run.spent + int(min(self.affordable, self.surrogate.runs or 8 * self.wanted))
        return self.learned

    def _cached(self, pilot: Mapping[str, Floats]) -> Learned:
        own, methods = self.surrogate, candidates(self.task, self.surrogate.using)
        budget = own.runs, min(own.runs or self.wanted, self.affordable)
        settings = (
            own.ranges,
            own.timescale,
            own.tolerance,
            own.seed,
            budget,
            dict(pilot),
            own.belief and (own.belief.names, own.belief.draw(2, np.random.default_rng(0))),
        )
        learned = kept_fit(self.task, methods, settings, self.run, lambda: self._first(pilot))
        self._aim(learned.runs)
        return learned

    def _first(self, pilot: Mapping[str, Floats]) -> Learned:
        task, methods = self.task, candidates(self.task, self.surrogate.using)
        if isinstance(task.model, OdeModel) and not task.clock:
            raise InputError(
                f"{task.model.name} has no times. Give it 'times', or give convert or the metamodel a clock."
            )
        exact = []
        if not plugins.load("surrogates", methods[0]).learned:
            runs = self._design(CHECKING_RUNS, pilot, 1)
            own = fitted(task, runs, methods[0], self.tolerance, self.rng)
            if is_within(own := own.scored(own.score(runs, self.tolerance)), self.tolerance) or len(methods) == 1:
                return own
            methods, exact = methods[1:], [own]
        least = 8 + 2 * len(task.parameters) + 6 * len(task.inputs)
        if (count := int(min(self.surrogate.runs or self.wanted, self.affordable))) < least:
            cost = f", which take about {least * self.run.seconds / self.workers:.3g} s" * (self.run.seconds > 0.01)
            raise InputError(
                f"a surrogate of {task.model.name} needs at least {least} runs{cost}. "
                f"Convert it with runs={least} or more."
            )
        chosen = choose(task, self._design(count, pilot, least // 2), methods, self.tolerance, self.rng)
        return min([*exact, chosen], key=lambda one: max(score.error for score in one.scores.values()))

    def design(self, count: int, pilot: Mapping[str, Floats]) -> Design:
        """Over the priors and ranges. An input with neither a range nor a pilot varies about its own values."""
        task, own = self.task, self.surrogate
        for name in (name for name in task.inputs if name not in pilot and name not in own.ranges):
            if (course := own_course(task, name)) is None:
                raise InputError(
                    f"the range of the input {name} of {own.name} is unknown. Couple it in a metamodel, or convert "
                    f"with ranges={{{name!r}: (low, high)}}."
                )
            pilot = {**pilot, name: course[None]}
        return first_design(task, count, own.ranges, pilot, own.belief, self.rng, own.timescale)

    def _design(self, count: int, pilot: Mapping[str, Floats], least: int) -> Runs:
        task = self.task
        runs = table_runs(task) if isinstance(task.model, TableModel) else self.run(task, *self.design(count, pilot))
        if len(runs) < least:
            cause = (
                f"The others failed: {self.run.cause}. Narrow the priors or ranges." if self.run.cause else "Add some."
            )
            raise SimulationError(
                f"{task.model.name} has {len(runs)} runs, and a surrogate needs at least {least}. {cause}"
            )
        self._aim(runs)
        return runs

    def _aim(self, runs: Runs) -> None:
        self.tolerance = {name: self.surrogate.tolerance * size for name, size in ranges(runs).items()}

    def refit(self, new: Runs, tolerance: Mapping[str, float], *, moved: bool) -> None:
        """With more runs in focus. Earlier ones around the posterior stay in focus unless it has `moved`."""
        old, self.tolerance = self.learned, dict(tolerance)
        runs = Runs.joined([replace(old.runs, focus=old.runs.focus & (not moved)), new])
        methods = candidates(self.task, self.surrogate.using)
        if old.kind.learned and len(methods := methods[methods.index(old.method) :]) > 1:
            self.learned = choose(self.task, runs, methods, tolerance, self.rng)
        else:
            self.learned = fitted(self.task, runs, old.method, tolerance, self.rng).scored(old.scores)

    def halve(self) -> bool:
        """Fit again on a clock with half the step, if the budget allows that."""
        old, clock = self.learned, self.task.clock
        if not clock or not can_run(self.task.model) or (old.kind.learned and self.allowance < old.runs.focus.sum()):
            return False
        count = len(old.runs) if old.kind.learned else 2 * CHECKING_RUNS
        chosen = old.runs[np.argsort(~old.runs.focus, kind="stable")[: min(count, self.allowance or count)]]
        task = with_half_step(self.task)
        runs, ok = self.run.every(task, chosen.parameters, halved(chosen.inputs))
        if ok.mean() < 0.5:
            return False
        self.part = replace(self.part, task=task, refinement=2 * self.part.refinement)
        runs = replace(runs, focus=chosen.focus)[ok]
        self.learned = fitted(task, runs, old.method, self.tolerance, self.rng).scored(old.scores)
        self._limit += len(ok) * (not self.surrogate.runs and self.run.seconds * len(ok) < 1)
        return True


def halved(courses: Floats) -> Floats:
    """With the mean of each two slices between them."""
    both = courses.repeat(2, axis=-1)
    return np.asarray((both[..., :-1] + both[..., 1:]) / 2)
