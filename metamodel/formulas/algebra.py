"""What can be done with a formula: list its names, replace them, evaluate it, and split it into linear terms."""

from collections.abc import Callable, Container, Iterator, Mapping
from functools import reduce
from typing import Any

import numpy as np

from metamodel.errors import InputError
from metamodel.formulas.computed import Computed
from metamodel.formulas.tree import Call, Formula, Name, Number, add

FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("abs", "sqrt", "exp", "log", "log2", "log10", "floor", "ceil")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "asin", "acos", "atan")},
    "max": np.maximum,
    "min": np.minimum,
    "where": lambda condition, one, other: np.asarray(np.where(np.not_equal(condition, 0), one, other))[()],
}
ARGUMENTS = {"max": 2, "min": 2, "where": 3}
"""Of the functions that take more than one. `max` and `min` take any number more."""
_OPERATIONS: dict[str, Callable[..., Any]] = {
    **FUNCTIONS,
    "+": np.add,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "negative": np.negative,
    "<": lambda a, b: np.less(a, b) * 1.0,
    "<=": lambda a, b: np.less_equal(a, b) * 1.0,
    ">": lambda a, b: np.greater(a, b) * 1.0,
    ">=": lambda a, b: np.greater_equal(a, b) * 1.0,
    "==": lambda a, b: np.equal(a, b) * 1.0,
    "!=": lambda a, b: np.not_equal(a, b) * 1.0,
}
ONE = Number(1.0)


class NonlinearError(InputError):
    """A formula is not linear in its variables."""


def leaves(formula: Formula) -> Iterator[Formula]:
    """Each name and number in the formula, in reading order, as often as it occurs."""
    if isinstance(formula, Call):
        for argument in formula.arguments:
            yield from leaves(argument)
    else:
        yield formula


def names(formula: Formula) -> list[Name]:
    """Each name in the formula."""
    return [leaf for leaf in leaves(formula) if isinstance(leaf, Name)]


def quantities(formula: Formula) -> list[Number]:
    """Each number in the formula that has a unit."""
    return [leaf for leaf in leaves(formula) if isinstance(leaf, Number) and leaf.unit]


def substitute(formula: Formula, replace: Callable[[Name], Formula]) -> Formula:
    """The formula with ``replace(name)`` in place of each name."""
    if isinstance(formula, Call):
        return formula.of(tuple(substitute(argument, replace) for argument in formula.arguments))
    return replace(formula) if isinstance(formula, Name) else formula


def evaluate(formula: Formula, values: Mapping[str, Any]) -> Any:
    """The formula's value, given a number or an array for each name. Arrays broadcast."""
    if isinstance(formula, Name):
        return values[formula.name]
    if isinstance(formula, Number):
        return formula.value
    assert isinstance(formula, Call)
    operation = _OPERATIONS[formula.function]
    arguments = [evaluate(argument, values) for argument in formula.arguments]
    return reduce(operation, arguments) if formula.function in ("+", "max", "min") else operation(*arguments)


def linear_form(formula: Formula, variables: Container[str]) -> dict[Name | None, Formula]:
    """The coefficient of each variable, and the constant term under `None`. No coefficient holds a variable."""
    if isinstance(formula, Name) and formula.name in variables:
        return {formula: ONE}
    if not isinstance(formula, Call):
        return {None: formula}
    if isinstance(formula, Computed):
        raise NonlinearError(f"{formula!s:.80} comes from a model that runs, and is not linear in its variables.")
    forms = [linear_form(argument, variables) for argument in formula.arguments]
    constant = [form.keys() == {None} for form in forms]
    if all(constant):
        return {None: formula}
    if formula.function == "+":
        terms: dict[Name | None, list[Formula]] = {}
        for form in forms:
            for name, coefficient in form.items():
                terms.setdefault(name, []).append(coefficient)
        return {name: add(*coefficients) for name, coefficients in terms.items()}
    if formula.function == "negative":
        return {name: -coefficient for name, coefficient in forms[0].items()}
    if formula.function == "*" and any(constant):
        scale, form = (forms[0][None], forms[1]) if constant[0] else (forms[1][None], forms[0])
        return {name: scale if coefficient == ONE else scale * coefficient for name, coefficient in form.items()}
    if formula.function == "/" and constant[1]:
        return {name: coefficient / forms[1][None] for name, coefficient in forms[0].items()}
    raise NonlinearError(
        f"{formula} is not linear in its variables, and exact inference needs that. "
        "Make all but one of them constants, or linearise the term."
    )
