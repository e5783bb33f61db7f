"""The PyMC model has the graph's density. Most tests run it uncompiled, since PyTensor compiles slowly."""

import numpy as np
import pytensor
import pytest
from pytensor.graph import ancestors
from pytensor.scan.op import Scan
from random_graphs import RandomMetamodel
from scipy import stats
from scipy.special import logsumexp

from couplers import Agree, Drive, Set
from metamodel import Clock, Dataset, InputError, Metamodel, Network, Switch, Variable, priors
from metamodel.formulas import Name, Source, tabulated
from metamodel.networks import Fitted, Inner

CLOCK = Clock(count=6, step=0.5, unit="min")
TIMES = CLOCK.times
normal = stats.norm.logpdf


def parameter(mean, sd):
    return Variable(static=True, mean=mean, sd=sd, role="parameter")


class Point:
    """A PyMC model at one point near its start: each variable, the log density and, if asked, its gradient."""

    def __init__(self, model, gradient=False):
        rng, named = np.random.default_rng(1), [*model.free_RVs, *model.deterministics]
        outputs = [model.logp(jacobian=False), *model.replace_rvs_by_values(named)]
        outputs += [model.dlogp(jacobian=False)] if gradient else []
        with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
            self.function = model.compile_fn(outputs, inputs=model.value_vars, on_unused_input="ignore")
            self.point = {name: x + rng.uniform(-0.5, 0.5, x.shape) for name, x in model.initial_point().items()}
        self.log_density, *values = self.function(self.point)
        self.values = {variable.name: value for variable, value in zip(named, values, strict=False)}
        self.gradient = values[-1]
        self.scans = len({v.owner for v in ancestors(outputs[:1]) if v.owner and isinstance(v.owner.op, Scan)})

    def __getitem__(self, name):
        return self.values[name]

    def check_gradient(self):
        rng = np.random.default_rng(2)
        step = {name: 1e-6 * rng.standard_normal(x.shape) for name, x in self.point.items()}
        up, down = (self.function({n: x + sign * step[n] for n, x in self.point.items()})[0] for sign in (1, -1))
        assert self.gradient @ np.hstack(list(step.values())) == pytest.approx((up - down) / 2, rel=1e-4)


def test_noisy_series_couplers_and_every_noise_need_no_scan():
    x = Variable(first={"mean": 2, "sd": 0}, mean="x[t-1] + k*tanh(max(u[t-1], time, 0.3))", sd="0.2 + 0.1*abs(x[t-1])")
    fast = Network("a", variables={"k": parameter(1, 0.3), "u": Variable(role="input"), "x": x})
    variables = {"v": Variable(role="input"), "w": Variable(role="input"), "Na/K": Variable(mean="(v > 1)*w", sd=0.5)}
    slow = Network("b", time=Clock(count=3, step=45, unit="s"), variables=variables)
    given = Dataset([1, 2, 3], [0, 1, 2.5], sd=[0, 0, 0.3])
    couplers = [Set("a.u", values=given), Drive("b.v", "a.x^2", sd=0.4), Agree("b.w", "a.k", sd=0.2, timescale="1 s")]
    joint = Metamodel([fast, slow], time=CLOCK, couplers=couplers)
    joint = joint.observe("a.x", Dataset([2.5, 3], [0.75, 2], sd=[0.3, np.nan]), sd=0.5)
    joint = joint.observe("a.x", {1: 3}, sd=0.2, noise="log-normal").observe("a.k", 2, sd=1, noise="laplace")
    joint = joint.observe("b.Na/K", {45: 1}, sd=2, noise="student-t", freedom=5, power=0.5)
    model = joint.to_pymc()
    point = Point(model)
    k, u, x, v, w, ratio = (point[name] for name in ("a.k", "a.u", "a.x", "b.v", "b.w", "b.Na%2FK"))
    [common] = (value for name, value in point.values.items() if name.startswith("ref.coupler"))
    expected = [
        normal(k, 1, 0.3),
        normal(u[3:], np.interp(TIMES[3:], given.times, given.values), [0.1, 0.2, 0.3]),
        normal(x[1:], x[:-1] + k * np.tanh(np.maximum(u[:-1], TIMES[1:])), 0.2 + 0.1 * abs(x[:-1])),
        normal(v, np.interp([0, 0.75, 1.5], TIMES, x) ** 2, 0.4),
        normal(ratio, (v > 1) * w, 0.5),
        normal(common, w, 0.2) + normal(k, common, 0.2),
        normal([2.5, 3], np.interp([0.75, 2], TIMES, x), [0.3, 0.5]),
        stats.lognorm(0.2, scale=x[2]).logpdf(3) + stats.laplace(k, 1).logpdf(2),
        stats.t(5, ratio[1], 2).logpdf(1) / 2,
    ]
    assert point.log_density == pytest.approx(np.hstack(expected).sum(), rel=1e-12) and not point.scans
    assert [x[0], *u[:3]] == pytest.approx([2, 1, 1.5, 2])
    assert (model.named_vars_to_dims["a.x"], model.coords["time_b"]) == (("time",), (0, 45, 90))


