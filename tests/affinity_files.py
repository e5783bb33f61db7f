"""A made-up complex of two helices, and the forms in which files hold one."""

from typing import NamedTuple

import gemmi
import numpy as np

SIDE_CHAINS = dict(
    entry.split(":")
    for entry in """ALA:CB ARG:CB,CG,CD,NE,CZ,NH1,NH2 ASN:CB,CG,OD1,ND2 ASP:CB,CG,OD1,OD2 CYS:CB,SG GLN:CB,CG,CD,OE1,NE2
    GLU:CB,CG,CD,OE1,OE2 GLY: HIS:CB,CG,ND1,CD2,CE1,NE2 ILE:CB,CG1,CG2,CD1 LEU:CB,CG,CD1,CD2 LYS:CB,CG,CD,CE,NZ
    MET:CB,CG,SD,CE PHE:CB,CG,CD1,CD2,CE1,CE2,CZ PRO:CB,CG,CD SER:CB,OG THR:CB,OG1,CG2 VAL:CB,CG1,CG2
    TRP:CB,CG,CD1,CD2,NE1,CE2,CE3,CZ2,CZ3,CH2 TYR:CB,CG,CD1,CD2,CE1,CE2,CZ,OH""".split()  # noqa: SIM905
)


class Atom(NamedTuple):
    chain: str
    number: int
    residue: str
    name: str
    xyz: tuple
    record: str = "ATOM"
    insertion: str = ""
    alternate: str = ""
    occupancy: float = 1.0
    segment: str = ""

    def moved(self, *by):
        return self._replace(xyz=tuple(np.add(self.xyz, by)))


def helix(chain, x, y=0.0, seed=0):
    """Each amino acid once, with its side chain pointing outwards."""
    rng, atoms = np.random.default_rng([seed, ord(chain)]), []
    for number, residue in enumerate(rng.permutation(list(SIDE_CHAINS)).tolist(), 1):
        places = {"N": (-0.33, 1.6), "CA": (0, 2.3), "C": (0.33, 1.7), "O": (0.4, 2.9)}
        side = filter(None, SIDE_CHAINS[residue].split(","))
        places |= {name: (0.15 * (index % 2) - 0.1, 3.7 + 0.6 * index) for index, name in enumerate(side)}
        places |= {"OXT": (0.7, 1.7)} if number == 20 else {}
        for name, (along, out) in places.items():
            turn = np.radians(100) * (number + along)
            xyz = np.array([x + out * np.cos(turn), y + out * np.sin(turn), 1.5 * (number + along)])
            atoms.append(Atom(chain, number, residue, name, tuple((xyz + rng.normal(0, 0.03, 3)).round(3))))
    return atoms


def pair(seed=0):
    return helix("A", 0, seed=seed) + helix("B", 11, seed=seed)


def pdb(atoms, width=80):
    """Text among the atoms is a line of its own."""
    lines = []
    for serial, a in enumerate(atoms, 1):
        if isinstance(a, str):
            lines.append(a)
            continue
        name = a.name if len(a.name) == 4 else f" {a.name}"
        place = f"{a.residue:<4}{a.chain:1}" if len(a.chain) < 2 else f"{a.residue:>3}{a.chain}"
        lines.append(
            f"{a.record:<6}{serial:>5} {name:<4}{a.alternate:1}{place}{a.number:>4}{a.insertion:1}   "
            f"{''.join(f'{x:8.3f}' for x in a.xyz)}{a.occupancy:6.2f}  0.00      {a.segment:<4}{a.name[0]:>2}"[:width]
        )
    return "\n".join(lines) + "\n"


def mmcif(atoms, **chains):
    """As gemmi writes it, with `chains` renamed. The label ids are Axp, Bxp and so on."""
    structure = gemmi.read_pdb_string(pdb(atoms))
    structure.setup_entities()
    for old, new in chains.items():
        structure.rename_chain(old, new)
    return structure.make_mmcif_document().as_string()
