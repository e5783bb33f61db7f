"""The scenarios of the study `beta-cell`: what each predicts, and how long its inference takes."""

import timing  # noqa: F401

# isort: split
import argparse
import time

from inputs.studies.beta_cell import BetaCell

SCENARIOS = {
    "fasting": {"meal": 0},
    "GLP-1 at 12.5 pM": {"glp1": 12.5},
    "GLP-1 follows the meal": {},
    "GLP-1 at 1600 pM": {"glp1": 1600},
    "agonist, Kd 10 nM": {"kd": "10 nM"},
    "agonist, Kd 0.1 nM": {"kd": "0.1 nM"},
}
COLUMNS = ["subject", "scenario", "insulin at 30 min", "peak glucose", "lowest glucose", "peak calcium", "conflicts"]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--subjects", nargs="+", default=["healthy", "diabetic"])
    print("|", " | ".join([*COLUMNS, "seconds", "failed"]), "|")
    for subject in parser.parse_args().subjects:
        for name, settings in SCENARIOS.items():
            start = time.perf_counter()
            posterior = BetaCell(subject=subject, **settings).metamodel().infer()
            glucose, seconds = posterior.mean("postprandial.G"), time.perf_counter() - start
            cells = [f"{x:.0f}" for x in (posterior.mean("postprandial.I", 30), glucose.max(), glucose.min())]
            cells.append(f"{1000 * posterior.mean('signaling.Ca').max():.2f}")
            cells.append(", ".join(posterior.conflicts().query("verdict == 'conflict'").source))
            failed = [posterior.failure, *posterior.out_of_range().variable]
            print("|", " | ".join([subject, name, *cells, f"{seconds:.0f}", " ".join(failed)]), "|", flush=True)
