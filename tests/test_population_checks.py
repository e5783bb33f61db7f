"""The checks and the report of a population, against closed forms."""

import json
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from decaying_cells import DECAY, PLAIN, SD, TIMES, courses, relabelled, thirty
from scipy import optimize, signal, stats
from statsmodels.tsa.stattools import acf
from test_docs import examples

from inputs.studies.calcium import Uptake
from metamodel import Function, InputError, LogNormal, Normal, Ode, Parameter, Population, PopulationFit, State, Traces
from metamodel.population import modes
from metamodel.population.chains import States
from metamodel.population.conflicts import _test
from metamodel.population.draws import Draws
from metamodel.population.learning import Learned
from metamodel.population.results import WRITES, _rivals, _start
from metamodel.population.sections import chosen

pytestmark = pytest.mark.filterwarnings("ignore::metamodel.diagnostics.DiagnosticWarning")
ONE_ROUND = {"minutes": 1e-6}
"""With no warm-up, which a model of one or two parameters does not need."""


def placed(population, labels=None, centres=0.0, draws=50, seed=0):
    """A fit whose draws are put by hand, close about these coordinates of each slot."""
    problem, rng = population.problem, np.random.default_rng(seed)
    lead, size, slots = (2, draws), len(problem.names), len(problem.prior.partitions) - 1
    labels = np.zeros((*lead, problem.cells), np.int64) + (0 if labels is None else labels)
    centres = centres + 1e-4 * rng.standard_normal((*lead, slots, size))
    spreads = problem.prior.spreads * rng.uniform(0.5, 1, (*lead, slots, len(problem.prior.spreads)))
    points = np.take_along_axis(centres, labels[..., None], axis=2)
    noise = 1e-4 * rng.standard_normal((*lead, len(problem.noise_names)))
    states = States(labels, centres, spreads, points, noise, rng.standard_normal(labels.shape))
    learned = Learned(modes.unused(problem, 2), *[None] * 5, lead=0.0, gap=0.0)
    return PopulationFit(population, Draws(problem, population.traces.cells, states, learned, 1, 1, 1, 0), {})


def decay(rate, amount="2", /, **priors):
    parameters = {name: Parameter(prior=prior) for name, prior in priors.items()}
    return Ode("decay", time_unit="s", parameters=parameters, states={"x": State(amount, f"-({rate})*x")})


def four(rate=0.3):
    return Traces(courses([rate] * 4), "x", dt=0.5)


@pytest.fixture
def one_cell_shown(monkeypatch):
    """Each cell that a report shows costs a differential evolution."""
    monkeypatch.setattr("metamodel.population.results.MOST_CELLS", 1)


def test_bands_and_errors_have_their_closed_forms():
    found = placed(Population(decay("k", k=LogNormal(0.3, 1)), four(), **PLAIN), draws=1000).predictive(2000)
    table, curve = found.table, np.tile(2 * np.exp(-0.3 * TIMES), 4)
    assert table.fitted.to_numpy() == pytest.approx(curve, rel=1e-3)
    assert (table.q95 - table.q05).mean() == pytest.approx(2 * 1.645 * SD, rel=0.02)
    residuals = (table.value - curve).to_numpy().reshape(4, -1)
    assert found.errors.mse.to_numpy() == pytest.approx((residuals**2).mean(axis=1), rel=0.01)
    assert found.errors.autocorrelation.to_numpy() == pytest.approx([acf(own)[1] for own in residuals], abs=0.01)
    assert found.errors.autocorrelation_replicates.mean() == pytest.approx(-1 / 20, abs=0.01)


def test_a_right_model_covers_its_data_and_raises_no_alarm():
    found = thirty().predictive()
    assert 0.86 < found.table.inside.mean() < 0.96
    assert not found.correlated
    assert not found.misfits.systematic.any()
    assert set(thirty().conflicts().verdict) == {"consistent"}
    assert set(thirty().identifiability().verdict) == {"identified"}
    assert thirty().rivals().empty


