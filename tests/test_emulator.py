from itertools import pairwise

import numpy as np
import pytest
from scipy import stats
from test_docs import examples

from inputs import postprandial
from metamodel import Clock, Function, InputError, LogNormal, LogUniform, Metamodel, Uniform
from metamodel.conversion.design import Design
from metamodel.conversion.learned import Learned
from metamodel.conversion.networks import Part
from metamodel.conversion.task import Runs, Task
from surrogates import ExtrapolationWarning, Surrogate, convert
from surrogates.emulator import Emulator
from surrogates.process import Process, covariance, usual_kernel


def runs_of(task, parameters, seed=0, focus=True):
    times = task.clock and task.clock.times
    found = task.model.simulate(dict(zip(task.parameters, parameters.T, strict=True)), times=times, seed=seed)
    outputs = {name: found[name].values for name in task.outputs}
    return Runs(parameters, np.zeros((len(parameters), 0, 1)), outputs, np.full(len(parameters), focus))


def learned_from(task, runs):
    return Learned(task, runs, "emulator", Emulator().fit(task, runs, {}, np.random.default_rng(0)))


def predicted(learned, parameters):
    return learned.predict(Design(parameters, np.zeros((len(parameters), 0, 1))))


def prior_draws(model, count, seed):
    return np.column_stack(list(model.draw_parameters(count, seed=seed).values()))


def static(function, **priors):
    model = Function("model", function, vectorised=True, parameters=priors, outputs=["y"])
    return Task(model, None, model.free, (), ("y",), frozenset("y"))


def birth_death(times, rng, k, g):
    """Exactly: survivors are binomial, and those who were born and survive are Poisson."""
    counts, kept = np.zeros((len(k), len(times))), np.exp(-g * (times[1] - times[0]))
    for step in range(1, len(times)):
        counts[:, step] = rng.binomial(counts[:, step - 1].astype(int), kept) + rng.poisson(k / g * (1 - kept))
    return counts


CELL = Function(
    "cell",
    birth_death,
    vectorised=True,
    parameters={"k": LogNormal(40, 0.4), "g": LogNormal(0.2, 0.4)},
    outputs=["x"],
    times=range(21),
)


def test_the_errors_of_runs_left_out_are_those_of_refits():
    rng = np.random.default_rng(0)
    points, values, noise = rng.uniform(-1, 1, (15, 2)), rng.normal(size=(15, 1)), rng.uniform(0.5, 2, 15)
    process, nugget = Process(points, usual_kernel(2), noise), np.array([0.01])
    whole, weights = covariance(points, points, process.kernel) + np.diag(0.01 * noise), process.weights(values, nugget)
    for count in (1, 4):
        expected = values[:count] - whole[:count, count:] @ np.linalg.solve(whole[count:, count:], values[count:])
        assert process.block(np.arange(count), 0.01) @ weights[:count] == pytest.approx(expected)
    assert 1 / process.precisions(nugget)[0] == pytest.approx(process.block(np.arange(1), 0.01)[0])


def test_new_meals_and_subjects_are_followed_with_honest_intervals():
    model, clock = postprandial.healthy(), Clock(step=10, count=43, unit="min")
    surrogate = convert(model, "emulator", runs=150, ranges={"D": (40_000, 110_000)}, time=clock)
    values = model.draw_parameters(100, seed=5) | {"D": np.linspace(40_000, 110_000, 100)}
    truth = model.simulate(values, times=clock.times)
    found = predicted(surrogate.fit(), np.column_stack([values[name] for name in surrogate.task().parameters]))
    for name, (centre, sd, _) in found.items():
        gaps = centre - truth[name].values
        assert np.sqrt(np.mean(gaps**2)) < 0.02 * np.ptp(truth[name].values)
        assert np.mean(abs(gaps[:, 1:]) < 1.645 * sd[:, 1:]) > 0.85
        assert 0.3 < np.sqrt(np.mean(gaps**2) / np.mean(sd**2)) < 1.5 or name == "Ra"


