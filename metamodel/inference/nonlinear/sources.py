"""Formulas of static values, with their computed terms, for many sets at once."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from metamodel.formulas import Call, Computed, Formula, Name, Source, evaluate
from metamodel.inference.marginals import Floats


def computed_terms(formula: Formula) -> Iterator[Computed]:
    """The outermost ones."""
    if isinstance(formula, Computed):
        yield formula
    elif isinstance(formula, Call):
        for argument in formula.arguments:
            yield from computed_terms(argument)


def without_sources(formula: Formula, found: dict[Computed, Name]) -> Formula:
    """The formula with a name in place of each computed term. Those are added to `found`."""
    if isinstance(formula, Computed):
        return found.setdefault(formula, Name(f"#source {len(found)}"))
    if isinstance(formula, Call):
        return formula.of(tuple(without_sources(argument, found) for argument in formula.arguments))
    return formula


class Results:
    """`values` are constants, or have a row for each of the `sets`. Each source is called once for its arguments."""

    def __init__(self, values: dict[str, Any], sets: int) -> None:
        self.values, self.sets = values, sets
        self._called: dict[tuple[Source, tuple[Formula, ...]], tuple[Any, Mapping[str, Floats]]] = {}

    def __getitem__(self, term: Computed) -> Floats:
        """It is NaN for a set with an argument that is."""
        if (key := (term.source, term.arguments)) not in self._called:
            arguments = np.array([self.evaluate(argument) for argument in term.arguments]).reshape(-1, self.sets).T
            usable = np.isfinite(arguments).all(axis=1)
            self._called[key] = usable, term.source(np.ascontiguousarray(arguments[usable])) if usable.any() else {}
        usable, results = self._called[key]
        if usable.all():
            return results[term.function]
        found = results[term.function] if results else np.zeros(0)
        whole = np.full((self.sets, *found.shape[1:]), np.nan)
        whole[usable] = found
        return whole

    def evaluate(self, formula: Formula) -> Floats:
        """One number for each set."""
        found: dict[Computed, Name] = {}
        plain = without_sources(formula, found)
        values = self.values | {symbol.name: self[term].ravel() for term, symbol in found.items()}
        return np.broadcast_to(evaluate(plain, values), self.sets)
