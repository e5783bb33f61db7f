import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest
from scipy import stats

from inputs.receptors import egfr, gpcr
from metamodel import Event, Input, InputError, Ode, Reaction, State, Uniform
from metamodel.input_models.batch import FailedRunsWarning, SimulationError


@pytest.fixture(params=["auto", "stiff"])
def ode(request):
    return lambda states, **fields: Ode("m", states=states, method=request.param, **fields)


def test_solves_that_blow_up_are_counted_and_say_why(ode):
    model = ode({"y": State(1, "k*y^2")}, parameters={"k": Uniform(0, 2)}, times=[0.25, 1])
    k = model.draw_parameters(200)["k"]
    with pytest.warns(FailedRunsWarning, match=f"{(k > 1).sum()} of 200 runs of m failed: the solution blows up"):
        result = model.simulate({"k": k})
    assert (result.ok == (k < 1)).all()
    assert result.failed == (k > 1).sum()
    assert [float(status.split()[-1]) for status in result.status.values[k > 1]] == pytest.approx(1 / k[k > 1], 1e-5)
    np.testing.assert_allclose(1 / result["y"].values[:, 1], np.where(k < 1, 1 - k, np.nan), atol=1e-7)
    with pytest.raises(SimulationError, match=r"every run of m failed: the solution blows up.*at time 0\.5"):
        model.simulate({"k": 2})


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"states": {"y": State(1, "log(y - 2)")}}, "a state or a rate is not a finite number, at time 0"),
        ({"states": {"y": State("0/0", 1)}}, "a state or a rate is not a finite number"),
        (
            {"states": {"y": State(1, -1)}, "outputs": {"z": "sqrt(y)"}},
            "the output z is not a finite number, at time 2",
        ),
        ({"states": {"y": State(0, "1e3*v"), "v": State(1, "-1e3*y")}, "max_steps": 100}, "max_steps"),
    ],
)
def test_no_failure_is_silent(ode, fields, cause):
    with pytest.raises(SimulationError, match=cause):
        ode(**fields).simulate(times=[0, 2, 3])


def test_an_input_is_linear_between_its_points_and_ends_with_its_table(ode, tmp_path):
    model = ode({"y": State(0, "u")}, inputs={"u": Input(values={0: 0, 1: 2, 3: 0}, unit="mM")}, time_unit="min")
    result = model.simulate(times=[0.5, 3], outputs=["y", "u"])
    assert result["y"].values[0] == pytest.approx([0.25, 3], rel=1e-12)
    assert result["u"].values[0] == pytest.approx([1, 0])
    with pytest.raises(InputError, match=r"m\.inputs\.u: its values run from time 0 to 3.*beyond: hold"):
        model.simulate(times=[4])
    held = model.replace(inputs={"u": Input(values={1: 2, 3: 1}, beyond="hold", interpolation="step")})
    assert held.simulate(times=[3, 5])["y"].values[0] == pytest.approx([6, 8])
    (tmp_path / "u.csv").write_text("time (s);u (uM)\n0;0\n60;2000,0\n180;0\n")
    assert model.simulate(times=[3], inputs={"u": tmp_path / "u.csv"})["y"].item() == pytest.approx(3)
    each = model.simulate(times=[2], inputs={"u": ([0, 2], np.outer(range(150), [1, 3]))})
    assert each["y"].values[:, 0] == pytest.approx(4 * np.arange(150))


@pytest.mark.parametrize(
    "fields",
    [
        {"inputs": {"u": Input(values={0: 0, 499: 0, 499.001: 1e3, 499.002: 0, 1000: 0})}},
        {"inputs": {"u": Input(values={0: 0, 499: 1e3, 499.001: 0, 1000: 0}, interpolation="step")}},
        {"definitions": {"u": "1e3*(time > 499)*(time <= 499.001)"}},
        {"definitions": {"since": "time - 499", "u": "where(2*since < 0.002, 1e3*(0 <= since), 0)"}},
        {"definitions": {"u": "exp(-((time - 499)/0.3)^2)/(0.3*sqrt(pi))"}},
        {"definitions": {"u": "(abs(time - 499) < 0.5)"}, "max_step": 0.4},
        {"inputs": {"v": Input(values={0: 0, 1000: 10})}, "definitions": {"u": "(v > 5)*(v < 5.1)/10"}},
        {
            "inputs": {"v": Input(values={0: 0, 7: 0, 8: 9, 1000: 9})},
            "definitions": {"u": "54*max(0, (v - 5)*(6 - v))"},
        },
        {"definitions": {"u": 0}, "events": [Event(499, add={"y": 1})]},
    ],
)
def test_a_short_pulse_is_not_stepped_over(ode, fields):
    assert ode({"y": State(0, "u")}, **fields).simulate(times=[1000])["y"].item() == pytest.approx(1, rel=1e-6)


