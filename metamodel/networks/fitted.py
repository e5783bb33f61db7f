"""Networks that conversion makes, which can say more than those that people write."""

from typing import Any

from pydantic import Field

from metamodel.networks.network import Network
from metamodel.networks.variable import Variable
from metamodel.spec import Expression, Whole


class Inner(Variable):
    """A working variable, which no result shows. It has so many `substeps` in each slice of its network.

    Its lags count its own slices. With `error`, its noise is the surrogate's doubt, and not the model's own chance.
    """

    substeps: Whole = Field(default=1, ge=1)
    error: bool = False

    def __init__(self, **fields: Any) -> None:
        super().__init__(**fields)


class Fitted(Network):
    """The network of a model that runs in continuous time. Its clock is `refinement` times finer than was stated.

    `terms` are log likelihoods, as formulas of static variables: what the model's own data said of them.
    """

    terms: dict[str, Expression] = Field(default_factory=dict)
    refinement: Whole = Field(default=1, ge=1)

    def __init__(self, name: str, **fields: Any) -> None:
        super().__init__(name=name, **fields)
