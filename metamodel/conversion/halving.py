"""Whether a model's clock is fine enough, judged from a few runs with half its step."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from metamodel.conversion.checks import Check, resolution
from metamodel.conversion.running import can_run, report_times, with_half_step
from metamodel.conversion.task import Runs, rms
from metamodel.conversion.training import halved
from metamodel.errors import InputError
from metamodel.graph import Series
from metamodel.inference.marginals import quietly
from metamodel.input_models.signal import Floats

RUNS = 3
HARMLESS = 0.1
"""If half the step moves no output by more than so many posterior sds, the inference is not repeated with it."""


@quietly
def coarseness(check: Check) -> float:
    """How far an output that is read moves in any condition, in its posterior sds. The inputs then follow a spline."""
    task = check.trainer.task
    if not task.clock or task.clock.count < 2 or not can_run(task.model):
        return 0.0
    return max(_coarseness(check, *each) for each in zip(check.instances, check.draws, strict=True))


def _coarseness(check: Check, instance: Mapping[str, Series], draws: Runs) -> float:
    task, run, design = check.trainer.task, check.trainer.run, draws[:RUNS].design
    reads = {key: own for key in check.used if (own := _reads(check, instance[key]))}
    if not any(task.inputs or own.between for own in reads.values()):
        return 0.0

    def moved(before: dict[str, Floats], after: dict[str, Floats], *, between: bool) -> float:
        found = [0.0]
        for key, read in reads.items():
            gaps = after[key] - (before[key] if key in task.static else halved(before[key]))
            if not len(gaps := gaps[np.isfinite(gaps).reshape(len(gaps), -1).all(axis=1)]):
                continue
            whole = key in task.static or (between and read.between)
            found.append(float(rms(gaps if whole else gaps[:, ::2]) / rms(check.spread[key])))
            if between and key not in task.static and not task.stochastic:
                scale = np.minimum(halved(check.spread[key]), resolution(halved(draws.outputs[key])))
                for positions in read.points:
                    gap, size = (np.interp(2 * positions, np.arange(len(own)), own) for own in (rms(gaps, 0), scale))
                    found.append(float(rms(gap) / rms(size)) - HARMLESS)  # the largest of many may be larger
        return max(found)

    inputs = _smooth(check, design.inputs)
    try:
        fine = run.every(with_half_step(task), design.parameters, inputs)[0].outputs
    except InputError:  # it has no other times than its own
        return 0.0
    if task.stochastic:
        return moved({key: own if key in task.static else own[:, ::2] for key, own in fine.items()}, fine, between=True)
    coarse = run.every(task, *design)[0].outputs
    if (found := moved(coarse, fine, between=True)) > HARMLESS and not task.model.differentiable:
        # A model that takes one step of its own for each time that it reports is another model on another clock.
        finer = run.every(with_half_step(with_half_step(task)), design.parameters, _held(check, halved(inputs)))[0]
        if moved(fine, finer.outputs, between=False) > 0.8 * max(HARMLESS, moved(coarse, fine, between=False)):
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


class _Reads(NamedTuple):
    between: bool
    """Whether anything reads it between the times that the model reports, by interpolation or by a window."""
    points: list[Floats]
    """Groups of positions that count on their own, since a mean over all slices would hide them."""


def _reads(check: Check, series: Series) -> _Reads | None:
    """None if nothing outside its model does."""
    task, between, points = check.trainer.task, [], []
    assert task.clock is not None
    reported = task.clock.positions(np.asarray(report_times(task.model, task.clock)))
    for factor in (factor for factor in check.graph.factors if factor.origin.kind != "model"):
        for symbol in (symbol for symbol in factor.reads if symbol.name == series.name):
            positions = factor.locate(series, symbol.lag)
            others = positions[(positions % 1 > 0) | ~np.isin(positions, reported)] if series.clock else positions[:0]
            between.append(bool(symbol.lag or len(others)))
            if not factor.target or len(positions) == 1:
                points += [positions, *others[:, None]]
    return _Reads(any(between), points) if between else None