def test_a_deterministic_loop_across_clocks_and_substeps_is_a_scan():
    inner = Inner(first={"mean": 1}, mean="`~x`[t-1] + 0.1*(k*sin(u) - `~x`[t-1])", sd=0, substeps=3)
    variables = {"k": parameter(2, 0.3), "u": Variable(role="input"), "~x": inner, "x": Variable(mean="`~x`", sd=0)}
    y = Variable(first=[{"mean": 0.5}, {"mean": 1}], mean="0.5*y[t-2] + v[t-1] + time", sd=1e-6)
    slow = Network("b", time=Clock(count=5, step=2), variables={"v": Variable(role="input"), "y": y})
    couplers = [Drive("a.u", "b.y", sd=0), Drive("b.v", "a.x", sd=0)]
    joint = Metamodel([Network("a", variables=variables), slow], time=Clock(count=9), couplers=couplers)
    point = Point(joint.observe("a.x", {7.5: 1}, sd=0.1).to_pymc(), gradient=True)

    k, noise, x, y = point["a.k"], point["b.y, noise"], [1.0], []
    for step in range(5):
        y.append(([0.5, 1][step] if step < 2 else 0.5 * y[-2] + x[-1] + 2 * step) + 1e-6 * noise[step])
        for part in range(1, 7) if step else ():
            x.append(x[-1] + 0.1 * (k * np.sin(y[-2] + part / 6 * (y[-1] - y[-2])) - x[-1]))
    np.testing.assert_allclose(np.hstack([point["a.x"], point["b.y"]]), [*x[::3], *y], rtol=1e-12)
    expected = normal(k, 2, 0.3) + normal(noise).sum() + normal(1, (x[21] + x[24]) / 2, 0.1)
    assert point.log_density == pytest.approx(expected, rel=1e-12) and point.scans
    point.check_gradient()


@pytest.mark.parametrize("seed", [3, 4])
def test_the_mode_of_a_random_linear_metamodel_is_the_exact_mean(seed):
    joint = RandomMetamodel(seed).metamodel
    point, posterior = Point(joint.to_pymc(), gradient=True), joint.infer()
    ends = np.cumsum([x.size for x in point.point.values()])

    def at(vector):
        parts = zip(point.point.items(), np.split(vector, ends[:-1]), strict=True)
        return point.function({name: part.reshape(x.shape) for (name, x), part in parts})

    slope = at(np.zeros(ends[-1]))[-1]
    curvature = np.array([at(unit)[-1] - slope for unit in np.eye(ends[-1])])
    vector = np.zeros(ends[-1])
    for _ in range(5):  # tight agreements cost each of Newton's steps some digits
        vector -= np.linalg.solve(curvature, at(vector)[-1])
    mode = dict(zip(point.values, at(vector)[1:], strict=False))
    for name in (series.name for series in joint.graph.shown):
        np.testing.assert_allclose(mode[name], posterior.mean(name), rtol=1e-6, atol=1e-6 * np.max(posterior.sd(name)))


