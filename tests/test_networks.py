import numpy as np
import pytest
from scipy import stats

from couplers import Drive
from metamodel import Clock, InputError, Metamodel, Network, Switch, Variable


def network(name="m", /, **variables):
    return Network(name, variables=variables)


def test_observing_either_of_two_slices_matches_dense_conditioning():
    model = network(
        A=Variable(first={"mean": 1, "sd": 2}, mean="0.8*A[t-1]", sd=0.5),
        B=Variable(first={"mean": "A"}, mean="0.6*B[t-1] + A", sd=0.3),
    )
    joint = Metamodel([model], time=Clock(count=2))
    weights = np.array([[0, 0, 0, 0], [0.8, 0, 0, 0], [1, 0, 0, 0], [0, 1, 0.6, 0]])  # A0, A1, B0, B1
    total = np.linalg.inv(np.eye(4) - weights)
    mean, covariance = total[:, 0], total @ np.diag([4, 0.25, 0.09, 0.09]) @ total.T
    for time in (0, 1):
        gain = covariance[2 + time] / covariance[2 + time, 2 + time]
        found = joint.given({"m.B": {time: 3.0}}).infer().joint("m.A", "m.B")
        np.testing.assert_allclose(found.mean, mean + gain * (3 - mean[2 + time]))
        np.testing.assert_allclose(found.covariance, covariance - np.outer(gain, covariance[2 + time]), atol=1e-12)


def feedback(lag):
    def half(name, output):
        variable = Variable(first={"mean": 1}, mean=f"0.5*u[t-{lag}]", sd=0)
        return network(name, u=Variable(role="input"), **{output: variable})

    couplers = [Drive("body.u", "cell.I", sd=0), Drive("cell.u", "body.G", sd=0)]
    return Metamodel([half("body", "G"), half("cell", "I")], time=Clock(count=4), couplers=couplers)


def test_feedback_is_no_cycle():
    assert feedback(lag=1).infer().mean("body.G").tolist() == [1, 0.5, 0.25, 0.125]


def test_a_cycle_is_refused_with_its_path():
    with pytest.raises(InputError, match=r"couplers\.1: .*cycle") as error:
        feedback(lag=0).infer()
    path = [step.split()[-4] for step in error.value.message.split(". Put")[0].split(" → ")]
    start = path.index("body.u")
    assert (path[:-1] * 2)[start : start + 4] == ["body.u", "body.G", "cell.u", "cell.I"]
    assert path[0] == path[-1]


def test_an_sd_is_never_a_variance():
    posterior = Metamodel([network(x=Variable(mean=1, sd=4), y=Variable(mean="0.5*x", sd=3))]).infer()
    assert posterior.sd("m.y") ** 2 == pytest.approx(13)
    assert posterior.marginal("m.y").pdf(2.0) == pytest.approx(stats.norm(0.5, 13**0.5).pdf(2))
    assert posterior.joint("m.y").log_density([2]) == pytest.approx(stats.norm(0.5, 13**0.5).logpdf(2))
    assert posterior.draws(40_000)["m.y"].var() == pytest.approx(13, rel=0.03)


def test_a_joint_follows_the_order_of_its_labels():
    chain = network(z=Variable(mean="2*y", sd=1), y=Variable(mean="x", sd=1), x=Variable(mean=1, sd=3))
    posterior = Metamodel([chain]).observe("m.y", 2, sd=1).infer()
    one, other = posterior.joint("m.x", "m.z"), posterior.joint("m.z", "m.x")
    assert one.labels.get_level_values("variable").tolist() == ["m.x", "m.z"]
    np.testing.assert_allclose(one.mean, other.mean.to_numpy()[::-1])
    np.testing.assert_allclose(one.covariance, other.covariance.to_numpy()[::-1, ::-1])
    assert one.log_density([1, 4]) == pytest.approx(other.log_density([4, 1]))


def test_models_share_nothing_until_coupled():
    models = [network(name, G=Variable(mean=5, sd=1)) for name in "ab"]
    posterior = Metamodel(models).observe("a.G", 9, sd=1).infer()
    assert (posterior.mean("a.G"), posterior.mean("b.G"), posterior.sd("b.G")) == pytest.approx((7, 5, 1))


