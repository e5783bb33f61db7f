"""Which columns of a table are the times, values and sd of one variable, and whether the others can be ignored."""

import re
from dataclasses import dataclass

from metamodel.data.header import TIME_UNIT, bare_unit, fold
from metamodel.data.numerals import is_quantity
from metamodel.data.table import Table

# Each pattern is matched against a whole folded name.
_TIME = re.compile(rf"(?:times?|time ?points?|elapsed time|t(?=$|[ /,]))(?:[ /,]*(?:in )?({TIME_UNIT}))?")
_TIME_AS_UNIT = re.compile(r"(seconds?|minutes?|hours?|days?|weeks?)")
_REPLICATE = r"(?:rep|replicate)[ .#-]*\d+"
_SD = r"sd|s\.d\.?|std|st\.? ?dev\.?|std\.? ?dev\.?|standard deviation|sigma"
_OTHER_SPREAD = (
    rf"(?:{_SD})[ .]*\d+|se|sem|s\.e\.(?:m\.?)?|std\.? ?err(?:or)?|standard error|var|variance|err|errors?|"
    r"uncertainty|precision|%? ?cv|rsd|(?:95 ?% ?)?ci(?: ?95)?|±|\+/-"
)
SPREAD = f"{_SD}|{_OTHER_SPREAD}"
_UNIT = r"units?"
_TIME_UNIT = r"time ?units?"
_GROUP = re.compile(
    r"(?:(?:simulation |experimental )?condition|group|treatment|dose|genotype|strain|cohort|scenario|variable|"
    r"observable|species|analyte|quantity|parameter|day|excluded?|outlier|censored)s?(?: ?id| name)?"
)
HARMLESS = re.compile(
    r"(?:(?:.* )?(?:note|comment|remark)|description|source|reference|date|operator|n|id|index|row|no\.?|rep|"
    r"replicate|repeat|trial|run|batch|sample|subject|patient|donor|animal|mouse|well)s?(?: ?id)?"
)


@dataclass(frozen=True)
class Roles:
    """Positions of columns; there are several `values` if replicates stand side by side."""

    values: list[int]
    time: int | None
    sd: int | None
    unit: str | None
    time_unit: str | None


def assign(table: Table, column: str | None, name: str | None) -> Roles:
    """Find the columns of one variable, and refuse a table whose other columns could change what they mean."""
    if not any(table.names):
        raise table.error("there is no header. Add a first row that names the columns, such as 'time,value'.")
    others = {position: fold(heading) for position, heading in enumerate(table.names)}
    values = _named_values(table, others, column, name)
    others = {position: heading for position, heading in others.items() if position not in values}
    time, time_unit = find_time(table, others)
    others = {position: heading for position, heading in others.items() if position != time}
    if time is None:
        _check_static(table, others, values)
    values = values or _remaining_values(table, others, name)
    others = {position: heading for position, heading in others.items() if position not in values}
    _check_groups(table, others, time)
    return Roles(
        values,
        time,
        find_sd(table, others, values),
        _unit(table, "values", [table.units[position] for position in values], _matching(others, _UNIT)),
        _unit(table, "times", [time_unit, None if time is None else table.units[time]], _matching(others, _TIME_UNIT)),
    )


def _matching(headings: dict[int, str], pattern: str | re.Pattern[str]) -> list[int]:
    return [position for position, heading in headings.items() if re.fullmatch(pattern, heading)]


def _listed(table: Table, positions: list[int]) -> str:
    names = [repr(table.names[position]) for position in positions]
    return ", ".join(names[:8]) + (", ..." if len(names) > 8 else "")


def _named_values(table: Table, headings: dict[int, str], column: str | None, name: str | None) -> list[int]:
    def replicates(name: str) -> list[int]:
        return sorted(table.find(name) + _matching(headings, rf"{re.escape(fold(name))}[ .-]*{_REPLICATE}"))

    standard = _matching(headings, rf"values?(?:[ .#-]*(?:\d+|{_REPLICATE}))?")
    bare = _matching(headings, _REPLICATE)
    if column is not None:
        return replicates(column) or (fold(column) == "value" and standard) or [table.index(column)]
    # A variable named "T" or "SD" must not claim the table's "t" or "sd".
    own = [
        position
        for position in (replicates(name) if name else [])
        if table.names[position] == name or not re.fullmatch(rf"t|time|{_SD}|{HARMLESS.pattern}", headings[position])
    ]
    if bare and (standard or own):
        raise table.error(
            f"{_listed(table, standard or own)} may be a summary of the replicates {_listed(table, bare)}. "
            "Keep one or the other."
        )
    return standard or own or bare


def find_time(table: Table, others: dict[int, str]) -> tuple[int | None, str | None]:
    """The time column, and the unit that is part of a name such as "time_min"."""
    found = _matching(others, _TIME) or _matching(others, _TIME_AS_UNIT)
    # Beside "time" or "t", a column "T" is some other quantity.
    found = [position for position in found if table.names[position] != "T"] or found
    if len(found) > 1:
        raise table.error(f"there are several time columns: {_listed(table, found)}. Keep one.")
    if found:
        match = _TIME.fullmatch(others[found[0]]) or _TIME_AS_UNIT.fullmatch(others[found[0]])
        return found[0], match[1] if match else None
    return None, None


