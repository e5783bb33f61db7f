"""The two-way coupler: several variables are one quantity."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal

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
    so a finer clock does not tighten it. Variables on different clocks agree on the coarsest.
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
        clock = _coarsest([member.clock for member in members if member.clock])
        with at("sd"):
            sd = scope.amount(self.sd, members[0])
        if clock:
            sd = math.sqrt(max(1.0, self._slices(clock))) * sd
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

    def _slices(self, clock: Clock) -> float:
        if self.timescale is None:
            raise InputError(
                "'timescale' is missing. Say how long a disagreement between these variables lasts, such as 30 min."
            )
        with at("timescale"):
            if not isinstance(self.timescale, Number) or self.timescale.value <= 0:
                raise InputError(f"expected a positive time, such as 30 min, but got {self.timescale}.")
            return self.timescale.value * conversion(self.timescale.unit or clock.unit, clock.unit) / clock.step


def _coarsest(clocks: list[Clock]) -> Clock | None:
    return max(clocks, key=lambda clock: clock.step * conversion(clock.unit, clocks[0].unit), default=None)
