"""The sampler of populations, against enumeration of all clusterings."""

from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from math import factorial

import numpy as np
import pytest
from decaying_cells import common_folder
from scipy import stats
from scipy.special import gammaln, logsumexp

from metamodel import InputError, LogNormal, Normal, Ode, Population, State, Traces, Uniform
from metamodel.diagnostics import DiagnosticWarning
from metamodel.population import atlas, sampler
from metamodel.population.sampler import sample
from metamodel.population.scales import clusterings

EFFECTIVE = 2500
PLAIN = {"noise": "independent"}
SQUARES, SD, SPREAD = np.array([0.3, 0.5, 1.1, 1.4, 2.6]), 0.15, 0.3


def partitions(count):
    """Each as labels in order of first appearance."""
    found = [(0,)]
    for _ in range(count - 1):
        found = [(*labels, label) for labels in found for label in range(max(labels) + 2)]
    return found


def log_prior(labels, clusters):
    """Dirichlet-multinomial, for each way to name the clusters."""
    sizes = np.bincount(labels)
    totals = {clusters: 1.0} if clusters else {total: 0.5**total / (1 - 0.5**12) for total in range(1, 13)}
    chance = sum(
        weight
        * factorial(total)
        / factorial(total - len(sizes))
        * np.exp(gammaln(total) - gammaln(total + len(labels)) + gammaln(sizes + 1).sum())
        for total, weight in totals.items()
        if total >= len(sizes)
    )
    return np.log(chance) if chance else -np.inf


def at_length(population):
    def enough(drawn):
        return drawn.convergence[1].min() > EFFECTIVE

    return sample(population.problem, population.traces.cells, enough=enough, rounds=6)


def check_shares(drawn, every, chances):
    """Each clustering comes up as often as it should, within four standard errors."""
    labels = drawn.states.flat().labels
    together = labels[:, :, None] == labels[:, None]
    shares = np.array([(together == np.equal.outer(one, one)).all(axis=(1, 2)).mean() for one in every])
    assert (abs(shares - chances) <= 4 * np.sqrt(chances * (1 - chances) / EFFECTIVE) + 1e-3).all()


@pytest.mark.parametrize("clusters", [1, 3, None])
def test_the_prior_of_clusterings_sums_to_one(clusters):
    weights, totals = clusterings(5, clusters)
    ours = [
        weights[max(one) + 1] + gammaln(np.bincount(one) + 1).sum() if max(one) + 1 < len(weights) else -np.inf
        for one in partitions(5)
    ]
    assert ours == pytest.approx([log_prior(one, clusters) for one in partitions(5)])
    assert logsumexp(ours) == pytest.approx(0, abs=1e-12)
    assert totals.sum(axis=1) == pytest.approx(1)


@cache
def quadrature():
    """On a grid of clusters: the spread, the prior, each cell's likelihood, and its part from positive values."""
    centre, tau = np.meshgrid(np.linspace(-4, 4, 321), SPREAD * stats.halfnorm.ppf((np.arange(60) + 0.5) / 60))
    points = centre[..., None] + tau[..., None] * stats.norm.ppf((np.arange(400) + 0.5) / 400)
    likelihoods = np.exp(-(((SQUARES[:, None, None, None] - points**2) / SD) ** 2) / 2)
    weight = stats.norm.pdf(centre, 0.4, 1) * 0.025 / 60
    return tau, weight, likelihoods.mean(axis=-1), (likelihoods * (points > 0)).mean(axis=-1)


