"""Updated input models."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from metamodel.errors import InputError
from metamodel.inference import Posterior
from metamodel.inference.simulation import with_inputs
from metamodel.inference.solution import counted
from metamodel.inference.tables import Slices, parameter_nodes
from metamodel.input_models import InputModel
from metamodel.networks import Network

if TYPE_CHECKING:
    import xarray as xr

RUNS = 200


@dataclass(frozen=True, eq=False)
class Updated:
    """What one group gets back."""

    model: InputModel
    """The input model at one representative joint draw. The marginal means together can lie outside the posterior."""
    values: dict[str, float | str]
    """That draw."""
    draws: pd.DataFrame
    """Joint draws of its parameters. A row is the same draw in every model."""
    parameters: pd.DataFrame
    """Its rows of `Posterior.parameters`."""
    inputs: dict[str, Any]
    """The posterior mean of each of its inputs, in a form that `simulate` takes."""
    needed: tuple[str, ...]
    """The inputs that have no distribution in the model. By default it runs on their posterior means."""
    failure: str = ""
    memoryless: tuple[str, ...] = ()
    """The parameters that are independent in each slice, and so learn only from the one that they are read in."""

    def simulate(
        self, inputs: Mapping[str, Any] | None = None, *, runs: int | None = None, seed: int = 0
    ) -> xr.Dataset:
        """Run the model alone at each of the first `runs` draws, so that the results carry their uncertainty.

        A parameter or switch among the `inputs` takes that value, or one for each run, in place of its draws. By
        default there are 200 runs, or as many as there are draws or such values.
        """
        given = {name: self.inputs[name] for name in self.needed} | dict(inputs or {})
        fixed = {name: given.pop(name) for name in self.draws.columns if name in given}
        if runs is None:
            runs = next((np.size(values) for values in fixed.values() if np.ndim(values)), min(RUNS, len(self.draws)))
        if (runs := counted("runs", runs)) > len(self.draws):
            raise InputError(f"there are only {len(self.draws)} draws. Backpropagate with draws={runs}.")
        parameters = {name: column.to_numpy()[:runs] for name, column in self.draws.items()} | fixed
        result = self.model.simulate(parameters, inputs=given, runs=runs, seed=seed)
        return result.assign_attrs({"failure": self.failure} if self.failure else {})

    def write(self, path: str | Path) -> None:
        """Write the model in the form that it came in, and the draws beside it as ``<name>.draws.csv``."""
        from metamodel.files import write_table

        if isinstance(self.model, Network) and self.needed:
            with_inputs(self.model, {name: self.inputs[name] for name in self.needed}).write(path)
        else:
            self.model.write(path)
        if len(self.draws.columns):
            draws = self.draws.assign(diagnostics="failed") if self.failure else self.draws
            write_table(draws, Path(path).with_suffix(".draws.csv"))

    def __repr__(self) -> str:
        table = self.parameters[["parameter", "mean", "sd", "before_mean", "before_sd", "time", "unit"]]
        body = table.to_string(index=False) if len(table) else "It has no parameters."
        for name in self.memoryless:
            body += (
                f"\n{name} is independent in each slice, so it learns nothing from the other slices. "
                "If it has one value for all time, give it 'static: true'."
            )
        return f"{self.model.name}, updated. {self.failure}\n{body}"


def backpropagate(posterior: Posterior, time: Slices, count: int, seed: int) -> dict[str, Updated]:
    """See `Posterior.backpropagate`."""
    count = counted("draws", count)
    graph, solution, table = posterior.graph, posterior.solution, posterior.parameters(time)
    chosen = parameter_nodes(graph, time)
    nodes = np.array(list(chosen.values()), dtype=np.intp)
    if (lost := ~np.isfinite(table[["mean", "sd"]]).all(axis=1)).any():
        raise InputError(
            f"{table.parameter[lost.idxmax()]} has overflowed, so no model can take it. {posterior.failure}"
        )
    components, values = solution.draws(nodes, count, np.random.default_rng(seed))
    draws = pd.DataFrame(values, columns=list(chosen))
    for switch in graph.switches:
        draws[switch] = [solution.states[component][switch] for component in components]
    best = _representative(posterior, chosen, components, values)

    updated, memoryless = {}, graph.memoryless()
    for name, model in ((name, model.original) for name, model in posterior.metamodel.models.items()):
        own = draws[[f"{name}.{parameter}" for parameter in model.free]].set_axis(model.free, axis=1)
        point = {parameter: column.tolist()[best] for parameter, column in own.items()}
        inputs = [series for series in graph.shown if series.model == name and series.variable.role == "input"]
        if isinstance(model, Network):  # it must run without the metamodel, whose clock it may have borrowed
            clock = next((series.clock for series in graph.shown if series.model == name and series.clock), None)
            clock = model.time or posterior.metamodel.time or clock
            model = model.replace(time=clock, doc=f"{posterior.failure} {model.doc}".strip())
        updated[name] = Updated(
            model=model.updated(point),
            values=point,
            draws=own,
            parameters=table.loc[[graph[parameter].model == name for parameter in chosen]].reset_index(drop=True),
            inputs={series.local_name: posterior.mean(series.name) for series in inputs},
            needed=tuple(series.local_name for series in inputs if series.variable.mean is None),
            failure=posterior.failure,
            memoryless=tuple(graph[one].local_name for one in memoryless if graph[one].model == name),
        )
    return updated


def _representative(posterior: Posterior, chosen: Mapping[str, int], components: np.ndarray, values: np.ndarray) -> int:
    """The draw nearest the centre of the likeliest state of the switches, in its physical range if any is."""
    nodes, likeliest = list(chosen.values()), np.bincount(components).argmax()
    mean, sd = posterior.after.means[likeliest, nodes], posterior.after.sds[likeliest, nodes]
    with np.errstate(all="ignore"):
        distance = np.square((values - mean) / np.where(sd > 0, sd, np.inf)).sum(axis=1)
    variables = [posterior.graph[name].variable for name in chosen]
    lower, upper = (np.array([getattr(v, side) for v in variables], dtype=float) for side in ("lower", "upper"))
    outside = ((values < lower) | (values > upper)).sum(axis=1)
    return int(np.lexsort((distance, outside, components != likeliest))[0])
