"""What the kinds of model that are ODEs share."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from numpy.typing import ArrayLike
from pydantic import Field

from metamodel.errors import InputError, at
from metamodel.input_models.batch import Batch, Outcome
from metamodel.input_models.simulator import Simulator
from metamodel.ode.equations import Equations
from metamodel.spec import Real, Whole

if TYPE_CHECKING:
    import xarray as xr

    from metamodel.formulas import Formula
    from metamodel.ode.solver import Settings, Solver


class OdeModel(Simulator):
    """A simulator whose runs the compiled solver does. Every name in `available` must be one in its `equations`.

    Each step's error in a state stays below ``atol + rtol*|state|``. Without an `atol`, the solver takes one from the
    size of each state, so that units do not matter. With `equilibrate`, a run starts from the steady state.
    """

    rtol: Real = Field(default=1e-8, ge=1e-14, le=0.1)
    atol: Real | None = Field(default=None, gt=0)
    method: Literal["auto", "explicit", "stiff"] = "auto"
    max_steps: Whole = Field(default=200_000, ge=1)
    max_step: Real | None = Field(default=None, gt=0)
    equilibrate: bool = False

    @property
    @abstractmethod
    def equations(self) -> Equations:
        """The system."""

    @property
    def differentiable(self) -> bool:
        return True

    @property
    def has_fallback(self) -> bool:
        """Whether another solver takes over on a `TooDenseError`."""
        return False

    @property
    def start(self) -> float:
        return self.equations.start

    @property
    def settings(self) -> Settings:
        """The fields that the solver reads."""
        from metamodel.ode.solver import Settings

        return Settings(
            self.rtol, self.atol, self.method, self.max_steps, self.max_step, self.has_fallback, self.equilibrate
        )

    def assignment(self, name: str, value: Formula) -> tuple[str, Formula]:
        """What must be set, and to what, for `name` to start at `value`."""
        return name, value

    @cached_property
    def _solvers(self) -> dict[tuple[tuple[str, ...], tuple[str, ...]], Solver]:
        return {}

    def solver(self, outputs: Iterable[str] | None = None, derivatives: bool | Iterable[str] = False) -> Solver:
        """The solver itself, for loops in which even the labels of `simulate` cost too much."""
        from metamodel.ode.solver import Solver

        key = (self.chosen_outputs(outputs), self.chosen_derivatives(derivatives))
        if key not in self._solvers:
            with at(self.name):
                self._solvers[key] = Solver(self.equations, *key, self.settings)
        return self._solvers[key]

    def run(self, batch: Batch) -> Outcome:
        from metamodel.ode.batches import solve_batch

        if batch.times is None:
            raise InputError(f"say when to report {self.name}: give 'times', to simulate or in the model.")
        return solve_batch(self.solver(batch.outputs, batch.derivatives), batch)

    def steady_state(
        self,
        parameters: Mapping[str, ArrayLike] | None = None,
        *,
        inputs: Mapping[str, Any] | None = None,
        outputs: Iterable[str] | None = None,
        derivatives: bool | Iterable[str] = False,
    ) -> xr.Dataset:
        """Where each run settles before any event or switch, with the inputs held at their first values."""
        from metamodel.ode.batches import solve_batch

        with at(self.name):
            batch = replace(self.batch(parameters, inputs, None, [self.start], outputs, derivatives), times=None)
        return self.labelled(batch, solve_batch(self.solver(batch.outputs, batch.derivatives), batch))
