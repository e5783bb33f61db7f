"""Enrichment of metabolic pathways in cultured INS-1E cells: Raveh et al., PNAS 118:e2104559118 (2021).

The authors' workbook states no licence, so it is not shipped. `read` takes a copy of your own.
"""

from pathlib import Path

from inputs.gsis.cell import METABOLISM
from metamodel.input_models.parts import Output
from metamodel.input_models.table import TableModel

CULTURE_GLUCOSE = 25  # mM
ENRICHMENT = Output(doc="enrichment score")


def model() -> TableModel:
    """The one row that the published surrogate states: the TCA cycle in 25 mM glucose, without exendin-4."""
    enrichment = METABOLISM.constants["k1"] * CULTURE_GLUCOSE
    row = {"Gex (mM)": CULTURE_GLUCOSE, "Ex4 (nM)": 0, "pathway": "TCA cycle", "enrichment": enrichment}
    row["ATP (mM)"] = METABOLISM.constants["k3"] * enrichment
    return TableModel(
        "metabolism",
        doc="Enrichment of the TCA cycle, and the ATP that goes with it, as the published surrogate states them.",
        data={heading: [cell] for heading, cell in row.items()},
        parameters={"Gex": {"doc": "glucose in the culture"}, "Ex4": {"doc": "exendin-4 in the culture"}},
        conditions=["pathway"],
        outputs={"enrichment": ENRICHMENT, "ATP": Output(doc="ATP in the cell")},
    )


def read(path: str | Path, *, sheet: str | None = None) -> TableModel:
    """A table in the authors' layout: a row for each KEGG `pathway` in each `comparison` of two cultures."""
    return TableModel(
        "metabolism",
        path,
        sheet=sheet,
        doc="Enrichment of metabolic pathways, in comparisons of cultures.",
        conditions=["comparison", "pathway"],
        outputs={
            "enrichment": ENRICHMENT,
            "size": Output(doc="size of the pathway's set"),
            "p": Output(doc="nominal p value"),
            "q": Output(doc="false discovery rate"),
        },
        columns={"comparison": "Conditions", "pathway": "NAME of KEGG pathways", "enrichment": "NES"}
        | {"size": "SIZE", "p": "NOM p-val", "q": "FDR q-val"},
    )
