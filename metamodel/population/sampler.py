"""Sampling a population: a warm-up, then ever longer rounds until the chains agree."""

import time
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from metamodel.batches import UnkeptRunsWarning
from metamodel.batches.workers import as_executor, cores
from metamodel.calibration.likelihood import Likelihood
from metamodel.population.atlas import Charts
from metamodel.population.chains import States, joined
from metamodel.population.draws import Draws
from metamodel.population.kernel.arrays import Indices, Sketches
from metamodel.population.learning import Learned, Learner
from metamodel.population.problem import Problem
from metamodel.population.team import Team
from metamodel.progress import meter
from metamodel.sampling.rounds import SAVE_EVERY, Options, code_digest
from metamodel.store import Store, content_key

WARM_UP = 6
"""Stretches of 48 sweeps, whose draws are not kept."""
FIRST_DRAWS, MOST_DRAWS = 192, 800
ROUGHNESS = 0.02
"""A cell's approximate log likelihood must be this close to the exact one, in root mean square."""
STRETCH = 4000
"""About how many cells are swept between two looks at the progress."""


class _Stage(NamedTuple):
    """`counts`: stages done, the solver's refinements, sweeps between draws, all sweeps, runs and failed runs."""

    learned: Learned
    kept: States
    counts: Indices
    seconds: float


def _converged(drawn: Draws) -> bool:
    return all(check.passed for check in drawn.diagnostics)


def sample(
    problem: Problem,
    cells: Sequence[str],
    *,
    seed: int = 0,
    rounds: int = 12,
    minutes: float | None = None,
    executor: Any = None,
    keep: str | Path | None = None,
    label: str = "Sampling",
    start: Learned | None = None,
    enough: Callable[[Draws], bool] = _converged,
) -> Draws:
    """Sample until there are `enough` draws. With a `start` from a fit to nearly the same data, warm-up is short."""
    options = Options(seed=seed, runs=2, rounds=rounds, minutes=minutes)
    store = Store(Path(keep).expanduser().absolute()) if keep else None
    key = content_key(problem.fingerprint(), repr(seed), code_digest()) if store else ""
    stage = _restored(store.get(key)) if store else None
    with ExitStack() as stack:
        stack.enter_context(threadpool_limits(1, "blas"))
        pool = stack.enter_context(ThreadPoolExecutor(cores()))
        workers = as_executor(executor) if executor is not None and problem.courses.divisible else pool
        first = problem.changed(Likelihood.roughest if problem.courses.divisible else lambda one: one.on(executor))
        saved, warm_up = time.monotonic(), WARM_UP if start is None else 2
        show = stack.enter_context(meter(options.rounds + warm_up, label))
        while True:
            done, level = (0, 0) if stage is None else stage.counts[:2].tolist()
            current = first.finer(level)
            if stage is not None and done > warm_up:
                drawn = Draws(current, cells, stage.kept, stage.learned, done - warm_up, *stage.counts[3:].tolist())
                late = options.minutes is not None and 1.4 * stage.seconds > 60 * options.minutes
                if finished := late or drawn.rounds >= options.rounds or enough(drawn):
                    saved = -np.inf
            else:
                finished = False
            if store and stage and time.monotonic() > saved + SAVE_EVERY:
                saved = time.monotonic()
                if not store.put(key, _flattened(stage)):
                    message = f"{store.folder} cannot be written, so this fit could not be resumed."
                    warnings.warn(message, UnkeptRunsWarning, stacklevel=1)
            if finished:
                return replace(drawn, problem=drawn.problem.changed(_local)) if not problem.courses.divisible else drawn
            team = Team(workers, lambda: show(0))
            learner = Learner(current, cells, team, np.random.default_rng([options.seed, done, level]))
            stage = _next(learner, stage, start, warm_up)
            show(int(stage.counts[0]) - done)


def _local(likelihood: Likelihood) -> Likelihood:
    """An executor may be shut down before the draws are used."""
    return likelihood.on(None)


def _next(learner: Learner, stage: _Stage | None, start: Learned | None, warm_up: int) -> _Stage:
    """A round adds half as many draws as are kept, and the earliest eighth of those are dropped."""
    began, problem = time.monotonic(), learner.problem
    done, level, apart, sweeps, *counts = [0, 0, 2, 0, 0, 0] if stage is None else stage.counts.tolist()
    learned = learner.learn(stage.learned, stage.kept) if stage else start or learner.begin()
    if done < warm_up:
        learned, kept = learner.draw(learned, 16, 3, adapt=True)
        sweeps += 48
    else:
        assert stage is not None
        count = stage.kept.labels.shape[1]
        parts, left = ([], FIRST_DRAWS) if done == warm_up else ([stage.kept.at(np.s_[:, count // 8 :])], count // 2)
        sweeps += left * apart
        while left:
            learned, part = learner.draw(learned, min(left, -(-STRETCH // (apart * problem.cells))), apart)
            parts, left = [*parts, part], left - part.labels.shape[1]
        if (kept := joined(parts, axis=1)).labels.shape[1] > MOST_DRAWS:
            kept, apart = kept.at(np.s_[:, 1::2]), 2 * apart
    done += 1
    if done > 1 and problem.courses.rough and not _roughness(problem, learned.states) <= ROUGHNESS:
        done, level = min(done, warm_up), level + 1
    seconds = time.monotonic() - began + (stage.seconds if stage else 0.0)
    return _Stage(learned, kept, np.array([done, level, apart, sweeps, *(counts + learner.counts)]), seconds)


def _roughness(problem: Problem, states: States) -> float:
    chains, cells = np.indices(states.labels.shape).reshape(2, -1)
    exact = problem.changed(Likelihood.exact)
    found = exact.log_likelihood(states.points[chains, cells], cells, problem.noise(states.noise), chains)
    with np.errstate(invalid="ignore"):
        errors = (found - states.log_likelihood.ravel())[states.log_likelihood.ravel() > -np.inf]
    return float(np.sqrt(np.mean(errors**2))) if len(errors) else 0.0


def _flattened(stage: _Stage) -> dict[str, Any]:
    parts = [*stage.learned[:-1], stage.kept, (stage.learned.steps, stage.counts, stage.seconds)]
    return {f"{part}.{index}": array for part, arrays in enumerate(parts) for index, array in enumerate(arrays)}


def _restored(entry: dict[str, Any] | None) -> _Stage | None:
    if entry is None:
        return None
    kinds: list[Any] = [Charts, Charts, States, Sketches, States, States]
    *learned, kept = (
        kind(*(entry[f"{part}.{index}"] for index in range(len(kind._fields)))) for part, kind in enumerate(kinds)
    )
    steps, counts, seconds = (entry[f"{len(kinds)}.{index}"] for index in range(3))
    return _Stage(Learned._make([*learned, steps]), kept, counts, float(seconds))
