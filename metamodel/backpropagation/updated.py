"""Updated input models."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from metamodel.backpropagation.simulators import input_table, with_courses
from metamodel.diagnostics import marked
from metamodel.errors import InputError
from metamodel.inference.simulation import with_inputs
from metamodel.inference.solution import counted
from metamodel.input_models import InputModel
from metamodel.input_models.signal import Signal
from metamodel.input_models.simulator import Simulator
from metamodel.networks import Network

if TYPE_CHECKING:
    import xarray as xr

    from metamodel.backpropagation.fit import Fit

RUNS = 200
FIT_COLUMNS = ["source", "values", "rmse_before", "rmse", "r2_before", "r2"]


@dataclass(frozen=True, eq=False)
class Updated:
    """What one group gets back."""

    model: InputModel
    """The input model at one representative joint draw. The marginal means together can lie outside the posterior."""
    values: dict[str, float | str]
    """That draw. Like the `draws`, it includes any fixed parameter that a coupler drives."""
    draws: pd.DataFrame
    """Joint draws of its parameters. A row is the same draw in every model."""
    parameters: pd.DataFrame
    """Its rows of `Posterior.parameters`."""
    inputs: dict[str, Any]
    """Each of its inputs as `simulate` takes it: for a network the posterior mean, and otherwise that same draw."""
    needed: tuple[str, ...]
    """The inputs that it gets from the metamodel, and runs on by default."""
    failure: str = ""
    memoryless: tuple[str, ...] = ()
    """The parameters that are independent in each slice, and so learn only from the one that they are read in."""
    signals: Mapping[str, Signal] = field(default_factory=dict)
    """For a model that runs, each input that is `needed` in each of the `draws`."""
    rerun: Fit | None = None

    @property
    def fit(self) -> pd.DataFrame:
        """How well a model that runs fits each data set on its outputs, as it came and as it is now.

        It runs once each way, on the `inputs`. `rmse` is in the data's sds, so about 1 is right.
        """
        return marked(self.rerun.table.copy() if self.rerun else pd.DataFrame(columns=FIT_COLUMNS), self.failure)

    def simulate(
        self, inputs: Mapping[str, Any] | None = None, *, runs: int | None = None, seed: int = 0, **options: Any
    ) -> xr.Dataset:
        """Run the model alone at each of the first `runs` draws, so that the results carry their uncertainty.

        A parameter or switch among the `inputs` takes that value, or one for each run, in place of its draws. By
        default there are 200 runs, or as many as there are draws or such values. A model that runs gets the inputs
        of each draw, and any further `options` of its own `simulate`, such as `times` and `executor`.
        """
        given = dict(inputs or {})
        fixed = {name: given.pop(name) for name in self.draws.columns if name in given}
        if runs is None:
            runs = next((np.size(values) for values in fixed.values() if np.ndim(values)), min(RUNS, len(self.draws)))
        if (runs := counted("runs", runs)) > len(self.draws):
            raise InputError(f"there are only {len(self.draws)} draws. Backpropagate with draws={runs}.")
        parameters = {name: column.to_numpy()[:runs] for name, column in self.draws.items()} | fixed
        own = {name: self.inputs[name] for name in self.needed}
        own |= {name: signal.of(slice(runs)) for name, signal in self.signals.items()}
        result = self.model.simulate(parameters, inputs=own | given, runs=runs, seed=seed, **options)
        return result.assign_attrs({"failure": self.failure} if self.failure else {})

    def write(self, path: str | Path) -> None:
        """Write the model in the form that it came in, and the draws beside it as ``<name>.draws.csv``.

        The inputs that a model that runs has `needed` also go to ``<name>.inputs.csv``, since SBML cannot hold them.
        """
        from metamodel.files import write_table

        inputs, tables = {name: self.inputs[name] for name in self.needed}, {"draws": self.draws}
        if isinstance(self.model, Simulator):
            with_courses(self.model, inputs).write(path)
            tables["inputs"] = input_table(inputs)
        elif isinstance(self.model, Network) and inputs:
            with_inputs(self.model, inputs).write(path)
        else:
            self.model.write(path)
        for name, table in tables.items():
            if len(table.columns):
                write_table(marked(table, self.failure), Path(path).with_suffix(f".{name}.csv"))

    def __repr__(self) -> str:
        table = self.parameters[["parameter", "mean", "sd", "before_mean", "before_sd", "time", "unit"]]
        table = table.dropna(axis=1, how="all") if isinstance(self.model, Simulator) else table
        body = table.to_string(index=False) if len(table) else "It has no parameters."
        for name in (name for name in self.values if isinstance(self.model, Simulator) and name not in self.model.free):
            body += f"\n{name} is driven, and is now {self.values[name]:.6g}."
        if self.rerun:
            body += "\nIts fit, with the RMSE in sds:\n"
            body += self.rerun.table.to_string(index=False, float_format="{:.3g}".format)
        for name in self.memoryless:
            body += (
                f"\n{name} is independent in each slice, so it learns nothing from the other slices. "
                "If it has one value for all time, give it 'static: true'."
            )
        return f"{self.model.name}, updated. {self.failure}\n{body}"
