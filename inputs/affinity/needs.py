"""What every reader here needs: the bytes of a file, and the libraries of the extra ``structure``."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from metamodel.errors import InputError, how_to_install


def library(name: str) -> Any:
    """A module that the extra installs."""
    try:
        return import_module(name)
    except ImportError:
        raise InputError(
            f"a prediction from a structure needs {name.partition('.')[0]}. {how_to_install('structure')}"
        ) from None


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Put the file's name in front of any fault in reading or using it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path.name}: {error.message}", error.place) from None
    except UnicodeDecodeError:
        raise InputError(f"{path.name}: this is not UTF-8 text. Save it as UTF-8.") from None
    except (BadZipFile, gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path.name}: cannot be unpacked ({error}). Download or copy it again.") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror or error}). Check the path.") from None


def unpacked(path: Path) -> bytes:
    """The content of a file, which is compressed if its name ends in ``.gz``."""
    return gzip.decompress(path.read_bytes()) if path.suffix.lower() == ".gz" else path.read_bytes()
