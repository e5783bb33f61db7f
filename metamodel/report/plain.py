"""The report of `Results`: a summary and sections, with no metamodel."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from metamodel.diagnostics import marked
from metamodel.report.page import write_page
from metamodel.report.section import Section, write_parts
from metamodel.report.standard import check_tables
from metamodel.report.summary import Finding, failures

if TYPE_CHECKING:
    from metamodel.files.outcome import Results


class PlainReport:
    """A failed diagnostic comes first, and marks every figure and every file of numbers."""

    def __init__(self, results: Results) -> None:
        self.results = results
        self.sections = [
            replace(section, figures=[figure.marked(results.failure) for figure in section.figures])
            for section in results.sections
        ]

    def write(self, path: str | Path) -> None:
        """Write one HTML file that needs no other."""
        results = self.results
        findings = [*failures(results.failure), *map(Finding, results.summary)]
        checks = [Section("Diagnostics", tables=check_tables(results.diagnostics))] if results.diagnostics else []
        write_page(path, results.name, [results.doc], findings, [*self.sections, *checks])

    def write_figures(self, folder: Path) -> None:
        """Write each figure as PDF and SVG, and the numbers of each figure and table as CSV."""
        figures = [figure for section in self.sections for figure in section.figures]
        tables = [table for section in self.sections for table in section.tables]
        tables = [replace(table, numbers=marked(table.numbers, self.results.failure)) for table in tables]
        write_parts([*figures, *tables], folder)
