"""Time to the reference accuracy on the receptor models, against other samplers, on two cores each (Linux).

The peers need: python -m pip install libroadrunner pypesto pocomc amici
"""

import timing  # noqa: F401

# isort: split
import argparse
import logging
import os
import time
import warnings
from contextlib import closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import calibration_peers as peers
import numpy as np
import pandas as pd
from calibration_likelihoods import AmiciStates, Egfr, Gpcr, roadrunner

from inputs.studies import egfr, gpcr
from metamodel.diagnostics import DiagnosticWarning

MODELS = {"gpcr": (gpcr.Gpcr, Gpcr), "egfr": (egfr.Egfr, Egfr)}
"""Our study, and the peers' likelihood."""
WITHIN = {"gpcr": (0.15, 0.15, 0.2), "egfr": (0.5, 0.3, 0.7)}
"""The errors that are allowed: of a mean in sds, of an sd as a share, and of the log evidence."""
EVIDENCE = {"gpcr": {"baseline": 16.85, "augmented": 13.85}, "egfr": {"baseline": -121.7, "augmented": -151.9}}
PEERS = {
    "emcee": (peers.emcee, "emcee", 21),
    "pocomc": (peers.pocomc, "pocoMC", 10.5),
    "pocomc-plain": (peers.pocomc_plain, "pocoMC without its flow", 10.5),
    "pypesto": (peers.pypesto, "pyPESTO's tempering", 10.5),
}
"""Each with its cap, as a multiple of our time."""
SOLVERS = {"klu": roadrunner("klu"), "dense": roadrunner("dense"), "amici": AmiciStates}


class Reference:
    """The marginals in a table or, given a folder, those of a converged `metamodel run`."""

    def __init__(self, path, model, fit, names):
        self.within, self.log_evidence = np.array(WITHIN[model]), EVIDENCE[model][fit]
        if path.is_dir():
            table = pd.read_csv(path / "parameters.csv")
        else:
            table = pd.read_csv(path).query("model == @model and fit == @fit")
        table = table.set_index("parameter").loc[[*names]]
        self.mean, self.sd = table["log10_mean"].to_numpy(), table["log10_sd"].to_numpy()

    def errors(self, guess):
        """The worst error of a mean and of an sd, and that of the evidence, which is NaN if there is none."""
        evidence = np.nan if guess.log_evidence is None else abs(guess.log_evidence - self.log_evidence)
        each = [(abs((mean - self.mean) / self.sd).max(), abs(sd / self.sd - 1).max()) for mean, sd in guess.moments]
        return min((np.array([*pair, evidence]) for pair in each), key=self.excess)

    def excess(self, errors):
        """At most 1 if they are all allowed."""
        return np.nanmax(errors / self.within)


def row(name, seconds, ours, errors, bound=""):
    mean, sd, evidence = errors
    cells = name, f"{bound}{seconds:.1f} s", f"{bound}{seconds / ours:.1f}", f"{mean:.2f} sd", f"{sd:.0%}"
    return f"| {' | '.join(cells)} | {'' if np.isnan(evidence) else f'{evidence:.2f}'} |"


def our_rounds(calibration, reference, options):
    """After each round: the seconds so far, the errors and the fit. Compiling is left out, as it is for the peers."""
    calibration.fit(options.sampler, seed=options.seed + 1, runs=2, rounds=1)
    with TemporaryDirectory() as folder:
        fit_for, total, replay = partial(calibration.fit, options.sampler, seed=options.seed, keep=folder), 0.0, 0.0
        for rounds in range(1, options.rounds + 1):
            start, fit, middle = time.perf_counter(), fit_for(rounds=rounds), time.perf_counter()
            total += middle - start - replay
            guess = peers.Guess([(fit.points.mean(axis=0), fit.points.std(axis=0))], fit.log_evidence)
            yield total, (errors := reference.errors(guess)), fit
            if reference.excess(errors) <= 1 and (options.stop_when_accurate or not fit.failure):
                return
            start = time.perf_counter()
            fit_for(rounds=rounds)  # what the next call spends on reading these rounds back
            replay = time.perf_counter() - start


