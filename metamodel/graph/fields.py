"""The forms in which the fields of a data set may be given."""

import math
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any, Literal

import numpy as np
from pydantic import PlainValidator

from metamodel.data import Dataset
from metamodel.errors import InputError, at
from metamodel.formulas import Formula, Name, Number, formula
from metamodel.priors import Prior, as_prior

Setting = Formula | Dataset
"""What a condition gives a name: a number, a formula of the parameters or, for an input, its course over time."""
Condition = dict[str, Setting]
Conditions = Condition | tuple[Condition | None, ...] | None


def _is_list(given: Any) -> bool:
    return isinstance(given, list | tuple | range) or getattr(given, "ndim", 0) > 0


def _listed(given: Any) -> list[Any]:
    """A column is as good as a flat list."""
    if getattr(getattr(given, "dtype", None), "kind", "") in ("m", "M"):
        raise InputError("these are dates or durations. Give numbers, in the model's unit of time.")
    entries = list(given) if isinstance(given, list | tuple | range) else np.atleast_1d(np.squeeze(given)).tolist()
    entries = [one[0] if isinstance(one, list | tuple) and len(one) == 1 else one for one in entries]
    if any(map(_is_list, entries)):
        raise InputError("expected a flat list, with one entry for each value. Remove the inner lists.")
    return entries


def one_or_each(convert: Callable[[Any], Any]) -> PlainValidator:
    """One for all the values, or a tuple with one for each."""
    return PlainValidator(lambda given: tuple(map(convert, _listed(given))) if _is_list(given) else convert(given))


def as_time(given: Any) -> Number:
    """The steady state is at infinity."""
    if isinstance(given, str | Real | Name) and given in ("steady", Name("steady"), math.inf):
        return Number(math.inf)
    if not isinstance(time := formula(given), Number):
        raise InputError(f"expected a time, such as 60, '1 min' or 'steady', but got {given!r:.60}.")
    return time


def known_or_estimated(given: Any) -> Formula | Prior:
    return as_prior(given) if isinstance(given, Prior | Mapping) or hasattr(given, "cdf") else formula(given)


def as_conditions(given: Any) -> Conditions:
    """One for all the values, or one for each: from a list of mappings, or a mapping that holds lists."""
    if given is None:
        return None
    if isinstance(given, list | tuple):
        each = tuple(one for one in map(as_conditions, given) if not isinstance(one, tuple))
        if len(each) < len(given):
            raise InputError("in a list of conditions, each sets a name to one value. Remove the inner list.")
        return each
    if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
        raise InputError(f"expected what the condition sets, as in {{'dose': 10}}, but got {given!r:.60}.")
    settings, lists = {}, {}
    for name, value in given.items():
        with at(name):
            if isinstance(setting := _setting(name, value), list):
                lists[name] = setting
            else:
                settings[name] = setting
    if len(lengths := {len(values) for values in lists.values()}) > 1:
        raise InputError(f"the lists have {sorted(lengths)} entries. Give each one entry for each value.")
    rows = zip(*lists.values(), strict=True)
    return as_conditions([settings | dict(zip(lists, row, strict=True)) for row in rows]) if lists else settings


def _setting(name: str, given: Any) -> Setting | list[Any]:
    if name == "time" and not _is_list(given):
        return as_time(given)
    if isinstance(given, Mapping):
        return Dataset.from_mapping(given)
    if name != "time" and len(getattr(given, "columns", ())) > 1:
        return Dataset.from_frame(given, name=name)
    if hasattr(given, "iloc") and (given.index.dtype.kind in "fm" or str(given.index.name).lower().startswith("time")):
        raise InputError(
            "this may be a course over time or have an entry for each value. Give a dict for the one, or a list."
        )
    if _is_list(given):
        return _listed(given)
    return given if isinstance(given, Dataset) else formula(given)


def as_reference(given: Any) -> Conditions | Literal["average"]:
    return "average" if isinstance(given, str) and given == "average" else as_conditions(given)
