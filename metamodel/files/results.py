"""Everything that a run writes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from metamodel.errors import InputError
from metamodel.files.folder import ResultsFolder
from metamodel.files.names import file_stems
from metamodel.files.netcdf import draw_count, write_netcdf
from metamodel.files.outcome import FIGURES, REPORT, checked_folder
from metamodel.files.record import Provenance, check_seed, write_record
from metamodel.files.tables import write_table
from metamodel.graph import Metamodel
from metamodel.inference import Posterior

if TYPE_CHECKING:
    from metamodel.backpropagation import Updated
    from metamodel.report import Section

_ALWAYS = (
    *("marginals.csv", "parameters.csv", "conflicts.csv", "out_of_range.csv", "posterior.nc", "graph.svg"),
    *("diagnosis.csv", "information.csv", "sensitivity.csv"),
)


def results_folder(metamodel: Metamodel, folder: str | Path, provenance: Provenance) -> ResultsFolder:
    """The folder, once it is known that this metamodel's results can go there."""
    more = ["switches.csv"] * bool(metamodel.graph.switches) + ["surrogates.csv", "fit.csv"] * bool(metamodel.converted)
    return checked_folder(folder, [*_ALWAYS, *more, *_updated_files(metamodel).values()], provenance)


def save_results(
    posterior: Posterior,
    folder: str | Path,
    *,
    seed: int = 0,
    sections: Sequence[Section] = (),
    provenance: Provenance | None = None,
    announce: Callable[[str], object] = lambda stage: None,
) -> None:
    """Replace the results in `folder`, all of them or none. `announce` is told the name of each stage."""
    from metamodel.report import Report

    check_seed(seed)
    provenance = provenance or Provenance.of(posterior.metamodel)
    # A result that has failed its diagnostics may be full of infinities, and says so in every file.
    quiet = np.errstate(all="ignore" if posterior.failure else None)
    with quiet, results_folder(posterior.metamodel, folder, provenance).replacing() as draft:
        announce("Backpropagating")
        updated = _write_updated(posterior, seed, draft)
        announce("Testing for conflicts")
        write_table(posterior.conflicts(), draft / "conflicts.csv")
        announce("Diagnosing")
        report = Report(posterior, sections, seed=seed)
        write_table(posterior.diagnose().table(), draft / "diagnosis.csv")
        write_table(report.information, draft / "information.csv")
        write_table(report.sensitivity, draft / "sensitivity.csv")
        announce("Writing tables")
        write_table(marginals := posterior.marginals(), draft / "marginals.csv")
        write_table(posterior.parameters(), draft / "parameters.csv")
        write_table(posterior.out_of_range(), draft / "out_of_range.csv")
        if posterior.graph.switches:
            write_table(posterior.switches(), draft / "switches.csv")
        if posterior.metamodel.converted:
            write_table(posterior.surrogates(), draft / "surrogates.csv")
            announce("Running the updated models")
            write_table(report.fit, draft / "fit.csv")
        announce("Drawing from the posterior")
        write_netcdf(posterior, marginals, seed, draft / "posterior.nc")
        announce("Making the report and figures")
        posterior.draw(draft / "graph.svg")
        report.write(draft / REPORT)
        report.write_figures(draft / FIGURES)
        write_record(draft, posterior, seed, provenance, draws=draw_count(posterior), updated=updated)


def _write_updated(posterior: Posterior, seed: int, draft: Path) -> dict[str, str]:
    """The empty `draft` lies as deep as ``updated/`` will, so relative paths that are written in it stay valid."""
    files = _updated_files(posterior.metamodel)
    try:
        models = posterior.backpropagate(seed=seed)
    except InputError:
        if posterior.failure:  # no model takes a parameter that has overflowed, but the other results show why it did
            return {}
        raise
    for name, updated in models.items():
        (_writable(updated) if name in posterior.metamodel.converted else updated).write(draft / Path(files[name]).name)
    written = list(draft.iterdir())
    (draft / "updated").mkdir()
    for path in written:
        path.rename(draft / "updated" / path.name)
    return files


def _writable(updated: Updated) -> Updated:
    """Of a function that no file can name, only the values are written. That is no reason to lose a whole run."""
    from metamodel.conversion.declared import Declared
    from metamodel.input_models.function import Function
    from metamodel.input_models.function_source import name_of

    if isinstance(model := updated.model, Function):
        try:
            name_of(model.function)
        except InputError:
            doc = f"{model.doc} Only the values: the function is not at the top level of a .py file.".strip()
            return replace(
                updated, model=Declared(model.name, doc=doc, parameters=model.parameters, inputs=model.inputs)
            )
    return updated


def _updated_files(metamodel: Metamodel) -> dict[str, str]:
    stems = dict(zip(metamodel.models, file_stems(list(metamodel.models)), strict=True))
    return {name: f"updated/{stems[name]}{model.suffix}" for name, model in metamodel.models.items()}
