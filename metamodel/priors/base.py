"""What every prior offers, and its truncation to bounds."""

import math
import re
from abc import abstractmethod
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import ConfigDict, model_validator

from metamodel.errors import InputError
from metamodel.spec import Real, Spec

Floats = NDArray[np.float64]
Tails = tuple[Floats, Floats]
"""One array for the lower tail, and one for the upper."""


def folded(kind: object) -> str:
    """What the spellings of a kind share: ``log-normal``, ``log_normal`` and ``LogNormal`` are one."""
    return re.sub(r"[-_ ]", "", str(kind)).casefold()


class Prior(Spec):
    """The distribution of one parameter. `lower` and `upper` truncate it, and what is left is renormalised.

    A family describes itself without bounds. It gives both tails, in logarithms, so that bounds far out in either of
    them lose no digits.
    """

    model_config = ConfigDict(ignored_types=(cached_property,))
    family: ClassVar[str]

    kind: str = ""
    """Always the `family`. It has no such default because a file leaves defaults out."""
    lower: Real | None = None
    upper: Real | None = None

    @abstractmethod
    def _log_density(self, x: Floats) -> Floats: ...

    @abstractmethod
    def _log_tails(self, x: Floats) -> Tails:
        """The logarithms of the probabilities below and above `x`."""

    @abstractmethod
    def _points(self, below: Floats, above: Floats) -> Tails:
        """The inverse of each of `_log_tails`. Each is used only where its tail holds at most a half."""

    @property
    def _range(self) -> tuple[float, float]:
        return -math.inf, math.inf

    @model_validator(mode="before")
    @classmethod
    def _tidy(cls, fields: dict[str, Any]) -> dict[str, Any]:
        if folded(fields.get("kind", cls.family)) != folded(cls.family):
            raise InputError(f"this prior is {cls.family}, not {fields['kind']}. Leave 'kind' out.", ("kind",))
        endless = (("lower", -math.inf), ("upper", math.inf))
        unset = {key for key, end in endless if isinstance(fields.get(key), float) and fields[key] == end}
        return {key: value for key, value in fields.items() if key not in unset} | {"kind": cls.family}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.lower is not None and self.upper is not None and self.lower >= self.upper:
            raise InputError(f"'lower' ({self.lower:g}) must be below 'upper' ({self.upper:g}).")
        low, high = self.support
        if low >= high or (self.support != self._range and not low < self.median < high):
            raise InputError(f"the bounds of this {self.kind} prior leave it no probability. Widen them.")
        return self

    def __repr__(self) -> str:
        fields = sorted(self.model_dump(exclude_none=True).items(), key=lambda field: field[0] in Prior.model_fields)
        return f"{type(self).__name__}({', '.join(f'{key}={value!r}' for key, value in fields if key != 'kind')})"

    __str__ = __repr__

    @cached_property
    def support(self) -> tuple[float, float]:
        """The least and greatest values, which may be infinite."""
        low, high = self._range
        return low if self.lower is None else max(low, self.lower), high if self.upper is None else min(
            high, self.upper
        )

    @cached_property
    def _cut(self) -> tuple[float, float, float]:
        """The logarithms of the probability below the support, within it and above it."""
        if self.support == self._range:
            return -math.inf, 0.0, -math.inf
        with np.errstate(all="ignore"):
            below, above = self._log_tails(np.array(self.support))
            return below[0], float(self._log_between(*self.support)), above[1]

    def _log_between(self, low: ArrayLike, high: ArrayLike) -> Floats:
        """The logarithm of the probability between two values, from the tail that is smaller."""
        (first_below, first_above), (below, above) = (self._log_tails(np.asarray(end, float)) for end in (low, high))
        lower = first_below < first_above
        more, less = np.where(lower, below, first_above), np.where(lower, first_below, above)
        return np.where(more <= less, -np.inf, more + np.log(-np.expm1(less - more)))

    @property
    def median(self) -> float:
        """The median within the bounds: the value that a parameter with no other runs at."""
        return float(self.quantile(0.5))

    def log_density(self, x: ArrayLike) -> Floats:
        """The logarithm of the normalised density, which is minus infinity outside the support."""
        x, (low, high) = np.asarray(x, dtype=float), self.support
        with np.errstate(all="ignore"):
            return np.where((x < low) | (x > high) | np.isinf(x), -np.inf, self._log_density(x) - self._cut[1])[()]

    def cdf(self, x: ArrayLike) -> Floats:
        """The probability of a value up to `x`."""
        return self._share(self.support[0], x)

    def survival(self, x: ArrayLike) -> Floats:
        """The probability of a value above `x`. Unlike 1 - `cdf`, it keeps its digits far out in the upper tail."""
        return self._share(x, self.support[1])

    def _share(self, *ends: ArrayLike) -> Floats:
        with np.errstate(all="ignore"):
            share = self._log_between(*(np.clip(np.asarray(end, dtype=float), *self.support) for end in ends))
            return np.exp(np.minimum(share - self._cut[1], 0.0))

    def quantile(self, probability: ArrayLike) -> Floats:
        """The inverse of `cdf`. It is NaN outside 0 to 1."""
        share, (first, within, last) = np.asarray(probability, dtype=float), self._cut
        with np.errstate(all="ignore"):
            below, above = np.logaddexp(first, np.log(share) + within), np.logaddexp(last, np.log1p(-share) + within)
            x = np.select([below <= above, below > above], self._points(below, above), np.nan)
        return x.clip(*self.support)

    def sample(self, count: int, rng: np.random.Generator | int) -> Floats:
        """`count` independent draws, from a generator or a seed."""
        # A generator can give exactly 0, whose quantile may be infinite.
        return self.quantile(np.maximum(np.random.default_rng(rng).random(count), 2.0**-54))
