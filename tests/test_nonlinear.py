"""The linearised and sampled engines, against the exact engine, quadrature and a particle filter."""

from dataclasses import replace

import numpy as np
import pytest
from random_graphs import RandomMetamodel
from scipy import stats
from scipy.special import logsumexp

from couplers import Agree, Drive
from metamodel import InputError, LogNormal, Metamodel, Network, Switch, Uniform, Variable
from metamodel.formulas import Name, Source
from metamodel.inference import DiagnosticWarning
from metamodel.inference.engines import solve
from metamodel.inference.labels import all_nodes
from metamodel.inference.nonlinear.conditional import Conditional

ENGINES = ["linearised", "sampled"]


def parameter(**fields):
    return Variable(static=True, role="parameter", **fields)


def on_grid(grid, log_density):
    """The mean, the sd and the log of the integral."""
    weights = np.exp(log_density - logsumexp(log_density))
    mean = weights @ grid
    return mean, np.sqrt(weights @ (grid - mean) ** 2), logsumexp(log_density) + np.log(grid[1] - grid[0])


def assert_matches(posterior, name, mean, sd, evidence=None):
    assert not posterior.failure
    assert posterior.mean(name) == pytest.approx(mean, abs=0.08 * sd)
    assert posterior.sd(name) == pytest.approx(sd, rel=0.06)
    assert evidence is None or posterior.log_evidence == pytest.approx(evidence, abs=0.08)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_decay_rate_matches_quadrature(engine):
    variables = {"k": parameter(prior=LogNormal(0.3, 1)), "x": Variable(first={"mean": 5}, mean="x[t-1]*exp(-k)", sd=0)}
    data = {1: 4.2, 3: 2.2, 6: 1.3}
    joint = Metamodel([Network("m", variables=variables)], time={"count": 8}).observe("m.x", data, sd=0.4)
    k = np.linspace(1e-4, 3, 20_000)
    density = stats.lognorm(1, scale=0.3).logpdf(k) + sum(
        stats.norm(5 * np.exp(-k * t), 0.4).logpdf(y) for t, y in data.items()
    )
    posterior = joint.infer(engine=engine)
    assert posterior.engine == engine
    assert_matches(posterior, "m.k", *on_grid(k, density))
    before = posterior.parameters().iloc[0]
    assert before.before_q50 == pytest.approx(0.3, rel=0.06)
    after, prior = np.exp(density - on_grid(k, density)[2]), stats.lognorm(1, scale=0.3).pdf(k)
    assert before.overlap == pytest.approx(np.minimum(after, prior).sum() * (k[1] - k[0]), abs=0.03)


def test_the_series_is_integrated_out_exactly_given_a_parameter():
    def model(**a):
        x = Variable(first={"mean": 0, "sd": 1}, mean="a*x[t-1]", sd=0.5)
        network = Network("m", constants=a, variables={"x": x} | ({} if a else {"a": parameter(prior=Uniform(-1, 1))}))
        return Metamodel([network], time={"count": 60}).observe("m.x", np.sin(np.arange(60) / 3), sd=0.3)

    values = np.linspace(-0.9, 0.9, 11)
    conditional = Conditional(model().graph)
    assert conditional.linear
    expected = [model(a=a).infer().log_evidence for a in values]
    np.testing.assert_allclose(conditional.log_likelihood({"m.a": values}), expected, rtol=1e-10)


def test_both_signs_of_a_square_are_found():
    variables = {"a": parameter(mean=0.3, sd=1), "y": Variable(mean="a^2", sd=0)}
    posterior = Metamodel([Network("m", variables=variables)]).observe("m.y", 2, sd=0.02).infer()
    a = np.linspace(-3, 3, 200_001)
    assert_matches(posterior, "m.a", *on_grid(a, stats.norm(0.3, 1).logpdf(a) + stats.norm(a**2, 0.02).logpdf(2)))
    assert posterior.marginal("m.a").pdf(0.0) < 0.01 < 1 < posterior.marginal("m.a").pdf(2**0.5)


def filtered(step, observe, data, count=200_000):
    """A bootstrap particle filter: the last state's mean and sd, and the log evidence."""
    rng, evidence = np.random.default_rng(0), 0.0
    x = 1 + 0.3 * rng.standard_normal(count)
    for index, value in enumerate(data):
        x = step(x) + 0.3 * rng.standard_normal(count) if index else x
        logs = observe(x, value)
        evidence += logsumexp(logs) - np.log(count)
        x = x[rng.choice(count, count, p=np.exp(logs - logsumexp(logs)))]
    return x.mean(), x.std(), evidence


