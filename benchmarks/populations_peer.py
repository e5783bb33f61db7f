"""Effective draws per second, against NumPyro with diffrax."""

import subprocess
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from populations_fits import head, published_population, row, timed_fit

from metamodel.population.quantities import of_all
from metamodel.sampling.agreement import convergence

CASES = {"shuttling": "simulated", "uptake": "measured"}
FORMS, MASSES = ("centred", "mixed", "non-centred"), ("diagonal", "dense", "given")
MODES, LAYOUTS = ("forward", "reverse"), ("mapped", "stacked")
FEWEST = 10
"""With fewer draws in a chain after its warm-up, only a bound is given."""


def quantities(logs, sd, log_likelihood):
    """Those that both sides are judged on, along the last axis. None depends on labels."""
    return np.column_stack([logs.reshape(len(logs), -1), sd, log_likelihood])


def our_draws(fit):
    logs = np.log(fit.sample.problem.natural(fit.states.points))
    return {"logs": logs, "sd": next(of_all(fit)).values, "log_likelihood": fit.states.log_likelihood.sum(axis=-1)}


def case_of(fit, rng):
    """The data and priors, and our draws that have the likeliest clustering, with their clusters in one order."""
    population, problem, states = fit.population, fit.sample.problem, fit.states
    log_medians, log_upper = np.log(problem.natural(np.outer([0, 1], np.ones(len(problem.names)))))
    log_sds = log_upper - log_medians
    firsts = (states.labels[:, :, None] == states.labels[:, None]).argmax(axis=-1)
    clusterings, which, counts = np.unique(firsts, axis=0, return_inverse=True, return_counts=True)
    chosen, (cells, labels) = which == counts.argmax(), np.unique(clusterings[counts.argmax()], return_inverse=True)
    shape = counts.max(), population.clusters, len(log_sds)
    centres, spreads = rng.standard_normal(shape), abs(rng.standard_normal(shape)) * problem.prior.spreads
    centres[:, : len(cells)] = states.of_cells(states.centres)[chosen][:, cells]
    spreads[:, : len(cells)] = states.of_cells(states.spreads)[chosen][:, cells]
    return {name: draws[chosen] for name, draws in our_draws(fit).items()} | {
        "system": population.model.name,
        "names": problem.names,
        "times": population.series[0][0].times,
        "observed": [[channel.values for channel in cell] for cell in population.series],
        "log_medians": log_medians,
        "log_sds": log_sds,
        "labels": labels,
        "weights": rng.dirichlet(1 + np.bincount(labels, minlength=shape[1]), shape[0]),
        "centres": log_medians + log_sds * centres,
        "spreads": log_sds * spreads,
    }


def peer_cells(found, ours, our_rate):
    """A chain that ran further is cut to the other's length, and the effective draws are scaled up to make it good."""
    warm_up, seconds = int(found["warm_up"]), max(found[f"seconds{chain}"][-1] for chain in "01")
    chains = [quantities(*(found[name + chain] for name in ("logs", "sd", "log_likelihood"))) for chain in "01"]
    made, kept = sum(map(len, chains)), min(map(len, chains)) - warm_up
    if kept < FEWEST:
        bound = f"under {made}", f"under {made / seconds:.3g}", f"over {our_rate * seconds / made:.3g}"
        return f"{seconds:.0f} s", f"{made}, warming up", "", *bound, "", "", "", ""
    draws = np.stack([chain[warm_up : warm_up + kept] for chain in chains])
    rhat, effective = convergence(draws)
    least = effective.min() * (made - 2 * warm_up) / (2 * kept)
    sampling = seconds - np.mean([found[f"seconds{chain}"][warm_up - 1] for chain in "01"])
    steps, diverged = (
        np.concatenate([found[name + chain][warm_up:] for chain in "01"]) for name in ("steps", "diverged")
    )
    return (
        f"{seconds:.0f} s",
        f"{made - 2 * warm_up:,}",
        f"{rhat.max():.3f}",
        f"{least:.0f}",
        f"{least / seconds:.3g}",
        f"{our_rate * seconds / least:,.1f}",
        f"{our_rate * sampling / least:,.1f}",
        f"{(abs(draws.mean(axis=(0, 1)) - ours.mean(axis=0)) / ours.std(axis=0)).max():.2f} sd",
        f"{steps.mean():.0f}",
        f"{diverged.mean():.0%}",
    )


def peer(options):
    """Effective draws per second against NumPyro with diffrax, for model 1 with the paper's settings."""
    print(
        "Effective draws are the least over the cells' parameters, the noise's sd and the log likelihood. Times "
        "include warm-up and leave out compiling. Our chains start dispersed. To its advantage, the peer's start "
        "at our posterior draws, and a `given` mass matrix is their covariance. Where its R-hat is above 1.01, its "
        "effective draws are rough.\n"
    )
    for system in options.cases:
        print(f"### {system.capitalize()}, {CASES[system]}\n", flush=True)
        fit, seconds = timed_fit(published_population(options, system, CASES[system], 1, paper=True), options)
        ours = quantities(**our_draws(fit))
        rhat, effective = convergence(ours.reshape(len(fit.sample.states.labels), -1, ours.shape[1]))
        rate, rtol = effective.min() / seconds, fit.sample.problem.courses.likelihoods[0].runs.settings.rtol
        print(f"Our solver ended at rtol {rtol:g}. {fit.failure}\n", flush=True)
        keys = "forms", "masses", "modes", "layouts", "seconds", "warm_up", "seed"
        case = case_of(fit, np.random.default_rng(options.seed)) | {key: getattr(options, key) for key in keys}
        with TemporaryDirectory() as folder:
            np.savez(Path(folder, "case.npz"), **case)
            subprocess.run([options.python, Path(__file__).with_name("populations_numpyro.py"), folder], check=True)
            rates = "effective draws", "per second", "ratio", "without its warm-up"
            head("sampler", "time", "draws", "R-hat", *rates, "worst mean", "gradients a draw", "divergent")
            cells = f"{len(ours):,}", f"{rhat.max():.3f}", f"{effective.min():.0f}", f"{rate:.3g}"
            row("ours", f"{seconds:.1f} s", *cells, *[""] * 5)
            for form, mass in product(options.forms, options.masses):
                with np.load(Path(folder, f"{form} {mass}.npz")) as found:
                    row(f"NumPyro, {form}, {mass} mass", *peer_cells(found, ours, rate))
        print()
