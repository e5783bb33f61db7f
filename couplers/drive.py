"""The paper's coupler: one variable's conditional is replaced by a formula of others."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from metamodel.errors import InputError, Place, at
from metamodel.formulas import Call, Formula, FormulaLike, Name, NonlinearError, Number, linear_form, names, substitute
from metamodel.graph import Coupler, Factor, Origin, Scope
from metamodel.graph.factor import FLAT
from metamodel.networks.variable import First, phases
from metamodel.spec import Expression, Reference, Spread

OWN = Name("own")
"""In a drive's formula, the target's own conditional mean."""


class Drive(Coupler):
    """The `target` is normal around `mean`, in which ``own`` is its own conditional mean.

    Without an `sd` the target keeps its own. Information comes back through a drive only from evidence or agreements
    downstream of it.
    """

    positional: ClassVar[tuple[str, ...]] = ("target", "mean")

    kind: Literal["drive"] = "drive"
    target: Reference
    mean: Expression
    sd: Spread | None = None
    first: First = ()

    if TYPE_CHECKING:

        def __init__(self, target: FormulaLike, mean: FormulaLike, **fields: Any) -> None: ...

    def factors(self, scope: Scope, place: Place) -> Iterator[Factor]:
        with at("target"):
            target = scope[self.target]
        origin = Origin("coupler", self.name or f"drive of {target.name}", (target.name,), place)
        given = phases(self.mean, self.sd, self.first)
        conditionals, comparisons = [], []
        for index in range(max(len(given), len(scope.phases[target.name]))):
            where, mean, sd = given[min(index, len(given) - 1)]
            own_mean, own_sd = scope.own(target, index)
            if own_sd == FLAT and (sd is None or OWN in names(mean)):
                raise InputError(f"{target.name} has no mean or sd of its own. Give the drive an sd, and no 'own'.")
            with at(*where, "mean"):
                mean = scope.convert(mean, target, {OWN.name: OWN})
            with at(*where, "sd"):
                sd = sd and scope.amount(sd, target)
            conditionals.append((_with_own(mean, own_mean), sd or own_sd))
            comparisons.append(_comparison(scope, mean, sd or Number(0.0), own_mean, own_sd))
        factors = scope.define(origin, target, conditionals)
        yield from factors
        if target.variable.role != "input":
            compared = replace(origin, label=f"{origin.label} against its own model")
            for factor, gap in zip(factors, comparisons, strict=False):
                if gap:
                    yield replace(factor, origin=compared, target=None, mean=gap[0], sd=gap[1], check=True, void=gap[2])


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
    drivers = [symbol for symbol in names(mean) if symbol.name in scope.graph.series]
    if weight == Number(1.0) or (OWN in names(mean) and not drivers) or set(drivers) & set(names(weight)):
        return None
    void = Call("<", (Call("abs", (1 - weight,)), Number(1e-12))) if OWN in names(mean) else None
    return _with_own(mean, own_mean) - own_mean, Call("sqrt", (((1 - weight) * own_sd) ** 2 + sd**2,)), void
