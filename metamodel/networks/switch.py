"""A discrete variable that selects values for a network's constants."""

from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from metamodel.errors import InputError, at, unknown
from metamodel.spec import Label, Real, Spec


def state_name(value: object) -> object:
    """States may be written as true, false or whole numbers."""
    return str(value).lower() if isinstance(value, int) else value


State = Annotated[Label, BeforeValidator(state_name)]


class Switch(Spec):
    """Each of the `states` gives values to constants. With a `value` the switch is fixed; without, it is inferred.

    `prior` gives each state's probability. The default is equal ones.
    """

    states: dict[State, dict[Label, Real]] = Field(min_length=2)
    prior: dict[State, Annotated[Real, Field(ge=0)]] | None = None
    value: State | None = None
    doc: str = ""

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key, used in (("value", [self.value] if self.value else []), ("prior", self.prior or ())):
            for state in used:
                if state not in self.states:
                    with at(key):
                        raise unknown("state", state, self.states)
        if self.prior is not None and (len(self.prior) < len(self.states) or abs(sum(self.prior.values()) - 1) > 1e-3):
            raise InputError("give each state a probability, so that they add up to 1.", ("prior",))
        return self

    @property
    def probabilities(self) -> dict[str, float]:
        """The probability of each state that is possible, before any evidence."""
        weights = {self.value: 1.0} if self.value else self.prior or dict.fromkeys(self.states, 1.0)
        return {state: weight / sum(weights.values()) for state, weight in weights.items() if weight}

    @property
    def constants(self) -> list[str]:
        """The constants that some state sets."""
        return list({name: None for values in self.states.values() for name in values})
