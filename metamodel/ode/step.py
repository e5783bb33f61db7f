"""One step of either method, for eight systems at once. All lies in one array, at the offsets of a `Frame`."""

from typing import Any, NamedTuple

from numba import uint64

from metamodel.compiled import inlined, inner
from metamodel.compiled.lanes import LANES, below, call, larger, load, splat, store, where, zero_below
from metamodel.ode import layout, sparse
from metamodel.ode.sparse import Floats, Indices
from metamodel.ode.tableaus import DENSE, ERROR, STAGES, A, B, C

H = layout.STEP * LANES
SHARE_OF_PEAK, SHARE_IF_REGROWING = 1e-6, 1e-40
"""Without an atol, a state keeps its relative accuracy until it falls to this share of its largest size so far."""


class Frame(NamedTuple):
    """Sizes and offsets, in doubles."""

    stiff: bool
    stages: int
    states: int
    width: int
    length: int
    """Of the vector of all blocks, padded to four vectors. The stages lie this far apart."""
    y: int
    new: int
    stage: int
    peaks: int
    tolerances: int
    per_size: int
    per_parameter: int
    """Two vectors for each block: the scale of its derivatives, per unit of a state; and the parameter's size."""
    outputs: int
    floor: int
    error: int
    stiffness: int
    """Two vectors: the ratio of their entries estimates (hλ)² for the dominant eigenvalue."""
    accepted: int
    time: int
    reach: int
    """Outputs before this time can be written."""
    scratch: int
    polynomials: int
    """These come last."""


@inner
def frame_of(header: Indices) -> Frame:
    """Lay out what a module needs."""
    width, stiff = header[layout.WIDTH] * LANES, header[layout.LINEARISE] != 0
    length = (width * header[layout.BLOCKS] + 4 * LANES - 1) & (-4 * LANES)
    y = header[layout.FIXED] * LANES
    peaks = y + (2 + STAGES) * length
    outputs = peaks + 3 * width + 2 * header[layout.BLOCKS] * LANES
    floor = outputs + header[layout.OUTPUTS] * LANES
    return Frame(
        stiff=stiff,
        stages=7 + stiff,
        states=header[layout.STATES] * LANES,
        width=width,
        length=length,
        y=y,
        new=y + length,
        stage=y + 2 * length,
        peaks=peaks,
        tolerances=peaks + width,
        per_size=peaks + 2 * width,
        per_parameter=peaks + 3 * width,
        outputs=outputs,
        floor=floor,
        error=floor + LANES,
        stiffness=floor + 2 * LANES,
        accepted=floor + 4 * LANES,
        time=floor + 5 * LANES,
        reach=floor + 6 * LANES,
        scratch=floor + 7 * LANES,
        polynomials=floor + 7 * LANES + length,
    )


@inlined
def explicit_stages(memory: Floats, frame: Frame, header: Indices, tableau: Floats) -> None:
    """The first stage is the last of the step before."""
    h = load(memory, H)
    for stage in range(1, 7):
        for i in range(0, frame.length, 4 * LANES):
            one = two = three = four = splat(0.0)
            for j in range(stage):
                a, at = tableau[uint64(A + stage), uint64(j)], frame.stage + j * frame.length + i
                one, two = one + a * load(memory, at), two + a * load(memory, at + LANES)
                three, four = three + a * load(memory, at + 2 * LANES), four + a * load(memory, at + 3 * LANES)
            for offset, total in ((i, one), (i + LANES, two), (i + 2 * LANES, three), (i + 3 * LANES, four)):
                store(memory, frame.new + offset, load(memory, frame.y + offset) + h * total)
        call(header[layout.RATES], memory, frame.new, frame.stage + stage * frame.length)


@inlined
def stiff_stages(
    memory: Floats, frame: Frame, header: Indices, tableau: Floats, rows: Indices, columns: Indices
) -> None:
    """One factorisation serves every stage, and every block of derivatives."""
    h, factors = load(memory, H), header[layout.FACTORS] * LANES
    for entry in range(len(columns)):  # the entries that fill in
        store(memory, factors + entry * LANES, 0.0)
    call(header[layout.LINEARISE], memory, frame.y, frame.new)
    if len(rows):
        sparse.factorise(memory, factors, frame.new, rows, columns)
    for stage in range(8):
        k = frame.stage + stage * frame.length
        for i in range(0, frame.length, 2 * LANES):
            one = two = first = second = splat(0.0)
            for j in range(stage):
                a, c = tableau[uint64(A + stage), uint64(j)], tableau[uint64(C + stage), uint64(j)]
                at = frame.stage + j * frame.length + i
                one, first = one + a * load(memory, at), first + c * load(memory, at)
                two, second = two + a * load(memory, at + LANES), second + c * load(memory, at + LANES)
            for offset, total, side in ((i, one, first), (i + LANES, two, second)):
                store(memory, frame.new + offset, load(memory, frame.y + offset) + h * total)
                store(memory, k + offset, side)
        call(header[layout.RATES], memory, frame.new, k)
        for block in range(header[layout.BLOCKS]):
            if block == 1:
                call(header[layout.COUPLE], memory, frame.y, k)
            if len(rows):
                sparse.solve(memory, factors, k + block * frame.width, rows, columns)
            else:
                call(header[layout.SOLVE], memory, frame.y, k + block * frame.width)


