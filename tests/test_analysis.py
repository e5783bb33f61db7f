"""The analyses of a fit, against closed forms."""

import numpy as np
import pytest
from exact_fits import DRAWS, conditioned, fit_of, linear, model, on_grid
from scipy import stats
from scipy.interpolate import make_smoothing_spline

from metamodel import (
    Calibration,
    Dataset,
    Input,
    InputError,
    LogNormal,
    LogUniform,
    Measurements,
    Normal,
    Ode,
    Parameter,
    State,
    Uniform,
)
from metamodel.analysis import kl_bits, widened
from metamodel.analysis.divergence import overlap
from metamodel.analysis.spline import smoothed

DESIGNS = {"sum": [(1, 1)] * 4, "a": [(1, 0)]}
VALUES = {"sum": np.array([3.0, 2, 4, 3.5]), "a": np.array([1.0])}
TIMES, DOSES = np.linspace(0, 6, 7), np.array([0.1, 0.3, 1, 3, 10, 30])
POOL = Ode(
    "pool", parameters={"k": LogNormal(0.5, 0.2)}, inputs={"dose": Input(1)}, states={"y": State(0, "dose - k*y")}
)


def y(time, k=0.5, dose=1.0):
    return dose / k * (1 - np.exp(-k * time))


def normal_bits(mean, sd, other_mean, other_sd):
    return (np.log(other_sd / sd) + (sd**2 + (mean - other_mean) ** 2) / (2 * other_sd**2) - 0.5) / np.log(2)


@pytest.fixture(scope="module")
def gaussian():
    return linear(DESIGNS, VALUES, np.random.default_rng(0))


@pytest.fixture(scope="module")
def pool():
    """The draws are the prior's, so that every quantile of a prediction is known."""
    wobble = 0.05 * (-1.0) ** np.arange(14)
    courses = {"time": [*TIMES, *TIMES], "condition": {"dose": [1] * 7 + [2] * 7}}
    datasets = [
        Measurements("courses", "y", values=np.r_[y(TIMES), y(TIMES, dose=2)] + wobble, sd=0.1, **courses),
        Measurements(
            "doses", "y", values=y(2, dose=DOSES), time=2, condition={"dose": DOSES}, noise="log-normal", sd=0.1
        ),
    ]
    calibration = Calibration(POOL, datasets)
    shares = np.random.default_rng(0).permutation(DRAWS)[:, None] + 0.5
    return fit_of(calibration, calibration.likelihood.space.quantile(shares / DRAWS))


def mixture(rng, count, weight=0.3):
    return np.where(rng.random(count) < weight, rng.normal(-5, 0.05, count), rng.normal(5, 0.2, count))


TWO_MODES = 0.3 * normal_bits(-5, 0.05, 0, 5) + 0.7 * normal_bits(5, 0.2, 0, 5) - stats.entropy([0.3, 0.7], base=2)
DIVERGENCES = {
    "the same": (lambda rng, n: rng.normal(size=n), Normal(0, 1), 0),
    "shifted": (lambda rng, n: rng.normal(1, 0.5, n), Normal(0, 1), normal_bits(1, 0.5, 0, 1)),
    "narrow": (lambda rng, n: rng.normal(0.3, 0.002, n), Normal(0, 1), normal_bits(0.3, 0.002, 0, 1)),
    "bounded": (lambda rng, n: rng.uniform(0, 0.25, n), Uniform(0, 1), 2),
    "at a bound": (lambda rng, n: rng.beta(1, 20, n), Uniform(0, 1), -stats.beta(1, 20).entropy() / np.log(2)),
    "skewed": (lambda rng, n: rng.lognormal(1, 1, n), LogNormal(1, 3), normal_bits(1, 1, 0, 3)),
    "two modes": (mixture, Normal(0, 5), TWO_MODES),
}


@pytest.mark.parametrize("case", DIVERGENCES)
def test_divergences(case):
    (draw, prior, bits), rng = DIVERGENCES[case], np.random.default_rng(1)
    assert kl_bits(draw(rng, 8000), prior) == pytest.approx(bits, abs=0.04, rel=0.015)
    assert kl_bits(draw(rng, 8000), prior.sample(8000, rng)) == pytest.approx(bits, abs=0.06, rel=0.04)


