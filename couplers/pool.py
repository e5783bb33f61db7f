"""Markov melding (Goudie et al., Bayesian Analysis 14:81): one quantity, whose priors in several models count once."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from metamodel.errors import InputError, Place, at
from metamodel.formulas import Call, Formula, FormulaLike, Name, Number, evaluate, names
from metamodel.graph import Coupler, Factor, Origin, Scope, Series
from metamodel.graph.factor import FLAT
from metamodel.networks import Fitted
from metamodel.priors import Normal, Prior
from metamodel.priors.term import log_prior
from metamodel.spec import Real, Reference

ZERO, ONE = Number(0.0), Number(1.0)


class Pool(Coupler):
    """The static `variables` are one quantity. Its prior is the product of theirs, each to the power of its weight.

    The `weights` are scaled to add up to 1, and are equal by default. So a prior that the models share counts once,
    while each model's data count in full. ``weights=(1, 0)`` takes the first prior alone.
    """

    kind: Literal["pool"] = "pool"
    variables: tuple[Reference, ...] = Field(min_length=2)
    weights: tuple[Annotated[Real, Field(ge=0)], ...] | None = None

    def __init__(self, /, *variables: FormulaLike, **fields: Any) -> None:
        super().__init__(**({"variables": variables} if variables else {}), **fields)

    def factors(self, scope: Scope, place: Place) -> Iterator[Factor]:
        members = self._members(scope)
        lead = members[scope.most_trusted([(name,) for name in self.variables])]
        models = {member: scope.trust(member.name) for member in members if member is not lead}
        trust = {member: self.trust * (own if own < scope.trust(lead.name) else 1) for member, own in models.items()}
        weights = self._weights(members, lead, trust)
        if weights.keys() != {lead} and min(trust.values()) == 1 and not all(member.normal for member in members):
            lead = max(weights, key=lambda member: member.width)  # its draws then cover the pooled prior
        listed = ", ".join(self.variables)
        label = self.name or f"pool of {listed}"

        origin = Origin("coupler", f"prior of the {label}", (lead.name,), place)
        for factor in _prior(scope, origin, lead, weights):
            yield replace(factor, pooled=True)
        for member in (member for member in members if member is not lead):
            origin = Origin("coupler", label, (member.name,), place)
            [factor] = scope.define(origin, member.series, [(member.value(lead), ZERO)])
            yield replace(factor, pooled=True)
            if gap := _gap(lead, member):
                compared = Origin("coupler", f"prior of {member.name} against {lead.name}", (member.name,), place)
                yield replace(factor, origin=compared, target=None, mean=gap[0], sd=gap[1], check=True)

    def _members(self, scope: Scope) -> list[_Member]:
        members: list[_Member] = []
        for index, name in enumerate(self.variables):
            with at("variables", index):
                if name in self.variables[:index]:
                    raise InputError(f"{name} is listed twice. List each variable once.")
                mean, sd = _own_prior(scope, scope[name])
                scale = evaluate(scope.convert(Name(name), scope[self.variables[0]]), {name: 1.0})
                members.append(_Member(scope[name], mean, sd, float(scale)))
        return members

    def _weights(
        self, members: Sequence[_Member], lead: _Member, trust: Mapping[_Member, float]
    ) -> dict[_Member, float]:
        """Those above 0. What a member loses by a low trust goes to the one upstream."""
        given = (1.0,) * len(members) if self.weights is None else self.weights
        if len(given) != len(members) or not sum(given):
            raise InputError(f"expected {len(members)} weights, one for each variable and not all 0.", ("weights",))
        shares = {member: weight / sum(given) for member, weight in zip(members, given, strict=True)}
        weights = shares | {member: shares[member] * trust[member] for member in trust}
        weights[lead] += sum(shares[member] - weights[member] for member in trust)
        weights = {member: weight for member, weight in weights.items() if weight}
        low, high = max(weights, key=lambda m: m.support[0]), min(weights, key=lambda m: m.support[1])
        if low.support[0] >= high.support[1]:
            raise InputError(f"the priors of {low.name} and {high.name} have no value in common. Widen one of them.")
        return weights


@dataclass(frozen=True, eq=False)
class _Member:
    """A variable with the `mean` and `sd` of its own prior. `scale` converts it to the unit of the first."""

    series: Series
    mean: Formula
    sd: Formula
    scale: float

    @property
    def name(self) -> str:
        return self.series.name

    @property
    def prior(self) -> Prior | None:
        """`None` for a normal one that depends on constants, which can change without compiling again."""
        if self.series.variable.prior or names(self.mean) or names(self.sd):
            return self.series.variable.prior
        return Normal(mean=float(evaluate(self.mean, {})), sd=float(evaluate(self.sd, {})))

    @property
    def support(self) -> tuple[float, float]:
        low, high = self.prior.support if self.prior else (-math.inf, math.inf)
        return low * self.scale, high * self.scale

    @property
    def normal(self) -> bool:
        return self.prior is None or (self.prior.kind == "normal" and self.support == (-math.inf, math.inf))

    @property
    def width(self) -> float:
        return 0.0 if names(self.sd) else self.scale * float(evaluate(self.sd, {}))

    def value(self, other: _Member, formula: Formula | None = None) -> Formula:
        """The other variable, or a formula in its unit, in the unit of this one."""
        formula = formula or Name(other.name)
        return formula if other.scale == self.scale else other.scale / self.scale * formula

    def log_density(self, value: Formula) -> Formula:
        if self.prior:
            return log_prior(self.prior, value)
        return -(((value - self.mean) / self.sd) ** 2) / 2 - Call("log", (self.sd,))


def _own_prior(scope: Scope, series: Series) -> tuple[Formula, Formula]:
    name, (mean, sd) = series.name, scope.own(series, 0)
    network = scope.networks.get(series.model)
    if series.clock:
        raise InputError(f"{name} has slices, and only static variables are pooled. Make it static, or use an agree.")
    if parents := [symbol for symbol in (*names(mean), *names(sd)) if symbol.name in scope.graph.series]:
        shown = next((f" from {symbol}" for symbol in parents if not scope[symbol.name].hidden), "")
        raise InputError(
            f"{name} is derived{shown}, so it has no prior of its own to pool. "
            "Pool the parameters behind it, or join it with an agree."
        )
    if sd in (FLAT, ZERO):
        raise InputError(f"{name} has no prior to pool. Give it one, or use a drive.")
    if series.variable.calibrated and not (isinstance(network, Fitted) and network.terms):
        raise InputError(
            f"the distribution of {name} holds its data, which pooling would weaken along with its prior. "
            "Join it with an agree, or convert the fit itself, which keeps the two apart."
        )
    return mean, sd


def _prior(scope: Scope, origin: Origin, lead: _Member, weights: Mapping[_Member, float]) -> Iterator[Factor]:
    """The pooled prior: normal if all are, and otherwise that of the `lead` times a term."""
    if all(member.normal for member in weights):
        precisions = {member: weight / lead.value(member, member.sd) ** 2 for member, weight in weights.items()}
        total = Call("+", tuple(precisions.values()))
        mean = Call("+", tuple(lead.value(member, member.mean) * share for member, share in precisions.items()))
        yield from scope.define(origin, lead.series, [(mean / total, total**-0.5)])
        return
    [own] = scope.define(origin, lead.series, [(lead.mean, lead.sd)])
    yield own if lead.normal else replace(own, prior=lead.prior)
    others = {m: w for m, w in weights.items() if m is not lead and (m.prior, m.scale) != (lead.prior, lead.scale)}
    if others:
        terms = [weight * member.log_density(member.value(lead)) for member, weight in others.items()]
        ratio = Call("+", tuple(terms)) - sum(others.values()) * lead.log_density(Name(lead.name))
        yield replace(own, target=None, mean=ratio, sd=ONE, noise="term")


def _gap(one: _Member, other: _Member) -> tuple[Formula, Formula] | None:
    """What should be zero if two priors are about one quantity, and its sd. Pooling would hide their conflict."""
    from scipy.special import ndtri

    if one.normal and other.normal:
        return one.value(other, other.mean) - one.mean, (one.sd**2 + one.value(other, other.sd) ** 2) ** 0.5
    if not (one.prior and other.prior):
        return None
    values = one.prior.quantile((np.arange(10_000) + 0.5) / 10_000) * one.scale / other.scale
    below = float(other.prior.cdf(values).mean())  # the chance that a draw of one lies above a draw of the other
    return Number(float(ndtri(np.clip(below, 1e-15, 1 - 1e-15)))), ONE
