"""A surrogate against its original model, at draws from the posterior."""

import math
from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np

from metamodel.conversion.assembly import design_from, instances
from metamodel.conversion.design import around
from metamodel.conversion.learned import Prediction, ranges
from metamodel.conversion.running import can_run
from metamodel.conversion.task import Design, Runs, Task, rms
from metamodel.conversion.training import Trainer
from metamodel.diagnostics import Diagnostic
from metamodel.graph import Series
from metamodel.inference.marginals import quietly
from metamodel.inference.nonlinear.solution import drawn_series
from metamodel.inference.solution import Solution
from metamodel.input_models.signal import Floats

DRAWS, RUNS, FEWEST_RUNS = 400, 32, 4
AIM = 0.12
"""The error, in posterior sds of the output, at which more runs would change nothing."""
AIM_WITH_CHANCE = 0.04
"""The same for a stochastic model. The error of its mean lasts, while its own noise averages out over the data."""
FAINT, DOMINANT = 0.5, 0.7
"""Shares of an output's posterior sd. The exact size of faint chance matters little. Dominant chance exceeds what the
posterior leaves open of the model's mean, so the error of that mean must be smaller."""
FINEST = 1e-4
"""An error below this share of an output's range matters only where data are that precise."""
CHANCE_SHARE = 16 / DRAWS
"""Of one variable's variance, what another may seem to explain by chance."""


def _as_runs(task: Task, series: Mapping[str, Series], drawn: Mapping[str, Floats]) -> Runs:
    """The draws of a model's parameters, inputs and outputs."""
    values = {key: drawn[own.name] for key, own in series.items()}
    return Runs(*design_from(task, values, DRAWS), {key: values[key] for key in task.outputs}, np.ones(DRAWS, bool))


def resolution(draws: Floats) -> Floats:
    """In each slice, the sd of some draws of an output, but at least a hundredth of its value."""
    return np.asarray(np.hypot(draws.std(axis=0), 0.01 * draws.mean(axis=0)) + FINEST**2 * abs(draws).max() + 1e-300)