def test_independent_noise_on_correlated_residuals_is_called_too_narrow(one_cell_shown):
    waves = {cell: values + 0.1 * np.sin(TIMES) for cell, values in courses([0.3] * 2).items()}
    fit = placed(Population(decay("k", k=LogNormal(0.3, 1)), Traces(waves, "x", dt=0.5), **PLAIN))
    assert "intervals are too narrow. Fit with correlated noise." in " ".join(fit.results().summary)


def scaled(shape, sd, memory=0.0):
    """Six cells of that `shape` with AR(1) noise, each at times of its own, against a decay at the rate 0.3."""
    rng = np.random.default_rng(0)
    times = np.arange(50) / 5 + np.arange(6)[:, None] / 100
    noise = signal.lfilter([np.sqrt(1 - memory**2)], [1, -memory], rng.normal(0, sd, (6, 150)))[:, 100:]
    table = {"cell": np.arange(6).repeat(50), "time": times.ravel(), "value": (shape(times) + noise).ravel()}
    return placed(Population(decay("k", k=LogNormal(0.3, 1)), Traces(pd.DataFrame(table), "x").min_max()), draws=200)


@pytest.mark.parametrize(("sd", "memory"), [(0.01, 0), (0.15, 0), (0.05, 0.9), (0.1, 0.7)])
def test_a_right_model_of_scaled_traces_leaves_no_misfit(sd, memory):
    found = scaled(lambda times: np.exp(-0.3 * times), sd, memory).predictive()
    assert not found.misfits.systematic[0]
    assert found.errors.rmse.median() < 1.1 * sd
    if not memory:  # the noise in the least and greatest value shifts the trace against the model
        assert found.errors.mse_model.mean() > 1.2 * found.errors.mse.mean()


def test_a_small_misfit_that_cells_share_is_found():
    row = scaled(lambda times: np.exp(-0.3 * times) + 0.03 * np.sin(2 * times), 0.02).predictive().misfits.iloc[0]
    assert (row.alike, row.large) == (True, False)


def test_a_misfit_that_the_gain_hides_is_said_in_the_summary_and_the_report(one_cell_shown):
    results = scaled(lambda times: -np.exp(-0.3 * times), 0.02).results()
    assert "Systematic misfit in x: slow residuals are large in 6 of 6 cells" in " ".join(results.summary)
    assert "Systematic misfit" in results.sections[1].text[0]


def test_a_stochastic_model_does_not_pass_for_identified(one_cell_shown):
    def noisy(times, k, idle, rng):
        return {"x": 2 * np.exp(-k * times) + rng.normal(0, 0.01, len(times))}

    model = Function("noisy", noisy, parameters={"k": LogNormal(0.3, 1), "idle": LogNormal(1, 1)}, outputs=["x"])
    fit = placed(Population(model, four().replace(origin=1), **PLAIN))
    assert list(fit.identifiability().verdict) == ["not judged"] * 2
    with pytest.raises(InputError, match="noisy is stochastic"):
        fit.loo()
    summary = " ".join(fit.results().summary)
    assert "The model is stochastic" in summary
    assert "begin at the model's time -1. The model has no start" in summary


def test_frames_before_the_models_start_are_mentioned():
    fit = placed(Population(DECAY.replace(start_time=2), four(), **PLAIN))
    assert "time 0, and the model starts at 2. Earlier frames" in " ".join(_start(fit))
    assert not list(_start(thirty()))


@pytest.mark.parametrize("width", [1e-3, 1.0])
@pytest.mark.parametrize(("options", "cells"), [({}, 1), ({"shared": "k"}, 4), ({"by_cluster": "k"}, 2)])
def test_the_relative_sd_is_that_of_least_squares_whatever_the_prior(width, options, cells):
    model = decay("k", "a", k=LogNormal(0.3, width), a=LogNormal(2, width))
    fit = placed(Population(model, four(), clusters=2, **options, **PLAIN), labels=np.array([0, 1, 0, 1]))
    curve = 2 * np.exp(-0.3 * TIMES)
    design = np.column_stack([np.tile(-0.3 * TIMES * curve, cells), np.kron(np.eye(cells), curve[:, None])]) / SD
    expected = np.sqrt(np.linalg.inv(design.T @ design).diagonal()[:2])
    assert fit.identifiability().relative_sd.to_numpy() == pytest.approx(expected, rel=0.01)


