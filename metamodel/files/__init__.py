"""Metamodel files, tables and folders of results."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from metamodel.files.reading import read_metamodel as read_metamodel
    from metamodel.files.reading import read_models as read_models
    from metamodel.files.results import save_results as save_results
    from metamodel.files.tables import write_table as write_table
    from metamodel.files.writing import write_metamodel as write_metamodel

# Each name is imported on first use, so that reading a file loads nothing that only results need.
_HOMES = {
    "read_metamodel": "reading",
    "read_models": "reading",
    "save_results": "results",
    "write_metamodel": "writing",
    "write_table": "tables",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
