"""From data sets to what must be read off the model: which formula, in which experiment, at what time."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from metamodel.errors import InputError, at
from metamodel.formulas import Formula, Name, Number
from metamodel.graph.converted import Converted
from metamodel.graph.fields import Condition, Setting
from metamodel.graph.measurements import Measurements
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


def estimated_priors(converted: Converted) -> dict[str, Prior]:
    """The priors of the data set's ``sd`` and ``scale``, where it estimates them."""
    dataset, data = converted.dataset, converted.data
    sd = dataset.sd
    if sd is None and data.sd is None:
        values = data.values
        if dataset.base and not dataset.transformed:
            values = np.log(values) / math.log(dataset.base)
        if not (spread := float(values.std())) > 1e-12 * abs(values).max():
            raise InputError("the noise cannot be estimated from one value, or from equal ones. Give an 'sd'.")
        sd = LogUniform(lower=spread / 1000, upper=spread * 10)
    if isinstance(sd, Prior) and sd.support[0] < 0:
        raise InputError("an sd is positive. Give its prior lower=0.", ("sd",))
    return {key: given for key, given in (("sd", sd), ("scale", dataset.scale)) if isinstance(given, Prior)}


class Planner(ABC):
    """Turns data sets into `points`. A subclass knows the names and the times: those of one model, or of a graph."""

    inexact: ClassVar[str]
    """Why an sd of 0 is refused."""
    points: list[Point]

    @abstractmethod
    def _time(self, time: Number) -> float:
        """A time that can be read, as a bare number."""

    @abstractmethod
    def _settings(self, condition: Condition) -> Settings:
        """A condition, checked and in the model's units."""

    @abstractmethod
    def _experiment(self, condition: Condition, before: Condition | None, key: str) -> Experiment:
        """`key` is the field that the condition came from."""

    @abstractmethod
    def _reading(self, formula: Formula, experiment: Experiment, times: tuple[float, ...]) -> Reading:
        """With the formula checked."""

    @abstractmethod
    def _constant(self) -> Collection[str]:
        """The names that have one known value unless a condition sets them."""

    def _may_be_exact(self, dataset: Measurements) -> bool:
        return False

    def _check_headings(self, dataset: Measurements, conditions: list[Condition]) -> None:
        """Rows at several doses would otherwise pass for replicates at the model's own."""
        taken = {dataset.column, dataset.local_name, *(name.rpartition(".")[2] for name in set().union(*conditions))}
        for name in (name for name in dataset.headings if name not in taken and name in self._constant()):
            how = f"columns={{{name!r}: {name!r}}}" if dataset.file else "it in the 'condition'"
            raise InputError(f"the column {name!r} would not set the model's {name}. Give {how}, or remove it.")

    def _add_points(self, converted: Converted, estimated: Mapping[str, Name]) -> None:
        dataset, data = converted.dataset, converted.data
        with at("columns"):
            self._settings(dict.fromkeys(dataset.columns, ONE))
        self._check_headings(dataset, conditions := converted.conditions())
        with at("average"):
            window = tuple(self._time(converted.check_clock(time)) for time in dataset.average or ())
            if window and not window[0] < window[1] < math.inf:
                raise InputError("give two finite times, the earlier first.")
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
                if isinstance(sd, Number) and sd.value <= 0 and not (sd.value == 0 and self._may_be_exact(dataset)):
                    raise InputError(f"the sd of {data.where(row)} is {sd}. {self.inexact}, so give more than 0.")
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
