"""One normal variable of a network, or a reference variable."""

from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BeforeValidator, SerializeAsAny, model_validator

from metamodel.errors import InputError, Place
from metamodel.formulas import Formula, Number
from metamodel.formulas.units import conversion
from metamodel.priors import Prior, as_prior
from metamodel.spec import Expression, Mean, Real, Spec, Spread, Unit

Role = Literal["parameter", "input", "output"]
Phase = tuple[Place, Formula, Formula | None]
"""The place in a declaration, the mean and the sd."""


class Override(Spec):
    """Another mean, sd or both, for one of the first slices."""

    mean: Mean | None = None
    sd: Spread | None = None


First = Annotated[tuple[Override, ...], BeforeValidator(lambda one: one if isinstance(one, list | tuple) else [one])]
"""Overrides for the first slice or, as a list, for each of the first few."""


class Variable(Spec):
    """A variable that is normal, given those in its `mean`. An `sd` of 0 makes it deterministic.

    `lower` and `upper` state the physical range and do not truncate. `calibrated` says that the distribution came
    from data, which a coupler must then not discard. `molar_mass` is in g/mol unless it has a unit. A `prior` of
    any family takes the place of the mean and sd, and makes the variable static.
    """

    mean: Mean | None = None
    sd: Spread | None = None
    prior: Annotated[SerializeAsAny[Prior], BeforeValidator(as_prior)] | None = None
    first: First = ()
    static: bool = False
    role: Role = "output"
    unit: Unit | None = None
    doc: str = ""
    lower: Real | None = None
    upper: Real | None = None
    molar_mass: Expression | None = None
    calibrated: bool = False

    if TYPE_CHECKING:

        def __init__(self, **fields: Any) -> None: ...

    @model_validator(mode="before")
    @classmethod
    def _static_with_prior(cls, fields: Any) -> Any:
        return {"static": True, **fields} if isinstance(fields, dict) and fields.get("prior") is not None else fields

    @model_validator(mode="after")
    def _check(self) -> Self:
        missing = [name for name in ("mean", "sd") if getattr(self, name) is None]
        if self.prior and not (len(missing) == 2 and self.static):
            raise InputError("a variable with a prior is static, and has no mean or sd. Remove those.", ("prior",))
        if missing and not self.prior and not (self.role == "input" and len(missing) == 2 and not self.first):
            raise InputError(
                f"{missing[0]!r} is missing. Give a mean and an sd (0 is deterministic); only an input needs neither."
            )
        if self.static and self.first:
            raise InputError("a static variable has no first slice. Remove 'first' or 'static'.", ("first",))
        if self.lower is not None and self.upper is not None and self.lower > self.upper:
            raise InputError(f"lower ({self.lower:g}) is above upper ({self.upper:g}). Swap them.", ("lower",))
        if self.molar_mass is not None and not (self.grams_per_mole or 0) > 0:
            raise InputError("give a positive number, such as 180.16 g/mol.", ("molar_mass",))
        return self

    @property
    def grams_per_mole(self) -> float | None:
        """The molar mass as a number."""
        mass = self.molar_mass
        if not isinstance(mass, Number):
            return None
        if mass.unit in ("Da", "kDa"):  # the mass of one molecule, which is the same number
            return mass.value * conversion(mass.unit, "Da")
        return mass.value * conversion(mass.unit or "g/mol", "g/mol")

    @property
    def phases(self) -> list[Phase]:
        """The conditional in each slice that `first` covers, then in all the rest. Empty if there is none.

        A prior gives the normal that has its median and the width of its central 68%.
        """
        if self.prior:
            low, middle, high = self.prior.quantile([0.158655253931457, 0.5, 0.841344746068543]).tolist()
            return [((), Number(middle), Number((high - low) / 2))]
        return phases(self.mean, self.sd, self.first) if self.mean is not None else []


def phases(mean: Formula, sd: Formula | None, first: First) -> list[Phase]:
    """Fill in what each entry of `first` leaves out, and end with the conditional of all later slices."""
    early = [(("first", index), one.mean or mean, one.sd or sd) for index, one in enumerate(first)]
    return [*early, ((), mean, sd)]
