import numpy as np
import pytest
from scipy.integrate import solve_ivp

from couplers import Agree, Drive
from metamodel import Clock, InputError, Metamodel, Network, Ode, Variable
from metamodel.inference.exact import System
from metamodel.networks import Fitted


def source(mean, clock, sd=0, **fields):
    return Network("a", time=clock, variables={"x": Variable(mean=mean, sd=sd, **fields)})


def read(formula, model, clock, **fields):
    """The posterior of a reference with this mean."""
    joint = Metamodel([model], time=clock, references={"r": Variable(mean=formula, sd=0, **fields)})
    posterior = joint.infer()
    assert posterior.engine == "exact"
    return posterior.marginal("ref.r")


def weights(times, start, stop):
    """The integral of each slice's tent function, on a grid that holds every kink."""
    grid = np.unique(np.clip([start, stop, *times], start, stop))
    return np.array([np.trapezoid(np.interp(grid, times, tent), grid) for tent in np.eye(len(times))])


@pytest.mark.parametrize("seed", range(12))
def test_a_window_is_that_of_the_linear_interpolation_on_any_two_clocks(seed):
    rng = np.random.default_rng(seed)
    own = Clock(start=-rng.choice([0, 0.7]), step=rng.choice([0.25, 1, 3.3]), count=45, unit="min")
    clock = Clock(step=rng.choice([20, 60, 77]), count=8, unit="s")
    length, model = rng.choice([0.4, 1, 2.5]), source("sin(time)", own, sd="1 + time^2/50", unit="mM")
    means, sds, ends = np.sin(own.times), 1 + own.times**2 / 50, clock.times / 60
    moving = np.array([weights(own.times, max(own.start, end - length), end) for end in ends])
    point = [np.interp(ends, own.times, tent) for tent in np.eye(own.count)]
    spans = moving.sum(axis=1, keepdims=True)
    start, stop = np.sort(rng.uniform(0, 9, 2))
    cases = {
        (f"integral(a.x, {length}[min])", "mM*min"): moving,
        (f"average(a.x, {length}[min])", "uM"): 1000 * np.where(spans, moving / spans.clip(1e-9), np.transpose(point)),
        ("integral(a.x)", "mM*s"): [60 * weights(own.times, own.start, end) for end in ends],
        (f"average(a.x, {start}[min], {stop}[min])", "mM"): [weights(own.times, start, stop) / (stop - start)] * 8,
    }
    for (formula, unit), expected in cases.items():
        found = read(formula, model, clock, unit=unit)
        assert found.mean == pytest.approx(expected @ means, abs=1e-8)
        assert found.sd == pytest.approx(np.linalg.norm(expected * sds, axis=1), abs=1e-8)


@pytest.mark.parametrize(
    ("formula", "unit", "expected"),
    [
        ("at(a.x, 2.5)", "mM", 8),
        ("at(a.x, 90[s]) - at(a.x, 0)", "uM", 3000),
        ("average(a.x, 4, 4)", "mM", 11),
        ("integral(a.x, 0, 10)", "mM*min", 130),
        ("integral(a.x - at(a.x, 0), 0, 10)", "mM*h", 100 / 60),
        ("integral(a.x, 0, 10)", "mg/L*min", 130 * 180),
        ("at(average(a.x, 2), 6)", "mM", 13),
        ("average(integral(a.x), 0, 1)", "mM*min", 2),
    ],
)
def test_a_static_variable_reads_a_stretch_of_time(formula, unit, expected):
    model = source("3 + 2*time", Clock(count=11, unit="min"), unit="mM", molar_mass=180)
    assert read(formula, model, None, unit=unit, static=True).mean == pytest.approx(expected)


def test_time_within_a_window_keeps_its_unit():
    model = source(1, Clock(step=10, count=61, unit="s"))
    found = read("average(a.x*time, 2[min])", model, Clock(count=11, unit="min"), unit="min")
    assert found.mean == pytest.approx([0, 0.5, *range(1, 10)])


