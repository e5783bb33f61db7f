"""Installs the last commit outside the checkout, and runs the study gsis from there. It needs git and uv.

python benchmarks/install.py [--python 3.14] [--uv PATH] [wheel wheel+extras git git+extras]
"""

import argparse
import json
import os
import subprocess
import tarfile
import tempfile
import tomllib
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
PACKAGES = PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
CASES = ("wheel", "wheel+extras", "git", "git+extras")
FEATURES = {
    "sbml": "read_sbml('cell.xml', engine='roadrunner').simulate(times=[0, 1])",
    "pymc": "Metamodel([Network('m', variables={'x': Variable(mean=0, sd=1, static=True)})]).to_pymc()",
    "nuts": "calibrate(decay, Measurements('d', 'x', values={1: 0.4}, sd=0.1), sampler='nuts', runs=2, rounds=1)",
    "structure": "print(Affinity('pair', structure='pair.pdb', chains='A,B'))",
}
"""A use of each extra. Dask has none here: without it, nobody has a client to pass."""
SCRIPT = """
from inputs.affinity import Affinity
from metamodel import *

decay = Ode("decay", parameters={{"k": LogNormal(1, 0.5)}}, states={{"x": State(1, "-k*x")}})
for extra, use in {features}.items():
    try:
        exec(use)
    except InputError as error:
        assert not {installed} and all(one in str(error) for one in ["pip install", *{libraries}[extra]]), error
    else:
        assert {installed}, f"{{extra}} was not asked for"
if {installed}:
    import distributed
"""
ATOM = "ATOM  {:5d}  {:<3} ALA {}{:4d}    {:8.3f}{:8.3f}{:8.3f}  1.00  0.00           {}\n"


def call(*command, folder=ROOT, **environment):
    """What a command prints. If it fails, so does the check."""
    done = subprocess.run(command, cwd=folder, env=os.environ | environment, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def built(uv, folder):
    """The wheel, made from the sdist of a checkout with litter in it. Both must hold just what they should."""
    call("git", "clone", "--quiet", ROOT, clone := folder / "clone")
    tracked = set(call("git", "ls-files", folder=clone).splitlines())
    for litter in ("notes.txt", "out/run.json", "metamodel/compiled/__pycache__/kernel.npz"):
        (clone / litter).parent.mkdir(exist_ok=True)
        (clone / litter).touch()
    call(uv, "build", "--out-dir", folder, clone)
    [wheel], [sdist] = folder.glob("*.whl"), folder.glob("*.tar.gz")
    with zipfile.ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert held == (wanted := {name for name in tracked if name.partition("/")[0] in PACKAGES}), held ^ wanted
    with tarfile.open(sdist) as archive:
        sources = {name.partition("/")[2] for name in archive.getnames()} - {"PKG-INFO"}
    assert sources == (wanted := {name for name in tracked if not name.startswith(".ci/")}), sources ^ wanted
    print(f"The wheel has {len(held)} files, and the sdist {len(sources)}.")
    return wheel


def write_inputs(folder):
    """An SBML file, and two short peptides side by side."""
    (folder / "cell.xml").write_bytes((ROOT / "tutorials" / "files" / "cell.xml").read_bytes())
    atoms = {"N": (0, 0), "CA": (1.2, 0.8), "C": (2.4, 0), "O": (2.4, -1.2), "CB": (1.2, 2.3)}
    places = [
        (name, chain, residue + 1, x + 3.7 * residue, y, z, name[0])
        for chain, z in (("A", 0), ("B", 4.5))
        for residue in range(12)
        for name, (x, y) in atoms.items()
    ]
    (folder / "pair.pdb").write_text("".join(ATOM.format(number, *own) for number, own in enumerate(places, 1)))


def check(case, wheel, folder, uv, python):
    """Install into a new environment, run gsis, and use each extra."""
    folder.mkdir()
    extras = f"[cluster,{','.join(FEATURES)}]" if case.endswith("+extras") else ""
    source = wheel.as_uri() if case.startswith("wheel") else f"git+{(folder.parent / 'clone').as_uri()}"
    programs, cache = folder / "env" / ("Scripts" if os.name == "nt" else "bin"), str(folder.parent / "cache")
    call(uv, "venv", "--python", python, "--no-project", "env", folder=folder)
    call(uv, "pip", "install", "--python", "env", f"{PROJECT['project']['name']}{extras} @ {source}", folder=folder)
    call(programs / "metamodel", "run", "gsis", "--out", "results", folder=folder, METAMODEL_CACHE=cache)
    record = json.loads((folder / "results" / "run.json").read_text("utf-8"))
    assert record["passed"] and "report.html" in record["files"]
    call(programs / "metamodel", "new-plugin", "my-lab", folder=folder)
    assert "BROKEN" not in call(programs / "metamodel", "list", folder=folder)
    write_inputs(folder)
    script = SCRIPT.format(
        features=FEATURES, libraries=PROJECT["project"]["optional-dependencies"], installed=bool(extras)
    )
    call(programs / "python", "-c", script, folder=folder, METAMODEL_CACHE=cache)
    print(f"{case}: passed on Python {record['versions']['python']}", flush=True)
    return record["files"]["marginals.csv"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=CASES)
    parser.add_argument("--python", default=(ROOT / ".python-version").read_text().strip())
    parser.add_argument("--uv", default="uv")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        wheel = built(given.uv, folder := Path(name))
        digests = {check(case, wheel, folder / case, given.uv, given.python) for case in given.cases or CASES}
    assert len(digests) == 1, "the installations give different marginals"


if __name__ == "__main__":
    main()
