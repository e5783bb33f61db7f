"""Our solver against a peer, at equal or better accuracy. Every result is an array whose first axis is the run."""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from timing import best

LADDER = 10 ** np.arange(2.5, -4.1, -0.25)
"""What the peer's tolerances are multiplied by to give ours, loosest first."""
SECONDS = 3
"""About how long a comparison is timed for."""
COLUMNS = (
    "task",
    "solver",
    "rtol",
    "atol",
    "median error",
    "worst error",
    "failed",
    "time",
    "ratio",
    "`simulate`",
    "ratio",
)


class Accuracy(NamedTuple):
    """The errors are those of the runs that finished."""

    median: float
    worst: float
    failed: int

    @classmethod
    def of(cls, errors):
        return cls(np.nanmedian(errors), np.nanmax(errors), np.isnan(errors).sum())

    def matches(self, other):
        return all(own <= theirs for own, theirs in zip(self, other, strict=True))


class Side(NamedTuple):
    """A solver at one tolerance. Ours also has a function that does the same through `simulate`."""

    name: str
    rtol: float
    atol: float
    solve: Callable
    simulate: Callable | None = None


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(title, note, columns=COLUMNS):
    print(f"\n## {title}\n\n{note}\n")
    row(*columns)
    print("|---" * len(columns) + "|")


def duration(seconds):
    unit, size = ("s", 1) if seconds >= 1 else ("ms", 1e-3) if seconds >= 1e-3 else ("µs", 1e-6)
    return f"{seconds / size:.{2 if seconds < 10 * size else 1}f} {unit}"


def timed(function):
    start = time.perf_counter()
    return function(), time.perf_counter() - start


def compare(task, peers, model, ours, errors, *, per=1, methods=("auto",)):
    """Print the peers, then ours at the accuracy of the quickest of them, and at its tolerances.

    `ours` makes the two functions of a `Side` from a model, and `errors` gives each run's error in a result of
    `solve`. Times are divided by `per`.
    """

    def judged(side):
        result, seconds = timed(side.solve)
        return side, Accuracy.of(errors(result)), seconds

    def own(name, method, factor):
        rtol, atol = min(peer.rtol * factor, 0.1), peer.atol * factor
        name = f"ours{f' ({method})' * (method != 'auto')}, {name}"
        return judged(Side(name, rtol, atol, *ours(model.replace(rtol=rtol, atol=atol, method=method))))

    entries = [judged(side) for side in peers]
    peer, target, quickest = min(entries, key=lambda entry: entry[2])
    for method in methods:
        rungs = (own("as accurate", method, factor) for factor in LADDER if peer.rtol * factor >= 1e-14)
        matched = next((rung for rung in rungs if rung[1].matches(target)), None)
        entries.append(matched or own("NEVER as accurate", method, max(LADDER[-1], 2e-14 / peer.rtol)))
    entries.append(own("same tolerances", methods[0], 1))

    times = {side.solve: seconds for side, _, seconds in entries}
    functions = [side.solve for side in peers if times[side.solve] < 2 * quickest]  # once is enough for the others
    functions += [function for side, *_ in entries[len(peers) :] for function in (side.solve, side.simulate)]
    calls = SECONDS / sum(times.get(function) or timed(function)[1] for function in functions)
    turn = 3 if calls > 30 else 1
    times |= zip(functions, best(*functions, rounds=max(2, int(calls / turn)), calls=turn), strict=True)
    least = min(times[side.solve] for side in peers)
    for index, (side, accuracy, _) in enumerate(entries):
        cells = [f"{number:.1e}" for number in (side.rtol, side.atol, accuracy.median, accuracy.worst)]
        cells.append(accuracy.failed)
        for function in (side.solve, side.simulate):
            cells += [duration(times[function] / per), f"{least / times[function]:.2f}"] if function else ["", ""]
        row("" if index else task, side.name, *cells)
