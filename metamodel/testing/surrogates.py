"""The contract of a kind of surrogate."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from metamodel import plugins
from metamodel.conversion.design import first_design
from metamodel.conversion.kind import Kind
from metamodel.conversion.learned import Learned, ranges
from metamodel.conversion.running import Runner
from metamodel.conversion.surrogate import Surrogate
from metamodel.conversion.task import Runs, Task
from metamodel.input_models.function import Function
from metamodel.input_models.signal import Floats
from metamodel.input_models.simulator import Simulator
from metamodel.networks import Inner
from metamodel.priors import LogNormal, Uniform
from metamodel.testing.contract import checking, require

RUNS, FRESH_RUNS = 96, 64
LEAST_COVERAGE = 0.7
"""Of 90% intervals, which leaves room for the chance in so few runs."""


def check_surrogate(name: str, models: Sequence[Simulator | Surrogate] | None = None) -> None:
    """Raise a `ContractError` unless the installed kind learns, is honest about its error, and can be saved.

    It is fitted to each of the `models` that it does not object to, and there must be one. By default they are a static
    model, one with a course, and one with an input. Give a model that has inputs as ``convert(model, ranges=...)``.
    """
    with checking(f"the kind of surrogate {name!r}"):
        kind: Kind = plugins.load("surrogates", name)()
        objections = []
        for surrogate in _converted(models):
            with checking(f"on the model {surrogate.name}"):
                objection = kind.objection(surrogate.task())
                require(isinstance(objection, str), f"objection must give text, but gives {objection!r:.60}.")
                objections.append(objection)
                if not objection:
                    _check_predictions(_checked_fit(name, surrogate), _runs(surrogate, FRESH_RUNS, seed=1))
        require(not all(objections), f"it objects to every model ({'; '.join(objections)}). Give some that it suits.")


def try_out(name: str) -> None:
    """Raise a `PluginError` if the kind raises an error on one of the default models. Nothing is compiled."""
    for surrogate in _converted(None):
        with plugins.blamed("surrogates", name, "objection"):
            kind: Kind = plugins.load("surrogates", name)()
            if kind.objection(surrogate.task()):
                continue
        task = surrogate.task().over(runs := _runs(surrogate, RUNS, seed=0))
        with plugins.blamed("surrogates", name, "fit"):
            state = kind.fit(task, runs, _tolerance(runs), np.random.default_rng(0))
        with plugins.blamed("surrogates", name, "variables"):
            kind.variables(task, state)


def _static(gain: float, rate: float) -> dict[str, Any]:
    return {"level": gain * np.exp(-rate), "share": rate / (1 + rate)}


def _course(times: Floats, gain: float, rate: float) -> dict[str, Any]:
    return {"level": gain * np.exp(-rate * times), "area": gain / rate}


def _driven(times: Floats, supply: Callable[[float], float], gain: float, rate: float) -> dict[str, Any]:
    levels = [0.0]
    for time, step in zip(times, np.diff(times), strict=False):
        levels.append(levels[-1] + step * (gain * supply(time) - rate * levels[-1]))
    return {"level": np.array(levels)}


def _converted(models: Sequence[Simulator | Surrogate] | None) -> list[Surrogate]:
    if models is None:
        parameters, times = {"gain": Uniform(lower=1, upper=2), "rate": LogNormal(median=0.4, sd_log=0.3)}, range(6)
        function = partial(Function, parameters=parameters)
        driven = function(name="driven", function=_driven, inputs=["supply"], outputs=["level"], times=times)
        models = [
            function(name="static", function=_static, outputs=["level", "share"]),
            function(name="course", function=_course, outputs=["level", "area"], times=times),
            Surrogate(model=driven, ranges={"supply": (0, 1)}),
        ]
    return [own if isinstance(own, Surrogate) else Surrogate(model=own) for own in models]


def _runs(surrogate: Surrogate, count: int, seed: int) -> Runs:
    task = surrogate.task()
    return Runner(seed, 0.0)(task, *first_design(task, count, surrogate.ranges, {}, None, np.random.default_rng(seed)))


def _tolerance(runs: Runs) -> dict[str, float]:
    return {name: 0.01 * size for name, size in ranges(runs).items()}


def _arrays(runs: Runs) -> list[Any]:
    return [runs.parameters, runs.inputs, runs.focus, *runs.outputs.values()]


def _checked_fit(name: str, surrogate: Surrogate) -> Learned:
    task, kind = surrogate.task().over(runs := _runs(surrogate, RUNS, seed=0)), plugins.load("surrogates", name)
    state = kind().fit(task, lent := copy.deepcopy(runs), _tolerance(runs), np.random.default_rng(0))
    kept = all(map(np.array_equal, _arrays(runs), _arrays(lent), strict=True))
    require(kept, "fit changes the runs. Copy what it alters.")
    require(isinstance(state, dict), f"fit must give a dict of arrays, but gives {state!r:.60}.")
    for key, own in state.items():
        plain = isinstance(key, str) and isinstance(own, np.ndarray | np.generic) and not own.dtype.hasobject
        require(plain, f"{key!r} of its state cannot be saved. Give arrays of numbers or text, by name.")
    again = kind().fit(task, runs, _tolerance(runs), np.random.default_rng(0))
    same = state.keys() == again.keys() and all(state[key].tobytes() == again[key].tobytes() for key in state)
    require(same, "one seed gives two fits. Draw random numbers only from rng.")
    learned = Learned(task, runs, name, state)  # with a new instance of the kind, as when a surrogate is loaded
    _check_variables(task, learned)
    return learned


def _check_variables(task: Task, learned: Learned) -> None:
    for name in task.outputs:
        require(name in learned.variables, f"it has no variable for the output {name}.")
        static = name in task.static
        require(learned.variables[name].static == static or not task.clock, f"{name} must have static={static}.")
    for name in learned.variables.keys() - set(task.outputs):
        working = name.startswith("~") and isinstance(learned.variables[name], Inner)
        require(working, f"{name} is no output, so it must be an Inner whose name starts with ~.")


def _check_predictions(learned: Learned, fresh: Runs) -> None:
    sizes = ranges(learned.runs)
    for name, score in learned.score(fresh, _tolerance(learned.runs)).items():
        constant = np.sqrt(fresh.outputs[name].var(axis=0).mean()) / sizes[name]
        require(
            learned.task.stochastic or score.error <= max(0.8 * constant, 0.01),
            f"it learns too little of {name}: it errs by {score.error:.0%} of the range, a constant by {constant:.0%}.",
        )
        require(
            score.coverage >= LEAST_COVERAGE,
            f"it is too sure of {name}: its 90% intervals hold {score.coverage:.0%} of new runs. Add its own error to "
            "the network, as surrogates.error does.",
        )
