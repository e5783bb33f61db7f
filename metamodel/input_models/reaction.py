"""Reactions as chemists write them."""

import re
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import BeforeValidator, model_validator

from metamodel.errors import InputError
from metamodel.formulas import Formula, Name
from metamodel.formulas.tree import BARE_NAME
from metamodel.spec import Expression, Spec

_ARROW = re.compile(r"(<->|<=>|⇌|↔|->|→)(?=(?:[^`]*`[^`]*`)*[^`]*$)")
_TERM = re.compile(rf"\s*(?:([0-9]+(?:\.[0-9]+)?)\s*\*?\s*)?({BARE_NAME}|`[^`]+`)\s*(?:\+(?=.*\S)|$)")


class Reaction(Spec):
    """A `scheme` such as ``"2 A + B <-> C"``, with mass-action constants or with a formula for its net `rate`.

    ``->`` takes `forward`, and ``<->`` also `backward`. A side may be empty, or ``0``.
    """

    positional = ("scheme", "forward", "backward")

    scheme: str
    forward: Expression | None = None
    backward: Expression | None = None
    rate: Expression | None = None
    doc: str = ""

    if TYPE_CHECKING:

        def __init__(self, scheme: str, forward: object = None, backward: object = None, **fields: Any) -> None: ...

    @model_validator(mode="after")
    def _check(self) -> Self:
        _, reversible, _ = self._parts
        given = (self.forward is not None, self.backward is not None, self.rate is not None)
        if given not in ((True, reversible, False), (False, False, True)):
            constants = "'forward' and 'backward'" if reversible else "'forward' alone"
            raise InputError(f"give {self.scheme!r} either {constants}, for mass action, or a 'rate'.")
        return self

    @cached_property
    def _parts(self) -> tuple[dict[str, float], bool, dict[str, float]]:
        if len(self.scheme) > 2000 or len(parts := _ARROW.split(self.scheme)) != 3:
            raise InputError(f"{self.scheme!r:.80} needs one arrow, -> or <->, as in 'A + B <-> C'.", ("scheme",))
        return _side(parts[0]), parts[1] not in ("->", "→"), _side(parts[2])

    @cached_property
    def changes(self) -> dict[str, float]:
        """How much of each species one turn of the reaction makes."""
        left, _, right = self._parts
        return {name: right.get(name, 0.0) - left.get(name, 0.0) for name in left | right}

    @cached_property
    def flux(self) -> Formula:
        """The net rate from left to right."""
        left, _, right = self._parts
        if self.forward is None:
            assert self.rate is not None
            return self.rate
        flux = _mass_action(self.forward, left)
        return flux if self.backward is None else flux - _mass_action(self.backward, right)


def _side(text: str) -> dict[str, float]:
    amounts: dict[str, float] = {}
    position = len(text) if text.strip() in ("", "0", "∅") else 0
    while position < len(text):
        if not (term := _TERM.match(text, position)):
            raise InputError(f"cannot read {text.strip()!r:.80}. Write species as in '2 A + B'.", ("scheme",))
        name, position = term[2].strip("`"), term.end()
        amounts[name] = amounts.get(name, 0.0) + float(term[1] or 1)
    return amounts


def _mass_action(constant: Formula, species: dict[str, float]) -> Formula:
    for name, order in species.items():
        constant = constant * (Name(name) if order == 1 else Name(name) ** order)
    return constant


def _positional(given: Any) -> Any:
    return Reaction(*given) if isinstance(given, list | tuple) and len(given) <= 3 else given


ReactionField = Annotated[Reaction, BeforeValidator(_positional)]
"""A list stands for a scheme and its mass-action constants."""
