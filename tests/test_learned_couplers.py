import pickle

import numpy as np
import pytest
from scipy.special import logsumexp, softmax
from scipy.stats import norm

from couplers import Agree, Drive
from metamodel import (
    Clock,
    HalfNormal,
    InputError,
    LogNormal,
    LogUniform,
    Metamodel,
    Network,
    Normal,
    Parameter,
    Uniform,
    Variable,
)

WIDTH = LogNormal(0.5, 0.8)
WIDTHS = WIDTH.quantile((np.arange(400) + 0.5) / 400)


def white(name, mean=0.0, sd=1.0, **fields):
    return Network(name, variables={"x": Variable(mean=mean, sd=sd, **fields)})


def summary(values, logs):
    """The mean and sd of equally likely values with these log likelihoods, and the log evidence."""
    weights = softmax(logs)
    return (
        weights @ values,
        np.sqrt(weights @ (values - weights @ values) ** 2),
        logsumexp(logs) - np.log(len(logs)),
    )


def assert_matches(posterior, name, expected):
    mean, sd, evidence = expected
    assert not posterior.failure
    assert posterior.mean(name) == pytest.approx(mean, abs=0.1 * sd)
    assert posterior.sd(name) == pytest.approx(sd, rel=0.1)
    assert posterior.log_evidence == pytest.approx(evidence, abs=0.08)


def agreeing(sd, count=30, timescale=1):
    """Data on two white series, drawn given an agreement of width 0.4. Their sum and their gap are independent."""
    rng = np.random.default_rng(0)
    total, gap = np.sqrt([[2], [1 / (1 / 2 + 1 / (2 * 0.4**2))]]) * rng.normal(size=(2, count))
    one, other = np.array([total + gap, total - gap]) / 2 + 0.1 * rng.normal(size=(2, count))
    coupler = Agree("a.x", "b.x", sd=sd, timescale=timescale, name="same")
    joint = Metamodel([white("a"), white("b")], time=Clock(count=count), couplers=[coupler])
    return joint, joint.observe("a.x", list(one), sd=0.1).observe("b.x", list(other), sd=0.1), one, other


def test_a_drive_recovers_its_weights_and_width():
    rng, time = np.random.default_rng(0), np.arange(60)
    sources = np.array([np.sin(time / 3), np.cos(time / 7)])
    data = 1000 * ([0.7, -0.4] @ sources + 0.25 * rng.normal(size=60)) + 100 * rng.normal(size=60)
    target = Network("c", variables={"x": Variable(role="input", unit="uM")})
    models = [white("a", "sin(time/3)", 0, unit="mM"), white("b", "cos(time/7)", 0, unit="mM"), target]
    weights = {"u": Normal(0, 1), "v": Normal(0, 1)}
    mix = Drive("c.x", "u*a.x + v*b.x", parameters=weights, sd=LogNormal(500, 0.8), name="mix")
    posterior = Metamodel(models, time=Clock(count=60), couplers=[mix]).observe("c.x", list(data), sd=100).infer()

    table = posterior.parameters().set_index("parameter")
    for name, truth in {"ref.mix.u": 0.7, "ref.mix.v": -0.4, "ref.mix.sd": 250}.items():
        assert abs(table["mean"][name] - truth) < 2.5 * table.sd[name] < 0.35 * abs(truth)
    assert table.unit["ref.mix.sd"] == "uM"
    spreads, axes = np.linalg.eigh(1e6 * sources.T @ sources)
    logs = norm.logpdf(data @ axes, 0, np.sqrt(spreads + 100**2 + (1000 * WIDTHS[:, None]) ** 2)).sum(axis=1)
    assert_matches(posterior, "ref.mix.sd", summary(1000 * WIDTHS, logs))
    assert "conflict" not in set(posterior.conflicts().verdict)


def test_the_width_of_an_agreement_is_its_prior_times_the_evidence_of_each_width():
    _, joint, one, other = agreeing(WIDTH)
    gaps = np.sqrt(1 / (1 / 2 + 1 / (2 * WIDTHS[:, None] ** 2)) + 0.02)
    logs = (norm.logpdf(one + other, 0, np.sqrt(2.02)) + norm.logpdf(one - other, 0, gaps) + np.log(2)).sum(axis=1)
    assert agreeing(WIDTHS[100])[1].infer().log_evidence == pytest.approx(logs[100])
    posterior = joint.infer()
    assert_matches(posterior, "ref.same.sd", summary(WIDTHS, logs))
    assert abs(posterior.mean("ref.same.sd") - 0.4) < 2 * posterior.sd("ref.same.sd") < 0.25
    assert pickle.loads(pickle.dumps(joint.infer())).log_evidence == pytest.approx(posterior.log_evidence)
    assert "conflict" not in set(posterior.conflicts().verdict)


def test_with_no_evidence_widths_keep_their_priors():
    couplers = [Agree("a.x", "b.x", sd=WIDTH, timescale=4), Agree("b.x", "c.x", sd="ref.shared", timescale=1)]
    references = {"shared": Variable(prior=HalfNormal(2))}
    models = [white("a"), white("b", 3), white("c")]
    posterior = Metamodel(models, time=Clock(count=30), references=references, couplers=couplers).infer()
    for name, prior in {"ref.agreement of a.x, b.x.sd": WIDTH, "ref.shared": HalfNormal(2)}.items():
        assert posterior.marginal(name).cdf(prior.quantile([0.1, 0.5, 0.9])) == pytest.approx([0.1, 0.5, 0.9], abs=0.03)


