"""What the ODE benchmarks solve."""

from typing import NamedTuple

import numpy as np

from metamodel import Ode, Reaction

EGFR_DOSES, EGFR_TIMES = (680, 68, 6.8), np.array([0.0, 15, 30, 45, 60, 120])
EGFR_OUTPUTS = ("pEGFR", "pPLCg", "GrbEGFR", "GrbShc")
_MEASURED = {  # Kholodenko et al. (1999): by dose and output, the sd and the values
    (680, "pEGFR"): (5, [0.26, 69.54, 47.85, 23.84, 20.15, 12.09]),
    (68, "pEGFR"): (1, [0.26, 30.78, 23.32, 15.69, 12.09, 8.66]),
    (6.8, "pEGFR"): (1, [0.09, 6.69, 3.60, 3.60, 1.80, 0.94]),
    (680, "pPLCg"): (1, [0.39, 9.45, 5.30, 3.93, 3.15, 2.35]),
    (68, "pPLCg"): (1, [0.07, 4.38, 4.75, 2.15, 1.21, 2.03]),
    (680, "GrbEGFR"): (2.5, [0, 18.06, 15.79, 8.66, 6.44, 4.70]),
    (680, "GrbShc"): (5, [4.01, 35.48, 33.44, 30.09, 29.58, 28.49]),
}


class Runs(NamedTuple):
    """Runs that report at the same times: a row of parameters each, and a constant each for every input."""

    parameters: np.ndarray
    times: np.ndarray
    inputs: dict[str, np.ndarray] = {}  # noqa: RUF012

    def named(self, model):
        return dict(zip(model.parameters, self.parameters.T, strict=True))


def draws(model, count, decades):
    """Parameter sets, uniform in the logarithm within so many decades either side of nominal."""
    nominal = np.array([own.nominal for own in model.parameters.values()])
    return nominal * 10 ** np.random.default_rng(0).uniform(-decades, decades, (count, len(nominal)))


def egfr_runs(model, count, decades=2):
    """Each set at each dose."""
    parameters = draws(model, count, decades).repeat(len(EGFR_DOSES), axis=0)
    parameters[:, list(model.parameters).index("dose")] = np.tile(EGFR_DOSES, count)
    return Runs(parameters, EGFR_TIMES)


def egfr_data():
    """The measurements and their sds, by dose, output and time. What was not measured is NaN."""
    data, sds = np.full((2, len(EGFR_DOSES), len(EGFR_OUTPUTS), len(EGFR_TIMES)), np.nan)
    for (dose, output), measured in _MEASURED.items():
        place = EGFR_DOSES.index(dose), EGFR_OUTPUTS.index(output)
        sds[place], data[place] = measured
    return data, sds


def gpcr_runs(model, count):
    """The time course at the highest dose, and the response to the other eight at one time."""
    sets, doses = draws(model, count, 2), np.array([0.1, 1, 2, 5, 10, 20, 50, 100])
    return [
        Runs(sets, np.array([0.0, 10, 30, 60, 120, 210, 300, 450, 600]), {"L": np.full(count, 1000.0)}),
        Runs(sets.repeat(len(doses), axis=0), np.array([60.0]), {"L": np.tile(doses, count)}),
    ]


def network(reach, species=500):
    """Monomers and dimers on a ring, each reacting with partners no more than `reach` places away.

    Every dimer forms from two pairs of monomers, every species converts to another of its kind, and one in four is
    degraded. No reaction makes mass, and the first-order constants span six decades.
    """
    rng, count = np.random.default_rng(0), species // 2
    offsets, parameters, reactions = np.r_[-reach:0, 1 : reach + 1], {}, []

    def near(place, size):
        return (place + rng.choice(offsets, size, replace=False)) % count

    def add(scheme, *decades):
        constants = {f"k{index}": 10 ** rng.uniform(*own) for index, own in enumerate(decades, len(parameters))}
        parameters.update(constants)
        reactions.append(Reaction(scheme, *constants))

    for place in range(count):
        for first, second in near(place, (2, 2)):
            add(f"M{first} + M{second} <-> D{place}", (-3, 1), (-3, 3))
        for kind in "MD":
            add(f"{kind}{place} -> {kind}{near(place, None)}", (-3, 3))
            if rng.random() < 0.25:
                add(f"{kind}{place} ->", (-3, -1))
    states = {f"M{place}": 10 ** rng.uniform(0, 2) for place in range(count)} | {f"D{n}": 0 for n in range(count)}
    return Ode("network", parameters=parameters, states=states, reactions=reactions)