@pytest.mark.parametrize(("clusters", "blunt"), [(3, False), (None, False), (3, True)])
def test_cells_with_two_modes_each(monkeypatch, clusters, blunt):
    """The data give only the square of a parameter. A wrong atlas must not change the answer."""
    if blunt:
        packed = atlas.packed
        monkeypatch.setattr(
            atlas,
            "packed",
            lambda problem, one, *window: packed(
                problem, one._replace(curvatures=one.curvatures / 3, centres=one.centres + 0.03), *window
            ),
        )
    model = Ode("square", parameters={"a": Normal(0.4, 1)}, states={"y": State("a^2", "0")}, outputs=["y"])
    traces = Traces(np.array([SQUARES, SQUARES]), "y", dt=1, time_column=False)
    drawn = at_length(Population(model, traces, clusters=clusters, spread=SPREAD, sd=SD * 2**0.5, **PLAIN))

    tau, weight, whole, positive = quadrature()
    every, chances, signs, spreads = partitions(5), [], [], []
    for labels in map(np.array, every):
        joints = [weight * whole[labels == label].prod(axis=0) for label in range(labels.max() + 1)]
        chances.append(np.exp(log_prior(labels, clusters)) * np.prod([joint.sum() for joint in joints]))
        own = [joints[label] / joints[label].sum() for label in labels]
        signs.append([(own[cell] * positive[cell] / (whole[cell] + 1e-300)).sum() for cell in range(5)])
        spreads.append([(one * tau).sum() for one in own])
    chances = np.array(chances) / sum(chances)

    states = drawn.states.flat()
    check_shares(drawn, every, chances)
    assert (drawn.problem.natural(states.points)[..., 0] > 0).mean(axis=0) == pytest.approx(chances @ signs, abs=0.025)
    assert states.of_cells(states.spreads)[..., 0].mean(axis=0) == pytest.approx(chances @ spreads, rel=0.04)


def test_parameters_of_cells_of_clusters_and_of_all():
    """All is normal given the clustering and the spreads."""
    times, sd, spread = np.array([0.0, 1, 2, 3]), 0.3, 0.5
    basis = np.column_stack([np.ones(4), times, times**2 / 2])
    truth = np.array([[0.2, 0.5, 0.3], [0.6, 0.5, 0.3], [0.1, 0.7, 0.3], [-0.9, 0.1, 0.3]])
    data = truth @ basis.T + sd * np.random.default_rng(0).standard_normal((4, 4))
    priors = {name: Normal(0, 1) for name in "cba"}
    model = Ode("curve", parameters=priors, states={"y": State("a", "b + c*time")}, outputs=["y"])
    traces = Traces(data.T, "y", dt=1, time_column=False)
    drawn = at_length(Population(model, traces, by_cluster="b", shared="c", spread=spread, sd=sd, **PLAIN))

    every, design, rng = partitions(4), np.kron(np.eye(4), basis), np.random.default_rng(1)
    chances, means, squares = [], [], []
    for labels in map(np.array, every):
        same, taus = np.equal.outer(labels, labels), spread * abs(rng.standard_normal((3000, 4)))[:, labels]
        prior = np.kron(same, np.diag([1.0, 1, 0])) + np.kron(np.ones((4, 4)), np.diag([0, 0, 1.0]))
        prior = prior + np.kron(taus**2, [1, 0, 0])[..., None] * np.eye(12)
        covariance = design @ prior @ design.T + sd**2 * np.eye(16)
        inverse = np.linalg.inv(covariance)
        weights = np.exp(-(data.ravel() @ inverse @ data.ravel() + np.linalg.slogdet(covariance)[1]) / 2)
        gain = prior @ design.T @ inverse
        mean, variance = gain @ data.ravel(), np.linalg.diagonal(prior - gain @ design @ prior)
        chances.append(np.exp(log_prior(labels, None)) * weights.mean())
        means.append(np.average(mean, 0, weights))
        squares.append(np.average(variance + mean**2, 0, weights))
    chances = np.array(chances) / sum(chances)
    mean, sds = chances @ means, np.sqrt(chances @ squares - (chances @ means) ** 2)

    assert drawn.problem.names == ("a", "b", "c")
    values = drawn.problem.natural(drawn.states.flat().points).reshape(-1, 12)
    check_shares(drawn, every, chances)
    assert (
        abs(values.mean(axis=0) - mean).max() < 0.06 * sds.max()
        and (abs(values.mean(axis=0) - mean) < 0.07 * sds).all()
    )
    assert values.std(axis=0) == pytest.approx(sds, rel=0.05)


