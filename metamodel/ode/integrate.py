"""The integrator. Each of eight lanes has its own run, time and step size, and takes the next run when it finishes.

No lane's arithmetic depends on another's, so a run gives the same bits wherever it stands in a batch.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import uint64

from metamodel.compiled import aligned, compiled, inlined, inner
from metamodel.compiled.lanes import LANES, below, call, first_lane, load, store, where
from metamodel.ode import layout, step
from metamodel.ode.control import first_step, judge
from metamodel.ode.layout import FLOOR, MARKS, PROPOSED, REPORTED, SEGMENT, STATUS, TIME
from metamodel.ode.sparse import Floats, Indices
from metamodel.ode.step import Frame, H

NOW, END, LONGEST = layout.NOW * LANES, layout.END * LANES, layout.LONGEST * LANES


class Work(NamedTuple):
    """A pass's arguments."""

    header: Indices
    tableau: Floats
    observed: Indices
    rows: Indices
    columns: Indices
    options: Floats
    parameters: Floats
    differentiated: Indices
    segments: Floats
    times: Floats
    records: Floats
    results: Floats


@compiled
def integrate(
    header: Indices,
    tableau: Floats,
    observed: Indices,
    rows: Indices,
    columns: Indices,
    options: Floats,
    parameters: Floats,
    differentiated: Indices,
    segments: Floats,
    times: Floats,
    records: Floats,
    results: Floats,
) -> int:
    """Carry on each run whose record is waiting or handed over. Returns how many are not done, or -1 for bad times.

    `segments` has the settings of each segment, for all runs or for each. `results` is by run, output and time.
    """
    # fmt: off
    work = Work(
        header, tableau, observed, rows, columns, options, parameters, differentiated, segments, times, records, results
    )
    # fmt: on
    if not (times[1:] >= times[:-1]).all():
        return -1
    frame = step.frame_of(header)
    _loop(
        work,
        frame,
        aligned(frame.polynomials + 4 * LANES * len(observed)),
        np.full(LANES, -1),
        np.zeros((LANES, MARKS + 3)),
    )
    return int((records[:, STATUS] != layout.DONE).sum())


@inner
def _loop(work: Work, frame: Frame, memory: Floats, runs: Indices, marks: Floats) -> None:
    """`runs` has each lane's run or -1, and `marks` that run's marks, then the controller's memory."""
    following, entering, options, last = 0, 0, work.options, work.segments.shape[1] - 1
    while True:
        busy = 0
        for lane in range(LANES):
            while runs[lane] < 0 and following < len(work.records):
                if work.records[following, STATUS] in (layout.WAITING, layout.HANDED_OVER):
                    _take(work, frame, memory, lane, following, marks[lane])
                    runs[lane], entering = following, entering | 1 << lane
                following += 1
            busy += runs[lane] >= 0
        if not busy:
            return
        if entering:
            _enter(work, frame, memory, runs, marks, entering)
            entering = 0

        for lane in range(LANES):
            left, size = memory[END + lane] - marks[lane, TIME], min(marks[lane, PROPOSED], memory[LONGEST + lane])
            memory[H + lane] = 0.0 if runs[lane] < 0 else left if left < 1.05 * size else size
        if frame.stiff:
            step.stiff_stages(memory, frame, work.header, work.tableau, work.rows, work.columns)
        else:
            step.explicit_stages(memory, frame, work.header, work.tableau)
        step.measure(memory, frame, work.header, work.tableau, options[layout.RTOL], options[layout.ATOL])
        if options[layout.HAND_OVER]:
            step.measure_stiffness(memory, frame, work.tableau)
        for lane in range(LANES):
            accepted = runs[lane] >= 0 and memory[uint64(frame.error + lane)] <= 1
            time, h, end = marks[lane, TIME], memory[H + lane], memory[END + lane]
            # An output at the end of a segment waits for the jump there.
            end = math.inf if marks[lane, SEGMENT] == last else end - layout.ROUNDING * abs(end)
            reach = end if _ends(memory, marks, lane) else time + h
            memory[uint64(frame.accepted + lane)], memory[uint64(frame.time + lane)] = accepted, time
            memory[uint64(frame.reach + lane)] = reach if accepted or (h == 0 and runs[lane] >= 0) else -math.inf
        _report(work, frame, memory, runs, marks)
        step.commit(memory, frame)

        for lane in range(LANES):
            if runs[lane] < 0:
                continue
            own, ending = marks[lane], _ends(memory, marks, lane)
            if memory[H + lane] != 0:
                judge(memory, frame, lane, own, options, work.segments[0, last, layout.END - layout.KIND])
            if memory[H + lane] == 0 or (ending and memory[uint64(frame.accepted + lane)]):
                own[TIME] = memory[END + lane]
                if own[SEGMENT] < last:
                    own[SEGMENT], entering = own[SEGMENT] + 1, entering | 1 << lane
                    own[STATUS] = layout.WAITING if own[STATUS] == layout.HANDED_OVER else own[STATUS]
                elif own[STATUS] in (layout.WAITING, layout.HANDED_OVER):
                    own[STATUS] = layout.DONE
            if own[STATUS] != layout.WAITING:
                _release(work, frame, memory, lane, runs[lane], own)
                runs[lane], entering = -1, entering & ~(1 << lane)