@pytest.mark.parametrize("apart", [1, 100])
def test_windows_converge_at_second_order(apart):
    errors = []
    for step in (0.5, 0.25, 0.125):
        clock, own = (Clock(step=step / times, count=round(6 * times / step) + 1) for times in (1, apart))
        start = (clock.times - 1.3).clip(0)
        found = read("integral(a.x, 1.3)", source("cos(time)", own), clock).mean
        errors.append(abs(found - np.sin(clock.times) + np.sin(start)).max())
    assert np.log2(errors[:-1]) - np.log2(errors[1:]) == pytest.approx(2, abs=0.15)
    assert errors[-1] < 0.003 / apart**2


def stepped(name, clock, rate, gain, start):
    """x' = gain*u - rate*x by the trapezoid rule, which reads the present input as a converted ODE does."""
    half = clock.step / 2
    mean = f"({1 - half * rate}*x[t-1] + {half * gain}*(u + u[t-1]))/{1 + half * rate}"
    variables = {"u": Variable(role="input"), "x": Variable(first={"mean": start}, mean=mean, sd=0)}
    return Fitted(name, time=clock, variables=variables)


def test_a_loop_through_a_window_converges_with_clocks_100_times_apart():
    def rates(time, state):
        slow, fast, total = state
        return [-(total / time if time else fast) - 0.5 * slow, 5 * (slow - fast), fast]

    truth = solve_ivp(rates, (0, 4), [1, 1, 0], rtol=1e-10, atol=1e-12, t_eval=range(5)).y[0]
    errors = []
    for step in (0.025, 0.0125):
        slow, fast = (Clock(step=step / times, count=round(4 * times / step) + 1) for times in (1, 100))
        couplers = [Drive("slow.u", "average(fast.x, 10)", sd=0), Drive("fast.u", "slow.x", sd=0)]
        joint = Metamodel([stepped("slow", slow, 0.5, -1, 1), stepped("fast", fast, 5, 5, 1)], couplers=couplers)
        errors.append(abs(joint.infer().mean("slow.x", range(5)) - truth).max())
    assert np.log2(errors[0] / errors[1]) == pytest.approx(2, abs=0.2)
    assert errors[1] < 1e-4


def test_a_true_cycle_through_a_window_names_only_the_users_variables():
    own = {"u": Variable(role="input"), "x": Variable(first={"mean": 0}, mean="u", sd=1)}
    models = [Network(name, time=Clock(step=1 / n, count=n + 1), variables=own) for name, n in (("a", 1), ("b", 100))]
    with pytest.raises(InputError, match=r"cycle within one slice: ([ab]\.[ux] at time [\d.]+( → |\. )){5}Put a lag"):
        Metamodel(models, couplers=[Drive("a.u", "average(b.x, 1)", sd=0), Drive("b.u", "a.x", sd=0)]).infer()


def walk(clock):
    return Network("a", time=clock, variables={"x": Variable(first={"mean": 0, "sd": 1}, mean="x[t-1]", sd=0.3)})


def test_information_comes_back_through_a_window():
    clock, other = Clock(count=9), Network("b", variables={"mean": Variable(mean=4, sd=0.5)})
    agreement = Agree("b.mean", "average(a.x, 1.5, 7)", sd=0.1)
    posterior = Metamodel([walk(clock), other], couplers=[agreement]).infer()
    row, prior = weights(clock.times, 1.5, 7) / 5.5, 1 + 0.09 * np.minimum.outer(clock.times, clock.times)
    variance = row @ prior @ row + 0.25 + 0.02
    assert posterior.mean("a.x") == pytest.approx(prior @ row * 4 / variance)
    [test] = posterior.conflicts().itertuples()
    assert (test.statistic, test.freedom, test.verdict) == (pytest.approx(16 / variance), 1, "conflict")