def test_correlated_noise_and_the_error_of_scaling_count_in_the_information():
    traces = four().over_baseline(1)
    fit = placed(Population(decay("k", k=LogNormal(0.3, 1)), traces, sd=SD, clusters=1))
    _, _, share, memory = fit.sample.problem.noise(np.zeros((1, 3))).values[0, 0]
    slow, curve, lags = share / -np.expm1(-1 / memory), np.exp(-0.3 * TIMES), abs(TIMES - TIMES[:, None]) / 0.5
    covariance = (1 - share) * np.eye(20) + slow * np.exp(-lags / memory) + (1 - share + slow) * np.outer(curve, curve)
    slope = 0.3 * TIMES * curve / SD
    assert fit.identifiability().relative_sd[0] == pytest.approx(
        (slope @ np.linalg.solve(covariance, slope)) ** -0.5, rel=0.01
    )


@pytest.mark.parametrize(
    ("rate", "prior", "combination"),
    [
        ("0.3*a*b", LogNormal(1, 1), "a * b"),
        ("0.3*a/b", LogNormal(1, 0.01), "a / b"),
        ("0.3*a*sqrt(b)", LogNormal(1, 1), "a * b^0.5"),
        ("a + b", Normal(0.15, 0.01), "a combination of a and b"),
    ],
)
def test_what_scaling_hides_and_what_only_a_combination_fixes_are_named(rate, prior, combination):
    model = decay(rate, "size", a=prior, b=prior, size=LogNormal(2, 0.3))
    table = placed(Population(model, four().min_max(), **PLAIN)).identifiability()
    assert list(table.verdict) == ["only in combination", "only in combination", "unidentified"]
    assert list(table.combination) == [combination, combination, ""]


@pytest.mark.parametrize(("start", "verdict"), [(0.0, "identified"), (0.1, "unidentified")])
def test_scaling_hides_the_influx_only_if_calcium_starts_at_rest(start, verdict):
    """From C = 0.1, C - 0.1 is proportional to kflux. From elsewhere, the last level shows the peak's height."""
    population = Uptake(model=1, traces={"keep": [1]}).populations()[1]
    fixed = {"C0": start, "KdATP": 0.5, "kdecay": 0.255, "kclose": 0.25}
    table = placed(population.replace(first_frame={}, parameters=fixed, sd=0.01, noise="independent")).identifiability()
    assert table.set_index("parameter").verdict["kflux"] == verdict


def chain():
    """The shape of a chain's second pool is the same if its two rates trade places, and its height is not."""
    model = Function(
        "chain",
        lambda times, a, b: a * (np.exp(-a * times) - np.exp(-b * times)) / (b - a),
        parameters={"a": LogNormal(0.2, 0.2), "b": LogNormal(1.5, 0.2)},
        outputs=["x"],
    )
    cells = {name: 0.2 * (np.exp(-0.2 * TIMES) - np.exp(-1.5 * TIMES)) / 1.3 for name in "pq"}
    return Population(model, Traces(cells, "x", dt=0.5), sd=0.003, noise="independent")


def test_rates_that_can_trade_places_are_named_in_the_summary_and_the_report(one_cell_shown):
    population = chain()
    assert placed(population).rivals().empty
    fit = placed(population.replace(traces=population.traces.min_max()))
    results, table = fit.results(), fit.rivals()
    assert set(fit.identifiability().verdict) == {"identified"}
    assert list(table.cell + table.parameter) == ["pa", "pb", "qa", "qb"] and table.differs.all()
    assert table.value.to_numpy() == pytest.approx([1.5, 0.2] * 2, rel=1e-3)
    assert table.log_likelihood_ratio.to_numpy() == pytest.approx(0, abs=0.01)
    [sentence] = [one for one in results.summary if one.startswith("Rival modes in 2 of 2 cells: far values of a and")]
    assert sentence.endswith("cell p could have a 1.5 in place of 0.2 and b 0.2 in place of 1.5.")
    section = results.sections[2]
    assert list(section.tables[1].numbers["median → rival"]) == ["a 0.2 → 1.5, b 1.5 → 0.2"] * 2
    assert b"rival mode" in section.figures[1].canvas.svg


