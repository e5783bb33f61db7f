"""PRODIGY: the binding energy from the contacts of an interface and the make-up of the complex's surface.

Vangone and Bonvin, eLife 4:e07454 (2015). The coefficients, classes of residue and radii are those of prodigy-prot.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from inputs.affinity.atoms import read_atoms
from inputs.affinity.chains import AUTHOR, Sides, choose, written
from inputs.affinity.chemistry import HEAVY_ATOMS
from inputs.affinity.needs import library
from inputs.affinity.protein import Change, Protein, account, protein_of
from inputs.affinity.surface import Surface
from metamodel.errors import InputError
from metamodel.progress import progress

CONTACT, EXPOSED = 5.5, 0.05
"""The most ångström between heavy atoms of residues in contact, and the least share of an exposed residue's area."""
OVERLAP, MOST_OVERLAPS = 1.0, 20


class Interface(NamedTuple):
    """Of one model: dG, the contacts by class of residue, and the classes' percentages of the exposed residues."""

    model: int
    dG_kcal_mol: float
    charged_charged: int
    charged_polar: int
    charged_apolar: int
    polar_polar: int
    polar_apolar: int
    apolar_apolar: int
    surface_apolar: float
    surface_charged: float


@dataclass(frozen=True)
class Complex:
    """What was found in a file. `bystanders` are its other protein chains, which count towards the surface."""

    sides: Sides
    interfaces: tuple[Interface, ...]
    changes: tuple[Change, ...]
    bystanders: tuple[str, ...]
    naming: str | None


def predict(
    content: bytes, sides: Sides | None, model: int | None, alone: bool, residues: Mapping[str, str | None]
) -> Complex:
    """Score one `model` of a file, counted from 1, or all. `alone` removes the chains that are on neither side."""
    atoms, declared = read_atoms(content)
    parents = {name: parent for name, parent in declared.items() if parent in HEAVY_ATOMS} | dict(residues)
    models = dict(enumerate(atoms.models(), 1))
    if model is not None and model not in models:
        raise InputError(f"there is no model {model}. Give 1 to {len(models)}.", ("model",))
    interfaces, changes = [], dict[tuple[object, ...], Change]()
    for number in progress([model] if model else list(models), "Scoring models"):
        try:
            protein = protein_of(models[number], parents)
            sides, chains, naming = choose(protein, sides)
            side = np.isin(chains, sides[0]) + 2 * np.isin(chains, sides[1])
            used = side > 0 if alone else np.ones(len(side), dtype=bool)
            interfaces.append(_interface(protein, sides, side, used, number))
        except InputError as error:
            where = f"in model {number} of {len(models)} (choose one with 'model'), " if len(models) > 1 else ""
            raise InputError(where + error.message, error.place) from None
        removed = account(protein.residues[~used], "other protein chain", "residues left out", by_name=False)
        for change in [*removed, *protein.changes]:
            changes.setdefault(change[:4], change)  # an ensemble's counts are those of one model
    assert sides is not None
    bystanders = tuple(name or "no id" for name in dict.fromkeys(chains[used & (side == 0)].tolist()))
    return Complex(sides, tuple(interfaces), tuple(changes.values()), bystanders, None if naming == AUTHOR else naming)


def _interface(
    protein: Protein, sides: Sides, side: NDArray[np.intp], used: NDArray[np.bool_], model: int
) -> Interface:
    """`side` is 1 or 2 for each residue of the two sides, and 0 for the rest."""
    tables = library("prodigy_prot.modules.aa_properties")
    _check_detail(protein, sides, side)
    kept = used[protein.owner] & (protein.kinds != "")[protein.owner]
    owner, surface = protein.owner[kept], Surface(protein.xyz[kept], protein.radii[kept])
    if (surface.distances < OVERLAP).sum() > MOST_OVERLAPS:
        first, second = map(protein.residues.residue_at, owner[surface.pairs[:, surface.distances.argmin()]])
        raise InputError(
            f"many atoms overlap, as in {first} and {second}. Remove chains that lie on top of others, and check that "
            "the coordinates are in ångström."
        )
    _check_interface(protein, side)
    first, second = owner[surface.pairs[:, surface.distances <= CONTACT]]
    across = side[first] * side[second] == 2
    kinds = protein.kinds.tolist()
    contacts = Counter(
        "".join(sorted(tables.aa_character_ic[kinds[residue]] for residue in pair))
        for pair in set(zip(first[across].tolist(), second[across].tolist(), strict=True))
    )
    if not contacts:
        raise InputError(
            f"the chains {written(sides)} do not touch: no atoms lie within {CONTACT} Å. Check the chains. A crystal's "
            "complex may be in its biological assembly, and a simulation's may be split by the box.",
            ("chains",),
        )
    full = np.array([tables.rel_asa["total"].get(kind, np.inf) for kind in kinds])
    exposed = Counter(map(tables.aa_character_protorp.get, protein.kinds[surface.exposed(owner, EXPOSED * full)]))
    apolar, charged = (100 * exposed[kind] / exposed.total() for kind in "AC")
    energy = library("prodigy_prot.modules.models").IC_NIS(
        contacts["CC"], contacts["AC"], contacts["PP"], contacts["AP"], apolar, charged
    )
    counts = (contacts[pair] for pair in ("CC", "CP", "AC", "PP", "AP", "AA"))
    return Interface._make([model, energy, *counts, apolar, charged])


def _check_detail(protein: Protein, sides: Sides, side: NDArray[np.intp]) -> None:
    for index, chains in enumerate(sides, 1):
        whole = (protein.complete & (protein.kinds != ""))[side == index]
        if whole.mean() < 0.5:
            raise InputError(
                f"only {whole.sum()} of the {len(whole)} residues of {'+'.join(chains)} are known amino acids with all "
                "their heavy atoms. PRODIGY needs the side chains, so build them first."
            )


def _check_interface(protein: Protein, side: NDArray[np.intp]) -> None:
    """To leave out an unknown amino acid is harmless only where it makes no contact."""
    for residue in np.flatnonzero((protein.kinds == "") & (side > 0)):
        own, partner = protein.xyz[protein.owner == residue], protein.xyz[side[protein.owner] == 3 - side[residue]]
        if (np.linalg.norm(own[:, None] - partner, axis=2) <= CONTACT).any():
            name = protein.residues.residue[residue]
            raise InputError(
                f"{protein.residues.residue_at(int(residue))} is no known amino acid, and lies in the interface. "
                f"Name the nearest standard one, as in residues: {{{name}: ALA}}, or give null to leave it out.",
                ("residues",),
            )
