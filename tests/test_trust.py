import numpy as np
import pytest
from scipy import stats

from couplers import Agree, Drive, Pool, Set
from metamodel import Clock, InputError, LogNormal, Metamodel, Network, Ode, Switch, Uniform, Variable
from metamodel.inference import DiagnosticWarning
from metamodel.inference.staged import twins
from metamodel.networks import Fitted

INPUT = Variable(role="input")


def normal(mean, sd, **fields):
    return Variable(mean=mean, sd=sd, **fields)


def model(name, trust=1, **variables):
    return Network(name, trust=trust, variables=variables)


def near(posterior, name, mean, sd, time=None, within=0.07):
    assert not posterior.failure
    assert posterior.mean(name, time) == pytest.approx(mean, abs=within * np.max(sd))
    assert posterior.sd(name, time) == pytest.approx(sd, rel=within)


def biased(coupler=1, listener=1):
    """Carmona and Nicholls's example: Z ~ N(phi, 2) is sound, and Y ~ N(phi + theta, 1) has the bias theta."""
    sound = model("a", phi=normal(0, 100, role="parameter"))
    suspect = model("b", listener, phi=INPUT, theta=normal(0, 0.5, role="parameter"), y=normal("phi + theta", 0))
    joint = Metamodel([sound, suspect], couplers=[Drive("b.phi", "a.phi", sd=0, trust=coupler)])
    return joint.observe("a.phi", [0.1] * 25, sd=2).observe("b.y", [2.0] * 50, sd=1)


@pytest.mark.parametrize("where", ["coupler", "listener"])
@pytest.mark.parametrize("trust", [0, 0.01, 0.2, 1 - 1e-9])
def test_the_biased_normal_example_has_its_closed_form(where, trust):
    posterior = biased(**{where: trust}).infer()
    weights = np.array([1e-4, 25 / 4, 50 * trust / (1 + 50 * trust * 0.25)])
    mean, variance, gain = weights @ [0, 0.1, 2] / weights.sum(), 1 / weights.sum(), 50 / 54
    near(posterior, "a.phi", mean, variance**0.5)
    near(posterior, "b.theta", gain * (2 - mean), (1 / 54 + gain**2 * variance) ** 0.5)
    assert posterior.joint("a.phi", "b.theta").covariance.iloc[0, 1] == pytest.approx(-gain * variance, rel=0.1)
    assert (posterior.engine, np.isnan(posterior.log_evidence)) == ("staged", True)


def test_nearly_full_trust_is_the_joint_posterior():
    joint, staged = biased().infer(), biased(1 - 1e-9).infer()
    assert joint.engine == "exact"
    for name in ("a.phi", "b.theta", "b.y"):
        near(staged, name, joint.mean(name), joint.sd(name))


def test_trust_survives_a_file_and_all_results_are_written(tmp_path):
    biased("one-way", 0.5).write(tmp_path / "m.yaml")
    posterior = Metamodel.read(tmp_path / "m.yaml").infer()
    assert posterior.mean("b.theta") == biased(0, 0.5).infer().mean("b.theta")
    assert [check.name for check in posterior.diagnostics] == ["rounding error in stage 1"]
    posterior.save(tmp_path / "out")
    assert posterior.backpropagate()["b"].draws.theta.mean() == pytest.approx(posterior.mean("b.theta"), abs=0.05)
    assert posterior.metamodel.scan("b.y", {})["mean"] == posterior.mean("b.y")


@pytest.mark.parametrize(
    ("members", "trusts"), [(("a.x", "b.x"), (0, 1)), (("a.x", "b.x"), (1, 0)), (("b.x", "a.x"), (1, 0))]
)
def test_a_one_way_agreement_leaves_the_upstream_model_as_it_is_alone(members, trusts):
    models = [model("a", x=normal(0, 1)), model("b", trusts[1], x=normal(6, 2))]
    posterior = Metamodel(models, couplers=[Agree(*members, sd=2**0.5, trust=trusts[0])]).infer()
    near(posterior, "a.x", 0, 1)
    near(posterior, "b.x", 3, 1.5)


