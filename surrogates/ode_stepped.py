"""An ODE whose inputs vary, stepped inside the network so that it can take part in feedback."""

from collections.abc import Mapping

import numpy as np

from metamodel.conversion.kind import State
from metamodel.conversion.task import Runs, Task
from metamodel.errors import InputError
from metamodel.graph.graph import MAX_NODES
from metamodel.networks import Variable
from surrogates.error import Error, fit_error, persistent_error
from surrogates.ode_network import Scheme, stepped
from surrogates.ode_search import cheapest, excess
from surrogates.ode_solved import SHARE, model_and_clock
from surrogates.ode_start import FirstStates, Start, fitted_start, has_run
from surrogates.ode_system import System

MOST_STATES, MOST_RUNS = 200, 256


def objection(task: Task) -> str:
    """Why the equations cannot be stepped, or nothing."""
    model, clock = model_and_clock(task)
    if obstacle := getattr(model, "obstacle", None):
        return f"its inputs vary, and only libroadrunner can run it: {obstacle}"
    try:
        system = System(task)
    except InputError as error:
        return error.message.removesuffix(".")
    if len(system.states) > MOST_STATES:
        return f"its inputs vary, and its outputs depend on more than {MOST_STATES} states"
    if 10 * len(system.states) * system.fewest * clock.count > MAX_NODES:
        return f"its inputs vary, and it would need {system.fewest * (clock.count - 1):,} steps or more"
    return ""


def fit(task: Task, runs: Runs, tolerance: Mapping[str, float], rng: np.random.Generator) -> State:
    """The scheme, how to start, and the error of each output that the scheme leaves above its tolerance."""
    system, focus = System(task), runs.focus | ~runs.focus.any()
    rows = np.concatenate([rng.permutation(np.flatnonzero(part))[:MOST_RUNS] for part in (focus, ~focus)])
    runs = Runs(runs.parameters, runs.inputs, runs.outputs, focus)[rows]
    sizes = np.array([abs(runs.outputs[name][runs.focus]).max() or 1.0 for name in task.outputs])
    # The runs are no better than the solver that made them.
    allowed = np.maximum([tolerance[name] for name in task.outputs], 10 * system.model.rtol * sizes)
    state: State = {}
    if has_run(system):
        start = fitted_start(system, runs, SHARE * float((allowed / sizes).min()))
        first, state = start.of(runs), {"ranges": start.ranges, "degree": np.array(start.degree)}
    else:
        first = FirstStates(system)(runs.parameters, runs.inputs[..., 0]) if system.states else np.zeros((len(runs), 0))
    scheme, errors = cheapest(system, runs, first, allowed)
    state |= {key: np.array(value) for key, value in scheme._asdict().items()}
    errors = errors[np.isfinite(errors).all(axis=(1, 2))]
    for index in np.flatnonzero(excess(errors, allowed) > 1) if len(errors) else ():
        state |= fit_error(errors[:, index]).state(f"error {index}")
    return state


def variables(task: Task, state: State) -> dict[str, Variable]:
    """The outputs, and all that they are worked out from."""
    system = System(task)
    scheme = Scheme(str(state["method"]), int(state["substeps"]), float(state["grading"]))
    start = Start(FirstStates(system), state["ranges"], int(state["degree"])) if has_run(system) else None
    result, means = stepped(system, scheme, start)
    for index, (name, mean) in enumerate(means.items()):
        if f"error {index}" in state:
            working, term = persistent_error(name, Error.read(state, f"error {index}"))
            result, mean = result | working, mean + term
        result[name] = Variable(mean=mean, sd=0)
    return result
