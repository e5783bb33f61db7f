"""What every kind of input model offers to the rest of the framework."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from metamodel.spec import Label, Spec, Trust

if TYPE_CHECKING:
    import xarray as xr
    from numpy.typing import ArrayLike

    from metamodel.networks import Network


class InputModel(Spec):
    """One group's model of one part of the system. Register a subclass under the entry point ``metamodel.models``."""

    positional: ClassVar[tuple[str, ...]] = ("name",)
    suffix: ClassVar[str]
    """How the name of a file from `write` ends."""

    name: Label
    doc: str = ""
    trust: Trust = 1.0
    """In a metamodel, the weight of what this model and its data tell the others."""

    @property
    @abstractmethod
    def free(self) -> tuple[str, ...]:
        """The names of the free parameters, which backpropagation updates."""

    @property
    def declared(self) -> dict[str, Any]:
        """For fields that the model fills in from a file of its own: what a metamodel file should say of them."""
        return {}

    @property
    def original(self) -> InputModel:
        """What its group gets back: itself or, if it was converted, the model that it stands for."""
        return self

    @abstractmethod
    def surrogate(self) -> Network:
        """The network that stands for this model in a metamodel. It has a variable for each parameter."""

    @abstractmethod
    def updated(self, values: Mapping[str, float | str]) -> Self:
        """A copy that runs at these values of its parameters."""

    @abstractmethod
    def simulate(
        self,
        parameters: Mapping[str, ArrayLike] | None = None,
        *,
        inputs: Mapping[str, Any] | None = None,
        runs: int | None = None,
        seed: int = 0,
    ) -> xr.Dataset:
        """Run the model alone, once for each entry of the arrays in `parameters`, along the dimension ``run``."""

    @abstractmethod
    def write(self, path: str | Path) -> None:
        """Write the model in the form that it came in."""
