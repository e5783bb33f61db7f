"""Finding the states that can fall to almost nothing and then multiply again, as a virus or a tumour does.

An error that is negligible while such a state is small grows back with it, so its accuracy has to stay relative.
"""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from metamodel.compiled.tape import Tape

_KEEP_ZERO = ("+", "negative", "abs", "sqrt", "sin", "tan", "sinh", "tanh", "asin", "atan", "max", "min")


def regrowing(
    tape: Tape, states: Sequence[int], rates: Sequence[int], jacobian: Sequence[Mapping[int, int]], phase: int
) -> list[bool]:
    """Those in a loop whose rates all vanish when they do, unless the loop is linear with constant coefficients."""
    edges = np.array([(i, j) for i, row in enumerate(jacobian) for j in row], dtype=int).reshape(-1, 2)
    _, loops = connected_components(coo_array((np.ones(len(edges)), edges.T), (len(rates),) * 2), connection="strong")
    found = [False] * len(rates)
    for loop in np.unique(loops):
        members = set(np.flatnonzero(loops == loop).tolist())
        nodes, count = tape.reachable(rates[i] for i in members), 0
        while len(members) != count:
            zeros, count = _vanishing(tape, nodes, {states[i] for i in members}), len(members)
            members = {i for i in members if rates[i] in zeros}
        slopes = tape.reachable(slope for i in members for j, slope in jacobian[i].items() if j in members)
        for i in members if any(tape.varies[node] or node == phase for node in slopes) else ():
            found[i] = True
    return found


def _vanishing(tape: Tape, nodes: Sequence[int], loads: Collection[int]) -> set[int]:
    zeros = {tape.zero, *loads}
    for node in nodes:
        operation, parts = tape.nodes[node][0], [argument in zeros for argument in tape.arguments(node)]
        if (
            (operation == "*" and any(parts))
            or (operation in ("/", "^") and parts[0])
            or (operation == "where" and all(parts[1:]))
            or (operation in _KEEP_ZERO and all(parts))
        ):
            zeros.add(node)
    return zeros
