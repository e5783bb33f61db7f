"""An emulator: from parameters to static outputs or whole trajectories, for expensive and stochastic simulators."""

from collections.abc import Iterator, Mapping
from typing import ClassVar

import numpy as np

from metamodel.conversion.kind import Kind, State
from metamodel.conversion.task import Runs, Task
from metamodel.formulas import Call, Formula, Name, Source, tabulated
from metamodel.input_models.signal import Floats
from metamodel.networks import Inner, Variable
from surrogates.emulator_chance import chance_variables, links, spread
from surrogates.emulator_fit import fit_emulator, radius
from surrogates.emulator_layer import Layer, within
from surrogates.error import Error, persistent_error

CHUNK = 200
"""Sets in one step, so that its arrays stay in the processor's cache."""
EDGE = 1.25
"""Beyond so many half-ranges from the middle of the runs, the doubt grows however well they were predicted."""


class Emulator(Kind):
    """Gaussian processes for the principal components of each output, with the spread of a stochastic model."""

    rank: ClassVar[float] = 2

    def objection(self, task: Task) -> str:
        return f"it cannot follow inputs that vary ({', '.join(task.inputs)})" if task.inputs and task.clock else ""

    def fit(self, task: Task, runs: Runs, tolerance: Mapping[str, float], rng: np.random.Generator) -> State:
        values, names = np.hstack([runs.parameters, runs.inputs[:, : len(task.inputs), 0]]), _ordered(task)
        low, high = values.min(axis=0), values.max(axis=0)
        logarithmic = (np.pad(task.logarithmic, (0, len(task.inputs))) | (high > 100 * low)) & (low > 0)
        low, high = _coordinates(np.array([low, high]), logarithmic)
        half = np.where(high > low, (high - low) / 2, 1e-3 * abs(low) + 1e-12)
        box = {"logarithmic": logarithmic, "centre": (low + high) / 2, "unit": half}
        tables = [runs.outputs[name].reshape(len(runs), -1) for name in names]
        focus = runs.focus if runs.focus.sum() > 2 else np.ones(len(runs), bool)
        limits = [tolerance.get(name, 0.0) for name in names]
        return box | fit_emulator(_points(values, box), tables, focus, limits, rng, stochastic=task.stochastic)

    def variables(self, task: Task, state: State) -> dict[str, Variable]:
        names, arguments = _ordered(task), [Name(name) for name in (*task.parameters, *task.inputs)]
        source, chances = Emulated(state, [name in task.static for name in names]), [f"~{n} chance" for n in names]
        shared = [f"~doubt {index + 1}" for index in range(len(state["doubt 0/loadings"]))]
        variables: dict[str, Variable] = {name: Inner(mean=0, sd=1, static=True, error=True) for name in shared}
        for index, name in enumerate(names):
            static, own = name in task.static, within(state, f"doubt {index}")
            keys = ("mean", "doubt", "spread", "correlation", "left")
            mean, doubt, sd, *link = (source.term(f"{key} {index}", *arguments) for key in keys)
            inner, unit = persistent_error(name, Error.read(own, "rest"))
            for normal, loadings in zip(shared, own["loadings"], strict=True):
                unit += (tabulated(loadings) if len(loadings) > 1 else float(loadings[0])) * Name(normal)
            value: Formula = mean + doubt * unit
            if task.stochastic:
                inner |= chance_variables(within(state, f"chance {index}"), index, chances, *link, static=static)
                value += sd * Name(chances[index])
            if state["knees"][index] and not state["added"][index]:
                value = float(state["knees"][index]) * Call("sinh", (value,))
            variables |= inner | {name: Variable(mean=value, sd=0, static=static)}
        return variables


class Emulated(Source):
    """For each output by its number: its mean, its doubt and what its chance needs, on the scale of its noise."""

    def __init__(self, state: State, static: list[bool]) -> None:
        self.state, self.static = state, static
        self.wide = Layer(within(state, "wide"))
        self.near = Layer(within(state, "near")) if state["local"].any() else None
        self.chances = [within(state, f"chance {index}") for index in range(len(static))]

    def __call__(self, arguments: Floats) -> Mapping[str, Floats]:
        points = _points(arguments, self.state)
        found: dict[str, Floats] = {}
        for start in range(0, max(len(points), 1), CHUNK):
            for index, results in enumerate(self._results(points[start : start + CHUNK])):
                for key, values in results.items():
                    values = values[:, 0] if self.static[index] else values
                    if not start:
                        found[f"{key} {index}"] = np.empty((len(points), *values.shape[1:]))
                    found[f"{key} {index}"][start : start + CHUNK] = values
        return found

    def _results(self, points: Floats) -> Iterator[dict[str, Floats]]:
        state, outputs = self.state, list(self.wide(points))
        if self.near and (rows := (distances := radius(points, state)) < 2.5).any():
            share = (2.5 - distances[rows, None]).clip(max=1)
            share = share**2 * (3 - 2 * share)
            closer = self.near((points[rows] - state["middle"]) / state["half"])
            for wide, near, local in zip(outputs, closer, state["local"], strict=True):
                for values, own in zip(wide, near, strict=True) if local else ():
                    values[rows] += share * (own - values[rows])
        beyond = ((abs(points) - EDGE).clip(min=0) ** 2).sum(axis=1)
        for index, ((mean, doubt), chance) in enumerate(zip(outputs, self.chances, strict=True)):
            doubt[beyond > 0] += beyond[beyond > 0, None] * state[f"doubt {index}/range"]
            if state["knees"][index]:  # so that the output cannot overflow
                mean, doubt = mean.clip(-100, 100), np.minimum(doubt, 10)
            results = {"mean": mean, "doubt": doubt}
            if chance:
                results["spread"] = spread(chance, points, mean)
                results["correlation"], results["left"] = links(chance, points, mean)
            if state["added"][index]:
                knee = state["knees"][index]
                results |= {key: knee * np.cosh(mean) * results[key] for key in ("doubt", "spread")}
                results["mean"] = knee * np.sinh(mean)
            yield results


def _ordered(task: Task) -> list[str]:
    """Static outputs come first, since the chance of a trajectory may depend on theirs."""
    return sorted(task.outputs, key=lambda name: name not in task.static)


def _coordinates(values: Floats, logarithmic: Floats) -> Floats:
    return np.where(logarithmic, np.log(values.clip(min=1e-300)), values)


def _points(values: Floats, box: State) -> Floats:
    return np.asarray(((_coordinates(values, box["logarithmic"]) - box["centre"]) / box["unit"]).clip(-1e3, 1e3))
