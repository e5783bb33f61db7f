"""What a PEtab problem means, against published solutions, closed forms and the petab library."""

from math import exp, inf, log

import numpy as np
import pandas as pd
import pytest
from petab.v1 import C
from petab.v1.math import sympify_petab
from petab.v1.priors import Prior as TheirPrior
from petab_files import MEASUREMENTS, OBSERVABLES, PARAMETERS, YAML, simulated, write
from ruamel.yaml import YAML as Yaml
from sbml_text import DECAY, GROWING, event, initially, parameter, reaction, rule, sbml, species
from scipy import stats

from metamodel import InputError, LogLaplace, read_petab
from metamodel.formulas import evaluate
from metamodel.petab.formulas import _FUNCTIONS, read_formula
from metamodel.petab.parameters import BASES, TYPES, parameter_of
from metamodel.petab.tables import Row
from metamodel.priors import as_prior

BENCHMARKS = {  # as AMICI's tests record them
    "Boehm_JProteomeRes2014": -138.2220,
    "Brannmark_JBC2010": -141.8891,
    "Crauste_CellSystems2017": -190.9652,
    "Elowitz_Nature2000": 63.2028,
    "Fujita_SciSignal2010": 53.0838,
    "Sneyd_PNAS2002": 319.7918,
    "Zheng_PNAS2012": 278.3335,
}
SUPPLIED = (*DECAY, parameter("s", 1), reaction("In", [], ["A"], "cell*s"))
"""A settles at s/k."""


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=2e-7, atol=1e-12)


@pytest.mark.parametrize("case", [f"{number:04}" for number in range(1, 21)])
def test_the_test_suite(shared, case):
    folder = shared / "data/petab/test-suite" / case
    problem, solution = read_petab(folder / f"_{case}.yaml"), Yaml().load(folder / f"_{case}_solution.yaml")
    close([problem.log_likelihood(), problem.chi2()], [solution["llh"], solution["chi2"]])
    found, expected = problem.simulations(), pd.read_csv(folder / "_simulations.tsv", sep="\t")
    close(found[["simulation", "time"]], expected[["simulation", "time"]])
    assert list(found["observableId"]) == list(expected["observableId"])


@pytest.mark.parametrize("name", BENCHMARKS)
def test_the_benchmarks(shared, name):
    problem = read_petab(shared / f"data/petab/benchmarks/{name}/{name}.yaml")
    assert problem.log_likelihood() == pytest.approx(BENCHMARKS[name], rel=1e-5)


def test_crauste_agrees_more_closely_with_libroadrunner_than_with_the_record(shared):
    path = shared / "data/petab/benchmarks/Crauste_CellSystems2017/Crauste_CellSystems2017.yaml"
    other = read_petab(path, engine="roadrunner", rtol=1e-13)
    assert read_petab(path).log_likelihood() == pytest.approx(other.log_likelihood(), abs=1e-5)


def prior_of(kind, numbers, scale, lower, upper, **more):
    cells = dict(zip(PARAMETERS.split("|"), ["p", scale, str(lower), str(upper), "", "1"], strict=True))
    cells |= {"objectivePriorType": kind, "objectivePriorParameters": numbers, **more}
    return parameter_of(Row("here", cells), estimate=True).prior


