import numpy as np
import pytest
from curved_models import curved
from scipy import stats

from couplers import Agree, Drive, Pool
from metamodel import Clock, InputError, LogNormal, Metamodel, Network, Normal, Ode, State, Uniform, Variable
from metamodel.formulas import Name, Source
from metamodel.networks import Fitted


def parameter(prior):
    return Variable(prior=prior, role="parameter")


def p_values(posterior):
    return posterior.conflicts().set_index("source").p_alone.sort_index()


def two_sided(z):
    return 2 * stats.norm.sf(abs(z))


@pytest.mark.parametrize("trust", [1, 0.5, 0])
def test_a_metamodel_that_is_linear_in_logarithms_has_the_tests_of_that_one(trust):
    def joint(prior, mean, coupled, observed, **noise):
        a = Network("a", variables={"k": parameter(prior)})
        b = Network("b", trust=trust, variables={"k": parameter(prior), "y": Variable(mean=mean, sd=0)})
        result = Metamodel([a, b], couplers=[Agree("a.k", "b.k", sd=0.3, scale=coupled)])
        return (
            result.observe("a.k", observed(1), sd=0.2, **noise).observe("b.y", observed(4.5), sd=0.1, **noise).infer()
        )

    exact = joint(Normal(0, 3), "2*k", "linear", float)
    drawn = joint(LogNormal(1, 3), "k^2", "log", np.exp, noise="log-normal")
    np.testing.assert_allclose(p_values(drawn), p_values(exact), rtol=0.05)
    assert list(drawn.conflicts().columns) == list(exact.conflicts().columns)
    assert set(drawn.conflicts().query("kind != 'parameter'").verdict) == {"conflict"}


def test_a_bias_in_log_normal_data_is_one_of_their_logarithms():
    def joint(mean, values, **noise):
        model = Network("m", variables={"k": parameter(Normal(0, 0.1)), "y": Variable(mean=mean, sd=0)})
        return Metamodel([model], time=Clock(step=1, count=20)).observe("m.y", list(values), sd=0.5, **noise).infer()

    logs = np.arange(20) + 0.5 * np.random.default_rng(0).normal(size=20) + 0.4
    drawn, exact = joint("exp(k + time)", np.exp(logs), noise="log-normal"), joint("k + time", logs)
    np.testing.assert_allclose(p_values(drawn), p_values(exact), rtol=0.01)


def test_a_solver_is_differenced_and_its_working_variables_are_no_groups():
    times, clock = np.arange(1, 7.0), Clock(step=1, count=7)
    data = dict(zip(times, 5 * np.exp(-0.8 * times) + 0.05 * np.random.default_rng(0).normal(size=6), strict=True))
    priors = {"k": LogNormal(0.3, 0.3), "x0": Uniform(2, 9)}
    solved = Ode("m", parameters=priors, states={"x": State("x0", "-k*x")})
    variables = {name: parameter(prior) for name, prior in priors.items()}
    stated = Network("m", variables=variables | {"x": Variable(mean="x0*exp(-k*time)", sd=0)})
    one, other = (Metamodel([model], time=clock).observe("m.x", data, sd=0.05).infer() for model in (solved, stated))
    assert list(p_values(one).index) == ["evidence on m.x", "prior of m.k", "prior of m.x0"]
    np.testing.assert_allclose(p_values(one), p_values(other), rtol=0.03)
    assert one.conflicts().set_index("source").verdict["prior of m.k"] == "conflict"


@pytest.mark.parametrize(("noise", "family"), [("student-t", stats.t(3)), ("laplace", stats.laplace())])
def test_heavy_tails_are_judged_as_such(noise, family):
    model = Network("m", variables={"x": Variable(mean=1, sd=0.001)})
    posterior = Metamodel([model]).observe("m.x", 1 + 2 * 4.5, sd=2, noise=noise).infer()
    assert p_values(posterior)["evidence on m.x"] == pytest.approx(2 * family.sf(4.5), rel=0.01)


class Likelihood(Source):
    def __call__(self, arguments):
        return {"own": stats.norm(0.5, 0.1).logpdf(np.log(arguments[:, 0]))}


def test_the_data_of_a_calibrated_model_are_one_group():
    term = Likelihood().term("own", Name("k"))
    model = Fitted("m", variables={"k": parameter(LogNormal(1, 1))}, terms={"calibration": term})
    found = Metamodel([model]).observe("m.k", np.exp(1), sd=0.1, noise="log-normal").infer().conflicts()
    row = found.set_index("source").loc["calibration of m"]
    assert (row.kind, row.verdict, row.freedom) == ("evidence", "conflict", 1)
    assert row.statistic == pytest.approx((1 / 1.01 - 0.5) ** 2 / (0.01 + 1 / 101), rel=0.1)


def test_a_pooled_prior_is_tested_as_the_pool():
    a, b = (
        Network(name, variables={"k": parameter(LogNormal(centre, 1))}) for name, centre in (("a", 1), ("b", np.e**2))
    )
    joint = Metamodel([a, b], couplers=[Pool("a.k", "b.k")]).observe("a.k", np.exp(3), sd=0.1, noise="log-normal")
    assert p_values(joint.infer())["evidence on a.k"] == pytest.approx(two_sided(2 / np.hypot(1, 0.1)), rel=0.02)


def test_a_nonlinear_driver_is_tested_against_the_model_s_own_value():
    a = Network("a", variables={"k": Variable(mean=3, sd=0.01)})
    b = Network("b", variables={"y": Variable(mean=5, sd=2)})
    found = p_values(Metamodel([a, b], couplers=[Drive("b.y", "a.k^2", sd=0)]).infer())
    assert found["drive of b.y against its own model"] == pytest.approx(two_sided(4 / np.hypot(2, 0.06)), rel=0.01)


def test_alarms_are_rare_without_a_fault_and_usual_with_one():
    def alarms(count, **options):
        return sum("conflict" in set(curved(seed, **options).infer().conflicts().verdict) for seed in range(count))

    assert alarms(16, width=3.0) <= 3
    assert alarms(4, prior_bias=-6.0, width=0.3) == 4


def test_the_coupling_coefficient_is_the_slope_at_the_likeliest_point():
    def joint(mean=2, value=4.4, trust=1):
        a = Network("a", variables={"x": Variable(mean=mean, sd=0.05, role="parameter")})
        b = Network("b", trust=trust, variables={"y": Variable(role="input")})
        return Metamodel([a, b], couplers=[Drive("b.y", "a.x^2", sd=0.1)]).observe(
            "b.y", value, sd=0.05, noise="log-normal"
        )

    def mean(prior, value):
        x, noise = np.meshgrid(np.linspace(1.7, 2.4, 400), np.linspace(-0.6, 0.6, 200))
        weights = stats.norm(prior, 0.05).pdf(x) * stats.norm(0, 0.1).pdf(noise)
        return np.average(x, weights=weights * stats.norm(np.log(value), 0.05).pdf(np.log(x * x + noise)))

    posterior = joint().infer()
    assert posterior.coupling("a.x", "a.x") == pytest.approx((mean(2.001, 4.4) - mean(2, 4.4)) / 0.001, rel=0.05)
    assert posterior.coupling("a.x", "b.y") == pytest.approx((mean(2, 4.401) - mean(2, 4.4)) / 0.001, rel=0.05)
    with pytest.raises(InputError, match="two-way trust"):
        joint(trust=0).infer().coupling("a.x", "a.x")
