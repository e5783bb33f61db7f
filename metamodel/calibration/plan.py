"""From data sets to what must be read off the model: which formula, in which experiment, at what time."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from metamodel.calibration.fields import Condition, Setting
from metamodel.calibration.measurements import Measurements
from metamodel.calibration.units import Converted
from metamodel.data import Dataset
from metamodel.errors import InputError, at, unknown
from metamodel.formulas import Formula, Name, Number, names, quantities, substitute
from metamodel.formulas.units import conversion
from metamodel.input_models.ode_base import OdeModel
from metamodel.input_models.parts import Parameter
from metamodel.input_models.simulator import Simulator
from metamodel.ode.switches import needed
from metamodel.priors import LogUniform, Prior

Settings = tuple[tuple[str, Setting], ...]
ONE = Number(1.0)


@dataclass(frozen=True)
class Experiment:
    """One run of the model, which may start in the steady state of the settings `before`."""

    settings: Settings
    before: Settings | None = None


@dataclass(frozen=True)
class Reading:
    """A formula at one of the `times`, or averaged between two. One of the parameters alone needs no experiment."""

    formula: Formula
    experiment: Experiment | None = None
    times: tuple[float, ...] = ()


class Point(NamedTuple):
    """A measured value. Its prediction is ``scale * observed / reference``."""

    dataset: Measurements
    value: float
    observed: Reading
    reference: Reading
    scale: Reading
    sd: Reading
    observable: Formula
    experiment: Experiment
    time: float


class Plan:
    """The `points` of the data sets. To the given `parameters` it adds the sds and scales that they estimate."""

    def __init__(self, model: Simulator, datasets: Iterable[Measurements], parameters: Mapping[str, Parameter]) -> None:
        self.model, self.parameters, self.points = model, dict(parameters), list[Point]()
        self.equations = model.equations if isinstance(model, OdeModel) and model.differentiable else None
        self.used: set[str] = set()
        """The names in the data sets' formulas and conditions."""
        self._check_units()
        converted = []
        for dataset in datasets:
            with at(dataset.name):
                converted.append(Converted(dataset, self._declared_unit, model.time_unit))
                self._add_parameters(dataset, converted[-1].data)
        own = self.equations
        self._settable = dict.fromkeys(
            [*self.parameters, *model.inputs, *([*own.rates, *model.available] if own else [])]
        )
        self._readable = {*self._settable, *model.available, *(own.definitions if own else []), "time"}
        self._ambiguous = set() if isinstance(model, OdeModel) else model.available.keys() & self._settable
        for one in converted:
            with at(one.dataset.name):
                self._add_points(one)

    def _check_units(self) -> None:
        for name, own in self.model.parameters.items():
            unit = self.parameters.get(name, own).unit
            with at("parameters", name):
                if unit and own.unit and conversion(unit, own.unit) != 1:
                    raise InputError(f"the model has this in {own.unit}, not {unit}. Give its value and prior in that.")

    def _check_headings(self, dataset: Measurements, conditions: list[Condition]) -> None:
        """Rows at several doses would otherwise pass for replicates at the model's own."""
        constant = [name for name, own in self.model.parameters.items() if not self.parameters.get(name, own).prior]
        constant += [name for name, own in self.model.inputs.items() if own.values is None and own.file is None]
        taken = {dataset.column, dataset.subject}.union(*conditions)
        for name in (name for name in dataset.headings if name in constant and name not in taken):
            how = f"columns={{{name!r}: {name!r}}}" if dataset.file else "it in the 'condition'"
            raise InputError(f"the column {name!r} would not set the model's {name}. Give {how}, or remove it.")

    def _declared_unit(self, name: str) -> str | None:
        own = self.parameters.get(name) or self.model.inputs.get(name) or self.model.available.get(name)
        return own.unit if own else None

    def _add_parameters(self, dataset: Measurements, data: Dataset) -> None:
        sd = dataset.sd
        if sd is None and data.sd is None:
            values = data.values
            if dataset.base and not dataset.transformed:
                values = np.log(values) / math.log(dataset.base)
            if not (spread := float(values.std())) > 1e-12 * abs(values).max():
                raise InputError("the noise cannot be estimated from one value, or from equal ones. Give an 'sd'.")
            sd = LogUniform(lower=spread / 1000, upper=spread * 10)
        for key, given in (("sd", sd), ("scale", dataset.scale)):
            if isinstance(given, Prior):
                if key == "sd" and given.support[0] < 0:
                    raise InputError("an sd is positive. Give its prior lower=0.", ("sd",))
                self.parameters.setdefault(f"{dataset.name}.{key}", Parameter(prior=given))

    def _add_points(self, converted: Converted) -> None:
        dataset, data = converted.dataset, converted.data
        with at("columns"):
            self._settings(dict.fromkeys(dataset.columns, ONE))
        self._check_headings(dataset, conditions := converted.conditions())
        with at("average"):
            window = tuple(self._time(converted.check_clock(time)) for time in dataset.average or ())
            if window and not window[0] < window[1] < math.inf:
                raise InputError("give two finite times, the earlier first.")
        estimated = {key: Name(f"{dataset.name}.{key}") for key in ("sd", "scale")}
        scale = estimated["scale"] if isinstance(dataset.scale, Prior) else dataset.scale or ONE
        fields = map(dataset.each, ("observable", "time", "equilibrate", "relative_to", "sd"))
        for row, (condition, observable, time, before, relative, sd) in enumerate(
            zip(conditions, *fields, strict=True)
        ):
            with at("time"):
                time = time if data.times is None else Number(float(data.times[row]))
                times = window if time is None else (self._time(time),)
            experiment = self._experiment(condition, before, "condition")
            with at("observable"):
                observed, reference = self._reading(observable, experiment, times), Reading(ONE)
            if relative == "average":
                reference = self._reading(observable, experiment, window)
            elif relative is not None:
                changes: dict[str, Any] = dict(relative)
                with at("relative_to"):
                    then = (self._time(converted.check_clock(changes.pop("time"))),) if "time" in changes else times
                reference = self._reading(
                    observable, self._experiment(condition | changes, before, "relative_to"), then
                )
            with at("sd"):
                if data.sd is not None and not np.isnan(data.sd[row]):
                    sd = Number(float(data.sd[row]))
                elif isinstance(sd, Number):
                    sd = converted.sd(sd)
                elif sd is None and data.sd is not None:
                    raise InputError(f"{data.where(row)} has no sd. Give it one, or give 'sd' for such rows.")
                sd = estimated["sd"] if sd is None or isinstance(sd, Prior) else sd
                if isinstance(sd, Number) and sd.value <= 0:
                    raise InputError(
                        f"the sd of {data.where(row)} is {sd}. A model never fits exactly, so give more than 0."
                    )
                spread = self._reading(sd, experiment, times)
            with at("scale"):
                factor = self._reading(scale, experiment, times)
            moment = times[0] if len(times) == 1 else math.nan
            self.points.append(
                Point(dataset, data.values[row], observed, reference, factor, spread, observable, experiment, moment)
            )
        if dataset.relative_to is not None and all(one.observed == one.reference for one in self.points[-len(data) :]):
            raise InputError(
                "each value would be divided by itself. Say what differs in the reference.", ("relative_to",)
            )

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
                    self._check(value, self.parameters, "parameter")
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
            formulas = [formula, *(own.definitions[name] for name in needed(own.definitions, [formula]))]
            used = {symbol.name for one in formulas for symbol in names(one)}
            if not used <= {*self.parameters, *own.definitions}:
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
