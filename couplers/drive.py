"""The paper's coupler: one variable's conditional is replaced by a formula of others."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from metamodel.errors import InputError, Place, at
from metamodel.formulas import Call, Formula, FormulaLike, Name, NonlinearError, Number, linear_form, names, substitute
from metamodel.formulas.windows import windows_in
from metamodel.graph import Factor, Origin, Scope, Series
from metamodel.graph.clocks import slices_in
from metamodel.graph.factor import FLAT
from metamodel.graph.learning import Learning, Width, learned_width, resolved
from metamodel.networks.variable import First, Phase, phases
from metamodel.priors import Prior
from metamodel.spec import Expression, Mean, Reference

OWN = Name("own")
"""In a drive's formula, the target's own conditional mean."""


class Drive(Learning):
    """The `target` is normal around `mean`, in which ``own`` is its own conditional mean.

    Without an `sd` the target keeps its own. Information comes back through a drive only from evidence or agreements
    downstream of it.

    With ``scale="log"`` the noise multiplies: `mean` is the median, and `sd` is that of the natural logarithm. The
    noise is new in each slice, unless a `timescale` says how long it lasts.

    A prior as the `sd` learns it, and `parameters` gives the priors of weights in the `mean`.
    """

    positional: ClassVar[tuple[str, ...]] = ("target", "mean")

    kind: Literal["drive"] = "drive"
    target: Reference
    mean: Mean
    sd: Width | None = None
    scale: Literal["linear", "log"] = "linear"
    timescale: Expression | None = None
    first: First = ()

    if TYPE_CHECKING:

        def __init__(self, target: FormulaLike, mean: FormulaLike, **fields: Any) -> None: ...

    def factors(self, scope: Scope, place: Place) -> Iterator[Factor]:
        with at("target"):
            target = scope[self.target]
        origin = Origin("coupler", self.name or f"drive of {target.name}", (target.name,), place)
        given = self._phases(scope, target, origin)
        noise = self._noise(scope, target, place)
        conditionals, comparisons = [], []
        for index in range(max(len(given), len(scope.phases[target.name]))):
            where, mean, sd = given[min(index, len(given) - 1)]
            own_mean, own_sd = scope.own(target, index)
            if own_sd == FLAT and (sd is None or OWN in names(mean)):
                fix = "an sd, which is 0 if it is exact" if sd is None else "a mean without 'own'"
                raise InputError(f"{target.name} has no mean or sd of its own. Give the drive {fix}.")
            with at(*where, "mean"):
                if any(OWN in names(window) for window in windows_in(mean)):
                    raise InputError("'own' is known only in the present slice. Move it out of the window.")
                mean = scope.convert(mean, target, {OWN.name: OWN})
            with at(*where, "sd"):
                sd = sd and (scope.log_amount if self.scale == "log" else scope.amount)(sd, target)
            if noise and sd:
                mean, sd = mean * Call("exp", (sd * noise,)) if self.scale == "log" else mean + sd * noise, Number(0.0)
            conditionals.append((_with_own(mean, own_mean), sd or own_sd))
            comparisons.append(_comparison(scope, mean, sd or Number(0.0), own_mean, own_sd))
        factors = scope.define(origin, target, conditionals)
        yield from factors
        if target.variable.role != "input":
            compared = replace(origin, label=f"{origin.label} against its own model")
            for factor, gap in zip(factors, comparisons, strict=False):
                if gap:
                    check = replace(factor, origin=compared, target=None, check=True, void=gap[2])
                    yield scope.checked(replace(check, mean=gap[0], sd=gap[1]))

    def _phases(self, scope: Scope, target: Series, origin: Origin) -> list[Phase]:
        """With its own parameters declared, and in their places."""
        sd, unit = self.sd, None if self.scale == "log" else target.variable.unit
        sd = learned_width(scope, origin.place, origin.label, sd, unit) if isinstance(sd, Prior) else sd
        given = phases(self.mean, sd, self.first)
        own = self.declared(scope, origin.place, origin.label, [one for phase in given for one in phase[1:]])
        return [(where, resolved(mean, own), sd and resolved(sd, own)) for where, mean, sd in given]

    def _noise(self, scope: Scope, target: Series, place: Place) -> Name | None:
        """A standard normal variable, where the target's own noise cannot serve.

        Its correlation, ``exp(-2*time/timescale)``, has the area `timescale`: it counts once in that time.
        """
        clock = target.stated
        if self.scale == "linear" and not (self.timescale and clock):
            return None
        if self.sd is None:
            raise InputError("'sd' is missing. A drive with a log scale or a timescale needs one.")
        slices, zero, one = np.arange(clock.count if clock else 1), Number(0.0), Number(1.0)
        if not (self.timescale and clock):
            return scope.work(place, clock, [(slices, zero, one)], doc="noise")
        kept = math.exp(-2 / slices_in(self.timescale, clock, scope.graph.clock))
        later = slices[1:], kept * scope.working_name().earlier(), Number(math.sqrt(1 - kept**2))
        return scope.work(place, clock, [(slices[:1], zero, one), later], doc="noise")


def _with_own(mean: Formula, own: Formula) -> Formula:
    return substitute(mean, lambda symbol: own if symbol == OWN else symbol)


def _comparison(
    scope: Scope, mean: Formula, sd: Formula, own_mean: Formula, own_sd: Formula
) -> tuple[Formula, Formula, Formula | None] | None:
    """What should be zero if the driver and the target's own model say the same, its sd, and where it is void.

    With ``mean = w*own + (1 - w)*driver``, that is ``(1 - w)*(driver - own)``. Any other use of ``own``, such as
    adding to it or only scaling it, modifies the model's value and offers no second opinion on it. Constants can
    change without compiling again, so whether ``w`` is 1 is left to a formula.
    """
    try:
        weight = linear_form(mean, {OWN.name}).get(OWN, Number(0.0))
    except NonlinearError:
        return None
    read = [symbol for symbol in names(mean) if symbol.name in scope.graph.series]
    drivers = [symbol for symbol in read if not (scope[symbol.name].hidden or symbol.name in scope.learned)]
    if weight == Number(1.0) or (OWN in names(mean) and not drivers) or set(read) & set(names(weight)):
        return None
    void = Call("<", (Call("abs", (1 - weight,)), Number(1e-12))) if OWN in names(mean) else None
    return _with_own(mean, own_mean) - own_mean, Call("sqrt", (((1 - weight) * own_sd) ** 2 + sd**2,)), void
