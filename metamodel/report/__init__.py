"""The report: one HTML page made of sections, and its figures as files."""

from metamodel.report.figure import Figure
from metamodel.report.report import Report
from metamodel.report.section import Section, Table

__all__ = ["Figure", "Report", "Section", "Table"]
