"""What the command prints. Names from users' files pass through here, so they stay plain text."""

import re
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# Control characters can move the cursor or retitle the window, and these marks reverse the direction of the text.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def say(line: str, *, error: bool = False) -> None:
    """Print one line, with escapes for what the terminal would act on or cannot show."""
    stream = sys.stderr if error else sys.stdout
    encoding = getattr(stream, "encoding", None) or "utf-8"
    line = _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], line)
    print(line.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


def counted(count: int, noun: str) -> str:
    """As in ``1 model`` and ``2 models``."""
    return f"{count} {noun}{'s' * (count != 1)}"


@contextmanager
def plain_warnings() -> Iterator[None]:
    """Show each warning as one line, with no source code."""
    from metamodel.files.folder import KeptFileWarning

    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}", error=True)
        warnings.simplefilter("always", KeptFileWarning)
        yield


class Stages:
    """Gives a function that starts a stage of work. Its name goes to standard error if it turns out to be long."""

    patience = 3.0
    """Seconds before a stage is named in a log. Someone at a terminal waits a tenth of that."""
    pulse = 10.0
    """Seconds between signs of life, since some work, such as compiling, can show no bar."""

    def __init__(self) -> None:
        self.ended = threading.Event()
        self.thread: threading.Thread | None = None

    def __enter__(self) -> Callable[[str], None]:
        return self._start

    def __exit__(self, *_: object) -> None:
        if self.thread:
            self.ended.set()
            self.thread.join()

    def _start(self, stage: str) -> None:
        self.__exit__()
        self.ended.clear()
        self.thread = threading.Thread(target=self._tell, args=[stage])
        self.thread.start()

    def _tell(self, stage: str) -> None:
        start = time.monotonic()
        if not self.ended.wait(self.patience / 10 if sys.stderr.isatty() else self.patience):
            say(f"{stage}...", error=True)
            while not self.ended.wait(self.pulse):
                say(f"{stage}... {time.monotonic() - start:.0f} s", error=True)
