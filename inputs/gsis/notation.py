"""Shorthand that lets a conditional fit on a line: name, unit, mean, sd, and the mean and sd of the first slice."""

from typing import Any

from metamodel import Variable

Term = str | float


def normal(
    doc: str, unit: str | None, mean: Term, sd: Term, first: tuple[Term, Term] | None = None, **fields: Any
) -> Variable:
    """A variable that is N(`mean`, `sd`) in each slice or, where `first` is given, in each after the first."""
    start = [{"mean": first[0], "sd": first[1]}] if first else []
    return Variable(doc=doc, unit=unit, mean=mean, sd=sd, first=start, **fields)
