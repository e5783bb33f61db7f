import numpy as np
import pytest
from scipy.special import entr, softmax
from scipy.stats import norm

from couplers import Agree, Drive
from metamodel import Candidate, Clock, Diagnostic, InputError, LogNormal, Metamodel, Network, Switch, Variable

TIMES = np.arange(11.0)


def normal(mean, sd, **fields):
    return Variable(mean=mean, sd=sd, static=True, role="parameter", **fields)


def bump():
    """x = a + b*time*exp(-time/4) + noise, which a second model reads with an offset of its own."""
    x = Variable(mean="a + b*time*exp(-time/4)", sd=0.1, unit="mM")
    body = Network("body", variables={"a": normal(10, 0.3), "b": normal(1, 2), "x": x})
    read = {"c": normal(0, 1), "u": Variable(role="input", unit="mM"), "y": Variable(mean="u + c", sd=0, unit="mM")}
    drive = Drive("sensor.u", "body.x", sd=0)
    return Metamodel([body, Network("sensor", variables=read)], time=Clock(count=11, unit="min"), couplers=[drive])


def by_hand(times, sd, known=(0, 1, 2), offset=0):
    """The bits about some of a, b and c from x or y at these times, and the sds after."""
    prior, times = np.diag([0.3, 2, 1]) ** 2, np.array(times, float)
    rows = np.column_stack([np.ones(len(times)), times * np.exp(-times / 4), np.full(len(times), offset)])
    noise = 0.01 * (times[:, None] == times) + sd**2 * np.eye(len(times))
    after = np.linalg.inv(np.linalg.inv(prior) + rows.T @ np.linalg.solve(noise, rows))
    own = np.ix_(known, known)
    return np.log2(np.linalg.det(prior[own]) / np.linalg.det(after[own])) / 2, np.sqrt(np.diag(after))[list(known)]


def decay(width=0.6):
    variables = {
        "k": Variable(prior=LogNormal(0.3, width), role="parameter"),
        "size": Variable(prior=LogNormal(5, 0.3), role="parameter"),
        "x": Variable(mean="size*exp(-k*time)", sd=0),
    }
    return Metamodel([Network("m", variables=variables)], time=Clock(count=11))


def decay_by_quadrature(times, sd, log=False, runs=400):
    """For simulated data: the bits about k and size, those about k alone, and the sd of k after."""
    rng, line = np.random.default_rng(1), np.linspace(-4.5, 4.5, 181)
    k, size = 0.3 * np.exp(0.6 * line)[:, None], 5 * np.exp(0.3 * line)
    scale, prior = np.log if log else np.asarray, softmax(-(line**2) / 2)
    curves = scale(size[:, None] * np.exp(-k[..., None] * np.array(times)))
    found, shares = [], (np.arange(runs) + 0.5) / runs
    for one, other in zip(norm.ppf(shares), norm.ppf(rng.permutation(shares)), strict=True):
        data = scale(5 * np.exp(0.3 * other - 0.3 * np.exp(0.6 * one) * np.array(times)))
        misfit = (((data + sd * rng.normal(size=len(times)) - curves) / sd) ** 2).sum(axis=-1)
        after = softmax(-(misfit + line[:, None] ** 2 + line**2) / 2)
        own = after.sum(axis=1)
        gains = 2 * entr(prior).sum() - entr(after).sum(), entr(prior).sum() - entr(own).sum()
        found.append((*np.divide(gains, np.log(2)), own @ k[:, 0] ** 2 - (own @ k[:, 0]) ** 2))
    both, alone, variance = np.mean(found, axis=0)
    return both, alone, np.sqrt(variance)


@pytest.fixture(scope="module")
def linear():
    return bump().infer()


@pytest.fixture(scope="module")
def curved():
    return decay().infer()


@pytest.mark.parametrize(("about", "known"), [(None, (0, 1, 2)), ("body.b", (1,)), ("body", (0, 1))])
def test_a_linear_graph_has_the_closed_form(linear, about, known):
    together = Candidate("sensor.y", sd=0.5, time=[0, 4, "240 s"], together=True, name="course")
    ranking = linear.measure_next([Candidate("body.x", sd="200 uM"), together], about=about)
    table = ranking.table(every_time=True).set_index("measurement")
    assert ranking.method == "exact"
    assert table.bits.is_monotonic_decreasing
    expected = {f"body.x at {time:g} min": by_hand([time], 0.2, known) for time in TIMES}
    for label, (bits, sds) in (expected | {"course": by_hand([0, 4, 4], 0.5, known, 1)}).items():
        assert table.bits[label] == pytest.approx(bits, abs=1e-10)
        assert ranking.targets(label).sort_values("target").sd_after.to_numpy() == pytest.approx(sds)
    assert set(ranking.table().measurement) == {"body.x at 4 min", "course"}


