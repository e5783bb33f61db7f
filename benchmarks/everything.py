"""Time every feature through Python, the file format and the command line, and print a Markdown table.

Each route has a process of its own, so a stage pays for the libraries that it is the first to import. Cold is with an
empty METAMODEL_CACHE, and warm is a second process with what the first left there. A file loads as the same objects as
Python builds, so its later stages are timed together, by `metamodel run`. Inference repeats a conversion that was too
quick to be kept, and saving makes a report of its own. Nothing after inference uses that cache here, so Python's warm
route ends there, unless --complete or --compile is given.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import timing  # noqa: F401

SCALES = {"small": 1, "large": 10}
CHOICES = {
    "cases": ["linear", "nonlinear"],
    "sizes": list(SCALES),
    "routes": ["python", "file", "command"],
    "caches": ["cold", "warm"],
}


@contextmanager
def timed(times, stage):
    """Records seconds on the wall and of CPU, with those of child processes."""
    wall, cpu = time.perf_counter(), sum(os.times()[:4])
    yield
    times[stage] = time.perf_counter() - wall, sum(os.times()[:4]) - cpu


def stages(route, case, size, extent, folder):
    """Runs in a new process."""
    times, folder = {}, Path(folder)
    with timed(times, "importing"):
        import everything_cases

        from metamodel import Metamodel
    if route == "file":
        with timed(times, "loading"):
            joint = Metamodel.read(folder / "metamodel.yaml")
        with timed(times, "writing"):
            joint.write(folder / "again.yaml")
        return times
    with timed(times, "loading"):
        joint = getattr(everything_cases, case)(SCALES[size], folder)
    with timed(times, "conversion"):
        joint.fitted_graph()
    with timed(times, "inference"):
        posterior = joint.infer()
    if posterior.failure:
        sys.exit(posterior.failure)
    features = {
        "conflicts": posterior.conflicts,
        "diagnosis": lambda: (posterior.diagnose(), posterior.information(), posterior.sensitivity()),
        "backpropagation": lambda: [updated.fit for updated in posterior.backpropagate().values()],
        "drawing": lambda: posterior.draw(folder / "graph.svg"),
        "report": lambda: posterior.report(folder / "report.html"),
        "saving": lambda: posterior.save(folder / "saved"),
    }
    for stage, feature in features.items() if extent == "complete" else ():
        with timed(times, stage):
            feature()
    return times


def python(*arguments, **environment):
    done = subprocess.run([sys.executable, *arguments], env=os.environ | environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, arguments))} failed:\n{done.stderr}")
    return done.stdout


def measure(route, case, size, extent, folder, **environment):
    if route != "command":
        return json.loads(python(__file__, "--stages", route, case, size, extent, folder, **environment))
    times = {}
    for command, out in {"graph": "graph.svg", "run": "results"}.items():
        with timed(times, f"`{command}`"):
            python("-m", "metamodel", command, folder / "metamodel.yaml", "--out", folder / out, **environment)
    return times


def measure_all(options):
    """The times of each row, which is a route and a stage, in each column."""
    import everything_cases

    rows = {}
    for case, size, route in product(options.cases, options.sizes, options.routes):
        print(f"{case}, {size}, {route}", file=sys.stderr)
        with TemporaryDirectory() as temporary:
            folder = Path(temporary)
            getattr(everything_cases, case)(SCALES[size], folder).write(folder / "metamodel.yaml")
            environment = {"METAMODEL_CACHE": str(folder / "cache"), "PYTHONDONTWRITEBYTECODE": ""}  # as if installed
            environment |= {"NUMBA_CACHE_DIR": str(folder / "numba")} if options.compile else {}
            for cache in CHOICES["caches"][: 1 + ("warm" in options.caches)]:
                extent = "complete" if cache == "cold" or options.complete or options.compile else "short"
                times = measure(route, case, size, extent, folder, **environment)
                for stage, seconds in times.items() if cache in options.caches else ():
                    rows.setdefault((route, stage), {})[f"{case}, {size}, {cache}"] = seconds
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, choices in CHOICES.items():
        parser.add_argument(f"--{name}", nargs="+", choices=choices, default=choices)
    parser.add_argument("--complete", action="store_true", help="time the stages after inference warm too")
    parser.add_argument("--compile", action="store_true", help="empty numba's cache too, as after installing: slow")
    parser.add_argument("--stages", nargs=5, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.stages:
        print(json.dumps(stages(*options.stages)))
        return
    with timed(total := {}, "all"):
        rows = measure_all(options)
    columns = list(next(iter(rows.values())))
    print("| route | stage |", " | ".join(columns), "|")
    print("|---" * (2 + len(columns)) + "|")
    for (route, stage), times in rows.items():
        cells = ("{:.2f} ({:.2f})".format(*times[own]) if own in times else "" for own in columns)
        print(f"| {route} | {stage} |", " | ".join(cells), "|")
    print("\nSeconds on the wall, and in brackets of CPU. In all, {:.0f} ({:.0f}).".format(*total["all"]))


if __name__ == "__main__":
    main()
