"""Finished runs on disk, so that a batch that is killed resumes."""

import logging
import secrets
import shutil
import time
import warnings
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from metamodel.batches.run import Result, Run, Task
from metamodel.errors import InputError
from metamodel.input_models.batch import Batch
from metamodel.input_models.signal import Floats
from metamodel.store import Store, content_key

RESCUE_AFTER = 30.0
"""Seconds after which a batch with no `keep` starts to save its runs."""
RESCUE_RATE = 100
"""Runs a second above which a file for each would slow the batch."""


class UnkeptRunsWarning(UserWarning):
    """The disk refused finished runs. The batch goes on, but would repeat them if it were killed."""


class Keeper:
    """Keeps the runs that succeed in `batch.keep`.

    Without one, a long batch saves them in a new folder of the cache, and removes it when it ends. That folder is read
    only if the user names it: people interrupt a batch to correct something, and no fingerprint sees everything.
    """

    def __init__(self, batch: Batch, task: Task) -> None:
        self.batch, self.task = batch, task
        self.store = Store(batch.keep.expanduser().absolute()) if batch.keep else None
        self.started = time.monotonic()
        self.unsaved: dict[int, Result] = {}
        self.refused = False

    @cached_property
    def _shared(self) -> str:
        times = b"" if self.batch.times is None else self.batch.times.tobytes()
        return content_key("run", self.task.fingerprint(), times)

    def key(self, index: int) -> str:
        """A digest of all that decides a run. A deterministic one is found again at any place in any batch."""
        run = Run.of(self.batch, index, index)
        parts: list[str | bytes] = [repr(sorted(run.parameters.items()))]
        for name, course in sorted(run.inputs.items()):
            parts += [name, course.times.tobytes(), course.values.tobytes(), str(course.step)]
        return content_key(self._shared, f"{run.batch_seed} {index}" if self.task.stochastic else "", *parts)

    def recall(self) -> dict[int, Result]:
        """The runs that are there already."""
        found = (self.load(self.key(index)) for index in range(self.batch.runs if self.store else 0))
        return {index: values for index, values in enumerate(found) if values is not None}

    def load(self, key: str) -> dict[str, Floats] | None:
        """An entry, if it has all the outputs that are wanted."""
        entry = self.store.get(key) if self.store else None
        if entry is None or not set(entry["names"]) >= set(self.batch.outputs):
            return None
        return {str(name): entry[str(place)] for place, name in enumerate(entry["names"]) if name in self.batch.outputs}

    def save(self, key: str, values: Mapping[str, Floats]) -> None:
        """Write an entry. Its arrays go by number, because not every name can be that of a file in an archive."""
        entry = {str(place): array for place, array in enumerate(values.values())} | {"names": np.array(list(values))}
        if self.store and not self.store.put(key, entry) and not self.refused:
            self.refused = True
            message = (
                f"cannot write to {self.store.folder}, so {self.task.name} would repeat its runs after a kill. "
                "Free some space, or give another folder as 'keep'."
            )
            warnings.warn(message, UnkeptRunsWarning, stacklevel=2)

    def keep(self, finished: Mapping[int, Result]) -> None:
        """Take note of runs that have just finished."""
        self.unsaved |= finished
        if not self.store and not self.refused and (elapsed := time.monotonic() - self.started) > RESCUE_AFTER:
            self._rescue(elapsed)
        while self.store and self.unsaved:
            index, result = self.unsaved.popitem()
            if not isinstance(result, str):
                self.save(self.key(index), result)

    def _rescue(self, elapsed: float) -> None:
        if not 0 < len(self.unsaved) < min(self.batch.runs, RESCUE_RATE * elapsed):
            return
        try:
            self.key(0)
        except InputError, OSError:
            self.refused = True
            return
        self.store = Store.cache(f"runs/{time.strftime('%Y-%m-%d-%H%M')}-{secrets.token_hex(3)}")
        notice = "If this batch of %s is stopped, resume it with keep=%r."
        logging.getLogger("metamodel").warning(notice, self.task.name, str(self.store.folder))

    def finish(self) -> None:
        """Remove what was saved only in case of a kill."""
        if self.store and not self.batch.keep:
            shutil.rmtree(self.store.folder, ignore_errors=True)
