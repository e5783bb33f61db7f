"""Couplers that have parameters of their own, which are inferred with everything else."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from pydantic import Field, PlainSerializer, PlainValidator

from metamodel.errors import InputError, Place, at
from metamodel.formulas import Formula, Name, Number, names, substitute
from metamodel.graph.coupler import Coupler
from metamodel.graph.factor import REFERENCES
from metamodel.graph.fields import known_or_estimated
from metamodel.graph.scope import Scope
from metamodel.input_models.parts import ParameterField
from metamodel.networks import Variable
from metamodel.networks.network import BUILT_IN
from metamodel.priors import Prior
from metamodel.spec import Label, spread, written


def _width(given: Any) -> Formula | Prior:
    if not isinstance(width := known_or_estimated(given), Prior):
        return spread(width)
    if width.support[0] < 0:
        raise InputError("an sd is positive. Give its prior lower=0.")
    return width


def _plain(width: Formula | Prior) -> Any:
    return width.model_dump(exclude_none=True) if isinstance(width, Prior) else written(width)


Width = Annotated[Formula | Prior, PlainValidator(_width), PlainSerializer(_plain)]
"""An sd, or the prior of one."""


class Learning(Coupler):
    """Each of the `parameters` that has a prior becomes the reference ``ref.<coupler>.<name>``."""

    parameters: dict[Label, ParameterField] = Field(default_factory=dict)
    """Weights and the like, which its formulas call by their bare names."""

    def declared(self, scope: Scope, place: Place, label: str, formulas: Iterable[object]) -> dict[str, Formula]:
        """What stands for each of the `parameters`, all of which must be in some of the `formulas`."""
        used = {symbol.name for one in formulas if isinstance(one, Formula) for symbol in names(one)}
        found: dict[str, Formula] = {}
        for name, own in self.parameters.items():
            with at("parameters", name):
                if name in ("own", "sd", *BUILT_IN):
                    raise InputError(f"{name!r} has another meaning in a coupler. Rename this parameter.")
                if name not in used:
                    raise InputError(f"no formula of this coupler uses {name}. Use it, or remove it.")
                if own.prior is None:
                    found[name] = Number(own.nominal, own.unit)
                    continue
                variable = Variable(prior=own.prior, role="parameter", unit=own.unit, doc=own.doc)
                found[name] = scope.parameter(f"{REFERENCES}.{label}.{name}", variable, (*place, "parameters", name))
        return found


def resolved(formula: Formula, parameters: Mapping[str, Formula]) -> Formula:
    """The formula with what `Learning.declared` gave in place of the bare names."""
    return substitute(formula, lambda symbol: parameters.get(symbol.name, symbol)) if parameters else formula


def learned_width(scope: Scope, place: Place, label: str, prior: Prior, unit: str | None) -> Name:
    """Declare a coupler's sd as a parameter."""
    variable = Variable(prior=prior, role="parameter", unit=unit)
    return scope.parameter(f"{REFERENCES}.{label}.sd", variable, (*place, "sd"))