def test_the_width_of_a_nonlinear_agreement_matches_quadrature():
    """A learned weight makes the agreements alone nonlinear, so that their constant is tabulated."""
    data, prior = 1.5 + 0.3 * np.random.default_rng(1).normal(size=12), LogUniform(0.1, 2)
    coupler = Agree("a.x", "w*b.x", parameters={"w": Uniform(0.5, 2)}, sd=prior, timescale=1, name="same")
    joint = Metamodel([white("a", 1), white("b", 1, 0)], time=Clock(count=12), couplers=[coupler])
    posterior = joint.observe("a.x", list(data), sd=0.1).infer()

    shares = (np.arange(300) + 0.5) / 300
    width, weight = np.meshgrid(prior.quantile(shares), 0.5 + 1.5 * shares, indexing="ij")
    agreed = 12 * norm.logpdf(weight, 1, np.sqrt(1 + 2 * width**2))
    variance = 1 / (1 + 1 / (2 * width**2))
    mean = variance * (1 + weight / (2 * width**2))
    logs = norm.logpdf(data[:, None, None], mean, np.sqrt(variance + 0.01)).sum(axis=0)
    logs += agreed - logsumexp(agreed, axis=1, keepdims=True) + np.log(300)
    assert_matches(posterior, "ref.same.sd", summary(width.ravel(), logs.ravel()))
    assert_matches(posterior, "ref.same.w", summary(weight.ravel(), logs.ravel()))


def test_a_width_is_drawn_as_no_member_of_its_agreement():
    joint = agreeing(WIDTH, 3)[0]
    assert "same.sd" in joint.draw(level="variables").svg
    assert "same.sd" not in joint.draw(level="models").svg


def test_a_width_on_a_log_scale_has_no_unit():
    data = 5 * np.exp(0.3 * np.random.default_rng(2).normal(size=40))
    drive = Drive("b.x", "a.x", sd=WIDTH, scale="log")
    joint = Metamodel([white("a", 5, 0, unit="mM"), white("b", unit="mM")], time=Clock(count=40), couplers=[drive])
    posterior = joint.observe("b.x", list(data), sd=0.05, noise="log-normal").infer()
    logs = (norm.logpdf(np.log(data / 5), 0, np.hypot(WIDTHS[:, None], 0.05)) - np.log(data)).sum(axis=1)
    assert_matches(posterior, "ref.drive of b.x.sd", summary(WIDTHS, logs))
    assert list(posterior.parameters().unit) == [""]


def test_a_one_way_drive_still_learns_its_own_weight():
    drive = Drive("b.x", "a.x + shift", parameters={"shift": Normal(0, 10)}, sd=0.1, trust="one-way", name="d")
    posterior = Metamodel([white("a"), white("b")], couplers=[drive]).observe("b.x", 5, sd=0.1).infer()
    assert [posterior.mean("a.x"), posterior.mean("ref.d.shift")] == pytest.approx([0, 5], abs=0.08)


def test_a_file_says_the_same(tmp_path):
    (tmp_path / "one.yaml").write_text(
        """
models:
  a: {kind: network, variables: {x: {mean: 2, sd: 0.1, unit: mM}}}
  b: {kind: network, variables: {x: {role: input, unit: pM}, y: {mean: 40, sd: 5, unit: pM}}}
couplers:
  - kind: drive
    name: gain
    target: b.x
    mean: g*a.x + base
    parameters:
      g: {prior: {kind: normal, mean: 20, sd: 5}, unit: pM/mM}
      base: {value: 0.002, unit: nM}
    sd: {kind: half-normal, sd: 3}
  - {kind: agree, variables: [b.x, w*b.y], parameters: {w: {kind: uniform, lower: 0, upper: 2}}, sd: 1}
"""
    )
    joint = Metamodel.read(tmp_path / "one.yaml")
    weights = {"g": Parameter(prior=Normal(20, 5), unit="pM/mM"), "base": Parameter(0.002, unit="nM")}
    assert joint.couplers[0] == Drive("b.x", "g*a.x + base", parameters=weights, sd=HalfNormal(3), name="gain")
    joint.write(tmp_path / "other.yaml")
    assert Metamodel.read(tmp_path / "other.yaml").couplers == joint.couplers
    assert joint.replace(couplers=joint.couplers[:1]).infer().mean("b.x") == pytest.approx(42, abs=0.6)


@pytest.mark.parametrize(
    ("couplers", "message"),
    [
        (lambda: [Drive("b.x", "a.x", sd=Normal(1, 1))], "sd: an sd is positive"),
        (lambda: [Agree("a.x", "b.x", sd=-1)], "cannot be negative"),
        (lambda: [Drive("b.x", "a.x", parameters={"w": WIDTH})], "couplers.0.parameters.w: no formula"),
        (lambda: [Drive("b.x", "own*a.x", parameters={"own": WIDTH})], "another meaning"),
        (lambda: [Agree("a.x", "w", parameters={"w": WIDTH}, sd=1)], "w holds no variable"),
        (lambda: [Agree("a.x", "b.x", sd=WIDTH, trust=0.5)], "couplers.0.sd: .* all trust is two-way"),
        (lambda: [Agree("a.x", "exp(b.x)", sd=WIDTH), Agree("a.x", "b.x", sd=WIDTH)], "couplers.1.sd: .* only one"),
    ],
)
def test_bad_input_is_refused(couplers, message):
    with pytest.raises(InputError, match=message):
        Metamodel([white("a"), white("b")], couplers=couplers()).infer()
