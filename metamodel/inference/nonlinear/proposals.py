"""The two engines' ways to draw the sampled variables."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from scipy.special import logsumexp, ndtr

from metamodel.diagnostics import Diagnostic, failure_of
from metamodel.inference.marginals import Floats
from metamodel.inference.nonlinear.conditional import STANDARD, Conditional
from metamodel.inference.nonlinear.modes import Modes
from metamodel.inference.nonlinear.weights import GOOD, checks, share
from metamodel.sampling import Density, Space, Target, sample
from metamodel.sampling.mixture import Mixture
from metamodel.sampling.population import effective, resampled, thinned

TRIAL, ADAPTATIONS = 512, 6
USABLE = 0.1
"""The least effective share of the draws."""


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


def linearised(density: Density, count: int, rng: np.random.Generator) -> Iterator[Points]:
    """From normal approximations at the modes, then from a mixture fitted to their draws; each if usable."""
    target, modes = density.target, Modes(density, rng)
    assert isinstance(target, Sampled)

    def weighted(proposal: Modes | Mixture, size: int) -> tuple[Floats, Floats, Floats]:
        prior, likelihood = density.log_posterior(points := proposal.draw(size, rng))
        return points, likelihood, prior + likelihood - proposal.log_density(points)

    def unweighted(proposal: Modes | Mixture) -> Points:
        points = proposal.draw(count, rng)
        return Points(
            "linearised", target.values(points), target.space.log_prior(points) - proposal.log_density(points)
        )

    if not modes.complete:
        return
    points, _, logs = weighted(modes, TRIAL)
    if share(logs) >= GOOD:
        yield unweighted(modes)
        points, _, logs = weighted(modes, 4 * TRIAL)
    best: tuple[float, Mixture | None] = 0.0, None
    for attempt in range(ADAPTATIONS):
        if (best[0] >= GOOD and attempt > 1) or logs.max() == -np.inf:
            break
        # Without their largest weights the draws are more varied. Those from the modes keep a light one covered.
        weights = np.exp(np.minimum(logs - np.sort(logs[logs > -np.inf])[-15:][0], 0))
        size = int(np.clip(effective(weights), 100, 1000))
        cloud = np.concatenate([points[resampled(weights, size, rng)], modes.draw(size // 10, rng)])
        points, _, logs = weighted(mixture := Mixture(cloud, target.space.widths, rng), 4 * TRIAL)
        best = (share(logs), mixture) if share(logs) > 0.9 * best[0] else best
    found, proposal = best
    if proposal and found >= GOOD:
        yield unweighted(proposal)
    elif proposal and found >= USABLE:
        points, likelihood, logs = weighted(proposal, int(GOOD * count / found))
        if not failure_of(diagnostics := checks(logs, "parameters")):
            rows, level = resampled(np.exp(logs - logs.max()), count, rng), logsumexp(logs) - math.log(len(logs))
            yield Points("linearised", target.values(points[rows]), -likelihood[rows], float(level), diagnostics)


def sampled(conditional: Conditional, count: int, seed: int, rounds: int) -> Points:
    """By the default sampler of calibration."""
    drawn = sample(target := Sampled(conditional), seed=seed, rounds=rounds, label="Sampling the parameters")
    assert drawn.log_evidence is not None
    values = target.values(thinned(drawn.draws.reshape(-1, len(target.space)), count))
    return Points(
        "sampled", values, -thinned(drawn.log_likelihood.ravel(), count), drawn.log_evidence, drawn.diagnostics
    )
