"""The one exception that bad input raises."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

Place = tuple[str | int, ...]


class InputError(ValueError):
    """Something the user gave cannot be used. The message names the place, the fault and the fix.

    `place` is a path into the metamodel, such as ``("couplers", 2, "sd")``; a file reader turns it into a line.
    """

    def __init__(self, message: str, place: Place = ()) -> None:
        super().__init__(message, place)
        self.message = message
        self.place = place

    def __str__(self) -> str:
        return f"{'.'.join(map(str, self.place))}: {self.message}" if self.place else self.message


@contextmanager
def at(*place: str | int) -> Iterator[None]:
    """Put `place` in front of the place of any `InputError` raised inside."""
    try:
        yield
    except InputError as error:
        raise InputError(error.message, (*place, *error.place)) from None


def unknown(what: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that does not exist, with the nearest that does."""
    names = list(known)
    folded = {other.casefold(): other for other in names}
    qualified = [other for other in names if other.endswith(f".{name}")]
    near = qualified or [folded[match] for match in get_close_matches(name.casefold(), folded, n=1, cutoff=0.5)]
    if near:
        fix = f"Did you mean {' or '.join(map(repr, near[:3]))}?"
    elif names:
        fix = f"Choose from {', '.join(names[:12])}{', ...' if len(names) > 12 else '.'}"
    else:
        fix = "There are none."
    return InputError(f"unknown {what} {name!r}. {fix}")


def how_to_install(extra: str) -> str:
    """The fix for a missing library that an extra of this package brings.

    It names the libraries, since this package is not on PyPI, and its name there could be anyone's.
    """
    from importlib.metadata import requires

    lines = (line.partition(";") for line in requires("bayesian-metamodel") or ())
    libraries = sorted(f'"{library.strip()}"' for library, _, marker in lines if f"'{extra}'" in marker)
    return f"Install it with: pip install {' '.join(libraries)}"
