"""Compiled kernels on disk.

numba's own cache raises an error on a damaged file, a full disk or a place that it cannot write. It also renews a
kernel only when the kernel's own file changes, though that holds code from its neighbours.
"""

import pickle
import sys
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core.caching import NullCache, _cache_log
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps

from metamodel.store import Store, content_key


class KernelCache(NullCache):  # type: ignore[misc]
    """Of one function, whose sources have this `digest`. It is in the package if it can be, or else with the user."""

    def __init__(self, function: Any, digest: str) -> None:
        home = Path(numba.config.CACHE_DIR or Path(__file__).with_name("__pycache__"))
        self.digest, self.home = digest, Store(home / digest)
        self.name = f"{function.__module__}.{function.__qualname__}:{function.__code__.co_firstlineno}"

    def _stores(self) -> tuple[Store, Store]:
        return self.home, Store.cache(f"kernels/{self.digest}")

    def _key(self, signature: Any, codegen: Any) -> str:
        return content_key(self.name, repr(signature), *codegen.magic_tuple(), numba.__version__, sys.version)

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        for store in self._stores():
            if entry := store.get(self._key(signature, context.codegen())):
                _cache_log("[cache] data loaded for %s", self.name)
                return CompileResult._rebuild(context, *pickle.loads(entry["code"].tobytes()))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:  # addresses, which hold only in this process
            return
        key, code = self._key(signature, result.codegen), bytes(dumps(result._reduce()))
        if any(store.put(key, {"code": np.frombuffer(code, np.uint8)}) for store in self._stores()):
            _cache_log("[cache] data saved for %s", self.name)