def decay(**fields):
    priors = {"rate": LogNormal(0.3, 1), "height": Uniform(0.5, 2)}
    return Ode("decay", parameters=priors, states={"y": State("height", "-rate*y")}, outputs=["y"], **fields)


def decays(cells=6, seed=0):
    rng = np.random.default_rng(seed)
    clean = np.exp(-np.arange(12)[:, None] * 0.3 * np.exp(0.2 * rng.standard_normal(cells)))
    return Traces(clean + 0.03 * rng.standard_normal(clean.shape), "y", dt=1, time_column=False)


@pytest.fixture(scope="module")
def small():
    population = Population(decay(), decays(), clusters=2, sd=0.03, **PLAIN)
    return population, population.fit(seed=3, keep=common_folder())


def test_one_seed_gives_one_result_in_another_process(small):
    population, fit = small
    with ProcessPoolExecutor(1) as executor:
        np.testing.assert_array_equal(
            population.fit(seed=3, executor=executor).sample.states.points, fit.sample.states.points
        )


def test_a_fit_that_is_interrupted_resumes_to_the_same_result_on_one_thread(small, tmp_path, monkeypatch):
    (population, fit), stages, following = small, [], sampler._next

    def counted(*arguments):
        stages.append(arguments)
        if len(stages) == 4:
            raise KeyboardInterrupt
        return following(*arguments)

    monkeypatch.setattr(sampler, "SAVE_EVERY", 0.0)
    monkeypatch.setattr(sampler, "_next", counted)
    with ThreadPoolExecutor(1) as executor:
        with pytest.raises(KeyboardInterrupt):
            population.fit(seed=3, keep=tmp_path, executor=executor)
        resumed, count = population.fit(seed=3, keep=tmp_path, executor=executor), len(stages)
    np.testing.assert_array_equal(resumed.sample.states.points, fit.sample.states.points)
    assert stages[4][1].tally.stages == 3
    assert population.fit(seed=3, keep=tmp_path).sample.sweeps == fit.sample.sweeps and len(stages) == count
    assert population.replace(sd=0.04).problem.fingerprint() != population.problem.fingerprint()


def test_a_fit_that_is_cut_short_says_so(monkeypatch):
    monkeypatch.setattr(sampler, "FIRST_DRAWS", 8)
    with pytest.warns(DiagnosticWarning, match="failed its diagnostics"):
        fit = Population(decay(), decays(), clusters=2).fit(minutes=1e-6)
    assert "failed" in repr(fit)


def test_a_mode_that_no_chain_has_reached_fails_the_fit(small):
    drawn = small[1].sample
    missed = replace(drawn, learned=drawn.learned._replace(lead=2.0))
    assert [check.name for check in missed.diagnostics if not check.passed] == ["the lead of a missed mode"]


def test_cells_stay_within_the_bounds_of_the_prior(small):
    _, fit = small
    heights = fit.sample.problem.natural(np.array([[0.0, -30.0], [0.0, 0.0], [0.0, 30.0]]))[:, 1]
    assert heights == pytest.approx([0.5, 1.25, 2])


def test_a_model_that_always_fails_is_refused_with_the_cause():
    model = Ode("root", parameters={"k": LogNormal(1, 1)}, states={"y": State(1, "sqrt(-k)")}, outputs=["y"])
    with pytest.raises(InputError, match=r"explain cell '1'.*at time 0"):
        Population(model, decays()).fit()


def test_an_error_within_a_sweep_reaches_the_caller(small, monkeypatch):
    population, fit = small
    monkeypatch.setattr(type(population.problem.courses), "__call__", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        sample(population.problem, population.traces.cells, start=fit.sample.learned)
