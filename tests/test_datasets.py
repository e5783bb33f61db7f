import dataclasses
import pickle

import numpy as np
import pandas as pd
import pytest

from metamodel.data import Dataset
from metamodel.errors import InputError

NAN = float("nan")
CLEAN = Dataset([5.1, -7.25, 6], [0, 30, 60], unit="mM", time_unit="min")


def test_a_dataset_is_an_immutable_value():
    given = np.array([[1.0], [0.0]])
    data = Dataset(given, (0, 1), [NAN, 1], source="a.csv")
    given[0] = 9
    same = Dataset([1, -0.0], [0, 1], [-NAN, 1])
    assert data == same and hash(data) == hash(same)
    assert data != dataclasses.replace(data, unit="mM") and data != Dataset([1, 0])
    assert (data.where(1), same.where(1)) == ("a.csv, row 2", "row 2")
    assert not data.values.flags.writeable and not pickle.loads(pickle.dumps(data)).times.flags.writeable
    with pytest.raises(dataclasses.FrozenInstanceError):
        data.unit = "mM"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 2], [0]), "2 values but 1 times"),
        (([1, NAN],), "row 2: the value is missing"),
        ((np.ma.array([1, 2], mask=[0, 1]),), "row 2: the value is missing"),
        (([1], [np.inf]), "row 1: the time is inf"),
        (([1], None, [-1]), "row 1: the sd is -1"),
        (([[1, 2], [3, 4]],), "shape"),
        ((["x"],), "plain numbers"),
        (([1], np.array([5], "m8[m]")), "plain numbers"),
        (([],), "no measurements"),
    ],
)
def test_bad_arrays(arguments, message):
    with pytest.raises(InputError, match=message):
        Dataset(*arguments)


def test_frames():
    frame = pd.DataFrame({"Time (min)": [0, 15, 30, 60], "G (mM)": [5.1, None, -7.25, 6], "I": 1})
    indexed = frame.set_index("Time (min)")
    for given in (frame, frame.dropna(), indexed, indexed["G (mM)"]):
        assert Dataset.from_frame(given, name="G") == CLEAN
    assert Dataset.from_frame(frame, column="G").where(1) == "row 3"
    assert Dataset.from_frame(pd.Series([1.234, 2], index=[0, 5])) == Dataset([1.234, 2], [0, 5])
    assert Dataset.from_frame(pd.Series([1, 2])) == Dataset([1, 2])
    assert Dataset.from_frame(pd.Series([1], pd.to_timedelta(["2min"]))) == Dataset([1], [120], time_unit="s")
    with pytest.raises(InputError, match="row 1: column 'time'"):
        Dataset.from_frame(pd.Series([1], pd.to_datetime(["2020-01-01"])))
    with pytest.raises(InputError, match="DataFrame or Series"):
        Dataset.from_frame([1, 2])


def test_mappings():
    assert Dataset.from_mapping({0: 1, 5: [2, None, 3]}) == Dataset([1, 2, 3], [0, 5, 5])
    with pytest.raises(InputError, match="at time 5"):
        Dataset.from_mapping({5: "high"})


def in_units(heading, unit, mass=None, name="x"):
    return Dataset.from_frame(pd.DataFrame({"time": [0], heading: [1.0], "sd": [2.0]})).in_units(
        unit, "min", molar_mass=mass, name=name
    )


@pytest.mark.parametrize(
    ("headings", "unit", "scale"),
    [
        (["x/uM", "x_uM", "x uM", "x, uM", "x in uM", "x(uM)_mean", "x_µM_mean", "uM", "plasma_G_uM"], "mM", 1e-3),
        (["x_umol_l", "x µmol L⁻¹", "x_umol_per_L", "x.umol.L", "x_micromolar", "x [uM] fasting"], "mM", 1e-3),
        (["Glucose mg/dL", "glucose_mg_dl", "glucose_mgdl"], "mM", 10 / 180),
        (["x/M", "x in M"], "mM", 1e3),
        (["x_per_min", "x 1/min", "x min-1", "beats/min"], "1/h", 60),
        (["x_uM_min"], "mM/min", 1e-3),
        (["x_uM_min"], "mM*min", 1e-3),
        (["insulin_uU_mL"], "IU/L", 1e-3),
        (["G_mean", "value_1", "plasma_G", "G_pl", "x_cell", "x_min", "G_30_min", "x_A1", "M", "x(t)_mean"], "mM", 1),
        (["x_mM", "x_mm", "X_MM", "x_mmol_l", "x_10uM", "x in plasma", "x_d", "[Ca]_i", "Mg"], "mM", 1),
        (["secretion at 20 mM", "x_100_mg_dl"], "pmol/min", 1),
        (["x_uM"], None, 1),
    ],
)
def test_a_unit_in_a_heading_converts_without_brackets(headings, unit, scale):
    for heading in headings:
        data = in_units(heading, unit, 180)
        assert (heading, data.values[0], data.sd[0]) == (heading, pytest.approx(scale), pytest.approx(2 * scale))


@pytest.mark.parametrize(
    ("heading", "unit", "message"),
    [
        ("glucose_mg_dl", "mM", "seem to be in mg/dl.*molar_mass"),
        ("glucose_mg_dl_fasting", "mM", "molar_mass"),
        ("insulin_uU_mL", "pM", "does not convert to pM"),
        ("x_mg_dl", "L", "does not convert to L"),
        ("x_um", "mM", r"may be a unit.*'value \(uM\)'"),
        ("x_M", "mM", "may be a unit"),
        ("x_min", "s", "may be a unit"),
        ("Ca_10_uM", "mM", "may be a unit"),
        ("uM_glucose", "mM", "may be a unit"),
        ("x (MM)", "mM", "mM in capitals"),
    ],
)
def test_a_heading_that_may_hold_another_unit_is_refused(heading, unit, message):
    with pytest.raises(InputError, match=message):
        in_units(heading, unit)


def test_a_variables_own_name_is_no_unit():
    assert in_units("plasma_M", "mM", name="M").values == in_units("K_m", "um", name="K_m").values == 1


def test_a_heading_with_a_unit_counts_in_a_series_and_in_comparisons():
    micro, milli = (Dataset.from_frame(pd.Series([1.0], index=[5], name=name)) for name in ("x_uM", "x_mM"))
    assert micro != milli
    assert micro.in_units("mM", None).values == pytest.approx(1e-3)


@pytest.mark.parametrize("header", ["time,x_uM,sd_uM", "time,x_uM,x_sd"])
def test_a_column_that_may_be_the_sd_is_not_ignored(tmp_path, header):
    (tmp_path / "data.csv").write_text(f"{header}\n0,1,0.1\n")
    with pytest.raises(InputError, match="may be the sd of 'x_uM'"):
        Dataset.read(tmp_path / "data.csv", column="x_uM")
