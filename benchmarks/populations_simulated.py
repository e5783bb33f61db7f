"""Populations whose truth is known: growth with the number of cells, recovery, and the coverage of intervals."""

import multiprocessing
import resource
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pandas as pd
from populations_fits import FIT, STUDIES, fit_cells, head, row, timed, timed_fit
from scipy.optimize import linear_sum_assignment
from scipy.signal import lfilter

from inputs import calcium
from inputs.studies.calcium import covered
from metamodel import LogNormal, Ode, Population, State, Traces
from metamodel.calibration.likelihood import Likelihood
from metamodel.diagnostics import DiagnosticWarning
from metamodel.population.learning import CHAINS, Learner
from metamodel.population.population import USUAL_SPREAD
from metamodel.population.scales import MOST_CLUSTERS
from metamodel.population.team import Team

PRIORS = {"decay": (1.0, 0.5), "leak": (0.5, 0.5)}
PULSE = Ode(
    "pulse",
    parameters={name: LogNormal(*prior) for name, prior in PRIORS.items()},
    states={"a": State(1, "-decay*a"), "x": State(0, "a/(a + 0.5) - leak*x")},
)
TIMES = np.arange(50) / 5
NOISES = ("correlated", "independent")
WHITE, SLOW, CORRELATION = 0.02, 0.03, 0.8
"""The sds of the noise, as shares of a trace's peak, and the correlation of its slow part from frame to frame."""


