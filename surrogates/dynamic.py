"""A nonlinear dynamic network, learned from whole rollouts of a model whose inputs vary."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import astuple, replace
from typing import ClassVar

import numpy as np
from threadpoolctl import threadpool_limits

from metamodel.conversion.kind import Kind, State
from metamodel.conversion.task import Runs, Task
from metamodel.formulas import Call, Formula, Name, Number
from metamodel.input_models.signal import Floats
from metamodel.networks import Inner, Variable
from surrogates.dynamic_fit import fit_model
from surrogates.dynamic_model import BOUND, Shape
from surrogates.dynamic_noise import chance, doubt, fit_chance, fit_doubt
from surrogates.dynamic_training import Examples
from surrogates.emulator import Emulator
from surrogates.emulator_layer import within
from surrogates.error import per_slice

FEWEST = 8
"""A focus of fewer runs cannot be both learned and checked, so all runs then count alike."""
MARGIN = 3.0
"""So many sd beyond all runs, a parameter or input is held at that value, so that nothing overflows."""
UNSEEN = 1.5
"""A refit shows the variance of a fit to noisy runs but not its bias. Systems whose mean is known need this factor."""


class Dynamic(Kind):
    """A state-space model with up to six states. A static output is emulated from the parameters alone."""

    rank: ClassVar[float] = 3

    def objection(self, task: Task) -> str:
        if not task.inputs or task.clock is None or task.clock.count < 2:
            return "no input varies in time"
        return "no output varies in time" if task.static >= set(task.outputs) else ""

    def fit(self, task: Task, runs: Runs, tolerance: Mapping[str, float], rng: np.random.Generator) -> State:
        names = [name for name in task.outputs if name not in task.static]
        focus = runs.focus if runs.focus.sum() >= FEWEST else np.ones(len(runs), dtype=bool)
        outputs = np.stack([runs.outputs[name] for name in names], axis=2)
        centre, unit = _scales(outputs)[:2]
        scaled, offsets = (outputs - centre) / unit, (centre / unit).clip(-5, 5)
        state, given = _given(task, runs, scaled)
        limits = np.minimum([tolerance.get(name, 0.0) for name in names] / unit, 10)
        examples = Examples(given, scaled + offsets, np.ones(len(runs)), offsets, limits, task.stochastic)
        shape = Shape(0, 0, given.shape[2], len(task.parameters) + 1, len(names))
        with threadpool_limits(1, "blas"):
            model, trial, held = fit_model(examples, focus, shape, len(task.inputs), rng)

        state |= {"shape": np.array(astuple(model.shape)), "weights": model.flat, "corrections": model.corrections}
        state |= {"outputs": np.array([centre - offsets * unit, unit, offsets]), **vars(model.region)}
        errors, rows = trial.residuals * unit, held
        if task.stochastic:
            # The mean moved this much when the last runs came, so it is in doubt by a known multiple of that.
            errors = UNSEEN * (trial.residuals - model.residuals) * unit * np.sqrt(np.sum(~held) / np.sum(held))
            residuals, rows = model.residuals[focus] * unit, np.ones_like(held)
            # A fit takes up as much variance from its residuals as its error has.
            absorbed = np.mean(errors[focus] ** 2, axis=(0, 1)) / (np.mean(residuals**2, axis=(0, 1)) + 1e-300)
            state |= fit_chance(names, residuals * np.sqrt(1 + np.minimum(absorbed, 1)), outputs[focus] - residuals)
        for index, name in enumerate(names):
            state |= fit_doubt(name, errors[rows, :, index], trial.beyond[rows], focus[rows])
        if task.static:
            still = Emulator().fit(_static(task), runs, tolerance, rng)
            state |= {f"static/{key}": value for key, value in still.items()}
        return state

    def variables(self, task: Task, state: State) -> dict[str, Variable]:
        names = [name for name in task.outputs if name not in task.static]
        network = _Network(task, state)
        beyond, variables = network.beyond(), network.variables
        for index, name in enumerate(names):
            mean = network.add(f"{name} mean", network.mean(index, beyond))
            parts = [doubt(name, state, beyond)]
            if task.stochastic:
                parts.append(chance(name, names[:index], state, mean))
            for inner, _ in parts:
                variables |= inner
            variables[name] = Variable(mean=sum((term for _, term in parts), mean), sd=0)
        return variables | (Emulator().variables(_static(task), within(state, "static")) if task.static else {})


def _static(task: Task) -> Task:
    return replace(task, inputs=(), outputs=tuple(name for name in task.outputs if name in task.static))


def _scales(values: Floats, width: float = 1.0) -> Floats:
    """The centre, the unit, which is `width` sd, and the limits of each column."""
    table = values.reshape(len(values) * values.shape[1], -1)
    centre, sd = table.mean(axis=0), table.std(axis=0)
    sd = np.where(sd > 1e-12 * abs(centre), sd, np.where(centre, 1e-6 * abs(centre), 1e-12))
    return np.array([centre, width * sd, table.min(axis=0) - MARGIN * sd, table.max(axis=0) + MARGIN * sd])


def _given(task: Task, runs: Runs, outputs: Floats) -> tuple[State, Floats]:
    """The inputs, the functions of time, the parameters and 1 in standard units, and how to get those."""
    count, slices = outputs.shape[:2]
    fixed = np.log(runs.parameters, out=runs.parameters.astype(float), where=task.logarithmic)[:, None]
    moving, time, mean = runs.inputs.transpose(0, 2, 1), np.linspace(0, 1, slices), outputs.mean(axis=0)
    # The course that all runs share tells of what happens at set times, such as a dose.
    courses, sizes, _ = np.linalg.svd(mean, full_matrices=False)
    times = np.stack([time - 0.5, np.exp(-8 * time), courses[:, 0] * sizes[0]], axis=1)
    inputs, parameters = _scales(moving), _scales(fixed, 2)
    parts = [(moving - inputs[0]) / inputs[1], times[None], (fixed - parameters[0]) / parameters[1], np.ones((1, 1, 1))]
    given = np.dstack([np.broadcast_to(part, (count, slices, part.shape[2])) for part in parts])
    return {"inputs": inputs, "parameters": parameters, "times": times, "logarithmic": task.logarithmic}, given


def _call(function: str, argument: Formula) -> Formula:
    return Call(function, (argument,))


def _clipped(value: Formula, low: float = -BOUND, high: float = BOUND) -> Formula:
    return Call("min", (Call("max", (value, Number(float(low)))), Number(float(high))))


def _dot(numbers: Floats, terms: Iterable[Formula], start: Formula | float = 0.0) -> Formula:
    products = (number * term for number, term in zip(numbers.tolist(), terms, strict=True) if number)
    return sum(products, start if isinstance(start, Formula) else Number(float(start)))


class _Network:
    """The model of `surrogates.dynamic_model` as variables. Only its states are carried between slices."""

    def __init__(self, task: Task, state: State) -> None:
        self.state, self.shape = state, Shape(*state["shape"].tolist())
        self.weights = weights = self.shape.split(state["weights"])
        self.variables: dict[str, Variable] = {}
        self.fixed = [
            self._scaled(name, scales, wide, static=True)
            for name, scales, wide in zip(task.parameters, state["parameters"].T, state["logarithmic"], strict=True)
        ]
        inputs = [self._scaled(name, scales) for name, scales in zip(task.inputs, state["inputs"].T, strict=True)]
        states = [Name(f"~state {index}") for index in range(self.shape.states)]
        self.moving = [*states, *inputs]
        self.units: list[Name] = []
        for index, (gate, value) in enumerate(zip(weights.gates, weights.values, strict=True)):
            self.units.append(self.add(f"unit {index}", _call("tanh", self._sum(gate)) * self._sum(value)))
        for index, now in enumerate(states):
            rate = self._static(1 / (1 + _call("exp", -self._linear(weights.rates[index]))))
            after = self.add(f"next {index}", _clipped(now + rate * (self._sum(weights.targets[index]) - now)))
            start = self._sum(np.append(np.zeros(len(states)), weights.starts[index]))
            self.variables[now.name] = Inner(first={"mean": start}, mean=after.earlier(), sd=0)

    def add(self, label: str, mean: Formula, *, static: bool = False) -> Name:
        """Name a formula."""
        self.variables[f"~{label}"] = Inner(mean=mean, sd=0, static=static)
        return Name(f"~{label}")

    def beyond(self) -> Name:
        """How far the squared distance from the runs in focus exceeds 1."""
        state = self.state
        fixed = (_dot(row, self.fixed, -row @ state["middle"]) ** 2 for row in state["whitening"])
        moving = (
            ((term - per_slice(course)) * per_slice(narrowness)) ** 2
            for term, course, narrowness in zip(self.moving, state["course"].T, state["narrowness"].T, strict=True)
        )
        return self.add("beyond", Call("max", (sum(moving, self._static(sum(fixed, Number(-1.0)))), Number(0.0))))

    def mean(self, index: int, beyond: Formula) -> Formula:
        """Of an output, in its own unit."""
        base, unit, offset = self.state["outputs"][:, index].tolist()
        gain = self._static(_call("exp", _clipped(self._linear(self.weights.gains[index]))))
        terms = [*self.moving, *[Number(0.0)] * self.state["times"].shape[1], *self.fixed, Number(1.0), *self.units]
        tables = zip(self.state["corrections"][..., index].T, terms, strict=True)
        correction = sum((per_slice(table) * term for table, term in tables if table.any()), Number(0.0))
        readout = gain * (self._sum(self.weights.readout[index]) + offset)
        return base + unit * (readout + correction / (1 + beyond**2 / 4))

    def _scaled(self, name: str, scales: Floats, logarithmic: bool = False, *, static: bool = False) -> Name:
        centre, unit, low, high = scales.tolist()
        value = (
            _call("log", _clipped(Name(name), *np.exp([low, high]))) if logarithmic else _clipped(Name(name), low, high)
        )
        return self.add(f"{name} scaled", (value - centre) / unit, static=static)

    def _static(self, mean: Formula) -> Name:
        return self.add(f"fixed {len(self.variables)}", mean, static=True)

    def _linear(self, row: Floats) -> Formula:
        return _dot(row[:-1], self.fixed, row[-1])

    def _sum(self, row: Floats) -> Formula:
        """A row of weights times ``z`` or ``v``. What depends on the parameters alone is worked out once."""
        where = self.shape.parameters
        moving, times, fixed, units = np.split(row, [len(self.moving), where.start, where.stop + 1])
        known = self._static(self._linear(fixed)) + per_slice(self.state["times"] @ times)
        return _dot(units, self.units[: len(units)], _dot(moving, self.moving, known))
