"""The first slice of an ODE that has run before it: to its steady state, or from an earlier time.

Until then each input keeps its first value. The solver can be given only static values, so it is run at Chebyshev
points of the inputs, and the network interpolates between those.
"""

from collections.abc import Mapping
from functools import reduce
from itertools import product
from operator import mul

import numpy as np
from numpy.polynomial import Chebyshev

from metamodel.conversion.task import Runs
from metamodel.formulas import Call, Formula, Name, Number, Source, evaluate
from metamodel.input_models.signal import Floats, Signal
from metamodel.ode.switches import needed
from surrogates.ode_solved import TIGHT, all_parameters, declared_inputs, own_solver
from surrogates.ode_system import System

DEGREES = (0, 1, 2, 3, 4, 6, 8, 12, 16)
MOST_POINTS = 81


def has_run(system: System) -> bool:
    """Whether the first slice is other than the model's initial values."""
    return bool(system.states) and (system.model.equilibrate or system.clock.start > system.equations.start)


class FirstStates:
    """The solver's states in the first slice."""

    def __init__(self, system: System) -> None:
        self.system, self.signals = system, declared_inputs(system.task)
        self.solver = own_solver(system.model, system.states, min(TIGHT, system.model.rtol))

    def __call__(self, parameters: Floats, inputs: Floats) -> Floats:
        """A row for each row of the task's parameters and inputs."""
        task = self.system.task
        given = {name: Signal(np.zeros(1), inputs[:, [index]]) for index, name in enumerate(task.inputs)}
        solution = self.solver(all_parameters(task, parameters), self.system.clock.times[:1], self.signals | given)
        return np.where(solution.ok[:, None], solution.values[..., 0], np.nan)


class Start(Source):
    """The states at each point, given the parameters. `definitions` interpolate them, and go on linearly outside.

    The `ranges` have a row for each input, with its least and greatest value.
    """

    def __init__(self, exact: FirstStates, ranges: Floats, degree: int) -> None:
        self.exact, self.ranges, self.degree = exact, ranges, degree
        system, places = exact.system, np.cos(np.pi * (np.arange(degree + 1) + 0.5) / (degree + 1))
        corners = list(product(range(degree + 1), repeat=len(ranges)))
        middles, halves = ranges.mean(axis=1), np.diff(ranges)[:, 0] / 2
        self.points = middles + halves * places[np.array(corners)]
        self.results = [[f"state{i}.point{j}" for i in range(len(system.states))] for j in range(len(corners))]
        self.definitions: dict[str, Formula] = {}
        for index, name in enumerate(system.task.inputs):
            place = (Name(name) - middles[index]) / halves[index]
            self.definitions |= {f"input{index}.weight{j}": one for j, one in enumerate(_lagrange(place, places))}
        for index, name in enumerate(system.states):
            terms = (
                reduce(mul, (Name(f"input{i}.weight{j}") for i, j in enumerate(corner))) * Name(results[index])
                for corner, results in zip(corners, self.results, strict=True)
            )
            self.definitions[name] = Call("+", tuple(terms))

    def __call__(self, arguments: Floats) -> Mapping[str, Floats]:
        sets, count = len(arguments), len(self.points)
        states = self.exact(np.tile(arguments, (count, 1)), self.points.repeat(sets, axis=0)).reshape(count, sets, -1)
        return {name: states[j, :, i] for j, names in enumerate(self.results) for i, name in enumerate(names)}

    def of(self, runs: Runs) -> Floats:
        """The interpolated states, by run."""
        system = self.exact.system
        values = {**self(runs.parameters), **dict(zip(system.task.inputs, runs.inputs[..., 0].T, strict=True))}
        for name in needed(self.definitions, map(Name, system.states)):
            values[name] = evaluate(self.definitions[name], values)
        return np.column_stack([values[name] for name in system.states])


def _lagrange(place: Formula, places: Floats) -> list[Formula]:
    if len(places) == 1:
        return [Number(1.0)]
    inside = Call("max", (Call("min", (place, Number(1.0))), Number(-1.0)))
    weights = []
    for index, own in enumerate(places):
        others = np.delete(places, index)
        scale = 1 / np.prod(own - others)
        ends = (Number(float(slope)) for slope in scale * Chebyshev.fromroots(others).deriv()([1, -1]))
        beyond = (place - inside) * Call("where", (Call(">", (place, Number(0.0))), *ends))
        weights.append(reduce(mul, (inside - other for other in others)) * scale + beyond)
    return weights


def fitted_start(system: System, runs: Runs, share: float) -> Start:
    """Of the lowest degree at which no state is wrong by more than a `share` of its size, or else the best."""
    exact, first = FirstStates(system), runs.inputs[..., 0]
    truth = exact(runs.parameters, first)
    ranges = np.column_stack([first.min(axis=0), first.max(axis=0)])
    ranges += (
        1e-3 * np.where(ranges.any(axis=1), abs(ranges).max(axis=1), 1.0)[:, None] * [-1, 1] * (np.diff(ranges) == 0)
    )
    sizes, tried = np.maximum(abs(np.nan_to_num(truth)).max(axis=0), 1e-300), []
    for degree in (degree for degree in DEGREES if (degree + 1) ** len(ranges) <= MOST_POINTS):
        start = Start(exact, ranges, degree)
        tried.append((float(np.nan_to_num(abs(start.of(runs) - truth) / sizes, nan=1.0).max()), degree, start))
        if tried[-1][0] <= share:
            break
    return min(tried)[2]
