"""Everything that a fit writes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from metamodel.analysis.conflicts import conflict_section
from metamodel.analysis.contributions import against_prior
from metamodel.diagnostics import marked
from metamodel.errors import InputError
from metamodel.files import write_table
from metamodel.files.names import file_stems
from metamodel.files.netcdf import write_tree
from metamodel.files.outcome import Results
from metamodel.plots.estimates import plot_intervals
from metamodel.report import Figure, Section, Table
from metamodel.report.wording import counted, listed

if TYPE_CHECKING:
    from metamodel.calibration import Fit
    from metamodel.population.fit import PopulationFit

MOST_PARAMETERS = 60


def fit_results(fit: Fit, sections: Sequence[Section]) -> Results:
    """See `Fit.results`."""
    model, sample = fit.calibration.model, fit.sample
    predictive, conflicts, known = fit.predictive(), fit.conflicts(), against_prior(fit)
    parameters = fit.parameters().drop(columns="diagnostics", errors="ignore")
    parameters = parameters.assign(width_share=known.width_share, kl_bits=known.kl_bits)
    standard = [
        _parameters(fit, parameters),
        predictive.section(),
        conflict_section(conflicts),
        _sensitivities(fit),
        fit.prior_sensitivity().section(),
    ]
    updated = f"updated/{file_stems([model.name])[0]}{model.suffix}"
    record = {"engine": fit.engine, "log_evidence": fit.log_evidence, "runs": len(sample.draws)}
    record |= {"rounds": sample.rounds, "draws": len(fit.points), "evaluations": sample.evaluations}
    return Results(
        f"Fit of {model.name}",
        list(_summary(fit, parameters, predictive.table, conflicts)),
        {"parameters.csv": parameters, "conflicts.csv": conflicts, "predictions.csv": predictive.table},
        [*standard, *sections],
        {updated: partial(write_updated, fit), "posterior.nc": lambda path: write_tree(fit.to_datatree(), path)},
        fit.diagnostics,
        record | {"failed_solves": sample.failures},
        fit.calibration,
        ["arviz-stats"],
        model.doc,
    )


def _summary(fit: Fit, parameters: pd.DataFrame, predictions: pd.DataFrame, conflicts: pd.DataFrame) -> Iterator[str]:
    sample, datasets = fit.sample, counted(len(fit.calibration.datasets), "data set")
    evidence = "" if fit.log_evidence is None else f" The log evidence is {fit.log_evidence:.2f}."
    yield (
        f"Fitted {counted(len(fit.space), 'parameter')} to {counted(len(predictions), 'value')} in {datasets}, "
        f"by {fit.engine} with {counted(sample.evaluations, 'evaluation')}.{evidence}"
    )
    if sample.failures:
        yield (
            f"The model failed in {sample.failures:,} of those evaluations "
            f"({100 * sample.failures / sample.evaluations:.2g}%). Such parameters have zero weight."
        )
    narrow = int((parameters.width_share < 0.5).sum())
    yield (
        f"The 90% interval is under half as wide as the prior's for {narrow} of {counted(len(parameters), 'parameter')}"
        f", and {predictions.inside.mean():.0%} of the measurements lie in their 90% predictive interval."
    )
    tested = conflicts[conflicts.verdict != "untestable"]
    for note, rows in tested[tested.verdict == "conflict"].groupby("note", sort=False):
        yield f"Conflict in {listed(map('“{}”'.format, rows.source))}. {note}"
    if "conflict" not in set(tested.verdict):
        yield (
            f"No conflict was found, in {counted(len(tested), 'test')}." if len(tested) else "No conflict is testable."
        )


def _parameters(fit: Fit, table: pd.DataFrame) -> Section:
    best = table.sort_values("kl_bits", ascending=False)
    names = [name for name in fit.space.names if name in set(best.parameter[:MOST_PARAMETERS])]
    scales = dict(zip(fit.space.names, fit.space.logarithmic, strict=True))
    figures = [
        Figure(
            "parameters" if logarithmic else "parameters-linear",
            "The median and 90% interval, on the prior's.",
            lambda ax, own=own: plot_intervals({"posterior": fit}, own, ax=ax),  # type: ignore[misc]
            table[table.parameter.isin(own)],
            (3.6, 0.3 + 0.18 * len(own)),
        )
        for logarithmic in (True, False)
        if (own := [name for name in names if scales[name] == logarithmic])
    ]
    shown = best[["parameter", "q50", "q05", "q95", "unit", "width_share", "kl_bits"]]
    shown = shown.set_axis(["parameter", "median", "5%", "95%", "unit", "width / prior's", "bits gained"], axis=1)
    return Section(
        "Parameters", (), figures, [Table("parameters-table", "Those that the data say most about first.", shown)]
    )


def _sensitivities(fit: Fit) -> Section:
    try:
        return fit.sensitivities().section()
    except InputError as error:
        return Section("Local sensitivities", f"There are none: {error}")


def write_updated(fit: Fit | PopulationFit, path: Path) -> None:
    """The draft lies as deep as ``updated/`` will, so relative paths that are written in it stay valid."""
    draft, updated = path.parents[1], fit.updated()
    earlier = set(draft.iterdir())
    try:
        updated.write(draft / path.name)
    except InputError as error:
        if isinstance(error.__cause__, OSError):
            raise
        # A model that no file can hold, such as a lambda, must not cost the other results.
        path.with_suffix(".txt").write_text(f"The model could not be written. {error}\n", encoding="utf-8")
        write_table(marked(updated.draws, fit.failure), path.with_suffix(".draws.csv"))
    for written in set(draft.iterdir()) - earlier:
        written.rename(path.with_name(written.name))
