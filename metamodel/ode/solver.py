"""The solver: arrays of parameters in, arrays of outputs and their derivatives out."""

from __future__ import annotations

import math
import threading
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from metamodel.errors import InputError
from metamodel.input_models.batch import OK
from metamodel.input_models.signal import Floats, Signal
from metamodel.ode import layout, tableaus
from metamodel.ode.equations import Equations
from metamodel.ode.generate import Module
from metamodel.ode.integrate import integrate
from metamodel.ode.schedule import segments, standstill
from metamodel.ode.switches import Switches

MAX_STATES = 5000
MAX_EQUATIONS = 50_000
"""States, times one more than the parameters that derivatives are taken in."""
STEPS_THROUGH_TIME = 500
"""A formula of time can hide a smooth pulse, so by default no step is longer than this share of the run."""
LONGEST_SETTLING = 1e12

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


class Solution(NamedTuple):
    """A run that failed is NaN from the time at which it did."""

    values: Floats
    """By run, output and time."""
    derivatives: Floats
    """By run, parameter, output and time."""
    outputs: tuple[str, ...]
    times: Floats
    records: Floats
    """How each run ended; see `layout`."""
    stiff: int
    """The number of runs that the stiff method finished."""

    @property
    def ok(self) -> Any:
        """Whether each run succeeded."""
        return self.records[:, layout.STATUS] == layout.DONE

    @property
    def steps(self) -> Floats:
        """How many steps each took."""
        return self.records[:, layout.STEPS]

    @property
    def status(self) -> list[str]:
        """``"ok"`` for each run, or why and when it failed."""
        status = [OK] * len(self.records)
        for run in np.flatnonzero(~self.ok):
            code, time = self.records[run, [layout.STATUS, layout.TIME]]
            cause = layout.CAUSES[int(code)]
            if code == layout.BAD_OUTPUT:
                blocks = np.concatenate([self.values[run, None], self.derivatives[run]])
                moment, block, output = np.argwhere(~np.isfinite(blocks.transpose(2, 0, 1)))[0]
                time, cause = (
                    self.times[moment],
                    cause.format(("a derivative of " if block else ""), self.outputs[output]),
                )
            status[run] = cause if code == layout.UNSTEADY else f"{cause}, at time {time:.6g}"
        return status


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
        self._usual: tuple[float, Floats] | None = None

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
        *,
        equilibrate: bool = False,
    ) -> Solution:
        """Solve for each row of `parameters`, whose columns are `equations.parameters`. The `times` must increase.

        With `equilibrate` the runs start from their steady state, and with no times that state is the one result.
        """
        start = self.equations.start
        values = np.array(parameters, dtype=float, order="C", ndmin=2)
        moments = np.array([start] if times is None else times, dtype=float, ndmin=1)
        if values.shape[1:] != (len(self.equations.parameters),):
            raise InputError(f"give a column for each of {', '.join(self.equations.parameters)}.")
        if (
            moments.ndim > 1
            or not (start <= moments[0] <= moments[-1] < math.inf)
            or (moments[1:] < moments[:-1]).any()
        ):
            raise InputError(f"the times must be finite and increase, from {start:g} or later.")
        settings = self._segments(values, inputs or {}, moments[-1])
        header = self.module(self.settings.method == "stiff").header
        records = np.zeros((len(values), layout.MARKS + header[layout.WIDTH] * (1 + header[layout.BLOCKS])))
        results = np.full((len(values), header[layout.OUTPUTS], len(moments)), np.nan)
        if equilibrate or times is None:
            self._settle(values, settings, records)
            settings = standstill(settings, 0.0) if times is None else settings.copy()
            settings[:, 0, 0] = layout.NO_JUMP
        stiff = self._solve(values, settings, moments, records, results)
        blocks = results.reshape(len(values), header[layout.BLOCKS], len(self.outputs), len(moments))
        return Solution(blocks[:, 0], blocks[:, 1:], self.outputs, moments, records, stiff)

    def _segments(self, values: Floats, inputs: Mapping[str, Signal], end: float) -> Floats:
        if self._usual and self._usual[0] == end:
            return self._usual[1]
        if missing := [name for name in self.equations.inputs if name not in inputs]:
            raise InputError(f"give a Signal for the input {missing[0]}.")
        timing = {name: values[:, self.equations.parameters.index(name)] for name in self._switches.parameters}
        settings = segments(self._switches, timing, inputs, end)
        if len(settings) not in (1, len(values)):
            raise InputError(f"the inputs have {len(settings)} rows, but there are {len(values)} runs.")
        if not timing and not self.equations.inputs:
            self._usual = end, settings
        return settings

    def _solve(self, values: Floats, settings: Floats, times: Floats, records: Floats, results: Floats) -> int:
        """Try the explicit method, then give the stiff one the runs that it hands over. Returns their number."""
        rtol, atol, method, max_steps, max_step, has_fallback = self.settings
        if max_step is None:
            span = times[-1] - self.equations.start if self._switches.follows_time and len(times) else 0.0
            max_step = span / STEPS_THROUGH_TIME or math.inf
        options = np.array([rtol, atol or 0.0, max_steps, max_step, method == "auto"])
        shared = (options, values, self._differentiated, settings, times, records, results)
        remaining = len(values)
        if method != "stiff":
            module = self.module(False)
            if not integrate(module.header, tableaus.EXPLICIT, module.observed, module.rows, module.columns, *shared):
                return 0
            remaining = int((records[:, layout.STATUS] == layout.HANDED_OVER).sum())
        if remaining:
            module, options[layout.HAND_OVER] = self.module(True), False
            states = len(self.equations.rates)
            if has_fallback and states > 100 and module.work * 30 > states**3 * len(values):
                raise TooDenseError(f"the LU factors of its {states:,} states are nearly dense")
            integrate(module.header, tableaus.STIFF, module.observed, module.rows, module.columns, *shared)
        return remaining

    def _settle(self, values: Floats, first: Floats, records: Floats) -> None:
        """Integrate for ten times longer each round, until a run has moved and then been still for two rounds.

        Integration finds the stable state that the run would reach, and keeps what is conserved. Newton's method need
        do neither. A run that never moves may only be slow, so it is watched for a long time.
        """
        width, count = self.module(self.settings.method == "stiff").header[[layout.WIDTH, layout.STATES]]
        rtol, atol, nothing = self.settings.rtol, self.settings.atol, np.zeros((len(values), 0, 0))
        still, moved = np.zeros((2, len(values)), int)
        status, vectors = records[:, layout.STATUS], records[:, layout.MARKS + width :]
        scales = np.column_stack([np.ones(len(values)), abs(values[:, self._differentiated])])[..., None]
        duration, settled = 0.0, np.zeros(len(values), bool)
        while (status == layout.WAITING).any() and duration <= LONGEST_SETTLING:
            before, settings = vectors.copy(), standstill(first, duration)
            settings[:, 0, 0] = layout.NO_JUMP if duration else layout.INITIAL
            self._solve(values, settings, np.zeros(0), records, nothing)
            change = abs(vectors - before).reshape(len(values), -1, width) * np.where(scales, scales, 1.0)
            allowed = rtol * records[:, None, layout.MARKS : layout.MARKS + count] + (
                atol or rtol * records[:, None, [layout.FLOOR]]
            )
            quiet = (change[..., :count] <= 10 * allowed).all(axis=(1, 2))
            still, moved = np.where(quiet, still + 1, 0), moved | (~quiet & (duration > 0))
            settled |= (status == layout.DONE) & (still >= 2) & ((moved > 0) | (duration >= 1e8))
            status[(status == layout.DONE) & ~settled] = layout.WAITING
            duration = 10 * duration or 1e-4
        status[(status == layout.WAITING) | (status == layout.TOO_MANY_STEPS)] = layout.UNSTEADY
        status[settled] = layout.WAITING
        records[:, [layout.STEPS, layout.PROPOSED]] = 0