def test_the_sign_that_only_the_prior_chose_is_a_rival():
    model = Ode("square", parameters={"a": Normal(1, 0.3)}, states={"y": State("a^2", "0")}, outputs=["y"])
    traces = Traces({"p": [0.81] * 2, "q": [1.21] * 2}, "y", dt=1)
    fit = Population(model, traces, clusters=1, **PLAIN).fit(**ONE_ROUND)
    assert fit.rivals().value.to_numpy() == pytest.approx([-0.9, -1.1], abs=0.02)
    assert "cell p could have a −0.9 in place of 0.9" in next(_rivals(fit, fit.rivals()))


@pytest.mark.parametrize(("options", "cells"), [({}, "012"), ({"by_cluster": "k"}, "01"), ({"shared": "k"}, "")])
def test_a_rival_of_a_common_parameter_must_suit_all_the_cells_that_have_it(options, cells):
    """The rate is 0.3 at k = 1 and at k = -1, but for the last cell, whose tilt tells them apart."""
    model = decay("0.3*k^2 + tilt*(k - 1)", "a", k=Normal(1, 0.3), a=Normal(2, 0.1), tilt=Normal(0, 1))
    population = Population(model, four(), clusters=2, known={"tilt": [0, 0, 0, 0.1]}, **options, **PLAIN)
    fit = placed(population, np.array([0, 0, 1, 1]))
    charts = fit.sample.learned.charts
    charts.levels[:, 0], charts.centres[:, 0, population.problem.names.index("k")] = 0.0, -2 / 0.3
    assert list(fit.rivals().query("differs").cell) == [f"c{cell}" for cell in cells]


def test_a_peak_that_the_prior_has_only_pulled_a_cell_from_is_no_rival():
    fit = placed(Population(decay("k", k=LogNormal(0.15, 0.1)), four(), **PLAIN))
    charts = fit.sample.learned.charts
    charts.levels[:, 0], charts.centres[:, 0] = 0.0, np.log(2) / 0.1
    assert fit.rivals().empty


@pytest.mark.parametrize("noise", [0.01, 0.5, 3])
def test_false_alarms_are_rarer_than_their_level_under_exact_posteriors(noise):
    rng, variance = np.random.default_rng(0), noise**2 / (1 + noise**2)
    observed = rng.normal(rng.standard_normal((300, 1, 3)), noise)
    draws = rng.normal(observed / (1 + noise**2), np.sqrt(variance), (300, 101, 3))
    chances = np.array([_test("", "", "median", own, np.ones(own.shape, bool))["p_alone"] for own in draws])
    assert (chances < 0.1).mean() < 0.1
    assert noise > 0.1 or (chances < 0.1).mean() > 0.02


def from_the_prior(seed):
    rng = np.random.default_rng(seed)
    labels = rng.choice(2, 5, p=rng.dirichlet([1, 1]))
    logs = rng.normal(rng.normal(np.log(0.3), 0.7, 2)[labels], abs(rng.normal(0, 0.2, 2))[labels])
    values = rng.normal(2 * np.exp(-np.outer(TIMES, np.exp(logs))), rng.lognormal(np.log(SD), 0.5))
    options = {"clusters": 2, "spread": 0.2, "sd": LogNormal(SD, 0.5), "noise": "independent"}
    return Population(decay("k", k=LogNormal(0.3, 0.7)), Traces(values, "x", dt=0.5, time_column=False), **options)


@pytest.mark.parametrize("seed", range(3))
def test_truths_from_the_prior_raise_no_alarm(seed):
    assert set(from_the_prior(seed).fit(**ONE_ROUND).conflicts().verdict) == {"consistent"}


