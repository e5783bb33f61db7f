"""An ODE's own network against its solver and closed forms."""

import numpy as np
import pytest
from sbml_text import event, parameter, reaction, sbml, species

from inputs import postprandial
from metamodel import Clock, LogNormal, Metamodel, Ode, State, Uniform, read_sbml
from metamodel.conversion.task import Runs, Task
from metamodel.formulas import Call
from metamodel.inference.nonlinear.conditional import Conditional
from metamodel.networks import Fitted, Variable
from surrogates.error import Error
from surrogates.ode import OwnEquations
from surrogates.ode_solved import Solved

KIND = OwnEquations()
K = LogNormal(0.7, 0.2)


def task_of(model, clock, inputs=("u",), outputs=None):
    return Task(model, clock, model.free, tuple(inputs), tuple(outputs or model.default_outputs))


def runs_of(task, count=12, low=0.5, high=2.0, seed=0):
    """With smooth inputs between `low` and `high`."""
    rng, times = np.random.default_rng(seed), task.clock.times
    drawn = task.model.draw_parameters(count, seed=seed)
    phases, turns = rng.uniform(0, 6.3, (2, count, len(task.inputs), 1))
    inputs = low + (high - low) * (1 + np.sin(phases + 2 * turns * np.linspace(0, 1, len(times)))) / 2
    given = {name: (times, inputs[:, index]) for index, name in enumerate(task.inputs)}
    model = task.model.replace(inputs={n: own.replace(beyond="hold") for n, own in task.model.inputs.items()})
    outcome = model.run(model.batch(drawn, given, count, times, task.outputs))
    parameters = np.array([drawn[name] for name in task.parameters]).reshape(-1, count).T
    return Runs(parameters, inputs, outcome.values, np.ones(count, bool))


def followed(task, state, runs):
    """What the network gives for each output."""
    given = {name: Variable(mean=0, sd=1, static=True) for name in task.parameters}
    given |= {name: Variable(role="input", mean=0, sd=1) for name in task.inputs}
    graph = Metamodel([Fitted("m", time=task.clock, variables=given | KIND.variables(task, state))]).graph
    values = dict(zip((f"m.{name}" for name in given), [*runs.parameters.T, *runs.inputs.swapaxes(0, 1)], strict=True))
    nodes = np.concatenate([graph.nodes(f"m.{name}") for name in task.outputs])
    draws = Conditional(graph, list(values)).draw(values, np.random.default_rng(0), nodes, sets=len(runs), noise=0.0)
    return dict(zip(task.outputs, np.split(draws.values, len(task.outputs), axis=1), strict=True))


def fitted(task, runs, share):
    tolerance = {name: share * (np.ptp(values) or 1.0) for name, values in runs.outputs.items()}
    assert not KIND.objection(task)
    return KIND.fit(task, runs, tolerance, np.random.default_rng(0))


def worst(task, state, runs):
    """The greatest root mean square error of any run and output, as a share of that output's range."""
    found = followed(task, state, runs)
    return np.max(
        [
            np.sqrt(np.mean((found[name] - values) ** 2, axis=1)).max() / (np.ptp(values) or 1.0)
            for name, values in runs.outputs.items()
        ]
    )


def agreeing(task, share=1e-4, **ranges):
    """Fit, and check on runs that the fit has not seen."""
    state = fitted(task, runs_of(task, 24, **ranges), share)
    assert worst(task, state, runs_of(task, seed=1, **ranges)) < share
    assert not any(key.startswith("error") for key in state)
    return state


def scheme(method, substeps, grading=1.0):
    return {"method": np.array(method), "substeps": np.array(substeps), "grading": np.array(grading)}


def decay(rate="u - k*x", initial=1, **fields):
    fields = {"parameters": {"k": K}, "inputs": ["u"], "rtol": 1e-11} | fields
    return Ode("m", states={"x": State(initial, rate)}, **fields)


def file_of(tmp_path, *parts, **fields):
    (tmp_path / "m.xml").write_text(sbml(*parts))
    return read_sbml(tmp_path / "m.xml", **fields)


