"""A study: an analysis that `metamodel run` finds by name."""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING

from metamodel.spec import Spec

if TYPE_CHECKING:
    from metamodel.graph import Metamodel
    from metamodel.inference import Posterior
    from metamodel.report import Section


class Study(Spec):
    """Register a subclass under the entry point ``metamodel.studies``.

    Its fields are the keys of ``--set``, and the first line of its docstring is what ``metamodel list`` shows.
    """

    @abstractmethod
    def metamodel(self) -> Metamodel:
        """The metamodel whose results are written."""

    def sections(self, posterior: Posterior) -> list[Section]:
        """Further analyses for the report, with their figures."""
        return []
