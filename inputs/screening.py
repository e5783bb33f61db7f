"""A MADE-UP virtual screen for agonists of the GLP-1 receptor.

The screen of Raveh et al., PNAS 118:e2104559118 (2021), was not released. These ligands do not exist and their scores
were invented, to show the form of such a model. The labels say so, because they travel into tables and plots.
"""

from metamodel.input_models.parts import Output
from metamodel.input_models.table import TableModel

MADE_UP_SCORES = {"A": -7.1, "B": -8.4, "C": -9.2, "D": -10.6}
"""From weakest to strongest. The published surrogate's activity grows with the rank, from 1 to 4."""


def model() -> TableModel:
    """The made-up docking score and rank of each made-up `ligand`."""
    return TableModel(
        "screening",
        doc="Made-up ligands with made-up docking scores. No screen was run.",
        data={
            "ligand": [f"made-up {letter}" for letter in MADE_UP_SCORES],
            "score (kcal/mol)": list(MADE_UP_SCORES.values()),
            "rank": range(1, len(MADE_UP_SCORES) + 1),
        },
        conditions=["ligand"],
        outputs={"score": Output(doc="made-up docking score"), "rank": Output(doc="made-up rank; 1 is the weakest")},
    )
