"""The approximate gradient that Hamiltonian moves use, and the rough tolerances that sampling starts with."""

import pickle

import numpy as np
import pytest

from inputs.receptors import gpcr, gpcr_data
from metamodel import Calibration, Event, HalfNormal, LogUniform, Measurements, Normal, Ode, State

TIMES = np.array([0.0, 0.5, 1.0, 3.0])


def decay(**fields):
    parameters = {"k": LogUniform(0.1, 10), "start": Normal(2, 0.3)}
    return Ode("decay", parameters=parameters, states={"y": State("start", "-k*y")}, **fields)


def test_the_force_converges_to_the_closed_form_at_second_order():
    values = np.array([2.1, 1.0, 0.9, 0.2])
    likelihood = Calibration(decay(), Measurements("y", "y", time=TIMES, values=values, sd=0.1)).likelihood
    k, start = 1.5, 1.8
    y = start * np.exp(-k * TIMES)
    pull = (values - y) / 0.01
    exact = [(pull * -TIMES * y).sum() * k * np.log(10), (pull * y / start).sum()]
    errors = [abs(likelihood.force(np.array([[np.log10(k), start]]), n)[1] - exact).max() for n in (24, 48, 96)]
    assert errors[-1] < 1e-3 * abs(np.array(exact)).max()
    assert np.log2(np.divide(errors[:-1], errors[1:])) == pytest.approx(2, abs=0.3)


def everything():
    """Each way in which a parameter can reach the likelihood."""
    course = {1: 0.9, 2: 0.5, 4: 0.3}
    return Calibration(
        decay(),
        [
            Measurements("scaled", "y^2 + time", values=course, scale=LogUniform(0.1, 10), sd="0.1 + 0.1*y"),
            Measurements("ratio", "y", values=course, relative_to="average", average=(0, 4), transform="log2", sd=0.3),
            Measurements("half", "y", values=course, condition={"k": "k/2"}, noise="student-t", sd=HalfNormal(1)),
            Measurements("other", "y", time=1, value=0.4, relative_to={"y": 5}, noise="laplace", sd=0.2, power=0.5),
            Measurements("product", "k*start", value=3, noise="log-normal", sd=0.5),
        ],
    )


@pytest.mark.parametrize("calibration", [everything, lambda: Calibration(gpcr(), gpcr_data())])
def test_the_force_is_near_the_gradient(calibration):
    likelihood = calibration().likelihood
    space = likelihood.space
    centre = space.coordinates(np.array([likelihood.nominal[likelihood.parameters.index(n)] for n in space.names]))
    points = centre + 0.05 * space.widths * np.random.default_rng(0).standard_normal((11, len(space)))
    assert likelihood.force_cost < 3
    exact, slopes = likelihood.slopes(likelihood.total, points)
    for found, within in ((likelihood.gradient(points), 1e-6), (likelihood.force(points, 100), 5e-3)):
        assert found[0] == pytest.approx(exact, rel=1e-5)
        assert (np.linalg.norm(found[1] - slopes, axis=1) < within * np.linalg.norm(slopes, axis=1)).all()
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(likelihood)).force(points[3:5], 100)[1], found[1][3:5])


def test_a_model_with_events_gets_its_exact_gradient():
    data = Measurements("y", "y", values={1: 1.0, 3: 0.8}, sd=0.1)
    likelihood = Calibration(decay(events=[Event(2, add={"y": 1})]), data).likelihood
    points = likelihood.space.draw(3, np.random.default_rng(0))
    np.testing.assert_array_equal(likelihood.force(points, 8)[1], likelihood.gradient(points)[1])


def test_precise_data_make_the_solver_more_accurate():
    times, sd = np.linspace(0.5, 5, 10), 1e-7
    model = decay(rtol=1e-11).replace(parameters={"k": Normal(1, 1e-4), "start": 2})
    calibration = Calibration(model, Measurements("y", "y", time=times, values=2 * np.exp(-times), sd=sd))
    rough = calibration.likelihood.roughest()
    assert abs(rough.total(calibration.values()).item() - calibration.log_likelihood()) > 10
    draws, width = calibration.fit(runs=2).draws()["k"], sd / np.linalg.norm(2 * times * np.exp(-times))
    assert draws.mean() == pytest.approx(1, abs=0.2 * width)
    assert draws.std() == pytest.approx(width, rel=0.1)
