"""The solver: arrays of parameters in, arrays of outputs and their derivatives out."""

import math
import threading
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from metamodel.errors import InputError
from metamodel.input_models.signal import Floats, Signal
from metamodel.ode import layout, steady, tableaus
from metamodel.ode.equations import Equations
from metamodel.ode.generate import Module
from metamodel.ode.integrate import integrate
from metamodel.ode.schedule import segments, standstill
from metamodel.ode.solution import Solution
from metamodel.ode.switches import Switches

MAX_STATES = 5000
MAX_EQUATIONS = 50_000
"""States, times one more than the parameters that derivatives are taken in."""
SUNKEN = 1e-2
"""A state whose peak stays below this share of the floor was not followed closely, so its run is done again."""

_COMPILING = threading.Lock()


class TooDenseError(InputError):
    """The LU factors of a large stiff system fill in, so that a dense solver would be quicker."""


class UnlocatedSwitchError(InputError):
    """A rate jumps at times that the solver cannot find."""


class Settings(NamedTuple):
    """See `OdeModel`."""

    rtol: float
    atol: float | None
    method: str
    max_steps: int
    max_step: float | None
    has_fallback: bool
    equilibrate: bool
    settle_at_start: bool = False
    """Whether a steady state has its switches as they are at the start, and not just before it."""


class Origin(NamedTuple):
    """Other `parameters` and `inputs`, in whose steady states the runs start. Each run takes one of the `rows`."""

    parameters: Floats
    inputs: Mapping[str, Signal]
    rows: NDArray[np.intp]


class _Origin(NamedTuple):
    values: Floats
    segments: Floats
    rows: NDArray[np.intp]

    def of(self, runs: NDArray[np.intp]) -> _Origin:
        rows = self.rows[runs]
        return _Origin(self.values[rows], _of(self.segments, rows), np.arange(len(rows)))


class _Task(NamedTuple):
    values: Floats
    segments: Floats
    times: Floats
    origin: _Origin | None
    stop_there: bool
    to_rest: bool


def _of(segments: Floats, runs: NDArray[np.intp]) -> Floats:
    return segments[runs] if len(segments) > 1 else segments


