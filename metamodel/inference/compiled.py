"""The decorator of compiled kernels."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Kernel = TypeVar("Kernel", bound=Callable[..., Any])


def compiled(function: Kernel) -> Kernel:
    """Compile on first use, and cache on disk. Sums may be reordered; infinities and NaN keep their meaning."""
    options = {"error_model": "numpy", "nogil": True, "fastmath": {"contract", "reassoc"}}
    return cast(Kernel, numba.njit(cache=True, **options)(function))
