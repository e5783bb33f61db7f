"""Predict a binding affinity, or write the AlphaFold job that comes before it."""

from functools import partial
from typing import ClassVar

from inputs.affinity import Affinity, read_affinities, write_alphafold_job
from inputs.affinity.reporting import INTERFACE, LEFT_OUT, PREDICTIONS, results_of
from inputs.affinity.sequences import fasta_file, read_sequences
from inputs.affinity.source import Source
from metamodel import Results, Study
from metamodel.errors import at
from metamodel.report.wording import listed

JOB = "alphafold_job.json"


class AffinityStudy(Study, Source):
    """A predicted Kd with its error: from a structure, an AlphaFold 3 result, a table, or sequences to fold."""

    sources: ClassVar[tuple[str, ...]] = (*Source.sources, "sequences")
    writes: ClassVar[tuple[str, ...]] = (PREDICTIONS, INTERFACE, LEFT_OUT, JOB)

    sequences: str | tuple[str, ...] | None = None
    """A FASTA file, or the sequences with commas between them."""

    def results(self, seed: int) -> Results:
        if self.sequences is not None:
            return self._job(self.sequences)
        options = {key: getattr(self, key) for key in self.model_fields_set - {"sequences"}}
        if self.table:
            return results_of(f"Affinities in {self.table.name}", read_affinities(**options))
        file = self.structure or self.alphafold
        name = file.name if file else "complex"
        return results_of(f"Affinity of {name}", {name: Affinity("affinity", **options)})

    def _job(self, sequences: str | tuple[str, ...]) -> Results:
        with at("sequences"):
            chains, file = read_sequences(sequences), fasta_file(sequences)
        write = partial(write_alphafold_job, [letters for _, letters in chains], name=file.stem if file else "complex")
        names = listed((f"{name:.40} ({len(letters)} residues)" for name, letters in chains), 8)
        summary = [
            f"{JOB} folds {names}, as chains A, B and so on. There is no prediction yet.",
            "Read AlphaFold Server's terms, which limit what its output may be used for, and upload the job there.",
            "Then run this study with --set alphafold=FILE, where FILE is the zip file that you download.",
        ]
        return Results("AlphaFold job", summary, files={JOB: write}, inputs={"sequences": file or sequences})
