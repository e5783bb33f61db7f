"""What is done with a posterior that is made of draws."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy import stats

from metamodel import Clock, InputError, LogNormal, Metamodel, Network, Normal, Uniform, Variable
from metamodel.inference.nonlinear.smoothing import Smoothed
from metamodel.inference.representative import representative
from metamodel.networks import Switch


@pytest.fixture(autouse=True)
def _closed_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def two_modes():
    variables = {
        "a": Variable(prior=Normal(0.3, 1), role="parameter"),
        "b": Variable(prior=Uniform(0, 1), role="parameter", upper=0.8),
        "y": Variable(mean="a^2", sd=0),
    }
    return Metamodel([Network("m", variables=variables)]).observe("m.y", 2, sd=0.1).infer(seed=4)


@pytest.mark.parametrize(
    "parts",
    [
        [(1, stats.norm(1e-9, 1e-12))],
        [(1, stats.uniform(2, 3))],
        [(1, stats.expon())],
        [(1, stats.lognorm(1))],
        [(0.1, stats.norm(-3, 0.02)), (0.9, stats.norm(3, 1))],
        [(0.3, stats.norm(-2, 0.1)), (0.3, stats.norm(0, 0.1)), (0.4, stats.norm(5, 0.1))],
    ],
)
def test_a_smoothed_density_is_near_the_true_one_and_as_smooth(parts):
    rng = np.random.default_rng(0)
    smoothed = Smoothed(np.concatenate([part.rvs(int(4000 * share), random_state=rng) for share, part in parts]))
    grid = np.unique(smoothed.grid())
    found, true = smoothed.pdf(grid), sum(share * part.pdf(grid) for share, part in parts)
    assert np.trapezoid(found, grid) == pytest.approx(1, abs=0.03)
    assert np.trapezoid(abs(found - true), grid) < 0.08
    assert abs(np.diff(found)).sum() < 1.2 * (abs(np.diff(true)).sum() + true[0] + true[-1])
    assert not smoothed.pdf(np.array(parts[0][1].support()) + np.array([-1e-6, 1e-6])).any()


def test_a_value_that_many_draws_share_is_exact():
    smoothed = Smoothed(np.maximum(0, stats.norm.ppf((np.arange(4000) + 0.5) / 4000)))
    assert smoothed.atoms == {0: 0.5}
    assert smoothed.pdf(np.array(1.0)) == pytest.approx(stats.norm.pdf(1), rel=0.05)
    assert not len(Smoothed(np.full(4000, 2.0)).grid())


@pytest.mark.parametrize("size", [1, 3, 20])
@pytest.mark.parametrize("seed", range(3))
def test_the_representative_is_at_the_heart_of_the_heaviest_mode(size, seed):
    rng = np.random.default_rng(seed)
    draws, mode = rng.normal(size=(1000, size)), rng.choice(3, 1000, p=[0.45, 0.25, 0.3])
    moved = draws.copy()
    moved[:, -1] = draws[:, -1] * np.array([1, 0.1, 0.1])[mode] + 20 * mode
    assert mode[best := representative(moved)] == 0
    assert stats.chi2(size).cdf(np.square(draws[best]).sum()) < 0.2


def test_a_model_is_updated_in_its_likelier_mode(two_modes):
    assert two_modes.backpropagate()["m"].values["a"] == pytest.approx(2**0.5, abs=0.04)


def test_the_plotted_density_has_both_modes_and_nothing_between(two_modes):
    [line] = [line for line in two_modes.plot("m.a").lines if line.get_label() == "after"]
    x, height = line.get_data()
    assert np.trapezoid(height * (x > 0), x) == pytest.approx(1 / (1 + np.exp(-0.6 * 2**0.5)), abs=0.04)
    assert np.trapezoid(height, x) == pytest.approx(1, abs=0.02)
    assert height[abs(x) < 1].max() < 1e-6


def test_the_joint_has_moments_but_no_density(two_modes):
    joint = two_modes.joint("m.a", "m.b")
    assert joint.covariance.iloc[1, 1] == pytest.approx(1 / 12, rel=0.1)
    with pytest.raises(InputError, match="made of draws"):
        joint.log_density([0, 0.5])


def test_a_bound_is_judged_by_the_draws(two_modes):
    assert two_modes.out_of_range().probability.item() == pytest.approx(0.2, abs=0.03)


def test_given_keeps_the_seed(two_modes):
    means = [two_modes.metamodel.given({"m.b": 0.5}).infer(seed=seed).mean("m.a") for seed in (0, 4)]
    assert means[0] != means[1] == two_modes.given({"m.b": 0.5}).mean("m.a")


def test_a_course_is_its_median_within_quantiles_and_scaled_evidence_says_so():
    variables = {"k": Variable(prior=LogNormal(1, 2), role="parameter"), "x": Variable(mean="k*(1 + time)", sd=0)}
    joint = Metamodel([Network("m", variables=variables)], time=Clock(step=1, count=4))
    joint = joint.observe("m.x", {1: 200, 3: 400}, sd=0.5, noise="log-normal", scale=LogNormal(100, 0.01))
    ax = joint.infer().plot("m.x")
    np.testing.assert_allclose(ax.lines[0].get_ydata(), [1, 2, 3, 4], rtol=0.1)
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(4 * np.exp(2 * 1.645), rel=0.2)
    assert ax.get_ylim()[1] < 20
    assert "evidence ÷ scale ± sd" in [text.get_text() for text in ax.get_legend().get_texts()]
    np.testing.assert_allclose(ax.collections[-1].get_segments()[1][:, 1], 4 * np.exp([-0.5, 0.5]), rtol=0.01)


def test_a_nonlinear_scan_infers_each_point():
    variables = {"k": Variable(prior=LogNormal(1, 0.1)), "y": Variable(mean="c*k^n", sd=0)}
    scan = Metamodel([Network("m", constants={"c": 1, "n": 1}, variables=variables)]).scan(
        "m.y", {"m.c": [1, 2, 3], "m.n": [1, 4]}
    )
    np.testing.assert_allclose(scan["mean"], np.outer([1, 2, 3], np.exp(0.005 * np.array([1, 16]))), rtol=0.02)


def test_a_nonlinear_network_runs_alone():
    model = Network(
        "m",
        time=Clock(step=1, count=4),
        switches={"law": Switch(states={"plain": {"n": 1}, "square": {"n": 2}})},
        variables={
            "k": Variable(prior=LogNormal(2, 0.5), role="parameter"),
            "u": Variable(role="input"),
            "x": Variable(first={"mean": 1}, mean="k*x[t-1]^n + u", sd=0),
        },
    )
    runs = model.simulate({"k": [2, 1, 3], "law": ["plain", "square", "plain"]}, inputs={"u": 1})
    np.testing.assert_allclose(runs.x, [[1, 3, 7, 15], [1, 2, 5, 26], [1, 4, 13, 40]])
    runs = model.simulate({"law": "plain"}, inputs={"u": 0}, runs=500)
    assert stats.kstest(runs.k, stats.lognorm(0.5, scale=2).cdf).pvalue > 0.01
    np.testing.assert_allclose(runs.x[:, -1], runs.k**3)
    with pytest.raises(InputError, match="the input u has no values"):
        model.simulate()


def test_a_metamodel_with_no_parameters_and_exact_values_is_saved(tmp_path):
    variables = {"x": Variable(mean=0, sd=1), "sign": Variable(mean="x > 0", sd=0), "one": Variable(mean=1, sd=0)}
    Metamodel([Network("m", variables=variables)]).observe("m.x", 1, sd=1).infer().save(tmp_path)
    means = pd.read_csv(tmp_path / "marginals.csv")["mean"]
    np.testing.assert_allclose(means, [0.5, stats.norm.cdf(0.5**0.5), 1], atol=0.04)