@pytest.mark.parametrize("scale", BASES)
@pytest.mark.parametrize("kind", C.PRIOR_TYPES)
def test_each_prior_on_each_scale_is_the_librarys(kind, scale):
    assert set(TYPES) == set(C.PRIOR_TYPES)
    numbers, x = (-0.5, 2.5) if kind.lower().endswith("uniform") else (0.4, 0.7), np.array([0.35, 0.9, 1.6, 2.4])
    prior = prior_of(kind, "{};{}".format(*numbers), scale, 0.2, 6)
    close(np.exp(prior.log_density(x)), TheirPrior(kind, numbers, (0.2, 6), scale).pdf(x))
    assert list(prior.log_density([0.19, 6.01])) == [-inf, -inf]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (("", "", "lin", -1, 3), stats.uniform(-1, 4)),
        (("", "", "log", 0.1, 30), stats.loguniform(0.1, 30)),
        (("", "", "log10", 0.1, 30), stats.loguniform(0.1, 30)),
        (("", "-1;1", "log10", 0, inf), stats.loguniform(0.1, 10)),
        (("uniform", "", "log10", 0, 3), stats.uniform(0, 3)),
        (("normal", "1;2", "lin", -inf, inf), stats.norm(1, 2)),
        (("normal", "1;2", "log10", 0, inf), stats.truncnorm(-0.5, inf, 1, 2)),
        (("laplace", "1;2", "lin", -inf, inf), stats.laplace(1, 2)),
        (("logNormal", "1;2", "log10", 0, inf), stats.lognorm(2, scale=exp(1))),
        (("logLaplace", "1;0.5", "lin", -1, inf), stats.loglaplace(2, scale=exp(1))),
        (("parameterScaleNormal", "1;2", "log10", 0, inf), stats.lognorm(2 * log(10), scale=10)),
        (("parameterScaleLaplace", "1; 2", "log10", 0, inf), stats.loglaplace(0.5 / log(10), scale=10)),
    ],
)
def test_defaults_and_open_bounds_are_scipys_and_the_initialization_prior_has_no_say(given, expected):
    prior = prior_of(*given, initializationPriorType="normal", initializationPriorParameters="2;0.1")
    close(prior.quantile(shares := [0.001, 0.3, 0.5, 0.9]), x := expected.ppf(shares))
    close(prior.log_density(x), expected.logpdf(x))
    close(prior.cdf(x), shares)


def test_a_log_laplace_prior_is_written_and_read():
    assert as_prior((prior := LogLaplace(2, 0.5, upper=9)).model_dump()) == prior


@pytest.mark.parametrize(
    "text",
    [
        *(
            f"{name}({'x + 1' if name in ('arcsec', 'arccsc', 'arccosh', 'arccoth') else 'x'})"
            for name in _FUNCTIONS
            if 1 in _FUNCTIONS[name]
        ),
        *("log(x, y)", "pow(x, y)", "min(x, y) - max(x, y)", "-x^2", "x^y^2", "x^-y", "x - y - 1 + x", "x/y/2*x", "+x"),
        *("piecewise(1, x > y, 2, x <= y && y != 1, 3)", "piecewise(1, x == y || !(x >= y), 2)", "1e-3 + true"),
    ],
)
def test_formulas_have_the_librarys_values(text):
    theirs = sympify_petab(text)
    expected = theirs.subs({symbol: {"x": 0.3, "y": 1.7}[symbol.name] for symbol in theirs.free_symbols})
    close(evaluate(read_formula(text), {"x": 0.3, "y": 1.7}), float(expected))


def test_a_long_sum_and_the_older_sign_for_a_power():
    assert evaluate(read_formula(" + ".join(["x**2"] * 1200)), {"x": 2.0}) == 4800


@pytest.mark.parametrize("transform", ["lin", "log", "log10"])
@pytest.mark.parametrize("noise", ["normal", "laplace"])
def test_noise_may_follow_the_observable_a_species_and_placeholders(tmp_path, noise, transform):
    formulas = "observableParameter1_y*A|noiseParameter1_y + 0.1*y + 0.01*A*observableParameter1_y"
    path = write(
        tmp_path,
        parameters=[PARAMETERS, "k|lin|0|1|0.5|1", "Na|lin|||2|0"],
        observables=[f"{OBSERVABLES}|observableTransformation|noiseDistribution", f"y|{formulas}|{transform}|{noise}"],
        measurements=[f"{MEASUREMENTS}|observableParameters|noiseParameters", "y|c|1|3|Na|0.2", "y|c|2|4|3|Na"],
    )
    y, m = np.array([2, 3]) * 3 * np.exp([-0.5, -1]), np.array([3, 4])
    sd = np.array([0.2, 2]) + 0.11 * y
    width = sd * log(10) if transform == "log10" else sd
    expected = {
        ("normal", True): stats.norm(y, sd),
        ("laplace", True): stats.laplace(y, sd),
        ("normal", False): stats.lognorm(width, scale=y),
        ("laplace", False): stats.loglaplace(1 / width, scale=y),
    }[noise, transform == "lin"]
    close(read_petab(path).log_likelihood(), expected.logpdf(m).sum())


