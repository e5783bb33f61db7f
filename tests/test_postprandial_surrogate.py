"""The postprandial model, converted: on new meals and subjects, and given measured curves."""

import numpy as np
import pytest

from inputs import postprandial
from metamodel import InputError, Metamodel
from surrogates import ExtrapolationWarning, convert

MEALS = (30_000, 120_000)
MG_DL_PER_MM = 18.016


def new_runs(model, count=200):
    return model.draw_parameters(count, seed=7) | {"D": np.random.default_rng(8).uniform(*MEALS, count)}


@pytest.fixture(scope="module")
def emulator():
    return convert(postprandial.healthy(), "emulator", ranges={"D": MEALS})


@pytest.mark.parametrize("subject", [postprandial.healthy, postprandial.diabetic])
def test_by_default_it_is_exact_on_new_meals_and_subjects(subject):
    model = subject()
    surrogate, asked = convert(model, ranges={"D": MEALS}), new_runs(model)
    found, exact, usual = surrogate.predict(asked), model.simulate(asked), model.simulate()
    assert surrogate.method == "ode"
    for name in model.default_outputs:
        assert abs(found[name] - exact[name]).max() < 1e-3 * np.ptp(usual[name].values)
        assert not found[f"{name}.sd"].any()


@pytest.mark.parametrize("subject", [postprandial.healthy, postprandial.diabetic])
def test_a_learned_one_is_within_three_percent_with_honest_intervals(subject, emulator):
    model = subject()
    surrogate = emulator if subject is postprandial.healthy else convert(model, "emulator", ranges={"D": MEALS})
    asked = new_runs(model)
    found, exact, usual = surrogate.predict(asked), model.simulate(asked), model.simulate()
    for name in model.default_outputs:
        errors, size = (found[name] - exact[name]).values, np.ptp(usual[name].values)
        assert np.sqrt(np.mean(errors**2)) < 0.03 * size
        coverage, sds = np.mean(abs(errors) <= 1.645 * found[f"{name}.sd"].values), found[f"{name}.sd"].values
        assert coverage > 0.85
        assert coverage < 0.97 or sds.mean() < 1e-3 * size


def test_one_learned_on_the_healthy_does_not_pass_for_the_diabetic(emulator):
    model, values = (
        postprandial.healthy(),
        {name: own.nominal for name, own in postprandial.diabetic().parameters.items()},
    )
    with pytest.raises(InputError, match="was not varied in training"):
        emulator.predict(values)
    free = {name: values[name] for name in model.free}
    with pytest.warns(ExtrapolationWarning):
        found = emulator.predict(free)
    assert found.outside.all()
    assert (abs(found["G"] - model.simulate(free)["G"]) < 1.645 * found["G.sd"]).mean() > 0.85


def misfits(model, times, curves):
    runs = model.simulate(times=times)
    return np.array([np.sqrt(np.mean((runs[name].values[0] - curve) ** 2)) for name, curve in curves.items()])


def updated(model, times, curves):
    """The curves are smooth, so one reading in 20 minutes is taken, with an sd of 5% of its curve's peak."""
    metamodel = Metamodel([convert(model)])
    for name, curve in curves.items():
        readings = dict(zip(times[::10], curve[::10], strict=True))
        metamodel = metamodel.observe(model[name], readings, sd=0.05 * curve.max())
    posterior = metamodel.infer()
    assert not posterior.failure
    return posterior.backpropagate()[model.name].model


def test_the_updated_model_fits_another_subjects_curves_better():
    model, times = postprandial.healthy(), np.arange(0.0, 420, 2)
    other = model.simulate({"Vmx": 0.028, "beta": 0.15, "kabs": 0.08}, times=times)
    curves = {name: other[name].values[0] for name in ("G", "I")}
    assert (misfits(updated(model, times, curves), times, curves) < 0.4 * misfits(model, times, curves)).all()


@pytest.mark.parametrize(("subject", "file"), [(postprandial.healthy, "normal"), (postprandial.diabetic, "t2d")])
def test_the_updated_model_fits_the_published_curves_better(shared, subject, file):
    rows, glucose, insulin = np.loadtxt(shared / "data" / "meal" / f"glucose_insulin_{file}.dat").T
    model, times, curves = subject(), 2 * rows, {"G": MG_DL_PER_MM * glucose, "I": insulin}
    new = updated(model, times, curves)
    assert type(new) is type(model)
    assert (misfits(new, times, curves) < 0.6 * misfits(model, times, curves)).all()
