"""One grossly wrong data set can drag a nonlinear metamodel so far that its tangent blames something else."""

from copy import copy
from dataclasses import replace

from metamodel.conflicts.verdicts import run_tests
from metamodel.diagnosis.faults import Fault
from metamodel.diagnosis.layout import Part
from metamodel.diagnosis.search import Cause, Search
from metamodel.inference.nonlinear.linearised import linearised
from metamodel.inference.nonlinear.solution import DrawnSolution
from metamodel.inference.solution import Solution
from metamodel.progress import progress

GROSS = 200.0
"""The misfit, in squared sds, above which the tangent is in doubt."""
MOST_TANGENTS = 3


def straightened(search: Search, solution: Solution) -> list[Cause]:
    """The search's causes, or one in their place if the tangent that is taken without some data shows no conflict."""
    causes, trials, tests = search.causes, search.trials, search.tests
    if not (causes and isinstance(solution, DrawnSolution)):
        return causes
    if trials.gain(fault for cause in causes for fault in cause.faults[:1]).statistic < GROSS:
        return causes
    named = {fault.part for fault in causes[0].faults} if len(causes) == 1 else set()
    removals = (fault for fault in search.pool if (fault.part.kind, fault.form) == ("data set", "removed"))
    gains = {fault: trials.gain([fault]) for fault in removals if fault.part not in named}
    tried = sorted(gains, key=lambda fault: -gains[fault].statistic / gains[fault].freedom)[:MOST_TANGENTS]
    found = [one for one in progress(tried, "Leaving out each data set") if _resolves(one.part, solution, tests.level)]
    if not found:
        return causes
    # Whatever only these data speak about could be wrong in their place, so the other suspects stay.
    faults: dict[Part, Fault] = {}
    for fault in (*found, *(fault for cause in causes for fault in cause.faults)):
        faults.setdefault(fault.part, fault)
    signs = [group for group in tests.ranked if group.origin.place[:2] == found[0].part.place]
    return [Cause(list(faults.values()), [], signs, tests.failed)]


def _resolves(data: Part, solution: DrawnSolution, level: float) -> bool:
    without = copy(solution)
    kept = (factor for factor in solution.graph.factors if factor.target or factor.origin.place[:2] != data.place)
    without.graph = replace(solution.graph, factors=tuple(kept))
    graph = linearised(without)
    return not run_tests(graph, next(graph.scenarios()), level).failed
