import numpy as np
import pytest
from scipy import stats
from statsmodels.tsa.statespace.kalman_smoother import KalmanSmoother

from couplers import Agree, Drive, Set
from metamodel import Clock, InputError, Metamodel, Network, Switch, Variable
from metamodel.inference import DiagnosticWarning, Marginals


def trend(width, count=12, growth=1.0):
    variables = {
        "slope": Variable(first={"mean": 0, "sd": width}, mean="slope[t-1]", sd=0.1, role="parameter"),
        "level": Variable(first={"mean": 0, "sd": width}, mean="g*level[t-1] + slope[t-1]", sd=0.2),
    }
    return Metamodel([Network("m", constants={"g": growth}, variables=variables)], time=Clock(count=count))


def test_a_long_series_matches_the_statsmodels_smoother():
    data = np.random.default_rng(0).normal(size=500).cumsum()
    data[100:140] = np.nan
    peer = KalmanSmoother(1, 2, design=[[0, 1]], obs_cov=[[0.25]], transition=[[1, 0], [1, 1]], tolerance=0)
    peer["selection"], peer["state_cov"] = np.eye(2), np.diag([0.01, 0.04])
    peer.bind(data)
    peer.initialize_known(np.zeros(2), 9 * np.eye(2))
    expected = peer.smooth()
    posterior = trend(3, 500).observe("m.level", dict(enumerate(data)), sd=0.5).infer()
    np.testing.assert_allclose(posterior.mean("m.level"), expected.smoothed_state[1], atol=1e-9)
    np.testing.assert_allclose(posterior.sd("m.slope") ** 2, expected.smoothed_state_cov[0, 0], rtol=1e-8)
    assert posterior.log_evidence == pytest.approx(expected.llf)


def test_wide_priors_converge_to_the_flat_one():
    data = np.arange(12.0)
    narrow, *wider = (trend(width).observe("m.level", data, sd=0.5).infer() for width in (1e4, 1e6, 1e9))
    for posterior in wider:
        assert not posterior.failure
        np.testing.assert_allclose(posterior.sd("m.slope"), narrow.sd("m.slope"), rtol=1e-6)
        np.testing.assert_allclose(posterior.mean("m.level"), data, atol=1e-6)


@pytest.mark.parametrize("sd", [0, 0.5])
def test_an_unstable_system_is_exact_while_it_is_observed(sd):
    posterior = trend(1, 3000, growth=1.5).observe("m.level", 1.0, sd=sd).infer()
    assert posterior.mean("m.slope", 1500) == pytest.approx(-0.5)
    assert posterior.sd("m.slope", 2500) == pytest.approx(posterior.sd("m.slope", 500))
    assert not posterior.failure


def test_overflow_fails_the_diagnostics_wherever_the_result_is_shown():
    with pytest.warns(DiagnosticWarning, match="failed its diagnostics"):
        posterior = trend(1, 3000, growth=1.5).infer()
    assert "failed" in repr(posterior)
    for table in (posterior.marginals(), posterior.parameters(), posterior.conflicts()):
        assert set(table.diagnostics) == {"failed"}
    assert "failed" in repr(posterior.backpropagate()["m"])


def test_repeated_exact_evidence_counts_once_even_after_wide_priors():
    variables = {name: Variable(static=True, mean=0, sd=1e6) for name in "ab"}
    model = Network(
        "m", variables=variables | {"total": Variable(mean="0.1*a + 0.3*b", sd=0), "x": Variable(mean="a", sd=1)}
    )
    joint = Metamodel([model], time=Clock(count=20)).observe("m.x", 2.0, sd=1)
    once, always = joint.given({"m.total": {0: 0.7}}).infer(), joint.given({"m.total": 0.7}).infer()
    assert always.sd("m.b") == pytest.approx(once.sd("m.b")) == pytest.approx(np.sqrt(2 / 20) / 3)
    assert always.log_evidence == pytest.approx(once.log_evidence)
    with pytest.raises(InputError, match="contradictory"):
        joint.given({"m.total": {0: 0.7, 19: 0.7001}}).infer()


def test_what_is_kept_between_calls_never_changes_a_result():
    base, rng = trend(2), np.random.default_rng(0)
    results = []
    for _ in range(30):
        growth, sd, count = rng.choice([0.5, 1]), rng.choice([0.1, 1]), rng.choice([3, 12])
        data = dict(enumerate(rng.normal(size=count)))
        derived = base.with_constants({"m.g": growth}).observe("m.level", data, sd=sd).infer()
        results.append((derived, trend(2, growth=growth).observe("m.level", data, sd=sd).infer()))
    for derived, fresh in results:
        assert derived.marginals().equals(fresh.marginals())
        assert derived.log_evidence == fresh.log_evidence