class Decay(Source):
    def __call__(self, arguments):
        return {"course": arguments[:, :1] * np.exp(-arguments[:, 1:] * TIMES), "fit": -np.prod(arguments, axis=1)}


def test_priors_terms_and_computed_results():
    given = {
        "a": (
            priors.LogNormal(2, 0.5, upper=4),
            lambda x: stats.lognorm(0.5, scale=2).logpdf(x) - np.log(0.9171714809983),
        ),
        "b": (priors.LogUniform(0.1, 10), stats.loguniform(0.1, 10).logpdf),
        "c": (priors.Normal(1, 2, lower=0), stats.truncnorm(-0.5, np.inf, 1, 2).logpdf),
        "d": (priors.Laplace(1, 2), stats.laplace(1, 2).logpdf),
        "e": (priors.Uniform(-1, 3), stats.uniform(-1, 4).logpdf),
        "f": (priors.LogLaplace(2, 0.5), stats.loglaplace(2, scale=2).logpdf),
        "g": (priors.HalfNormal(2), stats.halfnorm(scale=2).logpdf),
        "h": (priors.HalfCauchy(2), stats.halfcauchy(scale=2).logpdf),
        "i": (stats.gamma(3, scale=2), stats.gamma(3, scale=2).logpdf),
    }
    source, arguments = Decay(), (Name("a"), 2 * Name("b"))
    variables = {name: Variable(prior=prior) for name, (prior, _) in given.items()}
    variables["y"] = Variable(mean=source.term("course", *arguments) + tabulated(TIMES**2), sd=0)
    joint = Metamodel([Fitted("m", time=CLOCK, variables=variables, terms={"data": source.term("fit", *arguments)})])
    point = Point(joint.observe("m.y", {1: 2}, sd="m.g").to_pymc(), gradient=True)
    a, b = point["m.a"], 2 * point["m.b"]
    np.testing.assert_allclose(point["m.y"], y := a * np.exp(-b * TIMES) + TIMES**2)
    expected = sum(density(point[f"m.{name}"]) for name, (_, density) in given.items())
    assert point.log_density == pytest.approx(expected - a * b + normal(2, y[2], point["m.g"]), rel=1e-9)
    point.check_gradient()


def test_switches_are_summed_out():
    switch = Switch(states={"off": {"c": 0}, "on": {"c": 2}}, prior={"off": 0.3, "on": 0.7})
    variables = {"k": parameter(1, 1), "x": Variable(mean="c*k", sd="c/4")}
    point = Point(
        Metamodel([Network("m", switches={"s": switch}, variables=variables)]).observe("m.x", 1, sd=1).to_pymc()
    )
    k, noise = point["m.k"], point["m.x, noise"]
    x = np.array([0, 2 * k + noise / 2])
    logs = np.log([0.3, 0.7]) + normal(1, x)
    assert point.log_density == pytest.approx(normal(k, 1) + normal(noise) + logsumexp(logs))
    state = int(point["choice of switches"] > np.exp(logs[0] - logsumexp(logs)))
    assert (point["m.s"], point["m.x"]) == pytest.approx((state, x[state]))


def test_exact_observations_take_the_place_of_noisy_variables():
    walk = Network("a", variables={"x": Variable(first={"mean": 0}, mean="x[t-1]", sd=1, unit="mM")})
    other = Network("b", variables={"u": Variable(role="input", unit="uM"), "y": Variable(mean="u/500", sd=0)})
    joint = Metamodel([walk, other], time=CLOCK, couplers=[Agree("b.u", "a.x", sd=0, timescale=1)])
    point = Point(joint.observe("a.x", {1: 3}, sd=0).observe("b.y", {2: 1}, sd=1).to_pymc())
    x = point["a.x"]
    np.testing.assert_allclose([x[2], *point["b.u"]], [3, *(1000 * x)])
    assert point.log_density == pytest.approx(normal(np.diff(x, prepend=0)).sum() + normal(1, 2 * x[4]))


