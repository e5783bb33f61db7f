import io
import pickle

import numpy as np
import pandas as pd
import pytest

from metamodel import InputError
from metamodel.population.traces import Traces

VALUES = np.random.default_rng(0).uniform(10, 90, (12, 4)).round(4)
TIMES = 0.5 * np.arange(12)
FRAMES = np.arange(1, 13)
NAMES = ("a", "b", "c", "d")
NUMBERS = ("1", "2", "3", "4")
CELLS = dict(zip(NAMES, VALUES.T, strict=True))
TWO = ["C", "E2"]


def csv(header, *columns):
    rows = pd.concat([pd.DataFrame(column) for column in columns], axis=1).to_csv(header=False, index=False)
    return f"{header}\n{rows}" if header else rows


def long(header, order, *, shuffled=True):
    rows = pd.DataFrame(
        {
            "cell": np.tile(NAMES, 12),
            "pair": np.tile(["a", "a", "b", "b"], 12),
            "channel": np.tile(TWO, 24),
            "time": TIMES.repeat(4),
            "frame": FRAMES.repeat(4),
            "value": VALUES.ravel(),
            "area": 25,
        }
    )
    if shuffled:
        rows = pd.concat([rows[:4], rows[4:].sample(frac=1, random_state=0)])
    return csv(header, rows[order.split()])


def multi_measure(rois, label=False):
    header = [" ", *["Label"] * label, *(f"{what}{roi}" for roi in rois for what in ("Area", "Mean", "Min", "Max"))]
    columns = [column for mean in VALUES.T for column in (np.full(12, 25), mean, mean - 5, mean + 5)]
    return csv(",".join(header), FRAMES, *[[f"stack.tif:{frame}" for frame in FRAMES]] * label, *columns)


def per_roi(header, *columns):
    return csv(header, np.arange(1, 49), *columns)


@pytest.fixture
def read(tmp_path):
    def read(text, channels="C", **options):
        (tmp_path / "cells.csv").write_text(text, "utf-8")
        return Traces(tmp_path / "cells.csv", channels, **options)

    return read


def check(traces, cells):
    assert traces.cells == cells
    every = [series for cell in traces.series("s") for series in cell]
    np.testing.assert_array_equal(np.column_stack([series.values for series in every]), VALUES)
    for series in every:
        np.testing.assert_allclose(series.times, TIMES)


