"""From a structure file to dG, here and in prodigy-prot: python benchmarks/affinity.py 2OOB.pdb A B 6X18.pdb R P"""

import logging
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from prodigy_prot.modules.parsers import parse_structure
from prodigy_prot.modules.prodigy import Prodigy

from inputs.affinity import Affinity


def ours(file, *chains):
    return Affinity("pair", structure=file, chains=chains).dG_kcal_mol


def theirs(file, *chains):
    peer = Prodigy(parse_structure(file)[0][0], selection=list(chains))
    peer.predict()
    return peer.ba_val


def command(program, *arguments):
    subprocess.run([Path(sys.executable).with_name(program), *arguments], check=True, capture_output=True)


def best(repeats, *works):
    """The least seconds of each. They take turns, so that a busy machine slows all alike."""
    times = [[] for _ in works]
    for _ in range(repeats):
        for own, work in zip(times, works, strict=True):
            start = time.perf_counter()
            work()
            own.append(time.perf_counter() - start)
    return [min(own) for own in times]


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    for file, *chains in zip(*[iter(sys.argv[1:])] * 3, strict=True):
        difference = abs(ours(file, *chains) - theirs(file, *chains))
        here, there = best(7, partial(ours, file, *chains), partial(theirs, file, *chains))
        print(f"{Path(file).name}: {here * 1e3:.1f} ms against {there * 1e3:.1f} ms; dG differs by {difference:.0e}")
        with tempfile.TemporaryDirectory() as out:
            settings = ["--set", f"structure={file}", "--set", f"chains={','.join(chains)}", "--out", out]
            run = partial(command, "metamodel", "run", "affinity", *settings)
            here, there = best(3, run, partial(command, "prodigy", file, "--selection", *chains))
        print(f"  as commands: {here:.2f} s against {there:.2f} s")
