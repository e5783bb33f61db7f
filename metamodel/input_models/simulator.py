"""Input models that run: they turn parameters and inputs into outputs."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import Executor
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BeforeValidator, Field, model_validator

from metamodel.errors import InputError, at, unknown
from metamodel.formulas import Name
from metamodel.formulas.units import conversion
from metamodel.input_models.base import InputModel
from metamodel.input_models.batch import Batch, Outcome
from metamodel.input_models.parts import Described, InputField, OutputField, Parameter, ParameterField, listed
from metamodel.input_models.signal import Floats, as_signal
from metamodel.networks.clock import Clock
from metamodel.spec import Label, Real, Unit

if TYPE_CHECKING:
    import xarray as xr
    from distributed import Client

    from metamodel.networks import Network

MAX_VALUES = 1_000_000_000
FEW_TIMES = 10


class Simulator(InputModel):
    """A model with named `parameters`, `inputs` and `outputs`. A kind has only to implement `run`.

    `times` are those that it reports by default, in `time_unit`. A `Clock`, or its keys, stands for its times.
    """

    suffix: ClassVar[str] = ".yaml"

    parameters: dict[Label, ParameterField] = Field(default_factory=dict)
    inputs: Annotated[dict[Label, InputField], BeforeValidator(listed)] = Field(default_factory=dict)
    outputs: Annotated[dict[Label, OutputField], BeforeValidator(listed)] = Field(default_factory=dict)
    times: tuple[Real, ...] | None = None
    time_unit: Unit | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_clock(cls, fields: Any) -> Any:
        if not (isinstance(fields, dict) and isinstance(given := fields.get("times"), Clock | Mapping)):
            return fields
        with at("times"):
            clock = given if isinstance(given, Clock) else Clock(**{str(key): own for key, own in given.items()})
            unit = fields.get("time_unit") or clock.unit
            scale = conversion(clock.unit, str(unit)) if clock.unit else 1.0
        times = clock.times.tolist() if scale == 1 else [float(f"{scale * time:.12g}") for time in clock.times]
        return fields | {"times": times, "time_unit": unit}

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        for name in self.parameters.keys() & self.inputs.keys():
            raise InputError(f"{name} is also a parameter. Rename one of them.", ("inputs", name))
        return self

    @abstractmethod
    def run(self, batch: Batch) -> Outcome:
        """Do the runs. One that fails gets a status, and stops no other."""

    @property
    def differentiable(self) -> bool:
        """Whether `simulate` can give derivatives."""
        return False

    @property
    def available(self) -> Mapping[str, Described]:
        """All that a run can report. The default is the `outputs`."""
        return self.outputs

    @property
    def default_outputs(self) -> tuple[str, ...]:
        """What a run reports unless told otherwise."""
        return tuple(self.outputs or self.available)

    @property
    def declared(self) -> dict[str, Any]:
        """Many evenly spaced times are written as their clock."""
        if not self.times or len(self.times) <= FEW_TIMES or (step := self.times[1] - self.times[0]) <= 0:
            return {}
        clock = Clock(start=self.times[0], step=step, count=len(self.times))
        return {"times": clock} if np.array_equal(clock.times, self.times) else {}

    @property
    def start(self) -> float | None:
        """The time at which every run starts, if that is not the first that it reports."""
        return None

    @property
    def free(self) -> tuple[str, ...]:
        return tuple(name for name, parameter in self.parameters.items() if parameter.prior)

    def fingerprint(self) -> str:
        """A digest of all that decides the model's results. A kind that reads files or code must include those."""
        from metamodel.batches.fingerprint import file_digests, fingerprint

        fields = [getattr(self, name) for name in type(self).model_fields if name != "trust"]
        return fingerprint(type(self), fields, file_digests(field for field in fields if isinstance(field, Path)))

    def surrogate(self) -> Network:
        from metamodel.conversion.surrogate import Surrogate

        return Surrogate(model=self).surrogate()

    def __getitem__(self, name: str) -> Name:
        """A parameter, input or output, for use in couplers, references and evidence."""
        with at(self.name):
            return Name(f"{self.name}.{_known('name', name, [*self.available, *self.inputs, *self.parameters])}")

    def updated(self, values: Mapping[str, float | str]) -> Self:
        parameters = dict(self.parameters)
        for name, value in values.items():
            with at(self.name, "parameters", name):
                parameters[name] = parameters[_known("parameter", name, parameters)].replace(value=value)
        return self._with_parameters(parameters)

    def _with_parameters(self, parameters: dict[str, Parameter]) -> Self:
        return self.replace(parameters=parameters)

    def write(self, path: str | Path) -> None:
        from metamodel.graph import Metamodel

        Metamodel.model_construct(name=self.name, models={self.name: self}).write(path)

    def draw_parameters(self, count: int, *, seed: int = 0) -> dict[str, Floats]:
        """Draws of the free parameters from their priors, as `simulate` takes them."""
        rng = np.random.default_rng(seed)
        return {name: own.prior.sample(count, rng) for name, own in self.parameters.items() if own.prior}

    def simulate(
        self,
        parameters: Mapping[str, ArrayLike] | None = None,
        *,
        inputs: Mapping[str, Any] | None = None,
        runs: int | None = None,
        seed: int = 0,
        times: ArrayLike | None = None,
        outputs: Iterable[str] | None = None,
        derivatives: bool | Iterable[str] = False,
        executor: Executor | Client | None = None,
        keep: str | Path | None = None,
    ) -> xr.Dataset:
        """Run the model once for each entry of the arrays in `parameters`. Those not given have their own values.

        The result has each output by ``run`` and, if it varies, by ``time``; and each run's ``status`` and ``ok``.
        With `derivatives` in some parameters, or `True` for the free ones, it also has ``<output>.derivative``.
        `executor` runs the batch, and `keep` names a folder from which a killed batch of costly runs resumes.
        """
        with at(self.name):
            batch = self.batch(
                parameters, inputs, runs, times, outputs, derivatives, seed=seed, executor=executor, keep=keep
            )
        return self.labelled(batch, self.run(batch))

    def batch(
        self,
        parameters: Mapping[str, ArrayLike] | None = None,
        inputs: Mapping[str, Any] | None = None,
        runs: int | None = None,
        times: ArrayLike | None = None,
        outputs: Iterable[str] | None = None,
        derivatives: bool | Iterable[str] = False,
        *,
        seed: int = 0,
        executor: Executor | Client | None = None,
        keep: str | Path | None = None,
    ) -> Batch:
        """Check the arguments of `simulate`, and fill in the defaults."""
        if not isinstance(seed, Integral) or seed < 0:
            raise InputError(f"the seed must be a whole number, 0 or more, but is {seed!r}.")
        moments = self._times(self.times if times is None else times)
        span = (0.0, 0.0) if moments is None else (moments[0] if self.start is None else self.start, moments[-1])
        given = {_known("input", name, self.inputs): value for name, value in (inputs or {}).items()}
        signals = {}
        for name, declared in self.inputs.items():
            with at("inputs", name):
                signals[name] = as_signal(name, declared, given.get(name), span, self.time_unit)
        columns = {
            _known("parameter", name, self.parameters): finite_numbers(f"the values of {name}", values)
            for name, values in ({} if parameters is None else parameters).items()
        }
        columns = {
            name: columns[name] if name in columns else np.array([own.nominal]) for name, own in self.parameters.items()
        }
        lengths = {*map(len, columns.values()), *(len(signal.values) for signal in signals.values())} - {1}
        if len(lengths := lengths | ({runs} if runs is not None else set())) > 1 or min(lengths, default=1) < 1:
            raise InputError(f"the numbers of runs are {sorted(lengths)}. Give each parameter one value, or one a run.")
        count = lengths.pop() if lengths else 1
        chosen, wanted = self.chosen_outputs(outputs), self.chosen_derivatives(derivatives)
        if count * len(chosen) * (1 + len(wanted)) * (1 if moments is None else len(moments)) > MAX_VALUES:
            raise InputError(f"the result would have over {MAX_VALUES:,} values. Ask for fewer runs, times or outputs.")
        columns = {name: column if len(column) == count else column.repeat(count) for name, column in columns.items()}
        return Batch(count, columns, signals, moments, chosen, wanted, seed, executor, Path(keep) if keep else None)

    def chosen_outputs(self, outputs: Iterable[str] | None) -> tuple[str, ...]:
        """The outputs that are asked for."""
        return self.default_outputs if outputs is None else _all_known("output", outputs, self.available)

    def chosen_derivatives(self, derivatives: bool | Iterable[str]) -> tuple[str, ...]:
        """The parameters in which derivatives are asked for."""
        if derivatives is False or (isinstance(derivatives, tuple) and not derivatives):
            return ()
        if not self.differentiable:
            raise InputError("this model has no derivatives. Leave 'derivatives' out.")
        if derivatives is True:
            return self.free or tuple(self.parameters)
        return _all_known("parameter", derivatives, self.parameters)

    def _times(self, times: ArrayLike | None) -> Floats | None:
        if times is None:
            return None
        moments = finite_numbers("the times", times)
        if (np.diff(moments) <= 0).any():
            raise InputError("the times must increase. Sort them, and give each once.")
        if self.start is not None and moments[0] < self.start:
            raise InputError(f"time {moments[0]:g} is before the model starts, at {self.start:g}. Ask for later times.")
        return moments

    def labelled(self, batch: Batch, outcome: Outcome) -> xr.Dataset:
        """The outcome as `simulate` returns it. Failures give a warning or, if there is nothing else, an error."""
        from metamodel.input_models.labelling import dataset

        return dataset(self.name, self.available, self.time_unit, batch, outcome)


def _known(what: str, name: str, known: Collection[str]) -> str:
    if name not in known:
        raise unknown(what, str(name), known)
    return name


def _all_known(what: str, names: Iterable[str], known: Collection[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(_known(what, name, known) for name in ([names] if isinstance(names, str) else names)))


def finite_numbers(what: str, values: ArrayLike) -> Floats:
    """A flat array of at least one."""
    try:
        array = np.atleast_1d(np.array(values, dtype=float).squeeze())
    except TypeError, ValueError:
        array = np.full(1, np.nan)
    if array.ndim > 1 or not len(array) or not np.isfinite(array).all():
        raise InputError(f"{what} must be a finite number or a flat list of them, but are {values!r:.60}.")
    return array
