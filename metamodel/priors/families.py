"""The built-in priors."""

import math
from functools import cached_property
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from metamodel.errors import InputError
from metamodel.priors.base import Floats, Prior, Tails
from metamodel.spec import Real

Positive = Annotated[Real, Field(gt=0)]

LOG_TWO = math.log(2)
ROOT_TWO = math.sqrt(2)
ROOT_TWO_PI = math.sqrt(2 * math.pi)
RIGHT_ANGLE = math.pi / 2


def _normal_tails(z: Floats) -> Tails:
    from scipy.special import log_ndtr

    return log_ndtr(z), log_ndtr(-z)


def _normal_point(log_below: Floats) -> Floats:
    from scipy.special import ndtri_exp

    return np.asarray(ndtri_exp(log_below))


class Normal(Prior):
    """A normal prior. `mean` and `sd` are those before any bounds."""

    family: ClassVar[str] = "normal"
    positional = ("mean", "sd")

    mean: Real
    sd: Positive

    def _log_density(self, x: Floats) -> Floats:
        return -0.5 * ((x - self.mean) / self.sd) ** 2 - math.log(self.sd * ROOT_TWO_PI)

    def _log_tails(self, x: Floats) -> Tails:
        return _normal_tails((x - self.mean) / self.sd)

    def _points(self, below: Floats, above: Floats) -> Tails:
        return self.mean + self.sd * _normal_point(below), self.mean - self.sd * _normal_point(above)


class Laplace(Prior):
    """A density that falls by a factor e in each `scale` on either side of `mean`."""

    family: ClassVar[str] = "laplace"
    positional = ("mean", "scale")

    mean: Real
    scale: Positive

    def _log_density(self, x: Floats) -> Floats:
        return -np.abs(x - self.mean) / self.scale - math.log(2 * self.scale)

    def _log_tails(self, x: Floats) -> Tails:
        small = -np.abs(x - self.mean) / self.scale - LOG_TWO
        large = np.log1p(-np.exp(small))
        return np.where(x < self.mean, small, large), np.where(x < self.mean, large, small)

    def _points(self, below: Floats, above: Floats) -> Tails:
        return self.mean + self.scale * (below + LOG_TWO), self.mean - self.scale * (above + LOG_TWO)


class Uniform(Prior):
    """Every value from `lower` to `upper` is as likely as any other."""

    family: ClassVar[str] = "uniform"
    positional = ("lower", "upper")

    lower: Real
    upper: Real

    @property
    def _range(self) -> tuple[float, float]:
        return self.lower, self.upper

    def _log_density(self, x: Floats) -> Floats:
        return 0 * x - math.log(self.upper - self.lower)

    def _log_tails(self, x: Floats) -> Tails:
        width = self.upper - self.lower
        return np.log((x - self.lower) / width), np.log((self.upper - x) / width)

    def _points(self, below: Floats, above: Floats) -> Tails:
        width = self.upper - self.lower
        return self.lower + width * np.exp(below), self.upper - width * np.exp(above)


class LogUniform(Prior):
    """Every decade from `lower` to `upper` is as likely as any other."""

    family: ClassVar[str] = "log-uniform"
    positional = ("lower", "upper")

    lower: Positive
    upper: Positive

    @property
    def _range(self) -> tuple[float, float]:
        return self.lower, self.upper

    @property
    def _width(self) -> float:
        return math.log(self.upper) - math.log(self.lower)

    def _log_density(self, x: Floats) -> Floats:
        return -np.log(x * self._width)

    def _log_tails(self, x: Floats) -> Tails:
        return np.log(np.log(x / self.lower) / self._width), np.log(np.log(self.upper / x) / self._width)

    def _points(self, below: Floats, above: Floats) -> Tails:
        return self.lower * np.exp(self._width * np.exp(below)), self.upper * np.exp(-self._width * np.exp(above))