def test_trusted_members_of_an_agreement_still_inform_each_other():
    models = [model("a", 0, x=normal(9, 1)), model("b", x=normal(0, 1)), model("c", x=normal(2, 1))]
    posterior = Metamodel(models, couplers=[Agree("a.x", "b.x", "c.x", sd=1)]).infer()
    near(posterior, "b.x", 0.5, 0.75**0.5)
    near(posterior, "a.x", (9 * 1.5 + 1) / 2.5, (0.6 + 0.16 * 0.25) ** 0.5)


@pytest.mark.parametrize("trust", [0, 0.5])
def test_trust_in_a_pool_weighs_the_prior_and_the_data(trust):
    second = Fitted("b", variables={"k": normal(4, 1, calibrated=True)}, terms={"data": "-(k - 8)^2/2"})
    posterior = Metamodel([model("a", k=normal(0, 1)), second], couplers=[Pool("a.k", "b.k", trust=trust)]).infer()
    near(posterior, "b.k", (2 * trust + 8 * trust) / (1 + trust), (1 + trust) ** -0.5)


def test_models_with_equal_trust_pool_as_equals():
    models = [model("a", 0.5, k=normal(0, 1)), model("b", 0.5, k=normal(4, 1))]
    assert Metamodel(models, couplers=[Pool("a.k", "b.k")]).infer().mean("a.k") == pytest.approx(2)


def test_a_time_course_is_cut_through_a_reference_and_a_window():
    clock, walk = Clock(count=8), normal("x[t-1]", 0.5, first={"mean": 0, "sd": 1})
    listener = model("b", u=INPUT, offset=normal(0, 1, static=True), y=normal("u + offset", 0))
    references = {"x": normal("2*a.x", 0), "gap": normal("b.y - a.x", 0)}
    joint = Metamodel(
        [model("a", x=walk), listener],
        time=clock,
        references=references,
        couplers=[Drive("b.u", "average(ref.x, 1)", sd=0, trust="one-way")],
    ).observe("ref.x", {2: 1, 6: 4}, sd=0.5)
    alone = joint.replace(couplers=[joint.couplers[0].replace(trust=1)]).infer()
    posterior = joint.observe("ref.gap", {7: 9}, sd=1).infer()
    near(posterior, "a.x", alone.mean("a.x"), alone.sd("a.x"))
    near(posterior, "b.offset", (9 - alone.mean("a.x", 6)) / 2, (0.5 + alone.sd("a.x", 6) ** 2 / 4) ** 0.5)


def test_several_cuts_make_several_stages():
    models = [model("a", x=normal(0, 1)), *(model(name, u=INPUT, x=normal("u", 1)) for name in "bc")]
    couplers = [Drive("c.u", "b.x", sd=0, trust=0.5), Drive("b.u", "a.x", sd=0, trust=0)]
    posterior = Metamodel(models, couplers=couplers).observe("b.x", 4, sd=1).observe("c.x", 9, sd=1).infer()
    precision = 2 + 1 / 3
    mean, variance = (4 + 9 / 3) / precision, 1 / precision + 1 / precision**2
    near(posterior, "a.x", 0, 1)
    near(posterior, "b.x", mean, variance**0.5)
    near(posterior, "c.x", (mean + 9) / 2, (0.5 + variance / 4) ** 0.5)


def test_a_driver_with_low_trust_has_its_data_weighted():
    source = model("a", 0.25, x=normal(0, 1), bias=normal(0, 1), y=normal("x + bias", 0))
    joint = Metamodel([source, model("b", u=INPUT)], couplers=[Drive("b.u", "a.x", sd=0)])
    posterior = joint.observe("a.y", 6, sd=1).observe("b.u", 1, sd=1).infer()
    near(posterior, "b.u", 1, 2.2**-0.5)
    near(posterior, "a.bias", 2.5, (0.5 + 0.25 / 2.2) ** 0.5)


