"""What a population's fit reports, whatever its clusters are called."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from decaying_cells import DECAY, PLAIN, RATES, SD, TIMES, relabelled, thirty, traces, with_states
from scipy import stats

from metamodel import InputError, LogNormal, Normal, Ode, Population, PopulationFit, State, Uniform
from metamodel.files.netcdf import write_tree
from metamodel.population import datatree, labels

TABLES = ["cells", "memberships", "together", "clusters", "cluster_counts", "parameters"]
TRUE = [np.exp(np.log(RATES[start::2]).mean()) for start in (0, 1)]


@pytest.fixture
def fit():
    return thirty()


def test_chains_with_opposite_labels_average_no_rates_and_the_spare_cluster_is_empty(fit):
    states = fit.sample.states
    slow, fast = states.labels[..., :1], states.labels[..., 1:2]
    slots, odd = np.arange(states.centres.shape[2]), np.arange(len(slow))[:, None, None] % 2
    opposite = relabelled(fit, np.select([slots == slow, slots == fast], [odd, 1 - odd], 2).argsort(axis=-1))
    assert (opposite.sample.states.labels[..., 0] == odd[..., 0]).all()

    clusters, cells = opposite.clusters(), opposite.cells()
    assert not opposite.failure
    assert (clusters["cells"].tolist(), clusters["empty"].tolist()) == ([15, 15, 0], [False, False, True])
    np.testing.assert_allclose(clusters["rate"], [*TRUE, np.nan], rtol=0.02)
    assert clusters["weight"].sum() == pytest.approx(1)
    assert list(cells) == ["cell", "cluster", "probability", "amount", "rate"]
    assert cells["cluster"].tolist() == [1, 2] * 15
    np.testing.assert_allclose(cells["rate"], RATES, rtol=0.07)
    table = opposite.parameters().set_index("parameter")
    assert table.loc["rate[cluster 1]", "q95"] < 0.11 < 0.9 < table.loc["rate[cluster 2]", "q05"]
    assert table.loc["rate.spread[cluster 1]", "q50"] == pytest.approx(np.log(RATES[::2]).std(ddof=1), rel=0.15)
    assert table["r_hat"].max() < 1.02


def test_no_summary_changes_with_the_labels(fit):
    other = relabelled(fit, np.random.default_rng(0).random(fit.sample.states.centres.shape[:3]).argsort(axis=-1))
    assert (other.states.labels != fit.states.labels).mean() > 0.5
    for name in [*TABLES, "draws"]:
        pd.testing.assert_frame_equal(getattr(other, name)(), getattr(fit, name)())
    pd.testing.assert_frame_equal(other.draws(cluster=2), fit.draws(cluster=2))
    xr.testing.assert_identical(other.to_datatree(), fit.to_datatree())


def test_draws_that_merge_two_clusters_count_for_neither(fit):
    states = fit.sample.states.at(...)
    states.labels[:, ::3], states.centres[:, ::3, :, 0] = 0, 0.0
    merged = with_states(fit, states)
    np.testing.assert_allclose(merged.clusters()["probability"][:2], 2 / 3, atol=0.01)
    assert merged.draws(cluster=1, medians=True)["rate"].max() < 0.2
    assert merged.draws(cluster=2, medians=True)["rate"].min() > 0.5
    assert merged.parameters().set_index("parameter").loc["rate[cluster 1]", "mean"] == pytest.approx(TRUE[0], rel=0.02)
    assert merged.cluster_counts()["probability"][0] == pytest.approx(1 / 3, abs=0.01)


def test_a_split_is_matched_by_its_larger_part_and_a_small_cluster_does_not_hide_in_a_large_one():
    usual, split, merged = [0] * 8 + [1] * 3, [2] * 3 + [0] * 5 + [1] * 3, [1] * 11
    found = labels.clustering(np.array([usual] * 8 + [split, merged]))
    assert found.reference.tolist() == usual
    assert found.slots[-2:].tolist() == [[0, 1], [1, -1]]
    assert found.distinct[-2:].tolist() == [[True, True], [False, False]]
    np.testing.assert_allclose(found.memberships[[0, 3, 10]], [[0.9, 0, 0.1], [1, 0, 0], [0.1, 0.9, 0]])


@pytest.mark.parametrize("seed", range(5))
def test_the_reference_and_the_pairs_agree_with_brute_force(seed):
    drawn = labels.in_order(np.random.default_rng(seed).integers(0, 4, (40, 9)))[0]

    def loss(one):
        def entropy(*rows):
            return stats.entropy(np.unique(np.array(rows), axis=1, return_counts=True)[1])

        return sum(2 * entropy(one, other) - entropy(one) - entropy(other) for other in drawn)

    assert loss(labels.least_loss(drawn)) == pytest.approx(min(map(loss, drawn)))
    np.testing.assert_allclose(labels.together(drawn), (drawn[:, :, None] == drawn[:, None]).mean(axis=0))


def test_many_noisy_draws_give_the_true_clusters():
    rng, truth = np.random.default_rng(0), np.arange(300) % 4
    drawn = np.where(rng.random((1000, 300)) < 0.1, rng.integers(0, 5, (1000, 300)), truth)
    found = labels.clustering(np.take_along_axis(rng.random((1000, 5)).argsort(axis=1), drawn, axis=1))
    assert (found.reference == truth).all()
    np.testing.assert_allclose(found.memberships[np.arange(300), truth].mean(), 0.92, atol=0.005)


def test_probabilities_add_up(fit):
    shares = fit.memberships().set_index("cell")
    assert list(shares) == ["cluster 1", "cluster 2", "another"]
    np.testing.assert_allclose(shares.sum(axis=1), 1)
    np.testing.assert_allclose(shares.max(axis=1), fit.cells()["probability"])
    assert fit.together().loc["c0", "c1"] < 0.01 < 0.8 < fit.together().loc["c0", "c2"]
    assert fit.cluster_counts()["probability"].sum() == pytest.approx(1)


def test_the_priors_are_those_of_each_level(fit):
    table = fit.parameters().set_index("parameter")
    assert table.index.is_unique
    assert table["level"].value_counts().to_dict() == {"cell": 30, "cluster": 4, "shared": 1}
    assert table.loc["amount", ["before_mean", "before_sd"]].tolist() == pytest.approx([2, 0.5], rel=1e-3)
    assert table.loc["rate[cluster 2]", "before_q95"] == pytest.approx(0.3 * np.exp(1.5 * 1.64485), rel=1e-3)
    assert table.loc["rate.spread[cluster 2]", "before_mean"] == pytest.approx(0.5 * np.sqrt(2 / np.pi), rel=1e-3)
    assert table.loc["rate[cell c3]", "before_log10_sd"] == pytest.approx(np.hypot(1.5, 0.5) / np.log(10), rel=1e-3)
    assert table.loc["rate[cell c3]", ["cluster", "cell", "unit"]].tolist() == [2, "c3", "1/s"]


def test_a_spread_on_a_plain_scale_is_in_the_unit_and_names_may_clash(fit):
    parameters = {"cell": Normal(2, 0.5), "probability": Uniform(0, 2)}
    model = Ode("decay", parameters=parameters, states={"x": State("cell", "-probability*x")})
    other = with_states(fit, fit.sample.states, Population(model, traces(), clusters=3, shared="cell", **PLAIN))
    assert list(other.cells()) == ["cell", "cluster", "probability", "cell.median", "probability.median"]
    assert "cell.values" in other.to_datatree().posterior
    states, slots = other.states, other.clustering.slots[:, 1]
    centre, spread = (array[np.arange(len(slots)), slots, 0] for array in (states.centres, states.spreads))
    expected = np.median(stats.norm.cdf(centre + spread) - stats.norm.cdf(centre - spread))
    table = other.parameters().set_index("parameter")
    assert table.loc["probability.spread[cluster 2]", "q50"] == pytest.approx(expected, rel=5e-3)


def test_the_noises_memory_is_in_the_models_time(fit):
    population = Population(DECAY, traces(), clusters=3, shared="amount", sd=LogNormal(0.1, 1))
    noise = np.zeros((*fit.sample.states.labels.shape[:2], len(population.problem.noise_names)))
    table = with_states(fit, fit.sample.states._replace(noise=noise), population).parameters().set_index("parameter")
    frames = population.problem.noise(noise[0, :1]).values[0, 0, 3]
    assert table.loc["x.memory", ["q50", "unit", "level"]].tolist() == [pytest.approx(0.5 * frames), "s", "noise"]
    assert table.loc["sd", ["q50", "unit"]].tolist() == [pytest.approx(0.1), "mM"]


@pytest.mark.parametrize("clusters", [3, None])
def test_a_new_cell_joins_clusters_by_their_dirichlet_weights(fit, clusters):
    """Twenty cells at -3 and ten at 3, with no spread, so that a cell anywhere else has founded a cluster."""
    population = fit.population.replace(clusters=clusters)
    states = fit.sample.states.at(...)
    states.labels[:], states.spreads[:] = np.arange(30) >= 20, 1e-9
    states.centres[:, :, :2, 0] = -3, 3
    other = with_states(fit, states, population)
    rates = other.draws(100_000)["rate"]
    total = np.array([3] if clusters else range(2, 13))
    chance = 0.5**total * [stats.dirichlet_multinomial([1] * k, 30).pmf([20, 10] + [0] * (k - 2)) for k in total]
    each = np.average(1 / (30 + total), weights=chance * total * (total - 1))
    joined = [np.isclose(rates, 0.3 * np.exp(4.5 * sign), rtol=1e-5) for sign in (-1, 1)]
    np.testing.assert_allclose(np.mean(joined, axis=1), [21 * each, 11 * each], atol=0.005)
    np.testing.assert_allclose(other.clusters()["weight"][:2], [21 * each, 11 * each])
    assert np.log(rates[~np.any(joined, axis=0)]).std() == pytest.approx(np.hypot(1.5, 0.5), rel=0.1)


def test_the_updated_model_is_one_cell_and_not_a_mean(fit):
    assert not 0.15 < fit.updated().values["rate"] < 0.7
    updated = fit.updated(50, cell="c1")
    assert updated.model.parameters["rate"].value == updated.values["rate"] == pytest.approx(RATES[1], rel=0.05)
    np.testing.assert_allclose(updated.simulate(times=TIMES)["x"].mean("run"), 2 * np.exp(-RATES[1] * TIMES), atol=0.04)
    wide, narrow = (fit.updated(cluster=1, medians=medians).parameters["sd"][1] for medians in (False, True))
    assert wide / narrow == pytest.approx(4, rel=0.25)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cluster": 3}, "cluster 3 is empty. Give a number from 1 to 2"),
        ({"cluster": 0}, "there is no cluster 0"),
        ({"cluster": "a"}, "there is no cluster 'a'"),
        ({"cell": "C1"}, "Did you mean 'c1'"),
        ({"cell": "c1", "cluster": 1}, "not both"),
        ({"medians": True}, "those of one cluster"),
        ({"count": 0}, "whole number above 0"),
    ],
)
def test_draws_of_nothing_are_refused(fit, options, message):
    with pytest.raises(InputError, match=message):
        fit.draws(**options)


def test_the_tree_has_each_values_likelihood_at_its_draw(fit, tmp_path, monkeypatch):
    monkeypatch.setattr(datatree, "MAX_VALUES", 100_000)
    write_tree(fit.to_datatree(), tmp_path / "posterior.nc")
    tree = xr.load_datatree(tmp_path / "posterior.nc")
    terms, observed = tree.log_likelihood["traces"], tree.observed_data["traces"]
    assert terms.sizes["draw"] < tree.posterior.sizes["draw"]
    at = tree.posterior.to_dataset().sel(draw=terms["draw"])
    rates = at["rate"].sel(cell=xr.DataArray(observed["cell"].values, dims="point"))
    expected = stats.norm(at["amount"] * np.exp(-rates * observed["time"]), SD).logpdf(observed)
    np.testing.assert_allclose(terms, expected, atol=0.03)
    np.testing.assert_allclose(tree.posterior["rate.median"].median(["chain", "draw"]), TRUE, rtol=0.02)


def test_a_failure_shows_everywhere(fit):
    short = with_states(fit, fit.sample.states.at(np.s_[:, :8]))
    for name in TABLES:
        assert set(getattr(short, name)()["diagnostics"]) == {"failed"}
        assert "diagnostics" not in getattr(fit, name)()
    shown = [repr(short), repr(short.updated()), short.to_datatree().attrs["failure"], short.draws().attrs["failure"]]
    assert all("failed its diagnostics" in text for text in shown)


def test_it_pickles_without_its_executor(fit):
    with ThreadPoolExecutor(1) as executor:
        again = pickle.loads(pickle.dumps(PopulationFit(fit.population, fit.sample, {"executor": executor})))
    pd.testing.assert_frame_equal(again.cells(), fit.cells())
    assert "30 cells in 2 clusters" in repr(again)
