"""Independent runs of a sampler, repeated with twice the effort until they agree."""

import threading
import time
import warnings
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, Executor, ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field
from threadpoolctl import threadpool_limits

from metamodel import plugins
from metamodel.batches import UnkeptRunsWarning
from metamodel.batches.fingerprint import file_digests
from metamodel.batches.runner import STOP
from metamodel.batches.workers import as_executor, cores, slots
from metamodel.diagnostics import Diagnostic
from metamodel.errors import at
from metamodel.priors.base import Floats
from metamodel.progress import meter
from metamodel.sampling.agreement import agreement, convergence, pooled_evidence, widths_agree
from metamodel.sampling.density import Density
from metamodel.sampling.sampler import Sampler, State
from metamodel.sampling.space import Space
from metamodel.sampling.target import Target
from metamodel.spec import Real, Spec, Whole
from metamodel.store import Store, content_key

SAVE_EVERY = 20.0
"""Seconds between the checkpoints of a run."""
CHECKED_DRAWS, ROUGHNESS = 200, 0.05
"""An approximate log likelihood must be this close to the exact one, in root mean square over that many draws."""


@dataclass(frozen=True, eq=False)
class Sample:
    """Draws by run, draw and coordinate, from the last round. The counts are those of all rounds."""

    space: Space
    draws: Floats
    log_likelihood: Floats
    evidence_by_run: Floats | None
    checks: list[Diagnostic]
    engine: str
    rounds: int
    evaluations: int
    failures: int

    @cached_property
    def convergence(self) -> tuple[Floats, Floats]:
        """The R-hat and the effective number of draws of each coordinate, and last of the log likelihood."""
        return convergence(np.concatenate([self.draws, self.log_likelihood[..., None]], axis=-1))

    @cached_property
    def diagnostics(self) -> list[Diagnostic]:
        names = [*self.space.names, "the log likelihood"]
        return agreement(names, *self.convergence, self.evidence_by_run) + self.checks

    @property
    def log_evidence(self) -> float | None:
        return None if self.evidence_by_run is None else pooled_evidence(self.evidence_by_run)[0]


class Options(Spec):
    """Those of `sample`, checked."""

    seed: Whole = Field(ge=0)
    runs: Whole = Field(ge=2, le=1000)
    rounds: Whole = Field(ge=1, le=30)
    minutes: Real | None = Field(gt=0)