def test_switches_on_both_sides_are_drawn_in_their_stages():
    def switched(name, **variables):
        return Network(name, switches={"s": Switch(states={"low": {"m": 0}, "high": {"m": 2}})}, variables=variables)

    models = [switched("a", x=normal("m", 1)), switched("b", u=INPUT, y=normal("u + m", 1))]
    joint = Metamodel(models, couplers=[Drive("b.u", "a.m", sd=0, trust=0)])
    posterior = joint.observe("a.x", 0.5, sd=0).observe("b.y", 2.5, sd=0).infer()
    high, odds = 1 / (1 + np.e), np.exp([3, -1])
    assert posterior.probabilities("a.s")["high"] == pytest.approx(high, abs=0.03)
    assert posterior.probabilities("b.s")["high"] == pytest.approx([1 - high, high] @ (odds / (1 + odds)), abs=0.03)


def on_grid(upstream, prior, likelihood, trust, phi, theta):
    """The semi-modular posterior by brute force: the mean and sd of phi and of theta."""
    first = upstream * (prior * likelihood**trust).sum(axis=1)
    weights = first[:, None] * prior * likelihood / (prior * likelihood).sum(axis=1, keepdims=True)
    for values in np.broadcast_arrays(phi[:, None], theta):
        mean = np.average(values, weights=weights)
        yield mean, np.average((values - mean) ** 2, weights=weights) ** 0.5


def nonlinear(theta, mean, trust=0):
    models = [model("a", phi=Variable(prior=LogNormal(1, 0.3))), model("b", u=INPUT, theta=theta, y=normal(mean, 0))]
    return Metamodel(models, couplers=[Drive("b.u", "a.phi", sd=0, trust=trust)]).observe("b.y", 3, sd=0.2)


PHI, THETA = np.linspace(0.2, 4, 600), np.linspace(-5, 5, 2001)


@pytest.mark.parametrize("trust", [0, 0.3])
@pytest.mark.parametrize(
    ("prior", "mean", "function"),
    [
        (LogNormal(1, 0.5), "u*exp(theta)", lambda u, theta: u * np.exp(theta)),
        (Uniform(-5, 5), "u*theta^2*(1 + 2*(theta > 0))", lambda u, theta: u * theta**2 * (1 + 2 * (theta > 0))),
    ],
)
def test_each_upstream_draw_has_its_own_posterior_of_the_downstream_parameters(prior, mean, function, trust):
    posterior = nonlinear(Variable(prior=prior), mean, trust).infer()
    likelihood = stats.norm.pdf(3, function(PHI[:, None], THETA), 0.2) + 1e-300
    upstream, own = np.exp(LogNormal(1, 0.3).log_density(PHI)), np.exp(prior.log_density(THETA))
    for name, expected in zip(("a.phi", "b.theta"), on_grid(upstream, own, likelihood, trust, PHI, THETA), strict=True):
        near(posterior, name, *expected)
    assert "memory of the chains in stage 2" in [check.name for check in posterior.diagnostics]


@pytest.mark.parametrize("sampled", [False, True])
def test_nonlinear_noise_downstream_is_corrected_for_each_draw(sampled):
    extra = {"k": Variable(prior=Uniform(0.999, 1.001))} if sampled else {"k": normal(1, 0)}
    listener = model("b", u=INPUT, z=normal(0, 0.7), y=normal("k*u*exp(z)", 0), **extra)
    models, drive = [model("a", phi=Variable(prior=LogNormal(1, 0.3))), listener], Drive("b.u", "a.phi", sd=0, trust=0)
    posterior = Metamodel(models, time=Clock(count=1), couplers=[drive]).observe("b.y", 2, sd=0.8).infer()
    likelihood = stats.norm.pdf(2, PHI[:, None] * np.exp(THETA), 0.8)
    upstream = np.exp(LogNormal(1, 0.3).log_density(PHI))
    _, expected = on_grid(upstream, stats.norm.pdf(THETA, 0, 0.7), likelihood, 0, PHI, THETA)
    near(posterior, "b.z", *expected, time=0)


