"""Cells that decay at rates near 0.1 and 1, and fits of them."""

import os
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from metamodel import LogNormal, Normal, Ode, Parameter, PopulationFit, State, Traces, calibrate

TIMES, SD = np.arange(20) / 2, 0.03
RATES = np.where(np.arange(30) % 2, 1, 0.1) * np.exp(0.1 * np.random.default_rng(0).standard_normal(30))
PLAIN = {"sd": SD, "noise": "independent"}
DECAY = Ode(
    "decay",
    time_unit="s",
    parameters={
        "amount": Parameter(prior=Normal(2, 0.5), unit="mM"),
        "rate": Parameter(prior=LogNormal(0.3, 1.5), unit="1/s"),
    },
    states={"x": State("amount", "-rate*x", unit="mM")},
)


def courses(rates=RATES):
    rng = np.random.default_rng(1)
    return {f"c{i}": 2 * np.exp(-rate * TIMES) + SD * rng.standard_normal(20) for i, rate in enumerate(rates)}


def traces(rates=RATES):
    return Traces(courses(rates), "x", dt=0.5)


def common_folder():
    """For `keep`, so that one worker of a test run takes over the fit that another has done."""
    own = Path(os.environ["METAMODEL_CACHE"]).parent
    return (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "fits"


@cache
def thirty():
    return calibrate(DECAY, traces(), clusters=3, shared="amount", seed=1, keep=common_folder(), **PLAIN)


def with_states(fit, states, population=None):
    problem = (population or fit.sample).problem
    return PopulationFit(population or fit.population, replace(fit.sample, states=states, problem=problem), fit.options)


def relabelled(fit, orders):
    """`orders` has, by chain and draw, the old slot that each new one takes."""
    states = fit.sample.states
    moved = {key: np.take_along_axis(getattr(states, key), orders[..., None], axis=2) for key in ("centres", "spreads")}
    labels = np.take_along_axis(orders.argsort(axis=-1), states.labels, axis=2)
    return with_states(fit, states._replace(labels=labels, **moved))
