"""Runs of a stochastic simulator that a metamodel needs, against those of ABC-SMC on the whole system.

The peer needs: python -m pip install pyabc
"""

import timing  # noqa: F401

# isort: split
import argparse
import logging
from tempfile import TemporaryDirectory

import numpy as np
import pyabc
from ground_truth import case, errors
from whole_systems import WIDTH

WITHIN = 0.2


def distance(kind, cap):
    """Weights that adapt (Prangle 2017), on the data or on summaries that are learned (Schälte and Hasenauer 2023)."""
    if kind == "adaptive":
        return pyabc.AdaptivePNormDistance(p=2)
    predictor = pyabc.predictor.LinearPredictor() if kind == "linear" else pyabc.predictor.MLPPredictor()
    summaries = pyabc.sumstat.PredictorSumstat(
        predictor, fit_ixs=pyabc.util.EventIxs(ts={0}, sims={cap // 10, cap // 3})
    )
    return pyabc.AdaptivePNormDistance(p=2, sumstat=summaries)


def abc(system, data, whole, kind, particles, cap, seed):
    """The runs at the first generation that is accurate, or else the cap; and the errors that came nearest."""
    rng, names = np.random.default_rng(seed), [f"p{index}" for index in range(len(system.medians))]
    np.random.seed(seed)  # noqa: NPY002 (pyABC draws from it)
    priors = (pyabc.RV("norm", np.log(median), WIDTH) for median in system.medians.values())
    sampler = pyabc.ABCSMC(
        lambda own: {"y": system.data(np.exp([own[name] for name in names]), rng)},
        pyabc.Distribution(**dict(zip(names, priors, strict=True))),
        distance(kind, cap),
        population_size=particles,
        sampler=pyabc.SingleCoreSampler(),
    )
    with TemporaryDirectory() as folder:
        sampler.new(f"sqlite:///{folder}/abc.db", {"y": data})
        history, nearest = sampler.run(max_total_nr_simulations=cap), (np.inf, np.inf)
        for generation, runs in enumerate(history.get_all_populations().samples.cumsum()[1:]):
            points, weights = history.get_distribution(t=generation)
            found = errors(points[names].to_numpy()[rng.choice(len(weights), 20_000, p=weights)], whole)
            if max(found) <= WITHIN:
                return runs, found, ""
            nearest = min(nearest, found, key=max)
    return runs, nearest, "> "


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="each gives one data set")
    parser.add_argument(
        "--distances", nargs="+", choices=["adaptive", "linear", "network"], default=["adaptive", "linear"]
    )
    parser.add_argument("--particles", type=int, nargs="+", default=[300, 1000])
    parser.add_argument("--multiple", type=float, default=20, help="cap the peer at this multiple of our runs")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    print("| data set | method | runs | ratio | worst mean | worst sd |\n|---|---|---|---|---|---|")
    for seed in options.seeds:
        system, _, data = case("chance", seed)
        whole, posterior = system.whole(data), system.coupled(data).infer()
        ours = posterior.surrogates().query("model == 'gene'").spent.item()
        rows = {"ours": (ours, errors(system.logs(posterior), whole), "")}
        for kind in options.distances:
            for particles in options.particles:
                cap = int(options.multiple * ours)
                rows[f"pyABC, {kind}, {particles} particles"] = abc(system, data, whole, kind, particles, cap, seed)
        for name, (runs, (mean, sd), bound) in rows.items():
            print(
                f"| {seed} | {name} | {bound}{runs:,} | {bound}{runs / ours:.1f} | {mean:.2f} sd | {sd:.0%} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
