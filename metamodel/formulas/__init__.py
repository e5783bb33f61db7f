"""The one formula language: its tree, parser, algebra and units."""

from metamodel.formulas.algebra import NonlinearError, evaluate, linear_form, names, quantities, substitute
from metamodel.formulas.computed import Computed, Source, tabulated
from metamodel.formulas.parser import FormulaLike, formula
from metamodel.formulas.tree import Call, Formula, Name, Number

__all__ = [
    "Call",
    "Computed",
    "Formula",
    "FormulaLike",
    "Name",
    "NonlinearError",
    "Number",
    "Source",
    "evaluate",
    "formula",
    "linear_form",
    "names",
    "quantities",
    "substitute",
    "tabulated",
]
