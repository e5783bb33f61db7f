"""An SBML file as text: read once, and checked as XML before libsbml sees it."""

import codecs
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self
from xml.parsers import expat

from metamodel.errors import InputError

MAX_SIZE = 100_000_000
MAX_DEPTH = 2_000
"""Of XML elements. libsbml reads them by recursion, and would overflow its stack."""

_MARKS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
_DECLARED = re.compile(rb"""<\?xml[^>]*encoding\s*=\s*["']([\w.-]+)""")


class SbmlWarning(UserWarning):
    """Part of an SBML file has no effect on runs."""


@dataclass(slots=True)
class Element:
    """An XML element. Its two tags begin at the bytes `start` and `end` of the text in UTF-8."""

    tag: str
    namespace: str
    attributes: dict[str, str]
    line: int
    start: int
    end: int = 0
    children: list[Element] = field(default_factory=list)

    def find(self, *tags: str) -> list[Element]:
        """The elements at the end of a path of tags, in which ``*`` is any."""
        found = [self]
        for tag in tags:
            found = [child for parent in found for child in parent.children if tag in ("*", child.tag)]
        return found


@dataclass(frozen=True)
class Source:
    """The `text` of the file at `path`. In its `encoding`, that gives the same bytes again."""

    path: Path
    text: str = field(repr=False)
    encoding: str = "utf-8"

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            if not path.is_file():
                found = "this is not a file" if path.exists() else "no such file"
                raise InputError(f"{path}: {found}. Give the path of an SBML file.")
            if path.stat().st_size > MAX_SIZE:
                raise InputError(f"{path}: the file is larger than {MAX_SIZE // 10**6} MB. Remove its annotations.")
            data = path.read_bytes()
        except OSError as error:
            raise InputError(f"{path}: cannot read the file ({error.strerror}). Check its permissions.") from None
        if data.startswith((b"PK\3\4", b"\x1f\x8b")):
            raise InputError(f"{path.name}: this is an archive. Unpack it, and give the SBML file inside.")
        declared = match[1].decode() if (match := _DECLARED.match(data)) else "utf-8"
        encoding = next((name for mark, name in _MARKS.items() if data.startswith(mark)), declared)
        try:
            return cls(path, data.decode(encoding), encoding)
        except (LookupError, UnicodeError) as error:
            line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
            message = f"this cannot be read as {encoding}. Save the file as UTF-8, and declare that in its first line."
            raise cls(path, "").error(line, message) from None

    def where(self, line: Any) -> str:
        """The file and a line, given as a number or as the libsbml object that stands on it."""
        number = line if isinstance(line, int) else line.getLine()
        return f"{self.path.name}, line {number}" if number else self.path.name

    def error(self, line: Any, message: str) -> InputError:
        return InputError(f"{self.where(line)}: {message}")

    def tree(self) -> Element:
        """The root element, once it is clear that this is well-formed SBML with no entities."""
        parser = expat.ParserCreate("utf-8", " ")
        stack = [Element("", "", {}, 0, 0)]

        def opened(name: str, attributes: dict[str, str]) -> None:
            namespace, _, tag = name.rpartition(" ")
            element = Element(tag, namespace, attributes, parser.CurrentLineNumber, parser.CurrentByteIndex)
            if len(stack) == 1 and tag != "sbml":
                raise self.error(element.line, f"this is not SBML: it starts with <{tag:.40}>. Give an SBML file.")
            if len(stack) > MAX_DEPTH:
                raise self.error(element.line, f"elements are nested over {MAX_DEPTH:,} deep. Split the formula.")
            stack[-1].children.append(element)
            stack.append(element)

        def closed(_: str) -> None:
            stack.pop().end = parser.CurrentByteIndex

        def doctype(_: str, system: str | None, public: str | None, internal: bool) -> None:
            if system or public or internal:
                raise self.error(parser.CurrentLineNumber, "entities are not expanded. Remove the <!DOCTYPE>.")

        parser.StartElementHandler, parser.EndElementHandler, parser.StartDoctypeDeclHandler = opened, closed, doctype
        try:
            parser.Parse(self.text.encode(), True)
        except expat.ExpatError as error:
            reason = expat.ErrorString(error.code)
            if not self.text.strip("\ufeff \t\r\n"):
                message = "the file is empty. Give an SBML file."
            elif len(stack) > 1 and reason.startswith(("no element", "unclosed")):
                message = f"the file ends inside <{stack[-1].tag}>. Get the whole file."
            else:
                message = f"this is not valid XML: {reason}, at column {error.offset + 1}. Correct it."
            raise self.error(error.lineno, message) from None
        return stack[0].children[0]
