"""Exocytosis of insulin granules, by Brownian dynamics. This is a reconstruction, and not the authors' simulation.

Raveh et al., PNAS 118:e2104559118 (2021), did not release theirs. The cell's radius, the numbers of granules and
patches, and resting glucose, calcium and secretion come from their surrogates. Their speeds belong to a greatly
accelerated simulation, so every other number, both rate laws and the priors are our choice.
"""

import math

import numpy as np

from inputs.granules import DOCKED, Floats, Shell, residence, walk
from inputs.tabled import parameters_of
from metamodel.batches import Course, RunError
from metamodel.input_models.function import Function
from metamodel.input_models.parts import Input, Output

RESTING_GLUCOSE = 2.55  # mM
RESTING_CALCIUM = 1e-4  # mM
RESTING_SECRETION = 9.32e-9  # pM/min

# fmt: off
NUMBERS = {
    "granules": (300,   None,     "granules in the cell"),
    "Rcell":    (6,     "um",     "radius of the cell"),
    "Rnucleus": (3,     "um",     "radius of the nucleus"),
    "D":        (0.005, "um^2/s", "diffusion coefficient of a granule"),
    "kt":       (0.01,  "um/s",   "outward drift at resting glucose"),
    "nG":       (1,     None,     "power of glucose in the drift"),
    "patches":  (6,     None,     "activation patches on a granule"),
    "kdock":    (2e-4,  "um/s",   "reactivity of one patch with the membrane"),
    "kfuse":    (0.002, "1/s",    "fusion of a docked granule at resting calcium"),
    "nCa":      (2,     None,     "power of calcium in fusion"),
    "dt":       (0.5,   "s",      "time step"),
    "settled":  (0,     None,     "1 if the cell has settled to its first inputs, 0 if it starts at rest"),
}
# fmt: on

SD_LOG = {"D": 0.3, "kt": 0.3, "nG": 0.2, "patches": 0.2, "kfuse": 0.3, "insulin": 0.2}
"""The free parameters, each log-normal about its value."""


def exocytosis(
    times: Floats, rng: np.random.Generator, G: Course, Ca: Course, insulin: float, **p: float
) -> dict[str, Floats]:
    """One cell, which is in a steady state at the first of the `times` (in minutes)."""
    shell, dt = _shell(p), p["dt"]
    steps = np.rint(60 * (times - times[0]) / dt).astype(int)
    middles = times[0] + (np.arange(steps[-1]) + 0.5) * dt / 60
    if min(G.values.min(), Ca.values.min()) < 0:
        raise RunError("G or Ca is negative")
    drift = p["kt"] * (G(middles) / RESTING_GLUCOSE) ** p["nG"]
    if 5 * math.sqrt(2 * p["D"] * dt) + drift.max(initial=0) * dt > (shell.outer - shell.inner) / 2:
        raise RunError("a step could cross half of the shell. Shorten dt")

    def fusion(when: Floats) -> Floats:
        return np.asarray(p["kfuse"] * (Ca(when) / RESTING_CALCIUM) ** p["nCa"])

    first = {"kt": p["kt"] * (G(times[0]) / RESTING_GLUCOSE) ** p["nG"], "kfuse": float(fusion(times[0]))}
    places, stay = _resting(p | first if p["settled"] else p)
    start = rng.choice(places, round(p["granules"]), p=stay / stay.sum())
    docked = walk(shell, start, drift, fusion(middles), dt, rng)[steps]
    # Fusions are too rare to count in a short time, so this is the flux to be expected from the docked pool.
    return {"S": insulin * 60 * fusion(times) * docked, "docked": docked}


def _shell(p: dict[str, float]) -> Shell:
    if min(p.values()) < 0 or 0 in (p["D"], p["patches"], p["kdock"], p["kfuse"], p["dt"]):
        raise RunError("no parameter can be negative, and D, patches, kdock, kfuse and dt cannot be 0")
    if not 0 < p["Rnucleus"] < p["Rcell"]:
        raise RunError("Rnucleus must lie between 0 and Rcell")
    return Shell(p["Rnucleus"], p["Rcell"], p["D"], p["kdock"] * p["patches"])


def _resting(p: dict[str, float]) -> tuple[Floats, Floats]:
    """The places of a granule in a resting cell, and the seconds of its life that it spends in each."""
    radii, stay = residence(_shell(p), p["kt"])
    return np.append(radii, DOCKED), np.append(stay, 1 / p["kfuse"])


def model() -> Function:
    """Secretion by one cell, as glucose `G` speeds its granules outward and calcium `Ca` makes them fuse."""
    values = {name: float(value) for name, (value, _, _) in NUMBERS.items()}
    fusions = 60 * values["granules"] / _resting(values)[1].sum()
    insulin = (RESTING_SECRETION / fusions, "pM", "what a fusion adds to plasma, scaled to give the resting secretion")
    return Function(
        name="vesicle",
        function=exocytosis,
        threads=True,
        doc="Brownian dynamics of insulin granules: a reconstruction, not the published simulation.",
        parameters=parameters_of({**NUMBERS, "insulin": insulin}, SD_LOG),
        inputs={
            "G": Input(RESTING_GLUCOSE, unit="mM", doc="glucose in the cell"),
            "Ca": Input(RESTING_CALCIUM, unit="mM", doc="calcium in the cell"),
        },
        outputs={"S": Output(unit="pM/min", doc="secretion of one cell"), "docked": Output(doc="docked granules")},
        times=range(61),
        time_unit="min",
    )
