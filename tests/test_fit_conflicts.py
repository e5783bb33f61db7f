"""Conflicts between a calibration's data sets: the closed form, false alarms and power."""

import numpy as np
import pytest
from exact_fits import conditioned, linear, model, on_grid
from scipy import stats

from metamodel import Calibration, InputError, LogUniform, Measurements, Uniform

DESIGNS = {"first": [(1, 0), (1, 1), (1, 2)], "second": [(1, 0), (0, 1)], "third": [(2, -1)]}


def gaussian(rng, bias=0.0):
    truth = rng.normal(0, 10, 2)
    values = {name: design @ truth + rng.normal(size=len(design)) for name, design in DESIGNS.items()}
    return linear(DESIGNS, values | {"second": values["second"] + bias}, rng)[0]


def measured(rng, name, observable, truth, count, sd, **fields):
    noise = rng.standard_t(3, count) if fields.get("noise") == "student-t" else rng.normal(size=count)
    return Measurements(name, observable, values=list(truth + sd * noise), **{"sd": sd} | fields)


def two_modes(rng, bias=0.0):
    a = rng.uniform(-2, 2)
    datasets = [measured(rng, "first", "a*a", a * a, 3, 0.3), measured(rng, "second", "a", a + 1.5 * bias, 1, 1.5)]
    return on_grid(Calibration(model(a=Uniform(-2, 2)), datasets), rng, 2000)


def heavy_tails(rng, bias=0.0):
    a, t = rng.uniform(-20, 20), {"noise": "student-t"}
    datasets = [measured(rng, "first", "a", a, 5, 1, **t), measured(rng, "second", "a", a + bias, 5, 1, **t)]
    return on_grid(Calibration(model(a=Uniform(-20, 20)), datasets), rng, 2000)


def unknown_noise(rng, bias=0.0):
    a, sd = rng.uniform(-5, 5), 10 ** rng.uniform(-0.3, 0.3)
    second = measured(rng, "second", "a", a + bias * sd, 15, sd).replace(sd=LogUniform(10**-0.3, 10**0.3))
    datasets = [measured(rng, "first", "a", a, 4, 0.5), second]
    return on_grid(Calibration(model(a=Uniform(-5, 5)), datasets), rng, 120)


def ridge(rng, bias=0.0):
    a, b = 10 ** rng.uniform(-1, 1, 2)
    first = measured(rng, "first", "a/(a + b)", a / (a + b), 2, 0.1)
    second = measured(rng, "second", "exp(-a)", np.exp(-a) + 0.1 * bias, 2, 0.1)
    return on_grid(Calibration(model(a=LogUniform(0.1, 10), b=LogUniform(0.1, 10)), [first, second]), rng, 100)


def verdicts(problem, count, bias=0.0):
    rng = np.random.default_rng(0)
    return [problem(rng, bias).conflicts().set_index("source") for _ in range(count)]


def alarms(problem, count, bias=0.0):
    return sum("conflict" in set(table.verdict) for table in verdicts(problem, count, bias))


def test_it_is_the_chi_square_of_a_fit_that_left_the_data_out():
    values = {"first": np.array([1.0, 2, 3]), "second": np.array([4.0, -1]), "third": np.array([1.5])}
    row = linear(DESIGNS, values, np.random.default_rng(0))[0].conflicts().set_index("source").loc["second"]
    mean, covariance = conditioned({name: DESIGNS[name] for name in ("first", "third")}, values)
    design = np.array(DESIGNS["second"])
    miss = values["second"] - design @ mean
    assert row.statistic == pytest.approx(
        miss @ np.linalg.solve(np.eye(2) + design @ covariance @ design.T, miss), 0.06
    )
    assert (row.freedom, row.verdict) == (2, "conflict")
    assert row.p_alone == pytest.approx(stats.chi2.sf(row.statistic, 2))


def test_the_p_values_of_a_linear_model_are_uniform():
    tables = verdicts(gaussian, 60)
    assert stats.kstest([table.p_alone["second"] for table in tables], "uniform").pvalue > 0.01
    assert sum("conflict" in set(table.verdict) for table in tables) <= stats.binom.ppf(0.95, 60, 0.05)


@pytest.mark.parametrize("problem", [two_modes, heavy_tails, unknown_noise, ridge])
def test_false_alarms_stay_within_the_level(problem):
    assert alarms(problem, 30) <= stats.binom.ppf(0.95, 30, 0.05)


@pytest.mark.parametrize(("problem", "bias"), [(gaussian, 4), (unknown_noise, 3)])
def test_a_bias_is_found(problem, bias):
    assert alarms(problem, 15, bias) >= 13


def test_data_that_alone_fix_a_parameter_are_untestable():
    designs, values = {"one": [(1, 0)], "many": [(0, 1)] * 4}, {"one": [3.0], "many": [1.0, 2, 1.5, 0.5]}
    table = linear(designs, values, np.random.default_rng(0), prior_sd=100)[0].conflicts().set_index("source")
    assert table.verdict["one"] == "untestable"
    assert (table.verdict["many"], table.freedom["many"]) == ("consistent", 3)
    assert "Only the scatter" in table.note["many"]


def test_a_bias_is_not_lost_among_many_values():
    rng = np.random.default_rng(0)
    datasets = [measured(rng, "long", "a", 0.2, 500, 1), measured(rng, "short", "a", 0, 1, 0.002)]
    table = on_grid(Calibration(model(a=Uniform(-1, 1)), datasets), rng, 4000).conflicts().set_index("source")
    z = (datasets[0].data.values.mean() - datasets[1].data.values[0]) / np.sqrt(1 / 500 + 0.002**2)
    assert (table.verdict["long"], table.freedom["long"]) == ("conflict", 1)
    assert table.statistic["long"] == pytest.approx(z**2, rel=0.02)


def test_the_cause_is_named():
    datasets = [Measurements("beyond", "a", value=1.5, sd=0.1), Measurements("off", "a", value=9, sd=1, power=0)]
    datasets.append(Measurements("rough", "a", values=[-3, 5, -3, 5], sd=1))
    fit = on_grid(Calibration(model(a=Uniform(0, 1)), datasets), np.random.default_rng(0), 4000)
    table = fit.conflicts().set_index("source")
    assert table.verdict[["beyond", "rough", "off"]].tolist() == ["conflict", "conflict", "untestable"]
    assert "pull the parameters" in table.note["beyond"] and "scatter" in table.note["rough"]
    assert list(fit.conflicts().columns[:6]) == ["source", "variable", "time", "overlap", "p", "verdict"]
    with pytest.raises(InputError, match="between 0 and 1"):
        fit.conflicts(5)


if __name__ == "__main__":
    for problem, bias in [(gaussian, 4), (two_modes, 4), (heavy_tails, 6), (unknown_noise, 3), (ridge, 5)]:
        print(f"{problem.__name__}: {alarms(problem, 300)} of 300 with no bias, {alarms(problem, 60, bias)} of 60 with")
