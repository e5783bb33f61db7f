"""The integrator. Each of eight lanes has its own run, time and step size, and takes the next run when it finishes.

No lane's arithmetic depends on another's, so a run gives the same bits wherever it stands in a batch.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numba import uint64

from metamodel.compiled import aligned, compiled, inner
from metamodel.compiled.lanes import LANES, call, store
from metamodel.ode import layout, step
from metamodel.ode.control import first_step, judge
from metamodel.ode.layout import FLOOR, MARKS, PROPOSED, REPORTED, SEGMENT, STATUS, TIME
from metamodel.ode.sparse import Floats, Indices
from metamodel.ode.step import Frame, H

END = layout.END * LANES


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
    """Carry on each run whose record is waiting or handed over. Returns how many runs are then not done.

    `segments` has the settings of each segment, for all runs or for each. `results` is by run, output and time.
    """
    # fmt: off
    work = Work(
        header, tableau, observed, rows, columns, options, parameters, differentiated, segments, times, records, results
    )
    # fmt: on
    frame = step.frame_of(header)
    _loop(work, frame, aligned(frame.scratch + frame.length), np.full(LANES, -1), np.zeros((LANES, MARKS + 3)))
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
            left, size = memory[END + lane] - marks[lane, TIME], min(marks[lane, PROPOSED], options[layout.MAX_STEP])
            memory[H + lane] = 0.0 if runs[lane] < 0 else left if left < 1.05 * size else size
        if frame.stiff:
            step.stiff_stages(memory, frame, work.header, work.tableau, work.rows, work.columns)
        else:
            step.explicit_stages(memory, frame, work.header, work.tableau)
        step.measure(
            memory, frame, work.header[layout.BLOCKS], work.tableau, options[layout.RTOL], options[layout.ATOL]
        )
        if options[layout.HAND_OVER]:
            step.measure_stiffness(memory, frame, work.tableau)
        for lane in range(LANES):
            memory[uint64(frame.accepted + lane)] = runs[lane] >= 0 and memory[uint64(frame.error + lane)] <= 1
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


@inner
def _ends(memory: Floats, marks: Floats, lane: int) -> bool:
    return bool(memory[H + lane] == memory[END + lane] - marks[lane, TIME])


@inner
def _take(work: Work, frame: Frame, memory: Floats, lane: int, run: int, marks: Floats) -> None:
    record, states = work.records[run], frame.width // LANES
    for mark in range(len(marks)):
        marks[mark] = record[mark] if mark < MARKS else 0.0
    first = (layout.KIND + work.segments.shape[2]) * LANES + lane
    for index in range(work.parameters.shape[1]):
        memory[uint64(first + index * LANES)] = work.parameters[run, uint64(index)]
    for block, index in enumerate(work.differentiated):
        memory[frame.per_parameter + (block + 1) * LANES + lane] = 1 / (abs(work.parameters[run, index]) or 1.0)
    for index in range(len(record) - MARKS):
        at = frame.peaks + index * LANES if index < states else frame.y + (index - states) * LANES
        memory[uint64(at + lane)] = record[uint64(MARKS + index)]


@inner
def _release(work: Work, frame: Frame, memory: Floats, lane: int, run: int, marks: Floats) -> None:
    record, states = work.records[run], frame.width // LANES
    for mark in range(MARKS):
        record[mark] = marks[mark]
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


@inner
def _report(work: Work, frame: Frame, memory: Floats, runs: Indices, marks: Floats) -> None:
    """Write the outputs that fall within each accepted step. One at its end waits for any jump there."""
    times, results, last = work.times, work.results, work.segments.shape[1] - 1
    while True:
        due = 0
        for lane in range(LANES):
            index, h, start = uint64(marks[lane, REPORTED]), memory[H + lane], marks[lane, TIME]
            if index < len(times) and runs[lane] >= 0 and (memory[uint64(frame.accepted + lane)] or h == 0):
                ending = _ends(memory, marks, lane)
                if times[index] < (memory[END + lane] if ending else start + h) or (
                    ending and marks[lane, SEGMENT] == last
                ):
                    due |= 1 << lane
                    memory[layout.NOW * LANES + lane] = times[index]
                    memory[uint64(frame.fraction + lane)] = (times[index] - start) / h if h else 0.0
        if not due:
            return
        step.observe(memory, frame, work.header, work.tableau, work.observed)
        for lane in range(LANES):
            if due >> lane & 1:
                run, index, finite = uint64(runs[lane]), uint64(marks[lane, REPORTED]), True
                for output in range(uint64(results.shape[1])):
                    value = results[run, output, index] = memory[uint64(frame.outputs + lane) + output * uint64(LANES)]
                    finite &= abs(value) < math.inf
                marks[lane, REPORTED] += 1
                if not finite:
                    marks[lane, STATUS] = layout.BAD_OUTPUT
