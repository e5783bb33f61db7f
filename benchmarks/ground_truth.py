"""Cut systems against the truth: their posteriors beside those of the wholes, and their coverage over many truths."""

import timing  # noqa: F401

# isort: split
import argparse
import os
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from scipy import stats

from metamodel.diagnostics import DiagnosticWarning
from metamodel.progress import progress

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from whole_systems import SYSTEMS, errors

warnings.simplefilter("ignore", DiagnosticWarning)


def case(name, seed):
    system, rng = SYSTEMS[name], np.random.default_rng(seed)
    return system, (truth := system.truth(rng)), system.data(truth, rng)


def against_whole(name, seed):
    """The errors of the coupled fit and of the uncoupled ones, and the runs of the learned model."""
    system, _, data = case(name, seed)
    whole = system.whole(data, **{"draws": 12_000} if name == "chance" else {})
    coupled = system.coupled(data).infer(seed=seed)
    apart = system.uncoupled(data).infer(check=False)
    runs = coupled.surrogates().query("kind != 'ode'").spent.max()
    return *errors(system.logs(coupled), whole), *errors(system.logs(apart), whole), runs


def ranks(name, seed):
    """Whether the result failed, whether it found a conflict, the seconds, and the shares of draws below the truth."""
    system, truth, data = case(name, 1000 + seed)
    start, posterior = time.process_time(), system.coupled(data).infer(seed=seed)
    seconds, alarm = time.process_time() - start, (posterior.conflicts().verdict == "conflict").any()
    return bool(posterior.failure), alarm, seconds, *(system.logs(posterior) < np.log(truth)).mean(axis=0)


def mapped(pool, function, name, count):
    futures = [pool.submit(partial(function, name), seed) for seed in range(count)]
    return np.array([future.result() for future in progress(futures, name)])


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def wholes(pool, systems, count):
    row("system", "worst mean", "worst sd", "uncoupled, at best", "runs of the learned model")
    row(*["---"] * 5)
    for name in systems:
        found = mapped(pool, against_whole, name, count)
        (mean, sd), apart = found[:, :2].max(axis=0), found[found[:, 2:4].max(axis=1).argmin(), 2:4]
        runs = f"{found[:, 4].min():,.0f} to {found[:, 4].max():,.0f}"
        row(name, f"{mean:.2f} sd", f"{sd:.0%}", f"{apart[0]:.2f} sd, {apart[1]:.0%}", runs)
    print()


def truths(pool, systems, count):
    row("system", "failed", "with a conflict", "90% coverage", "least p of a rank test", "CPU time each")
    row(*["---"] * 6)
    every = []
    for name in systems:
        failed, alarms, seconds, *shares = mapped(pool, ranks, name, count).T
        every += shares
        counts = (f"{own.sum():.0f} of {count}" for own in (failed, alarms))
        row(name, *counts, f"{coverage(shares):.1%}", f"{least_p(shares):.3f}", f"{np.median(seconds):.1f} s")
    corrected = min(1, least_p(every) * len(every))
    print(f"\nPooled, {coverage(every):.1%} are covered. With Bonferroni's correction the least p is {corrected:.2f}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=[*SYSTEMS])
    parser.add_argument("--wholes", type=int, default=5, help="data sets that are also fitted whole, for each system")
    parser.add_argument("--truths", type=int, default=100, help="for each system")
    options = parser.parse_args()
    with ProcessPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for table, count in ((wholes, options.wholes), (truths, options.truths)):
            if count:
                table(pool, options.systems, count)


def coverage(shares):
    return np.mean(abs(np.array(shares) - 0.5) <= 0.45)


def least_p(shares):
    return min(stats.kstest(own, "uniform").pvalue for own in shares)


if __name__ == "__main__":
    main()
