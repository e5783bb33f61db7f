"""Small PEtab problems, written from parts. In a table, | stands for a tab."""

import numpy as np
from sbml_text import DECAY, sbml

from metamodel import read_petab

PARAMETERS = "parameterId|parameterScale|lowerBound|upperBound|nominalValue|estimate"
OBSERVABLES = "observableId|observableFormula|noiseFormula"
MEASUREMENTS = "observableId|simulationConditionId|time|measurement"
TABLES = {
    "parameters": [PARAMETERS, "k|log10|0.01|10|0.5|1"],
    "conditions": ["conditionId", "c"],
    "observables": [OBSERVABLES, "y|A|0.1"],
    "measurements": [MEASUREMENTS, "y|c|1|1.8", "y|c|2|1.1"],
}
YAML = """format_version: 1
parameter_file: parameters.tsv
problems:
- sbml_files: [model.xml]
  condition_files: [conditions.tsv]
  observable_files: [observables.tsv]
  measurement_files: [measurements.tsv]
"""


def write(folder, model=None, yaml=YAML, **tables):
    """By default A decays from 3 at the rate k, in a compartment of size 2. Returns the YAML file."""
    folder.mkdir(exist_ok=True)
    (folder / "model.xml").write_text(model or sbml(*DECAY), "utf-8")
    for name, lines in (TABLES | tables).items():
        (folder / f"{name}.tsv").write_text("\n".join(lines).replace("|", "\t").replace("¦", "|") + "\n", "utf-8")
    (folder / "problem.yaml").write_text(yaml, "utf-8")
    return folder / "problem.yaml"


def simulated(folder, model, conditions, rows, parameters=TABLES["parameters"], **options):
    """Each row is a formula, a condition before, a condition and a time."""
    path = write(
        folder,
        model,
        parameters=parameters,
        conditions=conditions,
        observables=[OBSERVABLES, *(f"y{index}|{row[0]}|1" for index, row in enumerate(rows))],
        measurements=[
            "observableId|preequilibrationConditionId|simulationConditionId|time|measurement",
            *("y{}|{}|{}|{}|1".format(index, *row[1:]) for index, row in enumerate(rows)),
        ],
    )
    problem = read_petab(path, **options)
    return problem, np.array(problem.simulations()["simulation"])
