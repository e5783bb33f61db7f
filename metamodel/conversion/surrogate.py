"""A model that runs, with the settings by which it becomes a network."""

from __future__ import annotations

import math
import warnings
from collections.abc import Collection, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pydantic import Field, InstanceOf, PlainValidator, model_validator

from metamodel import plugins
from metamodel.conversion import storage
from metamodel.conversion.declared import Declared
from metamodel.conversion.kind import Belief
from metamodel.conversion.learned import Learned, ranges
from metamodel.conversion.networks import Part, own_course
from metamodel.conversion.running import Probe, probe
from metamodel.conversion.task import Design, Task
from metamodel.errors import InputError, at, unknown
from metamodel.formulas.units import conversion
from metamodel.input_models import InputModel
from metamodel.input_models.simulator import Simulator
from metamodel.input_models.table import TableModel
from metamodel.networks import Clock, Network
from metamodel.spec import File, Real, Whole, from_kind

if TYPE_CHECKING:
    import xarray as xr

MOST_SLICES = 1000
"""Of a clock that is made for uneven times."""


class ExtrapolationWarning(UserWarning):
    """A surrogate was asked about values outside its training runs."""


def _simulator(model: Any) -> Simulator:
    if not isinstance(model, Simulator):
        raise InputError(f"expected a model that runs, such as an Ode or a Function, but got {model!r:.60}.")
    return model


