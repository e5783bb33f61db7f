"""Each value's likelihood, and replicates, against dense covariance matrices."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from metamodel import Function, LogNormal, Population, Traces
from metamodel.population.kernel.likelihood import naturals
from metamodel.population.pointwise import Cell

STEPS = {
    "none": lambda traces: traces.window(0.5).smooth(2),
    "range": lambda traces: traces.min_max(),
    "ratio": lambda traces: traces.over_baseline(1),
    "change": lambda traces: traces.over_baseline(1, change=True),
}
BY_HAND = {
    "none": lambda f: (f[2:] + f[1:-1]) / 2,
    "range": lambda f: (f - f.min()) / np.ptp(f),
    "ratio": lambda f: f / f[0],
    "change": lambda f: f / f[0] - 1,
}


def curves(times, a, b):
    return {"x": 1 + a * np.sin(times) + times / 3, "y": 2 + np.exp(-b * times)}


def population(step, **options):
    """Uneven times, unequal lengths and a missing value."""
    rng, tables = np.random.default_rng(1), []
    for cell, count in enumerate([9, 12]):
        times = np.r_[0, rng.uniform(0.6, 1.8, count - 1).cumsum()]
        values = {name: one + rng.normal(0, 0.1, count) for name, one in curves(times, 0.5, 0.4).items()}
        tables.append(pd.DataFrame({"cell": f"c{cell}", "time": times, **values}))
    tables[1].loc[4, "y"] = np.nan
    priors = {"a": LogNormal(0.5, 0.3), "b": LogNormal(0.4, 0.3)}
    model = Function("curves", curves, parameters=priors, outputs=["x", "y"])
    return Population(model, STEPS[step](Traces(pd.concat(tables), ["x", "y"])), **options)


def dense(made, step, channel, point, noise):
    """The mean, the scale matrix and the degrees of freedom of a channel of the second cell."""
    series, problem, name = made.series[1][channel], made.problem, "xy"[channel]
    values = dict(zip(problem.noise_names, naturals(problem.data.noise, noise[None])[0], strict=True))
    frames = series.frames
    f = curves(frames, *problem.natural(point))[name]
    f = BY_HAND[step](f) if step != "none" or frames[0] == 0 else (f[1:] + f[:-1]) / 2
    interval = np.median(np.concatenate([np.diff(cell[channel].times) for cell in made.series]))
    share, memory = values.get(f"{name}.slow_share", 0), values.get(f"{name}.memory", 1)
    apart = abs(series.times[:, None] - series.times) / interval
    matrix = (1 - share) * np.eye(len(f)) + share / (1 - np.exp(-1 / memory)) * np.exp(-apart / memory)
    errors = {"none": [], "range": [3 * f, 3 * (1 - f)], "ratio": [f], "change": [f + 1]}[step] * made.scaling_error
    matrix = matrix + matrix[0, 0] * sum(np.outer(one, one) for one in errors)
    sd = values.get(f"{name}.sd") or values["sd"]
    return f, sd**2 * matrix, 2 * values.get(f"{name}.sd_likeness", np.inf)


def density(observed, f, matrix, freedom, kept):
    f, matrix = f[kept], matrix[np.ix_(kept, kept)]
    law = stats.multivariate_t(f, matrix, freedom) if freedom < np.inf else stats.multivariate_normal(f, matrix)
    return law.logpdf(observed[kept])


@pytest.mark.parametrize("sd", [None, 0.1, {"x": LogNormal(0.1, 1)}])
@pytest.mark.parametrize("noise", ["correlated", "independent"])
@pytest.mark.parametrize(("step", "scaling_error"), [*((step, True) for step in STEPS), ("range", False)])
def test_likelihoods_are_those_of_dense_matrices(step, scaling_error, noise, sd):
    made, rng = population(step, noise=noise, sd=sd, scaling_error=scaling_error), np.random.default_rng(2)
    starts, counted = made.problem.data.starts, made.problem.data.counted.copy()
    counted[[starts[2], starts[2] + 3, starts[2] + 4, starts[4] - 1]] = False
    problem = made.problem.counting(counted)
    points, noises = rng.normal(size=(2, 2)), rng.normal(size=(2, len(problem.noise_names))) / 2
    cell = Cell(problem, 1, noises)
    predicted = cell.predicted(points)
    found = cell.log_likelihoods(predicted)
    whole = problem.log_likelihood(points, np.array([1, 1]), problem.noise(noises), np.arange(2))
    assert cell.log_likelihood(points, np.arange(2)) == pytest.approx(whole)
    for draw in range(2):
        total, each, means = 0.0, [], []
        for channel in range(2):
            law, observed = dense(made, step, channel, points[draw], noises[draw]), made.series[1][channel].values
            kept = counted[starts[2 + channel] : starts[3 + channel]]
            both = density(observed, *law, kept)
            each += [both - density(observed, *law, kept & (np.arange(len(kept)) != i)) for i in range(len(kept))]
            total, means = total + both, [*means, *law[0]]
        assert predicted[draw] == pytest.approx(means)
        assert whole[draw] == pytest.approx(total, rel=1e-5, abs=1e-4)
        assert found[draw] == pytest.approx(each, rel=1e-4, abs=1e-4)


@pytest.mark.parametrize("sd", [None, 0.1])
@pytest.mark.parametrize("step", ["range", "change"])
def test_the_error_of_scaling_is_drawn_given_the_data_and_the_noise_anew(step, sd):
    made, draws = population(step, sd=sd), 20_000
    point, noise = np.array([0.3, -0.2]), np.full(len(made.problem.noise_names), 0.5)
    cell = Cell(made.problem, 1, np.tile(noise, (draws, 1)))
    f, matrix, freedom = dense(made, step, 0, point, noise)
    plain = dense(made.replace(scaling_error=False), step, 0, point, noise)[1]
    residuals, scaling = made.series[1][0].values - f, matrix - plain
    pull = np.linalg.solve(matrix, residuals)
    size = (freedom + residuals @ pull) / (freedom + len(f) - 2) if freedom < np.inf else 1
    found = cell.replicates(np.tile(cell.predicted(point[None]), (draws, 1)), np.random.default_rng(0))
    fitted, replicates = (one[:, : len(f)] for one in found)
    left = size * (scaling - scaling @ np.linalg.solve(matrix, scaling))
    assert fitted.mean(axis=0) == pytest.approx(f + scaling @ pull, abs=0.03 * left.max() ** 0.5)
    assert np.cov(fitted.T) == pytest.approx(left, abs=0.05 * left.max())
    white = np.linalg.solve(np.linalg.cholesky(size * plain), (replicates - fitted).T)
    assert white @ white.T / draws == pytest.approx(np.eye(len(f)), abs=0.05)
