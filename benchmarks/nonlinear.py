"""Effective draws per second on a nonlinear metamodel, against the same graph in PyMC under nutpie (Linux, two cores).

Glucose stimulates insulin with saturation, insulin acts with a delay, and that action clears glucose. All three have
process noise, and two are measured. Warm-up counts on both sides, and compiling on neither.
"""

import timing  # noqa: F401

# isort: split
import argparse
import logging
import os
import time
import warnings

import numpy as np

from couplers import Drive
from metamodel import Clock, LogNormal, Metamodel, Network, Variable

MEDIANS = {"loss": 0.02, "sensitivity": 0.05, "half": 8.0, "secretion": 0.3, "clearance": 0.1, "onset": 0.08}
OWNERS = dict(zip(MEDIANS, ("body", "body", "pancreas", "pancreas", "pancreas", "tissue"), strict=True))
SD_LOG = 0.4
START, START_SD, NOISE = np.array([5.0, 1.0, 1.0]), np.array([0.5, 0.1, 0.1]), np.array([0.05, 0.03, 0.02])
"""Of glucose, insulin and its action."""
EVERY, ERRORS = (5, 10), (0.2, 0.1)
"""The slices between measurements of glucose and of insulin, and their sds."""
VARIANTS = ("centred", "centred low-rank", "non-centred", "non-centred low-rank")


def meals(count):
    return 0.2 + 0.6 * np.sin(np.arange(1, count) / 30) ** 4


def step(meal, glucose, insulin, action, loss, sensitivity, half, secretion, clearance, onset):
    return (
        glucose + meal - (loss + sensitivity * action) * glucose,
        insulin + secretion * glucose**2 / (half**2 + glucose**2) - clearance * insulin,
        action + onset * (insulin - action),
    )


def simulated_data(count, rng):
    truth = [median * np.exp(SD_LOG * rng.standard_normal()) for median in MEDIANS.values()]
    states = [rng.normal(START, START_SD)]
    for meal in meals(count):
        states.append(rng.normal(step(meal, *states[-1], *truth), NOISE))
    return [
        rng.normal(course[::every], sd) for course, every, sd in zip(np.transpose(states), EVERY, ERRORS, strict=False)
    ]


def metamodel(count, data):
    means = {
        "body": "x[t-1] + 0.2 + 0.6*sin(time/30)^4 - (loss + sensitivity*u[t-1])*x[t-1]",
        "pancreas": "x[t-1] + secretion*u[t-1] - clearance*x[t-1]",
        "tissue": "x[t-1] + onset*(u[t-1] - x[t-1])",
    }
    models = []
    for (name, mean), start, first, sd in zip(means.items(), START, START_SD, NOISE, strict=True):
        own = (key for key in MEDIANS if OWNERS[key] == name)
        variables = {key: Variable(prior=LogNormal(MEDIANS[key], SD_LOG), role="parameter") for key in own}
        variables |= {"u": Variable(role="input"), "x": Variable(first={"mean": start, "sd": first}, mean=mean, sd=sd)}
        models.append(Network(name, variables=variables))
    couplers = [
        Drive("pancreas.u", "body.x^2/(pancreas.half^2 + body.x^2)", sd=0),
        Drive("tissue.u", "pancreas.x", sd=0),
        Drive("body.u", "tissue.x", sd=0),
    ]
    joint = Metamodel(models, time=Clock(count=count), couplers=couplers)
    for name, values, every, sd in zip(("body.x", "pancreas.x"), data, EVERY, ERRORS, strict=True):
        joint = joint.observe(name, dict(zip(range(0, count, every), values, strict=True)), sd=sd)
    return joint


def by_hand(count, data, centred):
    import pymc as pm
    import pytensor
    import pytensor.tensor as pt

    with pm.Model() as model:
        rates = [pm.LogNormal(name, np.log(median), SD_LOG) for name, median in MEDIANS.items()]
        if centred:
            states = pm.Flat("states", shape=(3, count), initval=np.tile(START[:, None], count))
            means = pt.stack(step(meals(count), *(states[row, :-1] for row in range(3)), *rates))
            pm.Potential("start", pm.logp(pm.Normal.dist(START, START_SD), states[:, 0]).sum())
            pm.Potential("steps", pm.logp(pm.Normal.dist(means, NOISE[:, None]), states[:, 1:]).sum())
        else:

            def advance(meal, *given):
                return [mean + push for mean, push in zip(step(meal, *given[3:]), given[:3], strict=True)]

            first = pm.Normal("start", START, START_SD)
            pushes = NOISE[:, None] * pm.Normal("noise", shape=(3, count - 1))
            sequences, starts = (
                [pt.as_tensor(meals(count)), *(pushes[i] for i in range(3))],
                [first[i] for i in range(3)],
            )
            later = pytensor.scan(advance, sequences, starts, rates, return_updates=False)
            states = pt.concatenate([first[:, None], pt.stack(later)], axis=1)
        for row, (values, every, sd) in enumerate(zip(data, EVERY, ERRORS, strict=True)):
            pm.Normal(f"data {row}", states[row, ::every], sd, observed=values)
    return model