def test_divergences_of_reweighted_modes_and_of_repeated_draws():
    rng = np.random.default_rng(2)
    expected = stats.entropy([0.02, 0.98], [0.3, 0.7], base=2)
    assert kl_bits(mixture(rng, 8000, 0.02), mixture(rng, 8000)) == pytest.approx(expected, abs=0.04)
    repeated = [kl_bits(*np.repeat(rng.normal(size=(2, 800)), 10, axis=1)) for _ in range(10)]
    assert np.mean(repeated) < 0.025
    assert overlap(rng.normal(0, 1, 4000), rng.normal(2, 1, 4000)) == pytest.approx(2 * stats.norm.sf(1), abs=0.03)
    with pytest.raises(InputError, match="at least 100 draws"):
        kl_bits([1, 2, 3], Normal(0, 1))


def test_a_divergence_beyond_the_other_fits_draws_is_a_lower_bound(gaussian):
    far = linear(DESIGNS, VALUES | {"a": np.array([12.0])}, np.random.default_rng(1))
    table = far[0].divergence(gaussian[0])
    assert table.at_least.all() and not gaussian[0].divergence().at_least.any()
    assert 8 < table.kl_bits[0] < normal_bits(far[1][0], 1, gaussian[1][0], 1)


def test_the_spline_is_scipys_and_smooths():
    rng = np.random.default_rng(0)
    x = np.sort(rng.uniform(0, 6, 40))
    values = np.sin(x) + rng.normal(0, 0.3, 40)
    assert smoothed(x, values, 0.7) == pytest.approx(make_smoothing_spline(x, values, lam=0.7)(x), abs=1e-6)
    twice = smoothed(np.r_[x, x], np.r_[values + 1, values - 1], 1.4)
    assert twice[:40] == pytest.approx(smoothed(x, values, 0.7), abs=1e-6)
    assert np.std(smoothed(x, values) - np.sin(x)) < 0.15
    assert smoothed(1e5 * x, values) == pytest.approx(smoothed(x, values), abs=1e-6)
    assert np.isnan(smoothed(x[:4], values[:4])).all()


def test_held_out_predictions(gaussian):
    fit, mean, covariance = gaussian
    held_out = fit.predictive(Measurements("new", "b", values=[2.5, 9.0], sd=0.5))
    new = stats.norm(mean[1], np.sqrt(covariance[1, 1] + 0.25))
    assert held_out.table.loc[0, ["new_q05", "new_q95"]].tolist() == pytest.approx(new.ppf([0.05, 0.95]), abs=0.15)
    assert held_out.table.log_density[0] == pytest.approx(new.logpdf(2.5), abs=0.05)
    [scores] = held_out.scores().itertuples()
    assert scores.coverage == 0.5
    assert scores.rmse == pytest.approx(np.sqrt(np.mean((mean[1] - np.array([2.5, 9])) ** 2)), abs=0.06)


def test_bands_run_over_time_and_over_dose(pool):
    curves, low, high = pool.predictive().curves, *POOL.parameters["k"].prior.quantile([0.05, 0.95])
    course, doses = curves[curves.series == "dose = 2"], curves[curves.dataset == "doses"]
    assert len(course) > 50 and set(course.along) == {"time"} and set(doses.along) == {"dose"}
    assert course.q05.to_numpy() == pytest.approx(y(course.x, high, 2), rel=0.03)
    assert doses.q95.to_numpy() == pytest.approx(y(2, low, doses.x), rel=0.02)


def test_r2_is_against_a_mean_for_each_experiment(pool):
    predictive = pool.predictive(at={"k": 0.5})
    values = predictive.table.measured[:14].to_numpy().reshape(2, 7)
    scores = predictive.scores().iloc[0]
    assert 1 - scores.r2 == pytest.approx(14 * 0.05**2 / (7 * values.var(axis=1).sum()), rel=1e-3)
    assert 0.98 < scores.r2_spline <= 1
    assert predictive.scores(["dataset", "condition"])["count"].tolist() == [7, 7, *[1] * 6]


