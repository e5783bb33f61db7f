"""Reading a metamodel file."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from metamodel.errors import InputError, at, unknown
from metamodel.files.document import Document
from metamodel.files.syntax import MAX_SIZE, YamlError, parse
from metamodel.graph import Metamodel
from metamodel.graph.metamodel import as_models
from metamodel.input_models import InputModel
from metamodel.spec import FOLDER

FORMAT = 1


def read_metamodel(path: str | Path, overrides: Mapping[str, Any] | None = None) -> Metamodel:
    """See `Metamodel.read`."""
    return read_located(path, overrides or {})[0]


def read_models(path: str | Path, overrides: Mapping[str, Any] | None = None) -> dict[str, InputModel]:
    """The models in a metamodel file by name, each on its own. Its clock, couplers and evidence are not read."""
    return read_models_located(path, overrides or {})[0]


def read_located(path: str | Path, overrides: Mapping[str, Any]) -> tuple[Metamodel, Document]:
    """The metamodel, and the document that finds the lines of faults which only show later."""
    with _opened(path, overrides) as document:
        return Metamodel(**document.data), document


def read_models_located(path: str | Path, overrides: Mapping[str, Any]) -> tuple[dict[str, InputModel], Document]:
    """The models, and the document."""
    with _opened(path, overrides) as document:
        for key in document.data.keys() - Metamodel.model_fields.keys():
            with at(key):
                raise unknown("key", key, Metamodel.model_fields)
        with at("models"):
            return as_models(document.data.get("models")), document


@contextmanager
def _opened(path: str | Path, overrides: Mapping[str, Any]) -> Iterator[Document]:
    """The file's data. Within the block, paths are relative to the file and faults get their line."""
    file = Path(path).expanduser()
    try:
        data, lines = parse(yaml_text(file))
    except YamlError as error:
        raise InputError(f"{path}, line {error.line}: {error}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if not isinstance(data, dict):
        found = "is empty" if data is None else "is not a mapping of keys to values"
        raise InputError(f"{path}: the file {found}. A metamodel file has 'models:', with each model under its name.")

    document = Document(str(path), data, lines)
    document.override(overrides)
    token = FOLDER.set(file.parent)
    try:
        with document.located():
            _check_format(data.pop("format", FORMAT))
            data.setdefault("name", file.stem)
            yield document
    finally:
        FOLDER.reset(token)


def yaml_text(file: Path) -> str:
    try:
        if not file.exists():
            neighbours = sorted(str(other) for other in file.parent.glob("*.y*ml"))
            raise unknown("file", str(file), neighbours) if neighbours else InputError("no such file. Check the path.")
        if not file.is_file():
            raise InputError("this is not a file. Give the path of a metamodel file.")
        if file.stat().st_size > MAX_SIZE:
            raise InputError(f"the file is larger than {MAX_SIZE // 10**6} MB. Move its values to tables ('file').")
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise YamlError("this is not UTF-8 text. Save the file as UTF-8.", line) from None
    except OSError as error:
        raise InputError(f"cannot read the file ({error.strerror}). Check its path and permissions.") from None


def _check_format(version: object) -> None:
    if isinstance(version, int) and version > FORMAT:
        message = (
            f"the file is in format {version}, but this release reads format {FORMAT}. Upgrade bayesian-metamodel."
        )
        raise InputError(message, ("format",))
    if version not in (FORMAT, str(FORMAT)):
        raise InputError(f"unknown format {version!r:.40}. Write 'format: {FORMAT}'.", ("format",))
