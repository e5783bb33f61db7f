"""Targets for samplers, beside those of their contract."""

import numpy as np

from metamodel import Calibration, LogUniform, Measurements, Normal, Ode, Parameter, State, Uniform
from metamodel.testing.targets import EXACT_DRAWS, Known, log_normal

DECAY_TIMES = np.array([0.5, 1, 2, 4])


class Funnel(Known):
    """Neal's funnel, in whose neck no one step size will do."""

    priors = (Normal(mean=0, sd=3), *[Uniform(lower=-1e4, upper=1e4)] * 2)
    log_evidence = -2 * np.log(2e4)

    def log_likelihood(self, points):
        return log_normal(points[:, 1:], 0, np.exp(points[:, :1].clip(-100, 100) / 2))

    def exact_draws(self, rng):
        draws = rng.standard_normal((EXACT_DRAWS, 3))
        return np.column_stack([3 * draws[:, 0], draws[:, 1:] * np.exp(1.5 * draws[:, :1])])


def decay(values=(1.8, 1.4, 1.1, 0.5), sd=0.2):
    """The calibration of x = start * exp(-rate * time)."""
    rate, start = Parameter(0.3, prior=LogUniform(lower=0.05, upper=5)), Parameter(2, prior=Normal(mean=2, sd=0.5))
    model = Ode("decay", parameters={"rate": rate, "start": start}, states={"x": State("start", rate="-rate*x")})
    return Calibration(model, Measurements("course", "x", values=dict(zip(DECAY_TIMES, values, strict=True)), sd=sd))
