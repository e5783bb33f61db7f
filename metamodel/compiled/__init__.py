"""Compiled kernels: their decorators, and vectors for those that numba would not vectorise well."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Kernel = TypeVar("Kernel", bound=Callable[..., Any])
_OPTIONS = {"cache": True, "error_model": "numpy", "nogil": True, "fastmath": {"contract", "reassoc"}}


def compiled(function: Kernel) -> Kernel:
    """Compile on first use, and cache on disk. Sums may be reordered; infinities and NaN keep their meaning."""
    return cast(Kernel, numba.njit(**_OPTIONS)(function))


def inner(function: Kernel) -> Kernel:
    """Like `compiled`, for a kernel that allocates nothing, and so need not count references to its arrays."""
    return cast(Kernel, numba.njit(_nrt=False, **_OPTIONS)(function))
