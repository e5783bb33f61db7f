"""What a calibration must read off its one model."""

import math
from collections.abc import Collection, Iterable, Mapping

from metamodel.errors import InputError, at, unknown
from metamodel.formulas import Formula, Name, Number, names, quantities, substitute
from metamodel.formulas.units import conversion
from metamodel.graph.converted import Converted
from metamodel.graph.fields import Condition, Setting
from metamodel.graph.measurements import Measurements
from metamodel.graph.points import Experiment, Planner, Point, Reading, Settings, estimated_priors
from metamodel.input_models.ode_base import OdeModel
from metamodel.input_models.parts import Parameter
from metamodel.input_models.simulator import Simulator
from metamodel.ode.equations import Equations
from metamodel.ode.switches import needed


class Plan(Planner):
    """The `points` of the data sets. To the given `parameters` it adds the sds and scales that they estimate."""

    inexact = "A model never fits exactly"

    def __init__(self, model: Simulator, datasets: Iterable[Measurements], parameters: Mapping[str, Parameter]) -> None:
        self.model, self.parameters, self.points = model, dict(parameters), list[Point]()
        self.equations = model.equations if isinstance(model, OdeModel) and model.differentiable else None
        self.used: set[str] = set()
        """The names in the data sets' formulas and conditions."""
        self.read: set[str] = set()
        """Those of them that a formula reads."""
        self._check_units()
        converted = []
        for dataset in datasets:
            with at(dataset.name):
                converted.append(Converted(dataset, self._declared_unit, model.time_unit))
                for key, prior in estimated_priors(converted[-1]).items():
                    self.parameters.setdefault(f"{dataset.name}.{key}", Parameter(prior=prior))
        own = self.equations
        self._settable = dict.fromkeys(
            [*self.parameters, *model.inputs, *([*own.rates, *model.available] if own else [])]
        )
        self._readable = {*self._settable, *model.available, *(own.definitions if own else []), "time"}
        self._ambiguous = set() if isinstance(model, OdeModel) else model.available.keys() & self._settable
        for one in converted:
            with at(one.dataset.name):
                self._add_points(one, {key: Name(f"{one.dataset.name}.{key}") for key in ("sd", "scale")})

    def _check_units(self) -> None:
        for name, own in self.model.parameters.items():
            unit = self.parameters.get(name, own).unit
            with at("parameters", name):
                if unit and own.unit and conversion(unit, own.unit) != 1:
                    raise InputError(f"the model has this in {own.unit}, not {unit}. Give its value and prior in that.")

    def _constant(self) -> Collection[str]:
        constant = [name for name, own in self.model.parameters.items() if not self.parameters.get(name, own).prior]
        return constant + [name for name, own in self.model.inputs.items() if own.values is None and own.file is None]

    def _declared_unit(self, name: str) -> str | None:
        own = self.parameters.get(name) or self.model.inputs.get(name) or self.model.available.get(name)
        return own.unit if own else None

    def _time(self, time: Number) -> float:
        value = time.value * conversion(time.unit or self.model.time_unit, self.model.time_unit)
        if self.model.start is not None and value < self.model.start:
            raise InputError(f"time {value:g} is before the model starts, at {self.model.start:g}. Leave it out.")
        if value == math.inf and not self.equations:
            raise InputError(
                f"only the compiled ODE solver finds steady states, and {self.model.name} does not use it."
            )
        return value

    def _experiment(self, condition: Condition, before: Condition | None, key: str) -> Experiment:
        with at(key):
            settings = self._settings(condition)
        with at("equilibrate"):
            if before is not None and not self.equations:
                raise InputError(f"this needs the compiled ODE solver, which {self.model.name} does not use.")
            return Experiment(settings, None if before is None else self._settings(before))

    def _settings(self, condition: Condition) -> Settings:
        settings: dict[str, Setting] = {}
        for name, value in sorted(condition.items()):
            with at(name):
                if name not in self._settable:
                    raise unknown("name", name, self._settable)
                if isinstance(value, Number) and value.unit:
                    value = Number(value.value * conversion(value.unit, self._declared_unit(name)))
                if isinstance(value, Formula):
                    unread = {name} - self.read
                    self._check(value, self.parameters, "parameter")
                    self.read -= unread
                elif name not in self.model.inputs:
                    raise InputError("only an input can vary in time. Give a number, or declare this an input.")
                settings[name] = value
                self.used.add(name)
        return tuple(settings.items())

    def _reading(self, formula: Formula, experiment: Experiment, times: tuple[float, ...]) -> Reading:
        self._check(formula, self._readable, "name")
        if all(symbol.name in self.parameters for symbol in names(formula)):
            changed = {name: value for name, value in experiment.settings if isinstance(value, Formula)}
            return Reading(substitute(formula, lambda symbol: changed.get(symbol.name, symbol)))
        if not times and (own := self.equations):
            if not names_behind(own, [formula]) <= {*self.parameters, *own.definitions}:
                raise InputError(f"{formula} changes in time. Give the values' times, or 'time' or 'average'.")
            times = (own.start,)
        return Reading(formula, experiment, times)

    def _check(self, formula: Formula, known: Collection[str], what: str) -> None:
        if found := quantities(formula):
            raise InputError(f"in a formula, numbers are bare. Remove the unit from {found[0]}.")
        for symbol in names(formula):
            if symbol.name not in known:
                raise unknown(what, symbol.name, sorted(known))
            if symbol.name in self._ambiguous and known is self._readable:
                raise InputError(
                    f"{symbol} is an output of {self.model.name}, but also goes into it. Rename the output."
                )
            if symbol.lag:
                raise InputError(f"there are no earlier slices here. Remove the lag from {symbol}.")
            self.used.add(symbol.name)
            self.read.add(symbol.name)


def names_behind(equations: Equations, formulas: Collection[Formula]) -> set[str]:
    """The names that the formulas depend on, directly or through definitions."""
    definitions = [equations.definitions[name] for name in needed(equations.definitions, formulas)]
    return {symbol.name for formula in (*formulas, *definitions) for symbol in names(formula)}


def described(name: str, setting: Setting) -> str:
    """One setting of a condition, as tables and legends show it."""
    return f"{name} = {setting if isinstance(setting, Formula) else 'a course'}"