def test_far_from_its_runs_it_says_so_and_is_vague():
    task = static(lambda a: np.minimum(a, 1.2), a=Uniform(0, 1))
    surrogate = convert(task.model, "emulator", runs=30)
    with pytest.warns(ExtrapolationWarning):
        assert surrogate.predict({"a": [0.5, 3]}).outside.values.tolist() == [False, True]
    centre, sd, _ = predicted(surrogate.fit(), np.array([[0.5], [3.0]]))["y"]
    assert sd[0] < 1e-3 and abs(centre[1] - 1.2) < 2 * sd[1]


def test_runs_in_focus_make_it_accurate_there_and_leave_it_honest_elsewhere():
    task = static(
        lambda a, b: 1 / (1 + (a / b) ** 4) + np.sin(np.log(a)), a=LogUniform(1e-3, 1e3), b=LogUniform(1e-3, 1e3)
    )
    near = np.exp(np.random.default_rng(0).normal(0, 0.1, (140, 2)))
    wide = runs_of(task, prior_draws(task.model, 60, 0), focus=False)
    learned = learned_from(task, Runs.joined([wide, runs_of(task, near[:40])]))
    truth = runs_of(task, near[40:]).outputs["y"]
    assert np.std(predicted(learned, near[40:])["y"].centre - truth) < 0.01 * truth.std()
    centre, sd, _ = predicted(learned, far := prior_draws(task.model, 300, 1))["y"]
    assert np.mean(abs(centre - runs_of(task, far).outputs["y"]) < 1.645 * sd) > 0.8


def test_it_is_accurate_and_honest_between_the_levels_of_a_grid():
    task = static(lambda a, b: np.sin(5 * a) + 0 * b, a=Uniform(0, 1), b=Uniform(0, 1))
    grid = np.stack(np.meshgrid(*[np.linspace(0, 1, 6)] * 2), axis=-1).reshape(-1, 2)
    centre, sd, _ = predicted(learned_from(task, runs_of(task, grid)), new := prior_draws(task.model, 200, 1))["y"]
    assert np.mean(abs(centre - np.sin(5 * new[:, 0])) < 1.645 * sd) > 0.85
    assert np.std(centre - np.sin(5 * new[:, 0])) < 0.02


def test_the_units_do_not_matter():
    def found(scale):
        task = static(lambda a, b: scale * np.exp(a / scale) / b, a=Uniform(0, 3 * scale), b=LogUniform(1, 100))
        learned = learned_from(task, runs_of(task, prior_draws(task.model, 30, 0)))
        return np.array(predicted(learned, prior_draws(task.model, 10, 1))["y"]) / scale

    assert found(1e-12) == pytest.approx(found(1), rel=0.01)


@pytest.mark.parametrize("stochastic", [False, True])
def test_a_constant_output_stays_constant(stochastic):
    task = static(lambda a: 0 * a + 7, a=Uniform(0, 1))
    task = Task(task.model, None, ("a",), (), ("y",), task.static, stochastic)
    centre, sd, _ = predicted(learned_from(task, runs_of(task, prior_draws(task.model, 20, 0))), np.array([[0.3]]))["y"]
    assert (centre, sd) == (pytest.approx(7), pytest.approx(0, abs=1e-9))


def realisations(surrogate, **values):
    learned = surrogate.fit()
    draws = Metamodel([Part(learned.task).network(learned.variables).updated(values)]).infer().draws(4000)
    return {name: draws[f"{surrogate.name}.{name}"].values for name in learned.task.outputs}


