"""The reference variables and couplers that join the six surrogates, as in Fig. 2 of Raveh et al."""

from couplers import Drive
from inputs.gsis.body import PANCREAS, POSTPRANDIAL
from inputs.gsis.cell import EXOCYTOSIS, METABOLISM, SCREENING, SIGNALING
from inputs.gsis.notation import normal
from metamodel import Clock, Metamodel

REFERENCES = {
    "DGd": normal("glucose intake", "mM/min", "postprandial.DGd", 1e-4),
    "G": normal("plasma glucose", "mM", "postprandial.G", 0.001),
    "Gcell": normal("glucose in the cell", "mM", "0.5*ref.G", 0.01),
    "Scell": normal("secretion of one cell", "pM/min", "(exocytosis.S + signaling.S)/2", 1e-11),
    "Spa": normal("secretion of the pancreas", "pM/min", "pancreas.Spa", 0.01),
    "ATP": normal("ATP in the cell", "mM", "metabolism.ATP", 0.001),
    "GLP1": normal("plasma GLP-1", "pM", "signaling.GLP1", 0.01),
    "A": normal("rank of the agonist", None, "screening.A", 0.001),
    "GLP1R": normal("added receptor activity", None, "screening.GLP1R", 0.001),
}

COUPLERS = (
    Drive("exocytosis.G", "ref.Gcell", sd=0.01),
    Drive("signaling.G", "ref.Gcell", sd=0.01),
    Drive("pancreas.Scell", "ref.Scell", sd=1e-11),
    Drive("postprandial.S", "own/3 + 2*ref.Spa/3"),
    Drive("signaling.GLP1R", "own + ref.GLP1R", sd=0.01),
    # The authors' scripts give this weight but omit its edge. The fasting state is steady only with the edge.
    Drive("signaling.ATP", "0.9*own + 0.11*ref.ATP", first={"mean": "own"}),
)


def coupled(minutes: int = 420) -> Metamodel:
    """The six surrogates joined, with no evidence, and with the switch ``postprandial.T2D`` left to be inferred."""
    return Metamodel(
        [POSTPRANDIAL, PANCREAS, EXOCYTOSIS, SIGNALING, SCREENING, METABOLISM],
        name="gsis",
        doc="Glucose-stimulated insulin secretion, from the receptor to the body (Raveh et al., PNAS 2021).",
        time=Clock(count=minutes, unit="min"),
        references=REFERENCES,
        couplers=COUPLERS,
    )
