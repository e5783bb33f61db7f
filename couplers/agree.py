"""The two-way coupler: several variables are one quantity."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from pydantic import Field

from metamodel.errors import InputError, Place, at
from metamodel.formulas import FormulaLike, Name, Number
from metamodel.formulas.units import conversion
from metamodel.graph import Coupler, Factor, Origin, Scope, Series
from metamodel.networks import Clock
from metamodel.spec import Expression, Reference, Spread


class Agree(Coupler):
    """Each of the `variables` is one unknown quantity, with a flat prior, plus independent noise of the given `sd`.

    Variables with slices need a `timescale`: how long a disagreement lasts. The agreement counts once in that time,
    so a finer clock does not tighten it. Variables on different clocks agree in the slices of the coarsest that all
    of them cover.
    """

    kind: Literal["agree"] = "agree"
    variables: tuple[Reference, ...] = Field(min_length=2)
    sd: Spread
    timescale: Expression | None = None

    def __init__(self, /, *variables: FormulaLike, **fields: Any) -> None:
        super().__init__(**({"variables": variables} if variables else {}), **fields)

    def factors(self, scope: Scope, place: Place) -> Iterator[Factor]:
        members: list[Series] = []
        for index, name in enumerate(self.variables):
            with at("variables", index):
                if scope[name] in members:
                    raise InputError(f"{name} is listed twice. List each variable once.")
                members.append(scope[name])
        clock = _shared_clock(members)
        with at("sd"):
            sd = scope.amount(self.sd, members[0])
        if clock:
            sd = math.sqrt(max(1.0, self._slices(clock, scope.graph.clock or clock))) * sd
        label = self.name or f"agreement of {', '.join(self.variables)}"
        origins = [Origin("coupler", label, self.variables, place)] * 2
        if len(members) > 2:  # then a test can tell which one is at odds with the others
            origins = [Origin("coupler", label, (member.name,), place) for member in members]

        # A flat prior and the first member's noise are together a conditional on that member.
        quantity = scope.working_variable(members[0], clock)
        [definition] = scope.define(origins[0], quantity, [(Name(members[0].name), sd)])
        yield definition
        for origin, member in zip(origins[1:], members[1:], strict=True):
            gap = scope.convert(Name(member.name), members[0]) - Name(quantity.name)
            yield scope.checked(replace(definition, origin=origin, target=None, mean=gap))

    def _slices(self, clock: Clock, main: Clock) -> float:
        if self.timescale is None:
            raise InputError(
                "'timescale' is missing. Say how long a disagreement between these variables lasts, such as 30 min."
            )
        with at("timescale"):
            if not isinstance(self.timescale, Number) or self.timescale.value <= 0:
                raise InputError(f"expected a positive time, such as 30 min, but got {self.timescale}.")
            unit = self.timescale.unit or (clock.unit and main.unit) or clock.unit
            return self.timescale.value * conversion(unit, clock.unit) / clock.step


def _shared_clock(members: list[Series]) -> Clock | None:
    """The slices of the coarsest clock that every member covers. Of equal steps, the later start is taken."""
    clocks = list(dict.fromkeys(member.stated for member in members if member.stated))
    if len(clocks) < 2:
        return next(iter(clocks), None)

    def coarseness(clock: Clock) -> tuple[float, float]:
        scale = conversion(clock.unit, clocks[0].unit)
        return float(f"{clock.step * scale:.12g}"), clock.start * scale

    coarsest = max(clocks, key=coarseness)
    outside = [clock.outside(clock.positions(coarsest.times, coarsest.unit)) for clock in clocks]
    times = coarsest.times[~np.any(outside, axis=0)]
    if not len(times):
        runs = "; ".join(f"{member.name} runs {member.clock}" for member in members if member.clock)
        raise InputError(f"no slice of the coarsest clock lies within all the others: {runs}. Make the clocks overlap.")
    return coarsest.replace(start=float(times[0]), count=len(times))
