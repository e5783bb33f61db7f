"""Compiled kernels: their decorators, and vectors for those that numba would not vectorise well."""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np
from numpy.typing import NDArray

from metamodel.compiled.keeping import KernelCache
from metamodel.compiled.lanes import LANES

_OPTIONS = {"error_model": "numpy", "nogil": True, "fastmath": {"contract", "reassoc"}}


@cache
def source_digest(*folders: Path) -> str:
    """Of the files in this folder and those, or by default in all that generated code is made from."""
    package = Path(__file__).parents[1]
    every = [package / "compiled", *(folders or [package / "formulas", package / "ode"])]
    files = (file for folder in every for file in sorted(folder.glob("*.py")))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]


def _jit[Kernel: Callable[..., Any]](function: Kernel, **options: bool) -> Kernel:
    kernel = numba.njit(**_OPTIONS, **options)(function)
    kernel._cache = KernelCache(function, source_digest(Path(function.__code__.co_filename).parent))
    return cast(Kernel, kernel)


def compiled[Kernel: Callable[..., Any]](function: Kernel) -> Kernel:
    """Compile on first use, and cache on disk. Sums may be reordered; infinities and NaN keep their meaning."""
    return _jit(function)


def inner[Kernel: Callable[..., Any]](function: Kernel) -> Kernel:
    """Like `compiled`, for a kernel that allocates nothing, and so need not count references to its arrays."""
    return _jit(function, _nrt=False)


def inlined[Kernel: Callable[..., Any]](function: Kernel) -> Kernel:
    """Like `inner`, for one that is called so often that passing its arguments would count."""
    return _jit(function, _nrt=False, forceinline=True)


@compiled
def aligned(count: int) -> NDArray[np.float64]:
    """Zeros that start at a cache line, so that no vector straddles two."""
    room = np.zeros(count + 2 * LANES)
    return room[(LANES - np.int64(room.ctypes.data) // 8 % LANES) :]