@inlined
def measure(memory: Floats, frame: Frame, header: Indices, tableau: Floats, rtol: float, atol: float) -> None:
    """Complete the new vector, and find its largest error as a share of the tolerance. That is NaN if any entry is."""
    h, last, worst, check = load(memory, H), frame.stage + (frame.stages - 1) * frame.length, splat(0.0), splat(0.0)
    for block in range(header[layout.BLOCKS]):
        scale = reached = load(memory, frame.per_parameter + 2 * block * LANES)
        for i in range(0, frame.width, LANES):
            at = block * frame.width + i
            new = load(memory, frame.new + at)
            if frame.stiff:
                error = h * load(memory, last + at)
                new = new + error
                store(memory, frame.new + at, new)
            else:
                error = splat(0.0)
                for j in range(7):
                    error = error + tableau[ERROR, j] * load(memory, frame.stage + j * frame.length + at)
                error = h * error
            if block == 0:
                peak, floor = larger(new, load(memory, frame.peaks + i)), load(memory, frame.floor)
                share = SHARE_IF_REGROWING if header[uint64(layout.REGROWING + i // LANES)] else SHARE_OF_PEAK
                # A state that has not yet risen above the floor has no size of its own to go by.
                least = splat(atol) if atol else rtol * where(zero_below(peak, floor), share * peak, floor)
                tolerance = least + rtol * larger(new, larger(load(memory, frame.y + at), 0.0))
                store(memory, frame.scratch + i, tolerance)
                if header[layout.BLOCKS] > 1:
                    store(memory, frame.tolerances + i, least + rtol * peak)
                    store(memory, frame.per_size + i, rtol / (least + rtol * peak))
            else:
                tolerance = scale * load(memory, frame.tolerances + i) + rtol * larger(new, 0.0)
                reached = larger(load(memory, frame.y + at) * load(memory, frame.per_size + i), reached)
            worst, check = larger(error / tolerance, worst), check + (new + error) * 0.0
        # Derivatives are judged against the size that they reach, but never more loosely than 1/parameter.
        at = frame.per_parameter + 2 * block * LANES
        if block:
            store(memory, at, 1.0 / larger(load(memory, at + LANES), 1.0 / reached))
    store(memory, frame.error, worst + check)


@inlined
def measure_stiffness(memory: Floats, frame: Frame, tableau: Floats) -> None:
    """The last two explicit stages are at the same time, so the change of the rates shows an eigenvalue."""
    rates = states = splat(0.0)
    for i in range(0, frame.states, LANES):
        at, gap, weight = frame.stage + i, splat(0.0), 1.0 / load(memory, frame.scratch + i)
        for j in range(6):
            gap = gap + (tableau[B, j] - tableau[A + 5, j]) * load(memory, at + j * frame.length)
        change = (load(memory, at + 6 * frame.length) - load(memory, at + 5 * frame.length)) * weight
        rates, states = rates + change * change, states + (gap * weight) * (gap * weight)
    store(memory, frame.stiffness, rates)
    store(memory, frame.stiffness + LANES, states)


@inlined
def interpolate(memory: Floats, frame: Frame, tableau: Floats, observed: Indices) -> None:
    """The method's dense output for the entries that outputs read: four coefficients of a polynomial for each."""
    h = load(memory, H)
    for place, index in enumerate(observed):
        one = two = three = four = splat(0.0)
        for j in range(STAGES):
            stage = load(memory, frame.stage + j * frame.length + index * LANES)
            one, two = one + tableau[DENSE, j] * stage, two + tableau[DENSE + 1, j] * stage
            three, four = three + tableau[DENSE + 2, j] * stage, four + tableau[DENSE + 3, j] * stage
        at = frame.polynomials + 4 * place * LANES
        for offset, total in ((at, one), (at + LANES, two), (at + 2 * LANES, three), (at + 3 * LANES, four)):
            store(memory, offset, h * total)


@inlined
def observe(memory: Floats, frame: Frame, header: Indices, observed: Indices, theta: Any) -> int:
    """The outputs at a share of the step. Returns a bit for each lane in which all are finite."""
    for place, index in enumerate(observed):
        at, start = frame.polynomials + 4 * place * LANES, load(memory, frame.y + index * LANES)
        change = load(memory, at + 2 * LANES) + theta * load(memory, at + 3 * LANES)
        change = load(memory, at) + theta * (load(memory, at + LANES) + theta * change)
        store(memory, frame.scratch + index * LANES, where(theta, start + theta * change, start))
    call(header[layout.OBSERVE], memory, frame.scratch, frame.outputs)
    check = splat(0.0)
    for output in range(header[layout.OUTPUTS]):
        check = check + 0.0 * load(memory, frame.outputs + output * LANES)
    return int(below(check, 1.0))


@inlined
def commit(memory: Floats, frame: Frame) -> None:
    """Move on in the lanes whose step was accepted."""
    accepted, last = load(memory, frame.accepted), frame.stage + 6 * frame.length
    for i in range(0, frame.length, LANES):
        new = zero_below(load(memory, frame.new + i), 1e-250)  # subnormal numbers are slow
        store(memory, frame.y + i, where(accepted, new, load(memory, frame.y + i)))
        if not frame.stiff:
            store(memory, frame.stage + i, where(accepted, load(memory, last + i), load(memory, frame.stage + i)))
    for i in range(0, frame.width, LANES):
        store(memory, frame.peaks + i, larger(load(memory, frame.y + i), load(memory, frame.peaks + i)))