class Solver:
    """Solves one system for any number of parameter sets, on the calling thread. Threads may share it."""

    def __init__(
        self, equations: Equations, outputs: tuple[str, ...], derivatives: tuple[str, ...], settings: Settings
    ) -> None:
        self.equations, self.outputs, self.derivatives, self.settings = equations, outputs, derivatives, settings
        if len(equations.rates) > MAX_STATES or len(equations.rates) * (1 + len(derivatives)) > MAX_EQUATIONS:
            raise InputError(
                f"the limit is {MAX_STATES:,} states, and {MAX_EQUATIONS:,} with their derivatives. "
                "Ask for derivatives in fewer parameters at a time, or reduce the model."
            )
        self._switches = switches = Switches(equations)
        if switches.unlocated and not settings.max_step:
            raise UnlocatedSwitchError(
                f"the solver cannot tell when {switches.unlocated[0]!s:.80} switches, and might "
                "step over it. Use events, an input or comparisons such as time > 5, "
                "or give a 'max_step' that is shorter than any pulse."
            )
        if timing := [name for name in derivatives if name in switches.parameters]:
            raise InputError(f"{timing[0]} sets the time of an event or a switch. Ask for derivatives in the others.")
        self._differentiated = np.array([equations.parameters.index(name) for name in derivatives], dtype=np.int64)
        self._modules: dict[bool, Module] = {}
        self._usual: dict[float, Floats] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Solver, (self.equations, self.outputs, self.derivatives, self.settings)

    def module(self, stiff: bool) -> Module:
        """The compiled code of one method. It is made, or read from the cache, when it is first needed."""
        if stiff not in self._modules:
            with _COMPILING:
                if stiff not in self._modules:
                    self._modules[stiff] = Module(self._switches, self.outputs, self.derivatives, stiff)
        return self._modules[stiff]

    def __call__(
        self,
        parameters: ArrayLike,
        times: ArrayLike | None,
        inputs: Mapping[str, Signal] | None = None,
        origin: Origin | None = None,
    ) -> Solution:
        """Solve for each row of `parameters`, whose columns are `equations.parameters`. The `times` must increase.

        With no times, the one result is the steady state before any event, switch or change of an input. With the one
        time infinity, it is the steady state after all of them.
        """
        start = self.equations.start
        values = np.array(parameters, dtype=float, order="C", ndmin=2)
        moments = np.array([start] if times is None else times, dtype=float, ndmin=1)
        if values.shape[1:] != (len(self.equations.parameters),):
            raise InputError(f"give a column for each of {', '.join(self.equations.parameters)}.")
        if to_rest := moments.shape == (1,) and moments[0] == math.inf:
            moments[0] = self._calm(values, inputs or {})
        if moments.ndim > 1 or not (len(moments) and start <= moments[0] <= moments[-1] < math.inf):
            raise self._bad_times()
        settings, lost = self._segments(values, inputs or {}, moments[-1])
        if times is None:  # outputs are read before any switch at the start, as the states are
            moments = standstill(settings, 0.0)[0, :, layout.PHASE - layout.KIND]
        before = None
        if origin:
            before = _Origin(origin.parameters, self._segments(*origin[:2], moments[-1])[0], origin.rows)
        elif self.settings.equilibrate or times is None:
            before = _Origin(values, settings, np.arange(len(values)))
        task = _Task(values, settings, moments, before, times is None, to_rest)
        records, results = self._blank(task)
        if lost is not None and times is not None:
            lost = np.broadcast_to(lost, len(values))
            records[lost, layout.STATUS], results[lost] = layout.LOST_JUMP, np.nan
        stiff = self._run(task, records, results, self.settings)
        if self.settings.atol is None:
            self._follow_sunken_states(task, records, results)
        shaped = results.reshape(len(values), 1 + len(self.derivatives), len(self.outputs), len(moments))
        return Solution(shaped[:, 0], shaped[:, 1:], self.outputs, moments, records, stiff)

    def _calm(self, values: Floats, inputs: Mapping[str, Signal]) -> float:
        """A time after which nothing switches in any run."""
        with np.errstate(all="ignore"):
            moments = [self.equations.start, *self._switches.moments(self._timing(values))]
        every = np.concatenate([*map(np.ravel, moments), *(signal.times for signal in inputs.values())])
        last = float(every[np.isfinite(every)].max())
        return last + 1e-6 * (abs(last) or 1.0)

    def _timing(self, values: Floats) -> dict[str, Floats]:
        return {name: values[:, self.equations.parameters.index(name)] for name in self._switches.parameters}

    def _blank(self, task: _Task) -> tuple[Floats, Floats]:
        runs, blocks = len(task.values), 1 + len(self.derivatives)
        records = np.zeros((runs, layout.MARKS + self._switches.width * (1 + blocks)))
        return records, np.empty((runs, blocks * len(self.outputs), len(task.times)))

    def _run(self, task: _Task, records: Floats, results: Floats, settings: Settings) -> int:
        values, segments = task.values, task.segments
        if origin := task.origin:
            rested, waiting = (
                np.zeros((len(origin.values), records.shape[1])),
                records[:, layout.STATUS] == layout.WAITING,
            )
            rested[origin.rows, layout.FLOOR] = records[:, layout.FLOOR]
            self._settle(origin.values, origin.segments, rested, settings)
            records[waiting] = rested[origin.rows[waiting]]
            segments = standstill(segments, 0.0) if task.stop_there else segments.copy()
            segments[:, 0, 0] = layout.NO_JUMP
            results.fill(np.nan)
        if task.to_rest:
            self._solve(values, segments, np.zeros(0), records, results[:, :0, :0].copy(), settings)
            records[records[:, layout.STATUS] == layout.DONE, layout.STATUS] = layout.WAITING
            records[:, layout.SEGMENT] = 0
            segments = segments[:, -1:].copy()
            segments[:, 0, 0], segments[:, 0, layout.START - layout.KIND] = layout.NO_JUMP, task.times[0]
            self._settle(values, segments, records, settings)
            segments = standstill(segments, 0.0)
            results.fill(np.nan)
        return self._solve(values, segments, task.times, records, results, settings)

    def _settle(self, values: Floats, first: Floats, records: Floats, settings: Settings) -> None:
        tight = settings._replace(rtol=min(settings.rtol, steady.RTOL), atol=None)
        nothing, sizes = np.zeros((len(values), 0, 0)), abs(values[:, self._differentiated])

        def advance(round: Floats) -> None:
            if settings.settle_at_start:
                round[..., layout.PHASE - layout.KIND] = round[..., layout.START - layout.KIND]
            self._solve(values, round, np.zeros(0), records, nothing, tight)

        steady.settle(
            advance,
            first,
            records,
            len(self.equations.rates),
            np.column_stack([np.ones(len(values)), np.where(sizes, sizes, 1.0)]),
        )

    def _follow_sunken_states(self, task: _Task, records: Floats, results: Floats) -> None:
        """Solve again with a lower floor. Where that will not finish, the small state was only rounding error."""
        tried = records[:, layout.STATUS] != layout.DONE
        for _ in range(3):
            peaks = records[:, layout.MARKS : layout.MARKS + len(self.equations.rates)]
            least = peaks.min(axis=1, where=peaks > 0, initial=math.inf)
            if not len(runs := np.flatnonzero(~tried & (least < SUNKEN * records[:, layout.FLOOR]))):
                return
            origin = task.origin and task.origin.of(runs)
            part = task._replace(values=task.values[runs], segments=_of(task.segments, runs), origin=origin)
            again, found = self._blank(part)
            again[:, layout.FLOOR] = np.maximum(SUNKEN * least[runs], 1e-200)
            self._run(part, again, found, self.settings._replace(max_steps=min(self.settings.max_steps, 20_000)))
            done = again[:, layout.STATUS] == layout.DONE
            records[runs[done]], results[runs[done]], tried[runs[~done]] = again[done], found[done], True

    def _bad_times(self) -> InputError:
        return InputError(f"the times must be finite and increase, from {self.equations.start:g} or later.")

    def _segments(self, values: Floats, inputs: Mapping[str, Signal], end: float) -> tuple[Floats, Any]:
        """The segments, and which runs lose a required jump, or None."""
        if (usual := self._usual.get(end)) is not None:
            return usual, None
        if missing := [name for name in self.equations.inputs if name not in inputs]:
            raise InputError(f"give a Signal for the input {missing[0]}.")
        timing = self._timing(values)
        found, lost = segments(self._switches, timing, inputs, end, self.settings.max_step)
        if len(found) not in (1, len(values)):
            raise InputError(f"the inputs have {len(found)} rows, but there are {len(values)} runs.")
        if not (timing or self.equations.inputs or lost.any()) and len(self._usual) < 100:
            self._usual[end] = found
        return found, lost

    def _solve(
        self, values: Floats, segments: Floats, times: Floats, records: Floats, results: Floats, settings: Settings
    ) -> int:
        """Try the explicit method, then give the stiff one the runs that it hands over. Returns their number."""
        rtol, atol, method, max_steps, _, has_fallback, *_ = settings
        options = np.array([rtol, atol or 0.0, max_steps, method == "auto"])
        before = records.copy()

        def carry_on(stiff: bool) -> int:
            module, tableau = self.module(stiff), tableaus.STIFF if stiff else tableaus.EXPLICIT
            states = len(self.equations.rates)
            if has_fallback and states > 100 and module.work * 30 > states**3 * len(values):
                raise TooDenseError(f"the LU factors of its {states:,} states are nearly dense")
            code = (module.header, tableau, module.observed, module.rows, module.columns)
            if (left := integrate(*code, options, values, self._differentiated, segments, times, records, results)) < 0:
                raise self._bad_times()
            return left

        if not carry_on(method == "stiff") or method != "auto":
            return len(values) if method == "stiff" else 0
        handed, options[layout.HAND_OVER] = records[:, layout.STATUS] == layout.HANDED_OVER, False
        if handed.any() and carry_on(True):
            # At the edge of its stability the explicit method can leave a state just where the system is unstable.
            failed = handed & np.isin(records[:, layout.STATUS], (layout.STEP_VANISHED, layout.NOT_A_NUMBER))
            records[failed] = before[failed]
            carry_on(True)
        return int(handed.sum())
