"""Populations of cells, on two cores (Linux).

The peer needs an interpreter with: python -m pip install numpyro diffrax
"""

import timing  # noqa: F401

# isort: split
import argparse
import os
import sys
import warnings
from pathlib import Path

import populations_fits as fits
import populations_peer as peer
import populations_simulated as simulated

from metamodel.diagnostics import DiagnosticWarning


def parser():
    main = argparse.ArgumentParser(description=__doc__)
    commands, data = main.add_subparsers(required=True), Path(__file__).resolve().parents[2] / "shared/data/calcium"

    def command(run, files=False, whole=True):
        own = commands.add_parser(run.__name__, help=run.__doc__.replace("%", "%%"), description=run.__doc__)
        own.set_defaults(run=run)
        own.add_argument("--seed", type=int, default=0)
        if whole:
            own.add_argument("--minutes", type=float, help="a limit for each of our fits")
        if files:
            own.add_argument("--data", type=Path, default=data, help="the folder of the authors' files")
        return own.add_argument

    add = command(peer.peer, files=True)
    add("--python", default=sys.executable, help="the peer's interpreter")
    add("--cases", nargs="+", choices=peer.CASES, default=[*peer.CASES])
    add("--seconds", type=float, default=150, help="the peer's cap, for each form and mass matrix")
    add("--warm-up", type=int, default=150, help="the draws in which the peer learns a mass matrix")
    add("--forms", nargs="+", choices=peer.FORMS, default=["centred", "mixed"])
    add("--masses", nargs="+", choices=peer.MASSES, default=["diagonal", "given"])
    add("--modes", nargs="+", choices=peer.MODES, default=[*peer.MODES], help="the peer gets the quickest")
    add("--layouts", nargs="+", choices=peer.LAYOUTS, default=[*peer.LAYOUTS], help="of cells; it gets the quickest")

    command(simulated.scaling, whole=False)("--cells", nargs="+", type=int, default=[10, 30, 100, 300, 1000])

    add = command(simulated.thousand)
    add("--system", choices=fits.STUDIES, default="shuttling")
    add("--cells", type=int, default=1000)

    add = command(simulated.coverage, whole=False)
    add("--truths", type=int, default=50)
    add("--noises", nargs="+", choices=simulated.NOISES, default=[*simulated.NOISES], help="those that are fitted")
    add("--rounds", type=int, help="the most for each fit")
    add("--cells", type=int, default=8)

    published, transient = command(fits.published, files=True), command(fits.transient, files=True)
    published("--systems", nargs="+", choices=fits.STUDIES, default=[*fits.STUDIES])
    published("--kinds", nargs="+", choices=fits.KINDS, default=[*fits.KINDS])
    transient("--origin", type=float, default=2.78, help="the time of the stimulus, in minutes")
    for add, noise, models, units in ((published, "paper", [1, 2, 3], ["point"]), (transient, "default", [1], [])):
        add("--noise", choices=["paper", "default"], default=noise)
        add("--models", nargs="+", type=int, choices=[1, 2, 3], default=models)
        add("--leave-out", nargs="*", choices=["point", "cell"], default=units, help="the kinds of LOO, or none")
    return main


if __name__ == "__main__":
    options = (main := parser()).parse_args()
    if "data" in options and not options.data.is_dir():
        main.error(f"{options.data} is absent. Name the folder with --data.")
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-2:])
    warnings.simplefilter("ignore", DiagnosticWarning)
    options.run(options)
