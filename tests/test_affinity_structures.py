"""Predictions from structures: PRODIGY's numbers, from files as they come."""

import gzip
import sys
import warnings

import freesasa
import numpy as np
import pytest
from affinity_files import Atom, helix, mmcif, pair, pdb
from prodigy_prot.modules.parsers import parse_structure
from prodigy_prot.modules.prodigy import Prodigy

from inputs.affinity import Affinity
from inputs.affinity.surface import Surface
from metamodel import InputError

PAIR = pair()
FIRST, SECOND = PAIR[: len(PAIR) // 2], PAIR[len(PAIR) // 2 :]


@pytest.fixture
def predict(tmp_path):
    def predict(content, chains="A,B", file="complex.pdb", **options):
        content = pdb(content) if isinstance(content, list) else content
        (tmp_path / file).write_bytes(content.encode() if isinstance(content, str) else content)
        return Affinity("pair", structure=tmp_path / file, chains=chains, **options)

    return predict


def prodigy(path, *sides):
    with warnings.catch_warnings(action="ignore"):  # Biopython remarks on the waters that follow all chains
        peer = Prodigy(parse_structure(str(path))[0][0], selection=list(sides))
    peer.predict()
    return pytest.approx(peer.ba_val, abs=1e-9)


def changed(atoms=PAIR, where=lambda atom: True, **fields):
    return [atom._replace(**fields) if where(atom) else atom for atom in atoms]


def renamed(atoms=PAIR, **names):
    """Residues by their names, and atoms as in ILE_CD1."""
    return [
        a._replace(residue=names.get(a.residue, a.residue), name=names.get(f"{a.residue}_{a.name}", a.name))
        for a in atoms
    ]


@pytest.mark.parametrize(
    ("file", "chains", "dG"),
    [
        ("6X18.pdb", "RP", -12.6),
        ("3IOL.pdb", "AB", -7.8),
        ("1IVO.cif", "AC", -15.7),
        ("2OOB.pdb", "AB", -6.2),
        ("2OOB.cif", "AB", -6.2),
        ("1ACB.pdb", "AB", -11.9),
        ("1PPE.pdb", "AB", -14.7),
        ("1GCQ.pdb", "AB", -9.0),
    ],
)
def test_deposited_structures_give_prodigys_values(shared, file, chains, dG):
    found = Affinity("pair", structure=shared / "data/structures" / file, chains=list(chains))
    assert round(found.dG_kcal_mol, 1) == dG
    assert found.dG_kcal_mol == prodigy(found.structure, *chains)
    assert found.Kd_M == pytest.approx(np.exp(found.dG_kcal_mol / (0.001987 * 298.15)), rel=1e-12, abs=0)


@pytest.mark.parametrize("seed", range(4))
def test_areas_are_freesasas(seed):
    rng = np.random.default_rng(seed)
    xyz, radii = rng.uniform(0, 10 + 8 * seed, (300, 3)), rng.uniform(1.4, 1.9, 300)
    xyz[1], xyz[2] = xyz[0] + [0, 0, 2], 100  # one straight above another, and one alone
    peer = freesasa.calcCoord(xyz.ravel(), radii)
    areas, surface = np.array([peer.atomArea(atom) for atom in range(300)]), Surface(xyz, radii)
    np.testing.assert_allclose(surface.areas(np.arange(300)), areas, atol=1e-8)
    owner, thresholds = np.arange(300) // 6, rng.uniform(0, 12 * areas.mean(), 50)
    np.testing.assert_array_equal(surface.exposed(owner, thresholds), np.bincount(owner, areas) >= thresholds)


@pytest.mark.parametrize(("chains", "sides"), [("A,B", ["A", "B"]), ("A+C,B", ["A,C", "B"]), ("A,C B", ["A,C", "B"])])
@pytest.mark.parametrize("seed", range(3))
def test_made_up_complexes_give_prodigys_values(predict, seed, chains, sides):
    found = predict(pair(seed) + helix("C", 6, 11, seed), chains)
    assert found.dG_kcal_mol == prodigy(found.structure, *sides)
    assert found.complex.bystanders == (("C",) if chains == "A,B" else ())


def test_other_protein_chains_can_be_removed(predict):
    found = predict(PAIR + helix("C", 6, 11), other_chains="remove")
    assert found.dG_kcal_mol == predict(PAIR).dG_kcal_mol
    assert found.left_out[["what", "chain", "count"]].values.tolist() == [["other protein chain", "C", 20]]


def beside(chain, residue, *names, record="HETATM", number=900):
    return [Atom(chain, number, residue, name, (5.5, 1.3 * at, 15), record) for at, name in enumerate(names)]


def with_extra(name, where, **fields):
    """A further atom after each that fits."""
    extra = [[a, a.moved(0.9, 0.6, 0)._replace(name=name, **fields)] if where(a) else [a] for a in PAIR]
    return [atom for atoms in extra for atom in atoms]


def is_lysine(atom):
    return atom.residue == "LYS"


MINOR = [atom.moved(3, 0, 0)._replace(alternate="A", occupancy=0.3) for atom in FIRST if is_lysine(atom)]
MAJOR = changed(FIRST, is_lysine, alternate="B", occupancy=0.7)
SELENIUM = renamed(changed(where=lambda atom: atom.residue == "MET", record="HETATM"), MET="MSE", MET_SD="SE")
CHARMM = [a._replace(name={"O": "OT1", "OXT": "OT2"}.get(a.name, a.name)) if a.number == 20 else a for a in PAIR]
HYDROGENS = [atom.moved(0, 0, 1)._replace(name="1HB") for atom in PAIR if atom.name == "CB"]
OPEN = [atom._replace(chain="") for atom in PAIR if atom.name != "OXT"]
FORMS = {
    "windows": (b"\xef\xbb\xbf" + pdb(PAIR).replace("\n", "\r\n").encode(), "A,B", None),
    "latin-1 remark": ("REMARK 2 Å\n".encode("latin-1") + pdb(PAIR).encode(), "B,A", None),
    "no elements": (pdb(PAIR, width=54), None, None),
    "charges for segments": ([atom._replace(segment=atom.name) for atom in PAIR], "A,B", None),
    "two files joined": ([*FIRST, "END", *SECOND, "END"], "A,B", None),
    "mmCIF": (mmcif(PAIR), "A,B", None),
    "mmCIF with long ids": (mmcif(PAIR, A="AAA", B="b2"), "AAA,b2", None),
    "mmCIF by label": (mmcif(PAIR), "Axp,Bxp", None),
    "lower case": (FIRST + changed(SECOND, chain="a"), "A,a", None),
    "two letters": (changed(FIRST, chain="EA") + changed(SECOND, chain="A"), "EA,A", None),
    "TER for ids": ([*changed(FIRST, chain=""), "TER", *changed(SECOND, chain="")], "A,B", None),
    "no sign of chains": (changed(chain=""), None, None),
    "segments": (changed(FIRST, chain="", segment="PROA") + changed(SECOND, chain="", segment="PROB"), None, None),
    "one id": ([*FIRST, "TER", *changed(SECOND, chain="A")], "A1,A2", None),
    "insertion codes": ([a._replace(number=7, insertion=chr(64 + a.number)) for a in PAIR], "A,B", None),
    "atoms appended": (sorted(PAIR, key=lambda atom: atom.name == "OXT"), "A,B", None),
    "water": (PAIR + beside("A", "HOH", "O") + beside("W", "TIP3", "OH2", record="ATOM"), "A,B", "water"),
    "calcium": (PAIR + beside("A", "CA", "CA") + beside("B", "SOD", "SOD", record="ATOM"), "A,B", "ligand or ion"),
    "free glutamate": (PAIR + beside("B", "GLU", "N", "CA", "C", "O"), "A,B", "ligand or ion"),
    "DNA": (PAIR + beside("D", "DA", "P", "C1'", "N9", record="ATOM"), None, "nucleic acid"),
    "hydrogens": (pdb(with_extra("HG21", lambda atom: atom.name == "CB"), width=66), "A,B", "hydrogen"),
    "hydrogens appended": (PAIR + HYDROGENS, "A,B", "hydrogen"),
    "alternate locations": (MAJOR + MINOR + SECOND, "A,B", "alternate location"),
    "alternate residue": (MAJOR + changed(MINOR, residue="ARG") + SECOND, "A,B", "alternate location"),
    "alternates in mmCIF": (mmcif(MINOR + MAJOR + SECOND), "A,B", "alternate location"),
    "selenomethionine": (SELENIUM, "A,B", "variant or modified residue"),
    "selenomethionine in mmCIF": (mmcif(SELENIUM), "A,B", "variant or modified residue"),
    "phosphate": (renamed(with_extra("P", lambda a: a.name == "OH"), TYR="PTR"), "A,B", "not in the standard residue"),
    "MODRES": (["MODRES 1ABC XYZ A    1  LYS", *renamed(LYS="XYZ")], "A,B", "variant or modified residue"),
    "AMBER": (renamed(HIS="HIE", CYS="CYX", ASP="ASH", GLY="NGLY"), "A,B", "variant or modified residue"),
    "CHARMM": (renamed(CHARMM, HIS="HSD", ILE_CD1="CD"), "A,B", "variant or modified residue"),
    "GROMACS": (renamed(HIS="HISE", LYS="LYSH", CYS="CYS2", ILE_CD1="CD"), "A,B", "variant or modified residue"),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_form_of_a_file_changes_nothing_and_what_was_left_out_is_listed(predict, form):
    content, chains, listed = FORMS[form]
    found = predict(content, chains)
    assert found.complex.interfaces == predict(PAIR).complex.interfaces
    assert listed in set(found.left_out.what) if listed else found.left_out.empty
    assert "residue with missing atoms" not in set(found.left_out.what)


def test_a_restart_of_the_numbers_parts_chains(predict):
    clean = [atom for atom in PAIR if atom.name != "OXT"]
    assert predict(OPEN).complex.interfaces == predict(clean).complex.interfaces


def test_a_compressed_file_is_read(predict):
    packed = gzip.compress(mmcif(PAIR).encode())
    assert predict(packed, file="x.cif.gz").dG_kcal_mol == predict(PAIR).dG_kcal_mol
    with pytest.raises(InputError, match="cannot be unpacked"):
        predict(packed[:500], file="x.cif.gz")


@pytest.mark.parametrize(("before", "after"), [("MODEL        1", "ENDMDL"), ("CRYST1", "END")])
def test_an_ensemble_gives_its_mean(predict, before, after):
    frames = [FIRST + [atom.moved(shift, 0, 0) for atom in SECOND] for shift in (0, 2)]
    each = [predict(frame).dG_kcal_mol for frame in frames]
    both = [line for frame in frames for line in (before, *frame, after)]
    assert each[0] != each[1]
    assert predict(both).dG_kcal_mol == pytest.approx(np.mean(each))
    assert predict(both, model=2).dG_kcal_mol == each[1]


def test_an_unknown_residue_in_the_interface_must_be_named(predict):
    nearest = min(FIRST, key=lambda atom: np.linalg.norm(np.subtract(atom.xyz, (11, 0, 15))))
    odd = changed(FIRST, lambda atom: atom.number == nearest.number, residue="XYZ") + SECOND
    with pytest.raises(InputError, match=f"XYZ A {nearest.number} is no known amino acid"):
        predict(odd)
    assert predict(odd, residues={"XYZ": nearest.residue}).dG_kcal_mol == predict(PAIR).dG_kcal_mol
    assert predict(odd, residues={"XYZ": None}).left_out.numbers.tolist() == [str(nearest.number)]


FAULTS = {
    "do not touch": (FIRST + [atom.moved(40, 0, 0) for atom in SECOND], "A,B"),
    r"no protein chain 'b'.*A \(20 residues\), B \(20 residues\)": (PAIR, "A,b"),
    "chain D has no protein, only nucleic acid": (FORMS["DNA"][0], "A,D"),
    "no protein chain 'B'.*A1": (FORMS["one id"][0], "A,B"),
    "no protein chain 'Bxp'.*By label ids": (mmcif(PAIR, B="Axp"), "Axp,Bxp"),
    "say which protein chains": (PAIR + helix("C", 6, 11), None),
    "named twice": (PAIR, "A,A"),
    "expected two sides": (PAIR, "H,L,A"),
    "needs the side chains": ([atom for atom in PAIR if atom.name == "CA"], "A,B"),
    "many atoms overlap": (PAIR + changed(SECOND, chain="C"), "A,B"),
    "has the atom CB twice": (with_extra("CB", lambda atom: atom.name == "CB"), "A,B"),
    "make it whole": ([atom.moved(60, 0, 0) if atom.name == "NZ" else atom for atom in PAIR], "A,B"),
    "line 3 has no coordinates": (pdb(PAIR)[:200], "A,B"),
    "line 1 has no coordinates": (pdb(PAIR).replace("ATOM  ", "ATOM "), "A,B"),
    "not valid mmCIF": (mmcif(PAIR).partition(" OXT ")[0], "A,B"),
    "no atoms in it": ("<html>Not found</html>", "A,B"),
    "no protein in it": (beside("A", "HOH", "O"), "A,B"),
    "in model 2 of 2": ([*PAIR, "ENDMDL", *FIRST], "A,B"),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_named(predict, message):
    with pytest.raises(InputError, match=message):
        predict(*FAULTS[message])


def test_a_missing_extra_gives_its_command(predict, monkeypatch):
    monkeypatch.setitem(sys.modules, "gemmi", None)
    with pytest.raises(InputError, match=r'pip install .*"prodigy-prot>='):
        predict(FORMS["mmCIF"][0])
