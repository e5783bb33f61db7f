"""From protein sequences to a job for AlphaFold Server."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from inputs.affinity.needs import reading, unpacked
from metamodel.errors import InputError
from metamodel.files.atomic import replacing
from metamodel.files.names import file_stems

Sequences = str | Path | Sequence[str] | Mapping[str, str]


def write_alphafold_job(sequences: Sequences, path: str | Path, *, name: str = "complex") -> None:
    """Write the JSON file that the Server takes, from a FASTA file, FASTA text, or a sequence for each chain.

    The chains of the result are A, B and so on, in the same order.
    """
    chains = [{"proteinChain": {"sequence": sequence, "count": 1}} for _, sequence in read_sequences(sequences)]
    job: dict[str, Any] = {"name": file_stems([name])[0], "modelSeeds": [], "sequences": chains}
    with replacing(path) as stream:
        stream.write(json.dumps([job | {"dialect": "alphafoldserver", "version": 1}], indent=2).encode() + b"\n")


def fasta_file(given: Sequences) -> Path | None:
    """The file that is meant, unless the sequences themselves are given."""
    if isinstance(given, Path) or (isinstance(given, str) and not re.search(r"[>,\n]|\w:\w", given)):
        return Path(given).expanduser()
    return None


def read_sequences(given: Sequences) -> list[tuple[str, str]]:
    """The name and the sequence of each chain. A colon or comma within a sequence starts another chain."""
    if file := fasta_file(given):
        with reading(file):
            return _chains(_fasta(unpacked(file).decode("utf-8-sig")))
    if isinstance(given, str):
        return _chains(_fasta(given) if ">" in given else [("", given)])
    assert not isinstance(given, Path)
    return _chains(list(given.items()) if isinstance(given, Mapping) else [("", text) for text in given])


def _fasta(text: str) -> list[tuple[str, str]]:
    lines = [line.strip() for line in text.splitlines() if not line.lstrip().startswith((";", "#"))]
    before, *entries = re.split(r"(?m)^>", "\n".join(lines))
    if before.strip():
        raise InputError("this is not FASTA. Put a line such as >receptor above each sequence.")
    return [(name.strip(), letters) for name, _, letters in (entry.partition("\n") for entry in entries)]


def _chains(entries: Sequence[tuple[str, str]]) -> list[tuple[str, str]]:
    chains: list[tuple[str, str]] = []
    for title, text in entries:
        for part in re.split("[:,]", text):
            name, letters = (
                title or f"sequence {len(chains) + 1}",
                re.sub(r"[\s\d]", "", part).upper().removesuffix("*"),
            )
            if not letters:
                raise InputError(f"{name:.60} is empty. Give its amino acids, or remove it.")
            if odd := re.search("[^ACDEFGHIKLMNPQRSTVWY]", letters):
                fix = "AlphaFold Server takes only the letters of the 20 standard amino acids."
                raise InputError(f"{name:.60} has {odd[0]!r} at position {odd.start() + 1}. {fix}")
            if len(letters) >= 20 and set("ACGT") <= set(letters) <= set("ACGTN"):
                raise InputError(f"{name:.60} looks like DNA. Translate it to amino acids.")
            chains.append((name, letters))
    if len(chains) < 2:
        raise InputError(f"a complex needs two sequences or more, but got {len(chains)}. List a homodimer's twice.")
    return chains
