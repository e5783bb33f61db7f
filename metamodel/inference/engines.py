"""The choice of an engine."""

from metamodel.errors import unknown
from metamodel.formulas import NonlinearError
from metamodel.graph import Graph
from metamodel.inference.exact.flat import agreements_of_flat
from metamodel.inference.solution import Solution
from metamodel.inference.sparse import solve_exactly

ENGINES = ("exact", "linearised", "sampled")


def solve(graph: Graph, seed: int = 0, engine: str | None = None, *, rough: bool = False) -> Solution:
    """By the cheapest engine that is right for the graph, starting at a named one. A `rough` one gives up early."""
    if engine not in (None, *ENGINES):
        raise unknown("engine", str(engine), ENGINES)
    if graph.trust:
        from metamodel.inference.staged import solve_staged

        return solve_staged(graph, seed)
    if engine in (None, "exact"):
        try:
            return solve_exactly(graph)
        except NonlinearError:
            if engine:
                raise
    from metamodel.inference.nonlinear.engines import solve_nonlinear
    from metamodel.inference.widths import normalised

    agreements_of_flat(graph)
    graph, checks = normalised(graph)
    solution = solve_nonlinear(graph, seed, engine, rough=rough)
    solution.diagnostics += checks
    return solution