def test_chains_that_have_not_mixed_fail_their_diagnostic(monkeypatch):
    monkeypatch.setattr(twins, "MOST_STEPS", 2)
    with pytest.warns(DiagnosticWarning, match="memory of the chains in stage 2"):
        nonlinear(Variable(prior=LogNormal(1, 0.5)), "u*exp(theta)").infer()


def ring(couplers, trusts=(1, 1, 1)):
    own = {"u": normal(0, 1, role="input"), "x": normal("u[t-1]", 1, first={"mean": 0})}
    models = [model(name, trust, **own) for name, trust in zip("abc", trusts, strict=True)]
    return Metamodel(models, time=Clock(count=3), couplers=couplers)


AB, BC, CA, BA = (Drive(f"{target}.u", f"{source}.x") for source, target in ("ab", "bc", "ca", "ba"))


@pytest.mark.parametrize(
    ("couplers", "trusts", "message"),
    [
        ([AB.replace(trust=0), BC, CA], (1, 1, 1), r"couplers\.0\.trust: .*a → b → c → a.*couplers\.1 and couplers\.2"),
        ([AB.replace(trust=0.5), BA], (1, 1, 1), r"loop a → b → a.*through couplers\.1"),
        ([AB.replace(trust=0), BA.replace(trust=0)], (1, 1, 1), "loop a → b → a"),
        ([AB, BC, CA], (1, 0, 1), r"models\.b\.trust: .*feedback loop b → c → a → b"),
        ([AB], (0, 1, 1), "only listens, but a drives b.*make that coupler one-way"),
        ([AB.replace(trust=0)], (0.5, 1, 1), "puts a upstream of b.*downstream"),
        ([AB.replace(trust=0), Agree("c.x", "b.x", sd=1, timescale=1, trust=0.5)], (1, 1, 1), "the same trust"),
        ([Set("a.u", value=1, trust=0)], (1, 1, 1), r"couplers\.0\.trust: .*Remove 'trust'"),
    ],
)
def test_trust_that_has_no_meaning_is_refused_when_the_metamodel_is_built(couplers, trusts, message):
    with pytest.raises(InputError, match=message):
        ring(couplers, trusts)


def test_a_model_in_a_feedback_loop_may_have_its_data_weighted():
    weighted = ring([AB, BA], (1, 0.25, 1)).observe("b.x", {1: 4}, sd=1).infer()
    widened = ring([AB, BA]).observe("b.x", {1: 4}, sd=2).infer()
    near(weighted, "a.x", widened.mean("a.x"), widened.sd("a.x"))


def test_a_model_that_is_coupled_to_nothing_needs_no_stages():
    assert ring([AB], (1, 1, 0)).infer().engine == "exact"


def decay(name):
    return Ode(name, parameters={"k": LogNormal(0.5, 0.4)}, states={"x": {"initial": 1, "rate": "-k*x"}})


def test_a_cut_holds_between_models_that_run_with_scaled_data_and_conditions():
    clock, values = Clock(step=0.25, count=13), {1: 0.45, 2: 0.15}
    rates = {"y": {"initial": 0, "rate": "g*u - y"}}
    listener = Ode("b", trust="one-way", parameters={"g": LogNormal(1, 0.01)}, inputs={"u": 0}, states=rates)
    joint = Metamodel([decay("a"), listener], time=clock, couplers=[Drive("b.u", "a.x", sd=0)])
    joint = joint.observe("a.x", values, sd=0.1).observe("b.y", {3: 9}, sd=50)
    # With k = 1, y = time*exp(-time).
    joint = joint.observe("b.y", {1: 20 / np.e}, sd=0.05, scale=LogNormal(10, 0.5), condition={"a.k": 1}, name="gel")
    posterior, alone = joint.infer(), Metamodel([decay("a")], time=clock).observe("a.x", values, sd=0.1).infer()
    near(posterior, "a.k", alone.mean("a.k"), alone.sd("a.k"), within=0.1)
    assert posterior.mean("ref.gel.scale") == pytest.approx(20, rel=0.02)
