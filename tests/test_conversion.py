"""`convert`: the choice of a kind, budgets, the training region, and saving."""

import time
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from couplers import Drive
from metamodel import (
    Clock,
    Function,
    InputError,
    LogNormal,
    Metamodel,
    Network,
    Normal,
    Ode,
    State,
    TableModel,
    Uniform,
)
from surrogates import ExtrapolationWarning, Surrogate, convert

TIMES = np.linspace(0, 5, 11)
STORED = Path(__file__).parent / "stored" / "surrogate-1.npz"


def decay(times, rate, start=2.0):
    return {"y": start * np.exp(-rate * times), "area": start / rate}


def model(**fields):
    return Function("decay", decay, parameters={"rate": Uniform(0.2, 2)}, outputs=["y", "area"], times=TIMES, **fields)


def counted(calls, pause=0.0):
    def run(a):
        calls.append(len(a))
        time.sleep(pause * len(a))
        return np.sin(3 * a)

    return Function("wave", run, parameters={"a": Uniform(0, 2)}, outputs=["y"], vectorised=True)


def test_the_simplest_kind_that_is_good_enough_is_taken():
    line = Function("line", lambda a, b: 2 * a - b, parameters={"a": Normal(0, 1), "b": Normal(0, 1)}, outputs=["y"])
    ode = Ode("ode", parameters={"k": Uniform(0, 1)}, states={"y": State(1, "-k*y")}, times=TIMES)
    assert [convert(one).method for one in (line, model(), ode)] == ["linear", "emulator", "ode"]
    assert convert(model(), "linear").method == "linear"
    assert convert(model(), "linear").scores.error.max() > 0.01 > convert(model()).scores.error.max()
    posterior = Metamodel([line]).observe("line.y", 1, sd=1).infer()
    assert posterior.engine == "exact"
    assert posterior.mean("line.a") == pytest.approx(1 / 3, abs=1e-3)


def test_predictions_follow_the_model_and_say_when_they_cannot():
    surrogate = convert(model())
    near = surrogate.predict({"rate": [0.5, 1.5]})
    np.testing.assert_allclose(near.y, 2 * np.exp(-np.outer([0.5, 1.5], TIMES)), atol=5e-3)
    assert not near.outside.any()
    with pytest.warns(ExtrapolationWarning, match="such values of rate"):
        far = surrogate.predict({"rate": [1, 20]})
    assert far.outside.values.tolist() == [False, True]
    assert abs(far.area[1] - 0.1) < 2 * far["area.sd"][1] > 1
    with pytest.raises(InputError, match="start was not varied"):
        surrogate.predict({"start": 3})
    assert convert(model(), ranges={"start": (1, 4)}).predict({"start": 3, "rate": 1}).area == pytest.approx(
        3, rel=0.01
    )


def test_budgets_hold_and_the_cost_is_known_first():
    calls = []
    assert convert(counted(calls), runs=20).scores.runs.item() == 20
    assert sum(calls) == 22  # two estimate the cost
    calls.clear()
    with pytest.raises(
        InputError, match=r"needs at least 10 runs, which take about 0\.\d+ s\. Convert it with runs=10"
    ):
        convert(counted(calls, 0.05), seconds=0.1).fit()
    assert sum(calls) == 2


def test_failed_runs_are_left_out_and_named():
    def fragile(a):
        if a > 0.8:
            raise ValueError("too hot")
        return a

    assert convert(Function("f", fragile, parameters={"a": Uniform(0, 1)}, outputs=["y"])).scores.runs.item() < 60
    with pytest.raises(InputError, match="too hot"):
        convert(Function("f", fragile, parameters={"a": Uniform(1, 2)}, outputs=["y"])).fit()


def test_a_table_of_runs_is_converted_as_it_is():
    a = np.linspace(0, 2, 30)
    table = TableModel("t", data=pd.DataFrame({"a": a, "y": a**2}), parameters={"a": Uniform(0, 2)}, outputs=["y"])
    posterior = Metamodel([table]).observe("t.y", 1, sd=0.05).infer()
    assert not posterior.failure
    assert (posterior.mean("t.a"), posterior.sd("t.a")) == pytest.approx((1, 0.025), abs=0.004)


