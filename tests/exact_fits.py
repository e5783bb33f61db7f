"""Fits whose draws come from closed forms or from grids, so that no sampler is tested with them."""

import numpy as np

from metamodel import Calibration, Fit, Measurements, Normal, Ode, State
from metamodel.sampling import Sample

DRAWS = 4000


def model(**parameters):
    """Data sets that read only its parameters need no solver."""
    return Ode("toy", parameters=parameters, states={"y": State(1, "-y")})


def fit_of(calibration, points):
    likelihood = calibration.likelihood
    draws, logs = points.reshape(4, -1, points.shape[1]), likelihood.log_likelihood(points).reshape(4, -1)
    counts = {"rounds": 1, "evaluations": len(points), "failures": 0}
    drawn = Sample(likelihood.space, draws, logs, evidence_by_run=None, checks=[], engine="smc", **counts)
    return Fit(calibration, drawn, {"rounds": 3})


def on_grid(calibration, rng, steps):
    """The posterior on a grid of the priors' quantiles."""
    space = calibration.likelihood.space
    cells = np.indices([steps] * len(space)).reshape(len(space), -1).T
    logs = calibration.likelihood.log_likelihood(space.quantile((cells + 0.5) / steps))
    weights = np.exp(logs - logs.max())
    chosen = cells[rng.choice(len(cells), DRAWS, p=weights / weights.sum())]
    return fit_of(calibration, space.quantile((chosen + rng.random(chosen.shape)) / steps))


def linear(designs, values, rng, prior_sd=10.0):
    """Each data set measures ``design @ (a, b)`` with sd 1. Gives the fit, and the posterior's mean and covariance."""
    datasets = [
        Measurements(name, [f"{u}*a + {v}*b" for u, v in design], values=list(values[name]), sd=1)
        for name, design in designs.items()
    ]
    calibration = Calibration(model(a=Normal(0, prior_sd), b=Normal(0, prior_sd)), datasets)
    mean, covariance = conditioned(designs, values, prior_sd)
    return fit_of(calibration, rng.multivariate_normal(mean, covariance, DRAWS)), mean, covariance


def conditioned(designs, values, prior_sd=10.0):
    design, y = np.vstack(list(designs.values())), np.concatenate([values[name] for name in designs])
    covariance = np.linalg.inv(design.T @ design + np.eye(2) / prior_sd**2)
    return covariance @ design.T @ y, covariance
