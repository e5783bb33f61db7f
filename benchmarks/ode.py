"""The ODE solver against libroadrunner, AMICI and heyoka, on one core each (Linux). Name sections to run only those."""

from timing import best

# isort: split
import argparse
import logging
import multiprocessing
import os
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
from ode_compare import Side, compare, duration, heading, row, timed
from ode_peers import RoadRunner, as_sbml
from ode_tasks import EGFR_DOSES, EGFR_OUTPUTS, Runs, draws, egfr_data, egfr_runs, gpcr_runs, network

from inputs.calcium import uptake
from inputs.receptors import egfr, gpcr
from metamodel import Ode, State
from metamodel.input_models.batch import FailedRunsWarning
from metamodel.input_models.signal import Signal

CORES = sorted(os.sched_getaffinity(0))
PEERS = {"roadrunner": "libroadrunner", "amici": "amici", "heyoka": "heyoka"}
SETS, RTOL, ATOL = 200, 1e-6, 1e-5
STATE_ERROR = "A run's error is the largest in any state and time, over that state's peak plus atol/rtol of the peer."


def use_cores(count):
    os.sched_setaffinity(0, CORES[-count:])


def routes(model, runs, outputs, derivatives=False):
    """Functions that do the runs through `solver` and through `simulate`."""
    solver, named = model.solver(outputs, derivatives), runs.named(model)
    signals = {name: Signal(np.zeros(1), values[:, None]) for name, values in runs.inputs.items()}
    options = {"inputs": signals, "times": runs.times, "outputs": outputs, "derivatives": derivatives}
    return partial(solver, runs.parameters, runs.times, signals), partial(model.simulate, named, **options)


def against_roadrunner(task, model, groups, peers, rtols=(RTOL,), *, tight=None, **options):
    """Both sides report every state of each group of runs. The reference is LSODA, unless `tight` is given."""
    states, jobs = list(model.states), []
    for runs in groups:
        initial = routes(model, runs._replace(times=[0.0]), states)[0]().values[..., 0]
        jobs.append((np.column_stack([runs.parameters, *runs.inputs.values()]), initial, runs.times.tolist()))

    def each(solve, rtol, atol):
        return [solve(*job, rtol, atol) for job in jobs]

    def ours(model):
        solves, simulates = zip(*(routes(model, runs, states) for runs in groups), strict=True)
        return lambda: [solve().values for solve in solves], lambda: [simulate() for simulate in simulates]

    def errors(results):
        return np.concatenate([
            (abs(result - exact).max(axis=2) / (abs(exact).max(axis=2) + ATOL / RTOL)).max(axis=1)
            for result, exact in zip(results, reference, strict=True)
        ])  # fmt: skip

    reference = each(tight, 1e-9, 1e-9) if tight else each(peers[0].by_lsoda, 1e-11, 1e-11)
    for rtol in rtols:
        sides = [Side(peer.name, rtol, ATOL, partial(each, peer, rtol, ATOL)) for peer in peers]
        compare(task, sides, model, ours, errors, **options)


def receptors():
    note = f"Times are for one of {SETS} parameter sets, at all its doses. {STATE_ERROR} The reference is LSODA."
    heading("Receptor models against libroadrunner", note)
    for task, model, runs, rtols in (
        ("EGFR, 3 doses", egfr(), [egfr_runs(egfr(), SETS)], [RTOL]),
        ("GPCR, 9 doses", gpcr(), gpcr_runs(gpcr(), SETS), [RTOL, 1e-8]),
    ):
        peers = [RoadRunner(as_sbml(model), linear_solver) for linear_solver in ("klu", "dense")]
        against_roadrunner(task, model, runs, peers, rtols, per=SETS, methods=("auto", "stiff"))


@cache
def built_amici():
    from ode_amici import Amici

    logging.disable(logging.ERROR)  # failures are counted instead
    return Amici(egfr(), EGFR_OUTPUTS)


def against_amici(task, count, decades):
    peer, model, (data, sds) = built_amici(), egfr(), egfr_data()
    runs = egfr_runs(model, count, decades)
    solve = peer.gradients(runs.parameters, runs.times, data, sds)
    targets, weights = (np.tile(np.nan_to_num(array), (count, 1, 1)) for array in (data, sds**-2))
    scales = runs.parameters[:, peer.free]

    def by_set(gradients):
        return gradients.reshape(count, len(EGFR_DOSES), -1).sum(axis=1)

    def ours(model):
        solver, simulate = routes(model, runs, EGFR_OUTPUTS, True)

        def plain():
            found = solver()
            return by_set(np.einsum("rpot,rot->rp", found.derivatives, (targets - found.values) * weights) * scales)

        def labelled():
            found, total = simulate(), 0
            for index, name in enumerate(EGFR_OUTPUTS):
                residuals = (targets[:, index] - found[name].values) * weights[:, index]
                total += np.einsum("rpt,rt->rp", found[f"{name}.derivative"].values, residuals)
            return by_set(total * scales)

        return plain, labelled

    def theirs(method, rtol, atol):
        solver = peer.solver(method, rtol, atol)
        return Side(f"AMICI, {method}", rtol, atol, lambda: by_set(solve(solver)))

    def errors(gradients):
        return np.linalg.norm(gradients - reference, axis=1) / np.linalg.norm(reference, axis=1)

    reference = theirs("forward", 1e-9, 1e-9).solve()
    assert np.isfinite(reference).all(), "the reference failed"
    peers = [theirs(method, RTOL, ATOL) for method in ("adjoint", "forward")]
    compare(task, peers, model, ours, errors, per=count, methods=("auto", "stiff"))


