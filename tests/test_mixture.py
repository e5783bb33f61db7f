import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import signal, stats
from test_docs import examples

from couplers import Agree
from inputs.affinity import Affinity
from inputs.receptors import gpcr, gpcr_data
from metamodel import (
    Function,
    HalfNormal,
    InputError,
    LogNormal,
    LogUniform,
    Measurements,
    Metamodel,
    Network,
    Normal,
    Uniform,
    Variable,
    calibrate,
)
from metamodel.diagnostics import DiagnosticWarning
from metamodel.files.netcdf import write_tree
from surrogates import Surrogate, convert, mixture_fit
from surrogates.mixture import Mixture
from surrogates.mixture_priors import PriorWarning, estimated_prior, wide_prior

WIDE = dict.fromkeys("ab", Normal(0, 10))


def table(values):
    return pd.DataFrame(values, columns=["a", "b"])


def normal_draws(count=2000, seed=0):
    return table(np.random.default_rng(seed).multivariate_normal([1, -2], [[1, 0.6], [0.6, 1]], count))


def drawn(surrogate, count=40_000):
    return surrogate.belief.draw(count, np.random.default_rng(1))


def summing(**parameters):
    return Function("sum", lambda a, b, c: a + b + c, vectorised=True, outputs=["y"], parameters=parameters)


@pytest.fixture(scope="module")
def first_fit():
    data = Measurements("total", "y", value=3, sd=0.2)
    return calibrate(summing(a=Normal(0, 2), b=0, c=5), data, parameters={"b": Normal(1, 1), "c": 0})


@pytest.fixture(scope="module")
def surrogate(first_fit):
    return convert(first_fit)


def test_fitting_in_turn_matches_the_joint_fit(surrogate):
    assert surrogate.model.parameters["b"].prior == Normal(1, 1)
    assert surrogate.model.parameters["c"].value == 0
    posterior = Metamodel([surrogate]).observe("sum.a", 0.5, sd=0.7).infer()

    rows, sds = np.array([[1, 0], [0, 1], [1, 1], [1, 0]]), np.array([2, 1, 0.2, 0.7])
    covariance = np.linalg.inv(rows.T / sds**2 @ rows)
    mean = covariance @ rows.T @ (np.array([0, 1, 3, 0.5]) / sds**2)
    draws = posterior.draws(4000)
    found = np.array([draws["sum.a"], draws["sum.b"]])
    assert found.mean(axis=1) == pytest.approx(mean, abs=0.04)
    assert np.cov(found) == pytest.approx(covariance, rel=0.1)
    assert not posterior.failure


def test_the_likelihood_is_that_of_the_data(first_fit, surrogate):
    belief, values = surrogate.belief, first_fit.draws(50).to_numpy()
    expected = stats.norm.logpdf(3, values.sum(axis=1), 0.2) - stats.norm.logpdf(3, 1, np.sqrt(5.04))
    assert belief(values)["likelihood"] == pytest.approx(expected, abs=0.15)


def test_the_same_data_cannot_count_twice(first_fit, surrogate):
    with pytest.raises(InputError, match=r"evidence\.0: .* would count twice"):
        Metamodel([surrogate]).observe(surrogate, first_fit.calibration.datasets)


def test_a_nuisance_parameter_is_marginalised():
    data = Measurements("total", "y + offset", value=3, sd=0.3)
    fit = calibrate(summing(a=Normal(0, 2), b=0, c=0), data, parameters={"offset": Normal(0, 0.4)})
    surrogate = convert(fit)
    assert surrogate.belief.names == ("a",)
    assert drawn(surrogate).std() == pytest.approx((1 / 4 + 1 / 0.25) ** -0.5, rel=0.04)


def test_two_modes_are_kept():
    rng = np.random.default_rng(0)
    rare = rng.random(4000) < 0.05
    surrogate = convert(table(rng.normal(0, 0.2, (4000, 2)) + 4 * rare[:, None]), priors=WIDE)
    a, b = drawn(surrogate).T
    assert np.mean(a > 2) == pytest.approx(rare.mean(), abs=0.005)
    assert np.mean((a > 2) != (b > 2)) < 1e-3


