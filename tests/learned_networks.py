"""Runs for a kind of surrogate to learn from, and draws from the network that it then makes."""

import numpy as np
from scipy.interpolate import PchipInterpolator

from metamodel.conversion.task import Runs, Task
from metamodel.graph.compile import compile_graph
from metamodel.inference.nonlinear.conditional import Conditional
from metamodel.networks import Clock, Fitted, Variable


def task_of(model, slices=None, step=1.0, **fields):
    clock = slices and Clock(step=step, count=slices)
    return Task(model, clock, model.free, tuple(model.inputs), model.default_outputs, **fields)


def curves(count, slices, low, high, rng):
    """From nearly straight to twenty turns."""
    knots = (rng.uniform(low, high, round(np.exp(rng.uniform(0.7, 3)))) for _ in range(count))
    return np.array([PchipInterpolator(np.linspace(0, 1, len(one)), one)(np.linspace(0, 1, slices)) for one in knots])


def runs_of(task, count, seed, span=(0.2, 2.5), parameters=None, inputs=None):
    rng, times = np.random.default_rng(seed), task.clock and task.clock.times
    parameters = parameters or task.model.draw_parameters(count, seed=seed)
    inputs = inputs or {name: curves(count, len(times), *span, rng) for name in task.inputs}
    signals = {name: (times, values) for name, values in inputs.items()}
    result = task.model.simulate(parameters, inputs=signals, times=times, runs=count, seed=seed)
    return Runs(
        np.array([parameters[name] for name in task.parameters]).T.reshape(count, -1),
        np.stack(list(inputs.values()), axis=1) if inputs else np.zeros((count, 0, 1)),
        {name: result[name].values for name in task.outputs},
        np.ones(count, dtype=bool),
    )


class Learned:
    def __init__(self, kind, task, runs, tolerance=None):
        self.task = task
        self.state = kind.fit(task, runs, tolerance or {}, np.random.default_rng(0))
        self.variables = kind.variables(task, self.state)
        given = {name: Variable(prior=task.model.parameters[name].prior) for name in task.parameters}
        given |= {name: Variable(mean=0, sd=1, role="input") for name in task.inputs}
        self.network = Fitted("m", time=task.clock, variables=given | self.variables)
        self.graph = compile_graph(None, {"m": self.network}, {}, ())
        self.conditional = Conditional(self.graph, [f"m.{name}" for name in given])

    def draw(self, runs, name, noise=1.0, repeats=1):
        """By repeat, run and slice."""
        values = dict(zip(self.task.parameters, runs.parameters.T, strict=True))
        values |= dict(zip(self.task.inputs, runs.inputs.transpose(1, 0, 2), strict=True))
        values = {f"m.{key}": np.concatenate([column] * repeats) for key, column in values.items()}
        nodes = np.arange(self.graph.size)[self.graph[f"m.{name}"].nodes]
        drawn = self.conditional.draw(values, np.random.default_rng(1), nodes, noise=noise).values
        return drawn.reshape(repeats, *runs.outputs[name].shape)

    def misses(self, runs, name):
        return runs.outputs[name] - self.draw(runs, name, noise=0.0)[0]

    def error(self, runs, name):
        """As a share of the range."""
        return np.sqrt(np.mean(self.misses(runs, name) ** 2)) / np.ptp(runs.outputs[name])

    def coverage(self, runs, name):
        low, high = np.quantile(self.draw(runs, name, repeats=100), [0.05, 0.95], axis=0)
        return np.mean((low <= runs.outputs[name]) & (runs.outputs[name] <= high))
