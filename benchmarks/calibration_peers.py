"""Other people's samplers on two processes.

Each takes a likelihood, a seed and a `Clock`, and yields a `Guess` whenever it has one. The clock stands meanwhile.
"""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

WORKER = {}
"""What a forked worker inherits or keeps, since neither solver can be pickled."""
BURN_INS = 0.1, 0.25, 0.5, 0.75
KEPT = 200_000


class Guess(NamedTuple):
    """Means and sds, as many pairs as there are ways to choose the draws. The best of them counts."""

    moments: list
    log_evidence: float | None = None


class Clock:
    def __init__(self, cap):
        self.cap, self.start = cap, time.perf_counter()

    @property
    def seconds(self):
        return time.perf_counter() - self.start

    @property
    def next_check(self):
        """A twentieth later."""
        return min(self.cap, max(self.seconds + 1, 1.05 * self.seconds))

    @contextmanager
    def stopped(self):
        before = time.perf_counter()
        yield
        self.start += time.perf_counter() - before


def _workers(number):
    return ProcessPoolExecutor(number, multiprocessing.get_context("fork"))


def _evaluate(points):
    return WORKER["likelihood"](points)


@contextmanager
def on_two_processes(likelihood):
    """The log posterior of a batch, up to a constant. Each process gets half of the points that are within bounds."""

    def log_posterior(points):
        inside = ((points >= likelihood.lower) & (points <= likelihood.upper)).all(axis=1)
        own, other = np.array_split(points[inside], 2)
        future, found = pool.submit(_evaluate, other), np.full(len(points), -np.inf)
        found[inside] = np.concatenate([likelihood(own), future.result()])
        return found

    WORKER["likelihood"] = likelihood
    with _workers(1) as pool:
        pool.submit(int).result()
        yield log_posterior


def _from_prior(likelihood, number, rng):
    return rng.uniform(likelihood.lower, likelihood.upper, (number, len(likelihood.names)))


def _best_of_prior(likelihood, function, number, rng):
    points = _from_prior(likelihood, 20 * number, rng)
    return points[np.argsort(-function(points))[:number]]


def _after_burn_in(*chains):
    """The chains are by step, any other axes, and parameter."""
    kept = (np.concatenate([chain[int(share * len(chain)) :] for chain in chains]) for share in BURN_INS)
    flat = (draws.reshape(-1, draws.shape[-1]) for draws in kept)
    return Guess([(draws.mean(axis=0), draws.std(axis=0)) for draws in flat])


def emcee(likelihood, seed, clock):
    """With the mix of moves that our own `ensemble` has. A walker that is stranded is put beside the others."""
    import emcee

    from metamodel.sampling.ensemble import mixed_moves

    size, rng, chain, every = len(likelihood.names), np.random.default_rng(seed), [], 1
    walkers, clock.start = max(64, 4 * size), time.perf_counter()
    with on_two_processes(likelihood) as log_posterior:
        sampler = emcee.EnsembleSampler(walkers, size, log_posterior, moves=mixed_moves(size), vectorize=True)
        start = _best_of_prior(likelihood, log_posterior, walkers, rng)
        state, due = emcee.State(start, random_state=np.random.RandomState(seed).get_state()), 0
        steps = sampler.sample(state, iterations=None, store=False, skip_initial_state_check=True)
        for step, state in enumerate(steps):
            if step % every == 0:
                chain.append(state.coords.copy())
            if len(chain) * walkers > KEPT:
                chain, every = chain[::2], 2 * every
            if clock.seconds >= due:
                with clock.stopped():
                    yield _after_burn_in(np.array(chain))
                due, (low, high) = clock.next_check, np.quantile(state.log_prob, [0.25, 0.75], method="nearest")
                stranded = state.log_prob < low - max(10, 2 * (high - low))
                others = rng.choice(np.flatnonzero(~stranded), stranded.sum())
                state.coords[stranded], state.log_prob[stranded] = state.coords[others], state.log_prob[others]


