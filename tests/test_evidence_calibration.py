"""A metamodel of one ODE, with the data sets of a calibration, has that calibration's posterior and evidence."""

import numpy as np
import pytest
from scipy.special import logsumexp

from metamodel import (
    Calibration,
    Clock,
    Input,
    InputError,
    LogNormal,
    Measurements,
    Metamodel,
    Ode,
    Parameter,
    State,
    Uniform,
)

MODEL = Ode(
    "cell",
    time_unit="min",
    parameters={"k": LogNormal(0.3, 0.3), "pump": LogNormal(0.2, 0.3), "influx": 1},
    inputs={"dose": Input(1, unit="mM")},
    states={"y": State(1, "influx*dose - (k + pump)*y", unit="uM")},
)
CLOCK = Clock(step=0.25, count=41, unit="min")


def calibration(sd, **noise):
    blot = {"scale": "gain", "sd": sd} | noise
    datasets = [
        Measurements("wild type", "y", values={1: 14.5, 4: 17.9, 10: 21.0}, **blot),
        Measurements("knockout", "y", values={1: 15.1, 4: 28.2, 10: 31.6}, condition={"pump": 0}, **blot),
        Measurements("half-life", "log(2)/k", value=2.4, sd=0.2, transform="log10"),
    ]
    return Calibration(MODEL, datasets, parameters={"gain": LogNormal(10, 0.3)})


def check(given):
    """Importance sampling of the calibration's own likelihood is the reference."""
    rng = np.random.default_rng(0)
    draws = {name: given.declared[name].prior.sample(100_000, rng) for name in given.free}
    logs = given.log_likelihood(draws)
    weights = np.exp(logs - logsumexp(logs))
    posterior = Metamodel([MODEL], time=CLOCK).observe(given).infer()
    assert not posterior.failure and 1 / (weights @ weights) > 1000
    for name, values in draws.items():
        whole = f"cell.{name}" if name in MODEL.parameters else f"ref.{name}"
        sd = np.sqrt(weights @ (values - weights @ values) ** 2)
        assert posterior.mean(whole) == pytest.approx(weights @ values, abs=0.12 * sd)
        assert posterior.sd(whole) == pytest.approx(sd, rel=0.1)
    assert posterior.log_evidence == pytest.approx(logsumexp(logs) - np.log(len(logs)), abs=0.12)
    return posterior


@pytest.mark.parametrize(
    ("sd", "noise"), [(Uniform(1, 4), "normal"), (0.1, "log-normal"), (1.5, "laplace"), (1.5, "student-t")]
)
def test_wild_type_and_knockout_give_the_calibration_s_posterior(sd, noise):
    posterior = check(calibration(sd, noise=noise))
    assert posterior.mean("cell.y (pump = 0)", 10) > posterior.mean("cell.y", 10)


def test_so_do_fixed_parameters_doses_ratios_and_averages():
    doses = {"time": 5, "condition": {"dose": ["500 uM", "2 mM"]}, "relative_to": {"dose": 1}}
    datasets = [
        Measurements("doses", "y", values=[0.5, 1.97], sd=0.05, **doses),
        Measurements("mean", "y", value=2.9, average=(2, 8), condition={"influx": "8*pump"}, sd=0.4),
        Measurements("ramp", "y", values={10: 3.4}, condition={"dose": {0: 0, 10: 2}}, sd=0.3),
    ]
    check(Calibration(MODEL, datasets))


def test_what_a_metamodel_cannot_take_over_is_refused():
    joint, given = Metamodel([MODEL], time=CLOCK), calibration(1)
    assert "ref.gain" in joint.observe(given.only("knockout")).graph.series
    with pytest.raises(InputError, match=r"parameters\.k: the calibration frees or fixes this"):
        joint.observe(given.replace(parameters=given.parameters | {"k": Parameter(0.3)}))
    with pytest.raises(InputError, match=r"scale: unknown name 'gain'"):
        joint.observe(MODEL, given.datasets)
    stepped = MODEL.replace(inputs={"dose": Input(1, interpolation="step")})
    with pytest.raises(InputError, match="this input jumps"):
        Metamodel([stepped], time=CLOCK).observe("cell.y", {5: 1}, sd=1, condition={"dose": {0: 0, 2: 1, 10: 1}})
