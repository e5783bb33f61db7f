"""``metamodel fit``."""

from pathlib import Path
from typing import Any

from metamodel import plugins
from metamodel.calibration.fit import WRITES
from metamodel.cli.running import run_results
from metamodel.cli.terminal import plain_warnings
from metamodel.errors import InputError
from metamodel.files.outcome import Results
from metamodel.petab import read_petab
from metamodel.store import Store


def fit_file(file: Path, seed: int, out: Path, *, checkpoints: bool, **given: Any) -> bool:
    """Calibrate a PEtab problem, and save the results. Returns whether the diagnostics passed."""
    options = {key: value for key, value in given.items() if value is not None}
    if "sampler" in options:
        plugins.load("samplers", options["sampler"])
    with plain_warnings():
        problem = read_petab(file)
    if not problem.free:
        raise InputError(f"{file}: no parameter is estimated. Set estimate to 1 for some, in the parameter table.")
    keep = Store.cache("fits").folder if checkpoints else None

    def results(seed: int) -> Results:
        return problem.fit(seed=seed, keep=keep, **options).results()

    writes = [*WRITES, *(f"updated/{name}" for name in problem.origin.writers({}, (), ""))]
    return run_results(results, seed, out, {"target": str(file), **given}, inputs=problem, writes=writes)
