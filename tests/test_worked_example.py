import math
from pathlib import Path

import pytest

from couplers import Drive
from metamodel import (
    Calibration,
    Clock,
    InputError,
    LogNormal,
    Measurements,
    Metamodel,
    Network,
    Ode,
    Parameter,
    TableModel,
    Variable,
    read_models,
)
from metamodel.formulas.units import conversion

FOLDER = Path(__file__).parents[1] / "tutorials" / "tumour"


def decay(**fields):
    return Ode("decay", **{"parameters": {"k": 1}, "states": {"y": {"initial": 1, "rate": "-k*y"}}} | fields)


def test_the_exposure_is_the_dose_over_the_clearance_and_the_assay_narrows_the_potency():
    posterior = Metamodel.read(FOLDER / "tumour.yaml").infer(check=False)
    clearance, left = posterior.mean("pk.CL"), posterior.mean("pk.conc", 240) * posterior.mean("pk.V")
    assert posterior.mean("tumour.exposure") == pytest.approx((1000 - left) / clearance / 240 / 0.450, rel=0.03)
    assert posterior.mean("tumour.IC50") == pytest.approx(2.1, abs=0.5)
    assert posterior.sd("tumour.IC50") < 1


@pytest.mark.parametrize(("unit", "other", "factor"), [("mm3", "uL", 1), ("mg/m2", "mg/cm^2", 1e-4), ("µm3", "fL", 1)])
def test_areas_and_volumes_need_no_caret(unit, other, factor):
    assert conversion(unit, other) == pytest.approx(factor)


def test_a_clock_gives_the_times_in_the_unit_of_the_model():
    own = decay(times={"step": 30, "count": 3, "unit": "min"})
    assert (own.times, own.time_unit) == ((0, 30, 60), "min")
    assert decay(times=Clock(step=30, count=3, unit="min"), time_unit="h").times == (0, 0.5, 1)
    with pytest.raises(InputError, match=r"times.*'count' is missing"):
        decay(times={"step": 2})


@pytest.mark.parametrize(("times", "short"), [(Clock(step=0.1, count=200), True), ([*range(20), 50], False)])
def test_even_times_are_written_as_a_clock(times, short, tmp_path):
    (model := decay(times=times, time_unit="h")).write(path := tmp_path / "decay.yaml")
    assert ("count: " in path.read_text()) == short
    assert read_models(path)["decay"].times == model.times


def test_a_prior_may_hold_the_unit_of_its_parameter():
    model = decay(parameters={"k": {"kind": "log-normal", "median": 2, "sd_log": 0.4, "unit": "1/h"}})
    assert model.parameters["k"] == Parameter(prior=LogNormal(2, 0.4), unit="1/h")
    with pytest.raises(InputError, match=r"parameters.k: nothing is converted.*\{value: 100, unit: mg\}"):
        decay(parameters={"k": "100 mg"})


def test_log_normal_noise_takes_a_percentage():
    joint = Metamodel([Network("a", variables={"x": Variable(prior=LogNormal(1, 0.1))})])
    posterior = joint.observe("a.x", math.exp(0.2), sd="10 %", noise="log-normal").infer()
    assert posterior.marginal("a.x").quantile(0.5) == pytest.approx(math.exp(0.1), rel=0.01)
    data = Measurements("y", "y", values={1: 0.4}, sd="10 %", transform="log10")
    with pytest.raises(InputError, match="sd of the logarithm"):
        Calibration(decay(parameters={"k": LogNormal(1, 1)}), [data])


def test_one_message_names_every_column_to_ignore():
    with pytest.raises(InputError, match=r"ignore: \['Plate', 'Reader'\]"):
        TableModel("assay", data={"Plate": [1, 2], "Reader": ["a", "b"], "IC50": [3, 4]}, outputs=["IC50"])


def test_a_drive_of_a_bare_input_is_told_to_give_an_sd():
    model = Network("a", variables={"x": Variable(role="input"), "y": Variable(mean=1, sd=1)})
    with pytest.raises(InputError, match="an sd, which is 0 if it is exact"):
        Metamodel([model], couplers=[Drive("a.x", "a.y")])