def gradient():
    built_amici()
    note = (
        "Times are for one parameter set, at three doses. The error is the relative one, in length, of the log "
        "likelihood's gradient in the 50 log parameters. The reference is AMICI's forward method at 1e-9."
    )
    heading("The EGFR gradient against AMICI", note)
    against_amici(f"{SETS} wide draws", SETS, 2)
    against_amici("nominal values alone", 1, 0)


def calcium():
    from ode_heyoka import FREE, by_complex_steps, fastest

    model = uptake()
    runs = Runs(draws(model, 7, 0.2), 0.6 * np.arange(150))
    reference = by_complex_steps(runs.parameters, runs.times)

    def ours(model):
        return routes(model, runs, ["C"], True)

    def errors(found):
        if not isinstance(found, np.ndarray):
            found = np.concatenate([found.values, found.derivatives[:, :, 0]], axis=1)
        return (abs(found - reference).max(axis=2) / abs(reference).max(axis=2)).max(axis=1)

    note = (
        f"Times are for all the cells. A cell's error is the largest in C or any of its {FREE} derivatives, over the "
        "peak of that quantity. The reference is DOP853 with complex steps. heyoka's one tolerance is rtol and atol."
    )
    heading("Calcium uptake against heyoka", note)
    for tolerance in (1e-4, 1e-6, 1e-8):
        name, solve = fastest(runs.parameters, runs.times, tolerance)
        compare("7 cells, 150 frames", [Side(name, tolerance, tolerance, solve)], model, ours, errors)


def threads():
    heading("Two threads against one", "EGFR through `simulate`.", ("runs", "one core", "two cores", "ratio"))
    if len(CORES) < 2:
        return row("this needs two cores", "", "", "")
    model = egfr().replace(rtol=RTOL, atol=ATOL)

    def on(count, simulate):
        use_cores(count)
        simulate()
        use_cores(1)

    for count in (SETS, 50 * SETS):
        runs = egfr_runs(model, count)
        simulate = routes(model, runs, EGFR_OUTPUTS)[1]
        one, two = best(partial(on, 1, simulate), partial(on, 2, simulate), rounds=5, calls=2)
        row(f"{len(runs.parameters):,}", duration(one), duration(two), f"{one / two:.2f}")
    return None


@contextmanager
def empty_cache(variable):
    with TemporaryDirectory() as folder, patch.dict(os.environ, {variable: folder}):
        yield


def afresh(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def first_use(build, derivatives=False):
    """Seconds to ready the integrator on a trivial model, to define this one, and to get both its methods."""
    trivial = Ode("decay", parameters={"k": 1}, states={"y": State(1, "-k*y")})
    kernels = timed(lambda: trivial.solver()([1], [1]))[1]
    model, defining = timed(build)
    return kernels, defining, timed(lambda: [model.solver(None, derivatives).module(s) for s in (False, True)])[1]


def compiling():
    theirs = built_amici().build_time
    note = (
        "Each of our times is from a fresh process. EGFR's are for both the explicit and the stiff method. "
        "AMICI builds its code for gradients too."
    )
    heading("Compiling EGFR", note, ("step", "time", "share of AMICI's build"))

    def show(step, seconds):
        row(step, duration(seconds), f"{seconds / theirs:.2%}")

    show("AMICI: import and build", theirs)
    with empty_cache("NUMBA_CACHE_DIR"):
        with empty_cache("METAMODEL_CACHE"):
            show("the integrator's kernels: compiled, once for an installation", afresh(first_use, egfr)[0])
        for derivatives, label in ((False, "EGFR"), (True, "EGFR with 50 derivatives")):
            with empty_cache("METAMODEL_CACHE"):
                for how in ("compiled", "from the cache"):
                    kernels, _, own = afresh(first_use, egfr, derivatives)
                    show(f"{label}: {how}", own)
        show("the integrator's kernels: from the cache, once for a process", kernels)


def networks():
    note = f"Times are for one run. {STATE_ERROR} The reference is libroadrunner at 1e-9."
    heading("Networks of 500 species against libroadrunner", note)
    loading = []
    for name, reach in (("local", 5), ("uniform", 124)):
        with empty_cache("METAMODEL_CACHE"):
            (_, defining, cold), (*_, warm) = (afresh(first_use, partial(network, reach)) for _ in range(2))
            model = network(reach)
            peer, theirs = timed(partial(RoadRunner, sbml := as_sbml(model), "klu"))
            peers = [peer, RoadRunner(sbml, "dense")]
            for count in (1, 8):
                runs, task = Runs(draws(model, count, 0.5), np.linspace(0, 100, 11)), f"{name}, batch of {count}"
                against_roadrunner(task, model, [runs], peers, tight=peer, per=count)
            work = model.solver().module(True).work
        loading.append((name, len(model.reactions), f"{work:,}", *map(duration, (theirs, defining, cold, warm))))
    columns = ("partners", "reactions", "multiplications in an LU", "libroadrunner", "defining", "compiling", "cached")
    heading("Loading those networks", "libroadrunner reads and compiles SBML. The last three times are ours.", columns)
    for cells in loading:
        row(*cells)


if __name__ == "__main__":
    sections = {section.__name__: section for section in (receptors, gradient, calcium, threads, compiling, networks)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="section", help=f"any of {', '.join(sections)}")
    chosen = parser.parse_args().sections or list(sections)
    if unknown := [name for name in chosen if name not in sections]:
        parser.error(f"there is no section {unknown[0]}. Choose from {', '.join(sections)}.")
    use_cores(1)
    warnings.simplefilter("ignore", FailedRunsWarning)  # they are counted
    skipped = []
    for name in chosen:
        try:
            sections[name]()
        except ModuleNotFoundError as error:
            if error.name not in PEERS:
                raise
            skipped.append(f"Skipped {name}. Install its peer with: python -m pip install {PEERS[error.name]}")
    sys.exit("\n".join(skipped) or None)
