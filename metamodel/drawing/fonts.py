"""Fonts for the Graphviz in pygraphviz's Linux wheels.

On a machine with no fonts it would draw boxes for letters, so it is given matplotlib's to fall back on.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from html import escape
from importlib.util import find_spec
from pathlib import Path
from tempfile import NamedTemporaryFile

FONT = "Arial,Liberation Sans,Helvetica,DejaVu Sans,sans-serif"
"""The first three are equally wide, so a browser's text fits the shapes that Graphviz measured."""

FOLDERS = ("/usr/share/fonts", "/usr/local/share/fonts", "~/.local/share/fonts", "~/.fonts")
_SETTINGS = '<cachedir prefix="xdg">fontconfig</cachedir><config><rescan><int>0</int></rescan></config>'


@cache
def load_fonts() -> None:
    """Make Graphviz read its font settings, which it does once in a process. A user's own settings stand."""
    from pygraphviz import AGraph

    matplotlib = find_spec("matplotlib")  # found without the cost of importing it
    if sys.platform != "linux" or "FONTCONFIG_FILE" in os.environ or not (matplotlib and matplotlib.origin):
        return
    fallback = Path(matplotlib.origin).parent / "mpl-data" / "fonts" / "ttf"
    folders = "".join(f"<dir>{escape(folder)}</dir>" for folder in (*FOLDERS, str(fallback)))
    # The wheel's fontconfig also reads the system's sample settings, and warns about any that are newer than it.
    with NamedTemporaryFile("w", suffix=".conf", encoding="utf-8") as file, _silenced():
        print(f"<fontconfig>{folders}{_SETTINGS}</fontconfig>", file=file, flush=True)
        os.environ["FONTCONFIG_FILE"] = file.name
        try:
            AGraph(string="graph {a}").layout("dot")
        finally:
            del os.environ["FONTCONFIG_FILE"]


@contextmanager
def _silenced() -> Iterator[None]:
    """Discard what C code writes to standard error."""
    with Path(os.devnull).open("w") as nowhere:
        saved = os.dup(2)
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(saved, 2)
            os.close(saved)
