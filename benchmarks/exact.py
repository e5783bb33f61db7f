"""The exact engine against the Kalman smoother of statsmodels, on one core; then its growth with the slices."""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import multiprocessing
import resource
import time
from itertools import count

import numpy as np
from kalman import MARGINALS, MEANS, StateSpace, smooth
from rich.progress import track

from inputs.gsis import coupled, meal

ACCURACY = 1e-6


def best(*functions, rounds=30):
    """The least time of each, in seconds, taking turns so that all meet the same noise."""
    times = np.empty((rounds, len(functions)))
    for turn, index in np.ndindex(times.shape):
        start = time.perf_counter()
        functions[index]()
        times[turn, index] = time.perf_counter() - start
    return times.min(axis=0)


def fastest_accurate(metamodel, output):
    """The peer in its fastest setting that agrees with the exact engine."""
    space, after, candidates = StateSpace(metamodel), metamodel.infer().after, []
    for name, smoother in space.smoothers(output):
        try:
            means, variances = smooth(smoother)
        except (np.linalg.LinAlgError, NotImplementedError):
            continue
        error = abs(means.ravel() - after.mean) / after.sd
        if output == MARGINALS:
            error = np.maximum(error, abs(np.sqrt(abs(variances.ravel())) / after.sd - 1))
        if error.max() < ACCURACY:
            candidates.append((best(lambda smoother=smoother: smooth(smoother), rounds=5)[0], name, smoother))
    return space, *min(candidates)[1:]


def show(task, ours, peer, setting):
    print(f"| {task} | {ours * 1e3:,.2f} ms | {peer * 1e3:,.1f} ms | {peer / ours:.1f} | {setting} |", flush=True)


def healthy(slices):
    return coupled(slices).given({"postprandial.T2D": False})


def marginals(label, base, variable, value, sd):
    metamodel, ticks = base.observe(variable, value, sd=sd), count(1)

    def new_parameters():
        after = metamodel.with_constants({"postprandial.beta": 120 + next(ticks) / 100}).infer().after
        return after.mean, after.sd

    def new_values():
        after = base.observe(variable, value + next(ticks) / 100, sd=sd).infer().after
        return after.mean, after.sd

    _, setting, smoother = fastest_accurate(metamodel, MARGINALS)
    for task, ours in (("new parameters", new_parameters), ("new values", new_values)):
        show(f"{label}, {task}", *best(ours, lambda smoother=smoother: smooth(smoother)), setting)
    _, setting, smoother = fastest_accurate(metamodel, MEANS)
    show(f"{label}, new values, peer on means only", *best(new_values, lambda: smooth(smoother)), setting)


def scan():
    metamodel, means, sds = healthy(100), np.linspace(0.1, 10.1, 101), np.sqrt(np.linspace(0, 5, 101))
    axes = {"postprandial.Gb0": means, "postprandial.Gb_sd": sds}
    [ours] = best(lambda: metamodel.scan("exocytosis.kt", axes), rounds=3)
    space, setting, smoother = fastest_accurate(metamodel, MARGINALS)
    glucose, rate = space.names.index("postprandial.Gb"), space.names.index("exocytosis.kt")
    found, start = [], time.perf_counter()
    for mean in track(means, "The peer's scan", transient=True):
        for sd in sds:
            space.first_offsets[glucose], space.first_sds[glucose] = mean, sd
            space.start(smoother)
            found.append([moment[rate, -1] for moment in smooth(smoother)])
    peer, result = time.perf_counter() - start, metamodel.scan("exocytosis.kt", axes)
    np.testing.assert_allclose(found, np.c_[result["mean"].values.ravel(), result["sd"].values.ravel() ** 2], ACCURACY)
    show("scan, 101 by 101", ours, peer, setting)


def grow(slices, variable):
    """Seconds and megabytes to build and solve, in a process of its own that has its kernels loaded."""
    healthy(3).observe(variable, 6, sd=1).infer()
    before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
    healthy(slices).observe(variable, 6, sd=1).infer()
    return time.perf_counter() - start, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024


if __name__ == "__main__":
    print("| task | exact engine | statsmodels | ratio | its fastest accurate setting |\n|---|---|---|---|---|")
    fed = healthy(420).observe("ref.DGd", meal(range(420)), sd=1e-4)
    marginals("GSIS", fed, "ref.GLP1", 12.5, 0.01)
    marginals("GSIS with glucose observed", fed.observe("ref.GLP1", 12.5, sd=0.01), "postprandial.G", 6.0, 0.5)
    scan()
    print("\n| observed | slices | time | memory |\n|---|---|---|---|")
    for variable in ("ref.GLP1", "postprandial.G"):
        for slices in (1_000, 10_000, 100_000):
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                seconds, megabytes = pool.apply(grow, (slices, variable))
            print(f"| {variable} | {slices:,} | {seconds:.2f} s | {megabytes:,.0f} MB |", flush=True)