@pytest.mark.parametrize("engine", ["compiled", "roadrunner"])
def test_conditions_set_species_sizes_and_assigned_parameters(tmp_path, engine):
    model = sbml(
        *DECAY,
        *(species("N", 5, only=True), species("M", 8, "Amount"), species("B", None), initially("B", "2*A")),
        *(parameter("p"), initially("p", "4*k"), parameter("q"), initially("q", "6*k"), parameter("open")),
        reaction("Never", ["M"], [], "0*open"),
    )
    conditions = [
        "conditionId|conditionName|A|N|M|B|cell|p|open|gain",
        "none|10 mM, 2 h|NaN|||nan|NaN|NaN|1|1",
        "all||1|7|9|k|4|11|1|q",
        "some||p|||NaN|4|NaN|1|1",
    ]
    rows = [(formula, "", id, 1) for id in ("none", "all", "some") for formula in ("A", "N", "M", "B", "p", "gain*q")]
    parameters = [PARAMETERS, "k|lin|0|1|0.5|1", "q|lin|0|20|13|1"]
    problem, found = simulated(tmp_path, model, conditions, rows, parameters, engine=engine)
    left = exp(-0.5)
    close(found.reshape(3, -1), [[3 * left, 10, 4, 6, 2, 13], [left, 7, 9, 0.5, 11, 169], [2 * left, 20, 2, 4, 2, 13]])
    assert set(problem.free) == {"k", "q"}


def test_what_a_pre_equilibration_leaves_stays_unless_it_is_set(tmp_path):
    constant = {"boundary": True, "constant": True}
    model = sbml(
        *SUPPLIED,
        *(species("L", 1, **constant), species("D", None, **constant), initially("D", "s*7")),
        *(species("B", None), initially("B", "b"), parameter("b", 4), reaction("Never", ["B"], [], "0")),
    )
    conditions = ["conditionId|s|A|L|cell|b", "before|3|9|5|8|NaN", "blank|||||", "reset|2|1|6|3|7", "half|2||||"]
    formulas = ("A", "L", "D", "cell", "B")
    rows = [(formula, "before", id, 1) for id in ("blank", "reset", "half") for formula in formulas]
    rows += [(formula, "", "blank", 1) for formula in formulas] + [
        ("A", "before", "half", "inf"),
        ("A", "", "before", "inf"),
    ]
    found, left = simulated(tmp_path, model, conditions, rows)[1], exp(-0.5)
    expected = [[2 + 4 * left, 5, 21, 8, 4], [4 - 3 * left, 6, 21, 3, 4], [4 + 2 * left, 5, 21, 8, 4]]
    close(found, [*np.ravel(expected), 2 + left, 1, 7, 2, 4, 4, 6])


def test_a_concentration_is_meant_in_the_size_that_its_condition_gives(tmp_path):
    model = sbml(*SUPPLIED, rule("cell", "0", "rate"), **GROWING)
    rows = [("A", before, "c", 0) for before in ("", "before")]
    close(simulated(tmp_path, model, ["conditionId|cell|A", "before|5|", "c|3|7"], rows)[1], [7, 7])


def test_conditions_give_the_times_of_switches(tmp_path):
    supply = reaction("In", [], ["A"], "cell*piecewise(s, time >= on, 0)")
    model = sbml(*DECAY, parameter("s", 1), parameter("on", 0), supply)
    conditions = ["conditionId|on|s", "early|1|1", "late|2|1", "always|0|2", "never|0|0"]
    rows = [("A", "", "early", 3), ("A", "", "late", 3), ("A", "", "late", "inf"), ("A", "never", "early", 3)]
    rises = 2 - 2 * np.exp([-1, -0.5])
    found = simulated(tmp_path, model, conditions, [*rows, ("A", "always", "never", 1)])[1]
    close(found, [*(3 * exp(-1.5) + rises), 2, rises[0], 4 * exp(-0.5)])


def test_the_initial_value_of_a_parameter_with_a_rate_rule_is_estimated(tmp_path):
    model = sbml(*DECAY, parameter("x", 1, False), rule("x", "k", "rate"))
    table = [PARAMETERS, "k|lin|0|1|0.5|1", "x|lin|0|9|4|1"]
    problem, found = simulated(tmp_path, model, ["conditionId|A", "c|x"], [("x", "", "c", 2), ("A", "", "c", 0)], table)
    close(found, [5, 4])
    assert set(problem.free) == {"k", "init(x)"}


