"""The exact engine against the Kalman smoother of statsmodels, on one core; then its growth with the slices."""

from timing import best

# isort: split
import multiprocessing
import os
import re
import time
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
from kalman import MARGINALS, MEANS, StateSpace, smooth, smooth_privately
from rich.console import Console
from rich.progress import track

from inputs.gsis import coupled, meal

ACCURACY = 1e-6
ROUTES = (smooth, smooth_privately)


def fastest_accurate(metamodel, output, route=smooth):
    """The peer in its fastest setting that agrees with the exact engine."""
    space, after, candidates = StateSpace(metamodel), metamodel.infer().after, []
    for name, smoother in space.smoothers(output):
        means, variances = route(smoother)
        error = abs(means.ravel() - after.mean) / after.sd
        if output == MARGINALS:
            error = np.maximum(error, abs(np.sqrt(abs(variances.ravel())) / after.sd - 1))
        if error.max() < ACCURACY:
            candidates.append((best(partial(route, smoother), rounds=2)[0], name, smoother))
    return space, min(candidates)[-1]


def compare(task, ours, metamodel, output):
    peers = [partial(route, fastest_accurate(metamodel, output, route)[1]) for route in ROUTES]
    show(task, *best(ours, *peers))


def show(task, ours, *peers):
    cells = " | ".join(f"{peer * 1e3:,.1f} ms | {peer / ours:.1f}" for peer in peers)
    print(f"| {task} | {ours * 1e3:,.2f} ms | {cells} |", flush=True)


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

    compare(f"{label}, new parameters", new_parameters, metamodel, MARGINALS)
    compare(f"{label}, new values", new_values, metamodel, MARGINALS)
    compare(f"{label}, new values, peer on means only", new_values, metamodel, MEANS)


def scan():
    metamodel, means, sds = healthy(100), np.linspace(0.1, 10.1, 101), np.sqrt(np.linspace(0, 5, 101))
    axes = {"postprandial.Gb0": means, "postprandial.Gb_sd": sds}
    [ours], result = (
        best(lambda: metamodel.scan("exocytosis.kt", axes), rounds=1),
        metamodel.scan("exocytosis.kt", axes),
    )
    expected, peers = np.c_[result["mean"].values.ravel(), result["sd"].values.ravel() ** 2], []
    for route in ROUTES:
        space, smoother = fastest_accurate(metamodel, MARGINALS, route)
        glucose, rate = space.names.index("postprandial.Gb"), space.names.index("exocytosis.kt")
        found, start = [], time.perf_counter()
        for mean in track(means, "The peer's scan", console=Console(stderr=True), transient=True, auto_refresh=False):
            for sd in sds:
                space.first_offsets[glucose], space.first_sds[glucose] = mean, sd
                space.start(smoother)
                found.append([moment[rate, -1] for moment in route(smoother)])
        peers.append(time.perf_counter() - start)
        np.testing.assert_allclose(found, expected, ACCURACY)
    show("scan, 101 by 101", ours, *peers)


def peak_megabytes():
    """Linux keeps this figure for each program; `getrusage` would report the peak of the one that started it."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def grow(slices, variable):
    """Seconds, user seconds and megabytes to build and solve, in a warm process of its own."""
    healthy(3).observe(variable, 6, sd=1).infer()
    before, start, user = peak_megabytes(), time.perf_counter(), os.times().user
    healthy(slices).observe(variable, 6, sd=1).infer()
    return time.perf_counter() - start, os.times().user - user, peak_megabytes() - before


if __name__ == "__main__":
    print("| task | exact engine | `smooth()` | ratio | its private passes | ratio |\n|---|---|---|---|---|---|")
    fed = healthy(420).observe("ref.DGd", meal(range(420)), sd=1e-4)
    marginals("GSIS", fed, "ref.GLP1", 12.5, 0.01)
    marginals("GSIS with glucose observed", fed.observe("ref.GLP1", 12.5, sd=0.01), "postprandial.G", 6.0, 0.5)
    scan()
    print("\n| observed | slices | time | user time | memory |\n|---|---|---|---|---|")
    for variable in ("ref.GLP1", "postprandial.G"):
        for slices in (1_000, 10_000, 100_000):
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                seconds, user, megabytes = pool.apply(grow, (slices, variable))
            print(f"| {variable} | {slices:,} | {seconds:.2f} s | {user:.2f} s | {megabytes:,.0f} MB |", flush=True)
