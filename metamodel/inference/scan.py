"""Scans of accuracy and precision: one variable's distribution over a grid of constants.

A constant that only shifts means leaves the factorisation as it is, and the result is linear in those shifts. So the
graph is solved once for each combination of the other constants, and the rest of the grid is arithmetic. A
metamodel that is not linear is inferred anew at each point.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from metamodel.errors import InputError
from metamodel.formulas import Name, NonlinearError, evaluate, names
from metamodel.graph import Graph, Metamodel
from metamodel.inference.exact import ExactSolution
from metamodel.inference.marginals import Floats, Marginals
from metamodel.progress import progress


def scan(
    metamodel: Metamodel, variable: str | Name, over: Mapping[str | Name, ArrayLike], time: float | None
) -> xr.Dataset:
    """See `Metamodel.scan`."""
    axes = {key.name if isinstance(key, Name) else key: np.array(values, dtype=float) for key, values in over.items()}
    for name, values in axes.items():
        if values.ndim != 1 or not len(values) or not np.isfinite(values).all():
            raise InputError(f"give a list of finite values to scan {name} over.")
    graph = metamodel.with_constants({name: values[0] for name, values in axes.items()}).graph
    series, node, found = graph[variable], graph.node(variable, time), None
    if not (graph.trust or metamodel.converted):
        with suppress(NonlinearError):
            found = _exactly(graph, series.name, node, axes)
    columns, failed = found or _one_by_one(metamodel, node, axes)
    notes: dict[str, Any] = {"variable": series.name, "time": series.times[node - series.start]}
    notes |= {"units": series.variable.unit} if series.variable.unit else {}
    notes |= {"failure": "Some of these results failed their diagnostics."} if failed else {}
    return xr.Dataset({key: (tuple(axes), values) for key, values in columns.items()}, axes, notes)


def _columns(after: Marginals, before: Marginals) -> dict[str, Floats]:
    moments = {"mean": after.mean, "sd": after.sd, "before_mean": before.mean, "before_sd": before.sd}
    return moments | {"overlap": after.overlap(before)}


def _exactly(graph: Graph, name: str, node: int, axes: Mapping[str, Floats]) -> tuple[dict[str, Floats], bool]:
    (after, failed), separate = _grid(graph, node, axes, proper=True), graph.alone()
    if name in separate.downstream(separate.flat()):
        return _columns(after, Marginals(np.ones(1), after.means[:1] * np.nan, after.sds[:1] * np.nan)), failed
    return _columns(after, _grid(separate, node, axes, proper=False)[0]), failed


def _one_by_one(metamodel: Metamodel, node: int, axes: Mapping[str, Floats]) -> tuple[dict[str, Floats], bool]:
    """All take the same seed, so that neighbours differ less by chance."""
    cells, failed, shape = [], False, tuple(map(len, axes.values()))
    for values in progress(list(product(*axes.values())), "Scanning"):
        posterior = metamodel.with_constants(dict(zip(axes, map(float, values), strict=True))).infer()
        cells.append(_columns(posterior.after[node], posterior.before[node]))
        failed = failed or bool(posterior.failure)
    return {key: np.reshape([cell[key] for cell in cells], shape) for key in cells[0]}, failed


def _grid(graph: Graph, node: int, axes: Mapping[str, Floats], *, proper: bool) -> tuple[Marginals, bool]:
    """The node's distribution at each point of the grid, and whether any failed its diagnostics."""
    first, states = ExactSolution(graph, proper=proper), len(list(graph.scenarios()))
    shaping = {symbol.name for factor in graph.factors for symbol in names(factor.sd)}
    shaping |= {symbol.name for band in first.system.rows.bands for term in band.terms for symbol in names(term[1])}
    # The odds of a switch are not linear in the means, and exact evidence may hold at one point and not at the next.
    if states > 1 or first.components[0].factorisation.repeats_itself:
        shaping |= set(axes)
    shifting = [name for name in axes if name not in shaping]
    mesh = dict(zip(shifting, np.meshgrid(*(axes[name] for name in shifting), indexing="ij", sparse=True), strict=True))
    outer = {name: values for name, values in axes.items() if name in shaping}

    weights, means, sds = np.zeros((3, states, *(len(values) for values in axes.values())))
    failed = False
    for point in progress(list(np.ndindex(*map(len, outer.values()))), "Scanning"):
        here = dict(zip(outer, point, strict=True))
        constants = graph.constants | {name: float(outer[name][index]) for name, index in here.items()}
        solution = ExactSolution(replace(graph, constants=constants), proper=proper)
        failed = failed or (solution.suspect and not all(check.passed for check in solution.diagnostics))
        for state, weight in enumerate(solution.marginals.weights):
            cells = (state, *(here.get(name, slice(None)) for name in axes))
            weights[cells], sds[cells] = weight, solution.marginals.sds[state, node]
            means[cells] = solution.marginals.means[state, node] + _shifts(solution, node, mesh)
    if not np.isfinite(means).all() and not failed:
        raise InputError(
            "a mean is not a finite number somewhere in the scan. Look for a division by 0, a log or a root."
        )
    return Marginals(weights, means, sds), failed


def _shifts(solution: ExactSolution, node: int, mesh: Mapping[str, Floats]) -> Any:
    """How far the node's mean moves when the constants in `mesh` take those values."""
    if not mesh:
        return 0.0
    [component] = solution.components
    weights, total = component.factorisation.weights(node), 0.0
    for band in solution.system.rows.bands:
        if any(symbol.name in mesh for symbol in names(band.offset)):
            scope = component.scenario.constants | {"time": band.times}
            with np.errstate(all="ignore"):
                moved = evaluate(band.offset, scope | {name: values[..., None] for name, values in mesh.items()})
                change = moved - evaluate(band.offset, scope)
                total = total + change @ (weights[band.rows] if change.shape[-1] > 1 else [weights[band.rows].sum()])
    return total
