"""What a measurement should tell about: nodes, and the states of switches."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from metamodel.errors import InputError, at, unknown
from metamodel.inference import Posterior
from metamodel.inference.tables import parameter_nodes


@dataclass(frozen=True, eq=False)
class Targets:
    """The `table` has a row for each of the `nodes`, then for each of the `states`, which is 1 where it holds."""

    nodes: NDArray[np.intp]
    states: list[tuple[str, str]]
    table: pd.DataFrame


def targets(posterior: Posterior, about: Any) -> Targets:
    """A parameter is read in its last slice, and any other variable in all, unless it comes as ``(name, time)``."""
    graph, parameters = posterior.graph, parameter_nodes(posterior.graph, None)
    models = {name.partition(".")[0] for name in parameters}
    known = [*(series.name for series in graph.shown), *graph.switches, *sorted(models)]
    if about is None and not parameters:
        raise InputError("this metamodel has no parameters. Say in 'about' which variables are of interest.")

    def is_timed(item: Any) -> bool:
        """As against two names."""
        if not (isinstance(item, tuple) and len(item) == 2):
            return False
        return not _name(item[1])[:1].isidentifier() or _name(item[1]) in ("first", "last") or np.ndim(item[1]) > 0

    several = isinstance(about, list | tuple) and not is_timed(about)
    nodes, states = list[int](), list[tuple[str, str]]()
    for item in parameters if about is None else about if several else [about]:
        name, time = (_name(item[0]), item[1]) if is_timed(item) else (_name(item), None)
        with at("about"):
            if name not in known:
                raise unknown("variable, switch or model", name, known)
            if name in graph.switches:
                states += [(name, state) for state in graph.switches[name].states]
            elif name in models:
                nodes += [graph.node(own, time) for own in parameters if graph[own].model == name]
            else:
                nodes += [parameters[name]] if name in parameters and time is None else [*graph.nodes(name, time).flat]
    nodes, states = list(dict.fromkeys(nodes)), list(dict.fromkeys(states))
    rows = [(*_described(posterior, node), float(posterior.after.sd[node])) for node in nodes]
    for switch, state in states:
        chance = posterior.probabilities(switch)[state]
        rows.append((f"{switch} = {state}", switch, "", np.sqrt(max(0.0, chance * (1 - chance)))))
    table = pd.DataFrame(rows, columns=["target", "variable", "unit", "sd"])
    for name in table.target[~np.isfinite(table.sd.astype(float))][:1]:
        raise InputError(f"{name} is no number in this posterior. Leave it out.", ("about",))
    if not (table.sd > 0).any():
        raise InputError("nothing here is uncertain, so there is nothing to learn. Name other variables.", ("about",))
    return Targets(np.array(nodes, np.intp), states, table)


def _name(item: Any) -> str:
    return str(getattr(item, "name", item)).replace("`", "")


def _described(posterior: Posterior, node: int) -> tuple[str, str, str]:
    series = next(series for series in posterior.graph.shown if node < series.nodes.stop)
    return series.at(node - series.start), series.name, series.variable.unit or ""
