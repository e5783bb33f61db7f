"""The simplest kind that is good enough."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from threadpoolctl import threadpool_limits

from metamodel import plugins
from metamodel.conversion.kind import Kind
from metamodel.conversion.learned import Learned, ranges
from metamodel.conversion.task import Runs, Task
from metamodel.errors import InputError
from metamodel.progress import progress

HELD_OUT, MOST_HELD_OUT = 0.2, 48
AS_GOOD = 0.03
"""Where none is within the tolerance, a simpler kind is kept if its log score is this near the best."""


def is_tried_unasked(name: str) -> bool:
    """Another package's kind that learns nothing would be taken without a rival, so it has to be named."""
    kind = plugins.load("surrogates", name)
    return bool(kind.rank < math.inf and (kind.learned or plugins.is_built_in("surrogates", name)))


def candidates(task: Task, named: str | None) -> list[str]:
    """The kinds that can do the task, simplest first."""
    kinds: dict[str, Kind] = {}
    objections: dict[str, str] = {}
    for name in [named] if named else plugins.installed("surrogates"):
        try:
            kind = plugins.load("surrogates", name)
            if named or is_tried_unasked(name):
                with plugins.blamed("surrogates", name, "objection"):
                    kinds[name] = kind()
                    objections[name] = str(kinds[name].objection(task) or "")
        except plugins.PluginError as error:  # it stops only those who ask for it
            if named:
                raise
            plugins.warn(error)
    if all(objections.values()):
        reasons = " ".join(f"{name}: {objection.rstrip('.')}." for name, objection in objections.items())
        subject = "that kind of surrogate cannot" if named else "no kind of surrogate can"
        raise InputError(f"{subject} stand for {task.model.name}. {reasons}")
    return sorted((name for name, objection in objections.items() if not objection), key=lambda name: kinds[name].rank)


def fitted(task: Task, runs: Runs, method: str, tolerance: Mapping[str, float], rng: np.random.Generator) -> Learned:
    """One kind, on all the runs."""
    task = task.over(runs)
    # BLAS rounds differently on each number of threads, and the fit would then depend on the cores.
    with threadpool_limits(1, "blas"), plugins.blamed("surrogates", method, "fit"):
        return Learned(task, runs, method, plugins.load("surrogates", method)().fit(task, runs, tolerance, rng))


def is_within(learned: Learned, tolerance: Mapping[str, float]) -> bool:
    """Whether every output's held-out error is."""
    return all(learned.scores[name].error * size <= tolerance[name] for name, size in ranges(learned.runs).items())


def choose(
    task: Task, runs: Runs, methods: Sequence[str], tolerance: Mapping[str, float], rng: np.random.Generator
) -> Learned:
    """Score each on runs in focus that it has not seen, and fit the one that is chosen to all.

    If a plugin breaks, the result is what the others give without it.
    """
    start = rng.bit_generator.state
    try:
        return _choose(task, runs, methods, tolerance, rng)
    except plugins.PluginError as error:
        if error.name not in methods or len(methods) == 1:
            raise
        plugins.warn(error)
        rng.bit_generator.state = start
        return choose(task, runs, [method for method in methods if method != error.name], tolerance, rng)


def _choose(
    task: Task, runs: Runs, methods: Sequence[str], tolerance: Mapping[str, float], rng: np.random.Generator
) -> Learned:
    focus = rng.permutation(np.flatnonzero(runs.focus))
    held = np.isin(np.arange(len(runs)), focus[: min(MOST_HELD_OUT, max(2, round(HELD_OUT * len(focus))))])
    tried: list[Learned] = []
    for method in progress(methods, f"Fitting surrogates of {task.model.name}"):
        one = fitted(task.over(runs), runs[~held], method, tolerance, rng)
        with plugins.blamed("surrogates", method, "its network"):
            tried.append(one := one.scored(one.score(runs[held], tolerance)))
        if is_within(one, tolerance):
            tried = [one]
            break
    marks = np.nan_to_num([np.mean([score.log_score for score in one.scores.values()]) for one in tried], nan=-np.inf)
    best = tried[int((marks >= marks.max() - AS_GOOD).argmax())]
    return fitted(task, runs, best.method, tolerance, rng).scored(best.scores)
