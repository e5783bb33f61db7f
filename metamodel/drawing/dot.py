"""Writing Graphviz's language, so that users' text stays text."""

import re
from collections.abc import Mapping
from html import escape
from textwrap import wrap

type Attributes = dict[str, "str | float"]

LONGEST_TOOLTIP = 1200
_UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f\ud800-\udfff\ufffe\uffff]")  # XML has no way to write most of these


class Markup(str):
    """A label in Graphviz's dialect of HTML."""


def text(words: str, width: int = 24) -> str:
    """Words as part of a `Markup`, in lines of at most `width` characters."""
    lines = wrap(_UNPRINTABLE.sub(" ", words), width, max_lines=9, placeholder="…") or [" "]
    # Graphviz expands \N and its like even here, and its parser stumbles over a closing bracket on its own.
    return "<br/>".join(escape(line, quote=False).replace("\\", "\\\\").replace("]", "&#93;") for line in lines)


def quoted(words: str) -> str:
    """A name or value in quotes."""
    words = _UNPRINTABLE.sub(" ", words).replace("&", "&amp;").replace("\\", "\\\\")
    words = re.sub("^%", "&#37;", words)  # Graphviz keeps names that start so for itself
    return '"' + words.replace('"', '\\"').replace("\n", "\\n") + '"'


def tooltip(words: str) -> str:
    """Words as the value of a tooltip, in which Graphviz expands backslashes twice."""
    words = words if len(words) <= LONGEST_TOOLTIP else f"{words[:LONGEST_TOOLTIP]}…"
    return words.replace("\\", "\\\\")


def statement(subject: str, attributes: Mapping[str, str | float]) -> str:
    """A node, an edge or defaults, with attributes."""
    values = (f"{key}=<{v}>" if isinstance(v, Markup) else f"{key}={quoted(str(v))}" for key, v in attributes.items())
    return f"{subject} [{', '.join(values)}];"


def block(head: str, lines: list[str]) -> list[str]:
    """A graph or subgraph."""
    return [f"{head} {{", *(f"  {line}" for line in lines), "}"]