@pytest.mark.parametrize(
    ("noise", "family"), [("normal", stats.norm()), ("student-t", stats.t(3)), ("laplace", stats.laplace())]
)
def test_nonlinear_dynamics_match_a_particle_filter(noise, family):
    data = [1.1, 2.0, 2.9, 2.4, 4.0, 2.2, 1.4, 2.6, 2.9, 2.0, 2.5, 3.3]
    variables = {
        "x": Variable(first={"mean": 1}, mean="x[t-1] + 0.5*sin(x[t-1])", sd=0.3),
        "y": Variable(mean="x + 0.3*tanh(x - 2)", sd=0),
    }
    graph = Metamodel([Network("m", variables=variables)], time={"count": 12}).observe("m.y", data, sd=0.4).graph
    solution = solve(replace(graph, factors=(*graph.factors[:-1], replace(graph.factors[-1], noise=noise))))
    mean, sd, evidence = filtered(
        lambda x: x + 0.5 * np.sin(x),
        lambda x, y: family.logpdf((y - x - 0.3 * np.tanh(x - 2)) / 0.4) - np.log(0.4),
        data,
    )
    last = solution.marginals[graph.node("m.x")]
    assert all(check.passed for check in solution.diagnostics)
    assert last.mean == pytest.approx(mean, abs=0.08 * sd)
    assert last.sd == pytest.approx(sd, rel=0.07)
    assert solution.log_evidence == pytest.approx(evidence, abs=0.1)


def test_a_switch_is_summed_out():
    network = Network(
        "m",
        switches={"kind": Switch(states={"weak": {"c": 1}, "strong": {"c": 2}})},
        variables={"a": parameter(mean=0, sd=0.5), "y": Variable(mean="c*exp(a)", sd=0)},
    )
    posterior = Metamodel([network]).observe("m.y", 2.5, sd=0.3).infer()
    a = np.linspace(-4, 4, 20_001)
    weak, strong = (stats.norm(0, 0.5).logpdf(a) + stats.norm(c * np.exp(a), 0.3).logpdf(2.5) for c in (1, 2))
    assert_matches(posterior, "m.a", *on_grid(a, np.logaddexp(weak, strong) - np.log(2)))
    odds = np.exp(logsumexp(strong) - logsumexp(weak))
    assert posterior.probabilities("m.kind")["strong"] == pytest.approx(odds / (1 + odds), abs=0.03)


def test_exact_agreements_and_values_of_sampled_variables():
    one = Network("one", variables={"k": parameter(prior=LogNormal(1, 0.5)), "y": Variable(mean="k^2", sd=0)})
    two = Network("two", variables={"k": parameter(prior=Uniform(0.5, 3))})
    joint = Metamodel([one, two], couplers=[Agree("one.k", "two.k", sd=0)]).observe("one.y", 2, sd=1)
    k = np.linspace(0.5, 3, 20_001)
    prior = stats.lognorm(0.5).logpdf(k)
    mean, sd, total = on_grid(k, prior + stats.norm(k**2, 1).logpdf(2))
    assert_matches(joint.infer(), "two.k", mean, sd, total - on_grid(k, prior)[2])
    given = Metamodel([one]).given({"one.k": 1.5}).infer()
    assert (given.mean("one.y"), given.sd("one.y")) == pytest.approx((2.25, 0))
    assert given.log_evidence == pytest.approx(stats.lognorm(0.5).logpdf(1.5))
    with pytest.raises(InputError, match="Give it an sd above 0"):
        Metamodel([one]).given({"one.y": 2}).infer()


def test_an_input_with_no_prior_follows_its_agreement():
    source = Network("a", variables={"x": Variable(mean=30, sd=1)})
    user = Network("b", variables={"u": Variable(role="input"), "y": Variable(mean="log(u - 20)", sd=0)})
    joint = Metamodel([source, user], time={"count": 3}, couplers=[Agree("a.x", "b.u", sd=0.5, timescale=1)])
    posterior = joint.observe("b.y", {2: 2.4}, sd=0.1).infer()
    u = np.linspace(21, 40, 20_001)
    mean, sd, evidence = on_grid(u, stats.norm(30, 1.5**0.5).logpdf(u) + stats.norm(np.log(u - 20), 0.1).logpdf(2.4))
    assert posterior.mean("b.u", 2) == pytest.approx(mean, abs=0.08 * sd)
    assert posterior.log_evidence == pytest.approx(evidence, abs=0.05)
    assert np.isnan(posterior.overlap("b.y", 2))
    assert posterior.overlap("b.y", 2, same_inputs=True) > 0.9
    with pytest.raises(InputError, match=r"b\.u has no prior"):
        Metamodel([source, user], time={"count": 3}).infer()


