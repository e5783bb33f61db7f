"""The atom records of a PDB or mmCIF file, as columns and in the order of the file.

The PDB format is cut by its columns here. Crystallographic readers merge residues whose numbers repeat, stop at the
first END, and take a fourth letter of a residue's name for the chain, and simulation packages write all three.
"""

import codecs
import re
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inputs.affinity.chemistry import HEAVY_ATOMS, VARIANTS
from inputs.affinity.needs import library
from metamodel.errors import InputError

Texts = NDArray[np.str_]
_NO_ATOMS = "there are no atoms in it. Give a PDB or mmCIF file with coordinates, as plain text or ending in .gz."
_FOUR_LETTERS = re.compile(r"TIP\w|SPCE|[PD][A-Z]P[ACEGIS]|CHL1|[NC](?:HI[DEP]|CYX)")
"""Water, lipids and AMBER's terminal residues, besides an N or C in front of a standard name."""


@dataclass(frozen=True, eq=False)
class Atoms:
    """Each array has an entry for each atom. `piece` changes at TER, and `number` ends in any insertion code."""

    model: NDArray[np.intp]
    piece: NDArray[np.intp]
    chain: Texts
    segment: Texts
    label: Texts
    residue: Texts
    number: Texts
    name: Texts
    alternate: Texts
    hetero: NDArray[np.bool_]
    occupancy: NDArray[np.float64]
    xyz: NDArray[np.float64]

    def __getitem__(self, rows: Any) -> Atoms:
        return Atoms(*(getattr(self, column.name)[rows] for column in fields(self)))

    def __len__(self) -> int:
        return len(self.name)

    def models(self) -> list[Atoms]:
        """Each model of an ensemble, or each frame of a trajectory."""
        starts = np.flatnonzero(changes(self.model))
        return [self[start:stop] for start, stop in zip(starts, [*starts[1:], len(self)], strict=True)]

    def residue_at(self, row: int) -> str:
        """An atom's residue, as people name it."""
        return f"{self.residue[row]} {self.chain[row] or self.segment[row]} {self.number[row]}".replace("  ", " ")


def changes(*columns: NDArray[Any]) -> NDArray[np.bool_]:
    """Whether each row is the first, or differs from the one before it."""
    return np.append(True, np.logical_or.reduce([column[1:] != column[:-1] for column in columns]))


def read_atoms(content: bytes) -> tuple[Atoms, dict[str, str]]:
    """The atoms, and the standard residue that the file names for each modified one."""
    content = content.removeprefix(codecs.BOM_UTF8)
    atoms, parents = _mmcif(content) if b"_atom_site." in content else _pdb(content)
    if not (finite := np.isfinite(atoms.xyz).all(axis=1)).all():
        raise InputError(f"{atoms.residue_at(int(finite.argmin()))} has a coordinate that is no number. Correct it.")
    return atoms, parents


def _pdb(content: bytes) -> tuple[Atoms, dict[str, str]]:
    lines = np.array(content.splitlines() or [b""], dtype="S80")
    records = np.strings.strip(lines.astype("S6"))
    rows = np.flatnonzero(np.strings.startswith(records, b"ATOM") | (records == b"HETATM"))
    if not len(rows):
        raise InputError(_NO_ATOMS)
    grid = lines[rows].view(np.uint8).reshape(-1, 80)

    def text(start: int, stop: int) -> Texts:
        return np.strings.strip(grid[:, start:stop].astype(np.uint32).view(f"U{stop - start}")[:, 0])

    fixed = (grid[:, [34, 42, 50]] == ord(".")).all(axis=1) & (grid[:, 53] > ord(" "))
    cells = np.ascontiguousarray(grid[:, 30:54]).view("S8")
    try:
        xyz = cells.astype(float)
    except ValueError:
        fixed &= [all(re.fullmatch(rb" *[-+]?\d*\.\d+", cell) for cell in row) for row in cells]
    if not fixed.all():
        raise InputError(
            f"line {rows[fixed.argmin()] + 1} has no coordinates in columns 31 to 54. The file is cut short, or its "
            "columns have shifted. Write it again from the program that made it."
        )

    # END closes a frame if the first atom comes again after it. Otherwise it is left from joining two files.
    after_end = changes(np.cumsum(records == b"END")[rows])
    frames = np.cumsum(after_end & (grid[:, 12:27] == grid[0, 12:27]).all(axis=1))
    model = frames + np.cumsum((records == b"MODEL") | (records == b"ENDMDL"))[rows]

    residue, chain = _residue_and_chain(text(17, 21), text(21, 22), text(20, 21))
    alternate, occupancy = text(16, 17), np.ones(len(rows))
    if (alternate != "").any():
        occupancy = np.array([_occupancy(cell) for cell in text(54, 60).tolist()])
    segment, new = text(72, 76), changes(chain, residue, text(22, 27))
    if (changes(segment) & ~new).sum() > new.sum() / 2:  # some programs put a charge or an element there
        segment = np.full(len(rows), "")
    modified = [line.decode("latin-1") for line in lines[records == b"MODRES"]]
    atoms = Atoms(
        model=model,
        piece=np.cumsum(np.strings.startswith(records, b"TER") | (records == b"END"))[rows],
        chain=chain,
        segment=segment,
        label=np.full(len(rows), ""),
        residue=residue,
        number=text(22, 27),
        name=text(12, 16),
        alternate=alternate,
        hetero=records[rows] == b"HETATM",
        occupancy=occupancy,
        xyz=xyz,
    )
    return atoms, {line[12:15].strip(): line[24:27].strip() for line in modified}