@pytest.mark.parametrize(
    ("states", "expected"),
    [
        ({"y": State(1, "where(time < 50, -1, 1)*y")}, 1),
        ({"y": State(1, "y*(x - 1)"), "x": State(0, "1/50")}, 1),
        ({"y": State(1, "where(time < 50, 0, 2)*v - y"), "v": State(1, "where(time < 50, 0, 2)*y - v")}, 1),
        ({"y": State(0, "(1e-9 - y)/50"), "large": State(1e9, "0.001*large")}, 1e-9 * (1 - np.exp(-2))),
        ({"y": State(0, "1e-30*cos(x)"), "x": State(1, 1)}, 1e-30 * (np.sin(101) - np.sin(1))),
        ({"y": State(1, "1e4*(1/(1 + exp(-20*(time - 50))) - y)")}, 1),
        ({"y": State(1, "1e4*(1/(1 + (2/x)^2.3) - y)"), "x": State(0, "2*(time > 1)*(time < 2)")}, 0.5),
    ],
    ids=["regrows", "regrows smoothly", "regrows in a loop", "small", "tiny", "steep sigmoid", "Hill function at 0"],
)
def test_the_defaults_hold_at_the_extremes(ode, states, expected):
    assert ode(states).simulate(times=[100])["y"].item() == pytest.approx(expected, rel=1e-5, abs=0)


@pytest.mark.parametrize("leak", [0, 1e-12, 1e-6])
def test_derivatives_in_a_parameter_near_zero(ode, leak):
    model, times = ode({"y": State(1, "1 + leak - y")}, parameters={"leak": leak}), np.array([1, 3, 10])
    assert model.simulate(times=times, derivatives=True)["y.derivative"].values.ravel() == pytest.approx(
        1 - np.exp(-times)
    )


def test_no_dose_is_lost(ode):
    model = ode({"y": 0}, parameters={"tau": 0.1}, events=[Event("3*sqrt(tau + 1)*tau/sqrt(tau + 1)", add={"y": 1})])
    assert model.simulate(times=[0.3])["y"].item() == model.simulate(times=[0.3, 1])["y"][0, 0] == 1
    with pytest.warns(FailedRunsWarning, match="2 of 3 runs .* event is before the start, or is not a number"):
        assert model.simulate({"tau": [0.1, -0.1, -2]}, times=[1]).ok.values.tolist() == [True, False, False]


def test_a_state_switched_on_by_a_threshold(ode):
    model = ode({"x": State(0, 1), "y": State(0, "x > 100")})
    assert model.simulate(times=[103])["y"].item() == pytest.approx(3, rel=1e-7)


def test_doses_at_times_that_differ_between_runs(ode):
    events = [Event([0, "later", "2*later"], add={"y": "dose"}), Event(3, set={"y": "z", "z": "y"})]
    model = ode({"y": State(0, "-k*y"), "z": 0}, parameters={"k": 0.5, "dose": 2, "later": 1}, events=events)
    later, times = np.array([0, 0.4, 1, 2.5]), np.array([0, 0.5, 1, 2, 2.9])
    result = model.simulate({"later": later}, times=[*times, 3], derivatives=["k", "dose"])
    since = times - (later[:, None] * [0, 1, 2])[..., None]
    terms = 2 * np.exp(-0.5 * since) * (since >= 0)
    np.testing.assert_allclose(result["y"][:, :-1], terms.sum(1), rtol=1e-7)
    expected = np.stack([(-since * terms).sum(1), terms.sum(1) / 2], axis=1)
    np.testing.assert_allclose(result["y.derivative"][..., :-1], expected, atol=1e-6)
    assert (result["y"][:, -1] == 0).all()
    np.testing.assert_allclose(result["z"][:, -1], terms.sum(1)[:, -1] * np.exp(-0.05), rtol=1e-7)


