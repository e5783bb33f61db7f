"""Replacing one run's results with another's, in a folder that may hold the user's own files too.

A run is written to a hidden folder. Then the earlier files move out, ``run.json`` first, and the new ones move in,
``run.json`` last. So the folder never holds files of two runs, and where ``run.json`` stands all its files do.
"""

import hashlib
import json
import os
import shutil
import signal
import sys
import tempfile
import threading
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path, PurePosixPath

from metamodel.errors import InputError
from metamodel.files.atomic import unwritable

RECORD = "run.json"
"""Its ``files`` are the results, each with its digest. Anything else in the folder is the user's."""


class KeptFileWarning(UserWarning):
    """A result that had been edited was kept under another name."""


def digest(path: Path) -> str:
    """The SHA-256 of a file."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def listing(folder: Path) -> list[str]:
    """The relative paths of all files below a folder."""
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


class ResultsFolder:
    """The folder at `path`. No result may take the place of one of the `inputs`."""

    def __init__(self, path: str | Path, inputs: Iterable[Path] = ()) -> None:
        self.path, self.inputs = Path(path).expanduser(), {file.resolve() for file in inputs}
        self.new, self.old = self.path / ".metamodel-new", self.path / ".metamodel-old"

    def check(self, names: Collection[str]) -> None:
        """Refuse a folder to which files of these names cannot be written."""
        try:
            with suppress(FileNotFoundError, NotADirectoryError):
                self.path.lstat()  # unlike `exists`, this tells of a name that is too long
            nearest = next(path for path in (self.path, *self.path.parents) if path.exists(follow_symlinks=False))
            if not nearest.is_dir():
                raise InputError(f"{nearest} is not a folder. Choose a folder for the results.")
            tempfile.TemporaryFile(dir=nearest).close()
            if nearest == self.path:
                with _locked(self.path):
                    self._restore()
                    self._replaceable(names)
        except OSError as error:
            raise unwritable(self.path, error) from error

    @contextmanager
    def replacing(self) -> Iterator[Path]:
        """An empty folder to write a run to. It replaces the earlier run once the block has ended without an error."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            with _locked(self.path):
                self._restore()
                self.new.mkdir()
                try:
                    yield self.new
                    self._exchange()
                finally:
                    with _signals_deferred():
                        self._restore()
        except (OSError, InputError) as error:
            cause = error if isinstance(error, OSError) else error.__cause__
            if isinstance(cause, OSError):
                raise unwritable(self.path, cause) from cause
            raise

    def _replaceable(self, names: Collection[str]) -> dict[str, str]:
        """The files of the earlier run, once it is clear that `names` and their removal touch nothing else."""
        earlier = {name: sha for name, sha in _recorded(self.path).items() if (self.path / name).is_file()}
        folded = {name.casefold(): self.path / name for name in earlier}
        for name in [*earlier, *names]:
            file = self.path / name
            if file.resolve() in self.inputs:
                raise InputError(f"{file} is an input of this run, and the results would replace it. Save elsewhere.")
            if os.path.lexists(file.parent) and not file.parent.is_dir():
                raise InputError(f"{file.parent} is in the way of a folder of results. Move it, or save elsewhere.")
            # On a disk that ignores case, an earlier result can answer to the new name.
            twin = folded.get(name.casefold())
            if os.path.lexists(file) and name not in earlier and not (twin and file.exists() and file.samefile(twin)):
                raise InputError(
                    f"{file} is not from an earlier run, and the results would replace it. Move it, or save elsewhere."
                )
        return earlier

    def _exchange(self) -> None:
        names = list(_recorded(self.new))
        earlier = self._replaceable(names)
        for name, sha in earlier.items():
            if name != RECORD and digest(self.path / name) != sha:
                _keep(self.path / name)
        with _signals_deferred():
            self.old.mkdir()
            _move(reversed(earlier), self.path, self.old)
            _move(names, self.new, self.path)

    def _restore(self) -> None:
        """Undo an exchange that did not finish, and clear up. This can itself be cut short and repeated."""
        if self.old.exists() and (names := _recorded(self.new)):
            _move([name for name in names if not (self.new / name).exists()], self.path, self.new, missing_ok=True)
            restored = sorted(listing(self.old), key=RECORD.__eq__)
            _move([name for name in restored if not os.path.lexists(self.path / name)], self.old, self.path)
        for hidden in (self.old, self.new):
            if hidden.exists():
                shutil.rmtree(hidden)


def _recorded(folder: Path) -> dict[str, str]:
    """The files of the run in a folder, with `RECORD` last. Empty if it has no record, or one of another program."""
    try:
        record = json.loads((folder / RECORD).read_bytes())
        files = dict(record["files"]) if record["program"] == "metamodel" else None
    except FileNotFoundError, IsADirectoryError, ValueError, LookupError, TypeError:
        files = None
    if files is None:
        return {}
    inside = (name for name in files if not Path(name).anchor and ".." not in Path(name).parts and name != RECORD)
    return {name: files[name] for name in inside} | {RECORD: ""}


def _move(names: Iterable[str], source: Path, target: Path, *, missing_ok: bool = False) -> None:
    """Move files, and remove the folders that this empties."""
    for name in names:
        if missing_ok and not (source / name).exists():
            continue
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).replace(target / name)
        with suppress(OSError):
            for parent in PurePosixPath(name).parents[:-1]:
                (source / parent).rmdir()


def _keep(file: Path) -> None:
    copies = (file.with_stem(f"{file.stem}.edited-{number}") for number in count(1))
    copy = shutil.copy2(file, next(copy for copy in copies if not os.path.lexists(copy)))
    warnings.warn(f"{file} had been edited. That version is kept as {copy}.", KeptFileWarning, stacklevel=2)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Wait for any other run that is writing here, where the system has locks on folders."""
    with ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
            with suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


@contextmanager
def _signals_deferred() -> Iterator[None]:
    """Let Ctrl-C, ``kill`` and a closing terminal take effect only after the block."""
    names = ("SIGINT", "SIGTERM", "SIGHUP") if threading.current_thread() is threading.main_thread() else ()
    numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    pending: list[int] = []
    handlers = {number: signal.signal(number, lambda caught, _: pending.append(caught)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        for number in pending:
            signal.raise_signal(number)
