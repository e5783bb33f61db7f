"""What one data set reads off a metamodel's graph."""

import math
from collections.abc import Collection, Mapping
from functools import cache, cached_property

import numpy as np

from metamodel.data import Dataset
from metamodel.errors import InputError, at, unknown
from metamodel.formulas import Formula, Name, Number, names, quantities, substitute
from metamodel.formulas.units import conversion
from metamodel.graph.converted import Converted
from metamodel.graph.factor import REFERENCES, Series
from metamodel.graph.fields import Condition, Setting
from metamodel.graph.graph import Graph
from metamodel.graph.measurements import Measurements
from metamodel.graph.points import Experiment, Planner, Point, Reading, Settings
from metamodel.graph.scope import Scope
from metamodel.input_models import InputModel
from metamodel.input_models.parts import Input
from metamodel.input_models.signal import Floats, as_signal
from metamodel.networks import Variable
from metamodel.networks.network import BUILT_IN


class EvidencePlan(Planner):
    """The points have whole names. A bare one is that of the data set's model, or else of a reference."""

    inexact = "Only normal noise on the linear scale can be exact"

    def __init__(self, graph: Graph, dataset: Measurements, models: Mapping[str, InputModel]) -> None:
        self.graph, self.models, self.points = graph, models, list[Point]()
        switched = (f"{name.partition('.')[0]}.{key}" for name, own in graph.switches.items() for key in own.constants)
        self._names = dict.fromkeys([*(series.name for series in graph.shown), *graph.constants, *switched])
        self._qualified = cache(self._qualify)
        observables = dict.fromkeys(dataset.each("observable"))
        homes = {symbol.name.partition(".")[0] for one in observables for symbol in names(one) if "." in symbol.name}
        homes -= {REFERENCES}
        self.home = dataset.model or (homes.pop() if len(homes) == 1 else REFERENCES)
        if dataset.model and dataset.model not in (known := {series.model: None for series in graph.shown}):
            with at("model"):
                raise unknown("model", dataset.model, known)
        with at("observable"):
            read = [series for one in observables for series in self._variables(self._qualified(one))]
        clock = next((series.clock for series in read if series.clock), graph.clock)
        self.time_unit = clock.unit if clock else None
        masses = {series.variable.grams_per_mole for series in read}
        self.converted = Converted(dataset, self._unit, self.time_unit, masses.pop() if len(masses) == 1 else None)

    def plan(self, estimated: Mapping[str, Name]) -> list[Point]:
        """`estimated` has the names of the data set's own sd and scale."""
        self._names |= dict.fromkeys(symbol.name for symbol in estimated.values())
        self._add_points(self.converted, estimated)
        return self.points

    def unit_of(self, observable: Formula) -> str | None:
        """That which the data set states, or else that of the one variable."""
        return self.converted.dataset.unit or (self._unit(observable.name) if isinstance(observable, Name) else None)

    def course(self, series: Series, given: Dataset) -> Floats:
        """An input in each of its slices, by the rules that its model declares for it."""
        assert series.clock is not None
        model = self.models.get(series.model)
        declared = getattr(model and model.original, "inputs", {}).get(series.local_name)
        declared, times = declared or Input(unit=series.variable.unit), series.clock.times
        with at(series.local_name):
            signal = as_signal(series.local_name, declared, given, (times[0], times[-1]), series.clock.unit)
            if signal.step and len(set(signal.at(times)[0])) > 1:
                raise InputError(
                    "this input jumps, but in a metamodel a course is linear between the slices. "
                    "Declare it linear, and give each jump as two times that are one slice apart."
                )
        return np.asarray(signal.at(times)[0])

    def _name(self, name: str) -> str:
        for whole in (f"{self.home}.{name}", f"{REFERENCES}.{name}", name):
            if whole in self._names or whole in BUILT_IN:
                return whole
            if whole in self.graph.switches:
                raise InputError(f"{whole} is a switch. Use the constants that its states set.")
        raise unknown("name", name, [known.removeprefix(f"{self.home}.") for known in self._names])

    def _qualify(self, formula: Formula) -> Formula:
        def qualified(symbol: Name) -> Formula:
            if symbol.lag:
                raise InputError(f"a data set reads no earlier slice. Make {symbol} a reference, and use that.")
            return BUILT_IN.get(name := self._name(symbol.name), Name(name))

        return substitute(formula, qualified)

    def _variables(self, formula: Formula) -> list[Series]:
        return [self.graph.series[symbol.name] for symbol in names(formula) if symbol.name in self.graph.series]

    def _unit(self, name: str) -> str | None:
        series = self.graph.series.get(self._name(name))
        return series.variable.unit if series else None

    @cached_property
    def _fixed(self) -> set[str]:
        inputs = [series.name for series in self.graph.shown if series.variable.role == "input"]
        known = [s.name for s in self.graph.shown if s.variable.role == "parameter" and s.variable.sd == Number(0.0)]
        return {name.removeprefix(f"{self.home}.") for name in (*self.graph.constants, *inputs, *known)}

    def _constant(self) -> Collection[str]:
        return self._fixed

    def _may_be_exact(self, dataset: Measurements) -> bool:
        return dataset.noise == "normal" and not dataset.base

    def _time(self, time: Number) -> float:
        if time.value == math.inf:
            raise InputError("a metamodel has no steady state. Give a time by which it has settled.")
        return time.value * conversion(time.unit or self.time_unit, self.time_unit)

    def _experiment(self, condition: Condition, before: Condition | None, key: str) -> Experiment:
        if before is not None:
            raise InputError(
                "a metamodel cannot start in the steady state of another condition. Calibrate the model on these "
                "data, or start the clock earlier and give the input a course.",
                ("equilibrate",),
            )
        with at(key):
            return Experiment(self._settings(condition))

    def _settings(self, condition: Condition) -> Settings:
        settings: dict[str, Setting] = {}
        for name, value in condition.items():
            with at(name):
                whole = self._name(name)
                settings[whole] = self._setting(whole, value)
        return tuple(sorted(settings.items(), key=lambda pair: pair[0]))

    def _setting(self, name: str, value: Setting) -> Setting:
        series = self.graph.series.get(name)
        if name in BUILT_IN or name in self.graph.originals or (series and not _is_settable(series)):
            raise InputError(
                f"in a metamodel a condition sets constants, parameters, inputs and references, and {name} is none. "
                "For an initial value, set a parameter that gives it."
            )
        if isinstance(value, Dataset):
            if not (series and series.clock and (series.variable.role == "input" or series.model == REFERENCES)):
                raise InputError("only an input can vary in time. Give a number, or declare this an input.")
            return value
        value = self._qualified(value)
        for symbol in names(value):
            read = self.graph.series.get(symbol.name)
            if symbol.name == "time" or (read and read.clock and read.variable.role != "parameter"):
                raise InputError(f"{symbol} changes in time. Give a number, a formula of parameters, or a course.")
        unit, mass = (series.variable.unit, series.variable.grams_per_mole) if series else (None, None)
        if isinstance(value, Number):
            return Number(value.value * conversion(value.unit or unit, unit, mass) + 0.0)
        return in_unit(self.graph, value, name.partition(".")[0], unit, mass)

    def _reading(self, formula: Formula, experiment: Experiment, times: tuple[float, ...]) -> Reading:
        if isinstance(formula, Number):
            return Reading(formula)
        whole = self._qualified(formula)
        if Name("time") not in names(whole) and not any(series.clock for series in self._variables(whole)):
            return Reading(whole, experiment)
        if not times:
            raise InputError(f"{formula} changes in time. Give the values' times, or 'time' or 'average'.")
        return Reading(whole, experiment, times)


def _is_settable(series: Series) -> bool:
    return series.variable.role != "output" or series.model == REFERENCES


def in_unit(graph: Graph, formula: Formula, home: str, unit: str | None, mass: float | None) -> Formula:
    """Within the model `home`, names are bare numbers. A formula that brings in other units is converted."""
    read = [graph.series[symbol.name] for symbol in names(formula) if symbol.name in graph.series]
    if not quantities(formula) and all(series.model == home or not series.variable.unit for series in read):
        return formula
    clock = next((series.clock for series in read if series.clock), None)
    target = Series("the data set's 'unit'", Variable(mean=0, sd=0, unit=unit, molar_mass=mass), clock, 0)
    return Scope(graph).convert(formula, target)
