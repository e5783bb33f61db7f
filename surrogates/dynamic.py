"""A nonlinear dynamic network, learned from whole rollouts of a model whose inputs vary."""

from collections.abc import Mapping
from dataclasses import astuple, replace
from typing import ClassVar

import numpy as np
from threadpoolctl import threadpool_limits

from metamodel.conversion.kind import Kind, State
from metamodel.conversion.task import Runs, Task
from metamodel.formulas import Call
from metamodel.input_models.signal import Floats
from metamodel.networks import Variable
from surrogates.dynamic_fit import fit_model
from surrogates.dynamic_model import Shape
from surrogates.dynamic_network import Formulas, Start
from surrogates.dynamic_noise import chance, doubt, fit_chance, fit_doubt
from surrogates.dynamic_training import Examples
from surrogates.emulator import Emulator
from surrogates.emulator_layer import within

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
        knees = np.array([_knee(runs.outputs[name]) if task.stochastic else 0.0 for name in names])
        allowed = np.array([tolerance.get(name, 0.0) for name in names])
        for index in np.flatnonzero(knees).tolist():
            allowed[index] /= knees[index] + np.median(outputs[..., index])
            outputs[..., index] = np.log1p(outputs[..., index] / knees[index])
        centre, unit = _scales(outputs)[:2]
        scaled, offsets = (outputs - centre) / unit, (centre / unit).clip(-5, 5)
        state, given = _given(task, runs, scaled)
        limits = np.minimum(allowed / unit, 10)
        examples = Examples(given, scaled + offsets, np.ones(len(runs)), offsets, limits, task.stochastic)
        shape = Shape(0, 0, given.shape[2], len(task.parameters) + 1, len(names))
        with threadpool_limits(1, "blas"):
            model, trial, held, control = fit_model(examples, focus, shape, len(task.inputs), rng)

        state |= {"shape": np.array(astuple(model.shape)), "weights": model.flat, "corrections": model.corrections}
        state |= {"outputs": np.array([centre - offsets * unit, unit, offsets]), "knees": knees, **vars(model.region)}
        state |= _starts(task, state, given[:, 0, -shape.fixed : -1], outputs[:, 0], model.residuals[:, 0] * unit)
        errors, rows = trial.residuals * unit, held
        if control:
            # The mean moved when the last runs came, and is in doubt by a known multiple of what they caused. What
            # training alone moves it by counts once.
            errors = (trial.residuals - model.residuals) * unit
            moved, anyway = (np.mean((trial.residuals - own.residuals)[focus] ** 2, (0, 1)) for own in (model, control))
            share = np.minimum(anyway / (moved + 1e-300), 1)
            errors *= UNSEEN * np.sqrt(share + (1 - share) * np.sum(~held) / np.sum(held))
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
        network = Formulas(task, state)
        variables = network.variables
        for index, name in enumerate(names):
            mean = network.mean(index, name)
            parts = [doubt(name, state, network.beyond(index))]
            if task.stochastic:
                parts.append(chance(name, names[:index], state, mean))
            for inner, _ in parts:
                variables |= inner
            value = sum((term for _, term in parts), mean)
            knee = float(state["knees"][index]) if "knees" in state else 0.0
            variables[name] = Variable(mean=knee * (Call("exp", (value,)) - 1) if knee else value, sd=0)
        return variables | (Emulator().variables(_static(task), within(state, "static")) if task.static else {})


def _knee(values: Floats) -> float:
    """The level above which a noisy output is learned by its logarithm, or 0 if it does not span a decade.

    Otherwise the noise of its largest values would set the error of its smallest.
    """
    low, high = np.quantile(values, [0.01, 0.99])
    return float(low / 3) if values.min() >= 0 and high > 10 * low else 0.0


def _static(task: Task) -> Task:
    return replace(task, inputs=(), outputs=tuple(name for name in task.outputs if name in task.static))


def _starts(task: Task, state: State, parameters: Floats, outputs: Floats, residuals: Floats) -> State:
    """Which outputs start where they would with any inputs, and the value of those that always start alike."""
    misses = outputs - np.transpose(list(Start(state)(parameters).values()))
    constant = np.ptp(outputs, axis=0) == 0
    without, usual = np.quantile(abs(np.array([misses, residuals])), 0.9, axis=1)
    # Chance is in both, so there a smaller ratio already shows an effect of the inputs.
    unmoved = constant | (without <= (1.2 if task.stochastic else 2) * usual)
    return {"unmoved starts": unmoved, "constant starts": np.where(constant, outputs[0], np.nan)}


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
