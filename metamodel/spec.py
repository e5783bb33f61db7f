"""The base of everything that a user declares, in Python or in a file, and the types of its fields."""

import re
from contextvars import ContextVar
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainSerializer,
    PlainValidator,
    ValidationError,
)

from metamodel import plugins
from metamodel.errors import InputError, at, unknown
from metamodel.formulas import Formula, Name, Number, formula
from metamodel.formulas.units import parse_unit

FOLDER: ContextVar[Path] = ContextVar("folder", default=Path())
"""Where relative paths start: the folder of the metamodel file that is being read."""


class Spec(BaseModel):
    """An immutable, validated value. A fault in it is an `InputError` with the path to the field."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
    positional: ClassVar[tuple[str, ...]] = ()
    """The fields that Python callers may give without their names."""

    def __init__(self, /, *arguments: Any, **fields: Any) -> None:
        known = type(self).model_fields
        if len(arguments) > len(self.positional):
            raise TypeError(f"{type(self).__name__} takes only {self.positional} by position; name the rest")
        for key in fields:
            if key not in known:
                with at(key):
                    raise unknown("key", key, known)
        try:
            super().__init__(**dict(zip(self.positional, arguments, strict=False)), **fields)
        except ValidationError as error:
            raise _explain(error) from None

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed, validated again."""
        return type(self)(**{name: getattr(self, name) for name in self.model_fields_set} | changes)

    def _copy(self, **changes: Any) -> Self:
        """A copy with changes that are known to be valid, and nothing cached."""
        copy = self.model_copy(update=changes)
        for name in list(vars(copy)):
            if isinstance(getattr(type(self), name, None), cached_property):
                del vars(copy)[name]
        return copy


def _explain(error: ValidationError) -> InputError:
    first = error.errors()[0]
    place = tuple(part for part in first["loc"] if part != "[key]")
    cause = first.get("ctx", {}).get("error")
    if isinstance(cause, InputError):
        return InputError(cause.message, (*place, *cause.place))
    if first["type"] == "missing":
        return InputError(f"{place[-1]!r} is missing. Add it.", place[:-1])
    expected = "should be a mapping of keys to values" if first["type"] in ("model_type", "dict_type") else first["msg"]
    expected = expected.removeprefix("Input ").replace("valid tuple", "list")
    return InputError(f"{expected}, but is {first['input']!r:.60}.", place)


def from_kind(group: str, entry: Any, **fields: Any) -> Any:
    """Build the plugin that a mapping names with its `kind`."""
    if not isinstance(entry, dict) or "kind" not in entry:
        kinds = ", ".join(plugins.installed(group))
        raise InputError(f"expected a mapping with a 'kind' ({kinds}), but got {entry!r:.60}.")
    with at("kind"):
        kind = plugins.load(group, str(entry["kind"]))
    if "self" in entry:  # which would clash with the first argument of a plugin's own __init__
        raise InputError("unknown key 'self'. Remove it.", ("self",))
    return kind(**entry | fields)


def fit_for_name(text: str) -> str:
    """The text with an underscore for each character that no name may have."""
    return re.sub(r"[.`\x00-\x1f\x7f]", "_", text)


def _label(text: str) -> str:
    if not 0 < len(text) <= 200 or text != fit_for_name(text).strip(" "):
        raise InputError(f"{text!r:.60} cannot be a name. Use 1 to 200 characters, with no dot or backtick.")
    return text


def _reference(value: object) -> str:
    if isinstance(value, Name) and not value.lag:
        return value.name
    if not isinstance(value, str):
        raise InputError(f"expected one variable, such as model.x, but got {value!s:.60}. Make a formula a reference.")
    return value.replace("`", "").strip()


def _real(value: object) -> object:
    if isinstance(value, bool):
        raise InputError(f"expected a number, but got {str(value).lower()}.")
    return value


def _with_windows(value: object) -> Formula:
    return formula(value, windows=True)


def spread(value: object) -> Formula:
    """A formula that can be an sd."""
    result = formula(value)
    if isinstance(result, Number) and result.value < 0:
        raise InputError(f"an sd cannot be negative, but this is {result}. Give 0 or more.")
    return result


def _trust(value: object) -> float:
    share = {"two-way": 1.0, "one-way": 0.0}.get(value, value) if isinstance(value, str) else value
    if isinstance(share, bool) or not isinstance(share, int | float) or not 0 <= share <= 1:
        raise InputError(f"expected 'two-way', 'one-way' or a weight between 0 and 1, but got {value!r:.60}.")
    return float(share)


def _unit(text: str) -> str:
    parse_unit(text)
    return text


def _located(path: Path) -> Path:
    return (FOLDER.get() / (path.expanduser() if path.parts[:1] == ("~",) else path)).absolute()


def written(value: Formula) -> str | float:
    """A formula as a file holds it."""
    return value.value if isinstance(value, Number) and not value.unit else str(value)


Label = Annotated[str, AfterValidator(_label)]
Reference = Annotated[str, PlainValidator(_reference)]
Real = Annotated[float, BeforeValidator(_real)]
Whole = Annotated[int, BeforeValidator(_real)]
Expression = Annotated[Formula, PlainValidator(formula), PlainSerializer(written)]
Mean = Annotated[Formula, PlainValidator(_with_windows), PlainSerializer(written)]
Spread = Annotated[Formula, PlainValidator(spread), PlainSerializer(written)]
Trust = Annotated[float, PlainValidator(_trust)]
Unit = Annotated[str, BeforeValidator(lambda value: "1" if value == 1 else value), AfterValidator(_unit)]
File = Annotated[Path, AfterValidator(_located)]