def test_a_model_that_only_libroadrunner_runs(tmp_path):
    model, conditions = sbml(*DECAY, event("A < 1", A="2")), ["conditionId|A", "c|2"]
    problem, found = simulated(tmp_path, model, conditions, [("A*time", "", "c", 2)])
    assert problem.model.obstacle
    close(found, 2 * 4 * exp(-1))
    with pytest.raises(InputError, match=r"measurements.tsv, line 2: a steady state needs the compiled solver"):
        simulated(tmp_path, model, conditions, [("A", "c", "c", 2)])


def test_the_gradient_passes_through_pre_equilibration_resets_and_steady_states(tmp_path):
    model = sbml(*SUPPLIED, species("B", 1), reaction("On", ["B"], [], "cell*(B - A)"))
    table = [PARAMETERS, "k|log10|0.01|10|0.5|1", *(f"{id}|lin|0|5|1|1" for id in ("s0", "s1", "a"))]
    conditions = ["conditionId|s|A", "before|s0|", "kept|s1|", "reset|s1|a"]
    rows = [("B", "before", "kept", 1), ("B", "before", "reset", 1), ("A*B", "before", "reset", "inf")]
    problem = simulated(tmp_path, model, conditions, rows, table)[0]
    likelihood, space = problem.likelihood, problem.likelihood.space
    assert likelihood.runs.sloping_solver

    def exact(points):
        k, s0, s1, a = (space.natural(points)[:, space.names.index(id)] for id in ("k", "s0", "s1", "a"))
        lag, end = (np.exp(-k) - exp(-1)) / (1 - k), s1 / k
        found = [end + (s0 / k - end) * exp(-1) + (start - end) * lag for start in (s0 / k, a)]
        return stats.norm.logpdf([*found, end**2], 1).sum(axis=0)

    points = space.quantile(np.random.default_rng(0).uniform(0.3, 0.9, (5, 4)))
    value, slopes = likelihood.gradient(points)
    np.testing.assert_allclose(value, exact(points), rtol=1e-6)
    expected = np.transpose([(exact(points + step) - exact(points - step)) / 2e-6 for step in 1e-6 * np.eye(4)])
    np.testing.assert_allclose(slopes, expected, rtol=1e-4, atol=1e-7 * abs(value).max())


def test_the_gradient_of_a_benchmark_with_pre_equilibration(shared):
    likelihood = read_petab(shared / "data/petab/benchmarks/Brannmark_JBC2010/Brannmark_JBC2010.yaml").likelihood
    space = likelihood.space
    point = (space.coordinates(likelihood.nominal[likelihood._free]) + 0.05).clip(space.lower + 0.1, space.upper - 0.1)
    steps = 1e-4 * np.eye(len(space))
    expected = (likelihood.log_likelihood(point + steps) - likelihood.log_likelihood(point - steps)) / 2e-4
    np.testing.assert_allclose(likelihood.gradient(point[None])[1][0], expected, rtol=1e-3, atol=1e-2)


def test_several_files_of_each_kind_and_the_names_of_data_sets(tmp_path):
    yaml = YAML.replace("parameters.tsv", "[parameters.tsv, parameters2.tsv]")
    for kind in ("conditions", "observables", "measurements"):
        yaml = yaml.replace(f"{kind}.tsv", f"{kind}.tsv, {kind}2.tsv")
    path = write(
        tmp_path,
        yaml=yaml,
        parameters2=[PARAMETERS, "a|lin|0|9|5|1", "same|lin|2|2|1|1"],
        conditions2=["A|conditionId", "a|d"],
        observables2=[OBSERVABLES, "z|same*A|1"],
        measurements=[f"{MEASUREMENTS}|datasetId", "y|c|0|1|Fig. 1", "z|c|0|1|Fig. 1", "y|d|0|1|blot"],
        measurements2=[f"datasetId|{MEASUREMENTS}|replicateId", "Fig. 1|z|d|0|1|2"],
    )
    problem = read_petab(path)
    assert list(problem.simulations()["simulation"]) == [3, 6, 5, 10]
    assert [dataset.name for dataset in problem.datasets] == ["Fig_ 1 y", "Fig_ 1 z", "blot"]
    assert [dataset.name for dataset in read_petab(path, datasets="observableId").datasets] == ["y", "z"]
    assert list(problem.without("blot").simulations()["simulation"]) == [3, 6, 10]
    assert problem.free == ("k", "a")
    assert read_petab(path, values={"a": 1}).free == ("k",)
