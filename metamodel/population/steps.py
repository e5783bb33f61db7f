"""The stated steps between a recorded trace and what a model is compared with."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PlainValidator, model_validator

from metamodel.data.table import Floats
from metamodel.errors import InputError
from metamodel.formulas import Number, formula
from metamodel.formulas.units import conversion
from metamodel.population.kernel.steps import CHANGE, CROP, MEAN, MIDDLE, RANGE, RATIO, apply_steps
from metamodel.spec import Spec, Whole

type Code = tuple[int, int, int]

ROUNDING = 1e-12
_SCALINGS = {RANGE: "range", RATIO: "ratio", CHANGE: "change"}


class Series(NamedTuple):
    """One channel of one cell. The model is read at `frames`, and `steps` turn that into values at `times`.

    `values` are the data after every step, and `scaling` is the last that they went through: "", "ratio", "change" or
    "range".
    """

    frames: Floats
    steps: NDArray[np.int64]
    times: Floats
    values: Floats
    scaling: str


def quantity(time: object) -> Number:
    """A number, or text such as "0.6 s", with its unit."""
    try:
        found = formula(time.item() if isinstance(time, np.generic) else time)
    except InputError:
        found = None
    if not isinstance(found, Number):
        raise InputError(f"{time!r:.60} is not a time. Give a number, or a quantity such as '0.6 s'.")
    return found


def in_unit(time: float | str, unit: str | None) -> float:
    """A time in the unit of the traces."""
    found = quantity(time)
    if found.unit and not unit:
        raise InputError(f"{time!r} has a unit, but the times of the traces have none. Give time_unit too.")
    return found.value * conversion(found.unit or unit, unit)


def _time(given: object) -> float | str:
    found = quantity(given)
    return f"{found.value!r} {found.unit}" if found.unit else float(found.value)


Time = Annotated[float | str, PlainValidator(_time)]


class _Step(Spec):
    @abstractmethod
    def code(self, times: Floats, values: Floats, unit: str | None) -> Code:
        """The step as `apply_steps` takes it, for this trace. An error ends with a fix, and no full stop."""

    @abstractmethod
    def words(self, unit: str | None) -> str:
        """What it does, to follow "the traces are"."""


class Window(_Step):
    """Keep the frames from `start` to `end`, both included."""

    kind: Literal["window"] = "window"
    start: Time | None = None
    end: Time | None = None
    model: ClassVar[bool] = True

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.start is None and self.end is None:
            raise InputError("a window needs a start, an end or both.")
        return self

    def code(self, times: Floats, values: Floats, unit: str | None) -> Code:
        return CROP, *_between(times, self.start, self.end, unit)

    def words(self, unit: str | None) -> str:
        return f"cut to the times {_span(self.start, self.end, unit)}"


class Smooth(_Step):
    """The mean of each `frames` neighbours, at the time of their middle."""

    kind: Literal["smooth"] = "smooth"
    frames: Whole = Field(ge=1)
    model: bool = True

    def code(self, times: Floats, values: Floats, unit: str | None) -> Code:
        _need(self.frames, times, "smoothing")
        return MEAN, self.frames, 0

    def words(self, unit: str | None) -> str:
        return f"smoothed by a moving mean of {self.frames} frames"


class MinMax(_Step):
    """Scale to [0, 1]."""

    kind: Literal["min_max"] = "min_max"
    model: bool = True

    def code(self, times: Floats, values: Floats, unit: str | None) -> Code:
        if np.ptp(values) <= ROUNDING * abs(values).max():
            raise InputError(f"it is {values[0]:g} throughout, so it cannot be scaled to [0, 1]. Check it")
        return RANGE, 0, 0

    def words(self, unit: str | None) -> str:
        return "scaled to [0, 1] by their own minimum and maximum"


class OverBaseline(_Step):
    """F/F0, or with `change` ΔF/F0. F0 is the mean of the first so many frames, or between two times."""

    kind: Literal["over_baseline"] = "over_baseline"
    baseline: Annotated[Whole, Field(ge=1)] | tuple[Time | None, Time | None]
    change: bool = False
    model: bool = True

    @model_validator(mode="before")
    @classmethod
    def _check(cls, fields: dict[str, object]) -> dict[str, object]:
        if isinstance(given := fields.get("baseline", 1), tuple | list):
            if len(given) == 2:
                return fields | {"baseline": tuple(None if time is None else _time(time) for time in given)}
        elif isinstance(given, int | np.integer) and not isinstance(given, bool) and given >= 1:
            return fields
        raise InputError(f"the baseline is {given!r:.60}. Give a number of frames, or two times as in (0, 2.5).")

    def code(self, times: Floats, values: Floats, unit: str | None) -> Code:
        if isinstance(self.baseline, int):
            _need(self.baseline, times, "the baseline")
            first, last = 0, self.baseline
        else:
            first, last = _between(times, *self.baseline, unit)
        if (level := values[first:last].mean()) <= ROUNDING * abs(values).max():
            raise InputError(f"its baseline is {level:.3g}, and F/F0 needs one above zero. Use the raw intensities")
        return CHANGE if self.change else RATIO, first, last

    def words(self, unit: str | None) -> str:
        if isinstance(self.baseline, int):
            level = f"the mean of the first {self.baseline} frames" if self.baseline > 1 else "the first frame"
        else:
            level = f"the mean over the times {_span(*self.baseline, unit)}"
        return f"taken as {'ΔF' if self.change else 'F'}/F0 with F0 {level}"


Step = Annotated[Window | Smooth | MinMax | OverBaseline, Field(discriminator="kind")]


def recorded(times: Floats, values: Floats) -> Series:
    """A trace before any step."""
    return Series(times, _codes(), times, values, "")


def after(series: Series, step: Step, unit: str | None) -> Series:
    """The series one step on."""
    if not len(series.times):
        return series
    kind, first, last = step.code(series.times, series.values, unit)
    frames, steps, times = series.frames, series.steps, series.times
    shift = _codes((MIDDLE if kind == MEAN else kind, first, last)) if kind in (CROP, MEAN) else _codes()
    if kind == CROP and not len(steps):
        frames = frames[first:last]
    else:
        steps = np.concatenate([steps, _codes((kind, first, last)) if step.model else shift])
    values = _applied(series.values, _codes((kind, first, last)))
    return Series(frames, steps, _applied(times, shift), values, _SCALINGS.get(kind, series.scaling))


def sentence(steps: Sequence[Step], unit: str | None) -> str:
    """The steps in words, without the full stop."""
    if not steps:
        return "The traces are compared with the model as they were recorded"
    words = ", then ".join(step.words(unit) + ("" if step.model else " (data only)") for step in steps)
    shared = [step.model for step in steps]
    same = "the same steps" if all(shared) else "the other steps"
    return f"The traces are {words}" + (f"; the model goes through {same}" if any(shared) else "")


def _codes(*codes: Code) -> NDArray[np.int64]:
    return np.array(codes, dtype=np.int64).reshape(-1, 3)


def _applied(values: Floats, codes: NDArray[np.int64]) -> Floats:
    work = values.copy()
    return work[: apply_steps(work, len(work), codes)]


def _need(count: int, times: Floats, purpose: str) -> None:
    if len(times) < count:
        raise InputError(f"it has {len(times)} frames, and {purpose} takes {count}. Take fewer")


def _between(times: Floats, start: float | str | None, end: float | str | None, unit: str | None) -> tuple[int, int]:
    slack = ROUNDING * abs(times).max()  # the third step of 0.1 is not quite 0.3
    first = 0 if start is None else int(times.searchsorted(in_unit(start, unit) - slack))
    last = len(times) if end is None else int(times.searchsorted(in_unit(end, unit) + slack, "right"))
    if last <= first:
        raise InputError(
            f"it has no frame {_span(start, end, unit)}: its frames run {_span(times[0], times[-1], unit)}. "
            "Choose other times"
        )
    return first, last


def _span(start: float | str | None, end: float | str | None, unit: str | None) -> str:
    ends = (("from", start), ("up to" if start is None else "to", end))
    words = [f"{word} {in_unit(time, unit):g}" for word, time in ends if time is not None]
    return " ".join([*words, unit or ""]).strip() if words else "of the whole trace"
