"""What a simulator declares: parameters, inputs and outputs."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BeforeValidator, SerializeAsAny, model_validator

from metamodel.errors import InputError
from metamodel.formulas import FormulaLike
from metamodel.priors import Prior, as_prior
from metamodel.spec import Expression, File, Real, Spec, Unit


class Described(Spec):
    """Something with a unit and a note."""

    unit: Unit | None = None
    doc: str = ""


class Parameter(Described):
    """A number in a model. With a `prior` it is free, and without a `value` it runs at the prior's median.

    A number stands for ``Parameter(value)``, and a prior for ``Parameter(prior=prior)``.
    """

    positional = ("value",)

    value: Real | None = None
    prior: Annotated[SerializeAsAny[Prior], BeforeValidator(as_prior)] | None = None

    if TYPE_CHECKING:

        def __init__(self, value: float | None = None, **fields: Any) -> None: ...

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.value is None and self.prior is None:
            raise InputError("give a value, a prior or both.")
        return self

    @property
    def nominal(self) -> float:
        """The value that it has in a run that gives it none."""
        return self.prior.median if self.value is None and self.prior else self.value or 0.0


def _parameter(given: Any) -> Any:
    if isinstance(given, Parameter) or (isinstance(given, Mapping) and "kind" not in given):
        return given
    if isinstance(given, Mapping):  # a prior, which may have the parameter's other keys among its own
        outer = {key: given[key] for key in ("value", *Described.model_fields) if key in given}
        return outer | {"prior": {key: own for key, own in given.items() if key not in outer}}
    if isinstance(given, str) and (found := re.fullmatch(r"(-?[\d.]+(?:e[-+]?\d+)?) +(\S+)", given)):
        raise InputError(
            f"nothing is converted within a model. Give the number in the unit that the model expects, as in "
            f"{{value: {found[1]}, unit: {found[2]}}}."
        )
    return {"prior" if isinstance(given, Prior) or hasattr(given, "cdf") else "value": given}


class Input(Described):
    """A quantity that comes from outside and may vary in time. A run may override its `value`, `values` or `file`.

    Between its times it is linear or, with ``interpolation="step"``, keeps the last value. The times must cover the
    run, unless ``beyond="hold"`` extends the first and last values. A number stands for ``Input(value)``.
    """

    positional = ("value",)

    value: Real | None = None
    values: dict[Real, Real] | None = None
    file: File | None = None
    interpolation: Literal["linear", "step"] = "linear"
    beyond: Literal["error", "hold"] = "error"

    if TYPE_CHECKING:

        def __init__(self, value: float | None = None, **fields: Any) -> None: ...

    @model_validator(mode="after")
    def _check(self) -> Self:
        if sum(given is not None for given in (self.value, self.values, self.file)) > 1:
            raise InputError("give only one of 'value', 'values' (time to value) and 'file'.")
        return self


class Physical(Described):
    """Something that a run gives. In a metamodel it has this physical range and molar mass, as a `Variable` does."""

    lower: Real | None = None
    upper: Real | None = None
    molar_mass: Expression | None = None


PHYSICAL = set(Physical.model_fields)


class Output(Physical):
    """A result of a run. Kinds that are written as equations give it a `formula`; text alone stands for that."""

    positional = ("formula",)

    formula: Expression | None = None

    if TYPE_CHECKING:

        def __init__(self, formula: FormulaLike | None = None, **fields: Any) -> None: ...


def shorthand(key: str, kind: type[Spec]) -> BeforeValidator:
    """Lets a bare value stand for a `kind` with only that `key`."""
    return BeforeValidator(lambda given: given if isinstance(given, kind | Mapping) else {key: given})


def listed(given: Any) -> Any:
    """Lets a list of names stand for a mapping whose entries have only their defaults."""
    names = isinstance(given, list | tuple) and all(isinstance(name, str) for name in given)
    return {name: {} for name in given} if names else given


ParameterField = Annotated[Parameter, BeforeValidator(_parameter)]
InputField = Annotated[Input, shorthand("value", Input)]
OutputField = Annotated[Output, shorthand("formula", Output)]