def test_draws_that_cannot_predict_are_counted(gaussian):
    fit = gaussian[0]
    assert fit.predictive(Measurements("root", "sqrt(a)", value=1, sd=1)).failed == (fit.draws(2000).a < 0).sum() > 0
    with pytest.raises(InputError, match="no draw of the fit"):
        fit.predictive(Measurements("root", "sqrt(a - 99)", value=1, sd=1))


def test_comparison(pool):
    table = pool.compare({"log(2)/k": [np.log(2) / 0.5, 50], "k": 0.05}).table
    assert table.inside.tolist() == [True, False, False]
    assert table.share_below[0] == pytest.approx(0.5, abs=0.03)
    assert table.log10_ratio[2] == pytest.approx(1, abs=0.01)
    assert table.error_decades[0] == pytest.approx(0.2 / np.log(10) * np.sqrt(2 / np.pi), rel=0.05)
    logged = Measurements("level", "y", value=0.1, time=2, transform="log10", transformed=True)
    assert pool.compare(logged).table.loc[0, ["measured", "q50"]].tolist() == pytest.approx([10**0.1, y(2)], rel=0.01)


def test_a_comparison_takes_measurements_with_their_own_sds_and_units():
    rate = Parameter(prior=Normal(0, 1), unit="1/s")
    own = Calibration(POOL.replace(parameters={"k": rate}, time_unit="s"), Measurements("k", "k", value=1, sd=1))
    fit = fit_of(own, np.random.default_rng(0).normal(size=(DRAWS, 1)))
    for values in (Dataset([0.5], sd=[0.1]), Dataset([30], unit="1/min")):
        table = fit.compare(Measurements("new", "k", values=values)).table
        assert table.share_below[0] == pytest.approx(stats.norm.cdf(0.5), abs=0.03)


@pytest.mark.parametrize("mean", [-20, 9, 20])
def test_a_divergence_far_in_either_tail_of_the_prior(mean):
    draws = np.random.default_rng(0).normal(mean, 0.1, DRAWS)
    assert kl_bits(draws, Normal(0, 1)) == pytest.approx(normal_bits(mean, 0.1, 0, 1), abs=0.2)


def test_sensitivities(pool):
    table = pool.sensitivities(at={"k": 0.4}).table
    times, doses = np.r_[TIMES, TIMES, [2] * 6], np.r_[[1] * 7, [2] * 7, DOSES]
    slope = doses * times * np.exp(-0.4 * times) / 0.4 - y(times, 0.4, doses) / 0.4
    assert table.slope.to_numpy() == pytest.approx(slope, rel=1e-4, abs=1e-7)
    noise = 0.1 * np.r_[[1] * 14, y(2, 0.4, DOSES)]
    assert table.in_sds.to_numpy() == pytest.approx(0.4 * slope / noise, rel=1e-4, abs=1e-6)


def test_power_scaling_of_a_normal_prior():
    fit = linear({"a": [(1, 0)], "b": [(0, 100)]}, {"a": [1.0], "b": [1.0]}, np.random.default_rng(0), prior_sd=1)[0]
    a, b = fit.prior_sensitivity().table.itertuples()
    # With the power w, the precision of a is 1 + w and its mean is 1/(1 + w).
    assert [a.mean_shift, a.sd_change] == pytest.approx(np.log(2) * np.array([-0.25 * 2**0.5, -0.25]), abs=0.03)
    assert (a.sensitive, a.prior, b.sensitive) == (True, "a", False)


def test_another_parameters_prior_can_matter_most():
    designs = {"sum": [(100, 100)], "a": [(0.1, 0)]}
    calibration = linear(designs, {"sum": [0.0], "a": [0.0]}, rng := np.random.default_rng(0))[0].calibration
    b = rng.normal(0, 1, DRAWS)
    fit = fit_of(calibration.replace(parameters={"b": Normal(0, 1)}), np.c_[rng.normal(-b, 0.01), b])
    assert fit.prior_sensitivity().table.prior.tolist() == ["b", "b"]


