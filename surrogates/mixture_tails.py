"""More draws of a fit, since another model may move its posterior into a tail that its own draws hardly reach."""

import numpy as np

from metamodel.calibration import Fit
from metamodel.priors.base import Floats
from metamodel.progress import progress
from metamodel.sampling import Density
from metamodel.sampling.mixture import Mixture
from metamodel.sampling.population import effective, resampled, thinned
from surrogates.mixture_fit import offered_coordinates

MOST_RUNS, RUNS_EACH, MOST_DRAWS, CLOUD, ROUNDS = 120_000, 15_000, 40_000, 6000, 6


def redrawn(fit: Fit, rng: np.random.Generator) -> Floats:
    """The free parameters, by importance sampling that favours the tails, or the fit's own if that does no better.

    It takes at most a quarter of the runs that the fit took.
    """
    space, likelihood = fit.space, fit.calibration.likelihood
    own = space.natural(fit.points)
    runs = min(MOST_RUNS, RUNS_EACH * len(space), fit.sample.evaluations // 4)
    if runs < 2 * len(own):
        return own
    density = Density(likelihood if likelihood.divisible else likelihood.on(fit.options.get("executor")))
    coordinates = offered_coordinates(space.priors, own)[0]
    points, weights = coordinates.points(own), np.ones(len(own))
    bulk, size = thinned(points, CLOUD // 3), runs // ROUNDS
    mixtures: list[Mixture] = []
    seen, posterior, proposal = points[:0], np.zeros(0), np.zeros(0)
    for _ in progress(range(ROUNDS), "Drawing the tails"):
        cloud = np.concatenate([points[resampled(_favoured(points, weights), CLOUD, rng)], bulk])
        mixtures.append(mixture := Mixture(cloud, bulk.std(axis=0), rng, 30))
        new = mixture.draw(size, rng)
        values = coordinates.values(new := new[coordinates.inside(new)])
        found = density.log_likelihood(space.coordinates(values)) + coordinates.log_prior(values, new)
        # Each point is weighed against all the mixtures, so one that an early mixture missed does not stay heavy.
        earlier = np.logaddexp(proposal, mixture.log_density(seen)) if len(seen) else proposal
        proposal = np.append(earlier, np.logaddexp.reduce([one.log_density(new) for one in mixtures]))
        points = seen = np.concatenate([seen, new])
        logs = (posterior := np.append(posterior, found)) - proposal
        if not np.isfinite(logs).any() or effective(weights := np.exp(logs - logs.max())) < max(0.01 * len(logs), 50):
            return own
    if (count := effective(weights)) < fit.sample.convergence[1].min():
        return own
    order = rng.permutation(len(points))
    return coordinates.values(points[order[resampled(weights[order], int(min(3 * count, MOST_DRAWS)), rng)]])


def _favoured(points: Floats, weights: Floats) -> Floats:
    """The weights, raised for points that are extreme in some coordinate, but with none that stands alone."""
    order = points.argsort(axis=0)
    below = np.take_along_axis(weights[order].cumsum(axis=0), order.argsort(axis=0), axis=0) / weights.sum()
    raised = weights * np.minimum(below, 1 - below).min(axis=1).clip(min=1e-3) ** -0.8
    return np.asarray(np.minimum(raised, np.sort(raised)[-50]))
