"""Sampling a population: a warm-up, then ever longer rounds until the chains agree."""

import time
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from metamodel.batches import UnkeptRunsWarning
from metamodel.batches.workers import as_executor, cores
from metamodel.calibration.likelihood import Likelihood
from metamodel.population.atlas import Charts
from metamodel.population.chains import States, joined
from metamodel.population.draws import Draws
from metamodel.population.kernel.arrays import Sketches
from metamodel.population.learning import FEW_CELLS, Learned, Learner
from metamodel.population.problem import Problem
from metamodel.population.team import Team
from metamodel.progress import meter
from metamodel.sampling.rounds import SAVE_EVERY, Options, code_digest
from metamodel.store import Store, content_key

CALM, LONGEST_WARM_UP = 4, 16
"""Warm-up goes in stretches, until so many in a row have found nothing better."""
ROUNDS, BUDGET = 12, 10**7
"""Unless the rounds are given, there are at most so many, and none that would exceed so many sweeps times cells."""
FIRST_DRAWS, MOST_DRAWS = 256, 800
ROUGHNESS = 0.02
"""A cell's approximate log likelihood must be this close to the exact one, in root mean square."""
STUCK = 1.5
"""With a gap this large, the atlas is mended at once and not when the round ends."""
STRETCH = 5000
"""About how many cells a chain sweeps between two looks at the progress."""


@dataclass(frozen=True)
class _Tally:
    stages: int = 0
    calm: int = 0
    rounds: int = 0
    kept_rounds: int = 0
    """Those since the last warm-up."""
    refinements: int = 0
    """Of the solver's tolerance."""
    apart: int = 3
    sweeps: int = 0
    evaluations: int = 0
    failures: int = 0
    seconds: float = 0.0


@dataclass(frozen=True)
class _Stage:
    learned: Learned
    kept: States
    tally: _Tally


def _converged(drawn: Draws) -> bool:
    return all(check.passed for check in drawn.diagnostics)


