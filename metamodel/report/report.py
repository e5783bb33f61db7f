"""A posterior's report: its summary, its page and its files."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from metamodel.diagnostics import marked
from metamodel.errors import InputError
from metamodel.report import causes, running, standard
from metamodel.report.figure import Figure
from metamodel.report.relevance import by_relevance, changes
from metamodel.report.section import Section, Table, write_parts
from metamodel.report.summary import Finding, findings
from metamodel.report.wording import counted

if TYPE_CHECKING:
    from metamodel.backpropagation import Updated
    from metamodel.drawing import Drawing, Level
    from metamodel.graph import Series
    from metamodel.inference import Posterior

READABLE: dict[Level, int] = {"models": 150, "variables": 80}
"""The most that a graph on the page may have."""


class Report:
    """What a posterior says, for people. A study's own `sections` come after the standard ones.

    The `seed` is that of the backpropagation whose fit it shows.
    """

    def __init__(self, posterior: Posterior, sections: Sequence[Section] = (), *, seed: int = 0) -> None:
        self.posterior, self._own, self._seed = posterior, tuple(sections), seed

    @cached_property
    def _updated(self) -> dict[str, Updated]:
        """The models that were run once more."""
        try:
            every = self.posterior.backpropagate(seed=self._seed) if self.posterior.metamodel.converted else {}
        except InputError:
            if not self.posterior.failure:  # which says why a parameter has overflowed
                raise
            return {}
        return {name: updated for name, updated in every.items() if updated.rerun}

    @property
    def fit(self) -> pd.DataFrame:
        """`Updated.fit` of each model, after a column `model`."""
        return marked(running.fit_table(self._updated), self.posterior.failure)

    @cached_property
    def _changes(self) -> pd.DataFrame:
        return changes(self.posterior)

    @cached_property
    def _ranked(self) -> list[Series]:
        return by_relevance(self.posterior, self._changes)

    @cached_property
    def information(self) -> pd.DataFrame:
        """That of `Posterior.information`."""
        return self.posterior.information()

    @cached_property
    def sensitivity(self) -> pd.DataFrame:
        """That of `Posterior.sensitivity`, with the outputs that the report draws."""
        drawn = (series for own in standard.drawn(self._ranked) for series in own)
        return self.posterior.sensitivity(series.name for series in drawn if series.variable.role == "output")

    @cached_property
    def _findings(self) -> list[Finding]:
        return [*findings(self.posterior, self._changes), *running.findings(self.fit)]

    @cached_property
    def _graphs(self) -> dict[Level, Drawing | None]:
        """None stands for a graph that is too large. A single model needs no graph of models."""
        sizes: dict[Level, int] = {"models": len(self.posterior.metamodel.models)}
        sizes["variables"] = len(self.posterior.graph.shown)
        graphs: dict[Level, Drawing | None] = {
            level: None for level, size in sizes.items() if level != "models" or size > 1
        }
        for level in graphs:
            with suppress(InputError):  # a few variables can still have too many links
                graphs[level] = self.posterior.draw(level=level) if sizes[level] <= READABLE[level] else None
        return graphs

    @property
    def summary(self) -> list[str]:
        """A few plain sentences on what changed and what needs attention. A failed diagnostic comes first."""
        return [finding.text for finding in self._findings]

    @cached_property
    def sections(self) -> list[Section]:
        """All that follows the summary and the graph, in order."""
        posterior = self.posterior
        return [
            *causes.causes(posterior.diagnose()),
            *standard.conflicts(posterior),
            *standard.ranges(posterior),
            *standard.parameters(posterior),
            *causes.too_wide(posterior),
            *causes.information(self.information, posterior.failure),
            *causes.widths(self.sensitivity),
            *standard.switches(posterior),
            *running.fits(self._updated),
            *standard.variables(posterior, self._ranked),
            *self._own,
            *running.surrogates(posterior),
            standard.diagnostics(posterior),
        ]

    def write(self, path: str | Path) -> None:
        """Write one HTML file that needs no other file, no network and no scripts."""
        from metamodel.report.page import write_page

        joint = self.posterior.metamodel
        counts = {"model": joint.models, "coupler": joint.couplers, "data set": joint.evidence}
        size = " · ".join(counted(len(items), noun) for noun, items in counts.items())
        write_page(path, joint.name, [joint.doc, size], self._findings, self.sections, self._graphs)

    def write_figures(self, folder: str | Path) -> None:
        """Write each graph and figure as PDF and SVG. The figures' numbers and the study's tables go in CSV files."""
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        for level, graph in self._graphs.items():
            if graph:
                graph.save(folder / f"graph-{level}.svg")
                graph.save(folder / f"graph-{level}.pdf")
        parts: list[Figure | Table] = [figure for section in self.sections for figure in section.figures]
        parts += [table for section in self._own for table in section.tables]
        write_parts(parts, folder, reserved=[f"graph-{level}" for level in READABLE])