DT = {"dt": 0.5}
ROI_LABELS = [f"stack.tif:{name}:{frame}" for frame in FRAMES for name in NAMES]
HYPERSTACK = [f"s.tif:{roi}:c:{c}/2 t:{t}/12 - s" for t in FRAMES for roi in "ab" for c in (1, 2)]
LAYOUTS = {
    "bare": (csv("", VALUES), "C", DT, NUMBERS),
    "bare with times": (csv("", TIMES, VALUES), "C", {}, NUMBERS),
    "bare with frames": (csv("", FRAMES, VALUES), "C", DT, NUMBERS),
    "bare with frames and times": (csv("", FRAMES, TIMES, VALUES), "C", {"time_column": 2}, NUMBERS),
    "named": (csv("a,b,c,d", VALUES), "C", {"dt": "500 ms"}, NAMES),
    "numbered": (csv("1,2,3,4", VALUES), "C", DT, NUMBERS),
    "numbered with a corner": (csv(",1,2,3,4", TIMES, VALUES), "C", {}, NUMBERS),
    "numbered at will": (csv("2,3,5,8", VALUES), "C", DT | {"header": True}, ("2", "3", "5", "8")),
    "milliseconds": (csv("Time [ms],a,b,c,d", 1000 * TIMES, VALUES), "C", {}, NAMES),
    "stated unit": (csv("t,a,b,c,d", TIMES / 60, VALUES), "C", {"time_unit": "min"}, NAMES),
    "foreign": (csv("Zeit (s),a,b,c,d", TIMES, VALUES), "C", {"time_column": "Zeit"}, NAMES),
    "frames": (csv("Frame,a,b,c,d", FRAMES, VALUES), "C", DT, NAMES),
    "frames as time": (csv("Time (frames),a,b,c,d", FRAMES, VALUES), "C", DT, NAMES),
    "frames and times": (csv("Index,Frame,time,a,b,c,d", FRAMES, FRAMES, TIMES, VALUES), "C", {}, NAMES),
    "summaries": (csv("t,a,b,c,d,Average,Err,ROI background", TIMES, VALUES, VALUES[:, :3]), "C", {}, NAMES),
    "remarks": (csv("t,a,b,c,d,Notes", TIMES, VALUES, ["ATP added"]), "C", {}, NAMES),
    "wells": (csv("t,C1,C2,D1,D2", TIMES, VALUES), "C", {}, ("C1", "C2", "D1", "D2")),
    "a gene": (csv("t,STIM1 a,STIM1 b,c,d", TIMES, VALUES), "C", {}, ("STIM1 a", "STIM1 b", "c", "d")),
    "alternating": (csv("", VALUES), TWO, DT, ("1", "2")),
    "alternating with times": (csv("", TIMES, VALUES), TWO, {}, ("1", "2")),
    "suffixes": (csv("a_E2,a_C,b_E2,b_C", VALUES[:, [1, 0, 3, 2]]), TWO, DT, ("a", "b")),
    "prefixes": (csv("C_a,C_b,E2_a,E2_b", VALUES[:, [0, 2, 1, 3]]), TWO, DT, ("a", "b")),
    "brackets": (csv("a (C),a (E2),b (C),b (E2)", VALUES), TWO, DT, ("a", "b")),
    "repeats": (csv("C,E2,C,E2", VALUES), TWO, DT, ("1", "2")),
    "two header rows": (csv(",a,,b,\ntime,C,E2,C,E2", TIMES, VALUES), TWO, {}, ("a", "b")),
    "labels": (csv("a cyto,a ER,b cyto,b ER", VALUES), {"cyto": "C", "er": "E2"}, DT, ("a", "b")),
    "long": (long("cell,time,value", "cell time value"), "C", {}, NAMES),
    "long with frames": (long("ROI,Area,Frame,Mean", "cell area frame value"), "C", DT, NAMES),
    "long in order": (long("cell_id,F340", "cell value", shuffled=False), "C", DT, NAMES),
    "long with channels": (long("cell,channel,t,value", "pair channel time value"), TWO, {}, ("a", "b")),
    "long by channel": (
        csv("cell,time,E2,C", np.tile(["a", "b"], 12), TIMES.repeat(2), VALUES.reshape(-1, 2)[:, ::-1]),
        TWO,
        {},
        ("a", "b"),
    ),
    "ImageJ": (multi_measure(NUMBERS), "C", DT, NUMBERS),
    "ImageJ with names": (multi_measure([f"({name})" for name in NAMES], label=True), "C", DT, NAMES),
    "ImageJ with a mean": (
        csv(" ,Mean1,Mean2,Mean3,Mean4,Average,Err", FRAMES, VALUES, VALUES[:, :2]),
        "C",
        DT,
        NUMBERS,
    ),
    "ImageJ by label": (per_roi(" ,Label,Mean", ROI_LABELS, VALUES.ravel()), "C", DT, NAMES),
    "ImageJ by slice": (per_roi(" ,Mean,Slice", VALUES.ravel(), FRAMES.repeat(4)), "C", DT, NUMBERS),
    "ImageJ hyperstack": (per_roi(" ,Label,Mean", HYPERSTACK, VALUES.ravel()), {1: "C", 2: "E2"}, DT, ("a", "b")),
    "ImageJ with channels in turn": (
        csv(
            " ,Mean1,Ch1,Frame1,Mean2",
            np.arange(1, 25),
            VALUES[:, :2].ravel(),
            [1, 2] * 12,
            FRAMES.repeat(2),
            VALUES[:, 2:].ravel(),
        ),
        {1: "C", 2: "E2"},
        DT,
        ("1", "2"),
    ),
}


@pytest.mark.parametrize(("text", "channels", "options", "cells"), LAYOUTS.values(), ids=LAYOUTS)
def test_every_layout_gives_the_same_traces(read, text, channels, options, cells):
    check(read(text, channels, **options), cells)


@pytest.mark.parametrize("layout", ["named", "summaries", "suffixes", "long", "long with channels", "ImageJ"])
def test_a_dataframe_and_a_workbook_are_read_as_the_file_is(layout, tmp_path):
    text, channels, options, cells = LAYOUTS[layout]
    frame = pd.read_csv(io.StringIO(text))
    check(Traces(frame, channels, **options), cells)
    with pd.ExcelWriter(tmp_path / "cells.xlsx") as book:
        frame[:2].to_excel(book, sheet_name="trial")
        frame.to_excel(book, sheet_name="cells", index=False)
    check(Traces(tmp_path / "cells.xlsx", channels, sheet="cells", **options), cells)


