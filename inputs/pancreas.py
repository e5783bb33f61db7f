"""The pancreas as the sum of its β-cells.

The numbers are those of its surrogate in Raveh et al., PNAS 118:e2104559118 (2021). The prior is our choice.
"""

from numpy.typing import ArrayLike

from inputs.gsis.body import PANCREAS
from inputs.gsis.cell import FASTING_SECRETION
from metamodel.batches import Course
from metamodel.input_models.function import Function
from metamodel.input_models.parts import Input, Output, Parameter
from metamodel.priors import LogNormal


def secretion(Scell: Course, cells_per_islet: float, islets: float, times: ArrayLike = 0) -> dict[str, ArrayLike]:
    """The model has no memory, so it needs times only to follow an input that varies."""
    Sis = cells_per_islet * Scell(times)
    return {"Sis": Sis, "Spa": islets * Sis}


def model(scale: float = 1.0) -> Function:
    """Secretion by an islet and by the organ, from that of one cell. At rest it is `scale` times 34 pM/min."""
    cells, islets = PANCREAS.constants["cells_per_islet"], scale * PANCREAS.constants["islets"]
    return Function(
        name="pancreas",
        function=secretion,
        doc=PANCREAS.doc,
        parameters={
            "cells_per_islet": Parameter(cells, doc="β-cells in an islet"),
            # The organ's output shows only the product of the two, so one prior covers the number of working cells.
            "islets": Parameter(islets, prior=LogNormal(islets, 0.4), doc="islets that work"),
        },
        inputs={"Scell": Input(FASTING_SECRETION[0], unit="pM/min", doc="secretion of one cell")},
        outputs={
            "Sis": Output(unit="pM/min", doc="secretion of one islet"),
            "Spa": Output(unit="pM/min", doc="secretion of the pancreas"),
        },
        time_unit="min",
    )