class Surrogate(InputModel):
    """What `surrogates.convert` returns. It is fitted when it is first needed, since a metamodel may ask more of it."""

    kind: Literal["surrogate"] = "surrogate"
    model: Annotated[Simulator, PlainValidator(_simulator)]
    using: str | None = None
    """The kind of surrogate. By default it is the simplest that is good enough."""
    runs: Whole | None = Field(default=None, ge=8, le=100_000)
    seconds: Real | None = Field(default=None, gt=0)
    """Budgets for the runs of the model. The closed loop may spend as much again."""
    ranges: dict[str, tuple[Real, Real]] = Field(default_factory=dict)
    timescale: Real | None = Field(default=None, gt=0)
    """About how long an input takes to change, in the model's unit of time. By default it may jump."""
    time: Clock | None = None
    outputs: tuple[str, ...] | None = None
    tolerance: Real = Field(default=0.01, gt=0, lt=1)
    """The error that is good enough at first, as a share of each output's range."""
    seed: Whole = Field(default=0, ge=0)
    file: File | None = None
    """Where it was saved."""
    belief: InstanceOf[Belief] | None = None

    def __init__(self, name: str | None = None, **fields: Any) -> None:
        name = name or getattr(fields.get("model"), "name", None)
        if isinstance(fields.get("model"), dict):
            with at("model"):
                fields["model"] = from_kind("models", fields["model"], name=name)
        saved = None
        if isinstance(fields.get("file"), str | Path):
            with at("file"):
                saved = storage.read(fields["file"], name, fields.get("model"))
            fields = saved.fields | {key: own for key, own in fields.items() if own is not None and key != "model"}
        name = name or getattr(fields.get("model"), "name", None)
        if isinstance(model := fields.get("model"), Simulator) and model.name != name:
            fields["model"] = model._copy(name=name)
        super().__init__(
            name=name, **{"trust": getattr(model, "trust", 1.0), "doc": getattr(model, "doc", "")} | fields
        )
        self.learned.extend([saved.learned] if saved and saved.learned else [])

    @model_validator(mode="after")
    def _check(self) -> Self:
        for name, (low, high) in self.ranges.items():
            with at("ranges", name):
                if name not in (known := [*self.model.inputs, *self.model.parameters]):
                    raise unknown("input or parameter", name, known)
                if not low < high:
                    raise InputError(f"give the lower end first, then a higher one, but got {low:g} and {high:g}.")
        with at("outputs"):
            self.model.chosen_outputs(self.outputs)
        if self.using is not None:
            plugins.load("surrogates", self.using)
        return self

    @cached_property
    def learned(self) -> list[Learned]:
        """What it has been fitted to so far, apart from any metamodel."""
        return []

    @cached_property
    def _probes(self) -> dict[Clock | None, Probe]:
        return {}

    def probe(self, clock: Clock | None) -> Probe:
        """What first runs on a clock show."""
        if isinstance(self.model, Declared) and self.learned:
            return Probe(self.learned[0].task.static, self.learned[0].task.stochastic, 0.0)
        if clock not in self._probes:
            task = Task(self.model, clock, (), (), ())
            lacking = (name for name in self.model.inputs if own_course(task, name) is None)
            self._probes[clock] = probe(self.model, clock, {n: float(np.mean(self.ranges.get(n, 1))) for n in lacking})
        return self._probes[clock]

    def clock(self, outer: Clock | None) -> Clock | None:
        """Its own, or that of the model's times, or else the metamodel's; in the model's unit of time."""
        model, times = self.model, np.array(self.model.times or ())
        if isinstance(model, TableModel) and "time" in (table := model.all_runs()).dims:
            times = table["time"].values
        if not self.time and len(times):
            count = min(round(np.ptp(times) / np.diff(times).min(initial=np.inf)), max(MOST_SLICES, len(times) - 1))
            step = float(f"{np.ptp(times) / count:.12g}") if count else 1.0
            return Clock(
                start=float(times[0]), step=step, count=count + 1, unit=model.time_unit or (outer and outer.unit)
            )
        if (clock := self.time or outer) is None or not model.time_unit:
            return clock
        scale = conversion(clock.unit or model.time_unit, model.time_unit)
        return clock.replace(start=clock.start * scale, step=clock.step * scale, unit=model.time_unit)

    def task(self, outer: Clock | None = None, coupled: Collection[str] = (), read: Collection[str] = ()) -> Task:
        """What it must stand for, where some names are `coupled` and some are `read`."""
        model, clock = self.model, self.clock(outer)
        varied = {*self.ranges, *coupled, *model.free, *(model.parameters if isinstance(model, TableModel) else ())}
        bare = Task(model, clock, tuple(name for name in model.parameters if name in varied), (), ())
        inputs = [name for name in model.inputs if name in varied or name in read or own_course(bare, name) is None]
        usual = self.outputs if self.outputs is not None else () if self.belief else model.default_outputs
        wanted = [*usual, *(name for name in model.available if name in read and name not in model.parameters)]
        outputs = tuple(name for name in dict.fromkeys(wanted) if name not in inputs or not model.differentiable)
        if not outputs:
            return Task(model, None, bare.parameters, (), ())
        found = self.probe(clock)
        return Task(
            model, clock, bare.parameters, tuple(inputs), outputs, found.static & set(outputs), found.stochastic
        )

    def __getitem__(self, name: str) -> Any:
        """One of the model's names, for use in couplers, references and evidence."""
        return self.model[name]

    @property
    def original(self) -> InputModel:
        return self.model

    @property
    def suffix(self) -> str:  # type: ignore[override]
        return self.model.suffix

    @property
    def declared(self) -> dict[str, Any]:
        if self.belief and not self.file:
            raise InputError(f"{self.name} holds a posterior. Save it, and give the metamodel Surrogate.load(path).")
        return {"belief": None} | ({"model": None} if isinstance(self.model, Declared) else {})

    @property
    def free(self) -> tuple[str, ...]:
        return self.model.free

    def fit(self, executor: Any = None) -> Learned:
        """Fit it now, apart from any metamodel."""
        from metamodel.conversion.training import Trainer

        return Trainer(self, Part(self.task(), self.belief), executor).begin({})

    @property
    def method(self) -> str:
        """The name of the kind that stands for the outputs."""
        return self.fit().method if self.task().outputs else "mixture"

    @property
    def scores(self) -> pd.DataFrame:
        """For each output, the error on held-out runs as a share of its range, and the coverage of 90% intervals."""
        return score_table({self.name: self.fit()} if self.task().outputs else {}).drop(columns="model")

    def predict(
        self, parameters: Mapping[str, ArrayLike] | None = None, inputs: Mapping[str, Any] | None = None
    ) -> xr.Dataset:
        """Each output with its ``.sd``, for values as in `simulate`. Runs ``outside`` the training region are vague."""
        from metamodel.input_models.batch import OK, Outcome

        learned = self.fit()
        task, model, times = learned.task, self.model, learned.task.clock.times if learned.task.clock else None
        with at(self.name):
            fixed = {*model.parameters, *model.inputs} - {*task.parameters, *task.inputs}
            for name in fixed & {*(parameters or ()), *(inputs or ())}:
                raise InputError(
                    f"{name} was not varied in training. Convert again, with ranges={{{name!r}: (low, high)}}."
                )
            batch = model.batch(parameters, inputs, None, times, task.outputs)
        slices = np.zeros(1) if times is None else times
        courses = [np.broadcast_to(batch.inputs[name].at(slices), (batch.runs, len(slices))) for name in task.inputs]
        design = Design(
            np.reshape([batch.parameters[name] for name in task.parameters], (-1, batch.runs)).T,
            np.reshape(courses, (-1, batch.runs, len(slices))).swapaxes(0, 1),
        )
        found, beyond = learned.predict(design), learned.beyond(design)
        centres = {name: own.centre for name, own in found.items()}
        result = model.labelled(batch, Outcome(centres, [OK] * batch.runs, f"{learned.method} surrogate"))
        for name, size in ranges(learned.runs).items():
            sd = np.hypot(found[name].sd.T, size * np.linalg.norm(beyond, axis=1)).T
            result[f"{name}.sd"] = (("run", "time")[: sd.ndim], sd)
        if beyond.any():
            far = (*task.parameters, *task.inputs)[beyond.max(axis=0).argmax()]
            message = (
                f"{self.name} was not trained on such values of {far}, so it can only guess. Widen its prior or range."
            )
            warnings.warn(message, ExtrapolationWarning, stacklevel=2)
        return result.assign(outside=("run", beyond.any(axis=1)))

    def save(self, path: str | Path) -> None:
        """Write what it has learned, with its runs, as a NumPy archive with no pickles."""
        storage.write(self, self.fit() if self.task().outputs else None, path)

    @classmethod
    def load(cls, path: str | Path, model: Simulator | None = None) -> Surrogate:
        """Read one back. Without its `model` it cannot be checked or improved."""
        return cls(file=path, model=model)

    def surrogate(self) -> Network:
        return Part(task := self.task(), self.belief, self.trust).network(self.fit().variables if task.outputs else {})

    def updated(self, values: Mapping[str, float | str]) -> Self:
        return self.replace(model=self.model.updated(values), file=None)

    def simulate(self, parameters: Mapping[str, ArrayLike] | None = None, **options: Any) -> xr.Dataset:
        """Run the original model. `predict` asks the surrogate."""
        return self.model.simulate(parameters, **options)

    def write(self, path: str | Path) -> None:
        self.model.write(path)

    def __str__(self) -> str:
        return repr(self)

    def __repr__(self) -> str:
        if not self.learned:
            return f"<Surrogate of {self.name}{', with its posterior' * bool(self.belief)}>"
        worst = max((score.error for score in self.learned[0].scores.values()), default=math.nan)
        return (
            f"<Surrogate of {self.name}: {self.learned[0].method}, {len(self.learned[0].runs)} runs, error {worst:.2%}>"
        )


def score_table(learned: Mapping[str, Learned]) -> pd.DataFrame:
    """A row for each model and output."""
    rows = [
        (model, name, own.method, len(own.runs), score.runs, score.error, score.coverage)
        for model, own in learned.items()
        for name, score in own.scores.items()
    ]
    return pd.DataFrame(rows, columns=["model", "output", "kind", "runs", "held_out", "error", "coverage"])