def test_a_long_tail_is_kept():
    draws = stats.t(3).rvs((8000, 2), random_state=0)
    found = drawn(convert(table(draws), priors=dict.fromkeys("ab", Normal(0, 30))))
    assert np.mean(abs(found) > 6) == pytest.approx(2 * stats.t(3).sf(6), rel=0.25)


def test_bounds_hold_where_the_draws_pile_up():
    draws = np.random.default_rng(0).exponential(0.05, (4000, 2))
    surrogate = convert(table(draws), priors={"a": Uniform(0, 1), "b": HalfNormal(sd=1)})
    assert (found := drawn(surrogate)).min() > 0
    assert np.mean(found < 0.005, axis=0) == pytest.approx(1 - np.exp(-0.1), rel=0.15)
    assert surrogate.belief(np.array([[1.5, 0.1]]))["likelihood"] == -np.inf


def test_a_thin_ridge_stays_thin_up_to_the_bounds():
    rng = np.random.default_rng(0)
    logs = rng.uniform(-3, 3, (4000, 1)) + [0, 1] * rng.normal(0, 0.003, (4000, 1))
    surrogate = convert(table(10 ** logs[abs(logs[:, 1]) < 3]), priors=dict.fromkeys("ab", LogUniform(1e-3, 1e3)))
    a, b = np.log10(drawn(surrogate)).T
    assert np.std(a - b) == pytest.approx(0.003, rel=0.1)
    assert np.mean(abs(a) > 2.7) == pytest.approx(0.1, rel=0.2)


def test_a_cliff_in_one_mode_does_not_leak():
    rng = np.random.default_rng(0)
    upper = rng.random(8000) < 0.3
    draws = np.column_stack([rng.random(8000) * np.where(upper, 0.5, 1), rng.normal(3 * upper, 0.2)])
    a, b = drawn(convert(table(draws), priors={"a": Uniform(0, 1), "b": Normal(0, 3)})).T
    assert np.mean(a[b > 1.5] > 0.55) < 0.002


def test_the_likelihood_is_bounded_in_the_tails_of_the_prior():
    belief = convert(table(np.random.default_rng(0).normal(0, 11, (2000, 2))), priors=WIDE).belief
    found = belief(np.array([[0, 0], [300, 0], [-1e9, 1e9], [1e300, 0]]))["likelihood"]
    assert (found <= found[0] + 4).all()


@pytest.mark.parametrize("shape", ["ring", "modes", "tail"])
def test_an_inadequate_mixture_says_so(shape, monkeypatch):
    monkeypatch.setattr(mixture_fit, "COUNTS", (1,))
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(2000, 2))
    draws = {
        "ring": noise / np.linalg.norm(noise, axis=1, keepdims=True) + 0.02 * rng.normal(size=noise.shape),
        "modes": 0.3 * noise + rng.integers(2, size=(2000, 1)) * 3,
        "tail": rng.standard_t(3, noise.shape),
    }[shape]
    with pytest.warns(DiagnosticWarning, match="misfit of the mixture"):
        surrogate = convert(table(draws), priors=WIDE)
    with pytest.warns(DiagnosticWarning):
        assert "misfit of the mixture" in Metamodel([surrogate]).infer().failure


def test_autocorrelated_draws_raise_no_false_alarm():
    for rng in np.random.default_rng(0).spawn(10):
        draws = signal.lfilter([np.sqrt(1 - 0.95**2)], [1, -0.95], rng.normal(size=(2000, 2)), axis=0)
        assert Mixture.fitted(WIDE, draws, rng).diagnostics[0].passed


