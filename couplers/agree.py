"""The two-way coupler: several variables are one quantity."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Field, PlainValidator

from metamodel.errors import InputError, Place, at
from metamodel.formulas import Call, Formula, FormulaLike, Name, formula, names
from metamodel.formulas.windows import moving_names
from metamodel.graph import Factor, Origin, Scope
from metamodel.graph.clocks import shared_clock, slices_in
from metamodel.graph.factor import FLAT
from metamodel.graph.learning import Learning, Width, learned_width, resolved
from metamodel.priors import Prior
from metamodel.spec import Expression


def _text(member: object) -> str:
    """A name may hold signs and go without backticks, so only the metamodel can tell it from a formula."""
    if isinstance(member, str):
        return member.strip()
    return member.name if isinstance(member, Name) and not member.lag else str(formula(member))


class Agree(Learning):
    """Each of the `variables` is one unknown quantity, with a flat prior, plus independent noise of the given `sd`.

    A member may be a formula, such as a ratio. With ``scale="log"`` all this holds for their natural logarithms.

    Variables with slices need a `timescale`: how long a disagreement lasts. The agreement counts once in that time,
    so a finer clock does not tighten it. Variables on different clocks agree in the slices of the coarsest that all
    of them cover.

    A prior as the `sd` learns it from the evidence, and `parameters` gives the priors of weights in the members.
    """

    kind: Literal["agree"] = "agree"
    variables: tuple[Annotated[str, PlainValidator(_text)], ...] = Field(min_length=2)
    sd: Width
    scale: Literal["linear", "log"] = "linear"
    timescale: Expression | None = None

    def __init__(self, /, *variables: FormulaLike, **fields: Any) -> None:
        super().__init__(**({"variables": variables} if variables else {}), **fields)

    def factors(self, scope: Scope, place: Place) -> Iterator[Factor]:
        series, given = scope.graph.series, self._parsed(scope)
        label = self.name or f"agreement of {', '.join(m.name if isinstance(m, Name) else str(m) for m in given)}"
        parameters = self.declared(scope, place, label, [*given, self.sd])
        members = [resolved(member, parameters) for member in given]
        about = self._variables(scope, members)
        moving = [symbol.name for member in members for symbol in moving_names(member)]
        clock = shared_clock({name: series[name].stated for name in moving if name in series})
        with at("variables", 0):
            like = scope.like(members[0], clock)
        with at("sd"):
            if isinstance(self.sd, Prior):
                first = series[members[0].name] if isinstance(members[0], Name) else like  # its unit as it was written
                unit = None if self.scale == "log" else first.variable.unit
                sd: Formula = learned_width(scope, place, label, self.sd, unit)
            else:
                sd = (scope.log_amount if self.scale == "log" else scope.amount)(resolved(self.sd, parameters), like)
        if clock:
            if self.timescale is None:
                raise InputError(
                    "'timescale' is missing. Say how long a disagreement between these variables lasts, such as 30 min."
                )
            sd = math.sqrt(max(1.0, slices_in(self.timescale, clock, scope.graph.clock))) * sd
        origins = [Origin("coupler", label, tuple(dict.fromkeys(about[0] + about[1])), place)] * 2
        if len(members) > 2:  # then a test can tell which one is at odds with the others
            origins = [Origin("coupler", label, own, place) for own in about]
        values = [scope.convert(member, like) for member in members]
        values = [Call("log", (value,)) for value in values] if self.scale == "log" else values

        # A flat prior and one member's noise are together a conditional on that member.
        lead = scope.most_trusted(about)
        quantity = scope.working_variable(like, clock)
        [definition] = scope.define(origins.pop(lead), quantity, [(values.pop(lead), sd)])
        yield definition
        for origin, value in zip(origins, values, strict=True):
            yield scope.checked(replace(definition, origin=origin, target=None, mean=value - Name(quantity.name)))

    def _parsed(self, scope: Scope) -> list[Formula]:
        members: list[Formula] = []
        for index, text in enumerate(self.variables):
            with at("variables", index):
                name = text.replace("`", "")
                members.append(Name(name) if name in scope.graph.series else formula(text, windows=True))
        return members

    def _variables(self, scope: Scope, members: list[Formula]) -> list[tuple[str, ...]]:
        """Those in each member, once it is checked. A coupler's own parameters do not count."""
        series, about = scope.graph.series, []
        for index, (text, member) in enumerate(zip(self.variables, members, strict=True)):
            with at("variables", index):
                if isinstance(member, Name):
                    scope[member.name]
                scope.like(member, None)
                found = [symbol for symbol in names(member) if symbol.name in series.keys() - scope.learned]
                if not found:
                    raise InputError(f"{text} holds no variable. To compare with a number, observe a reference.")
                if member in members[:index]:
                    raise InputError(f"{text} is listed twice. List each variable once.")
                for symbol in found:
                    if symbol.lag:
                        raise InputError(f"{symbol} has no value at first. Make it a reference, with a 'first'.")
                    if self.scale == "log" and scope.own(series[symbol.name], 0)[1] == FLAT:
                        raise InputError(
                            f"{symbol} has no prior, which on a log scale it needs. Give it one, or use a drive."
                        )
                about.append(tuple(dict.fromkeys(symbol.name for symbol in found)))
        return about
