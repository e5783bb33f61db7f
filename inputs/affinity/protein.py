"""From the atoms of one model to its amino acids, with an account of all that was left out or renamed."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from inputs.affinity import chemistry
from inputs.affinity.atoms import Atoms, Texts, changes
from metamodel.errors import InputError

PEPTIDE_BOND, LONGEST_RESIDUE = 2.0, 15.0
"""In ångström: the most from C to the next N, and between two atoms of one residue."""


class Change(NamedTuple):
    """What became of `count` residues or atoms of one `name` in one `chain`. `numbers` are those of the residues."""

    what: str
    treatment: str
    chain: str
    name: str
    count: int  # type: ignore[assignment]
    numbers: str


@dataclass(frozen=True, eq=False)
class Protein:
    """`residues` has the first atom of each amino acid, and `kinds` its standard name, which is empty if unknown.

    `owner`, `xyz` and `radii` are of the heavy atoms. `last` marks the residues that have a terminal oxygen.
    """

    residues: Atoms
    kinds: Texts
    complete: NDArray[np.bool_]
    last: NDArray[np.bool_]
    owner: NDArray[np.intp]
    xyz: NDArray[np.float64]
    radii: NDArray[np.float64]
    changes: list[Change]


def protein_of(atoms: Atoms, parents: Mapping[str, str | None]) -> Protein:
    """`parents` gives the standard amino acid for some names of residues, or None to leave them out."""
    spare = _spare_locations(atoms)
    log = account(atoms[spare], "alternate location", "atoms left out")
    atoms = atoms[~spare] if spare.any() else atoms
    atoms, new = _gathered(atoms)
    owner, residues = np.cumsum(new) - 1, atoms[new]
    names = residues.residue.tolist()
    meant = {name: (parents[name] or "") if name in parents else chemistry.standard(name) for name in set(names)}
    kinds = np.array([meant[name] for name in names])

    # Only its bonds tell a modified residue in a chain from a free amino acid that is a ligand.
    refused = np.isin(residues.residue, [name for name, parent in parents.items() if parent is None])
    amino = (((kinds != "") & ~residues.hetero) | _bonded(atoms, owner)) & ~refused
    log += account(residues[refused], "as asked", "residues left out")
    categories = np.array([chemistry.category(name) for name in names])
    for what in ("nucleic acid", "ligand or ion", "water"):
        log += account(residues[~amino & ~refused & (categories == what)], what, "residues left out")
    if not amino.any():
        raise InputError("there is no protein in it. PRODIGY predicts the binding of protein chains only.")
    atoms, owner = atoms[amino[owner]], (np.cumsum(amino) - 1)[owner[amino[owner]]]
    residues, kinds = residues[amino], kinds[amino]
    log += account(residues[kinds == ""], "unknown amino acid", "residues left out")
    for kind in np.unique(kinds[renamed := (kinds != residues.residue) & (kinds != "")]):
        log += account(residues[renamed & (kinds == kind)], "variant or modified residue", f"read as {kind}")

    pairs = list(zip(kinds[owner].tolist(), atoms.name.tolist(), strict=True))
    table = {pair: -1.0 if chemistry.is_hydrogen(pair[1]) else chemistry.radius(*pair) for pair in set(pairs)}
    radii = np.array([table[pair] for pair in pairs])
    log += account(atoms[radii < 0], "hydrogen", "atoms left out", by_name=False)
    log += account(atoms[(radii == 0) & (kinds[owner] != "")], "not in the standard residue", "atoms left out")
    kept = np.where(kinds[owner] == "", radii >= 0, radii > 0)
    atoms, owner, radii = atoms[kept], owner[kept], radii[kept]
    _check(atoms, owner)

    ends = [name for name in set(atoms.name.tolist()) if chemistry.canonical("", name) == "OXT"]
    last = np.bincount(owner[np.isin(atoms.name, ends)], minlength=len(kinds)) > 0
    expected = [chemistry.HEAVY_ATOMS.get(kind, 0) for kind in kinds.tolist()]
    complete = np.bincount(owner, minlength=len(kinds)) - last >= expected
    log += account(residues[~complete], "residue with missing atoms", "used as it is")
    return Protein(residues, kinds, complete, last, owner, atoms.xyz, radii, log)


def account(rows: Atoms, what: str, treatment: str, *, by_name: bool = True) -> list[Change]:
    """An entry for each chain and name among the rows."""
    groups: dict[tuple[str, str], list[str]] = defaultdict(list)
    chains = np.where(rows.chain == "", rows.segment, rows.chain).tolist()
    for chain, name, number in zip(chains, rows.residue.tolist(), rows.number.tolist(), strict=True):
        groups[chain, name if by_name else ""].append(number)
    numbered = by_name and what != "water"
    return [
        Change(what, treatment, chain, name, len(numbers), " ".join(dict.fromkeys(numbers)) if numbered else "")
        for (chain, name), numbers in groups.items()
    ]


def _gathered(atoms: Atoms) -> tuple[Atoms, NDArray[np.bool_]]:
    """The atoms with each residue's together, and the first of each. Some programs append the atoms that they add."""
    new = changes(atoms.piece, atoms.chain, atoms.segment, atoms.number, atoms.residue)
    run, first = np.cumsum(new) - 1, atoms[new]
    centred = np.bincount(run[atoms.name == "CA"], minlength=len(first)) > 0
    keys = zip(*(column.tolist() for column in (first.chain, first.segment, first.number, first.residue)), strict=True)
    home, latest = np.arange(len(first)), {}
    for index, key in enumerate(keys):
        if centred[index]:
            latest[key] = index
        home[index] = latest.get(key, index)
    if (home[run] == run).all():
        return atoms, new
    order = np.argsort(home[run], kind="stable")
    return atoms[order], changes(home[run][order])