@pytest.mark.parametrize(
    "name",
    ["beta", "gamma", "lambda", "S", "I", "E", "N", "NO", "on", "t", "time", "pi", "own", "exp", "Ca²⁺", "a: <b>"],
)
def test_any_name_behaves_like_any_other(name):
    source = Network("m", variables={name: Variable(mean=2, sd=1), "y": Variable(mean=f"3*`{name}`", sd=0)})
    sink = network("n", u=Variable(role="input"))
    joint = Metamodel([source, sink], time=Clock(count=2), couplers=[Drive(sink["u"], 2 * source[name], sd=0)])
    posterior = joint.observe(source[name], 4, sd=1).infer()
    assert (posterior.mean("m.y", 1), posterior.mean("n.u", 1)) == pytest.approx((9, 6))
    own_clock = source.replace(time=Clock(count=3))
    assert Metamodel([own_clock, sink], time=Clock(count=2), couplers=joint.couplers).infer().draws(5)[
        f"m.{name}"
    ].shape == (5, 3)
    assert own_clock.simulate(runs=5)["y"].shape == (5, 3)


def test_time_static_variables_and_longer_lags():
    model = network(
        k=Variable(static=True, mean=2, sd=0),
        fibonacci=Variable(first=[{"mean": 1}, {"mean": 1}], mean="fibonacci[t-1] + fibonacci[t-2]", sd=0),
        ramp=Variable(mean="k*time*(time >= 0.2)", sd="time"),
    )
    posterior = Metamodel([model], time=Clock(step=0.1, count=5)).infer()
    assert posterior.mean("m.fibonacci").tolist() == [1, 1, 2, 3, 5]
    assert posterior.mean("m.ramp") == pytest.approx([0, 0, 0.4, 0.6, 0.8])
    assert posterior.sd("m.ramp", 0.3) == pytest.approx(0.3)
    assert posterior.marginals().time.tolist()[1:6] == [0, 0.1, 0.2, 0.3, 0.4]


def patient(**switch):
    states = {"healthy": {"level": 5, "spread": 0.5}, "diabetic": {"level": 9}}
    return Network(
        "m",
        constants={"spread": 2},
        switches={"T2D": Switch(states=states, prior={"healthy": 0.9, "diabetic": 0.1}, **switch)},
        variables={"G": Variable(mean="level", sd="spread", role="parameter")},
    )


def test_a_switch_is_inferred_by_bayes_rule():
    posterior = Metamodel([patient()]).observe("m.G", 7.5, sd=1).infer()
    weights = np.array([0.9, 0.1]) * stats.norm([5, 9], np.sqrt([1.25, 5])).pdf(7.5)
    assert posterior.log_evidence == pytest.approx(np.log(weights.sum()))
    weights /= weights.sum()
    assert list(posterior.probabilities("m.T2D").values()) == pytest.approx(weights)
    parts = stats.norm([5.5, 7.8], np.sqrt([0.2, 0.8]))
    mean = weights @ parts.mean()
    assert posterior.mean("m.G") == pytest.approx(mean)
    assert posterior.sd("m.G") ** 2 == pytest.approx(weights @ parts.moment(2) - mean**2)
    assert weights @ parts.cdf(posterior.parameters().q95[0]) == pytest.approx(0.95)
    draws = posterior.draws(4000)
    assert draws["m.G"][draws["m.T2D"] == "diabetic"].mean() == pytest.approx(7.8, abs=0.1)


def test_a_switch_is_fixed_and_freed():
    fixed = Metamodel([patient(value="diabetic")]).observe("m.G", 7.5, sd=1)
    assert fixed.infer().mean("m.G") == pytest.approx(7.8)
    assert fixed.infer().log_evidence == pytest.approx(stats.norm(9, 5**0.5).logpdf(7.5))
    assert fixed.given({"m.T2D": "healthy"}).infer().mean("m.G") == pytest.approx(5.5)
    assert 0 < fixed.given({"m.T2D": None}).infer().probabilities("m.T2D")["diabetic"] < 1
    assert fixed.with_constants({"m.level": 7.5}).infer().mean("m.G") == pytest.approx(7.5)


