"""Compiled kernels: their decorators, and vectors for those that numba would not vectorise well."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

from metamodel.compiled.lanes import LANES

Kernel = TypeVar("Kernel", bound=Callable[..., Any])
_OPTIONS = {"cache": True, "error_model": "numpy", "nogil": True, "fastmath": {"contract", "reassoc"}}


def compiled(function: Kernel) -> Kernel:
    """Compile on first use, and cache on disk. Sums may be reordered; infinities and NaN keep their meaning."""
    return cast(Kernel, numba.njit(**_OPTIONS)(function))


def inner(function: Kernel) -> Kernel:
    """Like `compiled`, for a kernel that allocates nothing, and so need not count references to its arrays."""
    return cast(Kernel, numba.njit(_nrt=False, **_OPTIONS)(function))


def inlined(function: Kernel) -> Kernel:
    """Like `inner`, for one that is called so often that passing its arguments would count."""
    return cast(Kernel, numba.njit(_nrt=False, forceinline=True, **_OPTIONS)(function))


@compiled
def aligned(count: int) -> NDArray[np.float64]:
    """Zeros that start at a cache line, so that no vector straddles two."""
    room = np.zeros(count + 2 * LANES)
    return room[(LANES - np.int64(room.ctypes.data) // 8 % LANES) :]
