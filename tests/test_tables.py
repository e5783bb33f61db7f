import random
import subprocess
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from metamodel.data import Dataset, grid, numerals, read_table
from metamodel.errors import InputError

NAN = float("nan")
CLEAN = Dataset([5.1, -7.25, 6], [0, 30, 60], unit="mM", time_unit="min")


@pytest.fixture
def save(tmp_path):
    def save(text, name="g.csv"):
        path = tmp_path / name
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return save


@pytest.fixture
def workbook(tmp_path):
    def workbook(**sheets):
        book = openpyxl.Workbook()
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            sheet.sheet_state = "hidden" if name == "hidden" else "visible"
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "g.xlsx")
        return tmp_path / "g.xlsx"

    return workbook


@pytest.mark.parametrize(
    "text",
    [
        "time (min),value (mM)\n0,5.1\n30,-7.25\n60,6\n",
        "\ufeffTime [min],VALUE [mM]\r\n0,5.1\r\n30,-7.25\r\n60,6",
        "time（min）,value（mM）\r0,５.１\r30,−7.25\r60,6e0\r",
        "sep=;\ntime (min);value (mM)\n0;5,1\n30;-7,25\n60;6\n",
        "sep=|\ntime (min)|value (mM)\n0|5.1\n30|-7.25\n60|6\n",
        '"time (min)" , "value (mM)"\n"0", "5,1"\n30 ,"-7,25"\n60,6\n',
        "time (min)\tvalue (mM)\t\n\n0\t5.1\t\n \n30\t-7.25\t\n60\t6\t\n\t\t\n",
        "time (min)  value (mM)\n  0   5,1\n 30  -7,25\n 60   6\n",
        "# Meal 3, fasted\n# t(min) G(mM)\n0 5.1\n# 15 9\n30 -7.25\n60 6\n",
        "# time(min) value(mM)\n0,5.1\n30,-7.25\n60,6\n",
        "time(min) value(mM)\n0 5.1 # fasting\n30 -7.25\n60 6\n",
        "# time value\n# min mM\n0 5.1\n30 -7.25\n60 6\n",
        "time (min),value (mM)\n# first day\n0,5.1\n30,-7.25\n60,6\n",
        "Glucose; run 3, fasted\n\ntime,value\nmin,mM\n0,5.1\n30,-7.25\n60,6\n",
        "Samples,3\nTime,12:30\nOperator,Ann\ntime,value\n(min),[mM]\n0,5.1\n30,-7.25\n60,6\n",
        ",time (min),value (mM)\n0,0,5.1\n1,30,-7.25\n2,60,6\n",
        "Unnamed: 0,time (min),glucose (mM)\n4,0,5.1\n7,30,-7.25\n9,60,6\n",
        '"","time_min","value (mM)"\n"1",0,5.1\n"2",30,-7.25\n"3",60,6\n',
        "value,unit,t/min,x\n5.1,mM,0,1\n-7.25,mM,30,2\n6,mM,60,3\n",
        'time (min),G (mM),notes,condition\n0,5.1,"a, b\nc",fed\n15,NA,,fed\n30,-7.25,x;y,Fed\n60,6,,fed\n',
        "time (min),T,value (mM)\n0,37,5.1\n30,37,-7.25\n45,37\n60,37,6\n",
    ],
)
def test_files_as_people_save_them(save, text):
    assert Dataset.read(save(text)) == CLEAN


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("time,value\n", "no measurements"),
        ("time,value\n0,NA\n", "no measurements"),
        ("0,1\n2,3\n", "no header"),
        ("time,value\n0,1\n\n5,high\n", "g.csv, line 4: column 'value' has 'high'"),
        ("time,value\nbaseline,high\n0,1\n", "line 2"),
        ("time,value\nbaseline,5\n0,1\n", "line 2"),
        ("time,value\n0 min,5 mM\n1 min,6 mM\n", "line 2"),
        ("value\nhigh\n1\n2\n", "line 2"),
        ("time,value\n0,1\nmean,1\n", "line 3"),
        ("time,value\n0,1\ntime,value\n0,2\n", "line 3"),
        ("time,value\n0,1_0\n", "'1_0'"),
        ("time,value\n0,1\n#DIV/0!,2\n", "line 3"),
        ("time,value\n0,1\n#N/A,2\n", "line 3: the time is missing"),
        ("time,value\n,2\n0,1\n", "line 2: the time is missing"),
        ("time,value\n0,inf\n", "line 2: the value is inf"),
        ("time,value,sd\n0,1,-1\n", "line 2: the sd is -1"),
        ("time;value\n0;1,234\n", "line 2.*1234 or 1.234.*decimal="),
        ('time,value\n0,5.5\n1,"1,234"\n', "line 3.*1234 or 1.234"),
        ("time;value\n0,5;1.234\n", "1234 or 1.234"),
        ("time;value\n0;987\n1;1.234\n", "1234 or 1.234"),
        ("time;value\n0;1.5\n1;2,5\n", "line 3.*one decimal mark"),
        ("time,value\n0,5\n1,5,5\n", "line 3.*decimal marks"),
        ("time,value,notes\n0,5,5,ok\n", "line 2.*no name"),
        ("value\n1,5\n2,5\n", "decimal=','"),
        ("time value sd\n0 1 1\n1 2\n", "line 3.*Write NA"),
        ('time,value,notes\n0,1,"a\n1,2,b\n', "line 2: a quotation mark"),
        ('time,value,notes\n0,1,"\n1,2,"\n', "line 2: a quotation mark"),
        ("sample,time,value\n#1,0,1\nb,0,2\n", "line 2.*label or the start of a comment"),
        ("time (min),value\nh,mM\n0,1\n", "in min, but the row below says h"),
        ("time,G,I\n0,1,2\n", "any of 'G', 'I'.*column="),
        ("time,sd\n0,1\n", "no column holds the values"),
        ("time,value,time,value\n0,1,0,2\n", "several time columns"),
        (",value\n0,1\n30,2\n", "column 1 may hold the times"),
        ("sampling time,value\n0,1\n", "may hold the times"),
        (",control,treated\ntime,value,value\n0,1,2\n", "'control value', 'treated value'"),
        ("time,value,variance\n0,1,2\n", "'variance' gives a spread"),
        ("time,value,SEM\n0,1,2\n", "'SEM' gives a spread"),
        ("time,value1,sd1,value2,sd2\n0,1,2,3,4\n", "'sd1' gives a spread"),
        ("time,value,rep 1,rep 2\n0,2,1,3\n", "summary"),
        ("time,value,dose\n0,1,5\n1,2,10\n", "line 3: column 'dose' sorts the rows"),
        ("time,value,diet\n0,1,lean\n1,2,lean\n0,3,fat\n1,4,fat\n", "line 4: column 'diet'"),
        ("name,value\nk1,1\nk2,2\n", "line 3: column 'name'"),
        ("time,value,glucose\n0,1,5\n0,2,10\n1,1,5\n1,2,10\n", "line 3: column 'glucose'"),
        ("day,time,value\n1,0,5\n2,0,6\n", "line 3: column 'day'"),
        ("Zeit,value\n0,1\n1,2\n", "'Zeit' may hold the times"),
        ("time;value\n0;5\n1,6\n", "line 3: '1,6' stands alone"),
        ("time,value,unit\n0,1,mM\n1,2,uM\n", "several units: mM, uM"),
        ("time,value1 (mM),value2 (uM)\n0,1,2\n", "several units"),
        ("time,value (µM)\n0,1\n".encode("cp1252"), "Save it as UTF-8"),
        ("time,value\n0,1\n".encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_refusals_name_the_cause(save, text, message):
    with pytest.raises(InputError, match=message):
        Dataset.read(save(text))


@pytest.mark.parametrize(
    ("text", "decimal", "values"),
    [
        ("time;value\n0;1,234\n", ",", [1.234]),
        ("time;value\n0;1,234\n", ".", [1234]),
        ("time;value\n0;1.234\n", ",", [1234]),
        ("time;value\n0;1.234\n", None, [1.234]),
        ("time;value\n0,5;1,234\n", None, [1.234]),
        ("time;value\n0;1,234\n1;0,123\n", None, [1.234, 0.123]),
        ("time;value\n0;1.234,5\n1;1\u202f234,5\n", None, [1234.5, 1234.5]),
        ('time,value\n0,"1,234.5"\n1,"1,234,567"\n', None, [1234.5, 1234567]),
        ("value\n1,5\n2,5\n", ",", [1.5, 2.5]),
        ("time,value\n1,5\n", ",", [5]),
        ("Run 3\nblood glucose\n1\n2\n", None, [1, 2]),
    ],
)
def test_decimal_marks(save, text, decimal, values):
    assert Dataset.read(save(text), decimal=decimal).values.tolist() == values


@pytest.mark.parametrize("header", ["value1,value2", "Rep 1,Rep 2", "value,value", "G rep1,G rep2", "value,value.1"])
def test_replicate_columns_are_stacked(save, header):
    data = Dataset.read(save(f"time,{header},sd\n0,1,2,0.5\n5,,4,\n,,,1\n"), name="G")
    assert data == Dataset([1, 2, 4], [0, 0, 5], [0.5, 0.5, NAN])
    assert data.where(2) == "g.csv, line 3"


def test_replicate_rows_may_have_labels_and_other_variables(save):
    path = save("subject,time,G,I,lab notes\nA,0,1,20,ok\nB,0,2,31,late\nA,5,3,25,ok\nB,5,4,40,late\n")
    assert Dataset.read(path, name="G") == Dataset([1, 2, 3, 4], [0, 0, 5, 5])


def test_the_column_of_values(save):
    path = save("time,value,G,g\n0,1,2,3\n")
    assert Dataset.read(path, name="G").values == 1
    assert Dataset.read(path, column="G").values == 2
    assert Dataset.read(path, column="g").values == 3
    with pytest.raises(InputError, match=r"unknown column 'valeu'\. Did you mean 'value'"):
        Dataset.read(path, column="valeu")
    assert Dataset.read(save("t,glucose\n0,1\n"), name="T") == Dataset([1], [0])
    assert Dataset.read(save("value,sd (%)\n1,2\n")) == Dataset([1], sd=[2], sd_unit="%")


@pytest.mark.parametrize("header", ["G,sd,I,sd", "G,G_sd,I,sd_I", "G,sd (G),I,sd (I)"])
def test_each_variable_gets_its_own_sd(save, header):
    path = save(f"time,{header}\n0,1,2,3,4\n")
    assert Dataset.read(path, name="G") == Dataset([1], [0], [2])
    assert Dataset.read(path, name="I") == Dataset([3], [0], [4])


def test_an_sd_of_another_variable_is_not_borrowed(save):
    with pytest.raises(InputError, match="not clear"):
        Dataset.read(save("time,G,sd,I\n0,1,2,3\n"), name="I")


def test_table(save):
    table = read_table(save("Title\n\nName,[Ca] (a.u.),k (mg/(kg min)),[K]\nx,1,,inf\n\ny,n/a,2,0\n"))
    assert table.names == ("Name", "[Ca]", "k", "[K]")
    assert table.units == (None, "a.u.", "mg/(kg min)", None)
    assert (len(table), table.lines, table.text("NAME")) == (2, (4, 6), ("x", "y"))
    assert "[ca] (a.u.)" in table and "Ca" not in table
    assert_array_equal([table.numbers(column) for column in (1, "K", -1)], [[1, NAN], [NAN, 2], [np.inf, 0]])


def test_tables_without_numbers_or_names(save):
    assert read_table(save("id\tformula\na\tx + y\n")).text("formula") == ("x + y",)
    assert read_table(save(",0,1\n0,5,6\n1,7,8\n")).names == ("0", "1")
    assert read_table(save("NA,5\n0,1\n")).lines == (1, 2)


@pytest.mark.parametrize("seed", range(20))
def test_any_dialect_gives_the_same_numbers(save, seed):
    rng = random.Random(seed)
    for _ in range(10):
        separator = rng.choice([",", ";", "\t", "  "])
        mark, quote = rng.choice(".,"), rng.choice(["", '"'])
        quote = '"' if mark == separator else quote
        numbers = [[rng.gauss(0, 10 ** rng.randint(-8, 8)) for _ in range(3)] for _ in range(rng.randint(1, 6))]
        for row in numbers[1:]:
            row[rng.randrange(3)] = rng.choice([NAN, 7.0])
        rows = [["t (s)", "a", "b [mM]"], *([repr(x).replace(".", mark) for x in row] for row in numbers)]
        text = rng.choice([[], ["Run 7"], ["# by Ann, 2020", ""], ["Traces; raw, unfiltered", ""]])
        trailing, lines = rng.choice(["", separator]), []
        for row in rows:
            text += [""] * rng.randint(0, 1) + [separator.join(quote + cell + quote for cell in row) + trailing]
            lines.append(len(text))
        table = read_table(save(rng.choice(["\n", "\r\n"]).join(text)))
        assert (table.names, table.units, list(table.lines)) == (("t", "a", "b"), ("s", None, "mM"), lines[1:])
        assert_array_equal(np.transpose([table.numbers(name) for name in "tab"]), numbers)


def test_a_spoilt_cell_is_refused_and_never_dropped(save):
    rng = random.Random(0)
    for _ in range(300):
        rows = [[str(time), f"{rng.random():.2f}"] for time in range(rng.randint(1, 4))]
        rng.choice(rows)[rng.randrange(2)] = rng.choice(["x", "<0.1", "5mM", "1.2.3", "#REF!", "12:30", "-", "M", "d"])
        separator = rng.choice(",;\t ")
        with pytest.raises(InputError):
            Dataset.read(save("\n".join(map(separator.join, [["time", "value"], *rows]))))


def test_the_fast_path_agrees_with_the_grammar():
    rng = random.Random(0)
    for _ in range(5000):
        cell, mark = "".join(rng.choices("0123.,e-+", k=rng.randint(1, 6))), rng.choice(".,")
        assert numerals.parse_plain([cell], mark) in (None, [numerals.parse(cell, mark)])


def test_workbooks(workbook):
    rows = [["Meal"], [], [None, "time", "value"], [None, "min", "mM"], [None, 0, 5.1, "fasting"]]
    rows += [[None, 15, "#N/A"], [None, 30, " −7.25"], [None, 60, 6]]
    data = Dataset.read(workbook(data=rows, hidden=[[1]]))
    assert data == CLEAN and data.where(0) == "g.xlsx, line 5"
    path = workbook(data=rows, other=[["value"], [1.234], ["1,5"]], broken=[["value"], ["#DIV/0!"]])
    assert Dataset.read(path, sheet="DATA") == CLEAN
    assert Dataset.read(path, sheet="other", decimal=",") == Dataset([1.234, 1.5])
    for sheet, message in [(None, "several sheets"), ("dat", "Did you mean 'data'"), ("broken", "line 2.*#DIV/0!")]:
        with pytest.raises(InputError, match=message):
            Dataset.read(path, sheet=sheet)


def test_open_document_spreadsheets(tmp_path):
    def row(*cells):
        cell = '<table:table-cell office:value-type="{0}" office:{1}value="{2}"/>'
        kinds = (("string", "string-", x) if isinstance(x, str) else ("float", "", x) for x in cells)
        return f"<table:table-row>{''.join(cell.format(*kind) for kind in kinds)}</table:table-row>"

    rows = row("time (min)", "value (mM)") + row(0, 5.1) + row(30, -7.25) + row(60, 6)
    with zipfile.ZipFile(tmp_path / "g.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<office:body><table:table table:name="a">{rows}</table:table></office:body>')
    assert Dataset.read(tmp_path / "g.ods") == CLEAN


def test_files_that_cannot_be_read(save, workbook, tmp_path, monkeypatch):
    def refused(message, path, **options):
        with pytest.raises(InputError, match=message):
            read_table(path, **options)

    refused("no such file", tmp_path / "absent.csv")
    refused("folder", tmp_path)
    refused("as a workbook", save("time,value", "text.xlsx"))
    refused("only a workbook", save("value\n1"), sheet="a")
    refused("decimal is 'comma'", save("value\n1"), decimal="comma")
    monkeypatch.setattr(grid, "MAX_CELLS", 3)
    refused("limit is 3 cells", workbook(data=[[1, 2], [3, 4]]))
    monkeypatch.setattr(grid, "MAX_BYTES", 3)
    refused("limit for a table", save("value\n1"))


def test_reading_does_not_import_pandas(save):
    script = "import sys, metamodel.data as d; d.Dataset.read(sys.argv[1]); sys.exit('pandas' in sys.modules)"
    subprocess.run([sys.executable, "-c", script, save("value\n1")], check=True)


@pytest.mark.parametrize("subject", ["normal", "t2d"])
def test_meal_curves(shared, subject):
    path = shared / f"data/meal/glucose_insulin_{subject}.dat"
    times, glucose, insulin = np.loadtxt(path, unpack=True)
    assert Dataset.read(path, name="G") == Dataset(glucose, times, unit="mM", time_unit="min")
    assert Dataset.read(path, name="I") == Dataset(insulin, times, unit="pM", time_unit="min")


def test_enrichment_workbook(shared):
    path = shared / "data/meal/ins1e_enrichment.xlsx"
    table, expected = read_table(path), pd.read_excel(path, engine="openpyxl").dropna(how="all")
    assert table.names == tuple(expected.columns)
    assert_array_equal(table.numbers("nes"), expected["NES"])
    with pytest.raises(InputError, match="'Conditions' sorts the rows"):
        Dataset.read(path, column="NES")


@pytest.mark.parametrize("name", ["shuttling_measured", "shuttling_simulated", "uptake_measured", "uptake_simulated"])
def test_traces_without_a_header(shared, name):
    path = shared / f"data/calcium/{name}.csv"
    table = read_table(path)
    assert not any(table.names)
    assert_array_equal([table.numbers(cell) for cell in range(len(table.names))], np.loadtxt(path, delimiter=",").T)


def test_traces_of_numbered_cells(shared):
    path = shared / "data/calcium/36_cells_semicolons.csv"
    expected = np.loadtxt(path, delimiter=";", skiprows=1)
    assert read_table(path).names == ("t", *map(str, range(1, 37)))
    assert Dataset.read(path, column="36") == Dataset(expected[:, 36], expected[:, 0])
