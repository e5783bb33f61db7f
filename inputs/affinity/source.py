"""The options of a prediction."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar, Literal, Self

from pydantic import Field, model_validator

from inputs.affinity import energy
from inputs.affinity.chains import Chains
from inputs.affinity.chemistry import HEAVY_ATOMS
from metamodel.errors import InputError, at, unknown
from metamodel.spec import Expression, File, Real, Spec, Whole

if TYPE_CHECKING:
    from inputs.affinity.table import Row

_GOES_WITH = {
    **dict.fromkeys(["chains", "model", "other_chains", "residues"], ("structure", "alphafold")),
    **dict.fromkeys(["row", "sheet", "decimal"], ("table",)),
    "job": ("alphafold",),
}


class Source(Spec):
    """Where a prediction comes from. The input model and the study share these fields."""

    sources: ClassVar[tuple[str, ...]] = ("structure", "alphafold", "table", "dG", "Kd")

    structure: File | None = None
    """A PDB or mmCIF file."""
    alphafold: File | None = None
    """The zip file or folder of an AlphaFold 3 result."""
    table: File | None = None
    dG: Expression | None = None
    Kd: Expression | None = None
    chains: Chains | None = None
    """The two sides, as in ``A,B`` or ``H+L,A``. A file with just two protein chains needs none."""
    model: Whole | None = None
    """Of an ensemble, counted from 1. By default dG is the mean over all."""
    other_chains: Literal["keep", "remove"] = "keep"
    """PRODIGY counts the exposed residues of every protein chain in the file."""
    residues: dict[str, str | None] = Field(default_factory=dict)
    """For unusual residues, the standard amino acid to read each as, or None to leave it out."""
    job: str | None = Field(default=None, coerce_numbers_to_str=True)
    row: str | None = Field(default=None, coerce_numbers_to_str=True)
    sheet: str | None = Field(default=None, coerce_numbers_to_str=True)
    decimal: Literal[".", ","] | None = None
    temperature: energy.Celsius = energy.ROOM
    sd_log10: Real = Field(default=energy.SD_LOG10, gt=0)
    """The predictor's error, in decades of Kd. A table's own sds come first."""

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        given = [key for key in self.sources if getattr(self, key) is not None]
        if len(given) != 1:
            fault = f"{' and '.join(given)} are both given" if given else "there is nothing to predict from"
            raise InputError(f"{fault}. Give one of {', '.join(self.sources)}.")
        for key, sources in _GOES_WITH.items():
            if getattr(self, key) not in (None, {}, "keep") and given[0] not in sources:
                raise InputError(f"this goes with {' or '.join(sources)}, not with {given[0]}. Remove it.", (key,))
        for name, parent in self.residues.items():
            if parent is not None and parent not in HEAVY_ATOMS:
                with at("residues", name):
                    raise unknown("amino acid", parent, HEAVY_ATOMS)
        return self

    def rows(self) -> dict[str, Row]:
        """All of the `table`, or the chosen `row`."""
        from inputs.affinity.table import read_rows

        assert self.table is not None
        stated = self.temperature if "temperature" in self.model_fields_set else None
        with at("table"):
            rows = read_rows(self.table, stated, self.sheet, self.decimal)
        if self.row is not None and self.row not in rows:
            with at("row"):
                raise unknown("row", self.row, rows)
        return rows if self.row is None else {self.row: rows[self.row]}
