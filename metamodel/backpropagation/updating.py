"""From a posterior to the updated models, all at one joint draw."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from metamodel.backpropagation import simulators
from metamodel.backpropagation.updated import Updated
from metamodel.errors import InputError
from metamodel.graph import Series
from metamodel.inference import Posterior
from metamodel.inference.labels import all_nodes
from metamodel.inference.marginals import Floats, quietly
from metamodel.inference.representative import representative
from metamodel.inference.restated import Restated
from metamodel.inference.solution import counted
from metamodel.inference.tables import Slices, parameter_nodes
from metamodel.input_models import InputModel
from metamodel.input_models.simulator import Simulator
from metamodel.networks import Network

if TYPE_CHECKING:
    from metamodel.backpropagation.fit import Fit


def backpropagate(
    posterior: Posterior, time: Slices, count: int, seed: int, fits: dict[Any, Fit]
) -> dict[str, Updated]:
    """See `Posterior.backpropagate`. The `fits` are kept there, so that no model runs twice for the same one."""
    count, graph, table = counted("draws", count), posterior.graph, posterior.parameters(time)
    if (lost := ~np.isfinite(table[["mean", "sd"]]).all(axis=1)).any():
        raise InputError(
            f"{table.parameter[lost.idxmax()]} has overflowed, so no model can take it. {posterior.failure}"
        )
    sample, updated, memoryless = _Sample(posterior, parameter_nodes(graph, time), count, seed), {}, graph.memoryless()
    for name, model in ((name, model.original) for name, model in posterior.metamodel.models.items()):
        fixed = [s.local_name for s in sample.supplied if isinstance(model, Simulator) and s.model == name]
        chosen = [*model.free, *(one for one in fixed if one in getattr(model, "parameters", ()))]
        draws = sample.table[[f"{name}.{parameter}" for parameter in chosen]].set_axis(chosen, axis=1)
        point = {parameter: column.tolist()[sample.best] for parameter, column in draws.items()}
        inputs = [series for series in graph.shown if series.model == name and series.variable.role == "input"]
        updated[name] = Updated(
            model=_on_its_own(posterior, model).updated(point),
            values=point,
            draws=draws,
            parameters=table.loc[[graph[one].model == name for one in table.parameter]].reset_index(drop=True),
            inputs={series.local_name: posterior.mean(series.name) for series in inputs},
            needed=tuple(series.local_name for series in inputs if series.variable.mean is None),
            failure=posterior.failure,
            memoryless=tuple(graph[one].local_name for one in memoryless if graph[one].model == name),
        )
        if isinstance(model, Simulator):
            updated[name] = replace(updated[name], **sample.inputs(model), rerun=sample.fit(model, fits))
    return updated


def _on_its_own(posterior: Posterior, model: InputModel) -> InputModel:
    """It must run without the metamodel, whose clock it may have borrowed."""
    shown, changes = posterior.graph.shown, dict[str, Any]()
    clock = next((series.clock for series in shown if series.model == model.name and series.clock), None)
    if isinstance(model, Network):
        changes["time"] = model.time or posterior.metamodel.time or clock
    elif isinstance(model, Simulator) and clock and model.times is None:
        changes["times"] = tuple(clock.times.tolist())
    if posterior.failure:
        changes["doc"] = f"{posterior.failure} {model.doc}".strip()
    return model.replace(**changes) if changes else model


class _Sample:
    """Joint draws of the `chosen` nodes and, if some models run, of every shown node of the fitted graph."""

    def __init__(self, posterior: Posterior, chosen: dict[str, int], count: int, seed: int) -> None:
        self.posterior, self.seed, solution = posterior, seed, posterior.fitted
        self.graph, running = (graph := solution.graph), posterior.metamodel.converted
        self._inputs = [series for series in graph.shown if series.model in running and series.variable.role == "input"]
        self.supplied = [series for series in self._inputs if simulators.is_supplied(graph, series)]
        nodes = drawn = np.array(list(chosen.values()), dtype=np.intp)
        if isinstance(posterior.solution, Restated):
            nodes, drawn = posterior.solution.nodes[nodes], all_nodes(graph.shown)
        components, self._values = solution.draws(drawn, count, np.random.default_rng(seed))
        self._drawn, values = drawn, self._values[:, drawn.searchsorted(nodes)]
        self.table = pd.DataFrame(values, columns=list(chosen))
        for switch in graph.switches:
            self.table[switch] = [solution.states[component][switch] for component in components]
        for series in self.supplied:
            self.table[series.name] = self._of(series).mean(axis=1)
        self.best = self._representative(chosen, components, values)
        self._states = solution.states[components[self.best]]

    def _of(self, series: Series) -> Floats:
        return self._values[:, (start := self._drawn.searchsorted(series.start)) : start + series.count]

    @quietly
    def _representative(self, chosen: dict[str, int], components: NDArray[np.intp], values: Floats) -> int:
        """The draw at the centre of the likeliest state of the switches, in its physical range if any is."""
        nodes, likeliest, after = list(chosen.values()), np.bincount(components).argmax(), self.posterior.after
        variables = [self.graph[name].variable for name in chosen]
        lower, upper = (np.array([getattr(v, side) for v in variables], dtype=float) for side in ("lower", "upper"))
        outside = np.where(components == likeliest, ((values < lower) | (values > upper)).sum(axis=1), np.inf)
        rows = np.flatnonzero(outside == outside.min())
        if after.is_drawn or self.supplied:
            features = self.table[[*chosen, *(series.name for series in self.supplied)]].to_numpy(float)
            return int(rows[representative(features[rows])])
        mean, sd = after.means[likeliest, nodes], after.sds[likeliest, nodes]
        return int(rows[np.square((values[rows] - mean) / np.where(sd > 0, sd, np.inf)).sum(axis=1).argmin()])

    def inputs(self, model: Simulator) -> dict[str, Any]:
        """The fields of `Updated` that hold a running model's inputs."""
        own = {s.local_name: s for s in self._inputs if s.model == model.name and s.local_name in model.inputs}
        needed = tuple(name for name, series in own.items() if series in self.supplied)
        return {
            "inputs": {name: simulators.course(series, self._of(series)[self.best]) for name, series in own.items()},
            "needed": needed,
            "signals": {name: simulators.signal(model, own[name], self._of(own[name])) for name in needed},
        }

    def fit(self, model: Simulator, kept: dict[Any, Fit]) -> Fit | None:
        """None if the model cannot run, or no evidence is on its outputs."""
        from metamodel.backpropagation.fit import Fit
        from metamodel.conversion.running import can_run

        if not (can_run(model) and self.posterior.metamodel.parts[model.name].task.outputs):
            return None
        values = np.full(self.graph.size, np.nan)
        values[self._drawn] = self._values[self.best]
        if (key := (model.name, self.seed, values.tobytes())) not in kept:
            kept[key] = Fit(self.posterior, model.name, values, self._states, self.seed)
        return kept[key] if kept[key].evidence else None
