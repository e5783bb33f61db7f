"""The result of a population's calibration."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from metamodel.diagnostics import Diagnostic, failure_of
from metamodel.population.draws import Draws

if TYPE_CHECKING:
    from metamodel.population.population import Population


class PopulationFit:
    """The posterior of a population. `options` are those that it was sampled with."""

    def __init__(self, population: Population, sample: Draws, options: Mapping[str, Any]) -> None:
        self.population, self.sample, self.options = population, sample, dict(options)

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """The checks of this result."""
        return self.sample.diagnostics

    @cached_property
    def failure(self) -> str:
        """A sentence that names the diagnostics that failed. Empty if none did."""
        return failure_of(self.diagnostics)