def test_an_initial_value_follows_its_parameter(ode):
    model = ode({"y": State("2*D", "-y"), "z": State("half", 0)}, parameters={"D": 5}, definitions={"half": "y/2"})
    assert model.simulate({"D": [5, 2]}, times=[0])["y"].values.ravel().tolist() == [10, 4]
    assert model.updated({"D": 2}).simulate(times=[1])["z"].item() == 2


def test_steady_states_keep_what_is_conserved(ode):
    model = ode({"A": "total", "B": 0}, parameters={"on": 1, "total": 4}, reactions=[Reaction("A <-> B", "on", 3)])
    on = np.array([1e-3, 1, 1e4])
    steady = model.steady_state({"on": on}, derivatives=True)
    np.testing.assert_allclose(steady["B"], 4 * on / (on + 3), rtol=1e-7)
    np.testing.assert_allclose(steady["B.derivative"], np.c_[12 / (on + 3) ** 2, on / (on + 3)], rtol=1e-5)


@pytest.mark.parametrize(
    ("states", "expected"),
    [
        ({"y": State(0, "1e-7*(2 - y)")}, 2),
        ({"y": State(0, "1e-4*(x - y)"), "x": State(0, "1e2*(2 - x)")}, 2),
        ({"y": State(0.6, "y*(y - 0.5)*(1 - y)")}, 1),
        ({"y": State(1, "1e-6*(1.01 - y)"), "x": State(0, "1e3*(1 - x)")}, 1.01),
        ({"y": State(3, "3 - y")}, 3),
        ({"y": State(3, "-y")}, 0),
    ],
)
def test_steady_states_are_the_ones_that_are_reached(ode, states, expected):
    assert ode(states, rtol=1e-4).steady_state()["y"].item() == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("states", [{"y": State(0, 1)}, {"y": State(0, "v"), "v": State(1, "-y")}])
def test_what_never_settles_has_no_steady_state(ode, states):
    with pytest.raises(SimulationError, match="no steady state"):
        ode(states).steady_state()


def test_outputs_of_a_steady_state_come_before_a_switch_at_the_start(ode):
    model = ode({"y": State(1, "s - y")}, definitions={"s": "2 + (time >= 0)"}, outputs=["y", "s"])
    assert [value.item() for value in model.steady_state().values()] == pytest.approx([2, 2])


def test_the_solver_itself_equilibrates_if_the_model_does(ode):
    assert ode({"y": State(0, "2 - y")}, equilibrate=True).solver()([[]], [0]).values.item() == pytest.approx(2)


def test_a_run_can_start_from_the_steady_state(ode):
    states, events = {"y": State(0, "a*(1 + (time >= 0)) + u - y")}, [Event(0, add={"y": 1})]
    model = ode(states, parameters={"a": 2}, inputs={"u": {"values": {0: 1, 9: 10}}}, events=events, equilibrate=True)
    result = model.simulate(times=[0, 1], derivatives=True)
    assert result["y"].values[0] == pytest.approx([4, 5])
    assert result["y.derivative"].values.ravel() == pytest.approx([1, 2 - np.exp(-1)])


def test_the_receptor_models_give_their_published_likelihoods():
    course = gpcr().simulate(times=[0, 10, 30, 60, 120, 210, 300, 450, 600])["Ga"].values[0]
    doses = np.array([0.1, 1, 2, 5, 10, 20, 50, 100])
    response = gpcr().simulate(times=[60], inputs={"L": ([0, 60], np.c_[doses, doses])})["Ga"].values[:, 0] / course[3]
    total = stats.norm.logpdf([0, 0.35, 0.40, 0.36, 0.39, 0.33, 0.24, 0.17, 0.20], course / 1e4, 0.015).sum()
    total += stats.norm.logpdf([0.025, 0.146, 0.266, 0.497, 0.760, 1.001, 1.020, 1.029], response, 0.03).sum()
    assert total == pytest.approx(4.987, abs=1e-3)
    runs = egfr().simulate({"dose": [680, 68, 6.8]}, times=[0, 15, 30, 45, 60, 120])
    data = [
        ("pEGFR", 0, 5, [0.26, 69.54, 47.85, 23.84, 20.15, 12.09]),
        ("pEGFR", 1, 1, [0.26, 30.78, 23.32, 15.69, 12.09, 8.66]),
        ("pEGFR", 2, 1, [0.09, 6.69, 3.60, 3.60, 1.80, 0.94]),
        ("pPLCg", 0, 1, [0.39, 9.45, 5.30, 3.93, 3.15, 2.35]),
        ("pPLCg", 1, 1, [0.07, 4.38, 4.75, 2.15, 1.21, 2.03]),
        ("GrbEGFR", 0, 2.5, [0, 18.06, 15.79, 8.66, 6.44, 4.70]),
        ("GrbShc", 0, 5, [4.01, 35.48, 33.44, 30.09, 29.58, 28.49]),
    ]
    total = sum(stats.norm.logpdf(values, runs[name][dose], sd).sum() for name, dose, sd, values in data)
    assert total == pytest.approx(-303.235, abs=1e-3)