def test_any_variable_can_be_the_target(linear):
    def bits(about):
        return linear.measure_next(Candidate("body.x", sd=0.2, time=4), about=about).table().bits[0]

    everything = np.log2(1 + (linear.sd("body.x", 4) / 0.2) ** 2) / 2
    assert [bits("body.x"), bits(("body.x", 4)), bits(["body.x", "sensor.u"])] == pytest.approx([everything] * 3)
    assert bits(("body.a", "body.b")) == pytest.approx(by_hand([4], 0.2)[0])
    assert bits("sensor.c") == pytest.approx(0, abs=1e-12)


def test_the_best_set_avoids_what_is_known_by_then(linear):
    ranking = linear.measure_next({"body.x": 0.2}, about="body")
    best = ranking.best(2)
    assert list(best.measurement) == ["body.x at 4 min", "body.x at 0 min"]
    assert list(best.bits) == pytest.approx([by_hand([4], 0.2)[0], by_hand([4, 0], 0.2)[0]])
    assert ranking.targets(best.measurement).sd_after.max() == pytest.approx(by_hand([4, 0], 0.2)[1][:2].max())


def test_the_best_measurement_narrows_a_linear_target_as_predicted():
    joint = bump().observe("sensor.y", {0: 10.4, 9: 12.0}, sd=0.3)
    posterior = joint.infer()
    ranking = posterior.measure_next({"body.x": 0.2, "sensor.y": 0.2}, about="body.b")
    best, predicted, errors = ranking.table().iloc[0], ranking.targets().sd_after[0], []
    truths, rng = posterior.draws(300), np.random.default_rng(0)
    for value, truth in zip(truths[best.variable].sel(time=best.time).values, truths["body.b"].values, strict=True):
        after = joint.observe(best.variable, {best.time: value + 0.2 * rng.normal()}, sd=0.2).infer()
        errors.append(after.mean("body.b") - truth)
    assert after.sd("body.b") == pytest.approx(predicted)
    assert np.std(errors) == pytest.approx(predicted, rel=0.12)
    assert predicted < 0.5 * posterior.sd("body.b")


def test_the_best_measurement_narrows_a_nonlinear_target_as_predicted():
    joint = decay().observe("m.x", {0: 5.5}, sd=0.5)
    posterior = joint.infer()
    ranking = posterior.measure_next({"m.x": 0.3}, about="m.k")
    best, predicted = ranking.table().iloc[0], ranking.targets().sd_after[0]
    values = posterior.draws(4000)["m.x"].sel(time=best.time) + 0.3 * np.random.default_rng(0).normal(size=4000)
    # The few low values leave most of the variance, so the strata are finer there.
    edges = np.linspace(0, 1, 13) ** 2
    results = np.quantile(values, (edges[1:] + edges[:-1]) / 2)
    variances = [joint.observe("m.x", {best.time: value}, sd=0.3).infer().sd("m.k") ** 2 for value in results]
    assert np.sqrt(np.diff(edges) @ variances) == pytest.approx(predicted, rel=0.12)
    assert predicted < 0.6 * posterior.sd("m.k")


@pytest.mark.parametrize(("times", "sd"), [([4], 0.2), ([3], "10 %"), ([0, 1, 2, 4, 6, 10], 0.3)])
def test_log_normal_parameters_agree_with_quadrature(curved, times, sd):
    both, alone, after = decay_by_quadrature(times, *((0.1, True) if sd == "10 %" else (sd,)))
    candidate = Candidate("m.x", sd=sd, time=times, together=True)
    about_all, about_k = curved.measure_next(candidate), curved.measure_next(candidate, about="m.k")
    assert about_all.method == "draws"
    assert about_all.table().bits[0] == pytest.approx(both, rel=0.08)
    assert about_k.table().bits[0] == pytest.approx(alone, rel=0.15)
    assert about_k.targets().sd_after[0] == pytest.approx(after, rel=0.15)


