"""The metamodels that everything.py times. Each takes a `scale`, and a folder for its measurements."""

from itertools import pairwise

import numpy as np

from couplers import Agree, Drive
from metamodel import Clock, Function, LogNormal, Metamodel, Network, Ode, State, Variable


def measured(path, times, values):
    np.savetxt(path, np.column_stack([times, values]), "%.6g", ",", header="time,value", comments="")
    return path


def linear(scale, folder):
    """Three networks in a chain over 60 slices, or six over 300. The last one's data are biased, and in conflict."""
    variables = {
        "level": Variable(static=True, mean=5, sd=0.5, unit="mM", role="parameter"),
        "x": Variable(first={"mean": "level"}, mean="0.9*x[t-1] + 0.1*level", sd=0.1, unit="mM", lower=0),
        "y": Variable(first={"mean": "x"}, mean="0.7*y[t-1] + 0.3*x", sd=0.05, unit="mM"),
    }
    count = 3 if scale == 1 else 6
    slices = 180 * scale // count
    models = [Network(f"m{index}", variables=variables) for index in range(count)]
    couplers = [Agree(one["y"], other["x"], sd=0.2, timescale=20) for one, other in pairwise(models)]
    joint = Metamodel(models, time=Clock(count=slices, unit="min"), couplers=couplers)
    rng, times = np.random.default_rng(0), np.arange(0, slices, 10)
    for model in models:
        values = rng.normal(7 if model is models[-1] else 5, 0.3, len(times))
        joint = joint.observe(model["y"], measured(folder / f"{model.name}.csv", times, values), sd=0.3)
    return joint


def absorb(times, rate=0.5):
    return 10 * rate * np.exp(-rate * times)


def nonlinear(scale, folder):
    """A function that drives an ODE with saturating clearance, over 32 steps or 320, measured in every fourth."""
    gut = Function("gut", absorb, parameters={"rate": LogNormal(0.5, 0.4)}, outputs=["flux"])
    blood = Ode(
        "blood",
        parameters={"most": LogNormal(2, 0.4), "half": LogNormal(3, 0.4)},
        inputs=["inflow"],
        states={"drug": State(0, "inflow - most*drug/(half + drug)")},
    )
    clock = Clock(step=0.25 / scale, count=32 * scale + 1)
    joint = Metamodel([gut, blood], time=clock, couplers=[Drive(blood["inflow"], gut["flux"], sd=0)])
    times = np.linspace(0, 8, 8 * scale + 1)[1:]
    curve = np.interp(times, range(9), [0, 3.19, 4.30, 4.58, 4.22, 3.60, 2.89, 2.16, 1.51])
    values = np.random.default_rng(0).normal(curve, 0.3)
    return joint.observe(blood["drug"], measured(folder / "drug.csv", times, values), sd=0.3)
