"""Brownian dynamics of granules in a spherical shell, in micrometres and seconds.

Granules do not meet, and all forces are radial, so only the distance r from the centre matters. In three dimensions it
obeys ``dr = (drift + 2 D/r) dt + sqrt(2 D) dW``. The inner wall reflects. The outer one reflects or, with a
`reactivity` (a speed; infinite if every touch docks), holds a granule until it fuses and is replaced at the inner wall.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from metamodel.compiled import compiled

Floats = NDArray[np.float64]
DOCKED = -1.0
"""Stands for the radius of a granule that is docked."""


class Shell(NamedTuple):
    """Where granules move, and how."""

    inner: float
    outer: float
    diffusion: float
    reactivity: float


def residence(shell: Shell, drift: float, cells: int = 4000) -> tuple[Floats, Floats]:
    """Radii, and the mean time that a new granule spends near each before it docks. The times add up to its journey."""
    width = (shell.outer - shell.inner) / cells
    radii = shell.inner + width * (np.arange(cells) + 0.5)
    # A steady unit current through the density w = r^2 exp(drift r/D), in logarithms because w can overflow.
    log_w = 2 * np.log(radii / shell.outer) + drift * (radii - shell.outer) / shell.diffusion
    beyond = np.exp(log_w + np.logaddexp.accumulate(-log_w[::-1])[::-1]) - 0.5
    return radii, width * (beyond * width / shell.diffusion + np.exp(log_w) / shell.reactivity)


@compiled
def walk(shell: Shell, radii: Floats, drift: Floats, fusion: Floats, dt: float, rng: np.random.Generator) -> Floats:
    """The number of docked granules at the start and after each step, which has its own `drift` and rate of `fusion`.

    Testing only the end of a step would miss the touches within it, an error of order sqrt(dt). So each step draws how
    far its path went into a wall (Lépingle's scheme), and what is left is of order dt.
    """
    docked, variance = np.zeros(len(drift) + 1), 2 * shell.diffusion * dt
    for r in radii:
        # Docking and fusion each happen when their accumulated hazard has used up an exponential draw.
        patience = rng.standard_exponential()
        docked[0] += r == DOCKED
        for step in range(len(drift)):
            if r == DOCKED:
                patience -= fusion[step] * dt
                if patience < 0:
                    r, patience = shell.inner, rng.standard_exponential()
            else:
                end = r + (drift[step] + 2 * shell.diffusion / r) * dt + math.sqrt(variance) * rng.standard_normal()
                inward = _overshoot(shell.outer - r, shell.outer - end, variance, rng)
                r = end - inward + _overshoot(r - shell.inner, end - shell.inner, variance, rng)
                if inward > 0:
                    patience -= inward * shell.reactivity / shell.diffusion
                    if patience < 0:
                        r, patience = DOCKED, rng.standard_exponential()
            docked[step + 1] += r == DOCKED
    return docked


@compiled
def _overshoot(before: float, after: float, variance: float, rng: np.random.Generator) -> float:
    """How far a Brownian bridge between two distances from a wall reaches beyond it."""
    if before * after > 12 * variance:  # the chance of a touch is below 1e-10
        return 0.0
    return max(0.0, math.sqrt((after - before) ** 2 + 2 * variance * rng.standard_exponential()) - before - after) / 2