def test_a_flat_input_starts_near_what_it_agrees_with():
    source = Network("a", variables={"x": Variable(mean=5, sd=1, unit="nM")})
    other = Network("b", variables={"u": Variable(role="input", unit="M")})
    for members in (("a.x", "b.u"), ("b.u", "a.x")):
        point = Point(Metamodel([source, other], couplers=[Agree(*members, sd="1 nM")]).to_pymc())
        assert point["b.u"] == pytest.approx(5e-9, abs=2e-9)


def test_what_has_no_pymc_form_is_refused():
    model = Network("a", variables={"k": parameter(1, 1), "y": Variable(mean="k^2", sd=0), "u": Variable(role="input")})
    with pytest.raises(InputError, match=r"evidence\.0: evidence on a\.y is exact.*Give it an sd above 0"):
        Metamodel([model], couplers=[Set("a.u", value=1)]).observe("a.y", 1, sd=0).to_pymc()
    with pytest.raises(InputError, match=r"a\.u has no prior"):
        Metamodel([model]).to_pymc()
    other = Network("b", variables={"u": Variable(role="input")})
    with pytest.raises(InputError, match=r"couplers\.0: with a trust below 1"):
        Metamodel([model, other], couplers=[Drive("b.u", "a.y", sd=1, trust=0.5), Set("a.u", value=1)]).to_pymc()


def test_nutpie_finds_the_posterior_of_both_engines():
    """Two independent parts, one linear and one not, share one compilation."""
    import nutpie

    switch = Switch(states={"low": {"c": 0}, "high": {"c": 1e-9}})
    x = Variable(first={"mean": 0}, mean="0.8*x[t-1] + k", sd=1e-9)
    linear = Network(
        "a", switches={"s": switch}, variables={"k": parameter(1e-9, 1e-9), "x": x, "y": Variable(mean="x + c", sd=0)}
    )
    y = Variable(first={"mean": 1}, mean="y[t-1] + k*y[t-1]*(1 - y[t-1]/5)", sd=0)
    curved = Network("b", variables={"k": Variable(prior=priors.LogNormal(0.5, 0.5), role="parameter"), "y": y})
    parts = [
        Metamodel([linear], time=CLOCK).observe("a.y", {0: 2e-9, 1.25: 5e-9, 2.5: 8e-9}, sd=1e-9),
        Metamodel([curved], time=CLOCK).observe("b.y", {1: 2.4, 2.5: 4.2}, sd=0.2, noise="log-normal"),
    ]
    joint = Metamodel([linear, curved], time=CLOCK, evidence=[part.evidence[0] for part in parts])
    model = joint.to_pymc()
    drawn = nutpie.sample(nutpie.compile_pymc_model(model), draws=2000, chains=2, seed=0, progress_bar=False).posterior
    exact, nonlinear = (part.infer() for part in parts)
    assert exact.engine == "exact" != nonlinear.engine
    assert float(drawn["a.s"].mean()) == pytest.approx(exact.probabilities("a.s")["high"], abs=0.04)
    for posterior, name in ((exact, "a.k"), (exact, "a.x"), (exact, "a.y"), (nonlinear, "b.k"), (nonlinear, "b.y")):
        mean, sd = drawn[name].mean(("chain", "draw")), drawn[name].std(("chain", "draw"))
        assert (abs(mean - posterior.mean(name)) <= 0.12 * sd + 1e-14).all()
        np.testing.assert_allclose(sd, posterior.sd(name), rtol=0.1, atol=1e-14)
