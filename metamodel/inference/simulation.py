"""Running a network alone."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from metamodel.errors import InputError
from metamodel.formulas import NonlinearError
from metamodel.graph import Graph, Metamodel
from metamodel.graph.readings import readings
from metamodel.inference.exact import ExactSolution
from metamodel.inference.labels import all_nodes, labelled
from metamodel.inference.marginals import Floats
from metamodel.inference.solution import counted
from metamodel.networks import Network
from metamodel.progress import progress


def with_inputs(network: Network, inputs: Mapping[str, Any]) -> Metamodel:
    """The network alone, with some variables set to given values."""
    couplers = [{"kind": "set", "target": network[name], **readings(data)} for name, data in inputs.items()]
    return Metamodel([network], name=network.name, couplers=couplers)


def simulate(
    network: Network, parameters: Mapping[str, ArrayLike], inputs: Mapping[str, Any], runs: int | None, seed: int
) -> xr.Dataset:
    """See `InputModel.simulate`. Each run has its own noise, and draws the parameters that are not given."""
    runs = None if runs is None else counted("runs", runs)
    lengths = {np.size(values) for values in parameters.values() if np.ndim(values)} | ({runs} if runs else set())
    if len(lengths) > 1:
        raise InputError(
            f"the numbers of runs differ ({sorted(lengths)}). Give each parameter one value, or one a run."
        )
    runs = lengths.pop() if lengths else 1
    given = {name: np.broadcast_to(np.ravel(values), runs) for name, values in parameters.items()}
    numbers = {name: values for name, values in given.items() if name not in network.switches}
    for name, column in numbers.items():
        if column.dtype.kind not in "iuf" or not np.isfinite(column).all():
            raise InputError(
                f"the parameter {name} needs finite numbers in its own unit, but got {parameters[name]!r:.60}."
            )
    switches = [name for name in network.switches if name in given]

    rng, zeroed = np.random.default_rng(seed), with_inputs(network.updated(dict.fromkeys(numbers, 0.0)), inputs)
    states = list(zip(*(given[name].tolist() for name in switches), strict=True)) or [()] * runs
    values = np.empty((runs, zeroed.graph.size))
    for own in dict.fromkeys(states):
        graph = zeroed.given({network[name]: state for name, state in zip(switches, own, strict=True)}).graph
        rows = np.flatnonzero([one == own for one in states])
        columns = {network[name].name: column[rows].astype(float) for name, column in numbers.items()}
        try:
            values[rows] = _linear(graph, columns, len(rows), rng)
        except NonlinearError:
            values[rows] = _nonlinear(graph, columns, len(rows), rng)
    shown = zeroed.graph.shown
    result = labelled(zeroed.graph, shown, values[:, all_nodes(shown)], {"run": np.arange(runs)})
    # A variable called time or run keeps its model's name in front, to tell it from the dimension.
    return result.rename({s.name: s.local_name for s in shown if s.local_name not in result.dims})


def _linear(graph: Graph, given: Mapping[str, Floats], runs: int, rng: np.random.Generator) -> Floats:
    solution, rows, values = ExactSolution(graph), [graph.node(name) for name in given], []
    for run in progress(range(runs), "Simulating"):
        component = solution.components[rng.choice(len(solution.components), p=solution.marginals.weights)]
        offsets = component.offsets.copy()
        offsets[rows] = [column[run] for column in given.values()]
        values.append(component.factorisation.draw(offsets, rng))
    return np.array(values)


def _nonlinear(graph: Graph, given: Mapping[str, Floats], runs: int, rng: np.random.Generator) -> Floats:
    from metamodel.inference.nonlinear.conditional import Conditional

    for name in (graph[name].local_name for name in graph.flat()):
        raise InputError(f"the input {name} has no values. Give them as inputs={{{name!r}: ...}}.")
    conditional = Conditional(graph, given)
    return conditional.draw(
        {**given, **conditional.prior_draws(runs, rng)}, rng, np.arange(graph.size), sets=runs
    ).values