def test_with_no_varied_input_it_is_the_closed_form():
    task = task_of(decay(inputs={"u": 2.0}), Clock(step=0.5, count=9), ())
    runs = runs_of(task)
    k, t = runs.parameters, task.clock.times
    state = fitted(task, runs, 1e-3)
    exact = 2 / k + (1 - 2 / k) * np.exp(-k * t)
    assert np.sqrt(np.mean((followed(task, state, runs)["x"] - exact) ** 2)) < 1e-5 * np.ptp(exact)
    assert fitted(task, runs, 1e-7)["rtol"] < state["rtol"]


def test_the_solver_is_smooth_enough_for_finite_differences():
    model = postprandial.healthy()
    task = task_of(model, Clock(step=10, count=43, unit="min"), (), ["G"])
    runs, held = runs_of(task, 24), runs_of(task, seed=1)
    source = Solved(task, float(fitted(task, runs, 0.1)["rtol"]))
    nudge = 1e-4 * runs.parameters.std(axis=0)
    change = source.values(held.parameters + nudge) - source.values(held.parameters)
    drawn = dict(zip(task.parameters, held.parameters.T, strict=True))
    exact = model.simulate(drawn, times=task.clock.times, outputs=["G"], derivatives=True)["G.derivative"].values
    exact = np.einsum("rpt,p->rt", exact, nudge)
    assert np.linalg.norm(change[:, 0] - exact) < 0.03 * np.linalg.norm(exact)


def test_a_failed_run_is_not_a_number_and_spoils_no_other():
    task = task_of(decay("k*x^2", inputs={}), Clock(count=3), ())
    values = Solved(task, 1e-8).values(np.array([[0.7], [0.25]]))
    assert np.isnan(values[0]).all()
    assert values[1, 0] == pytest.approx([1, 4 / 3, 2])


def test_a_model_that_only_libroadrunner_can_run(tmp_path):
    parts = species("A", 3), parameter("k", 0.5), parameter("u", 1), reaction("R", ["A"], [], "cell*k*u*A")
    model = file_of(tmp_path, *parts, event("A < 1", A="3"), priors={"k": K}, inputs=["u"])
    task = task_of(model, Clock(step=0.5, count=9), ())
    runs = runs_of(task, 4)
    expected = 3 * np.exp(-(runs.parameters * task.clock.times % np.log(3)))
    assert followed(task, fitted(task, runs, 1e-3), runs)["A"] == pytest.approx(expected, rel=1e-5)
    assert "libroadrunner" in KIND.objection(task_of(model, task.clock))


@pytest.mark.parametrize(
    ("method", "order"), [("midpoint", 2), ("RK4", 4), ("Rosenbrock2", 2), ("Rodas3", 3), ("Rodas5P", 5)]
)
@pytest.mark.parametrize("grading", [1, 2])
def test_order_of_convergence(method, order, grading):
    model = Ode(
        "m",
        parameters={"k": K},
        inputs={"u": {}, "v": {"values": {0: 0, 1.3: 1, 4: 0}}},
        states={"x": State(1, "u*cos(time) - k*x*y"), "y": State("k*u", "x - y*(1 + v) + (time > 2.7)")},
        events=[{"time": 0.6, "add": {"x": "u/4"}}],
        rtol=1e-13,
    )
    task = task_of(model, Clock(count=5))
    runs = runs_of(task, 4)
    coarse, fine = (worst(task, scheme(method, substeps, grading), runs) for substeps in (10, 20))
    assert np.log2(coarse / fine) == pytest.approx(order, abs=0.45)


def test_a_ramp_gives_the_closed_form():
    task = task_of(decay(initial=0), Clock(step=0.25, count=17))
    runs, t = runs_of(task), task.clock.times
    ramps, k = Runs(runs.parameters, 0 * runs.inputs + t, {}, runs.focus), runs.parameters
    found = followed(task, fitted(task, runs, 1e-5), ramps)["x"]
    assert found == pytest.approx(t / k - (1 - np.exp(-k * t)) / k**2, abs=2e-5)


def infused():
    model = postprandial.healthy()
    plasma = model.states["Gp"].replace(rate=f"{model.states['Gp'].rate} + u")
    return model.replace(inputs=model.inputs | {"u": {}}, states=model.states | {"Gp": plasma})


def test_the_postprandial_model_with_an_infusion():
    task = task_of(infused(), Clock(step=5, count=85, unit="min"))
    loose, tight = agreeing(task, 1e-2, low=0), agreeing(task, 1e-4, low=0)
    assert loose["substeps"] < tight["substeps"]


