"""When a variable may go without a prior."""

from collections.abc import Sequence

import numpy as np

from metamodel.errors import InputError
from metamodel.graph import Factor, Graph
from metamodel.inference.exact.system import Factorisation


def check_flat_priors(graph: Graph, states: Sequence[Factorisation]) -> None:
    """Refuse a flat prior that leaves the posterior undefined or arbitrary, in these states of the switches."""
    system = states[0].system
    for state in states:
        if (node := state.undetermined) is not None:
            raise InputError(
                f"nothing determines {graph.describe(node)}. Give it a mean and an sd, drive or set it, "
                "or let it agree with a variable that has a distribution.",
                graph.factors[system.rows.band_of(node)].origin.place,
            )
    agreements = agreements_of_flat(graph)
    if len(states) > 1 and _jacobians_differ(graph, states, agreements):
        raise InputError(
            f"{' or '.join(system.flat)} has no prior, and the states of {' or '.join(graph.switches)} scale it "
            "differently, which would decide between them with no evidence. Give that input a prior (a mean and an "
            "sd), or give the switch a value.",
            graph.conditionals(system.flat[0])[0].origin.place,
        )


def agreements_of_flat(graph: Graph) -> set[Factor]:
    """The terms of the agreements that the variables with no prior are in. One that is in none is refused."""
    agreements = {name: graph.agreements(name) for name in graph.flat()}
    for name, factors in agreements.items():
        if not factors and not graph[name].hidden:
            raise InputError(
                f"{name} has no prior, and no coupler gives it values. Give it a prior (a mean and an sd), drive or "
                "set it, or put it in an agree.",
                graph.conditionals(name)[0].origin.place,
            )
    return {factor for factors in agreements.values() for factor in factors}


def _jacobians_differ(graph: Graph, states: Sequence[Factorisation], agreements: set[Factor]) -> bool:
    """A prior that is flat in u weighs a state in which k*u is fixed by 1/k, in every slice.

    Where its own agreements fix u they serve as its prior, and other observations of k*u are fair evidence on k.
    """
    rows = states[0].rows
    others = np.zeros(rows.count, bool)
    for factor, band in zip(graph.factors, rows.bands, strict=True):
        others[band.rows] = not factor.target and factor not in agreements
    agreed = [state.without(others) for state in states]
    fixing = agreed if all(state.undetermined is None for state in agreed) else states
    return bool(np.ptp([state.log_jacobian for state in fixing]) > 1e-6)