class _FromZero(Prior):
    @property
    def _range(self) -> tuple[float, float]:
        return 0.0, math.inf


class LogNormal(_FromZero):
    """A prior whose natural logarithm is normal with sd `sd_log`.

    Bounds move the `median`, so the one that is given is kept as `centre`. Either name may be used to give it.
    """

    family: ClassVar[str] = "log-normal"

    centre: Positive
    sd_log: Positive

    def __init__(self, /, median: float | None = None, sd_log: float | None = None, **fields: Any) -> None:
        given = {key: value for key, value in (("centre", median), ("sd_log", sd_log)) if value is not None}
        try:
            super().__init__(**fields | given)
        except InputError as error:
            place = tuple("median" if part == "centre" else part for part in error.place)
            raise InputError(error.message.replace("centre", "median"), place) from None

    def _log_density(self, x: Floats) -> Floats:
        z = np.log(x / self.centre) / self.sd_log
        return np.where(x == 0, -np.inf, -0.5 * z**2 - np.log(x * self.sd_log * ROOT_TWO_PI))

    def _log_tails(self, x: Floats) -> Tails:
        return _normal_tails(np.log(x / self.centre) / self.sd_log)

    def _points(self, below: Floats, above: Floats) -> Tails:
        down, up = self.sd_log * _normal_point(below), -self.sd_log * _normal_point(above)
        return self.centre * np.exp(down), self.centre * np.exp(up)


class LogLaplace(_FromZero):
    """A prior whose natural logarithm is Laplace with scale `scale_log`. `centre` is its median before any bounds."""

    family: ClassVar[str] = "log-laplace"
    positional = ("centre", "scale_log")

    centre: Positive
    scale_log: Positive

    @cached_property
    def _of_log(self) -> Laplace:
        return Laplace(mean=math.log(self.centre), scale=self.scale_log)

    def _log_density(self, x: Floats) -> Floats:
        return np.where(x == 0, -np.inf, self._of_log._log_density(np.log(x)) - np.log(x))

    def _log_tails(self, x: Floats) -> Tails:
        return self._of_log._log_tails(np.log(x))

    def _points(self, below: Floats, above: Floats) -> Tails:
        down, up = self._of_log._points(below, above)
        return np.exp(down), np.exp(up)


class HalfNormal(_FromZero):
    """The size of a normal variable with mean 0 and this `sd`."""

    family: ClassVar[str] = "half-normal"
    positional = ("sd",)

    sd: Positive

    def _log_density(self, x: Floats) -> Floats:
        return -0.5 * (x / self.sd) ** 2 - math.log(self.sd * ROOT_TWO_PI / 2)

    def _log_tails(self, x: Floats) -> Tails:
        from scipy.special import erf, log_ndtr

        return np.log(erf(x / self.sd / ROOT_TWO)), log_ndtr(-x / self.sd) + LOG_TWO

    def _points(self, below: Floats, above: Floats) -> Tails:
        from scipy.special import erfinv

        return self.sd * ROOT_TWO * erfinv(np.exp(below)), -self.sd * _normal_point(above - LOG_TWO)


class HalfCauchy(_FromZero):
    """A positive prior with median `scale` and a tail so heavy that it has no mean."""

    family: ClassVar[str] = "half-cauchy"
    positional = ("scale",)

    scale: Positive

    def _log_density(self, x: Floats) -> Floats:
        return np.asarray(-2 * np.log(np.hypot(1, x / self.scale)) - math.log(self.scale * RIGHT_ANGLE))

    def _log_tails(self, x: Floats) -> Tails:
        return np.log(np.arctan2(x, self.scale) / RIGHT_ANGLE), np.log(np.arctan2(self.scale, x) / RIGHT_ANGLE)

    def _points(self, below: Floats, above: Floats) -> Tails:
        return self.scale * np.tan(RIGHT_ANGLE * np.exp(below)), self.scale / np.tan(RIGHT_ANGLE * np.exp(above))
