"""What the fit of one model and that of a population share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from metamodel.diagnostics import Diagnostic, failure_of

if TYPE_CHECKING:
    from metamodel.files.outcome import Results
    from metamodel.report import Section


class Sampled(ABC):
    """A posterior that was sampled with these `options`, and that can be saved."""

    options: dict[str, Any]

    @property
    @abstractmethod
    def diagnostics(self) -> list[Diagnostic]:
        """The checks of this result."""

    @cached_property
    def failure(self) -> str:
        """A sentence that names the diagnostics that failed. Empty if none did."""
        return failure_of(self.diagnostics)

    @abstractmethod
    def results(self, sections: Sequence[Section] = ()) -> Results:
        """All that `save` writes. The given `sections` come after the standard ones."""

    def save(self, folder: str | Path, sections: Sequence[Section] = ()) -> None:
        """Replace the results in `folder`, all of them or none."""
        self.results(sections).save(folder, self.options.get("seed", 0))

    def report(self, path: str | Path, sections: Sequence[Section] = ()) -> None:
        """Write the report alone, as one HTML file."""
        self.results(sections).report(path)

    def __getstate__(self) -> dict[str, Any]:
        """An executor belongs to its process, and changes no result."""
        return vars(self) | {"options": {key: value for key, value in self.options.items() if key != "executor"}}
