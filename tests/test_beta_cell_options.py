"""The options of the study beta-cell, as people type them. Nothing here builds its metamodel."""

import pytest

from inputs.plasma import read_glucose, read_insulin
from inputs.studies.beta_cell import BetaCell
from metamodel import InputError
from metamodel.cli.target import load


@pytest.mark.parametrize("kd", ["0.1nM", "0.1 nM", "1e-10M", "100pM"])
def test_a_kd_needs_no_space(kd):
    assert BetaCell(kd=kd)._agonist().log10_Kd == pytest.approx(-10)


@pytest.mark.parametrize(
    ("setting", "message"),
    [("kd=0.1", "with its unit"), ("kd=1mg", "convert"), ("glucose_sd=5", "less than 1"), ("insulin_sd=0.1", "table")],
)
def test_an_error_names_its_setting(setting, message):
    with pytest.raises(InputError, match=f"--set {setting.partition('=')[0]}: .*{message}"):
        load("beta-cell", ["subject=diabetic", setting])


def test_a_laboratorys_headings_and_units(tmp_path):
    (path := tmp_path / "meal.csv").write_text("time,Plasma glucose (mg/dL),Serum insulin (ng/mL)\n30,140,5.808\n")
    assert [*read_glucose(path).values, *read_insulin(path).values] == pytest.approx([140, 1000])


@pytest.mark.parametrize(
    ("read", "text", "message"),
    [
        (read_insulin, "time,glucose\n0,90\n30,150\n", "none of insulin"),
        (read_glucose, "time,I\n0,35\n30,250\n", "none of glucose"),
        (read_insulin, "time,value (mM)\n0,5\n30,8\n", "no level in plasma"),
        (read_glucose, "time,glucose\n0,90\n0.5,150\n2,110\n", "may be in hours"),
    ],
)
def test_a_table_that_would_be_misread_is_refused(tmp_path, read, text, message):
    (path := tmp_path / "meal.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read(path)
