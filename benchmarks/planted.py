"""How often the diagnosis names a model of the study beta-cell in which a bias was planted, and how often it is quiet.

python benchmarks/planted.py linear 40    # truths of the linear graph, for each case
python benchmarks/planted.py whole 3      # truths of the original models, each with an inference of its own
"""

import sys
import time
from collections import Counter
from dataclasses import replace

import timing  # noqa: F401

# isort: split
import numpy as np

from inputs.beta_cell import GLP1_BINDING, coupled
from metamodel import Dataset
from metamodel.conflicts import linear_graph
from metamodel.conflicts.verdicts import run_tests
from metamodel.diagnosis.layout import Layout
from metamodel.diagnosis.search import Search
from metamodel.formulas import Name, formula, substitute

EVERY = 4
"""A measurement in every fourth slice, which is every 20 minutes."""
ASSAYS = {
    "postprandial.G": 0.05,
    "postprandial.I": 0.15,
    "signaling.ATP": 0.1,
    "signaling.Ca": 0.1,
    "signaling.S": 0.1,
    "vesicle.S": 0.1,
    "pancreas.Spa": 0.1,
    "calcium.C": 0.1,
}
"""The sd of the logarithm."""
KD, KD_SD = "affinity.log10_Kd", 0.1
FACTORS = {
    "postprandial": ("postprandial.G", 2.5),
    "signaling": ("signaling.Ca", 4),
    "vesicle": ("vesicle.S", 6),
    "pancreas": ("pancreas.Spa", 8),
    "calcium": ("calcium.C", 3),
}
"""The output that is too high by a factor, which is more than the model's priors can absorb."""
KD_BIAS = 7.0
"""In log10, where the predictor's own error is 1.4."""
CASES = [None, *FACTORS, "affinity"]


def true_values(joint, draws, index, seed):
    """The original models, run at one joint draw. That draw was made given the agreements, so it satisfies them."""
    draw, truth = draws.isel(draw=index), {KD: float(draws[KD][index])}
    for name in ("postprandial", "signaling", "calcium", "vesicle", "pancreas"):
        surrogate = joint.models[name]
        model, times = surrogate.model, joint.graph[FACTORS[name][0]].times
        courses = {one: draw[f"{name}.{one}"].values for one in model.inputs if f"{name}.{one}" in draw}
        if name == "pancreas":  # it must get the same chance events that were measured in the vesicles
            courses["Scell"] = (truth["signaling.S"] + truth["vesicle.S"]) / 2
        run = model.simulate(
            {one: float(draw[f"{name}.{one}"]) for one in surrogate.free},
            inputs={one: dict(zip(times, course, strict=True)) for one, course in courses.items()},
            times=times,
            seed=seed,
        )
        truth |= {whole: run[whole.partition(".")[2]].values[0] for whole in ASSAYS if whole.startswith(f"{name}.")}
    return truth


def biased(joint, case):
    """The metamodel with a wrong model, and the factor by which each output must be scaled to give what it now says.

    All that reads the output reads it times the factor. That is the same graph as with a model that is so much too
    high, and needs no new surrogate.
    """
    if case == "affinity":
        return coupled(binding=GLP1_BINDING.replace(dG=f"{-12.6 + 1.364 * KD_BIAS} kcal/mol")), {}
    if case is None:
        return joint, {}
    output, factor = FACTORS[case]

    def scaled(text):
        return substitute(formula(text, windows=True), lambda name: factor * name if name == Name(output) else name)

    couplers = [
        own.replace(mean=scaled(own.mean))
        if own.kind == "drive"
        else own.replace(variables=[*map(scaled, own.variables)])
        for own in joint.couplers
    ]
    return joint.replace(couplers=couplers), {output: factor}


def measured(joint, truth, factors, rng):
    for name, sd in ASSAYS.items():
        series = joint.graph[name]
        times, values = series.times[::EVERY], truth[name][::EVERY] / factors.get(name, 1)
        data = Dataset(values * np.exp(sd * rng.normal(size=len(times))), times, time_unit=series.clock.unit)
        joint = joint.observe(name, data, sd=sd, noise="log-normal", name=f"data on {name}")
    return joint.observe(KD, truth[KD] + KD_SD * rng.normal(), sd=KD_SD, name=f"data on {KD}")


def whole(count):
    """For each case, the suspects of each conflict in each truth."""
    joint = coupled()
    draws = joint.infer(check=False).draws(count * len(CASES))
    for number, case in enumerate(CASES):
        found = []
        for index in range(number * count, (number + 1) * count):
            wrong, factors = biased(joint, case)
            truth = true_values(joint, draws, index, index)
            posterior = measured(wrong, truth, factors, np.random.default_rng(index)).infer(check=False)
            print(case, posterior.diagnose(), sep=": ", file=sys.stderr, flush=True)
            found.append([[(one.kind, one.name) for one in own.suspects] for own in posterior.diagnose().conflicts])
        yield case, found


def linear(count):
    """The same, where every row of the linear graph has its noise drawn: priors, chance, data and agreements too."""
    joint, rng = coupled(), np.random.default_rng(0)
    truth = true_values(joint, joint.infer(check=False).draws(1), 0, 0)
    graph, scenario = linear_graph(measured(joint, truth, {}, rng).infer(check=False).fitted)
    layout = Layout(graph, scenario)
    # These offsets put every row exactly at the likeliest point.
    perfect = np.pad(layout.mean, (0, layout.count - graph.size)) - layout.matrix @ layout.mean
    for case in CASES:
        bias = np.zeros(layout.count)
        if case == "affinity":
            bias[layout.rows(graph.prior(KD))] = KD_BIAS
        elif case:
            (output, factor), others = FACTORS[case], ~layout.mask(layout.factors[layout.parts["models", case]])
            nodes = graph[output].nodes
            bias = others * (layout.matrix[:, nodes] @ (np.log(factor) * layout.mean[nodes]))
        moved, found = (layout.whole.noise > 0) | (bias != 0), []
        for _ in range(count * (1 if case else 5)):
            change = moved * (perfect + bias + layout.whole.noise * rng.normal(size=layout.count) - layout.offsets)
            tests = run_tests(replace(graph, factors=tuple(_moved(layout, change))), scenario, 0.05)
            causes = Search(tests).causes if tests.failed else []
            found.append([[(fault.part.kind, fault.part.name) for fault in cause.faults] for cause in causes])
        yield case, found


def _moved(layout, change):
    for factor in layout.graph.factors:
        shift = change[layout.bands[factor]] * (1 if factor.target else -1)
        yield replace(factor, values=shift + (0 if factor.values is None else factor.values)) if shift.any() else factor


def main(route, count):
    print("biased model | truths | a conflict | only one | it is a suspect | the only model | other suspects")
    for case, found in {"linear": linear, "whole": whole}[route](int(count)):
        suspects = [{suspect for conflict in conflicts for suspect in conflict} for conflicts in found]
        named = [own for own in suspects if ("model", case) in own]
        alone = sum([kind for kind, _ in own].count("model") == 1 for own in named)
        others = Counter(name for own in suspects for _, name in own if name != case)
        counts = len(found), sum(map(bool, found)), sum(len(own) == 1 for own in found), len(named), alone
        print(case, *counts, ", ".join(f"{name} {n}" for name, n in others.most_common(8)), sep=" | ", flush=True)
    print(f"{time.process_time():.0f} s of CPU")


if __name__ == "__main__":
    main(*sys.argv[1:])
