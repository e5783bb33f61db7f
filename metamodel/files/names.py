"""File names for things that users have named."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import chain, count

_WINDOWS_DEVICES = ["con", "prn", "aux", "nul", *(f"{port}{digit}" for port in ("com", "lpt") for digit in range(10))]


def file_stems(names: Sequence[str], reserved: Iterable[str] = ()) -> list[str]:
    """For each name, one that any disk takes and tells from the others. A name that is safe already comes first."""
    safe = [re.sub(r"\W+", "-", unicodedata.normalize("NFKC", name))[:50].strip("-") or "unnamed" for name in names]
    stems, taken = safe.copy(), {*_WINDOWS_DEVICES, *reserved}
    given = {name.casefold() for name in names}
    for index in sorted(range(len(names)), key=lambda index: safe[index] != names[index]):
        numbered = (stem for number in count(2) if (stem := f"{safe[index]}-{number}").casefold() not in given)
        stems[index] = next(stem for stem in chain([safe[index]], numbered) if stem.casefold() not in taken)
        taken.add(stems[index].casefold())
    return stems


def storable(name: str) -> str:
    """A name within a `DataTree`. A slash separates the groups of one, so it is escaped as in a URL."""
    return name.replace("%", "%25").replace("/", "%2F")