def test_only_the_states_that_the_outputs_need_are_stepped():
    task = task_of(infused(), Clock(step=5, count=85, unit="min"), outputs=["Ra"])
    names = KIND.variables(task, agreeing(task))
    assert {name.split()[-1] for name in names} & set(task.model.states) == {"Q1", "Q2", "Qg"}


def test_a_stiff_file_takes_few_implicit_steps(tmp_path):
    """Robertson's reactions, the slowest of which the input drives."""
    model = file_of(
        tmp_path,
        *(species("A", 1), species("B", 0), species("C", 0), parameter("k", 0.04), parameter("u", 1)),
        reaction("slow", ["A"], ["B"], "cell*k*u*A"),
        reaction("fast", ["B"], ["C"], "cell*3e7*B^2"),
        reaction("back", ["B"], ["A"], "cell*1e4*B*C"),
        priors={"k": LogNormal(0.04, 0.3)},
        inputs=["u"],
    )
    state = agreeing(task_of(model, Clock(count=41)), 1e-3)
    assert str(state["method"]).startswith("Ro")
    assert state["substeps"] <= 20


@pytest.mark.parametrize(
    ("file", "driven", "free", "step", "low", "high"),
    [
        ("kholodenko1.xml", "EGF", "init(R)", 2, 1, 100),
        ("BIOMD0000000072.xml", "L", "reaction_5:k1", 10, 1e15, 6e17),
        ("BIOMD0000000341.xml", "R0", "si", 1, 600, 1200),
        ("BIOMD0000000117.xml", "v0", "kf", 0.1, 0.5, 1.5),
    ],
)
def test_published_models(shared, file, driven, free, step, low, high):
    path = shared / "data" / "sbml" / file
    model = read_sbml(path, inputs=[driven], priors={free: LogNormal(read_sbml(path).parameters[free].nominal, 0.2)})
    agreeing(task_of(model, Clock(step=step, count=61), [driven]), 3e-3, low=low, high=high)


def test_doses_on_and_between_slices():
    events = [
        {"time": [0, 0.3, 0.45, 0.47, 2], "add": {"x": "u*dose"}},
        {"time": 0.3, "set": {"x": "x*time"}},
        {"time": 50, "set": {"x": 0}},
    ]
    state = agreeing(task_of(decay(events=events, parameters={"k": K, "dose": 3}), Clock(step=0.1, count=21)), 1e-5)
    assert state["substeps"] == 3


@pytest.mark.parametrize("trigger", ["TIME >= 1", "TIME > 1", "TIME > 0", "TIME >= 1.2"])
def test_events_of_a_file(tmp_path, trigger):
    parts = species("A", 3), parameter("k", 0.5), parameter("u", 1), reaction("R", ["A"], [], "cell*k*u*A")
    model = file_of(tmp_path, *parts, event(trigger, A="A + 2"), priors={"k": K}, inputs=["u"])
    agreeing(task_of(model, Clock(step=0.5, count=7)))


@pytest.mark.parametrize("interpolation", ["linear", "step"])
def test_inputs_of_both_kinds(interpolation):
    own = {"values": {0: 1, 0.7: 3, 1: 0, 2.2: 2, 4: 1}, "interpolation": interpolation}
    inputs = {"u": {"interpolation": interpolation}, "v": own, "w": 2.0}
    events = [{"time": [1, 1.6], "add": {"x": "u + v"}}]
    model = decay("u*v - k*x*w", "u + v", inputs=inputs, events=events, outputs={"x": {}, "y": "x*u + v + time"})
    agreeing(task_of(model, Clock(step=0.5, count=9)))


@pytest.mark.parametrize("inputs", [("u",), ("u", "v")])
@pytest.mark.parametrize(("fields", "start"), [({"equilibrate": True}, 0), ({}, 1.5)])
def test_a_model_that_has_run_before_the_first_slice(fields, start, inputs):
    events = [{"time": [0, 1.5, 2], "add": {"x": 1}}]
    model = decay("v*u/(1 + u) - k*x^2", inputs={"u": {}, "v": 1.0}, events=events, **fields)
    assert agreeing(task_of(model, Clock(start=start, step=0.5, count=9), inputs), 1e-3)["degree"] > 1


