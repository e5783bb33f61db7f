"""Everything that a population's fit writes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

import pandas as pd

from metamodel.analysis.results import write_updated
from metamodel.errors import InputError
from metamodel.files.names import file_stems
from metamodel.files.netcdf import write_tree
from metamodel.files.outcome import Results
from metamodel.population import sections as parts
from metamodel.population.estimate import COLUMNS, MOST_CELLS
from metamodel.population.predictive import PopulationPredictive
from metamodel.report import Section
from metamodel.report.wording import counted, listed, number

if TYPE_CHECKING:
    from metamodel.population.fit import PopulationFit

WRITES = (
    *("cells.csv", "memberships.csv", "clusters.csv", "cluster_counts.csv", "parameters.csv", "conflicts.csv"),
    *("identifiability.csv", "rivals.csv", "predictions.csv", "errors.csv", "estimates.csv", "posterior.nc"),
)


def population_results(fit: PopulationFit, sections: Sequence[Section]) -> Results:
    """See `PopulationFit.results`."""
    model, sample, seed = fit.population.model, fit.sample, fit.options.get("seed", 0)
    cells, parameters, conflicts = fit.cells(), fit.parameters(), fit.conflicts()
    predictive, identified, rivals = fit.predictive(seed=seed), fit.identifiability(), fit.rivals()
    errors = predictive.errors.drop(columns="diagnostics", errors="ignore")
    shown = parts.chosen(cells, MOST_CELLS, list(errors.cell[errors.mse.nlargest(1).index]))
    summary = [*_population(fit), *_checks(fit, predictive), *_open(fit, identified)]
    summary += [*_rivals(fit, rivals), *_conflicts(conflicts)]
    try:
        estimates = fit.estimate(shown, seed)
        errors = errors.merge(estimates[COLUMNS[:3]], how="left")
    except InputError as error:
        estimates = pd.DataFrame(columns=COLUMNS)
        summary.append(f"There is no comparison with differential evolution: {error}")
    tables = [cells, fit.memberships(), fit.clusters(), fit.cluster_counts(), parameters, conflicts, identified]
    standard = [
        parts.clusters(fit, cells),
        parts.checks(fit, cells, predictive, errors, shown),
        parts.parameters(fit, cells, parameters, identified, rivals),
        parts.conflicts(conflicts),
    ]
    updated = f"updated/{file_stems([model.name])[0]}{model.suffix}"
    record = {"engine": "population", "log_evidence": None, "runs": len(sample.states.labels), "rounds": sample.rounds}
    record |= {"draws": len(fit.states.labels), "evaluations": sample.evaluations, "failed_solves": sample.failures}
    return Results(
        f"Population of {model.name}",
        summary,
        dict(zip(WRITES[:-1], [*tables, rivals, predictive.table, errors, estimates], strict=True)),
        [*standard, *sections],
        {updated: partial(write_updated, fit), "posterior.nc": lambda path: write_tree(fit.to_datatree(), path)},
        fit.diagnostics,
        record | {"steps": fit.population.traces.describe()},
        fit.population,
        ["arviz-stats"],
        model.doc,
    )


def _population(fit: PopulationFit) -> Iterator[str]:
    population, sample, found = fit.population, fit.sample, fit.clustering
    yield (
        f"Fitted {counted(len(sample.problem.names), 'parameter')} to {counted(len(sample.cells), 'cell')}, with "
        f"{population.noise} noise. {population.traces.describe()}"
    )
    yield from _start(fit)
    if fit.stochastic:
        yield "The model is stochastic. The checks use new runs of it, and identifiability is not judged."
    if sample.failures:
        yield (
            f"The model failed in {sample.failures:,} of {counted(sample.evaluations, 'evaluation')}. Such parameters "
            "have zero weight."
        )
    if population.clusters != 1:
        sizes = listed(map("{:,}".format, fit.clusters().cells[: found.count]), 12)
        chances = fit.cluster_counts().probability.to_numpy()
        fewest, most = chances.cumsum().searchsorted([0.05, 0.95]) + 1
        doubt = f" It is in doubt: the 90% interval is {fewest} to {most}." if fewest < most else ""
        groups = f"{found.count} clusters, of {sizes} cells" if found.count > 1 else "one cluster"
        yield (
            f"The population has {groups}. That number has probability {chances[found.count - 1]:.2f}"
            f"{f', given at most {population.clusters}' if population.clusters else ''}.{doubt}"
        )


def _start(fit: PopulationFit) -> Iterator[str]:
    """What the model does at the first frames, unless they are simply those of a run from the origin."""
    model = fit.population.model
    first = min(one.frames[0] for cell in fit.population.series for one in cell if len(one.frames))
    begins, start = f"The traces begin at the model's time {first:.4g}", model.start
    if start is not None and (first < start or start != 0):
        held = " Earlier frames are compared with its first values." * bool(first < start)
        yield f"{begins}, and the model starts at {start:.4g}.{held}"
    elif start is None and not model.times and first != 0:
        yield f"{begins}. The model has no start of its own, so check that it is right when asked for times from there."


def _checks(fit: PopulationFit, predictive: PopulationPredictive) -> Iterator[str]:
    errors = predictive.errors
    rmse = [f"{number(own.median(), 2)} in {name}" for name, own in errors.groupby("channel", sort=False).rmse]
    yield (
        f"The median cell has an RMSE of {listed(rmse, 6)}, and {predictive.table.inside.mean():.0%} of the values lie "
        "in their 90% predictive band."
    )
    yield from parts.misfits(predictive)
    if predictive.correlated:
        found, expected = (number(errors[key].median(), 2) for key in ("autocorrelation", "autocorrelation_replicates"))
        fix = "Fit with correlated noise." if fit.population.noise == "independent" else "Check the model."
        yield (
            f"Neighbouring residuals have a correlation of {found}, where the fit's noise would give {expected}. So "
            f"the parameters' intervals are too narrow. {fix}"
        )


def _open(fit: PopulationFit, table: pd.DataFrame) -> Iterator[str]:
    if len(names := table.parameter[table.verdict == "unidentified"]):
        others = " and the other cells" * any(fit.population.levels[name] == "cell" for name in names)
        rest = "Its value rests" if len(names) == 1 else "Their values rest"
        yield f"Unidentified: a trace says little or nothing about {listed(names, 25)}. {rest} on the prior{others}."
    if len(own := table[table.combination != ""]):
        fixed = "; ".join(own.combination.str.split("; ").explode().unique())
        yield f"Unidentified one by one: {listed(own.parameter, 25)}. Near the fit, the traces fix only about {fixed}."


def _rivals(fit: PopulationFit, table: pd.DataFrame) -> Iterator[str]:
    """Of each cell's most probable rival. Its example is of the parameters that differ in the most cells."""
    if len(first := table[table.differs & (table.rival == 1)]):
        by_cell = first.groupby("cell", sort=False).parameter.agg(tuple)
        cell = by_cell.index[by_cell.map(by_cell.value_counts().to_dict().get).argmax()]
        changes = (
            f"{row['parameter']} {number(row['value'], 2)} in place of {number(row['q50'], 2)}"
            for row in first[first.cell == cell].to_dict("records")
        )
        yield (
            f"Rival modes in {len(by_cell):,} of {counted(len(fit.sample.cells), 'cell')}: far values of "
            f"{listed(first.parameter.value_counts().index, 8)} fit the trace about as well as the posterior's. The "
            f"priors{' and the other cells' * (len(fit.sample.cells) > 1)} chose between them, and the intervals leave "
            f"the rivals out. For example, cell {cell} could have {listed(changes, 8)}."
        )


def _conflicts(table: pd.DataFrame) -> Iterator[str]:
    found = table[table.verdict == "conflict"]
    for note, rows in found.groupby("note", sort=False):
        what = "the spread of " * (rows.kind.iloc[0] == "spread")
        yield f"Conflict with the prior of {what}{listed(rows.variable, 8)}. {note}"
    if found.empty:
        yield f"No conflict was found, in {counted(len(table), 'test')}."