def sample(
    problem: Problem,
    cells: Sequence[str],
    *,
    seed: int = 0,
    rounds: int | None = None,
    minutes: float | None = None,
    executor: Any = None,
    keep: str | Path | None = None,
    label: str = "Sampling",
    start: Learned | None = None,
    enough: Callable[[Draws], bool] = _converged,
) -> Draws:
    """Sample until there are `enough` draws. With a `start` from a fit to nearly the same data, warm-up is short."""
    options = Options(seed=seed, runs=2, rounds=ROUNDS if rounds is None else rounds, minutes=minutes)
    divisible = problem.courses.divisible
    store = Store(Path(keep).expanduser().absolute()) if keep else None
    key = content_key(problem.fingerprint(), repr(seed), code_digest()) if store else ""
    stage, saved = _restored(store.get(key)) if store else None, time.monotonic()
    problem = problem.changed(Likelihood.roughest) if divisible else problem
    running = problem if divisible else problem.changed(lambda one: one.on(executor))
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(cores()) as pool, meter(1000, label) as show:
        team, shown = Team(as_executor(executor) if executor is not None and divisible else pool, lambda: show(0)), 0
        while True:
            tally, result = stage.tally if stage else _Tally(), None
            late = options.minutes is not None and 1.4 * tally.seconds > 60 * options.minutes
            late |= rounds is None and 1.5 * tally.sweeps * problem.cells > BUDGET
            if stage and tally.rounds:
                counts = tally.rounds, tally.sweeps, tally.evaluations, tally.failures
                drawn = Draws(problem.finer(tally.refinements), cells, stage.kept, stage.learned, *counts)
                if late or tally.rounds >= options.rounds or (tally.kept_rounds and enough(drawn)):
                    result = drawn
            if store and stage and (result or time.monotonic() > saved + SAVE_EVERY):
                saved = time.monotonic()
                if not store.put(key, _flattened(stage)):
                    message = f"{store.folder} cannot be written, so this fit could not be resumed."
                    warnings.warn(message, UnkeptRunsWarning, stacklevel=1)
            if result:
                return result
            rng = np.random.default_rng([options.seed, tally.stages])
            learner = Learner(running.finer(tally.refinements), cells, team, rng)
            stage = _next(learner, stage or _first(learner, start), late)
            # How many rounds it will take is not known, so the bar closes a share of what is left.
            show(gain := (1000 - shown) // 8)
            shown += gain


def _first(learner: Learner, start: Learned | None) -> _Stage:
    began, learned = time.monotonic(), start or learner.begin()
    tally = _Tally(stages=LONGEST_WARM_UP - 4, calm=CALM - 2) if start else _Tally(seconds=time.monotonic() - began)
    return _Stage(learned, learned.states.at(np.s_[:, None]), tally)


def _next(learner: Learner, stage: _Stage, late: bool) -> _Stage:
    """A stretch of warm-up or a round, and then learning from it."""
    began, problem, learned, tally = time.monotonic(), learner.problem, stage.learned, stage.tally
    if tally.calm < CALM and tally.stages < LONGEST_WARM_UP and not late:
        learned, kept = learner.draw(learned, 16, apart := min(3 + tally.stages, 12), adapt=True)
        tally = replace(tally, sweeps=tally.sweeps + 16 * apart)
        if tally.stages:
            learned, kept = learner.without_laggards(learned, kept)
    else:
        learned, kept, tally = _round(learner, learned, stage.kept, tally)
    if problem.courses.rough and not _roughness(problem, learned.states) <= ROUGHNESS:
        tally = replace(tally, refinements=tally.refinements + 1, calm=min(tally.calm, CALM - 2), kept_rounds=0)
        learner.problem = problem.finer(1)
    search, restart = tally.stages < 6 or tally.stages % 3 == 0, tally.stages > 0 and not tally.kept_rounds
    was_led, learned = learned.lead > 1, learner.learn(learned, kept, search, restart)
    if learned.lead > 1 and (was_led or not tally.kept_rounds):
        tally = replace(tally, calm=0, kept_rounds=0)
    else:
        tally = replace(
            tally, calm=tally.calm + 1 if learned.gap <= 1 or tally.rounds else min(tally.calm + 1, CALM - 2)
        )
    tally = replace(
        tally,
        stages=tally.stages + 1,
        evaluations=tally.evaluations + int(learner.counts[0]),
        failures=tally.failures + int(learner.counts[1]),
        seconds=tally.seconds + time.monotonic() - began,
    )
    return _Stage(learned, kept, tally)


def _round(learner: Learner, learned: Learned, kept: States, tally: _Tally) -> tuple[Learned, States, _Tally]:
    """Add three quarters as many draws as are kept, and drop the earliest quarter of those."""
    count, apart = kept.labels.shape[1], tally.apart
    parts, left = ([kept.at(np.s_[:, count // 4 :])], count * 3 // 4) if tally.kept_rounds else ([], FIRST_DRAWS)
    sweeps = tally.sweeps + left * apart
    while left:
        learned, part = learner.draw(learned, min(left, -(-STRETCH // (apart * learner.problem.cells))), apart)
        parts, left = [*parts, part], left - part.labels.shape[1]
        if left and learner.problem.cells <= FEW_CELLS and learner.gap(learned, part) > STUCK:
            learned = learner.learn(learned, joined([*parts, *[part] * len(parts)], axis=1), search=False)
    if (kept := joined(parts, axis=1)).labels.shape[1] > MOST_DRAWS:
        kept, apart = kept.at(np.s_[:, 1::2]), 2 * apart
    return (
        learned,
        kept,
        replace(tally, rounds=tally.rounds + 1, kept_rounds=tally.kept_rounds + 1, apart=apart, sweeps=sweeps),
    )


def _roughness(problem: Problem, states: States) -> float:
    chains, cells = np.nonzero(states.log_likelihood > -np.inf)
    exact = problem.changed(Likelihood.exact)
    found = exact.log_likelihood(states.points[chains, cells], cells, problem.noise(states.noise), chains)
    return float(np.sqrt(((found - states.log_likelihood[chains, cells]) ** 2).sum() / max(1, len(found))))


_KINDS: list[Any] = [Charts, Charts, States, Sketches, States, States]


def _flattened(stage: _Stage) -> dict[str, Any]:
    parts = enumerate([*stage.learned[:5], stage.kept])
    arrays = {f"{part}.{name}": array for part, own in parts for name, array in own._asdict().items()}  # type: ignore[attr-defined]
    return (
        arrays
        | vars(stage.tally)
        | {"steps": stage.learned.steps, "lead": stage.learned.lead, "gap": stage.learned.gap}
    )


def _restored(entry: dict[str, Any] | None) -> _Stage | None:
    if entry is None:
        return None
    *learned, kept = (kind._make(entry[f"{part}.{name}"] for name in kind._fields) for part, kind in enumerate(_KINDS))
    tally = _Tally(*(entry[field.name].item() for field in fields(_Tally)))
    return _Stage(Learned._make([*learned, entry["steps"], float(entry["lead"]), float(entry["gap"])]), kept, tally)
