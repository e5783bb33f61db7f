"""A problem's YAML file, and the tables that it lists."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from metamodel.errors import InputError, at
from metamodel.files.document import Document
from metamodel.files.reading import yaml_text
from metamodel.files.syntax import YamlError, parse
from metamodel.petab.tables import Sheet, by_id, read_sheet

KINDS = ("parameter", "condition", "observable", "measurement")
_OF_FORMAT_2 = ("model_files", "mapping_files", "experiment_files", "extensions")


class Problem:
    """The files as they were when they were read."""

    def __init__(self, path: Path) -> None:
        self.path, document = path.absolute(), _document(path)
        with document.located():
            own = _only_problem(document.data)
            listed = {"parameter": self._files(document.data, "parameter_file")}
            with at("problems", 0):
                listed |= {kind: self._files(own, f"{kind}_files") for kind in (*KINDS[1:], "sbml")}
                if len(listed["sbml"]) > 1:
                    raise InputError("there are several models. Give each a problem of its own.", ("sbml_files",))
        self.model = listed["sbml"][0]
        self.plots: dict[Path, bytes] = {}
        """The visualization files. They are only passed on, so one that is missing is no fault."""
        for name in own.get("visualization_files", ()):
            with suppress(OSError):
                if (file := path.parent / name).is_file():
                    self.plots[file] = file.read_bytes()
        self.sheets = {kind: [_sheet(kind, file) for file in listed[kind]] for kind in KINDS}
        self.parameters, self.conditions, self.observables = (
            by_id(self.sheets[kind], f"{kind}Id") for kind in KINDS[:3]
        )
        self.measurements = [row for sheet in self.sheets["measurement"] for row in sheet.rows]
        if not self.measurements:
            raise InputError(f"{listed['measurement'][0].name}: there are no measurements. Give at least one.")

    @property
    def files(self) -> list[Path]:
        """All that the results depend on."""
        return [self.path, self.model, *(sheet.path for sheets in self.sheets.values() for sheet in sheets)]

    def _files(self, entries: dict[str, Any], key: str) -> list[Path]:
        files: list[Path] = []
        with at(key):
            for name in entries[key] if isinstance(entries[key], list) else [entries[key]]:
                if re.match(r"\w\w+://", name := str(name)):
                    raise InputError(f"{name} is not fetched. Download it, and give its path.")
                if not (file := self.path.parent / name.replace("\\", "/")).is_file():
                    raise InputError(f"{name} is not a file. Give its path from the folder of {self.path.name}.")
                if any(file.samefile(other) for other in files):
                    raise InputError(f"{name} is listed twice. Remove one.")
                files.append(file)
            if not files:
                raise InputError("no file is listed. Give at least one.")
        return files

    def __repr__(self) -> str:
        return f"<Problem in {self.path.name}>"


def _document(path: Path) -> Document:
    try:
        if path.is_dir():
            raise InputError("this is a folder. Give the problem's YAML file.")
        data, lines = parse(yaml_text(path))
    except YamlError as error:
        raise InputError(f"{path}, line {error.line}: {error}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if not isinstance(data, dict) or "format_version" not in data:
        fix = "Give the YAML file that lists its model and tables."
        raise InputError(f"{path}: this is not a PEtab problem, since it has no 'format_version'. {fix}")
    return Document(str(path), data, lines)


def _only_problem(data: dict[str, Any]) -> dict[str, Any]:
    if not re.fullmatch(r"1(\.0){0,2}", version := str(data["format_version"])):
        message = f"this is PEtab format {version:.40}, and only format 1 is read. Write the problem in format 1."
        raise InputError(message, ("format_version",))

    from jsonschema import ValidationError
    from petab.v1.yaml import validate_yaml_syntax

    try:
        validate_yaml_syntax(data | {"format_version": 1})
    except ValidationError as error:
        raise InputError(f"{error.message:.200}. Correct that.", tuple(error.absolute_path)) from None
    if len(problems := data["problems"]) != 1:
        raise InputError(f"there are {len(problems)} problems. Give one to a file.", ("problems",))
    for place, entries in (((), data), (("problems", 0), problems[0])):
        for key in filter(entries.get, _OF_FORMAT_2):
            raise InputError("this belongs to PEtab format 2, and only format 1 is read. Remove it.", (*place, key))
    return dict(problems[0])


def _sheet(kind: str, path: Path) -> Sheet:
    from petab.v1 import C

    if kind == "condition":
        return read_sheet(path, [C.CONDITION_ID], [C.CONDITION_NAME])
    return read_sheet(path, *(getattr(C, f"{kind.upper()}_DF_{need}_COLS") for need in ("REQUIRED", "OPTIONAL")))
