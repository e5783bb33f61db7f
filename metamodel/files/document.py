"""Plain data that knows where each part of it was written: on a line of a file, or in a ``--set``."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

from metamodel.errors import InputError, unknown
from metamodel.files.syntax import Keys, YamlError, parse

_NAMED = {"constants", "models", "prior", "references", "states", "switches", "variables"}
"""Mappings whose keys the user chooses. No class would notice a misspelt one, so an override cannot add to them."""


@dataclass
class Document:
    """The `data` of a file, or the options of a study. `source` is what messages call it."""

    source: str
    data: dict[str, Any] = field(default_factory=dict)
    lines: dict[Keys, int] = field(default_factory=dict)
    overridden: dict[Keys, str] = field(default_factory=dict)

    def override(self, overrides: Mapping[str, Any]) -> None:
        """Change values by dotted paths. One that is given as text is parsed as YAML."""
        for path, value in overrides.items():
            try:
                self._set(path, value)
            except InputError as error:
                raise InputError(f"{self.source}, --set {path}: {error}") from None

    def _set(self, path: str, value: Any) -> None:
        keys = path.split(".")
        if keys[-3:-2] == ["values"] and keys[-2].lstrip("-").isdecimal() and keys[-1].isdecimal():
            keys[-2:] = [".".join(keys[-2:])]  # a time such as 0.5
        if "" in keys:
            raise InputError("the path has an empty part. Join keys with single dots, as in time.count.")
        place = tuple(keys)
        try:
            value = parse(value, place)[0] if isinstance(value, str) else deepcopy(value)
        except YamlError as error:
            raise InputError(f"{error.message} The value is read as YAML.") from None

        parent: Any = self.data
        named = False
        for depth, key in enumerate(keys, 1):
            slot, known = _slot(parent, key, ".".join(keys[: depth - 1]), named)
            if depth == len(keys):
                parent[slot] = value
            elif not known or parent[slot] is None:
                parent[slot] = [] if keys[depth] == "0" and key != "values" else {}
            if depth == len(keys) or not known:
                self.overridden[place[:depth]] = path
            parent, named = parent[slot], keys[depth - 2] == "states" if named else key in _NAMED

    @contextmanager
    def located(self) -> Iterator[None]:
        """Put the source and the line in front of any `InputError` raised inside."""
        try:
            yield
        except InputError as error:
            place = self._as_written(tuple(map(str, error.place)))
            raise InputError(f"{self._where(place)}: {InputError(error.message, place)}") from None

    def _as_written(self, place: Keys) -> Keys:
        """A `first` that is one mapping has no index, though the classes count it as a list of one."""
        part: Any = self.data
        for depth, key in enumerate(place):
            if isinstance(part, dict) and key == "0" and place[depth - 1] == "first":
                return place[:depth] + place[depth + 1 :]
            part = _entries(part).get(key)
        return place

    def _where(self, place: Keys) -> str:
        enclosing = [place[:depth] for depth in range(len(place), 0, -1)]
        if path := next((self.overridden[keys] for keys in enclosing if keys in self.overridden), None):
            return f"{self.source}, --set {path}"
        line = next((f", line {self.lines[keys]}" for keys in enclosing if keys in self.lines), "")
        # An override elsewhere can be the cause, as when a constant makes an sd negative.
        paths = ", ".join(f"--set {path}" for path in dict.fromkeys(self.overridden.values()))
        return f"{self.source}{line}" + (paths and f" (with {paths})")


def _entries(part: Any) -> dict[str, Any]:
    if isinstance(part, list):
        return {str(index): entry for index, entry in enumerate(part)}
    return part if isinstance(part, dict) else {}


def _slot(parent: Any, key: str, path: str, named: bool) -> tuple[str | int, bool]:
    """What `parent` is indexed with, and whether that exists. The index after a list's last adds an entry."""
    if isinstance(parent, dict):
        if named and key not in parent:
            raise unknown(f"name in {path}:", key, parent)
        return key, key in parent
    if not isinstance(parent, list):
        raise InputError(f"{path} is one value ({parent!r:.40}), with no {key!r} in it. End the path there.")
    if key == str(len(parent)):
        parent.append(None)
        return int(key), False
    if key not in _entries(parent):
        raise InputError(f"{path} is a list of {len(parent)}, with no entry {key!r}. Give a number, counted from 0.")
    return int(key), True