def _spare_locations(atoms: Atoms) -> NDArray[np.bool_]:
    """All but the most occupied location of each atom, or the first among equals, as in PRODIGY."""
    spare = np.zeros(len(atoms), dtype=bool)
    if not (alternate := atoms.alternate != "").any():
        return spare
    columns = (atoms.piece, atoms.chain, atoms.segment, atoms.number)
    run = np.cumsum(changes(*columns))
    rows = np.flatnonzero(np.isin(run, run[alternate]))
    residue_at: dict[tuple[str, ...], str] = {}
    seen = set()
    for row in rows[np.lexsort((-atoms.occupancy[rows], ~alternate[rows] & (atoms.occupancy[rows] >= 1)))]:
        place, name = tuple(str(column[row]) for column in columns), atoms.name[row]
        other_residue = residue_at.setdefault(place, atoms.residue[row]) != atoms.residue[row]
        spare[row] = (place, name) in seen or (other_residue and alternate[row])
        if not spare[row]:
            seen.add((place, name))
    return spare


def _bonded(atoms: Atoms, owner: NDArray[np.intp]) -> NDArray[np.bool_]:
    """Whether each residue has a backbone, with a peptide bond to the residue before or after it."""
    nitrogen, alpha, carbon = backbone = np.full((3, owner[-1] + 1, 3), np.nan)
    for positions, name in zip(backbone, ("N", "CA", "C"), strict=True):
        positions[owner[atoms.name == name]] = atoms.xyz[atoms.name == name]
    bond = np.linalg.norm(carbon[:-1] - nitrogen[1:], axis=1) < PEPTIDE_BOND
    return np.asarray((np.r_[bond, False] | np.r_[False, bond]) & np.isfinite(nitrogen + alpha + carbon).all(axis=1))


def _check(atoms: Atoms, owner: NDArray[np.intp]) -> None:
    keys = list(zip(owner.tolist(), atoms.name.tolist(), strict=True))
    if len(set(keys)) < len(keys):
        row = keys.index(Counter(keys).most_common(1)[0][0])
        raise InputError(
            f"{atoms.residue_at(row)} has the atom {atoms.name[row]} twice. Remove one, or mark alternate locations."
        )
    split = (np.linalg.norm(np.diff(atoms.xyz, axis=0), axis=1) > LONGEST_RESIDUE) & (owner[1:] == owner[:-1])
    if split.any():
        raise InputError(
            f"the atoms of {atoms.residue_at(int(split.argmax()))} lie far apart. If the box of a simulation cuts the "
            "complex, make it whole first (gmx trjconv -pbc cluster, or autoimage in cpptraj)."
        )
