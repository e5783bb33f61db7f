"""The data sets of the yeast model, and its calibration."""

import math
from collections.abc import Collection, Sequence

import pandas as pd

from inputs.yeast.courses import time_courses
from inputs.yeast.equations import MINUTE, MOLECULE, TWO_CYCLES, activators, model
from inputs.yeast.published import GENES, HALF_LIVES, MRNA, PROTEIN, TRANSCRIPTION, TRANSLATION
from metamodel import LogUniform
from metamodel.calibration import Calibration, Measurements
from metamodel.formulas import Name

ABSOLUTE, COURSES = "absolute levels", "time courses"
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
            levels = _by_gene(row, genes)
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


def kinds(calibration: Calibration) -> dict[str, list[str]]:
    """The names of its data sets, by their kind."""
    return {
        kind: [dataset.name for dataset in calibration.datasets if bool(dataset.relative_to) == relative]
        for kind, relative in ((ABSOLUTE, False), (COURSES, True))
    }


def courses_only(calibration: Calibration) -> Calibration:
    """The same without the absolute levels."""
    return calibration.only(*kinds(calibration)[COURSES])


def held_out(variant: int = 4) -> list[Measurements]:
    """The measured rates, all per second. Those of transcription are of molecules in a cell, averaged over time."""
    genes = activators(variant)
    half_lives = [minutes for row in HALF_LIVES.values() for minutes in _by_gene(row, genes).values()]
    transcription = [
        Measurements(
            f"transcription of {gene}",
            Name(f"transcription_{gene}") / MOLECULE,
            value=rate / MINUTE,
            average=TWO_CYCLES,
        )
        for gene, rate in _by_gene(TRANSCRIPTION["Pelechano2010"], genes).items()
    ]
    return [
        Measurements("degradation", "d_m", values=[math.log(2) / (MINUTE * minutes) for minutes in half_lives]),
        *transcription,
        Measurements("translation", "r", values=list(_by_gene(TRANSLATION["Arava2003"], genes).values())),
    ]


def _by_gene(row: Sequence[float], genes: Collection[str]) -> dict[str, float]:
    """What a published row has for these genes."""
    return {gene: value for gene, value in zip(GENES, row, strict=True) if gene in genes and not math.isnan(value)}