def test_many_targets_gain_nothing_from_chance():
    rates = {f"k{index}": Variable(prior=LogNormal(1, 0.4), role="parameter") for index in range(27)}
    x = Variable(mean="*".join(rates), sd=0, static=True)
    model = Network("m", variables=rates | {"x": x, "noise": Variable(mean=0, sd=1)})
    posterior = Metamodel([model], time=Clock(count=50)).infer()
    course = Candidate("m.noise", sd=0.5, together=True, name="course")
    ranking = posterior.measure_next([Candidate("m.x", sd="20 %"), Candidate("m.noise", sd=0.5), course])
    table = ranking.table().set_index("candidate")
    assert table.bits["m.x"] == pytest.approx(np.log2(1 + 27 * 0.4**2 / 0.2**2) / 2, abs=0.08)
    assert table.bits["m.noise"] < 0.03
    assert table.bits["course"] < 0.15
    assert table.sd_ratio["course"] > 0.98
    assert ranking.targets().sd_ratio.mean() == pytest.approx(0.983, abs=0.005)


def test_an_inferred_switch():
    switch = Switch(states={"low": {"level": 0}, "high": {"level": 6}})
    variables = {"a": normal(0, 1), "x": Variable(mean="a + level", sd=0, static=True)}
    posterior = Metamodel([Network("m", variables=variables, switches={"s": switch})]).infer()
    y = np.linspace(-8, 14, 4001)
    each = norm.pdf(y, [[0], [6]], np.hypot(1, 0.5))
    mixed, step = each.mean(axis=0), y[1] - y[0]
    state = (entr(mixed).sum() - entr(each[0]).sum()) * step / np.log(2)
    doubt = each.prod(axis=0) / (2 * mixed) ** 2 @ mixed * step

    ranking = posterior.measure_next({"m.x": 0.5}, about=["m.a", "m.s"])
    sds = ranking.targets().set_index("target").sd_after
    assert ranking.table().bits[0] == pytest.approx(state + np.log2(5) / 2, abs=0.08)
    assert sds["m.a"] == pytest.approx(np.sqrt(0.2 + 4.8**2 * doubt), rel=0.08)
    assert sds["m.s = high"] < 0.1
    assert posterior.measure_next({"m.x": 0.5}, about="m.s").table().bits[0] == pytest.approx(state, abs=0.05)


def test_a_best_set_from_draws(curved):
    best = curved.measure_next({"m.x": 0.3}).best(2)
    times = [float(label.split()[-1]) for label in best.measurement]
    assert min(times) == 0
    assert best.bits[1] == pytest.approx(decay_by_quadrature(times, 0.3)[0], rel=0.08)


def sides_by_hand(one, other):
    """The bits about which of two normals a value came from."""
    y = np.linspace(-30, 30, 60001)
    each = np.array([norm.pdf(y, *one), norm.pdf(y, *other)])
    return (entr(each.mean(axis=0)).sum() - entr(each).sum() / 2) * (y[1] - y[0]) / np.log(2)


def test_the_two_sides_of_a_conflict_have_the_closed_form():
    variables = {"k": normal(0, 1), "idle": normal(0, 1), "x": Variable(mean="2*k", sd=0.5, static=True)}
    posterior = Metamodel([Network("m", variables=variables)]).observe("m.k", 4, sd=0.5).infer()
    candidates = [Candidate("m.idle", sd=0.1), Candidate("m.x", sd=3)]
    for source, means in (("prior of m.k", (0, 8)), ("evidence on m.k", (8, 0))):
        assert source in set(posterior.conflicts().source)
        best, idle = posterior.measure_next(candidates, conflict=source).table().itertuples()
        assert (best.if_source_right, best.if_rest_right) == pytest.approx(means, abs=1e-9)
        assert best.bits == pytest.approx(sides_by_hand((0, np.sqrt(13.25)), (8, np.sqrt(10.25))), abs=1e-4)
        assert (idle.bits, idle.chance_right) == pytest.approx((0, 0.5), abs=1e-9)


def test_a_conflict_over_time_is_settled_where_the_sides_differ_most():
    course = 10 + 9 * TIMES * np.exp(-TIMES / 4) + 0.3 * np.random.default_rng(0).normal(size=11)
    joint = bump().observe("body.b", 1, sd=0.2).observe("sensor.y", list(course), sd=0.3, name="sensor")
    ranking = joint.infer().measure_next({"body.x": 3, "body.a": 1}, conflict="sensor")
    best = ranking.table().iloc[0]
    assert best.measurement == "body.x at 4 min"
    assert best.if_rest_right == pytest.approx(10 + 4 / np.e, abs=0.6)
    assert best.if_source_right > 18
    assert ranking.best(2).bits.is_monotonic_increasing
    assert "sensor or the rest" in ranking.verdict()