def sample(
    target: Target,
    sampler: Sampler | str = "smc",
    *,
    seed: int = 0,
    runs: int = 4,
    rounds: int = 6,
    minutes: float | None = None,
    executor: Any = None,
    keep: str | Path | None = None,
    label: str = "Sampling",
) -> Sample:
    """Sample until the `runs` agree, for at most so many `rounds`. No round starts that would end after `minutes`.

    One seed gives one result, on any `executor` and however often it is resumed from the folder `keep`.
    """
    options = Options(seed=seed, runs=runs, rounds=rounds, minutes=minutes)
    with at("sampler"):
        chosen: Sampler = sampler if isinstance(sampler, Sampler) else plugins.load("samplers", str(sampler))()
    store = Store(Path(keep).expanduser().absolute()) if keep else None
    key = content_key(target.fingerprint(), repr(chosen), repr((seed, runs)), code_digest()) if store else ""
    with ExitStack() as stack:
        stack.enter_context(threadpool_limits(1, "blas"))  # the matrices are small, and idle threads of BLAS spin
        if executor is not None:
            pool, parts = as_executor(executor), -(-slots(as_executor(executor)) // runs)
        else:
            pool, parts = stack.enter_context(ThreadPoolExecutor(cores())), -(-cores() // runs)
        if not target.divisible:
            target = target.on(executor)

        states: list[State | None] = [None] * options.runs
        level, attempt, counts, spent = 0, 0, np.zeros(2, dtype=int), 0.0
        while True:
            work = _Round(target, chosen, 2**level, (options.seed, attempt), pool, parts, store, key)
            ended = work.run(states, f"{label}, round {level + 1}")
            attempt, counts = attempt + 1, counts + sum(state["counts"] for state in ended)
            spent += (seconds := max(float(state["seconds"]) for state in ended))
            draws, likelihood = (np.stack([state[key] for state in ended]) for key in ("draws", "draws_log_likelihood"))
            if (finer := target.finer()) and not _roughness(target, draws, likelihood) <= ROUGHNESS:
                target = finer
                continue
            evidence = np.array([state["log_evidence"] for state in ended]) if "log_evidence" in ended[0] else None
            name, checks = type(chosen).__name__.lower(), chosen.diagnostics(ended)
            result = Sample(target.space, draws, likelihood, evidence, checks, name, level + 1, *counts.tolist())
            late = options.minutes is not None and spent + 2 * seconds > 60 * options.minutes
            done = all(check.passed for check in result.diagnostics) and (level > 0 or widths_agree(draws))
            if late or done or level + 1 == options.rounds:
                return result
            states, level = list(ended), level + 1


def _roughness(target: Target, draws: Floats, likelihood: Floats) -> float:
    chosen = np.linspace(0, likelihood.size - 1, CHECKED_DRAWS).astype(int)
    exact = target.exact().log_likelihood(draws.reshape(likelihood.size, -1)[chosen])
    return float(np.sqrt(np.mean((exact - likelihood.ravel()[chosen]) ** 2)))


def code_digest() -> str:
    """A checkpoint of other code is not resumed."""
    package = Path(__file__).parents[1]
    parts = ("sampling", "calibration", "priors", "formulas", "ode", "compiled", "population", "population/kernel")
    files = [file for part in parts for file in sorted(package.glob(f"{part}/*.py"))]
    return repr([digest for _, digest in file_digests(files)])


@dataclass
class _Round:
    target: Target
    sampler: Sampler
    effort: int
    seed: tuple[int, int]
    executor: Executor
    parts: int
    store: Store | None
    key: str

    def run(self, previous: list[State | None], label: str) -> list[State]:
        """Each run has a thread of its own, in which compiled models work without the interpreter's lock."""
        stop, progress = threading.Event(), np.zeros(len(previous))
        with meter(1000, label) as advance, ThreadPoolExecutor(len(previous)) as threads:
            futures = [
                threads.submit(self._one, index, state, stop, progress[index : index + 1].fill)
                for index, state in enumerate(previous)
            ]
            try:
                shown, waiting = 0, set(futures)
                while waiting:
                    done, waiting = wait(waiting, timeout=0.2, return_when=FIRST_EXCEPTION)
                    for future in done:
                        future.result()
                    advance(gain := int(1000 * progress.mean()) - shown)
                    shown += gain
            finally:
                stop.set()
        return [future.result() for future in futures]

    def _one(self, index: int, previous: State | None, stop: threading.Event, show: Callable[[float], None]) -> State:
        key = content_key(self.key, repr((self.seed, index)))
        density = Density(self.target, self.executor, self.parts, stop)
        STOP.set(stop)
        state: State | None = self.store.get(key) if self.store else None
        step, seconds = (int(state["step"]), float(state["seconds"])) if state else (0, 0.0)
        if state:
            density.evaluations, density.failures = state["counts"].tolist()
        saved = now = time.monotonic()
        while state is None or state["progress"] < 1:
            rng = np.random.default_rng([*self.seed, index, step])
            if state is None:
                state = self.sampler.begin(density, previous, self.effort, rng)
            else:
                state = self.sampler.advance(density, state, rng)
            step, seconds, now = step + 1, seconds + time.monotonic() - now, time.monotonic()
            state |= {"step": step, "seconds": seconds, "counts": np.array([density.evaluations, density.failures])}
            show(float(state["progress"]))
            if self.store and (now > saved + SAVE_EVERY or state["progress"] >= 1):
                saved = now
                if not self.store.put(key, state):
                    message = f"{self.store.folder} cannot be written, so this fit could not be resumed."
                    warnings.warn(message, UnkeptRunsWarning, stacklevel=1)
        show(1.0)
        return state