def _check_static(table: Table, others: dict[int, str], values: list[int]) -> None:
    """Times under a name that is not recognised would otherwise be lost, and the values pooled as replicates."""
    # Beside a column that is named after its variable, other numbers are other variables.
    standard = bool(values) and fold(table.names[values[0]]).startswith(("value", "rep"))
    for position in (_unexplained(others) if standard else []) + _matching(others, r"|.*time.*|date"):
        if any(map(is_quantity, table.columns[position])):
            raise table.error(f"{table.label(position)} may hold the times. Name it 'time' if so, or remove it.")


def _unexplained(others: dict[int, str]) -> list[int]:
    known = rf"|(?:.* )?(?:{SPREAD})|(?:{SPREAD}) .*|{_UNIT}|{_TIME_UNIT}|{_GROUP.pattern}|{HARMLESS.pattern}"
    return sorted(others.keys() - _matching(others, known))


def _remaining_values(table: Table, others: dict[int, str], name: str | None) -> list[int]:
    free = _unexplained(others)
    numeric = [at for at in free if any(map(is_quantity, table.columns[at])) or not any(table.columns[at])] or free
    if len({table.names[position] for position in numeric}) == 1:
        return numeric
    wanted = f"'value' or {name!r}" if name else "'value'"
    if not numeric:
        every = _listed(table, list(range(len(table.names))))
        raise table.error(f"no column holds the values; there are only {every}. Name one {wanted}.")
    raise table.error(
        f"no column is named {wanted}, and the values could be in any of {_listed(table, numeric)}. "
        f"Choose one, as in column={table.names[numeric[-1]]!r}."
    )


def find_sd(table: Table, others: dict[int, str], values: list[int]) -> int | None:
    own = re.escape(fold(table.names[values[0]]))

    def qualified(spread: str) -> list[int]:
        return _matching(others, rf"{own}[ .-]*(?:{spread})|(?:{spread})[ .-]*(?:of )?{own}")

    # "sd (G)" reads as a column "sd" with the unit "G".
    owners = {position: table.find(table.units[position] or "\0") for position in _matching(others, _SD)}
    if found := qualified(_SD) or [position for position, owner in owners.items() if owner == values]:
        return found[0]
    for position in qualified(_OTHER_SPREAD) + _matching(others, _OTHER_SPREAD):
        if any(table.columns[position]):
            raise table.error(
                f"{table.label(position)} gives a spread, but only one column 'sd' is read. Name it 'sd' if it is the "
                "standard deviation of each value's error, as the standard error of a mean is; otherwise convert it "
                "(take the root of a variance) or remove it."
            )
    for position in [] if owners else _matching(others, rf"(?:{_SD})[ /,].+|.+[ .-](?:{_SD})"):
        rest = re.sub(rf"\b(?:{_SD}|of)\b", "", others[position]).strip(" ./,-")
        if not any(heading.startswith(rest) for other, heading in others.items() if other != position):
            raise table.error(
                f"{table.label(position)} may be the sd of {table.names[values[0]]!r}. If so, name it 'sd', with any "
                "unit in brackets; if not, remove it."
            )
    found = [position for position, owner in owners.items() if not owner]
    rivals = [
        position
        for position, heading in others.items()
        if heading and position not in owners and not (HARMLESS.fullmatch(heading) or _GROUP.fullmatch(heading))
        if any(map(is_quantity, table.columns[position]))
    ]
    if not found or (len(found) == 1 and (not rivals or own.startswith("value"))):
        return found[0] if found else None
    if rivals and len(values) == 1 and values[0] + 1 in found:
        return values[0] + 1
    raise table.error(
        f"it is not clear which values {_listed(table, found)} belongs to. Keep one sd column, and name it "
        f"'{table.names[values[0]]} sd' or after the column that it describes."
    )


def _unit(table: Table, what: str, stated: list[str | None], columns: list[int]) -> str | None:
    """The one unit that the header and any column of units agree on."""
    cells = dict.fromkeys(cell for position in columns for cell in table.columns[position])
    units = list(dict.fromkeys(filter(None, [*stated, *map(bare_unit, cells)])))
    if len(units) > 1:
        raise table.error(f"the {what} are in several units: {', '.join(units[:8])}. Convert them to one.")
    return units[0] if units else None


def _check_groups(table: Table, others: dict[int, str], time: int | None) -> None:
    """Rows that a column sorts into groups would otherwise be pooled as replicates."""
    unexplained = set(_unexplained(others))
    times = [""] * len(table) if time is None else table.columns[time]
    repeated = len(set(times)) < len(times)
    for position, heading in others.items():
        cells = table.columns[position]
        if not _GROUP.fullmatch(heading):
            if not repeated or position not in unexplained:
                continue
            # Under any other name, groups show as labels, or a few recurring numbers, that differ at the same time.
            if any(map(is_quantity, cells)) and (time is None or len(set(cells)) > min(10, len(cells) / 2)):
                continue
            labelled = {(when, cell) for when, cell in zip(times, cells, strict=True) if cell}
            if len(labelled) == len({when for when, _ in labelled}):
                continue
        levels = list({fold(cell): cell for cell in dict.fromkeys(cells)}.values())
        if len(levels) > 1:
            raise table.error(
                f"{table.label(position)} sorts the rows into groups ({', '.join(map(repr, levels[:4]))}). "
                "Keep the rows of one group, or remove the column if they are all replicates.",
                next(row for row, cell in enumerate(cells) if fold(cell) != fold(cells[0])),
            )
