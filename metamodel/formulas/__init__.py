"""The one formula language: its tree, parser, algebra and units."""

from metamodel.formulas.algebra import NonlinearError, evaluate, linear_form, names, quantities, substitute
from metamodel.formulas.parser import FormulaLike, formula
from metamodel.formulas.tree import Call, Formula, Name, Number

__all__ = [
    "Call",
    "Formula",
    "FormulaLike",
    "Name",
    "NonlinearError",
    "Number",
    "evaluate",
    "formula",
    "linear_form",
    "names",
    "quantities",
    "substitute",
]