def test_values_in_memory():
    check(Traces(VALUES, "C", dt=0.5), NUMBERS)
    check(Traces(pd.DataFrame(VALUES), TWO, dt=0.5), ("1", "2"))
    check(Traces(pd.DataFrame(CELLS, index=TIMES), "C"), NAMES)
    check(Traces(pd.DataFrame(VALUES, columns=pd.MultiIndex.from_product([["a", "b"], TWO])), TWO, dt=0.5), ("a", "b"))
    check(Traces(CELLS, "C", dt=0.5), NAMES)
    check(Traces({"time": TIMES} | CELLS, "C"), NAMES)
    nested = {"x": {"E2": CELLS["b"], "C": CELLS["a"]}, "y": {"C": CELLS["c"], "E2": CELLS["d"]}}
    check(Traces(nested, TWO, dt=0.5), ("x", "y"))


def test_traces_are_values():
    array = VALUES.copy()
    traces = Traces(array, "C", dt=0.5)
    array[:] = 0
    traces.series("s")[0][0].values[:] = 0
    scaled = traces.min_max()
    check(traces, NUMBERS)
    assert scaled == Traces(VALUES, "C", dt=0.5).min_max() == pickle.loads(pickle.dumps(scaled)) != traces
    assert scaled.replace(keep=[3, 1]).cells == ("3", "1")
    assert scaled.replace(drop=2).table().value.max() == pytest.approx(1)
    assert traces.file is None


def test_gaps_keep_the_times_of_what_follows(read):
    a, b = read("a,b\n5,2\n,7\n1,NaN\n8,3\n6,\n", dt=2).series(None)
    assert (a[0].times.tolist(), b[0].times.tolist()) == ([0, 4, 6, 8], [0, 2, 6])
    assert read("frame,a\n1,5\n2,3\n5,4\n", dt=2).table().time.tolist() == [0, 2, 8]
    lacking = Traces({"a": {"C": [1, 3, 2]}, "b": {"C": [4, None, 2], "E2": [5, 1]}}, TWO, dt=1).min_max()
    assert [[series.times.tolist() for series in cell] for cell in lacking.series(None)] == [
        [[0, 1, 2], []],
        [[0, 2], [0, 1]],
    ]


@pytest.mark.parametrize("blank", ["", ","])
def test_a_blank_row_does_not_shift_time_unasked(read, blank):
    text = f"a,b\n5,2\n{blank}\n1,7\n8,3\n{blank}\n"
    with pytest.raises(InputError, match=r"line 3: the row is blank.*blank_rows"):
        read(text, dt=1)
    assert read(text, dt=1, blank_rows="missing").series(None)[0][0].times.tolist() == [0, 2, 3]
    assert read(text, dt=1, blank_rows="skip").series(None)[0][0].times.tolist() == [0, 1, 2]
    assert read(f",a\n1,5\n{blank}\n2,3\n", dt=1).table().time.tolist() == [0, 1]


def test_what_is_left_out_is_stated_and_can_be_kept(read):
    text = LAYOUTS["summaries"][0]
    assert "left out: column 'Average', column 'Err', column 'ROI background'." in read(text).describe()
    assert read(text, keep=["a", "Average"]).cells == ("a", "Average")
    one = read(LAYOUTS["suffixes"][0], dt=1)
    assert one.cells == ("a", "b")
    assert "'a_E2'" in one.describe()
    assert "channel 'E2'" in read(LAYOUTS["long with channels"][0]).describe()