def test_exact_evidence_rules_states_out():
    states = {"wide": {"a": 0, "s": 1}, "one": {"a": 1, "s": 0}, "two": {"a": 2, "s": 0}}
    joint = Metamodel(
        [Network("m", switches={"k": Switch(states=states)}, variables={"x": Variable(mean="a", sd="s")})]
    )
    assert joint.given({"m.x": 2}).infer().probabilities("m.k") == {"wide": 0, "one": 0, "two": 1}
    assert joint.given({"m.x": 3}).infer().probabilities("m.k") == {"wide": 1, "one": 0, "two": 0}


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ({"mean": "glucos", "sd": 1}, r"variables\.x\.mean: unknown name 'glucos'\. Did you mean 'glucose'"),
        ({"mean": 0, "sd": -1}, r"variables\.x\.sd: an sd cannot be negative"),
        ({"mean": 0, "sd": "k - 3"}, r"variables\.x: the sd m\.k - 3 comes to -1"),
        ({"mean": "1/(k - 2)", "sd": 1}, r"variables\.x: .*not a finite number"),
        ({"mean": 0}, "'sd' is missing"),
        ({"mean": 0, "sd": 1, "sdd": 1}, r"x\.sdd: unknown key 'sdd'\. Did you mean 'sd'"),
        ({"mean": "x[t-1]", "sd": 1}, r"variables\.x: m\.x\[t-1\] reaches before the first slice"),
        ({"mean": "x[t-2]", "sd": 1, "first": {"mean": 0}}, "means for 2 slices"),
        ({"mean": "k[t-1]", "sd": 1}, "not a variable"),
        ({"mean": "glucose", "sd": 1, "static": True}, "static variable cannot depend on m.glucose"),
        ({"prior": {"kind": "uniform", "lower": 0, "upper": 1}, "sd": 1}, r"x\.prior: .* has no mean or sd"),
        ({"mean": "other.y", "sd": 1}, "outside this model"),
        ({"mean": 0, "sd": 1, "unit": "mmolar per"}, r"x\.unit: unknown unit"),
        ({"mean": 0, "sd": 1, "role": "paramter"}, r"x\.role: should be 'parameter'"),
        ({"role": "input"}, r"variables\.x: nothing determines m\.x at time 0"),
        ({"mean": "x", "sd": 1}, "cycle"),
    ],
)
def test_bad_variables_name_the_place_and_the_fix(declared, message):
    with pytest.raises(InputError, match=message):
        model = Network("m", constants={"k": 2}, variables={"glucose": {"mean": 0, "sd": 1}, "x": declared})
        Metamodel([model], time=Clock(count=3)).infer()


def test_a_graph_past_the_limit_is_refused():
    model = network(**{f"x{index}": Variable(mean=0, sd=1) for index in range(30)})
    with pytest.raises(InputError, match="coarser or shorter clock"):
        Metamodel([model], time=Clock(count=10**6))


def test_a_clock_counts_time_or_steps():
    assert [Clock(count=2, unit=unit).unit for unit in ("day", "count", None)] == ["day", "count", None]
    with pytest.raises(InputError, match="unit: mM is not a unit of time"):
        Clock(count=2, unit="mM")


def test_a_static_model_does_not_take_another_models_clock():
    still = network("a", k=Variable(mean=0, sd=1, role="parameter"))
    timed = Network("b", time=Clock(count=3), variables={"x": Variable(mean=0, sd=1)})
    ramp = network("c", x=Variable(mean="time", sd=0))
    joint = Metamodel([still, timed, ramp], references={"r": Variable(mean="a.k + b.x", sd=0)})
    posterior = joint.observe("a.k", 2, sd=1).infer()
    assert posterior.log_evidence == pytest.approx(stats.norm(0, 2**0.5).logpdf(2))
    assert (posterior.mean("ref.r"), posterior.mean("c.x")) == (pytest.approx([1, 1, 1]), pytest.approx([0, 1, 2]))
    assert [updated.model.time for updated in posterior.backpropagate().values()] == [None, timed.time, timed.time]
