"""The figures of Thijssen et al., as sections of a report."""

from collections.abc import Mapping
from dataclasses import replace

import pandas as pd

from inputs.yeast.courses import ALPHA
from inputs.yeast.equations import CYCLINS, VARIANTS
from metamodel import Fit
from metamodel.analysis import Contributions
from metamodel.analysis.contributions import ALL
from metamodel.report import Figure, Section, Table

SHOWN = ("r", "d_m", "d_p_CLN3", "d_p_SWI4", "k_CLN2")
"""The parameters that the paper discusses."""


def cyclins(variants: Mapping[int, Fit], scores: Mapping[int, pd.DataFrame], table: pd.DataFrame) -> Section:
    """The paper's figure 3."""
    figures = []
    for variant, fit in variants.items():
        predictive = fit.predictive()
        for row in scores[variant].itertuples():
            if row.gene in CYCLINS and (name := f"{ALPHA} {row.gene}") in predictive.panels:
                caption = f"Variant {variant}, {row.gene}: R² {row.r2:.2f}, and {row.r2_spline:.2f} for a spline."
                figures.append(replace(predictive.figure(name, caption=caption), name=f"variant-{variant}-{row.gene}"))
    text = [f"Variant {variant} has {VARIANTS[variant]}." for variant in variants]
    note = f"The plots show {ALPHA}. R² is over all the time courses, against a separate mean for each."
    return Section("The cyclins", [" ".join(text), note], figures, [Table("r2", "The median and 90% interval.", table)])


def by_kind(added: Contributions) -> Section:
    """The paper's figures 4 and 5A. A fit that lacks a data set lacks its scale too, so all take the whole fit's."""
    scales = added.fit.draws().median()
    shown = added.fit.calibration.only(f"{ALPHA} CLN3", "Holstege1998").datasets
    datasets = [dataset.replace(sd=scales[dataset.each("sd")[0].name]) for dataset in shown]
    predictions = {kind: fit.predictive(datasets) for kind, fit in added.fits.items()}
    figures = [
        replace(predictive.figure(name, caption=f"{name}, as predicted from {kind}."), name=f"{kind}-{name}")
        for name in predictions[ALL].panels
        for kind, predictive in predictions.items()
    ]
    numbers = added.table[added.table.parameter.isin(SHOWN)]
    figures.append(Figure("by-kind", "90% intervals.", lambda ax: added.plot_intervals(SHOWN, ax=ax), numbers))
    return Section("Each kind of data alone", (), figures)
