"""``run.json``: what a run was made from, and how it went."""

from __future__ import annotations

import hashlib
import platform
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, is_dataclass
from importlib import metadata
from pathlib import Path
from types import FunctionType
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from pydantic import BaseModel
from pydantic_core import to_json

from metamodel.conversion.kind import Belief
from metamodel.data import Dataset
from metamodel.errors import InputError
from metamodel.files.folder import RECORD, digest, listing
from metamodel.formulas import Formula
from metamodel.graph import Metamodel

if TYPE_CHECKING:
    from metamodel.diagnostics import Diagnostic
    from metamodel.inference import Posterior

FORMAT = 1
"""Of a folder of results: its record, its tables and ``posterior.nc``."""
DISTRIBUTIONS = ("bayesian-metamodel", "numpy", "scipy", "numba", "pandas", "xarray", "pint")


@dataclass(frozen=True)
class Provenance:
    """What went into a run: the `files` that were read, the `inputs` of its record, and the user's `settings`."""

    files: list[Path]
    inputs: list[dict[str, str | None]]
    settings: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, source: Any, file: Path | None = None, **settings: Any) -> Self:
        """Take the digests now, of a metamodel or of any declared values, paths, tables and collections of them.

        Only the name of each file is recorded, since its folder is particular to a machine.
        """
        files, content = {"file": file} if file else {}, hashlib.sha256()
        for place, value in _leaves(source, ()):
            if isinstance(value, Path):
                files[place or "file"], value = value, _digest(value)
            content.update(f"{place}={value!r}\n".encode(errors="replace"))
        inputs = [{"place": place, "name": path.name, "sha256": _digest(path)} for place, path in files.items()]
        kind = "metamodel" if isinstance(source, Metamodel) else "content"
        name = getattr(source, "name", None)
        whole = {"place": kind, "name": name if isinstance(name, str) else None, "sha256": content.hexdigest()}
        return cls(list(files.values()), [*inputs, whole], settings)


def check_seed(seed: int) -> None:
    """Refuse a seed that no generator takes."""
    if seed < 0:
        raise InputError(f"the seed must be 0 or more, but is {seed}.")


def verdicts(checks: Sequence[Diagnostic]) -> dict[str, Any]:
    """What the record says of the diagnostics."""
    return {
        "passed": all(check.passed for check in checks),
        "diagnostics": [asdict(check) | {"passed": bool(check.passed)} for check in checks],
    }


def write_record(folder: Path, posterior: Posterior, seed: int, provenance: Provenance, **details: Any) -> None:
    """Write the record of the inference whose other files are all in `folder`."""
    outcome = {
        "name": posterior.metamodel.name,
        "engine": posterior.engine,
        "log_evidence": posterior.log_evidence,
        **verdicts(posterior.diagnostics),
    }
    if posterior.metamodel.converted:
        rows = posterior.surrogates().drop_duplicates("model").set_index("model")
        outcome["surrogates"] = rows[["kind", "runs", "spent"]].to_dict("index")
    write_outcome(folder, outcome, seed, provenance, **details)


def write_outcome(
    folder: Path,
    outcome: Mapping[str, Any],
    seed: int,
    provenance: Provenance,
    libraries: Sequence[str] = (),
    **details: Any,
) -> None:
    """Write the record of any run, with the versions of the further `libraries` that it used."""
    versions = {name: _version(name) for name in (*DISTRIBUTIONS, *libraries)}
    record = {
        "program": "metamodel",
        "format": FORMAT,
        **outcome,
        "seed": int(seed),
        "settings": provenance.settings,
        "inputs": provenance.inputs,
        "versions": {"python": platform.python_version()} | versions,
        **details,
        "files": {name: digest(folder / name) for name in listing(folder)},
    }
    (folder / RECORD).write_bytes(to_json(record, indent=2, inf_nan_mode="null", fallback=_plain) + b"\n")


def _leaves(value: Any, place: tuple[Any, ...]) -> Iterator[tuple[str, Any]]:
    """Every value that is declared, by its dotted path."""
    if isinstance(value, Dataset):
        value = (value.values, value.times, value.sd, value.unit, value.time_unit, value.sd_unit, value.heading)
    elif isinstance(value, BaseModel):
        value = {name: getattr(value, name) for name in type(value).model_fields}
    elif is_dataclass(value) and not isinstance(value, type | Formula):
        value = {entry.name: getattr(value, entry.name) for entry in fields(value)}
    elif isinstance(value, Belief):
        value = value.state()
    elif isinstance(value, FunctionType):  # its repr holds an address
        value = value.__qualname__
    elif hasattr(value, "to_csv"):  # the repr of a long table leaves rows out
        value = value.to_csv()
    if isinstance(value, Mapping | list | tuple):
        for key, entry in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(entry, (*place, key))
    elif isinstance(value, np.ndarray):
        yield from _leaves(value.tobytes(), place)
    elif value is not None:
        yield ".".join(map(str, place)), value


def _plain(value: object) -> object:
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else str(value)


def _digest(path: Path) -> str | None:
    """A table is read when it is declared, and may be gone by the time that results are saved."""
    return digest(path) if path.is_file() else None


def _version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None