def test_a_conflict_has_its_chi_square_and_ignores_empty_slots():
    population = Population(DECAY, four(), clusters=3, **PLAIN)
    centres = np.array([[0, 4.0], [9, 9], [0, -3.0]])
    table = placed(population, np.array([0, 0, 2, 2]), centres).conflicts()
    assert list(table)[:6] == ["source", "variable", "time", "overlap", "p", "verdict"]
    assert list(table.source[table.verdict == "conflict"]) == ["prior of rate"]
    assert table.p[0] == pytest.approx(4 * 2 * stats.chi2.sf(25, 2), rel=0.01)
    with pytest.raises(InputError, match="between 0 and 1"):
        thirty().conflicts(5)


def test_each_kind_of_prior_can_be_in_conflict():
    priors = {"rate": LogNormal(0.3, 1.5), "amount": Normal(1.5, 0.02)}
    options = {"clusters": 1, "shared": "amount", "spread": 0.01, "sd": LogNormal(0.003, 0.1), "noise": "independent"}
    traces = Traces(courses([0.1, 0.2, 0.5, 1]), "x", dt=0.5)
    table = Population(decay("rate", "amount", **priors), traces, **options).fit(**ONE_ROUND).conflicts()
    assert set(table.kind[table.verdict == "conflict"]) == {"shared", "spread", "noise"}


def test_checks_do_not_depend_on_labels():
    fit = thirty()
    other = relabelled(fit, np.random.default_rng(0).random(fit.sample.states.centres.shape[:3]).argsort(axis=-1))
    pd.testing.assert_frame_equal(other.conflicts(), fit.conflicts())
    pd.testing.assert_frame_equal(other.identifiability(), fit.identifiability())


def test_differential_evolution_finds_the_least_squares():
    table = thirty().estimate(["c0", "c1"])
    for row in table.itertuples():
        values = courses()[row.cell]
        best, _ = optimize.curve_fit(lambda time, amount, rate: amount * np.exp(-rate * time), TIMES, values, (2, 0.5))
        assert (row.amount, row.rate) == pytest.approx(best, rel=2e-3)
        assert row.mse_evolution == pytest.approx(np.mean((values - best[0] * np.exp(-best[1] * TIMES)) ** 2), rel=1e-3)
    assert list(table.runs_agree) == [True, True]
    with pytest.raises(InputError, match="unknown cell 'c99'"):
        thirty().estimate("c99")


def test_a_selection_has_the_worst_cell_and_every_cluster():
    cells = pd.DataFrame({"cell": list(map(str, range(1000))), "cluster": [1] * 998 + [2, 3]})
    assert chosen(cells, 5, ["500"]) == ["0", "1", "500", "998", "999"]


@cache
def awkward():
    """Two channels, of which one cell lacks one and another has a single frame, under names that are not plain."""
    one, two, three = courses([0.3] * 3).values()
    cells = {"$\\bad{$": {"x": one, "2*x": 2 * one}, "<b>": {"x": two}, "=1+1": {"x": three, "2*x": [4.0]}}
    return placed(Population(DECAY, Traces(cells, ["x", "2*x"], dt=0.5), shared="amount"))


def test_saving_writes_every_file_and_marks_a_failure(tmp_path):
    fit = awkward()
    states = fit.sample.states.at(...)
    states.log_likelihood[0] += 10
    PopulationFit(fit.population, replace(fit.sample, states=states), {}).save(tmp_path)
    record, page = json.loads((tmp_path / "run.json").read_text()), (tmp_path / "report.html").read_text("utf-8")
    assert {*WRITES, "updated/decay.yaml", "figures/medians.pdf"} <= set(record["files"])
    assert not record["passed"]
    assert "as they were recorded" in page and "&lt;b&gt;" in page and "<b>" not in page
    for path in tmp_path.glob("**/*.csv"):
        assert set(pd.read_csv(path).diagnostics) == (set() if path.name == "rivals.csv" else {"failed"}), path.name
    for path in tmp_path.glob("figures/*.svg"):
        assert "failed its diagnostics" in path.read_text("utf-8"), path.name
    errors = pd.read_csv(tmp_path / "errors.csv")
    assert list(errors["count"]) == [20, 20, 20, 20, 1]
    assert errors.mse_evolution.notna().all()


def test_the_example_in_the_docs():
    found = examples("docs/population-checks.md")
    assert list(found["known"].verdict) == ["unidentified", "identified"]
