"""The functions that read a formula over a stretch of time, or at one time. Only couplers and references have them."""

from typing import TypeGuard

from metamodel.formulas.tree import Call, Formula, Name

WINDOWS = {
    "average": ((2, 3), "average(x, length) or average(x, from, to)"),
    "integral": ((1, 2, 3), "integral(x), integral(x, length) or integral(x, from, to)"),
    "at": ((2,), "at(x, time)"),
}
"""How many arguments each takes, and how it is written."""
ONLY_BETWEEN_MODELS = "is only for the mean of a coupler or a reference. Move it there."


def is_window(formula: Formula) -> TypeGuard[Call]:
    """Whether it is a call of one of these functions."""
    return type(formula) is Call and formula.function in WINDOWS


def is_fixed(window: Call) -> bool:
    """Whether it has one value for all time. The others end at the present slice."""
    return window.function == "at" or len(window.arguments) == 3


def windows_in(formula: Formula) -> list[Call]:
    """The outermost windows of a formula."""
    if is_window(formula):
        return [formula]
    return [window for part in formula.arguments for window in windows_in(part)] if isinstance(formula, Call) else []


def moving_names(formula: Formula) -> list[Name]:
    """The names through which a formula can change from slice to slice: those outside its fixed windows."""
    if isinstance(formula, Call):
        fixed = is_window(formula) and is_fixed(formula)
        return [] if fixed else [name for part in formula.arguments for name in moving_names(part)]
    return [formula] if isinstance(formula, Name) else []
