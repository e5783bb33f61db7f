"""A target at work: shared out between threads or workers, counted, and stopped by Ctrl-C."""

import pickle
import threading
from concurrent.futures import CancelledError, Executor, ThreadPoolExecutor
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from metamodel.errors import InputError
from metamodel.priors.base import Floats
from metamodel.sampling.target import Target

SMALLEST_CHUNK = 64


class Density:
    """What a sampler calls. Where the model fails, the log likelihood is minus infinity.

    A batch is cut into at most `parts` for the `executor`. No result depends on that.
    """

    def __init__(
        self, target: Target, executor: Executor | None = None, parts: int = 1, stop: threading.Event | None = None
    ) -> None:
        self.target, self.space, self.executor, self.parts = target, target.space, executor, parts
        self.stop = stop or threading.Event()
        self.evaluations = self.failures = 0

    def log_likelihood(self, points: Floats) -> Floats:
        """Of points within the prior's bounds."""
        if not len(points):
            return np.zeros(0)
        return self._counted(np.concatenate(self._call("log_likelihood", points, SMALLEST_CHUNK)))

    def log_posterior(self, points: Floats) -> tuple[Floats, Floats]:
        """The log prior and the log likelihood of any points. The model is not run outside the prior."""
        prior, likelihood = self.space.log_prior(points), np.full(len(points), -np.inf)
        likelihood[prior > -np.inf] = self.log_likelihood(points[prior > -np.inf])
        return prior, likelihood

    def gradient(self, points: Floats) -> tuple[Floats, Floats]:
        """The log likelihood and its gradient."""
        return self._sloped(self._call("gradient", points, 8))

    def force(self, points: Floats, fineness: int) -> tuple[Floats, Floats]:
        """See `Target.force`."""
        return self._sloped(self._call("force", points, SMALLEST_CHUNK // 2, fineness))

    def _sloped(self, parts: list[Any]) -> tuple[Floats, Floats]:
        values, slopes = map(np.concatenate, zip(*parts, strict=True))
        return self._counted(np.where(np.isfinite(slopes).all(axis=1), values, np.nan)), slopes

    def prior_draws(self, count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Points from the prior with their log likelihoods, of which at least one is finite."""
        likelihood = self.log_likelihood(points := self.space.draw(count, rng))
        if not np.isfinite(likelihood).any():
            raise InputError(
                f"none of {count:,} draws from the prior can explain the data. In the first, "
                f"{self.target.why_failed(points[0])}. Check the model and the data sets, or narrow the priors."
            )
        return points, likelihood

    def refuse_noise(self, method: str) -> None:
        """For a `method` that needs the same likelihood whenever it asks at one point."""
        points = self.space.draw(8, np.random.default_rng(0))
        first, second = self.log_likelihood(np.concatenate([points, points])).reshape(2, -1)
        if not np.allclose(first, second, rtol=1e-6, atol=1e-6):
            raise InputError(f"{method} would follow the noise of this stochastic model. Fit it with the sampler smc.")

    def _counted(self, values: Floats) -> Floats:
        failed = ~(values < np.inf)
        self.evaluations, self.failures = self.evaluations + len(values), self.failures + int(failed.sum())
        return np.where(failed, -np.inf, values)

    def _call(self, method: str, points: Floats, least: int, *more: Any) -> list[Any]:
        if self.stop.is_set():
            raise CancelledError
        parts = max(1, min(self.parts, len(points) // least))
        local = isinstance(self.executor, ThreadPoolExecutor)
        if self.executor is None or not self.target.divisible or (local and parts == 1):
            return [getattr(self.target, method)(points, *more)]
        target = self.target if local else self._packed
        futures = [
            self.executor.submit(_apply, target, method, chunk, *more) for chunk in np.array_split(points, parts)
        ]
        return [future.result() for future in futures]

    @cached_property
    def _packed(self) -> bytes:
        import cloudpickle

        return bytes(cloudpickle.dumps(self.target))


@lru_cache(maxsize=8)
def _unpacked(packed: bytes) -> Any:
    return pickle.loads(packed)


def _apply(target: Target | bytes, method: str, points: Floats, *more: Any) -> Any:
    return getattr(_unpacked(target) if isinstance(target, bytes) else target, method)(points, *more)
