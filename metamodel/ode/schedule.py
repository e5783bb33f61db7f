"""Cutting a run into segments within which nothing jumps, switches or bends, so that no pulse can be stepped over."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from metamodel.errors import InputError
from metamodel.input_models.signal import Floats, Signal
from metamodel.ode import layout
from metamodel.ode.generate import jump_kinds
from metamodel.ode.switches import Switches

STEPS_THROUGH_TIME, STEPS_THROUGH_INPUT = 500, 200
"""A function of time or of an input can hide a pulse. By default no step spans more than this share of their range."""


def segments(
    switches: Switches, parameters: Mapping[str, Any], inputs: Mapping[str, Signal], end: float, max_step: float | None
) -> tuple[Floats, NDArray[np.bool_]]:
    """The settings of each segment, and whether a required jump is lost, in one row for all runs or a row for each.

    Every jump has its own segment.
    """
    equations = switches.equations
    signals = {name: inputs[name] for name in equations.inputs}
    with np.errstate(all="ignore"):
        moments = switches.moments(dict(parameters))
    for pair, reason in equations.rivals.items():
        one, other = (np.ravel(moments[len(switches.times) + index]) for index in pair)
        if ((one == other) & (one >= equations.start) & (one <= end)).any():
            raise InputError(f"the compiled solver cannot do these runs, since {reason}. Use simulate.")
    knots = np.unique(np.concatenate([[], *(signal.times for signal in signals.values() if len(signal.times) > 1)]))
    knots = knots[(knots > equations.start) & (knots <= end)]
    moving = np.column_stack(np.broadcast_arrays(np.full(1, equations.start), *moments))
    moving = moving[:1] if (moving == moving[0]).all() else moving
    starts = np.hstack([moving, np.broadcast_to(knots, (len(moving), len(knots)))])
    kinds = [layout.INITIAL, *[layout.NO_JUMP] * len(switches.times), *jump_kinds(equations.jumps)]
    required = [False] * (1 + len(switches.times)) + [jump.required for jump in equations.jumps]
    lost = np.asarray((~(moving >= equations.start) & required).any(axis=1))
    within = (starts >= equations.start) & (starts <= end + layout.ROUNDING * abs(end))
    table = np.where(within, kinds + [layout.NO_JUMP] * len(knots), layout.NO_JUMP)
    starts, table = np.where(within, starts.clip(max=end), end)[:, within.any(axis=0)], table[:, within.any(axis=0)]
    order = starts.argsort(axis=1, kind="stable")
    starts, table = np.take_along_axis(starts, order, 1), np.take_along_axis(table, order, 1)
    ends = np.column_stack([starts[:, 1:], np.full(len(starts), end)])

    longest: Any = max_step or (switches.follows_time and (end - equations.start) / STEPS_THROUGH_TIME) or np.inf
    courses = []
    for name, signal in signals.items():
        first, last = _values(signal, starts), _values(signal, ends)
        slope = (last - first) / np.where(ends > starts, ends - starts, 1.0) * (not signal.step)
        courses += [first, slope]
        if name in switches.sharp_inputs and not max_step:
            stride = np.ptp(np.hstack([first, last]), axis=1, keepdims=True) / STEPS_THROUGH_INPUT
            longest = np.minimum(longest, np.divide(stride, abs(slope), np.full(slope.shape, np.inf), where=slope != 0))
    columns = [table, starts, (starts + ends) / 2, 1.0, ends, longest, *courses]
    return np.stack(np.broadcast_arrays(*columns), axis=-1, dtype=float), lost


def _values(signal: Signal, times: Floats) -> Floats:
    if len(times) == 1:
        return signal.at(times[0])
    return np.concatenate([signal.of(slice(run, run + 1)).at(own) for run, own in enumerate(times)])


def standstill(first: Floats, duration: float) -> Floats:
    """One segment of the given length, in which time and the inputs stay as the `first` starts, before any switch."""
    settings = first[:, :1].copy()
    start = settings[0, 0, layout.START - layout.KIND]
    for setting, value in (
        (layout.PHASE, start - 1e-12 * abs(start) - 1e-100),
        (layout.CLOCK, 0.0),
        (layout.END, start + duration),
        (layout.LONGEST, np.inf),
    ):
        settings[..., setting - layout.KIND] = value
    settings[..., layout.INPUTS - layout.KIND + 1 :: 2] = 0.0
    return settings