@pytest.mark.parametrize(("k", "g"), [(40, 0.12), (30, 0.3)])
def test_the_spread_and_the_memory_of_a_birth_death_process(k, g):
    counts = realisations(convert(CELL, "emulator", runs=500), k=k, g=g)["x"]
    mean = k / g * (1 - np.exp(-g * np.arange(21)))
    assert (counts[:, 0] == 0).all()
    assert (abs(counts.mean(axis=0) - mean)[1:] < 0.4 * np.sqrt(mean[1:])).all()
    assert counts.std(axis=0) == pytest.approx(np.sqrt(mean), rel=0.2)
    correlations = np.corrcoef(counts[:, 10:].T)
    for lag in (1, 4):
        expected = np.exp(-g * lag) * np.sqrt(mean[10:-lag] / mean[10 + lag :])
        assert correlations.diagonal(lag).mean() == pytest.approx(expected.mean(), abs=0.03 * np.sqrt(lag) + 0.02)


def test_chance_is_shared_between_outputs_and_remembers_a_hidden_state():
    def assay(times, rng, a):
        size = rng.normal(a, 1)
        signal = size[:, None] + rng.normal(size=(len(a), len(times)))
        return {"signal": signal, "rest": 10 - signal}

    def with_size(times, rng, a):
        found = assay(times, rng, a)
        return found | {"total": found["signal"].sum(axis=1)}

    options = {"vectorised": True, "parameters": {"a": Uniform(0, 1)}, "times": range(12)}
    found = realisations(
        convert(Function("assay", assay, outputs=["signal", "rest"], **options), "emulator", runs=500), a=0.5
    )
    assert np.corrcoef(found["signal"].T)[[0, 2, 9], 11] == pytest.approx(0.5, abs=0.1)
    assert np.std(found["signal"] + found["rest"]) < 0.15
    model = Function("assay", with_size, outputs=["signal", "total"], **options)
    found = realisations(convert(model, "emulator", runs=500), a=0.5)
    assert np.corrcoef(found["signal"].sum(axis=1), found["total"])[0, 1] > 0.95


def test_the_posterior_of_a_birth_death_process_is_the_exact_one():
    counts = CELL.simulate({"k": 50, "g": 0.25}, seed=3).x.values[0]
    k, g = np.exp(np.meshgrid(np.linspace(3.4, 4.5, 45), np.linspace(-2.1, -0.8, 45))).reshape(2, -1)
    logs = sum(CELL.parameters[name].prior.log_density(x) + np.log(x) for name, x in (("k", k), ("g", g)))
    for before, after in pairwise(counts):
        stayed = np.arange(min(before, after) + 1)[:, None]
        terms = stats.binom.pmf(stayed, before, np.exp(-g)) * stats.poisson.pmf(after - stayed, k / g * -np.expm1(-g))
        logs += np.log(terms.sum(axis=0) + 1e-300)
    weights = np.exp(logs - logs.max())

    joint = Metamodel([convert(CELL, "emulator", runs=900)])
    posterior = joint.observe("cell.x", dict(enumerate(counts)), sd=0.3).infer()
    assert not posterior.failure
    for name, values in (("cell.k", k), ("cell.g", g)):
        mean, sd = np.average(values, weights=weights), np.sqrt(np.cov(values, aweights=weights, ddof=0))
        assert posterior.mean(name) == pytest.approx(mean, abs=0.2 * sd)
        assert posterior.sd(name) == pytest.approx(sd, rel=0.2)


def test_a_saved_emulator_predicts_the_same(tmp_path):
    surrogate = convert(CELL, "emulator", runs=40)
    surrogate.save(tmp_path / "cell.npz")
    assert Surrogate.load(tmp_path / "cell.npz").predict().identical(surrogate.predict())


def test_it_objects_to_inputs_that_vary():
    model = Function("echo", lambda times, u: u(times), inputs={"u": 1}, outputs=["y"], times=range(5))
    with pytest.raises(InputError, match="inputs that vary"):
        convert(model, "emulator", ranges={"u": (0, 1)}).fit()


def test_the_example_in_the_docs():
    assert examples("docs/surrogates/emulator.md")["cell"].scores.coverage[0] > 0.8
