"""Figs. 3 and 4 of Raveh et al., as sections of a report."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from inputs.gsis.coupling import coupled
from inputs.gsis.scenarios import BASAL_GLP1, scenario
from metamodel.report import Figure, Section, Table

SUBJECTS, PLASMA = ("healthy", "diabetic"), {"glucose": "postprandial.G", "insulin": "postprandial.I"}
LEVELS = {f"{level:g} pM": {"glp1": level} for level in (BASAL_GLP1, 400, 800, 1200, 1600)}
AGONISTS = {f"rank {rank}" if rank else "no agonist": {"agonist": rank} for rank in range(5)}
ONE_SD = 0.6826894921370859

KT, GB = "exocytosis.kt", "postprandial.Gb"
TRUE_KT, TRUE_GB = 10.0, 5.1
PRIORS_OF_GB = [(5.1, 1.0), (7.1, 1.0), (7.1, 0.1), (10.1, 2.0)]
"""Means and sds, in mM. The first three are the panels E, F and G of Fig. 4."""


def figures() -> list[Section]:
    """Fig. 3 B and C, for every scenario, and Fig. 4."""
    return [
        _scenarios("3B", "GLP-1", "at five levels of GLP-1, of which the lowest is basal", LEVELS),
        _scenarios("3C", "an agonist", "without an agonist, and with those of four ranks in the screen", AGONISTS),
        _accuracy_and_precision(),
    ]


def _scenarios(panel: str, stimulus: str, conditions: str, settings: Mapping[str, Mapping[str, Any]]) -> Section:
    plots, negative, warnings = [], [], []
    for subject in SUBJECTS:
        results = {name: scenario(subject, **one).infer() for name, one in settings.items()}
        outside = {name: result.out_of_range() for name, result in results.items()}
        for substance, variable in PLASMA.items():
            name, caption = f"fig{panel}-{subject}-{substance}", f"Plasma {substance} of the {subject} subject."
            plots.append(Figure.of_scenarios(name, caption, results, variable, band=ONE_SD))
            found = [
                (subject, label, substance, row.first, row.last, row.probability, row.mean, row.unit)
                for label, table in outside.items()
                for row in table[table.variable == variable].itertuples()
            ]
            if found:
                warnings.append(f"Negative {substance} in the {subject} subject: {', '.join(r[1] for r in found)}.")
            negative += found
    text = [
        f"Plasma glucose and insulin after the meal, {conditions}. The bands are one sd either side of the mean.",
        "The surrogates are linear, so nothing stops them at zero, and a scenario with more than a 5% chance of a "
        f"negative value should not be read as physiology. {' '.join(warnings)}",
    ]
    columns = ["subject", "scenario", "negative", "from (min)", "to (min)", "probability", "mean", "unit"]
    caption = "Every such scenario. The probability of a negative value and the mean are those at the worst time."
    table = Table(f"fig{panel}-negative", caption, pd.DataFrame(negative, columns=columns))
    return Section(f"The effect of {stimulus} (Fig. {panel})", text, plots, [table])


def _accuracy_and_precision() -> Section:
    fasting = coupled(100).given({"postprandial.T2D": False})
    mean, sd, kt0 = "postprandial.Gb0", "postprandial.Gb_sd", "exocytosis.kt0"
    means = np.linspace(0.1, 10.1, 101)
    spread = fasting.scan(KT, {mean: means, sd: np.sqrt(np.linspace(0, 5, 101))})
    errors = fasting.scan(KT, {mean: means, kt0: np.linspace(0, 20, 101)})
    errors["error"] = (errors["mean"] - TRUE_KT).assign_attrs(long_name="output error of kt", units="m/s")
    errors[kt0] = (errors[kt0] - TRUE_KT).assign_attrs(long_name="input error of kt", units="m/s")
    errors[mean] = spread[mean] = (spread[mean] - TRUE_GB).assign_attrs(long_name="input error of Gb", units="mM")
    errors, spread = (scan.rename({mean: "Gb_error"}) for scan in (errors.rename({kt0: "kt_error"}), spread))
    spread[sd].attrs.update(long_name="input sd of Gb", units="mM")

    points = {prior: fasting.with_constants({mean: prior[0], sd: prior[1]}).infer() for prior in PRIORS_OF_GB}
    observed = fasting.with_constants({"exocytosis.kt_sd": 2.55**0.5}).given({KT: TRUE_KT}).infer()
    forward, backward = points[TRUE_GB, 1.0].coupling(KT, GB, 99), observed.coupling(GB, KT, 99)

    panels = dict(zip("EFG", PRIORS_OF_GB, strict=False))
    marks = {panel: (centre - TRUE_GB, width) for panel, (centre, width) in panels.items()}
    accuracy, precision = errors.sel(kt_error=0, method="nearest"), spread.sel(Gb_error=0, method="nearest")
    plots = [
        Figure.of_scan("fig4A", f"A. Accuracy: the slope is {forward:.4f}.", accuracy, "error"),
        Figure.of_scan("fig4B", "B. Errors of opposite sign cancel.", errors, "error", centre=0),
        Figure.of_scan("fig4C", "C. Precision: kt inherits the sd of Gb.", precision, "sd"),
        Figure.of_scan("fig4D", "D. The models conflict where the map is red.", spread, "overlap", marks=marks),
        *(
            Figure.of_variable(f"fig4{panel}", f"{panel}. Gb starts at {m:g} ± {s:g} mM.", points[m, s], KT, time=99)
            for panel, (m, s) in panels.items()
        ),
    ]
    slopes = pd.DataFrame(
        [
            ("kt", "the prior mean of Gb", forward, 0.84, "m/s per mM", points[TRUE_GB, 1.0].sd(KT, 99)),
            ("Gb", "the observed kt", backward, 0.25, "mM per m/s", observed.sd(GB, 99)),
        ],
        columns=["mean of", "against", "slope", "in the paper", "unit", "its sd"],
    )
    overlaps = pd.DataFrame(
        [(*prior, one.mean(KT, 99), one.sd(KT, 99), one.overlap(KT, 99)) for prior, one in points.items()],
        columns=["prior mean of Gb", "prior sd of Gb", "mean of kt", "sd of kt", "overlap"],
    )
    text = (
        "How a wrong or vague prior of basal glucose, Gb, reaches the rate of vesicle trafficking, kt, in another "
        f"model. An error is a mean less the true value: {TRUE_GB} mM and {TRUE_KT:g} m/s. The subject is healthy and "
        "has no meal, and results are read in the last of 100 slices."
    )
    tables = [
        Table("fig4-slopes", "Coupling coefficients. For the second, kt is observed exactly in every slice.", slopes),
        Table("fig4-overlaps", "kt (m/s) under four priors of Gb (mM), and its overlap with kt alone.", overlaps),
    ]
    return Section("Accuracy, precision and conflict (Fig. 4)", text, plots, tables)
