"""The names that the PDB, AMBER, CHARMM and GROMACS give to residues and atoms."""

import re
from functools import cache
from typing import Any

from inputs.affinity.needs import library

HEAVY_ATOMS = {
    name: count
    for count, names in {
        4: "GLY",
        5: "ALA",
        6: "CYS SER",
        7: "PRO THR VAL",
        8: "ASN ASP ILE LEU MET",
        9: "GLN GLU LYS",
        10: "HIS",
        11: "ARG PHE",
        12: "TYR",
        14: "TRP",
    }.items()
    for name in names.split()
}
"""Of each standard amino acid within a chain."""

VARIANTS = {
    variant: name
    for name, variants in {
        "ARG": "ARN ARGN",
        "ASP": "ASH ASPH ASPP AS4",
        "CYS": "CYX CYM CYS2 CYSH",
        "GLU": "GLH GLUH GLUP GL4",
        "HIS": "HID HIE HIP HSD HSE HSP HISA HISB HISD HISE HISH HIS1",
        "LYS": "LYN LYP LSN LYSH LYSN",
    }.items()
    for variant in variants.split()
}
"""What force fields call a residue in one state of protonation or bonding."""

_WATER = re.compile(r"HOH|DOD|WAT|H2O|SOL|TIP\w?|T[345]P|SPCE?|OPC")
_NUCLEOTIDE = re.compile(r"[DR]?[ACGTU][35]?|ADE|CYT|GUA|THY|URA")
_TERMINAL = dict.fromkeys(["OT1", "OC1", "O1"], "O") | dict.fromkeys(["OT2", "OC2", "O2", "OT"], "OXT")
_RENAMED = {("ILE", "CD"): "CD1", ("MET", "SE"): "SD", ("CYS", "SE"): "SG", ("ALA", "CB1"): "CB"}


@cache
def standard(name: str) -> str:
    """The standard amino acid that a residue is, or is made from. Empty if there is none."""
    bare = name[1:] if len(name) == 4 and name[0] in "NC" and name not in VARIANTS else name
    if bare in HEAVY_ATOMS or bare in VARIANTS:
        return VARIANTS.get(bare, bare)
    gemmi = library("gemmi")
    known = gemmi.find_tabulated_residue(name)
    letter = known.one_letter_code.upper().replace("U", "C").replace("O", "K") if known.is_amino_acid() else " "
    parent = gemmi.expand_one_letter(letter, gemmi.ResidueKind.AA)
    return parent if parent in HEAVY_ATOMS else ""


@cache
def category(name: str) -> str:
    """What a residue is that belongs to no protein chain."""
    if _WATER.fullmatch(name):
        return "water"
    nucleic = _NUCLEOTIDE.fullmatch(name) or library("gemmi").find_tabulated_residue(name).is_nucleic_acid()
    return "nucleic acid" if nucleic else "ligand or ion"


def is_hydrogen(atom: str) -> bool:
    """In an amino acid the name tells, so the column of elements is not needed."""
    return atom.lstrip("0123456789").startswith(("H", "D"))


def canonical(residue: str, atom: str) -> str:
    """The PDB's name for an atom of a standard residue."""
    return _TERMINAL.get(atom) or _RENAMED.get((residue, atom), atom)


@cache
def radius(residue: str, atom: str) -> float:
    """In ångström, as PRODIGY has it. 0 for an atom that the standard residue does not have."""
    if "P" in atom or "'" in atom:  # its table allows the backbone of nucleic acids in any residue
        return 0.0
    return max(0.0, float(_classifier().radius(residue, canonical(residue, atom))))


@cache
def _classifier() -> Any:
    return library("freesasa").Classifier(str(library("prodigy_prot").NACCESS_CONFIG))
