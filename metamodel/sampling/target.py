"""What samplers sample: priors, and a likelihood that takes many points at once."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Executor

import numpy as np

from metamodel.priors.base import Floats
from metamodel.sampling.space import Space


class Target(ABC):
    """Points are rows, in the coordinates of the `space`. Threads may share a target."""

    space: Space
    divisible = True
    """Whether a batch may be cut into parts for workers. A target that is not shares out its own work; see `on`."""
    force_cost = math.inf
    """About how many log likelihoods one `force` costs. The default sampler uses it where that pays."""

    @abstractmethod
    def log_likelihood(self, points: Floats) -> Floats:
        """Of each point. It is NaN where the model fails."""

    def gradient(self, points: Floats) -> tuple[Floats, Floats]:
        """The log likelihood and its gradient. The default takes differences."""
        return differences(
            lambda near: self.log_likelihood(near.reshape(-1, len(self.space))), points, self.space, 1e-4
        )

    def force(self, points: Floats, fineness: int) -> tuple[Floats, Floats]:
        """Like `gradient`, but it may be approximate, the less so the greater the `fineness`, and may fail oftener."""
        return self.gradient(points)

    def finer(self) -> Target | None:
        """If this one saves time by approximating, the next more accurate."""
        return None

    def exact(self) -> Target:
        """The most accurate."""
        finer = self.finer()
        return finer.exact() if finer else self

    def on(self, executor: Executor | None) -> Target:
        """The same, working on an executor. It is asked only of a target that is not `divisible`."""
        return self

    def why_failed(self, point: Floats) -> str:
        """The cause, at a point whose log likelihood is not finite."""
        return "the likelihood is 0 or not a number"

    def fingerprint(self) -> str:
        """A digest of all that decides the likelihood. It is asked for only if work is kept."""
        from metamodel.batches.fingerprint import fingerprint

        return fingerprint(self)


def differences(
    function: Callable[[Floats], Floats], points: Floats, space: Space, step: float
) -> tuple[Floats, Floats]:
    """A function at some points, and its slopes by point and coordinate. A `step` is a share of the prior's width.

    The function gets each point's neighbourhood along the second axis, itself first, and returns one row for each.
    """
    count, shifts = len(space), np.diag(step * space.widths)
    near = (points[:, None] + np.vstack([np.zeros(count), shifts, -shifts])).clip(space.lower, space.upper)
    found = function(near)
    found = found.reshape(*near.shape[:2], *found.shape[1:])
    spans = np.einsum("pii->pi", near[:, 1 : count + 1] - near[:, count + 1 :])
    with np.errstate(invalid="ignore"):
        changes = found[:, 1 : count + 1] - found[:, count + 1 :]
        return found[:, 0], changes / spans.reshape(spans.shape + (1,) * (found.ndim - 2))
