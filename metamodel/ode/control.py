"""The choice of each lane's step size, and of when to give up or hand over to the stiff method."""

import math

import numpy as np
from numba import uint64

from metamodel.compiled import inlined, inner
from metamodel.compiled.lanes import LANES
from metamodel.ode import layout
from metamodel.ode.layout import FLOOR, MARKS, PROPOSED, STATUS, STEPS, TIME
from metamodel.ode.sparse import Floats
from metamodel.ode.step import Frame, H

LAST_ERROR, REJECTED, STIFF_STEPS = MARKS, MARKS + 1, MARKS + 2
"""What the controller remembers, after a run's marks."""

FLOOR_SHARE, BARE_FLOOR = 1e-8, 1e-12
"""Without an atol, no size counts that is below this share of the least initial value, or `BARE_FLOOR` if all are 0."""
STIFF_FROM, STIFF_FOR, WORTH_IT = 1.5, 6, 40
"""The explicit method hands over when hλ has been this large for this many steps, and this many more would follow."""
MOST_EXPLICIT_STEPS = 20_000


@inner
def _log2(x: float) -> float:
    """Good to 0.09, which is enough here: the bits of a double are nearly its logarithm."""
    return float(np.float64(x).view(np.int64) * 2.0**-52 - 1023)


@inner
def _exp2(x: float) -> float:
    return float(np.int64((x + 1023) * 2.0**52).view(np.float64))


@inner
def first_step(memory: Floats, frame: Frame, lane: int, marks: Floats, options: Floats, end: float) -> None:
    """After a jump, start with a share of the time in which the fastest state would double or vanish."""
    span, least = end - marks[TIME], math.inf
    for i in range(lane, frame.states, LANES):
        size = abs(memory[frame.y + i])
        if size:
            span, least = min(span, size / abs(memory[frame.stage + i])), min(least, size)
    if memory[layout.KIND * LANES + lane] == layout.INITIAL and not marks[FLOOR]:
        marks[FLOOR] = FLOOR_SHARE * least if least < math.inf else BARE_FLOOR
    size = max(span * _exp2(_log2(options[layout.RTOL]) / 5), 1e-12 * abs(marks[TIME]), 1e-100)
    marks[PROPOSED] = min(size, marks[PROPOSED]) if marks[PROPOSED] else size


@inlined
def judge(memory: Floats, frame: Frame, lane: int, marks: Floats, options: Floats, end: float) -> None:
    """Advance the time if the step was accepted, and propose the next."""
    h, error = memory[H + lane], memory[uint64(frame.error + lane)]
    level = min(max(_log2(error), -30.0), 30.0) if error == error else 30.0
    marks[STEPS] += 1
    if error <= 1:
        # The explicit method's PI controller keeps its step from swinging at the edge of stability.
        exponent = -0.2 * level if frame.stiff else -0.17 * level + 0.04 * marks[LAST_ERROR]
        growth = min(_exp2(exponent - 0.2), 1.0 if marks[REJECTED] else 8.0)
        marks[TIME] += h
        memory[uint64(frame.floor + lane)] = max(marks[FLOOR], memory[uint64(frame.floor + lane)] / 2)
        marks[PROPOSED] = h * growth if h >= marks[PROPOSED] or growth < 1 else max(h * growth, marks[PROPOSED])
        marks[LAST_ERROR], marks[REJECTED] = max(level, -13.0), 0
        if options[layout.HAND_OVER]:
            rates, states = memory[uint64(frame.stiffness + lane)], memory[uint64(frame.stiffness + LANES + lane)]
            limited = rates > STIFF_FROM**2 * states and growth < 1.2
            marks[STIFF_STEPS] = marks[STIFF_STEPS] + 1 if limited else max(0.0, marks[STIFF_STEPS] - 0.5)
            if marks[STIFF_STEPS] >= STIFF_FOR and end - marks[TIME] > WORTH_IT * h:
                marks[STATUS] = marks[STATUS] or layout.HANDED_OVER
    else:
        marks[PROPOSED], marks[REJECTED] = h * max(_exp2(-0.2 * level - 0.2), 0.1), 1

    failure = 0
    if marks[PROPOSED] < max(4e-16 * abs(marks[TIME]), 1e-200):
        failure = layout.STEP_VANISHED if error == error else layout.NOT_A_NUMBER
        if error == error and not options[layout.ATOL] and _raise_floor(memory, frame, lane, marks):
            failure, marks[PROPOSED] = 0, 1e-15 * abs(marks[TIME]) + 1e-199
    elif marks[STEPS] >= options[layout.MAX_STEPS] or (
        options[layout.HAND_OVER] and marks[STEPS] >= MOST_EXPLICIT_STEPS
    ):
        failure = layout.TOO_MANY_STEPS
    if failure and options[layout.HAND_OVER]:
        failure, marks[PROPOSED] = layout.HANDED_OVER, max(marks[PROPOSED], 1e-12 * abs(marks[TIME]), 1e-100)
    marks[STATUS] = marks[STATUS] or failure


@inner
def _raise_floor(memory: Floats, frame: Frame, lane: int, marks: Floats) -> bool:
    """A state that a threshold switches on from exactly 0 has no size to be accurate against. Lend it one."""
    memory[frame.floor + lane] *= 100
    return bool(memory[frame.floor + lane] < 1e13 * marks[FLOOR])
