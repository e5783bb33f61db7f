"""Whether a model's clock is fine enough, judged from a few runs with half its step."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from metamodel.conversion.checks import Check, resolution, rms
from metamodel.conversion.running import can_run, report_times, with_half_step
from metamodel.conversion.training import halved
from metamodel.errors import InputError
from metamodel.inference.marginals import quietly
from metamodel.input_models.signal import Floats

RUNS = 3
HARMLESS = 0.1
"""If half the step moves no output by more than so many posterior sds, the inference is not repeated with it."""


@quietly
def coarseness(check: Check) -> float:
    """How far an output that is read moves, in its posterior sds. The inputs then follow a spline."""
    task, run, design = check.trainer.task, check.trainer.run, check.draws[0][:RUNS].design
    if not task.clock or task.clock.count < 2 or not check.used or not can_run(task.model):
        return 0.0
    courses = (key for key in check.used if key not in task.static)
    between = {key: points for key in courses if (points := _read_between(check, key)) is not None}
    if not (between or task.inputs):
        return 0.0

    def moved(before: dict[str, Floats], after: dict[str, Floats], between: Mapping[str, Floats]) -> float:
        found = [0.0]
        for key in check.used:
            gaps = after[key] - (before[key] if key in task.static else halved(before[key]))
            if not len(gaps := gaps[np.isfinite(gaps).reshape(len(gaps), -1).all(axis=1)]):
                continue
            found.append(rms(gaps if key in between or key in task.static else gaps[:, ::2]) / rms(check.spread[key]))
            if key in between and not task.stochastic:
                draws = halved(check.draws[0].outputs[key])
                scale = np.minimum(halved(check.spread[key]), resolution(draws))
                found.extend(np.interp(2 * between[key], np.arange(len(scale)), rms(gaps, 0) / scale))
        return float(max(found))

    inputs = _smooth(check, design.inputs)
    try:
        fine = run.every(with_half_step(task), design.parameters, inputs)[0].outputs
    except InputError:  # it has no other times than its own
        return 0.0
    if task.stochastic:
        return moved({key: own if key in task.static else own[:, ::2] for key, own in fine.items()}, fine, between)
    coarse = run.every(task, *design)[0].outputs
    if (found := moved(coarse, fine, between)) > HARMLESS and not task.model.differentiable:
        # A model that takes one step of its own for each time that it reports is another model on another clock.
        finer = run.every(with_half_step(with_half_step(task)), design.parameters, _held(check, halved(inputs)))[0]
        if moved(fine, finer.outputs, {}) > 0.8 * max(HARMLESS, moved(coarse, fine, {})):
            return 0.0
    return found


def _smooth(check: Check, inputs: Floats) -> Floats:
    from scipy.interpolate import PchipInterpolator

    graph, inputs, slices = check.graph, inputs.copy(), inputs.shape[2]
    for index, key in enumerate(check.trainer.task.inputs):
        reads = (read for factor in graph.conditionals(check.instances[0][key].name) for read in factor.reads)
        if any(read.lag == 3 and graph.series[read.name].hidden for read in reads):
            inputs[:, index, 3:] += np.diff(inputs[:, index], 3)  # what was lost by extrapolating it in a loop
    if not inputs.size:
        return halved(inputs)
    return _held(check, PchipInterpolator(np.arange(slices), inputs, axis=2)(np.arange(2 * slices - 1) / 2))


def _held(check: Check, inputs: Floats) -> Floats:
    """Inputs that change in steps keep their values until the next slice."""
    task = check.trainer.task
    for index in map(task.inputs.index, task.held):
        inputs[:, index, 1::2] = inputs[:, index, :-1:2]
    return inputs


def _read_between(check: Check, key: str) -> Floats | None:
    """None if it is read only at times that the model reports. Otherwise, where between them single values are."""
    task, names, points = check.trainer.task, {own[key].name for own in check.instances}, []
    assert task.clock is not None
    reported = task.clock.positions(np.asarray(report_times(task.model, task.clock)))
    for factor in (factor for factor in check.graph.factors if factor.origin.kind != "model"):
        for symbol in (symbol for symbol in factor.reads if symbol.name in names):
            positions = factor.locate(check.graph.series[symbol.name], symbol.lag)
            others = positions[(positions % 1 > 0) | ~np.isin(positions, reported)]
            if symbol.lag or len(others):
                points.append(others[:0] if factor.target and len(positions) > 1 else others)
    return np.concatenate(points) if points else None
