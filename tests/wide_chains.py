"""A chain of models, each with lagged variables of which one is observed and one agrees with the next model's."""

import numpy as np

from couplers import Agree
from metamodel import Clock, Evidence, Metamodel, Network, Variable

OBSERVED_SD, AGREED_SD = 0.5, 0.7


def chain(models=100, slices=1000, size=10, *, parameter=False, biased=None, seed=0):
    """Each variable follows its own past and its neighbour's, in a ring. The data are drawn from each model alone.

    With `parameter` each model has a static level too, and the data of the model numbered `biased` are 3 too high.
    """
    rng, networks, evidence = np.random.default_rng(seed), [], []
    for index in range(models):
        own, other = rng.uniform(0.4, 0.6, size).round(3), rng.uniform(0.1, 0.3, size).round(3)
        variables = {"level": Variable(static=True, mean=0, sd=0.1, role="parameter")} if parameter else {}
        for i in range(size):
            mean = f"{own[i]}*x{i}[t-1] + {other[i]}*x{(i - 1) % size}[t-1]" + " + level" * (parameter and i == 0)
            variables[f"x{i}"] = Variable(mean=mean, sd=0.3, first={"mean": 0, "sd": 1})
        networks.append(Network(f"m{index}", variables=variables))
        state, values = rng.normal(size=size), OBSERVED_SD * rng.normal(size=slices) + 3 * (index == biased)
        for at in range(slices):
            values[at] += state[0]
            state = own * state + other * np.roll(state, 1) + 0.3 * rng.normal(size=size)
        evidence.append(Evidence(f"m{index}.x0", values=values, sd=OBSERVED_SD))
    couplers = [Agree(f"m{i}.x1", f"m{i + 1}.x1", sd=AGREED_SD, timescale=1) for i in range(models - 1)]
    return Metamodel(networks, name="chain", time=Clock(count=slices), couplers=couplers, evidence=evidence)
