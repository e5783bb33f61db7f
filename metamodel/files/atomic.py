"""Writing one file so that it is never seen half written."""

import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from metamodel.errors import InputError


@contextmanager
def replacing(path: str | Path) -> Iterator[BinaryIO]:
    """A stream whose content takes the place of `path` once the block has ended without an error."""
    target = Path(path).expanduser().resolve()
    draft = target.parent / f".metamodel-{secrets.token_hex(4)}"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("xb") as stream:
            yield stream
        if target.is_file():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise unwritable(path, error) from error
    finally:
        with suppress(OSError):
            draft.unlink()


def unwritable(path: str | Path, error: OSError) -> InputError:
    """The error for a place that the system refuses to write to."""
    return InputError(f"{path}: cannot write there ({error.strerror or error}). Correct that, or choose another place.")
