"""A Python function as an input model."""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import PlainSerializer, PlainValidator, model_validator

from metamodel.batches import Run, RunError, Task, run_batch
from metamodel.batches.fingerprint import file_digests, fingerprint
from metamodel.batches.whole import run_whole
from metamodel.errors import InputError, at, unknown
from metamodel.input_models.batch import Batch, Outcome
from metamodel.input_models.function_source import Source, as_source, load, name_of
from metamodel.input_models.parts import Parameter
from metamodel.input_models.signal import Floats, Signal
from metamodel.input_models.simulator import Simulator
from metamodel.spec import File

SUPPLIED = ("times", "rng")
"""Arguments that a function gets by naming them."""


class Function(Simulator):
    """A function that takes parameters by keyword, and returns a mapping of `outputs`, or the value of the only one.

    If it names them, it also gets ``times``, a NumPy generator ``rng``, and `inputs`, which it calls with a time.
    With `vectorised` it is called once, with an array over the runs for each parameter. `files` lists any that it
    reads, so that kept runs are not used once they change. `threads` says that it may run on every core at once,
    which gains time if it releases the interpreter's lock, as compiled code can.

    >>> def decay(times, k=0.5):
    ...     return np.exp(-k * times)
    >>> Function("decay", decay, outputs=["y"]).simulate({"k": [0, 1]}, times=[0, 1]).y.values.round(2).tolist()
    [[1.0, 1.0], [1.0, 0.37]]
    """

    positional: ClassVar[tuple[str, ...]] = ("name", "function")

    kind: Literal["function"] = "function"
    function: Annotated[Source, PlainValidator(as_source), PlainSerializer(lambda source: str(name_of(source)))]
    vectorised: bool = False
    threads: bool = False
    files: tuple[File, ...] = ()

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if not self.outputs:
            raise InputError("'outputs' is missing. Name what the function returns, as in outputs=['y'].")
        for name, output in self.outputs.items():
            if output.formula is not None:
                raise InputError("a function's output has no formula. Give a unit as {unit: mM}.", ("outputs", name))
        if callable(self.function):
            vars(self)["parameters"] = self._defaults(_arguments(self.function)) | self.parameters
            self._bind()
        return self

    def _defaults(self, arguments: Mapping[str, inspect.Parameter]) -> dict[str, Parameter]:
        """Arguments with a number for a default are parameters too, unless they are annotated as counts."""
        return {
            name: Parameter(value=float(own.default))
            for name, own in arguments.items()
            if isinstance(own.default, Real) and not isinstance(own.default, bool) and math.isfinite(own.default)
            if name not in (*self.inputs, *SUPPLIED) and own.annotation not in (int, "int")
        }

    def _bind(self) -> _Call:
        """Load the function, and check it against the declarations."""
        with at("function"):
            function = load(self.function)
        arguments = _arguments(function)
        named = {name: own for name, own in arguments.items() if own.kind not in (own.VAR_KEYWORD, own.VAR_POSITIONAL)}
        declared = dict.fromkeys(self.parameters, "parameters") | dict.fromkeys(self.inputs, "inputs")
        for name, section in declared.items():
            if name not in named and not any(own.kind is own.VAR_KEYWORD for own in arguments.values()):
                raise InputError(unknown("argument of the function", name, named).message, (section, name))
        for name, own in named.items():
            if own.default is own.empty and name not in (*declared, *SUPPLIED):
                raise InputError(
                    f"the function needs {name!r}. Declare it in 'parameters' or 'inputs', or give it a default."
                )
            if own.kind is own.POSITIONAL_ONLY:
                raise InputError(f"the function takes {name!r} only by position. Wrap it in one that takes keywords.")
        supplied = {
            name: named[name].default is inspect.Parameter.empty
            for name in SUPPLIED
            if name in named and name not in declared
        }
        counts = {name for name, own in named.items() if type(own.default) is int or own.annotation in (int, "int")}
        return _Call(function, tuple(self.outputs), supplied, frozenset(counts))

    @property
    def stochastic(self) -> bool:
        """Whether the function takes ``rng``. Asking imports one that was given by name."""
        return "rng" in self._bind().supplied

    def fingerprint(self) -> str:
        return fingerprint(self._bind(), self.vectorised, file_digests(self.files))

    def run(self, batch: Batch) -> Outcome:
        with at(self.name):
            call = self._bind()
            if batch.times is None and call.supplied.get("times"):
                raise InputError("the function takes 'times'. Give them, to simulate or in the model.")
            for file in self.files:
                if not file.exists():
                    raise InputError(f"{file}: no such file. Check the path.", ("files",))
            if self.vectorised:
                return run_whole(batch, self.name, call.whole, self.fingerprint, "rng" in call.supplied)
            return run_batch(batch, Task(self.name, call.one, self.fingerprint, "rng" in call.supplied, self.threads))

    def write(self, path: str | Path) -> None:
        with at(self.name, "function"):
            named = self._copy(function=name_of(self.function))
        Simulator.write(named, path)


@dataclass(frozen=True)
class _Call:
    """All that a worker needs of the model."""

    function: Callable[..., Any]
    outputs: tuple[str, ...]
    supplied: dict[str, bool]
    """Those of `SUPPLIED` that the function takes, and whether it must have them."""
    counts: frozenset[str]
    """Arguments that get a whole number as an int, which `range` and array shapes need."""

    def one(self, run: Run) -> Mapping[str, Any]:
        numbers = {name: int(x) if name in self.counts and x.is_integer() else x for name, x in run.parameters.items()}
        return self._call({**numbers, **run.inputs}, run.times, run.rng)

    def whole(self, batch: Batch, rng: np.random.Generator) -> Mapping[str, Any]:
        columns = {name: column.copy() for name, column in batch.parameters.items()}
        inputs = {name: partial(_in_every_run, signal, batch.runs) for name, signal in batch.inputs.items()}
        return self._call({**columns, **inputs}, None if batch.times is None else batch.times.copy(), lambda: rng)

    def _call(self, arguments: dict[str, Any], times: Floats | None, rng: Callable[[], object]) -> Mapping[str, Any]:
        if "times" in self.supplied and times is not None:
            arguments["times"] = times
        if "rng" in self.supplied:
            arguments["rng"] = rng()
        returned = self.function(**arguments)
        if hasattr(returned, "_asdict"):
            returned = returned._asdict()
        if isinstance(returned, Mapping):
            return returned
        # A pandas Series has keys too, but they may be times.
        if hasattr(returned, "keys") and any(name in returned for name in self.outputs):
            return dict(returned)
        if len(self.outputs) > 1:
            raise RunError(
                f"expected a mapping with the keys {', '.join(self.outputs)}, not a {type(returned).__name__}"
            )
        return {self.outputs[0]: returned}


def _in_every_run(signal: Signal, runs: int, time: ArrayLike) -> Floats:
    return np.broadcast_to(signal.at(time), (runs, *np.shape(time)))


def _arguments(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters
    except TypeError, ValueError:
        raise InputError("its arguments are unknown. Wrap it in a function that names them.", ("function",)) from None
