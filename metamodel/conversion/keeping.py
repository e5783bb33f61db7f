"""First fits that were slow to make, kept in the user's cache under all that decided them."""

import inspect
import json
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from metamodel import plugins
from metamodel.batches.fingerprint import file_digests, fingerprint
from metamodel.conversion import storage
from metamodel.conversion.learned import Learned
from metamodel.conversion.running import Runner
from metamodel.conversion.task import Task
from metamodel.errors import InputError
from metamodel.store import Store

SLOW = 0.5
"""Seconds. What takes less is not kept."""


def kept_fit(task: Task, methods: Iterable[str], settings: object, run: Runner, fit: Callable[[], Learned]) -> Learned:
    """The result of `fit`, now or from an earlier time. Either way, `run` has then counted the runs that it took."""
    try:
        key = _key(task, list(methods), settings)
    except InputError:  # it has no fingerprint
        return fit()
    store = Store.cache("surrogates")
    if entry := store.get(key):
        about = json.loads(str(entry["about"]))
        run.spent, run.failures, run.cause = about["runs"]
        return storage.learned_from(task, about, entry)
    start, learned = time.monotonic(), fit()
    if time.monotonic() > start + SLOW:
        about = {"method": learned.method, "scores": learned.scores, "runs": (run.spent, run.failures, run.cause)}
        store.put(key, {"about": json.dumps(about), **storage.arrays_of(learned)})
    return learned


def _key(task: Task, methods: list[str], settings: object) -> str:
    """The code of a kind may be anywhere in its module's folder."""
    homes = {Path(inspect.getfile(own)).parent for own in (Task, *(plugins.load("surrogates", one) for one in methods))}
    code = sorted(file_digests(file for home in homes for file in home.glob("*.py")))
    shape = (repr(task.clock), task.parameters, task.inputs, task.outputs, sorted(task.static), task.stochastic)
    model, files = task.model, file_digests(own.file for own in task.model.inputs.values() if own.file)
    declared = (model.parameters, model.inputs, model.outputs, model.times, model.time_unit, files)
    return fingerprint(model.fingerprint(), declared, shape, methods, settings, code)
