"""A study: an analysis that `metamodel run` finds by name."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from metamodel.spec import Spec

if TYPE_CHECKING:
    from metamodel.files.outcome import Results
    from metamodel.graph import Metamodel
    from metamodel.inference import Posterior
    from metamodel.report import Section


class Study(Spec):
    """Register a subclass under the entry point ``metamodel.studies``.

    Its fields are the keys of ``--set``, and the first line of its docstring is what ``metamodel list`` shows.
    It defines either `metamodel` or `results`.
    """

    writes: ClassVar[tuple[str, ...]] = ()
    """The tables and files of `results`, so that a folder in which one is taken is refused before the work."""

    def metamodel(self) -> Metamodel:
        """The metamodel whose results are written."""
        raise NotImplementedError

    def results(self, seed: int) -> Results:
        """Do the work of a study that has no metamodel."""
        raise NotImplementedError

    def sections(self, posterior: Posterior) -> list[Section]:
        """Further analyses for the report of the metamodel, with their figures."""
        return []
