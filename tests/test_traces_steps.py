import doctest

import numpy as np
import pandas as pd
import pytest
from test_docs import examples

import metamodel.population.traces
from metamodel import InputError
from metamodel.population.kernel.steps import apply_steps
from metamodel.population.traces import Traces


def curve(times):
    return 3 + np.sin(times) + 0.1 * times


def predicted(series):
    values = curve(series.frames)
    return values[: apply_steps(values, len(values), series.steps)]


def by_pandas(trace, step, *arguments):
    if step == "window":
        return trace.loc[arguments[0] : arguments[1]]
    if step == "smooth":
        middles = trace.index.to_series().rolling(arguments[0]).median()
        return trace.rolling(arguments[0]).mean().set_axis(middles).dropna()
    if step == "min_max":
        return (trace - trace.min()) / (trace.max() - trace.min())
    baseline, change = arguments
    level = (trace.iloc[:baseline] if isinstance(baseline, int) else trace.loc[baseline[0] : baseline[1]]).mean()
    return trace / level - change


@pytest.mark.parametrize("seed", range(20))
def test_data_and_model_go_through_any_steps_as_pandas_does(seed):
    random = np.random.default_rng(seed)
    times = np.sort(random.uniform(0, 20, 120))
    values = np.where(random.random(120) < 0.15, np.nan, curve(times))
    traces, expected = Traces({"t": times, "a": values}, "C"), pd.Series(values, times).dropna()
    scalings = [("min_max",), ("over_baseline", 4, False), ("over_baseline", (5, 8), True)]
    steps = [("window", 1, 19), ("window", 3, None), ("smooth", 3), ("smooth", 4), scalings[seed % 3]]
    for index in random.permutation(5):
        step, *arguments = steps[index]
        traces, expected = getattr(traces, step)(*arguments), by_pandas(expected, step, *arguments)
    [[series]] = traces.series("s")
    np.testing.assert_allclose(series.times, expected.index)
    np.testing.assert_allclose(series.values, expected, atol=1e-12)
    np.testing.assert_allclose(predicted(series), expected, atol=1e-12)
    assert series.scaling == ("range", "ratio", "change")[seed % 3]


def test_a_step_for_the_data_only_reads_the_model_at_the_same_times():
    traces = Traces({"a": curve(np.arange(20.0)) ** 2}, "C", dt=1).min_max(model=False).window(2, 15)
    [[series]] = traces.smooth(5, model=False).series("s")
    assert (series.frames.tolist(), series.times.tolist()) == (list(range(2, 16)), list(range(4, 14)))
    np.testing.assert_allclose(predicted(series), curve(series.times))
    assert series.scaling == "range"


def test_windows_are_in_the_times_of_the_source_and_series_in_those_of_the_model():
    traces = Traces({"a": [4, 1, 5, 9, 2, 6, 3, 8, 7]}, "C", dt="0.1 min", origin="18 s").window(0.2, "42 s")
    [[series]] = traces.series("s")
    np.testing.assert_allclose(series.frames, [-6, 0, 6, 12, 18, 24], atol=0)
    assert series.steps.shape == (0, 3)
    assert list(traces.table()) == ["cell", "channel", "time", "value"]
    np.testing.assert_allclose(traces.table().time, [0.2, 0.3, 0.4, 0.5, 0.6, 0.7])
    with pytest.raises(InputError, match="the model has no time_unit"):
        traces.series(None)


def test_the_steps_are_stated():
    traces = Traces({"a": [4, 1, 5, 9, 2]}, "C", dt="1 s")
    assert traces.describe() == "The traces are compared with the model as they were recorded."
    assert traces.window(end=3).smooth(2, model=False).over_baseline(2, change=True).describe() == (
        "The traces are cut to the times up to 3 s, then smoothed by a moving mean of 2 frames (data only), then taken "
        "as ΔF/F0 with F0 the mean of the first 2 frames; the model goes through the other steps."
    )
    assert Traces(traces.source, "C", dt="1 s", steps=[{"kind": "min_max"}]) == traces.min_max()


@pytest.mark.parametrize(
    ("step", "arguments", "message"),
    [
        ("min_max", (), r"cell 'flat': it is 0 throughout.*drop=\['flat'\]"),
        ("over_baseline", (2,), "cell 'flat': its baseline is 0"),
        ("over_baseline", (9,), "cell 'a': it has 5 frames, and the baseline takes 9"),
        ("over_baseline", (0.5,), "a number of frames, or two times"),
        ("window", (3, 4), "cell 'flat': it has no frame from 3 to 4: its frames run from 0 to 2"),
        ("window", (3, 1), "cell 'a': it has no frame"),
        ("window", ("1 s",), "^'1.0 s' has a unit"),
        ("smooth", (4,), "cell 'flat': it has 3 frames"),
        ("smooth", (0,), "frames: "),
    ],
)
def test_a_step_that_cannot_be_taken_names_the_cell(step, arguments, message):
    traces = Traces({"a": [4, 1, 5, 9, 2], "flat": [0, 0, 0]}, "C", dt=1)
    with pytest.raises(InputError, match=message):
        getattr(traces, step)(*arguments)


def test_the_examples_hold(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert examples("docs/traces.md")["traces"].table().value.tolist() == pytest.approx([0, 2, 1, 0, 1])
    failed, attempted = doctest.testmod(metamodel.population.traces)
    assert attempted > failed == 0