class Cube(Source):
    def __call__(self, arguments):
        return {"cube": arguments[:, 0] ** 3}


@pytest.mark.parametrize("sd", [0, 0.2])
def test_a_source_can_take_a_value_from_a_course(sd):
    x = Variable(first={"mean": "k", "sd": 0}, mean="x[t-1]", sd=sd)
    course = Network("a", variables={"k": parameter(mean=1, sd=0.3), "x": x})
    variables = {"p": parameter(mean=0, sd=1), "y": Variable(mean=Cube().term("cube", Name("p")), sd=0, static=True)}
    joint = Metamodel([course, Network("b", variables=variables)], time={"count": 5})
    posterior = joint.replace(couplers=[Drive("b.p", "at(a.x, 4)", sd=0)]).observe("b.y", 2, sd=0.5).infer()
    p = np.linspace(-2, 4, 20_001)
    density = stats.norm(1, np.hypot(0.3, 2 * sd)).logpdf(p) + stats.norm(p**3, 0.5).logpdf(2)
    assert_matches(posterior, "b.p", *on_grid(p, density))


def test_failures_are_named():
    variables = {
        "a": parameter(mean=0, sd=1),
        "y": Variable(mean="log(a)", sd=0),
        "z": Variable(mean="log(-1 - a^2)", sd=0),
    }
    joint = Metamodel([Network("m", variables=variables)])
    with pytest.warns(DiagnosticWarning, match="undefined draws"):
        assert "m.y" in joint.infer().diagnostics[-1].meaning
    with pytest.raises(InputError, match=r"m\.z is no number"):
        joint.observe("m.z", 1, sd=1).infer()


def test_one_seed_gives_one_result_and_units_do_not_matter():
    def mean(scale, seed=0):
        x = Variable(first={"mean": scale}, mean=f"x[t-1]*exp(k*(1 - x[t-1]/{3 * scale}))", sd=0.1 * scale)
        network = Network("m", variables={"k": parameter(prior=LogNormal(0.3, 0.5)), "x": x})
        data = {2: 1.6 * scale, 5: 2.5 * scale, 9: 2.9 * scale}
        return (
            Metamodel([network], time={"count": 10}).observe("m.x", data, sd=0.1 * scale).infer(seed=seed).mean("m.k")
        )

    assert mean(1) == mean(1) != mean(1, seed=1)
    assert mean(1e-5) == pytest.approx(mean(1), rel=1e-3)


@pytest.mark.parametrize("seed", range(30))
def test_random_linear_graphs_match_the_exact_engine(seed):
    metamodel = RandomMetamodel(seed).metamodel
    exact, nodes = metamodel.infer(), all_nodes(metamodel.graph.shown)
    path = Conditional(metamodel.graph).draw({}, np.random.default_rng(0), nodes, noise=0).values[0]
    mean, sd = exact.after.mean[nodes], exact.after.sd[nodes]
    assert (abs(path - mean) <= 1e-3 * sd + 1e-6 * abs(mean).max() * (sd == 0)).all()
    drawn = metamodel.infer(engine="linearised")
    np.testing.assert_allclose(drawn.after.sd[nodes][sd > 1e-6 * abs(mean)], sd[sd > 1e-6 * abs(mean)], rtol=0.06)


def test_exact_evidence_that_contradicts_a_fixed_value_is_refused():
    variables = {"k": parameter(prior=LogNormal(0.5, 0.4)), "size": parameter(mean=1, sd=0)}
    joint = Metamodel([Network("m", variables=variables)]).observe("m.k", 0.6, sd=0.05)
    assert joint.given({"m.size": 1}).infer().mean("m.k") == pytest.approx(joint.infer().mean("m.k"))
    with pytest.raises(InputError, match=r"m\.size is contradictory.*differs by 1\."):
        joint.given({"m.size": 2}).infer()
