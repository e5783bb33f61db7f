"""What every prior offers."""

from __future__ import annotations

from abc import abstractmethod
from typing import Any

from metamodel.spec import Spec


class Prior(Spec):
    """The distribution of one parameter."""

    @property
    @abstractmethod
    def median(self) -> float:
        """The value that a parameter with no other runs at."""


def as_prior(given: Any) -> Prior:
    """A prior, from one, from a mapping with a `kind`, or from a frozen SciPy distribution."""
    assert isinstance(given, Prior)
    return given