def test_a_long_static_chain_carries_little():
    variables = {"x": Variable(mean=1, sd=1), "y": Variable(mean="2*x", sd=1)}
    models = [Network(f"m{index}", variables=variables) for index in range(300)]
    couplers = [Agree(f"m{index}.x", f"m{index + 1}.x", sd=0) for index in range(299)]
    posterior = Metamodel(models, couplers=couplers).infer()
    assert posterior.sd("m7.y") == pytest.approx(np.sqrt(1 + 4 / 300))
    assert posterior.solution.system.plan.passed.max() < 5


def mixture(weights, means, sds):
    return Marginals(np.array(weights, float), np.array(means, float), np.array(sds, float))


def test_overlap_matches_quadrature():
    rng, x = np.random.default_rng(0), np.linspace(-40, 40, 400_001)
    for sizes in [(1, 1)] * 20 + [(1, 2), (3, 2)] * 5:
        pair = [mixture(rng.dirichlet(np.ones(k)), rng.normal(0, 2, k), np.exp(rng.uniform(-3, 1.5, k))) for k in sizes]
        densities = [one.weights @ stats.norm(one.means[:, None], one.sds[:, None]).pdf(x) for one in pair]
        expected = np.trapezoid(np.minimum(*densities), x)
        assert pair[0].overlap(pair[1]) == pytest.approx(expected, abs=1e-6 if sizes == (1, 1) else 1e-3)


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        ((0, 1), (0, 1), 1),
        ((0, 1), (2, 1), 2 * stats.norm.cdf(-1)),
        ((0, 1), (2, 1 + 1e-15), 2 * stats.norm.cdf(-1)),
        ((0, 1e-12), (2e-12, 1e-12), 2 * stats.norm.cdf(-1)),
        ((3, 0), (3, 0), 1),
        ((3, 0), (4, 0), 0),
        ((3, 0), (3, 1), 0),
    ],
)
def test_overlap_at_the_edges(one, other, expected):
    one, other = (mixture([1], [mean], [sd]) for mean, sd in (one, other))
    assert one.overlap(other) == pytest.approx(expected) == other.overlap(one)


def coupled(switch_value):
    switch = Switch(states={"off": {"c": 0}, "on": {"c": 2}}, value=switch_value)
    source = Network(
        "a",
        constants={"k0": 1, "k_sd": 1, "gain": 0.5, "tilt": 0},
        switches={"s": switch},
        variables={
            "k": Variable(first={"mean": "k0", "sd": "k_sd"}, mean="k[t-1]", sd=0.1, role="parameter"),
            "x": Variable(mean="gain*k + c + tilt^2*time", sd=0.3),
        },
    )
    sink = Network("b", variables={"u": Variable(mean=0, sd=1, role="input"), "y": Variable(mean="3*u", sd=1)})
    joint = Metamodel([source, sink], time=Clock(count=6), couplers=[Drive("b.u", "a.x", sd=0.1)])
    return joint.observe("b.y", {2: 5.0}, sd=1)


@pytest.mark.parametrize("state", ["on", None])
def test_a_scan_equals_a_loop(state):
    joint = coupled(state)
    axes = {"a.k0": [0, 1, 4], "a.k_sd": [0, 2], "a.tilt": [0.1, 0.3], "a.gain": [0.5, 1]}
    scan = joint.scan("a.x", axes, time=4)
    for index in np.ndindex(scan["mean"].shape):
        posterior = joint.with_constants({name: axes[name][i] for name, i in zip(axes, index, strict=True)}).infer()
        row = posterior.marginals().set_index(["variable", "time"]).loc["a.x", 4]
        assert [float(scan[key][index]) for key in scan] == pytest.approx([row[key] for key in scan])


@pytest.mark.parametrize("state", ["on", None])
def test_coupling_coefficients_are_slopes(state):
    joint, step = coupled(state), 1e-5
    low, high = (joint.with_constants({"a.k0": 1 + sign * step}).infer().mean("b.y") for sign in (-1, 1))
    assert joint.infer().coupling("b.y", "a.k") == pytest.approx((high - low) / (2 * step), rel=1e-6)
    low, middle, high = (joint.observe("a.x", 2 + sign * step, sd=1).infer() for sign in (-1, 0, 1))
    assert middle.coupling("a.k", "a.x", 5) == pytest.approx((high.mean("a.k", 5) - low.mean("a.k", 5)) / (2 * step))


