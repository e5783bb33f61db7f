"""Kinds of model, couplers, surrogates, samplers and studies are found through entry points, built-in ones too."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from numbers import Real
from pkgutil import resolve_name
from typing import Any, NamedTuple

from metamodel.errors import InputError, unknown

DISTRIBUTION = "bayesian-metamodel"


class Group(NamedTuple):
    """What a plugin of one entry point is called, and the class that it derives from."""

    noun: str
    base: str | None


GROUPS = {
    "models": Group("kind of model", "metamodel.input_models:InputModel"),
    "couplers": Group("kind of coupler", "metamodel.graph:Coupler"),
    "surrogates": Group("kind of surrogate", "metamodel.conversion.kind:Kind"),
    "beliefs": Group("kind of saved posterior", None),
    "samplers": Group("sampler", "metamodel.sampling:Sampler"),
    "studies": Group("study", "metamodel:Study"),
}


class PluginError(InputError):
    """A plugin is broken."""

    name = ""


class PluginWarning(UserWarning):
    """A plugin is broken, and the work went on without it."""


@cache
def _claims(group: str) -> dict[str, list[EntryPoint]]:
    claims: dict[str, list[EntryPoint]] = {}
    for entry in sorted(entry_points(group=f"metamodel.{group}"), key=lambda e: (e.name, not _is_own(e), _package(e))):
        if all(entry.value != other.value for other in claims.setdefault(entry.name, [])):
            claims[entry.name].append(entry)
    return claims


@cache
def installed(group: str) -> dict[str, EntryPoint]:
    """The entry points of ``metamodel.<group>``, by name. None of them is imported."""
    return {name: entries[0] for name, entries in _claims(group).items()}


def is_built_in(group: str, name: str) -> bool:
    """Whether it comes with the framework."""
    return name in installed(group) and _is_own(installed(group)[name])


def package(group: str, name: str) -> str:
    """The distribution that a plugin comes from."""
    return _package(installed(group)[name])


def load(group: str, name: str) -> Any:
    """Import one plugin, and check that it is what its group needs.

    A built-in name cannot be taken over. One that two other packages claim stands for neither.
    """
    if name not in installed(group):
        raise unknown(GROUPS[group].noun, name, installed(group))
    entry = installed(group)[name]
    for rival in _claims(group).get(name, [])[1:]:
        if not _is_own(entry):
            raise _broken(entry, f"has the same name as {rival.value} of {_package(rival)}", "Rename")
        warn(_broken(rival, f"has the name of a built-in {GROUPS[group].noun}, and is not used", "Rename"))
    try:
        plugin = entry.load()
    except (Exception, SystemExit) as error:
        raise _broken(entry, f"fails to load: {_described(error)}") from error
    if fault := _fault(group, name, plugin):
        raise _broken(entry, fault)
    return plugin


@contextmanager
def blamed(group: str, name: str, work: str) -> Iterator[None]:
    """Turn what another package's plugin raises in some `work` into a `PluginError` that names it."""
    try:
        yield
    except (Exception, SystemExit) as error:
        if is_built_in(group, name) or isinstance(error, PluginError):
            raise
        if isinstance(error, InputError):  # it has its own remedy
            raise _named(name, f"the plugin {name!r} refuses: {error}") from error
        raise _broken(installed(group)[name], f"fails in {work}: {_described(error)}") from error


def warn(error: PluginError) -> None:
    """Say that the work goes on without a plugin. All warnings come from this line, so that each shows once."""
    warnings.warn(str(error), PluginWarning, stacklevel=1)


def _fault(group: str, name: str, plugin: Any) -> str:
    noun, path = GROUPS[group]
    if path is None:
        return "" if callable(plugin) else "is not a function"
    if (base := resolve_name(path)) not in getattr(plugin, "__mro__", ()):
        return f"is not a {noun}, which is a subclass of metamodel.extending.{base.__name__}"
    if plugin.__abstractmethods__:
        return f"does not define {', '.join(sorted(plugin.__abstractmethods__))}"
    fields = plugin.model_fields
    if group in ("models", "couplers") and getattr(fields.get("kind"), "default", None) != name:
        return f"lacks the field kind: Literal[{name!r}] = {name!r}"
    if group == "surrogates" and not (isinstance(rank := getattr(plugin, "rank", None), Real) and not math.isnan(rank)):
        return "has no rank, such as rank: ClassVar[float] = math.inf"
    if group in ("surrogates", "samplers") and (needed := [key for key, own in fields.items() if own.is_required()]):
        return f"has no default for {', '.join(needed)}"
    if group == "studies" and (plugin.metamodel is base.metamodel) == (plugin.results is base.results):
        return "must define either metamodel() or results(seed), and not both"
    return ""


def _broken(entry: EntryPoint, fault: str, fix: str = "Repair") -> PluginError:
    remedy = f"Reinstall {DISTRIBUTION}" if _is_own(entry) else f"{fix} it, or uninstall {_package(entry)}"
    return _named(entry.name, f"the plugin {entry.name!r} ({entry.value}) {fault.rstrip('.')}. {remedy}.")


def _named(name: str, message: str) -> PluginError:
    error = PluginError(message)
    error.name = name
    return error


def _described(error: BaseException) -> str:
    return f"it calls sys.exit({error.code!r})" if isinstance(error, SystemExit) else f"{type(error).__name__}: {error}"


@cache
def _name_of(distribution: Any) -> str:
    return str(distribution.name)


def _package(entry: EntryPoint) -> str:
    return _name_of(entry.dist) if entry.dist else "its package"


def _is_own(entry: EntryPoint) -> bool:
    return _package(entry) == DISTRIBUTION
