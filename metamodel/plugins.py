"""Kinds of model, couplers, surrogates, samplers and studies are found through entry points, built-in ones too."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from metamodel.errors import InputError, unknown

GROUPS = {
    "models": "kind of model",
    "couplers": "kind of coupler",
    "surrogates": "kind of surrogate",
    "beliefs": "kind of saved posterior",
    "samplers": "sampler",
    "studies": "study",
}


@cache
def installed(group: str) -> dict[str, EntryPoint]:
    """The entry points of ``metamodel.<group>``, by name. None of them is imported."""
    return {entry.name: entry for entry in sorted(entry_points(group=f"metamodel.{group}"), key=lambda e: e.name)}


def load(group: str, name: str) -> Any:
    """Import one plugin."""
    if name not in installed(group):
        raise unknown(GROUPS[group], name, installed(group))
    entry = installed(group)[name]
    try:
        return entry.load()
    except Exception as error:
        raise InputError(f"the plugin {name!r} ({entry.value}) fails to load: {error}. Reinstall it.") from error