def test_a_start_that_is_linear_in_the_input_holds_beyond_the_runs():
    task = task_of(decay(equilibrate=True), Clock(step=0.5, count=5))
    state, far = agreeing(task), runs_of(task, low=-20, high=20)
    assert state["degree"] == 1
    assert followed(task, state, far)["x"][:, 0] == pytest.approx(far.inputs[:, 0, 0] / far.parameters[:, 0])


@pytest.mark.parametrize("seed", range(8))
def test_random_timetables(seed):
    """Doses, switches and an input's own times fall on slices, between them, together, and outside the clock."""
    rng = np.random.default_rng(seed)
    begin, step = rng.choice([0, -0.7, 100.1]), rng.choice([0.1, 0.3, 1 / 3])
    clock = Clock(start=begin + rng.choice([0, 0, 2]) * step, step=step, count=rng.integers(3, 9))
    first, second, on, off, *knots = (begin + step * rng.integers(0, 27, 8) / 3).tolist()
    kinds = rng.choice(["linear", "step"], 2).tolist()
    own = {"values": dict(zip(knots, rng.random(4), strict=True)), "beyond": "hold", "interpolation": kinds[0]}
    model = Ode(
        "m",
        parameters={"k": K, "fast": rng.choice([1, 1e3])},
        inputs={"u": {"interpolation": kinds[1]}, "v": own},
        states={"x": State("u", f"u*(time > {on})*(time <= {off}) + v - k*x*y"), "y": State(1, "fast*(x - y)")},
        events=[{"time": [first, second], "add": {"x": "k*u"}}, {"time": second, "set": {"y": "x + v"}}],
        start_time=begin,
    )
    agreeing(task_of(model, clock), 1e-3)


def test_names_that_collide_or_are_odd():
    model = Ode(
        "m",
        parameters={"time": K, "~stage 0": K, "pi": 2.0},
        inputs=["Ca²⁺ in"],
        states={"max": State("pi", "`Ca²⁺ in`*`~stage 0` - time*max"), "x" * 200: State(0, "max")},
    )
    agreeing(task_of(model, Clock(count=5), ["Ca²⁺ in"]))


@pytest.mark.parametrize(("outputs", "count"), [({"y": "k*u"}, 5), (["x"], 1), (["x"], 2)])
def test_next_to_nothing_to_step(outputs, count):
    agreeing(task_of(decay("u*time - k*x", "u", outputs=outputs), Clock(count=count)))


def test_a_long_chain_of_definitions_stays_shallow():
    definitions = {"d0": "x"} | {f"d{i + 1}": f"0.999*d{i} + 0.001*tanh(d{i})" for i in range(400)}
    task = task_of(decay("u - k*d400", definitions=definitions), Clock(step=0.1, count=4))

    def depth(formula):
        return 1 + max(map(depth, formula.arguments), default=0) if isinstance(formula, Call) else 0

    assert max(depth(one.mean) for one in KIND.variables(task, scheme("RK4", 1)).values()) < 40
    assert worst(task, scheme("RK4", 1), runs_of(task)) < 1e-5


def test_runs_out_of_focus_must_stay_stable():
    task = task_of(decay(parameters={"k": LogNormal(1, 2)}), Clock(step=0.1, count=41))
    runs = runs_of(task, 40)
    slow = Runs(runs.parameters, runs.inputs, runs.outputs, runs.parameters[:, 0] < 1)
    assert worst(task, fitted(task, slow[slow.focus], 1e-3), runs) > 1
    assert worst(task, fitted(task, slow, 1e-3), runs) < 0.03


def test_an_error_that_no_step_removes_is_stated():
    task = task_of(decay("3*(u > 1) - k*x"), Clock(count=9))
    state, held = fitted(task, runs_of(task, 64), 1e-6), runs_of(task, 64, seed=1)
    errors = followed(task, state, held)["x"] - held.outputs["x"]
    assert 0.8 < np.mean(abs(errors) < 1.645 * Error.read(state, "error 0").sd) < 0.97
    assert any(getattr(one, "error", False) for one in KIND.variables(task, state).values())


def test_objections():
    moving = decay("u*(time > k) - x", parameters={"k": Uniform(1, 2)})
    assert "depends on k" in KIND.objection(task_of(moving, Clock(count=4)))
    assert not KIND.objection(task_of(moving.replace(inputs={"u": 1}), Clock(count=4), ()))
    assert "clock" in KIND.objection(task_of(moving, None))
