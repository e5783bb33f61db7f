from types import SimpleNamespace

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.spatial.distance import cdist
from scipy.stats import chi2

from inputs import calcium
from metamodel import InputError

UPTAKE = ("KdATP", "kdecay", "kclose", "kflux", "kleak", "Vopen", "Kdopen", "Vclose")
SHUTTLING = ("kSERCA", "kRyR", "kshuttle", "Vmax", "Kd")
MEDIANS = {
    ("uptake", "measured"): dict(zip(UPTAKE, (0.5, 0.04, 0.5, 0.05, 0.3, 0.7, 0.2, 0.6), strict=True)),
    ("uptake", "simulated"): dict(zip(UPTAKE, (0.5, 0.4, 0.25, 0.1, 0.55, 0.7, 0.2, 0.3), strict=True)),
    ("shuttling", "measured"): dict(zip(SHUTTLING, (3, 0.02, 0.2, 1.5, 0.5), strict=True)),
    ("shuttling", "simulated"): dict(zip(SHUTTLING, (2, 0.02, 1, 1.5, 0.5), strict=True)),
}
FREE = {
    "uptake": ["KdATP kdecay kclose kflux kleak", "kdecay kflux kleak", "KdATP kdecay kflux kleak Vopen Kdopen Vclose"],
    "shuttling": ["kSERCA kRyR kshuttle", "kSERCA kRyR", "kRyR kshuttle Vmax Kd"],
}


def by_scipy(system, model, settings, values, times, start):
    p, simulated = SimpleNamespace(**values), settings == "simulated"

    def uptake(_, state):
        atp, channels, inside = state
        bound = atp / (atp + p.KdATP)
        opening = (
            p.Vopen * bound - p.Vclose * channels / (channels + p.Kdopen) if model == 3 else bound - p.kclose * channels
        )
        influx = (10 if simulated and model != 3 else 1.5) * p.kflux * (atp if model == 2 else channels)
        return -p.kdecay * atp, opening, influx + p.kleak * (0.1 - inside)

    def shuttling(_, state):
        inside, first, second = state
        pump = p.Vmax * inside**2 / (inside**2 + p.Kd**2) if model == 3 else p.kSERCA * inside
        passed = pump if model == 2 else p.kshuttle * first
        return p.kRyR * second - pump, pump - passed, passed - p.kRyR * second

    if system == "uptake":
        rates, initial, seen = uptake, [1 if simulated else 0.01, 0.1, start["C0"]], [2]
    else:
        rates, initial, seen = shuttling, [start["C0"], 10 if simulated else 0.1, start["E20"]], [0, 2]
    return solve_ivp(rates, (0, times[-1]), initial, "LSODA", times, rtol=1e-10, atol=1e-12).y[seen]


@pytest.mark.parametrize("model", [1, 2, 3])
@pytest.mark.parametrize(("system", "settings"), MEDIANS)
def test_the_models_agree_with_scipy(system, settings, model):
    ode = getattr(calcium, system)(model, settings)
    free = {name: own.prior for name, own in ode.parameters.items() if own.prior}
    assert list(free) == FREE[system][model - 1].split()
    assert {name: prior.median for name, prior in free.items()} == pytest.approx(
        {name: MEDIANS[system, settings][name] for name in free}
    )
    assert all(own.doc for own in ode.parameters.values())
    # Unequal factors, since equal medians would hide a swap of two parameters.
    values = {name: median * (1 + 0.07 * turn) for turn, (name, median) in enumerate(MEDIANS[system, settings].items())}
    times = np.linspace(0, 100 if system == "uptake" else 5, 40)
    start = {"C0": 0.3} if system == "uptake" else {"C0": 0.9, "E20": 0.2}
    runs = ode.simulate({name: values[name] for name in free} | start, times=times)
    found = [runs[channel].to_numpy().ravel() for channel in ode.outputs]
    np.testing.assert_allclose(found, by_scipy(system, model, settings, values, times, start), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    ("system", "frames", "start"), [("uptake", 150, {"C0": 0}), ("shuttling", 100, {"C0": 1, "E20": 0})]
)
def test_simulated_cells_follow_the_recipe(system, frames, start):
    simulate = getattr(calcium, f"simulated_{system}")
    traces, truth = simulate(seed=1, cells_per_cluster=30)
    assert tuple(truth.cell) == traces.cells
    assert simulate(seed=1, cells_per_cluster=30)[0] == traces != simulate(seed=2, cells_per_cluster=30)[0]
    clusters = getattr(calcium, f"{system.upper()}_CLUSTERS")
    row = getattr(calcium, system.upper())["simulated"]
    assert all(
        sum((np.log(own[name] / row.medians[name]) / row.log_sd[name]) ** 2 for name in own) < chi2.ppf(0.9, len(own))
        for own in clusters
    )
    ratios = truth[list(clusters[0])].to_numpy() / [list(clusters[cluster - 1].values()) for cluster in truth.cluster]
    assert (ratios.mean(), ratios.std()) == pytest.approx((1, 0.2), abs=0.03)

    noise = []
    for cell, values in list(zip(traces.series("s"), truth.to_dict("records"), strict=True))[::9]:
        clean = by_scipy(system, 1, "simulated", values, row.dt * np.arange(frames), start)
        noise.append(([series.values for series in cell] - clean) / clean.max(axis=1, keepdims=True))
    assert (np.mean(noise), np.std(noise)) == pytest.approx((0, 0.01), abs=0.001)

    scaled = traces.min_max().table().value.to_numpy().reshape(90, -1)
    np.testing.assert_allclose(scaled[:, ::frames].mean(axis=0), list(start.values()), atol=0.03)
    distances = cdist(scaled, scaled) + np.diag(np.full(90, np.inf))
    assert np.mean(truth.cluster.to_numpy()[distances.argmin(axis=1)] == truth.cluster) > 0.85


def test_a_wrong_choice_is_named():
    with pytest.raises(InputError, match="Choose 1, 2 or 3"):
        calcium.uptake(4)
    with pytest.raises(InputError, match="Did you mean 'simulated'"):
        calcium.shuttling(settings="simulate")