def test_a_given_input_moves_a_variable_but_not_under_the_same_inputs():
    model = Network("m", variables={"meal": Variable(mean=0, sd=0.1, role="input"), "G": Variable(mean="meal", sd=0.1)})
    posterior = Metamodel([model], couplers=[Set("m.meal", value=5, sd=2)]).infer()
    assert posterior.overlap("m.G") < 0.05
    assert posterior.overlap("m.G", same_inputs=True) == pytest.approx(1)


def test_values_outside_the_physical_range_are_reported():
    variables = {
        "falling": Variable(mean="4 - time", sd=1, lower=0, upper=100),
        "empty": Variable(mean=0, sd=0, lower=0, upper=0),
    }
    [row] = Metamodel([Network("m", variables=variables)], time=Clock(count=6)).infer().out_of_range().itertuples()
    assert (row.variable, row.side, row.first, row.last, row.worst_time) == ("m.falling", "lower", 3, 5, 5)
    assert row.probability == pytest.approx(stats.norm.cdf(1))


def test_a_time_that_is_no_slice_is_refused():
    with pytest.raises(InputError, match=r"m\.level: there is no slice at time 2\.5"):
        trend(1).infer().mean("m.level", 2.5)


def scaled_input(*couplers):
    switch = Switch(states={"low": {"k": 1}, "high": {"k": 10}})
    variables = {"y": Variable(mean="k*u", sd=0.1), "u": Variable(role="input")}
    other = Network("b", variables={"x": Variable(mean=5, sd=1), "u": Variable(role="input")})
    return Metamodel([Network("a", switches={"s": switch}, variables=variables), other], couplers=couplers)


def test_a_flat_prior_may_not_decide_a_switch():
    joint = scaled_input(Agree("a.u", "b.u", sd=1), Agree("a.y", "b.x", sd=1))
    with pytest.raises(InputError, match=r"states of a\.s scale it differently.*Give that input a prior"):
        joint.infer()
    assert joint.given({"a.s": "high"}).infer().mean("a.u") == pytest.approx(0.5)


def test_an_agreement_serves_as_the_prior_of_an_input_under_a_switch():
    joint = scaled_input(Agree("b.x", "b.u", "a.u", sd=0))
    assert joint.infer().probabilities("a.s") == pytest.approx({"low": 0.5, "high": 0.5})
    odds = stats.norm([5, 50], np.hypot([1, 10], 0.1)).pdf(9)
    assert joint.observe("a.y", 9, sd=0).infer().probabilities("a.s")["low"] == pytest.approx(odds[0] / odds.sum())


def test_evidence_does_not_stand_in_for_the_prior_of_an_input():
    joint = scaled_input(Set("b.u", value=0)).given({"a.s": "low"}).observe("a.y", 4, sd=1)
    with pytest.raises(InputError, match=r"variables\.u: a\.u has no prior, and no coupler"):
        joint.infer()
    agreed = scaled_input(Agree("a.u", "b.u", sd=1)).given({"a.s": "low"}).observe("a.y", 4, sd=1).infer()
    assert agreed.mean("b.u") == pytest.approx(4)
    assert np.isnan(agreed.log_evidence)


def test_plausible_arguments_work():
    joint = trend(1).replace(time=Clock(count=3, unit="min"))
    posterior = joint.with_constants({"m.g": "3"}).infer()
    assert posterior.graph.constants["m.g"] == 3
    assert posterior.sd("m.level", ["first", "60 s", 2]).tolist() == posterior.sd("m.level").tolist()
    assert posterior.backpropagate("last")["m"].parameters.time[0] == 2
    assert list(posterior.draws(1e1, "m.level")) == ["m.level"]
    assert posterior.marginal("m.level", 0).quantile([0.5, stats.norm.cdf(1)]) == pytest.approx([0, 1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda posterior: posterior.mean("m.level", "soon"), "'soon' is not a time"),
        (lambda posterior: posterior.mean("m.level", "1 mM"), "cannot convert mM"),
        (lambda posterior: posterior.backpropagate([0, 1]), "expected one time"),
        (lambda posterior: posterior.draws(-1), "draws must be 1 or more"),
        (lambda posterior: posterior.marginal("m.level").quantile(95), "give 0.95"),
        (lambda posterior: posterior.metamodel.with_constants({"m.g": "3 mM"}), "finite number with no unit"),
    ],
)
def test_bad_arguments_are_explained(call, message):
    with pytest.raises(InputError, match=message):
        call(trend(1).infer())