def quickest_likelihood(model, fit, options):
    """Of the solvers that are installed. Each must first give our log likelihood, in the posterior and in the prior."""
    ours, timed = fit.calibration.likelihood, {}
    draws = fit.points[np.linspace(0, len(fit.points) - 1, 200).astype(int)]
    wide = ours.space.draw(50, np.random.default_rng(0))
    exact, exact_wide = ours.log_likelihood(draws), ours.log_likelihood(wide)
    for name in options.solvers:
        try:
            likelihood = MODELS[model][1](not options.baseline, SOLVERS[name])
        except ModuleNotFoundError as error:
            print(f"Skipped the solver {name}, since {error.name} is not installed.\n")
            continue
        assert tuple(likelihood.names) == ours.space.names
        np.testing.assert_allclose([likelihood.lower, likelihood.upper], [ours.space.lower, ours.space.upper])
        np.testing.assert_allclose(found := likelihood(draws), exact, rtol=0, atol=0.01)
        np.testing.assert_allclose(likelihood(wide), exact_wide, rtol=1e-3)
        timed[likelihood] = seconds = likelihood.tune(draws, exact)
        print(
            f"{likelihood.solver.name} gives our log likelihood within {abs(found - exact).max():.0e}. "
            "At rtol {:.0e} and atol {:.0e} it takes {:.2f} ms.\n".format(*likelihood.tolerances, 1000 * seconds)
        )
    return min(timed, key=timed.get, default=None)


def race(peer, likelihood, reference, cap, seed):
    """The time of the first guess that is accurate, or the cap and the nearest that any guess came."""
    clock, nearest = peers.Clock(cap), None
    with closing(peer(likelihood, seed, clock)) as guesses:
        for guess in guesses:
            seconds, errors = clock.seconds, reference.errors(guess)
            nearest = errors if nearest is None else min(nearest, errors, key=reference.excess)
            if reference.excess(errors) <= 1:
                return seconds, errors, ""
            if seconds >= cap:
                break
    return cap, nearest, "> "


def compare(model, options):
    kind = "baseline" if options.baseline else "augmented"
    calibration = MODELS[model][0]().calibration(augmented=not options.baseline)
    reference = Reference(options.reference, model, kind, calibration.free)
    print(f"### {model.upper()}, {kind}\n", flush=True)
    rounds = list(our_rounds(calibration, reference, options))
    accurate = next((one for one in rounds if reference.excess(one[1]) <= 1), None)
    ours = (accurate or rounds[-1])[0]
    likelihood = quickest_likelihood(model, rounds[-1][2], options) if options.peers else None
    if not accurate:
        print("No round of ours had the reference accuracy, so the ratios are no speed-ups.\n")
    print("| sampler | time | ratio | worst mean | worst sd | log evidence |\n|---|---|---|---|---|---|")
    for number, (seconds, errors, fit) in enumerate(rounds, 1):
        notes = ["accurate"] * bool(reference.excess(errors) <= 1) + ["converged"] * (not fit.failure)
        print(row(", ".join([f"ours, round {number}", *notes]), seconds, ours, errors), flush=True)
    for peer, title, multiple in (PEERS[name] for name in options.peers if likelihood):
        cap = options.seconds or (options.multiple or multiple) * ours
        try:
            seconds, errors, bound = race(peer, likelihood, reference, cap, options.seed)
            print(row(f"{title} with {likelihood.solver.name}", seconds, ours, errors, bound), flush=True)
        except ModuleNotFoundError as error:
            print(f"| {title} | skipped: {error.name} is not installed | | | | |")
    print()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    reference = Path(__file__).resolve().parents[2] / "shared/expected/receptor_posteriors.csv"
    parser.add_argument("--models", nargs="+", choices=MODELS, default=[*MODELS])
    parser.add_argument("--baseline", action="store_true", help="fit without the predicted affinities")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=[*PEERS])
    parser.add_argument("--solvers", nargs="+", choices=SOLVERS, default=[*SOLVERS], help="peers get the quickest")
    parser.add_argument("--multiple", type=float, help="cap each peer at this multiple of our time")
    parser.add_argument("--seconds", type=float, help="cap each peer at this time")
    parser.add_argument("--sampler", default="smc", help="ours")
    parser.add_argument("--rounds", type=int, default=6, help="the most that ours takes")
    parser.add_argument("--stop-when-accurate", action="store_true", help="do not run ours until it converges")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--reference", type=Path, default=reference, help="a table of marginals, or a run's folder")
    options = parser.parse_args()
    if not options.reference.exists():
        parser.error(f"{options.reference} is absent. Name one with --reference.")
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-2:])
    warnings.simplefilter("ignore", DiagnosticWarning)
    logging.disable(logging.ERROR)
    for model in options.models:
        compare(model, options)


if __name__ == "__main__":
    main()