@pytest.mark.parametrize("coupler", [Agree("a.x", "b.x", sd=0.2), Drive("b.x", "a.x", sd=0.2)])
def test_a_coupler_can_be_the_source(coupler):
    one, other = (Network(name, variables={"x": Variable(mean=mean, sd=1)}) for name, mean in (("a", 0), ("b", 8)))
    posterior = Metamodel([one, other], couplers=[coupler]).infer()
    worst = posterior.conflicts().iloc[0]
    best = posterior.measure_next({"a.x": 0.5}, conflict=worst.source).table().iloc[0]
    assert worst.verdict == "conflict"
    assert best.if_rest_right == pytest.approx(0, abs=1e-9)
    assert best.if_source_right == pytest.approx(4 if coupler.kind == "agree" else 8)


def test_a_nonlinear_conflict():
    posterior = decay(0.2).observe("m.x", {0: 5, 1: 2.3, 2: 1.0}, sd=0.1).infer()
    ranking = posterior.measure_next({"m.x": 0.3, "m.size": 0.3}, conflict="prior of m.k")
    best = ranking.table().iloc[0]
    assert (ranking.method, best.variable) == ("tangent", "m.x")
    assert best.if_source_right > best.if_rest_right + 0.5
    assert best.bits > 0.5


def test_the_section_shows_names_as_text_and_any_failure():
    posterior = bump().infer()
    posterior.solution.diagnostics = [Diagnostic("rounding error", 1.0, 0.1, "")]
    ranking = posterior.measure_next([Candidate("body.x", sd=0.2, name="$x$"), Candidate("sensor.c", sd=1)])
    section = ranking.section(best=2)
    assert section.text.startswith("Measure $x$ at 4 min.")
    assert "failed" in section.text
    assert all(b"$x$" in figure.canvas.svg and b"failed" in figure.canvas.svg for figure in section.figures)
    assert [set(table.numbers.diagnostics) for table in section.tables] == [{"failed"}] * 3


@pytest.mark.parametrize(
    ("candidates", "options", "message"),
    [
        ({}, {}, "expected a list of Candidates"),
        ("body.x", {}, "expected a list of Candidates"),
        ({"body.z": 1}, {}, "unknown variable 'body.z'"),
        ({"body.x": 0}, {}, "candidates.0.sd: expected a number above 0"),
        ({"body.x": "1 min"}, {}, "cannot convert min to mM"),
        ({"body.b": "10 %"}, {}, "body.b may well be 0 or less"),
        (Candidate("body.x", sd="1 mM", scale="log"), {}, "sd of the logarithm"),
        (Candidate("body.x", sd=1, time=2.5), {}, "no slice at time 2.5"),
        (Candidate("body.a", sd=1, time=2), {}, "is static"),
        ({"body.x": 1}, {"about": "bodi"}, "Did you mean 'body'"),
        ({"body.x": 1}, {"about": ("body.a", "body.bb")}, "Did you mean 'body.b'"),
        ({"body.x": 1}, {"about": []}, "nothing to learn"),
        ({"body.x": 1}, {"about": "body", "conflict": "prior of body.a"}, "not both"),
        ({"body.x": 1}, {"conflict": "prior of a"}, "Did you mean 'prior of body.a'"),
        ({"body.x": 1}, {"conflict": "prior of body.a"}, "no two sides"),
    ],
)
def test_bad_input_is_refused(linear, candidates, options, message):
    with pytest.raises(InputError, match=message):
        linear.measure_next(candidates, **options)


def test_a_low_trust_is_pointed_out():
    one, other = (Network(name, variables={"x": normal(0, 1)}) for name in "ab")
    joint = Metamodel([one, other], couplers=[Agree("a.x", "b.x", sd=0.1, trust="one-way")]).observe("b.x", 6, sd=0.1)
    posterior = joint.infer()
    for options in ({}, {"conflict": "evidence on b.x"}):
        assert "assumes two-way trust" in posterior.measure_next({"a.x": 1}, **options).verdict()


if __name__ == "__main__":
    posteriors = [decay().infer(seed=seed) for seed in range(4)]
    for times, sd in [([4], 0.2), ([3], "10 %"), ([1], 0.02), ([0, 1, 2, 4, 6, 10], 0.3)]:
        both, _, after = decay_by_quadrature(times, *((0.1, True) if sd == "10 %" else (sd,)), runs=1000)
        candidate = Candidate("m.x", sd=sd, time=times, together=True)
        bits = [own.measure_next(candidate, seed=seed).table().bits[0] for seed, own in enumerate(posteriors)]
        narrowed = [own.measure_next(candidate, about="m.k", seed=seed) for seed, own in enumerate(posteriors)]
        print(times, sd, f"{both:.2f}", np.round(bits, 2), f"{after:.3f}", end=" ")
        print(np.round([ranking.targets().sd_after[0] for ranking in narrowed], 3))
