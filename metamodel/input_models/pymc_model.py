"""A PyMC model as an input model."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import PlainSerializer

from metamodel.batches import Run, RunError, Task, run_batch
from metamodel.batches.fingerprint import fingerprint
from metamodel.batches.run import cause
from metamodel.errors import InputError, at, unknown
from metamodel.input_models.batch import OK, Batch, Outcome
from metamodel.input_models.function_source import as_source, load, name_of
from metamodel.input_models.parts import listed
from metamodel.input_models.signal import Floats
from metamodel.input_models.simulator import Simulator, _known, _numbers
from metamodel.priors.from_pymc import JointPrior, priors_of
from metamodel.priors.pymc_conditional import Conditional

MAX_ELEMENTS = 100
"""A larger free variable is noise that each run draws, and larger data are constants."""
MAX_OUTPUTS = 10_000

Arrays = dict[str, Any]
Slot = tuple[str, int | None]
"""A variable, and one of its elements in flat order; or None, for all of one that runs over time."""


def _named(model: Any) -> str | Path:
    if hasattr(model, "free_RVs"):
        raise InputError("a pm.Model cannot be written to a file. Give the function that builds it in its place.")
    return name_of(model)


class PymcModel(Simulator):
    """A `pm.Model`, or a function that builds one, run forward. Observed values are not conditioned on.

    Free variables are parameters, `pm.Data` are inputs, and deterministics and observed variables are outputs. An entry
    in `parameters` or `inputs` replaces the model's own or, if it has only a unit or a note, adds to it.
    """

    positional = ("name", "model")

    kind: Literal["pymc"] = "pymc"
    model: Annotated[Any, PlainSerializer(lambda model: str(_named(model)))]
    _graph: ClassVar[_Graph]  # set on each instance, where it does not count in comparisons

    def __init__(self, name: str, model: Any = None, **fields: Any) -> None:
        with at("model"):
            model = model if hasattr(model, "free_RVs") else as_source(model)
            built = _build(model)
        graph = _Graph(built, None if fields.get("times") is None else _numbers("the times", fields["times"]))
        for key, own in graph.declared.items():
            with at(key):
                given = _merged(own, listed(fields.get(key, {})), graph.slots)
            fields[key] = given if key == "outputs" and given else own | given
        if not 0 < (count := len(fields["outputs"])) <= MAX_OUTPUTS:
            raise InputError(f"it has {count:,} outputs. " + ("List fewer." if count else "Add a pm.Deterministic."))
        if fields.get("times") is None and graph.times is not None:
            fields["times"] = graph.times.tolist()
        super().__init__(**fields | {"name": name, "model": model})
        vars(self)["_graph"] = graph

    @property
    def start(self) -> float | None:
        return None if self._graph.times is None else float(self._graph.times[0])

    @property
    def differentiable(self) -> bool:
        return any(self._graph.slots[name][0] not in self._graph.random for name in self.outputs)

    def run(self, batch: Batch) -> Outcome:
        graph = self._graph
        with at(self.name):
            graph.positions(batch.times)
            if batch.derivatives:
                graph.jacobian(batch.outputs, batch.derivatives)
            outcome = run_batch(batch, Task(self.name, graph.run, graph.digest, bool(graph.random)))
        if not batch.derivatives:
            return outcome
        found = {name: np.stack([np.nan * x] * len(batch.derivatives), axis=1) for name, x in outcome.values.items()}
        for index in np.flatnonzero(np.array(outcome.status) == OK).tolist():
            for place, slopes in enumerate(graph.slopes(Run.of(batch, index, index), batch.derivatives)):
                for name, slope in slopes.items():
                    found[name][index, place] = slope
        return replace(outcome, derivatives=found)

    def draw_parameters(self, count: int, *, seed: int = 0) -> dict[str, Floats]:
        """Joint draws of the free parameters: each is drawn given those that its prior depends on."""
        rng, graph, draws = np.random.default_rng(seed), self._graph, dict[str, Floats]()
        base = Run.of(self.batch(), 0, 0)
        for variable in graph.variables(self.parameters):
            priors = {name: own.prior for name, own in self.parameters.items() if graph.slots[name][0] == variable}
            joint = [prior for prior in priors.values() if isinstance(prior, JointPrior)]
            if not joint or variable not in graph.draws:
                draws |= {name: prior.sample(count, rng) for name, prior in priors.items() if prior}
                continue
            if len(joint) < len(priors):
                raise InputError(f"the elements of {variable} are drawn together. Replace the prior of all, or none.")
            rows = np.empty((count, len(priors)))
            for index, row in enumerate(rows):
                parents = base.parameters | {name: column[index] for name, column in draws.items()}
                row[:] = graph.draws[variable](graph.arguments(parents, base), rng)[0].ravel()
            draws |= zip(priors, rows.T, strict=True)
        return draws

    def updated(self, values: Mapping[str, float | str]) -> Self:
        # A copy keeps the compiled graph, and the data as they were when it was taken.
        parameters = dict(self.parameters)
        for name, value in values.items():
            with at(self.name, "parameters", name):
                parameters[name] = parameters[_known("parameter", name, parameters)].replace(value=value)
        return self._copy(parameters=parameters)

    def write(self, path: str | Path) -> None:
        with at(self.name, "model"):
            Simulator.write(self._copy(model=_named(self.model)), path)


def _build(given: Any) -> Any:
    try:
        import pymc
    except ImportError:
        raise InputError("PyMC is not installed. Install it with: pip install 'bayesian-metamodel[pymc]'") from None
    if isinstance(given, pymc.Model):
        return given
    build = load(given)
    try:
        model = build()
    except Exception as error:
        raise InputError(f"building the model failed: {cause(error)}") from error
    if not isinstance(model, pymc.Model):
        raise InputError(f"the function returned {model!r:.60}. Make it return the pm.Model.")
    return model


def _merged(own: Arrays, given: Any, slots: Mapping[str, Slot]) -> Arrays:
    """The user's entries by element. One under the name of an array holds for each of its elements."""
    if not isinstance(given, Mapping):
        raise InputError(f"expected a list of names or a mapping, but got {given!r:.60}.")
    merged: Arrays = {}
    for key, entry in given.items():
        if not (names := [key] if key in own else [name for name in own if slots[name][0] == key]):
            raise unknown("name", str(key), own)
        notes = isinstance(entry, Mapping) and entry.keys() <= {"unit", "doc", "interpolation", "beyond"}
        merged |= {name: {**own[name], **entry} if notes else entry for name in names}
    return merged


