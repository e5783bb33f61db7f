"""Each kind of table gives the same result however it was saved, or a message that names the cause."""

import csv
import io
import math

import openpyxl
import pytest

from inputs.affinity.table import read_rows
from metamodel import Dataset, InputError, TableModel, Traces
from metamodel.data import read_table


def evidence(path):
    data = Dataset.read(path).in_units("uM", "s")
    return [*data.times, *data.values]


def traces(path):
    series = Traces(path, {"cyto": "C"}).series("s")
    return [number for (own,) in series for number in (*own.times, *own.values)]


def runs(path):
    model = TableModel("m", path, conditions=["strain"], outputs={"g": {"unit": "uM"}}, time_unit="s")
    found = model.simulate(conditions={"strain": "wild typé"})
    return [*found.time.values, *found.g.values[0]]


def affinities(path):
    rows = read_rows(path, None, None, None)
    return [rows["pép A"].log10_Kd, rows["b"].log10_Kd]


KINDS = {
    evidence: ("time (min),value (mM)\n0,5.5\n0.5,8", [0, 30, 5500, 8000]),
    traces: ("cell,channel,time (min),value\npép A,cyto,0,5.5\npép A,cyto,0.5,8", [0, 30, 5.5, 8]),
    runs: ("strain,time (min),g (mM)\nwild typé,0,5.5\nwild typé,0.5,8", [0, 30, 5500, 8000]),
    affinities: ("name,Kd (nM)\npép A,2.5\nb,100", [math.log10(2.5e-9), -7]),
}
FORMS = {
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "Windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "capitals": lambda text: text.replace("time (min)", "Time (Min)").replace("value", "VALUE").replace("Kd", "KD"),
    "blank rows": lambda text: text.replace("\n", "\n\n"),
    "title": lambda text: f"Second trial\n\n{text}",
    "comment": lambda text: f"# exported 2024-03-01\n{text}",
    "fence": lambda text: f"```csv\n{text}\n```\n",
    "accent stored apart": lambda text: text.replace("é", "e\u0301", 1),
    "unseen spaces": lambda text: text.replace("p A", "p\xa0A\u200b", 1).replace("d t", "d\xa0t", 1),
    "channel in capitals": lambda text: text.replace("cyto", "CYTO", 1),
}


def saved(folder, text):
    (path := folder / "t.csv").write_bytes(text.encode())
    return path


@pytest.mark.parametrize("read", KINDS)
def test_text_in_any_form(read, tmp_path):
    text, expected = KINDS[read]
    for name, form in FORMS.items():
        assert read(saved(tmp_path, form(text))) == pytest.approx(expected), name


@pytest.mark.parametrize("read", KINDS)
def test_a_workbook_with_a_title_and_blank_rows(read, tmp_path):
    text, expected = KINDS[read]
    book = openpyxl.Workbook()
    for row in csv.reader(io.StringIO("Second trial\n" + text.replace("\n", "\n\n"))):
        book.active.append([float(cell) if cell[0].isdigit() else cell for cell in row])
    book.save(tmp_path / "t.xlsx")
    assert read(tmp_path / "t.xlsx") == pytest.approx(expected)


@pytest.mark.parametrize("read", [evidence, runs])
@pytest.mark.parametrize(
    ("unit", "message"),
    [
        ("MM", "MM may be mM in capitals"),
        ("Mmol/L", "Mmol may be mmol in capitals"),
        ("PM", "PM may be pM in capitals"),
        ("mm", "mm is a length, and mM a concentration"),
        ("NMOL/L", "Letter case counts"),
    ],
)
def test_a_unit_that_lost_its_case_is_not_taken_for_another(read, unit, message, tmp_path):
    with pytest.raises(InputError, match=rf"t\.csv.*{message}"):
        read(saved(tmp_path, KINDS[read][0].replace("mM", unit)))


def test_a_large_unit_can_be_spelled_out_and_siemens_stay_siemens(tmp_path):
    assert Dataset([2], unit="megag").in_units("kg", None).values == pytest.approx(2000)
    assert read_table(saved(tmp_path, "TIME (S),g (S),h (mS)\n0,1,2")).units == ("s", "S", "mS")


@pytest.mark.parametrize(("read", "label"), [(traces, "pép A"), (runs, "wild typé")])
@pytest.mark.parametrize("spelled", [str.upper, "{}.".format])
def test_two_spellings_of_a_label_do_not_make_two_groups(read, label, spelled, tmp_path):
    with pytest.raises(InputError, match=f"line 3: .* has both '{spelled(label)}' and '{label}'"):
        read(saved(tmp_path, KINDS[read][0].replace(label, spelled(label), 1)))


def test_a_line_break_within_quotes_may_come_before_the_numbers(tmp_path):
    table = read_table(saved(tmp_path, 'notes,time,value\n"late,\nand cold",0,5\nfine,1,6'))
    assert list(table.text("notes")) == ["late,\nand cold", "fine"]
    with pytest.raises(InputError, match="line 2: a quotation mark is not closed"):
        read_table(saved(tmp_path, 'notes,time,value\n"late,0,5\n"fine,1,6'))