UNEVEN = np.cumsum(VALUES[:, 0])
REFUSED = [
    (csv("", VALUES), "C", {}, "no column holds the times. Give dt"),
    (csv("t,a", TIMES, VALUES[:, 0]), "C", DT, "dt would be ignored"),
    (csv("", TIMES, VALUES), "C", DT, "column 1 holds the times.*time_column=False"),
    (csv("", FRAMES, VALUES), "C", {}, "time_column=1 .* dt if it numbers the frames"),
    (csv("", UNEVEN, VALUES), "C", DT, "column 1 may hold times"),
    (csv("Zeit,a,b,c,d", TIMES, VALUES), "C", DT, "time_column='Zeit'"),
    (csv("t,a,time 2,b", TIMES, VALUES[:, 0], UNEVEN, VALUES[:, 1]), "C", {}, "'time 2' may hold times"),
    (csv("", np.repeat([1, 2, 3, 4], 12), np.tile(TIMES, 4), VALUES.ravel()), "C", DT, "column 2 may hold times"),
    (csv("", VALUES, VALUES.mean(axis=1).round(4)), "C", DT, "cell '5' is the mean of the others"),
    (csv("2,3,5,8", VALUES), "C", DT, "header=True or header=False"),
    (csv("", VALUES[:, :3]), TWO, DT, "3 columns cannot alternate"),
    ("5,2,,4,1\n1,7,,3,3\n", TWO, DT, "column 3 is blank"),
    (",\n5,2\n1,7\n", "C", DT, "line 1: the row is blank"),
    (csv("a,b,c,d", VALUES), TWO, DT, "do not all name a cell and a channel"),
    ("t,a,a\n0,1,2\n1,3,1\n", "C", {}, "two columns hold cell 'a'"),
    ("t,a,b\n0,1,\n1,3,\n", "C", {}, r"cell 'b' has no values.*drop=\['b'\]"),
    ("t,a\n0,1\n1,inf\n", "C", {}, "line 3: cell 'a' has an infinite value"),
    ("t,a\n0,1\n,2\n", "C", {}, "line 3: cell 'a' has a value with no time"),
    ("about 5.1234,2.3456\n1.1,7.2\n", "C", DT, "looks like a frame, but has 'about 5.1234'"),
    ("Dish 3\n5.1,2.3\n1.1,7.2\n", "C", DT, "If line 1 is a title"),
    ("t,a\n", "C", {}, "there are no frames"),
    ("cell,t,value\nx,0,1\nx,1,2\nx,1,3\n", "C", {}, "line 4: cell 'x' has a second value at time 1"),
    ("cell,t,value\nx,0,1\n,1,2\n", "C", {}, "line 3: column 'cell' is blank"),
    ("cell,Zeit,value\nx,0,1\nx,5,2\n", "C", DT, "column 'Zeit' may"),
    ("cell,t,F340,F380\nx,0,1,2\nx,1,2,1\n", "C", {}, "found 'F340', 'F380'"),
    ("cell,0,1,2\nx,4,1,2\ny,1,2,1\n", "C", DT, "Transpose"),
    (LAYOUTS["long with channels"][0], ["C", "E1"], {}, "no channel 'E1', only 'C', 'E2'"),
    (" ,Area,Mean\n1,25,3.5\n2,30,4.5\n", "C", DT, "nothing tells the ROIs apart"),
    (" ,Area1,Max1\n1,25,3.5\n2,25,4.5\n", "C", DT, "no Mean columns"),
    (" ,Label,Mean1\n1,,3\n2,,5\n3,Mean,4\n4,SD,1\n5,Min,3\n6,Max,5\n", "C", DT, "line 4: .* ImageJ's summary"),
    ("t (s),a\n0,1\n1,2\n", "C", {"time_unit": "min"}, "times are in s, but time_unit is min"),
    ("t,a\n0,1\n1,2\n", "C", {"origin": "1 s"}, "origin: .* Give time_unit"),
    ("t,a\n0,1\n1,2\n", "C", {"origin": 5}, "origin: 5 is after the last frame"),
    ("t,a\n0,1\n1,2\n", "C", {"keep": "b"}, "unknown cell 'b'"),
    ("a\n1\n2\n", "C", {"dt": "1 mM"}, "not a unit of time"),
    ("a\n1\n2\n", "C", {"dt": 0}, "dt: .* above 0"),
    ("a\n1\n2\n", "C", {"dt": "fast"}, "dt: 'fast' is not a time"),
    ("a\n1\n2\n", "C +", DT, "channels: "),
]


@pytest.mark.parametrize(("text", "channels", "options", "message"), REFUSED, ids=[case[3] for case in REFUSED])
def test_doubt_is_refused_with_its_cause(read, text, channels, options, message):
    with pytest.raises(InputError, match=message):
        read(text, channels, **options)


def test_a_steady_rise_is_a_cell_if_the_user_says_so(read):
    assert len(read(csv("", TIMES, VALUES), dt=1, time_column=False).cells) == 5


@pytest.mark.parametrize(
    ("name", "channels", "options", "cells", "frames"),
    [
        ("uptake_measured", "C", {"dt": 0.6}, 7, 184),
        ("uptake_simulated", "C", {"dt": 1}, 12, 150),
        ("shuttling_measured", TWO, {"dt": 0.03}, 7, 100),
        ("shuttling_simulated", TWO, {"dt": 0.05}, 12, 100),
        ("36_cells_semicolons", "C", {}, 36, 598),
    ],
)
def test_published_files(shared, name, channels, options, cells, frames):
    path = shared / "data" / "calcium" / f"{name}.csv"
    traces = Traces(path, channels, **options)
    assert (traces.file, traces.cells) == (path, tuple(str(cell + 1) for cell in range(cells)))
    expected = np.loadtxt(path, delimiter=",") if options else np.loadtxt(path, delimiter=";", skiprows=1)[:, 1:]
    np.testing.assert_array_equal(traces.table().value.to_numpy().reshape(-1, frames).T, expected)