def test_the_range_of_an_input_comes_from_a_pilot():
    seen = []

    def follower(times, u, gain):
        seen.append(u(times))
        return gain * u(times)

    driven = Function("f", follower, parameters={"gain": LogNormal(1, 0.2)}, inputs=["u"], outputs=["y"])
    with pytest.raises(InputError, match=r"range of the input u .* ranges=\{'u'"):
        convert(driven, time=Clock(count=5)).fit()
    source = Network("s", variables={"x": {"mean": "100 + 10*time", "sd": 1}})
    joint = Metamodel([source, driven], time=Clock(count=5), couplers=[Drive("f.u", "s.x", sd=0)])
    seen.clear()
    assert joint.infer(check=False).mean("f.y", 4) == pytest.approx(140 * np.exp(0.02), rel=0.02)
    assert 90 < np.min(seen) < 99
    assert 141 < np.max(seen) < 150


def test_a_saved_surrogate_holds_no_pickle_and_works_without_its_model(tmp_path):
    surrogate = convert(model())
    surrogate.save(path := tmp_path / "decay.npz")
    with np.load(path, allow_pickle=False) as archive:
        assert all(own.dtype != object for own in archive.values())
    for loaded in (Surrogate.load(path), Surrogate.load(path, model())):
        assert loaded.predict({"rate": 0.7}).equals(surrogate.predict({"rate": 0.7}))
        assert loaded.scores.equals(surrogate.scores)
    joint = Metamodel([Surrogate.load(path)]).observe("decay.area", 2, sd=0.05)
    joint.write(tmp_path / "joint.yaml")
    posterior = Metamodel.read(tmp_path / "joint.yaml").infer()
    assert posterior.mean("decay.rate") == pytest.approx(1, abs=0.01)
    assert posterior.surrogates().spent.max() == len(surrogate.fit().runs)


def test_a_surrogate_of_the_first_format_still_opens():
    found = Surrogate.load(STORED).predict({"rate": 0.5})
    np.testing.assert_allclose(found.y[0], 2 * np.exp(-0.5 * TIMES), atol=5e-3)


def test_a_bad_file_or_another_model_is_refused(tmp_path):
    convert(model()).save(path := tmp_path / "decay.npz")
    with pytest.raises(InputError, match="another value or prior of start"):
        Surrogate.load(path, model().updated({"start": 3}))
    with zipfile.ZipFile(other := tmp_path / "other.npz", "w") as archive:
        archive.writestr("notes.txt", "none")
    for content in (b"", b"time,value\n", path.read_bytes()[:2000], other.read_bytes()):
        path.write_bytes(content)
        with pytest.raises(InputError, match="not a saved surrogate"):
            Surrogate.load(path)
    with pytest.raises(InputError, match="Check the path"):
        Surrogate.load(tmp_path / "absent.npz")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "emulater"}, "Did you mean 'emulator'"),
        ({"kind": "ode"}, "that kind of surrogate cannot stand for decay"),
        ({"ranges": {"strat": (0, 1)}}, r"ranges\.strat: .*Did you mean 'start'"),
        ({"ranges": {"start": (2, 1)}}, "lower end first"),
        ({"outputs": ["z"]}, "unknown output 'z'"),
        ({"runs": 0}, "runs: should be greater"),
        ({"run": 10}, "no option"),
    ],
)
def test_bad_options_name_the_fix(options, message):
    with pytest.raises(InputError, match=message):
        convert(model(), **options).fit()


def test_driving_an_output_is_refused():
    source = Network("s", variables={"x": {"mean": 1, "sd": 1, "static": True}})
    with pytest.raises(InputError, match=r"couplers\.0: decay\.area is an output .* would not act"):
        Metamodel([source, model()], couplers=[Drive("decay.area", "s.x", sd=0)])
