"""Running a program so that nothing of it outlives its run."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from metamodel.batches.run import RunError

STDOUT, STDERR = "stdout.txt", "stderr.txt"


def execute(
    command: Sequence[str],
    folder: Path,
    environment: Mapping[str, str],
    timeout: float | None,
    stop: Callable[[], bool],
) -> None:
    """Run a command in a folder, which also takes what it prints. Anything but success is a `RunError`."""
    deadline = time.monotonic() + (timeout or float("inf"))
    # Files, unlike pipes, never fill up, and are not held open by a child that lingers.
    with (
        (folder / STDOUT).open("wb") as stdout,
        (folder / STDERR).open("wb") as stderr,
        _started(command, cwd=folder, env={**os.environ, **environment}, stdout=stdout, stderr=stderr) as process,
    ):
        while process.returncode is None:
            if stop():
                raise RunError("cancelled")
            if time.monotonic() > deadline:
                raise RunError(f"timed out after {timeout:g} s")
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.02)
    if (code := process.returncode) < 0:
        raise RunError(f"killed by signal {-code} ({signal.strsignal(-code)})")
    if code:
        raise RunError(f"exit status {code}")


def last_words(folder: Path) -> str:
    """The end of what a program wrote to standard error, on one line."""
    with suppress(OSError), (folder / STDERR).open("rb") as stream:
        stream.seek(max(0, stream.seek(0, os.SEEK_END) - 300))
        return ("..." if stream.tell() else "") + " ".join(stream.read().decode(errors="replace").split())
    return ""


if sys.platform == "win32":

    @contextmanager
    def _started(command: Sequence[str], **options: Any) -> Iterator[subprocess.Popen[bytes]]:
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, **options) as process:
            try:
                yield process
            finally:
                if process.poll() is None:
                    subprocess.run(["taskkill", "/F", "/T", "/PID", str(process.pid)], capture_output=True)

else:

    @contextmanager
    def _started(command: Sequence[str], **options: Any) -> Iterator[subprocess.Popen[bytes]]:
        """Start a program in a process group that ends with the block.

        The group's leader kills it when a pipe from this process closes, which happens even after SIGKILL.
        """
        guard = ["/bin/sh", "-c", "trap '' HUP INT TERM; read line; kill -s KILL 0"]
        with (
            subprocess.Popen(guard, stdin=subprocess.PIPE, process_group=0) as leader,
            subprocess.Popen(command, stdin=subprocess.DEVNULL, process_group=leader.pid, **options) as process,
        ):
            try:
                yield process
            finally:
                # A program may have made a group of its own, as GNU timeout does.
                for group in (leader.pid, process.pid) if process.returncode is None else (leader.pid,):
                    with suppress(ProcessLookupError, PermissionError):
                        os.killpg(group, signal.SIGKILL)
