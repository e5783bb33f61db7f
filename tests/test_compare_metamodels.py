import numpy as np
import pytest
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal, norm, t

from couplers import Agree, Drive
from metamodel import (
    Clock,
    Function,
    InputError,
    LogNormal,
    Metamodel,
    Network,
    Switch,
    Uniform,
    Variable,
    compare_metamodels,
)
from metamodel.diagnostics import DiagnosticWarning
from surrogates import convert

COUNT = 12
RNG = np.random.default_rng(0)
WALK = 5 + RNG.normal(size=COUNT).cumsum()
ONE, OTHER = WALK + 0.3 * RNG.normal(size=COUNT), 2 * WALK + 0.6 * RNG.normal(size=COUNT)
FOLDS = {
    "point": np.arange(2 * COUNT),
    "block": np.arange(2 * COUNT) // 4,
    "dataset": np.arange(2 * COUNT) // COUNT,
}


def walking(coupler, switches=None, unit=None, other=OTHER):
    a = Network("a", variables={"x": Variable(first={"mean": 5}, mean="x[t-1]", sd=1)}, switches=switches or {})
    b = Network("b", variables={"x": Variable(mean=10, sd=4, unit=unit)})
    joint = Metamodel([a, b], time=Clock(count=COUNT), couplers=[coupler] if coupler else [])
    return joint.observe("a.x", list(ONE), sd=0.3).observe("b.x", list(other), sd=0.4)


def density(gain, kept, agree=False):
    """Of some of the data, with b.x driven by `gain` times a.x or agreeing with that."""
    walk, eye = np.minimum.outer(*[np.arange(1.0, COUNT + 1)] * 2), np.eye(COUNT)
    if agree:
        mean, prior = np.repeat([5.0, 10.0], COUNT), np.block([[walk, 0 * eye], [0 * eye, 16 * eye]])
        gap = np.hstack([gain * eye, -eye])
        pull = prior @ gap.T @ np.linalg.inv(gap @ prior @ gap.T + 2 * 0.5**2 * eye)
        mean, covariance = mean - pull @ gap @ mean, prior - pull @ gap @ prior
    else:
        mean = np.repeat([5, 5 * gain], COUNT)
        covariance = np.block([[walk, gain * walk], [gain * walk, gain**2 * walk + 0.5**2 * eye]])
    covariance = covariance + np.diag(np.repeat([0.3, 0.4], COUNT) ** 2)
    return multivariate_normal.logpdf(np.append(ONE, OTHER)[kept], mean[kept], covariance[np.ix_(kept, kept)])


@pytest.mark.parametrize("leave_out", FOLDS)
def test_linear_alternatives_have_the_closed_form(leave_out):
    switch = {"s": Switch(states={"low": {"gain": 1.95}, "high": {"gain": 2.05}})}
    alternatives = {
        "weak": walking(Drive("b.x", "1.7*a.x", sd=0.5)),
        "agree": walking(Agree("b.x", "2*a.x", sd=0.5, timescale=1)).infer(),
        "either": walking(Drive("b.x", "a.gain*a.x", sd=0.5), switch),
    }
    exact = {
        "weak": lambda kept: density(1.7, kept),
        "agree": lambda kept: density(2, kept, agree=True),
        "either": lambda kept: np.logaddexp(density(1.95, kept), density(2.05, kept)) - np.log(2),
    }
    comparison, folds = compare_metamodels(alternatives, leave_out=leave_out, blocks=3), FOLDS[leave_out]
    table, terms = comparison.table().set_index("model"), {}
    for name, of in exact.items():
        terms[name] = np.array([of(folds >= 0) - of(folds != fold) for fold in np.unique(folds)])
        assert comparison.results[name].pointwise().elpd_loo.to_numpy() == pytest.approx(terms[name])
        assert table.log_evidence[name] == pytest.approx(of(folds >= 0))
    gaps = terms["weak"] - terms[table.index[0]]
    assert table.index[-1] == "weak"
    assert table.loc["weak", ["elpd_diff", "dse"]].tolist() == pytest.approx(
        [gaps.sum(), gaps.std(ddof=1) * len(gaps) ** 0.5]
    )
    assert table.probability.to_numpy() == pytest.approx(softmax(table.log_evidence))


TIMES = np.arange(8.0)
DECAY = 5 * np.exp(-0.3 * TIMES + 0.1 * np.random.default_rng(1).normal(size=8))
RATES = LogNormal(0.3, 0.5).quantile((np.arange(20_000) + 0.5) / 20_000)


def decaying(data=DECAY, **noise):
    variables = {"k": Variable(prior=LogNormal(0.3, 0.5), role="parameter"), "x": Variable(mean="5*exp(-k*time)", sd=0)}
    return Metamodel([Network("m", variables=variables)], time=Clock(count=8)).observe("m.x", list(data), **noise)


