"""The unit in a column's name, where no brackets at its end mark it: x/uM, x in uM, glucose_mg_dl, x(uM)_mean.

A word such as G, M or min may as well be a name, so a heading is read against the unit that its variable has.
"""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from metamodel.data.header import TIME_UNIT, fold
from metamodel.errors import InputError
from metamodel.formulas.units import conversion

# pint knows thousands of units, among them "in", "at" and "cell". Only those of a laboratory are looked for.
_PREFIX = "(?:[kmμunpf]|kilo|milli|micro|nano|pico|femto)"
_AMOUNT = rf"{_PREFIX}?(?:mol|moles?|molar|IU|Eq|grams?)|[mμunpf]M|[kmμunp]g|mcg|[kmμu]U"
_OTHER = (
    rf"[MgU%]|percent|(?:{_PREFIX}|d)?(?:[lL]|lit(?:er|re)s?)|(?:{_PREFIX}|c)?m|[mμunp]?[VA]|[mμunp]S|[μunp][FN]|"
    rf"[hk]?Pa|mmHg|k?Hz|rpm|k?Da|k?(?:J|cal)|{TIME_UNIT}"
)
_UNIT = re.compile(rf"({_AMOUNT}|{_OTHER})(?:\^?(-?[123]))?")
_WORD = re.compile(r"(?P<gap>(?:[\s_,.:;/*·()\[\]{}-]|(?<![^\W_])(?:in|per)(?![^\W_]))*)(?P<word>(?:[^\W_]|[%^]|-\d)+)")
_SUMMARY = re.compile(r"(?i:mean|avg|average|median|values?|obs|observed|measured|(?:rep|replicate)?\d*)")
_FUSED = re.compile(r"(?<![^\W_])([mμunp](?:g|mol|I?U))([dm]?l)(?![^\W_])", re.IGNORECASE)


@dataclass(frozen=True)
class Mention:
    """Neighbouring words of a heading that may spell a unit.

    `marked` says that a slash, a bracket or "in" comes before them, `last` that nothing but "mean" or the like follows,
    and `dose` that a number comes before them.
    """

    words: tuple[str, ...]
    marked: bool
    last: bool
    dose: bool

    @property
    def unmistakable(self) -> bool:
        """Whether the words can hardly be anything else than a unit."""
        first = self.words[0]
        if len(self.words) > 1 and any(re.fullmatch(f"{_AMOUNT}|g|U", unit) for unit in _spellings(first)):
            return True
        return bool(re.fullmatch(f"{_AMOUNT}|%", first) or (self.marked and _UNIT.fullmatch(first)))

    @property
    def doubtful(self) -> bool:
        """Alone, a letter or "min" is as often a label. So is a unit amid other words, and 10 uM is often a dose."""
        label = re.fullmatch(r"[^%]|min|pl|fl", " ".join(self.words))
        return not self.marked and bool(label or self.dose or not self.last)


def mentions(heading: str) -> Iterator[Mention]:
    """Each stretch of the heading that may be a unit, before the shorter ones that end with it."""
    text = unicodedata.normalize("NFKC", heading[-200:]).replace("−", "-")
    found = list(_WORD.finditer(_FUSED.sub(r"\1/\2", text)))
    words = [match["word"] for match in found]
    for start, match in enumerate(found):
        stop = next((index for index in range(start, len(words)) if not _spellings(words[index])), len(words))
        if not start < stop <= start + 5 or (stop == 1 and re.fullmatch(r"[^%]", words[0])):
            continue
        marked = start > 0 and bool(re.search(r"[(\[/]|in|per", match["gap"]))
        last = all(_SUMMARY.fullmatch(word) for word in words[stop:])
        dose = start > 0 and words[start - 1].isdigit() and not marked
        if re.search("per|/", match["gap"]) or "-" in words[start]:
            yield Mention(("1", *words[start:stop]), marked, last, dose)
        if "per" not in match["gap"] or start == 0:
            yield Mention(tuple(words[start:stop]), marked, last, dose)


def unit_in(heading: str, name: str | None, unit: str, molar_mass: float | None) -> str | None:
    """The unit other than its own `unit` that a heading gives to the values of the variable `name`, if any."""
    own = re.escape(name or "\0").replace("_", "[_ ]")
    rest = "" if fold(heading) == fold(name or "") else re.sub(rf"(?<![^\W_]){own}(?![^\W_])", "x", heading, count=1)
    for mention in mentions(rest):
        written, readings = "/".join(mention.words), list(_readings(mention.words))
        scales = {text: scale for text in readings if (scale := _scale(text, unit, molar_mass))}
        if set(scales.values()) == {1.0}:
            return None
        literal = [text for text in scales if re.split("[*/]", text) == list(map(_spelled, mention.words))]
        if len(literal) == 1 and not mention.doubtful:
            return literal[0]
        if scales:
            raise InputError(
                f"{written} in the column {heading!r} may be a unit other than {unit}. If it is, end the name with "
                f"that unit in brackets, as in 'value ({[*literal, *scales][0]})'. If not, name the column 'value'."
            )
        by_mass = len(written) > 1 and any(_scale(text, unit, 1.0) for text in readings)
        if (mention.unmistakable or by_mass) and not mention.dose:
            fix = "Give the variable a molar_mass, to convert between mass and moles" if by_mass else "Convert them"
            raise InputError(
                f"the values in the column {heading!r} seem to be in {written}, which does not convert to {unit}. "
                f"{fix}; or, if they are in {unit}, name the column 'value ({unit})'."
            )
        if mention.unmistakable and len(mention.words) > 1:
            break  # the last words of a dose are no unit of their own
    return None


def _spelled(word: str) -> str:
    """A word as pint takes it. A negative power loses its sign, since the readings try both signs."""
    match = _UNIT.fullmatch(word)
    if not match:
        return word
    power = (match[2] or "1").lstrip("-")
    return match[1].replace("mcg", "ug") + ("" if power == "1" else f"^{power}")


def _spellings(word: str) -> list[str]:
    """The units that a word may stand for. One all in small letters or all in capitals may have lost its case."""
    cases = [word]
    if len(word) > 1 and (word.islower() or word.isupper()):
        small = word.lower()
        cases += [small, small.upper(), small[0] + small[1:].upper(), small.replace("eq", "Eq")]
    # In "m2" the digit is a power, but "A1", "V2" and "d3" are labels.
    known = (case for case in cases if _UNIT.fullmatch(case) and not re.fullmatch(r"[^m]\d|m1", case))
    return list(dict.fromkeys(map(_spelled, known)))


def _readings(words: tuple[str, ...]) -> Iterator[str]:
    """Each unit that the words may spell. A name has no room for signs, so mg_dl may be a quotient or a product."""
    for first, *rest in product(*(_spellings(word) or [word] for word in words)):
        for signs in product("/*", repeat=len(rest)):
            yield first + "".join(sign + word for sign, word in zip(signs, rest, strict=True))


def _scale(source: str, target: str, molar_mass: float | None) -> float | None:
    try:
        return conversion(source, target, molar_mass)
    except InputError:
        return None