def test_a_failure_of_the_source_is_carried_on(tmp_path):
    draws = normal_draws().assign(chain=np.arange(2000) // 1000)
    with pytest.warns(DiagnosticWarning, match="R-hat"):
        convert(draws.assign(a=draws.a + draws.chain), priors=WIDE)
    tree = xr.DataTree.from_dict({"posterior": xr.Dataset({key: ("draw", draws[key]) for key in "ab"})})
    tree.attrs["failure"] = "This result failed its diagnostics."
    with pytest.warns(DiagnosticWarning, match="source of the draws"):
        convert(tree, priors=WIDE).save(tmp_path / "failed.npz")
    assert not all(check.passed for check in Surrogate.load(tmp_path / "failed.npz").belief.diagnostics)


def test_saving_keeps_the_likelihood_and_the_priors(tmp_path):
    priors = {"a": LogNormal(1, 1, upper=50), "b": stats.gamma(2)}
    surrogate = convert(table(np.random.default_rng(0).uniform(1, 2, (3000, 2))), priors=priors, name="box")
    surrogate.save(tmp_path / "box.npz")
    loaded, values = Surrogate.load(tmp_path / "box.npz"), drawn(surrogate, 20)
    assert loaded.model.parameters == surrogate.model.parameters
    assert np.array_equal(loaded.belief(values)["likelihood"], surrogate.belief(values)["likelihood"])


def test_a_foreign_file_with_a_vector_and_a_prior_group(tmp_path):
    rng = np.random.default_rng(0)

    def group(beta, sigma):
        variables = {"beta": (("chain", "draw", "site"), beta), "sigma": (("chain", "draw"), sigma)}
        return xr.Dataset(variables, {"site": ["St. Anne", "north"]})

    groups = {
        "posterior": group(rng.normal([1, 2], 0.3, (4, 500, 2)), rng.lognormal(0, 0.1, (4, 500))),
        "prior": group(rng.normal(0, 5, (1, 1000, 2)), abs(rng.normal(0, 2, (1, 1000)))),
    }
    xr.DataTree.from_dict(groups).to_netcdf(tmp_path / "trace.nc", engine="h5netcdf")
    surrogate = convert(tmp_path / "trace.nc")
    assert surrogate.belief.names == ("beta[St_ Anne]", "beta[north]", "sigma")
    assert surrogate.model.parameters["sigma"].prior.sd == pytest.approx(2, rel=0.1)
    gap = {"gap": Variable(mean="trace.`beta[north]` - trace.`beta[St_ Anne]`", sd=0, static=True)}
    posterior = Metamodel([surrogate], references=gap).infer()
    assert (posterior.mean("ref.gap"), posterior.sd("ref.gap")) == pytest.approx((1, 0.3 * np.sqrt(2)), abs=0.04)
    assert convert(str(tmp_path / "trace.nc"), priors={"beta": Normal(0, 5)}).free == surrogate.free[:2]


def test_our_own_file_takes_its_priors_from_the_model(first_fit, tmp_path):
    write_tree(first_fit.to_datatree(), tmp_path / "posterior.nc")
    surrogate = convert(tmp_path / "posterior.nc", model=summing(a=Normal(0, 2), b=Normal(1, 1), c=0))
    assert drawn(surrogate).mean(axis=0) == pytest.approx(first_fit.draws().mean().to_numpy(), abs=0.03)


def test_the_posterior_of_a_metamodel():
    variables = {"k": Variable(mean=1, sd=2, static=True, role="parameter", unit="mM")}
    posterior = Metamodel([Network("cell", variables=variables)]).observe("cell.k", 3, sd=1).infer()
    surrogate = convert(posterior, name="again")
    assert surrogate.model.parameters["k"].prior == Normal(1, 2)
    again = Metamodel([surrogate]).observe("again.k", 3, sd=1).infer()
    assert (again.mean("again.k"), again.sd("again.k")) == pytest.approx((6.25 / 2.25, 1 / 1.5), abs=0.04)


def test_draws_without_priors_warn_and_keep_their_posterior():
    draws = normal_draws().assign(b=np.random.default_rng(0).exponential(1, 2000), lp__=np.arange(2000.0))
    with pytest.warns(PriorWarning, match="pooling them cannot be right"):
        surrogate = convert(draws)
    posterior = Metamodel([surrogate]).infer()
    assert posterior.draws(2000)["posterior.b"].min() > 0
    assert [posterior.sd(f"posterior.{key}") for key in "ab"] == pytest.approx([1, 1], rel=0.1)


@pytest.mark.parametrize("prior", [Normal(3, 2), LogNormal(2, 1), Uniform(2, 5), LogUniform(0.01, 100)], ids=str)
def test_a_prior_is_recognised_from_its_draws(prior):
    found = estimated_prior(prior.sample(1000, 0), prior.quantile([0.2, 0.7]))
    assert found.kind == prior.kind
    assert found.cdf(prior.quantile([0.1, 0.5, 0.9])) == pytest.approx([0.1, 0.5, 0.9], abs=0.03)


@pytest.mark.parametrize(
    ("family", "support"),
    [
        (stats.norm(5, 0.1), (-np.inf, np.inf)),
        (stats.gamma(2), (0, np.inf)),
        (stats.beta(3, 1), (0, 1)),
        (stats.uniform(2, 3), (2, 5)),
    ],
)
def test_a_wide_prior_respects_evident_bounds(family, support):
    assert wide_prior(family.rvs(2000, random_state=0)).support == pytest.approx(support, abs=0.02)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda draws: draws[:50], {}, "50 draws. Give at least 200"),
        (lambda draws: draws[:0], {}, "no draws"),
        (lambda draws: draws.assign(c=draws.a + draws.b), {}, "c follows from the other"),
        (lambda draws: draws.assign(c=np.exp(draws.a)), {}, "c follows from the other"),
        (lambda draws: draws.assign(c=np.arange(2000) % 3), {}, "c is not a continuous number"),
        (lambda draws: draws.assign(a=draws.a.where(draws.a > 0)), {}, "draws of a are missing"),
        (lambda draws: draws, {"priors": {"a": Uniform(0, 1)}}, "which its prior Uniform"),
        (lambda draws: draws, {"priors": {"A": Normal(0, 1)}}, "Did you mean 'a'"),
        (lambda draws: draws.add_prefix("x"), {"model": gpcr()}, "none of the draws"),
        (lambda draws: draws.to_numpy(), {}, "expected posterior draws"),
        (lambda draws: "absent.nc", {}, "no such file"),
        (lambda draws: __file__, {}, "not a netCDF"),
    ],
)
def test_bad_input(change, options, message):
    with pytest.raises(InputError, match=message):
        convert(change(normal_draws()), **options)


