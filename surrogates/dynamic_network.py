"""The mean of a dynamic surrogate, as variables of a network."""

from collections.abc import Iterable, Mapping
from functools import cached_property

import numpy as np

from metamodel.conversion.kind import State
from metamodel.conversion.task import Task
from metamodel.formulas import Call, Formula, Name, Number, Source
from metamodel.input_models.signal import Floats
from metamodel.networks import Inner, Variable
from surrogates.dynamic_fit import faded
from surrogates.dynamic_model import BOUND, Shape, features, gain
from surrogates.error import per_slice


class Start(Source):
    """Each output in the first slice, by its number, from the scaled parameters and the usual inputs.

    Most models start from values that no input has yet moved. Two that drive each other can start only if one says so.
    """

    def __init__(self, state: State) -> None:
        self.state, self.shape = state, Shape(*state["shape"].tolist())
        self.weights = self.shape.split(state["weights"])

    def __call__(self, arguments: Floats) -> Mapping[str, Floats]:
        state, sets = self.state, len(arguments)
        usual = np.append(state["course"][0, self.shape.states :], state["times"][0])
        given = np.hstack([np.tile(usual, (sets, 1)), arguments, np.ones((sets, 1))])[:, None]
        v, (base, unit, offsets) = features(self.weights, given)[:, 0], state["outputs"]
        beyond = np.maximum(np.sum(((arguments - state["middle"]) @ state["whitening"].T) ** 2, axis=1) - 1, 0)
        readout = gain(self.weights, given)[:, 0] * (v @ self.weights.readout.T + offsets)
        means = base + unit * (readout + faded(v @ state["corrections"][0], beyond[:, None]))
        return {str(index): column for index, column in enumerate(means.T)}


def _call(function: str, argument: Formula) -> Formula:
    return Call(function, (argument,))


def _clipped(value: Formula, low: float = -BOUND, high: float = BOUND) -> Formula:
    return Call("min", (Call("max", (value, Number(float(low)))), Number(float(high))))


def _dot(numbers: Floats, terms: Iterable[Formula], start: Formula | float = 0.0) -> Formula:
    products = (number * term for number, term in zip(numbers.tolist(), terms, strict=True) if number)
    return sum(products, start if isinstance(start, Formula) else Number(float(start)))


class Formulas:
    """The model of `surrogates.dynamic_model` as variables. Only its states are carried between slices."""

    def __init__(self, task: Task, state: State) -> None:
        self.state, self.shape = state, Shape(*state["shape"].tolist())
        self.weights = weights = self.shape.split(state["weights"])
        self.start = Start(state)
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
            self.add(f"state {index}", after.earlier(), start)

    def add(self, label: str, mean: Formula, first: Formula | None = None, *, static: bool = False) -> Name:
        """Name a formula."""
        self.variables[f"~{label}"] = Inner(mean=mean, sd=0, static=static, first={"mean": first} if first else ())
        return Name(f"~{label}")

    def beyond(self, index: int) -> Name:
        """How far the squared distance from the runs in focus exceeds 1, by all that an output reads."""
        return self._beyond[int(self.state["unmoved starts"][index])]

    @cached_property
    def _beyond(self) -> tuple[Name, Name]:
        state = self.state
        fixed = (_dot(row, self.fixed, -row @ state["middle"]) ** 2 for row in state["whitening"])
        moving = (
            ((term - per_slice(course)) * per_slice(narrowness)) ** 2
            for term, course, narrowness in zip(self.moving, state["course"].T, state["narrowness"].T, strict=True)
        )
        first: Formula = self._static(sum(fixed, Number(-1.0)))
        whole = self.add("beyond", Call("max", (sum(moving, first), Number(0.0))))
        return whole, self.add("beyond, unmoved", whole, Call("max", (first, Number(0.0))))

    def mean(self, index: int, name: str) -> Formula:
        """Of an output, in its own unit."""
        base, unit, offset = self.state["outputs"][:, index].tolist()
        factor = self._static(_call("exp", _clipped(self._linear(self.weights.gains[index]))))
        terms = [*self.moving, *[Number(0.0)] * self.state["times"].shape[1], *self.fixed, Number(1.0), *self.units]
        tables = zip(self.state["corrections"][..., index].T, terms, strict=True)
        correction = sum((per_slice(table) * term for table, term in tables if table.any()), Number(0.0))
        readout = factor * (self._sum(self.weights.readout[index]) + offset)
        constant = float(self.state["constant starts"][index])
        first = self.start.term(str(index), *self.fixed) if np.isnan(constant) else Number(constant)
        mean = base + unit * (readout + faded(correction, self.beyond(index)))
        return self.add(f"{name} mean", mean, first if self.state["unmoved starts"][index] else None)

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
