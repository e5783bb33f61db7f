"""The data sets of the yeast model, and its calibration."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

import pandas as pd

from inputs.yeast.courses import time_courses
from inputs.yeast.equations import MOLECULE, TWO_CYCLES, activators, model
from inputs.yeast.published import GENES, MRNA, PROTEIN
from metamodel import LogUniform
from metamodel.calibration import Calibration, Measurements
from metamodel.formulas import Name

SCALE = LogUniform(lower=0.05, upper=2)
"""Of Student's t, in log2 for the time courses and in log10 for the absolute levels."""


def calibration(variant: int = 4, courses: pd.DataFrame | None = None) -> Calibration:
    """A variant with all the data on its genes. `courses` come from `time_courses`."""
    genes, courses = activators(variant), time_courses() if courses is None else courses
    courses = courses[courses["gene"].isin(genes)]
    datasets = [
        Measurements(
            f"{study} {gene}",
            f"m_{gene}",
            values=list(rows["log2_ratio"]),
            time=list(rows["time"]),
            relative_to="average",
            average=TWO_CYCLES,
            transform="log2",
            transformed=True,
            noise="student-t",
            sd=Name(f"sd_{study}"),
        )
        for (study, gene), rows in courses.groupby(["study", "gene"], sort=False)
    ]
    for kind, table in (("m", MRNA), ("p", PROTEIN)):
        for study, row in table.items():
            levels = by_gene(row, genes)
            datasets.append(
                Measurements(
                    study,
                    [f"{kind}_{gene}" for gene in levels],
                    values=[level * MOLECULE for level in levels.values()],
                    average=TWO_CYCLES,
                    transform="log10",
                    noise="student-t",
                    sd=Name(f"sd_{study}"),
                )
            )
    scales = {f"sd_{study}": SCALE for study in (*courses["study"], *MRNA, *PROTEIN)}
    return Calibration(model(variant), datasets, parameters=scales)


def by_gene(row: Sequence[float], genes: Collection[str]) -> dict[str, float]:
    """What a published row has for these genes."""
    return {gene: value for gene, value in zip(GENES, row, strict=True) if gene in genes and not math.isnan(value)}
