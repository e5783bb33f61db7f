"""The two engines' ways to draw the sampled variables."""

import math
from dataclasses import dataclass, field

import numpy as np
from scipy.special import logsumexp, ndtr, softmax

from metamodel.diagnostics import Diagnostic, failure_of
from metamodel.inference.marginals import Floats
from metamodel.inference.nonlinear.conditional import STANDARD, Conditional
from metamodel.inference.nonlinear.modes import Modes
from metamodel.inference.nonlinear.weights import checks, share
from metamodel.sampling import Density, Space, Target, sample
from metamodel.sampling.mixture import Mixture
from metamodel.sampling.population import effective, resampled, thinned

BATCHES = (1024, 2048, 2048, *[4096] * 5)
USABLE, EXCELLENT = 0.05, 0.7
"""Effective shares of the draws."""
ENOUGH = 0.5
"""Effective draws, as a share of those that are kept."""


class Sampled(Target):
    """With `scores`, each coordinate is the standard normal that has the same quantile as its variable."""

    def __init__(self, conditional: Conditional, *, scores: bool = False) -> None:
        self.conditional, self.scores = conditional, scores
        self.space = Space(dict.fromkeys(conditional.priors, STANDARD) if scores else conditional.priors)

    def values(self, points: Floats) -> dict[str, Floats]:
        """As the conditional takes them."""
        columns = zip(self.conditional.priors.items(), self.space.natural(points).T, strict=True)
        return {
            name: prior.quantile(ndtr(column)) if self.scores and prior is not STANDARD else column
            for (name, prior), column in columns
        }

    def log_likelihood(self, points: Floats) -> Floats:
        return self.conditional.log_likelihood(self.values(points))

    def gradient(self, points: Floats) -> tuple[Floats, Floats]:
        """By differences to one side, which take half the work."""
        steps = 1e-5 * self.space.widths * np.where(points + 1e-5 * self.space.widths < self.space.upper, 1, -1)
        near = points[:, None] + steps[:, None] * np.eye(len(self.space) + 1, len(self.space), -1)
        found = self.log_likelihood(near.reshape(-1, len(self.space))).reshape(len(points), -1)
        with np.errstate(invalid="ignore"):
            return found[:, 0], (found[:, 1:] - found[:, :1]) / steps

    def why_failed(self, point: Floats) -> str:
        return self.conditional.why_failed(self.values(point[None]))


@dataclass
class Points:
    """Values of the sampled variables. Their `log_weights` still lack the likelihood."""

    engine: str
    values: dict[str, Floats]
    log_weights: Floats
    log_level: float = 0.0
    """What the log of the mean weight lacks of the log density of all observations."""
    diagnostics: list[Diagnostic] = field(default_factory=list)


def linearised(density: Density, count: int, rng: np.random.Generator) -> Points | None:
    """From normal approximations at the modes, then from mixtures that are fitted to the draws so far, if need be.

    All draws count, each weighed against all the proposals (Cornuet et al., Scand J Stat 39:798).
    """
    target, modes = density.target, Modes(density, rng)
    assert isinstance(target, Sampled)
    if not modes.complete:
        return None
    proposals: list[tuple[Modes | Mixture, int]] = []
    proposal: Modes | Mixture = modes
    points, heights, likelihood = np.zeros((0, len(target.space))), np.zeros(0), np.zeros(0)
    for size in BATCHES:
        proposals.append((proposal, size))
        prior, found = density.log_posterior(new := proposal.draw(size, rng))
        points, heights, likelihood = (
            np.vstack([points, new]),
            np.append(heights, prior + found),
            np.append(likelihood, found),
        )
        logs = heights - logsumexp([own.log_density(points) + math.log(drawn) for own, drawn in proposals], axis=0)
        if logs.max() == -np.inf or (len(proposals) > 3 and share(logs) < USABLE):
            return None
        if _least_effective(points, softmax(logs)) >= ENOUGH * count and not failure_of(checks(logs, "parameters")):
            break
        # In many dimensions, a mixture that is fitted to few draws is worse than the curvature at the mode.
        early = share(logs) > 2 * USABLE and share(logs) * len(logs) < len(target.space) ** 2
        if share(logs[-size:]) < EXCELLENT and not early:
            # Without their largest weights the draws are more varied. Those from the modes keep a light one covered.
            weights = np.exp(np.minimum(logs - np.sort(logs[logs > -np.inf])[-15:][0], 0))
            kept = int(np.clip(effective(weights), 100, 2000))
            cloud = np.concatenate([points[resampled(weights, kept, rng)], modes.draw(kept // 20, rng)])
            proposal = Mixture(cloud, target.space.widths, rng, count=_components(cloud, len(modes.modes)))
    if failure_of(diagnostics := checks(logs, "parameters")):
        return None
    rows = resampled(softmax(logs), count, rng)
    return Points("linearised", target.values(points[rows]), -likelihood[rows], float(logsumexp(logs)), diagnostics)


def _components(cloud: Floats, modes: int) -> int:
    """Fewer than a sampler's mixture has, since the posterior is near a normal at each mode."""
    return int(np.clip(len(cloud) // (4 * cloud.shape[1] ** 2 + 60), 2 * modes - 1, 12))


def _least_effective(points: Floats, weights: Floats) -> float:
    """The effective number of draws for the mean of the worst coordinate. Large weights in a tail make it small."""
    squares = np.square(points - weights @ points)
    return float(min(effective(weights), (weights @ squares / (weights**2 @ squares)).min()))


def sampled(conditional: Conditional, count: int, seed: int, rounds: int) -> Points:
    """By the default sampler of calibration."""
    drawn = sample(target := Sampled(conditional), seed=seed, rounds=rounds, label="Sampling the parameters")
    assert drawn.log_evidence is not None
    values = target.values(thinned(drawn.draws.reshape(-1, len(target.space)), count))
    return Points(
        "sampled", values, -thinned(drawn.log_likelihood.ravel(), count), drawn.log_evidence, drawn.diagnostics
    )
