"""The results of a run that infers no metamodel, such as a calibration or a prediction."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

from metamodel.diagnostics import Diagnostic, failure_of, marked
from metamodel.errors import InputError
from metamodel.files.folder import RECORD, ResultsFolder
from metamodel.files.record import Provenance, check_seed, verdicts, write_outcome
from metamodel.files.tables import write_table

if TYPE_CHECKING:
    import pandas as pd

    from metamodel.report import Section
    from metamodel.report.plain import PlainReport

REPORT, FIGURES = "report.html", "figures"


def checked_folder(folder: str | Path, names: Iterable[str], provenance: Provenance) -> ResultsFolder:
    """The folder, once it is known that files of these names, a report and a record can go there."""
    results = ResultsFolder(folder, provenance.files)
    results.check([*names, RECORD, REPORT, f"{FIGURES}/.figure"])  # the figures' own names are known only later
    return results


@dataclass(frozen=True, eq=False)
class Results:
    """Everything that a run writes. If a diagnostic has failed, the summary, tables and figures all say so."""

    name: str
    summary: Sequence[str] = ()
    """Sentences for the terminal and the top of the report."""
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    """By file name, such as ``parameters.csv``. The columns are written, and the index is not."""
    sections: Sequence[Section] = ()
    """The report. Its figures and tables also go to ``figures/``."""
    files: Mapping[str, Callable[[Path], object]] = field(default_factory=dict)
    """By relative name, a function that writes the path that it is given, and perhaps neighbours of it.

    That path lies in a draft, one folder deeper than where the file ends up."""
    diagnostics: Sequence[Diagnostic] = ()
    record: Mapping[str, Any] = field(default_factory=dict)
    """Further keys of ``run.json``, such as ``engine`` and ``log_evidence``."""
    inputs: Any = None
    """What the run was made from. Its declared values and its paths are digested, and no result replaces those."""
    libraries: Sequence[str] = ()
    """Further distributions whose versions are recorded."""
    doc: str = ""

    def __post_init__(self) -> None:
        if isinstance(self.summary, str):
            object.__setattr__(self, "summary", [self.summary])
        taken = {RECORD, REPORT}
        for name in (*self.tables, *self.files):
            path = PurePosixPath(name.replace("\\", "/"))
            if Path(name).anchor or ".." in path.parts or not path.name or str(path).casefold() in taken:
                raise InputError(f"{name!r} cannot name a result. Give a relative path that no other result has.")
            taken.add(str(path).casefold())

    @property
    def failure(self) -> str:
        """A sentence that names the diagnostics that failed. Empty if none did."""
        return failure_of(self.diagnostics)

    @cached_property
    def _report(self) -> PlainReport:
        from metamodel.report.plain import PlainReport

        return PlainReport(self)

    def report(self, path: str | Path) -> None:
        """Write the report alone, as one HTML file."""
        self._report.write(path)

    def save(self, folder: str | Path, seed: int = 0, *, provenance: Provenance | None = None) -> None:
        """Replace the results in `folder`, all of them or none. The `seed` that made them is recorded."""
        check_seed(seed)
        provenance = provenance or Provenance.of(self.inputs)
        with checked_folder(folder, [*self.tables, *self.files], provenance).replacing() as draft:
            for name, table in self.tables.items():
                write_table(marked(table, self.failure), draft / name)
            for name, write in self.files.items():
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                write(draft / name)
            self.report(draft / REPORT)
            self._report.write_figures(draft / FIGURES)
            outcome = {"name": self.name, **self.record, **verdicts(self.diagnostics)}
            write_outcome(draft, outcome, seed, provenance, self.libraries)