def peak_megabytes():
    """A process starts with the peak of the one that started it, so that one must stay the smaller."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def simulated(system, cells, seed):
    """Model 1 as its study sets it up, for so many cells by the paper's recipe; and their true values."""
    traces, truth = getattr(calcium, f"simulated_{system}")(seed, -(-cells // 3))
    truth = truth.iloc[np.linspace(0, len(truth) - 1, cells).round().astype(int)]
    population = STUDIES[system](model=1).populations()[1]
    return population.replace(traces=traces.replace(keep=list(truth.cell)).min_max()), truth.set_index("cell")


def sweeps(cells, seed):
    """The seconds of a short warm-up and of a sweep, the runs in a sweep, and the peak memory."""
    warnings.simplefilter("ignore", DiagnosticWarning)
    with ThreadPoolExecutor(2) as pool:

        def learner_of(count):
            population = simulated("shuttling", count, seed)[0]
            problem, team = population.problem.changed(Likelihood.roughest).finer(1), Team(pool, lambda: None)
            return Learner(problem, population.traces.cells, team, np.random.default_rng(seed))

        def warm_up(learner):
            learned = learner.learn(*learner.draw(learner.begin(), 16, 1, adapt=True), search=False)
            return learner.draw(learned, 4, 2, adapt=True)[0]

        warm_up(learner_of(3))
        before, learner, apart = peak_megabytes(), learner_of(cells), max(3, 1000 // cells)
        learned, warming = timed(warm_up, learner)
        runs = learner.counts[0]
        seconds = min(timed(learner.draw, learned, 4, apart)[1] for _ in range(3))
    return warming, seconds / (4 * apart), (learner.counts[0] - runs) / (12 * apart), before, peak_megabytes()


def scaling(options):
    """The time for a sweep of all chains, and the peak memory, by the number of simulated shuttling cells."""
    each = "for a cell of one chain", "runs for it"
    head("cells", "short warm-up", f"sweep of {CHAINS} chains", *each, "peak memory", "above three cells'")
    for cells in options.cells:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            warming, seconds, runs, before, peak = pool.submit(sweeps, cells, options.seed).result()
        each = f"{1e6 * seconds / (cells * CHAINS):.1f} µs", f"{runs / (cells * CHAINS):.1f}"
        memory = f"{peak:,.0f} MB", f"{peak - before:,.0f} MB"
        row(f"{cells:,}", f"{warming:.1f} s", f"{1000 * seconds:.1f} ms", *each, *memory)


def thousand(options):
    """A whole fit of many simulated cells, with the default noise and the number of clusters inferred."""
    population, truth = simulated(options.system, options.cells, options.seed)
    fit, seconds = timed_fit(population, options)
    head("cells", *FIT, "peak memory", "failed")
    row(f"{options.cells:,}", *fit_cells(fit, seconds), f"{peak_megabytes():,.0f} MB", fit.failure)
    counts = pd.crosstab(truth.cluster.rename("true"), fit.cells().set_index("cell").cluster.rename("found"))
    right = counts.to_numpy()[linear_sum_assignment(counts, maximize=True)].sum()
    print(f"\n{right / len(truth):.1%} of the cells are in their true cluster.\n\n{counts}\n")
    head("parameter", "90% coverage", "verdict")
    verdicts = fit.identifiability().set_index("parameter").verdict
    for name, share in covered(fit, truth).mean().items():
        row(name, f"{share:.1%}", verdicts[name])
    print(f"\nWith these summaries, the peak memory is {peak_megabytes():,.0f} MB.")


def from_the_prior(cells, rng):
    """Clusters and cells are drawn from their prior. The noise is not, since its prior follows the data's scale."""
    chances, (medians, log_sds) = 0.5 ** np.arange(MOST_CLUSTERS), np.transpose(list(PRIORS.values()))
    count = 1 + rng.choice(MOST_CLUSTERS, p=chances / chances.sum())
    labels = rng.choice(count, cells, p=rng.dirichlet(np.ones(count)))
    centres, spreads = rng.normal(np.log(medians), log_sds, (count, 2)), abs(rng.normal(0, USUAL_SPREAD, (count, 2)))
    truth = pd.DataFrame(rng.lognormal(centres[labels], spreads[labels]), [f"c{i}" for i in range(cells)], [*PRIORS])
    runs = PULSE.simulate({name: truth[name].to_numpy() for name in PRIORS}, times=TIMES)
    clean = runs["x"].transpose("run", "time").to_numpy()
    shocks = rng.standard_normal(clean.shape)
    shocks[:, 1:] *= np.sqrt(1 - CORRELATION**2)
    noise = SLOW * lfilter([1], [1, -CORRELATION], shocks) + WHITE * rng.standard_normal(clean.shape)
    noisy = clean + clean.max(axis=1, keepdims=True) * noise
    return Traces(dict(zip(truth.index, noisy, strict=True)), "x", dt=TIMES[1]).min_max(), truth


def coverage(options):
    """Simulation-based calibration: how often 90% intervals hold cells' true values, under correlated noise."""
    found = {noise: [] for noise in options.noises}
    for index in range(options.truths):
        rng = np.random.default_rng([options.seed, index])
        (traces, truth), seed = from_the_prior(options.cells, rng), int(rng.integers(2**31))
        for noise, rows in found.items():
            fit, seconds = timed(Population(PULSE, traces, noise=noise).fit, seed=seed, rounds=options.rounds)
            shares, rhat = covered(fit, truth).mean(), fit.sample.convergence[0].max()
            rows.append({"both": shares.mean(), **shares, "failed": bool(fit.failure), "seconds": seconds})
            held = ", ".join(f"{share:.1%} of {name}" for name, share in shares.items())
            print(f"Truth {index}, {noise}: {held}, R-hat {rhat:.3f}, {seconds:.1f} s. {fit.failure}", flush=True)
    print("\nFits that failed their diagnostics count too. Standard errors are from the scatter between truths.\n")
    head("noise", "90% coverage", *(f"of {name}" for name in PRIORS), "failed", "median time")
    for noise, rows in found.items():
        table = pd.DataFrame(rows)
        shares = (f"{table[name].mean():.1%} ± {table[name].sem():.1%}" for name in ("both", *PRIORS))
        row(noise, *shares, f"{table.failed.sum()} of {len(table)}", f"{table.seconds.median():.1f} s")
