"""What the tables of a fit and of a population say about draws."""

from typing import Any

import numpy as np

from metamodel.errors import InputError
from metamodel.priors.base import Floats

QUANTILES = {"q05": 0.05, "q50": 0.5, "q95": 0.95}
EVENLY = (np.arange(20_000) + 0.5) / 20_000
"""The shares of a prior whose quantiles stand for its draws."""


def summary(values: Floats, logs: Floats, prefix: str = "") -> dict[str, Any]:
    """The columns of a table of parameters, given draws along the first axis, and their log10 or NaN."""
    own = {"mean": values.mean(axis=0), "sd": values.std(axis=0)}
    own |= dict(zip(QUANTILES, np.quantile(values, [*QUANTILES.values()], axis=0), strict=True))
    own |= {"log10_mean": logs.mean(axis=0), "log10_sd": logs.std(axis=0)}
    return {prefix + key: column for key, column in own.items()}


def quantiles(values: Floats, prefix: str = "") -> dict[str, Floats]:
    """The median and the 90% interval of each row."""
    with np.errstate(invalid="ignore"):
        found = np.quantile(values, [*QUANTILES.values()], axis=-1)
    return {prefix + key: row for key, row in zip(QUANTILES, found, strict=True)}


def evenly(count: int | None, total: int, *, repeat: bool = False) -> np.typing.NDArray[np.int64]:
    """The rows of `count` draws, or of all, evenly spread. They exceed the `total` only if they may `repeat`."""
    if not (count is None or (isinstance(count, int | np.integer) and count > 0)):
        raise InputError(f"expected a number of draws, but got {count!r:.40}. Give a whole number above 0.")
    if repeat and count and count > total:
        return np.arange(count) * total // count
    return np.linspace(0, total - 1, min(count or total, total)).astype(int)
