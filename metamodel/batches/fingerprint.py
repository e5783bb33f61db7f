"""Digests of code, data and files that are the same in every process.

A pickle will not do: it holds an importable function by name, whatever its body, and a set in any order.
"""

import copyreg
import dis
import hashlib
import importlib
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, cached_property, partial
from pathlib import Path
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import numpy as np

from metamodel.errors import InputError
from metamodel.priors import Prior
from metamodel.store import content_key

# Python fills these in on a class, some only when it is first pickled, and some with line numbers.
_BOOKKEEPING = {"__dict__", "__weakref__", "__slotnames__", "__firstlineno__", "__module__", "__doc__", "_abc_impl"}


def fingerprint(*values: object) -> str:
    """A digest of the values. It follows a function into the user's code and data, and stops at installed libraries."""
    try:
        return _Walk().digest(values)
    except (RecursionError, OSError) as error:
        raise InputError(
            f"cannot tell whether the model has changed ({error}), so its runs cannot be kept. "
            "Build deeply nested objects inside the function, or leave 'keep' out."
        ) from None


def _files_in(paths: Iterable[Path]) -> list[Path]:
    """The files among `paths`, and those in the folders among them."""
    found = (file for path in paths for file in ([path] if path.is_file() else sorted(path.rglob("*"))))
    return [file for file in found if file.is_file() and "__pycache__" not in file.parts]


def file_stamps(paths: Iterable[Path]) -> list[tuple[int, int]]:
    """The size and age of each file, which show an edit without reading it."""
    return [(status.st_size, status.st_mtime_ns) for status in map(Path.stat, _files_in(paths))]


def file_digests(paths: Iterable[Path]) -> list[tuple[str, str]]:
    """The name and the digest of each file, but not its place, so that a project can move."""
    digests = []
    for path in paths:
        for file in _files_in([path]):
            with file.open("rb") as stream:
                digests.append(
                    (file.relative_to(path.parent).as_posix(), hashlib.file_digest(stream, "sha256").hexdigest())
                )
    return digests


def is_installed(module: str | None) -> bool:
    """Whether a module belongs to Python, to a library or to the framework, and so is not being edited."""
    package = (module or "").partition(".")[0]
    if package == "metamodel" or package in sys.builtin_module_names:
        return True
    file = getattr(sys.modules.get(module or ""), "__file__", None)
    return package != "__main__" and file is not None and any(map(Path(file).is_relative_to, _libraries()))


@cache
def _libraries() -> list[str]:
    return [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]


class _Walk:
    def __init__(self) -> None:
        # Each value is held, or a later one could take its id.
        self.seen: dict[int, tuple[object, str]] = {}

    def digest(self, value: Any) -> str:
        if value is None or type(value) in (bool, int, float, complex, str):
            return repr(value)
        if id(value) not in self.seen:
            self.seen[id(value)] = value, "cycle"
            parts = [value] if isinstance(value, bytes) else map(self.digest, self.parts(value))
            self.seen[id(value)] = value, content_key(type(value).__name__, *parts)
        return self.seen[id(value)][1]

    def parts(self, value: Any) -> Iterable[object]:
        match value:
            case list() | tuple():
                return value
            case dict() | MappingProxyType():
                return [*value.items(), getattr(value, "__dict__", None)]
            case set() | frozenset():
                return sorted(map(self.digest, value))
            case np.ndarray() if type(value) is np.ndarray and not value.dtype.hasobject:
                return str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).digest()
            case CodeType():
                return value.co_code, value.co_consts, value.co_names, value.co_varnames, value.co_exceptiontable
            case ModuleType():
                file = None if is_installed(value.__name__) else getattr(value, "__file__", None)
                return value.__name__, _version(value.__name__), file_digests([Path(file)] if file else [])
            case FunctionType():
                return _function_parts(value)
            case type() if is_installed(value.__module__):
                return value.__module__, value.__qualname__, _version(value.__module__)
            case type():
                return value.__bases__, {name: own for name, own in vars(value).items() if name not in _BOOKKEEPING}
            case MethodType():
                return value.__func__, value.__self__
            case partial():
                return value.func, value.args, value.keywords
            case property():
                return value.fget, value.fset
            case cached_property():
                return [value.func]
            case Prior():  # without what it caches as it is used, such as SciPy's random state
                return (
                    type(value),
                    [getattr(value, name) for name in type(value).model_fields],
                    value.__pydantic_private__,
                )
        return _object_parts(value)


def _version(module: str) -> str:
    """A package's version and when it was installed, since people reinstall their own under the same version."""
    package = sys.modules.get(module.partition(".")[0])
    file = Path(getattr(package, "__file__", None) or "")
    return f"{getattr(package, '__version__', '')} {file.is_file() and is_installed(module) and file.stat().st_mtime}"


def _function_parts(function: FunctionType) -> Iterator[object]:
    enclosed = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # a variable that has no value yet
            enclosed.append(cell.cell_contents)
    yield enclosed
    if is_installed(module := function.__globals__.get("__name__", "")):
        yield module, function.__qualname__, _version(module)
        return
    yield function.__code__, function.__defaults__, function.__kwdefaults__, vars(function)
    steps = list(_instructions(function.__code__))
    names = [step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")]
    used = [function.__globals__.get(name) for name in dict.fromkeys(names)]
    for place, step in enumerate(steps):
        if step.opname == "IMPORT_NAME":
            with suppress(Exception):  # the run reports it, unless it is an optional import
                dots = "." * steps[place - 2].argval
                used.append(importlib.import_module(dots + step.argval, function.__globals__.get("__package__")))
    yield used
    # Of the user's modules, only what the code names: the rest may be large, or change as a script goes on.
    attributes = dict.fromkeys(step.argval for step in steps if step.opcode in dis.hasname)
    modules = [value for value in (*used, *enclosed) if isinstance(value, ModuleType)]
    for own in modules:
        if not is_installed(own.__name__):
            found = [vars(own)[name] for name in attributes if name in vars(own)]
            modules += [value for value in found if isinstance(value, ModuleType) and value not in modules]
            yield found


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from (step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _object_parts(value: Any) -> Iterable[object]:
    """What a pickle would hold. Compiled and cached functions stand for their source; locks and streams for nothing."""
    with suppress(Exception):
        if is_installed(type(value).__module__) and hasattr(value, "__wrapped__"):
            return [value.__wrapped__]
        reducer = copyreg.dispatch_table.get(type(value))
        reduced: Any = reducer(value) if reducer else value.__reduce_ex__(4)
        return [type(value), *(list(part) if isinstance(part, Iterator) else part for part in reduced)]
    return type(value), getattr(value, "__dict__", None)
