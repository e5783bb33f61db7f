"""Calcium kinetics in single cells, of Fang et al. (2025), with the numbers of the authors' release.

Time is in seconds, and amounts have no stated unit. `settings` chooses the priors that the authors gave their
"measured" or their "simulated" cells.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import truncnorm

from metamodel import Input, InputError, LogNormal, Ode, Parameter, State
from metamodel.data.table import Floats
from metamodel.errors import unknown
from metamodel.formulas import names
from metamodel.population.traces import Traces


class Settings(NamedTuple):
    """The seconds between frames, the frames in the data's moving mean (1 is none), and the model's numbers."""

    dt: float
    smoothing: int
    fixed: dict[str, float]
    medians: dict[str, float]
    log_sd: dict[str, float]


_UPTAKE = ("KdATP", "kdecay", "kclose", "kflux", "kleak", "Vopen", "Kdopen", "Vclose")
UPTAKE = {
    "measured": Settings(
        dt=0.6,
        smoothing=1,
        fixed={"A": 0.01, "P": 0.1, "Cex": 1.5},
        medians=dict(zip(_UPTAKE, (0.5, 0.04, 0.5, 0.05, 0.3, 0.7, 0.2, 0.6), strict=True)),
        log_sd=dict.fromkeys(_UPTAKE, 0.1),
    ),
    "simulated": Settings(
        dt=1.0,
        smoothing=1,
        fixed={"A": 1.0, "P": 0.1, "Cex": 10.0},
        medians=dict(zip(_UPTAKE, (0.5, 0.4, 0.25, 0.1, 0.55, 0.7, 0.2, 0.3), strict=True)),
        log_sd=dict.fromkeys(_UPTAKE, 0.3) | {"kflux": 0.1},
    ),
}
_SHUTTLING_LOG_SD = {"kSERCA": 1.0, "kRyR": 0.5, "kshuttle": 0.5, "Vmax": 0.5, "Kd": 0.5}
SHUTTLING = {
    "measured": Settings(
        dt=0.03,
        smoothing=5,
        fixed={"E1": 0.1},
        medians={"kSERCA": 3.0, "kRyR": 0.02, "kshuttle": 0.2, "Vmax": 1.5, "Kd": 0.5},
        log_sd=_SHUTTLING_LOG_SD,
    ),
    "simulated": Settings(
        dt=0.05,
        smoothing=1,
        fixed={"E1": 10.0},
        medians={"kSERCA": 2.0, "kRyR": 0.02, "kshuttle": 1.0, "Vmax": 1.5, "Kd": 0.5},
        log_sd=_SHUTTLING_LOG_SD,
    ),
}

_ABOUT = {
    "KdATP": (None, "ATP at which channels open at half the greatest rate"),
    "kdecay": ("1/s", "decay of ATP"),
    "kclose": ("1/s", "closing of channels"),
    "kflux": ("1/s", "influx of calcium"),
    "kleak": ("1/s", "return of calcium to its resting level"),
    "Vopen": ("1/s", "greatest rate at which channels open"),
    "Kdopen": (None, "open channels at which they close at half the greatest rate"),
    "Vclose": ("1/s", "greatest rate at which channels close"),
    "kSERCA": ("1/s", "pumping into the ER"),
    "kRyR": ("1/s", "release from the ER"),
    "kshuttle": ("1/s", "passage from the first pool of the ER to the second"),
    "Vmax": ("1/s", "greatest rate of pumping"),
    "Kd": (None, "calcium at which pumping is half the greatest"),
}


def uptake(model: int = 1, settings: str = "measured") -> Ode:
    """Uptake after a pulse of ATP: through channels (1), directly (2), or through channels that saturate (3)."""
    row = _row(UPTAKE, model, settings)
    opening = "Vopen*A/(A + KdATP) - Vclose*P/(P + Kdopen)" if model == 3 else "A/(A + KdATP) - kclose*P"
    states = {
        "A": State(row.fixed["A"], "-kdecay*A", doc="ATP outside"),
        "P": State(row.fixed["P"], opening, doc="open channels"),
        "C": State("C0", f"Cex*kflux*{'A' if model == 2 else 'P'} + kleak*(0.1 - C)", doc="calcium in the cytoplasm"),
    }
    if model == 2:
        del states["P"]
    fixed = {
        "Cex": Parameter(1.5 if model == 3 else row.fixed["Cex"], doc="calcium outside"),
        "C0": Parameter(0.1, doc="calcium at the start"),
    }
    return Ode("uptake", time_unit="s", parameters=_priors(row, states) | fixed, states=states, outputs=["C"])


def stimulated() -> Ode:
    """Uptake's model 1 in a cell that starts at rest, and whose ATP outside then follows the input `stimulus`.

    The paper's experiment is the condition `PULSE`. Calcium is taken to be in uM, since it rests at 0.1.
    """
    pulsed = uptake(1, "simulated")
    starts = {"A0": Parameter(0, doc="ATP outside at the start"), "P0": Parameter(0, doc="open channels at the start")}
    changes: dict[str, dict[str, Any]] = {
        "A": {"initial": "A0", "rate": "kdecay*(stimulus - A)"},
        "P": {"initial": "P0"},
        "C": {"unit": "uM", "lower": 0},
    }
    return pulsed.replace(
        name="calcium",
        doc="Uptake of calcium through channels that ATP opens.",
        parameters=pulsed.parameters | starts,
        inputs={"stimulus": Input(0, doc="level at which ATP outside is held")},
        states={name: state.replace(**changes[name]) for name, state in pulsed.states.items()},
    )


PULSE = {"A0": UPTAKE["simulated"].fixed["A"], "P0": UPTAKE["simulated"].fixed["P"], "C0": 0.0}


def shuttling(model: int = 1, settings: str = "measured") -> Ode:
    """Between cytoplasm and ER: through two pools (1), one pool (2), or two with a pump that saturates (3)."""
    row = _row(SHUTTLING, model, settings)
    pump = "Vmax*C^2/(C^2 + Kd^2)" if model == 3 else "kSERCA*C"
    states = {
        "C": State("C0", f"kRyR*E2 - {pump}", doc="calcium in the cytoplasm"),
        "E1": State(row.fixed["E1"], f"{pump} - kshuttle*E1", doc="calcium in the pool of the ER that is not seen"),
        "E2": State("E20", f"{pump if model == 2 else 'kshuttle*E1'} - kRyR*E2", doc="calcium in the ER"),
    }
    if model == 2:
        del states["E1"]
    fixed = {
        "C0": Parameter(1.0, doc="calcium in the cytoplasm at the start"),
        "E20": Parameter(0.0, doc="calcium in the ER at the start"),
    }
    return Ode("shuttling", time_unit="s", parameters=_priors(row, states) | fixed, states=states, outputs=["C", "E2"])


# The authors did not release their true values. In uptake, kdecay and kleak lie 1.5 log-sd either side of the medians
# of the priors for simulated cells, and the rest at them. So a cluster is about as far out as a draw from those priors.
_REFERENCE = {"KdATP": 0.5, "kdecay": 0.255, "kclose": 0.25, "kflux": 0.1, "kleak": 0.86}
UPTAKE_CLUSTERS = (_REFERENCE, _REFERENCE | {"kleak": 0.35}, _REFERENCE | {"kdecay": 0.63})
SHUTTLING_CLUSTERS = tuple({"kSERCA": 2.0, "kRyR": 0.02, "kshuttle": rate} for rate in (0.4, 1.2, 2.6))


def simulated_uptake(seed: int = 0, cells_per_cluster: int = 4) -> tuple[Traces, pd.DataFrame]:
    """150 frames of model 1 from C = 0, for cells about each of `UPTAKE_CLUSTERS`; and each cell's true values."""
    times = UPTAKE["simulated"].dt * np.arange(150, dtype=float)
    return _simulated(uptake(1, "simulated"), UPTAKE_CLUSTERS, {"C0": 0.0}, times, seed, cells_per_cluster)


