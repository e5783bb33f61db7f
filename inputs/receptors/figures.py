"""The figures of Huber and Finley, as sections of a report."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from inputs.receptors.findings import KdErrors, correlations
from inputs.receptors.fits import KINDS, PUBLISHED, Pair
from metamodel.analysis.refits import labelled
from metamodel.plots import plot_bands, plot_groups, plot_intervals, plot_scatter
from metamodel.report import Figure, Section, Table

ERROR, BITS = "error (decades)", "added by the predictions (bits)"


def _figure(
    name: str, caption: str, plot: Callable[..., object], table: pd.DataFrame, *columns: str, **options: Any
) -> Figure:
    return Figure(f"fig-{name}", caption, lambda ax: plot(table, *columns, **options, ax=ax), table)


def figures(pairs: Mapping[str, Pair], errors: KdErrors) -> Iterator[Section]:
    """Figs. 2 and 4 to 7, and Figs. 5b, 5c and 6 again for each further variant."""
    pair = pairs[PUBLISHED]
    yield _data(pair)
    yield _predictor(errors)
    yield Section("Fig. 5: what the predictions add", "A line is a median.", [_marginals(pair), *_rates(pair)])
    scores = labelled({name: one.scores() for name, one in pair.predictions.items()}, "fit")
    yield Section("Fig. 6: held-out data", (), [_held_out(pair)], [Table("fig-6c", "Of the median.", scores)])
    yield _shifts(pair)
    for name, other in pairs.items():
        if name != PUBLISHED:
            own = [replace(figure, name=f"{figure.name}-{name}") for figure in (*_rates(other), _held_out(other))]
            yield Section(f"With {name}", (), own)


def _data(pair: Pair) -> Section:
    reported = pair.baseline.predictive(pair.case.datasets, at=pair.case.reported)
    plots = [
        replace(reported.figure(name, caption=name + ", held out" * (name == pair.held_out.name)), name=f"fig-2-{name}")
        for name in reported.panels
    ]
    text = "The model at the parameters of its own paper, with no fit. A bar is the 90% interval of the noise."
    return Section("Fig. 2: the data", text, plots)


def _predictor(errors: KdErrors) -> Section:
    table = errors.table.rename(columns={"error": ERROR, "ranking_score": "ranking score"})
    both = labelled(
        {"predicted": table, "from the prior": table[["model", "reaction"]].assign(**{ERROR: errors.prior[0]})}, "Kd"
    )
    plots = [
        _figure("4a", "Beside one set of draws from the priors.", plot_groups, both, "Kd", ERROR),
        _figure("4b", "The nine that AlphaFold 3 folded.", plot_scatter, table.dropna(), "ranking score", ERROR),
    ]
    return Section(
        "Fig. 4: the predicted Kd", "The ten binding reactions of both models, against the reported Kd.", plots
    )


def _marginals(pair: Pair) -> Figure:
    names = [name for name, kind in pair.case.kinds.items() if kind != "other"]
    numbers = labelled({name: fit.parameters() for name, fit in pair.fits.items()}, "fit")
    plot = partial(plot_intervals, pair.fits, names, marks=pair.case.reported)
    caption = "The median and 90% interval of each off and on rate."
    size = (3.6, 0.4 + 0.26 * len(names))
    return Figure("fig-5a", caption, lambda ax: plot(ax=ax), numbers[numbers.parameter.isin(names)], size)


def _rates(pair: Pair) -> list[Figure]:
    added = pair.rates.drop(columns=list(pair.fits)).rename(columns={"kl_bits": BITS})
    errors = pair.rates.melt(["parameter", "kind"], list(pair.fits), "fit", ERROR)
    return [
        _figure("5b", "KL divergence of the augmented marginal from the baseline.", plot_groups, added, "kind", BITS),
        _figure(
            "5c", "Mean distance of the draws from the reported value.", plot_groups, errors, "kind", ERROR, by="fit"
        ),
    ]


def _held_out(pair: Pair) -> Figure:
    baseline, augmented = pair.predictions.values()
    caption = f"{pair.held_out.name}, as the augmented fit predicts it. The other fit is the baseline."
    return replace(augmented.figure(against=baseline, caption=caption), name="fig-6")


def _shifts(pair: Pair) -> Section:
    case, (species, dose) = pair.case, pair.case.example
    curves = {
        name: fit.predictive(case.outputs([species], [dose], case.times)).curves for name, fit in pair.fits.items()
    }
    caption = f"{species} with {case.dose} = {dose:g} nM: the median and the 90% band."
    plots = [
        Figure("fig-7a", caption, lambda ax: plot_bands(curves, "time (s)", species, ax=ax), labelled(curves, "fit"))
    ]
    for kind in KINDS:
        x, y = f"response to 5% more of one {kind} rate", "shift of the median"
        table = pair.shifts[["observable", "condition", "time", kind, "shift"]].rename(columns={kind: x, "shift": y})
        plots.append(_figure(f"7-{kind}", f"The {kind} rates.", plot_scatter, table, x, y, log=True))
    text = (
        f"Each of {len(pair.shifts)} dots is a species at one dose and time. Its shift is from the baseline to the "
        "augmented fit. Its response is the largest to a rate of one kind, at the baseline's likeliest draw."
    )
    table = correlations(pair).reset_index()
    return Section("Fig. 7: which outputs move", text, plots, [Table("fig-7b", "Spearman's correlation.", table)])
