"""A small nonlinear metamodel, with data that are simulated from it by plain NumPy.

Run this file to measure how often `conflicts()` raises an alarm, with and without a fault.
"""

import sys

import numpy as np

from couplers import Drive
from metamodel import Clock, LogNormal, Metamodel, Network, Uniform, Variable

SLICES = 12


def curved(seed, *, width=1.0, noise="normal", scale=False, trust=1.0, prior_bias=0.0, data_bias=0.0):
    """A pool decays at the rate `k`, and drives a saturating response. The biases are in sds of what they shift."""
    rng = np.random.default_rng(seed)
    k, half = np.exp(width * (rng.normal() + prior_bias)), rng.uniform(1, 6)
    x = [8 + 0.1 * rng.normal()]
    for _ in range(SLICES - 1):
        x.append(1 + (x[-1] - 1) * (1 + k) ** -0.2 + 0.1 * rng.normal())
    u = np.array(x) + 0.05 * rng.normal(size=SLICES)
    y = u**2 / (half**2 + u**2)
    errors = {"student-t": lambda size: rng.standard_t(3, size), "laplace": lambda size: rng.laplace(size=size)}
    error = errors.get(noise, lambda size: rng.normal(size=size))

    pool = Network(
        "pool",
        variables={
            "k": Variable(prior=LogNormal(1, width), role="parameter"),
            "x": Variable(first={"mean": 8}, mean="1 + (x[t-1] - 1)*(1 + k)^-0.2", sd=0.1),
        },
    )
    response = Network(
        "response",
        trust=trust,
        variables={
            "half": Variable(prior=Uniform(1, 6), role="parameter"),
            "u": Variable(role="input"),
            "y": Variable(mean="u^2/(half^2 + u^2)", sd=0),
        },
    )
    joint = Metamodel(
        [pool, response], time=Clock(step=1, count=SLICES), couplers=[Drive(response["u"], pool["x"], sd=0.05)]
    )
    joint = joint.observe("pool.x", list(x + 0.2 * (error(SLICES) + data_bias)), sd=0.2, noise=noise)
    if scale:
        values = np.exp(2 * rng.normal()) * y * np.exp(0.05 * rng.normal(size=SLICES))
        return joint.observe("response.y", list(values), sd=0.05, noise="log-normal", scale=LogNormal(1, 2))
    return joint.observe("response.y", list(y + 0.02 * error(SLICES)), sd=0.02, noise=noise)


CASES = {
    "normal noise": {},
    "a prior over 7 orders of magnitude": {"width": 4.0},
    "Student's noise": {"noise": "student-t"},
    "Laplace's noise": {"noise": "laplace"},
    "log-normal noise and an unknown scale": {"scale": True},
    "one-way trust": {"trust": 0.0},
    "fault: a prior is off by 4 sds": {"prior_bias": -4.0, "width": 0.4},
    "fault: a data set is off by 2 sds": {"data_bias": 2.0},
}

if __name__ == "__main__":
    count = int(sys.argv[1])
    for label, options in CASES.items():
        tables = [curved(seed, **options).infer().conflicts() for seed in range(count)]
        print(f"{label}: an alarm in {sum('conflict' in set(own.verdict) for own in tables)} of {count}", flush=True)
