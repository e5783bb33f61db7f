import numpy as np
import pytest

from couplers import Agree, Drive
from metamodel import Clock, InputError, LogNormal, Metamodel, Network, Variable


def model(name, time=None, **variables):
    return Network(name, time=time, variables=variables)


def logs(posterior, *variables):
    draws = posterior.draws(4000, variables)
    assert not posterior.failure
    return np.log([draws[name].values for name in variables])


def test_formulas_agree_in_the_unit_of_the_first():
    a = model("a", x=Variable(mean=1, sd=1, unit="mM"), y=Variable(mean=1000, sd=1000, unit="uM"))
    b = model("b", x=Variable(mean=0.005, sd=0, unit="M"))
    posterior = Metamodel([a, b], couplers=[Agree(a["x"] + a["y"], "b.x", sd=1)]).infer()
    assert (posterior.mean("a.x"), posterior.mean("a.y"), posterior.engine) == pytest.approx((1.75, 1750, "exact"))


def test_a_name_with_signs_is_no_formula(tmp_path):
    models = [model(name, **{"Na/K": Variable(mean=mean, sd=1)}) for name, mean in (("a", 0), ("b", 2))]
    for members in (("a.Na/K", models[1]["Na/K"]), ("a.`Na/K`", 1 * models[1]["Na/K"])):
        Metamodel(models, couplers=[Agree(*members, sd=0)]).write(tmp_path / "m.yaml")
        assert Metamodel.read(tmp_path / "m.yaml").infer().mean("a.Na/K") == pytest.approx(1)


def test_a_ratio_is_a_pure_number_whatever_its_units():
    a = model("a", x=Variable(mean=2, sd=1, unit="mM"), y=Variable(mean=500, sd=0, unit="uM"))
    b = model("b", ratio=Variable(mean=10, sd=0))
    posterior = Metamodel([a, b], couplers=[Agree("a.x/a.y", "b.ratio", sd=2**0.5)]).infer()
    assert (posterior.mean("a.x"), posterior.sd("a.x")) == pytest.approx((3.5, 0.5**0.5), abs=0.04)


def test_ratios_agree_on_a_log_scale(tmp_path):
    a = model("a", x=Variable(prior=LogNormal(2, 0.6), unit="mM"), y=Variable(prior=LogNormal(500, 0.3), unit="uM"))
    b = model("b", share=Variable(prior=LogNormal(1000, 0.2), unit="%"))
    agreement = Agree(a["x"] / a["y"], "b.share", sd="10 %", scale="log")
    Metamodel([a, b], couplers=[agreement]).write(tmp_path / "m.yaml")
    drawn = logs(Metamodel.read(tmp_path / "m.yaml").infer(), "a.x", "a.y", "b.share")
    variances, row = np.array([0.36, 0.09, 0.04]), np.array([1, -1, -1])
    gain = variances * row / (variances.sum() + 0.02)
    assert drawn.mean(axis=1) == pytest.approx(np.log([2, 500, 1000]) + gain * np.log(10 / 4), abs=0.02)
    assert np.cov(drawn) == pytest.approx(np.diag(variances) - np.outer(gain, row * variances), abs=0.01)


def test_the_noise_of_a_drive_multiplies_on_a_log_scale():
    a, b = model("a", x=Variable(prior=LogNormal(2, 0.4), unit="mM")), model("b", u=Variable(role="input", unit="uM"))
    joint = Metamodel([a, b], time=Clock(count=2), couplers=[Drive("b.u", "a.x^2/1[mM]", sd=0.5, scale="log")])
    [drawn] = logs(joint.infer(), "b.u")
    assert drawn.mean(axis=0) == pytest.approx(np.log(4000), abs=0.06)
    assert np.cov(drawn.T) == pytest.approx(0.64 + 0.25 * np.eye(2), abs=0.07)


def test_a_window_holds_a_nonlinear_formula():
    k = Variable(prior=LogNormal(1, 0.3))
    a = model("a", Clock(step=0.02, count=101), k=k, x=Variable(mean="k*time", sd=0))
    b = model("b", area=Variable(prior=LogNormal(8, 0.1)))
    posterior = Metamodel([a, b], couplers=[Agree("integral(a.x^2, 0, 2)", "b.area", sd=0.1, scale="log")]).infer()
    [drawn] = logs(posterior, "a.k")
    precision = 1 / 0.09 + 4 / 0.03  # the integral is 8/3 k²
    assert (drawn.mean(), drawn.std()) == pytest.approx((2 * np.log(3) / 0.03 / precision, precision**-0.5), abs=0.006)


def static_and_dynamic(step):
    clock = Clock(step=step, count=round(60 / step), unit="min")
    return [model("a", k=Variable(mean=0, sd=1)), model("b", clock, x=Variable(mean=6, sd=0, role="input"))]


@pytest.mark.parametrize("step", [10, 1, 0.1])
@pytest.mark.parametrize("order", [("a.k", "b.x"), ("b.x", "a.k")])
def test_a_static_variable_agrees_with_a_dynamic_one_once_in_each_timescale(step, order):
    posterior = Metamodel(static_and_dynamic(step), couplers=[Agree(*order, sd=1, timescale="20 min")]).infer()
    assert posterior.sd("a.k") ** -2 == pytest.approx(1 + 3 / 2)


@pytest.mark.parametrize("step", [1, 0.1])
def test_a_drive_with_a_timescale_counts_once_in_it(step):
    joint = Metamodel(static_and_dynamic(step), couplers=[Drive("b.x", "a.k", sd=2, timescale="600 s")])
    assert joint.infer().sd("b.x") == pytest.approx(5**0.5)
    # The mean of a stationary Ornstein-Uhlenbeck process has the precision (1 + span/timescale)/sd².
    assert joint.observe("b.x", 1, sd=0).infer().sd("a.k") ** -2 == pytest.approx(1 + 7 / 4, rel=0.02 * step)


@pytest.mark.parametrize(
    ("coupler", "message"),
    [
        (Drive("b.u", "log(a.x)", sd=1), r"couplers\.0\.mean: joins a\.x \(mM\) with the pure number that log needs"),
        (Drive("b.u", "a.x*a.x", sd=1), r"\(mM\^2\) with b\.u"),
        (Drive("b.u", "a.x", sd="1 mM", scale="log"), r"couplers\.0\.sd: joins 1\[mM\] .* an sd on a log scale"),
        (Drive("a.x", "b.u", scale="log"), "'sd' is missing"),
        (Agree("a.x/b.u", "a.x", sd=1, timescale=1), r"joins a\.x \(mM\) with a\.x/b\.u \(no unit\)"),
        (Agree("a.x", "b.u", sd=1, scale="log", timescale=1), r"variables\.1: b\.u has no prior"),
        (Agree("a.x", "2*b.v", sd=1, timescale=1), r"variables\.1: unknown name 'b\.v'"),
        (Agree("a.x", "2 mM", sd=1, timescale=1), "holds no variable"),
        (Agree("a.x", "b.u[t-1]", sd=1, timescale=1), "Make it a reference"),
    ],
)
def test_bad_formulas_and_scales_name_the_place_and_the_fix(coupler, message):
    models = [model("a", x=Variable(mean=1, sd=1, unit="mM")), model("b", u=Variable(role="input", unit="uM"))]
    with pytest.raises(InputError, match=message):
        Metamodel(models, time=Clock(count=2), couplers=[coupler])
