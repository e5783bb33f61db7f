"""Populations against an independent sampler, and against the truth that cells were simulated from."""

import warnings

import numpy as np
import pytest
from decaying_cells import common_folder

from inputs import calcium
from inputs.studies.calcium import Shuttling, covered
from metamodel import HalfCauchy, LogNormal, Ode, State, Traces, calibrate
from metamodel.diagnostics import DiagnosticWarning

TIMES = np.arange(1.0, 13)
PRIORS = {"rate": (1.0, 0.4), "capacity": (2.0, 0.3)}
SPREAD = 0.25


def logistic(rate, capacity):
    """From 0.1, by cell and time. It takes arrays or tensors."""
    return capacity[:, None] / (1 + (capacity[:, None] / 0.1 - 1) * np.exp(-rate[:, None] * TIMES))


def in_pymc(observed):
    """Draws of the same model, from its closed form and with the labels summed out."""
    import nutpie
    import pymc as pm

    medians, log_sds = np.transpose(list(PRIORS.values()))
    with pm.Model() as model:
        weight = pm.Uniform("weight")
        centres = pm.Normal("centres", np.log(medians), log_sds, shape=(2, 2))
        spreads = pm.HalfNormal("spreads", SPREAD, shape=(2, 2))
        logs = pm.Flat("logs", shape=(len(observed), 2))
        each = pm.logp(pm.Normal.dist(centres, spreads), logs[:, None]).sum(-1)
        first, second = np.log(weight) + each[:, 0], np.log(1 - weight) + each[:, 1]
        pm.Potential("cells", pm.math.logaddexp(first, second).sum())
        pm.Deterministic("first", pm.math.sigmoid(first - second))
        pm.Normal("x", logistic(np.exp(logs[:, 0]), np.exp(logs[:, 1])), pm.HalfCauchy("sd", 0.1), observed=observed)
    options = {"draws": 6000, "chains": 4, "cores": 2, "target_accept": 0.95, "seed": 0, "progress_bar": False}
    drawn = nutpie.sample(nutpie.compile_pymc_model(model), **options).posterior
    return {name: np.concatenate(drawn[name].to_numpy()) for name in ("logs", "sd", "first")}


def test_a_small_mixture_agrees_with_pymc():
    clean = logistic(np.array([0.6, 0.7, 0.9, 1.2, 1.5, 1.6]), np.array([1.5, 1.7, 1.9, 2.1, 2.6, 2.3]))
    observed = np.random.default_rng(0).normal(clean, 0.15)
    priors = {name: LogNormal(*prior) for name, prior in PRIORS.items()}
    model = Ode("growth", parameters=priors, states={"x": State(0.1, "rate*x*(1 - x/capacity)")})
    traces = Traces({f"c{i}": values for i, values in enumerate(observed)}, "x", dt=1, origin=-1)
    fit = calibrate(model, traces, clusters=2, spread=SPREAD, sd=HalfCauchy(0.1), noise="independent")
    assert not fit.failure

    ours, theirs = fit.to_datatree().posterior, in_pymc(observed)
    pairs = [(np.log(ours[name]), theirs["logs"][..., row]) for row, name in enumerate(PRIORS)]
    for own, other in [*pairs, (ours["sd"], theirs["sd"])]:
        errors = (own.mean(("chain", "draw")).to_numpy() - other.mean(axis=0)) / other.std(axis=0)
        assert abs(errors).max() < 0.1
        np.testing.assert_allclose(own.std(("chain", "draw")), other.std(axis=0), rtol=0.1)

    first, distinct = theirs["first"], np.triu_indices(len(observed), 1)
    together = ((first.T @ first + (1 - first).T @ (1 - first)) / len(first))[distinct]
    assert together.min() < 0.15 < np.median(together) < 0.85 < together.max(), "the clustering must be in doubt"
    # Each side has a Monte Carlo error of up to 0.02.
    np.testing.assert_allclose(fit.together().to_numpy()[distinct], together, atol=0.08)


@pytest.fixture(scope="module")
def simulated():
    """One round settles each cell's parameters, though not the exact odds of each clustering."""
    traces, truth = calcium.simulated_shuttling(cells_per_cluster=10)
    population = Shuttling(model=1).populations()[1].replace(traces=traces.min_max())
    with warnings.catch_warnings(action="ignore", category=DiagnosticWarning):
        return population.fit(rounds=1, keep=common_folder()), truth.set_index("cell")


def test_the_true_clusters_and_their_number_are_recovered(simulated):
    fit, truth = simulated
    assert fit.population.clusters is None
    assert fit.cluster_counts().set_index("clusters").probability.idxmax() == 3
    # Two of the true clusters are under four sds apart, so a cell may lie nearer to the other.
    assert (fit.cells().set_index("cell").cluster != truth.cluster).sum() <= 2


def test_intervals_cover_the_true_values_at_their_rate(simulated):
    fit, truth = simulated
    identified = fit.identifiability().query("verdict == 'identified'").parameter.tolist()
    assert {"kSERCA", "kshuttle"} <= {*identified}
    rows = [f"{name}[cell {cell}]" for name in identified for cell in truth.index]
    assert fit.parameters().set_index("parameter").r_hat[rows].max() < 1.05
    held = covered(fit, truth)[identified].to_numpy()
    assert held.mean() == pytest.approx(0.9, abs=2.5 * np.sqrt(0.9 * 0.1 / held.size))
