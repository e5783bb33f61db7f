"""A Bayesian network written as formulas. It is an input model that is its own surrogate."""

from __future__ import annotations

import math
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from metamodel.errors import InputError, at, unknown
from metamodel.formulas import Formula, Name, Number, names, quantities, substitute
from metamodel.formulas.units import conversion
from metamodel.formulas.windows import ONLY_BETWEEN_MODELS, windows_in
from metamodel.input_models import InputModel
from metamodel.networks.clock import Clock
from metamodel.networks.switch import Switch
from metamodel.networks.variable import Variable
from metamodel.spec import Label, Real

if TYPE_CHECKING:
    import xarray as xr
    from numpy.typing import ArrayLike

BUILT_IN: dict[str, Formula] = {"time": Name("time"), "pi": Number(math.pi)}
"""Names that a formula may use without declaring them."""


class Network(InputModel):
    """Normal variables whose means are formulas of each other, of their own past and of constants.

    Without a `time` of its own, a network runs on the metamodel's.

    >>> decay = Network("decay", constants={"k": 0.9}, variables={
    ...     "x": Variable(first={"mean": 10, "sd": 1}, mean="k*x[t-1]", sd=0.1, unit="mM"),
    ... })
    >>> 2 * decay["x"]
    Formula('2*decay.x')
    """

    suffix: ClassVar[str] = ".yaml"

    kind: Literal["network"] = "network"
    time: Clock | None = None
    constants: dict[Label, Real] = Field(default_factory=dict)
    switches: dict[Label, Switch] = Field(default_factory=dict)
    variables: dict[Label, Variable] = Field(min_length=1)

    if TYPE_CHECKING:

        def __init__(self, name: str, **fields: Any) -> None: ...

    @model_validator(mode="after")
    def _check(self) -> Self:
        taken = dict.fromkeys(self.constants, "a constant")
        switched: dict[str, str] = {}
        for name, switch in self.switches.items():
            for constant in switch.constants:
                if switched.setdefault(constant, name) != name:
                    message = f"the switch {switched[constant]} sets {constant} too. Merge the two switches."
                    raise InputError(message, ("switches", name))
                for state, values in switch.states.items():
                    if constant not in values and constant not in self.constants:
                        message = f"{constant} has no value in this state. Give one here, or under constants."
                        raise InputError(message, ("switches", name, "states", state))
        taken |= dict.fromkeys(switched, "a constant")
        for key, kind in (("switches", "a switch"), ("variables", "a variable")):
            for name in getattr(self, key):
                if taken.setdefault(name, kind) != kind:
                    raise InputError(f"{name} is also {taken[name]}. Rename one of them.", (key, name))
        for name, variable in self.variables.items():
            for place, normal in [((), variable), *((("first", i), first) for i, first in enumerate(variable.first))]:
                for key in ("mean", "sd"):
                    with at("variables", name, *place, key):
                        self.qualify(getattr(normal, key) or Number(0.0), variable)
        return self

    def __getitem__(self, name: str) -> Name:
        """A variable, constant or switch of this network, for use in couplers, references and evidence."""
        if name not in self.variables and name not in self.switches and not self._is_constant(name):
            with at(self.name):
                raise unknown("name", name, [*self.variables, *self.constants, *self.switches])
        return Name(f"{self.name}.{name}")

    @property
    def needs_clock(self) -> bool:
        """Whether some variable has a `first`, or a lag or the built-in ``time`` in its formulas."""
        return any(variable.first for variable in self.variables.values()) or any(
            symbol.lag or symbol.name == "time"
            for variable in self.variables.values()
            for formula in filter(None, (variable.mean, variable.sd))
            for symbol in names(self.qualify(formula, variable))
        )

    def _is_constant(self, name: str) -> bool:
        return name in self.constants or any(name in switch.constants for switch in self.switches.values())

    def qualify(self, formula: Formula, variable: Variable) -> Formula:
        """One of the variable's formulas, with each name as it is known outside the network."""

        def qualified(symbol: Name) -> Formula:
            name = symbol.name.removeprefix(f"{self.name}.")
            if name in self.variables or (self._is_constant(name) and not symbol.lag):
                return Name(f"{self.name}.{name}", symbol.lag)
            if name in self.switches:
                raise InputError(f"{name} is a switch. Let its states set a constant, and use that.")
            if symbol.lag and (name in BUILT_IN or self._is_constant(name)):
                raise InputError(f"{name} is not a variable, so it has no earlier slice. Remove the lag.")
            if name in BUILT_IN:
                return BUILT_IN[name]
            if "." in name:
                raise InputError(f"{name} lies outside this model. Declare an input here, and drive it with a coupler.")
            switched = [constant for switch in self.switches.values() for constant in switch.constants]
            raise unknown("name", name, [*self.variables, *self.constants, *switched])

        if isinstance(formula, Number) and formula.unit:
            return Number(formula.value * conversion(formula.unit, variable.unit, variable.grams_per_mole))
        if windows := windows_in(formula):
            raise InputError(f"{windows[0].function}() {ONLY_BETWEEN_MODELS}")
        if found := quantities(formula):
            raise InputError(f"within a model, names and numbers are bare numbers. Remove the unit from {found[0]}.")
        return substitute(formula, qualified)

    def with_constants(self, values: Mapping[str, float]) -> Self:
        """A copy with other values for some constants, in every state of any switch that sets them."""
        for name, value in values.items():
            if not self._is_constant(name):
                raise unknown("constant", f"{self.name}.{name}", [f"{self.name}.{known}" for known in self.constants])
            try:
                finite = math.isfinite(float(value))
            except TypeError, ValueError, OverflowError:
                finite = False
            if not finite:
                raise InputError(f"{self.name}.{name} must be a finite number with no unit, but is {value!r:.60}.")
        switches = {
            name: switch._copy(
                states={
                    state: {k: v for k, v in own.items() if k not in values} for state, own in switch.states.items()
                }
            )
            for name, switch in self.switches.items()
        }
        return self._copy(constants=self.constants | {k: float(v) for k, v in values.items()}, switches=switches)

    @property
    def free(self) -> tuple[str, ...]:
        return (*(name for name, variable in self.variables.items() if variable.role == "parameter"), *self.switches)

    def surrogate(self) -> Network:
        return self

    def updated(self, values: Mapping[str, float | str]) -> Self:
        variables, switches = dict(self.variables), dict(self.switches)
        for name, value in values.items():
            if name not in self.free:
                raise unknown("parameter", name, self.free)
            if name in switches:
                switches[name] = switches[name].replace(value=value)
            else:
                variables[name] = variables[name].replace(mean=float(value), sd=0, prior=None, first=(), static=True)
        return self.replace(variables=variables, switches=switches)

    def simulate(
        self,
        parameters: Mapping[str, ArrayLike] | None = None,
        *,
        inputs: Mapping[str, Any] | None = None,
        runs: int | None = None,
        seed: int = 0,
    ) -> xr.Dataset:
        from metamodel.inference.simulation import simulate

        return simulate(self, parameters or {}, inputs or {}, runs, seed)

    def write(self, path: str | Path) -> None:
        from metamodel.graph import Metamodel

        Metamodel.model_construct(name=self.name, models={self.name: self}).write(path)
