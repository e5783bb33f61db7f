"""A fitted population as a part of a metamodel."""

from functools import cache

import numpy as np
import pytest
from decaying_cells import DECAY, PLAIN, thirty, traces, with_states
from scipy import stats

from couplers import Agree
from metamodel import Clock, InputError, LogNormal, Metamodel, Network, Ode, Population, State, Variable
from metamodel.diagnostics import DiagnosticWarning
from surrogates import Surrogate, convert

GRID = np.exp(np.linspace(np.log(0.003), np.log(30), 3000))


@cache
def new_cell():
    return convert(thirty())


def density_of_a_new_cell():
    """Of the log rate on the grid, from the sampler's own states and Dirichlet(1) weights of three clusters."""
    states, logs = thirty().sample.states.flat().at(np.s_[::4]), np.log(GRID)
    occupied = states.sizes > 0
    normals = stats.norm(np.log(0.3) + 1.5 * states.centres[occupied][:, :1], 1.5 * states.spreads[occupied])
    spreads = 0.5 * stats.halfnorm.ppf((np.arange(50)[:, None] + 0.5) / 50)
    prior = stats.norm(np.log(0.3), np.hypot(1.5, spreads)).pdf(logs).mean(axis=0)
    joined = (states.sizes[occupied] + 1) @ normals.pdf(logs) / len(occupied)
    return (joined + (3 - occupied.sum(axis=1).mean()) * prior) / 33


def has_shares(rates, weights, within):
    """An sd would hang on the few draws in the long tail."""
    edges = [0, 0.09, 0.15, 0.7, 0.95, 1.05, 1.5, 30]
    expected = np.histogram(GRID, edges, weights=weights / weights.sum())[0]
    np.testing.assert_allclose(np.histogram(rates, edges)[0] / len(rates), expected, atol=within)
    assert expected[2] < 0.05 < min(expected[:2].sum(), expected[3:].sum())


def agrees(posteriors, likelihood):
    assert not any(posterior.failure for posterior in posteriors)
    rates = np.concatenate([posterior.draws(4000)["decay.rate"].values for posterior in posteriors])
    has_shares(rates, density_of_a_new_cell() * likelihood, 0.03)


def test_a_new_cell_has_both_modes_and_survives_saving(tmp_path):
    new_cell().save(tmp_path / "cell.npz")
    belief, density = Surrogate.load(tmp_path / "cell.npz").belief, density_of_a_new_cell()
    assert all(check.passed for check in belief.diagnostics)
    rates = belief.draw(40_000, np.random.default_rng(0))[:, belief.names.index("rate")]
    has_shares(rates, density, 0.015)


def test_coupled_to_another_model_it_agrees_with_quadrature():
    other = Network("assay", variables={"rate": Variable(mean=0.7, sd=0.4, static=True, unit="1/s")})
    joint = Metamodel([new_cell(), other], couplers=[Agree(new_cell()["rate"], other["rate"], sd=0.1)])
    posterior, likelihood = joint.infer(), stats.norm(0.7, np.sqrt(0.4**2 + 2 * 0.1**2)).pdf(GRID)
    agrees([posterior], likelihood)
    weights, rates = density_of_a_new_cell() * likelihood, posterior.draws(4000)["decay.rate"].values
    valley = weights[(GRID > 0.15) & (GRID < 0.7)].sum() / weights.sum()
    assert np.mean((rates > 0.15) & (rates < 0.7)) == pytest.approx(valley, rel=0.4)


def test_evidence_on_an_output_agrees_with_quadrature():
    joint = Metamodel([new_cell()], time=Clock(step=0.5, count=5, unit="s"))
    # The mixture is 0.02 short in the sharp peak, and one inference adds a Monte Carlo error of 0.015.
    posteriors = [joint.observe(new_cell()["x"], {2: 0.7}, sd=0.6).infer(seed=seed) for seed in range(8)]
    agrees(posteriors, stats.norm(thirty().draws()["amount"].mean() * np.exp(-2 * GRID), 0.6).pdf(0.7))


@pytest.mark.parametrize("which", [{"cluster": 2}, {"cluster": 2, "medians": True}, {"cell": "c1"}])
def test_a_cluster_or_a_cell_has_one_mode(which):
    belief, expected = convert(thirty(), **which).belief, thirty().draws(**which)["rate"]
    rates = belief.draw(10_000, np.random.default_rng(0))[:, belief.names.index("rate")]
    assert rates.mean() == pytest.approx(expected.mean(), abs=0.1 * expected.std())
    assert rates.std() == pytest.approx(expected.std(), rel=0.1)


def test_what_cells_bring_is_fixed_and_said():
    parameters = DECAY.parameters | {"dose": LogNormal(1, 1), "heat": 1}
    model = Ode("decay", parameters=parameters, states={"x": State("amount*dose", "-rate*heat*x")})
    options = {"known": {"dose": np.arange(30.0)}, "condition": {"heat": 2}, "clusters": 3, "shared": "amount"}
    fit = with_states(thirty(), thirty().sample.states, Population(model, traces(), **options, **PLAIN))
    surrogate = convert(fit, cluster=2, medians=True)
    assert surrogate.free == ("amount", "rate")
    assert [surrogate.model.parameters[name].value for name in ("dose", "heat")] == [15, 1]
    assert "dose is fixed at 15, the cells' median. The traces' condition (heat) is not applied." in surrogate.doc
    assert fit.updated(cell="c4").model.parameters["dose"].value == 4


def test_a_failed_fit_fails_its_surrogate():
    short = with_states(thirty(), thirty().sample.states.at(np.s_[:, :32]))
    with pytest.warns(DiagnosticWarning, match="Monte Carlo error"):
        assert "failed its diagnostics" in convert(short, cell="c0").doc


def test_options_that_do_not_apply_are_refused():
    with pytest.raises(InputError, match="cluster 3 is empty"):
        convert(thirty(), cluster=3)
    with pytest.raises(InputError, match="knows its model"):
        convert(thirty(), model=DECAY)
    with pytest.raises(InputError, match="only the fit of a population"):
        convert(thirty().draws(), cluster=1)