@pytest.mark.parametrize("leave_out", ["point", "dataset"])
def test_nonlinear_alternatives_match_quadrature(leave_out):
    curves = 5 * np.exp(-RATES[:, None] * TIMES)
    exact = {
        "log": norm.logpdf(np.log(DECAY), np.log(curves), 0.1) - np.log(DECAY),
        "heavy": t.logpdf(DECAY, 3, curves, 0.2),
    }
    alternatives = {"log": decaying(sd=0.1, noise="log-normal"), "heavy": decaying(sd=0.2, noise="student-t")}
    comparison = compare_metamodels(alternatives, leave_out=leave_out)
    assert not comparison.failure
    for name, logs in exact.items():
        whole, found = logs.sum(axis=1, keepdims=True), comparison.results[name].pointwise()
        expected = logsumexp(whole) - logsumexp(whole - (logs if leave_out == "point" else whole), axis=0)
        assert found.elpd_loo.to_numpy() == pytest.approx(expected, abs=0.12)
        evidence = comparison.table().set_index("model").log_evidence[name]
        assert evidence == pytest.approx(logsumexp(whole) - np.log(len(RATES)), abs=0.05)
        assert ("PSIS" in set(found.method)) == (leave_out == "point")


def test_unreliable_weights_are_refitted_or_flagged():
    data = DECAY * np.where(TIMES == 7, 3, 1)
    alternatives = {name: decaying(data, sd=sd, noise="log-normal").infer() for name, sd in (("$a$", 0.1), ("b", 0.5))}
    logs = norm.logpdf(np.log(data), np.log(5) - RATES[:, None] * TIMES, 0.1) - np.log(data)
    last = compare_metamodels(alternatives).results["$a$"].pointwise().iloc[-1]
    assert last.method == "refit"
    assert last.elpd_loo == pytest.approx(logsumexp(logs.sum(axis=1)) - logsumexp(logs[:, :-1].sum(axis=1)), abs=0.1)
    with pytest.warns(DiagnosticWarning, match=r"\$a\$: unrepaired Pareto k"):
        section = compare_metamodels(alternatives, refits=0).section()
    assert "failed" in section.text
    assert b"$a$" in section.figures[0].canvas.svg
    assert set(section.tables[0].numbers.diagnostics) == {"failed"}


def test_trust_is_compared_by_prediction_alone():
    def chain(trust):
        a, b = (Network(name, variables={"x": Variable(mean=0, sd=1)}) for name in "ab")
        joint = Metamodel([a, b], couplers=[Drive("b.x", "a.x", sd=0.5, trust=trust)])
        return joint.observe("a.x", 0.2, sd=0.5).observe("b.x", 1.5, sd=0.5)

    comparison = compare_metamodels({"cut": chain("one-way"), "full": chain("two-way")})
    expected = [norm.logpdf(0.2, 0, np.sqrt(1.25)), norm.logpdf(1.5, 0.16, np.sqrt(0.7))]
    assert comparison.results["cut"].pointwise().elpd_loo.to_numpy() == pytest.approx(expected, abs=0.06)
    assert "no log evidence for cut" in comparison.verdict()


def test_kinds_of_surrogate_can_be_compared():
    model = Function("f", lambda a: np.exp(3 * a), parameters={"a": Uniform(0, 1)}, outputs=["y"])
    alternatives = {
        kind: Metamodel([convert(model, kind)]).observe("f.a", 0.5, sd=0.02).observe("f.y", 4.5, sd=0.1)
        for kind in ("linear", "emulator")
    }
    posteriors = {kind: joint.infer(check=False) for kind, joint in alternatives.items()}
    table = compare_metamodels(posteriors).table().set_index("model")
    a = (np.arange(10_000) + 0.5) / 10_000
    exact = np.log(np.mean(norm.pdf(0.5, a, 0.02) * norm.pdf(4.5, np.exp(3 * a), 0.1)))
    assert table.index[0] == "emulator"
    assert table.log_evidence["emulator"] == pytest.approx(exact, abs=0.15)
    assert table.probability["emulator"] > 0.8


def test_the_order_of_data_sets_does_not_matter():
    joint = walking(None)
    comparison = compare_metamodels({"one": joint, "other": joint.replace(evidence=joint.evidence[::-1])})
    assert comparison.table()[["elpd_diff", "dse"]].to_numpy() == pytest.approx(0, abs=1e-9)
    assert "cannot be told from" in comparison.verdict()


@pytest.mark.parametrize(
    ("other", "options", "message"),
    [
        (lambda joint: "file.yaml", {}, "other: expected a Metamodel"),
        (lambda joint: joint.replace(evidence=()), {}, "other: it has no evidence"),
        (lambda joint: joint.observe("a.x", {1: 5}, sd=1), {}, "it has 3 data sets, not 2"),
        (lambda joint: walking(None, other=OTHER + 1e-4), {}, "not those of one: evidence on b.x has the value"),
        (lambda joint: joint.replace(evidence=[own.replace(power=0.5) for own in joint.evidence]), {}, "power 0.5"),
        (lambda joint: joint, {"leave_out": "cell"}, "leave_out: should be 'point', 'block' or 'dataset'"),
    ],
)
def test_what_cannot_be_compared_is_refused(other, options, message):
    with pytest.raises(InputError, match=message):
        compare_metamodels({"one": walking(None), "other": other(walking(None))}, **options)
