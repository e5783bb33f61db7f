"""A table of predictions, such as those of a web service: a row for each complex."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from inputs.affinity.energy import ROOM, celsius, check_binding, log10_of, per_decade
from metamodel.data import Table, read_table
from metamodel.data.header import fold, tidy
from metamodel.errors import InputError
from metamodel.formulas.units import conversion

_ENERGY, _MOLAR = r"k(?:cal|j)[ /.·*]*(?:per )?mol(?:\^?[-−]1)?", r"[mμunpf]?(?:m|mol/l)"
_HEADINGS = {
    "name": r"(?:complex |pair )?(?:name|id)|complex|pair|reaction",
    "dG": r"(?:predicted )?(?:(?:d|δ|∆|delta) ?g|binding (?:free )?energy|(?:binding )?affinity)"
    rf"(?:(?: in | ?/ ?| )({_ENERGY}))?",
    "Kd": rf"(?:predicted )?k ?d(?:(?: in | ?/ ?| )({_MOLAR}))?",
    "pKd": r"(?:predicted )?pkd",
    "sd_log10": r"sd log10(?: kd)?|log10 (?:kd )?sd|sd decades",
    "sd": rf"(?:(?:[dδ∆]g|kd) )?(?:sd|std|stdev|sigma|error)(?: (?:[dδ∆]g|kd))?(?: ({_ENERGY}|{_MOLAR}))?",
    "ranking_score": r"(?:alphafold )?ranking score",
    "temperature": r"temp(?:erature)?(?: (°?c|k))?",
}
AGREEMENT = 0.1
"""Decades within which a row's dG and Kd must agree. Rounding dG to 0.1 kcal/mol moves Kd by up to 0.04."""


@dataclass(frozen=True)
class Row:
    """The `log10_Kd` of Kd in M, at the `temperature`. `unread` names the table's other columns."""

    log10_Kd: float
    temperature: float
    sd_log10: float | None
    ranking_score: float | None
    unread: tuple[str, ...]


def read_rows(path: Path, temperature: float | None, sheet: str | None, decimal: str | None) -> dict[str, Row]:
    """The predictions by name. `temperature` holds for the rows that state none, and must agree with the others."""
    table = read_table(path, sheet=sheet, decimal=decimal)
    columns = _columns(table)
    if not columns.keys() & {"dG", "Kd", "pKd"} or not len(table):
        raise table.error("there are no predictions. Give a column such as 'dG (kcal/mol)', 'Kd (nM)' or 'pKd'.")
    others = [column for column in range(len(table.names)) if column not in {at for at, _ in columns.values()}]
    named = columns.pop("name")[0] if "name" in columns else others.pop(0) if 0 in others else None
    names = [f"row {row + 1}" for row in range(len(table))] if named is None else map(tidy, table.text(named))
    degrees = columns["temperature"][1] or "" if "temperature" in columns else ""
    numbers = {key: table.numbers(at) * _scale(table, key, at, unit) for key, (at, unit) in columns.items()}
    rows: dict[str, Row] = {}
    for index, name in enumerate(names):
        if not name or name in rows:
            fault = f"{name!r} names two rows" if name else "this row has no name"
            raise table.error(f"{fault}. Give each row its own, in a column 'name'.", index)
        if fold(name) in ("total", "sum", "mean", "average"):
            raise table.error(f"the row {name!r} is no prediction. Remove it, or rename it if it is one.", index)
        cells = {key: float(column[index]) for key, column in numbers.items() if not math.isnan(column[index])}
        try:
            rows[name] = _row(cells, degrees, temperature, tuple(table.names[column] for column in others))
        except InputError as error:
            raise table.error(error.message, index) from None
    return rows


def _columns(table: Table) -> dict[str, tuple[int, str | None]]:
    """The position and the unit of each column that is understood."""
    columns: dict[str, tuple[int, str | None]] = {}
    for position, (name, unit) in enumerate(zip(table.names, table.units, strict=True)):
        for key, pattern in _HEADINGS.items():
            if found := re.fullmatch(pattern, fold(name)):
                unit = unit or (found[1] if found.groups() else None)
                key = "sd_log10" if key == "sd" and fold(unit or "") in ("log10", "decades") else key
                if key in columns:
                    both = f"{table.label(columns[key][0])} and {table.label(position)}"
                    raise table.error(f"{both} both give the {key}. Keep one of them.")
                columns[key] = position, unit
                break
    return columns


def _scale(table: Table, key: str, column: int, unit: str | None) -> float:
    """To kcal/mol or M. The case of a unit is ignored, since nobody means megamolar or metres here."""
    plain = fold(unit or "")
    if key in ("dG", "sd") and re.fullmatch(_ENERGY, plain):
        return conversion("kJ/mol" if plain.startswith("kj") else "kcal/mol", "kcal/mol")
    if key == "Kd" and re.fullmatch(_MOLAR, plain):
        return conversion(plain if "/" in plain else f"{plain[:-1]}M", "M")
    examples = {"dG": "'dG (kcal/mol)' or 'dG (kJ/mol)'", "Kd": "'Kd (nM)'", "sd": "'sd_log10' or 'sd (kcal/mol)'"}
    if key in examples:
        fault = f"cannot be in {unit}" if unit else "has no unit"
        raise table.error(f"{table.label(column)} {fault}. Head it as in {examples[key]}.")
    return 1.0


def _row(cells: Mapping[str, float], degrees: str, given: float | None, unread: tuple[str, ...]) -> Row:
    temperature = ROOM if given is None else given
    if "temperature" in cells:
        temperature = celsius(f"{cells['temperature']} {degrees}")
        if given is not None and abs(given - temperature) > 0.5:
            raise InputError(f"the row is at {temperature:g} °C, not {given:g} °C. State the temperature only once.")
    decade = per_decade(temperature)
    stated = [cells["dG"] / decade] if "dG" in cells else []
    stated += [log10_of(cells["Kd"])] if "Kd" in cells else []
    stated += [-cells["pKd"]] if "pKd" in cells else []
    if not stated:
        raise InputError("this row has no dG or Kd. Give one, or remove the row.")
    if (gap := max(stated) - min(stated)) > AGREEMENT:
        fix = "Check the units and the temperature, or keep one column."
        raise InputError(f"at {temperature:g} °C, its dG and Kd differ by {gap:.2g} decades. {fix}")
    sd = cells.get("sd_log10", cells["sd"] / decade if "sd" in cells else None)
    if sd is not None and not 0 < sd < math.inf:
        raise InputError("the sd of a prediction must be above 0. Give the predictor's error, or leave it empty.")
    return Row(check_binding(stated[0]), temperature, sd, cells.get("ranking_score"), unread)