def pocomc(likelihood, seed, clock, precondition=True):
    """Runs with twice the particles each time. The clock starts anew for each, as if the right size had been known."""
    import pocomc

    lower, upper, rng = likelihood.lower, likelihood.upper, np.random.default_rng(seed)
    prior = SimpleNamespace(
        dim=len(lower),
        bounds=np.column_stack([lower, upper]),
        rvs=lambda size: _from_prior(likelihood, size, rng),
        logpdf=lambda x: np.where(((x >= lower) & (x <= upper)).all(axis=1), -np.log(upper - lower).sum(), -np.inf),
    )

    def capped(points):
        if clock.seconds > clock.cap:
            raise TimeoutError
        return log_posterior(points)

    with on_two_processes(likelihood) as log_posterior:
        for size in (256 * 2**level for level in count()):
            clock.start = time.perf_counter()
            options = {"n_effective": size, "n_active": size // 2, "precondition": precondition, "flow": "nsf3"}
            sampler = pocomc.Sampler(prior, capped, vectorize=True, random_state=seed, **options)
            for total, evidence in ((2, 0), (4, 0), (8, 0), (8, 4096)):
                with suppress(TimeoutError):
                    sampler.run(n_total=total * size, n_evidence=evidence, progress=False)
                with clock.stopped():
                    draws, weights, *_ = sampler.posterior()
                    mean = np.average(draws, axis=0, weights=weights)
                    sd = np.sqrt(np.average((draws - mean) ** 2, axis=0, weights=weights))
                    so_far = sampler.particles.compute_logw_and_logz(1.0)[1] if sampler.logz is None else sampler.logz
                    yield Guess([(mean, sd)], so_far)


def pocomc_plain(likelihood, seed, clock):
    """Without its normalising flow, whose training can cost more than a quick likelihood does."""
    return pocomc(likelihood, seed, clock, precondition=False)


def _start_tempering(seed, temperatures=8):
    import pypesto
    from pypesto.sample import AdaptiveMetropolisSampler, AdaptiveParallelTemperingSampler

    class Continued(AdaptiveParallelTemperingSampler):
        """Its adaptation goes on from call to call, as in one long run."""

        steps = count()

        def adjust_betas(self, i_sample, swapped):
            super().adjust_betas(next(self.steps), swapped)

    np.random.seed(seed)  # noqa: NPY002  (pyPESTO has no other way)
    likelihood = WORKER["likelihood"]
    problem = pypesto.Problem(pypesto.Objective(lambda x: -_evaluate(x[None])[0]), likelihood.lower, likelihood.upper)
    # With the default decay, 0.51, a normal distribution in 8 dimensions comes out 15% too narrow.
    inner = AdaptiveMetropolisSampler({"decay_constant": 0.9, "threshold_sample": 30 * problem.dim, "cov0": 0.01})
    WORKER["sampler"] = sampler = Continued(
        inner, n_chains=temperatures, options={"show_progress": False, "max_temp": 2000}
    )
    sampler.initialize(problem, list(_best_of_prior(likelihood, likelihood, temperatures, np.random.default_rng(seed))))


def _temper(seconds):
    """Every tenth draw of the cold chain in that time."""
    sampler, end, draws = WORKER["sampler"], time.perf_counter() + seconds, []
    while not draws or time.perf_counter() < end:
        sampler.sample(10)
        draws.append(sampler.samplers[0].trace_x[-1])
        for chain in sampler.samplers:
            del chain.trace_x[:-1]
    return draws


def pypesto(likelihood, seed, clock):
    """Adaptive parallel tempering. It works on one core, so there are two independent runs, which are pooled."""
    import pypesto.sample  # noqa: F401  (before the clock starts)

    WORKER["likelihood"], chains, clock.start = likelihood, ([], []), time.perf_counter()
    with ExitStack() as stack:
        pools = [stack.enter_context(_workers(1)) for _ in chains]
        for future in [pool.submit(_start_tempering, 2 * seed + index) for index, pool in enumerate(pools)]:
            future.result()
        while True:
            futures = [pool.submit(_temper, clock.next_check - clock.seconds) for pool in pools]
            for chain, future in zip(chains, futures, strict=True):
                chain += future.result()
            with clock.stopped():
                yield _after_burn_in(*map(np.array, chains))
