"""A chain of three linear models with a fault planted in it, and data that are simulated by plain NumPy.

Run this file to measure how often `diagnose()` names the cause, and how often it raises a false alarm.
"""

import sys
from itertools import pairwise

import numpy as np

from couplers import Drive
from metamodel import Clock, Metamodel, Network, Variable

SLICES, NOISE, WIDTH = 25, 0.1, 0.02
TIMES = np.arange(0, SLICES, 2)
PULSE = np.exp(-(((np.arange(SLICES) - 7) / 4) ** 2))


def link(name, source="u"):
    """A tank that is filled by its input, and by a leak of uncertain size."""
    variables = {
        "leak": Variable(static=True, mean=0.3, sd=0.03, role="parameter", unit="mM"),
        "x": Variable(first={"mean": 1}, mean=f"0.6*x[t-1] + 0.4*{source} + leak", sd=0.02, unit="mM"),
    }
    return Network(name, variables=variables | ({"u": Variable(role="input", unit="mM")} if source == "u" else {}))


def chain(names):
    """Each model drives the next."""
    models = [link(names[0], "3*exp(-((time - 7)/4)^2)"), *map(link, names[1:])]
    drives = [Drive(f"{after}.u", f"{before}.x", sd=WIDTH) for before, after in pairwise(names)]
    return Metamodel(models, time=Clock(count=SLICES, unit="min"), couplers=drives)


JOINT = chain("abc")


def planted(seed, *, leak=None, factor=None, keep=None, rough=None, data=None, observed="abc", joint=JOINT):
    """Each fault maps a model to its size.

    `leak` is in sds of the prior. `factor` scales an output, and `rough` adds noise to it. `keep` takes the place of
    0.6 in the equation. `data` is added to the measurements.
    """
    rng, u, measured = np.random.default_rng(seed), 3 * PULSE, joint
    for name in joint.models:
        size = 0.3 + 0.03 * (rng.normal() + (leak or {}).get(name, 0))
        x = [1 + 0.02 * rng.normal()]
        for time in range(1, SLICES):
            x.append((keep or {}).get(name, 0.6) * x[-1] + 0.4 * u[time] + size + 0.02 * rng.normal())
        output = np.array(x) * (factor or {}).get(name, 1) + (rough or {}).get(name, 0) * rng.normal(size=SLICES)
        values = output[TIMES] + NOISE * rng.normal(size=len(TIMES)) + (data or {}).get(name, 0)
        if name in observed:
            table = dict(zip(TIMES.tolist(), values, strict=True))
            measured = measured.observe(f"{name}.x", table, sd=NOISE, name=f"data on {name}")
        u = output + WIDTH * rng.normal(size=SLICES)
    return measured


CASES = {
    "no fault": ({}, []),
    "a prior in b is off by 8 sds": ({"leak": {"b": 8}}, ["b"]),
    "the output of a is 20% high": ({"factor": {"a": 1.2}}, ["a"]),
    "the output of a is doubled": ({"factor": {"a": 2}}, ["a"]),
    "the output of b is 20% high": ({"factor": {"b": 1.2}}, ["b"]),
    "the output of c is 20% high": ({"factor": {"c": 1.2}}, ["c"]),
    "a constant in b is 0.4, not 0.6": ({"keep": {"b": 0.4}}, ["b"]),
    "the output of b has noise of its own": ({"rough": {"b": 0.5}}, ["b"]),
    "the data on b are off by 4 sds": ({"data": {"b": 4 * NOISE}}, ["data on b"]),
    "the outputs of a and c are both off": ({"factor": {"a": 1.3, "c": 0.8}}, ["a", "c"]),
}


def suspects(diagnosis):
    return [{suspect.name for suspect in conflict.suspects} for conflict in diagnosis.conflicts]


if __name__ == "__main__":
    count = int(sys.argv[1])
    print("case | alarms | cause among the suspects | no other model is | right number of conflicts")
    for label, (faults, causes) in CASES.items():
        found = [suspects(planted(seed, **faults).infer().diagnose()) for seed in range(count)]
        named = [sets for sets in found if sets and set(causes) <= set().union(*sets)]
        alone = sum(set().union(*sets) & set("abc") <= set(causes) for sets in named)
        right = sum(len(sets) == len(causes) for sets in found)
        print(label, sum(map(bool, found)), len(named), alone, right, sep=" | ", flush=True)
