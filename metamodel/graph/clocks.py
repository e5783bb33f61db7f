"""Where variables on different clocks meet."""

from collections.abc import Mapping

import numpy as np

from metamodel.errors import InputError, at
from metamodel.formulas import Formula, Number
from metamodel.formulas.units import conversion
from metamodel.networks import Clock


def shared_clock(named: Mapping[str, Clock | None], *, finest: bool = False) -> Clock | None:
    """The slices of the coarsest clock, or the `finest`, that all cover. Of equal steps, the later start is taken."""
    clocks = list(dict.fromkeys(filter(None, named.values())))
    if len(clocks) < 2:
        return next(iter(clocks), None)

    def rank(clock: Clock) -> tuple[float, float]:
        scale = conversion(clock.unit, clocks[0].unit)
        return float(f"{clock.step * scale:.12g}") * (-1 if finest else 1), clock.start * scale

    chosen = max(clocks, key=rank)
    outside = [clock.outside(clock.positions(chosen.times, chosen.unit)) for clock in clocks]
    times = chosen.times[~np.any(outside, axis=0)]
    if not len(times):
        runs = "; ".join(f"{name} runs {clock}" for name, clock in named.items() if clock)
        which = "finest" if finest else "coarsest"
        raise InputError(f"no slice of the {which} clock lies within all the others: {runs}. Make the clocks overlap.")
    return chosen.replace(start=float(times[0]), count=len(times))


def slices_in(timescale: Formula, clock: Clock, main: Clock | None) -> float:
    """How many steps of a clock a coupler's `timescale` lasts. A bare number is in the unit of the `main` clock."""
    with at("timescale"):
        if not isinstance(timescale, Number) or timescale.value <= 0:
            raise InputError(f"expected a positive time, such as 30 min, but got {timescale}.")
        unit = timescale.unit or (clock.unit and (main or clock).unit) or clock.unit
        return timescale.value * conversion(unit, clock.unit) / clock.step
