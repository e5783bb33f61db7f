"""Timed fits of the authors' files, set up by the studies."""

import time
from itertools import product

from inputs.studies.calcium import Shuttling, Uptake

STUDIES = {"uptake": Uptake, "shuttling": Shuttling}
KINDS = ("measured", "simulated")
FIT = ("time", "R-hat", "effective draws", "evaluations", "log likelihood", "clusters")
LOO = ("elpd_loo", "se", "LOO time", "refits")


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def head(*titles):
    row(*titles)
    print("|---" * len(titles) + "|")


def timed(call, *arguments, **options):
    start = time.perf_counter()
    return call(*arguments, **options), time.perf_counter() - start


def timed_fit(population, options):
    """A brief fit of the same model comes first, so that compiling is left out."""
    two = population.replace(traces=population.traces.replace(keep=population.traces.cells[:2]))
    two.fit(rounds=1, minutes=1e-6)
    return timed(population.fit, seed=options.seed, minutes=options.minutes)


def fit_cells(fit, seconds):
    """Under the titles in `FIT`."""
    (rhat, effective), counts = fit.sample.convergence, fit.cluster_counts().set_index("clusters").probability
    return (
        f"{seconds:.1f} s",
        f"{rhat.max():.3f}",
        f"{effective.min():.0f}",
        f"{fit.sample.evaluations:,}",
        f"{fit.states.log_likelihood.sum(axis=-1).mean():.1f}",
        f"{counts.idxmax()} ({counts.max():.0%})",
    )


def published_population(options, system, kind, model, paper):
    data = options.data / f"{system}_{kind}.csv"
    return STUDIES[system](data=data, settings=kind, model=model, clusters=3, paper=paper).populations()[model]


def show(titles, populations, options):
    """A row for each population, with LOO by each of the units to leave out."""
    head(*titles, *FIT, *(f"{title}, by {unit}" for unit in options.leave_out for title in LOO), "failed")
    for names, population in populations:
        fit, seconds = timed_fit(population, options)
        cells, failed = [*fit_cells(fit, seconds)], [check.excess for check in fit.diagnostics if not check.passed]
        for unit in options.leave_out:
            loo, seconds = timed(fit.loo, unit, seed=options.seed)
            cells += f"{loo.elpd:.1f}", f"{loo.se:.1f}", f"{seconds:.1f} s", (loo.pointwise().method == "refit").sum()
            own = (check for check in loo.diagnostics if check not in fit.diagnostics)
            failed += [f"by {unit}, {check.excess}" for check in own if not check.passed]
        row(*names, *cells, "; ".join(failed))


def published(options):
    """The twelve fits of the paper, with three clusters."""
    chosen, paper = product(options.systems, options.kinds, options.models), options.noise == "paper"
    show(("system", "data", "model"), ((one, published_population(options, *one, paper)) for one in chosen), options)


def transient(options):
    """The first transient of the 36-cell file, with the uptake models and the number of clusters inferred."""
    data = options.data / "36_cells_semicolons.csv"
    study = Uptake(data=data, window=(2.6, 3.6), origin=options.origin, time_unit="min", paper=options.noise == "paper")
    populations = study.populations()
    show(("model",), (((model,), populations[model].replace(clusters=None)) for model in options.models), options)