def simulated_shuttling(seed: int = 0, cells_per_cluster: int = 4) -> tuple[Traces, pd.DataFrame]:
    """100 frames of model 1 from C = 1 and E2 = 0, for cells about each of `SHUTTLING_CLUSTERS`; and the truth."""
    times = SHUTTLING["simulated"].dt * np.arange(100, dtype=float)
    return _simulated(shuttling(1, "simulated"), SHUTTLING_CLUSTERS, {}, times, seed, cells_per_cluster)


def _row(rows: Mapping[str, Settings], model: int, settings: str) -> Settings:
    if model not in (1, 2, 3):
        raise InputError(f"there is no model {model!r}. Choose 1, 2 or 3.")
    if settings not in rows:
        raise unknown("settings", str(settings), rows)
    return rows[settings]


def _priors(row: Settings, states: Mapping[str, State]) -> dict[str, Parameter]:
    used = {symbol.name for state in states.values() if state.rate for symbol in names(state.rate)}
    return {
        name: Parameter(prior=LogNormal(median, row.log_sd[name]), unit=_ABOUT[name][0], doc=_ABOUT[name][1])
        for name, median in row.medians.items()
        if name in used
    }


def _simulated(
    model: Ode, clusters: tuple[dict[str, float], ...], start: dict[str, float], times: Floats, seed: int, count: int
) -> tuple[Traces, pd.DataFrame]:
    """The paper's recipe: parameters with an sd of 20% of their mean, and noise of 1% of each trace's maximum."""
    if not isinstance(count, int | np.integer) or count < 1:
        raise InputError(f"cells_per_cluster is {count!r}. Give a whole number, 1 or more.")
    random = np.random.default_rng(seed)
    means = pd.DataFrame([cluster for cluster in clusters for _ in range(count)])
    truth = means * truncnorm.rvs(-5, np.inf, loc=1, scale=0.2, size=means.shape, random_state=random)
    runs = model.simulate({str(name): values.to_numpy() for name, values in truth.items()} | start, times=times)
    clean = np.stack([runs[channel].transpose("time", "run").to_numpy() for channel in model.outputs], axis=-1)
    noisy = random.normal(clean, 0.01 * clean.max(axis=0))
    traces = Traces(noisy.reshape(len(times), -1), list(model.outputs), dt=f"{times[1]} s", time_column=False)
    truth.insert(0, "cluster", np.arange(len(truth)) // count + 1)
    truth.insert(0, "cell", list(traces.cells))
    return traces, truth