def test_a_parameter_that_rests_on_a_flat_prior_is_sensitive():
    toy = model(a=LogUniform(0.1, 10), b=LogUniform(0.01, 100))
    fit = on_grid(Calibration(toy, Measurements("a", "a", value=1, sd=0.1)), np.random.default_rng(0), 200)
    assert fit.prior_sensitivity().table.sensitive.tolist() == [False, True]
    refitted = fit.prior_sensitivity(1)
    assert refitted.table.sensitive.tolist() == [False, True]
    assert refitted.table.sd_change[1] == pytest.approx(np.log(6 / 4), abs=0.05)
    assert refitted.section().figures[0].canvas.svg
    assert widened(fit.calibration, -0.5).declared["b"].prior.support == pytest.approx((10**-1.5, 10**1.5))
    with pytest.raises(InputError, match=r"parameters\.a: .* not wide enough"):
        fit.prior_sensitivity(-1)


def test_what_each_data_set_adds(gaussian):
    added = gaussian[0].contributions()
    assert (added.refits, list(added.fits)) == (2, ["sum", "a", "all"])
    table, whole = added.table.set_index(["datasets", "parameter"]), conditioned(DESIGNS, VALUES)
    for label, names in {"sum": ["sum"], "a": ["a"], "all": DESIGNS}.items():
        mean, covariance = conditioned({name: DESIGNS[name] for name in names}, VALUES)
        sd = np.sqrt(np.diag(covariance))
        assert table.width_share[label].to_numpy() == pytest.approx(sd / 10, rel=0.06)
        assert table.kl_bits[label].to_numpy() == pytest.approx(normal_bits(mean, sd, 0, 10), abs=0.08)
        rest = normal_bits(whole[0], np.sqrt(np.diag(whole[1])), mean, sd)
        assert table.rest_adds_bits[label].to_numpy() == pytest.approx(rest, abs=0.15)
    assert added.totals.under_half.tolist() == [0, 1, 2]
    assert all(figure.canvas.svg for figure in added.section().figures)


def test_many_data_sets_fall_back_or_are_refused_and_a_failed_subset_is_marked(monkeypatch):
    rng, designs = np.random.default_rng(0), {name: [(1, index)] for index, name in enumerate("pqrst")}
    fit = linear(designs, dict.fromkeys(designs, (1.0,)), rng)[0]

    def refit(calibration):
        names = [dataset.name for dataset in calibration.datasets]
        own = linear({name: designs[name] for name in names}, dict.fromkeys(names, (1.0,)), rng)[0]
        return fit_of(calibration, np.sort(own.points, axis=0)) if names == ["p"] else own

    monkeypatch.setattr(fit, "refit", refit)
    added = fit.contributions()
    assert (added.refits, added.complete) == (10, False) and "all but q" in added.fits
    assert set(added.table.datasets[added.table.diagnostics == "failed"]) == {"p"}
    assert "“p”" in added.plot().texts[-1].get_text()
    assert list(fit.contributions({"early": ["p", "q", "r"], "late": ["s", "t"]}).fits) == ["early", "late", "all"]
    with pytest.raises(InputError, match="take 10 fits"):
        fit.contributions(most=9)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.predictive(Measurements("new", "a", values=[1, 2])), r"new\.sd: the fit has not estimated"),
        (lambda fit: fit.predictive("sum"), "expected Measurements"),
        (lambda fit: fit.predictive().plot(), "say what to plot"),
        (lambda fit: fit.predictive().plot("summ"), "Did you mean 'sum'"),
        (lambda fit: fit.predictive().scores("gene"), "unknown column"),
        (lambda fit: fit.compare({"a": 1, "a/c": 2}), "^a/c: unknown name 'c'"),
        (lambda fit: fit.compare({"a": 1, "b +": 2}), r"^b \+: "),
        (lambda fit: fit.draws(-1), "a whole number above 0"),
        (lambda fit: fit.prior_sensitivity("wide"), "the decades"),
        (lambda fit: fit.compare({}), "nothing to compare"),
        (lambda fit: fit.sensitivities(at={"c": 1}), "unknown free parameter"),
        (lambda fit: fit.prior_sensitivity(1), "no prior is log-uniform"),
        (lambda fit: fit.contributions({"g": ["sum", "b"]}), r"groups\.g: unknown data set"),
        (lambda fit: fit.contributions({"g": "sum", "h": "sum"}), "listed twice"),
    ],
)
def test_bad_input(gaussian, call, message):
    with pytest.raises(InputError, match=message):
        call(gaussian[0])
