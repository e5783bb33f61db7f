"""Steady states, by integrating for ten times longer in each round.

That finds the stable state which a run would reach, and keeps what is conserved. Newton's method need do neither.
"""

from collections.abc import Callable

import numpy as np

from metamodel.input_models.signal import Floats
from metamodel.ode import layout
from metamodel.ode.schedule import standstill

RTOL = 1e-8
"""The loosest that is used, whatever the model's own."""
SHORTEST, LONGEST = 1e-4, 1e12
PATIENCE = 1e8
"""A run that has not moved at all may only be slow, so it is watched for this long."""


def settle(advance: Callable[[Floats], object], first: Floats, records: Floats, count: int, scales: Floats) -> None:
    """Bring each waiting run to its steady state, or mark it. `advance` carries the runs through given segments.

    The runs start as the `first` segment does. There are `count` states, and `scales` has a size for each run and
    block: 1, then that of each parameter.
    """
    width = (records.shape[1] - layout.MARKS) // (1 + scales.shape[1])
    status, vectors = records[:, layout.STATUS], records[:, layout.MARKS + width :]
    still, last = np.zeros((2, len(records)))
    moved, settled = np.zeros((2, len(records)), bool)
    duration = 0.0
    while (status == layout.WAITING).any() and duration <= LONGEST:
        before, settings = vectors.copy(), standstill(first, duration)
        if duration:
            settings[:, 0, 0] = layout.NO_JUMP
        advance(settings)
        sizes = records[:, None, layout.MARKS : layout.MARKS + count] + records[:, None, [layout.FLOOR]]
        with np.errstate(all="ignore"):
            changes = abs(vectors - before).reshape(len(records), -1, width)[..., :count] * scales[..., None] / sizes
        change = changes.max(axis=(1, 2), initial=0.0)
        quiet = change <= 10 * RTOL
        still, moved = np.where(quiet, still + 1, 0), moved | (~quiet & (duration > 0))
        # A slow process shows as a change that grows with the round. So can rounding, which is why that wait ends.
        calm = (still >= 5) | ((still >= 2) & (change <= np.maximum(last, 1e-14)))
        settled |= (status == layout.DONE) & calm & (moved | (duration >= PATIENCE))
        status[(status == layout.DONE) & ~settled] = layout.WAITING
        duration, last = 10 * duration or SHORTEST, change
    status[(status == layout.WAITING) | (status == layout.TOO_MANY_STEPS)] = layout.UNSTEADY
    status[settled] = layout.WAITING
    records[:, [layout.STEPS, layout.PROPOSED]] = 0