def test_a_slow_variable_agrees_with_the_mean_of_a_fast_one():
    level = {"k": Variable(static=True, mean=0, sd=1), "x": Variable(mean="k + 9*sin(2*pi*time)", sd=0)}
    fast = Network("a", time=Clock(step=0.01, count=401), variables=level)
    slow = Network("b", time=Clock(start=1, count=4), variables={"x": Variable(mean=2, sd=0)})
    posterior = Metamodel([fast, slow], couplers=[Agree("average(a.x, 1)", "b.x", sd=1, timescale=1)]).infer()
    assert (posterior.mean("a.k"), posterior.sd("a.k")) == pytest.approx((4 / 3, 3**-0.5))


@pytest.mark.parametrize("formula", ["average(a.x, 0, 500)", "average(a.x, 100)"])
def test_a_window_carries_few_values_however_long_it_is(formula):
    clock = Clock(step=100, count=6)
    reference = Variable(mean=formula, sd=0, static=formula.count(",") == 2)
    joint = Metamodel([walk(Clock(count=501))], time=clock, references={"r": reference})
    assert System(joint.observe("a.x", 1, sd=1).observe("ref.r", 2, sd=1).graph).plan.passed.max() < 8


def test_windows_survive_a_file(tmp_path):
    other = Network("b", variables={"u": Variable(role="input"), "k": Variable(static=True, mean=1, sd=1)})
    joint = Metamodel(
        [walk(None), other],
        time=Clock(count=9, unit="min"),
        references={"area": Variable(mean="integral(a.x, 0, 480[s])", sd=0, static=True, unit="min")},
        couplers=[Drive("b.u", "average(a.x, 2[min])", sd=1), Agree("at(a.x, 3)", "b.k", sd=0.1)],
    )
    joint.write(tmp_path / "m.yaml")
    before, after = joint.infer().marginals(), Metamodel.read(tmp_path / "m.yaml").infer().marginals()
    assert after.equals(before)
    assert set(after.variable) == {"a.x", "b.u", "b.k", "ref.area"}
    joint.observe("ref.area", 3, sd=1).infer().report(tmp_path / "report.html")
    assert "ref.coupler" not in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("target", "formula", "message"),
    [
        ("b.k", "average(a.x, 2[min])", r"moves with time.*average\(a\.x, 0, 10\)"),
        ("b.k", "average(a.x, 0, 11[min])", "a.x runs from 0 to 10 min.*outside"),
        ("b.u", "at(b.k, 1)", "b.k has no slices"),
        ("b.k", "at(a.x, -1[s])", "outside"),
        ("b.k", "average(a.x, 5[min], 2[min])", "ends before it starts"),
        ("b.u", "average(a.x, 2)", r"count min and s\. Give the time a unit, as in 2\[min\]"),
        ("b.u", "average(a.x, 2[mM])", "cannot convert mM to min"),
        ("b.u", "integral(a.x)", r"joins integral\(a\.x\) \(mM\*s\) with b\.u \(mM\)"),
        ("b.u", "average(a.x[t-1], 2[s])", "holds the lag"),
        ("b.u", "average(own, 2[s])", "'own' is known only in the present"),
        ("b.u", "average(a.x)", r"expected average\(x, length\) or"),
        ("b.u", "average(a.x, 2 min)", r"such as 30 or 30\[min\], but found 'min'"),
        ("b.u", "average(a.x, b.k)", r"such as 30 or 30\[min\]"),
        ("b.u", "avrage(a.x, 2)", "Did you mean 'average'"),
    ],
)
def test_a_bad_window_names_the_fix(target, formula, message):
    variables = {"u": Variable(mean=0, sd=1, unit="mM"), "k": Variable(static=True, mean=0, sd=1, unit="mM")}
    models = [source(1, Clock(count=11, unit="min"), unit="mM"), Network("b", variables=variables)]
    with pytest.raises(InputError, match=message):
        Metamodel(models, time=Clock(count=5, unit="s"), couplers=[Drive(target, formula)])


def test_a_model_has_no_windows():
    with pytest.raises(InputError, match=r"variables\.x\.mean: average\(\) is only for the mean of a coupler"):
        source("average(x, 2[min])", Clock(count=3))
    with pytest.raises(InputError, match=r"integral\(\) is only for"):
        Ode("m", states={"x": {"initial": 1, "rate": "integral(x)"}})
