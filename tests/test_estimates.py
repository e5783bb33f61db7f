"""Point estimates by differential evolution."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from known_targets import DECAY_TIMES, decay
from scipy.optimize import least_squares

from metamodel import InputError, Normal, Parameter, Uniform
from metamodel.diagnostics import DiagnosticWarning, failure_of
from metamodel.sampling import evolution
from metamodel.sampling.evolution import maximise
from metamodel.testing.targets import Bounded, Correlated, Failing, Known, TwoModes


def best(target, **options):
    found = maximise(target, **options)
    assert not failure_of(found.diagnostics)
    return found.points[0]


def test_the_linear_model_has_its_closed_forms():
    target = Correlated()
    ridge = np.linalg.solve(np.eye(4) + target.design.T @ target.design, target.design.T @ target.data)
    np.testing.assert_allclose(best(target) / target.units, ridge, atol=1e-3)
    plain = np.linalg.solve(target.design, target.data)
    np.testing.assert_allclose(best(target, prior=False) / target.units, plain, atol=1e-2)


class Rastrigin(Known):
    """A thousand hills."""

    priors = (Uniform(lower=-4, upper=6),) * 3

    def log_likelihood(self, points):
        return (10 * np.cos(2 * np.pi * points) - points**2).sum(axis=1)


class Far(Known):
    """The data lie thirty sds from the prior."""

    priors = (Normal(mean=0, sd=1),)

    def log_likelihood(self, points):
        return -50 * (points[:, 0] - 30) ** 2


class Cliff(Failing):
    """The model fails just beyond the best point."""

    mean = np.array([0.0125, 0])


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        (Rastrigin, [0, 0, 0]),
        (TwoModes, TwoModes.means[0]),
        (Bounded, [0, -1, 1, 2]),
        (Cliff, [0.01, 0]),
        (Far, [3000 / 101]),
    ],
)
def test_the_highest_point_is_found(target, expected):
    np.testing.assert_allclose(best(target()), expected, atol=1e-3)


@pytest.mark.parametrize("prior", [True, False])
def test_an_ode_has_the_least_squares_estimate(prior):
    values = np.array([1.8, 1.4, 1.1, 0.5])

    def residuals(given):
        return np.append((given[1] * np.exp(-given[0] * DECAY_TIMES) - values) / 0.2, prior * (given[1] - 2) / 0.5)

    calibration = decay(values)
    found, expected = calibration.estimate(prior=prior), least_squares(residuals, [1, 1]).x
    np.testing.assert_allclose([found.values["rate"], found.values["start"]], expected, rtol=1e-4)
    assert found.log_likelihood == pytest.approx(calibration.log_likelihood(found.values), abs=1e-9)
    assert found.model.parameters["rate"].nominal == found.values["rate"]
    assert list(found.parameters()) == ["parameter", "estimate", "lowest", "highest", "unit"]
    assert "reached by 4 of 4 runs" in repr(found)


def test_fixed_values_enter_the_model_and_a_ridge_shows_in_the_range():
    assert decay().replace(parameters={"start": Parameter(3)}).estimate().model.parameters["start"].nominal == 3
    one_point = decay().datasets[0].replace(values={1: 1.4})
    table = decay().replace(datasets=one_point).estimate(prior=False).parameters()
    assert (table["highest"] > 1.05 * table["lowest"]).all()


def test_the_seed_alone_decides_the_estimate():
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(4) as four:
        first, second = (maximise(Rastrigin(), executor=executor, seed=3) for executor in (one, four))
    np.testing.assert_array_equal(first.points, second.points)


def test_runs_that_disagree_say_so(monkeypatch):
    monkeypatch.setattr(evolution._Search, "evolve", lambda self, density, size, rng, tick: rng.random(2))
    monkeypatch.setattr(evolution._Search, "polish", lambda self, density, start: start / 2)
    with pytest.warns(DiagnosticWarning, match="gap between runs"):
        found = decay().estimate(rounds=2)
    assert "1 of 8 runs. This result failed its diagnostics" in repr(found)
    assert "failed its diagnostics" in found.model.doc
    assert set(found.parameters()["diagnostics"]) == {"failed"}


@pytest.mark.parametrize("options", [{"runs": 1}, {"seed": -1}, {"prior": "no"}, {"rounds": 0}, {"executor": 4}])
def test_bad_options_are_named(options):
    with pytest.raises(InputError, match=next(iter(options))):
        decay().estimate(**options)
