"""The one store of finished work, keyed by content: compiled models and simulator runs."""

import hashlib
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from platformdirs import user_cache_path

from metamodel.errors import InputError
from metamodel.files.archive import read_arrays
from metamodel.files.atomic import replacing


def content_key(*parts: str | bytes) -> str:
    """A digest of the parts, in order."""
    digest = hashlib.sha256()
    for part in parts:
        digest.update(hashlib.sha256(part.encode() if isinstance(part, str) else part).digest())
    return digest.hexdigest()


@dataclass(frozen=True)
class Store:
    """Named arrays under each key, with no pickles. Any number of processes can share one.

    An entry appears all at once and carries checksums, so one that is damaged reads as absent.
    """

    folder: Path

    @classmethod
    def cache(cls, name: str) -> Store:
        """A store in the user's cache folder, or in the one that ``METAMODEL_CACHE`` names."""
        return cls(Path(os.environ.get("METAMODEL_CACHE") or user_cache_path("metamodel")).expanduser() / name)

    def get(self, key: str) -> dict[str, NDArray[Any]] | None:
        """The entry, if there is a whole one."""
        with suppress(OSError):
            return read_arrays(self.folder / f"{key}.npz")
        return None

    def put(self, key: str, arrays: Mapping[str, ArrayLike]) -> bool:
        """Keep an entry. Returns whether the disk took it."""
        try:
            with replacing(self.folder / f"{key}.npz") as stream:
                np.savez(stream, allow_pickle=False, **arrays)
        except InputError:
            return False
        return True
