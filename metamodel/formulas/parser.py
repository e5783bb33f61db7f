"""Text to formula, by precedence climbing. Nothing is ever executed."""

import math
import re
from numbers import Real

from metamodel.errors import InputError, unknown
from metamodel.formulas.algebra import ARGUMENTS, FUNCTIONS
from metamodel.formulas.tree import BARE_NAME, BINDING, COMPARISONS, Call, Formula, Name, Number, add
from metamodel.formulas.windows import ONLY_BETWEEN_MODELS, WINDOWS

type FormulaLike = Formula | str | float

MAX_LENGTH = 100_000
MAX_DEPTH = 60

_NUMBER = r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_PART = rf"(?:{BARE_NAME}|`[^`.]+`)"
_TOKEN = re.compile(
    rf"\s*(?:(?P<number>{_NUMBER})|(?P<name>{_PART}(?:\.{_PART})?)|(?P<bracket>\[[^\]]*\])|(?P<sign>\*\*|[<>=!]=|\S))"
)
_QUANTITY = re.compile(rf"([-+]?{_NUMBER}) +((?:[^\W\d]|%|1/).*)")
_LAG = re.compile(r"\[\s*t\s*(?:[-−–]\s*([0-9]{1,7})\s*)?\]")
_SPELLINGS = {"**": "^", "−": "-", "–": "-", "×": "*", "·": "*", "≤": "<=", "≥": ">="}


def formula(source: object, *, windows: bool = False) -> Formula:
    """A formula from text (``"k*G[t-1] + 2"``), a quantity (``"30 min"``) or a number.

    With `windows`, the text may also use ``average``, ``integral`` and ``at``.
    """
    if isinstance(source, Formula):
        return source
    if isinstance(source, Real) and not isinstance(source, bool):
        return _number(str(source))
    if not isinstance(source, str):
        raise InputError(f"expected a number or a formula, but got {source!r:.60}.")
    if len(source) > MAX_LENGTH:
        raise InputError(f"the formula is longer than {MAX_LENGTH:,} characters. Split it between variables.")
    if quantity := _QUANTITY.fullmatch(source.strip()):
        return _number(quantity[1], quantity[2])
    return _Parser(source, windows).parse()


def _number(text: str, unit: str | None = None) -> Number:
    if not math.isfinite(float(text)):
        raise InputError(f"{text:.30} is not a finite number. Give one.")
    return Number(float(text), unit)


def _too_deep() -> InputError:
    return InputError(f"the formula is nested more than {MAX_DEPTH} deep. Split it between variables.")


class _Parser:
    def __init__(self, source: str, windows: bool) -> None:
        self.source, self.windows = source, windows
        self.tokens = _TOKEN.finditer(source.rstrip())
        self.kind, self.text, self.column = "", "", 0
        self.advance()

    def advance(self) -> str:
        previous, match = self.text, next(self.tokens, None)
        if match and match.lastgroup:
            self.kind, self.column = match.lastgroup, match.start(match.lastgroup)
            self.text = _SPELLINGS.get(match[self.kind], match[self.kind])
        else:
            self.kind, self.text, self.column = "end", "", len(self.source)
        return previous

    def fail(self, expected: str) -> InputError:
        found = f"found {self.text!r:.40} at character {self.column + 1}" if self.text else "it ends"
        excerpt = self.source[max(0, self.column - 60) : self.column + 40]
        return InputError(f"cannot read the formula {excerpt!r}: expected {expected}, but {found}.")

    def parse(self) -> Formula:
        result = self.expression(0, 0)
        if self.kind != "end":
            raise self.fail("a decimal point" if self.text == "," else "an operator such as * or +")
        # Brackets at the left of a product are closed before its factors are counted, as in ((a*b*c)*d*e)*f*g.
        level = [result]
        for _ in range(2 * MAX_DEPTH):
            level = [argument for part in level if isinstance(part, Call) for argument in part.arguments]
            if not level:
                return result
        raise _too_deep()

    def expression(self, floor: int, depth: int) -> Formula:
        left = self.operand(depth)
        while self.kind == "sign" and BINDING.get(self.text, 0) > floor:
            if self.text in "+-":
                left = self.sum(left, depth)
                continue
            sign = self.advance()
            depth += 1
            right = self.expression(BINDING[sign] - (sign == "^"), depth + 1)
            if sign in COMPARISONS and self.text in COMPARISONS:
                raise self.fail("one comparison at a time, as in (a < x)*(x < b)")
            left = Call(sign, (left, right))
        return left

    def sum(self, first: Formula, depth: int) -> Formula:
        terms = []
        while self.text in ("+", "-"):
            sign = self.advance()
            term = self.expression(BINDING[sign], depth + 1)
            terms.append(term if sign == "+" else -term)
        return add(first, *terms)

    def operand(self, depth: int) -> Formula:
        if depth > MAX_DEPTH:
            raise _too_deep()
        if self.kind == "number":
            digits = self.advance()
            return _number(digits, self.advance()[1:-1].strip() if self.text.startswith("[") else None)
        if self.kind == "name":
            name = self.advance().replace("`", "")
            return self.call(name, depth) if self.text == "(" else Name(name, self.lag())
        if self.text in ("-", "+"):
            sign = self.advance()
            operand = self.expression(BINDING["negative"], depth + 1)
            return -operand if sign == "-" else operand
        if self.text != "(":
            raise self.fail("a number, a name or (")
        self.advance()
        inner = self.expression(0, depth + 1)
        self.close()
        return inner

    def lag(self) -> int:
        if not self.text.startswith("["):
            return 0
        if not (lag := _LAG.fullmatch(self.text)):
            raise self.fail("an earlier slice such as [t-1]")
        self.advance()
        return int(lag[1] or 0)

    def call(self, function: str, depth: int) -> Formula:
        if function in WINDOWS:
            return self.window(function, depth)
        if function not in FUNCTIONS:
            known = [*FUNCTIONS, *(WINDOWS if self.windows else ())]
            raise InputError(f"{unknown('function', function, known)} A lag is written {function}[t-1].")
        arguments: list[Formula] = []
        needed = ARGUMENTS.get(function, 1)
        while not arguments or (self.text == "," and (len(arguments) < needed or needed == 2)):
            self.advance()
            arguments.append(self.expression(0, depth + 1))
        if len(arguments) < needed:
            raise self.fail(f"{needed} arguments of {function}")
        self.close()
        return Call(function, tuple(arguments))

    def window(self, function: str, depth: int) -> Formula:
        if not self.windows:
            raise InputError(f"{function}() {ONLY_BETWEEN_MODELS}")
        counts, usage = WINDOWS[function]
        arguments: list[Formula] = []
        while not arguments or (self.text == "," and len(arguments) < max(counts)):
            self.advance()
            arguments.append(self.expression(0, depth + 1))
        if len(arguments) not in counts or self.text != ")" or not all(isinstance(a, Number) for a in arguments[1:]):
            raise self.fail(f"{usage}, with times such as 30 or 30[min]")
        self.close()
        return Call(function, tuple(arguments))

    def close(self) -> None:
        if self.text != ")":
            raise self.fail(")")
        self.advance()