class Check:
    """`diagnostics` say whether the surrogate can be trusted there, and `settled` whether it is worth improving."""

    @quietly
    def __init__(self, trainer: Trainer, solution: Solution, rng: np.random.Generator) -> None:
        self.trainer, self.graph, self.rng = trainer, solution.graph, rng
        task, learned, name = trainer.task, trainer.learned, trainer.task.model.name
        self.instances = list(instances(self.graph, task))
        following = self.graph.downstream(own[key].name for own in self.instances for key in task.outputs)
        statics = [own for own in self.graph.shown if not own.clock and own.name not in following]
        wanted_series = {own.name: own for own in (*statics, *(s for own in self.instances for s in own.values()))}
        joint = drawn_series(solution, list(wanted_series.values()), DRAWS, rng)
        self.draws = [_as_runs(task, own, joint) for own in self.instances]
        self.statics = np.reshape([joint[own.name] for own in statics], (-1, DRAWS))
        """Draws of the static variables that do not follow from its outputs."""
        self.spread = {
            key: np.hypot(np.min([own.outputs[key].std(axis=0) for own in self.draws], axis=0), FINEST * size)
            for key, size in ranges(learned.runs).items()
        }
        """The posterior sd of each output."""
        self.sharpest: dict[str, float] = {}
        """That in the slice where the data need more of an output than its surrogate gives."""
        self.chance = float(task.stochastic)
        """The model's own chance, as a share of the posterior sd of an output."""
        self.used = [key for key in task.outputs if key in trainer.part.read]

        beyond = learned.beyond(Runs.joined(self.draws).design) > 0
        worst = (*task.parameters, *task.inputs, "")[beyond.sum(axis=0).argmax() if beyond.size else 0]
        more = (
            "Convert it with more runs or seconds, or another kind." if can_run(task.model) else "It needs more runs."
        )
        meaning = f"The share of the posterior that lies outside the runs of {name}, mostly in {worst}. {more}"
        outside = Diagnostic(f"extrapolation of {name}", float(beyond.any(axis=1).mean()), 0.1, meaning)
        self.diagnostics, self.error = [outside] * learned.kind.learned, 0.0
        self.settled, self.honest = outside.value < 0.03, outside.passed

        # A share of failures takes more runs to measure than an error does.
        wanted, self.runs = 2 * RUNS if trainer.run.failures else RUNS if task.stochastic else RUNS // 2, None
        limited = learned.kind.learned and can_run(task.model)
        drawn = self._chosen(max(FEWEST_RUNS, min(wanted, trainer.allowance // 4)) if limited else wanted)
        if can_run(task.model):
            spent, (runs, ok) = trainer.run.spent, trainer.run.every(task, *drawn.design)
            self._vary_inputs(runs[:FEWEST_RUNS], spent)
            self.runs, drawn = runs[ok], drawn[ok]
            if not ok.all():
                meaning = f"The share of posterior draws at which {name} fails: {trainer.run.cause}. Narrow its priors."
                self.diagnostics.append(Diagnostic(f"failed runs of {name}", float(1 - ok.mean()), 0.1, meaning))
        if len(drawn) > 1:
            self._compare(drawn, more)

    @property
    def noisy(self) -> bool:
        """Whether chance dominates."""
        return not self.chance < DOMINANT

    def _vary_inputs(self, runs: Runs, spent: int) -> None:
        """No kind lets a course act on a static output. In a stochastic model that effect would pass for chance."""
        task, name = self.trainer.task, self.trainer.task.model.name
        if not (task.clock and task.inputs and (static := [key for key in self.used if key in task.static])):
            return
        other = self.trainer.run.every(task, runs.parameters, self._chosen(len(runs)).inputs, spent)[0]
        for key in static:
            effect = rms(np.nan_to_num(other.outputs[key] - runs.outputs[key])) / math.sqrt(2) / self.spread[key]
            meaning = f"In posterior sds. A surrogate misses it. Let {name} report {key} as a course, and read that."
            self.diagnostics.append(Diagnostic(f"effect of the inputs on {name}.{key}", float(effect), 0.3, meaning))

    def _compare(self, drawn: Runs, more: str) -> None:
        """The surrogate's prediction against the runs, and against the outputs that the inference has pulled it to."""
        trainer, task, name = self.trainer, self.trainer.task, self.trainer.task.model.name
        found, surprises, errors = trainer.learned.predict(drawn.design), dict[str, float](), dict[str, float]()
        if task.stochastic:
            self.chance = max(float(rms(found[key].sd) / rms(self.spread[key])) for key in self.used or found)
        for key, (centre, sd, doubt) in found.items():
            gaps, spread = self.runs.outputs[key] - centre if self.runs else 0 * centre, self.spread[key]
            if task.stochastic:
                self.spread[key] = spread = np.hypot(spread, rms(sd, 0))
                scaled = gaps / np.hypot(sd, AIM * spread)
                surprise = np.maximum(rms(scaled), rms(scaled.mean(axis=0)) * math.sqrt(len(drawn)) / 2)
                error = rms(doubt) / rms(spread)
            else:
                gaps = np.maximum(rms(gaps, 0), rms(drawn.outputs[key] - centre, 0))
                surprise = rms(gaps / np.hypot(rms(sd, 0), AIM * np.hypot(spread, 0.3 * rms(spread))))
                error = np.maximum(rms(gaps), rms(sd)) / rms(spread)
            surprises[key], errors[key] = np.nan_to_num([surprise, error], nan=np.inf, posinf=np.inf).tolist()
        if trainer.learned.kind.learned:
            for key, blur, scale in self._vague(found) if task.stochastic else self._blurred():
                if blur.max() > max(AIM, errors[key]):
                    errors[key], self.sharpest[key] = float(blur.max()), float(scale.flat[blur.argmax()])
        worst = max(surprises, key=surprises.__getitem__)
        meaning = f"How far {name}.{worst} lies from its surrogate at posterior draws, in the surrogate's sds. {more}"
        self.diagnostics.append(
            Diagnostic(f"disagreement of {name} with its surrogate", surprises[worst], 2.0, meaning)
        )
        self.honest &= surprises[worst] <= 2
        if self.used:
            self.error = errors[largest := max(self.used, key=errors.__getitem__)]
            meaning = f"In posterior sds of {largest}. A larger error would blur or shift the result. {more}"
            self.diagnostics.append(Diagnostic(f"error of the surrogate of {name}", self.error, 0.5, meaning))
        self.settled &= surprises[worst] <= 1.4 and self.error <= (AIM_WITH_CHANCE if self.noisy else AIM)
        if self.runs:
            trainer.learned = trainer.learned.scored(trainer.learned.score(self.runs, self.tolerance, found))

    def _blurred(self) -> Iterator[tuple[str, Floats, Floats]]:
        """What a mean over all slices hides: an error where an output is small and the data are precise.

        Either it explains a share of a static variable's variance, or the data fix the output far more closely. It
        gives each output's blur by slice, in the measure of `error`, with the posterior sd there.
        """
        learned, statics = self.trainer.learned, self.statics - self.statics.mean(axis=1, keepdims=True)
        statics /= np.hypot(rms(statics, 1), 1e-9 * rms(self.statics, 1))[:, None] + 1e-300
        for own in self.draws:
            centres, some = learned.predict(own.design, sds=False), learned.predict(own[:8].design)
            for key in self.used:
                values = own.outputs[key].reshape(DRAWS, -1)
                error, scale = values - centres[key].centre.reshape(DRAWS, -1), resolution(values)
                shares = np.square(statics @ error / DRAWS / np.hypot(error.std(axis=0), FINEST * scale))
                explained = 2 * (shares.max(axis=0, initial=0) - CHANCE_SHARE)
                blur = np.maximum(explained, np.median(some[key].sd, axis=0) / scale - 1.5)
                yield key, np.nan_to_num(blur), values.std(axis=0)

    def _vague(self, found: Mapping[str, Prediction]) -> Iterator[tuple[str, Floats, Floats]]:
        """The same with chance: where the data fix an output, the surrogate scatters far more than the runs do."""
        if not self.runs:
            return
        for key in self.used:
            closest = np.min([resolution(own.outputs[key]) for own in self.draws], axis=0)
            scale = np.hypot(rms(self.runs.outputs[key] - found[key].centre, 0), closest)
            yield key, np.nan_to_num(np.median(found[key].sd, axis=0) / scale - 1.5), scale

    @cached_property
    def tolerance(self) -> dict[str, float]:
        """For the next fit. An output that nothing reads need be no better than it was."""
        own = {
            key: 0.7 * AIM * min(float(rms(spread)), self.sharpest.get(key) or np.inf)
            for key, spread in self.spread.items()
        }
        if not self.trainer.learned.kind.learned:  # it states no error that is within the tolerance
            return own
        return {key: size if key in self.used else max(size, self.trainer.tolerance[key]) for key, size in own.items()}

    def _shares(self, count: int) -> list[Runs]:
        """So many posterior draws, as evenly from each condition as may be."""
        sizes = np.diff(np.linspace(0, count, len(self.draws) + 1).round().astype(int))
        rows = (self.rng.permutation(max(DRAWS, size))[:size] % DRAWS for size in sizes)
        return [own[chosen] for own, chosen in zip(self.draws, rows, strict=True) if len(chosen)]

    def _chosen(self, count: int) -> Runs:
        return Runs.joined(self._shares(count))

    def nearby(self, count: int) -> Design:
        """Where to add runs."""
        parts = [around(self.trainer.task, own.design, self.rng) for own in self._shares(count)]
        return Design(*map(np.concatenate, zip(*parts, strict=True)))
