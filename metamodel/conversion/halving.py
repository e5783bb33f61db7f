"""Whether a model's clock is fine enough, judged from a few runs with half its step."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from metamodel.conversion.checks import Check, rms
from metamodel.conversion.running import can_run, report_times
from metamodel.conversion.training import halved
from metamodel.inference.marginals import quietly
from metamodel.input_models.signal import Floats

RUNS = 3
HARMLESS = 0.1
"""If half the step moves no output by more than so many posterior sds, the inference is not repeated with it."""


@quietly
def coarseness(check: Check) -> float:
    """How far an output that is read moves, in its posterior sds. The inputs then follow a spline."""
    task, run, design = check.trainer.task, check.trainer.run, check.draws[0][:RUNS].design
    between = {key for key in check.used if key not in task.static and _is_read_between(check, key)}
    if not (clock := task.clock) or clock.count < 4 or not (between or task.inputs) or not can_run(task.model):
        return 0.0
    if not check.used or len(np.asarray(report_times(task.model, clock.finer(2)))) != 2 * clock.count - 1:
        return 0.0

    def moved(before: dict[str, Floats], after: dict[str, Floats]) -> float:
        worst = 0.0
        for key in check.used:
            gaps = after[key] - (before[key] if key in task.static else halved(before[key]))
            gaps = gaps if key in between or key in task.static else gaps[:, ::2]
            if len(gaps := gaps[np.isfinite(gaps).reshape(len(gaps), -1).all(axis=1)]):
                worst = max(worst, float(rms(gaps) / rms(check.spread[key])))
        return worst

    inputs = _smooth(check, design.inputs)
    fine = run.every(replace(task, clock=clock.finer(2)), design.parameters, inputs)[0].outputs
    if task.stochastic:
        return moved({key: own if key in task.static else own[:, ::2] for key, own in fine.items()}, fine)
    found = moved(run.every(task, *design)[0].outputs, fine)
    if found > HARMLESS and not task.model.differentiable:
        # A model that takes one step of its own for each time that it reports is another model on another clock.
        finer = run.every(replace(task, clock=clock.finer(4)), design.parameters, _held(check, halved(inputs)))[
            0
        ].outputs
        between = set()
        if moved(fine, finer) > 0.8 * found:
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


def _is_read_between(check: Check, key: str) -> bool:
    """By interpolation or by a window."""
    names = {own[key].name for own in check.instances}
    return any(
        symbol.lag or (factor.locate(check.graph.series[symbol.name], 0) % 1).any()
        for factor in check.graph.factors
        if factor.origin.kind != "model"
        for symbol in factor.reads
        if symbol.name in names
    )