def _residue_and_chain(long: Texts, short: Texts, between: Texts) -> tuple[Texts, Texts]:
    """Column 21, `between`, ends a `long` name of a residue, or starts a chain's name that `short` ends."""
    residue, chain = long, short
    plain = set(short[between == ""].tolist()) if (between != "").any() else set()
    for name, letter in set(zip(long[between != ""].tolist(), short[between != ""].tolist(), strict=True)):
        # HISE in chain A could also be HIS in chain EA, but then chain EA has other residues too.
        others = long[(between == name[-1]) & (short == letter)]
        variant = name in VARIANTS and letter in plain and VARIANTS.keys() >= set(others.tolist())
        if letter and not (variant or _FOUR_LETTERS.fullmatch(name) or (name[0] in "NC" and name[1:] in HEAVY_ATOMS)):
            own = (long == name) & (short == letter)
            residue, chain = np.where(own, name[:-1].strip(), residue), np.where(own, name[-1] + letter, chain)
    return residue, chain


def _occupancy(cell: str) -> float:
    return float(cell) if re.fullmatch(r"\d*\.?\d+", cell) else 1.0


def _mmcif(content: bytes) -> tuple[Atoms, dict[str, str]]:
    cif = library("gemmi").cif
    try:
        blocks = [block for block in cif.read_string(content) if block.find_values("_atom_site.Cartn_x")]
    except (ValueError, RuntimeError) as error:
        raise InputError(f"this is not valid mmCIF ({error}). It may be cut short. Download it again.") from None
    if len(blocks) != 1:
        raise InputError(f"it holds {len(blocks)} structures. Give a file with one." if blocks else _NO_ATOMS)
    block = blocks[0]
    count = len(block.find_values("_atom_site.Cartn_x"))

    def text(*tags: str) -> Texts:
        """The first of these columns that says anything."""
        for tag in tags:
            cells = list(block.find_values(f"_atom_site.{tag}"))
            plain = {cell: cif.as_string(cell) for cell in set(cells)}
            if any(plain.values()):
                return np.array([plain[cell] for cell in cells])
        return np.full(count, "")

    try:
        xyz = np.array([list(map(float, block.find_values(f"_atom_site.Cartn_{axis}"))) for axis in "xyz"]).T
    except ValueError as error:
        raise InputError(f"a coordinate is missing or is no number ({error}). Correct it.") from None
    alternate, label = text("label_alt_id"), text("label_asym_id")
    atoms = Atoms(
        model=np.cumsum(changes(text("pdbx_PDB_model_num"))),
        piece=np.cumsum(changes(label)),
        chain=text("auth_asym_id", "label_asym_id"),
        segment=np.full(count, ""),
        label=label,
        residue=text("label_comp_id", "auth_comp_id"),
        number=np.strings.add(text("auth_seq_id", "label_seq_id"), text("pdbx_PDB_ins_code")),
        name=text("label_atom_id", "auth_atom_id"),
        alternate=alternate,
        hetero=text("group_PDB") == "HETATM",
        occupancy=np.array(list(map(_occupancy, text("occupancy")))) if (alternate != "").any() else np.ones(count),
        xyz=xyz,
    )
    modified = block.find("_pdbx_struct_mod_residue.", ["label_comp_id", "parent_comp_id"])
    return atoms, {row.str(0): row.str(1) for row in modified}