def test_other_processes_give_the_same_results():
    model = gpcr()
    draws = model.draw_parameters(150)
    with ProcessPoolExecutor(2, get_context("spawn")) as executor:
        assert model.simulate(draws, times=[60], executor=executor).identical(model.simulate(draws, times=[60]))


SCRIPT = """
from inputs.postprandial import healthy
from inputs.studies.gsis import Gsis
for method in ("explicit", "stiff"):
    print(healthy().replace(method=method).simulate(times=[60])["G"].item())
print(Gsis().metamodel().infer().log_evidence)
"""


def start(**environment):
    return subprocess.Popen([sys.executable, "-c", SCRIPT], env=os.environ | environment, stdout=subprocess.PIPE)


def check(process):
    assert list(map(float, process.communicate()[0].split())) == pytest.approx([157.008, 157.008, -13825.206], abs=1e-3)


def test_processes_share_the_cache_and_survive_its_damage(tmp_path):
    for process in [start(METAMODEL_CACHE=str(tmp_path)) for _ in range(3)]:
        check(process)
    whole, damaged = sorted((tmp_path / "ode").iterdir())
    written, content = whole.stat().st_mtime_ns, damaged.read_bytes()
    damaged.write_bytes(content[:999] + bytes(byte ^ 1 for byte in content[999:1099]) + content[1099:])
    check(start(METAMODEL_CACHE=str(tmp_path)))
    assert whole.stat().st_mtime_ns == written
    assert damaged.read_bytes()[999:1099] == content[999:1099]
    check(start(METAMODEL_CACHE=str(whole / "not a folder")))


def test_the_plainest_processor_of_this_kind_gives_the_same_results(tmp_path):
    check(start(NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="", NUMBA_CACHE_DIR=str(tmp_path)))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"states": {"y": State(1, "-kk*y")}}, r"states\.y\.rate: unknown name 'kk'\. Did you mean 'k'"),
        ({"states": {"y": 1}}, r"states\.y: nothing changes this state"),
        ({"states": {"y": State(1, "y[t-1]")}}, "no earlier slices"),
        ({"states": {"k": State(1, 0)}}, r"states\.k: k is also one of the parameters"),
        ({"definitions": {"a": "b", "b": "a + y"}}, "cycle"),
        ({"reactions": [["y -> Y", "k"]]}, r"reactions\.0: unknown state 'Y'\. Did you mean 'y'"),
        ({"reactions": [["y <-> 0", "k"]]}, "'forward' and 'backward'"),
        ({"reactions": [["y + -> 0", "k"]]}, "Write species as in"),
        ({"reactions": [["y = 0", "k"]]}, "needs one arrow"),
        ({"events": [Event("y", add={"y": 1})]}, "can depend only on parameters"),
        ({"events": [Event("k", add={"y": 1})]}, "k sets the time of an event"),
        ({"states": {"y": State(1, "sin(time) > 0")}}, "might step over it"),
        ({"states": {"y": State(1, "-k*(y > 0.5)")}}, "derivatives would miss"),
        (
            {"states": {"y": State(0, "time < last + 1"), "last": 0}, "events": [Event(5, set={"last": "time"})]},
            "step over",
        ),
        ({"inputs": ["u"]}, "the input u has no values"),
        ({"start_time": 2}, "before the model starts"),
    ],
)
def test_bad_models_name_the_place_and_the_fix(fields, message):
    with pytest.raises(InputError, match=message):
        model = Ode("m", **{"parameters": {"k": 1}, "states": {"y": State(1, "-k*y")}} | fields)
        model.simulate(times=[1], derivatives=True)
