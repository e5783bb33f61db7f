"""YAML text to plain data, with the line of every key and entry. Nothing in the text can build an object."""

import re
from functools import cache
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.reader import ReaderError
from ruamel.yaml.scanner import Scanner

from metamodel.errors import InputError

Keys = tuple[str, ...]
"""A path into the data. The index of a list's entry is text too."""

MAX_SIZE = 2_000_000
"""Bytes of a file, and characters once its aliases are written out."""
MAX_DEPTH = 40
EXCERPT = 500
"""Characters of a faulty line that are searched for a common mistake."""

_TAG = "tag:yaml.org,2002:"
_TYPED = {"bool", "float", "int", "null"}
_UNTYPED = {"map", "merge", "seq", "str", "timestamp", "value"}
_TEXT_KEYS = {"column", "doc", "file", "name", "sheet"}
_SECTIONS = {"constants", "couplers", "evidence", "references", "switches"}
_TOO_DEEP = f"this is nested more than {MAX_DEPTH} deep, or holds an alias of itself. Flatten it."
_DECIMAL_COMMAS = re.compile(r"\[ *(?=.*\d,\d)-?\d+(?:,\d+)?(?:, +-?\d+(?:,\d+)?)+ *\]")
_COMMON_MISTAKES = (
    (r"^[^#]*\t", "this line has a tab where a space is needed. Use spaces."),
    (r"^[^#]*[^\S ]", "this line has a special space, as pasted text often does. Use plain spaces."),
    (r"^ *```", "this line is a Markdown fence. Remove it, and the one that closes it."),
    (r"^[^#]*: [“”„‘’]", "this line has curly quotes, which YAML does not take for quotes. Use straight ones."),
    (r"^ *\w+:\w", "this key has no space after its colon. Add one."),
    (r"^(?:<{7}|={7}|>{7})", "this line is left from a merge conflict. Resolve it."),
    (r'"[^"]*\\[^"]*"', "between double quotes, a backslash starts an escape. Use / in a path, or single quotes."),
)
_BRACKETS = re.compile(r"""(\w+): +([^\s"'{\[,][^"'{}:,]*\[[^"'{}:,]*?) *(?:[,}]|$)""")


class YamlError(InputError):
    """A fault in the text, on a `line`."""

    def __init__(self, message: str, line: int) -> None:
        super().__init__(message)
        self.line = line


class _ShallowScanner(Scanner):
    """Each token costs time in proportion to the depth, so the limit has to hold while the text is scanned."""

    def fetch_more_tokens(self) -> Any:
        if self.flow_level + len(self.indents) > MAX_DEPTH + 1:
            raise YamlError(_TOO_DEEP, self.reader.line + 1)
        return super().fetch_more_tokens()


def parse(text: str, root: Keys = ()) -> tuple[Any, dict[Keys, int]]:
    """The data, and the line of each place in it. `root` is where the text stands in a larger document.

    Keys are always text, as written, and every alias is a copy of its own.
    """
    yaml = YAML(typ="safe", pure=True)
    yaml.Scanner = _ShallowScanner
    yaml.composer.warn_double_anchors = False
    try:
        node = yaml.compose(text)
    except MarkedYAMLError as error:
        raise _explain(error, text.split("\n")) from None
    except ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise YamlError(f"there is a control character (U+{error.character:04X}). Remove it.", line) from None
    except YamlError:
        raise
    except (AssertionError, ValueError, OverflowError) as error:  # an unknown %YAML version, or an escape past Unicode
        raise YamlError(f"this is not valid YAML 1.2 ({error}). Correct it.", yaml.reader.line + 1) from None
    if node is None:
        return None, {}
    _refuse_expansion(node)
    builder = _Builder(text, yaml)
    return builder.build(node, root), builder.lines


def _explain(error: MarkedYAMLError, lines: list[str]) -> YamlError:
    problem, context = error.problem or "", error.context or ""
    line = min((error.problem_mark or error.context_mark).line + 1, len(lines))
    start = error.context_mark.line + 1 if error.context_mark else line
    if "single document" in context:
        return YamlError("a second document starts here. Remove the ---, or keep one metamodel in each file.", line)
    # A line that lacks its colon and space runs on, and the parser notices on the next.
    for suspect in (line, line - 1) if "mapping values" in problem and line > 1 else (line,):
        for pattern, message in _COMMON_MISTAKES:
            if re.search(pattern, lines[suspect - 1][:EXCERPT]):
                return YamlError(message, suspect)
    if "flow" in context and (found := _BRACKETS.search(lines[line - 1][:EXCERPT])):
        fix = f'{found[1]}: "{found[2]}"'
        return YamlError(f"between {{ and }}, a value with square brackets needs quotes. Write {fix}.", line)
    if "flow" in context or "quoted" in context:
        fix = "Close each bracket and quote, put commas between entries, and quote text that has : , [ ] { or }."
    elif "simple key" in context:
        line, fix = start, "Write 'key: value', with a space after the colon."
    elif "alias" in problem + context or "any token" in problem:
        fix = "Put quotes round a value that starts with a sign such as * ` % or @."
    else:
        fix = "Line up the keys of one mapping, put a space after each colon, and quote text that has ': ' in it."
    opened = f" in what starts on line {start}" if start != line and "block" not in context else ""
    return YamlError(f"this is not valid YAML: {problem:.100}{opened}. {fix}", line)