@pytest.mark.long
def test_the_baseline_gpcr_posterior_with_the_affinity_is_the_augmented_one(shared):
    cell = convert(calibrate(gpcr(), gpcr_data()[:2]))
    affinity = Affinity("affinity", Kd="101 nM", sd_log10=0.8)
    references = {"log10_Kd": Variable(mean="log10(gpcr.koff/gpcr.kon) - 9", sd=0, static=True)}
    couplers = [Agree("ref.log10_Kd", "affinity.log10_Kd", sd=0.01)]
    joint = Metamodel([cell, affinity], references=references, couplers=couplers)
    # A mode with 1% of the mass decides two of the sds, so this takes 8,000 draws, as a calibration has.
    posteriors = [joint.infer(seed=seed) for seed in range(2)]
    assert not any(posterior.failure for posterior in posteriors)

    expected = pd.read_csv(shared / "expected" / "receptor_posteriors.csv")
    draws = xr.concat([posterior.draws(4000) for posterior in posteriors], "draw")
    for row in expected.query("model == 'gpcr' and fit == 'augmented'").itertuples():
        logs = np.log10(draws[f"gpcr.{row.parameter}"].values)
        assert logs.mean() == pytest.approx(row.log10_mean, abs=0.15 * row.log10_sd), row.parameter
        assert logs.std() == pytest.approx(row.log10_sd, rel=0.15), row.parameter


def test_the_example_in_the_docs():
    assert examples("docs/surrogates/mixture.md")["earlier"].free == ("a", "b")
