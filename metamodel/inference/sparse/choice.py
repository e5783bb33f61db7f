"""The choice between the exact engine's two routes: by slices, or by dissection."""

import math

import numpy as np

from metamodel.errors import InputError
from metamodel.graph import Graph
from metamodel.inference.exact import ExactSolution
from metamodel.inference.exact.flat import agreements_of_flat
from metamodel.inference.sparse.dissection import Unsuited
from metamodel.inference.sparse.equations import Equations
from metamodel.inference.sparse.solution import ACCURACY, SparseSolution
from metamodel.inference.sparse.width import work_by_slices

FEWEST_SERIES, WIDE = 64, 1_000_000_000
"""With fewer variables or less `work` than this, a few seconds' worth, a graph is always taken by slices."""
FRONT_WORK, CUBE_WORK = 50_000, 0.1
"""What each front costs in those units, and each unit of the cube of its width."""


def solve_exactly(graph: Graph, *, proper: bool = True) -> ExactSolution | SparseSolution:
    """By dissection if that is cheaper and as accurate. See `ExactSolution` for `proper`."""
    if len(graph.series) < FEWEST_SERIES or (work := work_by_slices(graph)) < WIDE:
        return ExactSolution(graph, proper=proper)
    rough, reason = None, ""
    try:
        rough = dissected(graph, work, proper=proper)
        if rough.error <= ACCURACY:
            return rough
        reason = "its numbers overflow"
    except Unsuited as error:
        reason = str(error)
    try:
        return ExactSolution(graph, proper=proper)
    except InputError as error:
        if "from slice to slice" not in error.message:
            raise
        if rough and math.isfinite(rough.error):  # its diagnostic says how good it is
            return rough
        raise InputError(f"{error.message} A sparse factorisation cannot take its place, since {reason}.") from None


def dissected(graph: Graph, allowed: float = math.inf, *, proper: bool = True) -> SparseSolution:
    """The solution by dissection, unless the graph is `Unsuited` or it takes more work than is `allowed`."""
    scenario, *others = graph.scenarios()
    if others:
        raise Unsuited("some switch has no value")
    if any(factor.prior or factor.noise != "normal" or factor.power != 1 for factor in graph.factors):
        raise Unsuited("some factor is not normal")
    equations = Equations(graph, scenario)
    if sum(FRONT_WORK + CUBE_WORK * len(front.columns) ** 3 for front in equations.fronts) > allowed:
        raise Unsuited("it would be slower still")
    if proper:
        agreements_of_flat(graph)
    elif equations.rows.count == equations.rows.nodes:  # with no observations, flat priors touch only what is undefined
        equations.sds = np.where(np.isinf(equations.sds), 1.0, equations.sds)
    return SparseSolution(equations, scenario.states)
