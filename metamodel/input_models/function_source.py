"""Python functions by name: ``module:name``, or ``file.py:name``."""

import pkgutil
import re
import runpy
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

from metamodel.batches.fingerprint import file_stamps, is_installed
from metamodel.batches.run import cause
from metamodel.errors import InputError, unknown
from metamodel.spec import FOLDER

Source = Callable[..., Any] | str | Path
"""A function or its name. A name with a file is a path, so that a metamodel file holds it relative to itself."""

_DOTTED = r"[^\W\d]\w*(?:\.[^\W\d]\w*)*"


class _Loaded(NamedTuple):
    namespace: dict[str, Any]
    files: list[Path]
    stamps: list[tuple[int, int]]


_LOADED: dict[Path, _Loaded] = {}


def as_source(given: object) -> Source:
    """Check the form of a name, and import nothing."""
    if callable(given):
        return given
    if isinstance(given, str | Path):
        if re.fullmatch(rf".+\.py:{_DOTTED}", str(given)):
            return (FOLDER.get() / Path(given).expanduser()).absolute()
        if re.fullmatch(rf"{_DOTTED}:{_DOTTED}", str(given)):
            return str(given)
    raise InputError(f"expected a function, 'module:name' or 'file.py:name', but got {given!r:.60}.")


def load(source: Source) -> Callable[..., Any]:
    """The function itself. This runs the code of its module."""
    if callable(source):
        return source
    home, _, name = str(source).rpartition(":")
    if isinstance(source, Path) and not Path(home).is_file():
        raise InputError(f"{home}: no such file. Check the path.")
    try:
        namespace = _run_file(Path(home)) if isinstance(source, Path) else vars(pkgutil.resolve_name(f"{home}:"))
    except (Exception, SystemExit) as error:
        raise InputError(f"importing {home} failed: {cause(error)}") from error
    if not callable(function := _find(namespace, name)):
        hint = unknown("function", name, (key for key, value in namespace.items() if callable(value)))
        raise InputError(f"{home}: {hint}")
    return function


def name_of(source: Source) -> str | Path:
    """The name under which another process finds the function."""
    if not callable(source):
        return source
    module = sys.modules.get(getattr(source, "__module__", ""))
    name, file = getattr(source, "__qualname__", ""), getattr(module, "__file__", None) or ""
    if module and _find(vars(module), name) == source:
        if "." in module.__name__ or is_installed(module.__name__) or hasattr(module, "__path__"):
            return f"{module.__name__}:{name}"
        if file.endswith(".py"):
            return Path(f"{file}:{name}").absolute()
    raise InputError(
        "a lambda, a partial, or a function defined inside another or in a notebook cannot be written to a file. "
        "Define it with def at the top level of a .py file."
    )


def _find(namespace: dict[str, Any], name: str) -> object:
    first, *rest = name.split(".")
    return reduce(lambda owner, part: getattr(owner, part, None), rest, namespace.get(first))


def _run_file(file: Path) -> dict[str, Any]:
    """The names that a file defines. It runs again only after an edit to it, or to a neighbour that it imports."""
    if file not in _LOADED or file_stamps(_LOADED[file].files) != _LOADED[file].stamps:
        with _beside(file.parent) as files:
            namespace = runpy.run_path(str(file), run_name=f"<{file.stem}>")
        _LOADED[file] = _Loaded(namespace, [file, *files], file_stamps([file, *files]))
    return _LOADED[file].namespace


@contextmanager
def _beside(folder: Path) -> Iterator[list[Path]]:
    """Let a file import its neighbours, then list their files and forget them.

    Two models can then each have a ``helpers.py``, and cloudpickle sends them to workers by value.
    """
    before, files = set(sys.modules), list[Path]()
    sys.path.insert(0, str(folder))
    try:
        yield files
    finally:
        sys.path.remove(str(folder))
        for name in set(sys.modules) - before:
            package, file = name.partition(".")[0], Path(getattr(sys.modules[name], "__file__", None) or "")
            if package not in before and (file == folder / f"{package}.py" or file.is_relative_to(folder / package)):
                files.append(file)
                del sys.modules[name]
