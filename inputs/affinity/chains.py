"""Which chains bind which."""

import re
from collections.abc import Iterator
from string import ascii_letters
from typing import Annotated, Any

import numpy as np
from pydantic import PlainValidator

from inputs.affinity.atoms import Texts, changes
from inputs.affinity.protein import Protein
from metamodel.errors import InputError

Sides = tuple[tuple[str, ...], tuple[str, ...]]
AUTHOR, ORDER = "chain ids", "breaks in the file"


def _sides(given: Any) -> Sides:
    """``A,B`` or ``H+L,A``; PRODIGY's ``H,L A``; or a list of two such sides."""
    parts = given
    if isinstance(given, str):
        text = re.sub(r"\s*([,+:;])\s*", r"\1", given.strip())
        parts = re.split(r"[\s:;]+" if re.search(r"[\s:;]", text) else ",", text)
    if isinstance(parts, list | tuple) and len(parts) == 2:
        first, second = (
            tuple(map(str, part if isinstance(part, list | tuple) else re.split("[,+]", str(part)))) for part in parts
        )
        if len({*first, *second}) < len(first) + len(second):
            raise InputError(f"a chain is named twice in {given!r:.60}. Put each chain on one side.")
        if first and second and all([*first, *second]):
            return first, second
    raise InputError(f"expected two sides, as in A,B or, with several chains on a side, H+L,A. Got {given!r:.60}.")


Chains = Annotated[Sides, PlainValidator(_sides)]


def written(sides: Sides) -> str:
    """The sides as they are typed."""
    return ",".join("+".join(side) for side in sides)


def choose(protein: Protein, sides: Sides | None) -> tuple[Sides, Texts, str]:
    """The sides, the chain of each residue, and which of the file's ways to name chains that is."""
    namings, author = dict(_namings(protein)), protein.residues.chain
    for naming, chains in namings.items():
        names = [name for name in dict.fromkeys(chains.tolist()) if name]
        if sides is None:
            # Within a chain that has an id, a break may as well be a gap, so the user has to choose.
            if len(names) == 2 and (chains != "").all() and (naming == AUTHOR or not any(author)):
                return ((names[0],), (names[1],)), chains, naming
            if len(names) > 2:
                break
        elif set(names) >= (wanted := {*sides[0], *sides[1]}):
            taken = {*author.tolist(), *(change.chain for change in protein.changes if naming == "label ids")} & wanted
            if all(((author == name) == (chains == name)).all() for name in taken):
                return sides, chains, naming
    found = ". ".join(f"By {naming}: {_listing(chains)}" for naming, chains in namings.items() if any(chains))
    if sides is None:
        raise InputError(f"say which protein chains bind which, as in A,B or H+L,A. {found}.", ("chains",))
    missing = next(name for name in (*sides[0], *sides[1]) if name not in author)
    other = next((change.what for change in protein.changes if change.chain == missing), None)
    fault = f"chain {missing} has no protein, only {other}" if other else f"there is no protein chain {missing!r}"
    raise InputError(f"{fault}. Choose from these. {found}.", ("chains",))


def _namings(protein: Protein) -> Iterator[tuple[str, Texts]]:
    residues = protein.residues
    yield AUTHOR, residues.chain
    for naming, chains in (("segment ids", residues.segment), ("label ids", residues.label)):
        if len(set(chains.tolist())) > 1 and (chains != residues.chain).any():
            yield naming, chains
    if len(set(residues.chain.tolist()) - {""}) < 2:
        numbers = [int(found[0]) if (found := re.match(r"-?\d+", text)) else 0 for text in residues.number.tolist()]
        new = changes(residues.piece, residues.chain, residues.segment)
        new[1:] |= protein.last[:-1] | (np.diff(numbers) < 0)
        pieces, letters = np.cumsum(new), ascii_letters.swapcase()
        if not all(residues.chain):
            yield ORDER, np.array([letters[piece - 1] if piece <= len(letters) else str(piece) for piece in pieces])
        elif pieces[-1] > 1:
            yield ORDER, np.strings.add(residues.chain, pieces.astype(str))


def _listing(chains: Texts) -> str:
    names = list(dict.fromkeys(chains.tolist()))
    shown = ", ".join(f"{name or 'no id'} ({(chains == name).sum()} residues)" for name in names[:26])
    return shown + (", ..." if len(names) > 26 else "")