def _fault(node: Node, message: str) -> YamlError:
    return YamlError(message, node.start_mark.line + 1)


def _refuse_expansion(root: Node) -> None:
    """Measure the data without expanding it: a few lines of aliases can stand for billions of values."""

    @cache
    def size(node: Node, depth: int) -> int:
        if depth > MAX_DEPTH:
            raise _fault(node, _TOO_DEEP)
        if isinstance(node, ScalarNode):
            return len(node.value) + 1
        children = node.value if isinstance(node, SequenceNode) else (part for pair in node.value for part in pair)
        total = 1 + sum(size(child, depth + 1) for child in children)
        if total > MAX_SIZE:
            raise _fault(node, f"aliases expand this to more than {MAX_SIZE:,} characters. Use fewer of them.")
        return total

    size(root, 0)


class _Builder:
    def __init__(self, text: str, yaml: YAML) -> None:
        self.text, self.yaml = text, yaml
        self.lines: dict[Keys, int] = {}

    def build(self, node: Node, place: Keys) -> Any:
        kind = str(node.tag).removeprefix(_TAG)
        if kind not in _TYPED | _UNTYPED:
            raise _fault(node, f"the tag {kind:.60} is not allowed. Remove it, or put quotes round text that has a !.")
        if isinstance(node, MappingNode):
            return self.mapping(node, place)
        if isinstance(node, SequenceNode):
            return self.sequence(node, place)
        if _is_text(place) and (kind != "null" or place[-1] in ("doc", "name")):
            return _text(node).replace("\\", "/") if place[-1] == "file" else _text(node)
        try:
            return self.yaml.constructor.construct_object(node) if kind in _TYPED else _text(node)
        except ValueError, LookupError:
            raise _fault(node, f"cannot read {node.value!r:.40} as {kind}. Correct it, or quote it.") from None

    def sequence(self, node: SequenceNode, place: Keys) -> list[Any]:
        if _DECIMAL_COMMAS.fullmatch(written := self.text[node.start_mark.index : node.end_mark.index]):
            raise _fault(node, f"{written:.40} may have decimal commas. Use points, and a space after every comma.")
        self.lines |= {(*place, str(index)): entry.start_mark.line + 1 for index, entry in enumerate(node.value)}
        return [self.build(entry, (*place, str(index))) for index, entry in enumerate(node.value)]

    def mapping(self, node: MappingNode, place: Keys) -> dict[str, Any]:
        data: dict[str, Any] = {}
        seen: dict[str, int] = {}
        # Merged keys come first, so that the mapping's own replace them.
        for key, value in sorted(node.value, key=lambda pair: pair[0].tag != f"{_TAG}merge"):
            if not isinstance(key, ScalarNode):
                raise _fault(key, "a key must be a name. Put quotes round text that has brackets or braces.")
            if node.flow_style and _is_blank(value) and not self.text.startswith(":", key.end_mark.index):
                raise self.stray(key)
            if (name := _text(key)) in seen:
                raise _fault(key, f"{name!r:.60} is given twice, here and on line {seen[name]}. Keep one of them.")
            seen[name] = key.start_mark.line + 1
            if key.tag == f"{_TAG}merge":
                for source in reversed(value.value) if isinstance(value, SequenceNode) else [value]:
                    if not isinstance(source, MappingNode):
                        raise _fault(key, "<< merges mappings. Give it an alias of one, as in <<: *base.")
                    data |= self.mapping(source, place)
            elif not (name in _SECTIONS and _is_blank(value)):
                self.lines[*place, name] = seen[name]
                data[name] = self.build(value, (*place, name))
        return data

    def stray(self, key: ScalarNode) -> YamlError:
        """Between braces, YAML takes whatever follows a comma for a key, even if no colon comes after it."""
        before = self.text[max(0, key.start_mark.index - 40) : key.start_mark.index]
        if key.value[:1].isdigit() and (whole := re.search(r"-?\d+(?=,$)", before)):
            number = f"{whole[0]},{key.value:.20}"
            fix = f"Write {number.replace(',', '.')}, with a decimal point and no commas."
            return _fault(key, f"the comma in {number} ends the value. {fix}")
        if ":" in key.value:
            return _fault(key, f"{key.value!r:.60} has no space after its colon. Add one.")
        return _fault(key, f"{key.value!r:.60} is a key with no value. Put quotes round a value that has a comma.")


def _is_blank(node: Node) -> bool:
    return bool(node.tag == f"{_TAG}null" and node.value == "")


def _is_text(place: Keys) -> bool:
    """Whether a value here is text, even if it looks like a number: a name, a path, or the state of a switch."""
    return bool(place) and (place[-1] in _TEXT_KEYS or (place[-1] == "value" and place[-3:-2] == ("switches",)))


def _text(node: Node) -> str:
    """JSON, which is YAML too, escapes a rare character as two halves."""
    text: str = node.value
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