def timed(function):
    start = time.perf_counter()
    return function(), time.perf_counter() - start


def ours(count, data, runs):
    """The effective draws of one run are the posterior variance over the variance of its mean between seeds."""
    names = [f"{OWNERS[name]}.{name}" for name in MEDIANS]

    def run(seed):
        posterior = metamodel(count, data).infer(seed=seed)
        assert not posterior.failure, posterior.failure
        return [[posterior.mean(name), posterior.sd(name)] for name in names]

    first = timed(lambda: run(runs))[1]
    results, seconds = timed(lambda: np.array([run(seed) for seed in range(runs)]))
    mean, sd = results.mean(axis=0).T
    return mean, sd, sd**2 / results[..., 0].var(axis=0, ddof=1), seconds / runs, max(0.0, first - seconds / runs)


def theirs(compiled, low_rank, options):
    import nutpie
    from arviz_stats.base import array_stats

    settings = {"draws": options.draws, "tune": options.tune, "chains": 2, "cores": 2, "seed": options.seed}
    settings |= {"low_rank_modified_mass_matrix": low_rank, "progress_bar": False, "save_warmup": False}
    trace, seconds = timed(lambda: nutpie.sample(compiled, **settings))
    draws = np.array([trace.posterior[name].values for name in MEDIANS])
    effective, mixing = array_stats.ess(draws, method="mean"), array_stats.rhat(draws).max()
    return draws.mean(axis=(1, 2)), draws.std(axis=(1, 2)), effective, seconds, mixing


def row(name, compiling, seconds, effective, *rest):
    cells = name, f"{compiling:.0f} s", f"{seconds:.2f} s", f"{effective:.0f}", f"{effective / seconds:.1f}", *rest
    return f"| {' | '.join(cells)} |"


def compare(options):
    import nutpie

    data = simulated_data(options.slices, np.random.default_rng(options.seed))
    mean, sd, effective, seconds, compiling = ours(options.slices, data, options.runs)
    print(
        "| sampler | compiling | time | effective draws | per second | worst mean | worst sd | R-hat |\n"
        + "|---" * 8
        + "|"
    )
    print(row(f"ours, mean of {options.runs} seeds", compiling, seconds, effective.min(), "", "", ""), flush=True)
    compiled, rates = {}, {}
    for variant in options.variants:
        if (centred := variant.startswith("centred")) not in compiled:
            model = by_hand(options.slices, data, centred)
            compiled[centred] = timed(lambda model=model: nutpie.compile_pymc_model(model))
        their_mean, their_sd, their_draws, their_seconds, mixing = theirs(
            compiled[centred][0], "rank" in variant, options
        )
        gaps, widths = abs(their_mean - mean) / sd, abs(their_sd / sd - 1)
        allowed = 4 * np.sqrt(1 / their_draws + 1 / (options.runs * effective))
        agrees = mixing < 1.05 and (gaps < allowed).all() and (widths < allowed + 0.03).all()
        errors = f"{gaps.max():.2f} sd", f"{widths.max():.0%}", f"{mixing:.3f}"
        name = f"nutpie, {variant}" + ("" if agrees else " (disagrees, or has not converged)")
        print(row(name, compiled[centred][1], their_seconds, their_draws.min(), *errors), flush=True)
        rates |= {variant: their_draws.min() / their_seconds} if agrees else {}
    if best := max(rates, key=rates.get, default=None):
        print(f"\nOurs gives {effective.min() / seconds / rates[best]:.1f} times the rate of nutpie's best, {best}.")
    else:
        print("\nNo run of nutpie agreed with ours, so there is no ratio. Raise --tune and --draws.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slices", type=int, default=400)
    parser.add_argument("--runs", type=int, default=60, help="our seeds, whose spread gives our effective draws")
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=VARIANTS, help="of the PyMC model")
    parser.add_argument("--tune", type=int, default=500)
    parser.add_argument("--draws", type=int, default=4000, help="in each of nutpie's two chains")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-2:])
    warnings.filterwarnings("ignore", module="pytensor")
    logging.disable(logging.ERROR)
    compare(options)


if __name__ == "__main__":
    main()
