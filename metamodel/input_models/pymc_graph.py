"""A PyMC model's graph, compiled to run forward."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from metamodel.batches import Run, RunError
from metamodel.batches.fingerprint import fingerprint
from metamodel.batches.run import cause
from metamodel.errors import InputError
from metamodel.input_models.parts import listed
from metamodel.input_models.signal import Floats
from metamodel.priors.from_pymc import JointPrior, priors_of
from metamodel.priors.pymc_conditional import Conditional

MAX_ELEMENTS = 100
"""A larger free variable is noise that each run draws, and larger data are constants."""

Arrays = dict[str, Any]
Slot = tuple[str, int | None]
"""A variable, and one of its elements in flat order; or None, for all of one that runs over time."""


class PymcGraph:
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