@inlined
def _ends(memory: Floats, marks: Floats, lane: int) -> bool:
    return bool(memory[H + lane] == memory[END + lane] - marks[lane, TIME])


@inner
def _take(work: Work, frame: Frame, memory: Floats, lane: int, run: int, marks: Floats) -> None:
    record, states = work.records[run], frame.width // LANES
    for mark in range(len(marks)):
        marks[mark] = record[mark] if mark < MARKS else 0.0
    reported = int(marks[REPORTED])
    memory[NOW + lane] = work.times[reported] if reported < len(work.times) else math.inf
    first = (layout.KIND + work.segments.shape[2]) * LANES + lane
    for index in range(work.parameters.shape[1]):
        memory[uint64(first + index * LANES)] = work.parameters[run, uint64(index)]
    for block, index in enumerate(work.differentiated):
        at, size = frame.per_parameter + 2 * (block + 1) * LANES + lane, abs(work.parameters[run, index])
        memory[at], memory[at + LANES] = 1 / max(size, 1.0), size
    for index in range(len(record) - MARKS):
        at = frame.peaks + index * LANES if index < states else frame.y + (index - states) * LANES
        memory[uint64(at + lane)] = record[uint64(MARKS + index)]


@inner
def _release(work: Work, frame: Frame, memory: Floats, lane: int, run: int, marks: Floats) -> None:
    record, states = work.records[run], frame.width // LANES
    for mark in range(MARKS):
        record[mark] = marks[mark]
    if marks[STATUS] != layout.HANDED_OVER:
        work.results[run, :, int(marks[REPORTED]) :] = math.nan
    for index in range(len(record) - MARKS):
        at = frame.peaks + index * LANES if index < states else frame.y + (index - states) * LANES
        record[uint64(MARKS + index)] = memory[uint64(at + lane)]


@inner
def _enter(work: Work, frame: Frame, memory: Floats, runs: Indices, marks: Floats, entering: int) -> None:
    """Start a segment in some lanes, with its jump. A run that is handed over has had that already."""
    for lane in range(LANES):
        if entering >> lane & 1:
            settings = work.segments[runs[lane] if len(work.segments) > 1 else 0, int(marks[lane, SEGMENT])]
            for index in range(len(settings)):
                memory[(layout.KIND + index) * LANES + lane] = settings[index]
        memory[frame.accepted + lane] = entering >> lane & 1 and marks[lane, STATUS] == layout.WAITING
    call(work.header[layout.PREPARE], memory, frame.y, frame.new)
    call(work.header[layout.RESTART], memory, frame.y, frame.new)
    step.commit(memory, frame)
    for i in range(0, frame.length, LANES):
        store(memory, frame.stage + i, 0.0)
    call(work.header[layout.RATES], memory, frame.y, frame.stage)
    for lane in range(LANES):
        if entering >> lane & 1:
            own = marks[lane]
            if own[STATUS] == layout.WAITING:
                own[TIME] = memory[layout.START * LANES + lane]
                if memory[layout.KIND * LANES + lane] != layout.NO_JUMP or own[PROPOSED] == 0:
                    first_step(memory, frame, lane, own, work.options, work.segments[0, -1, layout.END - layout.KIND])
            own[STATUS], memory[frame.floor + lane] = layout.WAITING, own[FLOOR]


@inlined
def _report(work: Work, frame: Frame, memory: Floats, runs: Indices, marks: Floats) -> None:
    """Write each lane's outputs up to its `reach`. Their times are in `NOW`, in turn."""
    times, results = work.times, work.results
    start, h, reach = load(memory, frame.time), load(memory, H), load(memory, frame.reach)
    due = below(load(memory, NOW), reach)
    if due:
        step.interpolate(memory, frame, work.tableau, work.observed)
    per_step = where(h, 1.0 / h, h)
    while due:
        finite = step.observe(memory, frame, work.header, work.observed, (load(memory, NOW) - start) * per_step)
        while due:
            lane = uint64(first_lane(due))
            due &= due - 1
            run, index = uint64(runs[lane]), uint64(np.int64(marks[lane, REPORTED]))
            for output in range(uint64(results.shape[1])):
                results[run, output, index] = memory[uint64(frame.outputs) + lane + output * uint64(LANES)]
            marks[lane, REPORTED] += 1
            memory[uint64(NOW) + lane] = times[index + uint64(1)] if index + uint64(1) < len(times) else math.inf
            if not finite >> np.int64(lane) & 1:
                marks[lane, STATUS] = layout.BAD_OUTPUT
        due = below(load(memory, NOW), reach)
