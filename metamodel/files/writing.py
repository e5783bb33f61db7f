"""Writing a metamodel file."""

import hashlib
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel
from pydantic_core import PydanticSerializationError
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from metamodel import plugins
from metamodel.data import Dataset
from metamodel.errors import InputError
from metamodel.files.atomic import replacing
from metamodel.files.reading import FORMAT
from metamodel.files.tables import write_table
from metamodel.formulas import Formula, Number
from metamodel.graph import Coupler, Metamodel, Readings
from metamodel.graph.measurements import Observations
from metamodel.input_models import InputModel

MAX_INLINE = 50
"""More values than this go to a table beside the file."""
LINE = 110

_FIRST_KEYS = ("kind", "name", "doc", "target", "variable", "model", "observable")
_BARE = re.compile(r"[\w(](?:[\w .*/+^()-]*[\w)])?")


def write_metamodel(metamodel: Metamodel, path: str | Path) -> None:
    """Write a file that reads back to the same results. Long or weighted values go to CSV files beside it."""
    writer = _Writer(metamodel, Path(path).expanduser().absolute())
    data = {"format": FORMAT, "name": metamodel.name} | writer.fields(metamodel)
    yaml = YAML()
    yaml.width = sys.maxsize
    yaml.indent(mapping=2, sequence=4, offset=2)
    with replacing(path) as stream:
        yaml.dump(_styled(data, 0), stream)
        for name, table in writer.tables.items():
            write_table(table, writer.path.with_name(name))


class _Writer:
    def __init__(self, metamodel: Metamodel, path: Path) -> None:
        self.metamodel, self.path = metamodel, path
        self.tables: dict[str, pd.DataFrame] = {}

    def fields(self, spec: BaseModel) -> dict[str, Any]:
        """The fields that differ from their defaults."""
        known, data = type(spec).model_fields, {}
        if isinstance(spec, InputModel | Coupler):
            data["kind"] = _kind(spec)
        for name in dict.fromkeys(key for key in (*_FIRST_KEYS, *known) if key in known):
            value = (
                spec.declared.get(name, getattr(spec, name)) if isinstance(spec, InputModel) else getattr(spec, name)
            )
            default = known[name].get_default(call_default_factory=True, validated_data={})
            if (type(value) is type(default) and value == default) or (name == "name" and isinstance(spec, InputModel)):
                continue
            if name == "values" and isinstance(spec, Readings):
                data |= self.values(spec)
                continue
            try:
                data[name] = self.plain(value[0] if name == "first" and len(value) == 1 else value)
            except TypeError:
                data[name] = _serialised(spec, name)
        return data

    def plain(self, value: Any) -> Any:
        match value:
            case BaseModel():
                return self.fields(value)
            case Number(value=number, unit=None):
                return self.plain(number)
            case Number(value=number, unit=str(unit)) if unit[0].isalpha():
                return f"{self.plain(number)} {unit}"
            case Dataset(times=np.ndarray() as times):
                if value.unit or value.time_unit or value.heading:
                    raise InputError(
                        "a file holds the course in a condition as bare numbers. Give it in the model's units."
                    )
                return self.plain(dict(zip(times, value.values, strict=True)))
            case Formula():
                return str(value)
            case Path():
                return self.relative(value)
            case Mapping():
                return {self.plain(key): self.plain(entry) for key, entry in value.items()}
            case list() | tuple():
                return [self.plain(entry) for entry in value]
            case np.ndarray() | np.generic():
                return self.plain(value.tolist())
            case float() if value.is_integer() and abs(value) < 1e7:
                return int(value)
        if value is None or type(value) in (bool, float, int, str):
            return value
        raise TypeError(type(value))

    def relative(self, file: Path) -> str:
        try:
            return Path(os.path.relpath(file.parent.resolve() / file.name, self.path.parent.resolve())).as_posix()
        except ValueError:  # on another Windows drive
            return file.as_posix()

    def values(self, readings: Readings) -> dict[str, Any]:
        """Inline values or the name of a table, in the units of the variable and its clock.

        Those of a data set with further options keep their own units, which the table's headings then state.
        """
        options = isinstance(readings, Observations) and not getattr(readings, "plain", False)
        data = readings.data if options else readings.dataset(self.metamodel.graph[readings.subject])
        units = (data.time_unit, data.unit, data.sd_unit) if options else (None,) * 3
        if len(data) <= MAX_INLINE and data.sd is None and not any(units) and not data.heading:
            if data.times is None:
                return {"values": self.plain(data.values)}
            if (np.diff(data.times) >= 0).all():
                groups = {time: data.values[data.times == time] for time in data.times}
                return {"values": self.plain({time: v if len(v) > 1 else v[0] for time, v in groups.items()})}
        titles = zip(("time", data.heading or "value", "sd"), units, strict=True)
        headings = (f"{title} ({unit})" if unit else title for title, unit in titles)
        columns = dict(zip(headings, (data.times, data.values, data.sd), strict=True))
        table = pd.DataFrame({name: column for name, column in columns.items() if column is not None})
        # Named by its content, a table never replaces one that an earlier file still needs.
        digest = hashlib.sha256(" ".join(table.columns).encode() + table.to_numpy().tobytes()).hexdigest()
        self.tables[name := f"{self.path.stem}.{digest[:10]}.csv"] = table
        return {"file": name}


def _kind(spec: InputModel | Coupler) -> str:
    group, cls = "models" if isinstance(spec, InputModel) else "couplers", type(spec)
    registered = (name for name, entry in plugins.installed(group).items() if entry.attr == cls.__qualname__)
    if kind := getattr(spec, "kind", None) or next(registered, None):
        return kind
    raise InputError(f"{cls.__name__} has no kind, so no file can name it. Register it under metamodel.{group}.")


def _serialised(spec: BaseModel, name: str) -> Any:
    """A field of a type that only its plugin knows."""
    try:
        return spec.model_dump(mode="json", include={name})[name]
    except PydanticSerializationError:
        raise InputError(f"{type(spec).__name__}.{name} cannot be written to a file. Give it a serializer.") from None


def _styled(value: Any, depth: int) -> Any:
    """Put what is short on one line, and quote all text but the plainest."""
    styled: CommentedMap | CommentedSeq
    if isinstance(value, dict):
        styled = CommentedMap({_styled(key, depth): _styled(entry, depth + 1) for key, entry in value.items()})
    elif isinstance(value, list):
        styled = CommentedSeq(_styled(entry, depth + 1) for entry in value)
    else:
        return DoubleQuotedScalarString(value) if isinstance(value, str) and not _BARE.fullmatch(value) else value
    if depth and not _holds_mappings(value) and len(str(value)) < LINE:
        styled.fa.set_flow_style()
    return styled


def _holds_mappings(value: Any) -> bool:
    entries = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return any(isinstance(entry, dict) or _holds_mappings(entry) for entry in entries)