class _Graph:
    """A model's expressions, cut at its parameters and data, and the `slots` that names stand for."""

    def __init__(self, model: Any, times: Floats | None) -> None:
        from pymc.initial_point import make_initial_point_fn
        from pytensor.compile import SharedVariable
        from pytensor.graph import ancestors

        clocks = [model.coords.get("time"), *(x.get_value() for x in model.data_vars if x.name == "time")]
        clock = np.asarray(clocks[-1])
        self.times: Floats | None = clock.astype(float) if clock.ndim == 1 and clock.dtype.kind in "iuf" else times
        self.dims, self.slots = dict(model.named_vars_to_dims), dict[str, Slot]()
        results = [*model.deterministics, *model.observed_RVs]
        start = make_initial_point_fn(model=model, return_transformed=False)(0)
        free = [x for x in model.free_RVs if start[x.name].size <= MAX_ELEMENTS]
        shared = [x for x in ancestors([*results, *free]) if isinstance(x, SharedVariable) and hasattr(x.type, "dtype")]
        values = {x: x.get_value() for x in shared} | {x: np.array(start[x.name], x.dtype) for x in free}
        named, symbols = {*free, *model.data_vars}, {x: x.type(x.name) for x in values}
        self.defaults = {x.name if x in named else f".{index}": values[x] for index, x in enumerate(values)}
        self.forward = Conditional(results, symbols)
        self.shapes = dict(zip((x.name for x in results), self.forward.shapes(self.defaults), strict=True))
        self.random = {name for index, name in enumerate(self.shapes) if self.forward.is_random(index)}
        self.jacobians: dict[tuple[tuple[str, ...], ...], Conditional] = {}
        self.draws: dict[str, Conditional] = {}

        observed = set(ancestors(model.rvs_to_values[x] for x in model.observed_RVs))
        data = {x: self._inputs(x.name) for x in model.data_vars if x in values and x not in observed}
        parameters = {}
        for x in free:
            priors = priors_of(x, values[x].shape, model, [*free, *filter(data.get, data)])
            for name, prior, own in zip(self._elements(x.name, values[x].shape), priors, values[x].flat, strict=True):
                parameters[name] = {"prior": prior, "value": float(own) if isinstance(prior, JointPrior) else None}
            if any(isinstance(prior, JointPrior) and prior.drawable for prior in priors):
                self.draws[x.name] = Conditional([x.owner.clone().outputs[x.index]], symbols)
        inputs = {name: entry for entries in data.values() for name, entry in entries.items()}
        outputs = [name for x, own in self.shapes.items() for name in self._series(x, own) or self._elements(x, own)]
        self.declared = {"parameters": parameters, "inputs": inputs, "outputs": listed(outputs)}

    def _elements(self, variable: str, shape: tuple[int, ...]) -> list[str]:
        names = [f"{variable}[{','.join(map(str, index))}]" if index else variable for index in np.ndindex(shape)]
        self.slots |= {name: (variable, element) for element, name in enumerate(names)}
        return names

    def _series(self, variable: str, shape: tuple[int, ...]) -> list[str]:
        if self.times is None or shape != self.times.shape or tuple(self.dims.get(variable, ["time"])) != ("time",):
            return []
        self.slots[variable] = variable, None
        return [variable]

    def _inputs(self, variable: str) -> Arrays:
        value = self.defaults[variable].astype(float)
        if variable == "time" or not np.isfinite(value).all():
            return {}
        if self.times is not None and self._series(variable, value.shape):
            return {variable: {"values": dict(zip(self.times, value, strict=True))}}
        names = self._elements(variable, value.shape) if value.size <= MAX_ELEMENTS else []
        return {name: {"value": own} for name, own in zip(names, value.flat, strict=False)}

    def variables(self, names: Iterable[str]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.slots[name][0] for name in names))

    def digest(self) -> str:
        return fingerprint(self.forward.contents(), self.defaults, self.slots, self.times)

    def positions(self, times: Floats | None) -> Any:
        """Where the times that are asked for are among the model's own."""
        if times is None or self.times is None or np.array_equal(times, self.times):
            return slice(None)
        matches = np.isclose(times[:, None], self.times, rtol=1e-9, atol=0)
        for time in times[~matches.any(axis=1)]:
            raise InputError(f"the PyMC model has no time {time:g}. Ask for some of its own, or build it with that.")
        return matches.argmax(axis=1)

    def arguments(self, parameters: Mapping[str, float], run: Run) -> Arrays:
        arguments, given = {name: value.copy() for name, value in self.defaults.items()}, dict[str, Any](parameters)
        for name, course in run.inputs.items():
            times = self.times if self.slots[name][1] is None else None
            if times is None and np.ptp(course.values):
                raise RunError(f"{name} is one number in the PyMC model, so it cannot vary in time")
            given[name] = course.values[0] if times is None else course(times)
        for name, value in given.items():
            variable, element = self.slots[name]
            if arguments[variable].dtype.kind != "f" and np.any(np.mod(value, 1)):
                raise RunError(f"{name} takes only whole numbers in the PyMC model")
            arguments[variable].flat[slice(None) if element is None else element] = value
        return arguments

    def _pick(self, variables: Iterable[str], values: Iterable[Any], run: Run) -> Arrays:
        arrays, positions = dict(zip(variables, map(np.ravel, values), strict=True)), self.positions(run.times)
        slots = {name: self.slots[name] for name in run.outputs}
        return {name: arrays[x][positions if element is None else element] for name, (x, element) in slots.items()}

    def run(self, run: Run) -> Arrays:
        return self._pick(self.shapes, self.forward(self.arguments(run.parameters, run), run.rng()), run)

    def jacobian(self, outputs: Iterable[str], parameters: Iterable[str]) -> Conditional:
        key = of, by = self.variables(outputs), self.variables(parameters)
        for name in (*(x for x in of if x in self.random), *(x for x in by if self.defaults[x].dtype.kind != "f")):
            raise InputError(f"{name} is {'random' if name in of else 'discrete'}. Leave it out, to have derivatives.")
        if key not in self.jacobians:
            rows, columns = [*map([*self.shapes].index, of)], [*map([*self.defaults].index, by)]
            try:
                self.jacobians[key] = self.forward.jacobian(rows, columns)
            except (NotImplementedError, TypeError) as error:
                raise InputError(f"PyMC has no derivatives here ({cause(error)}). Leave 'derivatives' out.") from error
        return self.jacobians[key]

    def slopes(self, run: Run, parameters: tuple[str, ...]) -> Iterator[Arrays]:
        """The derivatives of the outputs in each parameter in turn."""
        of, by = self.variables(run.outputs), self.variables(parameters)
        blocks = self.jacobian(run.outputs, parameters)(self.arguments(run.parameters, run), run.rng())
        ends = np.cumsum([math.prod(self.shapes[x]) for x in of])
        for variable, element in map(self.slots.__getitem__, parameters):
            yield self._pick(of, np.split(blocks[by.index(variable)].reshape(ends[-1], -1)[:, element], ends[:-1]), run)
