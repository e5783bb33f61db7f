"""What the solver returns."""

from typing import Any, NamedTuple

import numpy as np

from metamodel.input_models.batch import OK
from metamodel.input_models.signal import Floats
from metamodel.ode import layout


class Solution(NamedTuple):
    """A run that failed is NaN from the time at which it did."""

    values: Floats
    """By run, output and time."""
    derivatives: Floats
    """By run, parameter, output and time."""
    outputs: tuple[str, ...]
    times: Floats
    records: Floats
    """How each run ended; see `layout`."""
    stiff: int
    """The number of runs that the stiff method finished."""

    @property
    def ok(self) -> Any:
        """Whether each run succeeded."""
        return self.records[:, layout.STATUS] == layout.DONE

    @property
    def steps(self) -> Floats:
        """How many steps each took."""
        return self.records[:, layout.STEPS]

    @property
    def status(self) -> list[str]:
        """``"ok"`` for each run, or why and when it failed."""
        status = [OK] * len(self.records)
        for run in np.flatnonzero(~self.ok):
            code, time = self.records[run, [layout.STATUS, layout.TIME]]
            cause = layout.CAUSES[int(code)]
            if code == layout.BAD_OUTPUT:
                blocks = np.concatenate([self.values[run, None], self.derivatives[run]])
                moment, block, output = np.argwhere(~np.isfinite(blocks.transpose(2, 0, 1)))[0]
                time, cause = (
                    self.times[moment],
                    cause.format(("a derivative of " if block else ""), self.outputs[output]),
                )
            status[run] = cause if code in (layout.UNSTEADY, layout.LOST_JUMP) else f"{cause}, at time {time:.6g}"
        return status
