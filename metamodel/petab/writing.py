"""PEtab's own files, written again: simulations, and the problem with other nominal values."""

import csv
import io
import json
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path

from metamodel.files.atomic import replacing
from metamodel.files.names import file_stems
from metamodel.files.tables import safe_cell
from metamodel.petab.observables import FILLING
from metamodel.petab.problem import KINDS, Problem
from metamodel.petab.tables import Row
from metamodel.sbml.source import Source


class Origin:
    """What a calibration was read from: the `rows` of each data set, and the `names` of the parameter table's ids."""

    def __init__(
        self, problem: Problem, source: Source, rows: Mapping[str, Sequence[Row]], names: Mapping[str, str]
    ) -> None:
        self.problem, self.source, self.rows, self.names = problem, source, rows, names

    def __repr__(self) -> str:
        return repr(self.problem)

    def writers(
        self, values: Mapping[str, float], datasets: Collection[str], failure: str
    ) -> dict[str, Callable[[Path], None]]:
        """By file name, for the problem with these nominal `values` and only these `datasets`. The YAML comes last."""
        problem = self.problem
        left_out = {row for name, rows in self.rows.items() if name not in datasets for row in rows}
        files = [("sbml", problem.model.stem, ".xml", self.source.text.encode(self.source.encoding))]
        for kind, sheets in problem.sheets.items():
            for sheet in sheets:
                columns, rows = sheet.columns, [row.cells for row in sheet.rows if row not in left_out]
                if kind == "parameter":
                    columns, rows = self._nominal(columns, rows, values, failure)
                files.append((kind, sheet.path.stem, ".tsv", _tsv(columns, rows)))
        files += [("visualization", path.stem, ".tsv", content) for path, content in problem.plots.items()]

        contents, listed = {}, dict[str, list[str]]()
        for (kind, _, suffix, content), stem in zip(files, file_stems([file[1] for file in files]), strict=True):
            contents[stem + suffix] = content
            listed.setdefault(kind, []).append(stem + suffix)
        contents[f"{file_stems([problem.path.stem])[0]}.yaml"] = _yaml(listed, failure).encode()
        return {name: partial(_write, content) for name, content in contents.items()}

    def _nominal(
        self, columns: list[str], rows: list[dict[str, str]], values: Mapping[str, float], failure: str
    ) -> tuple[list[str], list[dict[str, str]]]:
        changed = []
        for cells in rows:
            value = values.get(self.names[cells["parameterId"]])
            changed.append(cells | ({} if value is None else {"nominalValue": repr(value)}))
            if failure or cells.get("diagnostics") == "failed":
                changed[-1]["diagnostics"] = "failed" if failure else ""
        return list(dict.fromkeys([*columns, "nominalValue", *["diagnostics"] * bool(failure)])), changed


def _yaml(listed: Mapping[str, list[str]], failure: str) -> str:
    tables = listed["parameter"]
    lines = [f"# {' '.join(failure.split())}"] * bool(failure)
    lines += ["format_version: 1", f"parameter_file: {_quoted(tables if len(tables) > 1 else tables[0])}", "problems:"]
    kinds = [kind for kind in ("sbml", *KINDS[1:], "visualization") if kind in listed]
    lines += [f"{' ' if index else '-'} {kind}_files: {_quoted(listed[kind])}" for index, kind in enumerate(kinds)]
    return "\n".join(lines) + "\n"


def _quoted(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _tsv(columns: Sequence[str], rows: Iterable[Mapping[str, str]]) -> bytes:
    text = io.StringIO()
    writer = csv.DictWriter(text, columns, delimiter="\t", lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()


def write_simulations(columns: Sequence[str], rows: Iterable[Sequence[object]], path: Path) -> None:
    """Text is kept from running in a spreadsheet, except in lists such as ``-1;k``, which hold only ids and numbers."""
    lines = [b"\t".join(map(safe_cell, columns))]
    for row in rows:
        cells = zip(columns, row, strict=True)
        lines.append(b"\t".join(str(cell).encode() if column in FILLING else safe_cell(cell) for column, cell in cells))
    _write(b"\n".join(lines) + b"\n", path)


def _write(content: bytes, path: Path) -> None:
    with replacing(path) as stream:
        stream.write(content)
