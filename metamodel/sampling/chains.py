"""Markov chains that step together."""

from typing import NamedTuple

import numpy as np

from metamodel.priors.base import Floats


class Chains(NamedTuple):
    """Where each chain is, with the log prior and the log likelihood there."""

    points: Floats
    prior: Floats
    likelihood: Floats

    def step(
        self, proposed: Chains, power: Floats | float, correction: Floats | float, rng: np.random.Generator
    ) -> tuple[Chains, Floats]:
        """The Metropolis-Hastings rule, for the likelihood to a `power`. Also returns each chance of acceptance."""
        with np.errstate(invalid="ignore"):
            gain = proposed.prior - self.prior + power * (proposed.likelihood - self.likelihood) + correction
            chance = np.exp(np.where(gain > -np.inf, gain, -np.inf).clip(max=0))
        taken = rng.random(len(chance)) < chance
        prior, likelihood = (np.where(taken, new, old) for new, old in zip(proposed[1:], self[1:], strict=True))
        return Chains(np.where(taken[:, None], proposed.points, self.points), prior, likelihood), chance
