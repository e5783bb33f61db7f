"""Means and integrals over time, as working variables that are linear in what they add up.

A running trapezoid sum lies on the clock of the source, and a window is its difference between two times. The factor
that reads the earlier one has a clock that is shifted back, so an engine carries one value for each open window.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from metamodel.errors import InputError, Place
from metamodel.formulas import Call, Formula, Name, Number, names
from metamodel.formulas.units import conversion
from metamodel.formulas.windows import is_fixed, is_window, moving_names
from metamodel.graph.clocks import shared_clock
from metamodel.networks import Clock

if TYPE_CHECKING:
    from metamodel.graph.scope import Scope

TIME, ZERO = Name("time"), Number(0.0)
Piece = tuple[NDArray[np.bool_], Formula]
"""Consecutive slices, and a formula that holds in them."""


@dataclass(frozen=True)
class Windows:
    """Opens the windows of the coupler or reference at `place`, whose ``time`` and integrals are in `unit`."""

    scope: Scope
    place: Place
    unit: str | None

    def opened(self, formula: Formula, clock: Clock | None) -> Formula:
        """The formula for a factor on this clock, with a working variable in place of each window."""
        if is_window(formula):
            key = (self.place, formula, None if is_fixed(formula) else clock)
            if key not in self.scope.opened:
                self.scope.opened[key] = self._window(formula, clock)
            return self.scope.opened[key]
        if isinstance(formula, Call):
            return formula.of(tuple(self.opened(part, clock) for part in formula.arguments))
        return self._in_unit(formula, clock) if formula == TIME and clock else formula

    def _in_unit(self, time: Formula, clock: Clock) -> Formula:
        return time if clock.unit == self.unit else conversion(clock.unit, self.unit) * time

    def _window(self, window: Call, clock: Clock | None) -> Formula:
        argument, *stated = window.arguments
        source = self._source(window, None if is_fixed(window) else clock)
        times = [self._time(time, source, window) for time in stated]
        if is_fixed(window):
            clock, length = None, times[-1] - times[0]
            ends = Clock(start=times[-1], count=1, unit=source.unit)
        elif clock is None:
            raise InputError(
                f"{window} moves with time, so a static variable cannot depend on it. "
                f"Give both ends, as in {window.function}({argument}, {source.times[0]:g}, {source.times[-1]:g})."
            )
        else:
            scale, length = conversion(clock.unit, source.unit), times[0] if times else math.inf
            ends = clock.replace(start=clock.start * scale, step=clock.step * scale, unit=source.unit)
        if length < 0:
            raise InputError(f"{window} ends before it starts. Give a positive length, or the earlier time first.")
        if source.outside(source.positions(times if clock is None else ends.times)).any():
            needed = f"is needed {clock}" if clock else "asks for a time outside that"
            raise InputError(f"{argument} runs {source}, but {window} {needed}. Make its clock longer.")
        if window.function == "at":
            return self._variable(clock, ends, [(_all(ends), self.opened(argument, ends))], str(window))
        total = self._sum(window, _covering(source, ends.times[0] - length, ends.times[-1]), ends, length, clock)
        return total if window.function == "average" else self._in_unit(total, source)

    def _source(self, window: Call, clock: Clock | None) -> Clock:
        """The clock on which the window's argument is computed."""
        series, argument = self.scope.graph.series, window.arguments[0]
        if lagged := [symbol for symbol in names(argument) if symbol.lag]:
            raise InputError(f"{window} holds the lag {lagged[0]}. Make that a reference, or move the window.")
        clocks = {s.name: series[s.name].clock for s in moving_names(argument) if s.name in series}
        if source := shared_clock(clocks, finest=True) or clock:
            return source
        raise InputError(f"{argument} has no slices, so {window} means nothing. Use {argument} itself.")

    def _time(self, time: Formula, source: Clock, window: Call) -> float:
        """In the unit of the source."""
        assert isinstance(time, Number)
        main = self.scope.graph.clock
        units = [unit for unit in (source.unit, self.unit, main and main.unit) if unit]
        if time.value and source.unit and not time.unit and any(conversion(u, source.unit) != 1 for u in units):
            raise InputError(
                f"the clocks around {window} count {' and '.join(dict.fromkeys(units))}. "
                f"Give the time a unit, as in {time}[{source.unit}]."
            )
        return time.value * conversion(time.unit or source.unit, source.unit)

    def _sum(self, window: Call, source: Clock, ends: Clock, length: float, clock: Clock | None) -> Formula:
        """The integral or the mean over `length` before each of the `ends`, or since the source starts."""
        value = self.opened(window.arguments[0], source)
        if not (isinstance(value, Name) and value.name in self.scope.graph.series):
            value = self._variable(source, source, [(_all(source), value)])
        elapsed, last = TIME - source.start, source.positions(ends.times)
        first = source.positions(ends.times - length) if math.isfinite(length) else 0 * last
        later, running = np.arange(source.count) > 0, self.scope.working_name()
        step = running.earlier() + source.step / 2 * (value + value.earlier())
        total: Formula = self._variable(source, source, [(~later, ZERO), (later, step)])
        if (last % 1).any() or (first.clip(0) % 1).any():
            # Between slices the sum is a parabola, which lies this far from the line that a factor reads.
            moment = self._variable(source, source, [(_all(source), elapsed * value)])
            total = total - (moment - elapsed * value) / 2
        whole, within = first > 0, total
        if whole.any():
            starts = ends.replace(start=ends.start - length)
            within = total - self._variable(clock, starts, [(~whole, ZERO), (whole, total)])
        if window.function == "integral":
            return self._variable(clock, ends, [(_all(ends), within)], str(window))
        empty = last == first.clip(0)
        pieces = [(empty, value), (~empty & ~whole, total / elapsed), (~empty & whole, within / length)]
        return self._variable(clock, ends, pieces, str(window))

    def _variable(self, clock: Clock | None, reading: Clock, pieces: Sequence[Piece], doc: str = "") -> Name:
        """A working variable on one clock, whose formulas are read at the times of another."""
        parts = [(np.flatnonzero(slices), mean, ZERO) for slices, mean in pieces]
        return self.scope.work(self.place, clock, parts, reading=reading, doc=doc)


def _all(clock: Clock) -> NDArray[np.bool_]:
    return np.ones(clock.count, bool)


def _covering(clock: Clock, start: float, stop: float) -> Clock:
    """The fewest slices that cover these times, as far as the clock runs."""
    first, last = clock.positions([max(start, clock.start), stop])
    first, last = math.floor(first), math.ceil(last)
    return clock.replace(start=float(clock.times[first]), count=last - first + 1)
