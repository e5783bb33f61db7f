"""Conversions and calibrations are kept, and only what a change touches is done again."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from couplers import Drive
from metamodel import Calibration, Clock, Function, Input, LogNormal, Measurements, Metamodel, Normal
from metamodel.conversion import keeping
from metamodel.conversion.training import Trainer
from surrogates import convert


@pytest.fixture(autouse=True)
def fitted(monkeypatch, tmp_path):
    """The names of the models whose first fits were made, in a new cache that keeps quick ones too."""
    monkeypatch.setenv("METAMODEL_CACHE", str(tmp_path))
    monkeypatch.setattr(keeping, "SLOW", 0)
    names, first = [], Trainer._first
    monkeypatch.setattr(Trainer, "_first", lambda self, pilot: names.append(self.task.model.name) or first(self, pilot))
    return names


def ramp(times, slope):
    return slope * times


def steeper(times, slope):
    return 2 * slope * times


def shifted(times, x, offset, bias):
    return x(times) + offset + bias(times)


def chain(function=ramp, slope=1.0, offset=0.0, bias=0.0, **options):
    source = Function("source", function, parameters={"slope": Normal(slope, 0.1)}, outputs=["x"])
    inputs = {"x": Input(0), "bias": bias if isinstance(bias, Input) else Input(bias)}
    sink = Function("sink", shifted, parameters={"offset": Normal(offset, 0.1)}, inputs=inputs, outputs=["y"])
    models = [convert(source, "linear"), convert(sink, "linear", **options)]
    joint = Metamodel(models, time=Clock(count=5), couplers=[Drive("sink.x", "source.x", sd=0)])
    return joint.observe("sink.y", {4: 4.2}, sd=1).infer()


def test_a_kept_fit_gives_the_same_result(fitted):
    first, second = chain(), chain()
    assert fitted == ["source", "sink"]
    pd.testing.assert_frame_equal(first.marginals(), second.marginals())
    pd.testing.assert_frame_equal(first.surrogates(), second.surrogates())


@pytest.mark.parametrize(
    ("change", "redone"),
    [
        ({"offset": 1.0}, ["sink"]),
        ({"bias": 0.5}, ["sink"]),
        ({"runs": 40}, ["sink"]),
        ({"slope": 1.1}, ["source", "sink"]),
        ({"function": steeper}, ["source", "sink"]),
    ],
)
def test_a_change_redoes_what_depends_on_it(fitted, change, redone):
    chain()
    chain(**change)
    assert fitted[2:] == redone


def test_a_model_with_stated_ranges_does_not_depend_on_what_drives_it(fitted):
    chain(ranges={"x": (0, 9)})
    chain(slope=1.1, ranges={"x": (0, 9)})
    assert fitted[2:] == ["source"]


def test_an_input_file_that_changes_is_seen(tmp_path):
    means = []
    for level in (0, 1):
        (tmp_path / "bias.csv").write_text(f"time,value\n0,{level}\n4,{level}\n")
        means.append(chain(bias=Input(file=tmp_path / "bias.csv")).mean("sink.y", 0))
    assert means[1] - means[0] == pytest.approx(1, abs=0.05)


def test_a_calibration_is_fitted_once(monkeypatch):
    fits, fit = [], Calibration.fit
    monkeypatch.setattr(Calibration, "fit", lambda self, **options: fits.append(self) or fit(self, **options))
    model = Function("line", lambda a: a, parameters={"a": LogNormal(1, 0.5)}, outputs=["y"], vectorised=True)

    def median(value):
        data = [Measurements("level", "y", value=value, sd=0.5, noise="log-normal")]
        return np.log(Metamodel([convert(Calibration(model, data))]).infer().marginal("line.a").quantile(0.5))

    assert median(np.e) == median(np.e) == pytest.approx(0.5, abs=0.05)
    assert len(fits) == 1
    assert median(1 / np.e) == pytest.approx(-0.5, abs=0.05)


def test_a_kept_calibration_is_not_given_to_a_model_of_another_name():
    for name in ("left", "right"):
        model = Function(name, lambda a: a, parameters={"a": Normal(0, 1)}, outputs=["y"], vectorised=True, doc=name)
        surrogate = convert(Calibration(model, [Measurements("level", "y", value=1, sd=0.5)]))
        assert surrogate.name == surrogate.doc == name


def test_the_conversion_of_a_new_calibration_serves_the_kept_one(fitted):
    for _ in range(2):
        model = Function("line", lambda a: a, parameters={"a": Normal(0, 1)}, outputs=["y"], vectorised=True)
        convert(Calibration(model, [Measurements("level", "y", value=1, sd=0.5)]), "linear", outputs=["y"]).fit()
    assert fitted == ["line"]


def test_a_prior_that_has_been_used_is_still_the_same(fitted):
    model = Function("source", ramp, parameters={"slope": stats.gamma(9)}, outputs=["x"], times=[0, 1])
    for _ in range(2):
        convert(model, "linear").fit()
        np.random.random()  # noqa: NPY002  (SciPy's distributions hold this generator)
    assert fitted == ["source"]


def test_a_cache_that_is_damaged_or_cannot_be_written_is_done_without(fitted, tmp_path, monkeypatch):
    expected = chain().marginals()
    for file in tmp_path.glob("surrogates/*.npz"):
        file.write_bytes(file.read_bytes()[:-100])
    pd.testing.assert_frame_equal(chain().marginals(), expected)
    monkeypatch.setenv("METAMODEL_CACHE", str(file))
    pd.testing.assert_frame_equal(chain().marginals(), expected)
    assert len(fitted) == 6


def test_inputs_with_a_timescale_change_slowly_and_fill_a_wide_range_evenly_in_logarithms():
    model = Function("sink", shifted, parameters={"offset": Normal(0, 1)}, inputs={"x": 1, "bias": 0}, outputs=["y"])
    runs = convert(model, "linear", time=Clock(count=60), ranges={"x": (1, 100)}, timescale=15).fit().runs
    levels = np.log10(runs.inputs[:, 0]) / 2
    assert abs(np.diff(levels)).max() < 0.1
    assert levels.mean() == pytest.approx(0.5, abs=0.06)
