"""The sections of a population's report, with the figures of Fang et al. (2025)."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from metamodel.plots import population as plots
from metamodel.plots import style
from metamodel.plots.estimates import plot_conflicts
from metamodel.population.kernel.arrays import Floats
from metamodel.population.predictive import PopulationPredictive
from metamodel.population.quantities import of_all, of_clusters
from metamodel.report import Figure, Section, Table
from metamodel.report.wording import counted, number, share

if TYPE_CHECKING:
    from metamodel.population.fit import PopulationFit

MOST_TRACES, MOST_ROWS, BINS = 60, 24, 30


def chosen(cells: pd.DataFrame, most: int, first: Sequence[str] = ()) -> list[str]:
    """At most so many of `PopulationFit.cells`: those named `first`, then the first of each cluster in turn."""
    turns = cells.groupby("cluster").cumcount().mask(cells.cell.isin(first), -1)
    return list(cells.cell[turns.sort_values(kind="stable").index[:most].sort_values()])


def _selection(shown: int, count: int, how: str = "the first ones of each cluster") -> str:
    return f" Of {count:,} cells, {shown} are shown: {how}." * (shown < count)


def _of_cells(table: pd.DataFrame, cells: pd.DataFrame, shown: Sequence[str]) -> pd.DataFrame:
    return table[table.cell.isin(shown)].merge(cells[["cell", "cluster"]], on="cell")


def _time(fit: PopulationFit) -> str:
    population = fit.population
    return style.with_unit("time", population.traces.unit or population.model.time_unit)


def _plain(table: pd.DataFrame) -> pd.DataFrame:
    return table.drop(columns="diagnostics", errors="ignore")


def clusters(fit: PopulationFit, cells: pd.DataFrame) -> Section:
    """The traces by cluster, the memberships and the number of clusters."""
    traces, counts = fit.population.traces, fit.cluster_counts()
    table, figures = _of_cells(traces.table(), cells, shown := chosen(cells, MOST_TRACES)), []
    for channel, own in table.groupby("channel", sort=False):
        caption = f"{channel} after the traces' steps.{_selection(len(shown), len(cells))}"
        plot = partial(plots.plot_traces, own, _time(fit), channel)
        figures.append(Figure(f"traces-{channel}", caption, plot, own))
    if fit.population.clusters != 1:
        members = fit.memberships().loc[cells.sort_values(["cluster", "probability"], ascending=[True, False]).index]
        figures += [
            Figure("memberships", "Where each cell belongs.", partial(plots.plot_memberships, members), members),
            Figure("cluster-counts", "The number of clusters.", partial(plots.plot_cluster_counts, counts), counts),
        ]
    caption = (
        "Each cluster's medians. The weight is a new cell's chance to join it, and the probability is that of its "
        "being distinct from the others."
    )
    return Section(
        "Traces and clusters", traces.describe(), figures, [Table("clusters", caption, _plain(fit.clusters()))]
    )


def misfits(predictive: PopulationPredictive) -> Iterator[str]:
    """A plain warning for each channel that the model misses systematically."""
    for row in predictive.misfits[predictive.misfits.systematic].to_dict("records"):
        large = (
            f"slow residuals are large in {row['missed']:,} of {counted(row['cells'], 'cell')} "
            f"({row['misfit']:.0%} of the trace's range in the median cell)"
        )
        alike = f"the cells' residuals share a shape (their mean cosine is {row['likeness']:.2f})"
        yield (
            f"Systematic misfit in {row['channel']}: {', and '.join([large] * row['large'] + [alike] * row['alike'])}. "
            "Either the model lacks something or the recording drifts. The fit takes that for noise, so the "
            "parameters may be biased even where the bands cover the data."
        )


def checks(
    fit: PopulationFit,
    cells: pd.DataFrame,
    predictive: PopulationPredictive,
    errors: pd.DataFrame,
    shown: Sequence[str],
) -> Section:
    """The predictive bands and the errors of the cells that are `shown`."""
    figures = []
    for channel, own in _of_cells(predictive.table, cells, shown).groupby("channel", sort=False):
        plot, size = partial(plots.plot_checks, own, _time(fit), channel), plots.grid_size(own.cell.nunique())
        figures.append(Figure(f"predictive-{channel}", f"{channel}, in the colour of each cluster.", plot, own, size))
    for channel, own in errors[errors.cell.isin(shown)].groupby("channel", sort=False):
        draw, size = partial(plots.plot_errors, own), (3.1, 0.3 + 0.15 * len(own))
        figures.append(Figure(f"errors-{channel}", f"In {channel}, with no error of scaling.", draw, own, size))
    text = (
        "The bands are of new data from the same cells, with their own error of scaling and with new noise. The error "
        "is that of the posterior mean, and the misfit is its slow part over the trace's range. Differential evolution "
        "fits each cell on its own by least squares, with no prior, no clusters and no error of scaling. "
        "Autocorrelation is that of neighbouring residuals, and should not be far above that of replicated data."
    ) + _selection(len(shown), len(cells), "the worst fitted, and the first ones of each cluster")
    headings = {"rmse": "RMSE", "mse_model": "MSE of the model", "mse_evolution": "MSE by evolution"}
    headings |= {
        "misfit": "misfit",
        "inside": "in 90% band",
        "autocorrelation": "autocorrelation",
        "autocorrelation_replicates": "in replicates",
    }
    worst = errors.sort_values("mse", ascending=False).filter(["cell", "channel", *headings])
    worst = worst.round({"misfit": 3, "autocorrelation": 2, "autocorrelation_replicates": 2}).rename(columns=headings)
    table = Table("errors", "Worst first. The RMSE allows for the error of scaling, and the two MSEs do not.", worst)
    return Section("Predictive checks", [*misfits(predictive), text], figures, [table])


def _histogram(values: Floats, logarithmic: bool) -> pd.DataFrame:
    """Of the central 99%, with a greatest height of 1."""
    values = np.log(values.clip(1e-300)) if logarithmic else values
    counts, edges = np.histogram(values, BINS, tuple(np.quantile(values, [0.005, 0.995])))
    edges = np.exp(edges) if logarithmic else edges
    return pd.DataFrame({"lower": edges[:-1], "upper": edges[1:], "height": counts / counts.max()})


def _histograms(fit: PopulationFit) -> Iterator[pd.DataFrame]:
    for one in (*of_clusters(fit), *of_all(fit)):
        if one.name in fit.rows() and one.level != "noise":
            name = style.with_unit(one.name, one.unit)
            yield _histogram(one.before, one.logarithmic).assign(parameter=name, cluster=pd.NA)
            for cluster, values in enumerate(one.values.reshape(len(one.values), -1).T, one.level == "cluster"):
                if len(values := values[~np.isnan(values)]):
                    yield _histogram(values, one.logarithmic).assign(parameter=name, cluster=cluster)


def _rivals(table: pd.DataFrame) -> Iterator[Table]:
    """From the rows of `PopulationFit.rivals` that differ."""
    if len(table):
        caption = (
            "Rival modes: values far from the posterior that fit a cell's trace about as well, the most probable "
            "first. The log likelihood is less that of the best draw."
        )
        words = table.parameter + " " + table.q50.map(partial(number, digits=2))
        words += " → " + table.value.map(partial(number, digits=2))
        rows = table.assign(change=words).groupby(["cell", "rival"], sort=False)
        shown = rows.agg({"cluster": "first", "change": ", ".join, "log_likelihood_ratio": "first"}).round(1)
        headings = {"change": "median → rival", "log_likelihood_ratio": "log likelihood"}
        shown = shown.reset_index().sort_values("rival", kind="stable").rename(columns=headings)
        yield Table("rivals", caption, shown)


def parameters(
    fit: PopulationFit, cells: pd.DataFrame, table: pd.DataFrame, identified: pd.DataFrame, rivals: pd.DataFrame
) -> Section:
    """The clusters' medians on their priors, each cell's values, and what the traces leave open."""
    labels = {name: style.with_unit(name, fit.population.declared[name].unit) for name in fit.rows()}
    scales = {labels[name]: bool(fit.sample.problem.prior.scales.logarithmic[row]) for name, row in fit.rows().items()}
    rivals = rivals[rivals.differs]
    bins = pd.concat(_histograms(fit), ignore_index=True).astype({"cluster": "Int64"})
    caption = "The posterior of each cluster's median, on the prior. All are drawn to one height."
    caption += " A shared parameter is black." * bool(fit.rows("shared"))
    figures = [
        Figure("medians", caption, partial(plots.plot_medians, bins, scales), bins, plots.grid_size(len(labels)))
    ]
    if len(own := table[(table.level == "cell") & table.cell.isin(shown := chosen(cells, MOST_ROWS))]):
        own = own[["cell", "cluster", "q05", "q50", "q95"]].assign(
            parameter=own.parameter.str.partition("[cell ")[0].map(labels)
        )
        first = rivals[rivals.rival == 1]
        own = own.merge(first[["cell"]].assign(parameter=first.parameter.map(labels), rival=first.value), how="left")
        size = plots.grid_size(own.parameter.nunique(), 0.6 + 0.125 * len(shown))
        caption = f"Each cell's median and 90% interval.{_selection(len(shown), len(cells))}"
        figures.append(Figure("cell-parameters", caption, partial(plots.plot_cell_parameters, own, scales), own, size))
    caption = (
        "What the traces determine without the priors. The relative sd is that of the logarithm, or a share of the "
        "value, in the median cell. Above 0.5 the parameter is open. That holds near the fit, and rivals lie beyond."
    )
    known = _plain(identified).rename(columns={"relative_sd": "relative sd"})
    known["cells with a rival value"] = [rivals.cell[rivals.parameter == name].nunique() for name in known.parameter]
    tables = [Table("identifiability", caption, known), *_rivals(rivals)]
    if len(common := table[table.level.isin(["shared", "noise"])][["parameter", "q50", "q05", "q95", "unit"]]):
        common = common.set_axis(["parameter", "median", "5%", "95%", "unit"], axis=1)
        tables.append(Table("common-parameters", "What all cells share, with the noise.", common))
    return Section("Parameters", (), figures, tables)


def conflicts(table: pd.DataFrame, level: float = 0.05) -> Section:
    """The tests of the priors."""
    worst, found = table.head(MOST_ROWS), table[table.verdict == "conflict"]
    figure = Figure(
        "conflicts",
        "Beyond the line, which allows for the number of tests, is a conflict.",
        lambda ax: plot_conflicts(worst, level / len(table), ax=ax),
        worst,
        (3.1, 0.3 + 0.16 * len(worst)),
    )
    text = (
        "Each prior is tested against the data. If nothing is wrong, the chance of any verdict of conflict is at most "
        f"{100 * level:g}%. A prior that holds a median back can put a spread or the noise in conflict too."
    )
    shown = Table("conflicts-table", "Worst first.", found[["source", "p", "note"]].assign(p=found.p.map(share)))
    return Section("Conflicts", text, [figure], [shown][: len(found)])
